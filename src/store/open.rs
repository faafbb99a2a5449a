//! Start-up: check the store against the log, then fold what the store lacks.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use wal::{Disk, Seq};

use super::fold::Backfill;
use super::pages::CheckedPages;
use super::scratch::Scratch;
use super::tables::{Key, POSITION, Position, Rows, VERSION};
use super::{Durability, Error, FILE, FORMAT, Fold, Store, decode_record, format1, known_format};

/// A store gets its real name only once it is whole.
pub(super) const UNFINISHED_FILE: &str = "store.new";
const PEEK_CACHE_BYTES: usize = 16 << 20;
const ROUND_BYTES: usize = 32 << 20;

pub struct Recovered {
    pub fold: Fold,
    pub log: wal::Log,
    pub writer: wal::Writer,
}

/// Opens a data folder, empty or not. The log and the store's position are checked before
/// anything is written, migration included. Damage that only folding meets may follow a repair of the log's tail.
pub fn recover(
    disk: &Arc<dyn Disk>,
    log_options: wal::Options,
    cache_bytes: usize,
) -> Result<Recovered, Error> {
    let stored = Store::peek(disk, cache_bytes.min(PEEK_CACHE_BYTES))?;
    let position = stored.as_ref().map(Store::folded).transpose()?;
    let mut recovery = wal::inspect(disk.clone(), position)?;
    recovery.read(|_, record| decode_record(record).map(drop))?;
    if stored.is_none() {
        // The log comes first: a store without one means that the log was lost. If there is one,
        // it is whole from its first record, so folding it rebuilds the store.
        if !wal::exists(&**disk)? {
            wal::create(disk, 0)?;
        }
        recovery = wal::inspect(disk.clone(), Some(0))?;
    }
    let mut fold = open_to_fold(disk, stored, cache_bytes)?;

    let (mut pending, mut pending_bytes) = (Vec::<(Seq, Vec<u8>)>::new(), 0);
    let mut round = |pending: Vec<(Seq, Vec<u8>)>, durability| {
        fold.round(pending.iter().map(|(seq, record)| (*seq, record.as_slice())), durability)
    };
    let (log, writer) = recovery.resume(log_options, |seq, record| {
        pending.push((seq, record.to_vec()));
        pending_bytes += record.len();
        if pending_bytes >= ROUND_BYTES {
            pending_bytes = 0;
            round(std::mem::take(&mut pending), Durability::Durable)?;
        }
        Ok::<_, Error>(())
    })?;
    round(pending, Durability::Durable)?;
    log.release(fold.folded())?;
    Ok(Recovered { fold, log, writer })
}

/// Opens the store, or makes an empty one, in a folder whose log is kept elsewhere.
pub fn open_without_log(disk: &Arc<dyn Disk>, cache_bytes: usize) -> Result<Fold, Error> {
    open_to_fold(disk, Store::peek(disk, cache_bytes.min(PEEK_CACHE_BYTES))?, cache_bytes)
}

fn open_to_fold(
    disk: &Arc<dyn Disk>,
    stored: Option<Store>,
    cache_bytes: usize,
) -> Result<Fold, Error> {
    match stored {
        Some(store) if store.format()? == format1::FORMAT => format1::migrate(&store, disk)?,
        Some(_) => {}
        None => create_empty(disk, cache_bytes)?,
    }
    let file = disk.open(FILE)?;
    // A killed process leaves writes that only the page cache holds; nothing may rest on those.
    file.sync()?;
    disk.sync_folder()?;
    let mut fold = Fold::resume(Store::open(file, cache_bytes)?)?;
    fold.backfill()?;
    Ok(fold)
}

fn create_empty(disk: &Arc<dyn Disk>, cache_bytes: usize) -> Result<(), Error> {
    Store::build(disk, cache_bytes, |store| {
        store.write(Durability::Durable, |mut writer| {
            writer.put(VERSION, &Key::EMPTY, &FORMAT)?;
            writer.put(
                POSITION,
                &Key::EMPTY,
                &Position { backfill: Backfill::Done, ..Position::default() },
            )
        })
    })
}

impl Store {
    pub(super) fn open(file: Arc<dyn wal::File>, cache_bytes: usize) -> Result<Self, Error> {
        let mut builder = redb::Database::builder();
        let database =
            builder.set_cache_size(cache_bytes).create_with_backend(CheckedPages::new(file))?;
        let database = Arc::new(arc_swap::ArcSwap::from_pointee(database));
        Ok(Self { database, changes: Arc::default(), reusable: Arc::default() })
    }

    /// Opens the folder's store, if it has one, without writing to it.
    pub(super) fn peek(disk: &Arc<dyn Disk>, cache_bytes: usize) -> Result<Option<Self>, Error> {
        let file = match disk.open(FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        // The database would take it for a new one.
        if file.size()? == 0 {
            return Err(Error::Damaged(format!("{FILE} is empty")));
        }
        // redb asserts that the pages which it has allocated are all in the file.
        let file = Scratch::over(file)?;
        let opened = catch_unwind(AssertUnwindSafe(|| Self::open(file, cache_bytes)));
        let store = opened.map_err(|_| Error::Damaged(format!("{FILE} has been cut short")))??;
        store.format()?;
        store.view()?.stored_tables()?;
        Ok(Some(store))
    }

    pub(super) fn format(&self) -> Result<u32, Error> {
        known_format(self.view()?.require(VERSION, &Key::EMPTY)?)
    }

    /// Makes the folder's store out of whatever `fill` durably writes.
    pub(super) fn build(
        disk: &Arc<dyn Disk>,
        cache_bytes: usize,
        fill: impl FnOnce(&Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let file = disk.create(UNFINISHED_FILE)?;
        let filled = Self::open(file.clone(), cache_bytes).and_then(|store| fill(&store));
        if let Err(error) = filled {
            // The first error is the one worth telling, and the next attempt replaces the file.
            let _ = disk.remove(UNFINISHED_FILE);
            return Err(error);
        }
        file.sync()?;
        disk.rename(UNFINISHED_FILE, FILE)?;
        Ok(disk.sync_folder()?)
    }

    pub(super) fn folded(&self) -> Result<Seq, Error> {
        let view = self.view()?;
        let position = match self.format()? {
            format1::FORMAT => format1::Tables::of_steps(&view).require(POSITION, &Key::EMPTY),
            _ => view.require(POSITION, &Key::EMPTY),
        };
        Ok(position?.folded)
    }
}
