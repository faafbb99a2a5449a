//! Keys and projects.

use std::time::Duration;

use crate::domain::Error;
use crate::domain::access::{
    Administer, Caller, Key, KeyHash, KeyRequest, May, Operate, Project, Role, new_secret,
};
use crate::domain::agent::Secret;
use crate::domain::id::{Id, KeyId, ProjectId};
use crate::domain::record::Idempotency;
use crate::engine::admission::{Lane, Ticket};
use crate::engine::{Engine, Result};

/// The clock may jump, so a wait for a key to expire looks at it this often.
const EXPIRY_RECHECK: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct NewKey {
    pub key: Key,
    /// `None` in the answer to a repeat: a secret is shown once and never stored.
    pub secret: Option<Secret>,
}

impl Engine {
    pub fn authenticate(&self, secret: &[u8]) -> Option<Caller> {
        self.core.directory.caller(&KeyHash::of(secret)).filter(|caller| !self.has_expired(caller))
    }

    /// Whether the caller's key still works, for a request that has been open for a while.
    pub fn is_still_valid(&self, caller: &Caller) -> bool {
        !self.core.directory.is_revoked(caller.key) && !self.has_expired(caller)
    }

    fn has_expired(&self, caller: &Caller) -> bool {
        caller.expires_at.is_some_and(|at| at <= self.now())
    }

    /// What `work` gives, or `None` as soon as the caller's key has expired.
    pub(in crate::engine) async fn unless_expired<T>(
        &self,
        caller: &Caller,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let Some(expires_at) = caller.expires_at else { return Some(work.await) };
        let mut work = std::pin::pin!(work);
        while !self.has_expired(caller) {
            let wait = expires_at.since(self.now()).min(EXPIRY_RECHECK);
            if let Ok(done) = tokio::time::timeout(wait, &mut work).await {
                return (!self.has_expired(caller)).then_some(done);
            }
        }
        None
    }

    /// Whether `configure_admin_key` has ever been called on this data.
    pub async fn has_admin_key(&self) -> Result<bool> {
        let project = self.first_project()?;
        self.ask_project(project, Ticket::EXEMPT, async |actor, _| Ok(!actor.keys.is_empty())).await
    }

    /// Makes `secret` the first project's configured admin key, in place of the one before it.
    /// If it is the same as last time nothing changes, so a key that was deleted stays deleted.
    pub async fn configure_admin_key(&self, secret: &str) -> Result<()> {
        let (project, hash) = (self.first_project()?, KeyHash::of(secret.as_bytes()));
        let configure = self.ask_project(project, Ticket::EXEMPT, async move |actor, engine| {
            let previous = actor.keys.iter().rfind(|key| key.configured);
            if previous.is_some_and(|key| key.hash == hash) {
                return Ok(());
            }
            if engine.core.directory.caller(&hash).is_some() {
                let cure = "the admin key is already in use as another key; choose a new one";
                return Err(Error::Invalid(cure.into()).into());
            }
            let replaced = previous.filter(|key| key.revoked_at.is_none());
            let mut keys = Vec::from_iter(replaced.map(|key| key.revoked(engine.now())));
            let key = engine.mint_key(project, "admin".into(), Role::Admin, hash);
            keys.push(Key { configured: true, ..key });
            actor.commit(engine, None, keys, None, &());
            Ok(())
        });
        configure.await
    }

    /// The first project's newest lasting admin key, for a program that holds the engine and so needs no key.
    pub async fn operator(&self) -> Result<Caller> {
        let project = self.first_project()?;
        let find = self.ask_project(project, Ticket::EXEMPT, async move |actor, _| {
            let key = actor.keys.iter().rfind(|key| key.is_lasting_admin());
            Ok(key.ok_or_else(|| Error::not_found("key", "admin"))?.caller())
        });
        find.await
    }

    pub async fn create_key(
        &self,
        caller: May<Administer>,
        request: KeyRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<NewKey> {
        let ticket = self.admit(Lane::Write).await?;
        let create = self.ask_project(caller.project, ticket, async move |actor, engine| {
            if let Some(key) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(NewKey { key, secret: None });
            }
            request.check(engine.now())?;
            let KeyRequest { name, role, agent, acts_for_others, expires_at } = request;
            let agent = agent.map(|agent| engine.core.directory.find_agent(&caller, &agent));
            let agent = agent.transpose()?.map(|agent| agent.id());
            let (secret, hash) = new_secret();
            let plain = engine.mint_key(caller.project, name, role, hash);
            let key = Key { agent, acts_for_others, expires_at, ..plain };
            actor.commit(engine, None, vec![key.clone()], idempotency, &key);
            Ok(NewKey { key, secret: Some(secret) })
        });
        create.await
    }

    /// Newest first, expired ones too.
    pub async fn keys(&self, caller: May<Administer>) -> Result<Vec<Key>> {
        let ticket = self.admit(Lane::Read).await?;
        let list = self.ask_project(caller.project, ticket, async |actor, _| {
            Ok(actor.unrevoked_keys().rev().cloned().collect())
        });
        list.await
    }

    pub async fn revoke_key(
        &self,
        caller: May<Administer>,
        id: KeyId,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        let ticket = self.admit(Lane::Urgent).await?;
        let revoke = self.ask_project(caller.project, ticket, async move |actor, engine| {
            if let Some(()) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(());
            }
            let key =
                actor.unrevoked_keys().find(|key| key.id == id).ok_or_else(|| id.not_found())?;
            if !actor.keys.iter().any(|other| other.is_lasting_admin() && other.id != id) {
                return Err(Error::LastAdminKey.into());
            }
            actor.commit(engine, None, vec![key.revoked(engine.now())], idempotency, &());
            Ok(())
        });
        revoke.await
    }

    /// Gives the project and its first admin key.
    pub async fn create_project(
        &self,
        caller: May<Operate>,
        name: String,
        idempotency: Option<Idempotency>,
    ) -> Result<(Project, NewKey)> {
        let ticket = self.admit(Lane::Write).await?;
        let create = self.ask_project(caller.project, ticket, async move |actor, engine| {
            if let Some((project, key)) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok((project, NewKey { key, secret: None }));
            }
            let (created_at, (secret, hash)) = (engine.now(), new_secret());
            let project = Project { id: engine.core.ids.mint(created_at), name, created_at };
            let key = engine.mint_key(project.id, "admin".into(), Role::Admin, hash);
            let (new_project, keys) = (Some(project.clone()), vec![key.clone()]);
            actor.commit(engine, new_project, keys, idempotency, &(&project, &key));
            Ok((project, NewKey { key, secret: Some(secret) }))
        });
        create.await
    }

    fn first_project(&self) -> Result<ProjectId, Error> {
        self.core.directory.first_project().ok_or_else(|| Error::not_found("project", "default"))
    }

    fn mint_key(&self, project: ProjectId, name: String, role: Role, hash: KeyHash) -> Key {
        let created_at = self.now();
        let id = self.core.ids.mint(created_at);
        Key {
            id,
            project,
            name,
            role,
            hash,
            configured: false,
            created_at,
            revoked_at: None,
            agent: None,
            acts_for_others: false,
            expires_at: None,
        }
    }
}
