//! A run in memory: loading it, and applying what its commands decide.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::watch;
use wal::Seq;

use super::executing::Timers;
use super::family::Borrowed;
use super::history::OwnHistory;
use super::memory::Memory;
use super::room::{Abridge, stored_run};

use crate::domain::approval::{Approval, ApprovalEvent};
use crate::domain::execution::ExecutionStatus;
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::record::Scope;
use crate::domain::redact::Redactor;
use crate::domain::run::{Checkpoint, LabelledRun, LiveRun, OpenCall, RunEvent};
use crate::domain::step::Step;
use crate::domain::time::Timestamp;
use crate::engine::agent::{AgentHandle, Published, RunSchemas};
use crate::engine::limits::requester::Requester;
use crate::engine::live::feed::Happening;
use crate::engine::live::signals::Signal;
use crate::engine::storage::journal::Journal;
use crate::engine::{Engine, Result};
use crate::memory::{Charge, Use};
use crate::store::{self, DueApproval};

const BULKY_BYTES: usize = 16 << 10;

pub struct RunActor {
    pub live: LiveRun,
    pub(super) agent: Arc<AgentHandle>,
    pub(in crate::engine) journal: Journal,
    /// The latest record of others' that this run has looked at.
    read_seq: Seq,
    memory: Memory,
    /// Long polls. Dropping a sender wakes them.
    watched: BTreeMap<ApprovalId, watch::Sender<()>>,
    /// The latest call that wrote nothing.
    pub(super) heard_at: Timestamp,
    pub(super) erased: bool,
    /// Whether some open calls were loaded with `null` for their arguments.
    pub(super) is_abridged: bool,
    pub(super) timers: Timers,
    pub(super) history: Option<Box<OwnHistory>>,
    pub(super) schemas: Option<Arc<RunSchemas>>,
    /// What has been redacted ahead of a commit, while it handles a message.
    pub(super) redactor: Option<Box<Redactor>>,
    /// For what it keeps until it is unloaded.
    pub(super) charge: Charge,
    /// Held while it handles a message.
    pub(super) ancestors: Vec<Borrowed>,
}

impl RunActor {
    pub(in crate::engine) fn new(
        live: impl Into<LiveRun>,
        agent: Arc<AgentHandle>,
        journal: Journal,
    ) -> Self {
        Self {
            live: live.into(),
            charge: agent.memory.empty(Use::Runs),
            agent,
            journal,
            read_seq: 0,
            memory: Memory::default(),
            watched: BTreeMap::new(),
            heard_at: Timestamp::default(),
            erased: false,
            is_abridged: false,
            timers: Timers::default(),
            history: None,
            schemas: None,
            redactor: None,
            ancestors: Vec::new(),
        }
    }

    /// A run is unloaded only when all of it is folded, so the store needs no catching up.
    pub(super) async fn load(engine: &Engine, id: RunId) -> Result<Option<Self>> {
        let for_reader = engine.clone();
        let abridge =
            if Requester::current().is_urgent() { Abridge::ToFit } else { Abridge::PastItsLimit };
        let stored = engine.read(move |view| {
            let Some(run) = view.run(id)? else { return Ok(Ok(None)) };
            let Ok(agent) = for_reader.core.directory.agent(run.run.agent) else {
                return Err(store::Error::Damaged(format!("run {id} has no agent")));
            };
            let schemas = view.run_schemas(id)?.map(|all| agent.keep_run_schemas(all.into(), None));
            Ok(stored_run(view, run, &agent.memory, abridge).map(|(live, is_abridged)| {
                let mut actor = Self {
                    schemas,
                    is_abridged,
                    ..Self::new(live, agent, Journal::reopened(Scope::Run(id)))
                };
                actor.settle_charge();
                Some(actor)
            }))
        });
        let Some(mut actor) = stored.await?? else { return Ok(None) };
        // A run stays loaded while an attempt is in flight, so this one is from before a restart.
        let in_flight = actor.live.run.execution.as_ref().and_then(|own| own.in_flight());
        if in_flight.is_some() {
            actor.renew_lease(engine, engine.core.opened_at);
            actor.act(engine, |run, _| Ok(run.replace_unheard_attempt()))?;
        }
        Ok(Some(actor))
    }

    /// The latest record that an answer from this actor may reflect.
    pub(super) fn rests_on(&self) -> Seq {
        self.journal.last.max(self.read_seq)
    }

    pub fn rest_on(&mut self, seq: Seq) {
        self.read_seq = self.read_seq.max(seq);
    }

