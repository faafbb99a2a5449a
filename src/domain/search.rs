//! What a search matches: whole words and ids, in any letter case.
//!
//! A word is a run of letters, digits and underscores. An id is words joined by `@`, `.` or `-`.
//! A text has each of its ids, and the parts into which those split at each joiner in turn:
//!
//! ```text
//! ada@shop-1.com ─▶ ada
//!                   shop-1.com ─▶ com
//!                                 shop-1 ─▶ shop, 1
//! ```
//!
//! A query is not split in this way, so `ORD-12` does not match a text with `ORD-13` and `12`.

use std::borrow::Cow;

use icu_normalizer::ComposingNormalizerBorrowed;

use super::Error;
use super::json::{Json, scalars, string_lossy};
use super::step::{Decision, Step, StepKind};

const MOST_QUERY_WORDS: usize = 32;
/// A longer word is encoded data that no one types, and hashing it would slow the fold.
const LONGEST_WORD: usize = 4096;

/// How many times over JSON in a string is read.
const DEEPEST_ENCODING: u8 = 3;

/// The loosest first.
const JOINERS: [u8; 3] = *b"@.-";

const LETTER: u8 = 1;
const BEYOND_ASCII: u8 = 2;
const JOINER: u8 = 4;

/// Which of those each byte is.
const CLASSES: [u8; 256] = {
    let (mut classes, mut at) = ([LETTER | BEYOND_ASCII; 256], 0);
    while at < 128 {
        let byte = at as u8;
        classes[at] = match byte {
            _ if byte.is_ascii_alphanumeric() || byte == b'_' => LETTER,
            _ if byte == JOINERS[0] || byte == JOINERS[1] || byte == JOINERS[2] => JOINER,
            _ => 0,
        };
        at += 1;
    }
    classes
};

/// A hash of something to search by. It is stored, so the function must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(pub u64);

impl Term {
    pub const BITS: u32 = 48;

    /// FNV-1a with a final mix. The top two bits are the kind, so no word can pass for a decision.
    fn new(kind: u64, bytes: impl Iterator<Item = u8>) -> Self {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325, step);
        let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(kind << (Self::BITS - 2) | mixed >> (u64::BITS - Self::BITS + 2))
    }

    fn word(word: &[u8]) -> Self {
        Self::new(0, word.iter().map(u8::to_ascii_lowercase))
    }

    pub fn tool(name: &str) -> Self {
        Self::new(1, name.bytes())
    }

    pub fn rule(name: &str) -> Self {
        Self::new(2, name.bytes())
    }

    pub fn decision(decision: Decision) -> Self {
        Self::new(3, decision.name().bytes())
    }
}

/// The words and ids that a match must all have. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Query(Vec<Term>);

impl Query {
    /// `None` if it is blank. One with only punctuation matches nothing.
    pub fn parse(text: &str) -> Result<Option<Self>, Error> {
        let (mut terms, mut longest) = (Vec::new(), 0);
        each_whole(text, &mut |whole, _| {
            longest = longest.max(whole.len());
            terms.push(Term::word(whole));
        });
        if longest > LONGEST_WORD {
            return Err(Error::Invalid(format!(
                "a word of `q` may have at most {LONGEST_WORD} bytes"
            )));
        }
        terms.sort_unstable();
        terms.dedup();
        if terms.len() > MOST_QUERY_WORDS {
            return Err(Error::Invalid(format!("`q` may have at most {MOST_QUERY_WORDS} words")));
        }
        if terms.is_empty() {
            terms.push(Term::word(b""));
        }
        Ok((!text.trim().is_empty()).then_some(Self(terms)))
    }

    pub fn terms(&self) -> &[Term] {
        &self.0
    }
}

/// Gives each term that finds the text. Some may come twice.
pub fn terms_of_text(text: &str, found: &mut impl FnMut(Term)) {
    each_whole(text, &mut |whole, is_id| match is_id {
        false if whole.len() <= LONGEST_WORD => found(Term::word(whole)),
        _ => with_parts(whole, found),
    });
}

/// The same for the keys, strings and numbers of some JSON.
pub fn terms_of_json(json: &Json, found: &mut impl FnMut(Term)) {
    terms_of_scalars(json.text(), DEEPEST_ENCODING, found);
}

/// A string may hold JSON, which has escapes of its own. Some providers give all arguments so.
fn terms_of_scalars(json: &str, levels: u8, found: &mut impl FnMut(Term)) {
    for scalar in scalars(json).filter_map(|range| json.get(range)) {
        // Quotes part words as any punctuation does, so only escapes need reading.
        if !scalar.bytes().fold(false, |found, byte| found | (byte == b'\\')) {
            terms_of_text(scalar, found);
            continue;
        }
        let text = string_lossy(scalar).unwrap_or(Cow::Borrowed(scalar));
        match levels > 0 && text.contains('\\') && is_container(&text) {
            true => terms_of_scalars(&text, levels - 1, found),
            false => terms_of_text(&text, found),
        }
    }
}

/// One of our own ids is also found by its last eight characters, which lists show.
pub fn terms_of_id(id: impl ToString, found: &mut impl FnMut(Term)) {
    let id = id.to_string().into_bytes();
    found(Term::word(&id));
    found(Term::word(&id[id.len().saturating_sub(8)..]));
}

