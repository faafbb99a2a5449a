//! Which schemas a provider can enforce while it generates.
//!
//! A schema is sent only if it fits unchanged: a rewritten one would steer the model towards
//! something other than what is then validated. Whatever is not known to fit does not.

use foldhash::{HashMap, HashSet};

use crate::domain::json::{Kind, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Anthropic,
    /// OpenAI's strict mode, which Groq and Mistral follow.
    Strict,
    Gemini,
    /// Servers that turn the schema into a grammar, such as llama.cpp and vLLM.
    Grammar,
}

const FORMATS: [&str; 9] =
    ["date-time", "date", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];

impl Dialect {
    pub const ALL: [Self; 4] = [Self::Anthropic, Self::Strict, Self::Gemini, Self::Grammar];

    pub(super) fn takes(self, root: Node<'_>) -> bool {
        let is_object = root.get("type").is_some_and(|kind| kind.name() == "object");
        is_object
            && root.get("anyOf").is_none()
            && self.takes_part(root)
            && (self != Self::Anthropic || references_end(root))
    }

    fn takes_part(self, schema: Node<'_>) -> bool {
        let says_what_it_is =
            ["type", "anyOf", "allOf", "$ref"].iter().any(|key| schema.get(key).is_some());
        says_what_it_is
            && self.takes_company(schema)
            && (!has_type(schema, "array") || schema.get("items").is_some())
            && (!has_type(schema, "object") || self.takes_object(schema))
            && schema.members().all(|(keyword, value)| self.takes_keyword(&keyword.name(), value))
    }

    /// Some keywords must stand alone.
    fn takes_company(self, schema: Node<'_>) -> bool {
        let is_alone = |keyword, but_for: &[&str]| {
            let mut names = schema.members().map(|(name, _)| name.name());
            schema.get(keyword).is_none()
                || names.all(|name| name == keyword || but_for.contains(&&*name))
        };
        match self {
            Self::Anthropic => is_alone("anyOf", &["title", "description", "default"]),
            Self::Gemini => is_alone("$ref", &["$schema", "$defs"]),
            Self::Strict | Self::Grammar => true,
        }
    }

    fn takes_constant(self, value: Node<'_>) -> bool {
        match self {
            Self::Anthropic => !matches!(value.kind(), Kind::Array | Kind::Object),
            Self::Gemini => matches!(value.kind(), Kind::String | Kind::Number),
            Self::Strict | Self::Grammar => true,
        }
    }

    fn takes_object(self, schema: Node<'_>) -> bool {
        let count = |keyword| schema.get(keyword).map_or(0, Node::len);
        let is_closed = schema.get("additionalProperties").and_then(Node::as_bool) == Some(false);
        match self {
            Self::Anthropic => is_closed,
            Self::Strict => is_closed && count("required") == count("properties"),
            // An object with no listed properties would come back empty.
            Self::Gemini | Self::Grammar => count("properties") > 0,
        }
    }

    fn takes_keyword(self, keyword: &str, value: Node<'_>) -> bool {
        let takes_members = || value.members().all(|(_, part)| self.takes_part(part));
        match keyword {
            "$schema" | "title" | "description" | "type" => true,
            "required" => value.kind() == Kind::Array,
            "default" => matches!(self, Self::Anthropic | Self::Grammar),
            // Pydantic wraps a reference in this way to describe it.
            "allOf" => {
                self == Self::Anthropic
                    && value.len() == 1
                    && value.elements().all(|part| self.takes_part(part))
            }
            "format" if value.name() == "uri" => self == Self::Anthropic,
            "enum" => value.elements().all(|one| self.takes_constant(one)),
            "properties" => takes_members(),
            "items" => self.takes_part(value),
            "anyOf" => value.elements().all(|part| self.takes_part(part)),
            "additionalProperties" => value.kind() == Kind::Boolean,
            "format" => FORMATS.contains(&&*value.name()),
            "const" => self != Self::Gemini && self.takes_constant(value),
            "pattern" => self != Self::Gemini,
            "minItems" => self != Self::Anthropic || matches!(value.text(), "0" | "1"),
            "$defs" => takes_members(),
            "definitions" => self == Self::Anthropic && takes_members(),
            "$ref" => self == Self::Anthropic || value.name().starts_with("#/$defs/"),
            "minimum" | "maximum" | "maxItems" => self != Self::Anthropic,
            "minLength" | "maxLength" | "exclusiveMinimum" | "exclusiveMaximum" => {
                matches!(self, Self::Strict | Self::Grammar)
            }
            _ => false,
        }
    }
}

