//! The rates of one model, served in one way, and the sums that are worked out from them.

use std::collections::BTreeMap;

use crate::domain::money::Money;
use crate::domain::usage::{Part, Pass, PerPart};

/// Dollars per million.
pub(super) type Rates = PerPart<Option<Money>>;

/// Rates by the length of the prompt. Each entry is for a whole call with more input than its
/// number; the first is for all others.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Card(pub Vec<(u64, Rates)>);

/// Dollars for each use of a provider's tool.
pub(super) type Fees = BTreeMap<String, Money>;

#[derive(Clone, Debug, PartialEq)]
pub struct Tariff {
    /// `None` for a model that has no price.
    pub(super) card: Option<Card>,
    /// Whether the card is for the tier, speed and region that were asked for.
    pub(super) fits_service: bool,
    pub(super) per_request: Money,
    pub(super) fees: Fees,
    /// Whether a fee is for the call, however often it used the tool.
    pub(super) fees_once: bool,
    pub(super) dearest: Dearest,
    /// Whether a user has priced a name that no public list has, such as a deployment's.
    pub(super) is_private: bool,
}

/// The highest rates that any model is known to have.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Dearest {
    pub input: Money,
    pub output: Money,
}

/// What a call costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Charge {
    /// For the parts that have a price.
    pub cost: Money,
    /// If some have none: what its tokens would cost besides, at the dearest known rates.
    pub unpriced: Option<Money>,
}

impl Charge {
    /// `None` unless every part has a price.
    pub fn in_full(self) -> Option<Money> {
        self.unpriced.is_none().then_some(self.cost)
    }

    pub(super) fn plus(self, other: Self) -> Self {
        let unpriced = self.unpriced.into_iter().chain(other.unpriced).reduce(Money::plus);
        Self { cost: self.cost.plus(other.cost), unpriced }
    }
}

impl Dearest {
    pub fn cost(self, input: u64, output: u64) -> Money {
        self.input.per_million(input).plus(self.output.per_million(output))
    }

    pub fn max(self, other: Self) -> Self {
        Self { input: self.input.max(other.input), output: self.output.max(other.output) }
    }
}

impl Card {
    pub fn flat(input: Money, output: Money) -> Self {
        let mut rates = Rates::default();
        (rates[Part::Input], rates[Part::Output]) = (Some(input), Some(output));
        Self(vec![(0, with_media_as_text(rates))])
    }

    /// Those that a prompt of up to this length can have, the last being its own.
    fn up_to(&self, input: u64) -> impl Iterator<Item = &Rates> {
        let longer = self.0[1..].iter().take_while(move |(above, _)| input > *above);
        self.0[..1].iter().chain(longer).map(|(_, rates)| rates)
    }

    pub fn times(mut self, factor: Money) -> Self {
        let rates = self.0.iter_mut().flat_map(|(_, rates)| &mut rates.0).flatten();
        rates.for_each(|rate| *rate = rate.times(factor));
        self
    }

    /// How many times `other`'s rates these are, going by their output.
    pub fn ratio_to(&self, other: &Self) -> Option<Money> {
        self.0[0].1[Part::Output]?.over(other.0[0].1[Part::Output]?)
    }

    /// The most that a call of up to this much input pays for a token of text that goes in, and
    /// for any that comes out. Only a model that draws or speaks has rates for that.
    pub fn dearest(&self, input: u64) -> Dearest {
        let most = |parts: &[Part]| {
            let rates = self.up_to(input).flat_map(|rates| parts.iter().map(|part| rates[*part]));
            rates.flatten().max().unwrap_or_default()
        };
        Dearest {
            input: most(&[Part::Input, Part::CacheRead, Part::CacheWrite, Part::CacheWrite1h]),
            output: most(&[
                Part::Output,
                Part::Reasoning,
                Part::OutputAudio,
                Part::OutputImage,
                Part::OutputVideo,
            ]),
        }
    }
}

/// For a price that a person wrote, where audio, images and video cost what text does by default.
pub(super) fn with_media_as_text(mut rates: Rates) -> Rates {
    rates[Part::InputAudio] = rates[Part::InputAudio].or(rates[Part::Input]);
    for part in [Part::OutputAudio, Part::OutputImage, Part::OutputVideo] {
        rates[part] = rates[part].or(rates[Part::Output]);
    }
    rates
}

