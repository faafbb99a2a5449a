//! Recording how a step went, as its agent reports or as its subagent ended.

use std::sync::Arc;

use serde_json::json;

use super::course::changes;
use super::{Call, Credentials, ExecutionChange, StepChange, StepId, StepStatus, Submitted};
use crate::domain::Error;
use crate::domain::budget::{Cost, HaltReason};

use crate::domain::json::{Document, Json};
use crate::domain::prices::Pricer;
use crate::domain::run::{Context, Decided, LabelledRun, LiveRun, RunEvent, Status};
use crate::domain::step::{Billing, Report, Source, Step, StepKind};
use crate::domain::usage::Usage;

#[derive(Clone, Debug)]
pub enum Outcome {
    Succeeded { result: Option<Json>, meter: Meter },
    Failed(Option<Json>),
}

/// What an LLM step used.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    usage: Option<Usage>,
    /// The step's amounts and billing.
    report: Box<Report>,
}

impl Meter {
    /// `guess` is how many tokens to count, at least, if the result does not say.
    pub fn read(model: &str, result: &Json, guess: Option<u64>, pricer: &Pricer) -> Self {
        let billing = Billing { model: Some(model.into()), ..Billing::default() };
        let mut report = Box::new(Report {
            kind: StepKind::Outcome,
            output: Some(result.clone()),
            billing: Some(Box::new(billing)),
            ..Report::default()
        });
        let usage = report.price(pricer);
        if usage.is_none() && report.tokens == 0 && was_refused(result) {
            return Self::default();
        }
        if let (None, Some(guess), Some(billing)) = (usage, guess, &mut report.billing) {
            (billing.counted, billing.estimated) = (true, true);
            report.tokens = report.tokens.max(guess);
            report.price(pricer);
        }
        Self { usage, report }
    }

    /// Whether the provider should have said what it used, and did not.
    pub fn lacks_usage(&self) -> bool {
        self.report.is_unmeasured()
    }
}

/// Providers do not charge for a request that they answer with an error status.
fn was_refused(result: &Json) -> bool {
    Document::read(result).is_ok_and(|result| {
        let status =
            result.root().get("status").and_then(|status| status.text().parse::<u16>().ok());
        status.is_some_and(|status| status >= 400)
    })
}

pub fn indeterminate_error() -> Json {
    let message = "An earlier attempt started this step and its outcome is unknown. \
                   Check whether it took effect before doing it another way.";
    json!({ "reason": "indeterminate", "message": message }).into()
}

pub fn is_indeterminate(error: &Json) -> bool {
    error.text().contains("indeterminate")
        && Document::read(error).is_ok_and(|error| {
            error.root().get("reason").and_then(|reason| reason.as_str()).as_deref()
                == Some("indeterminate")
        })
}

impl LiveRun {
    pub fn settle(
        &self,
        id: StepId,
        outcome: Outcome,
        credentials: Credentials,
        context: Context,
    ) -> Result<Decided<Submitted>, Error> {
        let (number, step) = self.execution()?.1.step(id)?;
        if !self.run.is_running() {
            // It has still happened, and may have cost money, so the trace keeps it.
            let mut events = Vec::new();
            if step.status == (StepStatus::Cancelled { reported: false })
                && self.check_latest_lease(credentials).is_ok()
            {
                events.push(self.traced_outcome(&step.call, &outcome, context));
                events.extend(changes([ExecutionChange::Step(number, StepChange::ReportedLate)]));
            }
            return Ok((events, Submitted::ExecutionTerminal));
        }
        if let Some(answer) = step.recorded_answer() {
            return Ok((Vec::new(), answer));
        }
        if step.status != StepStatus::Executing {
            let status = step.status.name();
            return Err(Error::Conflict(format!("this step is {status}, not executing")));
        }
        self.check_latest_lease(credentials)?;
        Ok((self.record_outcome(number, &step.call, outcome, context), Submitted::Recorded(id)))
    }

    /// Settles the step that a finished subagent worked for, unless that is already done.
    pub fn settle_by(&self, child: &LabelledRun, context: Context) -> Result<Vec<RunEvent>, Error> {
        let origin = child.run.execution.as_ref().and_then(|execution| execution.spawned_by);
        let step = origin.and_then(|origin| self.ledger.as_ref()?.find(origin.step));
        let Some((number, step)) =
            step.filter(|(_, step)| self.run.is_running() && step.awaits_child())
        else {
            return Ok(Vec::new());
        };
        let failure = |reason| {
            let (id, why) = (child.run.id, child.failure_reason());
            Outcome::Failed(Some(
                json!({ "reason": reason, "execution_id": id, "failure_reason": why }).into(),
            ))
        };
        let outcome = match child.run.status {
            Status::Running => return Ok(Vec::new()),
            Status::Failed => failure("subagent_failed"),
            Status::Halted(_) => failure("subagent_cancelled"),
            Status::Completed => {
                let result = child.labels.clone().unredacted().payloads.and_then(|own| own.output);
                Outcome::Succeeded { result, meter: Meter::default() }
            }
        };
        Ok(self.record_outcome(number, &step.call, outcome, context))
    }

    fn record_outcome(
        &self,
        number: u32,
        call: &Call,
        outcome: Outcome,
        context: Context,
    ) -> Vec<RunEvent> {
        let mut events = vec![self.traced_outcome(call, &outcome, context)];
        let (change, meter) = match outcome {
            Outcome::Succeeded { meter, .. } => (
                StepChange::Succeeded { result_at: self.run.trace_length, usage: meter.usage },
                meter,
            ),
            // A client would take an absent error for a success when the step is replayed.
            Outcome::Failed(error) => {
                let unexplained = || json!({ "message": "the step failed" }).into();
                (StepChange::Failed(error.unwrap_or_else(unexplained)), Meter::default())
            }
        };
        events.extend(changes([ExecutionChange::Step(number, change)]));
        let unpriced = meter.report.is_unpriced() && self.caps_dollars(context);
        let reached = self.run.halt_after(
            Cost { tokens: meter.report.tokens, usd: meter.report.cost }.into(),
            context,
        );
        match reached.or(unpriced.then_some(HaltReason::UnpricedUsage)) {
            Some(reason) => {
                let cancels_it =
                    RunEvent::Execution(ExecutionChange::Step(number, StepChange::Cancelled));
                events.extend(
                    self.halt(reason, context).into_iter().filter(|event| *event != cancels_it),
                );
            }
            None => events.extend(self.resume_after(number, context)),
        }
        events
    }

    fn traced_outcome(&self, call: &Call, outcome: &Outcome, context: Context) -> RunEvent {
        let mut report = Report {
            kind: StepKind::Outcome,
            tool_name: Some(call.target.clone()),
            ..Report::default()
        };
        match outcome.clone() {
            Outcome::Succeeded { result, meter } => {
                let Report { tokens, cost, billing, .. } = *meter.report;
                report = Report { output: result, tokens, cost, billing, ..report };
            }
            Outcome::Failed(error) => report.error = error,
        }
        self.charge_provisionally(&mut report, context);
        let succeeded = matches!(outcome, Outcome::Succeeded { .. });
        let (source, late) =
            (Source::Outcome { call: call.args_at, succeeded }, !self.run.is_running());
        RunEvent::StepLogged(Arc::new(Step { at: context.now, report, source, late }))
    }
}
