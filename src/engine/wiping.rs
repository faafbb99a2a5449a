//! Deciding when erased bytes are wiped from the data folder, and doing it a step at a time.

use std::time::Duration;

use super::Engine;
use crate::domain::time::Timestamp;
use crate::store::{self, Fold, Wipe};

/// A query waits for the fold, and the fold for one step.
pub(super) const BYTES_PER_STEP: usize = 512 << 10;
const RETRY_AFTER: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Wiping {
    wipe: Option<Wipe>,
    /// When one was last given up.
    failed_at: Option<Timestamp>,
}

/// What the fold's thread is to do about wiping.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WipeState {
    NothingErased,
    Waiting,
    Copying,
}

impl Engine {
    /// When the wipe of what is erased now will have begun.
    pub fn next_wipe_by(&self) -> Timestamp {
        self.now().plus(self.core.options.wipe_after)
    }

    /// Begins a wipe if one is due, or takes one a step further. A copy that fails is tried again
    /// later, since the store itself is unharmed.
    pub(super) fn wipe_step(
        &self,
        wiping: &mut Wiping,
        fold: &Fold,
        bytes: usize,
    ) -> Result<WipeState, store::Error> {
        let (core, now) = (&self.core, self.now());
        if wiping.wipe.is_none() {
            let Some(unwiped) = core.store.view()?.unwiped()? else {
                core.metrics.unwiped_seconds.set(0);
                return Ok(WipeState::NothingErased);
            };
            core.metrics.unwiped_seconds.set(now.since(unwiped.since).as_secs().cast_signed());
            // A clock that has been set back must not put it off.
            let is_within = |since: Timestamp, span| since <= now && now.since(since) < span;
            if is_within(unwiped.since, core.options.wipe_after)
                || wiping.failed_at.is_some_and(|at| is_within(at, RETRY_AFTER))
            {
                return Ok(WipeState::Waiting);
            }
        }
        let copied = match self.copy_some(&mut wiping.wipe, bytes) {
            Ok(None) => return Ok(WipeState::Copying),
            Ok(Some(copied)) => Some(copied),
            Err(error) => {
                tracing::error!(%error, "erased bytes are still in the data folder");
                *wiping = Wiping { wipe: None, failed_at: Some(now) };
                None
            }
        };
        core.store.stop_noting_changes();
        if let Some(copied) = copied {
            copied.replace_store(core.options.store_cache_bytes)?;
            // A segment with later records goes after the next durable round.
            core.log.release(fold.folded())?;
            tracing::info!("wiped erased bytes from the data folder");
        }
        self.measure_disk();
        Ok(WipeState::Waiting)
    }

    fn copy_some(
        &self,
        slot: &mut Option<Wipe>,
        bytes: usize,
    ) -> Result<Option<store::Copied>, store::Error> {
        let core = &self.core;
        let needed = if slot.is_none() { core.store.bytes_in_use(&*core.disk)? } else { 0 };
        if core.disk.free_bytes()? < needed.saturating_add(core.options.min_free_bytes) {
            let why = "a copy of the store would leave less than `min_free_bytes`; free some space";
            return Err(std::io::Error::other(why).into());
        }
        let wipe = match slot {
            Some(wipe) => wipe,
            None => {
                core.log.end_segment();
                slot.insert(Wipe::begin(&core.store, &core.disk, self.now())?)
            }
        };
        let is_whole = wipe.step(bytes)? && !core.log.is_ending_segment();
        slot.take_if(|_| is_whole).map(Wipe::finish).transpose()
    }
}
