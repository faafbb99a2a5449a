//! What is owed because of state and not of a command: reminders of approvals that are about to
//! expire, and the pending approvals that a new receiver has missed. Both are safe to repeat.

use std::time::Duration;

use foldhash::HashSet;

use crate::domain::channel::Channel;
use crate::domain::delivery::{ApprovalOf, Delivery, DeliveryStatus, Receiver, Topic};
use crate::domain::id::{Id, ProjectId};
use crate::domain::outbox::{MarkKey, News, reminder_time};
use crate::domain::time::Timestamp;
use crate::engine::run::RunActor;
use crate::engine::{Engine, Result};
use crate::store::{self, DeliveryFilter, DueApproval, View};

const RETRY: Duration = Duration::from_secs(1);
const FORGETTING: Duration = Duration::from_mins(1);
/// Runs wait for the outbox while it is being told, so a long list is told in parts.
const TOLD_AT_ONCE: usize = 256;

impl Engine {
    /// Does the outboxes' timed work for ever.
    pub async fn tend_outboxes(&self) {
        let outboxes = &self.core.outbox;
        let reminding = async {
            loop {
                outboxes.reminders.until_due(self).await;
                self.send_reminders().await;
            }
        };
        let catching_up = async {
            loop {
                outboxes.catch_ups.until_due(self).await;
                self.catch_receivers_up().await;
            }
        };
        let forgetting = async {
            loop {
                tokio::time::sleep(FORGETTING).await;
                outboxes.attempts.lock().retain(|_, attempts| !attempts.is_closed());
                for project in outboxes.projects() {
                    self.with_outbox(project, |outbox| outbox.forget_old(self.now()));
                }
            }
        };
        tokio::join!(reminding, catching_up, forgetting);
    }

    pub(super) fn remind_of(&self, due: DueApproval) {
        self.core.outbox.reminders.add(reminder_time(due.approval, due.at), due.approval, due);
    }

    pub(in crate::engine) fn schedule_reminders(&self, has_channels: impl Fn(ProjectId) -> bool) {
        let expiring = self.core.expiries.due(Timestamp::MAX).into_iter();
        expiring.filter(|due| has_channels(due.project)).for_each(|due| self.remind_of(due));
    }

    /// Owes the reminders that are due.
    pub async fn send_reminders(&self) {
        let reminders = &self.core.outbox.reminders;
        let all = Vec::from_iter(std::iter::from_fn(|| reminders.take_due(self.now())));
        let remind = |due: DueApproval| {
            // In the run's turn, so that it cannot follow the approval's resolution.
            let work = async move |run: &mut RunActor, engine: &Engine| {
                let now = engine.now();
                let approval = run.live.approval(due.approval).ok();
                if let Some(own) = approval.filter(|own| own.is_pending() && now < due.at) {
                    let news = [News::Expiring((&**own).into(), due.at)];
                    engine.change_outbox(due.project, |outbox| {
                        outbox.tell_all(&news, &engine.core.ids, now)
                    });
                }
                Ok(0)
            };
            (due.run, work)
        };
        if let Err(error) = self.ask_each(all.iter().copied().map(remind).collect()).await {
            tracing::error!(%error, "reminding of approvals failed");
            let retry = self.now().plus(RETRY);
            all.into_iter().for_each(|due| reminders.add(retry, due.approval, due));
        }
    }

    pub(in crate::engine) fn schedule_catch_up(&self, project: ProjectId, receiver: Receiver) {
        self.core.outbox.catch_ups.add(self.now(), receiver, (project, receiver));
    }

    /// Owes each new or changed receiver the pending approvals that it has not heard of.
    pub async fn catch_receivers_up(&self) {
        let catch_ups = &self.core.outbox.catch_ups;
        while let Some((project, receiver)) = catch_ups.take_due(self.now()) {
            if let Err(error) = self.catch_receiver_up(project, receiver).await {
                tracing::error!(%error, "announcing pending approvals failed");
                catch_ups.add(self.now().plus(RETRY), receiver, (project, receiver));
            }
        }
    }

    async fn catch_receiver_up(&self, project: ProjectId, receiver: Receiver) -> Result<()> {
        let channels = self.core.outbox.channels_of(project);
        let channel = channels.iter().find(|own| Receiver::Channel(own.id) == receiver);
        let reading = channel.cloned();
        let missed = move |view: &View| missed(view, project, receiver, reading.as_ref());
        for part in self.query_all_appended(missed).await?.chunks(TOLD_AT_ONCE) {
            let (ids, now) = (&self.core.ids, self.now());
            let ((), record) = self.change_outbox(project, |outbox| {
                for topic in part.iter().copied().map(Topic::ApprovalRequested) {
                    match channel {
                        Some(channel) => outbox.tell(channel, News::Of(topic), ids, now),
                        None => outbox.owe(Delivery::new(ids.mint(now), project, topic, now)),
                    }
                }
                // They go in order, as the rest of the backlog does.
                if channel.is_none() {
                    outbox.keep_in_order(receiver);
                }
            });
            self.core.log.wait(record).await?;
        }
        self.change_outbox(project, |outbox| outbox.unmark(MarkKey::behind(receiver)));
        Ok(())
    }
}

/// The pending approvals for which `receiver` has no delivery, or only one that failed.
fn missed(
    view: &View,
    project: ProjectId,
    receiver: Receiver,
    channel: Option<&Channel>,
) -> Result<Vec<ApprovalOf>, store::Error> {
    let (agents, filter) = match (receiver, channel) {
        (Receiver::Agent(id), _) => {
            (vec![id], DeliveryFilter { agent: Some(id), ..Default::default() })
        }
        (_, Some(Channel { id, settings, .. })) => {
            (settings.agents.clone(), DeliveryFilter { channel: Some(*id), ..Default::default() })
        }
        (_, None) => return Ok(Vec::new()),
    };
    let pending = view.pending_approvals(project, &agents)?.1;
    let mut pending: Vec<ApprovalOf> =
        pending.map(|approval| Ok((&approval?).into())).collect::<Result<_, store::Error>>()?;
    let Some(oldest) = pending.iter().map(|of| of.id.minted_at()).min() else { return Ok(pending) };
    let conversation = channel.and_then(|own| own.settings.slack()).map(|own| &own.conversation);
    let mut told = HashSet::default();
    for delivery in view.each_delivery(filter)? {
        let delivery = delivery?;
        // A storm may have begun long before the approvals that it counts.
        if channel.is_none() && delivery.created_at < oldest {
            break;
        }
        let is_elsewhere =
            delivery.posted().is_some_and(|at| Some(&at.conversation) != conversation);
        if delivery.receiver() != receiver
            || delivery.status() == DeliveryStatus::Failed
            || is_elsewhere
        {
            continue;
        }
        match delivery.topic {
            Topic::ApprovalRequested(of) => _ = told.insert(of.id),
            Topic::Storm { .. } => {
                pending.retain(|of| !delivery.lists_approvals(of.agent, of.id.minted_at()))
            }
            _ => {}
        }
    }
    pending.retain(|of| !told.contains(&of.id));
    Ok(pending)
}
