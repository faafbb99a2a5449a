//! Suggesting rules from an agent's recorded calls.

use super::wire::{SuggestionView, parse_suggest};
use crate::domain::access::Administer;
use crate::domain::suggestion::Room;
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, written};

pub(super) async fn suggest(mut call: Authorized<Administer>) -> Answer {
    let limits = call.limits();
    let (span, _) = call.body("suggest", parse_suggest).await?;
    let config = call.engine().agent_even_if_deleted(call.caller.read(), &call.name()).await?;
    let room = Room { tools: limits.tools, schema_bytes: limits.schema_bytes };
    let suggestion = call.engine().suggest(call.caller, &config.agent, span, room).await?;
    call.render(move || written(&SuggestionView::from(&suggestion))).await
}
