//! Judging recorded calls again, under other rules.

mod counts;
mod histories;
mod recorded;
mod replayer;
mod selection;

use serde::{Deserialize, Serialize};

pub use self::recorded::{Fate, Moment, Recorded, RunReader};
pub use self::replayer::{Reach, Replayer};
pub use self::selection::{Cursor, Selection, Unlisted};
use super::guard::{Cause, Violation};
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
    #[serde(default)]
    pub against: Against,
    /// Why calls were `skipped`, and how many.
    #[serde(default)]
    pub not_judged: Vec<(Skip, u64)>,
    /// The first of those that were skipped for their redacted values.
    #[serde(default)]
    pub redacted_calls: Vec<RedactedCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedactedCall {
    pub run: RunId,
    pub step_index: u64,
    pub tool_name: String,
}

impl RedactedCall {
    const MOST_LISTED: usize = 1000;
}

/// What the decisions under the tried rules are compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Against {
    /// What was decided at the time.
    #[default]
    Record,
    /// What the rules in force would decide.
    Rules,
}

impl Against {
    pub const ALL: [Self; 2] = [Self::Record, Self::Rules];

    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Rules => "rules",
        }
    }
}

/// Why a call cannot be judged again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Skip {
    Halted,
    RunSchema,
    OtherRuns,
    RanAsApproved,
    NotLogged,
    NoArguments,
    NoContext,
    EditNeedsArguments,
    EditNeedsContext,
    Masked,
    Redacted,
}

impl Skip {
    /// Its name, which clients match on, and what it means.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Halted => ("stopped", "a brake stopped it before any rule"),
            Self::RunSchema => ("run_schema", "a schema of the run's own blocked it"),
            Self::OtherRuns => ("other_runs", "it depends on runs that were not replayed"),
            Self::RanAsApproved => ("approved", "its request for approval is judged in its place"),
            Self::NotLogged => ("not_logged", "the trace has no step that names it"),
            Self::Masked => ("masked", "it held blocked content, which was not stored"),
            Self::Redacted => ("redacted", "some of its values were redacted"),
            Self::NoArguments => ("no_args", "it was logged without its arguments"),
            Self::NoContext => ("no_context", "it was logged without its context"),
            Self::EditNeedsArguments => {
                ("edit_needs_args", "the new rules need arguments that were not logged")
            }
            Self::EditNeedsContext => {
                ("edit_needs_context", "the new rules need context that was not logged")
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangedCall {
    pub run: RunId,
    pub step_index: u64,
    pub tool_name: String,
    pub before: Decision,
    pub after: Decision,
    pub reason: String,
    /// The one that now stops it.
    #[serde(default)]
    pub rule: Option<String>,
}

impl ReplayReport {
    pub fn evaluated(&self) -> u64 {
        self.unchanged
            + self.newly_blocked
            + self.newly_allowed
            + self.escalation_changes
            + self.validation_now_failing
    }

    /// Counts a call under the first heading that fits, and gives its decisions if it changed.
    fn count(
        &mut self,
        old: Option<&Violation>,
        new: Option<&Violation>,
    ) -> Option<(Decision, Decision)> {
        let invalid = |violation: Option<&Violation>| {
            violation.is_some_and(|violation| matches!(violation.cause, Cause::InvalidArgs(_)))
        };
        let (before, after) = (decision(old), decision(new));
        let count = if invalid(new) && !invalid(old) {
            &mut self.validation_now_failing
        } else if before == after {
            self.unchanged += 1;
            return None;
        } else if before == Decision::Escalate || after == Decision::Escalate {
            &mut self.escalation_changes
        } else if after == Decision::Block {
            &mut self.newly_blocked
        } else {
            &mut self.newly_allowed
        };
        *count += 1;
        Some((before, after))
    }

    fn skip(&mut self, why: Skip, calls: u64) {
        self.skipped += calls;
        match self.not_judged.binary_search_by_key(&why, |(known, _)| *known) {
            Ok(at) => self.not_judged[at].1 += calls,
            Err(_) if calls == 0 => {}
            Err(at) => self.not_judged.insert(at, (why, calls)),
        }
    }
}

fn decision(violation: Option<&Violation>) -> Decision {
    violation.map(|violation| violation.action).into()
}
