//! Charging for steps that had no price when they were logged, and have one now.

use serde::{Deserialize, Serialize};

use super::{Context, LiveRun, Run, RunEvent};
use crate::domain::budget::Spend;
use crate::domain::id::ReservationId;
use crate::domain::money::Money;
use crate::domain::prices::Pricer;
use crate::domain::spending::{Account, Movement};
use crate::domain::step::Step;

/// What becomes of one step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repricing {
    pub index: u64,
    /// Beside what the step was charged for the parts that had a price.
    pub added: Money,
    /// Its provisional charge.
    pub refunded: Money,
    pub late: bool,
}

/// A step that can be priced, and where its cost belongs.
#[derive(Debug)]
pub struct Priceable {
    repricing: Repricing,
    accounts: Vec<Account>,
    reservation: Option<ReservationId>,
}

impl Priceable {
    /// `None` unless the step is unpriced, and every part of it has a price now.
    pub fn of(index: u64, step: &Step, pricer: &Pricer) -> Option<Self> {
        let billing = step.report.billing.as_ref().filter(|_| step.report.is_unpriced())?;
        let mut report = step.report.clone();
        report.price(pricer);
        (!report.needs_pricing()).then(|| Self {
            repricing: Repricing {
                index,
                added: report.cost.minus(step.report.cost),
                refunded: billing.provisional,
                late: step.late,
            },
            accounts: billing.accounts.clone(),
            reservation: billing.reservation,
        })
    }
}

impl Repricing {
    pub fn apply(&self, step: &mut Step) {
        step.report.cost = step.report.cost.plus(self.added);
        if let Some(billing) = &mut step.report.billing {
            (billing.priced, billing.provisional) = (true, Money::default());
            billing.accounts.clear();
        }
    }

    pub(super) fn movement(&self) -> Movement {
        let spent = Spend { usd: self.added, ..Spend::default() };
        Movement { spent, refunded: self.refunded, ..Movement::default() }
    }
}

impl Run {
    /// Whether it has steps whose cost or tokens are unknown.
    pub fn has_unpriced_steps(&self) -> bool {
        self.shares().unpriced_steps > Some(0)
    }

    pub(super) fn count_unpriced(&mut self) {
        *self.shares_mut().unpriced_steps.get_or_insert(0) += 1;
    }

    pub(super) fn reprice(&mut self, repricing: &Repricing) {
        let is_late = repricing.late && !self.is_running();
        let total = if is_late { &mut self.late } else { &mut self.spent };
        total.usd = total.usd.plus(repricing.added);
        // Steps from before they were counted can be priced too.
        let left = &mut self.shares_mut().unpriced_steps;
        *left = left.map(|left| left.saturating_sub(1));
    }
}

impl LiveRun {
    /// Each cost goes to the periods in which its step was logged.
    pub fn reprice(&self, steps: &[Priceable], context: Context) -> Vec<RunEvent> {
        let mut events =
            vec![RunEvent::Repriced(steps.iter().map(|step| step.repricing).collect())];
        for Priceable { repricing, accounts, .. } in steps {
            let entry = |account: &Account| Box::new((account.clone(), repricing.movement()));
            events.extend(accounts.iter().map(entry).map(RunEvent::Booked));
        }
        let halt = self.run.budget_state().halt_after(super::movement(&events).spent);
        events.extend(halt.into_iter().flat_map(|reason| self.halt(reason, context)));
        events
    }

    /// The holds that these steps left open, since their cost was unknown.
    pub fn holds_left_by(&self, steps: &[Priceable]) -> Vec<ReservationId> {
        let named = steps.iter().filter_map(|step| step.reservation);
        named.filter(|id| self.holds.contains_key(id)).collect()
    }
}
