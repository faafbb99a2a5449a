//! A segment: up to 16,000 entries of one group, and for each term the entries that have it.
//!
//! ```text
//! key | 0             each entry's owner, in two bytes, so that any one is read in place
//! key | 1             each entry's step and time
//! key | 2 | a term    a row of `postings`, of which that term is the last
//! ```

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::bits::{self, Bits};
use super::postings::{Posting, RowReader, damaged, put_number, take_number, write_rows};
use crate::domain::search::Term;
use crate::domain::time::Timestamp;
use crate::store::Error;
use crate::store::pace::give_way;
use crate::store::tables::{Key, Rows, SEGMENT_PARTS, SEGMENTS, Span, Writer};

/// Their owners then fill a page of 32 KiB.
const MOST_ENTRIES: usize = 16_000;
const _: () = assert!(MOST_ENTRIES <= bits::SIZE);
/// It bounds the work of merging or rewriting a segment. The last entry may go past it.
const MOST_POSTINGS: usize = 1 << 19;

/// A draft takes in the segment before it unless that is this many times larger.
const MERGE_RATIO: usize = 4;
/// A segment with no more postings than this is always taken in.
const FEW_POSTINGS: usize = 512;

const OWNERS: u8 = 0;
const PLACES: u8 = 1;
const TERMS: u8 = 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::store) struct Header {
    pub entries: u64,
    postings: u64,
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

/// Where and when a call was made. Other entries have the default.
#[derive(Clone, Copy, Default)]
pub(in crate::store) struct Place {
    pub step: u64,
    pub at: Timestamp,
}

pub(super) struct Segment {
    key: Key,
    pub header: Header,
}

/// The owner of each entry, as its position in the group.
pub(super) struct Owners(ByteBuf);

impl Owners {
    pub fn of(&self, entry: usize) -> usize {
        self.0.as_chunks::<2>().0.get(entry).map_or(0, |bytes| u16::from_le_bytes(*bytes).into())
    }
}

impl Segment {
    /// Oldest first within each group.
    pub fn under(
        rows: &impl Rows,
        prefix: Key,
    ) -> Result<impl DoubleEndedIterator<Item = Result<Self, Error>>, Error> {
        let found = rows.scan(SEGMENTS, prefix.prefix())?;
        Ok(found.map(|row| row.map(|(key, header)| Self { key, header })))
    }

    /// The number of its group, which comes before its own in its key.
    pub fn group(&self) -> u64 {
        Key(self.key.0[..self.key.0.len() - size_of::<u64>()].into()).last_number()
    }

    fn part(&self, part: u8) -> Key {
        self.key.clone().and_bytes(&[part])
    }

    pub fn everything(&self) -> Bits {
        Bits::below(self.header.entries as usize)
    }

    /// The entries that have `term`, unless none does.
    pub fn having(&self, rows: &impl Rows, term: Term) -> Result<Option<Bits>, Error> {
        let from_term = Span { start: self.part(TERMS).and(term.0), end: self.part(TERMS + 1) };
        let Some((_, row)) = rows.scan(SEGMENT_PARTS, from_term)?.next().transpose()? else {
            return Ok(None);
        };
        let mut reader = RowReader::new(&row);
        while let Some((found, list)) = reader.next()? {
            if found >= term {
                return (found == term).then(|| list.bits()).transpose();
            }
        }
        Err(damaged())
    }

    pub fn owners(&self, rows: &impl Rows) -> Result<Owners, Error> {
        let bytes = rows.require(SEGMENT_PARTS, &self.part(OWNERS))?;
        (bytes.len() as u64 == 2 * self.header.entries).then_some(Owners(bytes)).ok_or_else(damaged)
    }

    /// One for each entry.
    pub fn places(&self, rows: &impl Rows) -> Result<Vec<Place>, Error> {
        let bytes = rows.require(SEGMENT_PARTS, &self.part(PLACES))?;
        let (mut rest, mut millis) = (bytes.as_slice(), 0_u64);
        let mut places = Vec::with_capacity(bytes.len() / 2);
        while !rest.is_empty() {
            let (step, zigzag) = (take_number(&mut rest)?, take_number(&mut rest)?);
            millis = millis.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg());
            places.push(Place { step, at: Timestamp::from_millis(millis) });
        }
        (places.len() as u64 == self.header.entries).then_some(places).ok_or_else(damaged)
    }

    /// Reads all of it, and deletes its rows.
    fn take(&self, writer: &mut Writer) -> Result<Draft, Error> {
        let (owners, places) = (self.owners(writer)?, self.places(writer)?);
        let entries = places.into_iter().enumerate().map(|(entry, at)| (owners.of(entry), at));
        let mut postings = Vec::with_capacity((self.header.postings as usize).min(MOST_POSTINGS));
        let mut keys = vec![self.part(OWNERS), self.part(PLACES)];
        for row in writer.scan(SEGMENT_PARTS, self.part(TERMS).prefix())? {
            let (key, row) = row?;
            let mut reader = RowReader::new(&row);
            while let Some((term, list)) = reader.next()? {
                list.each(|entry| postings.push(Posting::new(term, entry)))?;
            }
            keys.push(key);
            give_way();
        }
        keys.iter().try_for_each(|key| writer.delete(SEGMENT_PARTS, key))?;
        writer.delete(SEGMENTS, &self.key)?;
        Ok(Draft { entries: entries.collect(), postings })
    }

    /// Writes it again without the entries of these owners, or any term that only they had.
    pub fn remove(&self, writer: &mut Writer, erased: &Bits) -> Result<(), Error> {
        let (owners, mut kept) = (self.owners(writer)?, self.everything());
        kept.retain(|entry| !erased.contains(owners.of(entry)));
        if kept.count() == self.header.entries {
            return Ok(());
        }
        let (old, mut new) = (self.take(writer)?, Draft::default());
        let mut numbers = vec![None; old.entries.len()];
        kept.each(|entry| {
            numbers[entry] = Some(new.entries.len());
            new.entries.push(old.entries[entry]);
        });
        let renumber = |old: Posting| Some(Posting::new(old.term(), (*numbers.get(old.entry())?)?));
        new.postings = old.postings.into_iter().filter_map(renumber).collect();
        new.write(writer, self.key.clone())
    }
}

