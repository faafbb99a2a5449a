//! The sockets and the memory that calls in flight take, shared fairly among projects and keys.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::domain::id::ProjectId;
use crate::engine::{Capacity, Engine, Error, Party, Share};
use crate::memory::{Charge, Use};

const WAIT_FOR_SOCKET: Duration = Duration::from_millis(250);
/// Calls get this fraction of `max_memory_bytes`, and as much again for keys that hold little.
const MEMORY_PART: usize = 8;
/// For the buffers of a connection to the provider, and the task.
const BYTES_PER_CALL: usize = 32 << 10;
/// How many bytes of large answers are turned into steps at once. Each is copied a few times, and
/// a kill waits for the sync of all that the log has been given.
const SETTLED_AT_ONCE: usize = 2 << 20;
/// A call's charge moves in steps of this size, so that few chunks touch it.
pub(super) const GRAIN: usize = 8 << 10;

/// For all workers.
#[derive(Clone)]
pub(in crate::http) struct Room {
    memory: Arc<Capacity>,
    settling: Arc<Capacity>,
    fair_sockets: Arc<Capacity>,
    /// A `Capacity` lends past its size, and the system does not.
    sockets: Arc<Semaphore>,
}

/// Room for one connection to a provider.
pub(in crate::http) struct Socket {
    _share: Share,
    _permit: OwnedSemaphorePermit,
}

/// What one call holds. The share keeps its key from crowding out others, and the charge counts
/// it with all else that its project holds.
pub(in crate::http) struct Memory {
    share: Share,
    charge: Charge,
    /// What it holds whatever its request's body and its answer.
    fixed_bytes: usize,
    /// For its request and its answer.
    bytes: usize,
    /// For its connections' buffers, as far as they have grown.
    buffer_bytes: usize,
}

impl Room {
    pub fn new(engine: &Engine, sockets: usize) -> Self {
        let sockets = sockets.min(Semaphore::MAX_PERMITS);
        Self {
            memory: Capacity::new(engine.memory().limit() / MEMORY_PART),
            settling: Capacity::new(SETTLED_AT_ONCE),
            fair_sockets: Capacity::new(sockets - sockets / 16),
            sockets: Semaphore::new(sockets).into(),
        }
    }

    pub async fn socket(&self) -> Result<Socket, Error> {
        let full = || Error::OverLimit("max_connections");
        let mut share = self.fair_sockets.empty_share(Party::current());
        if !share.try_grow(1) {
            let waiting = tokio::time::timeout(WAIT_FOR_SOCKET, share.grow(1));
            Box::pin(waiting).await.map_err(|_| full())?;
        }
        let permit = self.sockets.clone().try_acquire_owned().map_err(|_| full())?;
        Ok(Socket { _share: share, _permit: permit })
    }

    /// Room to make a step of an answer of this size.
    pub async fn settling(&self, bytes: usize) -> Share {
        let mut share = self.settling.empty_share(Party::current());
        share.grow(bytes.min(SETTLED_AT_ONCE)).await;
        share
    }

    /// Holds nothing yet. `head_bytes` is the size of the request's path and headers.
    pub fn memory(&self, engine: &Engine, project: ProjectId, head_bytes: usize) -> Memory {
        let share = self.memory.empty_share(Party::current());
        let charge = engine.memory_of(project).empty(Use::Requests);
        // The client's, the one kept for asking again, and the one that is sent.
        Memory {
            share,
            charge,
            fixed_bytes: BYTES_PER_CALL + 3 * head_bytes,
            bytes: 0,
            buffer_bytes: 0,
        }
    }
}

impl Memory {
    /// For a call whose request and answer take `bytes`.
    pub fn fit_to(&mut self, bytes: usize) -> Result<(), Error> {
        self.bytes = bytes;
        self.fit_buffers(self.buffer_bytes)
    }

    /// For a call whose connections are closed, and of which `bytes` are left.
    pub fn keep_only(&mut self, bytes: usize) -> Result<(), Error> {
        self.buffer_bytes = 0;
        self.fit_to(bytes)
    }

    /// For a call whose connections' buffers have grown by `bytes`.
    pub fn fit_buffers(&mut self, bytes: usize) -> Result<(), Error> {
        self.buffer_bytes = bytes;
        let (wanted, held) = (self.fixed_bytes + self.bytes + bytes, self.charge.bytes());
        if wanted.abs_diff(held) <= GRAIN {
            return Ok(());
        } else if wanted > held && !self.share.try_grow(wanted - held) {
            let why = "this key's calls through the gateway hold all the memory that they may";
            let refusal = self.charge.account().refuse().because(why, "retry, make fewer at once");
            return Err(refusal.into());
        }
        let resized = self.charge.resize(wanted);
        self.share.shrink_to(self.charge.bytes());
        Ok(resized?)
    }
}
