//! Redacting what one command of a run records.

use std::any::Any;
use std::sync::Arc;

use serde::Serialize;

use super::quotes::Unquoting;
use super::{HiddenInStep, Part, RedactedApproval, Redactor, stand_in};
use crate::domain::approval::{Approval, ApprovalEvent};
use crate::domain::execution::{
    ExecutionChange, StepChange, indeterminate_error, is_indeterminate,
};
use crate::domain::guard::{CallKind, ToolCall, Violation};
use crate::domain::json::Json;
use crate::domain::run::{LabelledRun, LiveRun, RunEvent, Verdict, call_key};
use crate::domain::step::{Source, Step, StepKind};

/// An answer as it is kept under its idempotency key. Each is stored as what it holds.
#[derive(Serialize)]
#[serde(untagged)]
pub enum KeptAnswer<'a, Answer> {
    Whole(&'a Answer),
    /// Without its arguments, which a repeat brings again.
    Verdict(Verdict),
    /// `null`, for the arguments that a claim gave.
    Claim(Json),
    Approval(Arc<Approval>),
    Run(Box<LabelledRun>),
}

impl Part {
    /// Of a call's input and its output.
    pub fn of_call(kind: CallKind) -> [Self; 2] {
        match kind {
            CallKind::Tool | CallKind::Local => [Self::Args, Self::Result],
            CallKind::Llm => [Self::Other; 2],
        }
    }

    pub fn of_step(kind: StepKind) -> [Self; 2] {
        match kind {
            StepKind::ToolCall | StepKind::ApprovalGate | StepKind::Local | StepKind::Outcome => {
                Self::of_call(CallKind::Tool)
            }
            StepKind::ShadowDecision => [Self::Args, Self::Other],
            StepKind::LlmTurn | StepKind::FinalOutput | StepKind::UserMessage => [Self::Other; 2],
        }
    }
}

impl Redactor {
    /// `run` has not had the events applied.
    pub fn events(&mut self, run: &LiveRun, events: &mut Vec<RunEvent>) {
        let proposed = events.iter().find_map(|event| match event {
            RunEvent::Execution(ExecutionChange::Proposed(call)) => Some(call.kind),
            _ => None,
        });
        let (mut index, mut more) = (run.run.trace_length, Vec::new());
        let mut latest: Option<(Arc<Step>, Option<Json>)> = None;
        for event in events.iter_mut() {
            match event {
                RunEvent::StepLogged(step) => {
                    let real = step.report.context.clone();
                    let parts = call_kind(run, step).or(proposed).map(Part::of_call);
                    let parts = parts.unwrap_or(Part::of_step(step.report.kind));
                    self.step(Arc::make_mut(step), parts, run.ledger.is_some());
                    (latest, index) = (Some((step.clone(), real)), index + 1);
                }
                RunEvent::ApprovalRequested(approval) => {
                    let (step, context) = latest.clone().expect("its step comes first");
                    hold_back(Arc::make_mut(approval), &step, context);
                }
                RunEvent::Approval(_, ApprovalEvent::Edited { args, redacted, .. }) => {
                    *redacted = self.hide(args, Part::Args).map(|own| own.shown.clone());
                }
                RunEvent::Permitted(permit) => {
                    if let Some(hiding) = self.hide(&permit.args, Part::Args) {
                        permit.key = Some(call_key(&permit.tool_name, &permit.args));
                        permit.args = hiding.for_rules.clone();
                    }
                }
                RunEvent::Execution(ExecutionChange::Step(number, StepChange::Failed(error))) => {
                    let Some(hiding) = self.hide(error, Part::Other) else { continue };
                    // This reason keeps the call from being made again.
                    let is_unsure = is_indeterminate(error);
                    *error = if is_unsure { indeterminate_error() } else { hiding.shown.clone() };
                    let kept = latest.as_ref().map(|_| StepChange::ErrorKept(index - 1));
                    more.extend(
                        kept.map(|own| RunEvent::Execution(ExecutionChange::Step(*number, own))),
                    );
                }
                RunEvent::Concluded { output, state, real_output } => {
                    let (real, execution) = (output.clone(), run.run.execution.as_deref());
                    let Some(own) = self.replace(output, Part::Other).and(execution) else {
                        continue;
                    };
                    *real_output = own.spawned_by.and(real.clone());
                    // The session's next execution is given the output if there is no state.
                    *state = state.take().or(own.session.as_ref().and(real));
                }
                RunEvent::Stopped { summary, .. } => drop(self.text(summary)),
                _ => {}
            }
        }
        if !run.notes.is_empty() {
            more.extend(self.notes(run, events));
        }
        events.extend(more);
    }

