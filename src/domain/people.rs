//! People, and the mapping that gives them roles.
//!
//! A person has an id of the same kind as a key's, so whatever names a key can name a person. It is
//! the same in every project, and by every way in.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::access::{Key, Project, Role, principal};
use super::id::{Id, KeyId, ProjectId};
use super::json::shorten;
use super::time::Timestamp;

const MOST_GROUPS: usize = 512;
const LONGEST_TEXT: usize = 320;

/// Who is acting: a key or a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: KeyId,
    pub is_person: bool,
    /// A person may choose their own, so it grants them nothing.
    pub name: String,
    /// Verified, and in lower case.
    pub address: Option<String>,
    /// It grants nothing, but shows that two accounts may be one person.
    pub unverified_address: Option<String>,
    pub groups: Vec<String>,
}

impl Identity {
    pub fn of_key(key: &Key) -> Self {
        Self::bare(key.id, key.name.clone())
    }

    /// A key of which only this much is known.
    pub fn bare(id: KeyId, name: String) -> Self {
        let (address, unverified_address, groups) = Default::default();
        Self { id, is_person: false, name, address, unverified_address, groups }
    }

    /// What to call them. A name that a person chose must not pass for a verified address.
    pub fn label(&self) -> &str {
        self.address.as_deref().unwrap_or(&self.name)
    }

    /// Whether the two count once. A wrong "yes" only withholds a signature, so any address will do.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let address = |own: &Self| own.address.clone().or_else(|| own.unverified_address.clone());
        self.id == other.id || address(self).is_some_and(|own| Some(own) == address(other))
    }

    pub fn has_address(&self, address: &str) -> bool {
        self.address.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(address))
    }

    /// The name under which a person decides an approval, given the one that their request states.
    pub fn deciding_as(&self, stated: Option<String>) -> Result<String, Error> {
        let label = self.label();
        if stated.is_none_or(|stated| stated == label || stated == principal(self.id)) {
            return Ok(label.into());
        }
        Err(Error::Forbidden(format!("you decide only as `{label}`; leave `decided_by` out")))
    }
}

/// An account at an OpenID Connect provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderAccount {
    pub issuer: String,
    pub subject: String,
}

/// What the provider says of someone who has just signed in.
#[derive(Clone, Debug)]
pub struct Claims {
    pub account: ProviderAccount,
    pub name: Option<String>,
    pub address: Option<String>,
    pub is_verified: bool,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Person {
    pub identity: Identity,
    /// `None` for someone who is known only by an address that another service verified.
    pub account: Option<ProviderAccount>,
    /// When the provider last gave their groups.
    pub signed_in_at: Timestamp,
}

impl Person {
    pub fn of_address(id: KeyId, address: &str) -> Self {
        let address = address.to_ascii_lowercase();
        let bare = Identity::bare(id, address.clone());
        let identity = Identity { is_person: true, address: Some(address), ..bare };
        Self { identity, account: None, signed_in_at: Timestamp::default() }
    }

    pub fn signed_in(id: KeyId, claims: Claims, mapping: &Mapping, now: Timestamp) -> Self {
        let Claims { account, name, address, is_verified, mut groups } = claims;
        let fits = |text: &String| (1..=LONGEST_TEXT).contains(&text.len());
        // ASCII only: a wider folding would turn some other addresses into a mapped one.
        let address = address.filter(fits).map(|address| address.to_ascii_lowercase());
        let (address, unverified_address) =
            if is_verified { (address, None) } else { (None, address) };
        let name = name.filter(|name| !name.trim().is_empty()).or_else(|| address.clone());
        let name = name.or_else(|| unverified_address.clone());
        let mut name = shorten(name.as_ref().unwrap_or(&account.subject), 100).into_owned();
        if address.is_none() {
            // It will be their label, and could be another's name or address.
            name = format!("{name} (account {})", shorten(&account.subject, 100));
        }
        groups.retain(fits);
        groups.sort_unstable();
        groups.dedup();
        groups.sort_by_cached_key(|group| !mapping.names_group(group));
        groups.truncate(MOST_GROUPS);
        let identity = Identity { id, is_person: true, name, address, unverified_address, groups };
        Self { identity, account: Some(account), signed_in_at: now }
    }

