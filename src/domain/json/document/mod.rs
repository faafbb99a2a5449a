//! An index over JSON text, for reading values in place.
//!
//! `serde_json::Value` will not do: it rounds numbers, refuses unpaired surrogates, hides
//! duplicate keys and allocates for every value. `serde_json` has already checked the syntax
//! of a [`Json`], so this only notes where each value lies.

mod index;
mod node;

use foldhash::HashSet;

use self::index::Index;
pub use self::node::{Elements, Members, Node};
use super::scan::{scalar_length, string_end};
use super::{Json, shorten};

pub const MAX_NESTING: usize = 128;

/// Up to this many keys, comparing each pair is cheaper than hashing.
const FEW_KEYS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

/// Why well-formed JSON has no one reading.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("must NOT nest more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("must NOT be larger than 4 GiB")]
    TooLarge,
    #[error("must NOT have duplicate key '{key}'")]
    DuplicateKey { object: String, key: String },
    /// It holds a stand-in for a redacted value, or what looks like one.
    #[error("must NOT hold U+FDD0, which marks a redacted value")]
    Redacted,
}

/// Keys and values in the order of the text.
pub struct Document<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    index: Option<Box<Index>>,
}

struct Token {
    start: u32,
    end: u32,
    /// The token after this one's contents. While a container is still open, its parent.
    next: u32,
    /// The tokens directly inside, keys included.
    children: u32,
    kind: Kind,
    depth: u8,
    escaped: bool,
}

impl<'a> Document<'a> {
    pub fn read(json: &'a Json) -> Result<Self, Unreadable> {
        let tokens = tokenize(json.text().as_bytes())?;
        let document = Self { text: json.text(), tokens, index: None };
        let is_object = |node: &Node<'_>| node.kind() == Kind::Object;
        let duplicate = document.root().subtree().filter(is_object).find_map(duplicate_key);
        match duplicate {
            None => Ok(document),
            Some(key) => Err(Unreadable::DuplicateKey {
                object: key.pointer(),
                key: shorten(&key.name(), 80).into_owned(),
            }),
        }
    }

    /// For a string, which is never unreadable.
    pub fn of_string(json: &'a Json) -> Self {
        let (text, kind) = (json.text(), Kind::String);
        let end = text.len() as u32;
        let token = Token { start: 0, end, next: 1, children: 0, kind, depth: 0, escaped: true };
        Self { text, tokens: vec![token], index: None }
    }

    /// Makes it quick to search and small to keep.
    pub(super) fn indexed(mut self) -> Self {
        self.tokens.shrink_to_fit();
        self.index = Index::of(self.root());
        self
    }

    pub(super) fn bytes(&self) -> usize {
        let index = self.index.as_ref().map_or(0, |index| size_of::<Index>() + index.bytes);
        self.text.len() + size_of_val(&*self.tokens) + index
    }

    pub fn root(&self) -> Node<'_> {
        Node { document: self, index: 0 }
    }

    /// The node with this [`Node::id`].
    pub fn node(&self, id: u32) -> Option<Node<'_>> {
        ((id as usize) < self.tokens.len()).then_some(Node { document: self, index: id })
    }
}

fn tokenize(bytes: &[u8]) -> Result<Vec<Token>, Unreadable> {
    u32::try_from(bytes.len()).map_err(|_| Unreadable::TooLarge)?;
    let mut tokens: Vec<Token> = Vec::with_capacity((bytes.len() / 6 + 4).min(4096));
    let (mut at, mut depth, mut open) = (0, 0_u8, u32::MAX);
    while let Some(&byte) = bytes.get(at) {
        let (start, index) = (at as u32, tokens.len() as u32);
        let mut escaped = false;
        at += 1;
        let kind = match byte {
            b'"' => {
                (at, escaped) = string_end(bytes, at);
                Kind::String
            }
            b'{' => Kind::Object,
            b'[' => Kind::Array,
            b'}' | b']' => {
                if let Some(container) = tokens.get_mut(open as usize) {
                    open = std::mem::replace(&mut container.next, index);
                    (container.end, depth) = (at as u32, container.depth);
                }
                continue;
            }
            b'-' | b'0'..=b'9' | b'n' | b't' | b'f' => {
                at += scalar_length(&bytes[at..]);
                match byte {
                    b'n' => Kind::Null,
                    b't' | b'f' => Kind::Boolean,
                    _ => Kind::Number,
                }
            }
            _ => continue,
        };
        if let Some(parent) = tokens.get_mut(open as usize) {
            parent.children += 1;
        }
        let mut token =
            Token { start, end: at as u32, next: index + 1, children: 0, kind, depth, escaped };
        if matches!(kind, Kind::Object | Kind::Array) {
            if usize::from(depth) == MAX_NESTING {
                return Err(Unreadable::TooDeep);
            }
            (token.next, open, depth) = (open, index, depth + 1);
        }
        tokens.push(token);
    }
    Ok(tokens)
}

