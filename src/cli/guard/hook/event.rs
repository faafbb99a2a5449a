//! What the host sends a hook.

use std::io::Read;

use crate::cli::Failure;
use crate::cli::client::Raw;
use crate::cli::guard::gate::Call;
use crate::cli::guard::{digest, random_name, step};
use crate::domain::json::Json;

pub const BEFORE: &str = "PreToolUse";
pub const AFTER: &str = "PostToolUse";
pub const AFTER_FAILURE: &str = "PostToolUseFailure";

const MAX_BYTES: u64 = 64 << 20;

pub enum Event {
    Before {
        session: String,
        call: Call,
    },
    /// `name` is the same whenever the host reports the same use of a tool.
    After {
        session: String,
        name: String,
        step: Json,
    },
    Other,
}

impl Event {
    pub fn read(input: impl Read) -> Result<Self, Failure> {
        let text = std::io::read_to_string(input.take(MAX_BYTES + 1))
            .map_err(|error| format!("its input cannot be read: {error}"))?;
        if text.len() as u64 > MAX_BYTES {
            return Err("its input is larger than 64 MiB".into());
        }
        let json = Json::parse(&text).map_err(|error| format!("its input is not JSON: {error}"))?;
        let event = Raw::of(&json);
        let required = |name: &str| {
            let text = event.get(name).string().filter(|text| !text.is_empty());
            text.map(String::from).ok_or_else(|| format!("its input must have one `{name}`"))
        };
        let kind = required("hook_event_name")?;
        if ![BEFORE, AFTER, AFTER_FAILURE].contains(&&*kind) {
            // Another host may ask under another name, and would take our silence for a yes.
            return match event.get("tool_name").present() {
                Some(_) => Err(format!("it cannot guard a tool at the event `{kind}`").into()),
                None => Ok(Self::Other),
            };
        }
        let (session, input) = (required("session_id")?, event.get("tool_input"));
        let call = Call { tool: required("tool_name")?, args: input.to_json() };
        let step = match &*kind {
            BEFORE if input.is_object() => return Ok(Self::Before { session, call }),
            BEFORE => return Err("its input must have one `tool_input`, an object".into()),
            AFTER => step::of(&call).json("output", step::fitted(event.get("tool_response"))),
            _ => match event.get("error").present() {
                Some(error) => step::of(&call).json("error", step::fitted(error)),
                None => step::of(&call).text("error", "The tool failed."),
            },
        };
        let step = step.json_if("latency_ms", event.get("duration_ms").present());
        let name = required("tool_use_id").map_or_else(|_| random_name(), |id| digest(&id));
        Ok(Self::After { session, name, step: step.to_json() })
    }
}
