//! Signing in to the dashboard, and out.

use std::time::Duration;

use crate::domain::Error;
use crate::domain::access::{Caller, Decide, KeyHash, May, Oversee, new_secret};
use crate::domain::agent::Secret;
use crate::domain::audit::{Act, Action};
use crate::domain::id::{Id, ProjectId};
use crate::domain::people::{Claims, Identity, unmapped};
use crate::domain::record::{Change, Record};
use crate::domain::session::Session;
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Party, Requester, Result};

/// A session that has not ended, with the role that its holder has now.
#[derive(Clone, Debug)]
pub struct SignedIn {
    pub caller: Caller,
    pub identity: Identity,
    session: Session,
}

impl SignedIn {
    pub fn has_proof(&self, proof: &[u8]) -> bool {
        self.session.proof == KeyHash::of(proof)
    }
}

/// Its secrets are given once, and only their hashes are kept.
#[derive(Debug)]
pub struct NewSession {
    pub token: Secret,
    pub proof: Secret,
    pub lifetime: Duration,
}

impl Engine {
    pub fn session(&self, token: &[u8]) -> Option<SignedIn> {
        let (directory, mapping) = (&self.core.directory, &self.core.options.mapping);
        let (session, now) = (directory.sessions.read().get(&KeyHash::of(token))?, self.now());
        let person = directory.people.read().get(session.holder).cloned();
        let (caller, identity) = match person {
            Some(person) if mapping.trusts_account_of(&person) => {
                let identity = mapping.identity(&person, now);
                let memberships = self.memberships(&identity);
                let own = memberships.iter().find(|own| own.project == session.project)?;
                // The setting may have been lowered since.
                let ends = session.started_at.plus(mapping.session_lifetime);
                (own.caller(session.holder, Some(ends.min(session.expires_at))), identity)
            }
            Some(_) => return None,
            None => directory
                .key(session.holder)
                .map(|key| (key.caller(), Identity::of_key(&key)))
                .ok()?,
        };
        let is_current = now < session.expires_at && self.is_still_valid(&caller);
        is_current.then_some(SignedIn { caller, identity, session })
    }

    /// `replaced` is the session that the browser had, which ends.
    pub async fn sign_in_with_key(
        &self,
        caller: May<Oversee>,
        replaced: Option<SignedIn>,
    ) -> Result<NewSession> {
        self.start_session(*caller, self.now(), Session::LIFETIME_FOR_KEYS, replaced).await
    }

    /// They begin in the project of `replaced` if they have a role there, or else in their oldest.
    pub async fn sign_in_person(
        &self,
        claims: Claims,
        replaced: Option<SignedIn>,
    ) -> Result<NewSession> {
        let identity = self.learn_of(claims)?;
        let (all, last) = (self.memberships(&identity), replaced.as_ref().map(|own| own.caller));
        let same = all.iter().find(|own| last.is_some_and(|last| last.project == own.project));
        let Some(membership) = same.or(all.first()) else {
            self.core.log.wait(self.core.log.appended()).await?;
            return Err(unmapped(&identity).into());
        };
        let (caller, lifetime) =
            (membership.caller(identity.id, None), self.core.options.mapping.session_lifetime);
        Requester::identify(Party::of(&caller));
        self.start_session(caller, self.now(), lifetime, replaced).await
    }

    /// Exchanges a person's session for one in another of their projects, which lasts no longer.
    pub async fn switch_project(&self, from: SignedIn, to: ProjectId) -> Result<NewSession> {
        let membership = self.memberships(&from.identity).into_iter().find(|own| own.project == to);
        let caller = membership.ok_or_else(|| to.not_found())?.caller(from.identity.id, None);
        let Session { started_at, expires_at, .. } = from.session;
        self.start_session(caller, started_at, expires_at.since(started_at), Some(from)).await
    }

    async fn start_session(
        &self,
        caller: Caller,
        started_at: Timestamp,
        lifetime: Duration,
        replaced: Option<SignedIn>,
    ) -> Result<NewSession> {
        // Those who can stop an agent or free space must get in even when the disk is low.
        let lane = if caller.may::<Decide>().is_ok() { Lane::Outcome } else { Lane::Write };
        let _ticket = self.admit(lane).await?;
        let ((token_text, token), (proof_text, proof)) = (new_secret(), new_secret());
        let (Caller { project, key: holder, .. }, now) = (caller, self.now());
        let expires_at = started_at.plus(lifetime);
        let session = Session { token, proof, holder, project, started_at, expires_at };
        let seq = {
            let mut all = self.core.directory.sessions.write();
            let replaced = replaced.map(|own| (own.session, all.remove(&own.session.token)));
            // A change of project must not bring back a session that has been signed out meanwhile.
            if replaced.is_some_and(|(own, found)| found.is_none() && own.started_at == started_at)
            {
                return Err(
                    Error::Conflict("this session has just ended; sign in again".into()).into()
                );
            }
            let ended = replaced.and_then(|(_, found)| found).into_iter();
            let ended = ended.chain(all.make_room(holder, now));
            let mut changes = Vec::from_iter(ended.map(|own| Change::SessionEnded(own.token)));
            changes.push(Change::SessionStarted(Box::new(session)));
            all.insert(session);
            let act = Act::new(&caller, Action::SignedIn, holder).detail(caller.role.name());
            let change = Change::Together(changes).audited(act);
            self.append_for(project, &Record { at: now, change, receipt: None })
        };
        self.core.log.wait(seq).await?;
        Ok(NewSession { token: token_text, proof: proof_text, lifetime: expires_at.since(now) })
    }

    pub async fn sign_out(&self, SignedIn { caller, session, .. }: SignedIn) -> Result<()> {
        let _ticket = self.admit(Lane::Urgent).await?;
        {
            let mut all = self.core.directory.sessions.write();
            if all.remove(&session.token).is_some() {
                let act = Act::new(&caller, Action::SignedOut, caller.key);
                let change = Change::SessionEnded(session.token).audited(act);
                self.append_for(caller.project, &Record { at: self.now(), change, receipt: None });
            }
        }
        Ok(self.core.log.wait(self.core.log.appended()).await?)
    }
}
