//! Putting recorded calls to the rules, in the order in which they were made.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::counts::{Counts, Side, key};
use super::{ChangedCall, ReplayReport, decision};
use crate::domain::approval::{Approval, Resolution};
use crate::domain::counter::{Bucket, Counted, Slot};
use crate::domain::guard::{Cause, Priors, Rule, Setting, ToolCall, Toolbox};
use crate::domain::id::RunId;
use crate::domain::run::{Assessment, Run};
use crate::domain::step::{Ruling, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;
use crate::domain::zone::Zone;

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
    /// The zone by whose calendar the calls were counted at the time.
    recorded_in: Zone,
    reach: Reach,
    report: ReplayReport,
    /// What waits until no run that is still to come could have done something earlier.
    waiting: BTreeMap<(Timestamp, Turn, u64), Due>,
    queued: u64,
    shared: Counts,
}

/// One run's part in a replay.
pub struct Replaying {
    id: RunId,
    is_execution: bool,
    next_index: u64,
    priors: Priors,
    counts: Rc<RefCell<Counts>>,
}

/// The order within one millisecond, such that nothing counts against a call that it followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Returned,
    Allowed,
    Stopped,
    Edited,
}

struct Due {
    counts: Rc<RefCell<Counts>>,
    what: What,
}

enum What {
    Call(Box<Call>),
    /// What an approval that was refused or edited gave back, or took in its place.
    Settlement(Side, Slot),
}

struct Call {
    run: RunId,
    step_index: u64,
    tool_name: String,
    assessment: Assessment,
    recorded: Option<Ruling>,
    /// It was logged with no note of when it had been guarded.
    undated: bool,
    settlement: Option<Settlement>,
}

/// The refusal or the edit of a call's approval.
struct Settlement {
    at: Timestamp,
    /// What it took from then on.
    edited: Vec<Slot>,
    /// Whether it counted toward a total at the time.
    had_total: bool,
}

impl<'a> Replayer<'a> {
    pub fn new(toolbox: &'a Toolbox, setting: Setting, reach: Reach) -> Self {
        let (report, waiting, queued, shared) = Default::default();
        let recorded_in = setting.timezone;
        Self { toolbox, setting, recorded_in, reach, report, waiting, queued, shared }
    }

    /// For trying another timezone than the one that was in force.
    pub fn recorded_in(self, recorded_in: Zone) -> Self {
        Self { recorded_in, ..self }
    }

    /// Runs must come in the order in which they started.
    pub fn begin(&mut self, run: &Run) -> Replaying {
        self.advance_to(run.started_at);
        self.report.runs += 1;
        let (next_index, priors, counts) = Default::default();
        Replaying { id: run.id, is_execution: run.execution.is_some(), next_index, priors, counts }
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
                        recorded: ruling.cloned(),
                        undated: !run.is_execution
                            && step.source == Source::Client { allowed_at: None },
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

    fn settlement(&self, approval: &Approval, now: Timestamp) -> Option<Settlement> {
        let (at, resolution) = approval.progress.resolution.as_ref()?;
        let edited = match resolution {
            Resolution::Approved { edited_args, .. } => {
                let (args, setting) = (edited_args.as_ref()?, Setting { now, ..self.setting });
                returnable(&self.toolbox.judge_approved(&approval.tool_name, args, setting).into())
            }
            Resolution::Denied { .. } | Resolution::Expired(_) => Vec::new(),
        };
        let had_total = approval.slots.iter().any(|slot| slot.counts == Counted::Total);
        Some(Settlement { at: *at, edited, had_total })
    }

    /// Only a call that counts, or that will be listed, need wait its turn.
    fn enqueue(&mut self, run: &Replaying, at: Timestamp, call: Call, is_counted: bool) {
        let is_plain = || call.recorded.is_none() && call.assessment.objection("").is_none();
        if !is_counted && (self.is_full() || is_plain()) {
            return self.conclude(call);
        }
        let turn = if call.recorded.is_some() { Turn::Stopped } else { Turn::Allowed };
        self.wait(at, turn, Due { counts: run.counts.clone(), what: What::Call(Box::new(call)) });
    }

    fn wait(&mut self, at: Timestamp, turn: Turn, due: Due) {
        self.queued += 1;
        self.waiting.insert((at, turn, self.queued), due);
    }

    fn advance_to(&mut self, time: Timestamp) {
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 < time) {
            let ((at, turn, _), Due { counts, what }) = first.remove_entry();
            match what {
                What::Call(call) => self.weigh(at, *call, counts),
                What::Settlement(side, slot) => {
                    let mut own = counts.borrow_mut();
                    let counts = self.keeper(&mut own, &slot);
                    match turn {
                        Turn::Returned => counts.give_back(side, &slot),
                        _ => counts.take(side, &slot, at),
                    }
                }
            }
        }
    }

