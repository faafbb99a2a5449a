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
use crate::domain::guard::history::{Entry, History, Scope};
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
    /// The sessions that have been replayed from their start.
    sessions: HashMap<String, History>,
    /// If the calls were counted by the calendar of another zone than the rules'.
    recorded_in: Option<Calendar>,
    reach: Reach,
}

pub(super) struct RunCounts {
    pub id: RunId,
    session: Option<String>,
    earlier_tokens: u64,
    tokens: u64,
    /// Whether other runs' tokens count as its own.
    has_children: bool,
    /// For each rule set: its tallies by side, their gaps, and its history.
    sets: Vec<([Tallies; 3], HashMap<Key, Gap>, History)>,
}

/// One run's counts and the shared ones, under one rule set and at one moment.
pub(super) struct Counter<'a> {
    set: usize,
    run: &'a mut RunCounts,
    shared: &'a mut SharedCounts,
    at: Timestamp,
    lacked_other_runs: bool,
}

/// The same, as one call reads them.
struct ForCall<'a, 'c> {
    counter: &'a mut Counter<'c>,
    call: &'a RecordedCall,
    /// Two rules may share a counter, and reading one for an allowed call changes its gap.
    read: Vec<(Key, u128)>,
}

impl SharedCounts {
    pub fn new(timezone: Calendar, recorded_in: Calendar, reach: Reach) -> Self {
        let (counters, gaps, sessions) = Default::default();
        let recorded_in = Some(recorded_in).filter(|zone| *zone != timezone);
        Self { counters, gaps, sessions, recorded_in, reach }
    }

    /// The slot of a call made at `at`, in the buckets that `side` counts it in.
    pub fn on_side(&self, side: Side, slot: Slot, at: Timestamp) -> Slot {
        match self.recorded_in.filter(|_| side == Side::Recorded) {
            Some(zone) => Slot { buckets: slot.buckets.map(|_| Bucket::all(at, zone)), ..slot },
            None => slot,
        }
    }
}

impl RunCounts {
    pub fn new(run: &Run, shared: &mut [SharedCounts]) -> Self {
        let execution = run.execution.as_ref();
        if let Some(session) = run.session().filter(|_| run.opens_session()) {
            for counts in shared.iter_mut() {
                counts.sessions.entry(session.into()).or_default();
            }
        }
        Self {
            id: run.id,
            session: run.session().map(String::from),
            earlier_tokens: execution.map_or(0, |own| own.session_tokens),
            tokens: 0,
            has_children: execution.is_none() && run.shares().has_children,
            sets: shared.iter().map(|_| Default::default()).collect(),
        }
    }

    pub fn spend(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
    }
}

impl<'a> Counter<'a> {
    pub fn new(
        set: usize,
        run: &'a mut RunCounts,
        shared: &'a mut SharedCounts,
        at: Timestamp,
    ) -> Self {
        Self { set, run, shared, at, lacked_other_runs: false }
    }

    pub fn weigh(&mut self, call: &RecordedCall, assessment: Assessment) -> Evaluation {
        let at = self.at;
        assessment.weigh(&call.name, at, &mut ForCall { counter: self, call, read: Vec::new() })
    }

    /// Whether a call that it weighed depends on runs that are not being replayed.
    pub fn lacked_other_runs(&self) -> bool {
        self.lacked_other_runs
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
        self.run.sets[self.set].0[side as usize].take(slot);
        self.shared.counters[side as usize].take(slot, self.at);
    }

    pub fn give_back(&mut self, side: Side, slot: &Slot) {
        self.run.sets[self.set].0[side as usize].give_back(slot);
        self.shared.counters[side as usize].give_back(slot, self.at);
    }

    pub fn enter(&mut self, entries: &[Entry], dated: Timestamp) {
        entries.iter().for_each(|entry| self.history(entry.scope).0.add(entry, dated));
    }

    /// With whether it is whole.
    fn history(&mut self, scope: Scope) -> (&mut History, bool) {
        let session = self.run.session.as_ref().filter(|_| scope == Scope::Session);
        match session.and_then(|session| self.shared.sessions.get_mut(session)) {
            Some(history) => (history, true),
            None => (&mut self.run.sets[self.set].2, session.is_none()),
        }
    }

    fn used(&mut self, side: Side, slot: &Slot, span: Span) -> u128 {
        let tallies = &self.run.sets[self.set].0[side as usize];
        self.shared.counters[side as usize].used(tallies, slot, span, self.at)
    }

    fn gaps(&mut self, quota: &Quota) -> &mut HashMap<Key, Gap> {
        if quota.span.is_shared() { &mut self.shared.gaps } else { &mut self.run.sets[self.set].1 }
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

    fn history(&mut self, scope: Scope) -> &mut History {
        self.counter.lacked_other_runs |= !self.counter.history(scope).1;
        self.counter.history(scope).0
    }

    fn tokens_spent(&mut self, scope: Scope) -> u64 {
        let run = &self.counter.run;
        self.counter.lacked_other_runs |= run.has_children;
        run.tokens.saturating_add(if scope == Scope::Session { run.earlier_tokens } else { 0 })
    }

    fn owner(&self) -> (RunId, Option<&str>) {
        (self.counter.run.id, self.counter.run.session.as_deref())
    }
}

fn key(Quota { slot, span, .. }: &Quota) -> Key {
    (slot.counter, slot.buckets.zip(span.period()).map(|(all, period)| all[period as usize]))
}
