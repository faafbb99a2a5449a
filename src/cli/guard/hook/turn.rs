//! The events between tool calls: what the user says, and which calls can have no result any more.
//!
//! The host reports nothing for a call that it denies after the hook has let it pass, or that the
//! user interrupts. Such a call has to be recorded all the same, or its facts stay in doubt.

use crate::cli::client::{Object, Raw};
use crate::cli::guard::digest;
use crate::gate::step;

const PROMPT: &str = "UserPromptSubmit";
const AFTER_BATCH: &str = "PostToolBatch";
const STOP: &str = "Stop";
const SUBAGENT_STOP: &str = "SubagentStop";
const SESSION_END: &str = "SessionEnd";
pub const TURN_EVENTS: [&str; 5] = [PROMPT, AFTER_BATCH, STOP, SUBAGENT_STOP, SESSION_END];

pub struct Turn {
    pub ended: Ended,
    /// The step for what the user has said.
    pub message: Option<Object>,
}

/// The calls that are over, whether or not their results were reported.
pub enum Ended {
    /// By the names of their steps.
    Calls(Vec<String>),
    /// Those of a subagent, or else of the main thread. Others may go on in the background.
    Thread(Option<String>),
    All,
}

impl Turn {
    pub fn read(kind: &str, event: Raw) -> Option<Self> {
        let ended = match kind {
            AFTER_BATCH => {
                let calls = event.get("tool_calls").items().into_iter();
                Ended::Calls(calls.map(|call| digest(&call.get("tool_use_id").text())).collect())
            }
            PROMPT if !is_from_user(event) => return None,
            PROMPT | STOP | SUBAGENT_STOP => Ended::Thread(subagent(event)),
            SESSION_END => Ended::All,
            _ => return None,
        };
        let message = (kind == PROMPT).then(|| step::of_message(event.get("prompt")));
        Some(Self { ended, message })
    }
}

impl Ended {
    pub fn includes(&self, name: &str, step: Raw) -> bool {
        match self {
            Self::Calls(names) => names.iter().any(|own| own == name),
            Self::Thread(agent) => *agent == subagent(step.get("context")),
            Self::All => true,
        }
    }
}

fn subagent(caller: Raw) -> Option<String> {
    caller.get("agent_id").string().map(String::from)
}

/// Rules trust the user's words, so a turn that the host injects must not pass for them. Where it
/// names no source, its own turns start with a tag, such as `<task-notification>`.
fn is_from_user(event: Raw) -> bool {
    let Some(prompt) = event.get("prompt").string() else { return false };
    subagent(event).is_none()
        && match event.get("source").present() {
            Some(source) => source.is("user") || source.is("sdk"),
            None => !prompt.trim_start().starts_with('<'),
        }
}
