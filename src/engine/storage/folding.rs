//! Feeding synced records to the fold, and deciding when it runs.
//!
//! A round is cheaper per record the longer it waits, so it waits a second unless a query needs
//! it or the backlog grows large.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use wal::{Batch, Seq};

use crate::engine::{Engine, Error, Result};
use crate::store::{self, Durability, Fold};

pub(in crate::engine) const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(1);

/// The records that the log has and the store lacks.
pub(in crate::engine) struct Backlog {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// Appended and not yet folded.
    bytes: AtomicUsize,
    folded: AtomicU64,
    /// Unlike a watch channel, it wakes its waiters in a set order, so a simulation can be replayed.
    round_ended: Notify,
    has_failed: AtomicBool,
    snapshot_bytes: usize,
}

#[derive(Default)]
struct Queue {
    batches: Vec<Batch>,
    /// Since the last durable round: when the first record came, and the bytes of them all.
    unsnapshotted: Option<(Instant, usize)>,
    /// A query waits for this record.
    wanted: Seq,
    closed: bool,
}

/// What the fold is to do next.
pub(in crate::engine) enum Next {
    Round(Durability),
    Idle,
    /// The log has closed, and all of it is snapshotted.
    Closed,
}

impl Backlog {
    pub fn new(folded: Seq, max_bytes: usize) -> Self {
        Self {
            queue: Mutex::default(),
            changed: Condvar::new(),
            bytes: AtomicUsize::new(0),
            folded: AtomicU64::new(folded),
            round_ended: Notify::new(),
            has_failed: AtomicBool::new(false),
            // One round in progress and the next one waiting must leave writers room.
            snapshot_bytes: max_bytes / 3,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }

    /// The latest record that a new view of the store is sure to hold.
    pub fn folded(&self) -> Seq {
        self.folded.load(Ordering::Acquire)
    }

    pub fn expect(&self, record_bytes: usize) {
        self.bytes.fetch_add(record_bytes, Ordering::Relaxed);
    }

    pub fn push(&self, batch: Batch) {
        let mut queue = self.queue.lock();
        let first = queue.unsnapshotted.is_none();
        let (_, bytes) = queue.unsnapshotted.get_or_insert_with(|| (Instant::now(), 0));
        *bytes += batch.payload_bytes();
        let large = *bytes >= self.snapshot_bytes;
        queue.batches.push(batch);
        if first || large || queue.wanted > self.folded() {
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        self.queue.lock().closed = true;
        self.changed.notify_one();
    }

    pub fn fail(&self) {
        self.has_failed.store(true, Ordering::Release);
        self.round_ended.notify_waiters();
    }

    /// Checks `ready` now and after every round.
    pub async fn until(&self, ready: impl Fn(&Self) -> bool) -> Result<()> {
        loop {
            // It hears of every round that ends from here on, polled or not.
            let round_ended = self.round_ended.notified();
            if self.has_failed.load(Ordering::Acquire) {
                return Err(Error::Stopping);
            }
            if ready(self) {
                return Ok(());
            }
            round_ended.await;
        }
    }

    /// Blocks until a round is due, or else until `idle_at`.
    /// Rounds for a query's sake wait until `rested`, so that queries cannot hog the fold.
    pub fn next_round(&self, rested: Instant, idle_at: Option<Instant>) -> Next {
        let mut queue = self.queue.lock();
        loop {
            let Some((since, bytes)) = queue.unsnapshotted else {
                if queue.closed {
                    return Next::Closed;
                }
                match idle_at {
                    Some(at) if at <= Instant::now() => return Next::Idle,
                    Some(at) => _ = self.changed.wait_until(&mut queue, at),
                    None => self.changed.wait(&mut queue),
                }
                continue;
            };
            let (now, snapshot_at) = (Instant::now(), since + SNAPSHOT_INTERVAL);
            if queue.closed || bytes >= self.snapshot_bytes || now >= snapshot_at {
                return Next::Round(Durability::Durable);
            }
            let wanted = queue.wanted > self.folded() && !queue.batches.is_empty();
            if wanted && now >= rested {
                return Next::Round(Durability::Visible);
            }
            if idle_at.is_some_and(|at| at <= now) {
                return Next::Idle;
            }
            let wake_at = if wanted { rested.min(snapshot_at) } else { snapshot_at };
            self.changed.wait_until(&mut queue, idle_at.map_or(wake_at, |at| at.min(wake_at)));
        }
    }

    fn take(&self, durability: Durability) -> Vec<Batch> {
        let mut queue = self.queue.lock();
        queue.unsnapshotted.take_if(|_| durability == Durability::Durable);
        std::mem::take(&mut queue.batches)
    }
}

impl Engine {
    /// Waits until the store holds every write that has been acknowledged.
    pub(in crate::engine) async fn catch_up(&self) -> Result<()> {
        let (backlog, target) = (&self.core.backlog, self.core.log.synced());
        if backlog.folded() >= target {
            return Ok(());
        }
        {
            let mut queue = backlog.queue.lock();
            queue.wanted = queue.wanted.max(target);
        }
        backlog.changed.notify_one();
        backlog.until(|backlog| backlog.folded() >= target).await
    }

    /// Resolves once the fold, at its own pace, has caught up with what is acknowledged now.
    pub async fn until_folded(&self) -> Result<()> {
        let target = self.core.log.synced();
        self.core.backlog.until(|backlog| backlog.folded() >= target).await
    }

    pub(in crate::engine) fn on_synced(&self, batch: Batch) {
        self.core.metrics.synced(&batch);
        self.core.backlog.push(batch);
    }

    pub(in crate::engine) fn fold_round(
        &self,
        fold: &mut Fold,
        durability: Durability,
    ) -> Result<(), store::Error> {
        let backlog = &self.core.backlog;
        let batches = backlog.take(durability);
        fold.round(batches.iter().flat_map(Batch::records), durability)?;
        backlog.folded.store(fold.folded(), Ordering::Release);
        let bytes = batches.iter().map(Batch::payload_bytes).sum();
        let expected = backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
        assert!(bytes <= expected, "a record was appended without being counted in the backlog");
        backlog.round_ended.notify_waiters();
        if durability == Durability::Durable {
            self.core.log.release(fold.folded())?;
            self.measure_disk();
        }
        Ok(())
    }
}
