//! Errors, in the shape that each provider's clients read.

use serde_json::{Value, json};

use super::Protocol;
use super::fields::get;
use crate::domain::json::{JsonStr, shorten, string_lossy};

const INVALID: &str = "invalid_request";
const MESSAGE_CHARS: usize = 2_000;

/// For each status: the type that OpenAI and Anthropic give it, and Google's name for it.
const TYPES: [(u16, &str, &str); 9] = [
    (400, "invalid_request_error", "INVALID_ARGUMENT"),
    (401, "authentication_error", "UNAUTHENTICATED"),
    (402, "billing_error", "FAILED_PRECONDITION"),
    (403, "permission_error", "PERMISSION_DENIED"),
    (404, "not_found_error", "NOT_FOUND"),
    (413, "request_too_large", "INVALID_ARGUMENT"),
    (429, "rate_limit_error", "RESOURCE_EXHAUSTED"),
    (500, "api_error", "INTERNAL"),
    (529, "overloaded_error", "UNAVAILABLE"),
];

/// The codes of a failed response that mean more to a client than their status does.
const TELLING_CODES: [(&str, u16); 6] = [
    ("context_length_exceeded", 400),
    ("invalid_prompt", 400),
    ("insufficient_quota", 429),
    ("usage_not_included", 429),
    ("rate_limit_exceeded", 429),
    ("server_is_overloaded", 503),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub status: u16,
    pub code: String,
    pub message: String,
}

impl Failure {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, INVALID, message)
    }

    /// An answer that cannot be judged, and so is not passed on. `why` must quote no tool call.
    pub(super) fn unreadable(why: &str) -> Self {
        let message = format!("Checkrein stopped the provider's answer: {why}");
        Self::new(502, "unreadable_answer", message)
    }

    pub(super) fn unknown(what: &str, name: &str) -> Self {
        Self::unreadable(&format!("it holds an unknown kind of {what}, `{}`", shorten(name, 60)))
    }

    pub(super) fn unfinished() -> Self {
        Self::new(502, "unfinished_answer", "The provider's answer ended before it was complete.")
    }

    /// What would be the client's fault in a request is the provider's in an answer.
    pub(super) fn in_answer(self) -> Self {
        if self.code == INVALID { Self::unreadable(&self.message) } else { self }
    }

    pub fn of_provider(status: u16, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let json = JsonStr::parse(&body).unwrap_or(JsonStr::NULL);
        Self { status, ..Self::of_event(json.elements().next().unwrap_or(json)) }
    }

    /// The error in a provider's body or event.
    pub(super) fn of_event(event: JsonStr<'_>) -> Self {
        let error = get(event, "error").unwrap_or(event);
        let text = |name| string_lossy(get(error, name)?.text());
        let message = text("message").or_else(|| string_lossy(error.text()));
        let message = message.unwrap_or("The provider failed.".into());
        let code = ["code", "type", "status"].into_iter().find_map(text);
        let code = code.unwrap_or("provider_error".into());
        let given = get(error, "code").and_then(|code| code.text().parse().ok());
        let types = TYPES.into_iter().map(|(status, name, _)| (name, status));
        let implied = types.chain(TELLING_CODES).find(|(name, _)| *name == code);
        let status = given.filter(|status| (400..600).contains(status));
        let status = status.or(implied.map(|(_, status)| status)).unwrap_or(502);
        Self::new(status, &shorten(&code, 80), shorten(&message, MESSAGE_CHARS))
    }

    /// Whether asking again would get the same answer.
    pub fn is_final(&self) -> bool {
        self.status < 500 && !matches!(self.status, 408 | 409 | 429)
    }

    pub fn body(&self, protocol: Protocol) -> Vec<u8> {
        self.json(protocol).into_bytes()
    }

    pub(super) fn json(&self, protocol: Protocol) -> String {
        let Self { status, code, message } = self;
        let general = if *status < 500 { TYPES[0] } else { (500, "api_error", "INTERNAL") };
        let (_, kind, name) = TYPES.into_iter().find(|row| row.0 == *status).unwrap_or(general);
        let body: Value = match protocol {
            Protocol::Anthropic => {
                json!({"type": "error", "error": {"type": kind, "message": message, "code": code}})
            }
            Protocol::Gemini => {
                json!({"error": {"code": status, "message": message, "status": name}})
            }
            _ => json!({"error": {"message": message, "type": kind, "param": null, "code": code}}),
        };
        body.to_string()
    }

    /// The code for `response.failed`. Codex retries every one but `invalid_prompt`.
    pub(super) fn response_code(&self) -> &str {
        match TELLING_CODES.iter().any(|(code, _)| *code == self.code) {
            true => &self.code,
            false if self.is_final() => "invalid_prompt",
            false => "server_error",
        }
    }
}