    /// After another account has shown that the address is now its own.
    pub fn without_address(&self) -> Self {
        let mut person = self.clone();
        person.identity.unverified_address = person.identity.address.take();
        person.identity.name = format!("{} (former account)", person.identity.name);
        person
    }

    /// Roughly the bytes of memory that it holds.
    pub fn weight(&self) -> usize {
        let groups = self.identity.groups.iter().map(|group| group.len() + 2 * size_of::<String>());
        size_of::<Self>() + 2 * LONGEST_TEXT + groups.sum::<usize>()
    }
}

/// Gives a role in some projects to whoever has one of these addresses or groups.
#[derive(Clone, Debug)]
pub struct Grant {
    pub role: Role,
    pub addresses: Vec<String>,
    pub groups: Vec<String>,
    /// Ids or names.
    pub projects: Vec<String>,
}

impl Grant {
    /// The roles that people may have. Each may do all that the later ones may.
    pub const ROLES: [Role; 3] = [Role::Admin, Role::Approver, Role::Viewer];

    fn applies_to(&self, person: &Identity) -> bool {
        self.addresses.iter().any(|address| person.has_address(address))
            || self.groups.iter().any(|group| person.groups.contains(group))
    }
}

/// `config.toml` explains each.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub issuer: Option<String>,
    pub session_lifetime: Duration,
    pub group_lifetime: Duration,
    pub grants: Vec<Grant>,
}

/// A person's role in one project.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    pub project: ProjectId,
    pub project_name: String,
    pub role: Role,
}

impl Mapping {
    fn names_group(&self, group: &String) -> bool {
        self.grants.iter().any(|grant| grant.groups.contains(group))
    }

    pub fn trusts_account_of(&self, person: &Person) -> bool {
        person.account.as_ref().is_some_and(|own| Some(&own.issuer) == self.issuer.as_ref())
    }

    /// Without their groups, if those are too old or came from another provider.
    pub fn identity(&self, person: &Person, now: Timestamp) -> Identity {
        let lapses_at = person.signed_in_at.plus(self.group_lifetime.max(self.session_lifetime));
        let mut identity = person.identity.clone();
        if now >= lapses_at || !self.trusts_account_of(person) {
            identity.groups.clear();
        }
        identity
    }

    /// Their highest role in each project where they have one, oldest project first.
    pub fn memberships(&self, person: &Identity, projects: &[Project]) -> Vec<Membership> {
        let mut found = Vec::new();
        for role in Grant::ROLES {
            let grants =
                self.grants.iter().filter(|own| own.role == role && own.applies_to(person));
            let named = grants.flat_map(|grant| &grant.projects);
            found.extend(named.filter_map(|text| find_project(projects, text)).map(|project| {
                Membership { project: project.id, project_name: project.name.clone(), role }
            }));
        }
        found.sort_by_key(|membership| membership.project.ordinal());
        found.dedup_by_key(|membership| membership.project);
        found
    }

    /// The projects that it names, and that do not exist.
    pub fn unknown_projects(&self, projects: &[Project]) -> impl Iterator<Item = &String> {
        let named = self.grants.iter().flat_map(|grant| &grant.projects);
        named.filter(|text| find_project(projects, text).is_none())
    }
}

/// Of several with one name it is the oldest, so that making a project never moves a grant.
fn find_project<'a>(projects: &'a [Project], text: &str) -> Option<&'a Project> {
    if let Ok(id) = text.parse::<ProjectId>() {
        return projects.iter().find(|project| project.id == id);
    }
    projects.iter().filter(|project| project.name == text).min_by_key(|own| own.id.ordinal())
}

