//! The schemas of values, named after the `Field` and `Param` methods that read them.

use serde_json::{Value, json};

use crate::http::fields::LONGEST_NAME;

pub fn json() -> Value {
    json!({})
}

pub fn json_but_null() -> Value {
    json!({ "type": ["object", "array", "string", "number", "boolean"] })
}

pub fn json_schema() -> Value {
    json!({ "type": ["object", "boolean"], "description": "A JSON Schema." })
}

pub fn text() -> Value {
    json!({ "type": "string" })
}

pub fn filled_text() -> Value {
    json!({ "type": "string", "minLength": 1 })
}

pub fn matching(pattern: &str) -> Value {
    json!({ "type": "string", "pattern": pattern })
}

pub fn name() -> Value {
    json!({ "type": "string", "pattern": r"\S", "maxLength": LONGEST_NAME })
}

pub fn url() -> Value {
    json!({ "type": "string", "description": "An http or https URL that the server will call." })
}

pub fn secret() -> Value {
    described(filled_text(), "Never shown again.")
}

pub fn id() -> Value {
    json!({ "type": "string", "format": "uuid" })
}

pub fn step_id() -> Value {
    matching("^[0-9a-fA-F]{64}$")
}

pub fn timestamp() -> Value {
    json!({ "type": "string", "format": "date-time" })
}

pub fn time() -> Value {
    any_of([timestamp(), json!({ "type": "string", "format": "date" })])
}

pub fn flag() -> Value {
    json!({ "type": "boolean" })
}

pub fn integer() -> Value {
    json!({ "type": "integer" })
}

pub fn between(least: impl Into<Value>, most: impl Into<Value>) -> Value {
    json!({ "type": "integer", "minimum": least.into(), "maximum": most.into() })
}

pub fn whole() -> Value {
    between(0, u64::MAX)
}

pub fn positive() -> Value {
    between(1, u64::MAX)
}

pub fn count() -> Value {
    any_of([whole(), matching("^[0-9]{1,19}$")])
}

pub fn positive_count() -> Value {
    any_of([positive(), matching("^[1-9][0-9]{0,18}$")])
}

pub fn count_up_to(most: u32) -> Value {
    any_of([between(1, most), matching("^[1-9][0-9]*$")])
}

pub fn amount() -> Value {
    json!({ "type": "number", "minimum": 0 })
}

pub fn money() -> Value {
    let most = u128::MAX as f64 / 1e12;
    or_digits(json!({ "type": "number", "minimum": 0, "maximum": most }))
}

pub fn number() -> Value {
    any_of([json!({ "type": "number" }), matching(r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$")])
}

pub fn measure() -> Value {
    or_digits(amount())
}

pub fn seconds() -> Value {
    let number = json!({ "type": "number", "minimum": 0.001, "maximum": 1e9 });
    any_of([number, matching(r"^([1-9][0-9]{0,8}(\.[0-9]+)?|0\.0{0,2}[1-9][0-9]*)$")])
}

fn or_digits(number: Value) -> Value {
    any_of([number, matching(r"^(0|[1-9][0-9]{0,25})(\.[0-9]+)?$")])
}

pub fn agent() -> Value {
    described(text(), "An agent's id or name.")
}

pub fn unsupported() -> Value {
    json!({ "type": "null", "description": "Not supported." })
}

pub fn one_of<T: Copy>(all: &[T], name: fn(T) -> &'static str) -> Value {
    json!({ "type": "string", "enum": Vec::from_iter(all.iter().map(|choice| name(*choice))) })
}

pub fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

pub fn list_up_to(most: usize, items: Value) -> Value {
    json!({ "type": "array", "items": items, "maxItems": most })
}

/// An object that always has these members.
pub fn object<const N: usize>(members: [(&str, Value); N]) -> Value {
    let required = Vec::from_iter(members.iter().map(|(name, _)| *name));
    json!({ "type": "object", "required": required, "properties": Value::from_iter(members) })
}

pub fn any_of<const N: usize>(choices: [Value; N]) -> Value {
    json!({ "anyOf": Vec::from(choices) })
}

pub fn or_null(mut schema: Value) -> Value {
    let null = json!({ "type": "null" });
    if schema == json() || schema["type"] == "null" {
        return schema;
    }
    match schema.get_mut("anyOf").and_then(Value::as_array_mut) {
        Some(choices) => choices.push(null),
        None => schema = any_of([schema, null]),
    }
    schema
}

pub fn described(mut schema: Value, description: &str) -> Value {
    schema["description"] = description.into();
    schema
}

/// A schema with a title is listed in the document's `components`.
pub fn titled(title: &str, mut schema: Value) -> Value {
    schema["title"] = title.into();
    schema
}
