//! Reading a provider's error: what it says, and whether and when to try again.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::header::HeaderMap;

use super::{MESSAGE_CHARS, Reply, Used, secrecy};
use crate::domain::agent::Secret;
use crate::domain::extraction::{AttemptEnd, Failure, Retry};
use crate::domain::json::{Node, shorten};
use crate::domain::llm::text_at;
use crate::outbound::client::retry_after;

/// Groq's code for output that failed its own check.
const BAD_GENERATION: &str = "json_validate_failed";
/// What Groq gives in place of output that reached the token limit.
const CUT_GENERATION: &str = "max completion tokens reached";
/// How the codes end that tell spent credit from a rate limit.
const OUT_OF_CREDIT: [&str; 5] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "spend_limit_reached",
    "usage_limit_exceeded",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Setting {
    Temperature,
    Format,
}

/// The optional setting that an error may be about. One that names none may be about the schema:
/// Anthropic refuses a complex one for its "compiled grammar", and Gemini as an "invalid argument".
pub(super) fn rejected_setting(status: StatusCode, body: &str) -> Option<Setting> {
    if !matches!(status.as_u16(), 400 | 422) || body.contains(BAD_GENERATION) {
        return None;
    }
    let body = body.to_lowercase().replace(['_', ' '], "");
    let formats = ["responseformat", "jsonschema", "outputconfig", "outputformat", "responsemime"];
    match body.contains("temperature") && !formats.iter().any(|name| body.contains(name)) {
        true => Some(Setting::Temperature),
        false => Some(Setting::Format),
    }
}

pub(super) fn read(
    status: StatusCode,
    headers: &HeaderMap,
    root: Option<Node<'_>>,
    message: String,
) -> Reply {
    let field = |path: &[&str]| root.map(|root| text_at(root, path)).unwrap_or_default();
    if field(&["error", "code"]) == BAD_GENERATION {
        let text = Some(field(&["error", "failed_generation"]));
        let text = text.filter(|text| !text.starts_with(CUT_GENERATION));
        let problem = text.is_none().then_some(AttemptEnd::Truncated);
        return Reply { text, problem, usage: None, temperature: None };
    }
    let codes = [&["error", "code"][..], &["error", "type"], &["error", "details", "error_code"]];
    let is_out_of_credit =
        codes.map(field).iter().any(|code| OUT_OF_CREDIT.iter().any(|end| code.ends_with(end)));
    let is_passing = match header(headers, "x-should-retry") {
        Some("true") => true,
        Some("false") => false,
        _ => matches!(status.as_u16(), 408 | 409 | 429 | 500..),
    };
    let retry = match is_passing && !is_out_of_credit {
        true => asked_wait(headers, root).map_or(Retry::WithBackoff, Retry::After),
        false => Retry::Never,
    };
    let failure = Failure { status: Some(status.as_u16()), message, retry };
    let (problem, usage) = (Some(AttemptEnd::Failed(failure)), Some(Used::default()));
    Reply { text: None, problem, usage, temperature: None }
}

pub(super) fn message(root: Option<Node<'_>>, body: &str, key: Option<&Secret>) -> String {
    let places: [&[&str]; 4] = [&["error", "message"], &["message"], &["detail"], &["error"]];
    let said = places.iter().filter_map(|path| Some(text_at(root?, path))).find(|m| !m.is_empty());
    let said = secrecy::unless_quoting(key, said.as_deref().unwrap_or(body));
    shorten(said.trim(), MESSAGE_CHARS).into_owned()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok().map(str::trim)
}

fn asked_wait(headers: &HeaderMap, root: Option<Node<'_>>) -> Option<Duration> {
    let span =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let in_details = || {
        let mut details = root?.get("error")?.get("details")?.elements();
        details.find_map(|detail| span(text_at(detail, &["retryDelay"]).strip_suffix('s')?, 1.0))
    };
    (header(headers, "retry-after-ms").and_then(|millis| span(millis, 0.001)))
        .or_else(|| retry_after(headers))
        .or_else(in_details)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::json::{Document, Json};

    fn wait(headers: &[(&'static str, &str)], body: &str) -> Option<Duration> {
        let header = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let body = Json::parse(body).unwrap();
        asked_wait(
            &headers.iter().map(header).collect(),
            Some(Document::read(&body).unwrap().root()),
        )
    }

    #[test]
    fn a_wait_is_read_in_every_form_and_nonsense_is_ignored() {
        let millis = |millis| Some(Duration::from_millis(millis));
        assert_eq!(wait(&[("retry-after", "9"), ("retry-after-ms", "250")], "{}"), millis(250));
        assert_eq!(wait(&[("retry-after", "1.5")], "{}"), millis(1500));
        assert_eq!(wait(&[("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT")], "{}"), millis(0));
        assert!(wait(&[("retry-after", "Fri, 31 Dec 9999 23:59:59 GMT")], "{}") > millis(1 << 40));
        assert_eq!(wait(&[], r#"{"error":{"details":[{},{"retryDelay":"7s"}]}}"#), millis(7000));
        for nonsense in ["-1", "NaN", "1e999", "soon"] {
            assert_eq!(wait(&[("retry-after", nonsense)], "{}"), None, "{nonsense}");
        }
    }
}
