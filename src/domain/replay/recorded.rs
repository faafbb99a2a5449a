//! Reading a run's trace as the calls that were made, and what came of them.

use foldhash::HashMap;

use super::counts::Side;
use super::{Reach, Skip};
use crate::domain::approval::{Approval, Resolution};
use crate::domain::budget::Spend;
use crate::domain::counter::{Counted, Slot};
use crate::domain::execution::{INDETERMINATE_RULE, Ledger};
use crate::domain::guard::history::{CallEvent, Event, Progress};
use crate::domain::guard::{CallKind, Cause, Quota, RATE_LIMITED, Rule, RuleSet, ToolCall};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::run::{Permit, Run};
use crate::domain::step::{GuardRecord, Position, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

/// Something that happened in a run. `set` is the position of a rule set.
pub(super) enum Due {
    Call(Box<RecordedCall>),
    Spent(Spend),
    /// The end of a call, a message or tokens, which stay as they were recorded.
    Event(Event),
    /// An approved call began. It counts toward limits only if it is still let through.
    Began {
        set: usize,
        event: Event,
        is_counted: bool,
    },
    Returned {
        set: usize,
        side: Side,
        slot: Slot,
    },
    Taken {
        set: usize,
        side: Side,
        slot: Slot,
    },
}

impl Due {
    /// Roughly the bytes of memory that it holds, in a queue.
    pub fn bytes(&self) -> usize {
        let text = |json: Option<&Json>| json.map_or(0, |json| json.text().len());
        let held = match self {
            Self::Call(own) => {
                let edited = own.review.as_ref().and_then(|own| own.edited.as_ref()?.args.as_ref());
                let guidance = own.record.as_ref().map_or(0, |own| own.violation.guidance.len());
                let texts = [own.call.args.as_ref(), own.call.context.as_ref(), edited].map(text);
                size_of::<RecordedCall>() + 4 * guidance + texts.iter().sum::<usize>()
            }
            Self::Event(event) | Self::Began { event, .. } => event.bytes(),
            Self::Spent(_) | Self::Returned { .. } | Self::Taken { .. } => 0,
        };
        2 * size_of::<Self>() + held
    }
}

pub(super) struct RecordedCall {
    pub step_index: u64,
    pub call: ToolCall,
    pub kind: CallKind,
    /// `None` if it was allowed.
    pub record: Option<GuardRecord>,
    /// A call that cannot be judged again still counts as it was decided.
    pub skip: Option<Skip>,
    /// It was logged with no note of when it had been guarded.
    pub undated: bool,
    pub review: Option<Review>,
}

/// What came of a call's approval.
pub(super) struct Review {
    /// When it was refused or edited.
    pub changed_at: Option<Timestamp>,
    pub edited: Option<ToolCall>,
    pub started_at: Option<Timestamp>,
    /// Whether it counted toward a total at the time.
    pub had_total: bool,
}

/// When something happened in a run.
pub type Moment = (Timestamp, Position);

/// What happened, for a reader that judges nothing.
pub enum Recorded {
    Call(ToolCall, Fate),
    Event(Event),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// It was allowed, or escalated and not refused.
    Stood,
    /// It was stopped, or an approver changed it.
    Refused,
    /// It was allowed, and the trace has no step for it.
    NotLogged,
}

pub struct RunReader<'a> {
    /// With none, it keeps every tool call and every message.
    rule_sets: Vec<&'a RuleSet>,
    run: RunId,
    reach: Reach,
    /// For an execution: the kinds of its steps that asked for approval, by their index.
    gates: Option<HashMap<u64, CallKind>>,
    /// An execution's calls that have no outcome yet, by their index.
    running: HashMap<u64, CallEvent>,
    happened: Vec<(Timestamp, Position, Due)>,
    /// What `happened` holds.
    bytes: usize,
    ran_as_approved: u64,
    not_logged: u64,
}

impl RecordedCall {
    fn new(step_index: u64, call: ToolCall, kind: CallKind) -> Self {
        Self { step_index, call, kind, record: None, skip: None, undated: false, review: None }
    }

    fn fate(&self) -> Fate {
        let is_blocked = self.record.as_ref().is_some_and(|own| own.action == Action::Block);
        let is_changed = self.review.as_ref().is_some_and(|own| own.changed_at.is_some());
        match self.skip {
            Some(Skip::NotLogged) => Fate::NotLogged,
            None if !is_blocked && !is_changed => Fate::Stood,
            _ => Fate::Refused,
        }
    }
}

