//! Reading and quoting users' strings.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer as _;
use serde::de::Visitor;

/// The value of a JSON string literal, with U+FFFD for each unpaired surrogate.
pub fn string_lossy(raw: &str) -> Option<Cow<'_, str>> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    if !inner.bytes().fold(false, |found, byte| found | (byte == b'\\') | (byte == b'"')) {
        return Some(Cow::Borrowed(inner));
    }
    let mut bytes = match String::from_utf8(unescape(raw)?) {
        Ok(text) => return Some(Cow::Owned(text)),
        Err(with_surrogates) => with_surrogates.into_bytes(),
    };
    // A surrogate takes three bytes, as its replacement does.
    for at in 0..bytes.len() {
        if let Some(surrogate @ [0xED, 0xA0..=0xBF, _]) = bytes.get_mut(at..at + 3) {
            surrogate.copy_from_slice("\u{FFFD}".as_bytes());
        }
    }
    String::from_utf8(bytes).ok().map(Cow::Owned)
}

/// The value of a JSON string literal as WTF-8, which keeps unpaired surrogates apart.
pub(super) fn unescape(raw: &str) -> Option<Vec<u8>> {
    struct Bytes;

    impl Visitor<'_> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }
    }

    let mut reader = serde_json::Deserializer::from_str(raw);
    let bytes = reader.deserialize_bytes(Bytes).ok()?;
    reader.end().ok().map(|()| bytes)
}

/// At most `max_chars` characters of `text`, then `…` if there were more.
pub fn shorten(text: &str, max_chars: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_chars) {
        Some((cut, _)) => Cow::Owned(format!("{}…", &text[..cut])),
        None => Cow::Borrowed(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_emoji_reads_as_a_replacement_character() {
        for (raw, value) in [
            (r#""ok \ud83e""#, "ok \u{FFFD}"),
            (r#""\udd16\ud83e\n\ud83e\u0041""#, "\u{FFFD}\u{FFFD}\n\u{FFFD}A"),
            (r#""\ud83e\ud83e\udd16\ud7ff""#, "\u{FFFD}🤖\u{D7FF}"),
        ] {
            assert_eq!(string_lossy(raw).as_deref(), Some(value));
        }
    }

    #[test]
    fn only_one_whole_string_is_read() {
        assert!(matches!(string_lossy(r#""é""#), Some(Cow::Borrowed("é"))));
        for raw in ["", "\"", "1", r#"["a"]"#, r#""a" "b""#, r#""a\""#, r#""\x""#] {
            assert_eq!(string_lossy(raw), None, "{raw}");
        }
    }

    #[test]
    fn shortening_never_splits_a_character() {
        assert_eq!(shorten("a🤖é", 2), "a🤖…");
        assert_eq!(shorten("a🤖é", 3), "a🤖é");
    }
}
