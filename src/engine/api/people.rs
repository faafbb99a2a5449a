//! Who a caller is, and what the mapping gives a person.
//!
//! People belong to no project, so a lock guards them rather than an actor. It is held until a
//! change is appended, which keeps the log in the same order as memory.

use foldhash::HashMap;

use crate::domain::access::Caller;
use crate::domain::id::{Id, KeyId, ProjectId};
use crate::domain::people::{Claims, Identity, Membership, Person, unmapped};
use crate::domain::record::{Change, Record};
use crate::domain::time::Timestamp;
use crate::engine::{Engine, Result};
use crate::memory::{Charge, Use};

/// Only those who have had a role, so strangers cannot make it grow.
#[derive(Default)]
pub(in crate::engine) struct People {
    by_id: HashMap<KeyId, (Person, Charge)>,
}

impl People {
    pub fn get(&self, id: KeyId) -> Option<&Person> {
        self.by_id.get(&id).map(|(person, _)| person)
    }

    fn find(&self, fits: impl Fn(&Person) -> bool) -> Option<&Person> {
        self.by_id.values().map(|(person, _)| person).find(|person| fits(person))
    }

    /// They count towards the first project's memory, as the server's own.
    pub fn insert(&mut self, engine: &Engine, person: Person) {
        let mut charge = engine.memory().account(0).empty(Use::Agents);
        charge.force(person.weight());
        self.by_id.insert(person.identity.id, (person, charge));
    }
}

impl Membership {
    pub(super) fn caller(&self, person: KeyId, expires_at: Option<Timestamp>) -> Caller {
        let Self { project, role, .. } = *self;
        Caller {
            project,
            key: person,
            role,
            agent: None,
            run: None,
            acts_for_others: false,
            expires_at,
        }
    }
}

impl Engine {
    pub fn identity(&self, caller: &Caller) -> Result<Identity> {
        if let Some(person) = self.core.directory.people.read().get(caller.key) {
            return Ok(self.core.options.mapping.identity(person, self.now()));
        }
        Ok(Identity::of_key(&self.core.directory.key(caller.key)?))
    }

    /// `None` for a key. The id must come from something that the caller has been given.
    pub fn person_label(&self, id: KeyId) -> Option<String> {
        Some(self.core.directory.people.read().get(id)?.identity.label().into())
    }

    /// The projects that a person may choose from. A key has none.
    pub fn memberships(&self, who: &Identity) -> Vec<Membership> {
        self.core.options.mapping.memberships(who, &self.core.directory.project_names.read())
    }

    /// For a person whose address another service, such as Slack, has verified. They have the
    /// groups of their last sign-in, unless that was too long ago.
    pub async fn caller_for_address(&self, project: ProjectId, address: &str) -> Result<Caller> {
        let (caller, seq) = {
            let (mut people, now) = (self.core.directory.people.write(), self.now());
            let known = people.find(|person| person.identity.has_address(address)).cloned();
            let is_new = known.is_none();
            let mut person = known.unwrap_or_else(|| Person::of_address(Id::none(), address));
            let identity = self.core.options.mapping.identity(&person, now);
            let own = self.memberships(&identity).into_iter().find(|own| own.project == project);
            let membership = own.ok_or_else(|| unmapped(&identity))?;
            if is_new {
                person.identity.id = self.core.ids.mint(now);
                self.save_people(&mut people, vec![person.clone()]);
            }
            (membership.caller(person.identity.id, None), self.core.log.appended())
        };
        self.core.log.wait(seq).await?;
        Ok(caller)
    }

    /// Keeps what the provider said, and gives who they are. Someone who is known is updated even
    /// if they now have no role, so that their other sessions lose theirs too.
    pub(super) fn learn_of(&self, claims: Claims) -> Result<Identity> {
        let (mut people, now) = (self.core.directory.people.write(), self.now());
        let mut person = Person::signed_in(Id::none(), claims, &self.core.options.mapping, now);
        let address = person.identity.address.as_deref();
        let holder = address.and_then(|own| people.find(|other| other.identity.has_address(own)));
        let known = people.find(|other| other.account == person.account);
        person.identity.id = match known.or(holder.filter(|other| other.account.is_none())) {
            Some(known) => known.identity.id,
            None if self.memberships(&person.identity).is_empty() => return Ok(person.identity),
            None => {
                self.memory().account(0).has_room(Use::Agents, person.weight())?;
                self.core.ids.mint(now)
            }
        };
        let former = holder.filter(|other| other.identity.id != person.identity.id);
        let mut changed = Vec::from_iter(former.map(Person::without_address));
        changed.push(person.clone());
        self.save_people(&mut people, changed);
        Ok(person.identity)
    }

    fn save_people(&self, people: &mut People, changed: Vec<Person>) {
        let change = Change::PeopleSaved(changed.clone());
        self.append(&Record { at: self.now(), change, receipt: None });
        changed.into_iter().for_each(|person| people.insert(self, person));
    }
}
