//! The project actor: it owns the project's keys, and keeps its agents' names apart.

use serde::Serialize;

use super::limits::admission::Ticket;
use super::live::feed::Closed;
use super::storage::journal::Journal;
use super::{Engine, Result};
use crate::domain::access::{Key, Project};
use crate::domain::id::ProjectId;
use crate::domain::record::{Change, Idempotency, Scope};

pub(super) struct ProjectActor {
    id: ProjectId,
    /// Oldest first. Revoked ones are kept too, unless they were for one run.
    pub keys: Vec<Key>,
    pub journal: Journal,
}

impl ProjectActor {
    pub fn new(id: ProjectId, keys: Vec<Key>) -> Self {
        Self { id, keys, journal: Journal::reopened(Scope::Project(id)) }
    }

    pub fn unrevoked_keys(&self) -> impl DoubleEndedIterator<Item = &Key> {
        self.keys.iter().filter(|key| key.revoked_at.is_none())
    }

    /// Saves keys of this project, or of `new_project` along with it.
    pub fn commit(
        &mut self,
        engine: &Engine,
        new_project: Option<Project>,
        keys: Vec<Key>,
        idempotency: Option<Idempotency>,
        answer: &impl Serialize,
    ) {
        let change = Change::Access { project: new_project.clone(), keys: keys.clone() };
        let project = new_project.as_ref().map_or(self.id, |new| new.id);
        self.journal.commit(engine, project, engine.now(), change, idempotency, answer);
        if let Some(project) = &new_project {
            engine.core.directory.add_project(project.clone(), Self::new(project.id, keys.clone()));
        }
        for key in keys {
            engine.core.directory.publish_key(&key);
            if key.revoked_at.is_some() {
                engine.core.feed.close(Closed::KeyRevoked, |caller| caller.key == key.id);
            }
            match self.keys.iter_mut().find(|known| known.id == key.id) {
                Some(known) => *known = key,
                None => self.keys.extend(new_project.is_none().then_some(key)),
            }
        }
        self.keys.retain(|key| !key.is_discarded());
    }
}

impl Engine {
    pub(super) async fn ask_project<T: Send + 'static>(
        &self,
        id: ProjectId,
        ticket: Ticket,
        work: impl AsyncFnOnce(&mut ProjectActor, &Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mailbox = self.core.directory.project(id)?;
        // The work may have asked an agent, so its answer rests on all that is appended.
        let reply = mailbox.ask(self, ticket, async move |actor, engine| {
            (work(actor, engine).await, engine.core.log.appended())
        });
        reply.durable(self).await
    }
}
