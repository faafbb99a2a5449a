//! What clients and approvers do to executions, and the checks on what they read.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use checkrein::domain::agent::{Edit, Endpoint, Secret};
use checkrein::domain::approval::ApprovalStatus;
use checkrein::domain::execution::{ExecutionStatus, NewExecution, Stage, StepDetail, StepStatus};
use checkrein::domain::id::RunId;
use checkrein::domain::run::{Choice, LabelledRun, Review};
use checkrein::engine::{ApprovalFilter, ExecutionFilter, Result, Viewer, Window};
use serde_json::json;

use super::book::{Book, Hands, Outcome, Promise};
use super::worker::output_of;
use crate::client::{Client, payload, ticket_of};
use crate::model::Ticket;

pub const AGENT: &str = "durable";

const LEASE: Duration = Duration::from_secs(20);
const BUNDLE: &str = "
default_action: allow
rules:
  - {id: asks, when: {target: ask}, then: {decision: require_approval}}
  - id: limits
    when: {target: limited}
    then:
      decision: allow
      rate_limit: {max_calls: 1, window: 3m, per_what: agent, max_wait: 2m}
";

pub async fn register(client: &Client) -> Result<()> {
    let endpoint = Endpoint::new("https://agent.example/".into(), Secret("s".into()), Some(LEASE));
    let bundle = Some(Some(BUNDLE.into()));
    let edit = Edit { endpoint: Some(endpoint), bundle, ..Edit::default() };
    client.engine.save_agent(client.may(), AGENT.into(), edit, None).await.map(drop)
}

pub fn input_ticket(execution: &LabelledRun) -> Ticket {
    ticket_of(execution.labels.payloads.as_ref().and_then(|it| it.input.as_ref()).unwrap())
}

/// Only a keyed ticket may be sent again.
pub async fn create(hands: Hands, ticket: Ticket, is_keyed: bool) -> Result<()> {
    let sessions = [None, None, Some("first"), Some("second")];
    let new = NewExecution {
        input: Some(payload(ticket)),
        session: sessions[fastrand::Rng::with_seed(ticket).usize(..4)].map(Into::into),
        idempotency_key: is_keyed.then(|| ticket.to_string()),
        ..NewExecution::default()
    };
    let created = hands.client.engine.create_execution(hands.client.may(), AGENT, new).await?;
    hands.book().created(ticket, created.run.id);
    Ok(())
}

fn any_execution(hands: &mut Hands) -> Option<RunId> {
    let known: Vec<_> = hands.book().executions.values().copied().collect();
    hands.recent(&known)
}

pub async fn cancel(mut hands: Hands) -> Result<()> {
    let Some(id) = any_execution(&mut hands) else { return Ok(()) };
    hands.client.engine.cancel_execution(hands.client.may(), id).await?;
    hands.book().ended(id, ExecutionStatus::Cancelled);
    hands.book().note("an execution is cancelled");
    Ok(())
}

/// Decides every approval that is pending.
pub async fn review(mut hands: Hands) -> Result<()> {
    let client = hands.client.clone();
    let filter = ApprovalFilter { status: Some(ApprovalStatus::Pending), ..Default::default() };
    for approval in client.engine.approvals(client.may(), filter, Window::ALL).await?.all().await? {
        let (step, approves) = (ticket_of(&approval.args), !hands.mishap(3));
        hands.book().approving.extend(approves.then_some(step));
        let choice = if approves { Choice::Approve { edited_args: None } } else { Choice::Deny };
        let review = Review { first_only: true, ..Review::new(choice) };
        client
            .engine
            .decide_approval(client.may(), approval.run, approval.id, review, None)
            .await?;
        hands.book().decided.insert(step);
    }
    Ok(())
}

pub async fn follow(mut hands: Hands) -> Result<()> {
    let Some(id) = any_execution(&mut hands) else { return Ok(()) };
    read_events(&hands, id).await
}

/// Reads race, so this one may be the shorter, but not shorter than one that ended before it.
async fn read_events(hands: &Hands, id: RunId) -> Result<()> {
    let least = hands.book().events.get(&id).map_or(0, Vec::len);
    let (_, events) =
        hands.client.engine.execution_events(hands.client.may(), id, 0, usize::MAX).await?;
    let seen: Vec<_> = events.into_iter().map(|event| (event.at, event.change)).collect();
    let mut book = hands.book();
    let known = book.events.remove(&id).unwrap_or_default();
    let grows = seen.len() >= least && seen.iter().zip(&known).all(|(seen, known)| seen == known);
    book.expect(grows, Promise::History, id);
    book.events.insert(id, if seen.len() > known.len() { seen } else { known });
    Ok(())
}

