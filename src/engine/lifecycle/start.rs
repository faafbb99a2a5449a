//! Recovering an engine from a disk, with no threads of its own yet.

use std::sync::Arc;

use actix::{Arbiter, ArbiterHandle};
use tokio::sync::watch;
use wal::Disk;

use super::panics::deciding;
use crate::engine::agenda::Agenda;
use crate::engine::agent::{AgentHandle, AgentTotals};
use crate::engine::api::Turns;
use crate::engine::limits::admission::Admission;
use crate::engine::outbox::Outboxes;
use crate::engine::storage::folding::Backlog;
use crate::engine::storage::wiping::{WipeState, Wiping};

use crate::domain::access::Project;
use crate::domain::counter::{Calendar, ZoneChange};
use crate::domain::record::{Change, Record};
use crate::domain::run::{Hold, Run};
use crate::engine::limits::pool::{Pool, Runtimes};
use crate::engine::live::marks::Marks;
use crate::engine::metrics::Metrics;
use crate::engine::project::ProjectActor;
use crate::engine::run::Registry;
use crate::engine::{Core, Engine, Health, Options};
use crate::store::{self, Durability, Fold, Recovered, View};

/// The log's writer and the fold, as step functions. Threads loop them; a simulation calls them
/// in whatever order it likes.
pub struct Machinery {
    pub(in crate::engine) engine: Engine,
    pub(in crate::engine) writer: wal::Writer,
    pub(in crate::engine) fold: Fold,
    pub(in crate::engine) wiping: Wiping,
}

impl Machinery {
    /// Writes and syncs what is queued. `false` if nothing was.
    pub fn write(&mut self) -> Result<bool, store::Error> {
        let batch = self.writer.step().inspect_err(|error| self.engine.fail(error))?;
        Ok(batch.map(|batch| self.engine.on_synced(batch)).is_some())
    }

    /// What the log does when it is idle.
    pub fn idle(&mut self) -> Result<(), store::Error> {
        self.writer.vouch().inspect_err(|error| self.engine.fail(error))?;
        Ok(self.engine.core.log.prepare().map(drop)?)
    }

    pub fn fold(&mut self, durability: Durability) -> Result<(), store::Error> {
        let folded = self.engine.fold_round(&mut self.fold, durability);
        folded.inspect_err(|error| self.engine.fail(error))
    }

    /// Copies about `bytes` of the store, if a wipe is due or under way.
    pub fn wipe(&mut self, bytes: usize) -> Result<WipeState, store::Error> {
        let state = self.engine.wipe_step(&mut self.wiping, &self.fold, bytes);
        state.inspect_err(|error| self.engine.fail(error))
    }

    pub fn log(&self) -> &wal::Log {
        &self.engine.core.log
    }
}

impl Engine {
    /// Opens an engine that runs wholly on the calling thread, which must be an actix system's.
    /// Nothing is written, folded or timed unless the caller does it.
    pub fn open_stepped(
        disk: Arc<dyn Disk>,
        options: Options,
    ) -> Result<(Self, Machinery), store::Error> {
        let machinery = Self::recover(disk, options, Arbiter::current(), None)?;
        machinery.engine.adopt_current_arbiter();
        Ok((machinery.engine.clone(), machinery))
    }

    pub(in crate::engine) fn recover(
        disk: Arc<dyn Disk>,
        options: Options,
        arbiter: ArbiterHandle,
        runtimes: Option<Runtimes>,
    ) -> Result<Machinery, store::Error> {
        // Nothing is being served yet, so a panic need only stop the start.
        let recovered =
            deciding(|| store::recover(&disk, options.log.clone(), options.store_cache_bytes));
        let panicked = |_| store::Error::Damaged("reading it met an internal error".into());
        let Recovered { fold, log, writer } = recovered.map_err(panicked)??;
        let engine = Self::assemble(disk, &fold, log, options, arbiter, runtimes)?;
        Ok(Machinery { engine, writer, fold, wiping: Wiping::default() })
    }

