//! What the rules in force would lose if a tool were registered.

use super::compiled::MAX_NAME_CHARS;
use super::names::{Match, is_blank};
use super::predicates::{Sources, Target};
use super::{CallKind, RuleSet};
use crate::domain::tool::Action;

impl RuleSet {
    /// For a name that is no registered tool's.
    pub fn why_not_register(&self, name: &str) -> Option<&'static str> {
        let (found, is_borrowed) = self.tools.find(name);
        if is_blank(name) || name.len() > MAX_NAME_CHARS {
            Some("its name is blank or too long")
        } else if matches!(found, Match::NearMiss(_)) {
            Some("it is a misspelling of a registered tool")
        } else if self.unknown_tools == Some(Action::Block) {
            Some("`unknown_tools` blocks it, and would no longer do so")
        } else if is_borrowed || self.tools.binds_loosely(name) || self.is_loose_source(name) {
            Some("a rule knows it by another name, and would no longer do so")
        } else {
            None
        }
    }

    pub fn escalates_unknown_tools(&self) -> bool {
        self.unknown_tools == Some(Action::Escalate)
    }

    /// For the tools that set no limit of their own.
    pub fn limits_repeats(&self) -> bool {
        self.max_repeats.is_some()
            || self.tools.policies().iter().any(|shared| shared.policy.max_repeats.is_some())
    }

    /// Whether a fact or a `seen_in` reads its results only while it is not registered.
    fn is_loose_source(&self, name: &str) -> bool {
        let target = |registered| Target { kind: CallKind::Tool, name, registered };
        let differs =
            |from: &Sources| from.may_name(target(None)) != from.may_name(target(Some(name)));
        let of_bundle = self.bundle.iter().flat_map(|bundle| bundle.facts());
        let mut facts = self.tools.all_policies().flat_map(|policy| &policy.facts).chain(of_bundle);
        let seen_in = self.tools.all_policies().flat_map(|policy| &policy.seen_in);
        facts.any(|fact| differs(&fact.from)) || seen_in.flat_map(|rule| &rule.tools).any(differs)
    }
}
