//! Rewrites the keywords that hold no subschema.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::{Value, json};

use super::check::{self, Check, Test};
use super::format::{Format, HINTS};
use super::pattern::{Pattern, Patterns};
use super::report::{Complaint, MAX_QUOTED};
use super::rewrite::{Rewritten, members};
use super::{InvalidSchema, Strictness, remark};
use crate::domain::json::{Kind, Node, Number, ValueSet, shorten};
use crate::memory::Footprint;

pub const ASSERTIONS: [&str; 22] = [
    "type",
    "required",
    "enum",
    "const",
    "nullable",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "uniqueItems",
    "dependentRequired",
];

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];
const MAX_WARNINGS: usize = 20;
/// A check and its place in the validator, and one value of an `enum`, besides their text.
const CHECK_BYTES: usize = size_of::<Check>() + 160;
const VALUE_BYTES: usize = 64;

/// What the assertions of a whole schema add up to.
#[derive(Default)]
pub struct Assertions {
    pub checks: Vec<Arc<Check>>,
    pub warnings: Vec<String>,
    pub footprint: Footprint,
    patterns: Patterns,
    strictness: Strictness,
}

impl Assertions {
    pub fn new(strictness: Strictness) -> Self {
        Self { strictness, ..Self::default() }
    }

    /// `keyword` is one of [`ASSERTIONS`], and stands in `schema` with this `value`.
    pub fn add(
        &mut self,
        out: &mut Rewritten,
        schema: Node<'_>,
        keyword: &str,
        value: Node<'_>,
    ) -> Result<(), InvalidSchema> {
        let must_be = |what| InvalidSchema::at(value, format_args!("must be {what}"));
        let flag = || value.as_bool().ok_or_else(|| must_be("true or false"));
        let text = || value.as_str().ok_or_else(|| must_be("a string"));
        match keyword {
            "type" => out.set(keyword, types(value, self.is_nullable(schema))?),
            "required" => {
                out.weigh(value.len() as u64 / 4);
                out.set(keyword, names(value)?);
            }
            "enum" if value.kind() != Kind::Array => return Err(must_be("a list of values")),
            "enum" => self.one_of(out, schema, value.elements(), Complaint::not_listed(value)),
            "const" => self.one_of(out, schema, [value], Complaint::not_constant(value)),
            "nullable" => drop(flag()?),
            "format" => self.format(out, schema, value, &text()?),
            "pattern" => {
                let pattern = self.pattern(&text()?, value)?;
                out.weigh(pattern.weight());
                let complaint = Complaint::mismatch("pattern", pattern.source());
                let test = match self.strictness {
                    Strictness::Standard => Test::Pattern(pattern),
                    Strictness::Lenient => Test::UnicodePattern(pattern),
                };
                self.check(out, test, complaint);
            }
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                self.bound(out, schema, keyword, value)?;
            }
            "multipleOf" => {
                let divisor = value.as_number().and_then(|number| number.as_divisor());
                let divisor = divisor.ok_or_else(|| must_be("above 0, with at most 36 digits"))?;
                self.check(out, Test::MultipleOf(divisor), Complaint::not_multiple(value));
            }
            "uniqueItems" => {
                if flag()? {
                    out.weigh(8);
                    // The report fills in which two items are equal.
                    self.check(out, Test::UniqueItems, Complaint::repeated_items(0, 0));
                }
            }
            "dependentRequired" => {
                for (key, needs) in members(value)? {
                    self.add_dependency(out, keyword, key, needs)?;
                }
            }
            _ => {
                // Gemini's JSON has its 64-bit integers in strings.
                let digits = value.name();
                let is_digits = !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit());
                let count = if is_digits { Number::parse(&digits) } else { value.as_number() };
                let count = count.filter(|n| n.is_integer() && !n.is_negative());
                let count = count.ok_or_else(|| must_be("a whole number, 0 or more"))?.scaled(0);
                if keyword.ends_with("Contains") && schema.get("contains").is_none() {
                    self.warn(value, "is ignored without \"contains\" beside it");
                }
                out.set(keyword, count.and_then(|n| u64::try_from(n).ok()).unwrap_or(u64::MAX));
            }
        }
        Ok(())
    }

    pub fn add_dependency(
        &mut self,
        out: &mut Rewritten,
        keyword: &str,
        key: Node<'_>,
        needs: Node<'_>,
    ) -> Result<(), InvalidSchema> {
        let present: Arc<str> = key.name().into();
        // Draft 3 lets one name stand without a list.
        let needs = needs.as_str().map_or_else(|| names(needs), |one| Ok(vec![one.into()]))?;
        let (property, deps) = (shorten(&present, MAX_QUOTED), needs.join(", "));
        let (deps, count) = (shorten(&deps, MAX_QUOTED), needs.len());
        let noun = if count == 1 { "property" } else { "properties" };
        out.weigh(count as u64);
        for missing in needs {
            let message = format!("must have {noun} {deps} when property {property} is present");
            let params = json!({
                "property": property,
                "missingProperty": shorten(&missing, MAX_QUOTED),
                "depsCount": count,
                "deps": deps,
            });
            let test = Test::Dependency { present: Arc::clone(&present), needs: missing.into() };
            self.check(out, test, Complaint::new(keyword, message, params));
            self.footprint.grow(0)?;
        }
        Ok(())
    }

    pub fn close_tuple(&mut self, out: &mut Rewritten, keyword: &str, length: usize) {
        let complaint = Complaint::count(keyword, "more", length as u64, "items");
        self.check(out, Test::MaxItems(length), complaint);
    }

    pub fn pattern(&mut self, source: &str, at: Node<'_>) -> Result<Arc<Pattern>, InvalidSchema> {
        self.patterns.compile(source).map_err(|problem| InvalidSchema::at(at, problem))
    }

    pub fn warn(&mut self, place: Node<'_>, warning: impl fmt::Display) {
        match self.warnings.len().cmp(&MAX_WARNINGS) {
            Less => self.warnings.push(remark(place, warning)),
            Equal => self.warnings.push("has more warnings than are listed".to_owned()),
            Greater => {}
        }
    }

    fn check(&mut self, out: &mut Rewritten, test: Test, complaint: Complaint) {
        // A refusal ends the compiling at the next charge.
        let _ = self.footprint.grow(CHECK_BYTES + complaint.bytes());
        out.append(check::KEYWORD, self.checks.len());
        self.checks.push(Arc::new(Check { test, complaint }));
    }

    fn one_of<'a>(
        &mut self,
        out: &mut Rewritten,
        schema: Node<'_>,
        values: impl IntoIterator<Item = Node<'a>>,
        complaint: Complaint,
    ) {
        let mut set = ValueSet::default();
        for value in values {
            if self.footprint.grow(VALUE_BYTES + 2 * value.text().len()).is_ok() {
                set.insert(value);
            }
        }
        // Zod writes a nullable enum without listing null.
        self.check(out, Test::OneOf { values: set, or_null: self.is_nullable(schema) }, complaint);
    }

    fn format(&mut self, out: &mut Rewritten, schema: Node<'_>, place: Node<'_>, name: &str) {
        if let Some(format) = Format::named(name, self.strictness) {
            out.weigh(2);
            self.check(out, Test::Format(format), Complaint::mismatch("format", name));
        } else if !HINTS.contains(&name) && schema.get("pattern").is_none() {
            self.warn(place, format_args!("({name}) is not a known format; add a \"pattern\""));
        }
    }

    /// In draft 4 and OpenAPI 3.0, `exclusiveMinimum` is a flag on `minimum`.
    fn bound(
        &mut self,
        out: &mut Rewritten,
        schema: Node<'_>,
        keyword: &str,
        value: Node<'_>,
    ) -> Result<(), InvalidSchema> {
        let is_lower = keyword.ends_with("inimum");
        let (inclusive, exclusive) = if is_lower {
            ("minimum", "exclusiveMinimum")
        } else {
            ("maximum", "exclusiveMaximum")
        };
        match value.as_bool().filter(|_| keyword == exclusive) {
            Some(true) if schema.get(inclusive).is_none() => {
                let problem = format_args!("must be a number, or have \"{inclusive}\" beside it");
                return Err(InvalidSchema::at(value, problem));
            }
            Some(_) => return Ok(()),
            None if value.kind() == Kind::Number => {}
            None => return Err(InvalidSchema::at(value, "must be a number")),
        }
        let flagged = schema.get(exclusive).and_then(Node::as_bool) == Some(true);
        let strict = flagged || keyword == exclusive;
        let (comparison, refuses): (_, &[Ordering]) = match (is_lower, strict) {
            (true, false) => (">=", &[Less]),
            (true, true) => (">", &[Less, Equal]),
            (false, false) => ("<=", &[Greater]),
            (false, true) => ("<", &[Greater, Equal]),
        };
        out.weigh(value.text().len() as u64 / 16);
        let complaint = Complaint::out_of_range(keyword, comparison, value);
        self.check(out, Test::Bound { limit: value.text().into(), refuses }, complaint);
        Ok(())
    }

    /// Pydantic 1 marks a field that may be `None` by nothing but its default.
    pub fn is_nullable(&self, schema: Node<'_>) -> bool {
        let defaults_to_null = || {
            schema.get("default").is_some_and(|value| value.kind() == Kind::Null)
                && schema.get("nullable").is_none()
        };
        schema.get("nullable").and_then(Node::as_bool) == Some(true)
            || (self.strictness == Strictness::Lenient && defaults_to_null())
    }
}

