//! What each agent did in each minute, hour and day, so that a chart reads no run.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::tables::{ACTIVITY, Key, Rows, View};
use crate::domain::id::{AgentId, Id, ProjectId};
use crate::domain::money::Money;
use crate::domain::run::RunEvent;
use crate::domain::step::{Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub runs: u64,
    pub halts: u64,
    pub tokens: u64,
    pub usd: Money,
    /// A plain allow writes nothing, so these are the tool calls that were logged unopposed.
    pub allowed: u64,
    pub escalated: u64,
    pub blocked: u64,
    /// Steps that were logged at an unknown cost.
    #[serde(default)]
    pub unpriced: u64,
    /// Steps that were given their cost later.
    #[serde(default)]
    pub repriced: u64,
}

impl Activity {
    pub(super) fn of(event: &RunEvent) -> Option<Self> {
        match event {
            RunEvent::StepLogged(step) => Some(Self::of_step(step)),
            RunEvent::Repriced(steps) => {
                let added = steps.iter().map(|step| step.spend()).reduce(|a, b| a.plus(b))?;
                let repriced = steps.len() as u64;
                Some(Self { tokens: added.tokens, usd: added.usd, repriced, ..Self::default() })
            }
            RunEvent::Stopped { status, .. } => {
                status.halt_reason().map(|_| Self { halts: 1, ..Self::default() })
            }
            _ => None,
        }
    }

    fn of_step(step: &Step) -> Self {
        let (report, action) = (&step.report, step.guard_record().map(|ruling| ruling.action));
        let is_own_call = report.kind == StepKind::ToolCall && report.approval.is_none();
        Self {
            tokens: report.tokens,
            usd: report.cost,
            allowed: (is_own_call && action.is_none()).into(),
            escalated: (action == Some(Action::Escalate)).into(),
            blocked: (action == Some(Action::Block)).into(),
            unpriced: report.is_unpriced().into(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.halts += other.halts;
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.usd = self.usd.plus(other.usd);
        self.allowed += other.allowed;
        self.escalated += other.escalated;
        self.blocked += other.blocked;
        self.unpriced += other.unpriced;
        self.repriced += other.repriced;
    }

    /// Whether `usd` leaves out steps that have no price.
    pub fn lacks_prices(&self) -> bool {
        self.unpriced > self.repriced
    }
}

/// How much time one row covers. Rows begin on UTC boundaries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grain {
    Minute,
    Hour,
    Day,
}

impl Grain {
    pub(super) const ALL: [Self; 3] = [Self::Minute, Self::Hour, Self::Day];

    pub fn span(self) -> Duration {
        match self {
            Self::Minute => Duration::from_mins(1),
            Self::Hour => Duration::from_hours(1),
            Self::Day => Duration::from_hours(24),
        }
    }

    pub(super) fn kept_for(self) -> Duration {
        Duration::from_hours(match self {
            Self::Minute => 25,
            Self::Hour | Self::Day => 32 * 24,
        })
    }

    /// The start of the row that holds `time`.
    pub fn floor(self, time: Timestamp) -> Timestamp {
        Timestamp::from_millis(time.millis() - time.millis() % (self.span().as_secs() * 1000))
    }

    pub(super) fn key(self, project: ProjectId, start: Timestamp) -> Key {
        Key::of(project).and(self as u64).and(start.millis())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ActivityRow {
    pub start: Timestamp,
    pub agent: AgentId,
    pub activity: Activity,
}

impl View {
    /// Oldest first.
    pub fn activity(
        &self,
        project: ProjectId,
        grain: Grain,
        starts: Range<Timestamp>,
    ) -> Result<Vec<ActivityRow>, Error> {
        let span = grain.key(project, starts.start)..grain.key(project, starts.end);
        self.scan(ACTIVITY, span)?.map(|row| Ok(row?.1)).collect()
    }
}

impl ActivityRow {
    pub(super) fn key(&self, project: ProjectId, grain: Grain) -> Key {
        grain.key(project, self.start).and(self.agent.ordinal())
    }
}
