//! Keys and projects.

use std::time::Duration;

use crate::domain::Error;
use crate::domain::access::{
    Administer, Caller, IssueKeys, Key, KeyHash, KeyRequest, May, Operate, Project, Role,
    new_secret,
};
use crate::domain::agent::Secret;
use crate::domain::audit::{Act, Action};
use crate::domain::id::{Id, KeyId, ProjectId};
use crate::domain::record::Idempotency;
use crate::domain::spending::Subject;
use crate::engine::limits::admission::{Lane, Ticket};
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

    /// The subject that the caller's key fixes, or else `stated`. It refuses if they differ. Like
    /// `caller.agent` and `caller.run`, it is known without a message or a wait.
    pub fn subject_for(&self, caller: &Caller, stated: Option<Subject>) -> Result<Option<Subject>> {
        Ok(self.core.directory.subject_for(caller, stated)?)
    }

    /// The same for a run that the caller is about to start.
    pub(super) fn subject_of_start(
        &self,
        caller: &Caller,
        stated: Option<Subject>,
    ) -> Result<Option<Subject>> {
        if let Some(run) = caller.run {
            let why = format!("this key is only for run {run}, and cannot start another");
            return Err(Error::Forbidden(why).into());
        }
        self.subject_for(caller, stated)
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

    /// Whether `secret` is a key in use, or has ever been one of the first project's.
    pub async fn knows_key(&self, secret: &str) -> Result<bool> {
        let (project, hash) = (self.first_project()?, KeyHash::of(secret.as_bytes()));
        let find = self.ask_project(project, Ticket::EXEMPT, async move |actor, engine| {
            let is_in_use = engine.core.directory.caller(&hash).is_some();
            Ok(is_in_use || actor.keys.iter().any(|key| key.hash == hash))
        });
        find.await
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
            let act = Act::by(project, key.id, Action::KeyCreated, key.id);
            let whence = if keys.is_empty() { "set" } else { "replaced" };
            actor
                .journal
                .audit(act.detail(format_args!("{}, {whence} at start-up", describe(&key))));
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

    /// Only an admin may make a key that is not for one run.
    pub async fn create_key(
        &self,
        caller: May<IssueKeys>,
        request: KeyRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<NewKey> {
        if let Some(run) = request.run {
            return self.create_run_key(*caller, run, request, idempotency).await;
        }
        let caller = caller.may::<Administer>()?;
        let ticket = self.admit(Lane::Write).await?;
        let create = self.ask_project(caller.project, ticket, async move |actor, engine| {
            if let Some(first) = actor.journal.first_answer(engine, idempotency).await? {
                let key = Key { name: request.name, subject: request.subject, ..first };
                return Ok(NewKey { key, secret: None });
            }
            request.check(engine.now())?;
            let KeyRequest { name, role, agent, acts_for_others, expires_at, subject, .. } =
                request;
            let agent = agent.map(|agent| engine.core.directory.find_agent(&caller, &agent));
            let agent = agent.transpose()?.map(|agent| agent.id());
            let (secret, hash) = new_secret();
            let plain = engine.mint_key(caller.project, name, role, hash);
            let key = Key { agent, acts_for_others, expires_at, subject, ..plain };
            actor
                .journal
                .audit(Act::new(&caller, Action::KeyCreated, key.id).detail(describe(&key)));
            // The receipt outlives an erased subject, and a repeat brings the names again.
            actor.commit(engine, None, vec![key.clone()], idempotency, &key.without_subject());
            Ok(NewKey { key, secret: Some(secret) })
        });
        create.await
    }

    /// Newest first, expired ones too.
    pub async fn keys(&self, caller: May<Administer>) -> Result<Vec<Key>> {
        let ticket = self.admit(Lane::Read).await?;
        let list = self.ask_project(caller.project, ticket, async |actor, engine| {
            let listed = actor.keys.iter().filter(|key| !engine.core.directory.is_revoked(key.id));
            Ok(listed.rev().cloned().collect())
        });
        list.await
    }

    /// A key that is not an admin's may revoke only those that it made, and they go with it.
    pub async fn revoke_key(
        &self,
        caller: May<IssueKeys>,
        id: KeyId,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        let ticket = self.admit(Lane::Urgent).await?;
        let revoke = self.ask_project(caller.project, ticket, async move |actor, engine| {
            if let Some(()) = actor.journal.first_answer(engine, idempotency).await? {
                return Ok(());
            }
            let key = actor.unrevoked_keys().find(|key| key.id == id);
            if key.is_none_or(|key| key.made_by != Some(caller.key)) {
                caller.may::<Administer>()?;
            }
            let key = key.ok_or_else(|| id.not_found())?;
            if !actor.keys.iter().any(|other| other.is_lasting_admin() && other.id != id) {
                return Err(Error::LastAdminKey.into());
            }
            let act = Act::new(&caller, Action::KeyRevoked, id).detail(describe(key));
            let is_audited = key.run.is_none();
            let made = actor.keys.iter().filter(|made| made.made_by == Some(id));
            let keys = made.filter(|_| key.role != Role::Admin).chain([key]);
            let keys = keys.map(|key| key.revoked(engine.now())).collect();
            // Keys for one run come and go with their runs, and are no part of the audit log.
            if is_audited {
                actor.journal.audit(act);
            }
            actor.commit(engine, None, keys, idempotency, &());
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
            actor
                .journal
                .audit(Act::new(&caller, Action::ProjectCreated, project.id).detail(&project.name));
            actor.commit(engine, new_project, keys, idempotency, &(&project, &key));
            Ok((project, NewKey { key, secret: Some(secret) }))
        });
        create.await
    }

    fn first_project(&self) -> Result<ProjectId, Error> {
        self.core.directory.first_project().ok_or_else(|| Error::not_found("project", "default"))
    }

    pub(super) fn mint_key(
        &self,
        project: ProjectId,
        name: String,
        role: Role,
        hash: KeyHash,
    ) -> Key {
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
            subject: None,
            run: None,
            made_by: None,
        }
    }
}

fn describe(key: &Key) -> String {
    format!("{} ({})", key.lasting_name(), key.role.name())
}
