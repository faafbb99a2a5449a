//! Turns a schema of any draft into plain 2020-12 with every `$ref` resolved.
//!
//! Only what stands where a subschema belongs is read as one, so a property named `nullable`,
//! or an object under `enum`, is left alone.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value, json};

use super::assertions::{ASSERTIONS, Assertions, types};
use super::check::Check;
use super::cost::{Cost, Subschema, Target};
use super::pattern::Pattern;
use super::resources::{APPLICATORS, DEFINITIONS, Draft, NAMED_APPLICATORS, Resources, given};
use super::{InvalidSchema, Strictness};
use crate::domain::json::{Document, Kind, Members, Node};
use crate::memory::Footprint;

const MAX_SUBSCHEMAS: usize = 100_000;

/// What a subschema takes, and each key and item in it, as rewritten and in the validator together.
const SUBSCHEMA_BYTES: usize = 1024;
const MEMBER_BYTES: usize = 192;

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// Constraints of draft 3 and of Ajv's plug-ins.
const FOREIGN: [&str; 7] = [
    "disallow",
    "divisibleBy",
    "extends",
    "formatExclusiveMaximum",
    "formatExclusiveMinimum",
    "formatMaximum",
    "formatMinimum",
];

/// Other spellings of keywords, each with the standard one.
const GEMINI_KEYWORDS: [(&str, &str); 10] = [
    ("additional_properties", "additionalProperties"),
    ("any_of", "anyOf"),
    ("defs", "$defs"),
    ("max_items", "maxItems"),
    ("max_length", "maxLength"),
    ("max_properties", "maxProperties"),
    ("min_items", "minItems"),
    ("min_length", "minLength"),
    ("min_properties", "minProperties"),
    ("ref", "$ref"),
];
const DRAFT_3_KEYWORDS: [(&str, &str); 2] = [("divisibleBy", "multipleOf"), ("extends", "allOf")];

/// They describe what a string decodes to.
const ENCODED: [&str; 2] = ["contentEncoding", "contentSchema"];

/// Beside an `anyOf` of one, names the branch of an `if` that it stands for. The validator
/// reports a failed `anyOf` but not a failed branch.
pub const BRANCH: &str = "x-branch";

pub struct Plan {
    pub schema: Value,
    pub checks: Vec<Arc<Check>>,
    pub key_patterns: Vec<Arc<Pattern>>,
    pub cost: Cost,
    pub warnings: Vec<String>,
    /// It covers the validator too.
    pub footprint: Footprint,
}

pub fn rewrite<'a>(
    document: &'a Document<'a>,
    strictness: Strictness,
) -> Result<Plan, InvalidSchema> {
    let root = document.root();
    let mut rewriter = Rewriter {
        resources: Resources::find(root)?,
        assertions: Assertions::new(strictness),
        is_geminis: root.get("type").is_some_and(|kind| kind.name() == "OBJECT"),
        subschemas: Vec::new(),
        shared: HashMap::default(),
        pending: Vec::new(),
        key_patterns: HashMap::default(),
    };
    // Targets of `$ref`s wait in a list, so that following a long chain needs no stack.
    rewriter.share(root)?;
    let (mut schema, mut definitions) = (Value::Null, Map::new());
    while let Some((id, node)) = rewriter.pending.pop() {
        match (id, rewriter.subschema(id, node)?) {
            (0, rewritten) => schema = rewritten,
            (_, rewritten) => drop(definitions.insert(id.to_string(), rewritten)),
        }
    }
    if !definitions.is_empty() {
        schema["$defs"] = definitions.into();
    }
    let mut footprint = rewriter.assertions.footprint;
    footprint.grow(member_bytes(&schema, 0))?;
    rewriter.key_patterns.values().try_for_each(|pattern| footprint.grow(pattern.copy_bytes()))?;
    Ok(Plan {
        footprint,
        schema,
        cost: Cost::of(&rewriter.subschemas).map_err(|problem| InvalidSchema::at(root, problem))?,
        checks: rewriter.assertions.checks,
        key_patterns: rewriter.key_patterns.into_values().collect(),
        warnings: rewriter.assertions.warnings,
    })
}

/// The validator keeps the whole path to each keyword, so a long name costs once for each below it.
fn member_bytes(value: &Value, path: usize) -> usize {
    let member =
        |name: usize, inner| MEMBER_BYTES + path + 3 * name + member_bytes(inner, path + name + 1);
    match value {
        Value::Object(members) => members.iter().map(|(key, inner)| member(key.len(), inner)).sum(),
        Value::Array(items) => items.iter().map(|inner| member(1, inner)).sum(),
        Value::String(text) => 2 * text.len(),
        _ => 0,
    }
}

