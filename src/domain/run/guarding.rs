//! Guarding a tool call: the answer, and what each decision stores.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Context, Decided, LiveRun, RunEvent, Standing, Status};
use crate::domain::Error;
use crate::domain::approval::{Approval, ApprovalEvent, Asked, Progress};
use crate::domain::budget::{HaltReason, Spend};
use crate::domain::counter::Counted;
use crate::domain::delivery::Topic;
use crate::domain::guard::{
    Assessment, Cause, Evaluation, Rule, ToolCall, Violation, block_guidance,
};
use crate::domain::id::{ApprovalId, KeyId};
use crate::domain::json::Json;
use crate::domain::sensitive::{ContentKind, mask};
use crate::domain::step::{Decision, Report, Source, Step, StepKind};
use crate::domain::tool::Action;

const STOP_ADVICE: &str = "The run has been halted. Stop, and call no more tools.";

#[derive(Clone, Debug)]
pub struct GuardRequest {
    pub call: ToolCall,
    /// Any name for the model's turn that made the call.
    pub turn: Option<String>,
}

impl From<ToolCall> for GuardRequest {
    fn from(call: ToolCall) -> Self {
        Self { call, turn: None }
    }
}

/// The answer to a guard call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub registered: bool,
    pub validated: bool,
    /// What may be dispatched, now or once approved. A block has none.
    pub args: Option<Json>,
    /// `None` is an allow.
    pub stop: Option<Box<Stop>>,
    /// What the shadow tools would have decided, if that differs.
    pub shadow: Option<Decision>,
    pub standing: Standing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub objection: Violation,
    pub safe_result: Option<Json>,
    pub step_index: u64,
    pub approval: Option<ApprovalId>,
}

impl Verdict {
    pub fn decision(&self) -> Decision {
        self.stop.as_ref().map(|stop| stop.objection.action).into()
    }
}

impl LiveRun {
    pub fn refuse_if_stopped(&self) -> Result<(), Error> {
        match self.run.status {
            Status::Running => Ok(()),
            stopped => Err(Error::RunStopped(stopped)),
        }
    }

    pub fn guard(
        &self,
        call: &ToolCall,
        (key, asked): (KeyId, Option<Asked>),
        mut evaluation: Evaluation,
        context: Context,
    ) -> Result<Decided<Verdict>, Error> {
        self.refuse_if_stopped()?;
        let is_masked = |own: &Evaluation| own.assessment.is_masked;
        let is_masked =
            is_masked(&evaluation) || evaluation.shadow.as_deref().is_some_and(is_masked);
        // The context often quotes the message that the blocked content came from.
        let masked = is_masked.then(|| ToolCall {
            context: call.context.as_ref().map(|context| mask(&ContentKind::ALL, context)),
            ..call.clone()
        });
        let call = masked.as_ref().unwrap_or(call);
        let name = &call.tool_name;
        if let Some(reason) = self.brake(context) {
            evaluation.violation = Some(braked(name, reason));
            (evaluation.assessment.validated, evaluation.shadow) = (false, None);
        } else if let Some(repeat) = asked.and_then(|own| self.ask_again(own, &evaluation, context))
        {
            return Ok(repeat);
        }
        let (shadow, difference) = evaluation.shadow_difference(call, context.now).unzip();
        let Assessment { registered, validated, .. } = evaluation.assessment;
        let (mut events, (args, stop, standing)) = match evaluation.violation.take() {
            Some(violation) => self.stop_call(call, (key, asked), violation, evaluation, context),
            None => {
                let (mut events, allowed) = (evaluation.counted(None), evaluation.assessment);
                if allowed.counts_in_history {
                    events.push(self.permit(name, allowed.args.clone(), context.now));
                }
                (events, (Some(allowed.args), None, self.run.standing()))
            }
        };
        events.extend(difference);
        Ok((events, Verdict { registered, validated, args, stop, shadow, standing }))
    }

    /// A call that repeats one from an earlier turn takes up that one's approval, so that it runs
    /// once. It has been counted already, and the claim checks it again.
    fn ask_again(
        &self,
        asked: Asked,
        evaluation: &Evaluation,
        context: Context,
    ) -> Option<Decided<Verdict>> {
        let is_same_call = |approval: &&Arc<Approval>| {
            approval.asked.is_some_and(|own| own.call == asked.call && own.turn != asked.turn)
                && approval.is_unclaimed()
                && approval.next_due().is_none_or(|due| due > context.now)
        };
        let approval = self.approvals().filter(is_same_call).min_by_key(|own| own.is_pending())?;
        let Approval { id, ref tool_name, ref rule, ref reason, step_index, .. } = **approval;
        let Assessment { registered, validated, ref safe_result, .. } = evaluation.assessment;
        let cause = Cause::named(rule);
        let stop = Stop {
            objection: Violation::new(tool_name, Action::Escalate, cause, reason.clone(), ""),
            safe_result: safe_result.clone(),
            step_index,
            approval: Some(id),
        };
        let (args, stop, standing) =
            (Some(approval.args.clone()), Some(Box::new(stop)), self.run.standing());
        let verdict = Verdict { registered, validated, args, stop, shadow: None, standing };
        Some((vec![RunEvent::Approval(id, ApprovalEvent::AskedAgain(asked))], verdict))
    }