/// Lists every execution, oldest first, and checks what must hold at any instant.
pub async fn survey(hands: &Hands) -> Result<Vec<LabelledRun>> {
    let (client, all) = (&hands.client, ExecutionFilter::default());
    let mut listed = client.engine.executions(client.may(), all, u64::MAX).await?.0.all().await?;
    listed.reverse();
    let mut book = hands.book();
    let (mut busy, mut last_completed) = (BTreeSet::new(), BTreeMap::new());
    for found in &listed {
        let (run, ticket) = (&found.run, input_ticket(found));
        let execution = run.execution.as_deref().unwrap();
        let status = ExecutionStatus::of(run, execution);
        book.created(ticket, run.id);
        if !run.is_running() {
            book.ended(run.id, status);
        }
        if status == ExecutionStatus::Completed {
            let output = found.labels.payloads.as_ref().and_then(|it| it.output.clone());
            book.expect(output == Some(output_of(ticket)), Promise::Kept, ticket);
        }
        let Some(session) = &execution.session else { continue };
        let follows_on =
            !busy.contains(session) && execution.previous == last_completed.get(session).copied();
        book.expect(execution.stage == Stage::Pending || follows_on, Promise::Session, ticket);
        if status == ExecutionStatus::Pending {
            book.note("an execution waits for its session");
        }
        busy.extend(run.is_running().then_some(session));
        last_completed.extend((status == ExecutionStatus::Completed).then_some((session, run.id)));
    }
    Ok(listed)
}

/// With nothing in flight. Reading steps and events loads each execution, which would hide a
/// start that forgot to schedule it, so only a `thorough` audit does.
pub async fn audit(hands: &Hands, thorough: bool) -> Result<()> {
    let listed = survey(hands).await?;
    let runs: BTreeMap<_, _> = listed.iter().map(|found| (found.run.id, &found.run)).collect();
    let known: Vec<_> = hands.book().executions.values().copied().collect();
    for id in known {
        let has_ended = hands.book().endings.contains_key(&id);
        let is_kept = runs.get(&id).is_some_and(|run| !(has_ended && run.is_running()));
        hands.book().expect(is_kept, Promise::Kept, id);
        if thorough && is_kept {
            read_events(hands, id).await?;
            let viewer = Viewer::Key(hands.client.may());
            let (_, steps) =
                hands.client.engine.execution_steps(viewer, id, Default::default()).await?;
            let steps = steps.all().await?;
            check_steps(&mut hands.book(), id, &steps);
        }
    }
    Ok(())
}

fn check_steps(book: &mut Book, id: RunId, steps: &[StepDetail]) {
    let by_ticket: BTreeMap<_, _> =
        steps.iter().map(|step| (ticket_of(step.args.as_ref().unwrap()), step)).collect();
    book.expect(by_ticket.len() == steps.len(), Promise::Replay, id);
    let started =
        book.started.iter().filter(|(_, (of, _))| *of == id).map(|(ticket, (_, step))| {
            let found = by_ticket.get(ticket).map(|found| &found.state);
            (*ticket, found.is_some_and(|it| it.call.id == *step && it.started_at.is_some()))
        });
    let finished = book.outcomes.iter().filter(|(_, (of, _))| *of == id).map(|(ticket, told)| {
        (*ticket, by_ticket.get(ticket).and_then(|step| outcome(step)).as_ref() == Some(&told.1))
    });
    let decided = by_ticket.iter().filter(|(ticket, _)| book.decided.contains(ticket));
    let decided =
        decided.map(|(ticket, step)| (*ticket, step.state.status != StepStatus::AwaitingApproval));
    for (ticket, is_kept) in started.chain(finished).chain(decided).collect::<Vec<_>>() {
        book.expect(is_kept, Promise::Kept, ("step", ticket));
    }
}

fn outcome(step: &StepDetail) -> Option<Outcome> {
    match &step.state.status {
        StepStatus::Succeeded { .. } => Some(Ok(step.result.clone())),
        StepStatus::Failed(error) => Some(Err(error.clone())),
        StepStatus::Denied { reason, .. } => Some(Err(json!(**reason).into())),
        _ => None,
    }
}

/// Those that have not ended, or still owe their follow-up.
pub async fn unsettled(hands: Hands) -> Result<Vec<LabelledRun>> {
    let mut listed = survey(&hands).await?;
    listed.retain(|it| it.run.is_running() || it.run.execution.as_ref().unwrap().owes_follow_up);
    Ok(listed)
}
