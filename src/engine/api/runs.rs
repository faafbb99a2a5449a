//! Driving a run.

use std::sync::Arc;

use crate::domain::Error;
use crate::domain::access::{Administer, Caller, Drive, Halt, May, Read};
use crate::domain::approval::Approval;
use crate::domain::audit::{Act, Action};
use crate::domain::guard::{SuppliedSchemas, ToolSchema};
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::record::Idempotency;
use crate::domain::run::{
    Checkpoint, CheckpointMark, Context, Ending, GuardRequest, LabelledRun, LiveRun, Reservation,
    RunEvent, StepAnswer, Verdict,
};
use crate::domain::step::Report;
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Lane;
use crate::engine::run::RunActor;
use crate::engine::{Engine, Result};

/// What a fresh process needs to take a run over.
#[derive(Clone, Debug)]
pub struct Resumed {
    pub run: LabelledRun,
    pub checkpoint: Option<Checkpoint>,
    /// Pending, or approved with no step logged. Oldest first.
    pub approvals: Vec<Arc<Approval>>,
    /// Oldest first.
    pub reservations: Vec<Reservation>,
}

impl Engine {
    /// A step for a run that has stopped is kept too, and its answer says `late`.
    pub async fn log_step(
        &self,
        caller: May<Drive>,
        run: RunId,
        report: Report,
        idempotency: Option<Idempotency>,
    ) -> Result<StepAnswer> {
        self.on_run(*caller, run, Lane::Report, async move |run, engine| {
            run.log_step(engine, report, idempotency).await
        })
        .await
    }

    /// A blocked call is an answer, not an error.
    pub async fn guard(
        &self,
        caller: May<Drive>,
        run: RunId,
        call: impl Into<GuardRequest>,
        idempotency: Option<Idempotency>,
    ) -> Result<Verdict> {
        let call = call.into();
        self.on_run(*caller, run, Lane::Write, async move |run, engine| {
            run.guard(engine, caller.key, call, idempotency).await
        })
        .await
    }

    pub async fn save_checkpoint(
        &self,
        caller: May<Drive>,
        run: RunId,
        state: Json,
        cursor: Option<u64>,
        idempotency: Option<Idempotency>,
    ) -> Result<CheckpointMark> {
        self.on_run(*caller, run, Lane::Report, async move |run, engine| {
            run.save_checkpoint(engine, state, cursor, idempotency).await
        })
        .await
    }

    /// A run that has already stopped is given back as it is.
    pub async fn end_run(
        &self,
        caller: May<Drive>,
        run: RunId,
        ending: Ending,
        idempotency: Option<Idempotency>,
    ) -> Result<LabelledRun> {
        let lane = Lane::urgent_with([&ending.summary]);
        self.stop_run(*caller, run, lane, None, idempotency, |run, context| {
            run.end(ending, context)
        })
        .await
    }

    pub async fn halt_run(
        &self,
        caller: May<Halt>,
        run: RunId,
        idempotency: Option<Idempotency>,
    ) -> Result<LabelledRun> {
        let halt = |run: &LiveRun, context: Context| Ok(run.halt_by_hand(context));
        let act = Act::new(&caller, Action::RunHalted, run);
        self.stop_run(*caller, run, Lane::Urgent, Some(act), idempotency, halt).await
    }

    async fn stop_run(
        &self,
        caller: Caller,
        run: RunId,
        lane: Lane,
        act: Option<Act>,
        idempotency: Option<Idempotency>,
        stop: impl FnOnce(&LiveRun, Context) -> Result<Vec<RunEvent>, Error> + Send + 'static,
    ) -> Result<LabelledRun> {
        let stopping = self.on_run(caller, run, lane, async move |run, engine| {
            run.audited(act, async |run| run.change(engine, idempotency, stop).await).await
        });
        let stopped = stopping.await?;
        if stopped.run.shares().has_children && stopped.run.status.is_aborted() {
            self.halt_descendants(run).await?;
        }
        Ok(stopped)
    }

    /// Gives the run schemas of its own, which its calls must pass as well as the agent's rules.
    pub async fn supply_schemas(
        &self,
        caller: May<Drive>,
        run: RunId,
        schemas: Arc<[ToolSchema]>,
        idempotency: Option<Idempotency>,
    ) -> Result<Arc<SuppliedSchemas>> {
        let (ticket, source) = (self.admit(Lane::Write).await?, schemas.clone());
        let compiled = Arc::new(
            self.compile(caller.project, move || SuppliedSchemas::compile(&source)).await?,
        );
        let supply = self.ask_run(Some(*caller), run, ticket, async move |run, engine| {
            run.supply_schemas(engine, schemas, compiled.clone(), idempotency)
                .await
                .map(|()| compiled)
        });
        supply.durable(self).await
    }

    /// Erases a stopped run with its steps, approvals, checkpoint, replays and idempotency keys.
    pub async fn erase_run(&self, caller: May<Administer>, run: RunId) -> Result<()> {
        let act = move || Act::new(&caller, Action::RunErased, run);
        let erase = async move |run: &mut RunActor, engine: &Engine| {
            run.audited(act(), async |run| run.erase(engine, Timestamp::MAX).await).await
        };
        let erase_if_settled = self.on_run(*caller, run, Lane::Urgent, async move |run, engine| {
            let settled = run.live.run.execution.as_ref().is_none_or(|own| !own.owes_follow_up);
            Ok(settled && erase(run, engine).await? > 0)
        });
        if erase_if_settled.await? {
            return Ok(());
        }
        self.wake(run).await;
        self.on_run(*caller, run, Lane::Urgent, erase).await.map(drop)
    }

    pub async fn checkpoint(&self, caller: May<Read>, run: RunId) -> Result<Checkpoint> {
        self.on_run(*caller, run, Lane::Read, async |run, engine| {
            Ok(run.checkpoint(engine).await?.ok_or(Error::NoCheckpoint)?)
        })
        .await
    }

    /// It checks the brakes, so a worker's resume may halt the run.
    pub async fn resume(&self, caller: May<Read>, run: RunId) -> Result<Resumed> {
        self.on_run(*caller, run, Lane::Read, async move |run, engine| {
            run.refuse_if_abridged()?;
            let checkpoint = run.checkpoint(engine).await?;
            run.expire_due(engine, None)?;
            run.lapse_due(engine)?;
            let status = run.check_brakes(engine, caller.may::<Drive>().is_ok())?;
            let mut labelled = run.labelled();
            labelled.run.status = status;
            let (approvals, reservations) =
                (run.live.open_approvals(), run.live.clients_reservations().collect());
            Ok(Resumed { run: labelled, checkpoint, approvals, reservations })
        })
        .await
    }

    /// Admits a request, has the run's actor do it, and waits until its answer is durable.
    pub(super) async fn on_run<T: Send + 'static>(
        &self,
        caller: Caller,
        run: RunId,
        lane: Lane,
        work: impl AsyncFnOnce(&mut RunActor, &Engine) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ticket = self.admit(lane).await?;
        self.ask_run(Some(caller), run, ticket, work).durable(self).await
    }
}
