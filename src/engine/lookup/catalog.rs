//! What an extraction looks up: compiled schemas and webhooks, kept in a bounded cache.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use parking_lot::RwLock;
use serde::Serialize;
use wal::Seq;

use crate::domain::extraction::{CompiledSchema, ExtractionChange, Webhook};
use crate::domain::id::ProjectId;
use crate::domain::record::{Change, Idempotency};
use crate::engine::project::ProjectActor;
use crate::engine::{Engine, Result};
use crate::store::{self, View};

const CACHE_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(in crate::engine) struct Catalog {
    /// By the id or slug that was asked for.
    pub schemas: Cache<String, Arc<CompiledSchema>>,
    pub webhooks: Cache<(), Arc<[Webhook]>>,
    /// The latest record that a read must see, though no one may have waited for it yet.
    changed_in: AtomicU64,
}

pub(in crate::engine) struct Cache<Name, Value>(RwLock<Entries<Name, Value>>);

struct Entries<Name, Value> {
    values: HashMap<(ProjectId, Name), (Value, usize)>,
    bytes: usize,
    changes: u64,
}

impl<Name, Value> Default for Cache<Name, Value> {
    fn default() -> Self {
        Self(RwLock::new(Entries { values: HashMap::default(), bytes: 0, changes: 0 }))
    }
}

impl<Name: Eq + Hash, Value: Clone> Cache<Name, Value> {
    /// `loading` gives the value and its weight.
    pub async fn get_or_load(
        &self,
        key: (ProjectId, Name),
        loading: impl Future<Output = Result<(Value, usize)>>,
    ) -> Result<Value> {
        let changes = {
            let entries = self.0.read();
            if let Some((value, _)) = entries.values.get(&key) {
                return Ok(value.clone());
            }
            entries.changes
        };
        let (value, weight) = Box::pin(loading).await?;
        let mut entries = self.0.write();
        // What was loaded may be older than a change made meanwhile.
        if entries.changes == changes && !entries.values.contains_key(&key) {
            if entries.bytes + weight > CACHE_BYTES {
                (entries.values, entries.bytes) = Default::default();
            }
            entries.bytes += weight;
            entries.values.insert(key, (value.clone(), weight));
        }
        Ok(value)
    }

    pub fn forget(&self, project: ProjectId) {
        let mut entries = self.0.write();
        entries.values.retain(|(owner, _), _| *owner != project);
        entries.bytes = entries.values.values().map(|(_, weight)| weight).sum();
        entries.changes += 1;
    }
}

impl Catalog {
    pub fn note(&self, record: Seq) {
        self.changed_in.fetch_max(record, Ordering::AcqRel);
    }
}

impl ProjectActor {
    /// Saves a change to the project's schemas or webhooks.
    pub fn change_catalog(
        &mut self,
        engine: &Engine,
        project: ProjectId,
        change: ExtractionChange,
        idempotency: Option<Idempotency>,
        answer: &impl Serialize,
    ) {
        self.journal.commit(
            engine,
            project,
            engine.now(),
            Change::Extraction(change),
            idempotency,
            answer,
        );
        let catalog = &engine.core.catalog;
        catalog.note(self.journal.last);
        catalog.schemas.forget(project);
        catalog.webhooks.forget(project);
    }
}

impl Engine {
    /// A query that also sees the catalog's changes that are still on their way to the disk.
    pub(in crate::engine) async fn query_catalog<T: Send + 'static>(
        &self,
        query: impl FnOnce(&View) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T> {
        self.catalog_is_synced().await?;
        self.query(query).await
    }

    pub(in crate::engine) async fn catalog_is_synced(&self) -> Result<()> {
        Ok(self.core.log.wait(self.core.catalog.changed_in.load(Ordering::Acquire)).await?)
    }
}
