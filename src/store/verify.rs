//! Reads a whole data folder, changing nothing, to find damage before it matters.

use std::sync::Arc;

use wal::Disk;

use super::tables::{Key, RUNS, Rows, check_row};
use super::{Error, Store, decode_record, format1, trace};

const CACHE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Verified {
    pub runs: u64,
    pub steps: u64,
    /// Records that are only in the log so far. Their runs and steps are not counted above.
    pub unfolded_records: u64,
}

pub fn verify(disk: &Arc<dyn Disk>) -> Result<Verified, Error> {
    let store = Store::peek(disk, CACHE_BYTES)?.ok_or(Error::NoStore)?;
    let mut verified = Verified::default();
    wal::inspect(disk.clone(), Some(store.folded()?))?.read(|_, record| {
        verified.unfolded_records += 1;
        decode_record(record).map(drop)
    })?;

    let verified = read_rows(&store, verified)?;
    read_own_pages(store)?;
    Ok(verified)
}

/// The database keeps tables of its own, such as of freed pages, which only a write would read.
fn read_own_pages(store: Store) -> Result<(), Error> {
    let database =
        Arc::into_inner(store.database).and_then(|own| Arc::into_inner(own.into_inner()));
    database.expect("no view is open").check_integrity()?;
    Ok(())
}

fn read_rows(store: &Store, verified: Verified) -> Result<Verified, Error> {
    let view = store.view()?;
    if store.format()? == format1::FORMAT {
        view.each_row(|table, _, row| check_row(table, &format1::upgrade_row(table, row)?))?;
        read_runs(&format1::Tables::of_steps(&view), &format1::Tables::of_changes(&view), verified)
    } else {
        view.each_row(|table, _, row| check_row(table, row))?;
        read_runs(&view, &view, verified)
    }
}

fn read_runs(
    steps: &impl Rows,
    changes: &impl Rows,
    mut verified: Verified,
) -> Result<Verified, Error> {
    for row in steps.scan(RUNS, Key::EMPTY.prefix())? {
        let (row, mut length) = (row?.1, 0);
        while length < row.run.trace_length {
            match trace::read(steps, &row, length)?.len() {
                0 => return Err(Error::Damaged(format!("run {} lacks steps", row.run.id))),
                more => length += more as u64,
            }
        }
        trace::read_ledger(changes, &row)?;
        verified.runs += 1;
        verified.steps += length;
    }
    Ok(verified)
}
