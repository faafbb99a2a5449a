//! Reading and writing JSON as text, so that every digit and every key stays as it came.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

use serde_json::Value;

use super::{Json, JsonStr, string_lossy};

/// A value inside well-formed JSON. Whatever is missing reads as `null`.
#[derive(Clone, Copy)]
pub struct Raw<'a>(JsonStr<'a>);

impl<'a> Raw<'a> {
    pub fn of(json: &'a Json) -> Self {
        Self(json.borrowed())
    }

    pub fn get(self, name: &str) -> Self {
        Self(self.0.sole_member(name).unwrap_or(JsonStr::NULL))
    }

    /// As `get` for each name, in one pass.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        let members = self.members();
        names.map(|name| {
            let mut named = members.iter().filter(|(key, _)| key == name);
            named
                .next()
                .filter(|_| named.next().is_none())
                .map_or(Self(JsonStr::NULL), |(_, value)| *value)
        })
    }

    pub fn items(self) -> Vec<Self> {
        self.0.elements().map(Self).collect()
    }

    pub fn members(self) -> Vec<(Cow<'a, str>, Self)> {
        self.0.members().map(|(name, value)| (name, Self(value))).collect()
    }

    pub fn present(self) -> Option<Self> {
        (self.0 != JsonStr::NULL).then_some(self)
    }

    pub fn is_true(self) -> bool {
        self.source() == "true"
    }

    pub fn is_object(self) -> bool {
        self.0.is_object()
    }

    pub fn is_list(self) -> bool {
        self.0.is_array()
    }

    /// Whether it is this string.
    pub fn is(self, text: &str) -> bool {
        self.string().is_some_and(|own| own == text)
    }

    pub fn string(self) -> Option<Cow<'a, str>> {
        string_lossy(self.source())
    }

    pub fn count(self) -> Option<u64> {
        self.source().parse().ok()
    }

    /// A string's value, `absent` for `null`, and anything else as compact JSON.
    pub fn or(self, absent: &str) -> String {
        let shown = |raw: Self| raw.string().map_or_else(|| raw.compact(), Cow::into_owned);
        self.present().map_or_else(|| absent.into(), shown)
    }

    pub fn text(self) -> String {
        self.or("")
    }

    pub fn source(self) -> &'a str {
        self.0.text()
    }

    pub fn to_json(self) -> Json {
        self.0.into()
    }

    /// Without the white space between its tokens, and so on one line.
    pub fn compact(self) -> String {
        let (mut in_string, mut is_escaped) = (false, false);
        let mut text = self.source().to_owned();
        text.retain(|letter| {
            in_string ^= letter == '"' && !is_escaped;
            is_escaped = letter == '\\' && !is_escaped;
            in_string || !letter.is_ascii_whitespace()
        });
        text
    }
}

/// As JSON.
impl Display for Raw<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.source())
    }
}

/// An object being written. It displays as JSON.
#[derive(Clone, Default)]
#[must_use]
pub struct Object(String);

impl Object {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value that displays as JSON, such as a number, a [`Raw`] or another object.
    pub fn json(mut self, name: &str, json: impl Display) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        // A string takes every write.
        let _ = write!(self.0, "{comma}{}:{json}", Value::from(name));
        self
    }

    pub fn text(self, name: &str, text: impl AsRef<str>) -> Self {
        self.json(name, Value::from(text.as_ref()))
    }

    pub fn json_if(self, name: &str, json: Option<impl Display>) -> Self {
        json.into_iter().fold(self, |object, json| object.json(name, json))
    }

    pub fn text_if(self, name: &str, text: Option<impl AsRef<str>>) -> Self {
        text.into_iter().fold(self, |object, text| object.text(name, text))
    }

    pub fn to_json(&self) -> Json {
        Json::parse(&self.to_string()).unwrap_or_else(|_| Json::null())
    }

    /// A copy of `original` in which `name` has this value.
    pub fn replacing(original: Raw, name: &str, json: impl Display) -> Self {
        Self::without(original, &[name]).json(name, json)
    }

    /// A copy of `original` that lacks the members of these names.
    pub fn without(original: Raw, names: &[&str]) -> Self {
        let others = original.members().into_iter().filter(|(key, _)| !names.contains(&&**key));
        others.fold(Self::new(), |object, (key, value)| object.json(&key, value))
    }
}

impl Display for Object {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{{{}}}", self.0)
    }
}

/// Of values that display as JSON.
pub fn array(items: impl IntoIterator<Item = impl Display>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_text_loses_only_the_space_between_tokens() {
        let json =
            Json::parse("{ \"a b\\\\\" :\r\n[1.10, \"\\\" \"],\t\"a b\\\\\": 1e400 }").unwrap();
        assert_eq!(Raw::of(&json).compact(), r#"{"a b\\":[1.10,"\" "],"a b\\":1e400}"#);
    }
}
