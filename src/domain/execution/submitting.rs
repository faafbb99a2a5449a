//! Submitting a step: answering it from the record, or finding that it is new.

use std::sync::Arc;

use serde::Serialize;

use super::course::changes;
use super::ledger::likeness;
use super::proposing::{deciding_rule, denial};
use super::settling::indeterminate_error;
use super::{
    Call, Credentials, DecidingRule, ExecutionChange, StepChange, StepId, StepState, StepStatus,
};
use crate::domain::Error;
use crate::domain::approval::{ApprovalEvent, ApprovalStatus};
use crate::domain::guard::CallKind;
use crate::domain::guard::{Evaluation, ToolCall};
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::run::{Context, Decided, LiveRun, RunEvent};
use crate::domain::step_identity::{args_hash, step_id};

#[derive(Clone, Debug)]
pub struct Submission {
    pub kind: CallKind,
    /// Its `tool_name` is the step's target.
    pub call: ToolCall,
    at_most_once: bool,
    args_hash: StepId,
}

impl Submission {
    pub fn new(
        kind: CallKind,
        target: String,
        args: Option<Json>,
        at_most_once: bool,
    ) -> Result<Self, Error> {
        let hash =
            args_hash(args.as_ref()).map_err(|why| Error::Invalid(format!("`args` {why}")))?;
        let call = ToolCall { tool_name: target, args, context: None };
        Ok(Self { kind, call, at_most_once, args_hash: StepId(hash) })
    }
}

/// The answer to a step, or to the report of its outcome.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Submitted {
    Proceed(StepId),
    /// `result` is the engine's to fetch from the trace.
    Succeeded {
        step: StepId,
        result_at: u64,
        result: Option<Json>,
    },
    Failed(StepId, Json),
    Denied {
        step: StepId,
        reason: Arc<str>,
        rule_id: Option<Arc<str>>,
    },
    AwaitingApproval(StepId, Option<ApprovalId>),
    /// `parked` means that the execution will be delivered again once a token is free.
    RateLimited {
        parked: bool,
    },
    Recorded(StepId),
    ExecutionTerminal,
}

pub enum Tried {
    Answered(Decided<Submitted>),
    /// The rules must assess it; then `propose` it.
    New(Call),
    /// A person has approved it. The rules must assess it again; then `start_granted`.
    Granted(StepId),
}

impl StepState {
    /// What a step that is no longer open answers.
    pub(super) fn recorded_answer(&self) -> Option<Submitted> {
        let step = self.call.id;
        Some(match self.status.clone() {
            StepStatus::Succeeded { result_at, .. } => {
                Submitted::Succeeded { step, result_at, result: None }
            }
            StepStatus::Failed(error) => Submitted::Failed(step, error),
            StepStatus::Denied { rule_id, reason } => Submitted::Denied { step, reason, rule_id },
            StepStatus::Cancelled { .. } => Submitted::ExecutionTerminal,
            StepStatus::AwaitingApproval | StepStatus::Allowed | StepStatus::Executing => {
                return None;
            }
        })
    }
}