    /// Stores the attempt, and asks a person if it escalates. Gives the verdict's parts.
    fn stop_call(
        &self,
        call: &ToolCall,
        (key, asked): (KeyId, Option<Asked>),
        mut violation: Violation,
        mut evaluation: Evaluation,
        context: Context,
    ) -> Decided<(Option<Json>, Option<Box<Stop>>, Standing)> {
        let (name, args, escalates) =
            (&call.tool_name, &evaluation.assessment.args, violation.action == Action::Escalate);
        // No one is asked if storing the request would itself halt the run.
        let approval = (escalates && self.run.halt_after(Spend::ONE_STEP, context).is_none())
            .then(|| self.approval_for(name, args.clone(), &violation, &evaluation, context))
            .map(|approval| Approval { asked, asked_by: Some(key), ..approval });
        let approval_id = approval.as_ref().map(|approval| approval.id);
        let (kind, action) = match approval {
            Some(_) => (StepKind::ApprovalGate, Action::Escalate),
            None => (StepKind::ToolCall, Action::Block),
        };
        let report = Report {
            kind,
            tool_name: Some(name.clone()),
            input: Some(args.clone()),
            context: call.context.clone(),
            approval: approval_id,
            ..Report::default()
        };
        let record = evaluation.record(violation.clone(), action, context.agent.version);
        let step =
            Step { at: context.now, report, source: Source::Guard(Box::new(record)), late: false };
        // Nor would a shadow have had a step to ask in, so it counts nothing either.
        let in_shadow = evaluation.shadow.as_mut().and_then(|own| own.violation.as_mut());
        if let Some(in_shadow) = in_shadow.filter(|_| escalates && approval.is_none()) {
            in_shadow.action = Action::Block;
        }
        let mut events = evaluation.counted(Some(action));
        let (stored, standing) = self.append(step, &[], context);
        events.extend(stored);
        if let Some(approval) = approval {
            events.extend(self.request(approval, context));
        } else if escalates {
            let reason = format!("{}, and no step is left to ask for it", violation.reason);
            violation.action = Action::Block;
            violation.guidance = block_guidance(name, &reason, STOP_ADVICE);
        }
        let (args, step_index) = (approval_id.map(|_| args.clone()), self.run.trace_length);
        let stop = Stop {
            objection: violation,
            safe_result: evaluation.assessment.safe_result,
            step_index,
            approval: approval_id,
        };
        (events, (args, Some(Box::new(stop)), standing))
    }

    /// For the call that will be the next step in the trace.
    pub(in crate::domain) fn approval_for(
        &self,
        tool_name: &str,
        args: Json,
        violation: &Violation,
        evaluation: &Evaluation,
        context: Context,
    ) -> Approval {
        let config = evaluation.approval_config().cloned().unwrap_or_default();
        let mut slots = evaluation.slots_with_shadow(Some(Action::Escalate));
        slots.retain(|slot| slot.counts != Counted::Repeats);
        let timeout = config.timeout.or(context.agent.settings.approval_timeout);
        let required = evaluation.requirements(&[]);
        Approval {
            id: context.ids.mint(context.now),
            project: self.run.project,
            agent: self.run.agent,
            run: self.run.id,
            step_index: self.run.trace_length,
            step: None,
            tool_name: tool_name.into(),
            args,
            rule: violation.cause.name().into(),
            reason: violation.reason.clone(),
            approvers: required.approvers(),
            message: config.message,
            created_at: context.now,
            expires_at: timeout.map(|span| context.now.plus(span)),
            slots,
            progress: Progress::default(),
            asked: None,
            compared: violation.compared.clone(),
            required,
            asked_by: None,
        }
    }

    pub(in crate::domain) fn request(&self, approval: Approval, context: Context) -> Vec<RunEvent> {
        let announcement = self.announce(Topic::ApprovalRequested, approval.id, context);
        [RunEvent::ApprovalRequested(Arc::new(approval))].into_iter().chain(announcement).collect()
    }
}

fn braked(tool_name: &str, reason: HaltReason) -> Violation {
    let (rule, reason) = match reason {
        HaltReason::KillSwitch => (Rule::KillSwitch, "the agent's kill switch is on"),
        HaltReason::Parent => (Rule::RunHalted, "a run that this one works for has been stopped"),
        _ => (Rule::RunHalted, "a budget that this run shares is used up"),
    };
    Violation::new(tool_name, Action::Block, Cause::Rule(rule), reason.into(), STOP_ADVICE)
}
