//! Bringing up to date the histories that a call's rules read. A run's own is read from its trace
//! when a call needs it, so logging a step costs nothing more.

use std::sync::Arc;

use foldhash::HashSet;

use super::RunActor;
use super::groups::Held;
use super::tracker::{Tracker, Update, heeds, remembers};
use crate::domain::guard::history::{Membership, Past, Scope};
use crate::domain::run::OpenCall;
use crate::domain::step::Step;
use crate::engine::agent::Published;
use crate::engine::{Engine, Result};

const BYTES_AT_ONCE: usize = 1 << 20;

pub(super) struct OwnHistory {
    pub tracker: Box<Tracker>,
    /// How much of the run's `history_length` it covers.
    read: u64,
    /// The calls that have opened or closed since.
    pub changed: HashSet<OpenCall>,
}

/// The histories that one call is judged by. Other runs wait for those that they share.
#[derive(Default)]
pub(super) struct Histories {
    member: Membership,
    pub own: Option<Box<OwnHistory>>,
    /// Its family's and its session's.
    shared: [Option<Held>; 2],
}

impl Histories {
    pub fn are_read(&self) -> bool {
        self.own.is_some() || self.shared.iter().any(Option::is_some)
    }

    /// For the enforced rules, and for the shadow.
    pub fn pasts(&mut self) -> [Past<'_>; 2] {
        let own = self.own.as_mut().map(|own| &mut *own.tracker);
        let [family, session] = self.shared.each_mut().map(|held| held.as_mut()?.as_deref_mut());
        let mut pasts = [(); 2].map(|()| Past { member: self.member, ..Past::default() });
        for (scope, tracker) in [own, family, session].into_iter().enumerate() {
            for (past, history) in
                pasts.iter_mut().zip(tracker.into_iter().flat_map(|own| &mut own.histories))
            {
                past.histories[scope] = Some(history);
            }
        }
        pasts
    }
}

impl RunActor {
    /// `read` says which, by [`Scope::KEPT`]. The agent's rules must have been compiled.
    pub(super) async fn histories(
        &mut self,
        engine: &Engine,
        agent: &Arc<Published>,
        read: [bool; 3],
    ) -> Result<Histories> {
        let mut histories =
            Histories { member: self.live.run.membership(), ..Histories::default() };
        if read[Scope::Run as usize] {
            histories.own = Some(match self.history.take() {
                Some(own) if self.is_current(&own, agent) => own,
                stale => Box::pin(self.update_own(engine, agent, stale)).await?,
            });
        }
        if read[1..].contains(&true) {
            for group in Vec::from_iter(self.live.run.groups()) {
                let scope = group.scope() as usize;
                if read[scope] {
                    let holding = engine.core.groups.hold(engine, group, agent, histories.member);
                    let (held, seq) = Box::pin(holding).await?;
                    self.rest_on(seq);
                    histories.shared[scope - 1] = Some(held);
                }
            }
        }
        Ok(histories)
    }

    fn is_current(&self, own: &OwnHistory, agent: &Published) -> bool {
        own.tracker.rules_version == agent.rules_version
            && own.read == self.live.history_length()
            && own.changed.is_empty()
    }

    async fn update_own(
        &mut self,
        engine: &Engine,
        agent: &Arc<Published>,
        stale: Option<Box<OwnHistory>>,
    ) -> Result<Box<OwnHistory>> {
        let stale = stale.filter(|own| own.tracker.rules_version == agent.rules_version);
        let mut own = stale.unwrap_or_else(|| {
            let tracker =
                Tracker::new(agent, Scope::Run, self.live.run.membership(), &self.agent.memory);
            Box::new(OwnHistory { tracker, read: 0, changed: self.live.open_calls().collect() })
        });
        let changed = own.changed.drain();
        let mut updates =
            Vec::from_iter(changed.map(|call| Update::of_open_call(&self.live, call)));
        loop {
            let mut bytes = 0;
            while own.read < self.live.history_length() && bytes < BYTES_AT_ONCE {
                let more = self.updates_at(engine, agent, own.read).await?;
                bytes += more.iter().map(Update::bytes).sum::<usize>();
                updates.extend(more);
                own.read += 1;
            }
            if updates.is_empty() {
                return Ok(own);
            }
            own.tracker =
                own.tracker.apply_all(engine, agent, std::mem::take(&mut updates)).await?;
        }
    }

    async fn updates_at(
        &mut self,
        engine: &Engine,
        agent: &Published,
        index: u64,
    ) -> Result<Vec<Update>> {
        let (rules, mut loaded) = (agent.rules(), Vec::<(u64, Arc<Step>)>::new());
        loop {
            let step = |index| {
                let found =
                    loaded.iter().find(|(own, _)| *own == index).map(|(_, step)| step.clone());
                found.or_else(|| self.step_in_memory(index)).ok_or(index)
            };
            match self.live.events_at(index, remembers(rules), step) {
                Ok(events) => {
                    let events = events.into_iter().filter(|(_, event)| heeds(rules, event));
                    return Ok(events.map(|event| Update::of_event(&self.live, event)).collect());
                }
                Err(missing) => loaded.push((missing, self.step_at(engine, missing).await?)),
            }
        }
    }
}
