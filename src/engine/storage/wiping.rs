//! Deciding when erased bytes are wiped from the data folder, and doing it a step at a time.

use std::sync::Arc;
use std::time::Duration;

use wal::{Disk, Log};

use crate::domain::time::Timestamp;
use crate::engine::{Core, Engine, Options};
use crate::store::{self, Fold, Wipe};

/// A query waits for the fold, and the fold for one step.
pub(in crate::engine) const BYTES_PER_STEP: usize = 512 << 10;
pub(in crate::engine) const WIPE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(in crate::engine) struct Wiping {
    wipe: Option<Wipe>,
    /// When one was last given up.
    failed_at: Option<Timestamp>,
    /// The age of the oldest erased bytes, when it last looked.
    owed_for: Duration,
}

/// What the fold's thread is to do about wiping.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WipeState {
    NothingErased,
    Waiting,
    Copying,
}

/// The data folder that is wiped.
pub(in crate::engine) struct Folder<'a> {
    pub disk: &'a Arc<dyn Disk>,
    pub fold: &'a Fold,
    /// A standby has none.
    pub log: Option<&'a Log>,
    pub options: &'a Options,
}

impl Engine {
    /// When the wipe of what is erased now will have begun.
    pub fn next_wipe_by(&self) -> Timestamp {
        self.now().plus(self.core.options.wipe_after)
    }

    pub(in crate::engine) fn wipe_step(
        &self,
        wiping: &mut Wiping,
        fold: &Fold,
        bytes: usize,
    ) -> Result<WipeState, store::Error> {
        let Core { disk, log, options, metrics, .. } = &*self.core;
        let state = wiping.step(&Folder { disk, fold, log: Some(log), options }, bytes)?;
        metrics.unwiped_seconds.set(wiping.owed_for.as_secs().cast_signed());
        if state == WipeState::Waiting {
            self.measure_disk();
        }
        Ok(state)
    }
}

impl Wiping {
    /// Begins a wipe if one is due, or takes one a step further. A copy that fails is tried again
    /// later, since the store itself is unharmed.
    pub fn step(&mut self, folder: &Folder, bytes: usize) -> Result<WipeState, store::Error> {
        let (store, now) = (folder.fold.store(), (folder.options.clock)());
        if self.wipe.is_none() {
            let unwiped = store.view()?.unwiped()?;
            self.owed_for = unwiped.map_or(Duration::ZERO, |unwiped| now.since(unwiped.since));
            let Some(unwiped) = unwiped else { return Ok(WipeState::NothingErased) };
            // A clock that has been set back must not put it off.
            let is_within = |since: Timestamp, span| since <= now && now.since(since) < span;
            if is_within(unwiped.since, folder.options.wipe_after)
                || self.failed_at.is_some_and(|at| is_within(at, RETRY_AFTER))
            {
                return Ok(WipeState::Waiting);
            }
        }
        let copied = match self.copy_some(folder, bytes) {
            Ok(None) => return Ok(WipeState::Copying),
            Ok(Some(copied)) => Some(copied),
            Err(error) => {
                tracing::error!(%error, "erased bytes are still in the data folder");
                (self.wipe, self.failed_at) = (None, Some(now));
                None
            }
        };
        store.stop_noting_changes();
        if let Some(copied) = copied {
            copied.replace_store(folder.options.store_cache_bytes)?;
            // A segment with later records goes after the next durable round.
            folder.log.map_or(Ok(()), |log| log.release(folder.fold.folded()))?;
            tracing::info!("wiped erased bytes from the data folder");
        }
        Ok(WipeState::Waiting)
    }

    fn copy_some(
        &mut self,
        &Folder { disk, fold, log, options }: &Folder,
        bytes: usize,
    ) -> Result<Option<store::Copied>, store::Error> {
        let needed = if self.wipe.is_none() { fold.store().bytes_in_use(&**disk)? } else { 0 };
        if disk.free_bytes()? < needed.saturating_add(options.min_free_bytes) {
            let why = "a copy of the store would leave less than `min_free_bytes`; free some space";
            return Err(std::io::Error::other(why).into());
        }
        let wipe = match &mut self.wipe {
            Some(wipe) => wipe,
            none => {
                log.into_iter().for_each(Log::end_segment);
                none.insert(Wipe::begin(fold.store(), disk, (options.clock)())?)
            }
        };
        let is_whole = wipe.step(bytes)? && !log.is_some_and(Log::is_ending_segment);
        self.wipe.take_if(|_| is_whole).map(Wipe::finish).transpose()
    }
}
