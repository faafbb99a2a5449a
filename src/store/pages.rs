//! Checksums under redb, which trusts every page on an ordinary read. Without them, a damaged
//! page could make a stored row look absent.
//!
//! ```text
//! | sums | page 0 | page 1 | ... | page 1023 | sums | page 1024 | ...     4 KiB each
//!
//! sums     | CRC of page 0 | CRC of page 1 | ... |    4 bytes each, salted with the page's number
//! page 0   | redb's header | zeros | CRC | unused |   the CRC ends the first 512-byte sector
//! ```
//!
//! A crash can part a page from its sum, but only if the page was written since the last sync.
//! Nothing refers to such a page, **provided that every durable commit is two-phase**. The header
//! alone is overwritten while in use, so it shares a sector with its CRC.
//!
//! redb never reads a page that it has not written, so that counts as damage too. Otherwise a
//! stretch of the file wiped to zeros, sums and all, would pass.

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};
use std::collections::{BTreeMap, btree_map::Entry};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::pace::give_way;

const PAGE_BYTES: usize = 4096;
const PAGE: u64 = PAGE_BYTES as u64;
const SUM_BYTES: usize = 4;
/// A group is the pages that one page of sums covers.
const GROUP_PAGES: u64 = (PAGE_BYTES / SUM_BYTES) as u64;
const SECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = SECTOR_BYTES - SUM_BYTES;
/// Past this many pages of changed sums, they are written without waiting for a sync.
const MAX_DIRTY_GROUPS: usize = if cfg!(test) { 2 } else { 1024 };

/// Pages are synced this many bytes at a time, so that the log's own sync never waits behind many.
const MAX_UNSYNCED_BYTES: usize = 2 << 20;
/// A write counts as at least this much, since scattered pages take a disk longer.
const LEAST_WRITE_BYTES: usize = 16 << 10;

type DirtySums = BTreeMap<u64, Vec<u8>>;

/// A redb backend on which reading a damaged page fails with [`ErrorKind::InvalidData`].
pub(super) struct CheckedPages {
    file: Arc<dyn wal::File>,
    dirty: Mutex<DirtySums>,
    unsynced_bytes: AtomicUsize,
}

/// Consecutive pages of one group.
struct Run {
    first: u64,
    /// Where they are in the caller's buffer.
    bytes: Range<usize>,
}

impl Run {
    fn group(&self) -> u64 {
        self.first / GROUP_PAGES
    }

    /// Where their sums are in the group's page of sums.
    fn sums(&self) -> Range<usize> {
        let start = (self.first % GROUP_PAGES) as usize * SUM_BYTES;
        start..start + self.bytes.len() / PAGE_BYTES * SUM_BYTES
    }
}

/// Splits whole pages after the header by group.
fn runs(offset: u64, length: usize) -> io::Result<impl Iterator<Item = Run>> {
    if offset == 0 || !offset.is_multiple_of(PAGE) || !length.is_multiple_of(PAGE_BYTES) {
        let problem = format!("{length} bytes at offset {offset} are not whole pages of the store");
        return Err(io::Error::new(ErrorKind::InvalidInput, problem));
    }
    let mut done = 0;
    Ok(std::iter::from_fn(move || {
        let first = (offset + done as u64) / PAGE;
        let step = (length - done).min((GROUP_PAGES - first % GROUP_PAGES) as usize * PAGE_BYTES);
        done += step;
        (step > 0).then_some(Run { first, bytes: done - step..done })
    }))
}

fn sums_offset(group: u64) -> u64 {
    group * (GROUP_PAGES + 1) * PAGE
}

fn page_offset(page: u64) -> u64 {
    (page + page / GROUP_PAGES + 1) * PAGE
}

fn checksum(page: u64, bytes: &[u8]) -> [u8; SUM_BYTES] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&page.to_le_bytes());
    crc.update(bytes);
    crc.finalize().to_le_bytes()
}

fn verify(page: u64, bytes: &[u8], sum: &[u8]) -> io::Result<()> {
    if checksum(page, bytes) == sum {
        return Ok(());
    }
    Err(damaged(page_offset(page), "the page fails its checksum"))
}

fn damaged(offset: u64, problem: &str) -> io::Error {
    let message = format!("the store is damaged at offset {offset}: {problem}");
    io::Error::new(ErrorKind::InvalidData, message)
}

