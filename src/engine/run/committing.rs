//! Deciding a command, and committing it as one record with all that it changes above the run.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::MutexGuard;
use serde::Serialize;

use super::RunActor;
use super::family::Borrowed;
use crate::domain;
use crate::domain::counter::{Bucket, Counters};
use crate::domain::id::AgentId;
use crate::domain::record::{Change, Idempotency};
use crate::domain::run::{Above, Context, Decided, LiveRun, RunEvent, movement};
use crate::domain::spending::{Movement, Subject};
use crate::domain::time::Timestamp;
use crate::engine::agent::{AgentHandle, Published, Shared};
use crate::engine::panics::deciding;
use crate::engine::{Engine, Result};

/// The agent version and the time under which a command is decided.
pub(super) struct Occasion {
    pub agent: Arc<Published>,
    pub now: Timestamp,
    /// Whether it needs the agent's counters.
    pub counts: bool,
}

/// An agent whose budgets a run spends from, and the subject that it spends as.
pub(in crate::engine) struct Payer {
    handle: Arc<AgentHandle>,
    agent: Arc<Published>,
    subject: Option<Subject>,
}

/// What those agents' runs share, held still until the record is appended.
pub(in crate::engine) struct Locked<'a>(Vec<(&'a Payer, MutexGuard<'a, Shared>)>);

impl Payer {
    pub fn new(
        handle: &Arc<AgentHandle>,
        agent: Arc<Published>,
        subject: Option<&Subject>,
    ) -> Self {
        Self { handle: handle.clone(), agent, subject: subject.cloned() }
    }
}

impl<'a> Locked<'a> {
    /// Adds their budgets to `above`. Locks are taken in the order of agents' ids.
    pub fn new(
        engine: &Engine,
        payers: &'a mut [Payer],
        above: &mut Above,
        now: Timestamp,
    ) -> Self {
        payers.sort_by_key(|payer| payer.agent.config.agent.id);
        let mut locked = Self(Vec::new());
        for same_agent in payers.chunk_by(|a, b| Arc::ptr_eq(&a.handle, &b.handle)) {
            let shared = same_agent[0].handle.shared();
            for Payer { agent, subject, .. } in same_agent {
                let agent = &agent.config.agent;
                if !agent.settings.budgets.is_empty() {
                    let buckets = Bucket::all(now, agent.timezone(engine.core.options.timezone));
                    above.add_budgets(agent, subject.as_ref(), &shared.books, buckets);
                }
            }
            locked.0.push((&same_agent[0], shared));
        }
        locked
    }

    fn of(&mut self, agent: AgentId) -> Option<&mut Shared> {
        let found = self.0.iter_mut().find(|(payer, _)| payer.agent.config.agent.id == agent);
        found.map(|(_, shared)| &mut **shared)
    }

    /// Enters what record `seq` counts and books, and lets go.
    fn apply(
        mut self,
        engine: &Engine,
        own_agent: AgentId,
        events: &[RunEvent],
        seq: wal::Seq,
        now: Timestamp,
    ) {
        let mut unlocked = Vec::new();
        for event in events {
            let owner = match event {
                RunEvent::SlotTaken(slot) if slot.buckets.is_some() => own_agent,
                RunEvent::Booked(entry) => entry.0.agent,
                _ => continue,
            };
            match self.of(owner) {
                Some(shared) => shared.apply(event, seq, now),
                None => unlocked.push((owner, event)),
            }
        }
        drop(self);
        // A hold is settled in the books of an ancestor's agent even if that run has been erased.
        for (owner, event) in unlocked {
            if let Ok(agent) = engine.core.directory.agent(owner) {
                agent.shared().apply(event, seq, now);
            }
        }
    }

    /// The latest record that any of it reflects.
    pub fn seq(&self) -> wal::Seq {
        self.0.iter().map(|(_, shared)| shared.seq).max().unwrap_or(0)
    }
}

impl RunActor {
    /// Decides a command against the agent as it is now, and commits the outcome.
    pub fn decide<Answer: Serialize>(
        &mut self,
        engine: &Engine,
        idempotency: Option<Idempotency>,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let occasion = Occasion { agent: self.read_agent(), now: engine.now(), counts: false };
        self.decide_on(engine, occasion, (idempotency, |answer| answer), |run, context, _| {
            decide(run, context)
        })
    }

    /// For a command that takes no idempotency key.
    pub fn decide_once<Answer>(
        &mut self,
        engine: &Engine,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let occasion = Occasion { agent: self.read_agent(), now: engine.now(), counts: false };
        self.decide_on(engine, occasion, (None, |_| &()), |run, context, _| decide(run, context))
    }

    /// Commits a command that has nothing to answer.
    pub fn act(
        &mut self,
        engine: &Engine,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Vec<RunEvent>, domain::Error>,
    ) -> Result<()> {
        self.decide_once(engine, |run, context| Ok((decide(run, context)?, ())))
    }