    /// The agent as it is now. Read it again after any wait.
    pub(in crate::engine) fn read_agent(&mut self) -> Arc<Published> {
        let published = self.agent.published();
        self.rest_on(published.seq);
        published
    }

    pub fn labelled(&self) -> LabelledRun {
        LabelledRun { run: self.live.run.clone(), labels: self.live.labels.clone() }
    }

    pub fn recent_steps(&self) -> super::RecentSteps {
        self.memory.steps()
    }

    pub(super) fn step_in_memory(&self, index: u64) -> Option<Arc<Step>> {
        self.memory.step_at(index, self.live.run.trace_length)
    }

    pub(super) async fn step_at(&mut self, engine: &Engine, index: u64) -> Result<Arc<Step>> {
        let (id, length) = (self.live.run.id, self.live.run.trace_length);
        if let Some(step) = self.memory.step_at(index, length) {
            return Ok(step);
        }
        let page = Box::pin(engine.read(move |view| view.steps(id, index))).await?;
        self.memory.keep_page(index, page);
        let missing = || store::Error::Damaged(format!("run {id} lacks step {index}"));
        Ok(self.memory.step_at(index, length).ok_or_else(missing)?)
    }

    pub async fn checkpoint(&self, engine: &Engine) -> Result<Option<Checkpoint>> {
        let (kept, id) = (self.memory.checkpoint(), self.live.run.id);
        if kept.is_some() || self.live.run.checkpoint.is_none() {
            return Ok(kept);
        }
        engine.read(move |view| view.checkpoint(id).map(Some)).await
    }

    /// Brings approval `id` into memory if it is one of this run's.
    pub(super) async fn fetch_approval(&mut self, engine: &Engine, id: ApprovalId) -> Result<()> {
        if let Some(own) = self
            .live
            .approval(id)
            .ok()
            .filter(|own| self.is_abridged && !own.progress.is_redacted)
            .cloned()
        {
            let stored = Box::pin(engine.read(move |view| view.approval(id))).await?;
            let args = stored.map_or_else(|| own.args.clone(), |stored| stored.args);
            if !Requester::current().is_urgent() {
                self.charge.account().has_room(Use::Requests, args.text().len())?;
            }
            self.live.admit(Arc::new(Approval { args, ..Approval::clone(&own) }));
        } else if self.live.approval(id).is_err() {
            let stored = Box::pin(engine.read(move |view| view.approval(id))).await?;
            if let Some(approval) = stored.filter(|approval| approval.run == self.live.run.id) {
                self.memory.keep_closed(self.journal.last, &approval);
                self.live.admit(Arc::new(approval));
            }
        }
        Ok(())
    }

    /// Closes when the approval stops being pending.
    pub fn watch(&mut self, id: ApprovalId) -> watch::Receiver<()> {
        self.watched.entry(id).or_default().subscribe()
    }

    /// Applies events that the journal's last record holds.
    pub fn absorb(&mut self, engine: &Engine, now: Timestamp, events: Vec<RunEvent>) {
        let (length, changed) = (
            self.live.history_length(),
            Vec::from_iter(events.iter().filter_map(OpenCall::changed_by)),
        );
        for event in events {
            self.live.apply(&event, now);
            self.react(engine, event, now);
        }
        self.history.iter_mut().for_each(|own| own.changed.extend(&changed));
        self.post_to_groups(engine, length, &changed);
        self.reschedule(engine);
    }

