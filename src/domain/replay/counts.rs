//! A replay's counters: as the calls were decided, and as they would be now.
//!
//! The trace has an allowed call only once its step is logged, and may not say when it was
//! guarded. So it can be missing, or come after calls that it went before. A call that a counter
//! stopped has that counter's reading, which shows how much was missing at that moment. With it,
//! an unchanged config changes nothing.

use foldhash::HashMap;

use super::Reach;
use super::recorded::RecordedCall;
use crate::domain::counter::{Bucket, Calendar, Counters, Reading, Slot, Tallies};
use crate::domain::guard::history::{Past, Scope};
use crate::domain::guard::{Assessment, Counts, Evaluation, Quota, Span};
use crate::domain::id::RunId;
use crate::domain::record::Fingerprint;
use crate::domain::run::Run;
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Recorded,
    Replayed,
    /// The part of that which approvers put in place of amounts that had been counted.
    Edited,
}

/// Equal for quotas that are weighed against the same number.
type Key = (Fingerprint, Option<Bucket>);

/// Calls that a reading counted and the trace had yet to show.
struct Gap {
    missing: u128,
    /// What the replayed counter stood at before the calls that overtook them.
    used: u128,
}

/// What runs share, under one rule set.
pub(super) struct SharedCounts {
    /// By side.
    counters: [Counters; 3],
    gaps: HashMap<Key, Gap>,
    /// If the calls were counted by the calendar of another zone than the rules'.
    recorded_in: Option<Calendar>,
    reach: Reach,
}

/// One run's own, for each rule set.
#[derive(Default)]
pub(super) struct RunCounts(pub [OwnCounts; 2]);

#[derive(Default)]
pub(super) struct OwnCounts {
    /// By side.
    tallies: [Tallies; 3],
    gaps: HashMap<Key, Gap>,
}

/// One run's counts and the shared ones, under one rule set and at one moment.
pub(super) struct Counter<'a> {
    run: &'a Run,
    own: &'a mut OwnCounts,
    shared: &'a mut SharedCounts,
    at: Timestamp,
}

/// The same, as one call reads them.
struct ForCall<'a, 'c> {
    counter: &'a mut Counter<'c>,
    call: &'a RecordedCall,
    /// Two rules may share a counter, and reading one for an allowed call changes its gap.
    read: Vec<(Key, u128)>,
    is_whole: bool,
}

impl SharedCounts {
    pub fn new(timezone: Calendar, recorded_in: Calendar, reach: Reach) -> Self {
        let (counters, gaps) = Default::default();
        let recorded_in = Some(recorded_in).filter(|zone| *zone != timezone);
        Self { counters, gaps, recorded_in, reach }
    }

    pub fn bytes(&self) -> usize {
        let gaps = self.gaps.capacity() * size_of::<(Key, Gap)>();
        self.counters.iter().map(Counters::bytes).sum::<usize>() + gaps
    }

    /// The slot of a call made at `at`, in the buckets that `side` counts it in.
    pub fn on_side(&self, side: Side, slot: Slot, at: Timestamp) -> Slot {
        match self.recorded_in.filter(|_| side == Side::Recorded) {
            Some(zone) => Slot { buckets: slot.buckets.map(|_| zone.buckets(at)), ..slot },
            None => slot,
        }
    }
}

impl<'a> Counter<'a> {
    pub fn new(
        run: &'a Run,
        own: &'a mut OwnCounts,
        shared: &'a mut SharedCounts,
        at: Timestamp,
    ) -> Self {
        Self { run, own, shared, at }
    }

    /// With whether all that the decision rests on was known.
    pub fn weigh(
        &mut self,
        call: &RecordedCall,
        assessment: Assessment,
        past: &mut Past,
    ) -> (Evaluation, bool) {
        let (at, mut counts) =
            (self.at, ForCall { counter: self, call, read: Vec::new(), is_whole: true });
        (assessment.weigh(&call.call.tool_name, at, past, &mut counts), counts.is_whole)
    }

