//! Deliveries: handing them to the sender, listing them, and sending one again.

use crate::domain::access::{Administer, May, Oversee};
use crate::domain::audit::{Act, Action};
use crate::domain::delivery::{Delivery, DeliveryStatus, Receiver, SendResult};
use crate::domain::id::{DeliveryId, Id, ProjectId};
use crate::domain::record::{Change, Record};
use crate::domain::redaction::redacted_url;
use crate::engine::limits::admission::Lane;
use crate::engine::{DeliveryFilter, Engine, Page, Result, Window};

/// A delivery, with its receiver as that is now.
pub struct Addressed {
    pub delivery: Delivery,
    /// `agent`, `execution_webhook`, or a channel's type. `channel` for one that has been deleted.
    pub kind: &'static str,
    /// `None` if the receiver has been deleted.
    pub name: Option<String>,
    /// With nothing that could be a secret.
    pub address: Option<String>,
}

impl Engine {
    /// Waits for a delivery that may be attempted. The caller must report back with
    /// `record_attempt`. Dropping the future loses nothing.
    pub async fn next_delivery(&self) -> Delivery {
        loop {
            if let Some(delivery) = self.take_due_delivery() {
                return delivery;
            }
            self.core.outbox.wake_ups.until_due(self).await;
        }
    }

    pub fn take_due_delivery(&self) -> Option<Delivery> {
        let now = self.now();
        let mut due = std::iter::from_fn(|| self.core.outbox.wake_ups.take_due(now));
        due.find_map(|(project, to)| self.with_outbox(project, |outbox| outbox.take(to, now)))
    }

    /// Resolves if the receiver's address changes after this call.
    pub fn receiver_changed(&self, receiver: Receiver) -> impl Future<Output = ()> + use<> {
        let mut watch = self.core.outbox.attempts.lock().entry(receiver).or_default().subscribe();
        async move { _ = watch.changed().await }
    }

    /// Records how an attempt went, and keeps the delivery if it is still owed. No one waits for
    /// this record: losing it only means sending again.
    pub fn record_attempt(&self, delivery: Delivery, outcome: SendResult) -> DeliveryStatus {
        let (project, now) = (delivery.project, self.now());
        self.change_outbox(project, |outbox| outbox.attempted(delivery, outcome, now).status()).0
    }

    /// Makes a delivery due at once, whatever has become of it.
    pub async fn send_now(&self, caller: May<Administer>, id: DeliveryId) -> Result<Addressed> {
        let (project, _ticket) = (caller.project, self.admit(Lane::Write).await?);
        let stored = self.query_all_appended(move |view| view.delivery(id)).await?;
        let stored = stored.filter(|own| own.project == project).ok_or_else(|| id.not_found())?;
        let (at, act) = (self.now(), Act::new(&caller, Action::DeliveryResent, id));
        let (delivery, record) = self.with_outbox(project, |outbox| {
            let delivery = outbox.send_now(stored, at);
            let change = Change::Outbox { project, changes: outbox.take_changes() }.audited(act);
            (delivery, self.append_for(project, &Record { at, change, receipt: None }))
        });
        self.core.log.wait(record).await?;
        Ok(self.addressed(project, vec![delivery]).await?.remove(0))
    }

    /// Newest first.
    pub async fn deliveries(
        &self,
        caller: May<Oversee>,
        filter: DeliveryFilter,
        window: Window,
    ) -> Result<Page<Addressed>> {
        let (project, _ticket) = (caller.project, self.admit(Lane::Read).await?);
        let Page { items, total } =
            self.query(move |view| view.deliveries(project, filter, window)).await?;
        Ok(Page { items: self.addressed(project, items).await?, total })
    }

    async fn addressed(&self, project: ProjectId, all: Vec<Delivery>) -> Result<Vec<Addressed>> {
        let channels = self.core.outbox.channels_of(project);
        let webhooks = match all.iter().any(|own| own.topic.extraction().is_some()) {
            true => self.webhooks_of(project).await?,
            false => Default::default(),
        };
        let address = |delivery: Delivery| {
            let (kind, name, address) = match delivery.receiver() {
                Receiver::Agent(id) => {
                    let published = self.core.directory.agent(id).ok().map(|own| own.published());
                    let own = published.as_ref().map(|own| &own.config.agent.settings);
                    let url = own.and_then(|own| own.webhook_url.as_deref());
                    ("agent", own.map(|own| own.name.clone()), url.map(redacted_url))
                }
                Receiver::Webhook(id) => {
                    let own = webhooks.iter().find(|own| own.id == id).map(|own| &own.settings);
                    let (name, url) =
                        own.map(|own| (own.name.clone(), redacted_url(&own.url))).unzip();
                    ("execution_webhook", name, url)
                }
                Receiver::Channel(id) => match channels.iter().find(|own| own.id == id) {
                    Some(channel) => {
                        let (name, to) = (&channel.settings.name, &channel.settings.destination);
                        (to.kind().name(), Some(name.clone()), Some(to.address()))
                    }
                    None => ("channel", None, None),
                },
            };
            Addressed { delivery, kind, name, address }
        };
        Ok(all.into_iter().map(address).collect())
    }
}
