//! Picking calls by their tool and what their JSON holds.

use std::cell::OnceCell;

use super::CallKind;
use super::guidance::quote;
use super::names::{Match, Names, is_blank};
use super::seen_in::is_scalar;
use crate::domain::condition::{Condition, Path, Test};
use crate::domain::json::{Document, Json, Node, Unreadable};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::redact::stand_in::{self, Digest};

/// A regex that falls back to its slowest engine scans once for about this much of its size.
const REGEX_BYTES_PER_PASS: usize = 256;

/// What a call is aimed at.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub kind: CallKind,
    pub name: &'a str,
    /// The registered tool that `name` stands for.
    pub registered: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Predicates {
    pub conditions: Vec<Condition>,
    pub links: Vec<Link>,
}

/// A value in an earlier call that must equal one in the new call's arguments.
#[derive(Debug)]
pub enum Link {
    /// A bundle's `equals_arg`, under which `7` and `"7"` are equal.
    EqualsArg { earlier: Path, new: Path },
    /// An entry of a fact's `match`, which compares in the same way and may go into lists.
    Match { earlier: Path, new: Path },
    /// A field in `requires_prior.same`.
    Same(Path),
}

impl Predicates {
    /// How often, at worst, they scan a call.
    pub fn passes(&self) -> usize {
        let passes = |condition: &Condition| match &condition.test {
            Test::Matches(regex) => 1 + regex.memory_usage() / REGEX_BYTES_PER_PASS,
            _ => 1,
        };
        self.links.len() + self.conditions.iter().map(passes).sum::<usize>()
    }

    /// Whether every condition passes. Links are compared through keys.
    pub fn hold(&self, content: &Content) -> Result<bool, Unreadable> {
        if self.conditions.is_empty() {
            return Ok(true);
        }
        let passes = |root| self.conditions.iter().all(|own| own.check(root).is_ok());
        Ok(content.root()?.is_some_and(passes))
    }

    /// `key` extended by an earlier call's linked values, if the call is selected.
    pub fn key_of_earlier(
        &self,
        key: Fingerprint,
        content: &Content,
    ) -> Result<Option<Fingerprint>, Unreadable> {
        for condition in &self.conditions {
            content.root()?.map_or(Ok(()), |root| stand_in::check_value(&condition.path, root))?;
        }
        if self.hold(content)? { self.key(key, content, false) } else { Ok(None) }
    }

    /// The key of the earlier calls that a new call with these arguments is linked to.
    pub fn key_of_new(
        &self,
        key: Fingerprint,
        args: &Content,
    ) -> Result<Option<Fingerprint>, Unreadable> {
        self.key(key, args, true)
    }

    /// `None` if a linked value is missing.
    fn key(
        &self,
        mut key: Fingerprint,
        content: &Content,
        is_new: bool,
    ) -> Result<Option<Fingerprint>, Unreadable> {
        if self.links.is_empty() {
            return Ok(Some(key));
        }
        let Some(root) = content.root()? else { return Ok(None) };
        for link in &self.links {
            let path = link.path(is_new);
            if !is_new {
                stand_in::check_way(path, root)?;
            }
            let values = match link {
                Link::EqualsArg { .. } => path.get(root).map(|value| vec![value]),
                Link::Match { .. } => {
                    path.values(root).filter(|all| all.first().is_some_and(is_scalar))
                }
                Link::Same(_) => path.values(root),
            };
            let (Some(values), mut bytes) = (values, key.to_vec()) else { return Ok(None) };
            for value in values {
                let digest = if is_new { Digest::of(value) } else { Digest::of_recorded(value)? };
                bytes.extend(matches!(link, Link::Same(_)).then_some(digest.kind));
                bytes.extend(digest.loose);
            }
            key = fingerprint(&[&bytes]);
        }
        Ok(Some(key))
    }
}

impl Link {
    /// In the new call's arguments, or else in the earlier call.
    pub fn path(&self, is_new: bool) -> &Path {
        match self {
            Self::EqualsArg { earlier, new } | Self::Match { earlier, new } => {
                if is_new {
                    new
                } else {
                    earlier
                }
            }
            Self::Same(path) => path,
        }
    }
}

/// The tools that a fact or a value may come from.
#[derive(Debug)]
pub struct Sources {
    listed: Vec<String>,
    names: Names,
}

impl Sources {
    pub fn compile(listed: &[String]) -> Result<Self, &'static str> {
        if listed.is_empty() || listed.iter().any(|name| is_blank(name) || name.contains('*')) {
            return Err("must name one or more tools, with no `*`");
        }
        let mut names = Names::default();
        // Two spellings of one name may both be listed.
        for (position, name) in listed.iter().enumerate() {
            let _ = names.insert(name, position);
        }
        Ok(Self { listed: listed.to_vec(), names })
    }

    /// Whether a call of this name is of one of them, or is a near miss of one.
    pub fn may_be(&self, called: &str) -> bool {
        self.names.find(called) != Match::Unknown
    }

    pub(super) fn may_name(&self, target: Target) -> bool {
        self.find(target) != Match::Unknown
    }

    pub(super) fn names_exactly(&self, target: Target) -> bool {
        matches!(self.find(target), Match::Tool(_))
    }

    fn find(&self, Target { kind, name, registered }: Target) -> Match {
        match (kind, registered) {
            (CallKind::Llm | CallKind::Local, _) => Match::Unknown,
            (_, None) => self.names.find(name),
            (_, Some(tool)) => {
                let position = self.listed.iter().position(|own| own == tool || own == name);
                position.map_or(Match::Unknown, Match::Tool)
            }
        }
    }

    /// For messages.
    pub fn quoted(&self) -> String {
        let names = self.listed.iter().take(3).map(|name| format!("\"{}\"", quote(name)));
        Vec::from_iter(names).join(" or ")
    }
}

/// Arguments or a result, read only if a rule gets that far, and then once.
pub enum Content<'a> {
    Unread(Option<&'a Json>, OnceCell<Result<Document<'a>, Unreadable>>),
    Read(Node<'a>),
}

impl<'a> Content<'a> {
    pub fn new(json: Option<&'a Json>) -> Self {
        Self::Unread(json, OnceCell::new())
    }

    pub fn of(root: Node<'a>) -> Self {
        Self::Read(root)
    }

    pub fn get(&self, path: &Path) -> Result<Option<Node<'_>>, Unreadable> {
        Ok(self.root()?.and_then(|root| path.get(root)))
    }

    pub fn was_read(&self) -> bool {
        !matches!(self, Self::Unread(_, document) if document.get().is_none())
    }

    pub fn root(&self) -> Result<Option<Node<'_>>, Unreadable> {
        match self {
            Self::Read(root) => Ok(Some(*root)),
            Self::Unread(None, _) => Ok(None),
            Self::Unread(Some(json), document) => {
                match document.get_or_init(|| Document::read(json)) {
                    Ok(document) => Ok(Some(document.root())),
                    Err(problem) => Err(problem.clone()),
                }
            }
        }
    }
}
