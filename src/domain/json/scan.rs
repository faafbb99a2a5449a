//! Byte-level scanning that is safe on malformed text.

use std::ops::Range;

use serde_json::value::RawValue;

/// The text of the value that the outermost object holds under `name`.
pub fn member<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let (_, _, rest) = keys(text).find(|&(depth, key, _)| depth == 1 && key == name)?;
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>();
    values.next()?.ok().map(RawValue::get)
}

/// Each key, with how many containers it lies in and the text from its value on.
fn keys(text: &str) -> impl Iterator<Item = (usize, &str, &str)> {
    let (bytes, mut at, mut depth) = (text.as_bytes(), 0, 0_usize);
    std::iter::from_fn(move || {
        loop {
            at += 1;
            match bytes.get(at - 1)? {
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth = depth.saturating_sub(1),
                b'"' => {
                    let start = at;
                    at = string_end(bytes, at).0;
                    if let Some(rest) = text.get(at..)?.trim_ascii_start().strip_prefix(':') {
                        return Some((depth, text.get(start..at - 1)?, rest.trim_ascii_start()));
                    }
                }
                _ => {}
            }
        }
    })
}

/// Where each key, string and number lies.
pub fn scalars(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start =
            at + bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'-' | b'0'..=b'9'))?;
        at = match bytes[start] {
            b'"' => string_end(bytes, start + 1).0,
            _ => start + scalar_length(&bytes[start..]),
        };
        Some(start..at)
    })
}

/// The length of the number, `true`, `false` or `null` with which `bytes` begins.
#[inline]
pub(super) fn scalar_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| !matches!(byte, b',' | b'}' | b']' | ..=b' ')).count()
}

/// From inside a string: the offset after its closing quote, and whether it holds an escape.
#[inline]
pub(super) fn string_end(bytes: &[u8], mut at: usize) -> (usize, bool) {
    let mut escaped = false;
    loop {
        let rest = bytes.get(at..).unwrap_or_default();
        if let Some(word) = rest.first_chunk() {
            let plain = plain_bytes(u64::from_le_bytes(*word));
            at += plain;
            if plain == word.len() {
                continue;
            }
        }
        match bytes.get(at) {
            None => return (bytes.len(), escaped),
            Some(b'"') => return (at + 1, escaped),
            Some(b'\\') => (at, escaped) = (at + 2, true),
            Some(_) => at += 1,
        }
    }
}

/// How many of these eight bytes come before the first quote or backslash.
#[inline]
fn plain_bytes(word: u64) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let marks = |byte: u8| {
        let zeroed = word ^ (ONES * u64::from(byte));
        zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
    };
    (marks(b'"') | marks(b'\\')).trailing_zeros() as usize / 8
}
