//! Budgets that an agent's runs share, and what has been spent and held under them.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::budget::{Budget, Cost, Spend};
use super::counter::{Bucket, Bucketed, Calendar};
use super::id::AgentId;
use super::money::Money;
use super::record::{Fingerprint, fingerprint};
use super::time::Timestamp;
use super::tool::Period;

const SUBJECTS_SHOWN: usize = 1_000;
const PAGE: usize = 512;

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

    pub fn is_another_period_of(&self, other: &Self, period: Period) -> bool {
        self.has_owner_of(other) && self.buckets[period as usize] != other.buckets[period as usize]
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
    #[serde(default)]
    pub steps_held: u64,
    #[serde(default)]
    pub steps_released: u64,
    /// Provisional charges that true costs replace.
    #[serde(default)]
    pub refunded: Money,
}

impl Movement {
    pub fn plus(self, other: Self) -> Self {
        Self {
            spent: self.spent.plus(other.spent),
            held: self.held.plus(other.held),
            released: self.released.plus(other.released),
            refunded: self.refunded.plus(other.refunded),
            steps_held: self.steps_held + other.steps_held,
            steps_released: self.steps_released + other.steps_released,
        }
    }

    pub fn releases(self) -> bool {
        self.released != Cost::default() || self.steps_released > 0
    }

    /// What it adds to the spend, if that is more than it gives back.
    pub fn net_spend(self) -> Spend {
        Spend { usd: self.spent.usd.minus(self.refunded), ..self.spent }
    }

    pub fn held_after(self, before: Cost) -> Cost {
        before.plus(self.held).minus(self.released)
    }
}

impl Balance {
    pub fn after(self, movement: Movement) -> Self {
        let mut spent = self.spent.plus(movement.spent.cost());
        spent.usd = spent.usd.minus(movement.refunded);
        Self { spent, held: movement.held_after(self.held) }
    }
}

/// One agent's balances.
#[derive(Debug, Default)]
pub struct Balances {
    pub named: Bucketed<Option<Subject>, Balance>,
    /// Of subjects whose runs have all been erased, by [`owner_hash`]. What they spent still counts.
    pub unnamed: Bucketed<Fingerprint, Balance>,
}

pub fn owner_hash(subject: Option<&str>) -> Fingerprint {
    fingerprint(subject.map(str::as_bytes).as_slice())
}

type Entry = (Option<Subject>, Balance);

/// How one budget stands, for the agent or for one subject.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub budget: SharedBudget,
    pub subject: Option<Subject>,
    pub bucket: Bucket,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    pub balance: Balance,
}

/// Without `only`, a budget for each subject shows those that have used most of it.
///
/// Reads one page each time it takes the agent's lock, so that runs are not held up.
pub fn standings<Guard: Deref<Target = Balances>>(
    lock: impl Fn() -> Guard,
    budgets: &[SharedBudget],
    only: Option<Subject>,
    calendar: Calendar,
    now: Timestamp,
) -> Vec<Standing> {
    let mut standings = Vec::new();
    for &budget in budgets {
        let (bucket, starts_at, ends_at) = calendar.period(now, budget.period);
        let balances = match only.clone().filter(|_| budget.per_subject) {
            None if budget.per_subject => biggest_spenders(&lock, bucket, budget.caps),
            subject => vec![(subject.clone(), lock().get(bucket, &subject))],
        };
        let standing =
            |(subject, balance)| Standing { budget, subject, bucket, starts_at, ends_at, balance };
        standings.extend(balances.into_iter().map(standing));
    }
    standings
}

/// In millionths, of whichever cap is nearest.
fn share_used(spent: Cost, caps: Budget) -> Option<u128> {
    let share =
        |spent: u128, cap| spent.saturating_mul(1_000_000).checked_div(cap).unwrap_or(u128::MAX);
    let of_tokens = caps.tokens.map(|cap| share(spent.tokens.into(), cap.into()));
    of_tokens.max(caps.usd.map(|cap| share(spent.usd.units(), cap.units())))
}

fn biggest_spenders<Guard: Deref<Target = Balances>>(
    lock: impl Fn() -> Guard,
    bucket: Bucket,
    caps: Budget,
) -> Vec<Entry> {
    let order = |(a, of_a): &Entry, (b, of_b): &Entry| {
        let size =
            |Balance { spent, .. }: &Balance| (share_used(*spent, caps), spent.usd, spent.tokens);
        size(of_b).cmp(&size(of_a)).then_with(|| a.cmp(b))
    };
    let mut biggest = Vec::new();
    for from in (0..).step_by(PAGE) {
        let page = lock().page(bucket, from);
        if page.is_empty() {
            break;
        }
        biggest.extend(page.into_iter().filter(|(subject, _)| subject.is_some()));
        if biggest.len() > SUBJECTS_SHOWN {
            biggest.select_nth_unstable_by(SUBJECTS_SHOWN, order);
            biggest.truncate(SUBJECTS_SHOWN);
        }
    }
    biggest.sort_unstable_by(order);
    biggest
}

impl Balances {
    pub fn get(&self, bucket: Bucket, subject: &Option<Subject>) -> Balance {
        match self.named.get(bucket, subject) {
            balance if balance != Balance::default() => balance,
            _ => self.unnamed.get(bucket, &owner_hash(subject.as_deref())),
        }
    }

    fn page(&self, bucket: Bucket, from: usize) -> Vec<Entry> {
        let entries = self.named.within(bucket, from).take(PAGE);
        entries.map(|(subject, balance)| (subject.clone(), *balance)).collect()
    }

    pub fn enter(&mut self, account: &Account, movement: Movement, now: Timestamp) {
        self.named.make_room(account.buckets, now);
        for bucket in account.buckets {
            let balance = self.named.entry(bucket, account.subject.clone());
            if *balance == Balance::default() {
                let owner = owner_hash(account.subject.as_deref());
                if self.unnamed.get(bucket, &owner) != Balance::default() {
                    *balance = std::mem::take(self.unnamed.entry(bucket, owner));
                }
            }
            *balance = balance.after(movement);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;
    use crate::domain::id::Id;
    use crate::domain::zone::Zone;

    #[test]
    fn runs_go_on_spending_while_the_biggest_spenders_are_found() {
        let (now, balances, locks) =
            (Timestamp::default(), RefCell::<Balances>::default(), Cell::new(0));
        let spend = |subject: Option<String>, tokens| {
            let (subject, buckets) =
                (subject.map(Into::into), Calendar::from(Zone::UTC).buckets(now));
            let movement =
                Movement { spent: Spend { tokens, ..Spend::default() }, ..Movement::default() };
            balances.borrow_mut().enter(
                &Account { agent: Id::none(), subject, buckets },
                movement,
                now,
            );
        };
        let mut amounts = Vec::from_iter(1..=10_000);
        fastrand::Rng::with_seed(1).shuffle(&mut amounts);
        amounts.into_iter().for_each(|tokens| spend(Some(tokens.to_string()), tokens));
        spend(None, u64::MAX);

        let lock = || {
            spend(Some(format!("newcomer {}", locks.replace(locks.get() + 1))), 1);
            balances.borrow()
        };
        let budget =
            SharedBudget { period: Period::Daily, per_subject: true, caps: Budget::default() };
        let shown = standings(lock, &[budget], None, Zone::UTC.into(), now);
        assert!(shown.iter().map(|one| one.balance.spent.tokens).eq((9_001..=10_000).rev()));
        assert!(locks.get() > 10_000 / PAGE);
    }
}
