//! Telling that a tool failed from its result alone, since OpenAI's APIs have no flag for it.

use super::fields::get;
use crate::domain::json::{JsonStr, string_lossy};

/// How a framework's own text for a failed or refused call begins and ends.
const WORDINGS: [(&str, &str); 8] = [
    // OpenAI Agents
    ("An error occurred while running the tool", ""),
    ("Tool execution was not approved.", ""),
    ("Tool '", " seconds."),
    // LangChain
    ("Error: ", "Please fix your mistakes."),
    ("Error: ", "]."),
    ("Error ", "Please fix the error and try again."),
    // Pydantic AI
    ("", "\n\nFix the errors and try again."),
    // The AI SDK
    ("Tool call execution denied.", ""),
];

/// `result` is as it will be logged. An object with nothing but an `error` is one too.
pub(super) fn is_failure(result: JsonStr<'_>) -> bool {
    match string_lossy(result.text()) {
        Some(text) => {
            WORDINGS.iter().any(|(start, end)| text.starts_with(start) && text.ends_with(end))
        }
        None => {
            result.members().nth(1).is_none()
                && get(result, "error")
                    .is_some_and(|error| !matches!(error.text(), "false" | r#""""#))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_frameworks_error_is_a_failure_and_a_text_that_mentions_one_is_not() {
        for (result, expected) in [
            (json!("An error occurred while running the tool."), true),
            (json!("An error occurred while running the tool. Please try again. Error: x"), true),
            (json!("Tool 'verify' timed out after 2.5 seconds."), true),
            (json!("Error: ValueError('no')\n Please fix your mistakes."), true),
            (json!("Error: verify is not a valid tool, try one of [refund]."), true),
            (json!("No such order\n\nFix the errors and try again."), true),
            (json!({"error": "no such order"}), true),
            (json!({"error": {"code": 404}}), true),
            (json!("The log says: An error occurred while running the tool."), false),
            (json!("Error rates are low."), false),
            (json!({"error": null}), false),
            (json!({"error": false}), false),
            (json!({"error": "late", "id": 7}), false),
            (json!(["error", "x"]), false),
            (json!(""), false),
        ] {
            let text = result.to_string();
            assert_eq!(is_failure(JsonStr::parse(&text).unwrap()), expected, "{text}");
        }
    }
}