    /// Takes what a call takes if `action` is done with it.
    pub fn count(&mut self, side: Side, evaluation: &Evaluation, action: Option<Action>) {
        for slot in evaluation.slots(action) {
            self.take(side, &self.shared.on_side(side, slot, self.at));
        }
        for quota in evaluation.assessment.quotas.iter().filter(|_| action != Some(Action::Block)) {
            let used = self.used(side, &quota.slot, quota.span);
            if let Some(bucket) = quota.token(used, self.at) {
                self.shared.counters[side as usize].buckets.take(bucket);
            }
        }
    }

    pub fn take(&mut self, side: Side, slot: &Slot) {
        self.own.tallies[side as usize].take(slot);
        self.shared.counters[side as usize].take(slot, self.at);
    }

    pub fn give_back(&mut self, side: Side, slot: &Slot) {
        self.own.tallies[side as usize].give_back(slot);
        self.shared.counters[side as usize].give_back(slot, self.at);
    }

    fn used(&mut self, side: Side, slot: &Slot, span: Span) -> u128 {
        let tallies = &self.own.tallies[side as usize];
        self.shared.counters[side as usize].used(tallies, slot, span, self.at)
    }

    fn gaps(&mut self, quota: &Quota) -> &mut HashMap<Key, Gap> {
        if quota.span.is_shared() { &mut self.shared.gaps } else { &mut self.own.gaps }
    }

    /// What to weigh a call against that the guard blocked or escalated.
    fn before_stopped(&mut self, quota: &Quota, readings: &[Reading]) -> u128 {
        let Quota { slot, span, .. } = *quota;
        let used = self.used(Side::Replayed, &slot, span);
        let is_its = |own: &&Reading| (own.counter, own.period) == (slot.counter, span.period());
        let Some(reading) = readings.iter().find(is_its) else { return used };
        let recorded = self.shared.on_side(Side::Recorded, slot, self.at);
        let recorded = self.used(Side::Recorded, &recorded, span);
        let missing = reading.used.saturating_mul(quota.unit()).saturating_sub(recorded);
        let gap = self.gaps(quota).entry(key(quota)).or_insert(Gap { missing, used });
        *gap = Gap { missing, used: gap.used.min(used) };
        used.saturating_add(missing)
    }

    /// The same for one that was allowed. If it fits in a gap, it may be what was missing there.
    /// An edit leaves no reading, so an `undated` call is taken to have gone before them all.
    fn before_allowed(&mut self, quota: &Quota, undated: bool) -> u128 {
        let (slot, span, amount) = (&quota.slot, quota.span, quota.slot.amount);
        let mut used = self.used(Side::Replayed, slot, span);
        let gap = self.gaps(quota).get_mut(&key(quota));
        if let Some(gap) = gap.filter(|gap| gap.missing >= amount) {
            used = used.min(gap.used);
            *gap = Gap { missing: gap.missing - amount, used: used.saturating_add(amount) };
        }
        used.saturating_sub(if undated { self.used(Side::Edited, slot, span) } else { 0 })
    }
}

impl Counts for ForCall<'_, '_> {
    fn used(&mut self, quota: &Quota) -> Option<u128> {
        if quota.span.is_shared() && self.counter.shared.reach == Reach::OneRun {
            return None;
        }
        if let Some((_, used)) = self.read.iter().find(|(read, _)| *read == key(quota)) {
            return Some(*used);
        }
        let used = match &self.call.record {
            Some(record) => self.counter.before_stopped(quota, &record.readings),
            None => self.counter.before_allowed(quota, self.call.undated),
        };
        self.read.push((key(quota), used));
        Some(used)
    }

    fn tokens_spent(&mut self, scope: Scope, past: &Past) -> u64 {
        let run = self.counter.run;
        // A run's tokens included its children's, which are not replayed with it.
        self.is_whole &= run.execution.is_some() || !run.shares().has_children;
        run.tokens_in(scope, run.spent.tokens, past)
    }

    fn owner(&self) -> (RunId, Option<&str>) {
        (self.counter.run.id, self.counter.run.session())
    }
}

fn key(Quota { slot, span, .. }: &Quota) -> Key {
    (slot.counter, slot.buckets.zip(span.period()).map(|(all, period)| all[period as usize]))
}
