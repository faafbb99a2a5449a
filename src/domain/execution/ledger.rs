//! An execution's steps and event log, rebuilt from its changes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::settling::is_indeterminate;
use super::{
    Call, DecidingRule, DispatchChange, DispatchFailure, ExecutionChange, StepChange, StepId,
};
use crate::domain::Error;
use crate::domain::guard::CallKind;
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::domain::usage::Usage;

#[derive(Debug, Default)]
pub struct Ledger {
    /// In the order proposed.
    steps: Arc<Vec<StepState>>,
    numbers: HashMap<StepId, u32>,
    /// The public changes. The first is event 1.
    events: Vec<(Timestamp, ExecutionChange)>,
    /// Calls that may or may not have happened, and so must not be tried again.
    pub(super) indeterminate: HashSet<Fingerprint>,
    /// How often each would-be step has been refused by a rate limit.
    refusals: HashMap<StepId, u32>,
    /// How many calls a rate limit has turned away, which are no steps.
    pub rate_limited: u64,
    /// The part of its run's tokens that its subagents, and all below them, have spent.
    subagent_tokens: u64,
    attempt: Attempt,
    /// Of the errors of its failed steps.
    pub error_bytes: usize,
    /// How often a step was told to go ahead again, by the index of its arguments in the trace.
    repeats: BTreeMap<u64, u32>,
    /// Of the latest attempt to be answered.
    dispatch_failure: Option<Arc<DispatchFailure>>,
}

/// What an execution's trace does not show.
#[derive(Clone, Debug, Default)]
pub struct Incidents {
    /// How often a step was started again with no outcome reported, by its index in the trace.
    pub repeats: BTreeMap<u64, u32>,
    pub dispatch_failure: Option<Arc<DispatchFailure>>,
}

/// How far the attempt in flight has come. Each starts afresh, and so makes the same step ids.
#[derive(Debug, Default)]
struct Attempt {
    occurrences: HashMap<Fingerprint, u64>,
    refusals: HashMap<StepId, u32>,
}

#[derive(Clone, Debug)]
pub struct StepState {
    pub call: Arc<Call>,
    pub status: StepStatus,
    /// What the rules first said of it, and which rule.
    pub ruled: Option<(Decision, DecidingRule)>,
    pub child: Option<RunId>,
    pub approval: Option<ApprovalId>,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    /// Where its real error is in the trace, if that has been redacted.
    pub error_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepStatus {
    AwaitingApproval,
    Allowed,
    Executing,
    Succeeded { result_at: u64, usage: Option<Box<Usage>> },
    Failed(Json),
    Denied { rule_id: Option<Arc<str>>, reason: Arc<str> },
    Cancelled { reported: bool },
}

/// A step with its arguments and result.
#[derive(Clone, Debug)]
pub struct StepDetail {
    pub state: StepState,
    pub args: Option<Json>,
    pub result: Option<Json>,
}

impl StepDetail {
    /// `outcome` is what the trace holds at its `outcome_at`.
    pub fn with_outcome(
        mut state: StepState,
        args: Option<Json>,
        mut outcome: Option<Json>,
    ) -> Self {
        if let StepStatus::Failed(error) = &mut state.status
            && let Some(real) = outcome.take()
        {
            *error = real;
        }
        Self { state, args, result: outcome }
    }

    /// `payload` gives what the trace holds at an index.
    pub fn new(state: StepState, payload: impl Fn(u64) -> Option<Json>) -> Self {
        Self {
            args: payload(state.call.args_at),
            result: state.result_at().and_then(payload),
            state,
        }
    }
}

/// One entry of the public log.
#[derive(Clone, Debug)]
pub struct Event {
    pub seq: u64,
    pub at: Timestamp,
    pub change: ExecutionChange,
    /// The step that the change is about, if any.
    pub call: Option<Arc<Call>>,
}

impl StepStatus {
    pub fn name(&self) -> &'static str {
        match self {
            Self::AwaitingApproval => "awaiting_approval",
            Self::Allowed => "allowed",
            Self::Executing => "executing",
            Self::Succeeded { .. } => "succeeded",
            Self::Failed(_) => "failed",
            Self::Denied { .. } => "denied",
            Self::Cancelled { .. } => "cancelled",
        }
    }