    fn step(&mut self, step: &mut Step, [input, output]: [Part; 2], is_execution: bool) {
        let (real, report) = (step.report.clone(), &mut step.report);
        let in_input = self.replace(&mut report.input, input);
        let in_context = self.replace(&mut report.context, Part::Context);
        let in_output = self.replace(&mut report.output, output);
        let in_error = self.replace(&mut report.error, Part::Other);
        self.replace(&mut report.validation_errors, Part::Other);
        self.replace(&mut report.retry_log, Part::Other);

        let hidings = [&in_input, &in_context].into_iter().flatten().map(|own| &**own).collect();
        let unquoting = Unquoting { kinds: &self.redaction.kinds, hidings };
        match &mut step.source {
            _ if unquoting.hidings.is_empty() => {}
            Source::Guard(record) => unquoting.violation(&mut record.violation),
            Source::Shadow => report.output = report.output.as_ref().map(|own| unquoting.json(own)),
            Source::Client { .. } | Source::Outcome { .. } => {}
        }

        let (input, output) = (in_input.zip(real.input), in_output.zip(real.output));
        let hidden = match report.kind {
            StepKind::UserMessage => HiddenInStep {
                input: input.map(|(_, real)| stand_in::for_words(&real)),
                output: output.map(|(_, real)| stand_in::for_words(&real)),
                ..HiddenInStep::default()
            },
            // No rule looks back at these.
            StepKind::FinalOutput | StepKind::ShadowDecision => return,
            StepKind::LlmTurn if !is_execution => return,
            _ => HiddenInStep {
                input: input.map(|(hiding, _)| hiding.for_rules.clone()),
                output: output
                    .as_ref()
                    .map(|(own, real)| stand_in::for_result(real, &own.for_rules)),
                in_context: in_context.is_some(),
                real: (output.map(|(_, real)| real).or(in_error.and(real.error)))
                    .filter(|_| is_execution && !step.late),
            },
        };
        report.hidden = (hidden != HiddenInStep::default()).then(|| Box::new(hidden));
    }

    /// Takes the call's redacted values out of why it was stopped.
    pub fn unquote(&mut self, call: &ToolCall, kind: CallKind, violation: &mut Violation) {
        let parts = [(&call.args, Part::of_call(kind)[0]), (&call.context, Part::Context)];
        let found = parts.map(|(json, part)| self.hide(json.as_ref()?, part));
        let hidings = Vec::from_iter(found.iter().flatten().map(|own| &**own));
        if !hidings.is_empty() {
            Unquoting { kinds: &self.redaction.kinds, hidings }.violation(violation);
        }
    }

    /// `events` have been redacted.
    pub fn answer<'a, Answer: Any>(
        &mut self,
        answer: &'a Answer,
        events: &[RunEvent],
    ) -> KeptAnswer<'a, Answer> {
        let any: &dyn Any = answer;
        if let Some(verdict) = any.downcast_ref::<Verdict>() {
            KeptAnswer::Verdict(self.verdict(verdict.clone(), events))
        } else if let Some(approval) = any.downcast_ref::<Arc<Approval>>() {
            let mut shown = Approval::clone(approval);
            shown.redact();
            // An edit that this very command makes has no redacted form yet.
            self.replace(shown.edit_mut(), Part::Args);
            KeptAnswer::Approval(Arc::new(shown))
        } else if let Some(run) = any.downcast_ref::<LabelledRun>() {
            let mut run = Box::new(run.clone());
            self.text(&mut run.labels.summary);
            run.labels.hidden = None;
            KeptAnswer::Run(run)
        } else if any
            .downcast_ref::<Json>()
            .is_some_and(|args| self.hide(args, Part::Args).is_some())
        {
            KeptAnswer::Claim(Json::null())
        } else {
            KeptAnswer::Whole(answer)
        }
    }

    fn verdict(&mut self, mut verdict: Verdict, events: &[RunEvent]) -> Verdict {
        let in_args = verdict.args.as_ref().and_then(|args| self.hide(args, Part::Args));
        verdict.args.take_if(|_| in_args.is_some());
        let is_redacted = |event: &RunEvent| matches!(event, RunEvent::StepLogged(step) if step.report.hidden.is_some());
        if let Some(stop) = &mut verdict.stop
            && (in_args.is_some() || events.iter().any(is_redacted))
        {
            let hidings = self.done.iter().filter_map(|(.., own)| own.as_deref()).collect();
            Unquoting { kinds: &self.redaction.kinds, hidings }.violation(&mut stop.objection);
        }
        verdict
    }
}

/// Of the execution's call that the step is the outcome of.
fn call_kind(run: &LiveRun, step: &Step) -> Option<CallKind> {
    let (Source::Outcome { call, .. }, steps) = (&step.source, run.ledger.as_ref()?.steps()) else {
        return None;
    };
    Some(steps[steps.binary_search_by_key(call, |own| own.call.args_at).ok()?].call.kind)
}

/// Gives an approval the redacted form of its call, which `step` has.
fn hold_back(approval: &mut Approval, step: &Step, real_context: Option<Json>) {
    let (Some(hidden), Some(record)) = (&step.report.hidden, step.guard_record()) else { return };
    approval.progress.redacted = Some(Box::new(RedactedApproval {
        args: step.report.input.clone().unwrap_or_else(Json::null),
        edit: None,
        reason: record.violation.reason.clone(),
        compared: record.violation.compared.clone(),
        real_context: real_context.filter(|_| hidden.in_context),
    }));
}
