//! Creating and cancelling executions.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Caller, Drive, Halt, May};
use crate::domain::audit::{Act, Action};
use crate::domain::budget::HaltReason;
use crate::domain::execution::{ExecutionChange, ExecutionStatus, NewExecution, Start};
use crate::domain::id::{AgentId, ProjectId, RunId};
use crate::domain::json::{Json, same_value};
use crate::domain::record::{Change, Record, Scope};
use crate::domain::redact::HiddenInLabels;
use crate::domain::run::{Context, LabelledRun, LiveRun, RunEvent, Status};
use crate::engine::agent::AgentHandle;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::run::{BudgetOwner, Locked, RunActor, refuse_start_if_no_room};
use crate::engine::storage::journal::Journal;
use crate::engine::{Engine, Result};
use crate::store::ExecutionFilter;

/// A request to create an execution, on its way through the checks.
struct Creation {
    caller: Caller,
    agent: Arc<AgentHandle>,
    new: NewExecution,
}

impl Engine {
    /// It starts at once, unless its session is busy.
    pub async fn create_execution(
        &self,
        caller: May<Drive>,
        agent: &str,
        mut new: NewExecution,
    ) -> Result<LabelledRun> {
        new.subject = self.subject_of_start(&caller, new.subject)?;
        let agent = self.core.directory.find_agent(&caller, agent)?;
        let _ticket = self.admit(Lane::Write).await?;
        agent.published().check_input(self, new.input.clone()).await?;
        let compares_input = new.idempotency_key.is_some();
        new.idempotency_key =
            new.idempotency_key.or(new.spawned_by.map(|origin| origin.step.to_string()));
        let creation = Creation { caller: *caller, agent, new };
        let created = match creation.new.idempotency_key.clone() {
            None => self.create_in_session(creation).await,
            Some(key) => {
                let create =
                    async move |engine: &Engine| engine.create_once(creation, compares_input).await;
                self.core.turns.by_key(self, &key, create).await
            }
        };
        self.core.log.wait(self.core.log.appended()).await?;
        created
    }

    async fn create_once(&self, creation: Creation, compares_input: bool) -> Result<LabelledRun> {
        let (agent, project) = (Some(creation.agent.id()), creation.caller.project);
        let idempotency_key = creation.new.idempotency_key.clone();
        let owner = creation.caller.owner();
        let filter =
            ExecutionFilter { agent, idempotency_key, owner, ..ExecutionFilter::default() };
        let found = self.query_all_appended(move |view| {
            let ordinal = view.execution_ordinals(project, &filter, 1)?.items.pop();
            ordinal.map_or(Ok(None), |ordinal| view.run_at(ordinal))
        });
        let Some(first) = found.await? else {
            return self.create_in_session(creation).await;
        };
        let first_input =
            first.labels.payloads.as_ref().and_then(|payloads| payloads.input.clone());
        let [first_input, input] =
            [first_input, creation.new.input].map(|input| input.unwrap_or_else(Json::null));
        let first_key = first.labels.hidden.as_ref().and_then(|own| own.input_key);
        let is_same = move || match first_key {
            Some(key) => key == HiddenInLabels::key_of_input(&input),
            None => same_value(&first_input, &input),
        };
        if compares_input && !self.compute(is_same).await? {
            let why = "this `idempotency_key` was used with a different `input`; use a new key";
            return Err(Error::Conflict(why.into()).into());
        }
        Ok(first)
    }

    async fn create_in_session(&self, creation: Creation) -> Result<LabelledRun> {
        let (agent, project, previous) =
            (creation.agent.id(), creation.caller.project, creation.new.previous);
        if let Some(previous) = previous {
            self.check_previous(creation.caller, agent, previous).await?;
        }
        let Some(session) = creation.new.session.clone() else {
            return self.create_under_parent(creation, Some(Start::default())).await;
        };
        let name = session.clone();
        let create = async move |engine: &Engine| {
            engine.check_session_owner(creation.caller, &session).await?;
            let looking = engine.query_all_appended(move |view| {
                let all = ExecutionFilter::session(&session);
                let used = !view.execution_runs(project, &all, 1)?.is_empty();
                let mut busy = false;
                for status in ExecutionStatus::LIVE {
                    let filter = ExecutionFilter { status: Some(status), ..all.clone() };
                    busy |= !view.execution_runs(project, &filter, 1)?.is_empty();
                }
                Ok((used, (!busy).then(|| view.inheritance(project, agent, &session)).transpose()?))
            });
            let (used, start) = looking.await?;
            if used && previous.is_some() {
                let why = "with `parent_execution_id`, `session` must be a new one";
                return Err(Error::Conflict(why.into()).into());
            }
            engine.create_under_parent(creation, start).await
        };
        self.core.turns.by_session(self, &name, create).await
    }