    pub fn is_terminal(&self) -> bool {
        !matches!(self, Self::AwaitingApproval | Self::Allowed | Self::Executing)
    }
}

impl StepState {
    pub fn result_at(&self) -> Option<u64> {
        match self.status {
            StepStatus::Succeeded { result_at, .. } => Some(result_at),
            _ => None,
        }
    }

    pub fn outcome_at(&self) -> Option<u64> {
        self.result_at().or(self.error_at)
    }

    pub fn awaits_child(&self) -> bool {
        self.child.is_some() && self.status == StepStatus::Executing
    }

    fn apply(&mut self, change: &StepChange, at: Timestamp) {
        let ruled = match change {
            StepChange::Allowed(Some(rule)) => Some((Decision::Allow, rule)),
            StepChange::Denied { rule: Some(rule), .. } => Some((Decision::Block, rule)),
            StepChange::AwaitingApproval(rule) => Some((Decision::Escalate, rule)),
            _ => None,
        };
        if let Some((decision, rule)) = ruled {
            self.ruled.get_or_insert_with(|| (decision, rule.clone()));
        }
        self.status = match change {
            StepChange::Allowed(_) => StepStatus::Allowed,
            StepChange::AwaitingApproval(_) => StepStatus::AwaitingApproval,
            StepChange::Executing => {
                self.started_at = Some(at);
                StepStatus::Executing
            }
            StepChange::Denied { rule, reason } => {
                let rule_id = rule.as_ref().map(|rule| rule.id.clone());
                StepStatus::Denied { rule_id, reason: reason.clone() }
            }
            StepChange::Succeeded { result_at, usage } => {
                StepStatus::Succeeded { result_at: *result_at, usage: usage.map(Box::new) }
            }
            StepChange::Failed(error) => StepStatus::Failed(error.clone()),
            StepChange::Cancelled => StepStatus::Cancelled { reported: false },
            StepChange::ReportedLate => StepStatus::Cancelled { reported: true },
            StepChange::Approval(id, _) => return self.approval = Some(*id),
            StepChange::Spawned(child) => return self.child = Some(*child),
            StepChange::Revisited => return,
            StepChange::ErrorKept(index) => return self.error_at = Some(*index),
        };
        if self.status.is_terminal() {
            self.completed_at.get_or_insert(at);
        }
    }
}

/// What equal calls share, whatever their occurrence.
pub(super) fn likeness(kind: CallKind, target: &str, args_hash: &StepId) -> Fingerprint {
    fingerprint(&[&[kind as u8], target.as_bytes(), &args_hash.0])
}

impl Call {
    pub(super) fn likeness(&self) -> Fingerprint {
        likeness(self.kind, &self.target, &self.args_hash)
    }
}

impl Ledger {
    /// Roughly the bytes of memory that it holds, apart from errors.
    pub fn weight(&self) -> usize {
        let step = size_of::<StepState>() + 2 * size_of::<Call>();
        self.steps.len() * step + self.events.capacity() * size_of::<(Timestamp, ExecutionChange)>()
    }

