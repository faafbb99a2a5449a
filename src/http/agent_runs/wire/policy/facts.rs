//! The facts of a tool or a policy: an object with a member for each.

use std::borrow::Cow;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::reading::{MOST_RULES, SCOPE, TOOLS, read_names, read_scope};
use crate::domain::json::{JsonStr, string_lossy};
use crate::domain::tool::FactRule;
use crate::http::fields::{Field, Parsed, fields};
use crate::http::openapi::{kind, optional, required};

fields! {
    const FACT: FactFields = {
        from: required(TOOLS),
        r#match: optional(|| {
            let meaning = "From a path under `args.` or `result.` of the earlier call, to a path \
                in this call's arguments.";
            kind::described(map_of(kind::filled_text()), meaning)
        }),
        all: optional(kind::flag),
        optional: optional(kind::flag),
        scope: SCOPE,
        id: optional(|| {
            kind::described(kind::name(), "The rule that blocks a call when no result fits.")
        }),
        reason: optional(|| kind::described(kind::text(), "What the model is told then.")),
    };
}

fn map_of(values: Value) -> Value {
    json!({"type": "object", "maxProperties": MOST_RULES, "additionalProperties": values})
}

pub fn facts_schema() -> Value {
    map_of(kind::titled("NewFact", FACT.schema()))
}

pub fn read_facts(facts: Field) -> Parsed<Option<Vec<FactRule>>> {
    facts.named_objects(MOST_RULES, &FACT, |name, given| {
        let path = |(earlier, new): (Cow<str>, JsonStr)| {
            Some((earlier.into_owned(), string_lossy(new.text())?.into_owned()))
        };
        let paths = given.r#match.raw().filter(|paths| paths.is_object());
        let paths = paths.and_then(|paths| paths.members().map(path).collect::<Option<Vec<_>>>());
        let expected = "an object of paths, such as {\"result.id\": \"order_id\"}";
        let matching =
            given.r#match.expect(expected, |_| paths.filter(|all| all.len() <= MOST_RULES))?;
        Ok(FactRule {
            name: name.into(),
            from: given.from.required(read_names)?,
            matching: matching.unwrap_or_default(),
            all: given.all.flag()?.unwrap_or_default(),
            optional: given.optional.flag()?.unwrap_or_default(),
            scope: read_scope(given.scope)?,
            id: given.id.name()?,
            reason: given.reason.text()?,
        })
    })
}

/// Written as an object, in its own order.
pub struct Members<Key, Value>(Vec<(Key, Value)>);

impl<Key: Serialize, Value: Serialize> Serialize for Members<Key, Value> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(Some(self.0.len()))?;
        self.0.iter().try_for_each(|(key, value)| map.serialize_entry(key, value))?;
        map.end()
    }
}

#[derive(Serialize, ToSchema)]
pub struct FactView<'a> {
    from: &'a [String],
    #[serde(rename = "match")]
    #[schema(value_type = std::collections::HashMap<String, String>)]
    matching: Members<&'a str, &'a str>,
    all: bool,
    optional: bool,
    scope: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

pub type FactsView<'a> = Members<&'a str, FactView<'a>>;

/// `None` if there are none.
pub fn show_facts(facts: &[FactRule]) -> Option<FactsView<'_>> {
    let views =
        facts.iter().map(|FactRule { name, from, matching, all, optional, scope, id, reason }| {
            let matching =
                Members(matching.iter().map(|(earlier, new)| (&**earlier, &**new)).collect());
            let (id, reason, scope) = (id.as_deref(), reason.as_deref(), scope.name());
            (
                &**name,
                FactView { from, matching, all: *all, optional: *optional, scope, id, reason },
            )
        });
    (!facts.is_empty()).then(|| Members(views.collect()))
}
