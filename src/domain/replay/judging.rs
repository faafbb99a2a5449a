//! Putting recorded calls to the rules, in the order in which they were made.
//!
//! Two sets of counters are kept: as the calls were decided, and as they would be now. A call
//! that was allowed but never logged is in neither. It shows in the reading stored with a call
//! that its counter stopped, so that an unchanged config changes nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::{ChangedCall, ReplayReport, decision};
use crate::domain::approval::{Approval, Resolution};
use crate::domain::counter::{Counted, Counters, Reading, Slot, Tallies};
use crate::domain::guard::{Cause, Objection, Priors, Quota, Rule, Setting, ToolCall, Toolbox};
use crate::domain::id::RunId;
use crate::domain::run::{Assessment, Run};
use crate::domain::step::{Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

const CHANGES_OF_ALL_RUNS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// Counters that are shared with other runs cannot be known.
    OneRun,
    AllRuns,
}

pub struct Replayer<'a> {
    toolbox: &'a Toolbox,
    /// Its `now` is replaced by the time of each call.
    setting: Setting,
    reach: Reach,
    report: ReplayReport,
    /// What waits until no run that is still to come could have done something earlier.
    waiting: BTreeMap<(Timestamp, Turn, u64), Due>,
    queued: u64,
    shared: Pair<Counters>,
}

/// One run's part in a replay.
pub struct Replaying {
    id: RunId,
    is_execution: bool,
    next_index: u64,
    priors: Priors,
    tallies: Rc<RefCell<Pair<Tallies>>>,
}

#[derive(Default)]
struct Pair<Counts> {
    recorded: Counts,
    replayed: Counts,
}

/// The order within one millisecond: a stopped call may have been stopped by an allowed one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Settled,
    Allowed,
    Stopped,
}

struct Due {
    tallies: Rc<RefCell<Pair<Tallies>>>,
    what: What,
}

enum What {
    Call(Box<Call>),
    /// An approval was refused or edited. `replayed` is whether it would still be asked for.
    Settlement {
        returned: Vec<Slot>,
        taken: Vec<Slot>,
        replayed: bool,
    },
}

struct Call {
    run: RunId,
    step_index: u64,
    tool_name: String,
    assessment: Assessment,
    recorded: Option<Objection>,
    readings: Vec<Reading>,
    /// When its approval was refused or edited, and what it took from then on.
    settlement: Option<(Timestamp, Vec<Slot>)>,
}

impl<'a> Replayer<'a> {
    pub fn new(toolbox: &'a Toolbox, setting: Setting, reach: Reach) -> Self {
        let (report, waiting, queued, shared) = Default::default();
        Self { toolbox, setting, reach, report, waiting, queued, shared }
    }

    /// Runs must come in the order in which they started.
    pub fn begin(&mut self, run: &Run) -> Replaying {
        self.advance_to(run.started_at);
        self.report.runs += 1;
        let (next_index, priors, tallies) = Default::default();
        Replaying { id: run.id, is_execution: run.execution.is_some(), next_index, priors, tallies }
    }

    /// Takes a run's next step. `approval` finds the one that it asked for, if that matters.
    pub fn add<E>(
        &mut self,
        run: &mut Replaying,
        step: &Step,
        approval: impl FnOnce() -> Result<Option<Approval>, E>,
    ) -> Result<(), E> {
        let step_index = run.next_index;
        (run.next_index, self.report.total_steps) = (step_index + 1, self.report.total_steps + 1);
        if step.ruling().is_some() || step.report.kind == StepKind::ToolCall {
            match self.assess(step, &run.priors) {
                None => self.report.skipped += 1,
                Some((at, call, assessment)) => {
                    let ruling = step.ruling();
                    let is_counted = !assessment.quotas.is_empty();
                    let approval = (is_counted && ruling.is_some()).then(approval).transpose()?;
                    let call = Call {
                        run: run.id,
                        step_index,
                        settlement: approval.flatten().and_then(|own| self.settlement(&own, at)),
                        tool_name: call.tool_name,
                        assessment,
                        recorded: ruling.map(|ruling| ruling.objection.clone()),
                        readings: ruling.map(|ruling| ruling.readings.clone()).unwrap_or_default(),
                    };
                    self.enqueue(run, at, call, is_counted);
                }
            }
        }
        if Priors::heeds(step, self.toolbox) {
            run.priors.note(step_index, step, run.is_execution, self.toolbox);
        }
        Ok(())
    }

    pub fn finish(mut self) -> ReplayReport {
        self.advance_to(Timestamp::MAX);
        if self.reach == Reach::OneRun {
            self.report.changes.sort_by_key(|change| change.step_index);
        }
        self.report
    }

