//! The only back-pressure. Mailboxes queue without limit, so a request needs a ticket first.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Engine, Error, Result};

/// How long a request may wait for room before it is refused.
const PATIENCE: Duration = Duration::from_millis(250);
const LARGEST_URGENT_TEXT: usize = 64 << 10;
const URGENT_IN_FLIGHT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lane {
    Read,
    /// New work, which also needs room in the fold's backlog and on the disk.
    Write,
    /// The outcome of work already admitted. Refusing it would lose what has happened.
    Outcome,
    /// Stops something or frees space, so it must work when nothing else does.
    Urgent,
}

impl Lane {
    /// A stop that brings a long text with it is new work like any other.
    pub fn urgent_with<'a>(texts: impl IntoIterator<Item = &'a Option<String>>) -> Self {
        let bytes: usize = texts.into_iter().flatten().map(String::len).sum();
        if bytes <= LARGEST_URGENT_TEXT { Self::Urgent } else { Self::Write }
    }
}

/// Held until the work is done, even if the caller has left.
pub(super) struct Ticket(#[expect(dead_code, reason = "held")] Option<OwnedSemaphorePermit>);

impl Ticket {
    /// For the engine's own work, and for the later parts of a request already admitted.
    pub const EXEMPT: Self = Self(None);
}

pub(super) struct Admission {
    ordinary: Arc<Semaphore>,
    urgent: Arc<Semaphore>,
    free_bytes: AtomicU64,
}

impl Admission {
    pub fn new(in_flight: usize) -> Self {
        Self {
            ordinary: Arc::new(Semaphore::new(in_flight.min(Semaphore::MAX_PERMITS))),
            urgent: Arc::new(Semaphore::new(URGENT_IN_FLIGHT)),
            free_bytes: AtomicU64::new(u64::MAX),
        }
    }
}

impl Engine {
    pub(super) async fn admit(&self, lane: Lane) -> Result<Ticket> {
        let admission = &self.core.admission;
        let permits = if lane == Lane::Urgent { &admission.urgent } else { &admission.ordinary };
        if lane == Lane::Write && self.is_disk_full() {
            return Err(Error::DiskFull);
        }
        let has_room = || {
            matches!(lane, Lane::Read | Lane::Urgent)
                || self.core.backlog.bytes() < self.core.options.max_unfolded_bytes
        };
        if has_room()
            && let Ok(permit) = permits.clone().try_acquire_owned()
        {
            return Ok(Ticket(Some(permit)));
        }
        let waiting = async {
            self.core.backlog.until(|_| has_room()).await?;
            permits.clone().acquire_owned().await.map_err(|_| Error::Stopping)
        };
        // Boxed, so that the usual path carries no timer.
        let permit = Box::pin(tokio::time::timeout(PATIENCE, waiting)).await;
        Ok(Ticket(Some(permit.map_err(|_| Error::Overloaded)??)))
    }

    fn is_disk_full(&self) -> bool {
        self.core.admission.free_bytes.load(Ordering::Relaxed) < self.core.options.min_free_bytes
    }

    pub(super) fn measure_disk(&self) {
        let was_full = self.is_disk_full();
        match self.core.disk.free_bytes() {
            Ok(free) => self.core.admission.free_bytes.store(free, Ordering::Relaxed),
            Err(error) => tracing::warn!(%error, "cannot measure the free disk space"),
        }
        match (was_full, self.is_disk_full()) {
            (false, true) => tracing::error!("the disk is nearly full; refusing new work"),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }
}
