//! `GET /webhook-deliveries`.

use super::agents;
use super::wire::DeliveryView;
use crate::domain::access::Oversee;
use crate::domain::delivery::DeliveryStatus;
use crate::http::authorized::Authorized;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::query::paged_params;
use crate::http::respond::{Answer, List, ok};

fields! {
    pub(super) const LIST: ListParams = {
        status: optional(|| kind::one_of(&DeliveryStatus::ALL, DeliveryStatus::name)),
        agent_id: optional(kind::agent),
    };
}

pub(super) async fn list(call: Authorized<Oversee>) -> Answer {
    let (given, paging) = paged_params(&call.request, &LIST, 50)?;
    let status = given.status.one_of(&DeliveryStatus::ALL, DeliveryStatus::name)?;
    let agent = agents::filter(&call, given.agent_id).await?;
    let page = call.engine().deliveries(call.caller, agent, status, paging.window()).await?;
    ok(List::of("deliveries", page.items.iter().map(DeliveryView::from)).paged(paging, page.total))
}
