//! Agents and their policy bundles.

use super::no_content;
use super::wire::{AgentView, parse_bundle, parse_registration};
use crate::domain::access::{Administer, Read};
use crate::domain::agent::{AgentConfig, Edit};
use crate::engine::Listing;
use crate::http::request::authorized::Authorized;
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, created, encode_onto, ok};

pub(super) async fn register(mut call: Authorized<Administer>) -> Answer {
    let ((name, endpoint), once) = call.body("register", parse_registration).await?;
    let edit = Edit { endpoint: Some(endpoint), ..Edit::default() };
    created(AgentView::from(
        &call.engine().upsert_agent(call.caller, name, edit, once).await?.config.agent,
    ))
}

pub(super) async fn list(call: Authorized<Read>) -> Answer {
    let mut agents = call.engine().agents(call.caller).await?;
    agents.sort_unstable_by(|a, b| a.agent.settings.name.cmp(&b.agent.settings.name));
    let format =
        array([(); 0], |out, one: &AgentConfig| encode_onto(out, &AgentView::from(&one.agent)));
    listing::answer(call.caller, Listing::of(call.engine(), agents), format).await
}

pub(super) async fn show(call: Authorized<Read>) -> Answer {
    ok(AgentView::from(&call.engine().agent(call.caller, &call.name()).await?.agent))
}

pub(super) async fn delete(mut call: Authorized<Administer>) -> Answer {
    let once = call.no_body("delete").await?;
    call.engine().delete_agent(call.caller, &call.name(), once).await?;
    no_content()
}

pub(super) async fn set_policy(mut call: Authorized<Administer>) -> Answer {
    let limits = call.limits();
    let (bundle, once) = call.body("policy", move |text| parse_bundle(text, limits)).await?;
    let edit = Edit { bundle: Some(bundle), ..Edit::default() };
    call.engine().edit_agent(call.caller, &call.name(), edit, once).await?;
    no_content()
}
