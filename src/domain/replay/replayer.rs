//! Putting recorded calls to the rules, in time order among all runs, since runs share counters
//! and histories.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::RedactedCall;
use super::counts::{Counter, RunCounts, SharedCounts, Side};
use super::histories::{Histories, OpenGroups};
use super::recorded::{Due, RecordedCall, RunReader, start_of};
use super::selection::{Selected, Selection, Unlisted};
use super::{Against, ChangedCall, ReplayReport, Skip};
use crate::domain::budget::Spend;
use crate::domain::counter::Calendar;
use crate::domain::counter::{Counted, Slot};
use crate::domain::guard::history::{Entry, Event, Progress};
use crate::domain::guard::{
    Assessment, CallKind, Cause, Evaluation, Proposal, Rule, RuleSet, Stage, ToolCall, Uncounted,
};
use crate::domain::json::shorten;
use crate::domain::run::{Group, LabelledRun, Run};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// The counters that are shared with other runs cannot be known.
    OneRun,
    AllRuns,
}

pub struct Replayer<'a> {
    /// The rules in force, unless the record stands in for them; then those being tried.
    rule_sets: Vec<&'a RuleSet>,
    /// For each rule set.
    shared: Vec<SharedCounts>,
    groups: OpenGroups,
    reach: Reach,
    report: ReplayReport,
    changes: Selected,
    /// What waits until no run that is still to come could have done something earlier.
    waiting: BTreeMap<(Timestamp, Turn, u64), Waiting>,
    waiting_bytes: usize,
    queued: u64,
}

enum Waiting {
    Judged(Rc<Replayed>, Due),
    /// In a run that is not judged, but shares a history with one that is.
    Beside(Histories, Event),
}

impl Waiting {
    fn bytes(&self) -> usize {
        match self {
            Self::Judged(_, due) => due.bytes(),
            Self::Beside(_, event) => size_of::<Self>() + event.bytes(),
        }
    }
}

