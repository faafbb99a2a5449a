//! Waking executions, and passing a finished one's news to its session, parent and children.
//!
//! The debt is recorded with the finish and cleared after the last of them has heard, and each
//! part is safe to repeat, so a crash anywhere in between loses nothing.

use std::hash::BuildHasher;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::domain::budget::HaltReason;
use crate::domain::execution::ExecutionChange;
use crate::domain::id::{ProjectId, RunId};
use crate::domain::run::{LabelledRun, RunEvent};
use crate::engine::limits::admission::Ticket;
use crate::engine::mailbox::Mailbox;
use crate::engine::run::RunActor;
use crate::engine::{Engine, ExecutionFilter, Result};

const QUEUES: usize = 64;
const WAKING_AT_ONCE: usize = 256;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Makes work on one idempotency key, or on one session, take turns. What it needs to know is in
/// the store, so these actors have no state. A key's turn may wait for a session's, and either for
/// a run's actor, never the other way round.
pub struct Turns {
    keys: [Mailbox<()>; QUEUES],
    sessions: [Mailbox<()>; QUEUES],
    hasher: foldhash::fast::FixedState,
}

impl Turns {
    pub fn new() -> Self {
        let queues = || std::array::from_fn(|_| Mailbox::new(()));
        Self { keys: queues(), sessions: queues(), hasher: Default::default() }
    }

    pub(super) async fn by_key<T: Send + 'static>(
        &self,
        engine: &Engine,
        key: &str,
        work: impl AsyncFnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        take_turn(&self.keys[self.hasher.hash_one(key) as usize % QUEUES], engine, work).await
    }

    pub(in crate::engine) async fn by_session<T: Send + 'static>(
        &self,
        engine: &Engine,
        session: &str,
        work: impl AsyncFnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        take_turn(&self.sessions[self.hasher.hash_one(session) as usize % QUEUES], engine, work)
            .await
    }
}

async fn take_turn<T: Send + 'static>(
    queue: &Mailbox<()>,
    engine: &Engine,
    work: impl AsyncFnOnce(&Engine) -> Result<T> + Send + 'static,
) -> Result<T> {
    queue.ask(engine, Ticket::EXEMPT, async |(), engine| (work(engine).await, 0)).early().await.0
}

impl Engine {
    pub(in crate::engine) async fn keep_waking(&self) {
        let mut waking = FuturesUnordered::new();
        loop {
            tokio::select! {
                id = self.core.wake_ups.next(self), if waking.len() < WAKING_AT_ONCE => {
                    waking.push(self.wake(id));
                }
                Some(()) = waking.next() => {}
            }
        }
    }

    /// Wakes the executions that are due, one after another. For an engine without threads.
    pub async fn wake_due_executions(&self) {
        while let Some(id) = self.core.wake_ups.take_due(self.now()) {
            self.wake(id).await;
        }
    }

    pub(in crate::engine) async fn wake(&self, id: RunId) {
        let _stays_loaded = self.core.runs.entry(id);
        let woken = self.ask_run(None, id, Ticket::EXEMPT, async |run, engine| run.wake(engine));
        let done = match woken.early().await.0 {
            Ok(Some(finished)) => self.follow_up(finished).await,
            other => other.map(drop),
        };
        if self.reported("wake", done).is_err() {
            self.core.wake_ups.add(self.now().plus(RETRY_AFTER), id, id);
        }
    }

    async fn follow_up(&self, finished: LabelledRun) -> Result<()> {
        let (id, project) = (finished.run.id, finished.run.project);
        let Some(execution) = finished.run.execution.clone() else { return Ok(()) };
        if let Some(origin) = execution.spawned_by {
            let settle = async move |parent: &mut RunActor, engine: &Engine| {
                parent
                    .act(engine, |parent, context| parent.settle_by(&finished, context))
                    .map(|()| 1)
            };
            self.ask_each(vec![(origin.execution, settle)]).await?;
        }
        if execution.has_children {
            let filter = ExecutionFilter { spawned_by: Some(id), ..ExecutionFilter::default() };
            let children =
                self.query_all_appended(move |view| view.live_executions(project, &filter));
            let cancel = async |child: &mut RunActor, engine: &Engine| {
                child
                    .act(engine, |child, context| Ok(child.halt(HaltReason::Parent, context)))
                    .map(|()| 1)
            };
            self.ask_each(children.await?.iter().map(|child| (child.id, cancel)).collect()).await?;
        }
        if let Some(session) = execution.session {
            let name = session.clone();
            let advance =
                async move |engine: &Engine| engine.advance_session(project, session).await;
            self.core.turns.by_session(self, &name, advance).await?;
        }
        let cleared = self.ask_run(None, id, Ticket::EXEMPT, async |run, engine| {
            run.act(engine, |_, _| Ok(vec![RunEvent::Execution(ExecutionChange::FollowedUp)]))
        });
        cleared.early().await.0
    }

    /// If the next one is cancelled meanwhile, its own follow-up comes back here.
    async fn advance_session(&self, project: ProjectId, session: String) -> Result<()> {
        let next = self.query_all_appended(move |view| {
            let Some(next) = view.next_in_session(project, &session)? else { return Ok(None) };
            Ok(Some((next.id, view.inheritance(project, next.agent, &session)?)))
        });
        let Some((next, start)) = next.await? else { return Ok(()) };
        let begin = async move |run: &mut RunActor, engine: &Engine| {
            run.apply_brakes(engine)?;
            run.act(engine, |run, context| run.begin(start, context)).map(|()| 1)
        };
        self.ask_each(vec![(next, begin)]).await.map(drop)
    }
}
