//! What one receiver is owed, and which of it to send next.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::delivery::{Delivery, DeliveryState, Receiver, SendResult};
use crate::domain::id::{DeliveryId, Id};
use crate::domain::time::Timestamp;

/// To an agent's or an extraction's webhook. A channel gets one message at a time.
const MOST_IN_FLIGHT: usize = 8;

/// Deliveries go by their ordinals, so the oldest is first. One that has failed waits by itself,
/// so that a message which the receiver always refuses does not hold up the rest.
pub(super) struct Queue {
    deliveries: BTreeMap<u64, Delivery>,
    /// Each delivery is in one of these three.
    waiting: BTreeSet<(Timestamp, u64)>,
    ready: BTreeSet<u64>,
    /// With whether it is to be tried again at once if this attempt fails.
    in_flight: BTreeMap<u64, bool>,
    /// Hurried together. Until each has had its attempt, only one is in flight at a time.
    backlog: BTreeSet<u64>,
    most_in_flight: usize,
    paused_until: Timestamp,
    /// When the engine means to look at it next.
    pub wakes_at: Option<Timestamp>,
}

impl Queue {
    pub fn new(receiver: Receiver) -> Self {
        let (deliveries, waiting, ready, in_flight, backlog, paused_until) = Default::default();
        Self {
            deliveries,
            waiting,
            ready,
            in_flight,
            backlog,
            most_in_flight: if let Receiver::Channel(_) = receiver { 1 } else { MOST_IN_FLIGHT },
            paused_until,
            wakes_at: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.deliveries.is_empty()
    }

    pub fn deliveries(&self) -> impl DoubleEndedIterator<Item = &Delivery> {
        self.deliveries.values()
    }

    pub fn is_in_flight(&self, ordinal: u64) -> bool {
        self.in_flight.contains_key(&ordinal)
    }

    /// Adds a pending delivery, or replaces one that is not in flight. Gives whether it is new.
    pub fn insert(&mut self, delivery: Delivery) -> bool {
        let (ordinal, due) = (delivery.id.ordinal(), delivery.next_due().expect("it is pending"));
        assert!(!self.is_in_flight(ordinal), "a delivery was changed while it was being sent");
        let old = self.deliveries.insert(ordinal, delivery);
        if let Some(due) = old.as_ref().and_then(Delivery::next_due) {
            self.waiting.remove(&(due, ordinal));
            self.ready.remove(&ordinal);
        }
        self.waiting.insert((due, ordinal));
        old.is_none()
    }

    fn is_busy(&self) -> bool {
        self.in_flight.len() >= if self.backlog.is_empty() { self.most_in_flight } else { 1 }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let ready = self.ready.first().map(|_| Timestamp::default());
        let first = ready.or(self.waiting.first().map(|(due, _)| *due))?;
        (!self.is_busy()).then_some(first.max(self.paused_until))
    }

    pub fn take(&mut self, now: Timestamp) -> Option<Delivery> {
        if self.is_busy() || now < self.paused_until {
            return None;
        }
        while let Some(&(due, ordinal)) = self.waiting.first().filter(|(due, _)| *due <= now) {
            self.waiting.remove(&(due, ordinal));
            self.ready.insert(ordinal);
        }
        let ordinal = self.ready.pop_first()?;
        self.in_flight.insert(ordinal, false);
        Some(self.deliveries[&ordinal].clone())
    }

    /// Enters the outcome of an attempt, and keeps the delivery if it is still owed.
    pub fn finish(&mut self, delivery: Delivery, outcome: SendResult, now: Timestamp) -> Delivery {
        let ordinal = delivery.id.ordinal();
        let is_hurried = self.in_flight.remove(&ordinal).expect("it was taken from this queue");
        let mut delivery = delivery.attempted(outcome, now);
        self.deliveries.remove(&ordinal);
        if is_hurried && !matches!(delivery.state, DeliveryState::Delivered(_)) {
            delivery = delivery.due_at(now);
        } else {
            self.backlog.remove(&ordinal);
        }
        self.paused_until = self.paused_until.max(delivery.paused_until());
        if delivery.next_due().is_some() {
            self.insert(delivery.clone());
        }
        delivery
    }

    /// Makes a delivery due now, if it is here.
    pub fn hurry(&mut self, id: DeliveryId, now: Timestamp) -> Option<Delivery> {
        self.paused_until = Timestamp::default();
        let delivery = self.deliveries.get(&id.ordinal())?.clone().due_at(now);
        match self.in_flight.get_mut(&id.ordinal()) {
            Some(is_hurried) => *is_hurried = true,
            None => _ = self.insert(delivery.clone()),
        }
        Some(delivery)
    }

    pub fn hurry_all(&mut self, now: Timestamp) {
        for id in Vec::from_iter(self.deliveries().map(|delivery| delivery.id)) {
            self.hurry(id, now);
            self.backlog.insert(id.ordinal());
        }
    }

    pub fn keep_in_order(&mut self) {
        let untried = self.deliveries.iter().filter(|(_, own)| own.attempt_count == 0);
        self.backlog.extend(untried.map(|(ordinal, _)| *ordinal));
    }

    pub fn resume(&mut self, now: Timestamp) {
        self.hurry_all(now);
        self.paused_until = self.deliveries().map(Delivery::paused_until).max().unwrap_or_default();
    }
}
