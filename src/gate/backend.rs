//! What a door needs of the engine, whether that is in this process or across HTTP.

use std::time::Duration;

use super::{Denial, ToolUse};
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::domain::run::{Status, Verdict};
use crate::domain::tool::Action;

pub trait Backend {
    /// The run's status, with the kill switch applied, and its open approvals.
    async fn standing(&self, run: RunId) -> Result<Standing, Problem>;

    async fn guard(&self, run: RunId, call: &ToolUse) -> Result<Decision, Problem>;

    /// Answers once the approval is no longer pending, or else after `wait`.
    async fn approval(
        &self,
        run: RunId,
        id: ApprovalId,
        wait: Duration,
    ) -> Result<Outcome, Problem>;

    /// Whether a call may go on waiting for a person.
    fn can_wait(&self) -> bool {
        true
    }

    /// Gives the approved arguments, to one caller only.
    async fn claim(&self, run: RunId, id: ApprovalId) -> Result<Json, Problem>;

    /// Why an approver's `edit` fails the call's own `schema`, where a claim does not see to that.
    async fn misfit(&self, _call: &ToolUse, _edit: &Json) -> Result<Option<String>, Problem> {
        Ok(None)
    }

    /// Stores a step, in the API's JSON, once for each `name`. Gives why the run has stopped, if
    /// it has.
    async fn log(&self, run: RunId, name: &str, step: &Json) -> Result<Option<String>, Problem>;

    /// The page on which a person decides.
    fn link(&self, id: ApprovalId) -> String;
}

pub struct Standing {
    /// Why, if the run has stopped.
    pub stopped: Option<String>,
    pub external_id: Option<String>,
    pub steps_left: Option<u64>,
    /// Oldest first.
    pub approvals: Vec<OpenApproval>,
}

impl Standing {
    pub fn refuse_if_stopped(&self) -> Result<(), Denial> {
        self.stopped.as_ref().map_or(Ok(()), |reason| Err(Denial::halted(reason)))
    }

    /// What `stopped` is for a run of this status.
    pub fn stop_reason(status: Status) -> Option<String> {
        let reason = status.halt_reason().map_or(status.name(), |reason| reason.name());
        (status != Status::Running).then(|| reason.into())
    }
}

/// One that is pending, or approved with no step logged.
pub struct OpenApproval {
    pub id: ApprovalId,
    pub tool: String,
    pub args: Json,
    /// `None` while it is pending.
    pub approved_args: Option<Json>,
    pub is_claimed: bool,
}

/// The guard's answer.
pub enum Decision {
    Allow { steps_left: Option<u64> },
    Escalate(ApprovalId),
    Refuse(Denial),
}

impl From<&Verdict> for Decision {
    fn from(Verdict { stop, standing, .. }: &Verdict) -> Self {
        let stopped = Standing::stop_reason(standing.status);
        match (stop.as_deref(), stopped) {
            (Some(stop), stopped) if stop.objection.action != Action::Escalate => {
                let (guidance, result) = (&stop.objection.guidance, stop.safe_result.as_ref());
                Self::Refuse(Denial::blocked(guidance, result, stopped.is_some()))
            }
            (_, Some(reason)) => Self::Refuse(Denial::halted(reason)),
            (Some(stop), None) => stop.approval.map_or_else(
                || Self::Refuse(Denial::unchecked("no approval was opened for it")),
                Self::Escalate,
            ),
            (None, None) => Self::Allow { steps_left: standing.remaining.steps },
        }
    }
}

/// What has become of an approval.
pub enum Outcome {
    Pending,
    /// With the arguments as approved.
    Approved(Json),
    Denied {
        note: Option<String>,
    },
    Expired {
        reason: String,
    },
}

/// Why a request to the backend failed.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub message: String,
    /// The API's status and error code, if it answered.
    pub status: Option<u16>,
    pub code: String,
    /// With the code `run_stopped`, if the run was halted.
    pub halt_reason: Option<String>,
    /// Whether the same request might work if it is sent again soon.
    pub may_pass: bool,
}

impl Problem {
    pub fn is(&self, code: &str) -> bool {
        self.code == code
    }

    /// Why the run can make no more calls, if that is the problem.
    pub fn stop_reason(&self) -> Option<&str> {
        match &*self.code {
            "run_stopped" => Some(self.halt_reason.as_deref().unwrap_or("it has ended")),
            code @ ("kill_switch" | "budget_exhausted") => Some(code),
            _ => None,
        }
    }
}