impl<'a> RunReader<'a> {
    pub(super) fn new(run: &Run, rule_sets: Vec<&'a RuleSet>, reach: Reach) -> Self {
        let (gates, running, happened, bytes, ran_as_approved, not_logged) = Default::default();
        Self {
            rule_sets,
            run: run.id,
            reach,
            gates,
            running,
            happened,
            bytes,
            ran_as_approved,
            not_logged,
        }
    }

    pub fn of_all_calls(run: &Run) -> Self {
        Self::new(run, Vec::new(), Reach::AllRuns)
    }

    /// What has been read since the last time. A call may have been allowed before earlier steps.
    pub fn take(&mut self) -> impl Iterator<Item = (Moment, Recorded)> {
        self.bytes = 0;
        self.happened.drain(..).filter_map(|(at, position, due)| {
            let recorded = match due {
                Due::Call(own) => {
                    let fate = own.fate();
                    (own.kind == CallKind::Tool).then_some(Recorded::Call(own.call, fate))?
                }
                Due::Event(event) => Recorded::Event(event),
                _ => return None,
            };
            Some(((at, position), recorded))
        })
    }

    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn push(&mut self, at: Timestamp, position: Position, due: Due) {
        self.bytes += due.bytes();
        self.happened.push((at, position, due));
    }

    /// For an execution, before its steps.
    pub fn read_ledger(&mut self, ledger: &Ledger) {
        let gated = ledger.steps().iter().filter(|step| step.approval.is_some());
        self.gates = Some(gated.map(|step| (step.call.args_at, step.call.kind)).collect());
        self.not_logged += ledger.rate_limited;
    }

    /// For a call that was allowed and never logged.
    pub fn read_permit(&mut self, permit: Permit) {
        let (position, Permit { tool_name, args, at, .. }) = (permit.position(), permit);
        let call = ToolCall { tool_name, args: Some(args), context: None };
        let call = RecordedCall::new(position.step, call, CallKind::Tool);
        let call = RecordedCall { skip: Some(Skip::NotLogged), ..call };
        self.push(at, position, Due::Call(Box::new(call)));
    }

    /// `approval` finds the one that the step asked for.
    pub fn read_step<E>(
        &mut self,
        index: u64,
        step: &Step,
        approval: impl FnOnce() -> Result<Option<Approval>, E>,
    ) -> Result<(), E> {
        let (report, logged) = (&step.report, Position::of_step(index));
        if let Some((kind, name)) = self.kind_of(index, step).zip(report.tool_name.clone()) {
            let (args, context) = (report.input_for_rules().cloned(), report.context.clone());
            let mut call =
                RecordedCall::new(index, ToolCall { tool_name: name, args, context }, kind);
            let is_redacted =
                report.hidden.as_ref().is_some_and(|own| own.input.is_some() || own.in_context);
            call.skip = is_redacted.then_some(Skip::Redacted);
            if self.gates.is_some() && self.remembers(kind, &call.call.tool_name) {
                self.running.insert(index, start_of(&call.call, kind, step.at));
            }
            match &step.source {
                Source::Guard(record) => {
                    call.review = approval()?.map(|approval| review(&approval, &call.call));
                    (call.skip, call.record) =
                        (self.why_not_again(record).or(call.skip), Some((**record).clone()));
                    self.push(step.at, logged, Due::Call(Box::new(call)));
                }
                // The step that asked for the approval stands for the call.
                Source::Client { .. } if report.approval.is_some() => self.ran_as_approved += 1,
                Source::Client { allowed_at, position } if self.is_judged(&call) => {
                    call.undated = self.gates.is_none() && allowed_at.is_none();
                    let (at, position) =
                        (allowed_at.unwrap_or(step.at), position.unwrap_or(logged));
                    self.push(at, position, Due::Call(Box::new(call)));
                }
                _ => {}
            }
        } else if step.guard_record().is_some() || report.kind == StepKind::ToolCall {
            self.not_logged += 1;
        }

        for event in self.events_in(step) {
            self.push(step.at, logged, Due::Event(event));
        }
        if self.rule_sets.iter().any(|rules| rules.reads_spend()) {
            self.push(step.at, logged, Due::Spent(report.spend()));
        }
        Ok(())
    }

    /// What happened, in order, and the calls that were passed over.
    pub(super) fn finish(mut self) -> (impl Iterator<Item = (Timestamp, Due)>, [(Skip, u64); 2]) {
        self.happened.sort_by_key(|(at, position, _)| (*at, *position));
        let skipped =
            [(Skip::RanAsApproved, self.ran_as_approved), (Skip::NotLogged, self.not_logged)];
        (self.happened.into_iter().map(|(at, _, due)| (at, due)), skipped)
    }

