//! The loop: record, ask, judge, charge, and go round again.

use tokio::time::{Instant, sleep};

use super::brakes::Brakes;
use super::plan::{Leg, Plan};
use super::prompt_size::PromptSize;
use crate::domain::extraction::{AttemptEnd, AttemptResult, Ending, Model, Retries, Source};
use crate::domain::json::Json;
use crate::domain::record::Idempotency;
use crate::engine::{Begun, Error, Extracted, MeteredCall, NewExtraction, Recording, Result};
use crate::outbound::providers::{Ask, Reply, Used};

struct Attempts<'a> {
    plan: &'a Plan,
    prompt: String,
    recording: Box<Recording>,
    brakes: Brakes<'a>,
    deadline: Instant,
    /// The first attempt is held and on record from the start.
    is_first: bool,
    first_hold: Option<MeteredCall>,
    /// What went wrong last.
    problem: String,
}

/// Why no model may be asked again.
struct Stop(String);

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}

impl Plan {
    pub async fn carry_out(
        &self,
        prompt: String,
        idempotency: Option<Idempotency>,
    ) -> Result<Extracted> {
        let Self { engine, caller, request, schema, .. } = self;
        let deadline = Instant::now() + self.deadline;
        let (brakes, legs, first_hold) = match self.prepare(&prompt, deadline).await {
            Ok(prepared) => prepared,
            // The request that this one repeats may be what used the budget up.
            Err(refusal) => match engine.repeated_extraction(*caller, idempotency).await {
                Ok(Some(first)) => return engine.extraction_once_ended(*caller, first).await,
                _ => return Err(refusal),
            },
        };
        let first = self.first_model(&legs).clone();
        let new = NewExtraction {
            schema: schema.schema.label.clone(),
            prompt: prompt.clone(),
            requested: request.model.clone(),
            run: request.run,
            user: request.user.clone(),
        };
        let recording = match engine.begin_extraction(*caller, new, first, idempotency).await? {
            Begun::New(recording) => recording,
            Begun::Repeat(first) => {
                drop(first_hold);
                return engine.extraction_once_ended(*caller, first).await;
            }
        };
        let (is_first, problem) = (true, String::new());
        let mut attempts = Attempts {
            plan: self,
            prompt,
            recording,
            brakes,
            deadline,
            is_first,
            first_hold,
            problem,
        };
        let (source, output, error) = match attempts.with_each(&legs).await {
            Ok((source, value)) => (source, Some(value), None),
            Err(Stop(why)) => match &schema.schema.safe_fallback {
                Some(fallback) => (Source::SafeFallback, Some(fallback.clone()), Some(why)),
                None => (Source::Nowhere, None, Some(why)),
            },
        };
        let skipped = match source {
            Source::Requested | Source::Cheaper => Vec::new(),
            _ => self.skipped(&legs),
        };
        let ending = Ending {
            source,
            error,
            run_status: attempts.brakes.status,
            skipped,
            is_redacted: false,
        };
        attempts.recording.end(ending, output).await
    }

    /// All that may refuse the first attempt.
    async fn prepare(
        &self,
        prompt: &str,
        deadline: Instant,
    ) -> Result<(Brakes<'_>, Vec<&Leg>, Option<MeteredCall>)> {
        let (mut brakes, legs) = self.open_legs().await?;
        let size = PromptSize::of([&self.retries().system_prompt(&self.schema.schema), prompt]);
        let hold = brakes.hold(self.first_model(&legs), size, deadline).await?;
        // An item of a batch may have waited long for its turn.
        self.engine.refuse_after_wait(self.caller)?;
        Ok((brakes, legs, hold))
    }

