//! Copying the store's rows into a new file, so that erased bytes go with the old one.
//!
//! Nothing less is sure: a deleted row stays in freed pages, in the slack of live ones, and as a
//! key in branches. The copy is made in steps between the fold's rounds. Each step first copies
//! again the rows behind it that those rounds have changed.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use redb::ReadableTable;
use serde::{Deserialize, Serialize};
use wal::{Disk, Seq};

use super::open::UNFINISHED_FILE;
use super::tables::{ALL, Key, POSITION, Rows, View, Writer};
use super::{Durability, Error, FILE, Store};
use crate::domain::time::Timestamp;

const CACHE_BYTES: usize = 4 << 20;
/// Until a durable commit, the database keeps a note in memory of each page.
const BYTES_PER_DURABLE_COMMIT: usize = 64 << 20;
/// A small row takes as long to copy as this many bytes of a large one.
const LEAST_ROW_BYTES: usize = 256;

/// Something has been erased, and its bytes may still be in the folder.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unwiped {
    pub since: Timestamp,
    /// The latest record that erased anything.
    pub(super) latest: Seq,
}

/// A table's number and a key.
type Place = (u8, Vec<u8>);

/// What the fold has written since the copy's last step.
#[derive(Default)]
pub(super) struct Changes {
    rows: BTreeSet<Place>,
    bytes: usize,
}

impl Changes {
    pub fn note(&mut self, table: u8, key: &[u8], row_bytes: usize) {
        self.rows.insert((table, key.into()));
        self.bytes += row_bytes.max(LEAST_ROW_BYTES);
    }
}

/// A copy in progress. Dropping it removes its file.
pub struct Wipe {
    from: Store,
    to: Store,
    draft: Draft,
    /// The last record that the store held when it began, and the time then.
    began: (Seq, Timestamp),
    /// The rows before this have been copied.
    next: Place,
    unsynced_bytes: usize,
}

struct Draft {
    disk: Arc<dyn Disk>,
    file: Arc<dyn wal::File>,
    is_kept: bool,
}

impl Drop for Draft {
    fn drop(&mut self) {
        if !self.is_kept {
            // Should this fail, the next wipe or the next start replaces the file.
            let _ = self.disk.remove(UNFINISHED_FILE);
        }
    }
}

/// A whole and durable copy, which the next round must not come before.
pub struct Copied {
    from: Store,
    draft: Draft,
}

impl Store {
    /// About the most that a copy needs.
    pub fn bytes_in_use(&self, disk: &dyn Disk) -> Result<u64, Error> {
        Ok(disk.open(FILE)?.size()?.saturating_sub(self.reusable_bytes()))
    }
}

impl View {
    pub fn unwiped(&self) -> Result<Option<Unwiped>, Error> {
        Ok(self.require(POSITION, &Key::EMPTY)?.unwiped)
    }

    /// A copy of the log or the store from before this record may hold erased bytes.
    pub fn last_erasure(&self) -> Result<Seq, Error> {
        Ok(self.require(POSITION, &Key::EMPTY)?.last_erasure)
    }
}

impl Wipe {
    /// It and its steps belong on the fold's thread.
    pub fn begin(from: &Store, disk: &Arc<dyn Disk>, now: Timestamp) -> Result<Self, Error> {
        let began = (from.view()?.folded()?, now);
        let draft =
            Draft { disk: disk.clone(), file: disk.create(UNFINISHED_FILE)?, is_kept: false };
        let to = Store::open(draft.file.clone(), CACHE_BYTES)?;
        *from.changes.lock() = Some(Changes::default());
        Ok(Self { from: from.clone(), to, draft, began, next: Place::default(), unsynced_bytes: 0 })
    }

    /// Copies about `bytes`, and more if the store has grown, so that it catches up with any load.
    /// Gives whether the copy now equals the store.
    pub fn step(&mut self, bytes: usize) -> Result<bool, Error> {
        let changes = self.from.changes.lock().replace(Changes::default()).unwrap_or_default();
        let (view, bytes) = (self.from.view()?, bytes + 2 * changes.bytes);
        self.unsynced_bytes += bytes;
        let is_due = self.unsynced_bytes >= BYTES_PER_DURABLE_COMMIT;
        self.unsynced_bytes *= usize::from(!is_due);
        let durability = if is_due { Durability::Durable } else { Durability::Visible };
        self.next = self.to.write(durability, |mut writer| {
            for (table, key) in changes.rows.range(..&self.next) {
                let row = view.table(*table)?.get(key.as_slice())?;
                writer.set_raw(*table, key, row.as_ref().map(|row| row.value()))?;
            }
            copy_from(&self.next, bytes, &view, &mut writer)
        })?;
        Ok(usize::from(self.next.0) == ALL.len())
    }

    /// Call it straight after a step that gave `true`.
    pub fn finish(self) -> Result<Copied, Error> {
        let Self { from, to, draft, began: (seq, at), .. } = self;
        to.write(Durability::Durable, |mut writer| {
            let mut position = writer.require(POSITION, &Key::EMPTY)?;
            // What was erased meanwhile may have been copied first.
            let later = position.unwiped.filter(|own| own.latest > seq);
            position.unwiped = later.map(|own| Unwiped { since: at, ..own });
            writer.put(POSITION, &Key::EMPTY, &position)
        })?;
        drop(to);
        draft.file.sync()?;
        Ok(Copied { from, draft })
    }
}

impl Copied {
    /// Makes the copy the store. Views that are open keep the old file, which has no name.
    /// After an error it is not known which of the two a crash would leave, so the fold must stop.
    pub fn replace_store(mut self, cache_bytes: usize) -> Result<(), Error> {
        let Draft { disk, file, is_kept } = &mut self.draft;
        disk.rename(UNFINISHED_FILE, FILE)?;
        *is_kept = true;
        disk.sync_folder()?;
        let new = Store::open(file.clone(), cache_bytes)?;
        self.from.database.store(new.database.load_full());
        self.from.reusable.store(0, std::sync::atomic::Ordering::Relaxed);
        Ok(())
    }
}

impl Store {
    /// Call it when a wipe has ended, in whatever way.
    pub fn stop_noting_changes(&self) {
        *self.changes.lock() = None;
    }
}

/// Gives the first row that it left.
fn copy_from(from: &Place, bytes: usize, view: &View, to: &mut Writer) -> Result<Place, Error> {
    let mut copied = 0;
    for table in from.0..ALL.len() as u8 {
        let first = if table == from.0 { from.1.as_slice() } else { &[] };
        for row in view.table(table)?.range((Bound::Included(first), Bound::Unbounded))? {
            let (key, row) = row?;
            if copied >= bytes {
                return Ok((table, key.value().into()));
            }
            super::pace::give_way();
            to.set_raw(table, key.value(), Some(row.value()))?;
            copied += row.value().len().max(LEAST_ROW_BYTES);
        }
    }
    Ok((ALL.len() as u8, Vec::new()))
}
