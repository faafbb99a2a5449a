//! Deciding a command, and committing it as one record with all that it changes above the run.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::family::Borrowed;
use super::{BudgetOwner, Locked, RunActor};
use crate::domain;
use crate::domain::counter::Counters;
use crate::domain::record::{Change, Idempotency};
use crate::domain::run::{Context, Decided, LiveRun, RunEvent, SharedCaps, movement};
use crate::domain::spending::Movement;
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::panics::deciding;
use crate::engine::{Engine, Result};

/// The agent version and the time under which a command is decided.
pub(super) struct Occasion {
    pub agent: Arc<Published>,
    pub now: Timestamp,
    /// Whether it needs the agent's counters.
    pub counts: bool,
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
        let (mut shared_caps, mut owners) = (SharedCaps::default(), Vec::new());
        let own_agent = agent.config.agent.id;
        if counts || agent.has_budgets() {
            let subject = self.live.run.shares().subject.as_ref();
            owners.push(BudgetOwner::new(&self.agent, agent.clone(), subject));
        }
        self.add_ancestors(&mut shared_caps, &mut owners);
        let mut locked = Locked::new(engine, &mut owners, &mut shared_caps, now);
        self.rest_on(locked.seq());
        let now = if counts { time_under_lock(engine, now) } else { now };

        let context = Context { shared_caps: &shared_caps, ..agent.context(engine, now) };
        let counters = locked.of(own_agent).map(|totals| &totals.counters);
        let (mut events, answer) = deciding(|| decide(&self.live, context, counters))??;
        if events.is_empty() {
            return Ok(answer);
        }
        events.extend(self.live.account_charges(&events, context));
        let charges = self.charge_ancestors(engine, &events, now);
        let own = Change::Run { run: self.live.run.id, events };
        let change = match charges.is_empty() {
            true => own,
            false => Change::Together([own].into_iter().chain(charges).collect()),
        };
        let change = self.journal.commit(
            engine,
            self.live.run.project,
            now,
            change,
            idempotency,
            kept(&answer),
        );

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

    /// One change for each ancestor, or none.
    fn charge_ancestors(
        &mut self,
        engine: &Engine,
        events: &[RunEvent],
        now: Timestamp,
    ) -> Vec<Change> {
        let moved = if self.ancestors.is_empty() { Movement::default() } else { movement(events) };
        if moved == Movement::default() {
            return Vec::new();
        }
        let mut by_subagent = self.live.run.execution.is_some();
        let charge = |ancestor: &mut RunActor| {
            let agent = ancestor.read_agent();
            let context = agent.context(engine, now);
            let events = ancestor.live.charge_from_below(moved, by_subagent, context);
            by_subagent |= ancestor.live.run.execution.is_some();
            Change::Run { run: ancestor.live.run.id, events }
        };
        self.ancestors.iter_mut().filter_map(Borrowed::actor).map(charge).collect()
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
