//! Budgets that an agent's runs share, and the books in which their spend is kept.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::budget::{Budget, Cost, Spend};
use super::counter::{Bucket, Bucketed};
use super::id::AgentId;
use super::time::Timestamp;
use super::tool::Period;

const SUBJECTS_SHOWN: usize = 1_000;

/// A customer or user, as the client names it.
pub type Subject = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedBudget {
    pub period: Period,
    /// Whether each subject has this much, or all the agent's runs together.
    pub per_subject: bool,
    /// It has no cap on steps.
    pub caps: Budget,
}

/// Where spend is entered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    pub agent: AgentId,
    /// `None` for the agent as a whole.
    pub subject: Option<Subject>,
    pub buckets: [Bucket; 3],
}

impl Account {
    /// Whether they are the same but for their buckets.
    pub fn has_owner_of(&self, other: &Self) -> bool {
        (self.agent, &self.subject) == (other.agent, &other.subject)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Balance {
    pub spent: Cost,
    /// By reservations, presumed ones too.
    pub held: Cost,
}

/// What a command does to whatever its run spends from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Movement {
    pub spent: Spend,
    pub held: Cost,
    pub released: Cost,
}

impl Movement {
    pub fn plus(self, other: Self) -> Self {
        Self {
            spent: self.spent.plus(other.spent),
            held: self.held.plus(other.held),
            released: self.released.plus(other.released),
        }
    }

    pub fn held_after(self, before: Cost) -> Cost {
        before.plus(self.held).minus(self.released)
    }
}

impl Balance {
    pub fn after(self, movement: Movement) -> Self {
        Self { spent: self.spent.plus(movement.spent.cost()), held: movement.held_after(self.held) }
    }
}

/// One agent's balances.
#[derive(Debug, Default)]
pub struct Books(pub Bucketed<Option<Subject>, Balance>);

/// How one budget stands, for the agent or for one subject.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub budget: SharedBudget,
    pub subject: Option<Subject>,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    pub balance: Balance,
}

impl Books {
    /// Without `only`, a budget for each subject shows those that have spent most.
    pub fn standings(
        &self,
        budgets: &[SharedBudget],
        only: Option<Subject>,
        timezone: Tz,
        now: Timestamp,
    ) -> Vec<Standing> {
        let mut standings = Vec::new();
        for &budget in budgets {
            let bucket = Bucket::containing(now, budget.period, timezone);
            let subjects = match (budget.per_subject, &only) {
                (false, _) => vec![None],
                (true, Some(_)) => vec![only.clone()],
                (true, None) => self.biggest_spenders(bucket),
            };
            let (starts_at, ends_at) = bucket.span(timezone);
            standings.extend(subjects.into_iter().map(|subject| {
                let balance = self.0.get(bucket, &subject);
                Standing { budget, subject, starts_at, ends_at, balance }
            }));
        }
        standings
    }

    fn biggest_spenders(&self, bucket: Bucket) -> Vec<Option<Subject>> {
        let mut biggest = BinaryHeap::new();
        for (subject, Balance { spent, .. }) in
            self.0.within(bucket).filter(|(key, _)| key.is_some())
        {
            biggest.push((Reverse((spent.usd, spent.tokens)), subject));
            if biggest.len() > SUBJECTS_SHOWN {
                biggest.pop();
            }
        }
        biggest.into_sorted_vec().into_iter().map(|(_, subject)| subject.clone()).collect()
    }

    pub fn enter(&mut self, account: &Account, movement: Movement, now: Timestamp) {
        self.0.make_room(account.buckets, now);
        for bucket in account.buckets {
            let balance = self.0.entry(bucket, account.subject.clone());
            *balance = balance.after(movement);
        }
    }
}
