//! For each project, a number that grows when something of its own is recorded.
//!
//! A writer only leaves its record's number. That would tell how busy other projects are, so
//! whoever watches turns each new one into a mark of the project's own.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use wal::Seq;

use crate::domain::access::{May, Read};
use crate::domain::id::{Id, ProjectId};
use crate::engine::{Engine, Result};

/// By the project's ordinal. Each shelf is twice as long as the one before, so none is ever moved
/// and finding a slot takes no lock.
pub(in crate::engine) struct Marks([OnceLock<Box<[Slot]>>; u64::BITS as usize]);

#[derive(Default)]
struct Slot {
    latest: AtomicU64,
    told: Mutex<Option<Told>>,
}

#[derive(Clone, Copy)]
struct Told {
    mark: u64,
    latest: Seq,
    rests_on: Seq,
}

impl Marks {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| OnceLock::new()))
    }

    /// Call it once the project's record `seq` is appended.
    pub fn note(&self, project: ProjectId, seq: Seq) {
        self.slot(project).latest.store(seq, Relaxed);
    }

    fn slot(&self, project: ProjectId) -> &Slot {
        let place = project.ordinal() as usize + 1;
        let (shelf, length) = (place.ilog2() as usize, 1 << place.ilog2());
        &self.0[shelf].get_or_init(|| (0..length).map(|_| Slot::default()).collect())
            [place - length]
    }
}

impl Engine {
    /// Grows whenever the caller's project records something. A read that follows sees all that
    /// the mark stands for.
    pub async fn change_mark(&self, caller: May<Read>) -> Result<u64> {
        let slot = self.core.marks.slot(caller.project);
        let Told { mark, rests_on, .. } = {
            let (mut told, latest) = (slot.told.lock(), slot.latest.load(Relaxed));
            let stale = told.take_if(|told| told.latest != latest);
            *told.get_or_insert_with(|| Told {
                // Taken from the clock, it goes on growing after a restart.
                mark: self.now().millis().max(stale.map_or(0, |stale| stale.mark + 1)),
                latest,
                // Writers race, so the number left last may not be the highest.
                rests_on: latest.max(self.core.log.appended()),
            })
        };
        self.core.log.wait(rests_on).await?;
        Ok(mark)
    }
}
