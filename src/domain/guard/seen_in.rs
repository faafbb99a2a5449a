//! The `seen_in` rule: a value must have come from somewhere, and not from the model.

use super::Rule;
use super::enforcement::Enforcement;
use super::guidance::{Explanation, describe};
use super::history::{Addition, Entry, Past, Scope};
use super::predicates::Sources;
use super::requirements::path;
use crate::domain::condition::{Found, Path};
use crate::domain::json::{Document, Kind, Node, loose_key};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::redact::stand_in;
use crate::domain::run::Labels;
use crate::domain::tool;

#[derive(Debug)]
pub struct SeenIn {
    field: Path,
    /// `None` is any tool.
    pub tools: Option<Sources>,
    pub scope: Scope,
    pub trusts_user: bool,
    /// Equal for rules that trust the same results.
    pub identity: Fingerprint,
    pub enforcement: Enforcement,
}

impl SeenIn {
    pub fn compile(rule: &tool::SeenIn, enforcement: Enforcement) -> Result<Self, String> {
        let tools = rule.tools.as_deref().map(Sources::compile).transpose();
        let (kind, names) = ([rule.scope as u8, rule.user.into()], rule.tools.iter().flatten());
        let parts = [&b"seen"[..], &kind].into_iter().chain(names.map(String::as_bytes));
        Ok(Self {
            field: path(Rule::SeenIn, "field", &rule.field)?,
            tools: tools.map_err(|cure| format!("seen_in.tools {cure}"))?,
            scope: rule.scope,
            trusts_user: rule.user,
            identity: fingerprint(&Vec::from_iter(parts)),
            enforcement,
        })
    }

    pub fn entry_of_result(&self, result: Node) -> Entry {
        let mut keys = Vec::new();
        for value in sources_in_result(result) {
            match stand_in::digests(value) {
                Some(digests) => keys.extend(digests.map(|own| self.key_of_digest(own))),
                None => keys.push(self.key(&loose_key(value))),
            }
        }
        self.entry(keys)
    }

    pub fn entry_of_message(&self, message: Node) -> Entry {
        if let Some(digests) = stand_in::digests(message) {
            return self.entry(digests.map(|own| self.key_of_digest(own)).collect());
        }
        let mut keys = Vec::new();
        visit_words_of_message(message, |word| keys.push(self.key(word.as_bytes())));
        self.entry(keys)
    }

    pub fn check(
        &self,
        args: Node,
        labels: Option<&Labels>,
        past: &Past,
    ) -> Result<(), Explanation> {
        let history = past.get(self.scope);
        let (goal, mut of_goal) = (labels.and_then(|own| own.goal.as_deref()), None);
        let hidden = labels.and_then(Labels::hidden_goal).map(Document::of_string);
        let hidden = hidden.as_ref().and_then(|own| stand_in::digests(own.root()));
        let hidden = foldhash::HashSet::<Fingerprint>::from_iter(hidden.into_iter().flatten());
        let mut is_seen = |value: Node| {
            let value = loose_key(value);
            let in_goal = || goal.into_iter().flat_map(words).map(str::as_bytes).collect();
            let digest = stand_in::of_key(&value);
            history.has_seen(&self.key_of_digest(digest))
                || hidden.contains(&digest)
                || foldhash::HashSet::<&[u8]>::contains(
                    of_goal.get_or_insert_with(in_goal),
                    &*value,
                )
        };
        let checked = self.field.search(args, |found| match found {
            Found::Value(value) => {
                // A key can be an address or an id too.
                let keys = value.subtree().flat_map(Node::members).map(|(key, _)| key);
                scalars(value).chain(keys).find(|own| !is_seen(*own)).map_or(Ok(()), Err)
            }
            Found::DeadEnd(value) => Err(value),
            Found::Nothing => Ok(()),
        });
        checked.map_err(|value| {
            let source = self.tools.as_ref().map_or_else(|| "any tool".into(), Sources::quoted);
            let user = if self.trusts_user { "the user" } else { "the goal" };
            Explanation {
                rule: Rule::SeenIn,
                reason: format!("{} did not come from {source} or from {user}", describe(value)),
                advice: "Do not guess values. Look it up first, and use exactly what you find."
                    .into(),
            }
        })
    }

    fn key(&self, value: &[u8]) -> Fingerprint {
        self.key_of_digest(stand_in::of_key(value))
    }

    fn key_of_digest(&self, digest: Fingerprint) -> Fingerprint {
        std::array::from_fn(|at| self.identity[at] ^ digest[at])
    }

    fn entry(&self, values: Vec<Fingerprint>) -> Entry {
        Entry { scope: self.scope, adds: Addition::Seen(values) }
    }
}

/// Every key and value.
pub fn sources_in_result(result: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    result.subtree().filter(is_scalar)
}

pub fn visit_words_of_message(message: Node, mut visit: impl FnMut(&str)) {
    for text in scalars(message).map(loose_key) {
        str::from_utf8(&text).into_iter().flat_map(words).for_each(&mut visit);
    }
}

pub(super) fn is_scalar(node: &Node) -> bool {
    matches!(node.kind(), Kind::String | Kind::Number | Kind::Boolean)
}

fn scalars(value: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let inside =
        value.subtree().flat_map(|node| node.elements().chain(node.members().map(|own| own.1)));
    [value].into_iter().chain(inside).filter(is_scalar)
}

/// Each word with the punctuation around it and without, so that `#W17,` gives `#W17` and `W17`.
/// An address or an id is never split, so that a part of one does not count as seen.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_gap =
        |letter: char| letter.is_whitespace() || ",;()[]{}<>\"`“”«»，。、".contains(letter);
    let words = text.split(is_gap).flat_map(|word| {
        let unlabelled = word.rsplit([':', '=']).next().filter(|_| !word.contains("://"));
        let owner = word.strip_suffix("'s").or(word.strip_suffix("’s"));
        let ends = [Some(word), unlabelled, owner].into_iter().flatten();
        ends.flat_map(|word| {
            let unstopped = word.trim_end_matches(['.', ':', '!', '?']).trim_matches(['\'', '*']);
            [word, unstopped, word.trim_matches(|letter: char| !letter.is_alphanumeric())]
        })
    });
    words.filter(|word| !word.is_empty())
}
