//! The schema that a tool's calls support. A call that fails a schema is blocked, so it admits
//! every value that was counted, and claims only what many runs bear out.

use serde_json::{Map, Value, json};

use super::field::Field;
use super::meaning::names_something_personal;
use crate::domain::json::{Json, Kind};

/// A field is required once it has been in every call of so many runs, or in so many calls.
const RUNS_TO_REQUIRE: u64 = 10;
const CALLS_TO_REQUIRE: u64 = 50;
const RUNS_FOR_ENUM: u64 = 20;
const RUNS_PER_CHOICE: u64 = 5;

/// There is no `integer`, since an amount that has always been whole need not stay so.
const TYPES: [(Kind, &str); 5] = [
    (Kind::Object, "object"),
    (Kind::Array, "array"),
    (Kind::String, "string"),
    (Kind::Number, "number"),
    (Kind::Boolean, "boolean"),
];

/// Whether it admits every object.
pub fn says_nothing(schema: &Json) -> bool {
    let is_idle = |name: &str, value: &str| match name {
        "type" => value == r#""object""#,
        "properties" => value == "{}",
        "additionalProperties" => value == "true",
        _ => false,
    };
    let schema = schema.borrowed();
    schema.text() == "true"
        || (schema.is_object()
            && schema.members().all(|(name, value)| is_idle(&name, value.text())))
}

pub fn of_args(args: &Field) -> Json {
    let mut schema = Map::from_iter([("type".into(), json!("object"))]);
    add_members(&mut schema, args, true);
    Value::Object(schema).into()
}

fn add_members(schema: &mut Map<String, Value>, object: &Field, is_record: bool) {
    let is_known = object.runs.count >= RUNS_TO_REQUIRE || object.calls.count >= CALLS_TO_REQUIRE;
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, member) in object.named_members(is_record) {
        // Models often write `null` for a field that they leave out.
        let is_optional = !object.always_has(member);
        properties.insert(name.into(), of_field(member, name, is_optional, false));
        required
            .extend((is_known && !is_optional && member.count(Kind::Null) == 0).then_some(name));
    }
    if !properties.is_empty() {
        schema.insert("properties".into(), properties.into());
    }
    if !required.is_empty() {
        schema.insert("required".into(), json!(required));
    }
}

fn of_field(field: &Field, name: &str, is_optional: bool, is_record: bool) -> Value {
    let mut schema = Map::new();
    let held = TYPES.iter().filter(|(kind, _)| field.count(*kind) > 0);
    let mut types = Vec::from_iter(held.map(|(_, name)| *name));
    if types.is_empty() {
        return schema.into();
    }
    let may_be_null = is_optional || field.count(Kind::Null) > 0;
    types.extend(may_be_null.then_some("null"));
    schema.insert("type".into(), if types.len() == 1 { json!(types[0]) } else { json!(types) });
    if let Some(choices) = choices(field, name) {
        let values = choices.into_iter().map(Value::from).chain(may_be_null.then_some(Value::Null));
        schema.insert("enum".into(), values.collect());
    }
    if let Some(items) = &field.items {
        schema.insert("items".into(), of_field(items, name, false, true));
    }
    add_members(&mut schema, field, is_record);
    schema.into()
}

/// One value alone is more likely a habit than the only choice.
fn choices<'a>(field: &'a Field, name: &str) -> Option<Vec<&'a str>> {
    let choices = field.shared_choices()?;
    let recur = field.runs.count >= RUNS_FOR_ENUM.max(RUNS_PER_CHOICE * choices.len() as u64);
    let is_choice = field.holds_only(&[Kind::String]) && !names_something_personal(name);
    (recur && is_choice && choices.len() > 1).then_some(choices)
}