/// Takes Gemini's upper case, draft 3's `any`, and YAML's bare `null` in a list.
pub fn types(value: Node<'_>, or_null: bool) -> Result<Value, InvalidSchema> {
    let listed = match value.kind() {
        Kind::String => vec![value.name()],
        _ => Vec::from_iter(value.elements().map(|one| one.as_str().unwrap_or(one.text().into()))),
    };
    let unknown = || {
        let problem = format!("must be one of {}, or a list of them", TYPES.join(", "));
        InvalidSchema::at(value, problem)
    };
    let mut types = Vec::<&str>::new();
    for name in &listed {
        let meant = match name.to_ascii_lowercase().as_str() {
            "any" | "type_unspecified" => &TYPES[..],
            name => TYPES.chunks(1).find(|known| known[0] == name).ok_or_else(unknown)?,
        };
        types.extend(meant);
    }
    if types.is_empty() {
        return Err(unknown());
    }
    types.extend(or_null.then_some("null"));
    let mut seen = HashSet::default();
    types.retain(|name| seen.insert(*name));
    Ok(if types.len() == 1 { types[0].into() } else { types.into() })
}

/// Without repeats.
fn names(list: Node<'_>) -> Result<Vec<String>, InvalidSchema> {
    // Lua writes an empty list as `{}`.
    let is_list = list.kind() == Kind::Array || (list.kind() == Kind::Object && list.is_empty());
    if !is_list || list.elements().any(|name| name.kind() != Kind::String) {
        return Err(InvalidSchema::at(list, "must be a list of property names"));
    }
    let mut seen = HashSet::default();
    let distinct = list.elements().map(Node::name).filter(|name| seen.insert(name.clone()));
    Ok(distinct.map(Into::into).collect())
}
