//! Submitting a step: answering it from the record, or else deciding it.

use std::sync::Arc;
use std::time::Duration;

use super::course::facts;
use super::dispatching::jittered;
use super::ledger::likeness;
use super::settling::indeterminate_error;
use super::{Call, Credentials, Fact, Ruled, StepFact, StepId, StepState, StepStatus};
use crate::domain::Error;
use crate::domain::approval::ApprovalEvent;

use crate::domain::bundle::CallKind;
use crate::domain::guard::{Cause, Objection, ToolCall};
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::run::{Assessment, Context, Decided, LiveRun, RunEvent};
use crate::domain::step::{Report, Ruling, Source, Step, StepKind};
use crate::domain::step_identity::{args_hash, step_id};
use crate::domain::tool::Action;

const INDETERMINATE_RULE: &str = "__indeterminate_retry";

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
            args_hash(args.as_ref()).map_err(|why| Error::Invalid(format!("`args`: {why}")))?;
        let call = ToolCall { tool_name: target, args, context: None };
        Ok(Self { kind, call, at_most_once, args_hash: StepId(hash) })
    }
}

/// The answer to a step, or to the report of its outcome.
#[derive(Clone, Debug, PartialEq)]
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
    /// The rules must be consulted; then `propose` it.
    New(Call),
    /// A person has approved it. Its tool's rules must be checked again; then `start_granted`.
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
            return Ok(Tried::Answered((facts([Fact::RefusedAgain(id)]), refusal)));
        }
        if let Some((number, step)) = ledger.find(id) {
            return Ok(match step.status {
                StepStatus::Allowed => Tried::Granted(id),
                _ => Tried::Answered(revisit(number, step, at_most_once)),
            });
        }
        if let Some(reason) = self.brake(context) {
            return Ok(Tried::Answered((self.halt(reason, context), Submitted::ExecutionTerminal)));
        }
        let (target, args_at) = (target.clone(), self.run.trace_length);
        let call = Call { id, kind, target, args_hash, occurrence, at_most_once, args_at };
        if at_most_once && ledger.indeterminate.contains(&likeness) {
            let reason = "prior attempt outcome unknown; retry refused";
            let rule = Ruled {
                id: INDETERMINATE_RULE.into(),
                reason: Some(reason.into()),
                policy_hash: None,
            };
            let cause = Cause::Bundle(INDETERMINATE_RULE.into());
            let objection = Objection {
                action: Action::Block,
                cause,
                reason: reason.into(),
                guidance: String::new(),
            };
            return Ok(Tried::Answered(self.refuse(
                call,
                submission,
                rule,
                Ruling::new(objection, context.agent.version),
                context,
            )));
        }
        Ok(Tried::New(call))
    }

    /// An approval does not outrank a rule that has come since: `objection` is any such.
    pub fn start_granted(
        &self,
        id: StepId,
        objection: Option<Objection>,
        context: Context,
    ) -> Result<Decided<Submitted>, Error> {
        let (number, step) = self.execution()?.1.step(id)?;
        if let Some(reason) = self.outer_brake(context) {
            return Ok((self.halt(reason, context), Submitted::ExecutionTerminal));
        }
        let (fate, answer) = match objection {
            None => (StepFact::Executing, Submitted::Proceed(id)),
            Some(objection) => {
                let (rule, reason) = (by_tool(&objection), Arc::<str>::from(objection.reason));
                let answer = Submitted::Denied {
                    step: id,
                    reason: reason.clone(),
                    rule_id: Some(rule.id.clone()),
                };
                (StepFact::Denied { rule: Some(rule), reason }, answer)
            }
        };
        let mut events = facts([Fact::Step(number, StepFact::Revisited), Fact::Step(number, fate)]);
        events.extend(step.approval.map(|id| RunEvent::Approval(id, ApprovalEvent::Logged)));
        Ok((events, answer))
    }

    /// Decides a new step, given what the agent's rules and counters said of it.
    pub fn propose(
        &self,
        call: Call,
        submission: &Submission,
        assessment: Assessment,
        context: Context,
    ) -> Result<Decided<Submitted>, Error> {
        let (_, ledger) = self.execution()?;
        if let Some(reason) = self.brake(context) {
            return Ok((self.halt(reason, context), Submitted::ExecutionTerminal));
        }
        let by_bundle = assessment.bundle_rule();
        if let Some((wait, max_wait)) = assessment.wait_for_token() {
            return Ok(self.throttle(
                call,
                by_bundle,
                wait,
                max_wait.filter(|_| !ledger.was_rate_limited),
                context,
            ));
        }
        let (number, id) = (ledger.steps().len() as u32, call.id);
        let objection = assessment.objection(&call.target);
        let counted = assessment.counted(&call.target, objection.as_ref().map(|own| own.action));
        let ruling = |objection: Objection| {
            let action = objection.action;
            assessment.ruling(objection, action, context.agent.version)
        };
        let rule = objection
            .as_ref()
            .filter(|o| !matches!(o.cause, Cause::Bundle(_)))
            .map_or(by_bundle, by_tool);
        let (mut events, answer) = match objection {
            None => {
                let step = traced(submission, Source::Client { allowed_at: None }, None, context);
                let mut events = vec![step];
                events.extend(facts([
                    Fact::Proposed(Arc::new(call)),
                    Fact::Step(number, StepFact::Allowed(Some(rule))),
                    Fact::Step(number, StepFact::Executing),
                ]));

                (events, Submitted::Proceed(id))
            }
            Some(objection) if objection.action == Action::Block => {
                self.refuse(call, submission, rule, ruling(objection), context)
            }
            Some(objection) => {
                let args = submission.call.args.clone().unwrap_or_else(Json::null);
                let mut approval =
                    self.approval_for(&call.target, args, &objection, &assessment, context);
                approval.step = Some(id);
                approval.expires_at.get_or_insert(context.now.plus(context.terms.approval_timeout));
                let approval_id = approval.id;
                let mut events = vec![traced(
                    submission,
                    Source::Guard(Box::new(ruling(objection))),
                    Some(approval_id),
                    context,
                )];
                events.extend(facts([
                    Fact::Proposed(Arc::new(call)),
                    Fact::Step(number, StepFact::AwaitingApproval(rule)),
                    Fact::Step(number, StepFact::Approval(approval_id, None)),
                    Fact::Blocked { suspended: false },
                ]));
                events.extend(self.request(approval, context));
                (events, Submitted::AwaitingApproval(id, Some(approval_id)))
            }
        };
        events.extend(counted);
        events.extend(assessment.dissent(&submission.call, context.now).map(|(_, step)| step));
        Ok((events, answer))
    }

    fn refuse(
        &self,
        call: Call,
        submission: &Submission,
        rule: Ruled,
        ruling: Ruling,
        context: Context,
    ) -> Decided<Submitted> {
        let number = self.ledger.as_ref().map_or(0, |ledger| ledger.steps().len() as u32);
        let reason = rule.reason.clone().unwrap_or_else(|| "policy_denied".into());
        let answer = Submitted::Denied {
            step: call.id,
            reason: reason.clone(),
            rule_id: Some(rule.id.clone()),
        };
        let mut events = vec![traced(submission, Source::Guard(Box::new(ruling)), None, context)];
        let denied = StepFact::Denied { rule: Some(rule), reason };
        events.extend(facts([Fact::Proposed(Arc::new(call)), Fact::Step(number, denied)]));
        (events, answer)
    }

    fn throttle(
        &self,
        call: Call,
        rule: Ruled,
        wait: Duration,
        max_wait: Option<Duration>,
        context: Context,
    ) -> Decided<Submitted> {
        let delay = max_wait.filter(|max| wait <= *max).map(|max| jittered(wait, 0.5).min(max));
        let parked = delay.is_some();
        let mut events = facts([Fact::RateLimited { call: Arc::new(call), rule, parked }]);
        if let Some(delay) = delay {
            events.extend(self.dispatch_at(context.now.plus(delay), context));
        }
        (events, Submitted::RateLimited { parked })
    }
}

