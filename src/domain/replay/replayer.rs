//! Putting recorded calls to the rules, in the order in which they were made.
//!
//! Each run's steps are assessed as they are read. They are weighed later, in time order among all
//! runs, since runs share counters.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::counts::{Counter, RunCounts, SharedCounts, Side};
use super::recorded::{Due, Judged, RecordedCall, RunReader};
use super::{Against, ChangedCall, ReplayReport, Skip};
use crate::domain::counter::Calendar;
use crate::domain::counter::{Counted, Slot};
use crate::domain::guard::{Evaluation, RuleSet};
use crate::domain::id::RunId;
use crate::domain::run::Run;
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

const CHANGES_OF_ALL_RUNS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// What is shared with other runs cannot be known.
    OneRun,
    AllRuns,
}

/// A run's counts, which last as long as anything of it waits.
type SharedRun = Rc<RefCell<RunCounts>>;

pub struct Replayer<'a> {
    /// The rules in force, unless the record stands in for them; then those being tried.
    rule_sets: Vec<&'a RuleSet>,
    /// For each rule set.
    shared: Vec<SharedCounts>,
    reach: Reach,
    report: ReplayReport,
    changes: BTreeMap<(Timestamp, RunId, u64), ChangedCall>,
    /// What waits until no run that is still to come could have done something earlier.
    waiting: BTreeMap<(Timestamp, Turn, u64), (SharedRun, Due)>,
    queued: u64,
}

/// The order within one millisecond, such that nothing counts against a call that it followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Returned,
    Allowed,
    Stopped,
    Edited,
}

impl<'a> Replayer<'a> {
    /// `recorded_in` is the calendar by which the calls were counted at the time.
    pub fn new(
        tried: &'a RuleSet,
        in_force: Option<&'a RuleSet>,
        recorded_in: Calendar,
        reach: Reach,
    ) -> Self {
        let rule_sets = Vec::from_iter(in_force.into_iter().chain([tried]));
        let shared = |rules: &&RuleSet| SharedCounts::new(rules.timezone, recorded_in, reach);
        let against = if in_force.is_some() { Against::Rules } else { Against::Record };
        Self {
            shared: rule_sets.iter().map(shared).collect(),
            rule_sets,
            reach,
            report: ReplayReport { against, ..ReplayReport::default() },
            changes: BTreeMap::new(),
            waiting: BTreeMap::new(),
            queued: 0,
        }
    }