struct Rewriter<'a> {
    resources: Resources<'a>,
    assertions: Assertions,
    /// Whether it is in the form of Gemini's `Schema`, whose types are in upper case.
    is_geminis: bool,
    subschemas: Vec<Subschema>,
    /// From a node's id to its place in `subschemas`, for those that go into `$defs`.
    shared: HashMap<u32, usize>,
    pending: Vec<(usize, Node<'a>)>,
    key_patterns: HashMap<String, Arc<Pattern>>,
}

/// The keywords of one subschema, as rewritten so far.
pub struct Rewritten {
    pub keywords: Map<String, Value>,
    pub weight: u64,
}

impl Rewritten {
    pub fn set(&mut self, keyword: &str, value: impl Into<Value>) {
        self.keywords.insert(keyword.to_owned(), value.into());
    }

    pub fn append(&mut self, keyword: &str, value: impl Into<Value>) {
        if let Value::Array(list) = self.keywords.entry(keyword).or_insert(json!([])) {
            list.push(value.into());
        }
    }

    pub fn weigh(&mut self, weight: u64) {
        self.weight = self.weight.saturating_add(weight);
    }
}

impl<'a> Rewriter<'a> {
    fn allocate(&mut self, node: Node<'a>) -> Result<usize, InvalidSchema> {
        if self.subschemas.len() == MAX_SUBSCHEMAS {
            let problem = format!("takes the schema past {MAX_SUBSCHEMAS} subschemas; use fewer");
            return Err(InvalidSchema::at(node, problem));
        }
        self.assertions.footprint.grow(SUBSCHEMA_BYTES)?;
        self.subschemas.push(Subschema::default());
        Ok(self.subschemas.len() - 1)
    }

    fn share(&mut self, node: Node<'a>) -> Result<usize, InvalidSchema> {
        if let Some(&id) = self.shared.get(&node.id()) {
            return Ok(id);
        }
        let id = self.allocate(node)?;
        self.shared.insert(node.id(), id);
        self.pending.push((id, node));
        Ok(id)
    }

    fn child(&mut self, id: usize, target: Target, node: Node<'a>) -> Result<Value, InvalidSchema> {
        let child = self.allocate(node)?;
        self.subschemas[id].applies.push((target, child));
        self.subschema(child, node)
    }

    fn list(&mut self, id: usize, target: Target, list: Node<'a>) -> Result<Value, InvalidSchema> {
        if list.kind() != Kind::Array || (list.is_empty() && target == Target::SameValue) {
            return Err(InvalidSchema::at(list, "must be a list of one or more schemas"));
        }
        list.elements().map(|node| self.child(id, target, node)).collect()
    }

    fn subschema(&mut self, id: usize, schema: Node<'a>) -> Result<Value, InvalidSchema> {
        if let Some(verdict) = schema.as_bool() {
            return Ok(verdict.into());
        }
        if schema.kind() != Kind::Object {
            return Err(InvalidSchema::at(schema, "must be a schema: an object, true or false"));
        }
        let draft = self.resources.draft_of(schema);
        let only_ref = given(schema, "$ref").is_some() && draft < Draft::Later;
        let mut out = Rewritten { keywords: Map::new(), weight: 0 };
        for (key, value) in schema.members() {
            let name = key.name();
            let keyword = self.standard_keyword(schema, draft, &name);
            if is_unset(schema, keyword, value) {
                // Gemini's SDK writes every keyword that is not set in this way.
                if !self.is_geminis && constraints().any(|known| known == keyword) {
                    self.assertions.warn(value, "is null, and so is ignored");
                }
            } else if keyword == "required" && value.kind() == Kind::Boolean {
                // Draft 3's form, which `require_flagged` reads from the object above.
            } else if keyword == "disallow" && draft == Draft::Three {
                out.append("allOf", json!({ "not": { "type": types(value, false)? } }));
            } else if DEFINITIONS.contains(&keyword) {
                members(value)?.try_for_each(|(_, definition)| self.share(definition).map(drop))?;
            } else if !constraints().any(|known| known == keyword) {
                self.warn_of_unknown(schema, keyword, value);
            } else if only_ref && keyword != "$ref" {
                let warning = "is ignored beside $ref in drafts 4 to 7; move the $ref into allOf";
                self.assertions.warn(value, warning);
            } else if ASSERTIONS.contains(&keyword) {
                self.assertions.add(&mut out, schema, keyword, value)?;
            } else {
                self.applicator(id, &mut out, schema, keyword, value)?;
            }
        }
        if !only_ref {
            self.require_flagged(&mut out, schema);
        }
        self.subschemas[id].weight = out.weight;
        // With no `type` to widen, as on a nullable `$ref` or `anyOf`, null bypasses the rest.
        if self.assertions.is_nullable(schema) && !only_ref && given(schema, "type").is_none() {
            return Ok(json!({ "if": { "type": "null" }, "else": Value::from(out.keywords) }));
        }
        Ok(out.keywords.into())
    }

