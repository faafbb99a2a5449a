//! One project's outbox: its channels, and what it owes each receiver.
//!
//! A change to it is made at once and listed in `changes`. The engine appends those to the log
//! before it lets go of the outbox, in the same record as their cause.

mod mark;
mod news;
mod queue;
mod telling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::mark::{Mark, MarkKey};
pub use self::news::{News, reminder_time};
use self::queue::Queue;
use self::telling::Burst;
use super::channel::{Channel, Event};
use super::delivery::{Delivery, Receiver, SendResult, Topic};
use super::id::{AgentId, ChannelId, DeliveryId, Id, ProjectId};
use super::time::Timestamp;

/// Roughly the memory of a delivery with its latest attempts.
pub const DELIVERY_BYTES: usize = 1024;
/// The same for a mark, a count of blocks, or the times of some recent events.
const ENTRY_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutboxChange {
    ChannelSaved(Box<Channel>),
    ChannelDeleted(ChannelId),
    /// A new delivery, or a storm that has grown.
    Owed(Box<Delivery>),
    /// It is ignored if the delivery has been erased with its run.
    Updated(Box<Delivery>),
    Marked(Mark),
    Unmarked(MarkKey),
}

pub struct Outbox {
    project: ProjectId,
    /// Oldest first.
    channels: Arc<[Channel]>,
    queues: BTreeMap<Receiver, Queue>,
    owed: usize,
    marks: HashMap<MarkKey, Timestamp>,
    /// The latest events of each agent, and under `None` the latest that got a message each.
    recent: HashMap<(ChannelId, Event, Option<AgentId>), VecDeque<Timestamp>>,
    bursts: HashMap<(ChannelId, AgentId), Burst>,
    changes: Vec<OutboxChange>,
    touched: BTreeSet<Receiver>,
}

/// A change in when a receiver next has something to send.
pub struct Rescheduled {
    pub receiver: Receiver,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Outbox {
    pub fn new(project: ProjectId) -> Self {
        let (channels, queues, owed, marks, recent, bursts, changes, touched) = Default::default();
        Self { project, channels, queues, owed, marks, recent, bursts, changes, touched }
    }

    pub fn channels(&self) -> &Arc<[Channel]> {
        &self.channels
    }

    /// How many deliveries are pending.
    pub fn owed(&self) -> usize {
        self.owed
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        let entries = self.marks.len() + self.recent.len() + self.bursts.len();
        (self.owed + 16 * self.channels.len()) * DELIVERY_BYTES + entries * ENTRY_BYTES
    }

    /// What must be appended to the log.
    pub fn take_changes(&mut self) -> Vec<OutboxChange> {
        std::mem::take(&mut self.changes)
    }

    /// For a channel that is already stored.
    pub fn load_channel(&mut self, channel: Channel) {
        let mut all = self.channels.to_vec();
        match all.iter_mut().find(|own| own.id == channel.id) {
            Some(own) => *own = channel,
            None => all.push(channel),
        }
        self.channels = all.into();
    }

    pub fn save_channel(&mut self, channel: Channel) {
        self.changes.push(OutboxChange::ChannelSaved(Box::new(channel.clone())));
        self.load_channel(channel);
    }

    pub fn delete_channel(&mut self, id: ChannelId) {
        self.changes.push(OutboxChange::ChannelDeleted(id));
        self.channels = self.channels.iter().filter(|own| own.id != id).cloned().collect();
    }

    fn queue(&mut self, receiver: Receiver) -> &mut Queue {
        self.touched.insert(receiver);
        self.queues.entry(receiver).or_insert_with(|| Queue::new(receiver))
    }

    /// For a pending delivery that is already in a record.
    pub fn enqueue(&mut self, delivery: Delivery) {
        self.owed += usize::from(self.queue(delivery.receiver()).insert(delivery));
    }

    /// Adds a new delivery.
    pub fn owe(&mut self, delivery: Delivery) {
        self.changes.push(OutboxChange::Owed(Box::new(delivery.clone())));
        self.enqueue(delivery);
    }

    /// The next delivery to attempt. The caller must report back with `attempted`.
    pub fn take(&mut self, receiver: Receiver, now: Timestamp) -> Option<Delivery> {
        let queue = self.queue(receiver);
        queue.wakes_at = None;
        let mut delivery = queue.take(now)?;
        if let (Topic::BlockBurst { agent, since, count }, Some(channel)) =
            (&mut delivery.topic, delivery.channel)
            && let Some(burst) = self.bursts.get(&(channel, *agent))
            && burst.since == *since
        {
            *count = burst.count;
        }
        Some(delivery)
    }

    pub fn attempted(
        &mut self,
        delivery: Delivery,
        outcome: SendResult,
        now: Timestamp,
    ) -> Delivery {
        let delivery = self.queue(delivery.receiver()).finish(delivery, outcome, now);
        self.owed -= usize::from(delivery.next_due().is_none());
        self.changes.push(OutboxChange::Updated(Box::new(delivery.clone())));
        delivery
    }

    /// Makes all that a receiver is owed due at once, to be sent one at a time and oldest first.
    pub fn hurry(&mut self, receiver: Receiver, now: Timestamp) {
        self.queue(receiver).hurry_all(now);
    }

    /// Has those that are not waiting for a retry sent one at a time.
    pub fn keep_in_order(&mut self, receiver: Receiver) {
        self.queue(receiver).keep_in_order();
    }

    /// Hurries every receiver at start-up, except that a `Retry-After` still holds.
    pub fn resume(&mut self, now: Timestamp) {
        self.touched.extend(self.queues.keys());
        self.queues.values_mut().for_each(|queue| queue.resume(now));
    }

    /// Makes one delivery due at once, even if it has finished. `stored` is as the store has it.
    pub fn send_now(&mut self, stored: Delivery, now: Timestamp) -> Delivery {
        let delivery = match self.queue(stored.receiver()).hurry(stored.id, now) {
            Some(queued) => queued,
            // It has finished since it was read.
            None if stored.next_due().is_some() => return stored,
            None => {
                self.enqueue(stored.clone().due_at(now));
                stored.due_at(now)
            }
        };
        self.changes.push(OutboxChange::Updated(Box::new(delivery.clone())));
        delivery
    }

    /// One of the receivers whose queues have changed since this last gave `None`.
    pub fn next_rescheduled(&mut self) -> Option<Rescheduled> {
        let receiver = self.touched.pop_first()?;
        let queue = self.queues.get_mut(&receiver).expect("a touched queue is there");
        let to = queue.next_due();
        let from = std::mem::replace(&mut queue.wakes_at, to);
        if queue.is_empty() {
            self.queues.remove(&receiver);
        }
        Some(Rescheduled { receiver, from, to })
    }

    fn pending(&self, channel: ChannelId) -> impl DoubleEndedIterator<Item = &Delivery> {
        self.queues.get(&Receiver::Channel(channel)).into_iter().flat_map(Queue::deliveries)
    }

    fn is_in_flight(&self, channel: ChannelId, id: DeliveryId) -> bool {
        self.queues
            .get(&Receiver::Channel(channel))
            .is_some_and(|own| own.is_in_flight(id.ordinal()))
    }
}