    pub fn reader(&self, run: &Run) -> RunReader<'a> {
        RunReader::new(run, self.rule_sets.clone(), self.reach)
    }

    /// Takes a run whose trace has been read. Runs must come in the order in which they started.
    pub fn add(&mut self, run: &Run, reader: RunReader) {
        self.advance_to(run.started_at);
        self.report.runs += 1;
        self.report.total_steps += run.trace_length;
        let (happened, skipped) = reader.finish();
        skipped.into_iter().for_each(|(why, calls)| self.report.skip(why, calls));
        let counts = Rc::new(RefCell::new(RunCounts::new(run, &mut self.shared)));
        // A run's own order is known, and stands even within a millisecond.
        let mut latest = (Timestamp::default(), Turn::Returned);
        for (at, due) in happened {
            let turn = match &due {
                Due::Call(call) if call.record.is_some() => Turn::Stopped,
                Due::Call(_) => Turn::Allowed,
                _ => Turn::Returned,
            };
            latest = latest.max((at, turn));
            match due {
                Due::Call(call) if call.stands_alone() => self.weigh(at, *call, &counts),
                due => self.wait(latest, &counts, due),
            }
        }
    }

    pub fn finish(mut self) -> ReplayReport {
        self.advance_to(Timestamp::MAX);
        self.report.changes = self.changes.into_values().collect();
        if self.reach == Reach::OneRun {
            self.report.changes.sort_by_key(|change| change.step_index);
        }
        self.report
    }

    fn wait(&mut self, (at, turn): (Timestamp, Turn), run: &SharedRun, due: Due) {
        self.queued += 1;
        self.waiting.insert((at, turn, self.queued), (run.clone(), due));
    }

    fn advance_to(&mut self, time: Timestamp) {
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 < time) {
            let ((at, ..), (run, due)) = first.remove_entry();
            match due {
                Due::Call(call) => self.weigh(at, *call, &run),
                Due::Tokens(tokens) => run.borrow_mut().spend(tokens),
                Due::Entries { set, entries, dated } => {
                    self.counter(set, &mut run.borrow_mut(), at).enter(&entries, dated)
                }
                Due::Returned { set, side, slot } => {
                    self.counter(set, &mut run.borrow_mut(), at).give_back(side, &slot)
                }
                Due::Taken { set, side, slot } => {
                    self.counter(set, &mut run.borrow_mut(), at).take(side, &slot)
                }
            }
        }
    }

    fn counter<'c>(&'c mut self, set: usize, run: &'c mut RunCounts, at: Timestamp) -> Counter<'c> {
        Counter::new(set, run, &mut self.shared[set], at)
    }

    fn weigh(&mut self, at: Timestamp, mut call: RecordedCall, run: &SharedRun) {
        let recorded = call.record.as_ref().map(|record| record.action);
        let mut violations = Vec::with_capacity(2);
        for (set, (assessment, judged)) in std::mem::take(&mut call.sets).into_iter().enumerate() {
            let mut own = run.borrow_mut();
            let mut counter = self.counter(set, &mut own, at);
            let mut evaluation = counter.weigh(&call, assessment);
            if counter.lacked_other_runs() {
                call.skip.get_or_insert(Skip::OtherRuns);
            }
            // An escalation that had no step left to ask in was blocked, and took nothing.
            let as_recorded = call.record.as_ref().map(|record| record.violation.action);
            let action = match evaluation.action() {
                action if call.skip.is_some() || action == as_recorded => recorded,
                action => action,
            };
            counter.count(Side::Recorded, &evaluation, recorded);
            counter.count(Side::Replayed, &evaluation, action);
            let awaits_person = action == Some(Action::Escalate) && call.review.is_some();
            if action != Some(Action::Block) && !awaits_person {
                counter.enter(&judged.started, at);
            }
            drop(own);
            let escalated = [(Side::Recorded, recorded), (Side::Replayed, action)];
            for (side, _) in escalated.into_iter().filter(|own| own.1 == Some(Action::Escalate)) {
                self.review(at, &call, (set, side), &judged, &evaluation, run);
            }
            violations.push(evaluation.violation.take());
        }
        if let Some(why) = call.skip {
            return self.report.skip(why, 1);
        }
        let after = violations.pop().expect("one rule set is being tried");
        let before = violations.pop().unwrap_or(call.record.take().map(|record| record.violation));
        let (run, RecordedCall { step_index, name: tool_name, .. }) = (run.borrow().id, call);
        if let Some((before, decision)) = self.report.count(before.as_ref(), after.as_ref()) {
            let reason = after.map_or_else(|| "no rule objects any more".into(), |own| own.reason);
            let change =
                ChangedCall { run, step_index, tool_name, before, after: decision, reason };
            self.changes.insert((at, run, step_index), change);
            if self.reach == Reach::AllRuns && self.changes.len() > CHANGES_OF_ALL_RUNS {
                self.changes.pop_last();
            }
        }
    }

    /// Queues what came of the approval that an escalated call asked for.
    fn review(
        &mut self,
        asked_at: Timestamp,
        call: &RecordedCall,
        (set, side): (usize, Side),
        judged: &Judged,
        evaluation: &Evaluation,
        run: &SharedRun,
    ) {
        let Some(review) = &call.review else { return };
        if let (Some(at), Side::Replayed) = (review.started_at, side) {
            let due = Due::Entries { set, entries: judged.started_as_approved.clone(), dated: at };
            self.wait((at, Turn::Returned), run, due);
        }
        let Some(at) = review.changed_at else { return };
        let is_returned = |slot: &Slot| match judged.edited {
            Some(_) => slot.counts == Counted::Total,
            None => slot.counts != Counted::Repeats,
        };
        for slot in evaluation.slots(None).into_iter().filter(is_returned) {
            let slot = self.shared[set].on_side(side, slot, asked_at);
            self.wait((at, Turn::Returned), run, Due::Returned { set, side, slot });
        }
        for &slot in judged.edited.iter().flatten() {
            let slot = self.shared[set].on_side(side, slot, asked_at);
            self.wait((at, Turn::Edited), run, Due::Taken { set, side, slot });
            if review.had_total && side == Side::Replayed {
                self.wait((at, Turn::Edited), run, Due::Taken { set, side: Side::Edited, slot });
            }
        }
    }
}