    fn standard_keyword<'k>(&self, schema: Node<'a>, draft: Draft, name: &'k str) -> &'k str {
        let others: &[_] = match draft {
            Draft::Three => &DRAFT_3_KEYWORDS,
            _ if self.is_geminis => &GEMINI_KEYWORDS,
            _ => &[],
        };
        let standard = others.iter().find(|(other, _)| *other == name).map(|(_, name)| *name);
        standard.filter(|standard| given(schema, standard).is_none()).unwrap_or(name)
    }

    /// Requires each property that says `required: true` of itself, or whose `$ref` does.
    fn require_flagged(&mut self, out: &mut Rewritten, schema: Node<'a>) {
        let flag = |schema: Node<'_>| schema.get("required").and_then(Node::as_bool);
        for (name, property) in schema.get("properties").into_iter().flat_map(Node::members) {
            let referred = || flag(self.resources.resolve(property.get("$ref")?, false).ok()?);
            if flag(property).or_else(referred) == Some(true) {
                out.weigh(1);
                out.append("required", name.name());
            }
        }
        if let Some(Value::Array(names)) = out.keywords.get_mut("required") {
            let mut seen = HashSet::default();
            names.retain(|name| seen.insert(name.clone()));
        }
    }

    fn applicator(
        &mut self,
        id: usize,
        out: &mut Rewritten,
        schema: Node<'a>,
        keyword: &str,
        value: Node<'a>,
    ) -> Result<(), InvalidSchema> {
        match keyword {
            "$ref" | "$dynamicRef" | "$recursiveRef" => {
                let target = self.resources.resolve(value, keyword != "$ref")?;
                let target = self.share(target)?;
                self.subschemas[id].applies.push((Target::SameValue, target));
                let address = if target == 0 { "#".into() } else { format!("#/$defs/{target}") };
                match keyword {
                    "$ref" => out.set(keyword, address),
                    _ => out.append("allOf", json!({ "$ref": address })),
                }
            }
            // Draft 3's `extends` may be one schema.
            "allOf" if value.kind() == Kind::Object && schema.get("allOf").is_none() => {
                out.append(keyword, self.child(id, Target::SameValue, value)?);
            }
            "allOf" => {
                if let Value::Array(parts) = self.list(id, Target::SameValue, value)? {
                    parts.into_iter().for_each(|part| out.append(keyword, part));
                }
            }
            "anyOf" | "oneOf" => out.set(keyword, self.list(id, Target::SameValue, value)?),
            "not" | "if" => out.set(keyword, self.child(id, Target::SameValue, value)?),
            "then" | "else" => {
                if schema.get("if").is_none() {
                    self.assertions.warn(value, "is ignored without an \"if\" beside it");
                }
                let branch = vec![self.child(id, Target::SameValue, value)?];
                out.set(
                    keyword,
                    Map::from_iter([
                        ("anyOf".into(), branch.into()),
                        (BRANCH.into(), keyword.into()),
                    ]),
                );
            }
            "items" | "prefixItems" | "additionalItems" => {
                self.items(id, out, schema, keyword, value)?;
            }
            "properties" | "patternProperties" => self.properties(id, out, keyword, value)?,
            "dependencies" | "dependentSchemas" => {
                for (key, needs) in members(value)? {
                    if keyword == "dependencies"
                        && matches!(needs.kind(), Kind::Array | Kind::String)
                    {
                        self.assertions.add_dependency(out, keyword, key, needs)?;
                    } else {
                        let needs = (key.name(), self.child(id, Target::SameValue, needs)?);
                        let part = ("dependentSchemas", Value::from_iter([needs]));
                        out.append("allOf", Value::from_iter([part]));
                    }
                }
            }
            _ => {
                if keyword == "additionalProperties" {
                    // Without this the validator does not name the properties that it refuses.
                    out.keywords.entry("properties").or_insert(json!({}));
                }
                out.set(keyword, self.child(id, Target::AnyChild, value)?);
            }
        }
        Ok(())
    }