impl CheckedPages {
    pub(super) fn new(file: Arc<dyn wal::File>) -> Self {
        Self { file, dirty: Mutex::default(), unsynced_bytes: AtomicUsize::new(0) }
    }

    fn read_file(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, out).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => damaged(offset, "the file ends too soon"),
            _ => error,
        })
    }

    fn read_header(&self, out: &mut [u8]) -> io::Result<()> {
        let mut sector = [0; SECTOR_BYTES];
        self.read_file(page_offset(0), &mut sector)?;
        verify(0, &sector[..HEADER_BYTES], &sector[HEADER_BYTES..])?;
        out.copy_from_slice(&sector[..out.len()]);
        Ok(())
    }

    /// redb always writes its header whole.
    fn write_header(&self, header: &[u8]) -> io::Result<()> {
        let mut sector = [0; SECTOR_BYTES];
        let (padded, sum) = sector.split_at_mut(HEADER_BYTES);
        padded[..header.len()].copy_from_slice(header);
        sum.copy_from_slice(&checksum(0, padded));
        self.file.write_at(page_offset(0), &sector)
    }

    fn read_run(&self, run: &Run, out: &mut [u8]) -> io::Result<()> {
        self.read_file(page_offset(run.first), out)?;
        let dirty = self.dirty.lock().get(&run.group()).map(|sums| sums[run.sums()].to_vec());
        let sums = match dirty {
            Some(sums) => sums,
            None => self.read_sums(run.group(), run.sums())?,
        };
        let pages = (run.first..).zip(out.chunks(PAGE_BYTES));
        pages.zip(sums.chunks(SUM_BYTES)).try_for_each(|((at, page), sum)| verify(at, page, sum))
    }

    fn write_run(&self, run: &Run, data: &[u8]) -> io::Result<()> {
        give_way();
        self.file.write_at(page_offset(run.first), data)?;
        let bytes = data.len().max(LEAST_WRITE_BYTES);
        if self.unsynced_bytes.fetch_add(bytes, Relaxed) + bytes > MAX_UNSYNCED_BYTES {
            self.sync_file()?;
        }
        let pages = (run.first..).zip(data.chunks(PAGE_BYTES));
        let new_sums: Vec<u8> = pages.flat_map(|(at, page)| checksum(at, page)).collect();
        let mut dirty = self.dirty.lock();
        let sums = match dirty.entry(run.group()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.read_sums(run.group(), 0..PAGE_BYTES)?),
        };
        sums[run.sums()].copy_from_slice(&new_sums);
        if dirty.len() > MAX_DIRTY_GROUPS { self.write_sums(&mut dirty) } else { Ok(()) }
    }

    fn sync_file(&self) -> io::Result<()> {
        self.unsynced_bytes.store(0, Relaxed);
        self.file.sync()
    }

    fn read_sums(&self, group: u64, range: Range<usize>) -> io::Result<Vec<u8>> {
        let mut sums = vec![0; range.len()];
        self.read_file(sums_offset(group) + range.start as u64, &mut sums)?;
        Ok(sums)
    }

    fn write_sums(&self, dirty: &mut DirtySums) -> io::Result<()> {
        dirty.iter().try_for_each(|(&group, sums)| self.file.write_at(sums_offset(group), sums))?;
        dirty.clear();
        Ok(())
    }
}

