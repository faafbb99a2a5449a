//! What users and models wrote. It goes into spans only if the operator asks.

use opentelemetry::KeyValue;
use serde_json::json;

use crate::domain::json::Json;

/// Spans wait in a queue of 2,048, so this bounds their memory.
const USUAL_LIMIT: usize = 16 << 10;

#[derive(Clone, Copy)]
pub(super) struct Content {
    /// The most bytes of one value. `None` if content is left out.
    limit: Option<usize>,
}

impl Content {
    /// `variable` takes a name without its `OTEL_`.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let asked = variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        let is_asked = matches!(asked.as_deref(), Some("true" | "span_only" | "span_and_event"));
        let limit = ["SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "ATTRIBUTE_VALUE_LENGTH_LIMIT"];
        let limit = limit.into_iter().find_map(|name| variable(name)?.parse().ok());
        Self { limit: is_asked.then_some(limit.unwrap_or(USUAL_LIMIT)) }
    }

    pub fn cut(self, text: &str) -> Option<&str> {
        Some(&text[..text.floor_char_boundary(self.limit?)])
    }

    pub fn text(self, key: &'static str, text: Option<&str>) -> Option<KeyValue> {
        Some(KeyValue::new(key, self.cut(text?)?.to_owned()))
    }

    pub fn json(self, key: &'static str, value: Option<&Json>) -> Option<KeyValue> {
        self.text(key, value.map(Json::text))
    }

    pub fn input(self, text: Option<&str>) -> Option<KeyValue> {
        let message = json!([{"role": "user", "parts": self.parts(text?)?}]);
        Some(KeyValue::new("gen_ai.input.messages", message.to_string()))
    }

    pub fn output(self, text: Option<&str>, has_failed: bool) -> Option<KeyValue> {
        let reason = if has_failed { "error" } else { "stop" };
        let message =
            json!([{"role": "assistant", "parts": self.parts(text?)?, "finish_reason": reason}]);
        Some(KeyValue::new("gen_ai.output.messages", message.to_string()))
    }

    /// A step's JSON has no fixed shape, so all of it is one text.
    fn parts(self, text: &str) -> Option<serde_json::Value> {
        self.limit?;
        let unquoted = serde_json::from_str::<String>(text).ok();
        Some(json!([{"type": "text", "content": self.cut(unquoted.as_deref().unwrap_or(text))?}]))
    }
}
