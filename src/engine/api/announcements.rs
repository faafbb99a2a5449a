//! Gathering what a delivery says, at the moment that it is sent. All of it is durable.

use std::sync::Arc;

use crate::domain::agent::Secret;
use crate::domain::approval::Approval;
use crate::domain::channel::{Channel, Event};
use crate::domain::delivery::{ApprovalOf, Delivery, Posted, Topic};
use crate::domain::extraction::{Extraction, Webhook};
use crate::domain::id::{AgentId, ChannelId, ExtractionId, Id, ProjectId, WebhookId};
use crate::domain::json::shorten;
use crate::domain::run::LabelledRun;
use crate::domain::spending::{Subject, owner_hash};
use crate::domain::time::Timestamp;
use crate::engine::limits::admission::Ticket;
use crate::engine::{DeliveryFilter, Engine, Page, Result};

/// By a storm's message. It gives the total too, and a link to them all.
const APPROVALS_LISTED: usize = 100;

pub struct Announcement {
    pub topic: Topic,
    /// When it happened.
    pub at: Timestamp,
    pub agent: Option<Named>,
    pub run: Option<LabelledRun>,
    /// As it is now. `None` once it has been erased with its run.
    pub approval: Option<Approval>,
    /// For a storm: the events of each of its first few agents.
    pub counts: Vec<(Named, u64)>,
    /// For a storm of approvals: those that are pending now, oldest first.
    pub waiting: Page<Waiting>,
}

pub struct Named {
    pub id: AgentId,
    pub name: String,
    /// As it is now.
    pub kill_switch: bool,
}

pub struct Waiting {
    pub of: ApprovalOf,
    pub tool_name: String,
}

impl Announcement {
    /// Why it must not be sent, if what it would say is no longer true.
    pub fn outdated(&self) -> Option<&'static str> {
        let asks = self.topic.event().is_some_and(|event| event.asks_for_decision());
        match (self.topic, self.approval.as_ref().map(Approval::is_pending)) {
            (Topic::Storm { .. }, _) if asks && self.waiting.total == 0 => {
                Some("every approval closed before this was sent")
            }
            (Topic::ApprovalResolved(_), Some(true)) => Some("a restore has reopened the approval"),
            (Topic::ApprovalResolved(_), _) => None,
            (_, Some(false)) => Some("the approval closed before this was sent"),
            _ => None,
        }
    }

    /// Whose budget it tells of, if that is a subject's and the run knows the name.
    pub fn subject(&self) -> Option<&Subject> {
        let Topic::Budget { usage, .. } = self.topic else { return None };
        let name = self.run.as_ref()?.run.shares().subject.as_ref()?;
        (owner_hash(Some(name)) == usage.subject?.1).then_some(name)
    }
}

impl Engine {
    /// For any delivery but an extraction's. `channel` is the one that it is for, if any.
    pub async fn announcement(
        &self,
        delivery: &Delivery,
        channel: Option<&Channel>,
    ) -> Result<Announcement> {
        self.until_durable().await?;
        let (topic, project) = (delivery.topic, delivery.project);
        let (mut run, mut approval, mut waiting) = (None, None, Page::default());
        if let Some(id) = topic.run() {
            let reply = self.ask_run(None, id, Ticket::EXEMPT, async move |run, engine| {
                let approval = match topic.approval() {
                    Some(of) => {
                        Some(Arc::unwrap_or_clone(run.approval(engine, of.id).await?.shown()))
                    }
                    None => None,
                };
                Ok((Some(run.labelled()), approval))
            });
            (run, approval) = match (reply.durable(self).await, topic) {
                (Err(error), Topic::ApprovalResolved(_)) if error.is_not_found() => (None, None),
                (found, _) => found?,
            };
        }
        // What follows the decision is left out, so that every attempt says the same.
        if let Some(Approval { progress, .. }) = &mut approval {
            (progress.claimed_at, progress.logged) = (None, false);
        }
        if let (Topic::Storm { event, .. }, Some(channel)) = (topic, channel)
            && event.asks_for_decision()
        {
            waiting = self.waiting_approvals(project, channel.settings.agents.clone()).await?;
        }
        let named = |id| {
            let agent = self.core.directory.agent(id);
            let kill_switch =
                agent.is_ok_and(|own| own.published().config.agent.settings.kill_switch);
            Named { id, name: self.agent_name(id), kill_switch }
        };
        let at = match (topic, &approval) {
            (Topic::ApprovalRequested(_), Some(approval)) => approval.created_at,
            _ => delivery.created_at,
        };
        let counts = delivery.counts.iter().map(|&(agent, count)| (named(agent), count)).collect();
        if let Topic::Storm { event: Event::KillSwitch, .. } = topic {
            self.until_durable().await?; // It tells of the switches as they are now.
        }
        Ok(Announcement {
            topic,
            at,
            agent: topic.agent().map(named),
            run,
            approval,
            counts,
            waiting,
        })
    }

    /// A delivery is queued when its record is appended, which may not be synced yet.
    async fn until_durable(&self) -> Result<()> {
        Ok(self.core.log.wait(self.core.log.appended()).await?)
    }

    async fn waiting_approvals(
        &self,
        project: ProjectId,
        agents: Vec<AgentId>,
    ) -> Result<Page<Waiting>> {
        self.expire_approvals(Some(project)).await?;
        self.query_all_appended(move |view| {
            let (total, pending) = view.pending_approvals(project, &agents)?;
            let waiting = |approval: Approval| Waiting {
                of: (&approval).into(),
                tool_name: shorten(&approval.tool_name, 256).into(),
            };
            let items = pending.take(APPROVALS_LISTED).map(|approval| approval.map(waiting));
            Ok(Page { items: items.collect::<Result<_, _>>()?, total })
        })
        .await
    }

    /// For a delivery to an agent's webhook: its URL and secret as they are now.
    pub fn webhook_of_agent(&self, id: AgentId) -> Result<(Option<String>, Option<Secret>)> {
        let published = self.core.directory.agent(id)?.published();
        let settings = &published.config.agent.settings;
        Ok((settings.webhook_url.clone(), settings.webhook_secret.clone()))
    }

    /// For a delivery to a channel: the channel as it is now.
    pub fn channel_of(&self, project: ProjectId, id: ChannelId) -> Result<Channel> {
        let channels = self.core.outbox.channels_of(project);
        Ok(channels.iter().find(|own| own.id == id).cloned().ok_or_else(|| id.not_found())?)
    }

    /// Where the channel last posted an approval in Slack.
    pub async fn posted(&self, channel: ChannelId, of: ApprovalOf) -> Result<Option<Posted>> {
        let filter =
            DeliveryFilter { channel: Some(channel), run: Some(of.run), ..Default::default() };
        self.query_all_appended(move |view| {
            for delivery in view.each_delivery(filter)? {
                let delivery = delivery?;
                if delivery.topic == Topic::ApprovalRequested(of) && delivery.posted().is_some() {
                    return Ok(delivery.posted().cloned());
                }
            }
            Ok(None)
        })
        .await
    }

    /// For a delivery that tells of an extraction's end. The webhook is as it is now.
    pub async fn extraction_announcement(
        &self,
        project: ProjectId,
        (webhook, extraction): (WebhookId, ExtractionId),
    ) -> Result<(Webhook, Extraction)> {
        self.until_durable().await?;
        Ok((
            self.webhook_of(project, webhook).await?,
            self.extraction_of(project, extraction).await?,
        ))
    }
}
