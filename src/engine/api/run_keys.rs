//! Keys for one run, which whoever drives the run may make.
//!
//! Such a key stops working when its run ends. That writes no record, since start-up derives it
//! from the run again. The project revokes the dead keys whenever it makes a new one.

use super::NewKey;
use crate::domain::Error;
use crate::domain::access::{Caller, Key, KeyRequest, new_secret};
use crate::domain::id::RunId;
use crate::domain::record::Idempotency;
use crate::domain::run::{Run, Status};
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::live::feed::Closed;
use crate::engine::project::ProjectActor;
use crate::engine::{Engine, Result};

/// Only admins make the keys that can make these, so this bounds them in sum.
const MOST_BY_ONE_KEY: usize = 1_000;

impl Engine {
    pub(super) async fn create_run_key(
        &self,
        caller: Caller,
        run: RunId,
        request: KeyRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<NewKey> {
        if caller.run.is_some() {
            return Err(Error::Forbidden("a key for one run cannot make keys".into()).into());
        }
        let read = self.on_run(caller, run, Lane::Read, async |run, _| Ok(run.live.run.clone()));
        let (found, ticket) = (read.await?, self.admit(Lane::Write).await?);
        let create = self.ask_project(caller.project, ticket, async move |actor, engine| {
            if let Some(first) = actor.journal.first_answer(engine, idempotency).await? {
                let key = Key { name: request.name, ..first };
                return Ok(NewKey { key, secret: None });
            }
            engine.check_run_key(&caller, &request, &found)?;
            let mut keys = engine.keys_to_discard(actor, &caller)?;
            let (secret, hash) = new_secret();
            let key = Key {
                agent: Some(found.agent),
                subject: found.shares().subject.clone(),
                run: Some(run),
                made_by: Some(caller.key),
                expires_at: request.expires_at.into_iter().chain(caller.expires_at).min(),
                ..engine.mint_key(caller.project, request.name, request.role, hash)
            };
            keys.push(key.clone());
            // The receipt outlives an erased run, so it does not hold the run's subject.
            actor.commit(engine, None, keys, idempotency, &key.without_subject());
            Ok(NewKey { key, secret: Some(secret) })
        });
        let new = create.await?;
        // The run may have ended, or been erased, before its key was there to hear of it.
        let again = self.ask_run(None, run, Ticket::EXEMPT, async move |actor, engine| {
            engine.update_run_keys(run, Some(actor.live.run.status));
            Ok(())
        });
        again.durable(self).await.inspect_err(|_| self.update_run_keys(run, None))?;
        Ok(new)
    }

    fn check_run_key(&self, caller: &Caller, request: &KeyRequest, run: &Run) -> Result<(), Error> {
        let directory = &self.core.directory;
        request.check(self.now())?;
        // Its maker's revocation would not have reached a key that is made after it.
        if !self.is_still_valid(caller) {
            return Err(Error::Forbidden("this key is no longer valid".into()));
        }
        let agent = request.agent.as_ref().map(|agent| directory.find_agent(caller, agent));
        let problem = if agent.transpose()?.is_some_and(|agent| agent.id() != run.agent) {
            "`agent` is not the run's; leave it out"
        } else if request.subject.is_some() && request.subject != run.shares().subject {
            "`subject` is not the run's; leave it out"
        } else if run.execution.is_some() {
            "`run_id` names a durable execution, whose agent signs its requests and needs no key"
        } else {
            return run.is_running().then_some(()).ok_or(Error::RunStopped(run.status));
        };
        Err(Error::Invalid(problem.into()))
    }

    /// The revocations of the keys for one run that no longer work, and of the maker's oldest one
    /// for a halted run if it has no room for another.
    fn keys_to_discard(&self, actor: &ProjectActor, maker: &Caller) -> Result<Vec<Key>, Error> {
        let run_keys = actor.keys.iter().filter(|key| key.run.is_some());
        let (mut own, mut dead): (Vec<_>, Vec<_>) =
            run_keys.partition(|key| self.is_still_valid(&key.caller()));
        own.retain(|key| key.made_by == Some(maker.key));
        if own.len() >= MOST_BY_ONE_KEY {
            let is_halted =
                |key: &&Key| key.run.is_some_and(|run| self.core.directory.is_halted(run));
            dead.push(own.into_iter().find(is_halted).ok_or_else(|| {
                Error::Conflict(format!(
                    "this key has made {MOST_BY_ONE_KEY} keys for runs that are still running; end \
                     those runs, or revoke their keys"
                ))
            })?);
        }
        Ok(dead.into_iter().map(|key| key.revoked(self.now())).collect())
    }

    /// Call it when a run's status changes, or with `None` when it is erased.
    pub(in crate::engine) fn update_run_keys(&self, run: RunId, status: Option<Status>) {
        if self.core.directory.follow_run(run, status) {
            self.core.feed.close(Closed::KeyRevoked, |caller| caller.run == Some(run));
        }
    }
}
