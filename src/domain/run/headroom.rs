//! What is left under each cap that binds a run, and whose cap it is.

use super::{Context, LiveRun};
use crate::domain::budget::Budget;
use crate::domain::id::{AgentId, RunId};
use crate::domain::spending::Subject;

/// What caps are set on. Runs that have one in common spend from each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Purse {
    Run(RunId),
    Account(AgentId, Option<Subject>),
}

/// Reservations are not taken off, since they bind only other reservations.
#[derive(Clone, Debug)]
pub struct Headroom {
    pub purse: Purse,
    pub left: Budget,
}

impl LiveRun {
    /// An account comes once for each of its budgets.
    pub fn headroom(&self, Context { shared_caps, .. }: Context) -> Vec<Headroom> {
        let mut runs = [&self.run.id].into_iter().chain(&self.run.shares().ancestors);
        let budgets =
            [(self.run.budget_state(), None)].into_iter().chain(shared_caps.budgets.clone());
        let capped = budgets.filter_map(|(state, shared)| {
            let purse = match shared.map(|(place, _)| &shared_caps.accounts[place]) {
                Some(account) => Purse::Account(account.agent, account.subject.clone()),
                None => Purse::Run(*runs.next()?),
            };
            let left = state.caps.left_after(state.spent);
            (left != Budget::default()).then_some(Headroom { purse, left })
        });
        capped.collect()
    }
}