/// Keys that differ only in unpaired surrogates count as one, as they do to many parsers.
fn duplicate_key(object: Node<'_>) -> Option<Node<'_>> {
    let mut keys = object.members().map(|(key, _)| key);
    if object.len() <= FEW_KEYS && keys.clone().all(|key| !key.token().escaped) {
        let mut seen = [""; FEW_KEYS];
        return keys.enumerate().find_map(|(count, key)| {
            seen[count] = key.text();
            seen[..count].contains(&key.text()).then_some(key)
        });
    }
    let mut seen = HashSet::default();
    keys.find(|key| !seen.insert(key.name()))
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn problem(text: &str) -> Option<Unreadable> {
        Document::read(&Json::parse(text).unwrap()).err()
    }

    #[test]
    fn a_duplicate_key_is_found_however_it_is_spelt() {
        let many: String = (0..40).map(|n| format!(r#""k{n}":0,"#)).collect();
        for (text, object, key) in [
            (r#"{"a":1,"b":2,"a":1}"#.to_owned(), "/", "a"),
            (r#"{"x/y":[0,{"a":1,"\u0061":2}]}"#.to_owned(), "/x~1y/1", "a"),
            (r#"{"\ud800":1,"\ud801":2}"#.to_owned(), "/", "\u{FFFD}"),
            (format!(r#"{{{many}"k7":1}}"#), "/", "k7"),
        ] {
            let duplicate = Unreadable::DuplicateKey { object: object.into(), key: key.into() };
            assert_eq!(problem(&text), Some(duplicate));
        }
        assert_eq!(problem(r#"{"a":{"a":"a"},"b":["a","a"]}"#), None);
    }

    #[test]
    fn nesting_stops_at_the_limit() {
        let nested = |depth| "[".repeat(depth) + "1" + &"]".repeat(depth);
        assert_eq!(problem(&nested(128)), None);
        assert_eq!(problem(&nested(129)), Some(Unreadable::TooDeep));
    }

    pub fn random_value(random: &mut fastrand::Rng, depth: u8) -> Value {
        let word = |random: &mut fastrand::Rng| -> String {
            let letters = ['a', 'b', '"', '\\', '\n', '}', ',', 'é', '🤖'];
            (0..random.usize(..12)).map(|_| random.choice(letters).unwrap()).collect()
        };
        let children = 0..random.usize(..5);
        match random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => Value::Null,
            1 => json!(random.bool()),
            2 => json!(f64::from(random.i16(..)) / 4.0),
            3 => json!(word(random)),
            4 | 5 => children.map(|_| random_value(random, depth - 1)).collect(),
            _ => children.map(|_| (word(random), random_value(random, depth - 1))).collect(),
        }
    }

    fn rebuild(node: Node<'_>) -> Value {
        match node.kind() {
            Kind::Null => Value::Null,
            Kind::Boolean => json!(node.as_bool()),
            Kind::Number => node.text().parse().unwrap(),
            Kind::String => json!(node.as_str()),
            Kind::Array => node.elements().take(node.len()).map(rebuild).collect(),
            Kind::Object => {
                let names = node.members().take(node.len()).map(|(key, _)| key.name());
                names.map(|name| (name.clone(), rebuild(node.get(&name).unwrap()))).collect()
            }
        }
    }

    #[test]
    fn any_value_reads_back_as_serde_wrote_it() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..1_000 {
            let value = random_value(&mut random, 4);
            for text in [format!("{value}"), format!("{value:#}")] {
                let json = Json::parse(&text).unwrap();
                assert_eq!(rebuild(Document::read(&json).unwrap().root()), value);
            }
        }
    }
}