fn is_container(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

fn with_parts(whole: &[u8], found: &mut impl FnMut(Term)) {
    if whole.len() <= LONGEST_WORD {
        found(Term::word(whole));
    }
    let loosest = JOINERS.iter().find(|joiner| whole.contains(joiner));
    // The parts of a UUID mean nothing alone.
    let is_uuid = || whole.len() == 36 && uuid::Uuid::try_parse_ascii(whole).is_ok();
    if let Some(joiner) = loosest.filter(|_| !is_uuid()) {
        whole.split(|byte| byte == joiner).for_each(|part| with_parts(part, found));
    }
}

/// Gives each word or id that is not part of a longer one, and whether it is an id.
fn each_whole(text: &str, found: &mut impl FnMut(&[u8], bool)) {
    for (span, classes) in spans(text) {
        let mut give = |span: &str, classes| found(span.as_bytes(), classes & JOINER != 0);
        match classes & BEYOND_ASCII {
            0 => give(span, classes),
            _ => spans(&folded(span)).for_each(|(span, classes)| give(span, classes)),
        }
    }
}

/// Each with the classes of its bytes. It takes every character beyond ASCII for a letter.
fn spans(text: &str) -> impl Iterator<Item = (&str, u8)> {
    let (bytes, mut end) = (text.as_bytes(), 0);
    let class_at = move |at: usize| bytes.get(at).map_or(0, |byte| CLASSES[usize::from(*byte)]);
    std::iter::from_fn(move || {
        let start = (end..bytes.len()).find(|at| class_at(*at) & LETTER != 0)?;
        let mut classes = 0;
        end = start;
        loop {
            let class = class_at(end);
            if class & LETTER == 0 && (class != JOINER || class_at(end + 1) & LETTER == 0) {
                return Some((&text[start..end], classes));
            }
            (classes, end) = (classes | class, end + 1);
        }
    })
}

/// In one form and case, with a space for each character beyond ASCII that is no letter or digit.
fn folded(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let normal = ComposingNormalizerBorrowed::new_nfkc().normalize(text);
    // By way of upper case, so that `ß` is `ss`, and both sigmas are one.
    let letters = normal.chars().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    for letter in letters.flat_map(char::to_lowercase) {
        match letter {
            // The dot that `İ` leaves behind.
            '\u{307}' => {}
            // Chinese and Japanese have no spaces, so each character is a word.
            '\u{3040}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}' => out.extend([' ', letter, ' ']),
            _ if letter.is_ascii() || letter.is_alphanumeric() => out.push(letter),
            _ => out.push(' '),
        }
    }
    out
}

impl Step {
    /// `None` unless it is a call: one that the guard stopped, or a tool call that was logged.
    pub fn decision(&self) -> Option<Decision> {
        let action = self.guard_record().map(|record| record.action);
        (action.is_some() || self.report.kind == StepKind::ToolCall).then(|| action.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(query: &str, json: &str) -> bool {
        let mut terms = Vec::new();
        terms_of_json(&Json::parse(json).unwrap(), &mut |term| terms.push(term));
        Query::parse(query).unwrap().unwrap().terms().iter().all(|term| terms.contains(term))
    }

    #[test]
    fn a_query_matches_whole_words_and_ids_in_any_case() {
        let uuid = r#"["0192f3a1-7c2e-7d40-8a11-5b6c7d8e9f00.pdf"]"#;
        for (json, found, missed) in [
            (r#"{"order_id":"o_991"}"#, "O_991|order_id|o_991 order_id", "o_99|991|o_991 x|***"),
            (r#"["see /ORD-12.pdf, or ORD-13."]"#, "ord-12|ord-12.pdf|12|ORD-13", "ORD-1|12.pdf"),
            (r#"["ada@a.com","bob@b.org"]"#, "Ada@A.com|a.com|bob|<ada@a.com>", "ada@b.org"),
            (r#"{"n":-4200.5,"on":true}"#, "4200|4200.5", "420|true"),
            (r#"["one\ntwo \u00c9cole"]"#, "two|école|E\u{301}COLE", "ntwo|u00c9cole|ecole"),
            (r#""{\"a\":\"one\\ntwo\"}""#, "two", "ntwo"),
            (r#"{"body":"[\"one\\ntwo \\u00e9t\\u00e9\"]"}"#, "body|two|été", "ntwo"),
            (r#""{not JSON at all""#, "json", "al"),
            (r#"["Straße “ΟΔΟΣ”—İzmir🙂Ａ1"]"#, "STRASSE|οδος|izmir|a1", "stra|🙂"),
            (r#"["请退款订单o_7"]"#, "订单|o_7", "取消"),
            (uuid, "0192F3A1-7C2E-7D40-8A11-5B6C7D8E9F00", "7c2e"),
        ] {
            found.split('|').for_each(|query| assert!(finds(query, json), "{query} in {json}"));
            missed.split('|').for_each(|query| assert!(!finds(query, json), "{query} in {json}"));
        }
    }

    #[test]
    fn the_stored_hash_stays_as_it_is() {
        assert_eq!(Term::word(b"O_991"), Term(0xe18_56a5_7432));
    }
}
