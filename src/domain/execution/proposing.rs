//! Deciding a step that is new, and what each decision records.

use std::sync::Arc;
use std::time::Duration;

use super::course::changes;
use super::dispatching::jittered;
use super::{Call, DecidingRule, ExecutionChange, StepChange, StepId, Submission, Submitted};
use crate::domain::Error;
use crate::domain::approval::Approval;
use crate::domain::guard::CallKind;
use crate::domain::guard::bundle::NO_BUNDLE;
use crate::domain::guard::{Cause, Evaluation, Violation};
use crate::domain::id::ApprovalId;
use crate::domain::json::Json;
use crate::domain::run::{Context, Decided, LiveRun, RunEvent};
use crate::domain::step::{GuardRecord, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;

pub const INDETERMINATE_RULE: &str = "__indeterminate_retry";

/// A step on its way into the ledger and the trace.
struct NewStep<'a> {
    number: u32,
    call: Call,
    submission: &'a Submission,
    /// As they are stored.
    args: Option<Json>,
    at: Timestamp,
}

impl LiveRun {
    /// Decides a new step, given what the agent's rules and counters said of it.
    pub fn propose(
        &self,
        call: Call,
        submission: &Submission,
        evaluation: Evaluation,
        context: Context,
    ) -> Result<Decided<Submitted>, Error> {
        let (_, ledger) = self.execution()?;
        if let Some(reason) = self.brake(context) {
            return Ok((self.halt(reason, context), Submitted::ExecutionTerminal));
        }
        let rule = deciding_rule(evaluation.violation.as_ref(), &evaluation);
        if let Some(wait) = evaluation.wait {
            let limit = evaluation.effect.and_then(|effect| effect.rate_limit);
            let max_wait = limit.and_then(|own| own.max_wait).filter(|_| ledger.rate_limited == 0);
            return Ok(self.throttle(call, rule, wait, max_wait, context));
        }
        let (name, mut step) =
            (&submission.call.tool_name, self.new_step(call, submission, context)?);
        if evaluation.assessment.is_masked {
            step.args = Some(evaluation.assessment.args.clone());
        }
        let version = context.agent.version;
        let (mut events, answer) = match evaluation.violation.clone() {
            None => step.allowed(rule),
            Some(violation) if violation.action == Action::Block => {
                step.denied(rule, evaluation.record(violation, Action::Block, version))
            }
            Some(violation) => {
                let args = step.args.clone().unwrap_or_else(Json::null);
                let approval = self.approval_for(name, args, &violation, &evaluation, context);
                let record = evaluation.record(violation, Action::Escalate, version);
                self.escalate(step, rule, record, approval, context)
            }
        };
        events.extend(evaluation.counted(evaluation.action()));
        events.extend(evaluation.shadow_difference(&submission.call, context.now).map(|own| own.1));
        Ok((events, answer))
    }

    /// Denies a call that an earlier attempt may or may not have made.
    pub(super) fn refuse_retry(
        &self,
        call: Call,
        submission: &Submission,
        context: Context,
    ) -> Result<Decided<Submitted>, Error> {
        let violation = Violation {
            action: Action::Block,
            cause: Cause::Bundle(INDETERMINATE_RULE.into()),
            reason: "prior attempt outcome unknown; retry refused".into(),
            guidance: String::new(),
            compared: Vec::new(),
        };
        let reason = Some(violation.reason.as_str().into());
        let rule = DecidingRule { id: INDETERMINATE_RULE.into(), reason, policy_hash: None };
        let record = GuardRecord::new(violation, context.agent.version);
        Ok(self.new_step(call, submission, context)?.denied(rule, record))
    }

