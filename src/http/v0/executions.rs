//! The client's side: creating, reading, watching and cancelling executions.

use std::time::Duration;

use actix_web::HttpResponse;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::no_content;
use super::signed::{FromViewer, path_id, uuid};
use super::wire::{DeltaView, EventView, ExecutionView, StepView, parse_new_execution};
use crate::domain::access::{Drive, Halt, Read};
use crate::domain::execution::ExecutionStatus;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::engine::ExecutionFilter;
use crate::http::ApiError;
use crate::http::agent_runs::agent_filter;
use crate::http::call::Call;
use crate::http::listing;
use crate::http::openapi::{Member, kind, optional};
use crate::http::query::{Param, params};
use crate::http::respond::{Answer, created, encode, encode_onto, ok};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) const LIST: [Member; 8] = [
    optional("agent_id", kind::agent),
    optional("status", || kind::one_of(&ExecutionStatus::ALL, ExecutionStatus::name)),
    optional("session", kind::text),
    optional("limit", kind::whole),
    optional("cursor", kind::id),
    optional("spawned_by", kind::id),
    optional("parent_execution_id", kind::id),
    optional("forked_from", || kind::described(kind::matching("^$"), "Not supported.")),
];
pub(super) const EVENTS: [Member; 2] =
    [optional("after_seq", kind::whole), optional("limit", kind::whole)];
pub(super) const STEPS: [Member; 1] = [optional("status", || {
    kind::described(kind::text(), "`terminal` leaves out the steps that are not.")
})];

#[derive(Serialize, ToSchema)]
#[schema(as = V0Executions)]
pub(super) struct Listed<'a> {
    executions: Vec<ExecutionView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<RunId>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Previous)]
pub(super) struct Previous {
    state: Option<Json>,
}

pub(super) async fn create(mut call: Call<Drive>) -> Answer {
    let ((agent, new), _) = call.body("create", parse_new_execution).await?;
    let execution = call.engine().create_execution(call.caller, &agent, new).await?;
    created(ExecutionView::new(&execution, call.engine()))
}

pub(super) async fn show(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let execution = call.engine().execution(viewer, path_id(&call, "execution")?).await?;
    ok(ExecutionView::new(&execution, call.engine()))
}

/// Zero stands for the default, and more than the most is the most.
fn limit(param: &Param, default: u64, most: u64) -> Result<u64, ApiError> {
    Ok(param.whole()?.filter(|limit| *limit > 0).unwrap_or(default).min(most))
}

pub(super) async fn list(call: Call<Read>) -> Answer {
    let [agent, status, session, most, cursor, spawned_by, previous, forked_from] =
        params(&call.request, &LIST)?;
    if forked_from.value.is_some() {
        return Err(super::not_supported("forks"));
    }
    let id = |param: Param| param.value.map(|text| uuid(param.name, &text)).transpose();
    let filter = ExecutionFilter {
        agent: agent_filter(&call, agent).await?,
        status: status.one_of(&ExecutionStatus::ALL, ExecutionStatus::name)?,
        session: session.value,
        idempotency_key: None,
        spawned_by: id(spawned_by)?,
        previous: id(previous)?,
        before: id(cursor)?,
    };
    let (found, next_cursor) =
        call.engine().list_executions(call.caller, filter, limit(&most, 50, 200)?).await?;
    let envelope = Listed { executions: Vec::new(), next_cursor };
    listing::answer(call, &envelope, found, |out, one, engine| {
        encode_onto(out, &ExecutionView::new(one, engine))
    })
    .await
}

pub(super) async fn events(call: Call<Read>) -> Answer {
    let [after, most] = params(&call.request, &EVENTS)?;
    let (after, most) = (after.whole()?.unwrap_or(0), limit(&most, 100, 1000)? as usize);
    let id = path_id(&call, "execution")?;
    let (execution, events) = call.engine().execution_events(call.caller, id, after, most).await?;
    call.render(move || {
        encode(&Vec::from_iter(events.iter().map(|event| EventView::new(&execution, event))))
    })
    .await
}

pub(super) async fn steps(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let [status] = params(&call.request, &STEPS)?;
    let id = path_id(&call, "execution")?;
    let (_, mut steps) = call.engine().execution_steps(viewer, id).await?;
    call.render(move || {
        steps.retain(|step| {
            status.value.as_deref() != Some("terminal") || step.state.status.is_terminal()
        });
        steps.sort_unstable_by_key(|step| step.state.call.id);
        encode(&Vec::from_iter(steps.iter().map(|step| StepView::new(id, step))))
    })
    .await
}

pub(super) async fn step(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let id = path_id(&call, "execution")?;
    ok(StepView::new(id, &call.engine().execution_step(viewer, id, call.id("step")?).await?))
}

pub(super) async fn previous(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    ok(Previous {
        state: call.engine().previous_state(viewer, path_id(&call, "execution")?).await?,
    })
}

pub(super) async fn cancel(mut call: Call<Halt>) -> Answer {
    call.no_body("cancel").await?;
    call.engine().cancel_execution(call.caller, path_id(&call, "execution")?).await?;
    no_content()
}

/// Server-sent events. The stream stays open after the execution has ended.
pub(super) async fn stream(call: Call<Read>) -> Answer {
    let listening = call.engine().listen(call.caller, path_id(&call, "execution")?).await?;
    let frames = stream::unfold(listening, async |mut listening| {
        let Ok(delta) = tokio::time::timeout(KEEP_ALIVE, listening.next()).await else {
            return Some((Bytes::from(": keep-alive\n\n"), listening));
        };
        let mut frame = Vec::from("data: ");
        encode_onto(&mut frame, &DeltaView::from(&*delta?));
        frame.extend(b"\n\n");
        Some((frame.into(), listening))
    });
    let frames = stream::iter([Bytes::from(": ok\n\n")]).chain(frames).map(Ok::<_, ApiError>);
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("Cache-Control", "no-cache"))
        .insert_header(("X-Accel-Buffering", "no"))
        .streaming(frames))
}
