//! Enforcing what an agent has in shadow, and going back to an earlier config.

use std::sync::Arc;

use super::agents::as_json;
use super::wire::{AgentView, IF_VERSION, parse_edit};
use crate::domain::access::Administer;
use crate::domain::agent::{AgentConfig, Edit};
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, required};
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, ok};
use crate::http::{ApiError, Limits};

fields! {
    pub(super) const PROMOTE: PromoteFields = {
        if_version: IF_VERSION,
    };
    pub(super) const RESTORE: RestoreFields = {
        version: required(kind::positive_count),
        if_version: IF_VERSION,
    };
}

pub(super) async fn promote(mut call: Authorized<Administer>) -> Answer {
    let (expected, once) =
        call.body("promote", |text| PROMOTE.read(text)?.if_version.count()).await?;
    let (engine, name) = (call.engine(), call.name());
    let config = engine.agent(call.caller.read(), &name).await?;
    let edit = engine.compute(move || config.promotion()).await?;
    let edit = Edit { if_version: expected.or(edit.if_version), ..edit };
    ok(AgentView::from(&engine.edit_agent(call.caller, &name, edit, once).await?))
}

pub(super) async fn restore(mut call: Authorized<Administer>) -> Answer {
    let parse = |text: &str| {
        let RestoreFields { version, if_version } = RESTORE.read(text)?;
        Ok((version.required(Field::count)?, if_version.count()?))
    };
    let ((version, if_version), once) = call.body("restore", parse).await?;
    let (engine, name, limits) = (call.engine(), call.name(), call.limits());
    let earlier = engine.agent_version(call.caller.read(), &name, version).await?;
    let edit = engine.compute(move || edit_back_to(earlier, limits)).await??;
    let edit = Edit { if_version, ..edit };
    ok(AgentView::from(&engine.edit_agent(call.caller, &name, edit, once).await?))
}

/// Goes through the config's JSON, so that it restores every field that the API shows and no secret.
fn edit_back_to(mut earlier: AgentConfig, limits: Limits) -> Result<Edit, ApiError> {
    let shadow = &mut earlier.agent.settings.shadow;
    *shadow = shadow.take().and_then(|shadow| shadow.fitted_to(&earlier.tools)).map(Arc::new);
    let edit = parse_edit(&as_json(&earlier), limits)?;
    Ok(Edit { kill_switch: None, deleted: Some(false), ..edit })
}
