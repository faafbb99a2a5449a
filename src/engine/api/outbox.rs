//! The outbox of webhooks. A delivery has one holder at a time: the agenda, or whoever is sending
//! it. A crash puts it back on the agenda.

use std::sync::Arc;

use crate::domain::access::{May, Oversee};
use crate::domain::agent::Agent;
use crate::domain::approval::{Approval, Progress};
use crate::domain::delivery::{ApprovalOf, Delivery, DeliveryStatus, SendResult, Topic};
use crate::domain::extraction::{Extraction, Webhook};
use crate::domain::id::{AgentId, ExtractionId, ProjectId, WebhookId};
use crate::domain::record::{Change, Record};
use crate::domain::run::LabelledRun;
use crate::engine::admission::{Lane, Ticket};
use crate::engine::{Engine, Page, Result, Window};

/// What an approval's webhook reports. All of it is durable.
pub struct Announcement {
    pub topic: Topic,
    /// As it was when the event happened, so that every attempt says the same.
    pub approval: Approval,
    pub run: LabelledRun,
    /// As it is now, so that a corrected URL or secret applies to pending deliveries.
    pub agent: Agent,
}

impl Engine {
    /// Waits for a delivery to fall due. The caller must report back with `record_attempt`.
    pub async fn next_delivery(&self) -> Delivery {
        self.core.outbox.next(self).await
    }

    pub fn take_due_delivery(&self) -> Option<Delivery> {
        self.core.outbox.take_due(self.now())
    }

    /// For a delivery whose `topic` is about this approval.
    pub async fn announcement(
        &self,
        topic: Topic,
        ApprovalOf { id, run, .. }: ApprovalOf,
    ) -> Result<Announcement> {
        let reply = self.ask_run(None, run, Ticket::EXEMPT, async move |run, engine| {
            let mut approval = Arc::unwrap_or_clone(run.approval(engine, id).await?);
            let resolution = approval.progress.resolution.take();
            let resolution = resolution.filter(|_| matches!(topic, Topic::ApprovalResolved(_)));
            approval.progress = Progress { resolution, ..Progress::default() };
            let agent = run.read_agent().config.agent.clone();
            Ok(Announcement { topic, approval, run: run.labelled(), agent })
        });
        reply.durable(self).await
    }

    /// For a delivery that tells of an extraction's end. The webhook is as it is now.
    pub async fn extraction_announcement(
        &self,
        project: ProjectId,
        (webhook, extraction): (WebhookId, ExtractionId),
    ) -> Result<(Webhook, Extraction)> {
        // The delivery was scheduled when its record was appended, which may not be synced yet.
        self.core.log.wait(self.core.log.appended()).await?;
        Ok((
            self.webhook_of(project, webhook).await?,
            self.extraction_of(project, extraction).await?,
        ))
    }

    /// Records how an attempt went, and puts the delivery back if it is still owed. No one waits
    /// for this record: losing it only means sending again.
    pub fn record_attempt(&self, delivery: Delivery, outcome: SendResult) -> DeliveryStatus {
        let at = self.now();
        let delivery = delivery.attempted(outcome, at);
        let change = Change::DeliveryAttempted(Box::new(delivery.clone()));
        self.append_for(delivery.project, &Record { at, change, receipt: None });
        let status = delivery.status();
        if let Some(due) = delivery.next_due() {
            self.core.outbox.add(due, delivery.id, delivery);
        }
        status
    }

    pub async fn deliveries(
        &self,
        caller: May<Oversee>,
        agent: Option<AgentId>,
        status: Option<DeliveryStatus>,
        window: Window,
    ) -> Result<Page<Delivery>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| view.deliveries(Some(caller.project), agent, status, window)).await
    }
}
