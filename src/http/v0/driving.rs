//! The agent's side: signed requests that drive an execution.

use serde::Serialize;
use utoipa::ToSchema;

use super::no_content;
use super::signed::{WithLease, WithOrWithoutLease, agent_name, path_id};
use super::wire::{
    DecisionView, parse_completion, parse_delta, parse_failure, parse_profile, parse_step_error,
    parse_step_result, parse_submission,
};
use crate::domain;
use crate::domain::execution::Conclusion;
use crate::domain::json::Json;
use crate::engine::Delta;
use crate::http::ApiError;

use crate::http::fields::no_fields;
use crate::http::response::respond::{Answer, ok};

type Parser<T> = fn(&str) -> Result<T, ApiError>;

pub(super) async fn submit(mut call: WithLease) -> Answer {
    let (signer, step) = call.signed(parse_submission).await?;
    let id = path_id(&call, "execution")?;
    ok(DecisionView::from(&call.engine().submit_step(signer, id, step).await?))
}

pub(super) async fn complete_step(call: WithLease) -> Answer {
    settle(call, |text| parse_step_result(text).map(Ok)).await
}

pub(super) async fn fail_step(call: WithLease) -> Answer {
    settle(call, |text| parse_step_error(text).map(Err)).await
}

async fn settle(mut call: WithLease, parse: Parser<Result<Option<Json>, Option<Json>>>) -> Answer {
    let (signer, outcome) = call.signed(parse).await?;
    let (id, step) = (path_id(&call, "execution")?, call.id("step")?);
    ok(DecisionView::from(&call.engine().settle_step(signer, id, step, outcome).await?))
}

/// Older SDKs send no dispatch headers here.
pub(super) async fn publish(mut call: WithOrWithoutLease) -> Answer {
    let (signer, (seq, data)) = call.signed(parse_delta).await?;
    let (id, step) = (path_id(&call, "execution")?, call.id("step")?);
    call.engine().publish_delta(signer, id, Delta { step, seq, data }).await?;
    no_content()
}

pub(super) async fn heartbeat(mut call: WithLease) -> Answer {
    let (signer, ()) = call.signed(no_fields).await?;
    call.engine().heartbeat(signer, path_id(&call, "execution")?).await?;
    no_content()
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Suspension)]
pub(super) struct Suspension {
    suspended: bool,
}

pub(super) async fn suspend(mut call: WithLease) -> Answer {
    let (signer, ()) = call.signed(no_fields).await?;
    ok(Suspension { suspended: call.engine().suspend(signer, path_id(&call, "execution")?).await? })
}

pub(super) async fn complete(call: WithLease) -> Answer {
    conclude(call, parse_completion).await
}

pub(super) async fn fail(call: WithLease) -> Answer {
    conclude(call, parse_failure).await
}

async fn conclude(mut call: WithLease, parse: Parser<Conclusion>) -> Answer {
    let (signer, conclusion) = call.signed(parse).await?;
    call.engine().conclude_execution(signer, path_id(&call, "execution")?, conclusion).await?;
    no_content()
}

pub(super) async fn describe(mut call: WithOrWithoutLease) -> Answer {
    let limits = call.limits();
    let (signer, profile) = call.signed(move |text| parse_profile(text, limits)).await?;
    if call.name() != agent_name(call.request.headers()) {
        return Err(
            domain::Error::Forbidden("an agent may set only its own metadata".into()).into()
        );
    }
    call.engine().describe_agent(signer, profile).await?;
    no_content()
}
