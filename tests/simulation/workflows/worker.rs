//! The agent: it replays an execution from its first step under each lease that it is sent.
//!
//! An execution's ticket decides its steps. Tickets are multiples of 100; a step's is its
//! execution's plus 1 to 4, and a subagent's is its parent's plus ten times that.

use checkrein::domain::execution::{
    Attempted, Conclusion, DispatchFailure, ExecutionStatus, NewExecution, Origin, StepId,
    Submission, Submitted,
};
use checkrein::domain::guard::CallKind;
use checkrein::domain::json::Json;
use checkrein::engine::{Claim, Result, Signer, Viewer};
use fastrand::Rng;
use serde_json::json;

use super::book::{Grant, Hands, Outcome, Promise};
use super::executions::{AGENT, input_ticket};
use crate::client::payload;
use crate::model::Ticket;

const TOOLS: [&str; 7] = ["read", "read", "charge", "charge", "ask", "limited", "delegate"];

pub struct Worker {
    grant: Grant,
    execution: Ticket,
    /// From 1.
    step: u64,
    /// Told to proceed, and not yet reported.
    running: Option<StepId>,
}

pub fn output_of(execution: Ticket) -> Json {
    payload(execution + 9)
}

/// The tool of a step, and whether it may run only once. Subagents do not delegate.
fn tool_of(step: Ticket) -> (&'static str, bool) {
    let mut random = Rng::with_seed(step).fork();
    let tool = TOOLS[random.usize(..TOOLS.len() - usize::from(step % 100 > 9))];
    (tool, tool == "charge" || tool != "read" && random.bool())
}

fn submission(step: Ticket) -> Submission {
    let (tool, at_most_once) = tool_of(step);
    Submission::new(CallKind::Tool, tool.into(), Some(payload(step)), at_most_once).unwrap()
}

fn signer(hands: &Hands, grant: Grant) -> Signer {
    let signer = hands.client.engine.signer(AGENT, |_| Some(true)).expect("it is registered");
    signer.with_lease(Some(grant.lease))
}

/// Sends a claim to a new worker. The webhook may be lost, or only its answer.
pub async fn dispatch(mut hands: Hands, claim: Claim) -> Result<()> {
    let (engine, turn) = (hands.client.engine.clone(), hands.book().next_number());
    if engine.begin_dispatch(claim).await?.is_none() {
        return Ok(());
    }
    let grant = Grant { execution: claim.execution, lease: claim.lease, turn };
    {
        let mut book = hands.book();
        let is_new = book.grants.iter().all(|other| other.lease != grant.lease);
        book.expect(is_new, Promise::OneHolder, grant);
        book.grants.push(grant);
    }
    let failure = DispatchFailure { agent_version: 1, cause: "HTTP 503".into() };
    let how = if hands.mishap(8) { Attempted::Failed(failure) } else { Attempted::Acked };
    if how == Attempted::Acked || hands.random.bool() {
        let viewer = Viewer::Agent(signer(&hands, grant));
        let execution = input_ticket(&engine.execution(viewer, grant.execution).await?);
        hands.book().workers.push(Worker { grant, execution, step: 1, running: None });
    }
    engine.record_dispatch(claim, how, Default::default()).await
}

/// Makes one call, or all of them once faults have stopped. A refusal is the worker's end.
pub async fn work(mut hands: Hands, mut worker: Worker) -> Result<()> {
    while !hands.mishap(16) && worker.call(&mut hands).await? {
        if !hands.is_calm {
            hands.book().workers.push(worker);
            break;
        }
    }
    Ok(())
}

impl Worker {
    /// Gives whether it goes on.
    async fn call(&mut self, hands: &mut Hands) -> Result<bool> {
        let (engine, id) = (hands.client.engine.clone(), self.grant.execution);
        let (signer, ticket) = (signer(hands, self.grant), self.execution + self.step);
        if hands.mishap(20) {
            return engine.heartbeat(signer, id).await.map(|()| true);
        }
        if self.step > Rng::with_seed(self.execution).fork().u64(2..=4) {
            return self.conclude(hands).await.map(|()| false);
        }
        let Some(step) = self.running.take() else {
            let had_finished = hands.book().outcomes.contains_key(&ticket);
            let answer = engine.submit_step(signer, id, submission(ticket)).await?;
            return Ok(self.hear(hands, answer, had_finished));
        };
        if tool_of(ticket).0 == "delegate" {
            return self.delegate(hands, step).await;
        }
        // No two tries have the same outcome, so a replay shows whose was recorded.
        let value = payload(u64::MAX - hands.book().next_number());
        let outcome = if hands.mishap(6) { Err(value) } else { Ok(Some(value)) };
        match engine.settle_step(signer, id, step, outcome.clone().map_err(Some)).await? {
            Submitted::Recorded(_) => Ok(self.finish_step(hands, outcome)),
            other => Ok(self.hear(hands, other, false)),
        }
    }

