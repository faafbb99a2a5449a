//! What happens in every project, kept briefly for the one who exports traces.
//!
//! It never slows a run: what does not fit, or comes while the export rests, is left out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use wal::Seq;

use crate::domain::run::Run;
use crate::domain::time::Timestamp;
use crate::engine::{Engine, Happening, Result};

const MAX_QUEUED_BYTES: usize = 16 << 20;

pub struct Exported {
    pub run: Run,
    pub at: Timestamp,
    pub happening: Arc<Happening>,
}

#[derive(Default)]
pub(in crate::engine) struct ExportQueue {
    is_open: AtomicBool,
    queued: Mutex<Queued>,
}

#[derive(Default)]
struct Queued {
    items: Vec<Exported>,
    bytes: usize,
    seq: Seq,
}

impl ExportQueue {
    pub fn offer(
        &self,
        run: &Run,
        seq: Seq,
        at: Timestamp,
        build: impl FnOnce() -> Arc<Happening>,
    ) {
        if !self.is_open.load(Relaxed) || self.queued.lock().bytes >= MAX_QUEUED_BYTES {
            return;
        }
        let item = Exported { run: run.clone(), at, happening: build() };
        let mut queued = self.queued.lock();
        queued.bytes += size_of::<Exported>() + item.happening.weight();
        queued.seq = queued.seq.max(seq);
        queued.items.push(item);
    }
}

impl Engine {
    /// Nothing is kept for export until this is turned on.
    pub fn keep_for_export(&self, is_on: bool) {
        self.core.feed.export.is_open.store(is_on, Relaxed);
    }

    /// All that has been kept since the last call, once it is durable.
    pub async fn take_for_export(&self) -> Result<Vec<Exported>> {
        let Queued { items, seq, .. } = std::mem::take(&mut *self.core.feed.export.queued.lock());
        self.core.log.wait(seq).await?;
        Ok(items)
    }
}
