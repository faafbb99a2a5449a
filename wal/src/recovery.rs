//! Start-up: check the whole log, and only then repair and replay it.

use crate::error::{Context, FOLDER};
use crate::log::Sealed;
use crate::scan::{Extent, scan};
use crate::segment::{self, DRAFT, Segment};
use crate::spare::SPARE;
use crate::{Disk, Error, Log, Options, Seq, Writer};
use std::sync::Arc;

/// A log that has been checked against the store, and not yet changed.
#[derive(Debug)]
pub struct Recovery {
    disk: Arc<dyn Disk>,
    folded: Seq,
    /// Oldest first; empty only if there is no log yet.
    extents: Vec<Extent>,
}

/// Checks the whole log against a store that holds records `1..=folded`. Changes nothing.
///
/// `None` means that there is no store yet, and only then may there be no log.
pub fn inspect(disk: Arc<dyn Disk>, folded: Option<Seq>) -> Result<Recovery, Error> {
    let extents = segment::list(&*disk)?
        .into_iter()
        .map(|number| scan(&*disk, number, |_, _| Ok::<_, Error>(())))
        .collect::<Result<Vec<_>, _>>()?;
    match (extents.first().zip(extents.last()), folded) {
        (None, None) => {}
        (None, Some(folded)) => return Err(Error::MissingLog { folded }),
        (Some((oldest, newest)), folded) => {
            check_chain(&extents, newest)?;
            check_span(oldest, newest, folded.unwrap_or(0))?;
        }
    }
    Ok(Recovery { disk, folded: folded.unwrap_or(0), extents })
}

/// Makes an empty log whose first record will be `after + 1`, to go with a restored store.
pub fn create(disk: &Arc<dyn Disk>, after: Seq) -> Result<(), Error> {
    match segment::list(&**disk)?.first() {
        Some(&number) => Err(Error::AlreadyExists { file: segment::name(number) }),
        None => Segment::create(&**disk, 1, after.saturating_add(1)).map(drop),
    }
}

pub fn exists(disk: &dyn Disk) -> Result<bool, Error> {
    Ok(!segment::list(disk)?.is_empty())
}

/// Deletes a log that is all in the store. Oldest first, so that a crash leaves a valid one.
pub fn remove(disk: &dyn Disk) -> Result<(), Error> {
    segment::list(disk)?.into_iter().map(segment::name).try_for_each(|name| {
        disk.remove(&name).context("remove", &name)?;
        disk.sync_folder().context("sync", FOLDER)
    })
}

/// Each segment must lead to the next, and the newest to none.
fn check_chain(extents: &[Extent], newest: &Extent) -> Result<(), Error> {
    let missing_after =
        |extent: &Extent| Error::MissingSegment { file: segment::name(extent.number + 1) };
    for (older, newer) in extents.iter().zip(&extents[1..]) {
        if newer.number != older.number + 1 {
            return Err(missing_after(older));
        }
        let crashed_before_seal = newer == newest && newer.is_empty();
        if older.next != newer.first || !(older.sealed || crashed_before_seal) {
            return Err(Error::Corrupt {
                file: segment::name(older.number),
                offset: older.end,
                problem: "the file does not end where the next one begins",
            });
        }
    }
    if newest.sealed { Err(missing_after(newest)) } else { Ok(()) }
}

/// The store must end somewhere within the log.
fn check_span(oldest: &Extent, newest: &Extent, folded: Seq) -> Result<(), Error> {
    let (first, last) = (oldest.first, newest.next - 1);
    if first - 1 > folded {
        return Err(Error::BeginsAfterStore { file: segment::name(oldest.number), first, folded });
    }
    if last < folded {
        let file = segment::name(newest.number);
        return Err(Error::EndsBeforeStore { file, offset: newest.end, last, folded });
    }
    Ok(())
}

impl Recovery {
    /// The number of the last record, or 0 if there has never been one.
    pub fn last(&self) -> Seq {
        self.extents.last().map_or(0, |newest| newest.next - 1)
    }

    /// Hands over the records that the store lacks, in order. Changes nothing.
    pub fn read<E: From<Error>>(
        &self,
        mut each: impl FnMut(Seq, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut unfolded =
            |seq, record: &[u8]| if seq > self.folded { each(seq, record) } else { Ok(()) };
        for extent in self.extents.iter().filter(|extent| extent.next - 1 > self.folded) {
            let found = scan(&*self.disk, extent.number, &mut unfolded)?;
            if found.next != extent.next {
                let (file, offset) = (segment::name(extent.number), found.end);
                let problem = "the file changed after it was checked";
                return Err(Error::Corrupt { file, offset, problem }.into());
            }
        }
        Ok(())
    }

    /// Cuts and syncs the tail, replays the records that the store lacks, and starts a segment.
    pub fn resume<E: From<Error>>(
        self,
        options: Options,
        each: impl FnMut(Seq, &[u8]) -> Result<(), E>,
    ) -> Result<(Log, Writer), E> {
        self.remove_drafts()?;
        let tail = self.settle()?;
        self.read(each)?;

        let next = self.last() + 1;
        // An empty newest segment is replaced, so that restarts leave no trail of them.
        let number =
            self.extents.last().map_or(1, |newest| newest.number + u64::from(tail.is_some()));
        let segment = Segment::create(&*self.disk, number, next)?;
        if let Some(mut tail) = tail {
            tail.seal(next)?;
        }
        let sealed = self.extents.iter().filter(|extent| extent.number < number);
        let sealed = sealed.map(|extent| Sealed { number: extent.number, last: extent.next - 1 });
        let log = Log::new(self.disk, &options, next - 1, sealed.collect(), None);
        Ok((log.clone(), Writer::new(log, segment, options)))
    }

    fn remove_drafts(&self) -> Result<(), Error> {
        let names = self.disk.list().context("list", FOLDER)?;
        let mut drafts = names.iter().filter(|name| [DRAFT, SPARE].contains(&name.as_str()));
        drafts.try_for_each(|name| self.disk.remove(name).context("remove", name))
    }

    /// Makes durable all that `inspect` saw, since a killed process leaves unsynced changes in
    /// view. Returns the newest segment, unless it is empty.
    fn settle(&self) -> Result<Option<Segment>, Error> {
        let disk = &*self.disk;
        let Some((newest, older)) = self.extents.split_last() else { return Ok(None) };
        disk.sync_folder().context("sync", FOLDER)?;
        if newest.is_empty() {
            if let Some(previous) = older.last() {
                previous.reopen(disk)?.seal(previous.next)?;
            }
            return Ok(None);
        }
        let mut tail = newest.reopen(disk)?;
        tail.settle(newest.last_frame)?;
        Ok(Some(tail))
    }
}
