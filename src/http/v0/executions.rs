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
use crate::domain::execution::NewExecution;
use crate::domain::id::RunId;
use crate::domain::json::Json;
use crate::domain::run::LabelledRun;
use crate::engine::{Engine, ExecutionFilter, Listing, StepChoice, Viewer};
use crate::http::ApiError;
use crate::http::agent_runs::agent_filter;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{Param, WORDS, params};
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, as_created, encode_onto, ok, written};
use crate::http::response::sending;

const KEEP_ALIVE: Duration = Duration::from_secs(15);

fields! {
    pub(super) const LIST: ListParams = {
        q: WORDS,
        agent_id: optional(kind::agent),
        status: optional(|| kind::one_of(&ExecutionStatus::ALL, ExecutionStatus::name)),
        session: optional(kind::text),
        limit: optional(kind::whole),
        cursor: optional(kind::id),
        spawned_by: optional(kind::id),
        parent_execution_id: optional(kind::id),
        forked_from: optional(|| kind::described(kind::matching("^$"), "Not supported.")),
    };
    pub(super) const EVENTS: EventsParams = {
        after_seq: optional(kind::whole),
        limit: optional(kind::whole),
    };
    pub(super) const STEPS: StepsParams = {
        status: optional(|| {
            kind::described(kind::text(), "`terminal` leaves out the steps that are not.")
        }),
    };
}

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

pub(super) async fn create(mut call: Authorized<Drive>) -> Answer {
    let ((agent, new), _) = call.body("create", parse_new_execution).await?;
    let new = NewExecution { trace_parent: call.trace_parent(), ..new };
    let execution = call.engine().create_execution(call.caller, &agent, new).await?;
    as_created(answer(call.engine(), execution).await)
}

pub(super) async fn show(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let execution = call.engine().execution(viewer, path_id(&call, "execution")?).await?;
    answer(call.engine(), execution).await
}

async fn answer(engine: &Engine, execution: LabelledRun) -> Answer {
    let (weight, for_names) = (execution.labels.weight(), engine.clone());
    sending::render(engine, weight, move || written(&ExecutionView::new(&execution, &for_names)))
        .await
}

/// Zero means the default, and a value above `most` is lowered to it.
fn limit(param: &Param, default: u64, most: u64) -> Result<u64, ApiError> {
    Ok(param.whole()?.filter(|limit| *limit > 0).unwrap_or(default).min(most))
}

pub(super) async fn list(call: Authorized<Read>) -> Answer {
    let given = params(&call.request, &LIST)?;
    if given.forked_from.value.is_some() {
        return Err(super::not_supported("forks"));
    }
    let id = |param: Param| param.value.map(|text| uuid(param.name, &text)).transpose();
    let filter = ExecutionFilter {
        words: given.q.words()?,
        agent: agent_filter(&call, given.agent_id).await?,
        status: given.status.one_of(&ExecutionStatus::ALL, ExecutionStatus::name)?,
        session: given.session.value,
        spawned_by: id(given.spawned_by)?,
        previous: id(given.parent_execution_id)?,
        before: id(given.cursor)?,
        ..ExecutionFilter::default()
    };
    let (found, next_cursor) =
        call.engine().executions(call.caller, filter, limit(&given.limit, 50, 200)?).await?;
    let (envelope, engine) =
        (Listed { executions: Vec::new(), next_cursor }, call.engine().clone());
    let format =
        array(envelope, move |out, one| encode_onto(out, &ExecutionView::new(one, &engine)));
    listing::answer(call.caller, found, format).await
}

pub(super) async fn events(call: Authorized<Read>) -> Answer {
    let given = params(&call.request, &EVENTS)?;
    let (after, most) =
        (given.after_seq.whole()?.unwrap_or(0), limit(&given.limit, 100, 1000)? as usize);
    let id = path_id(&call, "execution")?;
    let (execution, events) = call.engine().execution_events(call.caller, id, after, most).await?;
    let format =
        array([(); 0], move |out, event| encode_onto(out, &EventView::new(&execution, event)));
    listing::answer(call.caller, Listing::of(call.engine(), events), format).await
}

pub(super) async fn steps(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let status = params(&call.request, &STEPS)?.status;
    let id = path_id(&call, "execution")?;
    let choice =
        StepChoice { only_terminal: status.value.as_deref() == Some("terminal"), by_id: true };
    let reader = match viewer {
        Viewer::Key(reader) => Some(reader),
        Viewer::Agent(_) => None,
    };
    let (_, steps) = call.engine().execution_steps(viewer, id, choice).await?;
    let format = array([(); 0], move |out, step| encode_onto(out, &StepView::new(id, step)));
    listing::answer(reader, steps, format).await
}

pub(super) async fn step(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let id = path_id(&call, "execution")?;
    let step = call.engine().execution_step(viewer, id, call.id("step")?).await?;
    ok(StepView::new(id, &step))
}

pub(super) async fn previous(mut call: FromViewer) -> Answer {
    let viewer = call.viewer().await?;
    let state = call.engine().previous_state(viewer, path_id(&call, "execution")?).await?;
    ok(Previous { state })
}

pub(super) async fn cancel(mut call: Authorized<Halt>) -> Answer {
    call.no_body("cancel").await?;
    call.engine().cancel_execution(call.caller, path_id(&call, "execution")?).await?;
    no_content()
}

/// Server-sent events. The stream stays open after the execution has ended.
pub(super) async fn stream(call: Authorized<Read>) -> Answer {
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
