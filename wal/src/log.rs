//! The handle that appenders share, and the queue between them and the writer.

use crate::error::{Context, FOLDER};
use crate::spare::Spare;
use crate::watermark::Watermark;
use crate::{Batch, Disk, Error, Failed, Lease, Options, Seq, segment};
use parking_lot::{Condvar, Mutex};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A new batch gets room for as much as the last one held, up to this.
const MAX_RESERVED_BYTES: usize = 64 << 10;

thread_local! {
    /// Within [`Log::gathering`], whether this thread has opened a batch.
    static OWES_WAKE: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Appends records and waits for them. Clones share one log.
#[derive(Clone, Debug)]
pub struct Log(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub disk: Arc<dyn Disk>,
    pub synced: Watermark,
    /// For a log that others share.
    lease: Option<Arc<Lease>>,
    pub spare: Spare,
    /// Oldest first.
    pub sealed: Mutex<Vec<Sealed>>,
    /// Keeps deletions in order without making the writer wait for them.
    releasing: Mutex<()>,
    queue: Mutex<Queue>,
    queue_changed: Condvar,
    /// Written only under the queue's lock.
    appended: AtomicU64,
}

/// A segment that will get no more records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sealed {
    pub number: u64,
    pub last: Seq,
}

#[derive(Debug)]
struct Queue {
    batch: Option<Batch>,
    reserve: usize,
    state: State,
    /// Whether the writer is to begin a new segment, even with no batch.
    ends_segment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Open,
    Closed,
    Failed,
}

impl Log {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        options: &Options,
        last: Seq,
        sealed: Vec<Sealed>,
        lease: Option<Arc<Lease>>,
    ) -> Self {
        Self(Arc::new(Shared {
            spare: Spare::new(disk.clone(), options),
            disk,
            synced: Watermark::new(last),
            lease,
            sealed: Mutex::new(sealed),
            releasing: Mutex::new(()),
            queue: Mutex::new(Queue {
                batch: None,
                reserve: 0,
                state: State::Open,
                ends_segment: false,
            }),
            queue_changed: Condvar::new(),
            appended: AtomicU64::new(last),
        }))
    }

    /// Queues a record without waiting for the disk. If the log has closed or failed, the record
    /// is dropped, and [`Log::wait`] says so.
    pub fn append(&self, record: &[u8]) -> Seq {
        let mut queue = self.0.queue.lock();
        let seq = self.0.appended.load(Ordering::Relaxed) + 1;
        self.0.appended.store(seq, Ordering::Release);
        let (opens_batch, reserve) = (queue.batch.is_none(), queue.reserve);
        if queue.state == State::Open {
            queue.batch.get_or_insert_with(|| Batch::new(seq, reserve)).push(record);
        }
        drop(queue);
        match OWES_WAKE.get() {
            Some(owes) => OWES_WAKE.set(Some(owes || opens_batch)),
            None if opens_batch => _ = self.0.queue_changed.notify_one(),
            None => {}
        }
        seq
    }

    /// Wakes the writer only after `work`, so that the records it appends share a sync. It must
    /// not block, nor append to another log.
    pub fn gathering<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Gathering<'a>(&'a Log, Option<bool>);
        impl Drop for Gathering<'_> {
            fn drop(&mut self) {
                if OWES_WAKE.replace(self.1) == Some(true) {
                    self.0.0.queue_changed.notify_one();
                }
            }
        }
        let _wakes = Gathering(self, OWES_WAKE.replace(Some(false)));
        work()
    }

    #[inline]
    pub fn appended(&self) -> Seq {
        self.0.appended.load(Ordering::Acquire)
    }

    #[inline]
    pub fn synced(&self) -> Seq {
        self.0.synced.get()
    }

    /// Resolves once records `1..=seq` are durable, or the log has stopped short of that.
    ///
    /// It also fails once the lease has passed, since another writer may have appended by then.
    pub async fn wait(&self, seq: Seq) -> Result<(), Failed> {
        self.0.synced.reached(seq).await?;
        if self.0.lease.as_ref().is_none_or(|lease| lease.is_held()) { Ok(()) } else { Err(Failed) }
    }

    /// Takes no more records. The writer syncs those that are queued, vouches and returns.
    pub fn close(&self) {
        let mut queue = self.0.queue.lock();
        if queue.state == State::Open {
            queue.state = State::Closed;
        }
        self.0.queue_changed.notify_one();
    }

    /// Drops what is queued and fails its waiters. The writer returns [`Error::Stopped`].
    pub fn fail(&self) {
        *self.0.queue.lock() =
            Queue { batch: None, reserve: 0, state: State::Failed, ends_segment: false };
        self.0.queue_changed.notify_one();
        self.0.synced.stop();
    }

    /// Has the writer seal the segment in use, so that [`Log::release`] can delete all that is synced.
    pub fn end_segment(&self) {
        self.0.queue.lock().ends_segment = true;
        self.0.queue_changed.notify_one();
    }

    /// Whether the writer has yet to do that. A log that has failed never will.
    pub fn is_ending_segment(&self) -> bool {
        let queue = self.0.queue.lock();
        queue.ends_segment || queue.state == State::Failed
    }

    pub(crate) fn segment_ended(&self) {
        self.0.queue.lock().ends_segment = false;
    }

    /// Deletes the segments that hold nothing after `folded`, which must be durable in the store.
    pub fn release(&self, folded: Seq) -> Result<(), Error> {
        assert!(folded <= self.synced(), "the store cannot hold a record that is not synced");
        let _in_order = self.0.releasing.lock();
        let oldest = || self.0.sealed.lock().first().copied();
        while let Some(oldest) = oldest().filter(|oldest| oldest.last <= folded) {
            let name = segment::name(oldest.number);
            match self.0.disk.remove(&name) {
                // An earlier call removed it, and then failed to sync.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                removed => removed.context("remove", &name)?,
            }
            // One sync each, or a crash could keep an older segment and leave a gap after it.
            self.0.disk.sync_folder().context("sync", FOLDER)?;
            self.0.sealed.lock().remove(0);
        }
        Ok(())
    }

    /// Zero-fills a little of the next segment, and says whether there was anything to do.
    /// An error costs only speed: the log carries on without a spare.
    pub fn prepare(&self) -> Result<bool, Error> {
        if self.state() == State::Open { self.0.spare.fill() } else { Ok(false) }
    }

    pub(crate) fn state(&self) -> State {
        self.0.queue.lock().state
    }

    /// Empties the queue. Unless the state is `Open`, nothing will ever follow.
    pub(crate) fn take(&self) -> (Option<Batch>, State) {
        let mut queue = self.0.queue.lock();
        let batch = queue.batch.take();
        if let Some(batch) = &batch {
            queue.reserve = batch.frame.len().min(MAX_RESERVED_BYTES);
        }
        (batch, queue.state)
    }

    /// Blocks until the writer has something to do, or returns false after `patience`.
    pub(crate) fn wait_for_work(&self, patience: Option<Duration>) -> bool {
        let idle = |queue: &mut Queue| {
            queue.batch.is_none() && queue.state == State::Open && !queue.ends_segment
        };
        let mut queue = self.0.queue.lock();
        match patience {
            Some(patience) => _ = self.0.queue_changed.wait_while_for(&mut queue, idle, patience),
            None => self.0.queue_changed.wait_while(&mut queue, idle),
        }
        !idle(&mut queue)
    }
}
