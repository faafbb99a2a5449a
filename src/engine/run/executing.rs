//! What a run's actor does when the run is an execution.

use super::RunActor;
use super::redacting::unquoted;
use crate::domain::execution::{
    Credentials, DispatchChange, ExecutionChange, Meter, Outcome, StepDetail, StepId, Submission,
    Submitted, Tried,
};
use crate::domain::guard::CallKind;
use crate::domain::guard::Stage;
use crate::domain::json::Json;
use crate::domain::prices::Pricer;
use crate::domain::redact::Part;
use crate::domain::run::LabelledRun;
use crate::domain::step::Step;
use crate::domain::time::Timestamp;
use crate::domain::usage::BYTES_PER_TOKEN;
use crate::engine::api::Claim;
use crate::engine::{Engine, Result};

/// An execution's timers. Heartbeats are not recorded, so only the actor knows them.
#[derive(Clone, Copy, Default)]
pub(super) struct Timers {
    /// `None` until the attempt's webhook is sent: waiting for its turn costs it no time.
    pub lease_ends: Option<Timestamp>,
    /// When the agenda will wake it.
    wake_at: Option<Timestamp>,
}

impl RunActor {
    pub fn apply_brakes(&mut self, engine: &Engine) -> Result<()> {
        self.act(engine, |run, context| Ok(run.apply_brakes(context)))
    }

    /// Gives the live lease a full term from `from`.
    pub fn renew_lease(&mut self, engine: &Engine, from: Timestamp) {
        let term = self.read_agent().config.agent.lease(&engine.core.options.terms);
        self.timers.lease_ends = Some(from.plus(term));
        self.reschedule(engine);
    }

    pub async fn submit(
        &mut self,
        engine: &Engine,
        submission: Submission,
        credentials: Credentials,
    ) -> Result<Submitted> {
        let tried = self.decide_once(engine, |run, context| {
            Ok((Vec::new(), run.try_step(&submission, credentials, context)?))
        })?;
        self.renew_lease(engine, engine.now());
        let metrics = &engine.core.metrics.executions;
        let (call, kind) = (&submission.call, submission.kind);
        self.redact_ahead(engine, [(call.args.as_ref(), Part::of_call(kind)[0])]).await;
        let answer = match tried {
            Tried::Answered(decided) => self.decide_once(engine, |_, _| Ok(decided))?,
            Tried::Granted(id) => {
                let assessed = Box::pin(self.assess(engine, call, kind, (Stage::Approved, None)));
                let assessed = assessed.await?;
                self.decide_by_rules(engine, assessed, None, |run, rules, context| {
                    run.start_granted(id, unquoted(rules, call, kind, context), context)
                })?
            }
            Tried::New(new) => {
                let started = std::time::Instant::now();
                let assessed = self.assess(engine, call, kind, (Stage::Proposed, None)).await?;
                metrics.policy_seconds.observe(started.elapsed().as_secs_f64());
                self.decide_by_rules(engine, assessed, None, |run, rules, context| {
                    run.propose(new, &submission, unquoted(rules, call, kind, context), context)
                })?
            }
        };
        self.with_result(engine, answer).await
    }

    /// `outcome` is the result, or else the error.
    pub async fn settle(
        &mut self,
        engine: &Engine,
        id: StepId,
        outcome: Result<Option<Json>, Option<Json>>,
        credentials: Credentials,
    ) -> Result<Submitted> {
        let kind = self.live.execution()?.1.step(id)?.1.call.kind;
        let part = if outcome.is_ok() { Part::of_call(kind)[1] } else { Part::Other };
        let (Ok(reported) | Err(reported)) = &outcome;
        self.redact_ahead(engine, [(reported.as_ref(), part)]).await;
        let outcome = match outcome {
            Ok(result) => {
                Outcome::Succeeded { meter: self.meter(engine, id, &result).await?, result }
            }
            Err(error) => Outcome::Failed(error),
        };
        let answer =
            self.decide_once(engine, |run, context| run.settle(id, outcome, credentials, context))?;
        self.with_result(engine, answer).await
    }

