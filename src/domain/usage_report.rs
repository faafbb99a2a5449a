//! What was spent over a period, by agent, subject, model and day.

use std::ops::Range;

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::extraction::{AttemptResult, Tally};
use super::id::AgentId;
use super::money::Money;
use super::spending::Subject;
use super::step::Report;
use super::time::Timestamp;
use super::zone::Zone;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Used {
    /// Those that used a model, tokens or money.
    pub steps: u64,
    pub tokens: u64,
    pub usd: Money,
    /// Their cost is missing from `usd`, in whole or in part.
    pub unpriced_steps: u64,
    /// They were cut short, so their usage was worked out and not measured.
    pub estimated_steps: u64,
    /// Their part of `usd`.
    pub estimated_usd: Money,
}

impl Used {
    /// `None` for a step that used nothing.
    pub fn by_step(report: &Report) -> Option<Self> {
        let is_estimated = report.billing.as_ref().is_some_and(|own| own.estimated);
        let has_used = report.tokens > 0 || report.cost > Money::default() || report.is_unpriced();
        has_used.then(|| Self {
            steps: 1,
            tokens: report.tokens,
            usd: report.cost,
            unpriced_steps: report.is_unpriced().into(),
            estimated_steps: is_estimated.into(),
            estimated_usd: if is_estimated { report.cost } else { Money::default() },
        })
    }

    pub fn by_attempt(result: &AttemptResult) -> Self {
        let Tally { tokens, cost, unpriced, .. } = Tally::of_attempt(result);
        Self { steps: 1, tokens, usd: cost, unpriced_steps: unpriced, ..Self::default() }
    }

    pub fn add(&mut self, more: Self) {
        self.combine(more, u64::saturating_add, Money::plus);
    }

    pub fn take_out(&mut self, part: Self) {
        self.combine(part, u64::saturating_sub, Money::minus);
    }

    fn combine(&mut self, other: Self, count: fn(u64, u64) -> u64, usd: fn(Money, Money) -> Money) {
        *self = Self {
            steps: count(self.steps, other.steps),
            tokens: count(self.tokens, other.tokens),
            usd: usd(self.usd, other.usd),
            unpriced_steps: count(self.unpriced_steps, other.unpriced_steps),
            estimated_steps: count(self.estimated_steps, other.estimated_steps),
            estimated_usd: usd(self.estimated_usd, other.estimated_usd),
        };
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GroupBy {
    Agent,
    Subject,
    Model,
    Day,
}

impl GroupBy {
    pub const ALL: [Self; 4] = [Self::Agent, Self::Subject, Self::Model, Self::Day];

    pub fn name(self) -> &'static str {
        ["agent", "subject", "model", "day"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub period: Range<Timestamp>,
    pub group_by: Vec<GroupBy>,
    /// Where days begin.
    pub zone: Zone,
    pub agent: Option<AgentId>,
    pub subject: Option<Subject>,
    pub model: Option<String>,
}

/// One row of a report. Each part is `None` if it has none, or is not grouped by.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UsageGroup {
    pub day: Option<NaiveDate>,
    pub agent: Option<AgentId>,
    pub subject: Option<Subject>,
    pub model: Option<String>,
}

impl UsageGroup {
    /// Roughly the memory that its row takes.
    pub fn bytes(&self) -> usize {
        let names = self.subject.as_deref().into_iter().chain(self.model.as_deref());
        3 * size_of::<(Self, Used)>() + names.map(str::len).sum::<usize>()
    }
}

impl UsageQuery {
    pub fn groups_by(&self, part: GroupBy) -> bool {
        self.group_by.contains(&part)
    }

    pub fn day_of(&self, at: Timestamp) -> Option<NaiveDate> {
        self.groups_by(GroupBy::Day).then(|| self.zone.local_time(at).date())
    }

    /// Whether all that happened from `first` to `last` goes into one row.
    pub fn takes_whole(&self, first: Timestamp, last: Timestamp) -> bool {
        self.period.contains(&first)
            && self.period.contains(&last)
            && self.day_of(first) == self.day_of(last)
    }
}

impl Report {
    pub fn model(&self) -> Option<&str> {
        self.billing.as_ref()?.model.as_deref()
    }
}
