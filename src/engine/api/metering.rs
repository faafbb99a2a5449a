//! Holding the worst case of an LLM call before it is made, and settling it afterwards.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::brakes::stop_signals;
use crate::domain;
use crate::domain::access::{Drive, May};
use crate::domain::budget::Cost;
use crate::domain::id::{ReservationId, RunId};
use crate::domain::record::Idempotency;
use crate::domain::run::{CallHold, HoldAnswer, LlmCall, Run, Status};
use crate::domain::step::Report;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::live::signals::Signal;
use crate::engine::mailbox::Reply;
use crate::engine::run::RunActor;
use crate::engine::{Engine, Error, Result};

/// Which kinds of cap apply to a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capped {
    pub dollars: bool,
    pub tokens: bool,
}

/// Budget that is held for a call that the server makes.
///
/// Dropping it releases the hold, or charges it in full if the call was sent. After a crash, the
/// next start charges it in full.
#[must_use]
pub struct MeteredCall {
    engine: Engine,
    run: RunId,
    hold: CallHold,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Held,
    Sent,
    Settled,
}

impl Engine {
    /// Checks the brakes and holds the call's worst case. If other holds are in the way, it waits
    /// up to `wait` for them to close.
    pub async fn hold_call(
        &self,
        caller: May<Drive>,
        run: RunId,
        call: LlmCall,
        wait: Duration,
        idempotency: Option<Idempotency>,
    ) -> Result<CallHold> {
        self.hold_then(caller, run, call, wait, idempotency, |_, hold| hold).await
    }

    /// The same for a call that the server makes. `if_interrupted` is its step, less the amounts,
    /// should its end never be recorded.
    pub async fn meter_call(
        &self,
        caller: May<Drive>,
        run: RunId,
        call: LlmCall,
        wait: Duration,
        if_interrupted: Report,
    ) -> Result<MeteredCall> {
        let call = LlmCall { if_interrupted: Some(Box::new(if_interrupted)), ..call };
        let own = move |engine: &Engine, hold| MeteredCall {
            engine: engine.clone(),
            run,
            hold,
            stage: Stage::Held,
        };
        self.hold_then(caller, run, call, wait, None, own).await
    }

    /// `own` is called in the run's turn, so that a hold has an owner even if the caller has left.
    async fn hold_then<T: Send + 'static>(
        &self,
        caller: May<Drive>,
        run: RunId,
        call: LlmCall,
        wait: Duration,
        idempotency: Option<Idempotency>,
        own: impl Fn(&Engine, CallHold) -> T + Copy + Send + 'static,
    ) -> Result<T> {
        let (deadline, _stays_loaded) = (Instant::now() + wait, self.core.runs.entry(run));
        let (provider, tier) = (call.provider.as_deref(), call.service_tier.as_deref());
        let tariff = match call.turn.as_ref().and_then(|turn| turn.tariffs.first()) {
            Some(known) => known.clone(),
            None => self.tariff(caller.project, &call.model, provider, tier).await?,
        };
        let shared = Arc::new((call, tariff));
        loop {
            let (shared, can_wait) = (shared.clone(), Instant::now() < deadline);
            let attempt = self.on_run(*caller, run, Lane::Write, async move |run, engine| {
                run.hear(engine.now()); // A worker that waits for room has not gone away.
                let first = run.journal.first_answer(engine, idempotency).await?;
                if let Some(HoldAnswer::Held(_)) = first {
                    // An old hold is no licence to spend once the run must stop.
                    run.refuse_dispatch(engine)?;
                }
                let listener = can_wait.then(|| run.listen(engine, room_signals));
                let answer = match first {
                    Some(first) => first,
                    None => run.decide(engine, idempotency, |run, context| {
                        run.hold_call(&shared.0, &shared.1, can_wait, context)
                    })?,
                };
                let refusal = match (answer, listener) {
                    (HoldAnswer::Held(hold), _) => return Ok(Ok(own(engine, hold))),
                    (HoldAnswer::Blocked { .. }, Some(listener)) => return Ok(Err(listener)),
                    (HoldAnswer::Blocked { why }, None) => domain::Error::BudgetExhausted(why),
                    (HoldAnswer::TooLarge { why, reason }, _) => {
                        domain::Error::CallTooLarge { why, reason }
                    }
                    (HoldAnswer::Stopped(status), _) => domain::Error::RunStopped(status),
                };
                Err(refusal.into())
            });
            match attempt.await? {
                Ok(held) => return Ok(held),
                Err(listener) => listener.wait(deadline).await,
            }
            self.refuse_after_wait(caller)?;
        }
    }

    /// A wait can outlast the server, or the key that began it.
    pub fn refuse_after_wait(&self, caller: May<Drive>) -> Result<()> {
        if !self.is_ready() {
            return Err(Error::Stopping);
        }
        if !self.is_still_valid(&caller) {
            return Err(domain::Error::Forbidden("this key is no longer valid".into()).into());
        }
        Ok(())
    }

    /// Refuses if the server may make no call for this run.
    pub async fn caps_on_calls(&self, caller: May<Drive>, run: RunId) -> Result<Capped> {
        self.on_run(*caller, run, Lane::Read, async move |run, engine| {
            // Its steps are its agent's to log, so a call could never be charged to it.
            if run.live.run.execution.is_some() {
                let why = "`run_id` names a durable execution; make the call as one of its steps";
                return Err(domain::Error::Invalid(why.into()).into());
            }
            match run.check_brakes(engine, true)? {
                Status::Running => run.decide_once(engine, |run, context| {
                    let (dollars, tokens) = (run.caps_dollars(context), run.caps_tokens(context));
                    Ok((Vec::new(), Capped { dollars, tokens }))
                }),
                stopped => Err(domain::Error::RunStopped(stopped).into()),
            }
        })
        .await
    }

    /// Closes the hold of a call whose end is unknown. No one waits for it: if it fails, the hold
    /// stays open, and the next start tries again.
    pub(in crate::engine) fn abandon_call(&self, run: RunId, id: ReservationId, was_sent: bool) {
        drop(self.close_call(run, id, was_sent));
    }

    fn close_call(&self, run: RunId, id: ReservationId, was_sent: bool) -> Reply<()> {
        self.ask_run(None, run, Ticket::EXEMPT, async move |run, engine| {
            match run.live.interrupted_step(id).filter(|_| was_sent) {
                Some(report) => run.log_step_with(engine, report, None, None).await.map(drop),
                None => run.act(engine, |run, _| Ok(Vec::from_iter(run.unreserve(id)))),
            }
        })
    }
}

