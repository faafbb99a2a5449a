//! Rates from the `genai-prices` data.
//!
//! That crate prices a call in floats and does not show its rates. So each rate is found by pricing
//! a call that has only that part, once, and calls are then priced exactly.

use std::time::{Duration, UNIX_EPOCH};

use genai_prices::{Calculator, PriceCalculation, PriceRequest, Usage, UsageKey};

use super::names::{is_fine_tuned, unversioned};
use super::tariff::{Card, Fees, Rates};
use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::domain::usage::Part;

const MILLION: f64 = 1e6;
/// Longer than any prompt at which a rate changes.
const LONGEST_PROMPT: u64 = 1 << 26;
const MAX_PROMPT_TIERS: usize = 8;

const FEES: [(&str, &str); 5] = [
    ("web_search", "web_searches"),
    ("file_search", "storage_searches"),
    ("x_search", "social_searches"),
    ("code_execution", "code_executions"),
    ("search_units", "rerank_searches"),
];

/// The data's counts that a part is in, besides all input or all output.
fn counted_in(part: Part) -> &'static [&'static str] {
    match part {
        Part::Input | Part::Output | Part::CacheWrite12h => &[],
        Part::InputAudio => &["input_audio_tokens"],
        Part::InputImage => &["input_image_tokens"],
        Part::InputVideo => &["input_video_tokens"],
        Part::CacheRead => &["cache_read_tokens"],
        Part::CacheReadAudio => {
            &["cache_read_tokens", "input_audio_tokens", "cache_audio_read_tokens"]
        }
        Part::CacheReadImage => {
            &["cache_read_tokens", "input_image_tokens", "cache_image_read_tokens"]
        }
        Part::CacheWrite => &["cache_write_tokens"],
        Part::CacheWrite1h => &["cache_write_tokens", "cache_write_1h_tokens"],
        Part::OutputAudio => &["output_audio_tokens"],
        Part::OutputImage => &["output_image_tokens"],
        Part::OutputVideo => &["output_video_tokens"],
        Part::Reasoning => &["output_reasoning_tokens"],
        Part::Citation => &["output_citation_tokens"],
        Part::AudioSeconds => &["audio_seconds", "input_audio_seconds"],
    }
}

/// Fourteen digits leave out a float's rounding, and keep all that was written in the data.
pub(super) fn exact(dollars: f64) -> Option<Money> {
    Money::parse(&format!("{dollars:.13e}"))
}

/// A model as the data lists it at one time.
pub(super) struct Listing<'a> {
    data: &'a Calculator,
    name: &'a str,
    since_epoch: Duration,
    pub provider: String,
    pub id: String,
    pub per_request: Money,
}

impl<'a> Listing<'a> {
    /// With no provider, the data chooses one by the name.
    pub fn find(
        data: &'a Calculator,
        provider: Option<&str>,
        name: &'a str,
        at: Timestamp,
    ) -> Option<Self> {
        let (nothing, since_epoch) = (Usage::new(), Duration::from_millis(at.millis()));
        let mut request =
            PriceRequest::new(name, &nothing).with_timestamp(UNIX_EPOCH + since_epoch);
        request.provider_id = provider;
        // A warning means that the data has a kind of price that this version cannot apply.
        let found = data.calculate(&request).ok().filter(|found| found.warnings.is_empty())?;
        let per_request = exact(found.total_price)?;
        let listing = Self {
            data,
            name,
            since_epoch,
            provider: found.provider_id,
            id: found.model_id,
            per_request,
        };
        listing.is_its_own().then_some(listing)
    }

    /// The data takes many models by how their names start, so a new and dearer one would get the
    /// price of an old one. What follows the start that it knows may only be a date or a version.
    fn is_its_own(&self) -> bool {
        if is_fine_tuned(self.name) {
            return is_fine_tuned(&self.id);
        }
        let nothing = Usage::new();
        let takes_any_ending = |start: &str| {
            let name = format!("{start}?");
            let request = PriceRequest::new(&name, &nothing).with_provider_id(&self.provider);
            self.data.calculate(&request).is_ok_and(|found| found.model_id == self.id)
        };
        // Claude's fast mode is priced as a speed.
        let name = self.name.strip_suffix("-fast").filter(|_| self.provider == "anthropic");
        let name = unversioned(name.unwrap_or(self.name));
        let shorter = name.char_indices().next_back().map_or("", |(last, _)| &name[..last]);
        name.ends_with(unversioned(&self.id.to_lowercase())) || !takes_any_ending(shorter)
    }