pub fn unmapped(person: &Identity) -> Error {
    let unverified = person.unverified_address.as_ref().map(|address| {
        format!(" (the provider has not verified `{address}`, so that address does not count)")
    });
    Error::Forbidden(format!(
        "`{}` has no role here{}; ask an admin to map your address or one of your groups",
        person.label(),
        unverified.unwrap_or_default()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::id::Ordinals;

    const NOW: Timestamp = Timestamp::MAX;

    fn claims(address: &str, is_verified: bool, groups: &[&str]) -> Claims {
        Claims {
            account: ProviderAccount { issuer: "https://id.test".into(), subject: "7".into() },
            name: Some("kim@example.com".into()),
            address: Some(address.into()),
            is_verified,
            groups: groups.iter().map(|group| (*group).into()).collect(),
        }
    }

    fn mapping() -> Mapping {
        let grant = |role, address: &str, group: &str, projects: &[&str]| Grant {
            role,
            addresses: vec![address.into()],
            groups: vec![group.into()],
            projects: projects.iter().map(|name| (*name).into()).collect(),
        };
        Mapping {
            issuer: Some("https://id.test".into()),
            session_lifetime: Duration::from_hours(1),
            group_lifetime: Duration::from_hours(2),
            grants: vec![
                grant(Role::Viewer, "ann@example.com", "staff", &["shop", "default", "gone"]),
                grant(Role::Admin, "Kim@example.com", "~platform", &["shop"]),
            ],
        }
    }

    #[test]
    fn the_highest_role_wins_and_only_a_verified_address_counts() {
        let ids = Ordinals::default();
        let project =
            |name: &str| Project { id: ids.mint(NOW), name: name.into(), created_at: NOW };
        let (projects, mapping) = (["default", "shop", "shop"].map(project), mapping());
        let roles = |claims| {
            let person = Person::signed_in(ids.mint(NOW), claims, &mapping, NOW);
            let found = mapping.memberships(&person.identity, &projects);
            Vec::from_iter(found.iter().map(|own| (own.project.ordinal(), own.role)))
        };
        let both = [(0, Role::Viewer), (1, Role::Admin)];
        assert_eq!(roles(claims("KIM@example.com", true, &["staff"])), both);
        assert_eq!(roles(claims("kim@example.com", false, &["Staff"])), []);
        assert_eq!(roles(claims("\u{212a}im@example.com", true, &[])), []);
        let mut crowded = claims("", false, &["~platform"]);
        crowded.groups.extend((0..2 * MOST_GROUPS).map(|number| number.to_string()));
        assert_eq!(roles(crowded), [(1, Role::Admin)]);
        assert_eq!(Vec::from_iter(mapping.unknown_projects(&projects)), ["gone"]);
    }

    #[test]
    fn groups_lapse_with_time_and_with_the_provider() {
        let (mapping, then) = (mapping(), Timestamp::default());
        let person = Person::signed_in(Id::none(), claims("", false, &["staff"]), &mapping, then);
        let after = |minutes| then.plus(Duration::from_mins(minutes));
        assert_eq!(mapping.identity(&person, after(119)).groups, ["staff"]);
        assert!(mapping.identity(&person, after(120)).groups.is_empty());
        let other = Mapping { issuer: Some("https://other.test".into()), ..mapping };
        assert!(other.identity(&person, then).groups.is_empty());
    }

    #[test]
    fn an_unverified_address_counts_once_and_cannot_pass_for_its_owner() {
        let ids = Ordinals::default();
        let owner = Person::of_address(ids.mint(NOW), "Kim@example.com").identity;
        let claims = claims("kim@example.com", false, &[]);
        let claimant = Person::signed_in(ids.mint(NOW), claims, &mapping(), NOW).identity;
        assert!(claimant.is_same_as(&owner) && owner.is_same_as(&claimant));
        assert!(claimant.deciding_as(Some(owner.label().into())).is_err());
        let keys = [(); 2].map(|()| Identity::bare(ids.mint(NOW), owner.label().into()));
        assert!(!keys[0].is_same_as(&keys[1]));
    }
}
