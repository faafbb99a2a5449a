//! Recording a call that has run.

use super::denial::Denial;
use super::gate::{Call, Gate};
use crate::cli::client::{Object, Problem, Raw};
use crate::domain::json::{nests_deeper_than, shorten};

/// Of a result. The model still gets all of it.
const MAX_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 100;
const KEPT_CHARS: usize = 16_000;

/// The step for a call, to which its outcome is added.
pub fn of(call: &Call) -> Object {
    let step = Object::new().text("type", "tool_call").text("tool_name", &call.tool);
    step.json("input", Raw::of(&call.args))
}

/// A value as it is, or else its beginning, if a trace has no room for it.
pub fn fitted(value: Raw) -> String {
    let text = value.source();
    if text.len() <= MAX_BYTES && !nests_deeper_than(text, MAX_DEPTH) {
        return text.into();
    }
    let note = Object::new().json("truncated", true).json("bytes", text.len());
    note.text("start", shorten(text, KEPT_CHARS)).to_string()
}

impl Gate {
    /// Stores a step once for each `name`. Gives a denial for what follows, if the run has stopped.
    pub async fn log(
        &self,
        run: &str,
        name: &str,
        step: Raw<'_>,
    ) -> Result<Option<Denial>, Problem> {
        let request = || self.api.post(&["agent-runs", run, "steps"]).once(name);
        let receipt = match request().body(step).send().await {
            Err(problem) if matches!(problem.status(), Some(400 | 413)) => {
                request().body(bare(step, &problem)).send().await
            }
            receipt => receipt,
        };
        match receipt {
            Ok(receipt) => match Raw::of(&receipt).get("halt").source() {
                "false" => Ok(None),
                "true" => Ok(Some(Denial::of_stopped(Raw::of(&receipt)))),
                _ => Err(self.api.garbled()),
            },
            // The trace has kept it, as a late step.
            Err(problem) if problem.is("run_stopped") => Ok(Some(problem.into())),
            // It was stored before, in another wording.
            Err(problem) if problem.is("idempotency_mismatch") => Ok(None),
            Err(problem) => Err(problem),
        }
    }
}

/// A step that the server will not take whole still has to count.
fn bare(step: Raw, problem: &Problem) -> Object {
    let bare = Object::new().text("type", "tool_call");
    let bare = bare.text("tool_name", shorten(&step.get("tool_name").text(), 256));
    let bare = bare.text("output", format!("Not recorded: {problem}"));
    let bare = bare.text_if("error", step.get("error").present().map(|_| "The call failed."));
    bare.json_if("approval_id", step.get("approval_id").present())
}