    async fn meter(&mut self, engine: &Engine, id: StepId, result: &Option<Json>) -> Result<Meter> {
        let call = &self.live.execution()?.1.step(id)?.1.call;
        let Some(result) = result.clone().filter(|_| call.kind == CallKind::Llm) else {
            return Ok(Meter::default());
        };
        let (bytes, args_at) = (result.text().len(), call.args_at);
        let (project, call) = (self.live.run.project, call.clone());
        let read = |guess| {
            let (call, result) = (call.clone(), result.clone());
            let read = move |pricer: &Pricer| Meter::read(&call.target, &result, guess, pricer);
            engine.with_prices(project, bytes, read)
        };
        let meter = read(None).await?;
        if !meter.lacks_usage() {
            return Ok(meter);
        }
        engine.core.metrics.executions.usage_missing.inc();
        let args = self.step_at(engine, args_at).await?.payload();
        let all_bytes = bytes + args.map_or(0, |args| args.text().len());
        read(Some(all_bytes as u64 / BYTES_PER_TOKEN)).await
    }

    async fn with_result(&mut self, engine: &Engine, mut answer: Submitted) -> Result<Submitted> {
        if let Submitted::Succeeded { result_at, result, .. } = &mut answer {
            *result = self.step_at(engine, *result_at).await?.payload_for_agent();
        }
        if let Submitted::Failed(id, error) = &mut answer
            && let Some(index) = self.live.execution()?.1.step(*id)?.1.error_at
            && let Some(real) = self.step_at(engine, index).await?.payload_for_agent()
        {
            *error = real;
        }
        Ok(answer)
    }

    pub async fn step_detail(
        &mut self,
        engine: &Engine,
        id: StepId,
        payload: fn(&Step) -> Option<Json>,
    ) -> Result<StepDetail> {
        let state = self.live.execution()?.1.step(id)?.1.clone();
        let args = self.step_at(engine, state.call.args_at).await?.payload();
        let outcome = match state.outcome_at() {
            Some(index) => payload(&*self.step_at(engine, index).await?),
            None => None,
        };
        Ok(StepDetail::with_outcome(state, args, outcome))
    }

    /// Does whatever has fallen due. Gives the execution if it has finished and owes a follow-up,
    /// which is then the caller's to do or to put back on the agenda.
    pub fn wake(&mut self, engine: &Engine) -> Result<Option<LabelledRun>> {
        self.apply_brakes(engine)?;
        let (lease_ends, before) = (self.timers.lease_ends, self.live.execution()?.0.in_flight());
        self.act(engine, |run, context| Ok(run.redeliver(lease_ends, context)))?;
        let execution = self.live.execution()?.0;
        if before.is_some() && execution.in_flight() != before {
            engine.core.metrics.executions.reclaimed.inc();
        }
        let owes_follow_up = execution.owes_follow_up;
        if let Some(at) = self.timers.wake_at.take() {
            engine.core.wake_ups.remove(at, self.live.run.id);
        }
        if owes_follow_up {
            self.timers.wake_at = self.live.run.ended_at;
            return Ok(Some(self.labelled()));
        }
        self.reschedule(engine);
        Ok(None)
    }

    /// Waking early is harmless, so a renewed lease does not touch the agenda.
    pub(super) fn reschedule(&mut self, engine: &Engine) {
        let run = &self.live.run;
        let Some(execution) = &run.execution else { return };
        self.timers.lease_ends.take_if(|_| execution.in_flight().is_none());
        let due = execution.next_due(run).into_iter().chain(self.timers.lease_ends).min();
        if due.zip(self.timers.wake_at).is_some_and(|(due, wake_at)| wake_at <= due) {
            return;
        }
        if let Some(at) = std::mem::replace(&mut self.timers.wake_at, due) {
            engine.core.wake_ups.remove(at, run.id);
        }
        due.into_iter().for_each(|at| engine.core.wake_ups.add(at, run.id, run.id));
    }

    pub(super) fn react_to_change(
        &mut self,
        engine: &Engine,
        change: &ExecutionChange,
        now: Timestamp,
    ) {
        engine.core.metrics.executions.count(change);
        if let ExecutionChange::Dispatch(lease, DispatchChange::Claimed) = *change {
            self.timers.lease_ends = None;
            let claim = Claim { agent: self.live.run.agent, execution: self.live.run.id, lease };
            engine.core.claims.add(now, lease, claim);
        }
    }
}
