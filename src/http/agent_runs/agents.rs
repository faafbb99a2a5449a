//! `/agents`.

use actix_web::http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::wire::{AgentView, VersionView, parse_edit, parse_new_agent};
use crate::domain::access::{Administer, Kill, Permission, Read};
use crate::domain::agent::{AgentConfig, Edit};
use crate::domain::id::{AgentId, Id};
use crate::engine::Listing;
use crate::http::ApiError;
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{Paging, Param, no_params};
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, deleted, encode, encode_onto, json, ok};

pub(super) async fn save(mut call: Authorized<Administer>) -> Answer {
    let limits = call.limits();
    let ((name, edit), once) = call.body("save", move |text| parse_new_agent(text, limits)).await?;
    let saved = call.engine().save_agent(call.caller, name, edit, once).await?;
    let status = if saved.created { StatusCode::CREATED } else { StatusCode::OK };
    Ok(json(status, &AgentView::from(&saved)))
}

pub(super) async fn edit(mut call: Authorized<Administer>) -> Answer {
    let limits = call.limits();
    let (edit, once) = call.body("edit", move |text| parse_edit(text, limits)).await?;
    let saved = call.engine().edit_agent(call.caller, &call.name(), edit, once).await?;
    ok(AgentView::from(&saved))
}

/// As `edit`, but an approver may turn the kill switch on, if the body changes nothing else.
pub(super) async fn patch(mut call: Authorized<Kill>) -> Answer {
    let (limits, as_admin) = (call.limits(), call.caller.may::<Administer>());
    let (edit, once) = call.body("edit", move |text| parse_edit(text, limits)).await?;
    let saved = match edit == Edit::kill_switch(true) {
        true => call.engine().kill_agent(call.caller, &call.name(), once).await?,
        false => call.engine().edit_agent(as_admin?, &call.name(), edit, once).await?,
    };
    ok(AgentView::from(&saved))
}

#[derive(Serialize, ToSchema)]
#[schema(as = CheckedEdit)]
pub(super) struct Checked {
    warnings: Vec<String>,
}

pub(super) async fn check(mut call: Authorized<Administer>) -> Answer {
    let limits = call.limits();
    let (edit, _) = call.body("check", move |text| parse_edit(text, limits)).await?;
    ok(Checked { warnings: call.engine().check_agent(call.caller, &call.name(), edit).await? })
}

pub(super) async fn delete(mut call: Authorized<Administer>) -> Answer {
    let once = call.no_body("delete").await?;
    call.engine().delete_agent(call.caller, &call.name(), once).await?;
    deleted()
}

pub(super) async fn show(call: Authorized<Read>) -> Answer {
    ok(AgentView::from(&call.engine().agent(call.caller, &call.name()).await?))
}

pub(super) async fn list(call: Authorized<Read>) -> Answer {
    no_params(&call.request)?;
    let agents = call.engine().agents(call.caller).await?;
    let format = array(List::of("agents", [(); 0]), |out, one: &AgentConfig| {
        encode_onto(out, &AgentView::from(one))
    });
    listing::answer(call.caller, Listing::of(call.engine(), agents), format).await
}

pub(super) async fn versions(call: Authorized<Read>) -> Answer {
    let paging = Paging::of(&call.request, 100)?;
    let page = call.engine().agent_versions(call.caller, &call.name(), paging.window()).await?;
    let envelope = List::of("versions", [(); 0]).paged(paging, page.total);
    let engine = call.engine().clone();
    let format = array(envelope, move |out, one| encode_onto(out, &VersionView::new(one, &engine)));
    listing::answer(call.caller, page, format).await
}

/// The JSON of `GET /agents/{agent}`.
pub fn as_json(config: &AgentConfig) -> String {
    String::from_utf8_lossy(&encode(&AgentView::from(config))).into()
}

/// Reads an `agent_id` filter, which may be a name. An unknown agent matches nothing.
pub async fn filter<P: Permission>(
    call: &Authorized<P>,
    param: Param,
) -> Result<Option<AgentId>, ApiError> {
    let Some(agent) = param.value else { return Ok(None) };
    match call.engine().agent_even_if_deleted(call.caller.read(), &agent).await {
        Ok(config) => Ok(Some(config.agent.id)),
        Err(error) if error.is_not_found() => Ok(Some(AgentId::none())),
        Err(error) => Err(error.into()),
    }
}
