//! Gemini's `generateContent`.

use serde::Serialize;

use super::Question;
use crate::domain::json::Json;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    system_instruction: Content<'a>,
    contents: [Content<'a>; 1],
    generation_config: Generation<'a>,
}

#[derive(Serialize)]
struct Content<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    parts: [Part<'a>; 1],
}

#[derive(Serialize)]
struct Part<'a> {
    text: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Generation<'a> {
    max_output_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_mime_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_json_schema: Option<&'a Json>,
}

/// The last segment of the request's path.
pub(super) fn method(model: &str) -> String {
    format!("{}:generateContent", model.strip_prefix("models/").unwrap_or(model))
}

/// Google warns that Gemini 3 and later may loop or reason badly at any temperature but their
/// default. Aliases such as `gemini-flash-latest` name those models too.
pub(super) fn needs_default_temperature(model: &str) -> bool {
    let Some((_, version)) = model.split_once("gemini-") else { return false };
    match version.split(['.', '-']).next().map(str::parse::<u32>) {
        Some(Ok(major)) => major >= 3,
        _ => version.ends_with("latest"),
    }
}

pub(super) fn body(question: Question<'_>) -> serde_json::Result<Vec<u8>> {
    let Question { system, prompt, max_tokens, temperature, schema, .. } = question;
    serde_json::to_vec(&Request {
        system_instruction: Content { role: None, parts: [Part { text: system }] },
        contents: [Content { role: Some("user"), parts: [Part { text: prompt }] }],
        generation_config: Generation {
            max_output_tokens: max_tokens,
            temperature,
            response_mime_type: schema.map(|_| "application/json"),
            response_json_schema: schema,
        },
    })
}
