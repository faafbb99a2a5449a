//! Starting a run, by itself or as the child of another.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Caller, Drive, May};
use crate::domain::id::RunId;
use crate::domain::record::{Change, Idempotency, Scope};
use crate::domain::run::{Context, LabelledRun, NewRun, Run, SharedCaps};
use crate::engine::agent::{AgentActor, AgentHandle};
use crate::engine::lifecycle::panics::deciding;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::mailbox::Reply;
use crate::engine::run::{BudgetOwner, Locked, RunActor, refuse_start_if_no_room};
use crate::engine::storage::journal::Journal;
use crate::engine::{Engine, Result};
use crate::store::{self, ExecutionFilter, RunFilter, View, Window};

struct Start {
    handle: Arc<AgentHandle>,
    caller: Caller,
    new: NewRun,
    idempotency: Option<Idempotency>,
    parent: Option<Run>,
    shared_caps: SharedCaps,
    owners: Vec<BudgetOwner>,
}

enum Started {
    Now(LabelledRun),
    /// By an earlier request with the same key.
    Before(LabelledRun),
}

impl Engine {
    /// `agent` is an id or a name.
    pub async fn start_run(
        &self,
        caller: May<Drive>,
        agent: &str,
        mut new: NewRun,
        idempotency: Option<Idempotency>,
    ) -> Result<LabelledRun> {
        new.subject = self.subject_of_start(&caller, new.subject)?;
        let handle = self.core.directory.find_agent(&caller, agent)?;
        let (parent, shared_caps, owners) = Default::default();
        let start =
            Start { handle, caller: *caller, new, idempotency, parent, shared_caps, owners };
        let joined = start.new.session.clone().filter(|_| caller.owner().is_some());
        let started = match (start.new.parent, joined) {
            (Some(parent), _) => self.start_child(caller, parent, start).await?,
            (None, None) => start.ask(self, self.admit(Lane::Write).await?).durable(self).await?,
            (None, Some(session)) => {
                let (ticket, name) = (self.admit(Lane::Write).await?, session.clone());
                let join = async move |engine: &Engine| {
                    engine.check_session_owner(*caller, &session).await?;
                    start.ask(engine, ticket).durable(engine).await
                };
                self.core.turns.by_session(self, &name, join).await?
            }
        };
        match started {
            Started::Now(run) => Ok(run),
            Started::Before(first) => self.refuse_if_erased(first.run.id).await.map(|()| first),
        }
    }

    /// A session shares its facts and state, so a key for one agent may not join another key's.
    pub(super) async fn check_session_owner(&self, caller: Caller, session: &str) -> Result<()> {
        let Some(key) = caller.owner() else { return Ok(()) };
        let counts = |session: String| {
            move |view: &View| {
                let count = |owner| {
                    let runs =
                        RunFilter { session: Some(session.clone()), owner, ..RunFilter::default() };
                    let executions =
                        ExecutionFilter { owner, ..ExecutionFilter::session(&session) };
                    let runs =
                        view.run_ordinals(caller.project, &runs, Window { skip: 0, take: 0 })?;
                    Ok::<_, store::Error>(
                        runs.total + view.execution_ordinals(caller.project, &executions, 0)?.total,
                    )
                };
                Ok((count(Some(key))?, count(None)?))
            }
        };
        // No such key can have joined a session that is already this one's, so the store may lag.
        let (own, all) = match self.read(counts(session.into())).await? {
            (0, _) => self.query_all_appended(counts(session.into())).await?,
            stored => stored,
        };
        let why = "this `session` has runs that another key started; use a new one";
        Ok((own == all).then_some(()).ok_or_else(|| Error::Forbidden(why.into()))?)
    }

    async fn refuse_if_erased(&self, run: RunId) -> Result<()> {
        match self.ask_run(None, run, Ticket::EXEMPT, async |_, _| Ok(())).durable(self).await {
            Err(error) if error.is_not_found() => {
                let why = "the run that this `Idempotency-Key` started has been erased";
                Err(Error::Conflict(why.into()).into())
            }
            found => found,
        }
    }

    async fn start_child(
        &self,
        caller: May<Drive>,
        parent: RunId,
        mut start: Start,
    ) -> Result<Started> {
        // In the parent's turn, so that no ancestor halts or is erased meanwhile.
        self.on_run(*caller, parent, Lane::Write, async move |parent, engine| {
            parent.refuse_if_ancestor_erased()?;
            parent.act(engine, |run, _| Ok(Vec::from_iter(run.run.adoption())))?;
            (start.shared_caps, start.owners) = parent.caps_for_child();
            start.parent = Some(parent.live.run.clone());
            let (started, seq) = start.ask(engine, Ticket::EXEMPT).early().await;
            parent.rest_on(seq);
            started
        })
        .await
    }
}

impl Start {
    fn ask(self, engine: &Engine, ticket: Ticket) -> Reply<Started> {
        let handle = self.handle.clone();
        handle.ask(engine, ticket, async move |agent, engine| {
            // The receipt outlives an erased run, so it holds none of the run's labels.
            match agent.journal.first_answer(engine, self.idempotency).await? {
                Some(run) => Ok(Started::Before(LabelledRun { run, labels: self.new.labels() })),
                None => self.commit(agent, engine).map(Started::Now),
            }
        })
    }

    fn commit(self, agent: &mut AgentActor, engine: &Engine) -> Result<LabelledRun> {
        let Self { handle, caller, new, idempotency, parent, mut shared_caps, mut owners } = self;
        let (published, now) = (agent.published.load_full(), engine.now());
        if published.has_budgets() {
            owners.push(BudgetOwner::new(&handle, published.clone(), new.subject(parent.as_ref())));
        }
        let read = Locked::new(&mut owners, &mut shared_caps, now).seq();
        agent.journal.last = agent.journal.last.max(read);
        let context = Context { shared_caps: &shared_caps, ..published.context(engine, now) };
        let started = deciding(|| new.start(&caller, parent.as_ref(), context))??;
        refuse_start_if_no_room(&handle.memory, &started, published.has_budgets())?;
        let LabelledRun { run, labels } = started.clone();
        engine.core.runs.add(engine, run.id, || {
            let (scope, run) = (Scope::Run(run.id), Box::new(run));
            let change = Change::RunStarted { run, labels };
            agent.journal.commit(
                engine,
                started.run.project,
                now,
                change,
                idempotency,
                &started.run,
            );
            let journal = Journal::new(scope, agent.journal.last);
            let actor = RunActor::new(started.clone(), handle, journal);
            actor.announce_start(engine);
            actor
        });
        Ok(started)
    }
}