/// Answers a step that an earlier attempt submitted. No rule is consulted again.
fn revisit(number: u32, step: &StepState, at_most_once: bool) -> Decided<Submitted> {
    let (id, mut events) = (step.call.id, facts([Fact::Step(number, StepFact::Revisited)]));
    let answer = match step.status {
        // It must not run again, and its outcome is not unknown: the subagent's end settles it.
        StepStatus::Executing if at_most_once && step.child.is_some() => {
            events.extend(facts([Fact::Blocked { suspended: true }]));
            Submitted::AwaitingApproval(id, None)
        }
        StepStatus::Executing if at_most_once => {
            events.extend(facts([Fact::Step(number, StepFact::Failed(indeterminate_error()))]));
            Submitted::Failed(id, indeterminate_error())
        }
        StepStatus::Executing => Submitted::Proceed(id),
        _ => step.recorded_answer().unwrap_or(Submitted::AwaitingApproval(id, step.approval)),
    };
    (events, answer)
}

fn by_tool(objection: &Objection) -> Ruled {
    let (id, reason) = (objection.cause.name().into(), Some(objection.reason.as_str().into()));
    Ruled { id, reason, policy_hash: None }
}

/// The step's entry in the trace, which holds its arguments and counts toward the budget.
fn traced(
    submission: &Submission,
    source: Source,
    approval: Option<ApprovalId>,
    context: Context,
) -> RunEvent {
    let kind = match submission.kind {
        _ if approval.is_some() => StepKind::ApprovalGate,
        CallKind::Tool => StepKind::ToolCall,
        CallKind::Llm => StepKind::LlmTurn,
        CallKind::Local => StepKind::Local,
    };
    let ToolCall { tool_name, args, .. } = submission.call.clone();
    let report =
        Report { kind, tool_name: Some(tool_name), input: args, approval, ..Report::default() };
    RunEvent::StepLogged(Arc::new(Step { at: context.now, report, source, late: false }))
}
