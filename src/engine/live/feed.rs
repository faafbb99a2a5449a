//! The live feed. Actors push to each reader's own queue, so a reader can never slow a run.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytestring::ByteString;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use wal::Seq;

use super::deltas::Deltas;
use super::export::ExportQueue;
use crate::domain::access::{Caller, May, Read};
use crate::domain::approval::Approval;
use crate::domain::id::{AgentId, RunId};
use crate::domain::run::{LabelledRun, Run};
use crate::domain::step::Step;
use crate::domain::time::Timestamp;
use crate::engine::Engine;

/// A reader this far behind is closed.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// Readers of different agents share no notices. Past this sum, each may be only a little behind.
const CROWDED_BYTES: usize = 4 * MAX_QUEUED_BYTES;
const MAX_QUEUED_WHEN_CROWDED: usize = 256 << 10;

pub struct Notice {
    pub run: RunId,
    pub agent: AgentId,
    pub at: Timestamp,
    pub happening: Arc<Happening>,
    /// Where the first reader leaves its encoding for the others.
    pub encoded: OnceLock<ByteString>,
    seq: Seq,
    weight: usize,
    counted_in: Arc<AtomicUsize>,
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.counted_in.fetch_sub(self.weight, Relaxed);
    }
}

pub enum Happening {
    RunStarted(LabelledRun),
    RunStopped(LabelledRun),
    RunResumed(LabelledRun),
    Step {
        index: u64,
        step: Arc<Step>,
    },
    ApprovalRequested(Arc<Approval>),
    /// Signed or edited, and still pending.
    ApprovalUpdated(Arc<Approval>),
    ApprovalResolved(Arc<Approval>),
}

impl Happening {
    pub(in crate::engine) fn weight(&self) -> usize {
        let held = match self {
            Self::RunStarted(run) | Self::RunStopped(run) | Self::RunResumed(run) => {
                run.labels.weight()
            }
            Self::Step { step, .. } => step.weight(),
            Self::ApprovalRequested(approval)
            | Self::ApprovalUpdated(approval)
            | Self::ApprovalResolved(approval) => approval.weight(),
        };
        size_of::<Notice>() + held
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Closed {
    #[error("this reader fell behind; reconnect, and read what it missed from the API")]
    FellBehind,
    #[error("this key has been deleted")]
    KeyRevoked,
    #[error("this key has expired")]
    KeyExpired,
    #[error("the server is shutting down")]
    ShuttingDown,
}

#[derive(Default)]
pub(in crate::engine) struct Feed {
    readers: RwLock<Vec<Arc<Reader>>>,
    /// The weight of all notices that some reader still has.
    bytes: Arc<AtomicUsize>,
    pub deltas: Deltas,
    pub export: ExportQueue,
}

struct Reader {
    caller: Caller,
    agent: Option<AgentId>,
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    notices: VecDeque<Arc<Notice>>,
    bytes: usize,
    closed: Option<Closed>,
}

impl Queue {
    fn close(&mut self, why: Closed) {
        *self = Self { closed: self.closed.or(Some(why)), ..Self::default() };
    }
}

impl Feed {
    /// Tells of something that record `seq` did to `run`. It is built only if someone listens.
    pub fn publish(&self, run: &Run, seq: Seq, at: Timestamp, happening: impl Fn() -> Happening) {
        let happening = LazyCell::new(|| Arc::new(happening()));
        self.export.offer(run, seq, at, || Arc::clone(&happening));
        let readers = self.readers.read();
        let interested = readers.iter().filter(|reader| {
            reader.caller.reaches_run(run) && reader.agent.is_none_or(|id| id == run.agent)
        });
        let mut shared = None;
        for reader in interested {
            let notice: &Arc<_> = shared.get_or_insert_with(|| {
                let (happening, encoded) = (Arc::clone(&happening), OnceLock::new());
                let weight = happening.weight();
                self.bytes.fetch_add(weight, Relaxed);
                Arc::new(Notice {
                    run: run.id,
                    agent: run.agent,
                    at,
                    happening,
                    encoded,
                    seq,
                    weight,
                    counted_in: self.bytes.clone(),
                })
            });
            let mut queue = reader.queue.lock();
            let is_crowded = self.bytes.load(Relaxed) > CROWDED_BYTES;
            if queue.bytes > if is_crowded { MAX_QUEUED_WHEN_CROWDED } else { MAX_QUEUED_BYTES } {
                queue.close(Closed::FellBehind);
            } else if queue.closed.is_none() {
                queue.bytes += notice.weight;
                queue.notices.push_back(notice.clone());
            }
            reader.changed.notify_one();
        }
    }

    pub fn close(&self, why: Closed, whose: impl Fn(&Caller) -> bool) {
        self.deltas.close(&whose);
        for reader in self.readers.read().iter().filter(|reader| whose(&reader.caller)) {
            reader.queue.lock().close(why);
            reader.changed.notify_one();
        }
    }
}

/// Everything that happens from now on, until it says why it closed.
pub struct Subscription {
    engine: Engine,
    reader: Arc<Reader>,
}

impl Engine {
    pub fn subscribe(&self, caller: May<Read>, agent: Option<AgentId>) -> Subscription {
        let (queue, changed) = Default::default();
        let reader = Arc::new(Reader { caller: *caller, agent, queue, changed });
        self.core.feed.readers.write().push(reader.clone());
        // Either may have happened just before the reader was there to be told.
        if self.core.directory.is_revoked(caller.key) {
            reader.queue.lock().close(Closed::KeyRevoked);
        } else if !self.is_ready() {
            reader.queue.lock().close(Closed::ShuttingDown);
        }
        Subscription { engine: self.clone(), reader }
    }
}

impl Subscription {
    /// The next notice, once it is durable. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Arc<Notice>, Closed> {
        let next = self.engine.unless_expired(&self.reader.caller, self.next_durable());
        next.await.unwrap_or(Err(Closed::KeyExpired))
    }

    async fn next_durable(&self) -> Result<Arc<Notice>, Closed> {
        let log = &self.engine.core.log;
        loop {
            let unsynced = {
                let mut queue = self.reader.queue.lock();
                if let Some(why) = queue.closed {
                    return Err(why);
                }
                if let Some(notice) = queue.notices.pop_front_if(|n| n.seq <= log.synced()) {
                    queue.bytes -= notice.weight;
                    return Ok(notice);
                }
                queue.notices.front().map(|notice| notice.seq)
            };
            match unsynced {
                Some(seq) => log.wait(seq).await.map_err(|_| Closed::ShuttingDown)?,
                None => self.reader.changed.notified().await,
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.engine.core.feed.readers.write().retain(|reader| !Arc::ptr_eq(reader, &self.reader));
    }
}
