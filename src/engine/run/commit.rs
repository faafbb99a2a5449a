//! Deciding a command, and committing it as one record with all that it changes above the run.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::family::Borrowed;
use super::{BudgetOwner, Locked, RunActor};
use crate::domain;
use crate::domain::counter::Counters;
use crate::domain::outbox::News;
use crate::domain::record::{Change, Idempotency};
use crate::domain::redact::KeptAnswer;
use crate::domain::run::{Context, Decided, LiveRun, RunEvent, SharedCaps, movement};
use crate::domain::spending::Movement;
use crate::domain::time::Timestamp;
use crate::engine::agent::Published;
use crate::engine::lifecycle::panics::deciding;
use crate::engine::{Engine, Result};

/// Where a command's inputs come from, besides its run.
pub(super) struct Sources {
    agent: Arc<Published>,
    owners: Vec<BudgetOwner>,
    shared_caps: SharedCaps,
    needs_counters: bool,
}

/// Those inputs. Other runs cannot change them until they are committed or dropped.
pub(super) struct Inputs<'a> {
    pub now: Timestamp,
    agent: &'a Published,
    shared_caps: &'a SharedCaps,
    locked: Locked<'a>,
}

impl Inputs<'_> {
    pub fn context<'a>(&'a self, engine: &'a Engine) -> Context<'a> {
        Context { shared_caps: self.shared_caps, ..self.agent.context(engine, self.now) }
    }

    pub fn counters(&mut self) -> Option<&mut Counters> {
        self.locked.of(self.agent.config.agent.id).map(|totals| &mut totals.counters)
    }
}

impl RunActor {
    /// Decides a command against the agent as it is now, and commits the outcome.
    pub fn decide<Answer: Serialize + 'static>(
        &mut self,
        engine: &Engine,
        idempotency: Option<Idempotency>,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let agent = self.read_agent();
        let mut sources = self.sources(agent, false);
        let mut inputs = self.lock(engine, &mut sources, engine.now());
        let (events, answer) = deciding(|| decide(&self.live, inputs.context(engine)))??;
        self.refuse_if_no_room(&mut inputs, &events)?;
        self.commit(engine, inputs, events, idempotency, &answer);
        Ok(answer)
    }

    /// For a command that takes no idempotency key, so that its answer need not be storable.
    pub fn decide_once<Answer>(
        &mut self,
        engine: &Engine,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Decided<Answer>, domain::Error>,
    ) -> Result<Answer> {
        let mut answer = None;
        self.decide(engine, None, |run, context| {
            decide(run, context).map(|(events, own)| (events, answer = Some(own)))
        })?;
        Ok(answer.expect("it has been decided"))
    }

    /// Commits a command that has nothing to answer.
    pub fn act(
        &mut self,
        engine: &Engine,
        decide: impl FnOnce(&LiveRun, Context) -> Result<Vec<RunEvent>, domain::Error>,
    ) -> Result<()> {
        self.decide(engine, None, |run, context| Ok((decide(run, context)?, ())))
    }

    pub(super) fn sources(&mut self, agent: Arc<Published>, needs_counters: bool) -> Sources {
        let (mut shared_caps, mut owners) = (SharedCaps::default(), Vec::new());
        if needs_counters || agent.has_budgets() {
            let subject = self.live.run.shares().subject.as_ref();
            owners.push(BudgetOwner::new(&self.agent, agent.clone(), subject));
        }
        self.add_ancestors(&mut shared_caps, &mut owners);
        Sources { agent, owners, shared_caps, needs_counters }
    }

    pub(super) fn lock<'a>(
        &mut self,
        engine: &Engine,
        Sources { agent, owners, shared_caps, needs_counters }: &'a mut Sources,
        now: Timestamp,
    ) -> Inputs<'a> {
        let locked = Locked::new(owners, shared_caps, now);
        self.rest_on(locked.seq());
        let now = if *needs_counters { time_under_lock(engine, now) } else { now };
        Inputs { now, agent, shared_caps, locked }
    }

    /// Appends the events as one record, and applies them. No events, no record.
    pub(super) fn commit(
        &mut self,
        engine: &Engine,
        inputs: Inputs,
        mut events: Vec<RunEvent>,
        idempotency: Option<Idempotency>,
        answer: &(impl Serialize + 'static),
    ) {
        if events.is_empty() {
            return;
        }
        let mut redactor = self.take_redactor(&inputs.agent.config.agent);
        redactor.iter_mut().for_each(|own| own.events(&self.live, &mut events));
        let answer = match redactor.filter(|_| idempotency.is_some()) {
            Some(mut redactor) => redactor.answer(answer, &events),
            None => KeptAnswer::Whole(answer),
        };
        events.extend(self.live.account_charges(&events, inputs.context(engine)));
        let (Inputs { now, locked, .. }, own_agent) = (inputs, self.live.run.agent);
        let charges = self.charge_ancestors(engine, &events, now);
        let project = self.live.run.project;
        let news = match engine.core.outbox.has_channels(project) {
            true => self.news(engine, &locked, &events, &charges, now),
            false => Vec::new(),
        };
        let own = Change::Run { run: self.live.run.id, events };
        let change = match charges.is_empty() {
            true => own,
            false => Change::Together([own].into_iter().chain(charges).collect()),
        };
        let change = engine.commit_with_news(project, news, change, now, |change| {
            self.journal.commit(engine, project, now, change, idempotency, &answer)
        });

        let (own, charges) = split(change);
        locked.apply(engine, own_agent, &own, self.journal.last, now);
        self.absorb(engine, now, own);
        for (ancestor, events) in self.ancestors.iter_mut().filter_map(Borrowed::actor).zip(charges)
        {
            ancestor.journal.last = self.journal.last;
            ancestor.absorb(engine, now, events);
        }
    }

    /// What a command means to its project's channels: for the run, its budgets and its ancestors.
    fn news(
        &mut self,
        engine: &Engine,
        locked: &Locked,
        events: &[RunEvent],
        charges: &[Change],
        now: Timestamp,
    ) -> Vec<News> {
        let mut news = locked.news(self.live.run.id, events, now);
        news.extend(engine.news_of_run(&self.live, events));
        for (ancestor, charge) in self.ancestors.iter_mut().filter_map(Borrowed::actor).zip(charges)
        {
            if let Change::Run { events, .. } = charge {
                news.extend(engine.news_of_run(&ancestor.live, events));
            }
        }
        news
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