    async fn check_previous(&self, caller: Caller, agent: AgentId, id: RunId) -> Result<()> {
        let check = self.ask_run(Some(caller), id, Ticket::EXEMPT, async move |previous, _| {
            previous.live.execution()?;
            if previous.live.run.status != Status::Completed || previous.live.run.agent != agent {
                let why = "`parent_execution_id` must be a completed execution of the same agent";
                return Err(Error::Conflict(why.into()).into());
            }
            Ok(())
        });
        check.early().await.0
    }

    async fn create_under_parent(
        &self,
        creation: Creation,
        start: Option<Start>,
    ) -> Result<LabelledRun> {
        let Some(origin) = creation.new.spawned_by else {
            return self.create_now(creation, start, None);
        };
        let caller = Some(creation.caller);
        let spawn =
            self.ask_run(caller, origin.execution, Ticket::EXEMPT, async move |parent, engine| {
                parent.apply_brakes(engine)?;
                let session = creation.new.session.as_deref();
                let step =
                    parent.live.step_to_spawn_from(origin.step, session, parent.ancestors())?;
                parent.refuse_if_ancestor_erased()?;
                engine.create_now(creation, start, Some((parent, step)))
            });
        spawn.early().await.0
    }

    /// One record holds the execution, its first dispatch and the note of it in its parent's step.
    fn create_now(
        &self,
        Creation { caller, agent, new }: Creation,
        start: Option<Start>,
        mut parent: Option<(&mut RunActor, u32)>,
    ) -> Result<LabelledRun> {
        let (published, now) = (agent.published(), self.now());
        let (mut shared_caps, mut owners) =
            parent.as_mut().map(|(parent, _)| parent.caps_for_child()).unwrap_or_default();
        let parent_run = parent.as_ref().map(|(parent, _)| &parent.live.run);
        let subject = new.subject.as_ref().or_else(|| parent_run?.shares().subject.as_ref());
        owners.push(BudgetOwner::new(&agent, published.clone(), subject));
        drop(Locked::new(&mut owners, &mut shared_caps, now));
        let context = Context { shared_caps: &shared_caps, ..published.context(self, now) };
        let mut created = new.create(&caller, parent_run, context)?;
        refuse_start_if_no_room(&agent.memory, &created, published.has_budgets())?;
        let LabelledRun { run, labels } = created.clone();
        let mut events = vec![RunEvent::Execution(ExecutionChange::Created)];
        if let Some(start) = start {
            events.extend(LiveRun::new(run.clone(), labels.clone()).begin(start, context)?);
        }
        let parent = parent.map(|(parent, step)| (parent.live.adopt(step, run.id), parent));
        let id = run.id;
        let mut changes = vec![
            Change::RunStarted { run: Box::new(run), labels },
            Change::Run { run: id, events: events.clone() },
        ];
        changes.extend(parent.iter().map(|(events, parent)| Change::Run {
            run: parent.live.run.id,
            events: events.clone(),
        }));
        let mut seq = 0;
        self.core.runs.add(self, id, || {
            seq = self.append_for(
                caller.project,
                &Record { at: now, change: Change::Together(changes), receipt: None },
            );
            let mut actor =
                RunActor::new(created.clone(), agent, Journal::new(Scope::Run(id), seq));
            actor.announce_start(self);
            actor.absorb(self, now, events);
            created = actor.labelled();
            actor
        });
        if let Some((events, parent)) = parent {
            parent.journal.last = seq;
            parent.absorb(self, now, events);
        }
        Ok(created)
    }

    /// Its subagents are cancelled too before this answers.
    pub async fn cancel_execution(&self, caller: May<Halt>, id: RunId) -> Result<()> {
        let cancel = self.on_run(*caller, id, Lane::Urgent, async move |run, engine| {
            let cancel = async |run: &mut RunActor| {
                run.act(engine, |run, context| run.cancel(HaltReason::Manual, context))
            };
            run.audited(Act::new(&caller, Action::RunHalted, id), cancel).await
        });
        cancel.await?;
        self.wake(id).await;
        Ok(())
    }

    /// A blocked or idle execution makes no call, so the kill switch has to reach out to it.
    pub(in crate::engine) async fn cancel_killed_executions(
        &self,
        project: ProjectId,
        agent: AgentId,
    ) -> Result<u64> {
        let filter = ExecutionFilter { agent: Some(agent), ..ExecutionFilter::default() };
        let live =
            self.query_all_appended(move |view| view.live_executions(project, &filter)).await?;
        let brake =
            async |run: &mut RunActor, engine: &Engine| run.apply_brakes(engine).map(|()| 1);
        self.ask_each(live.iter().map(|run| (run.id, brake)).collect()).await
    }
}