    fn new_step<'a>(
        &self,
        call: Call,
        submission: &'a Submission,
        context: Context,
    ) -> Result<NewStep<'a>, Error> {
        let number = self.execution()?.1.steps().len() as u32;
        Ok(NewStep {
            number,
            call,
            submission,
            args: submission.call.args.clone(),
            at: context.now,
        })
    }

    fn escalate(
        &self,
        step: NewStep,
        rule: DecidingRule,
        record: GuardRecord,
        mut approval: Approval,
        context: Context,
    ) -> Decided<Submitted> {
        let answer = Submitted::AwaitingApproval(step.call.id, Some(approval.id));
        approval.step = Some(step.call.id);
        approval.expires_at.get_or_insert(context.now.plus(context.terms.approval_timeout));
        let fate = [StepChange::AwaitingApproval(rule), StepChange::Approval(approval.id, None)];
        let mut events = step.recorded(Source::Guard(Box::new(record)), Some(approval.id), fate);
        events.extend(changes([ExecutionChange::Blocked { suspended: false }]));
        events.extend(self.request(approval, context));
        (events, answer)
    }

    fn throttle(
        &self,
        call: Call,
        rule: DecidingRule,
        wait: Duration,
        max_wait: Option<Duration>,
        context: Context,
    ) -> Decided<Submitted> {
        let delay = max_wait.filter(|max| wait <= *max).map(|max| jittered(wait, 0.5).min(max));
        let parked = delay.is_some();
        let mut events =
            changes([ExecutionChange::RateLimited { call: Arc::new(call), rule, parked }]);
        if let Some(delay) = delay {
            events.extend(self.dispatch_at(context.now.plus(delay), context));
        }
        (events, Submitted::RateLimited { parked })
    }
}

impl NewStep<'_> {
    fn allowed(self, rule: DecidingRule) -> Decided<Submitted> {
        let answer = Submitted::Proceed(self.call.id);
        let fate = [StepChange::Allowed(Some(rule)), StepChange::Executing];
        (self.recorded(Source::CLIENT, None, fate), answer)
    }

    fn denied(self, rule: DecidingRule, record: GuardRecord) -> Decided<Submitted> {
        let (fate, answer) = denial(self.call.id, rule);
        (self.recorded(Source::Guard(Box::new(record)), None, [fate]), answer)
    }

    /// Its entry in the trace, which holds its arguments and counts toward the budget; then its changes.
    fn recorded(
        self,
        source: Source,
        approval: Option<ApprovalId>,
        fate: impl IntoIterator<Item = StepChange>,
    ) -> Vec<RunEvent> {
        let kind = match self.submission.kind {
            _ if approval.is_some() => StepKind::ApprovalGate,
            CallKind::Tool => StepKind::ToolCall,
            CallKind::Llm => StepKind::LlmTurn,
            CallKind::Local => StepKind::Local,
        };
        let (tool_name, args) = (self.submission.call.tool_name.clone(), self.args);
        let report =
            Report { kind, tool_name: Some(tool_name), input: args, approval, ..Report::default() };
        let mut events = vec![
            RunEvent::StepLogged(Arc::new(Step { at: self.at, report, source, late: false })),
            RunEvent::Execution(ExecutionChange::Proposed(Arc::new(self.call))),
        ];
        events.extend(changes(
            fate.into_iter().map(|change| ExecutionChange::Step(self.number, change)),
        ));
        events
    }
}

pub(super) fn denial(step: StepId, rule: DecidingRule) -> (StepChange, Submitted) {
    let reason = rule.reason.clone().unwrap_or_else(|| "policy_denied".into());
    let answer = Submitted::Denied { step, reason: reason.clone(), rule_id: Some(rule.id.clone()) };
    (StepChange::Denied { rule: Some(rule), reason }, answer)
}

/// A tool's rule if `violation` is of one, and otherwise the bundle's.
pub(super) fn deciding_rule(
    violation: Option<&Violation>,
    evaluation: &Evaluation,
) -> DecidingRule {
    match (violation.filter(|own| !matches!(own.cause, Cause::Bundle(_))), &evaluation.effect) {
        (Some(Violation { cause, reason, .. }), _) => DecidingRule {
            id: cause.name().into(),
            reason: Some(reason.as_str().into()),
            policy_hash: None,
        },
        (None, Some(effect)) => DecidingRule {
            id: effect.rule_id.clone(),
            reason: effect.reason.clone(),
            policy_hash: Some(effect.policy_hash.clone()),
        },
        (None, None) => DecidingRule { id: NO_BUNDLE.into(), reason: None, policy_hash: None },
    }
}
