//! A session's side of the engine: which run its calls belong to.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::{AbortHandle, spawn_local};

use super::Caller;
use super::session::IDLE;
use crate::domain::access::{Drive, May};
use crate::domain::budget::HaltReason;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::record::Idempotency;
use crate::domain::run::{Ending, NewRun, Run, Status};
use crate::domain::spending::Subject;
use crate::engine::{self, Engine, Party, Requester, RunFilter, Whose, Window};
use crate::gate::mcp::Host;
use crate::gate::{Denial, Gate, Problem, random_name};
use crate::http::Embedded;

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Hosting {
    pub engine: Engine,
    pub key: May<Drive>,
    pub subject: Option<Subject>,
    pub whose: Whose,
    /// Replaced for each call, since the agent's wait may have been edited.
    gate: RefCell<Rc<Gate<Embedded>>>,
    goal: String,
    /// The `external_id` of the run that it starts, if no key or header names one.
    name: String,
    own_run: Mutex<Option<RunId>>,
    is_stateless: bool,
}

impl Hosting {
    pub fn new(caller: Caller, server: &str, is_stateless: bool) -> Self {
        let Caller { backend, who, subject, whose } = caller;
        let name = match (is_stateless, &subject) {
            (false, _) => format!("mcp:{}", random_name()),
            (true, None) => format!("mcp:{server}"),
            (true, Some(_)) => format!("mcp:{server}:subject"),
        };
        Self {
            engine: backend.engine.clone(),
            key: backend.caller,
            whose: backend.caller.run.map_or(whose, Whose::Run),
            subject,
            gate: Rc::new(Gate { backend, wait: who.settings().wait() }).into(),
            goal: format!("MCP server: {server}"),
            name,
            own_run: Mutex::default(),
            is_stateless,
        }
    }

    async fn own_run(&self) -> engine::Result<RunId> {
        let mut own = self.own_run.lock().await;
        if self.is_stateless {
            *own = self.latest_run(*own).await?.filter(|run| self.goes_on(run)).map(|run| run.id);
        }
        if let Some(run) = *own {
            return Ok(run);
        }
        let (goal, external_id) = (Some(self.goal.clone()), Some(self.name.clone()));
        let new = NewRun { goal, external_id, subject: self.subject.clone(), ..NewRun::default() };
        // The call that first asked may have been cancelled while the run was starting.
        let once = (!self.is_stateless).then(|| Idempotency::new(&[self.name.as_bytes()], &[]));
        let agent = self.key.agent.map(|agent| agent.to_string()).unwrap_or_default();
        Ok(*own.insert(self.engine.start_run(self.key, &agent, new, once).await?.run.id))
    }

    /// It is looked for by its name, so that a restart of ours loses no fact, cap or approval.
    async fn latest_run(&self, known: Option<RunId>) -> engine::Result<Option<Run>> {
        if let Some(run) = known {
            return match self.engine.run(self.key.read(), run).await {
                Err(error) if error.is_not_found() => Ok(None),
                found => Ok(Some(found?.run)),
            };
        }
        let (external_id, subject) = (Some(self.name.clone()), self.subject.as_deref());
        let filter =
            RunFilter { external_id, subject: subject.map(String::from), ..RunFilter::default() };
        let newest = self.engine.runs(self.key.read(), filter, Window { skip: 0, take: 1 }).await?;
        Ok(newest.all().await?.pop().map(|found| found.run))
    }

    /// A client with no session cannot start a new one, so a halt must not hold it for ever. The
    /// kill switch holds by itself, since it lets no run start.
    fn goes_on(&self, run: &Run) -> bool {
        match run.status {
            Status::Running => true,
            Status::Completed | Status::Failed | Status::Halted(HaltReason::KillSwitch) => false,
            Status::Halted(_) => run.ended_at.is_some_and(|at| self.engine.now().since(at) < IDLE),
        }
    }

    /// Ends the run that it started. Calls with no session go on in theirs after a restart.
    pub async fn end_own_run(&self, failure: Option<String>) {
        let own = *self.own_run.lock().await;
        let Some(run) = own.filter(|_| !self.is_stateless || self.engine.is_ready()) else {
            return;
        };
        let ending = Ending { failed: failure.is_some(), summary: failure };
        if let Err(error) = self.engine.end_run(self.key, run, ending, None).await {
            tracing::warn!(%run, %error, "the run of an MCP session was not ended");
        }
    }
}

impl Host for Hosting {
    type Backend = Embedded;

    fn gate(&self) -> impl Deref<Target = Gate<Embedded>> {
        self.gate.borrow().clone()
    }

    fn timeout(&self) -> Duration {
        TIMEOUT
    }

    fn shares_run(&self) -> bool {
        self.is_stateless || self.whose != Whose::Unsaid
    }

    async fn run_of_call(&self) -> Result<RunId, Denial> {
        let who = self.engine.conversant(self.key, self.subject.clone()).map_err(Problem::from)?;
        let gate = Gate { backend: self.gate().backend.clone(), wait: who.settings().wait() };
        self.gate.replace(gate.into());
        let run = match &self.whose {
            Whose::Unsaid => self.own_run().await,
            whose => self.engine.run_for(&who, whose.clone()).await,
        };
        Ok(run.map_err(Problem::from)?)
    }

    async fn supply_schemas(&self, _: RunId, _: impl FnOnce() -> Json) -> Result<(), Problem> {
        Ok(())
    }

    /// The work uses the key's share of each limit, and goes on if a client leaves.
    fn spawn(&self, work: impl Future<Output = ()> + 'static) -> AbortHandle {
        let mut requester = Requester::client(Arc::default(), false);
        requester.during(|| Requester::identify(Party::of(&self.key)));
        spawn_local(requester.carry(Box::pin(work))).abort_handle()
    }
}
