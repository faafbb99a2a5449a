//! The only back-pressure. Mailboxes queue without limit, so a request needs a ticket first.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use wal::Seq;

use super::buffers::Buffers;
use super::capacity::{Capacity, Share};
use super::requester::{Party, Requester};
use crate::engine::{Engine, Error, Options, Result};

/// How long a request may wait for room before it is refused.
const PATIENCE: Duration = Duration::from_millis(250);
const LARGEST_URGENT_TEXT: usize = 64 << 10;
const URGENT_IN_FLIGHT: usize = 1024;

/// A `Read` or a `Write` that has to queue is dropped if its client leaves. The others never are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Lane {
    Read,
    /// New work, which also needs room in the fold's backlog and on the disk.
    Write,
    /// Tells what has happened, as a step does. It needs the same room as a `Write`.
    Report,
    /// The outcome of work already admitted. Refusing it would lose what has happened.
    Outcome,
    /// Stops something or frees space, so it must work when nothing else does. It goes ahead of
    /// every queue.
    Urgent,
}

impl Lane {
    /// A stop that brings a long text with it needs room like any other write.
    pub fn urgent_with<'a>(texts: impl IntoIterator<Item = &'a Option<String>>) -> Self {
        let bytes: usize = texts.into_iter().flatten().map(String::len).sum();
        if bytes <= LARGEST_URGENT_TEXT { Self::Urgent } else { Self::Report }
    }
}

/// Held until the work is done or dropped.
pub(in crate::engine) struct Ticket {
    pub lane: Option<Lane>,
    _place: Option<Share>,
}

impl Ticket {
    /// For the engine's own work, and for the later parts of a request already admitted.
    pub const EXEMPT: Self = Self { lane: None, _place: None };

    /// For one item of a batch, which was admitted as a whole.
    pub fn of_item(lane: Lane) -> Self {
        Self { lane: Some(lane), _place: None }
    }
}

pub(in crate::engine) struct Admission {
    ordinary: Arc<Capacity>,
    urgent: Arc<Capacity>,
    /// The upper half of the fold's backlog. Only there does it matter who wrote what.
    backlog: Arc<Capacity>,
    unfolded: Mutex<VecDeque<(Seq, Share)>>,
    pub buffers: Buffers,
    free_bytes: AtomicU64,
}

impl Admission {
    pub fn new(options: &Options) -> Self {
        Self {
            ordinary: Capacity::new(options.max_requests_in_flight),
            urgent: Capacity::new(URGENT_IN_FLIGHT),
            backlog: Capacity::new(options.max_unfolded_bytes / 2),
            unfolded: Mutex::default(),
            buffers: Buffers::new(options),
            free_bytes: AtomicU64::new(u64::MAX),
        }
    }
}

impl Engine {
    pub(in crate::engine) async fn admit(&self, lane: Lane) -> Result<Ticket> {
        if matches!(lane, Lane::Write | Lane::Report) && self.is_disk_full() {
            return Err(Error::DiskFull);
        }
        Requester::enter_lane(lane);
        let (admission, party) = (&self.core.admission, Party::current());
        let places = if lane == Lane::Urgent { &admission.urgent } else { &admission.ordinary };
        let mut place = places.empty_share(party);
        let has_room = || matches!(lane, Lane::Read | Lane::Urgent) || self.may_append(party);
        if !(has_room() && place.try_grow(1)) {
            let mut limit = "max_unfolded_bytes";
            let waiting = async {
                self.core.backlog.until(|_| has_room()).await?;
                limit = "max_requests_in_flight";
                place.grow(1).await;
                Ok::<_, Error>(())
            };
            // Boxed, so that the usual path carries no timer.
            let waited = Box::pin(tokio::time::timeout(PATIENCE, waiting)).await;
            waited.map_err(|_| Error::OverLimit(limit))??;
        }
        Ok(Ticket { lane: Some(lane), _place: Some(place) })
    }

    /// Past `max_unfolded_bytes`, only those who have written little of the backlog may add to it.
    fn may_append(&self, party: Party) -> bool {
        let (bytes, limit) = (self.core.backlog.bytes(), self.core.options.max_unfolded_bytes);
        bytes < limit || {
            self.release_folded();
            bytes / 4 < limit && self.core.admission.backlog.may_borrow(party)
        }
    }

    /// Counts a record that has just been appended as the present requester's.
    pub(in crate::engine) fn note_unfolded(&self, seq: Seq, bytes: usize) {
        let admission = &self.core.admission;
        if self.core.backlog.bytes() > admission.backlog.size() {
            self.release_folded();
            let mut share = admission.backlog.empty_share(Party::current());
            share.overdraw(bytes);
            admission.unfolded.lock().push_back((seq, share));
        }
    }

    fn release_folded(&self) {
        let (mut unfolded, folded) =
            (self.core.admission.unfolded.lock(), self.core.backlog.folded());
        while unfolded.pop_front_if(|(seq, _)| *seq <= folded).is_some() {}
    }

    fn is_disk_full(&self) -> bool {
        self.core.admission.free_bytes.load(Ordering::Relaxed) < self.core.options.min_free_bytes
    }

    pub(in crate::engine) fn measure_disk(&self) {
        let was_full = self.is_disk_full();
        match self.core.disk.free_bytes() {
            Ok(free) => {
                // What erasing has freed serves only the store, so the log keeps a quarter.
                let most = self.core.options.min_free_bytes / 4 * 3;
                let free = free.saturating_add(self.core.store.reusable_bytes().min(most));
                self.core.admission.free_bytes.store(free, Ordering::Relaxed);
            }
            Err(error) => tracing::warn!(%error, "cannot measure the free disk space"),
        }
        match (was_full, self.is_disk_full()) {
            (false, true) => tracing::error!("the disk is nearly full; refusing new work"),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }
}
