//! Recording a call that has run.

use super::denial::Denial;
use super::gate::{Gate, ToolUse};
use crate::cli::client::{Object, Problem, Raw};
use crate::domain::json::shorten;

/// Of a result that the server will not take whole. The model still gets all of it.
const KEPT_CHARS: usize = 4_000;

const USER_MESSAGE: &str = "user_message";

pub fn of_message(text: Raw) -> Object {
    Object::new().text("type", USER_MESSAGE).json("input", text)
}

/// The step for a call, to which its result is added.
pub fn of(call: &ToolUse) -> Object {
    let step = Object::new().text("type", "tool_call").text("tool_name", &call.tool);
    step.json("input", Raw::of(&call.args)).json_if("context", call.context.as_ref())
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
        let mut receipt = request().body(step).send().await;
        // Only its input tells the server which allowed call a step ends, so that goes last.
        for input in [step.get("input").present(), None] {
            if let Err(problem) = &receipt
                && matches!(problem.status(), Some(400 | 413))
            {
                receipt = request().body(bare(step, problem).json_if("input", input)).send().await;
            }
        }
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
    let bare = Object::new().json("type", step.get("type"));
    if step.get("type").is(USER_MESSAGE) {
        return bare;
    }
    let bare = bare.text("tool_name", shorten(&step.get("tool_name").text(), 256));
    let output = step.get("output").source();
    let note = Object::new().json("truncated", true).json("bytes", output.len());
    let note = note.text("reason", problem.to_string()).text("start", shorten(output, KEPT_CHARS));
    let bare = bare.json("output", note);
    let bare = bare.text_if("error", step.get("error").present().map(|_| "The call failed."));
    bare.json_if("approval_id", step.get("approval_id").present())
}
