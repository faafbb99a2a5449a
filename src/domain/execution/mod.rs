//! Durable executions: runs that the server itself delivers to their agent, again and again
//! until they finish, answering each step that has already happened from the record.
//!
//! An execution *is* a run, with the same id, budget, approvals and kill switch. On top of that it
//! has a bounded `Execution` in the run's row, and a list of `ExecutionChange`s from which its `Ledger` of
//! steps and its public event log are rebuilt. Steps' arguments and results are in the trace.

mod change;
mod course;
mod dispatching;
mod gating;
mod ledger;
mod proposing;
mod settling;
mod submitting;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::proposing::INDETERMINATE_RULE;
pub use change::{
    Call, DecidingRule, DispatchChange, DispatchFailure, ExecutionChange, StepChange, StepId,
};
pub use course::{Conclusion, NewExecution, Start};
pub use dispatching::{Attempted, Credentials};
pub use ledger::{Event, Incidents, Ledger, StepDetail, StepState, StepStatus};
pub use settling::{Meter, Outcome};
pub(super) use settling::{indeterminate_error, is_indeterminate};
pub use submitting::{Submission, Submitted, Tried};

use super::id::{DispatchId, KeyId, RunId};
use super::json::Json;
use super::run::{Run, Status};
use super::time::Timestamp;

/// The server's settings for executions. `config.toml` explains each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub max_attempts: u32,
    pub lease: Duration,
    pub approval_timeout: Duration,
    pub deadline: Option<Duration>,
}

impl Default for Terms {
    fn default() -> Self {
        let (lease, approval_timeout) = (Duration::from_mins(2), Duration::from_mins(15));
        Self { max_attempts: 5, lease, approval_timeout, deadline: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    pub stage: Stage,
    pub created_by: KeyId,
    pub deadline_at: Option<Timestamp>,
    pub session: Option<String>,
    /// The execution whose state it carries on from.
    pub previous: Option<RunId>,
    /// What the session's earlier executions spent.
    pub session_tokens: u64,
    pub idempotency_key: Option<String>,
    pub spawned_by: Option<Origin>,
    pub has_children: bool,
    /// It has finished, and its session, parent or children have yet to hear of it.
    pub owes_follow_up: bool,
    /// The latest one.
    pub dispatch: Option<Dispatch>,
}

/// The step of another execution that a subagent works for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub execution: RunId,
    pub step: StepId,
}

/// Where an execution is, or was when it finished.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Pending,
    Running,
    /// `suspended` is at the agent's own request, to wait for subagents.
    Blocked {
        suspended: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExecutionStatus {
    Pending,
    Running,
    Blocked,
    Completed,
    Failed,
    Cancelled,
}

impl ExecutionStatus {
    pub const LIVE: [Self; 3] = [Self::Pending, Self::Running, Self::Blocked];
    pub const ALL: [Self; 6] = [
        Self::Pending,
        Self::Running,
        Self::Blocked,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn of(run: &Run, execution: &Execution) -> Self {
        match (run.status, execution.stage) {
            (Status::Running, Stage::Pending) => Self::Pending,
            (Status::Running, Stage::Running) => Self::Running,
            (Status::Running, Stage::Blocked { .. }) => Self::Blocked,
            (Status::Completed, _) => Self::Completed,
            (Status::Failed, _) => Self::Failed,
            (Status::Halted(_), _) => Self::Cancelled,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One attempt to deliver one dispatch. Whoever holds the latest may drive the execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lease {
    pub dispatch: DispatchId,
    pub attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub lease: Lease,
    pub state: DispatchState,
    /// The dispatch that is queued to follow. Until it is claimed, steps that are still running
    /// may report under this one.
    pub successor: Option<DispatchId>,
    /// The agent has acknowledged this attempt or acted under it.
    pub heard: bool,
    /// This attempt has signed a whole request, so a signature of the body alone is not its own.
    pub signs_requests: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DispatchState {
    Due(Timestamp),
    InFlight,
    Retired,
}

/// An execution's JSON, kept beside its run's labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Payloads {
    pub input: Option<Json>,
    pub output: Option<Json>,
    /// For the session's next execution.
    pub state: Option<Json>,
}

impl Execution {
    pub fn apply(&mut self, change: &ExecutionChange) {
        match change {
            ExecutionChange::Started { previous, session_tokens } => {
                (self.previous, self.session_tokens) = (*previous, *session_tokens);
                self.stage = Stage::Running;
            }
            ExecutionChange::Blocked { suspended } => {
                self.stage = Stage::Blocked { suspended: *suspended };
                self.retire_dispatch();
            }
            ExecutionChange::Resumed => self.stage = Stage::Running,
            ExecutionChange::Finished => {
                self.owes_follow_up =
                    self.session.is_some() || self.spawned_by.is_some() || self.has_children;
                self.retire_dispatch();
            }
            ExecutionChange::FollowedUp => self.owes_follow_up = false,
            ExecutionChange::Dispatch(lease, change) => self.apply_to_dispatch(*lease, change),
            ExecutionChange::Step(_, StepChange::Spawned(_)) => self.has_children = true,
            ExecutionChange::Proposed(_)
            | ExecutionChange::Step(_, StepChange::Revisited)
            | ExecutionChange::RateLimited { .. }
            | ExecutionChange::RefusedAgain(_) => {
                self.dispatch.iter_mut().for_each(|dispatch| dispatch.heard = true);
            }
            ExecutionChange::Created
            | ExecutionChange::Step(..)
            | ExecutionChange::SubagentSpent(_) => {}
        }
    }

    fn apply_to_dispatch(&mut self, lease: Lease, change: &DispatchChange) {
        let fresh = |state| {
            Some(Dispatch { lease, state, successor: None, heard: false, signs_requests: false })
        };
        let current = self.dispatch.as_mut().filter(|dispatch| dispatch.lease == lease);
        match (change, current) {
            (DispatchChange::Queued { due }, _) => {
                let (state, successor) = (DispatchState::Due(*due), Some(lease.dispatch));
                self.dispatch = self.dispatch.or(fresh(state)).map(|last| Dispatch {
                    state,
                    successor,
                    ..last
                });
            }
            (DispatchChange::Claimed, _) => self.dispatch = fresh(DispatchState::InFlight),
            (DispatchChange::Acked, Some(current)) => current.heard = true,
            (DispatchChange::SignedRequest, Some(current)) => current.signs_requests = true,
            (DispatchChange::Failed { retry_at: Some(due), .. }, Some(current)) => {
                current.state = DispatchState::Due(*due);
            }
            _ => {}
        }
    }

    fn retire_dispatch(&mut self) {
        self.dispatch.iter_mut().for_each(|dispatch| dispatch.state = DispatchState::Retired);
    }

    /// The dispatch whose lease is live, if any.
    pub fn in_flight(&self) -> Option<Dispatch> {
        self.dispatch.filter(|dispatch| dispatch.state == DispatchState::InFlight)
    }

    /// When it next needs waking. Leases end by their holders' silence, which is not recorded.
    pub fn next_due(&self, run: &Run) -> Option<Timestamp> {
        if !run.is_running() {
            return run.ended_at.filter(|_| self.owes_follow_up);
        }
        let dispatch_due = self.dispatch.and_then(|dispatch| match dispatch.state {
            DispatchState::Due(at) => Some(at),
            DispatchState::InFlight | DispatchState::Retired => None,
        });
        dispatch_due.into_iter().chain(self.deadline_at).min()
    }
}
