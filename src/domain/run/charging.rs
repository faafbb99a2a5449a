//! What a run's spend means for its own caps, for its ancestors and for its agent's balances.

use super::shared_caps::BudgetState;
use super::{Context, Decided, LiveRun, Repricing, Run, RunEvent, Status};
use crate::domain::Error;
use crate::domain::budget::{HaltReason, Spend, TopUp};
use crate::domain::execution::ExecutionChange;
use crate::domain::money::Money;
use crate::domain::spending::{Account, Movement};
use crate::domain::step::Report;

impl Run {
    pub(super) fn budget_state(&self) -> BudgetState {
        // What a completed run spends late is no longer there for its children.
        let spent = self.spent.plus(self.late.cost().into());
        let (caps, shares) = (self.budget, self.shares());
        let held = Spend { steps: shares.steps_held, ..shares.held.plus(shares.held_below).into() };
        BudgetState { scope: None, halts_ancestor: false, caps, spent, held }
    }

    /// Why the run must halt once it has spent this much more.
    pub(in crate::domain) fn halt_after(
        &self,
        more: Spend,
        context: Context,
    ) -> Option<HaltReason> {
        self.halt_after_settling(more, &[], context)
    }

    /// The same, for spend that settles a hold in these accounts.
    pub(super) fn halt_after_settling(
        &self,
        more: Spend,
        held_in: &[Account],
        context: Context,
    ) -> Option<HaltReason> {
        (context.agent.brake())
            .or_else(|| self.budget_state().halt_after(more))
            .or_else(|| context.shared_caps.halt_after(more, held_in))
    }
}

impl LiveRun {
    pub(super) fn budgets(&self, context: Context) -> impl Iterator<Item = BudgetState> {
        [self.run.budget_state()].into_iter().chain(context.shared_caps.budgets())
    }

    /// Why the run must halt now, if it must: a kill switch, an ancestor or a shared budget.
    pub fn brake(&self, context: Context) -> Option<HaltReason> {
        self.run.halt_after(Spend::default(), context).filter(|_| self.run.is_running())
    }

    /// The same, leaving out its own caps: an execution's last step may be the one that met them.
    pub fn outer_brake(&self, context: Context) -> Option<HaltReason> {
        let shared = || context.shared_caps.halt_after(Spend::default(), &[]);
        context.agent.brake().or_else(shared).filter(|_| self.run.is_running())
    }

    /// Whether what was granted earlier may still go ahead. A used-up budget halts the run first.
    pub fn recheck_brakes(&self, context: Context) -> Decided<Result<(), Error>> {
        match self.brake(context).filter(|reason| reason.is_cap()) {
            Some(cap) => (self.halt(cap, context), Err(Error::RunStopped(Status::Halted(cap)))),
            None => (Vec::new(), self.refuse_dispatch(context)),
        }
    }

    pub fn caps_dollars(&self, context: Context) -> bool {
        self.budgets(context).any(|state| state.caps.usd.is_some())
    }

    pub fn caps_tokens(&self, context: Context) -> bool {
        self.budgets(context).any(|state| state.caps.tokens.is_some())
    }

    /// Has ancestors and shared budgets count an unpriced step at the dearest rates, if any of them
    /// caps dollars. Its own run halts, but new runs could otherwise go on spending for nothing.
    pub(in crate::domain) fn charge_provisionally(&self, report: &mut Report, context: Context) {
        let is_unpriced = report.is_unpriced();
        let Some(billing) = report.billing.as_mut().filter(|_| is_unpriced) else { return };
        billing.accounts.clone_from(&context.shared_caps.accounts);
        if !context.shared_caps.budgets().any(|state| state.caps.usd.is_some()) {
            billing.provisional = Money::default();
        }
    }

