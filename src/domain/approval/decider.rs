//! Who decided an approval, and when two deciders are one person.

use serde::{Deserialize, Serialize};

use crate::domain::Error;
use crate::domain::access::{Key, principal};
use crate::domain::id::KeyId;
use crate::domain::json::shorten;
use crate::domain::people::Identity;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decider {
    /// A key's id, or a person's.
    pub key: KeyId,
    pub name: Option<String>,
    pub note: Option<String>,
    #[serde(default)]
    pub key_name: Option<String>,
    #[serde(default)]
    pub credential: Credential,
}

/// What stands behind a decider's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Credential {
    /// An admin's key stated the name. The key's holder is still one person.
    #[default]
    Stated,
    /// A key decided as itself.
    Key,
    /// A key made with `acts_for_others` passed on this person's decision.
    Relayed,
    Person {
        address: Option<String>,
        /// It grants nothing, but two accounts that share it count once.
        unverified_address: Option<String>,
        groups: Vec<String>,
    },
}

impl Decider {
    /// `stated` is the request's `decided_by`.
    pub fn of_key(key: &Key, stated: Option<String>) -> Result<Self, Error> {
        let name = key.deciding_as(stated)?;
        let is_itself = |name: &String| *name == key.name || *name == principal(key.id);
        let credential = if name.as_ref().is_none_or(is_itself) {
            Credential::Key
        } else if key.acts_for_others && name.as_ref().is_some_and(|name| !name.trim().is_empty()) {
            Credential::Relayed
        } else {
            Credential::Stated
        };
        Ok(Self { key: key.id, name, note: None, key_name: Some(key.name.clone()), credential })
    }

    pub fn of_person(who: Identity, stated: Option<String>) -> Result<Self, Error> {
        let name = Some(who.deciding_as(stated)?);
        let Identity { id, address, unverified_address, groups, .. } = who;
        let credential = Credential::Person { address, unverified_address, groups };
        Ok(Self { key: id, name, note: None, key_name: None, credential })
    }

    /// Someone whose address and groups have been verified.
    pub fn person(id: KeyId, address: &str, groups: Vec<String>) -> Self {
        let name = Some(address.to_owned());
        let credential =
            Credential::Person { address: name.clone(), unverified_address: None, groups };
        Self { key: id, name, note: None, key_name: None, credential }
    }

    /// What to call them.
    pub fn label(&self) -> &str {
        self.name.as_deref().or(self.key_name.as_deref()).unwrap_or("admin")
    }

    pub(super) fn quoted(&self) -> String {
        format!("`{}`", shorten(self.label(), 80))
    }

    /// Whether the two could be one person. In doubt they are, so that no one counts twice.
    pub fn may_be(&self, other: &Self) -> bool {
        let is_relayed = |own: &Self| own.credential == Credential::Relayed;
        (self.key == other.key && !is_relayed(self) && !is_relayed(other))
            || self.names().any(|own| other.names().any(|theirs| own == theirs))
    }

    /// Whether a request of theirs repeats one of `earlier`'s.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.may_be(earlier) && folded(self.label()) == folded(earlier.label())
    }

    fn names(&self) -> impl Iterator<Item = String> {
        let other = match &self.credential {
            Credential::Stated | Credential::Key => self.key_name.as_ref(),
            Credential::Relayed => None,
            Credential::Person { unverified_address, .. } => unverified_address.as_ref(),
        };
        self.name.iter().chain(other).map(|name| folded(name))
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let groups = match &self.credential {
            Credential::Person { groups, .. } => groups.as_slice(),
            _ => &[],
        };
        let texts = [&self.name, &self.note, &self.key_name].into_iter().flatten().chain(groups);
        size_of::<Self>() + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }
}

/// Equal for spellings that a reader would take for one name.
pub(super) fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}
