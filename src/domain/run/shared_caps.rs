//! The caps that a run shares with other runs: its ancestors', and its agent's budgets.

use super::{Run, Status};
use crate::domain::Error;
use crate::domain::agent::Agent;
use crate::domain::budget::{Budget, Cap, HaltReason, Scope, Spend};
use crate::domain::counter::Bucket;
use crate::domain::spending::{Account, Balances, Subject};
use crate::domain::tool::Period;

/// As it is at one instant. The engine keeps it from changing until the command is committed.
#[derive(Debug, Default)]
pub struct SharedCaps {
    /// The agent of an ancestor, if its kill switch is on.
    killed: Option<String>,
    /// Why the run must halt, if an ancestor has halted or failed.
    orphaned: Option<HaltReason>,
    /// A shared budget comes with its place in `accounts`, and its period.
    pub(super) budgets: Vec<(BudgetState, Option<(usize, Period)>)>,
    /// Where its spend is entered.
    pub(super) accounts: Vec<Account>,
}

/// A budget, and how much of it is gone.
#[derive(Clone, Copy, Debug)]
pub(super) struct BudgetState {
    /// `None` for the run's own.
    pub scope: Option<Scope>,
    /// Whether it belongs to an ancestor that reaching it would halt.
    pub halts_ancestor: bool,
    pub caps: Budget,
    pub spent: Spend,
    pub held: Spend,
}

impl SharedCaps {
    /// For a run with no parent, whose agent has no shared budget.
    pub const NONE: &Self =
        &Self { killed: None, orphaned: None, budgets: Vec::new(), accounts: Vec::new() };

    pub fn add_ancestor(&mut self, ancestor: &Run, agent: &Agent) {
        if agent.settings.kill_switch {
            self.killed.get_or_insert_with(|| agent.settings.name.clone());
        }
        self.orphaned = self.orphaned.or(ancestor.status.passed_down());
        let halts_ancestor = ancestor.is_running();
        let state =
            BudgetState { scope: Some(Scope::Ancestor), halts_ancestor, ..ancestor.budget_state() };
        self.budgets.push((state, None));
    }

    /// For the run's agent and for each ancestor's. An account is entered once, however many of
    /// them share it.
    pub fn add_budgets(
        &mut self,
        agent: &Agent,
        subject: Option<&Subject>,
        balances: &Balances,
        buckets: [Bucket; 3],
    ) {
        for budget in &agent.settings.budgets {
            let (scope, subject) = match (budget.per_subject, subject) {
                (false, _) => (Scope::Agent, None),
                (true, Some(subject)) => (Scope::Subject, Some(subject.clone())),
                // The run began before the agent had this budget.
                (true, None) => continue,
            };
            let balance = balances.get(buckets[budget.period as usize], &subject);
            let state = BudgetState {
                scope: Some(scope),
                halts_ancestor: false,
                caps: budget.caps,
                spent: balance.spent.into(),
                held: balance.held.into(),
            };
            let account = Account { agent: agent.id, subject, buckets };
            let known = self.accounts.iter().position(|known| known.has_owner_of(&account));
            self.budgets.push((state, Some((known.unwrap_or(self.accounts.len()), budget.period))));
            self.accounts.extend(known.is_none().then_some(account));
        }
    }

    /// Why the run must halt once it has spent this much more. If that settles a hold, it goes
    /// where the hold is, and takes nothing from a period that has begun since.
    pub(super) fn halt_after(&self, more: Spend, held_in: &[Account]) -> Option<HaltReason> {
        let has_turned = |(place, period): (usize, Period)| {
            held_in.iter().any(|held| held.is_another_period_of(&self.accounts[place], period))
        };
        let reached = |(state, budget): &(BudgetState, Option<_>)| {
            state.halt_after(if budget.is_some_and(has_turned) { Spend::default() } else { more })
        };
        let killed = self.killed.as_ref().map(|_| HaltReason::Parent);
        killed.or(self.orphaned).or_else(|| self.budgets.iter().find_map(reached))
    }

    /// Refuses while an ancestor is stopped, or about to be.
    pub(super) fn refuse_if_orphaned(&self) -> Result<(), Error> {
        if let Some(agent) = &self.killed {
            return Err(Error::KillSwitch(agent.clone()));
        }
        self.orphaned.map_or(Ok(()), |reason| Err(Error::RunStopped(Status::Halted(reason))))
    }

    /// The same, unless a top-up could let the ancestor go on.
    pub(super) fn refuse_if_orphaned_for_good(&self) -> Result<(), Error> {
        match self.refuse_if_orphaned() {
            Err(Error::RunStopped(status)) if status.is_at_cap() => Ok(()),
            other => other,
        }
    }

    pub(super) fn budgets(&self) -> impl Iterator<Item = BudgetState> {
        self.budgets.iter().map(|(state, _)| *state)
    }
}

impl BudgetState {
    pub fn halt_after(&self, more: Spend) -> Option<HaltReason> {
        let cap = self.caps.reached_by(self.spent.plus(more))?;
        Some(if self.halts_ancestor { HaltReason::ParentAtCap } else { cap.halt(self.scope) })
    }

    pub fn refuse_if_reached(&self) -> Result<(), Error> {
        self.caps.reached_by(self.spent).map_or(Ok(()), |cap| Err(self.exhausted(cap)))
    }

    /// The first cap that `wanted` does not fit under, beside what is spent and held.
    pub fn passed_by(&self, wanted: Spend) -> Option<Cap> {
        self.caps.passed_by(self.spent.plus(self.held).plus(wanted))
    }

    pub fn exhausted(&self, cap: Cap) -> Error {
        Error::BudgetExhausted(self.describe(cap))
    }

    /// Whose cap it is, and what remains of it.
    pub fn describe(&self, cap: Cap) -> String {
        let left = self.caps.left_after(self.spent.plus(self.held));
        let left = match cap {
            Cap::Steps => format!("{} steps", left.steps.unwrap_or_default()),
            Cap::Tokens => format!("{} tokens", left.tokens.unwrap_or_default()),
            Cap::Usd => format!("${}", left.usd.unwrap_or_default()),
        };
        let whose = match self.scope {
            None => "the run's",
            Some(Scope::Agent) => "the agent's",
            Some(Scope::Subject) => "the subject's",
            Some(Scope::Ancestor) => "a parent run's",
        };
        format!("{whose} `{}` has {left} left", cap.name())
    }
}
