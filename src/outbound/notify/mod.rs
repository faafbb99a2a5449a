//! Sends what the outbox owes: at least once, and never on a request's thread.

mod email;
mod message;
pub mod slack;

use std::sync::Arc;
use std::time::Duration;

pub use self::email::check_mailbox;
use self::message::Message;
use super::client::Poster;
use super::webhooks::Webhook;
use crate::domain;
use crate::domain::channel::{Channel, Destination};
use crate::domain::delivery::{Delivery, DeliveryStatus, Receiver, SendResult};
use crate::domain::extraction::{Extraction, Status, WebhookSettings};
use crate::domain::time::Timestamp;
use crate::engine::{self, Announcement, Engine};

pub const TEST_EVENT: &str = "channel.test";

pub struct Sender {
    engine: Engine,
    poster: Poster,
    timeout: Duration,
    bodies: Bodies,
    dashboard: Dashboard,
}

/// What each kind of webhook says.
#[derive(Clone, Copy)]
pub struct Bodies {
    pub agent: fn(&Announcement, &Dashboard) -> Vec<u8>,
    pub extraction: fn(&Extraction) -> Vec<u8>,
    pub test: fn(&Channel, Timestamp) -> Vec<u8>,
}

/// Where people reach the dashboard.
pub struct Dashboard(String);

impl Dashboard {
    pub fn approval(&self, id: domain::id::ApprovalId) -> String {
        format!("{}/ui/approvals/{id}", self.0)
    }

    /// The page on which to act on an announcement.
    pub fn page_for(&self, Announcement { topic, .. }: &Announcement) -> String {
        let asks = topic.event().is_some_and(|event| event.asks_for_decision());
        match (topic.approval(), topic.run(), topic.agent()) {
            (Some(of), ..) => self.approval(of.id),
            (_, Some(run), _) => format!("{}/ui/runs/{run}", self.0),
            (.., Some(agent)) => format!("{}/ui/agents/{agent}", self.0),
            _ if asks => format!("{}/ui/approvals", self.0),
            _ => format!("{}/", self.0),
        }
    }
}

fn random_id() -> String {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string()
}

impl Sender {
    pub fn new(engine: Engine, timeout: Duration, bodies: Bodies, public_url: String) -> Arc<Self> {
        let (poster, dashboard) = (Poster::new(timeout), Dashboard(public_url));
        Arc::new(Self { engine, poster, timeout, bodies, dashboard })
    }

    /// The outbox limits the attempts in flight to each receiver, so a dead one delays no other.
    pub async fn run(self: Arc<Self>) {
        let sending = async {
            loop {
                tokio::spawn(self.clone().attempt(self.engine.next_delivery().await));
            }
        };
        tokio::select! {
            () = self.engine.stopping() => {}
            () = self.engine.tend_outboxes() => {}
            () = sending => {}
        }
    }

    /// Sends an extraction's webhook once, outside the outbox.
    pub async fn send_test(
        self: &Arc<Self>,
        to: WebhookSettings,
        status: Status,
        body: Vec<u8>,
    ) -> engine::Result<SendResult> {
        let sender = self.clone();
        let sending = async move {
            let (url, secret) = (Some(&*to.url), to.secret.as_ref());
            sender.post(Webhook { url, secret, event: status.event(), id: random_id(), body }).await
        };
        self.engine.detach(sending).await
    }

    /// Sends a channel a test message once, outside the outbox.
    pub async fn test_channel(self: &Arc<Self>, channel: Channel) -> engine::Result<SendResult> {
        let sender = self.clone();
        let sending = async move {
            let (message, id) = (Message::test(&channel), random_id());
            match &channel.settings.destination {
                Destination::Webhook { url, secret } => {
                    let body = (sender.bodies.test)(&channel, sender.engine.now());
                    let (url, secret) = (Some(&**url), Some(secret));
                    sender.post(Webhook { url, secret, event: TEST_EVENT, id, body }).await
                }
                Destination::Slack(slack) => sender.post_to_slack(slack, &message, None).await,
                Destination::Email(email) => sender.mail(email, &message, &id).await,
            }
        };
        self.engine.detach(sending).await
    }

    async fn attempt(self: Arc<Self>, delivery: Delivery) {
        // An attempt that hangs on the old address must not hold up the new one.
        let changed = self.engine.receiver_changed(delivery.receiver());
        let sent = tokio::select! {
            sent = self.send(&delivery) => sent,
            () = changed => Ok(SendResult::Unreachable("the receiver was changed meanwhile".into())),
        };
        let outcome = sent.unwrap_or_else(|error| match error {
            engine::Error::Refused(domain::Error::NotFound { noun, .. }) => {
                SendResult::Abandoned(format!("the {noun} has been deleted"))
            }
            error => SendResult::Unreachable(error.to_string()),
        });
        let (id, event) = (delivery.id, delivery.topic.name());
        if self.engine.record_attempt(delivery, outcome) == DeliveryStatus::Failed {
            tracing::warn!(delivery = %id, event, "gave up on a delivery");
        }
    }

    async fn send(&self, delivery: &Delivery) -> engine::Result<SendResult> {
        let (engine, event, id) = (&self.engine, delivery.topic.name(), delivery.id.to_string());
        if let Some(ids) = delivery.topic.extraction() {
            let (to, ended) = engine.extraction_announcement(delivery.project, ids).await?;
            let WebhookSettings { url, secret, is_active, .. } = &to.settings;
            let (url, body) = (is_active.then_some(&**url), (self.bodies.extraction)(&ended));
            return Ok(self.post(Webhook { url, secret: secret.as_ref(), event, id, body }).await);
        }
        let channel =
            delivery.channel.map(|id| engine.channel_of(delivery.project, id)).transpose()?;
        let announcement = engine.announcement(delivery, channel.as_ref()).await?;
        if let Some(why) = announcement.outdated() {
            return Ok(SendResult::Skipped(why.into()));
        }
        let (url, secret) = match (&channel, delivery.receiver()) {
            (Some(channel), _) => match &channel.settings.destination {
                Destination::Webhook { url, secret } => (Some(url.clone()), Some(secret.clone())),
                Destination::Slack(slack) => {
                    return self.tell_slack(channel, slack, &announcement).await;
                }
                Destination::Email(email) => {
                    let message = Message::of(&announcement, &self.dashboard);
                    return Ok(self.mail(email, &message, &id).await);
                }
            },
            (None, Receiver::Agent(agent)) => engine.webhook_of_agent(agent)?,
            (None, _) => (None, None),
        };
        let body = (self.bodies.agent)(&announcement, &self.dashboard);
        Ok(self
            .post(Webhook { url: url.as_deref(), secret: secret.as_ref(), event, id, body })
            .await)
    }

    async fn post(&self, webhook: Webhook<'_>) -> SendResult {
        webhook.post(&self.poster, self.engine.now()).await
    }
}