    /// `kept` is the part of the answer that a repeat of the key gets. No events, no record.
    pub(super) fn decide_on<Answer, Kept: Serialize>(
        &mut self,
        engine: &Engine,
        Occasion { agent, now, counts }: Occasion,
        (idempotency, kept): (Option<Idempotency>, impl Fn(&Answer) -> &Kept),
        decide: impl FnOnce(
            &LiveRun,
            Context,
            Option<&Counters>,
        ) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let (mut above, mut payers) = (Above::default(), Vec::new());
        let own_agent = agent.config.agent.id;
        if counts || self.pays(&agent) {
            payers.push(Payer::new(
                &self.agent,
                agent.clone(),
                self.live.run.shares().subject.as_ref(),
            ));
        }
        self.look_up(&mut above, &mut payers);
        let mut locked = Locked::new(engine, &mut payers, &mut above, now);
        self.rest_on(locked.seq());
        let now = if counts { time_under_lock(engine, now) } else { now };

        let context = Context { above: &above, ..agent.context(engine, now) };
        let counters = locked.of(own_agent).map(|shared| &shared.counters);
        let (mut events, answer) = deciding(|| decide(&self.live, context, counters))??;
        if events.is_empty() {
            return Ok(answer);
        }
        events.extend(self.live.bookings(&events, context));
        let charges = self.charge_ancestors(engine, &events, now);
        let own = Change::Run { run: self.live.run.id, events };
        let change = match charges.is_empty() {
            true => own,
            false => Change::Together([own].into_iter().chain(charges).collect()),
        };
        let change = self.journal.commit(engine, now, change, idempotency, kept(&answer));

        let (own, charges) = split(change);
        locked.apply(engine, own_agent, &own, self.journal.last, now);
        self.absorb(engine, now, own);
        for (ancestor, events) in self.ancestors.iter_mut().filter_map(Borrowed::actor).zip(charges)
        {
            ancestor.journal.last = self.journal.last;
            ancestor.absorb(engine, now, events);
        }
        Ok(answer)
    }

    /// A hold may outlast the budget that it was taken under.
    fn pays(&self, agent: &Published) -> bool {
        !agent.config.agent.settings.budgets.is_empty() || !self.live.holds.is_empty()
    }

    fn look_up(&mut self, above: &mut Above, payers: &mut Vec<Payer>) {
        let (holds, mut seq) = (!self.live.holds.is_empty(), 0);
        for ancestor in self.ancestors.iter_mut().filter_map(Borrowed::actor) {
            seq = seq.max(ancestor.stand_above(above, payers, holds));
        }
        self.rest_on(seq);
    }

    /// Adds this run to what a descendant sees. Gives the record of its agent's version.
    fn stand_above(&self, above: &mut Above, payers: &mut Vec<Payer>, has_holds: bool) -> wal::Seq {
        let (agent, run) = (self.agent.published(), &self.live.run);
        above.add_ancestor(run, &agent.config.agent);
        let seq = agent.seq;
        if has_holds || !agent.config.agent.settings.budgets.is_empty() {
            payers.push(Payer::new(&self.agent, agent, run.shares().subject.as_ref()));
        }
        seq
    }

    /// What a new child of this run would have above it.
    pub(in crate::engine) fn above_child(&mut self) -> (Above, Vec<Payer>) {
        let (mut above, mut payers) = Default::default();
        let seq = self.stand_above(&mut above, &mut payers, false);
        self.rest_on(seq);
        self.look_up(&mut above, &mut payers);
        (above, payers)
    }

    /// One change for each ancestor, or none.
    fn charge_ancestors(
        &mut self,
        engine: &Engine,
        events: &[RunEvent],
        now: Timestamp,
    ) -> Vec<Change> {
        let moved = if self.ancestors.is_empty() { return Vec::new() } else { movement(events) };
        let charge = |ancestor: &mut RunActor| {
            let agent = ancestor.read_agent();
            let events = ancestor.live.charge_from_below(moved, agent.context(engine, now));
            Change::Run { run: ancestor.live.run.id, events }
        };
        let ancestors = self.ancestors.iter_mut().filter_map(Borrowed::actor);
        ancestors.filter(|_| moved != Movement::default()).map(charge).collect()
    }
}

/// Replay orders calls by their time, so it must not be before a slot that they saw given back.
/// It stays within the minute in which the call was judged, which chose its buckets and hours.
fn time_under_lock(engine: &Engine, judged_at: Timestamp) -> Timestamp {
    let rest_of_minute = Duration::from_millis(59_999 - judged_at.millis() % 60_000);
    engine.now().clamp(judged_at, judged_at.plus(rest_of_minute))
}

/// The run's own events, and each ancestor's.
fn split(change: Change) -> (Vec<RunEvent>, Vec<Vec<RunEvent>>) {
    let events = |change| if let Change::Run { events, .. } = change { events } else { Vec::new() };
    match change {
        Change::Together(all) => {
            let mut all = all.into_iter().map(events);
            (all.next().unwrap_or_default(), all.collect())
        }
        own => (events(own), Vec::new()),
    }
}