    fn keeper<'c>(&'c mut self, own: &'c mut Counts, slot: &Slot) -> &'c mut Counts {
        if slot.buckets.is_some() { &mut self.shared } else { own }
    }

    /// The slot of a call made at `at`, in the buckets that `side` counts it in.
    fn on_side(&self, side: Side, slot: Slot, at: Timestamp) -> Slot {
        if side != Side::Recorded || self.recorded_in == self.setting.timezone {
            return slot;
        }
        Slot { buckets: slot.buckets.map(|_| Bucket::all(at, self.recorded_in)), ..slot }
    }

    fn weigh(&mut self, at: Timestamp, mut call: Call, counts: Rc<RefCell<Counts>>) {
        let mut own = counts.borrow_mut();
        // Two rules may share a counter, and reading one for an allowed call changes its gap.
        let mut read = Vec::<(_, u128)>::new();
        for quota in &call.assessment.quotas {
            let is_known = quota.period.is_none() || self.reach == Reach::AllRuns;
            if is_known && read.iter().all(|(counter, _)| *counter != key(quota)) {
                let recorded = self.on_side(Side::Recorded, quota.slot, at);
                let counts = self.keeper(&mut own, &quota.slot);
                let used = match &call.recorded {
                    Some(ruling) => counts.before_stopped(quota, &recorded, &ruling.readings),
                    None => counts.before_allowed(quota, call.undated),
                };
                read.push((key(quota), used));
            }
        }
        call.assessment.weigh(&call.tool_name, |quota| {
            read.iter().find(|(counter, _)| *counter == key(quota)).map(|(_, used)| *used)
        });
        let before = call.recorded.as_ref().map(|ruling| ruling.action);
        let mut after = call.assessment.objection("").map(|objection| objection.action);
        // An escalation that had no step left to ask in took nothing.
        if after.is_some() && after == call.recorded.as_ref().map(|own| own.objection.action) {
            after = before;
        }
        for (side, action) in [(Side::Recorded, before), (Side::Replayed, after)] {
            for slot in call.assessment.slots(action) {
                let slot = self.on_side(side, slot, at);
                self.keeper(&mut own, &slot).take(side, &slot, at);
            }
            if action == Some(Action::Escalate) {
                self.settle(&call, at, side, &counts);
            }
        }
        self.conclude(call);
    }

    fn settle(
        &mut self,
        call: &Call,
        made_at: Timestamp,
        side: Side,
        counts: &Rc<RefCell<Counts>>,
    ) {
        let Some(Settlement { at, edited, had_total }) = &call.settlement else { return };
        let mut later = |turn, side, slot| {
            let slot = self.on_side(side, slot, made_at);
            self.wait(*at, turn, Due { counts: counts.clone(), what: What::Settlement(side, slot) })
        };
        returnable(&call.assessment).into_iter().for_each(|slot| later(Turn::Returned, side, slot));
        for &slot in edited {
            later(Turn::Edited, side, slot);
            if *had_total && side == Side::Replayed && slot.counts == Counted::Total {
                later(Turn::Edited, Side::Edited, slot);
            }
        }
    }

    fn conclude(&mut self, Call { run, step_index, tool_name, assessment, recorded, .. }: Call) {
        let (recorded, judged) =
            (recorded.map(|own| own.objection), assessment.objection(&tool_name));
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