    /// The store must hold all of the log.
    pub(in crate::engine) fn assemble(
        disk: Arc<dyn Disk>,
        fold: &Fold,
        log: wal::Log,
        options: Options,
        arbiter: ArbiterHandle,
        runtimes: Option<Runtimes>,
    ) -> Result<Self, store::Error> {
        assert_eq!(fold.folded(), log.synced(), "an engine opens on all that the log holds");
        let store = fold.store().clone();
        let view = store.view()?;
        let core = Core {
            opened_at: (options.clock)(),
            ids: view.ordinals()?,
            disk,
            log,
            store,
            backlog: Backlog::new(fold.folded(), options.max_unfolded_bytes),
            admission: Admission::new(&options),
            arbiter,
            pool: Pool::new(runtimes),
            directory: Default::default(),
            catalog: Default::default(),
            runs: Registry::new(),
            groups: Default::default(),
            watched: Default::default(),
            expiries: Agenda::new(),
            lapses: Agenda::new(),
            orphaning: Agenda::new(),
            outbox: Outboxes::new(),
            wake_ups: Agenda::new(),
            claims: Agenda::new(),
            turns: Turns::new(),
            feed: Default::default(),
            signals: Default::default(),
            digests: Default::default(),
            marks: Marks::new(),
            metrics: Metrics::new(),
            health: watch::Sender::new(Health::Serving),
            options,
        };
        let engine = Self { core: Arc::new(core) };
        engine.load_directory(&view)?;
        engine.load_agendas(&view)?;
        engine.interrupt_extractions(&view)?;
        engine.measure_disk();
        Ok(engine)
    }

    fn load_directory(&self, view: &View) -> Result<(), store::Error> {
        let directory = &self.core.directory;
        let (mut projects, mut keys) = (view.projects()?, view.keys()?);
        let (mut zone_changes, mut changes) = (view.zone_changes()?, Vec::new());
        let (at, zone) = (self.now(), self.core.options.timezone);
        let from =
            zone_changes.iter().rfind(|change| change.agent.is_none()).and_then(|last| last.to);
        if from != Some(zone) {
            let change = ZoneChange { agent: None, at, from, to: Some(zone) };
            zone_changes.push(change);
            changes.push(Change::ServerZoneChanged(change));
        }
        if projects.is_empty() {
            let first =
                Project { id: self.core.ids.mint(at), name: "default".into(), created_at: at };
            changes.push(Change::Access { project: Some(first.clone()), keys: Vec::new() });
            projects.push(first);
        }
        if !changes.is_empty() {
            self.append(&Record { at, change: Change::Together(changes), receipt: None });
        }
        keys.iter().for_each(|key| directory.publish_key(key));
        for run in keys.iter().filter_map(|key| key.run) {
            directory.follow_run(run, view.run(run)?.map(|found| found.run.status));
        }
        for name in self.core.options.mapping.unknown_projects(&projects) {
            tracing::warn!(name, "`[people]` names a project that does not exist");
        }
        view.people()?.into_iter().for_each(|person| directory.people.write().insert(self, person));
        view.sessions()?.into_iter().for_each(|session| directory.sessions.write().insert(session));
        for project @ Project { id, .. } in projects {
            let own_keys = keys.extract_if(.., |key| key.project == id).collect();
            directory.add_project(project, ProjectActor::new(id, own_keys));
        }
        for config in view.agents()? {
            let id = config.agent.id;
            self.core.watched.set(&config.agent, config.watched_tools());
            let totals = AgentTotals::new(
                view.counters(id)?,
                view.balances(id)?,
                &self.memory_of(config.agent.project),
            );
            let calendar = Calendar::after(&zone_changes, &config.agent, zone);
            directory.publish_agent(&AgentHandle::reopen(config, totals, zone, calendar), None);
        }
        Ok(())
    }

    fn schedule_execution(&self, run: &Run) {
        let (Some(execution), Ok(agent)) = (&run.execution, self.core.directory.agent(run.agent))
        else {
            return;
        };
        let (agent, now) = (&agent.published().config.agent, self.core.opened_at);
        let lease_ends = execution.in_flight().map(|dispatch| match dispatch.heard {
            true => now.plus(agent.lease(&self.core.options.terms)),
            false => now,
        });
        let killed = agent.settings.kill_switch.then_some(now);
        if let Some(at) = [execution.next_due(run), lease_ends, killed].into_iter().flatten().min()
        {
            self.core.wake_ups.add(at, run.id, run.id);
        }
    }

    fn load_agendas(&self, view: &View) -> Result<(), store::Error> {
        for due in view.due_approvals()? {
            self.core.expiries.add(due.at, due.approval, due);
        }
        for (run, Hold { reservation, if_interrupted, .. }) in view.open_holds()? {
            if if_interrupted.is_some() {
                self.abandon_call(run, reservation.id, true);
            } else if let Some(at) = reservation.next_due() {
                self.core.lapses.add(at, reservation.id, run);
            }
        }
        view.unsettled_executions()?.iter().for_each(|run| self.schedule_execution(run));
        self.load_outboxes(view)
    }
}
