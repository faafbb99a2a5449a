//! Newer `genai-prices` data, as an admin loads it from a file.

use std::sync::{Arc, OnceLock};

use genai_prices::Calculator;
use serde_json::Value;

use super::data::exact;
use super::tariff::Dearest;

const MAX_DATA_BYTES: usize = 4 << 20;
// The published data has about 120 patterns, of under 150 bytes each.
const MAX_PATTERNS: usize = 512;
const MAX_PATTERN_BYTES: usize = 512;
const MAX_COMPILED_BYTES: usize = 32 << 20;

/// It is decoded when a price is first needed from it.
#[derive(Debug)]
pub struct PriceData {
    text: Arc<str>,
    decoded: OnceLock<(Calculator, Dearest)>,
}

impl PriceData {
    /// Decodes it, and gives how many models it has. The error says what is wrong with it.
    pub fn check(text: Arc<str>) -> Result<(Self, usize), String> {
        if text.len() > MAX_DATA_BYTES {
            return Err(format!("price data may have at most {MAX_DATA_BYTES} bytes"));
        }
        let decoded = decode(&text)?;
        match decoded.0.providers().map(|provider| provider.models().count()).sum() {
            0 => Err("this price data has no models".into()),
            models => Ok((Self { text, decoded: decoded.into() }, models)),
        }
    }

    /// For text that has passed `check`.
    pub fn stored(text: Arc<str>) -> Self {
        Self { text, decoded: OnceLock::new() }
    }

    pub(super) fn calculator(&self) -> &Calculator {
        &self.decoded().0
    }

    pub(super) fn dearest(&self) -> Dearest {
        self.decoded().1
    }

    /// Should a later version refuse it, the data that is built into that version takes its place.
    fn decoded(&self) -> &(Calculator, Dearest) {
        let empty = |_| decode("[]").expect("data may be empty");
        self.decoded.get_or_init(|| decode(&self.text).unwrap_or_else(empty))
    }
}

fn decode(text: &str) -> Result<(Calculator, Dearest), String> {
    let not_data =
        |cause: &dyn std::fmt::Display| format!("this is not genai-prices data: {cause}");
    let mut survey = Survey::default();
    survey.visit("", &serde_json::from_str(text).map_err(|error| not_data(&error))?)?;
    Ok((Calculator::from_json(text).map_err(|error| not_data(&error))?, survey.dearest))
}

/// What the crate neither shows nor bounds: the highest rates, and the size of the patterns.
#[derive(Default)]
struct Survey {
    dearest: Dearest,
    patterns: usize,
    compiled_bytes: usize,
}

impl Survey {
    /// `name` is that of the member that holds the value, or of the rate that it is a tier of.
    fn visit(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let rate = match name {
            "input_mtok" => Some(&mut self.dearest.input),
            "output_mtok" => Some(&mut self.dearest.output),
            _ => None,
        };
        match (value, rate) {
            (Value::Number(number), Some(rate)) => {
                *rate = number.as_f64().and_then(exact).unwrap_or_default().max(*rate);
            }
            (Value::String(pattern), _) if matches!(name, "regex" | "api_pattern") => {
                self.weigh(pattern)?;
            }
            (Value::Array(all), _) => all.iter().try_for_each(|one| self.visit(name, one))?,
            (Value::Object(members), _) => {
                for (key, value) in members {
                    let is_tier = matches!(&**key, "base" | "tiers" | "price");
                    self.visit(if is_tier { name } else { key }, value)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn weigh(&mut self, pattern: &str) -> Result<(), String> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS || pattern.len() > MAX_PATTERN_BYTES {
            let limit = format!("{MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes");
            return Err(format!("price data may have at most {limit}"));
        }
        // As plain groups, look-arounds compile to about the same size, which can be measured.
        let plain = ["(?!", "(?=", "(?<!", "(?<="]
            .into_iter()
            .fold(pattern.to_owned(), |pattern, look| pattern.replace(look, "(?:"));
        let compiled = regex_automata::meta::Regex::new(&plain)
            .map_err(|error| format!("the pattern `{pattern}` cannot be used: {error}"))?;
        self.compiled_bytes += compiled.memory_usage();
        match self.compiled_bytes > MAX_COMPILED_BYTES {
            true => Err(format!("the data's patterns are too large in sum, from `{pattern}` on")),
            false => Ok(()),
        }
    }
}