/// Whether every `$ref` names one of the root's definitions, and none leads back to itself.
fn references_end(root: Node<'_>) -> bool {
    let references = |schema: Node<'_>| {
        let all = schema.subtree().filter_map(|node| node.get("$ref")?.as_str());
        HashSet::from_iter(all.map(String::from))
    };
    // For each definition, how many others it waits for, and which ones wait for it.
    let (mut waits, mut users) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
    for keyword in ["$defs", "definitions"] {
        for (name, schema) in root.get(keyword).into_iter().flat_map(Node::members) {
            let (address, targets) = (format!("#/{keyword}/{}", name.name()), references(schema));
            waits.insert(address.clone(), targets.len());
            targets.into_iter().for_each(|to| users.entry(to).or_default().push(address.clone()));
        }
    }
    let mut ready =
        Vec::from_iter(waits.iter().filter(|(_, n)| **n == 0).map(|(it, _)| it.clone()));
    while let Some(address) = ready.pop() {
        for user in users.remove(&address).unwrap_or_default() {
            if *waits.entry(user.clone()).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.push(user);
            }
        }
    }
    references(root).iter().all(|address| waits.get(address) == Some(&0))
}

fn has_type(schema: Node<'_>, name: &str) -> bool {
    schema.get("type").is_some_and(|kinds| kinds.subtree().any(|kind| kind.name() == name))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Dialect::{self, Anthropic, Gemini, Grammar, Strict};
    use crate::domain::json::{Document, Json};

    fn dialects(schema: Value) -> Vec<Dialect> {
        let schema = Json::from(schema);
        let document = Document::read(&schema).unwrap();
        Dialect::ALL.into_iter().filter(|dialect| dialect.takes(document.root())).collect()
    }

    fn holding(field: Value) -> Value {
        json!({ "type": "object", "properties": { "a": field }, "required": ["a"],
            "additionalProperties": false })
    }

    #[test]
    fn anthropic_takes_defaults_and_references_that_end() {
        let to = |name: &str| json!({ "$ref": format!("#/$defs/{name}") });
        let with = |field: Value, last: Value| {
            let mut schema = holding(field);
            schema["$defs"] = json!({ "a": holding(to("b")), "b": holding(last) });
            dialects(schema).contains(&Anthropic)
        };
        let text = json!({ "type": "string", "default": "" });
        assert!(with(to("a"), text.clone()));
        assert!(with(
            json!({ "anyOf": [to("a"), { "type": "null" }], "default": null }),
            text.clone()
        ));
        assert!(with(json!({ "allOf": [to("b")], "description": "B" }), text.clone()));
        assert!(!with(to("a"), to("a")));
        assert!(!with(json!({ "$ref": "#" }), text));
    }

    #[test]
    fn a_schema_is_native_only_where_every_part_of_it_is() {
        let text = json!({ "type": "string" });
        let mut optional = holding(text.clone());
        optional["required"] = json!([]);
        let open = json!({ "type": ["object", "null"], "properties": { "b": text } });
        let cases: [(_, &[_]); 13] = [
            (holding(json!({ "anyOf": [text], "title": "A" })), &Dialect::ALL),
            (holding(json!({ "anyOf": [text], "type": "string" })), &[Strict, Gemini, Grammar]),
            (holding(json!({ "$ref": "#/$defs/a", "title": "A" })), &[Strict, Grammar]),
            (holding(json!({ "type": "boolean", "enum": [true] })), &[Anthropic, Strict, Grammar]),
            (holding(json!({ "type": "array", "items": text, "enum": [[]] })), &[Strict, Grammar]),
            (holding(text.clone()), &Dialect::ALL),
            (optional, &[Anthropic, Gemini, Grammar]),
            (holding(open), &[Gemini, Grammar]),
            (holding(json!({ "type": "integer", "minimum": 0 })), &[Strict, Gemini, Grammar]),
            (holding(json!({ "type": "string", "pattern": "^a" })), &[Anthropic, Strict, Grammar]),
            (holding(json!({ "oneOf": [text] })), &[]),
            (holding(json!({ "type": "array", "items": text, "uniqueItems": true })), &[]),
            (json!({ "type": "array", "items": text }), &[]),
        ];
        for (schema, expected) in cases {
            assert_eq!(dialects(schema.clone()), expected, "{schema}");
        }
    }
}