    /// Tells the rest of the engine about an event that has been appended and applied.
    fn react(&mut self, engine: &Engine, event: RunEvent, now: Timestamp) {
        let (core, run, seq) = (&engine.core, &self.live.run, self.journal.last);
        Signal::of(run.id, &event).into_iter().for_each(|signal| core.signals.raise(signal));
        if let RunEvent::Stopped { .. } | RunEvent::Resumed | RunEvent::Erased = event {
            engine.update_run_keys(run.id, (event != RunEvent::Erased).then_some(run.status));
        }
        match event {
            RunEvent::StepLogged(step) => {
                core.metrics.steps.inc();
                let index = run.trace_length - 1;
                core.feed.publish(run, seq, now, || Happening::Step { index, step: step.clone() });
                self.memory.keep_step(seq, step);
            }
            RunEvent::Stopped { .. } => self.announce_stop(engine, now),
            RunEvent::Resumed => {
                core.feed.publish(run, seq, now, || Happening::RunResumed(self.labelled()))
            }
            // After its record, so that whoever takes the slot next is later in the log.
            RunEvent::SlotReturned(_) => self.agent.totals().apply(&event, seq, now),
            RunEvent::Reserved(hold) => {
                core.lapses.add(hold.reservation.expires_at, hold.reservation.id, run.id)
            }
            RunEvent::Lapsed(own) | RunEvent::Unreserved(own) => {
                core.lapses.remove(own.expires_at, own.id)
            }
            RunEvent::ApprovalRequested(approval) => {
                if let Some(due) = DueApproval::of(&approval) {
                    core.expiries.add(due.at, approval.id, due);
                }
                core.feed.publish(run, seq, now, || Happening::ApprovalRequested(approval.shown()));
            }
            RunEvent::Approval(id, event) => {
                let Ok(approval) = self.live.approval(id).cloned() else { return };
                if !approval.is_open() {
                    self.memory.keep_closed(seq, &approval);
                }
                if let ApprovalEvent::Signed(_) = event {
                    core.feed
                        .publish(run, seq, now, || Happening::ApprovalUpdated(approval.shown()));
                }
                if let ApprovalEvent::Resolved(_) = event {
                    let resolved = || Happening::ApprovalResolved(approval.shown());
                    core.feed.publish(run, seq, now, resolved);
                    self.stop_waiting_for(engine, &approval);
                }
            }
            RunEvent::CheckpointSaved(checkpoint) => self.memory.keep_checkpoint(seq, checkpoint),
            RunEvent::DeliveryQueued(delivery) => engine.enqueue(*delivery),
            RunEvent::Erased => {
                self.erased = true;
                self.live.reservations().for_each(|own| core.lapses.remove(own.expires_at, own.id));
                for approval in self.live.open_approvals() {
                    self.stop_waiting_for(engine, &approval);
                }
            }
            RunEvent::Execution(fact) => self.react_to_change(engine, &fact, now),
            RunEvent::Booked(_)
            | RunEvent::Noted(_)
            | RunEvent::RealValuesDropped
            | RunEvent::BudgetChanged(_)
            | RunEvent::Adopted
            | RunEvent::Repriced(_)
            | RunEvent::ChargedBelow(_)
            | RunEvent::SchemasSupplied(_)
            | RunEvent::SlotTaken(_)
            | RunEvent::TokenTaken(_)
            | RunEvent::Permitted(_)
            | RunEvent::PermitUsed(_)
            | RunEvent::Concluded { .. }
            | RunEvent::Replayed(_) => {}
        }
    }

    pub(in crate::engine) fn announce_start(&self, engine: &Engine) {
        let run = &self.live.run;
        let started = || Happening::RunStarted(self.labelled());
        engine.core.feed.publish(run, self.journal.last, run.started_at, started);
        if !run.is_running() {
            self.announce_stop(engine, run.started_at);
        }
    }

    fn announce_stop(&self, engine: &Engine, now: Timestamp) {
        let run = &self.live.run;
        if let Some(reason) = run.status.halt_reason() {
            engine.core.metrics.halted(reason);
        }
        if let Some(execution) = &run.execution {
            engine.core.metrics.executions.finished(ExecutionStatus::of(run, execution));
        }
        if run.shares().has_children && run.status.is_aborted() {
            engine.core.orphaning.add(now, run.id, run.id);
        }
        let stopped = || Happening::RunStopped(self.labelled());
        engine.core.feed.publish(run, self.journal.last, now, stopped);
    }

    fn stop_waiting_for(&mut self, engine: &Engine, approval: &Approval) {
        self.watched.remove(&approval.id);
        if let Some(at) = approval.expires_at {
            engine.core.expiries.remove(at, approval.id);
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.memory.bytes() + self.journal.bytes() + self.bulk().unwrap_or(0)
    }

    /// The bytes that only unloading it would free, if they are many.
    pub(super) fn bulk(&self) -> Option<usize> {
        let history = self.history.as_ref().map_or(0, |own| own.tracker.bytes());
        Some(self.kept_bytes() + history).filter(|&bytes| bytes >= BULKY_BYTES)
    }

    /// Waits until the store has all its steps, and lets go of its own copies.
    pub(super) async fn forget_steps(&mut self, engine: &Engine) -> Result<()> {
        engine.query_all_appended(|_| Ok(())).await?;
        self.forget_folded(self.journal.last);
        self.memory.keep_page(0, Vec::new());
        Ok(())
    }

    pub(super) fn forget_folded(&mut self, folded: Seq) {
        self.memory.forget_folded(folded, &mut self.live);
        self.journal.forget_folded(folded);
    }
}
