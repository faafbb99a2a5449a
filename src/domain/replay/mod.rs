//! Judging recorded calls again, against other tools.

mod counts;
mod judging;

use serde::{Deserialize, Serialize};

pub use self::judging::{Reach, Replayer, Replaying};
use super::guard::{Cause, Objection};
use super::id::{AgentId, ProjectId, ReplayId, RunId};
use super::step::Decision;
use super::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub id: ReplayId,
    pub project: ProjectId,
    pub run: RunId,
    /// The agent whose tools were the starting point.
    pub agent: AgentId,
    pub created_at: Timestamp,
    pub report: ReplayReport,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplayReport {
    pub runs: u64,
    pub total_steps: u64,
    pub unchanged: u64,
    pub newly_blocked: u64,
    pub newly_allowed: u64,
    pub escalation_changes: u64,
    pub validation_now_failing: u64,
    pub skipped: u64,
    pub changes: Vec<ChangedCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedCall {
    pub run: RunId,
    pub step_index: u64,
    pub tool_name: String,
    pub before: Decision,
    pub after: Decision,
    pub reason: String,
}

impl ReplayReport {
    pub fn evaluated(&self) -> u64 {
        self.unchanged
            + self.newly_blocked
            + self.newly_allowed
            + self.escalation_changes
            + self.validation_now_failing
    }

    /// Counts a call under the first heading that fits, and says whether it changed.
    fn count(&mut self, recorded: Option<&Objection>, judged: Option<&Objection>) -> bool {
        let invalid = |objection: Option<&Objection>| {
            objection.is_some_and(|objection| matches!(objection.cause, Cause::InvalidArgs(_)))
        };
        let (before, after) = (decision(recorded), decision(judged));
        let count = if invalid(judged) && !invalid(recorded) {
            &mut self.validation_now_failing
        } else if before == after {
            self.unchanged += 1;
            return false;
        } else if before == Decision::Escalate || after == Decision::Escalate {
            &mut self.escalation_changes
        } else if after == Decision::Block {
            &mut self.newly_blocked
        } else {
            &mut self.newly_allowed
        };
        *count += 1;
        true
    }
}

fn decision(objection: Option<&Objection>) -> Decision {
    objection.map(|objection| objection.action).into()
}