fn room_signals(run: &Run) -> impl Iterator<Item = Signal> + use<> {
    stop_signals(run).into_iter().chain([Signal::RoomInRun(run.id), Signal::RoomInAgent(run.agent)])
}

impl MeteredCall {
    pub fn id(&self) -> ReservationId {
        self.hold.reservation.id
    }

    pub fn held(&self) -> Cost {
        self.hold.reservation.cost
    }

    /// The lower limit to send to the provider, if the call's own does not fit.
    pub fn max_output_tokens(&self) -> Option<u64> {
        self.hold.max_output_tokens
    }

    /// Call it just before the request goes out. From then on the call is never free by default.
    pub fn mark_sent(&mut self) {
        self.stage = Stage::Sent;
    }

    /// Logs the call's step, whose amounts are final unless it is unpriced. The money is spent, so
    /// a busy server does not refuse it.
    pub async fn settle(self, report: Report) -> Result<Status> {
        let engine = self.engine.clone();
        self.settle_then(report, async |run, _| Ok(run.live.run.status)).durable(&engine).await
    }

    /// The same, and then `more` in the same message.
    pub(super) fn settle_then<T: Send + 'static>(
        mut self,
        report: Report,
        more: impl AsyncFnOnce(&mut RunActor, &Engine) -> Result<T> + Send + 'static,
    ) -> Reply<T> {
        let id = self.id();
        let report = report.settling(id);
        self.stage = Stage::Settled;
        self.engine.ask_run(None, self.run, Ticket::EXEMPT, async move |run, engine| {
            let is_unpriced = report.is_unpriced();
            run.log_step_with(engine, report, None, None).await?;
            // Such a step may leave its hold open, which the next start would charge again.
            if is_unpriced {
                run.act(engine, |run, _| Ok(Vec::from_iter(run.unreserve(id))))?;
            }
            more(run, engine).await
        })
    }

    /// Gives the hold back, for a call that the provider refused or never had.
    pub async fn release(mut self) -> Result<()> {
        self.stage = Stage::Settled;
        self.engine.close_call(self.run, self.id(), false).durable(&self.engine).await
    }
}

impl Drop for MeteredCall {
    fn drop(&mut self) {
        if self.stage != Stage::Settled {
            self.engine.abandon_call(self.run, self.hold.reservation.id, self.stage == Stage::Sent);
        }
    }
}
