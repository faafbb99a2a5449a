//! What one call to the provider is held at, and what it is charged.

use std::time::Duration;

use serde_json::{Value, json};

use crate::domain::budget::Cost;
use crate::domain::conversation::GatewaySettings;
use crate::domain::id::ProjectId;
use crate::domain::json::{Json, shorten};
use crate::domain::llm::{Call, Exchange, Failure, Request};
use crate::domain::output_limits::context_window;
use crate::domain::run::{LlmCall, TurnSizing};
use crate::domain::sensitive::{ContentKind, mask, mask_text};
use crate::domain::step::{Billing, Report};
use crate::engine::{Engine, MeteredCall, Result};
use crate::http::fields::LONGEST_NAME;
use crate::outbound::providers::Provider;

/// After this its hold shows as presumed spend, though the call may go on.
const LONGEST_CALL: Duration = Duration::from_hours(2);
const LARGEST_ARGUMENTS_SHOWN: usize = 4 << 10;
/// Providers give these before the model has run, but may do so as an event of a stream.
const REFUSALS: [&str; 5] = [
    "context_length_exceeded",
    "insufficient_quota",
    "rate_limit_exceeded",
    "rate_limit_error",
    "usage_not_included",
];

/// The same for each try of one request.
pub(super) struct Charging {
    project: ProjectId,
    /// Less its input.
    call: LlmCall,
    sizing: TurnSizing,
    context_window: u64,
}

/// What a provider has said and counted in one try.
#[derive(Default)]
pub(super) struct Answered {
    /// Its text, or with calls an object that has both.
    pub output: Option<Json>,
    pub usage: Option<Json>,
    /// Whether that usage is all that there will be.
    pub is_final: bool,
    pub error: Option<String>,
    pub took: Duration,
    /// The provider began a stream, and then refused the call in it.
    pub is_refusal: bool,
}

impl Answered {
    pub fn new(
        exchange: &Exchange,
        calls: &[Call],
        provider: &Provider,
        failure: Option<&Failure>,
        is_final: bool,
        took: Duration,
    ) -> Self {
        let output = output_of(exchange.text(), calls)
            .and_then(|output| Json::parse(&provider.without_key(output)).ok());
        let (usage, error) =
            (exchange.usage(), failure.map(|own| provider.without_key(own.message.clone())));
        let is_refusal = failure.is_some_and(|own| REFUSALS.contains(&&*own.code))
            && output.is_none()
            && !exchange.bill().is_counted();
        Self { output, usage, is_final, error, took, is_refusal }
    }
}

