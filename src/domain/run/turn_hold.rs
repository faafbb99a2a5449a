//! Sizing a call that the gateway passes on, whose limit is lowered only once it has waited.

use std::sync::Arc;

use crate::domain::budget::Spend;
use crate::domain::llm::{Kind, Request};
use crate::domain::money::Money;
use crate::domain::output_limits::OutputLimits;
use crate::domain::prices::Tariff;

/// No limit is lowered further to fit under a cap.
const LEAST_OUTPUT: u64 = 4_096;

/// All that the worst case of such a call depends on, besides its input and its choices.
#[derive(Clone, Debug)]
pub struct TurnSizing {
    /// Its own and each fallback, all of which may be billed.
    pub(super) models: Vec<String>,
    pub tariffs: Vec<Arc<Tariff>>,
    /// Each model's in the service that the account may default to, if the request names none.
    default_tariffs: Vec<Arc<Tariff>>,
    /// How often the provider may run the model.
    pub passes: u64,
    /// Billed as output beyond the limit.
    pub extra_output: u64,
    /// The most that each choice writes if no cap is in the way.
    pub wanted: u64,
    /// The limit that must be sent for that.
    pub limit: Option<u64>,
    /// The range that the limit may be lowered to.
    pub(super) highest: u64,
    pub(super) least: u64,
}

impl TurnSizing {
    /// `most` is the agent's `max_output_tokens`, and whether it has set that.
    pub fn new(
        request: &Request,
        [tariffs, default_tariffs]: [Vec<Arc<Tariff>>; 2],
        (most, is_set): (u64, bool),
        provider_takes_limit: bool,
    ) -> Self {
        // Whoever sets a limit for an agent knows its models better than we do.
        let unknown = OutputLimits::unknown(is_set.then_some(most));
        let known = Vec::from_iter(request.models.iter().map(|own| OutputLimits::known(own)));
        let all = || known.iter().map(|own| own.unwrap_or(unknown));
        let longest = all().map(|own| own.longest).max().unwrap_or_default();
        let shortest = all().map(|own| own.longest).min().unwrap_or_default();
        let accepted = all().map(|own| own.accepted).min().unwrap_or_default();
        let (wanted, limit, highest) = match request.output_limit {
            _ if request.kind == Kind::Embed => (0, None, None),
            _ if !request.takes_limit || !provider_takes_limit => (longest, None, None),
            Some(own) if own <= most => (own, None, Some(shortest)),
            Some(_) => (most.min(shortest), Some(most.min(shortest)), Some(shortest)),
            None if longest <= most && !known.contains(&None) => (longest, None, Some(accepted)),
            None => (most.min(accepted), Some(most.min(accepted)), Some(accepted)),
        };
        let (highest, least) = match highest.map(|highest| highest.min(wanted)) {
            Some(highest) => (highest, highest.min(LEAST_OUTPUT)),
            None => (wanted, wanted),
        };
        let Request { passes, extra_output, .. } = *request;
        Self {
            models: request.models.clone(),
            tariffs,
            default_tariffs,
            passes,
            extra_output,
            wanted,
            limit,
            highest,
            least,
        }
    }

    pub fn runs_once(&self) -> bool {
        self.passes == 1 && self.tariffs.len() == 1
    }

    /// `output` is for all its choices.
    pub fn worst_case(&self, input: u64, output: u64) -> Spend {
        let output = output.saturating_add(self.extra_output);
        let of_model = |(at, asked): (usize, &Arc<Tariff>)| {
            // A service that has no price for a model is taken not to offer it.
            let default = self.default_tariffs.get(at).filter(|own| own.is_known());
            let by_default = default.map(|own| own.worst_case(input, output));
            asked.worst_case(input, output).max(by_default.unwrap_or_default())
        };
        let passes = (0..self.passes).flat_map(|_| self.tariffs.iter().enumerate());
        let usd = passes.clone().map(of_model).fold(Money::default(), Money::plus);
        let tokens = input.saturating_add(output).saturating_mul(passes.count() as u64);
        Spend { steps: 1, tokens, usd }
    }
}
