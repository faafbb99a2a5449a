//! What breaking a rule leads to, and who must agree if it escalates.

use std::sync::Arc;

use super::Rule;
use super::policy::PolicySource;
use crate::domain::approval::{Quorum, Requirements};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::tool::{Action, Enforced};

#[derive(Clone, Debug)]
pub enum Enforcement {
    Block,
    Escalate(Arc<Escalation>),
}

#[derive(Debug)]
pub struct Escalation {
    rule: String,
    /// With what it takes from its tool or shared policy.
    pub quorum: Quorum,
    /// Whether it binds many tools, so that `quorum` holds nothing of the tool that is called.
    is_shared: bool,
    /// For a rule that a claim cannot judge again: its place among the agent's rules.
    place: Option<Fingerprint>,
}

/// The escalating rules that one call breaks.
#[derive(Debug, Default)]
pub struct Escalations {
    pub broken: Vec<Arc<Escalation>>,
    /// For a call that a person has seen: the rules that were not applied to it again.
    pub skipped: Vec<Arc<Escalation>>,
    /// The called tool's own quorum, unless that is any one approver.
    pub of_tool: Option<Arc<Escalation>>,
}

impl Enforcement {
    pub fn action(&self) -> Action {
        match self {
            Self::Block => Action::Block,
            Self::Escalate(_) => Action::Escalate,
        }
    }

    pub fn escalation(&self) -> Option<&Arc<Escalation>> {
        if let Self::Escalate(escalation) = self { Some(escalation) } else { None }
    }
}

impl Escalations {
    /// Notes a broken rule, and gives its action.
    pub fn note(&mut self, enforcement: &Enforcement) -> Action {
        self.broken.extend(enforcement.escalation().cloned());
        enforcement.action()
    }

    /// `broken_before` are the skipped rules that the call broke when they were applied.
    pub fn requirements(&self, broken_before: &[Fingerprint]) -> Requirements {
        let was_broken =
            |own: &&Arc<Escalation>| own.place.is_some_and(|place| broken_before.contains(&place));
        let mut all = Requirements::default();
        for own in self.broken.iter().chain(self.skipped.iter().filter(was_broken)) {
            all.add(&own.rule, &own.quorum);
            if own.is_shared && own.quorum.approvers.is_empty() {
                self.add_tool(&own.rule, &mut all);
            }
            all.judged_once.extend(own.place);
        }
        all
    }

    /// For a rule from outside the tool that names no approvers.
    pub fn add_tool(&self, rule: &str, all: &mut Requirements) {
        self.of_tool.iter().for_each(|tool| all.add(rule, &tool.quorum));
    }
}

impl Escalation {
    pub fn is_judged_once(&self) -> bool {
        self.place.is_some()
    }
}

impl PolicySource<'_> {
    /// For a rule that has no settings of its own.
    pub fn usual_enforcement(&self, rule: Rule) -> Enforcement {
        match self.on_violation {
            Action::Block => Enforcement::Block,
            Action::Escalate => Enforcement::Escalate(self.usual_escalation(rule)),
        }
    }

    pub fn usual_escalation(&self, rule: Rule) -> Arc<Escalation> {
        self.escalation(rule.name(), rule.is_judged_once().then_some(0), self.quorum.clone())
    }

    /// Each rule of one kind, with its enforcement. An error starts with the field at fault.
    pub fn enforced<'r, R>(
        &self,
        kind: Rule,
        rules: &'r [Enforced<R>],
    ) -> Result<Vec<(&'r R, Enforcement)>, String> {
        let one = |(position, own): (usize, &'r Enforced<R>)| {
            let position = kind.is_judged_once().then_some(position);
            let enforcement = self.enforcement(kind.name(), position, own);
            Ok((&own.rule, enforcement.map_err(|why| format!("{}.{why}", kind.name()))?))
        };
        rules.iter().enumerate().map(one).collect()
    }

    /// `position` is among the rules of its kind, if those are judged once.
    pub fn enforcement<R>(
        &self,
        name: &str,
        position: Option<usize>,
        own: &Enforced<R>,
    ) -> Result<Enforcement, String> {
        if own.on_violation.unwrap_or(self.on_violation) == Action::Block {
            return refuse_unused(&own.quorum).map(|()| Enforcement::Block);
        }
        let quorum = own.quorum.or(self.quorum);
        quorum.check()?;
        Ok(Enforcement::Escalate(self.escalation(name, position, quorum)))
    }

    fn escalation(&self, rule: &str, position: Option<usize>, quorum: Quorum) -> Arc<Escalation> {
        let place = position.map(|position| {
            fingerprint(&[self.name.as_bytes(), rule.as_bytes(), &(position as u64).to_le_bytes()])
        });
        Arc::new(Escalation { rule: rule.into(), quorum, is_shared: self.is_shared, place })
    }
}

/// For settings that no call could ever be held to.
pub fn refuse_unused(quorum: &Quorum) -> Result<(), String> {
    let field = match quorum {
        Quorum { approvers, .. } if !approvers.is_empty() => "approvers",
        Quorum { approvals_needed: Some(_), .. } => "approvals_needed",
        _ => return Ok(()),
    };
    Err(format!("{field} needs `on_violation: escalate`, since a block asks no one"))
}

impl Rule {
    /// Whether it reads something that is gone by the time of a claim.
    fn is_judged_once(self) -> bool {
        matches!(
            self,
            Self::ConfidenceMin
                | Self::ActiveHours
                | Self::RateLimit
                | Self::MaxTotal
                | Self::MaxRepeats
                | Self::BlockedContent
        )
    }
}