/// A call gets a step of its own only when its result comes back, which it may never do. So the
/// turn's step shows the calls too, without what a rule might keep out of the trace.
fn output_of(text: &str, calls: &[Call]) -> Option<String> {
    let text = Some(text).filter(|text| !text.is_empty());
    if calls.is_empty() {
        return text.map(|text| Value::from(text).to_string());
    }
    let shown = |Call { name, arguments, flaw, .. }: &Call| {
        let name = Value::from(mask_text(&ContentKind::ALL, &shorten(name, LONGEST_NAME)));
        if flaw.is_some() || arguments.text().len() > LARGEST_ARGUMENTS_SHOWN {
            return format!(r#"{{"name":{name}}}"#);
        }
        format!(r#"{{"name":{name},"arguments":{}}}"#, mask(&ContentKind::ALL, arguments).text())
    };
    let (text, calls) = (Value::from(text), Vec::from_iter(calls.iter().map(shown)).join(","));
    Some(format!(r#"{{"content":{text},"tool_calls":[{calls}]}}"#))
}

impl Charging {
    pub async fn new(
        engine: &Engine,
        project: ProjectId,
        provider: &Provider,
        request: &Request,
        settings: &GatewaySettings,
    ) -> Result<Self> {
        let (models, name) = (request.models.clone(), provider.name.clone());
        let services = [Some(request.service.clone()), request.dearest_default.clone()];
        let tariffs = engine.with_prices(project, 0, move |pricer| {
            services.each_ref().map(|service| {
                let of = |model: &String| Some(pricer.tariff_of(model, &name, service.as_ref()?));
                Vec::from_iter(models.iter().filter_map(of))
            })
        });
        let most = (settings.max_output_tokens(), settings.max_output_tokens.is_some());
        let sizing = TurnSizing::new(request, tariffs.await?, most, provider.takes_output_limit);
        let call = LlmCall {
            model: request.models.first().cloned().unwrap_or_default(),
            provider: Some(provider.name.clone()),
            service_tier: request.service.tier.clone(),
            choices: request.choices,
            ttl: Some(LONGEST_CALL),
            ..LlmCall::default()
        };
        let context_window = request.models.iter().map(|model| context_window(model)).max();
        Ok(Self { project, call, sizing, context_window: context_window.unwrap_or_default() })
    }

    /// The next try, and the step that it leaves if the server stops meanwhile.
    pub fn next_call(&self, exchange: &Exchange) -> (LlmCall, Report) {
        let whole_window = || self.context_window.max(exchange.request().bytes() as u64);
        let input_tokens = exchange.input_bound().unwrap_or_else(whole_window);
        let turn = Some(Box::new(self.sizing.clone()));
        let error = Some(json!("the server stopped before this turn finished").into());
        let interrupted = estimate(Report { error, ..self.step() }, Cost::default());
        (LlmCall { input_tokens, turn, ..self.call.clone() }, interrupted)
    }

    /// The limit to send, if the request's own will not do.
    pub fn limit(&self, held: &MeteredCall) -> Option<u64> {
        held.max_output_tokens().or(self.sizing.limit)
    }

    fn step(&self) -> Report {
        let LlmCall { model, provider, service_tier, .. } = self.call.clone();
        let billing = Billing { model: Some(model), provider, service_tier, ..Billing::default() };
        Report { billing: Some(Box::new(billing)), ..Report::default() }
    }

    /// The try's step: at its true usage, or else at all that it could have used.
    pub async fn step_of(&self, engine: &Engine, held: &MeteredCall, answered: Answered) -> Report {
        let Answered { output, usage, is_final, error, took, .. } = answered;
        let mut report = Report {
            output,
            error: error.map(|error| json!(error).into()),
            latency_ms: Some(took.as_micros() as f64 / 1e3),
            ..self.step()
        };
        let Some(billing) = report.billing.as_mut().filter(|_| usage.is_some()) else {
            return estimate(report, held.held());
        };
        (billing.usage, billing.reservation) = (usage, Some(held.id()));
        // The money is spent, so the step is logged even if it cannot be priced now.
        let priced = engine.priced(self.project, report.clone()).await.ok();
        let is_counted = |own: &Report| own.tokens > 0 && !own.is_unmeasured();
        match priced.filter(is_counted) {
            Some(priced) if is_final => priced,
            // The provider has counted the input, and may have gone on writing up to the limit.
            Some(priced) if !priced.is_unpriced() && self.sizing.runs_once() => {
                let output = self
                    .limit(held)
                    .unwrap_or(self.sizing.wanted)
                    .saturating_mul(self.call.choices);
                let worst = |output| self.sizing.worst_case(priced.tokens, output).cost();
                let most = priced.spend().cost().plus(worst(output).minus(worst(0)));
                let (so_far, held) = (priced.spend().cost(), held.held());
                let tokens = most.tokens.min(held.tokens).max(so_far.tokens);
                estimate(report, Cost { tokens, usd: most.usd.min(held.usd).max(so_far.usd) })
            }
            _ => estimate(report, held.held()),
        }
    }
}

fn estimate(mut report: Report, Cost { tokens, usd }: Cost) -> Report {
    let billing = report.billing.get_or_insert_default();
    (billing.estimated, billing.counted, billing.priced) = (true, true, true);
    Report { tokens, cost: usd, ..report }
}