impl LiveRun {
    /// Everything that comes before the rules.
    pub fn try_step(
        &self,
        submission: &Submission,
        credentials: Credentials,
        context: Context,
    ) -> Result<Tried, Error> {
        let (_, ledger) = self.execution()?;
        if !self.run.is_running() {
            return Ok(Tried::Answered((Vec::new(), Submitted::ExecutionTerminal)));
        }
        self.check_live_lease(credentials)?;
        let &Submission { kind, at_most_once, args_hash, .. } = submission;
        let target = &submission.call.tool_name;
        let likeness = likeness(kind, target, &args_hash);
        let occurrence = ledger.next_occurrence(&likeness);
        let id = StepId(step_id(self.run.id, kind, target, &args_hash.0, occurrence));
        if ledger.owes_refusal(id) {
            let refusal = Submitted::RateLimited { parked: false };
            return Ok(Tried::Answered((changes([ExecutionChange::RefusedAgain(id)]), refusal)));
        }
        if let Some((number, step)) = ledger.find(id) {
            return Ok(match step.status {
                StepStatus::Allowed => {
                    self.ask_after_restore(number, step).map_or(Tried::Granted(id), Tried::Answered)
                }
                _ => Tried::Answered(revisit(number, step, at_most_once)),
            });
        }
        if let Some(reason) = self.brake(context) {
            return Ok(Tried::Answered((self.halt(reason, context), Submitted::ExecutionTerminal)));
        }
        let (target, args_at) = (target.clone(), self.run.trace_length);
        let call = Call { id, kind, target, args_hash, occurrence, at_most_once, args_at };
        if at_most_once && ledger.indeterminate.contains(&likeness) {
            return Ok(Tried::Answered(self.refuse_retry(call, submission, context)?));
        }
        Ok(Tried::New(call))
    }

    /// A granted step waits again if a restore has made its approval pending.
    fn ask_after_restore(&self, number: u32, step: &StepState) -> Option<Decided<Submitted>> {
        let approval = self.approval(step.approval?).ok().filter(|own| own.is_pending())?.id;
        let (_, rule) = step.ruled.clone()?;
        let fate = [
            StepChange::Revisited,
            StepChange::AwaitingApproval(rule),
            StepChange::Approval(approval, None),
        ];
        let mut events = changes(fate.map(|change| ExecutionChange::Step(number, change)));
        events.extend(changes([ExecutionChange::Blocked { suspended: false }]));
        Some((events, Submitted::AwaitingApproval(step.call.id, Some(approval))))
    }

    /// An approval does not outrank a rule that has come since.
    pub fn start_granted(
        &self,
        id: StepId,
        recheck: Evaluation,
        context: Context,
    ) -> Result<Decided<Submitted>, Error> {
        let (number, step) = self.execution()?.1.step(id)?;
        if let Some(reason) = self.outer_brake(context) {
            return Ok((self.halt(reason, context), Submitted::ExecutionTerminal));
        }
        let approval = step.approval.map(|id| self.approval(id)).transpose()?;
        let approval = approval.filter(|own| own.approved_args().is_some());
        let approval = approval.ok_or(Error::NotApproved(ApprovalStatus::Pending))?;
        let (fate, answer) = match recheck.despite(approval) {
            None => (StepChange::Executing, Submitted::Proceed(id)),
            Some(violation) => {
                let reason = Some(violation.reason.as_str().into());
                denial(id, DecidingRule { reason, ..deciding_rule(Some(&violation), &recheck) })
            }
        };
        let mut events = changes([
            ExecutionChange::Step(number, StepChange::Revisited),
            ExecutionChange::Step(number, fate),
        ]);
        events.extend(step.approval.map(|id| RunEvent::Approval(id, ApprovalEvent::Logged)));
        Ok((events, answer))
    }
}

/// Answers a step that an earlier attempt submitted. No rule is consulted again.
fn revisit(number: u32, step: &StepState, at_most_once: bool) -> Decided<Submitted> {
    let (id, mut events) =
        (step.call.id, changes([ExecutionChange::Step(number, StepChange::Revisited)]));
    let answer = match step.status {
        // It must not run again, and its outcome is not unknown: the subagent's end settles it.
        StepStatus::Executing if at_most_once && step.child.is_some() => {
            events.extend(changes([ExecutionChange::Blocked { suspended: true }]));
            Submitted::AwaitingApproval(id, None)
        }
        StepStatus::Executing if at_most_once => {
            events.extend(changes([ExecutionChange::Step(
                number,
                StepChange::Failed(indeterminate_error()),
            )]));
            Submitted::Failed(id, indeterminate_error())
        }
        StepStatus::Executing => Submitted::Proceed(id),
        _ => step.recorded_answer().unwrap_or(Submitted::AwaitingApproval(id, step.approval)),
    };
    (events, answer)
}
