//! Charging for steps that had no price when they were logged, and have one now.

use serde::{Deserialize, Serialize};

use super::{Context, LiveRun, Run, RunEvent};
use crate::domain::budget::{HaltReason, Spend};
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
    /// From a usage that could not be read when the step was logged.
    #[serde(default)]
    pub added_tokens: u64,
    /// How many steps lacked a price or a count before this one was priced, if they were counted
    /// anew. A run from format 1 has no count of its own.
    #[serde(default)]
    pub recount: Option<u64>,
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
                recount: None,
                added_tokens: report.tokens.saturating_sub(step.report.tokens),
            },
            accounts: billing.accounts.clone(),
            reservation: billing.reservation,
        })
    }
}

impl Repricing {
    pub fn apply(&self, step: &mut Step) {
        step.report.cost = step.report.cost.plus(self.added);
        step.report.tokens = step.report.tokens.saturating_add(self.added_tokens);
        if let Some(billing) = &mut step.report.billing {
            (billing.counted, billing.priced, billing.provisional) = (true, true, Money::default());
            billing.accounts.clear();
        }
    }

    pub fn spend(&self) -> Spend {
        Spend { steps: 0, tokens: self.added_tokens, usd: self.added }
    }

    pub(super) fn movement(&self) -> Movement {
        Movement { spent: self.spend(), refunded: self.refunded, ..Movement::default() }
    }
}

impl Run {
    /// Whether it has steps whose cost or tokens are unknown.
    pub fn has_unpriced_steps(&self) -> bool {
        self.shares().unpriced_steps > Some(0)
    }

    pub fn waits_for_prices(&self) -> bool {
        self.status.halt_reason() == Some(HaltReason::UnpricedUsage)
            && self.shares().unpriced_steps != Some(0)
    }

    pub(super) fn count_unpriced(&mut self) {
        *self.shares_mut().unpriced_steps.get_or_insert(0) += 1;
    }

    pub(super) fn reprice(&mut self, repricing: &Repricing) {
        let is_late = repricing.late && !self.is_running();
        let total = if is_late { &mut self.late } else { &mut self.spent };
        *total = total.plus(repricing.spend());
        let left = &mut self.shares_mut().unpriced_steps;
        *left = repricing.recount.or(*left).map(|left| left.saturating_sub(1));
    }
}

impl LiveRun {
    /// Each cost goes to the periods in which its step was logged.
    pub fn reprice(
        &self,
        steps: &[Priceable],
        mut recount: Option<u64>,
        context: Context,
    ) -> Vec<RunEvent> {
        let all = steps.iter().map(|step| Repricing { recount: recount.take(), ..step.repricing });
        let mut events = vec![RunEvent::Repriced(all.collect())];
        // Format 1 kept no accounts with a step, so its cost goes to the present periods.
        let is_uncounted = self.run.shares().unpriced_steps.is_none();
        for Priceable { repricing, accounts, .. } in steps {
            let accounts = if is_uncounted { &context.shared_caps.accounts } else { accounts };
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
