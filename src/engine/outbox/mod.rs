//! Every project's outbox in memory, and when to look at each receiver's queue.
//!
//! Whoever changes an outbox holds its lock until the record is appended, so the log has those
//! changes in the order in which they were made. The lock is taken after any agent's.

mod chores;
mod telling;

use std::sync::Arc;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use wal::Seq;

pub(super) use self::telling::mark_behind;

use super::Engine;
use super::agenda::Agenda;
use crate::domain::channel::Channel;
use crate::domain::delivery::{Delivery, DeliveryStatus, Receiver};
use crate::domain::id::{ApprovalId, ProjectId};
use crate::domain::outbox::{MarkKey, Outbox, Rescheduled};
use crate::domain::record::{Change, Record};
use crate::domain::time::Timestamp;
use crate::memory::{Charge, Use};
use crate::store::{self, DeliveryFilter, DueApproval, Grain, View};

/// With the memory that it is charged for.
type SharedOutbox = Arc<Mutex<(Outbox, Charge)>>;

pub(super) struct Outboxes {
    projects: RwLock<HashMap<ProjectId, SharedOutbox>>,
    /// Of the projects that have any, so that a run finds that out without a lock.
    pub channels: ArcSwap<HashMap<ProjectId, Arc<[Channel]>>>,
    pub wake_ups: Agenda<Receiver, (ProjectId, Receiver)>,
    /// Dropping a sender tells the attempts in flight that their receiver has changed.
    pub attempts: Mutex<HashMap<Receiver, watch::Sender<()>>>,
    reminders: Agenda<ApprovalId, DueApproval>,
    catch_ups: Agenda<Receiver, (ProjectId, Receiver)>,
}

impl Outboxes {
    pub fn new() -> Self {
        Self {
            projects: RwLock::default(),
            channels: ArcSwap::default(),
            wake_ups: Agenda::new(),
            attempts: Mutex::default(),
            reminders: Agenda::new(),
            catch_ups: Agenda::new(),
        }
    }

    pub fn has_channels(&self, project: ProjectId) -> bool {
        self.channels.load().contains_key(&project)
    }

    pub fn channels_of(&self, project: ProjectId) -> Arc<[Channel]> {
        self.channels.load().get(&project).cloned().unwrap_or_default()
    }

    pub fn publish(&self, project: ProjectId, channels: &Arc<[Channel]>) {
        self.channels.rcu(|all| {
            let mut all = HashMap::clone(all);
            match channels.is_empty() {
                true => all.remove(&project),
                false => all.insert(project, channels.clone()),
            };
            all
        });
    }

    fn projects(&self) -> Vec<ProjectId> {
        self.projects.read().keys().copied().collect()
    }
}

impl Engine {
    /// `work` must append whatever changes it makes.
    pub(super) fn with_outbox<T>(
        &self,
        project: ProjectId,
        work: impl FnOnce(&mut Outbox) -> T,
    ) -> T {
        let Outboxes { projects, wake_ups, .. } = &self.core.outbox;
        let known = projects.read().get(&project).cloned();
        let shared = known.unwrap_or_else(|| {
            let new = (Outbox::new(project), self.memory_of(project).empty(Use::Counters));
            projects.write().entry(project).or_insert_with(|| Arc::new(Mutex::new(new))).clone()
        });
        let (outbox, charge) = &mut *shared.lock();
        let result = work(outbox);
        assert!(outbox.take_changes().is_empty(), "a change to an outbox was not appended");
        while let Some(Rescheduled { receiver, from, to }) = outbox.next_rescheduled() {
            if from != to {
                from.into_iter().for_each(|at| wake_ups.remove(at, receiver));
                to.into_iter().for_each(|at| wake_ups.add(at, receiver, (project, receiver)));
            }
        }
        if charge.bytes() != outbox.bytes() {
            charge.force(outbox.bytes());
        }
        result
    }

    /// Appends what `work` changes as a record of its own, and gives that record too, or 0.
    pub(super) fn change_outbox<T>(
        &self,
        project: ProjectId,
        work: impl FnOnce(&mut Outbox) -> T,
    ) -> (T, Seq) {
        self.with_outbox(project, |outbox| {
            let (result, changes) = (work(outbox), outbox.take_changes());
            if changes.is_empty() {
                return (result, 0);
            }
            let change = Change::Outbox { project, changes };
            (result, self.append_for(project, &Record { at: self.now(), change, receipt: None }))
        })
    }

    /// For a delivery that has just been appended with its cause.
    pub(super) fn enqueue(&self, delivery: Delivery) {
        self.with_outbox(delivery.project, |outbox| outbox.enqueue(delivery));
    }

    /// How many deliveries are pending, in one project or in all.
    pub fn deliveries_owed(&self, only: Option<ProjectId>) -> usize {
        let projects = only.map_or_else(|| self.core.outbox.projects(), |project| vec![project]);
        projects.into_iter().map(|project| self.with_outbox(project, |outbox| outbox.owed())).sum()
    }

    /// At start-up, after the agents and the approvals' expiries.
    pub(super) fn load_outboxes(&self, view: &View) -> Result<(), store::Error> {
        let (outboxes, now) = (&self.core.outbox, self.core.opened_at);
        let mut receivers = Vec::from_iter(self.core.directory.agents().iter().filter_map(|own| {
            let agent = &own.published().config.agent;
            agent.settings.webhook_url.as_ref().map(|_| (agent.project, Receiver::Agent(agent.id)))
        }));
        for channel in view.channels()? {
            receivers.push((channel.project, Receiver::Channel(channel.id)));
            self.with_outbox(channel.project, |outbox| outbox.load_channel(channel));
        }
        for mark in view.outbox_marks()? {
            self.with_outbox(mark.project, |outbox| outbox.load_mark(mark));
        }
        let pending =
            DeliveryFilter { status: Some(DeliveryStatus::Pending), ..Default::default() };
        for delivery in view.each_delivery(pending)? {
            self.enqueue(delivery?);
        }
        for project in outboxes.projects() {
            let minute =
                view.activity(project, Grain::Minute, Grain::Minute.floor(now)..Timestamp::MAX)?;
            self.with_outbox(project, |outbox| {
                for row in minute.iter().filter(|row| row.activity.blocked > 0) {
                    outbox.load_blocks(row.agent, row.start, row.activity.blocked, now);
                }
                // The fault may have been ours, so all that is owed is tried at once.
                outbox.resume(now);
                outboxes.publish(project, outbox.channels());
            });
        }
        for (project, receiver) in receivers {
            if self.with_outbox(project, |outbox| outbox.is_marked(MarkKey::behind(receiver))) {
                outboxes.catch_ups.add(now, receiver, (project, receiver));
            }
        }
        self.schedule_reminders(|project| outboxes.has_channels(project));
        Ok(())
    }
}