    /// Changes the caps, and resumes the run if a cap, or a price that it now has, was all that stopped it.
    pub fn top_up(&self, top_up: TopUp, context: Context) -> Result<Vec<RunEvent>, Error> {
        if let status @ (Status::Completed | Status::Failed) = self.run.status {
            return Err(Error::RunStopped(status));
        }
        if top_up.if_budget.is_some_and(|expected| expected != self.run.budget) {
            let why =
                "`if_budget` is not the run's caps: someone has changed them, so read them again";
            return Err(Error::Conflict(why.into()));
        }
        let budget = top_up.edit.applied_to(self.run.budget);
        if let Some(cap) = budget.reached_by(self.run.spent)
            && self.run.is_running()
            && !top_up.may_halt
        {
            let why = format!("`{}` is used up already, so this would halt the run", cap.name());
            return Err(Error::Conflict(why));
        }
        let mut events = vec![RunEvent::BudgetChanged(budget)];
        let can_go_on = self.run.status.halt_reason().is_some_and(|reason| match reason {
            HaltReason::UnpricedUsage => self.run.shares().unpriced_steps == Some(0),
            reason => reason.is_cap(),
        });
        let resuming = (can_go_on && self.run.execution.is_none()).then_some(RunEvent::Resumed);
        let mut after = self.run.clone();
        events.iter().chain(&resuming).for_each(|event| after.apply(event, context.now));
        match after.halt_after(Spend::default(), context) {
            Some(reason) => events.extend(self.halt(reason, context)),
            None => events.extend(resuming),
        }
        Ok(events)
    }

    /// For an ancestor: its descendant's movement, and its own halt if that reaches a cap.
    /// `by_subagent` is whether that descendant is a subagent of it, or works for one.
    pub fn charge_from_below(
        &self,
        movement: Movement,
        by_subagent: bool,
        context: Context,
    ) -> Vec<RunEvent> {
        let shares = self.run.shares();
        assert!(
            shares.held_below.covers(movement.released)
                && shares.steps_held >= movement.steps_released,
            "a descendant gave back more than it held"
        );
        let halt = self.run.budget_state().halt_after(movement.net_spend());
        let mut events = vec![RunEvent::ChargedBelow(Box::new(movement))];
        if by_subagent && movement.spent.tokens > 0 {
            events.push(RunEvent::Execution(ExecutionChange::SubagentSpent(movement.spent.tokens)));
        }
        events.extend(halt.into_iter().flat_map(|reason| self.halt(reason, context)));
        events
    }

    /// What a bundle's `budget` counts, which leaves out an execution's subagents.
    pub fn own_tokens(&self) -> u64 {
        let tokens = self.run.spent.tokens;
        self.ledger.as_ref().map_or(tokens, |ledger| ledger.own_part_of(tokens))
    }

    /// The entries in agents' balances that a command's events call for. A step that settles a hold
    /// is entered where the hold was, so that midnight cannot fall between the two.
    pub fn account_charges(&self, events: &[RunEvent], context: Context) -> Vec<RunEvent> {
        self.assert_releases_are_held(events);
        let held_in = events.iter().find_map(|event| match event {
            RunEvent::Reserved(hold) => Some(&hold.accounts),
            RunEvent::Unreserved(own) => self.holds.get(&own.id).map(|hold| &hold.accounts),
            _ => None,
        });
        let held_in = held_in.map_or(&[][..], Vec::as_slice);
        // Steps that are priced late bring their own entries, for the periods that they were in.
        let is_repricing = matches!(events.first(), Some(RunEvent::Repriced(_)));
        if is_repricing || (held_in.is_empty() && context.shared_caps.accounts.is_empty()) {
            return Vec::new();
        }
        let mut whole = movement(events);
        (whole.spent.steps, whole.steps_held, whole.steps_released) = (0, 0, 0);
        let has_hold = |account: &Account| held_in.iter().any(|held| held.has_owner_of(account));
        let spent_only = Movement { spent: whole.spent, ..Movement::default() };
        let others = context.shared_caps.accounts.iter().filter(|account| !has_hold(account));
        (held_in.iter().map(|account| (account, whole)))
            .chain(others.map(|account| (account, spent_only)))
            .filter(|(_, movement)| *movement != Movement::default())
            .map(|(account, movement)| RunEvent::Booked(Box::new((account.clone(), movement))))
            .collect()
    }
}

/// What a run's own events spend, hold and release.
pub fn movement(events: &[RunEvent]) -> Movement {
    events.iter().fold(Movement::default(), |mut sum, event| {
        match event {
            RunEvent::StepLogged(step) => {
                sum.spent = sum.spent.plus(step.report.spend());
                sum.spent.usd = sum.spent.usd.plus(step.report.provisional());
            }
            RunEvent::Repriced(steps) => {
                sum = steps.iter().map(Repricing::movement).fold(sum, Movement::plus);
            }
            RunEvent::Reserved(hold) => {
                sum.held = sum.held.plus(hold.reservation.cost);
                sum.steps_held += hold.reservation.steps;
            }
            RunEvent::Unreserved(own) => {
                sum.released = sum.released.plus(own.cost);
                sum.steps_released += own.steps;
            }
            _ => {}
        }
        sum
    })
}
