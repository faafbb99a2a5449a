//! The fields that a rule can be about, and how a rule names each.

use super::field::Field;
use super::meaning::{is_plain, names_an_id};
use crate::domain::json::Kind;

/// A rule's id holds its path, and is a name.
const LONGEST_PATH: usize = 120;

/// CEL's own words, which cannot follow a dot.
const RESERVED: &str = "as break const continue else false for function if import in let loop \
    namespace null package return true var void while";

/// A field of strings or numbers, with the way to it from the arguments.
#[derive(Clone)]
pub struct Place<'a> {
    pub field: &'a Field,
    steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy)]
struct Step<'a> {
    /// `None` is each item of a list.
    name: Option<&'a str>,
    may_be_absent: bool,
    may_be_null: bool,
}

impl<'a> Place<'a> {
    /// None lies under a field that has been of several kinds, where a path could lead nowhere.
    pub fn all(args: &'a Field) -> Vec<Self> {
        let mut all = Vec::new();
        Self { field: args, steps: Vec::new() }.gather(&mut all);
        all.retain(|place| place.path().len() <= LONGEST_PATH);
        all
    }

    fn gather(self, all: &mut Vec<Self>) {
        let here = self.field;
        let inner = |name: Option<&'a str>, may_be_absent: bool, field: &'a Field| {
            // As in the schema, `null` may stand for a field that is left out.
            let may_be_null = field.count(Kind::Null) > 0 || (may_be_absent && name.is_some());
            let step = Step { name, may_be_absent, may_be_null };
            Self { field, steps: [&self.steps[..], &[step]].concat() }
        };
        if here.holds_only(&[Kind::Object]) {
            let is_record = self.steps.last().is_none_or(|step| step.name.is_none());
            for (name, member) in here.named_members(is_record) {
                if is_plain(name) {
                    inner(Some(name), !here.always_has(member), member).gather(all);
                }
            }
        } else if let Some(items) = here.items.as_ref().filter(|_| here.holds_only(&[Kind::Array]))
        {
            inner(None, here.has_been_empty, items).gather(all);
        } else if here.holds_only(&[Kind::String, Kind::Number]) {
            all.push(self);
        }
    }

    pub fn path(&self) -> String {
        Vec::from_iter(self.steps.iter().map(|step| step.name.unwrap_or("*"))).join(".")
    }

    /// Whether a rule's path leads here. Some rules go through lists without a `*`.
    pub fn is_named_by(&self, path: &str) -> bool {
        path.split('.').filter(|step| *step != "*").eq(self.names())
    }

    fn names(&self) -> impl Iterator<Item = &'a str> {
        self.steps.iter().filter_map(|step| step.name)
    }

    pub fn is_named_as_an_id(&self) -> bool {
        self.names().last().is_some_and(names_an_id)
    }

    pub fn is_top_level(&self) -> bool {
        self.steps.len() == 1
    }

    /// Whether every call had a value each way to it.
    pub fn is_always_there(&self) -> bool {
        self.steps.iter().all(|step| !step.may_be_absent && !step.may_be_null)
    }

    /// In CEL: that each value here passes `test`, such as `>= 0`.
    pub fn condition(&self, test: &str) -> String {
        condition("args", &self.steps, test)
    }
}

fn condition(owner: &str, steps: &[Step], test: &str) -> String {
    let Some((step, rest)) = steps.split_first() else { return format!("{owner} {test}") };
    let of_value = |value: &str| match step.may_be_null {
        true => format!("{value} == null || {}", condition(value, rest, test)),
        false => condition(value, rest, test),
    };
    let Some(name) = step.name else {
        // An inner list's variable hides an outer one's, which it no longer needs.
        return format!("{owner}.all(item, {})", of_value("item"));
    };
    let (value, is_absent) = match name.contains('-') || RESERVED.split(' ').any(|own| own == name)
    {
        true => (format!("{owner}['{name}']"), format!("!('{name}' in {owner})")),
        false => (format!("{owner}.{name}"), format!("!has({owner}.{name})")),
    };
    match step.may_be_absent {
        true => format!("{is_absent} || {}", of_value(&value)),
        false => of_value(&value),
    }
}
