//! Where slow work runs, so that it never stalls the actors that share a thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::capacity::{Capacity, Share};
use super::requester::Requester;
use crate::engine::lifecycle::panics::deciding;
use crate::engine::{Engine, Error, Result};
use crate::store::pace::politely;
use crate::store::{self, View};

const READERS: usize = 8;
const URGENT_JOBS: usize = 4;
/// How long a stop waits for another request's slow work, before that request is refused.
const PATIENCE_OF_A_STOP: Duration = Duration::from_millis(40);
/// About a sixth of a busy core, so that slow work does not hold up requests and the log.
const POOL_NICENESS: i32 = 7;
/// On top of the pool's. About a tenth of a busy core.
const BACKGROUND_NICENESS: i32 = 3;

pub(in crate::engine) struct Runtimes {
    /// Whose blocking pool does the slow work.
    pub blocking: Handle,
    /// Its blocking pool, which keeps its priority, works for stops.
    pub providers: Handle,
}

/// Each kind of work has its own limit, so that a flood of one cannot starve the others.
pub(in crate::engine) struct Pool {
    /// Without one, work runs in place, as a simulation wants.
    runtime: Option<Handle>,
    providers: Option<Handle>,
    reads: Arc<Capacity>,
    bodies: Arc<Capacity>,
    computations: Arc<Capacity>,
    long_jobs: Arc<Capacity>,
    background_jobs: Arc<Capacity>,
    /// For a stop's own work of any kind, and for work that a stop is waiting behind.
    urgent_jobs: Arc<Capacity>,
}

impl Pool {
    pub fn new(runtimes: Option<Runtimes>) -> Self {
        let (runtime, providers) = runtimes.map(|all| (all.blocking, all.providers)).unzip();
        let cores = std::thread::available_parallelism().map_or(2, usize::from).max(2);
        let [reads, bodies, computations, long_jobs, background_jobs, urgent_jobs] =
            [READERS, cores, 2 * cores, cores, cores, URGENT_JOBS].map(Capacity::new);
        Self {
            runtime,
            providers,
            reads,
            bodies,
            computations,
            long_jobs,
            background_jobs,
            urgent_jobs,
        }
    }

    fn run<T: Send + 'static>(
        &self,
        limit: &Arc<Capacity>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let (sender, answer) = oneshot::channel();
        // The caller may have left.
        let started = self.start(limit, Box::new(move || drop(sender.send(deciding(work)))));
        async {
            started.await?;
            answer.await.map_err(|_| Error::Stopping)?
        }
    }

    /// It takes a box so that a task's machinery is compiled once, and not for every caller.
    async fn start(&self, limit: &Arc<Capacity>, job: Box<dyn FnOnce() + Send>) -> Result<()> {
        let Some((usual, for_stops)) = self.runtime.as_ref().zip(self.providers.as_ref()) else {
            job();
            return Ok(());
        };
        let (place, is_urgent) = Box::pin(self.place(limit)).await?;
        let runtime = if is_urgent { for_stops } else { usual };
        runtime.spawn_blocking(move || {
            job();
            drop(place);
        });
        Ok(())
    }

    /// With whether a stop waits for it.
    async fn place(&self, limit: &Arc<Capacity>) -> Result<(Share, bool)> {
        let requester = Requester::current();
        let [mut place, mut urgent] =
            [limit, &self.urgent_jobs].map(|limit| limit.empty_share(requester.party));
        if place.try_grow(1) {
            return Ok((place, requester.is_urgent()));
        }
        let hurrying = async {
            if !requester.is_urgent() {
                requester.holds_up_a_stop().await;
            }
            urgent.grow(1).await;
        };
        let is_hurried =
            tokio::select! { biased; () = hurrying => true, () = place.grow(1) => false };
        match requester.is_abandoned() {
            true => Err(Error::Overloaded),
            false => Ok(if is_hurried { (urgent, true) } else { (place, requester.is_urgent()) }),
        }
    }
}

/// The work goes on in the pool, but no longer keeps its actor from a stop.
async fn unless_overtaken<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        done = work => done,
        () = Box::pin(overtaken()) => Err(Error::Overtaken),
    }
}

async fn overtaken() {
    let requester = Requester::current();
    if !requester.can_be_refused() {
        return std::future::pending().await;
    }
    requester.holds_up_a_stop().await;
    tokio::time::sleep(PATIENCE_OF_A_STOP).await;
}

impl Engine {
    /// Runs work that changes nothing but may take milliseconds.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        unless_overtaken(self.core.pool.run(&self.core.pool.computations, work)).await
    }

    /// The same for reading a large body. That may be a stop, so it waits behind no other work.
    pub async fn parse<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        self.core.pool.run(&self.core.pool.bodies, work).await
    }

    /// Drops what may take milliseconds to free.
    pub(in crate::engine) fn discard(&self, garbage: impl Send + 'static) {
        if let Some(runtime) = &self.core.pool.runtime {
            runtime.spawn_blocking(move || drop(garbage));
        }
    }

    /// Runs a task on the thread for calls to providers. It goes on if the caller leaves.
    pub fn detach<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        let task = Requester::detached().carry(Box::pin(task));
        let task = self.core.pool.providers.clone().unwrap_or_else(Handle::current).spawn(task);
        async { task.await.map_err(|_| Error::OutcomeUnknown) }
    }

    /// Reads the store as it is, which may lag the log.
    pub(in crate::engine) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T> {
        let store = self.core.store.clone();
        Ok(self.core.pool.run(&self.core.pool.reads, move || query(&store.view()?)).await??)
    }

    /// Reads the store once it holds every acknowledged write.
    pub(in crate::engine) async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T> {
        self.catch_up().await?;
        self.read(query).await
    }

    /// Reads the store once it holds all that has been appended, acknowledged or not.
    pub(in crate::engine) async fn query_all_appended<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T> {
        self.core.log.wait(self.core.log.appended()).await?;
        self.query(query).await
    }

    /// Runs work that may take seconds.
    pub(in crate::engine) async fn long_job<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        unless_overtaken(self.core.pool.run(&self.core.pool.long_jobs, work)).await?
    }

    /// The same for work that no agent waits for, which yields its core to requests.
    pub(in crate::engine) async fn background_job<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pool = &self.core.pool;
        let in_place = pool.runtime.is_none();
        pool.run(&pool.background_jobs, move || if in_place { work() } else { in_background(work) })
            .await?
    }
}

pub(in crate::engine) fn start_pool_thread() {
    lower_priority(POOL_NICENESS);
}

/// Elsewhere than on Linux this would slow the whole process. If it fails, requests are only slower.
fn lower_priority(niceness: i32) {
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(niceness);
    }
}

/// Runs `work` on a thread of its own, since a thread cannot take back a priority that it gave up.
fn in_background<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let spawned =
            std::thread::Builder::new().name("background".into()).spawn_scoped(scope, || {
                lower_priority(BACKGROUND_NICENESS);
                politely(Duration::MAX, || deciding(work))?
            });
        spawned.map_err(|_| Error::Overloaded)?.join().map_err(|_| Error::Panicked)?
    })
}
