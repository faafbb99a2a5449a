//! The `blocked_content` rule: card numbers and secrets.

use super::Rule;
use super::enforcement::Enforcement;
use super::guidance::Explanation;
use super::predicates::Content;
use super::requirements::path;
use crate::domain::condition::{Found, Path};
use crate::domain::json::Json;
use crate::domain::sensitive::{ContentKind, find_within, mask};
use crate::domain::tool;

#[derive(Debug)]
pub struct BlockedContent {
    pub kinds: Vec<ContentKind>,
    /// `None` is every argument.
    field: Option<Path>,
    pub enforcement: Enforcement,
}

impl BlockedContent {
    pub fn compile(rule: &tool::BlockedContent, enforcement: Enforcement) -> Result<Self, String> {
        if rule.kinds.is_empty() {
            return Err("blocked_content.kinds is empty; add one or remove the rule".into());
        }
        let field = rule.field.as_ref().map(|field| path(Rule::BlockedContent, "field", field));
        Ok(Self { kinds: rule.kinds.clone(), field: field.transpose()?, enforcement })
    }

    pub fn check(&self, json: &Json, args: &Content) -> Result<(), Explanation> {
        let holds = |kind| match (&self.field, args.root()) {
            (Some(field), Ok(Some(root))) => {
                let inside = |found| match found {
                    Found::Value(node) | Found::DeadEnd(node)
                        if find_within(kind, node).is_some() =>
                    {
                        Err(())
                    }
                    _ => Ok(()),
                };
                field.search(root, inside).is_err()
            }
            (None, Ok(Some(root))) => find_within(kind, root).is_some(),
            _ => mask(&[kind], json) != *json,
        };
        let Some(kind) = self.kinds.iter().copied().find(|kind| holds(*kind)) else {
            return Ok(());
        };
        let place = self.field.as_ref().map_or_else(|| "an argument".into(), Path::quoted);
        Err(Explanation {
            rule: Rule::BlockedContent,
            reason: format!("{place} holds a {}", kind.name().replace('_', " ")),
            advice: "Leave it out, and do not disguise it or send it another way.".into(),
        })
    }
}
