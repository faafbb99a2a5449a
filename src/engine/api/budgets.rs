//! Reservations, top-ups, and what an agent has spent.

use std::time::Duration;

use parking_lot::MutexGuard;

use crate::domain::Error;
use crate::domain::access::{Administer, Drive, May, Read};
use crate::domain::audit::{Act, Action};
use crate::domain::budget::{Cost, TopUp};
use crate::domain::id::{ReservationId, RunId};
use crate::domain::record::Idempotency;
use crate::domain::run::{LabelledRun, Reservation, Status};
use crate::domain::spending::{Standing, Subject, standings};
use crate::engine::limits::admission::Lane;
use crate::engine::run::RunActor;
use crate::engine::{Engine, Result};

impl Engine {
    /// Holds `cost` under every cap that applies, until a step settles it or it is released.
    pub async fn reserve(
        &self,
        caller: May<Drive>,
        run: RunId,
        cost: Cost,
        ttl: Option<Duration>,
        idempotency: Option<Idempotency>,
    ) -> Result<Reservation> {
        self.on_run(*caller, run, Lane::Write, async move |run, engine| {
            run.hear(engine.now()); // A worker that waits for room has not gone away.
            let answer: Result<_, Status> =
                match run.journal.first_answer(engine, idempotency).await? {
                    // An old hold is no licence to spend once the run must stop.
                    Some(first) => run.refuse_dispatch(engine).map(|()| first)?,
                    None => run.decide(engine, idempotency, |run, context| {
                        run.reserve(cost, ttl, context)
                    })?,
                };
            Ok(answer.map_err(Error::RunStopped)?)
        })
        .await
    }

    pub async fn release(
        &self,
        caller: May<Drive>,
        run: RunId,
        id: ReservationId,
        idempotency: Option<Idempotency>,
    ) -> Result<()> {
        self.on_run(*caller, run, Lane::Report, async move |run, engine| {
            if let Some(first) = run.journal.first_answer(engine, idempotency).await? {
                return Ok(first);
            }
            run.decide(engine, idempotency, |run, _| Ok((run.release(id)?, ())))
        })
        .await
    }

    /// Changes a run's caps, and resumes it if a cap was all that stopped it.
    pub async fn top_up(
        &self,
        caller: May<Administer>,
        run: RunId,
        top_up: impl Into<TopUp>,
        idempotency: Option<Idempotency>,
    ) -> Result<LabelledRun> {
        let top_up = top_up.into();
        self.on_run(*caller, run, Lane::Write, async move |run, engine| {
            run.refuse_if_ancestor_erased()?;
            let act = Act::new(&caller, Action::RunCapsChanged, run.live.run.id).caps(&top_up.edit);
            let change = async |run: &mut RunActor| {
                run.change(engine, idempotency, |run, context| run.top_up(top_up, context)).await
            };
            run.audited(act, change).await
        })
        .await
    }

    /// The present bucket of each of the agent's budgets: for `subject` alone if one is given, and
    /// otherwise for the subjects that have spent most.
    pub async fn spend(
        &self,
        caller: May<Read>,
        agent: &str,
        subject: Option<Subject>,
    ) -> Result<Vec<Standing>> {
        let _ticket = self.admit(Lane::Read).await?;
        let handle = self.core.directory.find_agent(&caller, agent)?;
        let (subject, now) = (self.subject_for(&caller, subject)?, self.now());
        let (agent, lists_subjects) = (handle.published().config.agent.id, subject.is_none());
        let reading = self.compute(move || {
            let published = handle.published();
            let agent = &published.config.agent;
            let lock = || MutexGuard::map(handle.totals(), |totals| &mut totals.balances);
            // Other subjects come from runs that a key for one agent may not read.
            let hides_subjects = caller.agent.is_some() && subject.is_none();
            let mut found =
                standings(lock, &agent.settings.budgets, subject, published.calendar, now);
            found.retain(|standing| !(hides_subjects && standing.budget.per_subject));
            (found, published.seq.max(handle.totals().seq))
        });
        let (found, seq) = reading.await?;
        self.core.log.wait(seq).await?;
        if !lists_subjects || found.iter().all(|standing| standing.subject.is_none()) {
            return Ok(found);
        }
        // Memory keeps the name of a subject whose runs have all been erased, until a restart.
        self.query(move |view| {
            let mut shown = Vec::new();
            for standing in found {
                let is_unnamed = |subject| view.is_unnamed(agent, standing.bucket, subject);
                if !standing.subject.as_deref().map_or(Ok(false), is_unnamed)? {
                    shown.push(standing);
                }
            }
            Ok(shown)
        })
        .await
    }
}
