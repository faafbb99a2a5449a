//! A backup: every row of one view, as a stream.
//!
//! ```text
//! "CKRNBKUP" | format: u32
//! table: u8 | key length: u32 | row length: u32 | key | row      once for each row
//! 0xff | CRC of everything before it: u32
//! ```

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::sync::Arc;

use wal::{Disk, Seq};

use super::tables::{CHUNKS, POSITION, Position, RUNS, RunRow, View, check_row};
use super::trace::Chunk;
use super::{Durability, Error, FORMAT, Store, codec, format1, known_format, recover};
use crate::domain::record::{Change, Record};
use crate::domain::time::Timestamp;

const MAGIC: &[u8; 8] = b"CKRNBKUP";
const END: u8 = 0xff;
const CACHE_BYTES: usize = 64 << 20;
const BYTES_PER_COMMIT: usize = 64 << 20;

pub fn write(view: &View, mut out: impl Write) -> Result<(), Error> {
    let mut crc = crc32fast::Hasher::new();
    let mut put = |bytes: &[u8]| {
        crc.update(bytes);
        out.write_all(bytes)
    };
    put(MAGIC)?;
    put(&FORMAT.to_le_bytes())?;
    view.each_row(|table, key, row| {
        let lengths = [key.len(), row.len()].map(|length| (length as u32).to_le_bytes());
        Ok([&[table], lengths.as_flattened(), key, row].into_iter().try_for_each(&mut put)?)
    })?;
    put(&[END])?;
    out.write_all(&crc.finalize().to_le_bytes())?;
    Ok(out.flush()?)
}

/// What a backup holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Contents {
    /// In all tables.
    pub rows: u64,
    pub runs: u64,
    pub steps: u64,
}

/// Reads a backup through to its checksum, and decodes its rows.
pub fn check(input: impl Read) -> Result<Contents, Error> {
    let (mut reader, mut contents) = (Reader::new(input)?, Contents::default());
    // Only the checksum can tell a damaged row from a newer one, so its verdict comes first.
    let mut decoded = Ok(());
    while let Some((table, _, row)) = reader.next_row()? {
        decoded = decoded.and_then(|()| contents.add(reader.format, table, &row));
    }
    decoded.map(|()| contents)
}

impl Contents {
    fn add(&mut self, format: u32, table: u8, row: &[u8]) -> Result<(), Error> {
        let row = current(format, table, row)?;
        self.rows += 1;
        if table == RUNS.number {
            let RunRow { run, .. } = codec::decode(&row)?;
            self.runs += 1;
            self.steps = self.steps.saturating_add(run.trace_length);
            Ok(())
        } else if table == CHUNKS.number && format != format1::FORMAT {
            codec::decode::<Chunk>(&row)?.check()
        } else {
            check_row(table, &row)
        }
    }
}

/// A row as today's types read it.
fn current(format: u32, table: u8, row: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    match format {
        format1::FORMAT => format1::upgrade_row(table, row).map(Cow::Owned),
        _ => Ok(Cow::Borrowed(row)),
    }
}

/// Makes a data folder out of a backup, and gives the number of its last record. Its open
/// approvals are pending again as of `now`.
pub fn restore(input: impl Read, disk: &Arc<dyn Disk>, now: Timestamp) -> Result<Seq, Error> {
    if wal::exists(&**disk)? || super::exists(&**disk)? {
        return Err(Error::NotEmpty);
    }
    let mut folded = None;
    Store::build(disk, CACHE_BYTES, |store| {
        copy_rows(input, store, |position| {
            // This row is the second. With a log in place from then on, a server refuses a
            // restore that was cut short, and does not take its folder for a new one.
            Ok(wal::create(disk, *folded.insert(position))?)
        })?;
        log_restore(disk, folded.ok_or_else(|| damaged("has no position"))?, now)
    })?;
    Ok(recover(disk, wal::Options::default(), CACHE_BYTES)?.fold.folded())
}

/// Replaces the store of a folder whose log is kept elsewhere. The rows stay as they are.
pub fn load(input: impl Read, disk: &Arc<dyn Disk>) -> Result<(), Error> {
    Store::build(disk, CACHE_BYTES, |store| copy_rows(input, store, |_| Ok(())))
}

/// Gives such a folder a log of its own. It may lag the other log, so this counts as a restore.
pub fn restore_in_place(disk: &Arc<dyn Disk>, now: Timestamp) -> Result<(), Error> {
    let folded = Store::peek(disk, CACHE_BYTES)?.ok_or(Error::NoStore)?.folded()?;
    wal::remove(&**disk)?;
    wal::create(disk, folded)?;
    log_restore(disk, folded, now)
}

fn copy_rows(
    input: impl Read,
    store: &Store,
    mut on_position: impl FnMut(Seq) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut reader = Reader::new(input)?;
    while store.write(Durability::Durable, |mut writer| {
        let mut written = 0;
        while written < BYTES_PER_COMMIT {
            let Some((table, key, row)) = reader.next_row()? else { return Ok(false) };
            if table == POSITION.number {
                let position = current(reader.format, table, &row)?;
                on_position(codec::decode::<Position>(&position)?.folded)?;
            }
            writer.set_raw(table, &key, Some(&row))?;
            written += key.len() + row.len();
        }
        Ok(true)
    })? {}
    Ok(())
}

/// It is synced before the store gets its name, so no server can open the folder and miss it.
fn log_restore(disk: &Arc<dyn Disk>, folded: Seq, at: Timestamp) -> Result<(), Error> {
    let empty = wal::inspect(disk.clone(), Some(folded))?;
    let (log, mut writer) = empty.resume(wal::Options::default(), |_, _| Ok::<_, Error>(()))?;
    log.append(&codec::encode(&Record { at, change: Change::Restored, receipt: None }));
    writer.step()?;
    Ok(writer.vouch()?)
}

struct Reader<R> {
    input: R,
    format: u32,
    crc: crc32fast::Hasher,
}

type Row = (u8, Vec<u8>, Vec<u8>);

impl<R: Read> Reader<R> {
    fn new(input: R) -> Result<Self, Error> {
        let mut reader = Self { input, format: FORMAT, crc: crc32fast::Hasher::new() };
        if reader.bytes(MAGIC.len() as u32).ok().as_deref() != Some(MAGIC) {
            return Err(io::Error::other("this file is not a Checkrein backup").into());
        }
        reader.format = known_format(reader.number()?)?;
        Ok(reader)
    }

    fn next_row(&mut self) -> Result<Option<Row>, Error> {
        let table = self.bytes(1)?[0];
        if table == END {
            let expected = self.crc.clone().finalize();
            let whole = self.number()? == expected && self.input.read(&mut [0])? == 0;
            return if whole { Ok(None) } else { Err(damaged("fails its checksum")) };
        }
        let (key_length, row_length) = (self.number()?, self.number()?);
        Ok(Some((table, self.bytes(key_length)?, self.bytes(row_length)?)))
    }

    fn number(&mut self) -> Result<u32, Error> {
        Ok(self.bytes(4)?.iter().rev().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    /// Grows as bytes arrive, so that a damaged length cannot claim gigabytes.
    fn bytes(&mut self, length: u32) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
        if (&mut self.input).take(length.into()).read_to_end(&mut bytes)? < length as usize {
            return Err(damaged("ends early"));
        }
        self.crc.update(&bytes);
        Ok(bytes)
    }
}

fn damaged(what: &str) -> Error {
    Error::Damaged(format!("the backup {what}"))
}
