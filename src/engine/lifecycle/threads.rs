//! The engine's threads: the log's, the fold's, and three event loops.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use actix::{ArbiterHandle, System};
use tokio::runtime::{Builder, Handle};
use wal::Disk;

use crate::engine::limits::pool::{Runtimes, start_pool_thread};
use crate::engine::storage::folding::Next;
use crate::engine::storage::wiping::{BYTES_PER_STEP, WIPE_CHECK_INTERVAL, WipeState, Wiping};
use crate::engine::{Engine, Health, Machinery, Options};
use crate::store::pace::politely;
use crate::store::{self, Fold};

/// How long a round gives way to requests. Queries wait for it, and writers once it falls behind.
const FOLD_PATIENCE: Duration = Duration::from_millis(10);

/// Keeps an engine running. Dropping it shuts the engine down.
pub struct Threads {
    engine: Engine,
    loops: EventLoops,
    writers: Vec<JoinHandle<()>>,
}

struct EventLoops {
    /// Calls to LLM providers, and the reading of their answers.
    providers: EventLoop,
    /// Agendas, housekeeping and webhooks.
    timers: EventLoop,
    /// The messages that found their actor busy.
    queues: EventLoop,
}

struct EventLoop {
    system: System,
    runtime: Handle,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Engine {
    /// Recovers the data on `disk` and starts serving it.
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<(Self, Threads), store::Error> {
        let (loops, arbiter, runtimes) = EventLoops::start()?;
        let Machinery { engine, writer, fold, .. } =
            Self::recover(disk, options, arbiter, Some(runtimes))?;
        engine.run_on(loops, fold, |engine| writer.run(|batch| engine.on_synced(batch)))
    }

    /// Starts serving a store that holds all of a remote log.
    pub(in crate::engine) fn open_remote(
        disk: Arc<dyn Disk>,
        fold: Fold,
        (log, writer): (wal::Log, wal::RemoteWriter),
        options: Options,
    ) -> Result<(Self, Threads), store::Error> {
        let (loops, arbiter, runtimes) = EventLoops::start()?;
        let engine = Self::assemble(disk, &fold, log, options, arbiter, Some(runtimes))?;
        engine.run_on(loops, fold, |engine| writer.run(|batch| engine.on_synced(batch)))
    }

    fn run_on(
        self,
        loops: EventLoops,
        fold: Fold,
        write: impl FnOnce(&Self) -> Result<(), wal::Error> + Send + 'static,
    ) -> Result<(Self, Threads), store::Error> {
        let for_log = self.clone();
        let log = spawn("log", move || {
            if let Err(error) = write(&for_log) {
                for_log.fail(&error);
            }
            for_log.core.backlog.close();
        })?;
        let for_fold = self.clone();
        let fold = spawn("fold", move || {
            if let Err(error) = for_fold.fold_until_closed(fold) {
                for_fold.fail(&error);
            }
        })?;
        loops.timers.runtime.spawn(self.clone().keep_house());
        Ok((self.clone(), Threads { engine: self, loops, writers: vec![log, fold] }))
    }

    fn fold_until_closed(&self, mut fold: Fold) -> Result<(), store::Error> {
        let mut wiping = Wiping::default();
        let (mut rested, mut wipe_at) = (Instant::now(), Some(Instant::now()));
        loop {
            match self.core.backlog.next_round(rested, wipe_at) {
                Next::Round(durability) => {
                    let started = Instant::now();
                    politely(FOLD_PATIENCE, || self.fold_round(&mut fold, durability))?;
                    rested = match durability {
                        store::Durability::Visible => Instant::now() + started.elapsed(),
                        store::Durability::Durable => started,
                    };
                }
                Next::Idle => {}
                Next::Closed => return Ok(()),
            }
            let started = Instant::now();
            if wipe_at.is_none_or(|at| at <= started) {
                let step = || self.wipe_step(&mut wiping, &fold, BYTES_PER_STEP);
                wipe_at = match politely(FOLD_PATIENCE, step)? {
                    WipeState::NothingErased => None,
                    WipeState::Waiting => Some(started + WIPE_CHECK_INTERVAL),
                    // It rests for as long as it has worked.
                    WipeState::Copying => Some(Instant::now() + started.elapsed()),
                };
            }
        }
    }
}

impl Threads {
    /// Runs a task on the timer thread, away from requests, until the engine shuts down.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.loops.timers.runtime.spawn(task);
    }

    /// Syncs the log and takes a last snapshot. The error says why the engine had failed.
    pub fn shut_down(mut self) -> Result<(), String> {
        self.stop();
        match &*self.engine.core.health.borrow() {
            Health::Failed(cause) => Err(cause.clone()),
            Health::Serving | Health::Draining => Ok(()),
        }
    }

    fn stop(&mut self) {
        self.engine.drain();
        self.loops.providers.stop();
        self.loops.timers.stop();
        self.loops.queues.stop();
        self.engine.core.log.close();
        for thread in self.writers.drain(..) {
            if thread.join().is_err() {
                self.engine.fail(&"a storage thread panicked");
            }
        }
        self.engine.core.backlog.fail();
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

impl EventLoops {
    fn start() -> io::Result<(Self, ArbiterHandle, Runtimes)> {
        let queues = EventLoop::start("queues", start_pool_thread)?;
        let timers = EventLoop::start("timers", || ())?;
        let providers = EventLoop::start("providers", || ())?;
        let runtimes =
            Runtimes { blocking: queues.runtime.clone(), providers: providers.runtime.clone() };
        let arbiter = queues.system.arbiter().clone();
        Ok((Self { providers, timers, queues }, arbiter, runtimes))
    }
}

impl EventLoop {
    /// Each thread of its blocking pool begins with `prepare`.
    fn start(name: &str, prepare: fn()) -> io::Result<Self> {
        let (sender, started) = mpsc::channel();
        let thread = spawn(name, move || {
            let runtime =
                Builder::new_current_thread().enable_all().on_thread_start(prepare).build()?;
            let runner = System::with_tokio_rt(|| runtime);
            let _ = sender.send(runner.block_on(async { (System::current(), Handle::current()) }));
            runner.run()
        })?;
        let (system, runtime) = started.recv().map_err(io::Error::other)?;
        Ok(Self { system, runtime, thread: Some(thread) })
    }

    fn stop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.system.stop();
            let _ = thread.join(); // It holds nothing that a restart would not rebuild.
        }
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.stop();
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work)
}
