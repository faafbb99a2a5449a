//! OpenAI's Chat Completions, which Groq, Mistral and most local servers speak too.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Protocol, Question};
use crate::domain::json::Json;

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: [Message<'a>; 2],
    #[serde(flatten)]
    limit: BTreeMap<&'static str, u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Format<'a>>,
}

#[derive(Serialize)]
pub(super) struct Message<'a> {
    pub role: &'static str,
    pub content: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format<'a> {
    json_schema: NamedSchema<'a>,
}

#[derive(Serialize)]
struct NamedSchema<'a> {
    name: &'static str,
    schema: &'a Json,
    strict: bool,
}

pub(super) fn body(question: Question<'_>, protocol: Protocol) -> serde_json::Result<Vec<u8>> {
    let Question { model, system, prompt, max_tokens, temperature, schema } = question;
    let messages =
        [Message { role: "system", content: system }, Message { role: "user", content: prompt }];
    let limit = BTreeMap::from([(protocol.chat_limit(), max_tokens)]);
    let named = |schema| NamedSchema { name: "output", schema, strict: true };
    let response_format = schema.map(|schema| Format { json_schema: named(schema) });
    serde_json::to_vec(&Request { model, messages, limit, temperature, response_format })
}

/// OpenAI refuses a temperature while a model reasons. A wrong "no" costs one request, once.
pub(super) fn reasons_by_default(model: &str) -> bool {
    let family = model.strip_prefix("gpt-").and_then(|rest| rest.split('-').next());
    let version = family.map(|family| family.split_once('.').unwrap_or((family, "0")));
    match version.map(|(major, minor)| (major.parse::<u32>(), minor.parse::<u32>())) {
        Some((Ok(5), Ok(minor))) => !(1..=4).contains(&minor),
        Some((Ok(major), _)) => (6..35).contains(&major), // Azure spells 3.5 as 35.
        _ => matches!(model.as_bytes(), [b'o', b'1'..=b'9', ..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_models_are_known_by_name() {
        for model in ["o3", "o4-mini", "gpt-5", "gpt-5-mini", "gpt-5.5", "gpt-5.10", "gpt-6"] {
            assert!(reasons_by_default(model), "{model}");
        }
        for model in ["gpt-4o", "gpt-4.1-mini", "gpt-5.1", "gpt-5.4-mini", "olmo", "gpt-oss", ""] {
            assert!(!reasons_by_default(model), "{model}");
        }
    }
}