    fn first_model<'a>(&'a self, legs: &[&'a Leg]) -> &'a Model {
        legs.first().map_or(&self.request.model, |leg| &leg.model)
    }

    fn retries(&self) -> Retries {
        Retries::new(self.request.attempts, self.request.temperature)
    }
}

impl Attempts<'_> {
    async fn with_each(&mut self, legs: &[&Leg]) -> Result<(Source, Json), Stop> {
        for leg in legs {
            if let Some(value) = self.with(leg).await? {
                return Ok((leg.source, value));
            }
        }
        Err(Stop(std::mem::take(&mut self.problem)))
    }

    async fn with(&mut self, leg: &Leg) -> Result<Option<Json>, Stop> {
        let mut retries = self.plan.retries();
        loop {
            let outcome = match self.attempt(leg, &retries).await? {
                Ok(value) => return Ok(Some(value)),
                Err(outcome) => outcome,
            };
            self.problem = format!("{}: {}", leg.model, outcome.problem().unwrap_or_default());
            let wait = retries.after(&outcome, fastrand::f64());
            match wait.filter(|wait| Instant::now() + *wait < self.deadline) {
                None => return Ok(None),
                Some(wait) if wait.is_zero() => {}
                Some(wait) => {
                    self.recording.write();
                    tokio::select! { () = sleep(wait) => {}, () = self.plan.engine.stopping() => {} }
                }
            }
        }
    }

    /// Holds budget for an attempt, and puts it on record.
    async fn begin(
        &mut self,
        model: &Model,
        size: PromptSize,
    ) -> Result<Option<MeteredCall>, Stop> {
        if std::mem::take(&mut self.is_first) {
            return Ok(self.first_hold.take());
        }
        if Instant::now() >= self.deadline {
            return Err(Stop(format!("the deadline passed; last, {}", self.problem)));
        }
        if !self.plan.engine.is_ready() {
            return Err(Stop(format!("the server is shutting down; last, {}", self.problem)));
        }
        let hold = self.brakes.hold(model, size, self.deadline).await?;
        self.recording.ask(model.clone()).await?;
        Ok(hold)
    }

    async fn attempt(
        &mut self,
        leg: &Leg,
        retries: &Retries,
    ) -> Result<Result<Json, AttemptEnd>, Stop> {
        let Plan { engine, schema, max_tokens, provider_timeout, .. } = self.plan;
        let system = retries.system_prompt(&schema.schema);
        let mut hold = self.begin(&leg.model, PromptSize::of([&system, &self.prompt])).await?;
        let lowered = hold.as_ref().and_then(|hold| hold.max_output_tokens()?.try_into().ok());
        hold.iter_mut().for_each(MeteredCall::mark_sent);
        let asked_at = Instant::now();
        let ask = Ask {
            model: &leg.model.name,
            schema,
            system: &system,
            prompt: &self.prompt,
            temperature: retries.temperature(),
            max_tokens: lowered.unwrap_or(*max_tokens),
        };
        let timeout = self.deadline.saturating_duration_since(asked_at).min(*provider_timeout);
        let Reply { text, problem, usage, temperature } = leg.provider.ask(ask, timeout).await;
        let latency_ms = asked_at.elapsed().as_millis() as u64;
        let judged = match problem {
            Some(problem) => Err(problem),
            None => {
                let judged = engine.judge(schema, text.as_deref().unwrap_or_default()).await;
                let unchecked = |error| Err(vec![format!("/ could not be checked: {error}")]);
                judged.unwrap_or_else(unchecked).map_err(AttemptEnd::Invalid)
            }
        };
        let (usage, cost, stated) = match usage {
            Some(Used { bill, stated }) => {
                (Some(bill.usage()), self.plan.cost(&leg.model, bill).await, stated)
            }
            None => (None, None, None),
        };
        let outcome = judged.as_ref().err().cloned().unwrap_or(AttemptEnd::Valid);
        let result = AttemptResult { outcome, text, temperature, usage, cost, latency_ms };
        self.recording.answered(result.clone());
        if let Some(hold) = hold {
            self.recording.write();
            self.brakes.settle(hold, self.recording.id(), &leg.model, &result, stated).await?;
        }
        Ok(judged)
    }
}
