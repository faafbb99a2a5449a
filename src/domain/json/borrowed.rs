//! A value inside text that has been checked once, and so can be taken apart without checking.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::brackets::container_length;
use super::scan::{scalar_length, string_end};
use super::string_lossy;

/// One well-formed JSON value, with no white space around it: what `str` is to a [`super::Json`].
///
/// Unlike a [`super::Document`], it may have duplicate keys and any depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JsonStr<'a>(pub(super) &'a str);

impl<'a> JsonStr<'a> {
    pub const NULL: Self = Self("null");
    pub const EMPTY_OBJECT: Self = Self("{}");

    pub fn parse(text: &'a str) -> Result<Self, serde_json::Error> {
        // A `RawValue` takes a second pass, to refuse the key that stands for one in `serde_json`.
        if may_spell_reserved_key(text) {
            return serde_json::from_str::<&RawValue>(text).map(|raw| Self(raw.get()));
        }
        serde_json::from_str::<IgnoredAny>(text).map(|_| Self(text.trim_ascii()))
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    /// Nothing unless it is an array.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.contents('[')
    }

    /// Names and values. Nothing unless it is an object.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let mut contents = self.contents('{');
        std::iter::from_fn(move || {
            // Whatever a name is, the members after it must not be lost.
            Some((string_lossy(contents.next()?.0).unwrap_or_default(), contents.next()?))
        })
    }

    /// None unless it is an object that has this member exactly once.
    pub fn sole_member(self, name: &str) -> Option<Self> {
        let mut named = self.members().filter(|(key, _)| key == name);
        named.next().filter(|_| named.next().is_none()).map(|(_, value)| value)
    }

    /// The keys and values directly inside.
    fn contents(self, opener: char) -> impl Iterator<Item = Self> {
        let mut rest = self.0.strip_prefix(opener).unwrap_or_default();
        std::iter::from_fn(move || {
            rest = &rest[rest.bytes().position(|byte| !matches!(byte, b',' | b':' | ..=b' '))?..];
            let bytes = rest.as_bytes();
            let length = match bytes[0] {
                b']' | b'}' => return None,
                b'"' => string_end(bytes, 1).0,
                b'[' | b'{' => container_length(bytes),
                _ => scalar_length(bytes),
            };
            let value;
            (value, rest) = rest.split_at_checked(length)?;
            Some(Self(value))
        })
    }
}

/// In plain letters, or with any of them escaped.
fn may_spell_reserved_key(text: &str) -> bool {
    static SIGNS: LazyLock<[Finder; 2]> =
        LazyLock::new(|| ["$serde_json", "\\u00"].map(Finder::new));
    SIGNS.iter().any(|sign| sign.find(text.as_bytes()).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::domain::json::document::tests::random_value;

    #[test]
    fn only_a_member_with_one_reading_is_found() {
        let a = |object| JsonStr::parse(object).unwrap().sole_member("a").map(JsonStr::text);
        assert_eq!(a(r#"{"b":{"a":1},"\ud800":0,"\u0061": 2.50 }"#), Some("2.50"));
        for object in [r#"{"a":1,"\u0061":1}"#, r#"{"b":{"a":1}}"#, r#"["a",1]"#, "{ }"] {
            assert_eq!(a(object), None, "{object}");
        }
    }

    #[test]
    fn it_takes_just_what_a_raw_value_takes() {
        let keys = ["$serde_json::private::RawValue", r"\u0024serde_json::private::RawValue"];
        let reserved = keys.map(|key| format!(r#"[{{"{key}":"1"}}]"#));
        let others =
            [" {\"a\" : [1e5] }\r\n", "\u{c}1", "1 2", "[1,]", "\"\n\"", r#""\u00e9""#, ""];
        for text in reserved.iter().map(String::as_str).chain(others) {
            let expected = serde_json::from_str::<&RawValue>(text).ok().map(RawValue::get);
            assert_eq!(JsonStr::parse(text).ok().map(JsonStr::text), expected, "{text}");
        }
    }

    fn rebuild(json: JsonStr<'_>) -> Value {
        assert_eq!(JsonStr::parse(json.text()).unwrap(), json);
        match (json.is_array(), json.is_object()) {
            (true, _) => json.elements().map(rebuild).collect(),
            (_, true) => json.members().map(|(name, value)| (name, rebuild(value))).collect(),
            _ => json.text().parse().unwrap(),
        }
    }

    #[test]
    fn any_value_comes_apart_as_serde_wrote_it() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..1_000 {
            let value = random_value(&mut random, 5);
            for text in [format!("{value}"), format!(" {value:#}\r\n").replace("  ", "\t")] {
                assert_eq!(rebuild(JsonStr::parse(&text).unwrap()), value);
            }
        }
    }
}
