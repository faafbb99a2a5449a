//! Writing JSON from pieces of other JSON, which stay as they were written.

use super::Failure;
use super::fields::{literal, spells};
use crate::domain::json::{JsonStr, Kind, Node, string_lossy};

/// A member's name and its new value. `None` removes it.
pub(super) type Change<'a> = (&'a str, Option<String>);

pub(super) fn set(name: &str, json: impl ToString) -> Change<'_> {
    (name, Some(json.to_string()))
}

pub(super) fn unset(name: &str) -> Change<'_> {
    (name, None)
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("a string always encodes")
}

pub(super) fn array(elements: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut json = String::from("[");
    for element in elements {
        json.push_str(if json.len() > 1 { "," } else { "" });
        json.push_str(element.as_ref());
    }
    json + "]"
}

/// `object` with `changes`. Its other members keep their order and text, and new ones come last.
pub(super) fn edit(object: JsonStr<'_>, changes: &[Change<'_>]) -> String {
    let text = object.text();
    if changes.is_empty() {
        return text.into();
    }
    let (mut json, mut is_made) =
        (String::with_capacity(text.len() + 64), vec![false; changes.len()]);
    let mut add = |key: &str, value: &str| {
        json.extend([if json.is_empty() { "{" } else { "," }, key, value]);
    };
    let mut end = 1;
    for (name, value) in object.members() {
        let start = value.text().as_ptr().addr() - text.as_ptr().addr();
        let key = text[end..start].trim_start_matches([',', ' ', '\t', '\r', '\n']);
        end = start + value.text().len();
        match changes.iter().position(|(changed, _)| spells(&name, changed)) {
            Some(at) => {
                is_made[at] = true;
                changes[at].1.iter().for_each(|value| add(key, value));
            }
            None => add(key, value.text()),
        }
    }
    for ((name, value), _) in changes.iter().zip(is_made).filter(|(_, is_made)| !is_made) {
        value.iter().for_each(|value| add(&(quoted(name) + ":"), value));
    }
    if json.is_empty() { "{}".into() } else { json + "}" }
}

/// For text that was checked before, or that was written here.
pub(super) fn reread(json: &str) -> JsonStr<'_> {
    JsonStr::parse(json).unwrap_or(JsonStr::EMPTY_OBJECT)
}

const MAX_PIECES: usize = 64;

/// The members of an object that a stream sends in pieces. Strings and lists are joined.
#[derive(Default)]
pub(super) struct Pieces(Vec<(String, Kind, String)>);

impl Pieces {
    /// Gives the number of bytes that it took.
    pub fn add(&mut self, name: &str, value: Node<'_>) -> Result<usize, Failure> {
        let kind = value.kind();
        let piece = match kind {
            Kind::Null => return Ok(0),
            Kind::String => literal(value).unwrap_or_default(),
            Kind::Array => value.text()[1..value.text().len() - 1].trim_ascii(),
            _ => value.text(),
        };
        let Some((_, known, joined)) = self.0.iter_mut().find(|(known, ..)| known == name) else {
            if self.0.len() == MAX_PIECES {
                return Err(Failure::unreadable("one of its items has too many members"));
            }
            self.0.push((name.into(), kind, piece.into()));
            return Ok(name.len() + piece.len());
        };
        if *known != kind || !matches!(kind, Kind::String | Kind::Array) {
            (*known, *joined) = (kind, String::new());
        }
        if kind == Kind::Array && !joined.is_empty() && !piece.is_empty() {
            joined.push(',');
        }
        joined.push_str(piece);
        Ok(piece.len() + 1)
    }

    /// As [`Self::add`], but in place of what came before.
    pub fn replace(&mut self, name: &str, value: Node<'_>) -> Result<usize, Failure> {
        self.0.retain(|(known, ..)| known != name);
        self.add(name, value)
    }

    pub fn json(&self, name: &str) -> Option<String> {
        self.changes().find(|(known, _)| *known == name)?.1
    }

    /// A string's value, or any other member's JSON. Empty if there is none.
    pub fn text(&self, name: &str) -> String {
        let json = self.json(name).unwrap_or_default();
        string_lossy(&json).map(String::from).unwrap_or(json)
    }

    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.0.iter().map(|(name, kind, joined)| match kind {
            Kind::String => set(name, format_args!("\"{joined}\"")),
            Kind::Array => set(name, format_args!("[{joined}]")),
            _ => set(name, joined),
        })
    }
}