    /// `None` if the data has no rates for tokens or seconds, unless the model is a free one. For a
    /// tier that the data does not know, this is the standard card.
    pub fn card(&self, tier: Option<&str>) -> Option<Card> {
        let mut card = vec![(0, self.rates(1, tier)?)];
        let plain_rates =
            |input| [Part::Input, Part::Output].map(|part| self.rate(part, input, tier));
        let (mut shortest, longest) = (1, plain_rates(LONGEST_PROMPT));
        while card.len() < MAX_PROMPT_TIERS {
            let present = plain_rates(shortest);
            if present == longest {
                break;
            }
            let (mut same, mut other) = (shortest, LONGEST_PROMPT);
            while other - same > 1 {
                let middle = same.midpoint(other);
                *if plain_rates(middle) == present { &mut same } else { &mut other } = middle;
            }
            card.push((same, self.rates(other, tier)?));
            shortest = other;
        }
        let is_moderation =
            ["omni-moderation", "text-moderation"].iter().any(|start| self.name.starts_with(start));
        match card[0].1 == Rates::default() && self.per_request == Money::default() {
            true if self.id.contains("free") || is_moderation => {
                Some(Card::flat(Money::default(), Money::default()))
            }
            true => None,
            false => Some(Card(card)),
        }
    }

    /// The data prices a tool that it has no fee for at nothing, so those are left out.
    pub fn fees(&self) -> Fees {
        let fee = |(tool, count): (&str, &'static str)| {
            let uses = Usage::from([(UsageKey::from_static(count), MILLION)]);
            let dollars = self.price(&uses, None)?.total_price;
            let all = dollars - self.price(&Usage::new(), None)?.total_price;
            (all > 0.0).then_some((tool.into(), exact(all / MILLION)?))
        };
        FEES.into_iter().filter_map(fee).collect()
    }

    fn rates(&self, input: u64, tier: Option<&str>) -> Option<Rates> {
        let mut rates = Rates::default();
        for part in Part::ALL.into_iter().filter(|part| *part != Part::CacheWrite12h) {
            let rate = self.rate(part, input, tier)?;
            // The data prices what it has no rate for at nothing. Only a cache is ever free.
            let is_cache = matches!(part, Part::CacheRead | Part::CacheWrite);
            let is_rate = rate > Money::default() || (is_cache && rates[Part::Input].is_some());
            rates[part] = is_rate.then_some(rate);
        }
        if rates[Part::CacheWrite1h] == rates[Part::CacheWrite] {
            rates[Part::CacheWrite1h] = None;
        }
        // The data gives the rate of text for what it has no rate for, though audio and images
        // can cost many times that. That is right only for Gemini's input, and where no text comes out.
        for (part, text, is_right) in [
            (Part::InputAudio, Part::Input, self.provider == "google"),
            (Part::OutputAudio, Part::Output, self.id.contains("tts")),
            (Part::OutputImage, Part::Output, self.id.starts_with("gpt-image")),
            (Part::OutputVideo, Part::Output, false),
        ] {
            rates[part] = rates[part].filter(|rate| is_right || Some(*rate) != rates[text]);
        }
        rates[Part::CacheReadAudio] = rates[Part::InputAudio].and(rates[Part::CacheReadAudio]);
        Some(rates)
    }

    /// Per million, in a call with this much input.
    fn rate(&self, part: Part, input: u64, tier: Option<&str>) -> Option<Money> {
        let is_input = (part as usize) < Part::Output as usize;
        let count = if is_input { input as f64 } else { MILLION };
        let mut usage = Usage::from([(UsageKey::INPUT_TOKENS, input as f64)]);
        for key in counted_in(part) {
            usage.insert(UsageKey::from_static(key), count);
        }
        if part == Part::AudioSeconds {
            usage.remove(UsageKey::INPUT_TOKENS);
            let nothing = self.price(&Usage::new(), tier)?.total_price;
            return exact(self.price(&usage, tier)?.total_price - nothing);
        }
        if is_input {
            return exact(self.price(&usage, tier)?.input_price * MILLION / count);
        }
        usage.insert(UsageKey::OUTPUT_TOKENS, count);
        exact(self.price(&usage, tier)?.output_price)
    }

    fn price(&self, usage: &Usage, tier: Option<&str>) -> Option<PriceCalculation> {
        let mut request = PriceRequest::new(self.name, usage)
            .with_provider_id(&self.provider)
            .with_timestamp(UNIX_EPOCH + self.since_epoch);
        let context = |tier| (if tier == "batch" { "processing" } else { "service_tier" }, tier);
        request.price_context.extend(tier.map(context));
        self.data.calculate(&request).ok()
    }
}
