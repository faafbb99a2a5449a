//! A price as a person writes it.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::tariff::{Card, Fees, Rates, with_media_as_text};
use crate::domain::money::Money;
use crate::domain::usage::{Part, Service, tool_name};

/// Of a price's tiers, and of its fees.
const MAX_NAMES: usize = 32;

/// One with no rates adds tiers and fees to the price that the model already has.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Price {
    pub(super) card: Option<Card>,
    /// What a tier, speed or region multiplies the rates by.
    pub(super) tiers: BTreeMap<String, Money>,
    pub(super) fees: Fees,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a price, such as { input = 2, output = 8 }")]
struct Written {
    input: Option<Amount>,
    cached_input: Option<Amount>,
    cache_write: Option<Amount>,
    cache_write_1h: Option<Amount>,
    input_audio: Option<Amount>,
    input_image: Option<Amount>,
    output: Option<Amount>,
    output_audio: Option<Amount>,
    output_image: Option<Amount>,
    long_prompt: Option<Box<Written>>,
    above: Option<u64>,
    #[serde(default)]
    tiers: BTreeMap<String, Amount>,
    #[serde(default)]
    fees: BTreeMap<String, Amount>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Amount(pub Money);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a price must be a number, such as 2.5")]
        enum Given {
            Number(f64),
            Text(String),
        }
        let text = match Given::deserialize(input)? {
            // A float prints as the shortest decimal that reads back as it: the one that was typed.
            Given::Number(number) => number.to_string(),
            Given::Text(text) => text,
        };
        Money::parse(text.trim()).map(Self).ok_or_else(|| {
            D::Error::custom(format!(
                "a price must be 0 or more dollars, such as 2.5, not `{text}`"
            ))
        })
    }
}

impl Written {
    fn rates(&self) -> Result<Rates, String> {
        let mut rates = Rates::default();
        for (part, amount) in [
            (Part::Input, self.input),
            (Part::CacheRead, self.cached_input),
            (Part::CacheWrite, self.cache_write),
            (Part::CacheWrite1h, self.cache_write_1h),
            (Part::InputAudio, self.input_audio),
            (Part::InputImage, self.input_image),
            (Part::Output, self.output),
            (Part::OutputAudio, self.output_audio),
            (Part::OutputImage, self.output_image),
        ] {
            rates[part] = amount.map(|amount| amount.0);
        }
        let only_adds = rates == Rates::default() && self.long_prompt.is_none() && self.adds();
        match (self.input, self.output) {
            (None, _) if !only_adds => Err("missing field `input`".into()),
            (_, None) if !only_adds => Err("missing field `output`".into()),
            _ => Ok(with_media_as_text(rates)),
        }
    }

    fn adds(&self) -> bool {
        !self.tiers.is_empty() || !self.fees.is_empty()
    }
}

impl TryFrom<Written> for Price {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let mut card = Card(vec![(0, written.rates()?)]);
        if written.above.is_some() {
            return Err("`above` goes inside `long_prompt`".into());
        }
        if let Some(long) = &written.long_prompt {
            if long.adds() || long.long_prompt.is_some() {
                return Err("`long_prompt` takes only `above` and rates".into());
            }
            card.0
                .push((long.above.ok_or("`long_prompt` needs `above`, in tokens")?, long.rates()?));
        }
        if written.tiers.len().max(written.fees.len()) > MAX_NAMES {
            return Err(format!("a price has at most {MAX_NAMES} tiers and {MAX_NAMES} fees"));
        }
        let tier = |(name, factor): (&String, &Amount)| match Service::name(name) {
            Some(name) => Ok((name, factor.0)),
            None => {
                Err(format!("`{name}` is the standard tier, whose rates are `input` and `output`"))
            }
        };
        Ok(Self {
            card: written.input.map(|_| card),
            tiers: written.tiers.iter().map(tier).collect::<Result<_, _>>()?,
            fees: written.fees.iter().map(|(name, fee)| (tool_name(name), fee.0)).collect(),
        })
    }
}
