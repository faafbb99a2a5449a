//! Finding and hiding card numbers and secrets.

mod card;
mod secret;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::json::{Json, Node, Number, scalars, string_lossy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ContentKind {
    CardNumber,
    Secret,
}

impl ContentKind {
    pub const ALL: [Self; 2] = [Self::CardNumber, Self::Secret];

    pub fn name(self) -> &'static str {
        match self {
            Self::CardNumber => "card_number",
            Self::Secret => "secret",
        }
    }
}

/// The first match. It takes time in proportion to the text.
pub fn find(kind: ContentKind, text: &str) -> Option<Range<usize>> {
    find_from(kind, text, 0)
}

/// Every match, in order.
pub fn find_all(kind: ContentKind, text: &str) -> impl Iterator<Item = Range<usize>> {
    std::iter::successors(find(kind, text), move |last| find_from(kind, text, last.end))
}

/// `from` is 0, or the end of the previous match.
fn find_from(kind: ContentKind, text: &str, from: usize) -> Option<Range<usize>> {
    match kind {
        ContentKind::CardNumber => card::find(text, from),
        ContentKind::Secret => secret::find(text, from),
    }
}

/// The first string, key or number in `value` that [`mask`] would change.
pub fn find_within(kind: ContentKind, value: Node<'_>) -> Option<Node<'_>> {
    value
        .subtree()
        .find(|node| reading(node.text()).is_some_and(|text| find(kind, &text).is_some()))
}

/// With `[card_number]` or `[secret]` for each match in a string, a key or a number. The rest is
/// kept as it was written.
pub fn mask(kinds: &[ContentKind], json: &Json) -> Json {
    let (text, mut out, mut copied, mut masked_keys) = (json.text(), String::new(), 0, 0);
    for scalar in scalars(text) {
        let Some(read) = reading(&text[scalar.clone()]) else { continue };
        let Cow::Owned(mut masked) = mask_text(kinds, &read) else { continue };
        // Keys that were different must stay different.
        if text[scalar.end..].trim_ascii_start().starts_with(':') {
            masked_keys += 1;
            masked += &format!(" #{masked_keys}");
        }
        out += &text[copied..scalar.start];
        out += &serde_json::Value::from(masked).to_string();
        copied = scalar.end;
    }
    if copied == 0 {
        return json.clone();
    }
    Json::parse(&(out + &text[copied..])).expect("only whole values were replaced, by strings")
}

/// Borrowed if nothing matches.
pub fn mask_text<'a>(kinds: &[ContentKind], text: &'a str) -> Cow<'a, str> {
    let mut text = Cow::Borrowed(text);
    // Secrets go first, since masking digits inside one would leave the rest of it unrecognized.
    for kind in ContentKind::ALL.into_iter().rev().filter(|kind| kinds.contains(kind)) {
        let (mut out, mut copied) = (String::new(), 0);
        while let Some(found) = find_from(kind, &text, copied) {
            out.extend([&text[copied..found.start], "[", kind.name(), "]"]);
            copied = found.end;
        }
        if copied > 0 {
            text = Cow::Owned(out + &text[copied..]);
        }
    }
    text
}

/// What a JSON string says, or a number's digits with no exponent.
pub fn reading(value: &str) -> Option<Cow<'_, str>> {
    string_lossy(value).or_else(|| {
        let number = Number::parse(value)?;
        let plain = value.contains(['e', 'E']).then(|| number.plain()).flatten();
        Some(plain.map_or(value.into(), Cow::Owned))
    })
}
