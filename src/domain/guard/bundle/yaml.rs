//! Reading YAML that people wrote, within bounds and with errors that name the line.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
pub use serde_saphyr::Spanned;

use crate::domain::json::Json;

/// Of what aliases expand to, so that a few lines cannot stand for gigabytes.
const MAX_ALIASED_EVENTS: usize = 200_000;
const MAX_SCALAR_BYTES: usize = 8 << 20;

pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_total_scalar_bytes = MAX_SCALAR_BYTES;
    // Many rules that share one anchor are no attack, and the totals bound those that are.
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_EVENTS;
    // The lines around a mistake may hold secrets.
    options.with_snippet = false;
    // An unquoted `!name` would otherwise vanish from its value.
    options.reject_unsupported_tags = true;
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
}

/// `problem`, placed as the parser places its own.
pub fn fault<T>(at: &Spanned<T>, problem: impl Display) -> String {
    format!("{problem} at line {}, column {}", at.defined.line(), at.defined.column())
}

/// A key that may be left out. Unlike with `Option`, one left without a value is not taken for
/// absent: `target:` must not come to mean every target.
pub struct Key<T>(pub Option<Spanned<T>>);

impl<T> Default for Key<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Key<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Spanned::deserialize(input).map(|value| Self(Some(value)))
    }
}

impl<T> Key<T> {
    /// Converts the value if there is one. `convert`'s error completes "`name` …".
    pub fn read<'a, U, E: Display>(
        &'a self,
        name: &str,
        convert: impl FnOnce(&'a T) -> Result<U, E>,
    ) -> Result<Option<U>, String> {
        let Some(given) = &self.0 else { return Ok(None) };
        convert(&given.value).map(Some).map_err(|cure| fault(given, format!("`{name}` {cure}")))
    }
}

/// An unquoted scalar as JSON, by YAML 1.2, where `yes` and `09:30` are text. What its versions
/// read differently is refused.
pub fn plain(text: &str) -> Result<String, String> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Ok("null".into()),
        "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => return Ok(text.to_lowercase()),
        _ => {}
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if let Some(number) = decimal(unsigned) {
        return Ok(if text.starts_with('-') { format!("-{number}") } else { number });
    }
    let is_in = |prefix, radix| {
        let digits = unsigned.strip_prefix(prefix).filter(|digits: &&str| !digits.is_empty());
        digits.is_some_and(|digits| digits.chars().all(|digit| digit.is_digit(radix)))
    };
    let is_padded_or_grouped = unsigned.starts_with(|first: char| first.is_ascii_digit())
        && unsigned.replace('_', "").parse::<f64>().is_ok();
    let is_special = [".inf", ".nan"].iter().any(|name| unsigned.eq_ignore_ascii_case(name));
    match is_padded_or_grouped || is_special || is_in("0x", 16) || is_in("0o", 8) {
        true => Err(format!("`{text}` is ambiguous; quote it, or write a plain decimal number")),
        false => Ok(serde_json::Value::from(text).to_string()),
    }
}

/// JSON's spelling of a number with no sign, which YAML may also write as `.5` or `5.`.
fn decimal(text: &str) -> Option<String> {
    let (digits, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let number = match digits.split_once('.') {
        Some(("", fraction)) => format!("0.{fraction}{exponent}"),
        Some((whole, "")) => format!("{whole}.0{exponent}"),
        _ => text.to_owned(),
    };
    let is_number = number.starts_with(|first: char| first.is_ascii_digit());
    (is_number && Json::parse(&number).is_ok()).then_some(number)
}

/// The JSON that some version of YAML takes an unquoted scalar for, if that is not text.
pub fn meaning(scalar: &Spanned<String>) -> Option<String> {
    let text = &scalar.value;
    if scalar.defined.span().len() != text.chars().count() as u64 {
        return None; // Its quotes make it longer.
    }
    match (plain(text), text.to_lowercase().as_str()) {
        (_, "true" | "yes" | "on") => Some("true".into()),
        (_, "false" | "no" | "off") => Some("false".into()),
        (Ok(json), _) => Some(json).filter(|json| !json.starts_with('"')),
        (Err(_), lower) => {
            let digits = lower.replace('_', "");
            let in_radix =
                |(prefix, radix)| i128::from_str_radix(&digits.replacen(prefix, "", 1), radix);
            let radix =
                [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|own| digits.contains(own.0));
            in_radix(radix.unwrap_or(("", 10)))
                .map(|n| n.to_string())
                .or_else(|_| plain(&digits))
                .ok()
        }
    }
}
