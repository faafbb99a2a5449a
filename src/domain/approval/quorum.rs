//! Who must agree to a call, and how many of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::decider::{Credential, Decider, folded};
use crate::domain::access::principal;
use crate::domain::json::shorten;
use crate::domain::record::Fingerprint;

pub const MOST_APPROVERS: usize = 100;
pub const MOST_APPROVALS_NEEDED: u64 = 10;
/// Approvers that a message spells out.
const MOST_NAMED: usize = 8;

/// A rule's `approvers` and `approvals_needed`. The default is any one approver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quorum {
    /// If empty, anyone whose role lets them decide.
    pub approvers: Vec<String>,
    pub approvals_needed: Option<u64>,
}

/// What one broken rule asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Requirement {
    pub rule: String,
    pub quorum: Quorum,
}

/// What all the rules that a call breaks ask for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Requirements {
    /// Each quorum once. Any one approver is left out, since every other quorum implies it.
    pub list: Vec<Requirement>,
    /// The broken rules that cannot be judged a second time, such as a rate. A claim asks for
    /// their quorums as they are by then.
    pub judged_once: Vec<Fingerprint>,
}

/// An entry of `approvers`. Its spelling alone gives its kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Approver<'a> {
    KeyName(&'a str),
    /// The whole entry, as `/v0` names a key.
    KeyId(&'a str),
    Address(&'a str),
    Group(&'a str),
}

impl<'a> Approver<'a> {
    pub fn read(entry: &'a str) -> Self {
        match entry.split_once(':') {
            Some(("group", name)) => Self::Group(name),
            Some(("key", name)) => Self::KeyName(name),
            Some(("service", _)) => Self::KeyId(entry),
            _ if entry.contains('@') => Self::Address(entry),
            _ => Self::KeyName(entry),
        }
    }

    /// `None` for a group, which only a person who has signed in can belong to.
    pub fn name_to_state(self) -> Option<&'a str> {
        match self {
            Self::KeyName(name) | Self::KeyId(name) | Self::Address(name) => Some(name),
            Self::Group(_) => None,
        }
    }

    fn is(self, by: &Decider) -> bool {
        let name = by.name.as_deref();
        match (self, &by.credential) {
            (Self::Group(group), Credential::Person { groups, .. }) => {
                groups.iter().any(|own| own == group)
            }
            (Self::Address(listed), Credential::Person { address, .. }) => {
                address.as_ref().is_some_and(|own| is_same_address(own, listed))
            }
            (Self::KeyName(listed), Credential::Key) => by.key_name.as_deref() == Some(listed),
            (Self::KeyId(listed), Credential::Key) => principal(by.key) == listed,
            (Self::Address(listed), Credential::Stated | Credential::Relayed) => {
                name.is_some_and(|own| is_same_address(own, listed))
            }
            (
                Self::KeyName(listed) | Self::KeyId(listed),
                Credential::Stated | Credential::Relayed,
            ) => name == Some(listed),
            _ => false,
        }
    }
}

/// Both cases are compared, since some look-alikes, such as the Kelvin sign, share one of them.
fn is_same_address(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase() && a.to_uppercase() == b.to_uppercase()
}

impl Quorum {
    pub fn needed(&self) -> u64 {
        self.approvals_needed.unwrap_or(1)
    }

    pub fn is_any_one(&self) -> bool {
        self.approvers.is_empty() && self.needed() == 1
    }

    pub fn admits(&self, by: &Decider) -> bool {
        self.approvers.is_empty() || self.approvers.iter().any(|own| Approver::read(own).is(by))
    }

    /// Takes from `outer` what it leaves out, but no more approvals than it has approvers.
    pub fn or(&self, outer: &Self) -> Self {
        if self.approvers.is_empty() {
            let approvals_needed = self.approvals_needed.or(outer.approvals_needed);
            return Self { approvers: outer.approvers.clone(), approvals_needed };
        }
        let inherited = outer.approvals_needed.map(|needed| needed.min(self.most_people()));
        Self { approvals_needed: self.approvals_needed.or(inherited), ..self.clone() }
    }

    /// An error starts with the field at fault.
    pub fn check(&self) -> Result<(), String> {
        for entry in &self.approvers {
            if let Some(problem) = problem_with(entry) {
                return Err(format!("approvers has \"{}\", {problem}", shorten(entry, 80)));
            }
        }
        let (needed, people) = (self.needed(), self.most_people());
        if !(1..=MOST_APPROVALS_NEEDED).contains(&needed) {
            Err(format!("approvals_needed must be from 1 to {MOST_APPROVALS_NEEDED}"))
        } else if needed > people {
            Err(format!(
                "approvals_needed is {needed}, but approvers names only {people}; add approvers \
                 or a group, or need fewer"
            ))
        } else {
            Ok(())
        }
    }

    /// How many different people could satisfy it.
    fn most_people(&self) -> u64 {
        let name = |entry: &String| Approver::read(entry).name_to_state().map(folded);
        let names = self.approvers.iter().map(name).collect::<Option<foldhash::HashSet<_>>>();
        names.filter(|all| !all.is_empty()).map_or(u64::MAX, |all| all.len() as u64)
    }

    /// Such as "1 more of `ana`, `bo`".
    pub(super) fn describe(&self, count: u64, is_begun: bool) -> String {
        let more = if is_begun { " more" } else { "" };
        let quoted = |own: &String| format!("`{}`", shorten(own, 80));
        let names = Vec::from_iter(self.approvers.iter().take(MOST_NAMED).map(quoted)).join(", ");
        match self.approvers.len() {
            0 => format!("{count}{more} approver{}", if count == 1 { "" } else { "s" }),
            1 if self.most_people() == 1 => names,
            1..=MOST_NAMED => format!("{count}{more} of {names}"),
            all => format!("{count}{more} of {names} and {} others", all - MOST_NAMED),
        }
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.describe(self.needed(), false))
    }
}

fn problem_with(entry: &str) -> Option<&'static str> {
    let is_misspelt_prefix = |(prefix, _): (&str, _)| {
        prefix != "group" && matches!(&*folded(prefix), "group" | "groups")
    };
    let is_address = |(local, domain): (&str, &str)| {
        !local.is_empty() && !domain.is_empty() && !entry.contains([' ', ',', '*', '<'])
    };
    match Approver::read(entry) {
        Approver::KeyName(name) | Approver::Group(name) if name.trim().is_empty() => {
            Some("which is an empty name")
        }
        Approver::Group(name) if name.trim() != name => Some("whose group has a space at an end"),
        _ if entry.split_once(':').is_some_and(is_misspelt_prefix) => {
            Some("but a group is written `group:NAME`")
        }
        Approver::Address(_) if !entry.rsplit_once('@').is_some_and(is_address) => {
            Some("which is not one whole address; write `key:NAME` if it is a key's name")
        }
        _ => None,
    }
}