    fn properties(
        &mut self,
        id: usize,
        out: &mut Rewritten,
        keyword: &str,
        value: Node<'a>,
    ) -> Result<(), InvalidSchema> {
        let mut rewritten = Map::new();
        for (key, schema) in members(value)? {
            let (mut name, mut target) = (key.name().into_owned(), Target::OneChild);
            if keyword == "patternProperties" {
                let pattern = self.assertions.pattern(&name, schema)?;
                out.weigh(pattern.weight());
                name = pattern.respelt().to_owned();
                if rewritten.contains_key(&name) {
                    let problem = "repeats another pattern here; merge their schemas with allOf";
                    return Err(InvalidSchema::at(schema, problem));
                }
                self.key_patterns.insert(name.clone(), pattern);
                target = Target::AnyChild;
            }
            rewritten.insert(name, self.child(id, target, schema)?);
        }
        out.set(keyword, rewritten);
        Ok(())
    }

    /// A tuple is `prefixItems` then `items`, or in the older spelling `items` then
    /// `additionalItems`.
    fn items(
        &mut self,
        id: usize,
        out: &mut Rewritten,
        schema: Node<'a>,
        keyword: &str,
        value: Node<'a>,
    ) -> Result<(), InvalidSchema> {
        let old_tuple = schema.get("items").filter(|items| items.kind() == Kind::Array);
        let tuple = match (given(schema, "prefixItems"), old_tuple) {
            (Some(_), Some(items)) => {
                return Err(InvalidSchema::at(items, "must be one schema beside prefixItems"));
            }
            (new, old) => new.or(old),
        };
        let has_rest = old_tuple.is_none() && given(schema, "items").is_some();
        if tuple.is_some_and(|tuple| tuple.id() == value.id()) {
            let places = self.list(id, Target::OneChild, value)?;
            if !value.is_empty() {
                out.set("prefixItems", places);
            }
        } else if keyword == "additionalItems" && (tuple.is_none() || has_rest) {
            self.assertions.warn(value, "is ignored unless \"items\" is a list of schemas");
        } else if let (Some(tuple), Some(false)) = (tuple, value.as_bool()) {
            self.assertions.close_tuple(out, keyword, tuple.len());
        } else {
            out.set("items", self.child(id, Target::AnyChild, value)?);
        }
        Ok(())
    }

    fn warn_of_unknown(&mut self, schema: Node<'a>, keyword: &str, value: Node<'a>) {
        let plain = keyword.replace(['_', '-', ' '], "");
        if let Some(meant) = constraints().find(|known| known.eq_ignore_ascii_case(&plain)) {
            self.assertions.warn(value, format_args!("is ignored; the keyword is \"{meant}\""));
        } else if FOREIGN.contains(&keyword) {
            self.assertions.warn(value, "is ignored; it is not in drafts 4 to 2020-12");
        } else if ENCODED.contains(&keyword) && schema.get("pattern").is_none() {
            self.assertions.warn(value, "is not enforced; add a \"pattern\"");
        }
    }
}

/// Go and Python write a field that is not set as `null`. A lone `type: null` is more likely
/// YAML for the type "null", so it does not count.
fn is_unset(schema: Node<'_>, keyword: &str, value: Node<'_>) -> bool {
    let alternatives = ["anyOf", "any_of", "oneOf", "$ref", "ref"];
    value.kind() == Kind::Null
        && keyword != "const"
        && (keyword != "type" || alternatives.iter().any(|other| given(schema, other).is_some()))
}

fn constraints() -> impl Iterator<Item = &'static str> {
    ASSERTIONS.iter().chain(&APPLICATORS).chain(&NAMED_APPLICATORS).chain(&REFERENCES).copied()
}

pub fn members(object: Node<'_>) -> Result<Members<'_>, InvalidSchema> {
    match object.kind() {
        Kind::Object => Ok(object.members()),
        // PHP writes an empty object in this way.
        Kind::Array if object.is_empty() => Ok(object.members()),
        _ => Err(InvalidSchema::at(object, "must be an object")),
    }
}
