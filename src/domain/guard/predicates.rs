//! Picking calls by what their JSON holds.

use std::cell::OnceCell;

use super::CallKind;
use crate::domain::condition::{Condition, Path, Test};
use crate::domain::json::{Document, Json, Node, Unreadable, canonical, loose_key};
use crate::domain::record::{Fingerprint, fingerprint};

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
        key: Fingerprint,
        content: &Content,
        is_new: bool,
    ) -> Result<Option<Fingerprint>, Unreadable> {
        if self.links.is_empty() {
            return Ok(Some(key));
        }
        let Some(root) = content.root()? else { return Ok(None) };
        Ok(self.links.iter().try_fold(key, |key, link| {
            let value = match link {
                Link::EqualsArg { earlier, new } => {
                    loose_key(if is_new { new } else { earlier }.get(root)?)
                }
                Link::Same(path) => path.values(root)?.into_iter().flat_map(canonical).collect(),
            };
            Some(fingerprint(&[&key, &value]))
        }))
    }
}

/// Arguments or a result, read only if a rule gets that far, and then once.
pub struct Content<'a> {
    json: Option<&'a Json>,
    document: OnceCell<Result<Document<'a>, Unreadable>>,
}

impl<'a> Content<'a> {
    pub fn new(json: Option<&'a Json>) -> Self {
        Self { json, document: OnceCell::new() }
    }

    /// For JSON that has been read already.
    pub fn of(json: &'a Json, document: Document<'a>) -> Self {
        Self { json: Some(json), document: OnceCell::from(Ok(document)) }
    }

    pub fn get(&self, path: &Path) -> Result<Option<Node<'_>>, Unreadable> {
        Ok(self.root()?.and_then(|root| path.get(root)))
    }

    pub fn was_read(&self) -> bool {
        self.document.get().is_some()
    }

    fn root(&self) -> Result<Option<Node<'_>>, Unreadable> {
        let Some(json) = self.json else { return Ok(None) };
        match self.document.get_or_init(|| Document::read(json)) {
            Ok(document) => Ok(Some(document.root())),
            Err(problem) => Err(problem.clone()),
        }
    }
}