impl Requirements {
    pub fn add(&mut self, rule: &str, quorum: &Quorum) {
        if !quorum.is_any_one() && !self.has(quorum) {
            self.list.push(Requirement { rule: rule.into(), quorum: quorum.clone() });
        }
    }

    pub fn has(&self, quorum: &Quorum) -> bool {
        let is_same =
            |own: &Quorum| own.approvers == quorum.approvers && own.needed() == quorum.needed();
        self.list.iter().any(|own| is_same(&own.quorum))
    }

    pub fn extend(&mut self, more: &Self) {
        more.list.iter().for_each(|own| self.add(&own.rule, &own.quorum));
        self.judged_once.extend(&more.judged_once);
        self.judged_once.sort_unstable();
        self.judged_once.dedup();
    }

    /// Everyone that any of them names, each once.
    pub fn approvers(&self) -> Vec<String> {
        let mut seen = foldhash::HashSet::default();
        let all = self.list.iter().flat_map(|own| &own.quorum.approvers);
        all.filter(|name| seen.insert(*name)).cloned().collect()
    }

    /// Roughly the bytes of memory that they hold.
    pub fn weight(&self) -> usize {
        let texts = self.list.iter().flat_map(|own| own.quorum.approvers.iter().chain([&own.rule]));
        let texts = texts.map(|text| size_of::<String>() + text.len()).sum::<usize>();
        texts + size_of_val(&*self.list) + size_of_val(&*self.judged_once)
    }
}
