//! What an engine can be told when it opens.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::domain::execution::Terms;
use crate::domain::id::{Id, ProjectId};
use crate::domain::people::Mapping;
use crate::domain::prices::Prices;
use crate::domain::time::Timestamp;
use crate::domain::zone::Zone;
use crate::engine::Engine;
use crate::memory::{Account, MemoryBudget};

pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// `config.toml` explains each.
#[derive(Clone)]
pub struct Options {
    pub clock: Clock,
    pub timezone: Zone,
    pub terms: Terms,
    pub log: wal::Options,
    pub max_requests_in_flight: usize,
    pub memory: MemoryBudget,
    pub max_unfolded_bytes: usize,
    pub run_memory_bytes: usize,
    pub store_cache_bytes: usize,
    pub unload_after: Duration,
    pub retention: Option<Duration>,
    pub wipe_after: Duration,
    pub min_free_bytes: u64,
    pub prices: Arc<Prices>,
    pub mapping: Mapping,
}

impl Default for Options {
    fn default() -> Self {
        let system_clock =
            || Timestamp::default().plus(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self {
            clock: Arc::new(system_clock),
            timezone: Zone::UTC,
            terms: Terms::default(),
            log: wal::Options::default(),
            max_requests_in_flight: 4096,
            memory: MemoryBudget::default(),
            max_unfolded_bytes: 64 << 20,
            run_memory_bytes: 32 << 20,
            store_cache_bytes: 64 << 20,
            unload_after: Duration::from_secs(60),
            retention: None,
            wipe_after: Duration::from_hours(1),
            min_free_bytes: 512 << 20,
            prices: Arc::default(),
            mapping: Mapping::default(),
        }
        .within_memory()
    }
}

impl Options {
    /// Lowers each cache to its share of the memory budget. At 1 GiB the defaults just fit.
    pub fn within_memory(self) -> Self {
        let limit = self.memory.limit();
        Self {
            max_unfolded_bytes: self.max_unfolded_bytes.min(limit / 16),
            store_cache_bytes: self.store_cache_bytes.min(limit / 16),
            run_memory_bytes: self.run_memory_bytes.min(limit / 32),
            ..self
        }
    }
}

impl Engine {
    pub fn memory(&self) -> &MemoryBudget {
        &self.core.options.memory
    }

    pub fn memory_of(&self, project: ProjectId) -> Account {
        self.memory().account(project.ordinal())
    }
}
