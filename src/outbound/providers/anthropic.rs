//! Anthropic's Messages API.

use serde::Serialize;

use super::chat::Message;
use super::{Question, Reading, joined_text, refused, text_at, unknown_finish};
use crate::domain::extraction::AttemptEnd;
use crate::domain::json::{Json, Node};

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

pub(super) fn read(reply: Node<'_>) -> Option<Reading> {
    let problem = match text_at(reply, &["stop_reason"]).as_str() {
        "end_turn" => None,
        "max_tokens" | "model_context_window_exceeded" => Some(AttemptEnd::Truncated),
        "refusal" => {
            let why = text_at(reply, &["stop_details", "explanation"]);
            Some(refused(if why.is_empty() { "refusal" } else { &why }))
        }
        "schema_enforcement_failed" => Some(AttemptEnd::Invalid(vec![
            "/ could not be held to the schema while written".into(),
        ])),
        other => Some(unknown_finish(other)),
    };
    Some((joined_text(reply.get("content")?), problem))
}
