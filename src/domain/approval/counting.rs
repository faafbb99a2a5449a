//! Counting an approval's signatures against its requirements, and saying where it stands.

use super::{Approval, ClosedReason, Decider, Quorum, Requirement, Requirements, Resolution};
use crate::domain::Error;
use crate::domain::time::Timestamp;

/// Past this many, only a signature that is still needed is kept.
const MOST_SIGNATURES: usize = 64;
/// Unmet requirements that a message spells out.
const MOST_DESCRIBED: usize = 5;

impl Approval {
    /// Those given on its current arguments, oldest first. No two are of one person.
    pub fn signatures(&self) -> impl Iterator<Item = (Timestamp, &Decider)> {
        let last = match &self.progress.resolution {
            Some((at, Resolution::Approved { by, .. })) => Some((*at, by)),
            _ => None,
        };
        self.progress.signatures.iter().map(|(at, by)| (*at, by)).chain(last)
    }

    /// What the proposed call needed, and what edits and newer rules have added. Never empty.
    pub fn requirements(&self) -> Requirements {
        let mut all = self.required_at_first();
        all.extend(&self.progress.also_required);
        if all.list.is_empty() {
            all.list.push(Requirement { rule: self.rule.clone(), quorum: Quorum::default() });
        }
        all
    }

    pub fn required_at_first(&self) -> Requirements {
        let mut all = self.required.clone();
        // Earlier formats stored only the names.
        if all.list.is_empty() {
            all.add(&self.rule, &Quorum { approvers: self.approvers.clone(), ..Quorum::default() });
        }
        all
    }

    /// The most that any one of its rules needs.
    pub fn approvals_needed(&self) -> u64 {
        self.requirements().list.iter().map(|own| own.quorum.needed()).max().unwrap_or(1)
    }

    pub fn still_needed(&self, quorum: &Quorum) -> u64 {
        let given = self.signatures().filter(|(_, by)| self.counts(by, quorum)).count();
        quorum.needed().saturating_sub(given as u64)
    }

    /// Where several must agree, the key that made the call is not one of them.
    fn counts(&self, by: &Decider, quorum: &Quorum) -> bool {
        quorum.admits(by) && (quorum.needed() == 1 || self.asked_by != Some(by.key))
    }

    pub fn first_unmet<'a>(&self, all: &'a Requirements) -> Option<&'a Requirement> {
        all.list.iter().find(|own| self.still_needed(&own.quorum) > 0)
    }

    /// Who has yet to sign, in words. `None` unless it is pending.
    pub fn waiting_for(&self) -> Option<String> {
        let all = self.is_pending().then(|| self.requirements())?;
        let describe = |Requirement { quorum, .. }: &Requirement| {
            let count = self.still_needed(quorum);
            (count > 0).then(|| quorum.describe(count, count < quorum.needed()))
        };
        let mut unmet = all.list.iter().filter_map(describe);
        let mut words = Vec::from_iter(unmet.by_ref().take(MOST_DESCRIBED));
        words.extend(unmet.next().map(|_| "others".to_owned()));
        Some(words.join(", and "))
    }

    /// Whether any one approver would have done for the call as it was proposed.
    fn was_open_to_all(&self) -> bool {
        self.required_at_first().list.is_empty()
    }

    /// Whether they may edit or deny it.
    pub fn check_approver(&self, by: &Decider) -> Result<(), Error> {
        let all = self.requirements();
        if self.was_open_to_all() || all.list.iter().any(|own| own.quorum.admits(by)) {
            return Ok(());
        }
        Err(self.not_an_approver(by))
    }

    fn not_an_approver(&self, by: &Decider) -> Error {
        let (name, waiting_for) = (by.quoted(), self.waiting_for().unwrap_or_default());
        Error::Forbidden(format!(
            "{name} is not among this call's `approvers`; it waits for {waiting_for}"
        ))
    }

    /// Whether their signature is new, and so is to be added. A repeat is no error.
    pub fn check_signature(&self, by: &Decider) -> Result<bool, Error> {
        let waiting_for = || self.waiting_for().unwrap_or_default();
        if self.signatures().any(|(_, earlier)| by.repeats(earlier)) {
            return Ok(false);
        }
        if let Some((_, earlier)) = self.signatures().find(|(_, earlier)| by.may_be(earlier)) {
            return Err(Error::AlreadySigned(format!(
                "this key or person has already approved, as {}, and counts once; the call waits \
                 for {}",
                earlier.quoted(),
                waiting_for()
            )));
        }
        let all = self.requirements();
        let quorums = || all.list.iter().map(|own| &own.quorum);
        let has_room = self.progress.signatures.len() < MOST_SIGNATURES;
        let counts =
            |own: &Quorum| self.counts(by, own) && (has_room || self.still_needed(own) > 0);
        if quorums().any(counts) || (self.was_open_to_all() && self.progress.signatures.is_empty())
        {
            Ok(true)
        } else if !quorums().any(|own| own.admits(by)) {
            Err(self.not_an_approver(by))
        } else if self.asked_by == Some(by.key) {
            Err(Error::Forbidden(format!(
                "this key made the call, so it cannot be one of several approvers; the call waits \
                 for {}",
                waiting_for()
            )))
        } else {
            Err(Error::Forbidden(format!("the call now waits only for {}", waiting_for())))
        }
    }

    /// How it ended, as in "denied by `ana`".
    pub fn outcome(&self) -> String {
        match self.resolution() {
            None => "pending".into(),
            Some(Resolution::Approved { edited_args, .. }) => {
                let names = Vec::from_iter(self.signatures().map(|(_, by)| by.quoted()));
                let how = if edited_args.is_some() { " with an edit" } else { "" };
                format!("approved{how} by {}", names.join(" and "))
            }
            Some(Resolution::Denied { by }) => format!("denied by {}", by.quoted()),
            Some(Resolution::Expired(reason)) => format!("expired, since {}", reason.explanation()),
        }
    }

    /// What to tell someone whose decision came after its end.
    pub fn too_late(&self) -> String {
        format!("this decision came too late: the call is already {}", self.outcome())
    }

    /// Whether it ended with a decision of theirs, or with their signature among others.
    pub fn was_decided_by(&self, by: &Decider) -> bool {
        match self.resolution() {
            Some(Resolution::Denied { by: earlier }) => by.repeats(earlier),
            Some(Resolution::Approved { .. }) => self.signatures().any(|(_, own)| by.repeats(own)),
            Some(Resolution::Expired(_)) | None => false,
        }
    }
}

impl ClosedReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Timeout => "it was not decided in time",
            Self::RunHalted => "its run was halted",
            Self::RunFailed => "its run failed",
        }
    }
}
