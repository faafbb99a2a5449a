//! A store that follows a log which another process writes, and is ready to become an engine.

use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use wal::{Batch, Disk, Log, RemoteWriter, Seq};

use crate::engine::storage::folding::SNAPSHOT_INTERVAL;
use crate::engine::storage::wiping::{
    BYTES_PER_STEP, Folder, WIPE_CHECK_INTERVAL, WipeState, Wiping,
};
use crate::engine::{Engine, Options, Threads};
use crate::store::{self, Durability, Error, Fold, Store};

pub struct Standby {
    disk: Arc<dyn Disk>,
    options: Options,
    fold: Fold,
    /// When it folded the first record that a crash would undo.
    unsynced_since: Option<Instant>,
    wiping: Wiping,
    wipe_at: Instant,
}

impl Standby {
    pub fn open(disk: Arc<dyn Disk>, options: Options) -> Result<Self, Error> {
        let fold = store::open_without_log(&disk, options.store_cache_bytes)?;
        let (wiping, wipe_at) = (Wiping::default(), Instant::now());
        Ok(Self { disk, options, fold, unsynced_since: None, wiping, wipe_at })
    }

    pub fn store(&self) -> &Store {
        self.fold.store()
    }

    pub fn folded(&self) -> Seq {
        self.fold.folded()
    }

    /// Folds the next batches, which no failure of the log may undo. Call it with none too, since
    /// it also syncs and wipes the store when that is due.
    pub fn fold(&mut self, batches: &[Batch]) -> Result<(), Error> {
        let records = batches.iter().flat_map(Batch::records);
        if self.unsynced_since.take_if(|since| since.elapsed() >= SNAPSHOT_INTERVAL).is_some() {
            self.fold.round(records, Durability::Durable)?;
        } else if !batches.is_empty() {
            self.fold.round(records, Durability::Visible)?;
            self.unsynced_since.get_or_insert_with(Instant::now);
        }
        if self.wipe_at <= Instant::now() {
            let (disk, fold, options) = (&self.disk, &self.fold, &self.options);
            let folder = Folder { disk, fold, log: None, options };
            if self.wiping.step(&folder, 4 * BYTES_PER_STEP)? != WipeState::Copying {
                self.wipe_at = Instant::now() + WIPE_CHECK_INTERVAL;
            }
        }
        Ok(())
    }

    /// Replaces the store with the rows of a backup.
    pub fn load(&mut self, backup: impl Read) -> Result<(), Error> {
        self.abandon_wipe();
        store::backup::load(backup, &self.disk)?;
        *self = Self::open(self.disk.clone(), self.options.clone())?;
        Ok(())
    }

    /// Lends the store to an engine that writes the log. Once that has shut down, call
    /// [`Standby::resume`] before anything else.
    pub fn lead(&mut self, log: (Log, RemoteWriter)) -> Result<(Engine, Threads), Error> {
        self.abandon_wipe();
        let fold = Fold::resume(self.store().clone())?;
        Engine::open_remote(self.disk.clone(), fold, log, self.options.clone())
    }

    pub fn resume(&mut self) -> Result<(), Error> {
        self.fold = Fold::resume(self.store().clone())?;
        Ok(())
    }

    fn abandon_wipe(&mut self) {
        self.wiping = Wiping::default();
        self.store().stop_noting_changes();
    }
}