/// Most parts with no rate of their own have that of their wider kind. Longer lives in the cache
/// cost what they do at Anthropic and OpenAI: twice the input for an hour, and 2.5 times for twelve.
fn rate(rates: &Rates, part: Part) -> Option<Money> {
    let input_in_halves = |halves| {
        let rate_of_life =
            Money::from_units(rates[Part::Input]?.units().saturating_mul(halves) / 2);
        Some(rate_of_life).max(rates[Part::CacheWrite])
    };
    rates[part].or_else(|| match part {
        Part::Input | Part::Output | Part::AudioSeconds => None,
        Part::InputAudio | Part::OutputAudio | Part::OutputImage | Part::OutputVideo => None,
        Part::InputImage | Part::InputVideo => rates[Part::Input],
        Part::CacheRead | Part::CacheWrite => rates[Part::Input],
        Part::CacheReadAudio => {
            rates[Part::InputAudio].map(|own| rates[Part::CacheRead].unwrap_or(own))
        }
        Part::CacheReadImage => rates[Part::CacheRead].or(rate(rates, Part::InputImage)),
        Part::CacheWrite1h => input_in_halves(4),
        Part::CacheWrite12h => input_in_halves(5),
        Part::Reasoning | Part::Citation => rates[Part::Output],
    })
}

impl Tariff {
    /// With one rate for all input and one for all output, in dollars per million tokens.
    pub fn flat(input: Money, output: Money) -> Self {
        let card = Some(Card::flat(input, output));
        Self { card, fits_service: true, ..Self::unknown(Dearest { input, output }) }
    }

    pub(super) fn unknown(dearest: Dearest) -> Self {
        let (per_request, fees, [fits_service, fees_once, is_private]) = Default::default();
        Self { card: None, fits_service, per_request, fees, fees_once, dearest, is_private }
    }

    /// Whether the model has a price in the tier that was asked for.
    pub fn is_known(&self) -> bool {
        self.card.is_some() && self.fits_service
    }

    /// The most that a call within these bounds can cost, without fees for the provider's tools.
    /// It never falls as either bound rises.
    pub fn worst_case(&self, input: u64, output: u64) -> Money {
        let card = self.card.as_ref().filter(|_| self.fits_service);
        let rates = card.map_or(self.dearest, |card| card.dearest(input));
        rates.cost(input, output).plus(self.per_request)
    }

    /// Of text that no cache holds. `None` if the model has no price.
    pub fn plain_cost(&self, input: u64, output: u64) -> Option<Money> {
        let mut pass = Pass::default();
        (pass.counts[Part::Input], pass.counts[Part::Output]) = (input, output);
        self.charge(&pass).plus(self.charge_fees(&[])).in_full()
    }

    /// For each length of prompt: the rates of input, cache reads, cache writes and output.
    pub fn text_rates(&self) -> impl Iterator<Item = (u64, [Option<Money>; 4])> {
        let parts = [Part::Input, Part::CacheRead, Part::CacheWrite, Part::Output];
        let tiers = self.card.iter().filter(|_| self.fits_service).flat_map(|card| &card.0);
        tiers.map(move |(above, rates)| (*above, parts.map(|part| rate(rates, part))))
    }

    pub(super) fn charge(&self, pass: &Pass) -> Charge {
        let usage = pass.usage();
        let rates = self.card.as_ref().and_then(|card| card.up_to(usage.input).last());
        let (mut cost, mut is_priced) = (Money::default(), self.is_known());
        for part in Part::ALL.into_iter().filter(|part| pass.counts[*part] > 0) {
            match rates.and_then(|rates| rate(rates, part)) {
                Some(rate) => cost = cost.plus(rate.per_million(pass.counts[part])),
                // A model that charges for audio by the token may still say how long it was.
                None => is_priced &= part == Part::AudioSeconds && usage.total() > 0,
            }
        }
        let at_most = || self.dearest.cost(usage.input, usage.output).minus(cost);
        Charge { cost, unpriced: (!is_priced).then(at_most) }
    }

    /// For the request itself and for the provider's tools.
    pub(super) fn charge_fees(&self, tools: &[(String, u64)]) -> Charge {
        let request = Charge { cost: self.per_request, unpriced: None };
        tools.iter().fold(request, |sum, (tool, uses)| {
            let uses = if self.fees_once { 1 } else { u128::from(*uses) };
            let cost = self.fees.get(tool).map(|fee| fee.units().saturating_mul(uses));
            let unpriced = cost.is_none().then(Money::default);
            sum.plus(Charge { cost: Money::from_units(cost.unwrap_or_default()), unpriced })
        })
    }
}
