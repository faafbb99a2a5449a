//! The run that an extraction spends from, if it has one.

use serde_json::json;
use tokio::time::Instant;

use super::plan::Plan;
use super::prompt_size::PromptSize;
use crate::domain::Error::{CallTooLarge, RunStopped};
use crate::domain::budget::Cost;
use crate::domain::extraction::{AttemptResult, Model};
use crate::domain::id::ExtractionId;
use crate::domain::json::Json;
use crate::domain::run::{LlmCall, Status};
use crate::domain::step::{Billing, Report, StepKind};
use crate::engine::{Capped, Error, MeteredCall, Result};

pub(super) struct Brakes<'a> {
    plan: &'a Plan,
    capped: Capped,
    /// As last heard.
    pub status: Option<Status>,
}

impl<'a> Brakes<'a> {
    /// Refuses if the run has stopped, or its agent's kill switch is on.
    pub async fn of(plan: &'a Plan) -> Result<Self> {
        let mut brakes = Self { plan, capped: Capped::default(), status: None };
        if let Some(run) = plan.request.run {
            brakes.capped = plan.engine.caps_on_calls(plan.caller, run).await?;
            brakes.status = Some(Status::Running);
        }
        Ok(brakes)
    }

    pub fn caps_dollars(&self) -> bool {
        self.capped.dollars
    }

    /// Holds the worst case of an attempt, if there is a run.
    pub async fn hold(
        &mut self,
        model: &Model,
        size: PromptSize,
        deadline: Instant,
    ) -> Result<Option<MeteredCall>> {
        let Plan { engine, caller, request, max_tokens, .. } = self.plan;
        let Some(run) = request.run else { return Ok(None) };
        let time_left = deadline.saturating_duration_since(Instant::now());
        let call = LlmCall {
            model: model.name.clone(),
            provider: Some(model.provider.clone()),
            input_tokens: size.most,
            likely_input_tokens: Some(size.likely),
            max_output_tokens: Some((*max_tokens).into()),
            ttl: Some(2 * time_left),
            ..LlmCall::default()
        };
        let error = json!("the server stopped before this attempt finished");
        let interrupted = Report { error: Some(error.into()), ..turn(None, model, true) };
        // A call that began with no time left would be cut off, and charged at its worst.
        let held = engine.meter_call(*caller, run, call, time_left / 2, interrupted).await;
        match &held {
            Err(Error::Refused(RunStopped(status))) => self.status = Some(*status),
            Err(Error::Refused(CallTooLarge { reason, .. })) => {
                self.status = Some(Status::Halted(*reason));
            }
            _ => {}
        }
        held.map(Some)
    }

    /// Logs an attempt as a turn of the run. `stated` is what its response says that it used.
    pub async fn settle(
        &mut self,
        call: MeteredCall,
        extraction: ExtractionId,
        model: &Model,
        result: &AttemptResult,
        stated: Option<Json>,
    ) -> Result<()> {
        // Usage that never arrives must not slip under a cap.
        let is_presumed = result.usage.is_none() && (self.capped.dollars || self.capped.tokens);
        let held = if is_presumed { call.held() } else { Cost::default() };
        let unknown_cost = if self.capped.dollars { call.held().usd } else { held.usd };
        let mut report = Report {
            output: result.text.as_ref().map(|text| json!(text).into()),
            error: result.outcome.problem().map(|problem| json!(problem).into()),
            validation_errors: result.outcome.validation_errors().map(|all| Json::from(json!(all))),
            tokens: result.usage.map_or(held.tokens, |usage| usage.total()),
            cost: result.cost.unwrap_or(unknown_cost),
            latency_ms: Some(result.latency_ms as f64),
            ..turn(Some(extraction), model, is_presumed)
        };
        let is_unpriced = result.cost.is_none() && stated.is_some();
        let billing = report.billing.get_or_insert_default();
        (billing.usage, billing.priced) = (stated, !is_unpriced);
        if is_unpriced {
            // The money is spent, so the step is logged even if no part of it can be priced now.
            let priced = self.plan.engine.priced(self.plan.caller.project, report.clone()).await;
            report = priced.unwrap_or(report);
        }
        self.status = Some(call.settle(report).await?);
        Ok(())
    }
}

fn turn(extraction: Option<ExtractionId>, model: &Model, is_presumed: bool) -> Report {
    let input = json!({
        "execution_id": extraction,
        "provider": model.provider,
        "model": model.name,
        "usage_presumed": is_presumed,
    });
    // The usage report and the exported span take the model from here.
    let billing = Billing {
        model: Some(model.name.clone()),
        provider: Some(model.provider.clone()),
        counted: true,
        priced: true,
        estimated: is_presumed,
        ..Billing::default()
    };
    Report {
        kind: StepKind::LlmTurn,
        input: Some(input.into()),
        billing: Some(Box::new(billing)),
        ..Report::default()
    }
}