    /// `None` if the step is no call.
    fn kind_of(&self, index: u64, step: &Step) -> Option<CallKind> {
        match (step.report.kind, &self.gates) {
            (StepKind::ToolCall, _) => Some(CallKind::Tool),
            (StepKind::ApprovalGate, None) => step.guard_record().map(|_| CallKind::Tool),
            (StepKind::ApprovalGate, Some(gates)) => gates.get(&index).copied(),
            (StepKind::LlmTurn, Some(_)) => Some(CallKind::Llm),
            (StepKind::Local, Some(_)) => Some(CallKind::Local),
            _ => None,
        }
    }

    /// Only a bundle has anything to say of an LLM call, or of a local step that is no tool.
    fn is_judged(&self, RecordedCall { call, kind, .. }: &RecordedCall) -> bool {
        let is_tool = |rules: &RuleSet| rules.tools().registered_name(&call.tool_name).is_some();
        let judges = |rules: &&RuleSet| {
            rules.bundle().is_some() || (*kind == CallKind::Local && is_tool(rules))
        };
        *kind == CallKind::Tool || self.rule_sets.iter().any(judges)
    }

    fn remembers(&self, kind: CallKind, name: &str) -> bool {
        (self.rule_sets.is_empty() && kind == CallKind::Tool)
            || self.rule_sets.iter().any(|rules| rules.remembers(kind, name))
    }

    /// All but the start of a call, which depends on how the call is decided.
    fn events_in(&mut self, step: &Step) -> Vec<Event> {
        if self.gates.is_none() {
            let is_start = |event: &Event| matches!(event, Event::Call(own) if own.progress == Progress::Started);
            let is_heeded = |event: &Event| {
                self.rule_sets.is_empty() || self.rule_sets.iter().any(|rules| rules.heeds(event))
            };
            let events = step.events(|kind, name| self.remembers(kind, name));
            return events.filter(|event| !is_start(event) && is_heeded(event)).collect();
        }
        let Source::Outcome { call, succeeded } = step.source else { return Vec::new() };
        let progress = match succeeded {
            true => Progress::Succeeded(step.payload_for_rules().unwrap_or_else(Json::null)),
            false => Progress::Failed,
        };
        Vec::from_iter(
            self.running.remove(&call).map(|start| Event::Call(CallEvent { progress, ..start })),
        )
    }

    /// Why a call that the guard stopped cannot be judged again.
    fn why_not_again(&self, record: &GuardRecord) -> Option<Skip> {
        let mut readings = record.readings.iter();
        let by_other_runs = match &record.violation.cause {
            Cause::Rule(Rule::KillSwitch | Rule::RunHalted) => return Some(Skip::Halted),
            Cause::Bundle(rule) if rule == INDETERMINATE_RULE => return Some(Skip::Halted),
            _ if record.by_run_schema => return Some(Skip::RunSchema),
            _ if record.is_masked => return Some(Skip::Masked),
            Cause::Rule(Rule::RateLimit | Rule::MaxTotal) => {
                readings.any(|own| own.period.is_some())
            }
            Cause::Bundle(rule) if record.violation.reason == RATE_LIMITED => {
                !readings.any(|own| own.counter == Quota::bucket_of_run(rule, self.run))
            }
            _ => false,
        };
        (by_other_runs && self.reach == Reach::OneRun).then_some(Skip::OtherRuns)
    }
}

pub(super) fn start_of(call: &ToolCall, kind: CallKind, started_at: Timestamp) -> CallEvent {
    let (name, args) = (call.tool_name.clone(), call.args.clone());
    CallEvent { kind, name, args, progress: Progress::Started, started_at }
}

fn review(approval: &Approval, call: &ToolCall) -> Review {
    let progress = &approval.progress;
    let resolved_at = progress.resolution.as_ref().map(|(at, _)| *at);
    let edited =
        approval.edited_args().map(|args| ToolCall { args: Some(args.clone()), ..call.clone() });
    let stands =
        edited.is_none() && matches!(approval.resolution(), Some(Resolution::Approved { .. }));
    Review {
        changed_at: resolved_at.filter(|_| !stands),
        edited,
        started_at: progress.claimed_at.or(resolved_at.filter(|_| progress.logged)),
        had_total: approval.slots.iter().any(|slot| slot.counts == Counted::Total),
    }
}
