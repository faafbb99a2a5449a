//! Sends what the outbox owes: signed, at least once, and never on a request's thread.

use std::sync::Arc;
use std::time::Duration;

use super::address::parse_url;
use super::client::Poster;
use super::lanes;
use super::signing::{body_signature, standard_headers};
use crate::domain;
use crate::domain::agent::Secret;
use crate::domain::delivery::{Delivery, DeliveryStatus, SendResult, Topic};
use crate::domain::extraction::{Extraction, Status, WebhookSettings};
use crate::engine::{self, Announcement, Engine};

/// For each agent, and for each of a project's own webhooks.
const IN_FLIGHT_PER_RECEIVER: usize = 8;

pub struct Sender {
    engine: Engine,
    poster: Poster,
    bodies: Bodies,
    /// Where people reach the dashboard.
    public_url: String,
}

/// What each kind of webhook says.
#[derive(Clone, Copy)]
pub struct Bodies {
    pub approval: fn(&Announcement, &str) -> Vec<u8>,
    pub extraction: fn(&Extraction) -> Vec<u8>,
}

struct Message {
    url: Option<String>,
    secret: Option<Secret>,
    body: Vec<u8>,
}

impl Sender {
    pub fn new(engine: Engine, timeout: Duration, bodies: Bodies, public_url: String) -> Arc<Self> {
        Arc::new(Self { engine, poster: Poster::new(timeout), bodies, public_url })
    }

    pub async fn run(self: Arc<Self>) {
        let next = || async {
            let delivery = self.engine.next_delivery().await;
            let webhook = delivery.topic.extraction().map(|(webhook, _)| webhook);
            ((delivery.topic.approval().map(|of| of.agent), webhook), delivery)
        };
        tokio::select! {
            () = self.engine.stopping() => {}
            () = lanes::run(IN_FLIGHT_PER_RECEIVER, next, |owed| self.clone().attempt(owed)) => {}
        }
    }

    /// Sends once, signed, outside the outbox.
    pub async fn send_test(
        self: &Arc<Self>,
        to: WebhookSettings,
        status: Status,
        body: Vec<u8>,
    ) -> engine::Result<SendResult> {
        let (sender, message) =
            (self.clone(), Message { url: Some(to.url), secret: to.secret, body });
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        self.engine
            .detach(async move { sender.post(message, status.event(), id.to_string()).await })
            .await
    }

    async fn attempt(self: Arc<Self>, delivery: Delivery) {
        let (id, event) = (delivery.id, delivery.topic.name());
        let outcome = match self.message(&delivery).await {
            Ok(message) => self.post(message, event, id.to_string()).await,
            Err(engine::Error::Refused(domain::Error::NotFound { noun, .. })) => {
                SendResult::Abandoned(format!("the {noun} has been erased"))
            }
            Err(error) => SendResult::Unreachable(error.to_string()),
        };
        if self.engine.record_attempt(delivery, outcome) == DeliveryStatus::Failed {
            tracing::warn!(delivery = %id, event, "gave up on a webhook");
        }
    }

    async fn message(&self, delivery: &Delivery) -> engine::Result<Message> {
        match delivery.topic {
            Topic::ExtractionEnded { webhook, extraction, .. } => {
                let (to, ended) = self
                    .engine
                    .extraction_announcement(delivery.project, (webhook, extraction))
                    .await?;
                let WebhookSettings { url, secret, is_active, .. } = to.settings;
                let body = (self.bodies.extraction)(&ended);
                Ok(Message { url: is_active.then_some(url), secret, body })
            }
            Topic::ApprovalRequested(of) | Topic::ApprovalResolved(of) => {
                let announcement = self.engine.announcement(delivery.topic, of).await?;
                let body = (self.bodies.approval)(&announcement, &self.public_url);
                let to = announcement.agent.settings;
                Ok(Message { url: to.webhook_url, secret: to.webhook_secret, body })
            }
        }
    }

    async fn post(
        &self,
        Message { url, secret, body }: Message,
        event: &str,
        id: String,
    ) -> SendResult {
        let url = match url.as_deref().ok_or("has been removed".into()).and_then(parse_url) {
            Ok(url) => url,
            Err(why) => return SendResult::Abandoned(format!("the URL {why}")),
        };
        let secret = secret.as_ref();
        let signed = secret.map(|secret| ("X-Reliant-Signature", body_signature(secret, &body)));
        let own = [("X-Reliant-Event", event.into()), ("X-Reliant-Delivery", id.clone())];
        let headers = standard_headers(id, self.engine.now(), secret, &body).chain(own);
        let answer = self.poster.post_json(url, headers.chain(signed), body).await;
        answer.map_or_else(SendResult::Unreachable, SendResult::Answered)
    }
}
