//! The run that an extraction spends from, if it has one.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::plan::Plan;
use crate::domain;

use crate::domain::extraction::{AttemptResult, Model};
use crate::domain::id::ExtractionId;
use crate::domain::json::Json;
use crate::domain::run::Status;
use crate::domain::step::{Report, StepKind};
use crate::domain::usage::Usage;
use crate::engine::{Error, Result};

/// The money is spent, so a step waits this long for a busy server to take it.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Brakes<'a> {
    plan: &'a Plan,
    caps_dollars: bool,
    caps_tokens: bool,
    /// As last heard.
    pub status: Option<Status>,
}

impl<'a> Brakes<'a> {
    pub async fn of(plan: &'a Plan) -> Result<Self> {
        let mut brakes = Self { plan, caps_dollars: false, caps_tokens: false, status: None };
        brakes.check().await?;
        Ok(brakes)
    }

    pub fn caps_dollars(&self) -> bool {
        self.caps_dollars
    }

    /// Refuses if the run has stopped, or its agent's kill switch is on.
    pub async fn check(&mut self) -> Result<()> {
        let Some(id) = self.plan.request.run else { return Ok(()) };
        let resumed = self.plan.engine.resume(self.plan.caller.read(), id).await?;
        let run = resumed.run.run;
        // Its steps are its agent's to log, so an attempt could never be charged to it.
        if run.execution.is_some() {
            let why = "`run_id` names a durable execution; make the call as one of its steps";
            return Err(domain::Error::Invalid(why.into()).into());
        }
        (self.caps_dollars, self.caps_tokens) = (resumed.caps_dollars, resumed.caps_tokens);
        self.status = Some(run.status);
        match run.status {
            Status::Running => Ok(()),
            stopped => Err(domain::Error::RunStopped(stopped).into()),
        }
    }

    /// Logs an attempt as a turn of the run. `sent_bytes` is the size of its prompts.
    pub async fn charge(
        &mut self,
        extraction: ExtractionId,
        model: &Model,
        sent_bytes: usize,
        result: &AttemptResult,
    ) -> Result<()> {
        let Plan { engine, caller, request, max_tokens, .. } = self.plan;
        let Some(run) = request.run else { return Ok(()) };
        // Usage that never arrives must not slip under a cap. No token is smaller than a byte.
        let is_capped = self.caps_dollars() || self.caps_tokens;
        let worst =
            Usage { input: sent_bytes as u64, output: (*max_tokens).into(), ..Usage::default() };
        let presumed = (is_capped && result.usage.is_none()).then_some(worst);
        let usage = result.usage.or(presumed).unwrap_or_default();
        let input = json!({
            "execution_id": extraction,
            "provider": model.provider,
            "model": model.name,
            "usage_presumed": presumed.is_some(),
        });
        let report = Report {
            kind: StepKind::LlmTurn,
            input: Some(input.into()),
            output: result.text.as_ref().map(|text| json!(text).into()),
            error: result.outcome.problem().map(|problem| json!(problem).into()),
            validation_errors: result.outcome.validation_errors().map(|all| Json::from(json!(all))),
            tokens: usage.total(),
            cost: engine.prices().cost(&model.name, usage).unwrap_or_default(),
            latency_ms: Some(result.latency_ms as f64),
            ..Report::default()
        };
        let give_up_at = Instant::now() + PATIENCE;
        loop {
            match engine.log_step(*caller, run, report.clone(), None).await {
                Err(Error::Overloaded | Error::DiskFull) if Instant::now() < give_up_at => {
                    sleep(PAUSE).await;
                }
                answer => {
                    self.status = Some(answer?.standing.status);
                    return Ok(());
                }
            }
        }
    }
}