/// A segment in memory.
#[derive(Default)]
pub(super) struct Draft {
    entries: Vec<(usize, Place)>,
    postings: Vec<Posting>,
}

impl Draft {
    pub fn begin_entry(&mut self, owner: usize, place: Place) {
        self.entries.push((owner, place));
    }

    /// Gives the latest entry a term.
    #[inline]
    pub fn add(&mut self, term: Term) {
        // A huge text is mostly repeats.
        if self.postings.len() == self.postings.capacity() && self.is_full() {
            self.sort();
            self.postings.reserve(self.postings.len());
        }
        self.postings.push(Posting::new(term, self.entries.len() - 1));
    }

    pub fn postings(&self) -> usize {
        self.postings.len()
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= MOST_ENTRIES || self.postings.len() >= MOST_POSTINGS
    }

    fn sort(&mut self) {
        self.postings.sort_unstable();
        self.postings.dedup();
    }

    /// Adds it to its group's segments. Small ones are merged, so that a group has few.
    pub fn store(mut self, writer: &mut Writer, group: Key) -> Result<(), Error> {
        self.sort();
        loop {
            let last = Segment::under(writer, group.clone())?.next_back().transpose()?;
            match last {
                Some(last) if self.can_take_in(last.header) => {
                    self = last.take(writer)?.followed_by(self);
                }
                _ => {
                    let number = last.map_or(0, |last| last.key.last_number() + 1);
                    return self.write(writer, group.and(number));
                }
            }
        }
    }

    fn can_take_in(&self, Header { entries, postings, .. }: Header) -> bool {
        let (entries, postings) = (entries as usize, postings as usize);
        postings <= FEW_POSTINGS.max(MERGE_RATIO * self.postings.len())
            && entries + self.entries.len() <= MOST_ENTRIES
            && postings + self.postings.len() <= MOST_POSTINGS
    }

    fn followed_by(mut self, later: Self) -> Self {
        let shift = |own: Posting| Posting::new(own.term(), own.entry() + self.entries.len());
        self.postings.extend(later.postings.into_iter().map(shift));
        self.entries.extend(later.entries);
        // The stable sort finds the two sorted halves, and only merges them.
        self.postings.sort();
        self
    }

    fn write(&self, writer: &mut Writer, key: Key) -> Result<(), Error> {
        let times = self.entries.iter().map(|(_, place)| place.at);
        let Some((earliest, latest)) = times.clone().min().zip(times.max()) else { return Ok(()) };
        let (entries, postings) = (self.entries.len() as u64, self.postings.len() as u64);
        let segment = Segment { key, header: Header { entries, postings, earliest, latest } };
        writer.put(SEGMENTS, &segment.key, &segment.header)?;

        let (mut owners, mut places, mut millis) = (Vec::new(), Vec::new(), 0);
        for (owner, Place { step, at }) in &self.entries {
            owners.extend((*owner as u16).to_le_bytes());
            let change = at.millis().wrapping_sub(millis) as i64;
            put_number(&mut places, *step);
            put_number(&mut places, (change << 1 ^ change >> 63) as u64);
            millis = at.millis();
        }
        let mut put = |key: Key, bytes: Vec<u8>| writer.put(SEGMENT_PARTS, &key, &bytes.into());
        put(segment.part(OWNERS), owners)?;
        put(segment.part(PLACES), places)?;
        write_rows(&self.postings, |last, row| put(segment.part(TERMS).and(last.0), row.into()))
    }
}
