//! Gemini's own dialect of schema, a part of OpenAPI 3.0, written as JSON Schema.

use crate::domain::json::{Document, Json, JsonStr, Kind, Node};
use crate::domain::llm::answer::object_of;
use crate::domain::llm::edit::{Change, array, quoted, set};
use crate::domain::llm::fields::{spells, whole_number};

/// Google writes these numbers as strings.
const COUNTS: [&str; 6] =
    ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];
const UNCHANGED: [&str; 4] = ["required", "minimum", "maximum", "pattern"];

pub(in crate::domain::llm) fn json_schema(schema: JsonStr<'_>) -> Option<Json> {
    let schema = Json::from(schema);
    Json::parse(&converted(Document::read(&schema).ok()?.root())).ok()
}

fn converted(schema: Node<'_>) -> String {
    if schema.kind() != Kind::Object {
        return schema.text().into();
    }
    let kind = schema.get("type").map(|kind| kind.name().to_lowercase());
    let kind = kind.filter(|kind| !matches!(kind.as_str(), "" | "type_unspecified"));
    let mut members = Vec::from_iter(kind.as_ref().map(|kind| set("type", quoted(kind))));
    let given = schema.members().filter(|(_, value)| value.kind() != Kind::Null);
    members.extend(given.filter_map(|(key, value)| keyword(&key.name(), value, kind.as_deref())));
    match schema.get("nullable").and_then(Node::as_bool) {
        Some(true) => format!(r#"{{"if":{{"type":"null"}},"else":{}}}"#, object_of(&members)),
        _ => object_of(&members),
    }
}

/// `None` for one that only describes.
fn keyword(name: &str, value: Node<'_>, kind: Option<&str>) -> Option<Change<'static>> {
    let among = |names: &[&'static str]| names.iter().copied().find(|known| spells(name, known));
    let each_member = || {
        let members =
            value.members().map(|(key, one)| format!("{}:{}", key.text(), converted(one)));
        format!("{{{}}}", Vec::from_iter(members).join(","))
    };
    if let Some(name) = among(&COUNTS) {
        return Some(set(name, whole_number(value.json())?));
    }
    Some(match name.trim_start_matches('$') {
        "properties" => set("properties", each_member()),
        "defs" => set("$defs", each_member()),
        "ref" => set("$ref", quoted(&value.name().replacen("#/defs/", "#/$defs/", 1))),
        "anyOf" | "any_of" => set("anyOf", array(value.elements().map(converted))),
        // Every value in one is a string, whatever the type.
        "enum" => set("enum", array(value.elements().map(|one| choice(one, kind)))),
        _ => match among(&["items", "additionalProperties"]) {
            Some(name) => set(name, converted(value)),
            None => set(among(&UNCHANGED)?, value.text()),
        },
    })
}

fn choice(value: Node<'_>, kind: Option<&str>) -> String {
    let is_spelt = matches!(kind, Some("integer" | "number" | "boolean"));
    let spelt = value.as_str().filter(|text| is_spelt && JsonStr::parse(text).is_ok());
    spelt.map_or_else(|| value.text().into(), String::from)
}
