//! Which models an extraction may ask, and in what order.

use std::sync::Arc;
use std::time::Duration;

use super::Extractor;
use super::brakes::Brakes;
use crate::domain::Error;
use crate::domain::access::{Drive, May};
use crate::domain::extraction::{CompiledSchema, Model, Source};
use crate::domain::id::RunId;
use crate::domain::usage::Usage;
use crate::engine::{Engine, Result};
use crate::outbound::providers::Provider;

/// Models are ranked by what they charge for this.
const TYPICAL_CALL: Usage = Usage { input: 3000, cached_input: 0, cache_write: 0, output: 1000 };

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
}

/// One model's turn.
pub(super) struct Leg {
    pub provider: Arc<Provider>,
    pub model: Model,
    /// What valid output from it counts as.
    pub source: Source,
}

impl Leg {
    fn default_of(provider: &Arc<Provider>, source: Source) -> Option<Self> {
        let model =
            Model { provider: provider.name.clone(), name: provider.default_model.clone()? };
        Some(Self { provider: provider.clone(), model, source })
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

        let price = |model: &Model| engine.prices().cost(&model.name, TYPICAL_CALL);
        let mut legs = Vec::new();
        if request.cheapest_first
            && let Some(ceiling) = price(&request.model)
        {
            let open = providers.open_to(caller.project);
            legs.extend(open.filter_map(|provider| Leg::default_of(provider, Source::Cheaper)));
            legs.retain(|leg| price(&leg.model).is_some_and(|price| price < ceiling));
            legs.sort_by_key(|leg| price(&leg.model));
        }
        legs.push(Leg { provider, model: request.model.clone(), source: Source::Requested });
        for name in &schema.schema.fallback_providers {
            let open = providers.named(name).ok().filter(|p| p.admit(caller.project).is_ok());
            let leg = open.and_then(|provider| Leg::default_of(provider, Source::FallbackProvider));
            let leg = leg.filter(|leg| legs.iter().all(|earlier| earlier.model != leg.model));
            legs.extend(leg);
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
        })
    }

    /// Refuses if the run has stopped. Under a cap in dollars no model may go unpriced, so the
    /// requested one is refused and any other is passed over.
    pub async fn open_legs(&self) -> Result<(Brakes<'_>, Vec<&Leg>)> {
        let brakes = Brakes::of(self).await?;
        let is_open = |model: &Model| {
            !brakes.caps_dollars() || self.engine.prices().cost(&model.name, TYPICAL_CALL).is_some()
        };
        if !is_open(&self.request.model) {
            return Err(Error::Unpriced(self.request.model.name.clone()).into());
        }
        let legs = self.legs.iter().filter(|leg| is_open(&leg.model)).collect();
        Ok((brakes, legs))
    }
}