    pub fn apply(&mut self, change: &ExecutionChange, at: Timestamp) {
        if let ExecutionChange::Step(_, StepChange::Failed(error)) = change {
            self.error_bytes += error.text().len();
        }
        match change {
            ExecutionChange::SubagentSpent(tokens) => {
                self.subagent_tokens = self.subagent_tokens.saturating_add(*tokens);
            }
            ExecutionChange::Proposed(call) => {
                self.attempt.occurrences.insert(call.likeness(), call.occurrence + 1);
                self.numbers.insert(call.id, self.steps.len() as u32);
                // The change that follows in the same record gives it its real status.
                let (call, status) = (call.clone(), StepStatus::AwaitingApproval);
                let (ruled, child, approval, started_at, completed_at) = Default::default();
                Arc::make_mut(&mut self.steps).push(StepState {
                    call,
                    status,
                    ruled,
                    child,
                    approval,
                    started_at,
                    completed_at,
                    error_at: None,
                });
            }
            ExecutionChange::Step(number, change) => {
                let Some(step) = Arc::make_mut(&mut self.steps).get_mut(*number as usize) else {
                    return;
                };
                let may_run_again = !step.call.at_most_once && step.child.is_none();
                if *change == StepChange::Revisited
                    && step.status == StepStatus::Executing
                    && may_run_again
                {
                    *self.repeats.entry(step.call.args_at).or_default() += 1;
                }
                step.apply(change, at);
                match change {
                    StepChange::Revisited => {
                        self.attempt
                            .occurrences
                            .insert(step.call.likeness(), step.call.occurrence + 1);
                    }
                    StepChange::Failed(error) if is_indeterminate(error) => {
                        self.indeterminate.insert(step.call.likeness());
                    }
                    _ => {}
                }
            }
            ExecutionChange::RateLimited { call, parked, .. } => {
                self.rate_limited += 1;
                if !parked {
                    *self.refusals.entry(call.id).or_default() += 1;
                    *self.attempt.refusals.entry(call.id).or_default() += 1;
                }
            }
            ExecutionChange::RefusedAgain(id) => {
                *self.attempt.refusals.entry(*id).or_default() += 1
            }
            ExecutionChange::Dispatch(_, DispatchChange::Claimed) => {
                self.attempt = Attempt::default()
            }
            ExecutionChange::Dispatch(_, DispatchChange::Acked) => self.dispatch_failure = None,
            ExecutionChange::Dispatch(_, DispatchChange::Failed { failure, .. }) => {
                self.dispatch_failure.clone_from(failure)
            }
            _ => {}
        }
        if change.is_public() {
            self.events.push((at, change.clone()));
        }
    }

    /// Its run's `tokens` without its subagents'. Nothing can be taken from a count that has
    /// overflowed, as an unreadable usage makes it: its own would never show again.
    pub fn own_part_of(&self, tokens: u64) -> u64 {
        if tokens == u64::MAX { tokens } else { tokens.saturating_sub(self.subagent_tokens) }
    }

    /// Keep a clone only briefly: the next change copies the steps while one is held.
    pub fn steps(&self) -> &Arc<Vec<StepState>> {
        &self.steps
    }

    pub fn incidents(&self, indexes: Range<u64>) -> Incidents {
        let repeats = self.repeats.range(indexes).map(|(index, count)| (*index, *count)).collect();
        Incidents { repeats, dispatch_failure: self.dispatch_failure.clone() }
    }

    /// With its number.
    pub fn step(&self, id: StepId) -> Result<(u32, &StepState), Error> {
        self.find(id).ok_or_else(|| Error::not_found("step", &id.to_string()))
    }

    pub(super) fn find(&self, id: StepId) -> Option<(u32, &StepState)> {
        let number = *self.numbers.get(&id)?;
        Some((number, self.steps.get(number as usize)?))
    }

    pub(super) fn next_occurrence(&self, likeness: &Fingerprint) -> u64 {
        self.attempt.occurrences.get(likeness).copied().unwrap_or(0)
    }

    /// Whether an earlier attempt was refused here more often than this one has been.
    pub(super) fn owes_refusal(&self, id: StepId) -> bool {
        self.refusals.get(&id) > self.attempt.refusals.get(&id)
    }

    /// The public change at `index`, from 0.
    pub fn change_at(&self, index: u64) -> Option<&(Timestamp, ExecutionChange)> {
        self.events.get(index as usize)
    }

    pub fn event_count(&self) -> u64 {
        self.events.len() as u64
    }

    pub fn events(&self, after_seq: u64, limit: usize) -> Vec<Event> {
        let later = self.events.get(after_seq as usize..).unwrap_or_default();
        let later = later.iter().take(limit).zip(after_seq.min(self.event_count()) + 1..);
        let event = |((at, change), seq): (&(Timestamp, ExecutionChange), u64)| {
            let call = match change {
                ExecutionChange::Proposed(call) | ExecutionChange::RateLimited { call, .. } => {
                    Some(call)
                }
                ExecutionChange::Step(number, _) => {
                    self.steps.get(*number as usize).map(|step| &step.call)
                }
                _ => None,
            };
            Event { seq, at: *at, change: change.clone(), call: call.cloned() }
        };
        later.map(event).collect()
    }
}
