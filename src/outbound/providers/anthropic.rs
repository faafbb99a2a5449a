//! Anthropic's Messages API.

use serde::Serialize;

use super::Question;
use super::chat::Message;
use crate::domain::json::Json;

pub(super) const VERSION: &str = "2026-10-21";

/// It has no temperature: this version of the API refuses one.
#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    max_tokens: u32,
    system: &'a str,
    messages: [Message<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig<'a>>,
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    format: Format<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format<'a> {
    schema: &'a Json,
}

pub(super) fn body(question: Question<'_>) -> serde_json::Result<Vec<u8>> {
    let Question { model, system, prompt, max_tokens, schema, .. } = question;
    let messages = [Message { role: "user", content: prompt }];
    let output_config = schema.map(|schema| OutputConfig { format: Format { schema } });
    serde_json::to_vec(&Request { model, max_tokens, system, messages, output_config })
}