    /// `None` if the call cannot be judged again.
    fn assess(&self, step: &Step, priors: &Priors) -> Option<(Timestamp, ToolCall, Assessment)> {
        let report = &step.report;
        let now = match &step.source {
            Source::Guard(ruling) => {
                let shared = ruling.readings.iter().any(|reading| reading.period.is_some());
                match ruling.objection.cause {
                    Cause::Rule(Rule::KillSwitch | Rule::RunHalted) | Cause::Bundle(_) => None,
                    Cause::Rule(Rule::RateLimit | Rule::MaxTotal) if shared => {
                        (self.reach == Reach::AllRuns).then_some(step.at)
                    }
                    _ => (!ruling.by_run_schema).then_some(step.at),
                }
            }
            // The gate step of an approved call stands for it.
            Source::Client { allowed_at } => {
                report.approval.is_none().then(|| allowed_at.unwrap_or(step.at))
            }
            Source::Outcome { .. } | Source::Shadow => None,
        }?;
        let call = ToolCall {
            tool_name: report.tool_name.clone()?,
            args: report.input.clone(),
            context: report.context.clone(),
        };
        let judgement = self.toolbox.judge(&call, Setting { now, ..self.setting });
        let cause = judgement.objection.as_ref().map(|objection| &objection.cause);
        let invalid = matches!(cause, Some(Cause::InvalidArgs(_)));
        let needs_context =
            step.ruling().is_none() && cause == Some(&Cause::Rule(Rule::ConfidenceMin));
        let mut assessment = Assessment::from(judgement);
        let unknowable = (assessment.reads_args || invalid) && call.args.is_none()
            || needs_context && call.context.is_none();
        assessment.look_back(&call.tool_name, priors);
        (!unknowable).then_some((now, call, assessment))
    }

    fn settlement(&self, approval: &Approval, now: Timestamp) -> Option<(Timestamp, Vec<Slot>)> {
        let (at, resolution) = approval.progress.resolution.as_ref()?;
        let Resolution::Approved { edited_args, .. } = resolution else {
            return Some((*at, Vec::new()));
        };
        let setting = Setting { now, ..self.setting };
        let edited =
            self.toolbox.judge_approved(&approval.tool_name, edited_args.as_ref()?, setting);
        Some((*at, returnable(&edited.into())))
    }

    /// Only a call that counts, or that will be listed, need wait its turn.
    fn enqueue(&mut self, run: &Replaying, at: Timestamp, call: Call, is_counted: bool) {
        let is_plain = || call.recorded.is_none() && call.assessment.objection("").is_none();
        if !is_counted && (self.is_full() || is_plain()) {
            return self.conclude(call);
        }
        let turn = if call.recorded.is_some() { Turn::Stopped } else { Turn::Allowed };
        self.wait(at, turn, Due { tallies: run.tallies.clone(), what: What::Call(Box::new(call)) });
    }

    fn wait(&mut self, at: Timestamp, turn: Turn, due: Due) {
        self.queued += 1;
        self.waiting.insert((at, turn, self.queued), due);
    }

    fn advance_to(&mut self, time: Timestamp) {
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 < time) {
            let ((at, ..), Due { tallies, what }) = first.remove_entry();
            match what {
                What::Call(call) => self.weigh(at, *call, tallies),
                What::Settlement { returned, taken, replayed } => {
                    let (own, shared) = (&mut *tallies.borrow_mut(), &mut self.shared);
                    shift(&mut own.recorded, &mut shared.recorded, &returned, &taken, at);
                    if replayed {
                        shift(&mut own.replayed, &mut shared.replayed, &returned, &taken, at);
                    }
                }
            }
        }
    }

    fn weigh(&mut self, at: Timestamp, mut call: Call, tallies: Rc<RefCell<Pair<Tallies>>>) {
        let (mut own, shared) = (tallies.borrow_mut(), &mut self.shared);
        call.assessment.weigh(&call.tool_name, |Quota { slot, period, .. }| {
            let (recorded, replayed) = match *period {
                None => (own.recorded.used(slot), own.replayed.used(slot)),
                Some(_) if self.reach == Reach::OneRun => return None,
                Some(span) => (shared.recorded.used(slot, span), shared.replayed.used(slot, span)),
            };
            let mut readings = call.readings.iter();
            let reading = readings.find(|own| (own.counter, own.period) == (slot.counter, *period));
            let unlogged = reading.map_or(0, |reading| reading.used.saturating_sub(recorded));
            Some(replayed.saturating_add(unlogged))
        });
        let before = call.recorded.as_ref().map(|objection| objection.action);
        let after = call.assessment.objection("").map(|objection| objection.action);
        shift(&mut own.recorded, &mut shared.recorded, &[], &call.assessment.slots(before), at);
        shift(&mut own.replayed, &mut shared.replayed, &[], &call.assessment.slots(after), at);
        drop(own);
        if let Some((at, taken)) = call.settlement.take() {
            let (returned, replayed) =
                (returnable(&call.assessment), after == Some(Action::Escalate));
            let what = What::Settlement { returned, taken, replayed };
            self.wait(at, Turn::Settled, Due { tallies, what });
        }
        self.conclude(call);
    }

    fn conclude(&mut self, Call { run, step_index, tool_name, assessment, recorded, .. }: Call) {
        let judged = assessment.objection(&tool_name);
        if self.report.count(recorded.as_ref(), judged.as_ref()) && !self.is_full() {
            let (before, after) = (decision(recorded.as_ref()), decision(judged.as_ref()));
            let reason = judged.map_or_else(|| "no rule objects any more".into(), |o| o.reason);
            let change = ChangedCall { run, step_index, tool_name, before, after, reason };
            self.report.changes.push(change);
        }
    }

    fn is_full(&self) -> bool {
        self.reach == Reach::AllRuns && self.report.changes.len() >= CHANGES_OF_ALL_RUNS
    }
}

fn returnable(assessment: &Assessment) -> Vec<Slot> {
    assessment.slots(None).into_iter().filter(|slot| slot.counts != Counted::Repeats).collect()
}

fn shift(
    own: &mut Tallies,
    shared: &mut Counters,
    returned: &[Slot],
    taken: &[Slot],
    at: Timestamp,
) {
    for slot in returned {
        own.give_back(slot);
        shared.give_back(slot);
    }
    for slot in taken {
        own.take(slot);
        shared.take(slot, at);
    }
}
