//! Reading YAML that people wrote, within bounds and with errors that name the line.

use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
pub use serde_saphyr::Spanned;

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
