//! OpenAI's Chat Completions, which Groq, Mistral and most local servers speak too.

use serde::Serialize;

use super::{Protocol, Question, Reading, joined_text, refused, text_at, unknown_finish};
use crate::domain::extraction::AttemptEnd;
use crate::domain::json::{Json, JsonStr, Node};

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: [Message<'a>; 2],
    #[serde(flatten)]
    limit: Limit,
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
#[serde(rename_all = "snake_case")]
enum Limit {
    MaxTokens(u32),
    MaxCompletionTokens(u32),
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
    let limit = match protocol {
        Protocol::OpenAi | Protocol::Groq => Limit::MaxCompletionTokens(max_tokens),
        _ => Limit::MaxTokens(max_tokens),
    };
    let named = |schema| NamedSchema { name: "output", schema, strict: true };
    let response_format = schema.map(|schema| Format { json_schema: named(schema) });
    serde_json::to_vec(&Request { model, messages, limit, temperature, response_format })
}

pub(super) fn read(reply: Node<'_>) -> Option<Reading> {
    let choice = reply.get("choices")?.elements().next()?;
    let content = choice.get("message")?.get("content");
    let text =
        content.map(|content| content.as_str().map_or_else(|| joined_text(content), String::from));
    let refusal = text_at(choice, &["message", "refusal"]);
    let problem = match text_at(choice, &["finish_reason"]).as_str() {
        _ if !refusal.is_empty() => Some(refused(&refusal)),
        "stop" => None,
        "length" | "model_length" => Some(AttemptEnd::Truncated),
        why @ "content_filter" => Some(refused(why)),
        other => Some(unknown_finish(other)),
    };
    Some((without_reasoning(choice, text.unwrap_or_default()), problem))
}

/// Some servers give the reasoning in a field of its own and leave it in the content as well.
fn without_reasoning(choice: Node<'_>, mut text: String) -> String {
    for field in ["reasoning_content", "reasoning", "thinking"] {
        let reasoning = text_at(choice, &["message", field]);
        if !reasoning.trim().is_empty()
            && let Some(answer) = text.trim_start().strip_prefix(reasoning.trim())
            && JsonStr::parse(&text).is_err()
        {
            text = answer.into();
        }
    }
    text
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