impl StorageBackend for CheckedPages {
    fn len(&self) -> Result<u64, BackendError> {
        let size = self.file.size()?;
        let pages = size / PAGE;
        // A file cut down to its first page of sums must not look new.
        if !size.is_multiple_of(PAGE) || pages % (GROUP_PAGES + 1) == 1 {
            return Err(damaged(size, "the file ends too soon").into());
        }
        Ok((pages - pages.div_ceil(GROUP_PAGES + 1)) * PAGE)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        if offset == 0 && out.len() <= HEADER_BYTES {
            return Ok(self.read_header(out)?);
        }
        Ok(runs(offset, out.len())?
            .try_for_each(|run| self.read_run(&run, &mut out[run.bytes.clone()]))?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        if offset == 0 && data.len() <= HEADER_BYTES {
            return Ok(self.write_header(data)?);
        }
        Ok(runs(offset, data.len())?
            .try_for_each(|run| self.write_run(&run, &data[run.bytes.clone()]))?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let pages = len.div_ceil(PAGE);
        let groups = pages.div_ceil(GROUP_PAGES);
        let mut dirty = self.dirty.lock();
        self.file.resize((pages + groups) * PAGE)?;
        dirty.retain(|&group, _| group < groups);
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.write_sums(&mut self.dirty.lock())?;
        Ok(self.sync_file()?)
    }
}

impl std::fmt::Debug for CheckedPages {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("CheckedPages").field(&self.file).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition};
    use wal::{Disk, fake::FakeDisk};

    const FILE: &str = "store";
    const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("rows");
    const ROUNDS: u64 = 8;

    type Rows = BTreeMap<u64, Vec<u8>>;

    fn blank(seed: u64) -> FakeDisk {
        let disk = FakeDisk::new(seed);
        disk.create(FILE).unwrap();
        disk.sync_folder().unwrap();
        disk
    }

    fn pages(disk: &FakeDisk) -> CheckedPages {
        CheckedPages::new(disk.open(FILE).unwrap())
    }

    fn size(disk: &FakeDisk) -> u64 {
        disk.open(FILE).unwrap().size().unwrap()
    }

    /// The cache is small, so that pages reach the file between commits too.
    fn open(disk: &FakeDisk) -> Result<Database, redb::Error> {
        Ok(Database::builder().set_cache_size(64 << 10).create_with_backend(pages(disk))?)
    }

    /// What the table holds after a round. A large row comes and goes, to resize the file.
    fn rows_after(round: u64) -> Rows {
        let row = |key: u64| (key, vec![(key + round) as u8; 100 + key as usize * 37 % 900]);
        let mut rows: Rows = (round * 5..round * 5 + 30).map(row).collect();
        rows.extend((round == 2).then(|| (1000, vec![7; 600_000])));
        rows
    }

    fn is_durable(round: u64) -> bool {
        round % 3 != 1
    }

    fn commit(database: &Database, round: u64) -> Result<(), redb::Error> {
        let mut transaction = database.begin_write()?;
        if is_durable(round) {
            transaction.set_quick_repair(true);
        } else {
            transaction.set_durability(Durability::None)?;
        }
        let (rows, mut table) = (rows_after(round), transaction.open_table(ROWS)?);
        table.retain(|key, _| rows.contains_key(&key))?;
        for (key, value) in &rows {
            table.insert(key, value.as_slice())?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn stored(database: &Database) -> Result<Rows, redb::Error> {
        let mut rows = Rows::new();
        for row in database.begin_read()?.open_table(ROWS)?.iter()? {
            let (key, value) = row?;
            rows.insert(key.value(), value.value().to_vec());
        }
        Ok(rows)
    }

    /// A store that lost power after this round.
    fn store_after(last: u64) -> FakeDisk {
        let disk = blank(last);
        let database = open(&disk).unwrap();
        (0..=last).for_each(|round| commit(&database, round).unwrap());
        disk.lose_power()
    }

    /// Commits rounds until the disk stops it, and returns those that it may reopen to.
    fn work(disk: &FakeDisk) -> std::ops::RangeInclusive<u64> {
        let Ok(database) = open(disk) else { return 0..=0 };
        let mut durable = 0;
        for round in 1..=ROUNDS {
            if commit(&database, round).is_err() {
                return durable..=round;
            }
            durable = if is_durable(round) { round } else { durable };
        }
        durable..=ROUNDS
    }

    #[test]
    fn power_loss_at_any_operation_reopens_to_a_commit_with_no_false_alarm() {
        let start = store_after(0);
        for operation in 1.. {
            let mut disk = start.lose_power();
            disk.crash_after(operation);
            let (mut allowed, finished) = (work(&disk), !disk.is_down());
            if operation % 3 == 0 {
                // Only the process died, and the power goes while the next one starts.
                disk = disk.kill_process();
                disk.crash_after(1 + operation % 7);
                drop(open(&disk));
            }
            let database = open(&disk.lose_power()).unwrap_or_else(|e| panic!("{operation}: {e}"));
            let rows = stored(&database).unwrap_or_else(|e| panic!("{operation}: {e}"));
            assert!(allowed.any(|round| rows_after(round) == rows), "operation {operation}");
            commit(&database, ROUNDS).unwrap();
            assert!(stored(&database).unwrap() == rows_after(ROUNDS), "operation {operation}");
            if finished {
                assert!(operation > 100, "the work should take many operations");
                break;
            }
        }
    }

    #[test]
    fn a_flipped_bit_gives_an_error_or_the_right_rows() {
        let intact = store_after(0);
        let sectors = size(&intact.kill_process()) / SECTOR_BYTES as u64;
        let header = page_offset(0)..page_offset(0) + SECTOR_BYTES as u64;
        let scattered = (0..sectors).step_by(3).map(|at| at * SECTOR_BYTES as u64 + at * 31 % 512);
        let (mut in_header, mut in_sums, mut in_pages) = (0, 0, 0);
        for offset in header.clone().chain((0..PAGE / 4).step_by(3)).chain(scattered) {
            let disk = intact.lose_power();
            disk.flip_bit(FILE, offset, offset as u8).unwrap();
            match open(&disk).and_then(|database| stored(&database)) {
                Ok(rows) => assert!(rows == rows_after(0), "offset {offset}"),
                Err(_) if header.contains(&offset) => in_header += 1,
                Err(_) if offset < PAGE => in_sums += 1,
                Err(_) => in_pages += 1,
            }
        }
        assert!(in_header >= SECTOR_BYTES && in_sums > 0 && in_pages > 0);
    }

    fn read(pages: &CheckedPages, first: u64, count: usize) -> io::Result<Vec<u8>> {
        let mut out = vec![0; count * PAGE_BYTES];
        pages.read(first * PAGE, &mut out)?;
        Ok(out)
    }

    #[test]
    fn damaged_misplaced_and_wiped_pages_are_named_by_offset() {
        let disk = blank(1);
        let (pages, file) = (pages(&disk), disk.open(FILE).unwrap());
        pages.set_len(5 * PAGE).unwrap();
        pages.write(PAGE, &[9; 4 * PAGE_BYTES]).unwrap();
        pages.write(2 * PAGE, &[8; PAGE_BYTES]).unwrap();
        pages.sync_data().unwrap();

        disk.flip_bit(FILE, page_offset(1) + 100, 0).unwrap();
        file.write_at(page_offset(2), &[9; PAGE_BYTES]).unwrap();
        file.write_at(2 * SUM_BYTES as u64, &checksum(4, &[9; PAGE_BYTES])).unwrap();
        file.write_at(page_offset(3), &[0; PAGE_BYTES]).unwrap();
        file.write_at(3 * SUM_BYTES as u64, &[0; SUM_BYTES]).unwrap();

        for (page, offset) in [(1, 8192), (2, 12288), (3, 16384)] {
            let error = read(&pages, page, 1).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData);
            assert!(error.to_string().contains(&format!("offset {offset}:")), "{error}");
        }
        assert_eq!(read(&pages, 4, 1).unwrap(), [9; PAGE_BYTES]);
    }

    #[test]
    fn writes_across_many_groups_read_back_in_bounded_memory() {
        let disk = blank(2);
        let before = pages(&disk);
        before.set_len(7 * GROUP_PAGES * PAGE).unwrap();
        let data =
            |group: u64| (0..4 * PAGE).map(|at| (at / 999 + group) as u8).collect::<Vec<_>>();
        for group in 1..7 {
            before.write((group * GROUP_PAGES - 2) * PAGE, &data(group)).unwrap();
            assert!(before.dirty.lock().len() <= MAX_DIRTY_GROUPS);
            assert_eq!(read(&before, group * GROUP_PAGES - 2, 4).unwrap(), data(group));
        }
        before.sync_data().unwrap();

        let after = pages(&disk.lose_power());
        for group in 1..7 {
            assert_eq!(read(&after, group * GROUP_PAGES - 2, 4).unwrap(), data(group));
        }
    }

    #[test]
    fn the_length_is_what_was_set_even_with_sums_waiting_past_it() {
        let pages = pages(&blank(3));
        for count in [2, 1023, 1024, 1025, 2049, 2048, 1024, 2] {
            pages.set_len(count * PAGE).unwrap();
            pages.sync_data().unwrap();
            assert_eq!(pages.len().unwrap(), count * PAGE);
            pages.write((count - 1) * PAGE, &[1; PAGE_BYTES]).unwrap();
        }
    }

    #[test]
    fn a_store_cut_short_does_not_open_as_a_new_one() {
        let intact = store_after(0);
        for size in [100, PAGE, 2 * PAGE, 3 * PAGE + 1] {
            let disk = intact.lose_power();
            disk.open(FILE).unwrap().resize(size).unwrap();
            assert!(open(&disk).is_err(), "size {size}");
        }
    }
}
