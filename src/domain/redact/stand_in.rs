//! What rules about earlier calls read in place of a redacted value.
//!
//! ```text
//! " | U+FDD0 | kind | digest of the value | digests of what it holds ... | "
//! ```
//!
//! It is a JSON string, and the digests are in hex. It can be found equal to a later call's value.
//! Any other question about it is in doubt. Whoever sends one gains nothing by it: it says no more
//! than the value that it stands for would.

use std::collections::BTreeSet;

use super::hiding::inner_json;
use crate::domain::condition::{Found, Path};
use crate::domain::guard::history::read_result;
use crate::domain::guard::{sources_in_result, visit_words_of_message};
use crate::domain::json::{Document, Json, JsonStr, Node, Unreadable, loose_key};
use crate::domain::record::{Fingerprint, fingerprint};

/// A noncharacter, which Unicode keeps for a program's own use.
pub const MARK: char = '\u{FDD0}';
/// For a value of which nothing is known.
pub const UNKNOWN: &str = "\"\u{FDD0}\"";
/// What a value holds beyond this many counts as never seen.
const MOST_DIGESTS: usize = 4096;
const DIGITS: usize = 2 * size_of::<Fingerprint>();

/// A value as rules compare it.
#[derive(Clone, Copy)]
pub struct Digest {
    pub kind: u8,
    /// Equal for `7` and `"7"`.
    pub loose: Fingerprint,
}

impl Digest {
    pub fn of(value: Node) -> Self {
        Self { kind: value.kind() as u8, loose: of_key(&loose_key(value)) }
    }

    /// For a value of an earlier call.
    pub fn of_recorded(value: Node) -> Result<Self, Unreadable> {
        if !is_within(value) {
            return Ok(Self::of(value));
        }
        let (kind, mut digests) = read(value).ok_or(Unreadable::Redacted)?;
        Ok(Self { kind, loose: digests.next().ok_or(Unreadable::Redacted)? })
    }
}

/// The digest of a word, or of a value's [`loose_key`].
pub fn of_key(key: &[u8]) -> Fingerprint {
    fingerprint(&[key])
}

/// Whether it is a stand-in, or holds one.
pub fn is_within(value: Node) -> bool {
    value.text().contains(MARK)
}

/// Refuses a path that runs into a stand-in, since it is not known what was below that.
pub fn check_way(path: &Path, root: Node) -> Result<(), Unreadable> {
    path.search(root, |found| match found {
        Found::DeadEnd(value) if is_within(value) => Err(Unreadable::Redacted),
        _ => Ok(()),
    })
}

/// The same for a rule that needs the value itself.
pub fn check_value(path: &Path, root: Node) -> Result<(), Unreadable> {
    path.search(root, |found| match found {
        Found::DeadEnd(value) | Found::Value(value) if is_within(value) => {
            Err(Unreadable::Redacted)
        }
        _ => Ok(()),
    })
}

/// `None` unless it is a stand-in.
pub fn digests(value: Node) -> Option<impl Iterator<Item = Fingerprint>> {
    read(value).map(|(_, digests)| digests)
}

fn read(value: Node) -> Option<(u8, impl Iterator<Item = Fingerprint>)> {
    let (kind, digits) = value.text().strip_prefix('"')?.strip_prefix(MARK)?.split_at_checked(1)?;
    let digests = digits.as_bytes().chunks_exact(DIGITS).map_while(|digits| {
        let mut digest = Fingerprint::default();
        hex::decode_to_slice(digits, &mut digest).ok().map(|()| digest)
    });
    Some((kind.parse().ok()?, digests))
}

fn write(own: Digest, mut within: BTreeSet<Fingerprint>) -> String {
    within.remove(&own.loose);
    let digests = String::from_iter([own.loose].into_iter().chain(within).map(hex::encode));
    format!("\"{MARK}{}{digests}\"", own.kind)
}

fn add(within: &mut BTreeSet<Fingerprint>, key: &[u8]) {
    if within.len() < MOST_DIGESTS {
        within.insert(of_key(key));
    }
}

pub(super) fn for_value(value: JsonStr) -> String {
    let (json, mut within) = (Json::from(value), BTreeSet::new());
    let Ok(document) = Document::read(&json) else { return UNKNOWN.into() };
    sources_in_result(document.root()).for_each(|own| add(&mut within, &loose_key(own)));
    write(Digest::of(document.root()), within)
}

/// For a message or a goal, of which rules know the words.
pub(super) fn for_words(message: &Json) -> Json {
    let text = Document::read(message).map_or(UNKNOWN.into(), |document| {
        let mut within = BTreeSet::new();
        visit_words_of_message(document.root(), |word| add(&mut within, word.as_bytes()));
        write(Digest { kind: document.root().kind() as u8, loose: Fingerprint::default() }, within)
    });
    Json::parse(&text).expect("it is a string")
}

/// Rules unwrap a result before they read it, and `redacted` may have lost part of its wrapping.
pub(super) fn for_result(real: &Json, redacted: &Json) -> Json {
    let text = match (read_result(real), read_result(redacted)) {
        (None, _) => r#"{"content":[],"isError":true}"#.into(),
        (Some(value), Some(read)) if value == *real || is_unwrapped(&read, redacted) => {
            return read;
        }
        (Some(value), _) => for_value(value.borrowed()),
    };
    Json::parse(&text).expect("it was written as JSON")
}

fn is_unwrapped(read: &Json, from: &Json) -> bool {
    let is_container = |text| inner_json(text).is_some_and(|own| !own.text().starts_with('"'));
    read != from && is_container(read.text())
}
