//! Weighing a live call against its run's counters and history, and its agent's counters.

use super::{LiveRun, Run, RunEvent};
use crate::domain::counter::{Counters, Slot};
use crate::domain::guard::history::{Past, Scope};
use crate::domain::guard::{Assessment, Counts, Evaluation, Quota, Span};
use crate::domain::id::RunId;
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

/// What a live call is weighed against, besides its run and its history.
pub struct CountedSoFar<'a> {
    /// The agent's. They must be there if the call reads them.
    pub counters: Option<&'a mut Counters>,
    /// What the call took before an approver edited it.
    pub replaced: &'a [Slot],
    pub now: Timestamp,
}

struct LiveCounts<'a> {
    run: &'a LiveRun,
    so_far: CountedSoFar<'a>,
    in_shadow: bool,
}

impl LiveRun {
    pub fn weigh(
        &self,
        name: &str,
        mut assessment: Assessment,
        [past, in_shadow]: &mut [Past; 2],
        so_far: CountedSoFar,
    ) -> Evaluation {
        if so_far.counters.as_ref().is_some_and(|counters| counters.is_crowded()) {
            assessment.pool_unused_periods();
        }
        let (now, shadow) = (so_far.now, assessment.shadow.take());
        let mut counts = LiveCounts { run: self, so_far, in_shadow: false };
        let mut evaluation = assessment.weigh(name, now, past, &mut counts);
        counts.in_shadow = true;
        evaluation.shadow =
            shadow.map(|shadow| Box::new(shadow.weigh(name, now, in_shadow, &mut counts)));
        evaluation
    }
}

impl Run {
    /// The tokens that a bundle's budget counts, given the run's `own`.
    pub fn tokens_in(&self, scope: Scope, own: u64, past: &Past) -> u64 {
        match (scope, &self.execution) {
            (Scope::Run, _) => own,
            (_, Some(execution)) => own.saturating_add(execution.session_tokens),
            (_, None) => past.session_tokens().unwrap_or(0).max(own),
        }
    }
}

impl Evaluation {
    /// The events that count the call, given what is done with it.
    pub(in crate::domain) fn counted(&self, action: Option<Action>) -> Vec<RunEvent> {
        let slots = self.slots_with_shadow(action).into_iter().map(RunEvent::SlotTaken);
        slots.chain(self.token(action).map(RunEvent::TokenTaken)).collect()
    }
}

impl LiveCounts<'_> {
    fn read(&mut self, slot: &Slot, span: Span) -> u128 {
        let tallies = &self.run.tallies;
        match (span, &mut self.so_far.counters) {
            (Span::Run, _) => tallies.used(slot),
            (_, Some(counters)) => counters.used(tallies, slot, span, self.so_far.now),
            (_, None) => unreachable!("the agent's counters are locked for a call that reads them"),
        }
    }
}

impl Counts for LiveCounts<'_> {
    /// A shadow's counter holds what was enforced, plus what only the shadow would have taken.
    fn used(&mut self, Quota { slot, span, .. }: &Quota) -> Option<u128> {
        let more = if self.in_shadow { self.read(&slot.in_shadow(), *span) } else { 0 };
        let replaced = self.so_far.replaced.iter().find(|old| old.shares_counter_with(slot));
        // An approval can outlast the period that it was counted in.
        Some((self.read(slot, *span) + more).saturating_sub(replaced.map_or(0, |old| old.amount)))
    }

    fn tokens_spent(&mut self, scope: Scope, past: &Past) -> u64 {
        self.run.run.tokens_in(scope, self.run.own_tokens(), past)
    }

    fn owner(&self) -> (RunId, Option<&str>) {
        (self.run.run.id, self.run.run.session())
    }
}
