//! Which models an extraction may ask, and in what order.

use std::sync::Arc;
use std::time::Duration;

use super::Extractor;
use super::brakes::Brakes;
use crate::domain::Error;
use crate::domain::access::{Drive, May};
use crate::domain::extraction::{CompiledSchema, Model, SkippedProvider, Source};
use crate::domain::id::RunId;
use crate::domain::money::Money;
use crate::domain::prices::Pricer;
use crate::domain::usage::Bill;
use crate::engine::{Engine, Result};
use crate::outbound::providers::{Provider, Providers};

/// Models are ranked by what they charge for this many tokens.
const TYPICAL_INPUT: u64 = 3000;
const TYPICAL_OUTPUT: u64 = 1000;

/// All of an extraction but its prompt.
#[derive(Clone, Debug)]
pub struct Request {
    /// An id or a slug.
    pub schema: String,
    pub model: Model,
    pub run: Option<RunId>,
    pub user: Option<String>,
    /// With each model.
    pub attempts: u32,
    pub temperature: f64,
    /// These two can only lower the server's limits.
    pub max_tokens: Option<u32>,
    pub deadline: Option<Duration>,
    /// Whether to ask cheaper models first.
    pub cheapest_first: bool,
}

pub(super) struct Plan {
    pub engine: Engine,
    pub caller: May<Drive>,
    pub request: Request,
    pub schema: Arc<CompiledSchema>,
    pub max_tokens: u32,
    pub deadline: Duration,
    pub provider_timeout: Duration,
    legs: Vec<Leg>,
    skipped: Vec<SkippedProvider>,
}

/// One model's turn.
pub(super) struct Leg {
    pub provider: Arc<Provider>,
    pub model: Model,
    /// What valid output from it counts as.
    pub source: Source,
    /// Of a typical call. `None` if the model has no price.
    cost: Option<Money>,
}

impl Leg {
    fn default_of(provider: &Arc<Provider>, source: Source) -> Option<Self> {
        let model =
            Model { provider: provider.name.clone(), name: provider.default_model.clone()? };
        Some(Self { provider: provider.clone(), model, source, cost: None })
    }

    /// Or why the provider cannot be asked.
    fn fallback(providers: &Providers, name: &str, caller: May<Drive>) -> Result<Self, String> {
        let provider = providers.named(name).map_err(|why| why.to_string())?;
        provider.admit(caller.project).map_err(|why| why.to_string())?;
        let leg = Self::default_of(provider, Source::FallbackProvider);
        leg.ok_or_else(|| "config.toml gives it no `model`".into())
    }

    async fn priced(self, engine: &Engine, caller: May<Drive>) -> Result<Self> {
        let Model { name, provider } = &self.model;
        let tariff = engine.tariff(caller.project, name, Some(provider), None).await?;
        Ok(Self { cost: tariff.plain_cost(TYPICAL_INPUT, TYPICAL_OUTPUT), ..self })
    }
}

impl Plan {
    pub async fn new(extractor: &Extractor, caller: May<Drive>, request: Request) -> Result<Self> {
        let Extractor { engine, providers, options, .. } = extractor;
        if caller.agent.is_some() && request.run.is_none() {
            let why = "a key for one agent spends only under that agent's brakes; give `run_id`";
            return Err(Error::Forbidden(why.into()).into());
        }
        let provider = providers.named(&request.model.provider)?.clone();
        let schema = engine.compiled_schema(caller.read(), &request.schema).await?;
        provider.admit(caller.project)?;

        let (model, source) = (request.model.clone(), Source::Requested);
        let requested = Leg { provider, model, source, cost: None }.priced(engine, caller).await?;
        let mut legs = Vec::new();
        if request.cheapest_first {
            for provider in providers.open_to(caller.project) {
                if let Some(leg) = Leg::default_of(provider, Source::Cheaper) {
                    legs.push(leg.priced(engine, caller).await?);
                }
            }
            legs.retain(|leg| leg.cost.is_some() && leg.cost < requested.cost);
            legs.sort_by_key(|leg| leg.cost);
        }
        legs.push(requested);
        let mut skipped = Vec::new();
        for name in &schema.schema.fallback_providers {
            match Leg::fallback(providers, name, caller) {
                Ok(leg) if legs.iter().any(|earlier| earlier.model == leg.model) => {
                    let why = format!("its model `{}` is asked already", leg.model.name);
                    skipped.push(SkippedProvider { name: name.clone(), why });
                }
                Ok(leg) => legs.push(leg.priced(engine, caller).await?),
                Err(why) => skipped.push(SkippedProvider { name: name.clone(), why }),
            }
        }
        Ok(Self {
            engine: engine.clone(),
            caller,
            schema,
            max_tokens: request.max_tokens.unwrap_or(u32::MAX).min(options.max_output_tokens),
            deadline: request.deadline.unwrap_or(Duration::MAX).min(options.deadline),
            provider_timeout: options.provider_timeout,
            request,
            legs,
            skipped,
        })
    }

    /// `None` unless every part of the bill has a price.
    pub async fn cost(&self, model: &Model, bill: Bill) -> Option<Money> {
        let Model { name, provider } = model.clone();
        let charge = move |pricer: &Pricer| pricer.charge(&bill, Some(&name), Some(&provider));
        self.engine.with_prices(self.caller.project, 0, charge).await.ok()?.in_full()
    }

    /// The fallback providers that are not among the `open` legs.
    pub fn skipped(&self, open: &[&Leg]) -> Vec<SkippedProvider> {
        let fallbacks = self.legs.iter().filter(|leg| leg.source == Source::FallbackProvider);
        let closed = fallbacks.filter(|leg| open.iter().all(|own| own.model != leg.model));
        let unpriced = closed.map(|Leg { model, .. }| SkippedProvider {
            name: model.provider.clone(),
            why: format!("its model `{}` has no price, and a cap in dollars applies", model.name),
        });
        self.skipped.iter().cloned().chain(unpriced).collect()
    }

    /// Refuses if the run has stopped. Under a cap in dollars no model may go unpriced, so the
    /// requested one is refused and any other is passed over.
    pub async fn open_legs(&self) -> Result<(Brakes<'_>, Vec<&Leg>)> {
        let brakes = Brakes::of(self).await?;
        let is_open = |leg: &&Leg| !brakes.caps_dollars() || leg.cost.is_some();
        if self.legs.iter().any(|leg| leg.source == Source::Requested && !is_open(&leg)) {
            return Err(Error::Unpriced(self.request.model.name.clone()).into());
        }
        let legs = self.legs.iter().filter(is_open).collect();
        Ok((brakes, legs))
    }
}