/// A run as it stood at the moment that the replay has come to.
struct Replayed {
    run: RefCell<LabelledRun>,
    counts: RefCell<RunCounts>,
    histories: Histories,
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
        selection: Selection,
    ) -> Self {
        let rule_sets = Vec::from_iter(in_force.into_iter().chain([tried]));
        let shared = |rules: &&RuleSet| SharedCounts::new(rules.calendar, recorded_in, reach);
        let against = if in_force.is_some() { Against::Rules } else { Against::Record };
        Self {
            shared: rule_sets.iter().map(shared).collect(),
            rule_sets,
            groups: OpenGroups::default(),
            reach,
            report: ReplayReport { against, ..ReplayReport::default() },
            changes: Selected::new(selection),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            queued: 0,
        }
    }

    /// The groups that must be opened before the run is added.
    pub fn unopened_groups(&self, run: &Run) -> Vec<Group> {
        let matters = self.rule_sets.iter().any(|rules| rules.spans_runs());
        run.groups().filter(|group| matters && !self.groups.contains(*group)).collect()
    }

    /// `others` is what happened in those of its runs that will not be added.
    pub fn open_group(
        &mut self,
        group: Group,
        runs_to_add: usize,
        others: Vec<(Timestamp, Event)>,
    ) {
        let histories = self.groups.open(group, runs_to_add);
        for (logged_at, event) in others {
            let at = match &event {
                Event::Call(call) if call.progress == Progress::Started => call.started_at,
                _ => logged_at,
            };
            self.wait((at, Turn::Returned), Waiting::Beside(histories.clone(), event));
        }
    }

    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        let counts: usize = self.shared.iter().map(SharedCounts::bytes).sum();
        counts + self.groups.bytes() + self.waiting_bytes
    }

    pub fn remembers(&self, kind: CallKind, name: &str) -> bool {
        self.rule_sets.iter().any(|rules| rules.remembers(kind, name))
    }

    pub fn reader(&self, run: &Run) -> RunReader<'a> {
        RunReader::new(run, self.rule_sets.clone(), self.reach)
    }

    /// Takes a run whose trace has been read. Runs must come in the order in which they started.
    pub fn add(&mut self, mut run: LabelledRun, reader: RunReader) {
        self.advance_to(run.run.started_at);
        self.report.runs += 1;
        self.report.total_steps += run.run.trace_length;
        let (happened, skipped) = reader.finish();
        skipped.into_iter().for_each(|(why, calls)| self.report.skip(why, calls));
        run.run.spent = Spend::default();
        let (counts, histories) = (RefCell::default(), self.groups.join(&run.run));
        let run = Rc::new(Replayed { run: RefCell::new(run), counts, histories });
        // A run's own order is known, and stands even within a millisecond.
        let mut latest = (Timestamp::default(), Turn::Returned);
        for (at, due) in happened {
            let turn = match &due {
                Due::Call(call) if call.record.is_some() => Turn::Stopped,
                Due::Call(_) => Turn::Allowed,
                _ => Turn::Returned,
            };
            latest = latest.max((at, turn));
            let is_alone = |own: &RecordedCall| {
                self.rule_sets.iter().all(|rules| rules.judges_alone(own.kind, &own.call.tool_name))
            };
            match due {
                Due::Call(call) if is_alone(&call) => self.judge(at, *call, &run),
                due => self.wait(latest, Waiting::Judged(run.clone(), due)),
            }
        }
    }

    pub fn finish(mut self) -> (ReplayReport, Unlisted) {
        self.advance_to(Timestamp::MAX);
        let (changes, unlisted) = self.changes.finish();
        self.report.changes = changes;
        if self.reach == Reach::OneRun {
            self.report.changes.sort_by_key(|change| change.step_index);
        }
        (self.report, unlisted)
    }

    fn wait(&mut self, (at, turn): (Timestamp, Turn), waiting: Waiting) {
        self.queued += 1;
        self.waiting_bytes += waiting.bytes();
        self.waiting.insert((at, turn, self.queued), waiting);
    }

    fn advance_to(&mut self, time: Timestamp) {
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 < time) {
            let ((at, ..), waiting) = first.remove_entry();
            self.waiting_bytes -= waiting.bytes();
            let (run, due) = match waiting {
                Waiting::Judged(run, due) => (run, due),
                Waiting::Beside(histories, event) => {
                    self.record(&histories, at, &event);
                    continue;
                }
            };
            match due {
                Due::Call(call) => self.judge(at, *call, &run),
                Due::Spent(more) => {
                    let spent = &mut run.run.borrow_mut().run.spent;
                    *spent = spent.plus(more);
                }
                Due::Event(event) => self.record(&run.histories, at, &event),
                Due::Began { set, event, is_counted } => {
                    let rules = (set, self.rule_sets[set]);
                    run.histories.add(rules, (at, &event), |entry| entry.is_counted() == is_counted)
                }
                Due::Returned { set, side, slot } => {
                    self.counter(set, &run, at, |counter| counter.give_back(side, &slot))
                }
                Due::Taken { set, side, slot } => {
                    self.counter(set, &run, at, |counter| counter.take(side, &slot))
                }
            }
        }
    }

    fn record(&self, histories: &Histories, at: Timestamp, event: &Event) {
        for rules in self.rule_sets.iter().copied().enumerate() {
            histories.add(rules, (at, event), |_| true);
        }
    }

    fn counter<T>(
        &mut self,
        set: usize,
        run: &Replayed,
        at: Timestamp,
        count: impl FnOnce(&mut Counter) -> T,
    ) -> T {
        let (own, run) = (&mut run.counts.borrow_mut().0[set], &run.run.borrow().run);
        count(&mut Counter::new(run, own, &mut self.shared[set], at))
    }

    fn assess(&self, set: usize, run: &Replayed, proposal: Proposal) -> Assessment {
        let LabelledRun { run: own, labels } = &*run.run.borrow();
        let proposal = Proposal { run: Some((own, labels)), ..proposal };
        run.histories.with_past(set, |past| self.rule_sets[set].assess(proposal, past))
    }

    fn judge(&mut self, at: Timestamp, mut call: RecordedCall, run: &Rc<Replayed>) {
        let proposal = Proposal::new(&call.call, call.kind, at);
        let assessments =
            Vec::from_iter((0..self.rule_sets.len()).map(|set| self.assess(set, run, proposal)));
        call.skip = call.skip.or_else(|| what_it_lacks(&call, &assessments));
        // Its descendants' spend counted as its own, and they are not replayed with it.
        let has_children = run.run.borrow().run.shares().has_children;
        if has_children && assessments.iter().any(|own| own.reads_spend) {
            call.skip.get_or_insert(Skip::OtherRuns);
        }
        let (recorded, mut violations) = (call.record.as_ref().map(|own| own.action), Vec::new());
        for (set, assessment) in assessments.into_iter().enumerate() {
            let (mut evaluation, is_whole) = run.histories.with_past(set, |past| {
                self.counter(set, run, at, |counter| counter.weigh(&call, assessment, past))
            });
            if !is_whole {
                call.skip.get_or_insert(Skip::OtherRuns);
            }
            // An escalation that had no step left to ask in was blocked, and took nothing.
            let as_recorded = call.record.as_ref().map(|record| record.violation.action);
            let action = match evaluation.action() {
                action if call.skip.is_some() || action == as_recorded => recorded,
                action => action,
            };
            for (side, action) in [(Side::Recorded, recorded), (Side::Replayed, action)] {
                self.counter(set, run, at, |counter| counter.count(side, &evaluation, action));
                if action == Some(Action::Escalate) && call.review.is_some() {
                    self.review(at, &call, (set, side), &evaluation, run);
                } else if action != Some(Action::Block) && evaluation.assessment.counts_in_history {
                    // Limits count what would be let through. Facts go by what did happen.
                    let (rules, event) =
                        (self.rule_sets[set], Event::Call(start_of(&call.call, call.kind, at)));
                    let wanted = |own: &Entry| own.is_counted() == (side == Side::Replayed);
                    run.histories.add((set, rules), (at, &event), wanted);
                }
            }
            violations.push(evaluation.violation.take());
        }
        if let Some(why) = call.skip {
            let listed = &mut self.report.redacted_calls;
            if why == Skip::Redacted && listed.len() < RedactedCall::MOST_LISTED {
                let (run, tool_name) =
                    (run.run.borrow().run.id, shorten(&call.call.tool_name, 256).into());
                listed.push(RedactedCall { run, step_index: call.step_index, tool_name });
            }
            return self.report.skip(why, 1);
        }
        let after = violations.pop().expect("one rule set is being tried");
        let before = violations.pop().unwrap_or(call.record.map(|record| record.violation));
        let (run, step_index, tool_name) =
            (run.run.borrow().run.id, call.step_index, call.call.tool_name);
        if let Some((before, decision)) = self.report.count(before.as_ref(), after.as_ref()) {
            let rule = after.as_ref().map(|own| own.cause.name().to_owned());
            let reason = after.map_or_else(|| "no rule objects any more".into(), |own| own.reason);
            let change =
                ChangedCall { run, step_index, tool_name, before, after: decision, reason, rule };
            self.changes.offer(at, change);
        }
    }

    /// Queues what came of the approval that an escalated call asked for.
    fn review(
        &mut self,
        asked_at: Timestamp,
        RecordedCall { call, kind, review, .. }: &RecordedCall,
        (set, side): (usize, Side),
        evaluation: &Evaluation,
        run: &Rc<Replayed>,
    ) {
        let Some(review) = review else { return };
        let mut later = Vec::new();
        if let Some(at) = review.started_at.filter(|_| evaluation.assessment.counts_in_history) {
            let event = Event::Call(start_of(review.edited.as_ref().unwrap_or(call), *kind, at));
            later.push((
                at,
                Turn::Returned,
                Due::Began { set, event, is_counted: side == Side::Replayed },
            ));
        }
        if let Some(at) = review.changed_at {
            let totals =
                review.edited.as_ref().map(|edited| self.totals_of(set, run, edited, asked_at));
            let is_returned = |slot: &Slot| match totals {
                Some(_) => slot.counts == Counted::Total,
                None => slot.counts != Counted::Repeats,
            };
            let on_side = |slot| self.shared[set].on_side(side, slot, asked_at);
            for slot in evaluation.slots(None).into_iter().filter(is_returned).map(on_side) {
                later.push((at, Turn::Returned, Due::Returned { set, side, slot }));
            }
            for slot in totals.into_iter().flatten().map(on_side) {
                later.push((at, Turn::Edited, Due::Taken { set, side, slot }));
                if review.had_total && side == Side::Replayed {
                    later.push((at, Turn::Edited, Due::Taken { set, side: Side::Edited, slot }));
                }
            }
        }
        for (at, turn, due) in later {
            self.wait((at, turn), Waiting::Judged(run.clone(), due));
        }
    }

    /// What an edited call adds to totals.
    fn totals_of(&self, set: usize, run: &Replayed, edited: &ToolCall, at: Timestamp) -> Vec<Slot> {
        let proposal =
            Proposal { stage: Stage::Edited, ..Proposal::new(edited, CallKind::Tool, at) };
        let assessment = self.assess(set, run, proposal);
        run.histories
            .with_past(set, |past| assessment.weigh("", at, past, &mut Uncounted))
            .slots(None)
    }
}

/// What a rule needs that was not logged. The guard stores the context of a call that it stops.
fn what_it_lacks(
    RecordedCall { call, kind, record, .. }: &RecordedCall,
    sets: &[Assessment],
) -> Option<Skip> {
    let lacks = |assessment: &Assessment| {
        let cause = assessment.violation.as_ref().map(|violation| &violation.cause);
        let reads_args = assessment.reads_args || matches!(cause, Some(Cause::InvalidArgs(_)));
        let reads_context =
            assessment.reads_context || cause == Some(&Cause::Rule(Rule::ConfidenceMin));
        if reads_args && call.args.is_none() && *kind == CallKind::Tool {
            return Some(Skip::NoArguments);
        }
        (reads_context && call.context.is_none() && record.is_none()).then_some(Skip::NoContext)
    };
    match (lacks(&sets[0]), sets.get(1).and_then(lacks)) {
        (None, Some(Skip::NoArguments)) => Some(Skip::EditNeedsArguments),
        (None, Some(_)) => Some(Skip::EditNeedsContext),
        (in_force, _) => in_force,
    }
}
