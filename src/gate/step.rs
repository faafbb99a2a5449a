//! Recording a call that has run.

use super::{Backend, Denial, Gate, Permit, Problem, ToolUse};
use crate::domain::id::RunId;
use crate::domain::json::raw::{Object, Raw};
use crate::domain::json::{Json, shorten};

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

/// The step for a call as it was permitted.
pub fn of_permitted(call: &ToolUse, permit: &Permit) -> Object {
    let args = permit.edited_args.as_ref().unwrap_or(&call.args).clone();
    let step = of(&ToolUse { args, ..call.clone() });
    step.text_if("approval_id", permit.approval.map(|id| id.to_string()))
}

impl<B: Backend> Gate<B> {
    /// Stores a step once for each `name`. Gives a denial for what follows, if the run has stopped.
    pub async fn log(
        &self,
        run: RunId,
        name: &str,
        step: &Json,
    ) -> Result<Option<Denial>, Problem> {
        let (mut logged, step) = (self.backend.log(run, name, step).await, Raw::of(step));
        // Only its input tells the server which allowed call a step ends, so that goes last.
        for input in [step.get("input").present(), None] {
            if let Err(problem) = &logged
                && matches!(problem.status, Some(400 | 413))
            {
                let smaller = bare(step, problem).json_if("input", input).to_json();
                logged = self.backend.log(run, name, &smaller).await;
            }
        }
        match logged {
            Ok(stopped) => Ok(stopped.map(Denial::halted)),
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
