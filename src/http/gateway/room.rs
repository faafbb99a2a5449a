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
/// A call's charge moves in steps of this size, so that few chunks touch it.
pub(super) const GRAIN: usize = 8 << 10;

/// For all workers.
#[derive(Clone)]
pub(in crate::http) struct Room {
    memory: Arc<Capacity>,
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
}

impl Room {
    pub fn new(engine: &Engine, sockets: usize) -> Self {
        let sockets = sockets.min(Semaphore::MAX_PERMITS);
        Self {
            memory: Capacity::new(engine.memory().limit() / MEMORY_PART),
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

    /// Holds nothing yet. `head_bytes` is the size of the request's path and headers.
    pub fn memory(&self, engine: &Engine, project: ProjectId, head_bytes: usize) -> Memory {
        let share = self.memory.empty_share(Party::current());
        let charge = engine.memory_of(project).empty(Use::Requests);
        // The client's, the one kept for asking again, and the one that is sent.
        Memory { share, charge, fixed_bytes: BYTES_PER_CALL + 3 * head_bytes }
    }
}

impl Memory {
    /// For a call whose request and answer take `bytes`.
    pub fn fit_to(&mut self, bytes: usize) -> Result<(), Error> {
        let (wanted, held) = (self.fixed_bytes + bytes, self.charge.bytes());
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
