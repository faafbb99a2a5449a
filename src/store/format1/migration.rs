//! Copies a format 1 store into a new file, which takes its name once it is whole and synced.
//!
//! Until that rename nothing of the folder has changed, so a crash or a full disk loses nothing
//! and the next start begins again. The log stays as it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redb::ReadableTable;
use wal::Disk;

use super::Tables;
use crate::store::tables::{CHUNKS, Key, RUNS, Rows, VERSION, View, check_row};
use crate::store::{Durability, Error, FORMAT, Store, codec};

const CACHE_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 16 << 20;
/// What a row in a batch takes beyond its bytes.
const ROW_OVERHEAD: usize = 128;
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub fn migrate(old: &Store, disk: &Arc<dyn Disk>) -> Result<(), Error> {
    let (view, started) = (old.view()?, Instant::now());
    let rows = view.row_count()?;
    tracing::info!(rows, "migrating the store from format 1 to format {FORMAT}");
    Store::build(disk, CACHE_BYTES, |new| {
        let mut copy =
            Copying { new, batch: Vec::new(), bytes: 0, done: 0, rows, reported: started };
        copy.changes(&view)?;
        copy.the_rest(&view)?;
        assert_eq!(new.view()?.row_count()?, rows, "the migration must keep every row");
        Ok(())
    })
    .map_err(|error| Error::Migration(Box::new(error)))?;
    tracing::info!(took = ?started.elapsed(), "migrated");
    Ok(())
}

struct Copying<'a> {
    new: &'a Store,
    batch: Vec<(u8, Vec<u8>, Vec<u8>)>,
    bytes: usize,
    done: u64,
    rows: u64,
    reported: Instant,
}

impl Copying<'_> {
    /// Chunks of changes go first. Those that are then still missing hold steps.
    fn changes(&mut self, view: &View) -> Result<(), Error> {
        let old = Tables::of_changes(view);
        for row in old.scan(RUNS, Key::EMPTY.prefix())? {
            let mut next = row?.1.changes;
            while let Some(key) = next.map(Key::number) {
                let chunk = old.require(CHUNKS, &key)?;
                self.put(CHUNKS.number, &key.0, codec::encode(&chunk))?;
                next = chunk.previous;
            }
        }
        self.commit()
    }

    fn the_rest(&mut self, view: &View) -> Result<(), Error> {
        let (old, changes) = (Tables::of_steps(view), self.new.view()?);
        view.each_row(|table, key, row| {
            if table == VERSION.number {
                self.put(table, key, codec::encode(&FORMAT))
            } else if table == CHUNKS.number && changes.table(table)?.get(key)?.is_some() {
                Ok(())
            } else {
                self.put(table, key, old.upgrade(table, row)?)
            }
        })?;
        self.commit()
    }

    fn put(&mut self, table: u8, key: &[u8], row: Vec<u8>) -> Result<(), Error> {
        check_row(table, &row)?;
        self.bytes += key.len() + row.capacity() + ROW_OVERHEAD;
        self.batch.push((table, key.to_vec(), row));
        if self.bytes >= BATCH_BYTES { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<(), Error> {
        (self.done, self.bytes) = (self.done + self.batch.len() as u64, 0);
        self.new.write(Durability::Durable, |mut writer| {
            let mut rows = self.batch.drain(..);
            rows.try_for_each(|(table, key, row)| writer.set_raw(table, &key, Some(&row)))
        })?;
        if self.reported.elapsed() >= REPORT_INTERVAL {
            self.reported = Instant::now();
            tracing::info!("migrating: {} of {} rows", self.done, self.rows);
        }
        Ok(())
    }
}
