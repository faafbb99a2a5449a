//! `/webhook-deliveries`.

use serde::Serialize;
use utoipa::ToSchema;

use crate::domain::access::{Administer, Oversee};
use crate::domain::delivery::{Attempt, DeliveryStatus, Receiver, Topic};
use crate::domain::id::{AgentId, ApprovalId, DeliveryId, ExtractionId, Id, RunId, WebhookId};
use crate::domain::time::Timestamp;
use crate::engine::{Addressed, DeliveryFilter};
use crate::http::agent_runs::agent_filter;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::paged_params;
use crate::http::response::respond::{Answer, List, ok};

fields! {
    pub(super) const LIST: ListParams = {
        status: optional(|| kind::one_of(&DeliveryStatus::ALL, DeliveryStatus::name)),
        agent_id: optional(kind::agent),
        channel_id: optional(kind::text),
    };
}

pub(super) async fn list(call: Authorized<Oversee>) -> Answer {
    let (given, paging) = paged_params(&call.request, &LIST, 50)?;
    let filter = DeliveryFilter {
        status: given.status.one_of(&DeliveryStatus::ALL, DeliveryStatus::name)?,
        agent: agent_filter(&call, given.agent_id).await?,
        channel: given.channel_id.value.map(|text| text.parse().unwrap_or(Id::none())),
        run: None,
    };
    let page = call.engine().deliveries(call.caller, filter, paging.window()).await?;
    ok(List::of("deliveries", page.items.iter().map(DeliveryView::from)).paged(paging, page.total))
}

pub(super) async fn send_now(mut call: Authorized<Administer>) -> Answer {
    let id = call.id("delivery")?;
    call.no_body(format!("send delivery {id}")).await?;
    ok(DeliveryView::from(&call.engine().send_now(call.caller, id).await?))
}

#[derive(Serialize, ToSchema)]
pub(super) struct DeliveryView<'a> {
    id: DeliveryId,
    event: &'static str,
    receiver: ReceiverView<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_id: Option<ApprovalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    webhook_id: Option<WebhookId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    execution_id: Option<ExtractionId>,
    /// For a storm: which event it counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    of: Option<&'static str>,
    /// For a storm or a burst of blocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    status: &'static str,
    /// Why the latest attempt delivered nothing.
    error: Option<String>,
    attempt_count: u32,
    attempts: Vec<AttemptView<'a>>,
    next_attempt_at: Option<Timestamp>,
    created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeliveryReceiver)]
struct ReceiverView<'a> {
    r#type: &'static str,
    id: String,
    name: Option<&'a str>,
    address: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeliveryAttempt)]
struct AttemptView<'a> {
    at: Timestamp,
    status_code: Option<u16>,
    error: Option<&'a str>,
}

impl<'a> From<&'a Addressed> for DeliveryView<'a> {
    fn from(Addressed { delivery, kind, name, address }: &'a Addressed) -> Self {
        let attempt = |Attempt { at, outcome }: &'a Attempt| AttemptView {
            at: *at,
            status_code: outcome.status_code(),
            error: outcome.error(),
        };
        let id = match delivery.receiver() {
            Receiver::Agent(id) => id.to_string(),
            Receiver::Webhook(id) => id.to_string(),
            Receiver::Channel(id) => id.to_string(),
        };
        let (topic, name, address) = (delivery.topic, name.as_deref(), address.as_deref());
        let (webhook_id, execution_id) = topic.extraction().unzip();
        let (of, count) = match topic {
            Topic::Storm { event, count, .. } => (Some(event.name()), Some(count)),
            Topic::BlockBurst { count, .. } => (None, Some(count)),
            _ => (None, None),
        };
        Self {
            id: delivery.id,
            event: topic.name(),
            receiver: ReceiverView { r#type: kind, id, name, address },
            agent_id: topic.agent(),
            run_id: topic.run(),
            approval_id: topic.approval().map(|of| of.id),
            webhook_id,
            execution_id,
            of,
            count,
            status: delivery.status().name(),
            error: delivery.cause(),
            attempt_count: delivery.attempt_count,
            attempts: delivery.attempts.iter().map(attempt).collect(),
            next_attempt_at: delivery.next_due(),
            created_at: delivery.created_at,
        }
    }
}