    fn hear(&mut self, hands: &Hands, answer: Submitted, had_finished: bool) -> bool {
        let ticket = self.execution + self.step;
        let (event, outcome) = match &answer {
            Submitted::ExecutionTerminal => return false,
            Submitted::Succeeded { result, .. } => ("a result is replayed", Ok(result.clone())),
            Submitted::Failed(_, error) if error.text().contains("indeterminate") => {
                ("a step is indeterminate", Err(error.clone()))
            }
            Submitted::Failed(_, error) => ("an error is replayed", Err(error.clone())),
            Submitted::Denied { reason, .. } => ("a step is denied", Err(json!(**reason).into())),
            open => {
                hands.book().expect(!had_finished, Promise::Replay, (ticket, open));
                return self.hear_of_open_step(hands, open);
            }
        };
        hands.book().note(event);
        self.finish_step(hands, outcome)
    }

    fn hear_of_open_step(&mut self, hands: &Hands, answer: &Submitted) -> bool {
        let (ticket, id) = (self.execution + self.step, self.grant.execution);
        let (mut book, (tool, at_most_once)) = (hands.book(), tool_of(ticket));
        match *answer {
            Submitted::Proceed(step) => {
                let is_again = book.started.insert(ticket, (id, step)).is_some();
                book.expect(!(is_again && at_most_once), Promise::AtMostOnce, ticket);
                let may = tool != "ask" || book.approving.contains(&ticket);
                book.expect(may, Promise::Approval, ticket);
                book.note(if is_again {
                    "a step runs again".into()
                } else {
                    format!("{tool} runs")
                });
                self.running = Some(step);
                true
            }
            Submitted::RateLimited { parked } => {
                book.note(if parked { "an execution is parked" } else { "a step is throttled" });
                self.step += 1;
                !parked
            }
            _ => false,
        }
    }

    fn finish_step(&mut self, hands: &Hands, outcome: Outcome) -> bool {
        let (mut book, ticket) = (hands.book(), self.execution + self.step);
        if let ("delegate", Ok(result)) = (tool_of(ticket).0, &outcome) {
            book.expect(*result == Some(output_of(self.subagent())), Promise::Replay, ticket);
            book.note("a subagent's output is replayed");
        }
        let first = book.outcomes.insert(ticket, (self.grant.execution, outcome.clone()));
        book.expect(first.is_none_or(|(_, first)| first == outcome), Promise::Replay, ticket);
        self.step += 1;
        true
    }

    fn subagent(&self) -> Ticket {
        self.execution + 10 * self.step
    }

    async fn delegate(&mut self, hands: &Hands, step: StepId) -> Result<bool> {
        let (engine, execution) = (&hands.client.engine, self.grant.execution);
        let new = NewExecution {
            input: Some(payload(self.subagent())),
            session: self.step.is_multiple_of(2).then(|| "subagents".into()),
            spawned_by: Some(Origin { execution, step }),
            ..NewExecution::default()
        };
        let child = engine.create_execution(hands.client.may(), AGENT, new).await?;
        hands.book().created(self.subagent(), child.run.id);
        self.step += 1;
        Ok(!engine.suspend(signer(hands, self.grant), execution).await?)
    }

    async fn conclude(&self, hands: &mut Hands) -> Result<()> {
        let (output, id) = (Some(output_of(self.execution)), self.grant.execution);
        let (how, status) = match hands.mishap(8) {
            true => (Conclusion::Failed("it gave up".into()), ExecutionStatus::Failed),
            false => (Conclusion::Completed { output, state: None }, ExecutionStatus::Completed),
        };
        hands.client.engine.conclude_execution(signer(hands, self.grant), id, how).await?;
        hands.book().ended(id, status);
        Ok(())
    }
}

/// A call from a worker whose execution has since been sent to another.
pub async fn haunt(mut hands: Hands) -> Result<()> {
    let mut stale = hands.book().grants.clone();
    stale.retain(|old| {
        hands.book().grants.iter().any(|new| new.execution == old.execution && new.turn > old.turn)
    });
    let Some(grant) = hands.recent(&stale) else { return Ok(()) };
    let (engine, signer, id) = (&hands.client.engine, signer(&hands, grant), grant.execution);
    let last_step = hands.book().started.values().rev().find(|(of, _)| *of == id).map(|it| it.1);
    let was_refused = match (hands.random.u8(..6), last_step) {
        (0, _) => engine.heartbeat(signer, id).await.map(|()| false)?,
        (1, _) => engine.suspend(signer, id).await.map(|_| false)?,
        (2, _) => {
            let how = Conclusion::Failed("a ghost".into());
            engine.conclude_execution(signer, id, how).await.map(|()| false)?
        }
        (3 | 4, Some(step)) => {
            !matches!(engine.settle_step(signer, id, step, Ok(None)).await?, Submitted::Recorded(_))
        }
        _ => engine.submit_step(signer, id, submission(1)).await? == Submitted::ExecutionTerminal,
    };
    hands.book().expect(was_refused, Promise::Fenced, grant);
    Ok(())
}
