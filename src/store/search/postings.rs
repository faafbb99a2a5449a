//! Rows of terms, in order, each with the entries of its segment that have it.
//!
//! ```text
//! | term - the term before | entry << 1 | 1 |                      one entry
//! | term - the term before | length << 2     | gaps: length bytes | a few
//! | term - the term before | length << 2 | 2 | bits: length bytes | many
//! ```
//!
//! Numbers are LEB128.

use super::bits::Bits;
use crate::domain::search::Term;
use crate::store::Error;

/// With its key, a row then fills one page of the store.
const ROW_BYTES: usize = 4000;
const ENTRY_BITS: u32 = u64::BITS - Term::BITS;

/// A term and an entry that has it, which sort in that order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Posting(u64);

impl Posting {
    pub fn new(term: Term, entry: usize) -> Self {
        Self(term.0 << ENTRY_BITS | entry as u64)
    }

    pub fn term(self) -> Term {
        Term(self.0 >> ENTRY_BITS)
    }

    pub fn entry(self) -> usize {
        (self.0 & ((1 << ENTRY_BITS) - 1)) as usize
    }
}

pub(super) fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
pub(super) fn take_number(bytes: &mut &[u8]) -> Result<u64, Error> {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Ok(number);
        }
    }
    Err(damaged())
}

#[cold]
pub(super) fn damaged() -> Error {
    Error::Damaged("a row of the search index".into())
}

/// Gives each row with its last term. `postings` are sorted, and none is repeated.
pub(super) fn write_rows(
    postings: &[Posting],
    mut write: impl FnMut(Term, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    const LONGEST_TERM_BYTES: usize = 7;
    let (mut row, mut list, mut last) = (Vec::new(), Vec::new(), Term(0));
    for same in postings.chunk_by(|a, b| a.term() == b.term()) {
        list.clear();
        put_list(&mut list, same);
        if row.len() + LONGEST_TERM_BYTES + list.len() > ROW_BYTES {
            write(std::mem::replace(&mut last, Term(0)), &row)?;
            row.clear();
        }
        put_number(&mut row, same[0].term().0 - last.0);
        row.extend_from_slice(&list);
        last = same[0].term();
    }
    if row.is_empty() { Ok(()) } else { write(last, &row) }
}

fn put_list(out: &mut Vec<u8>, postings: &[Posting]) {
    let entries = postings.iter().map(|posting| posting.entry());
    let highest = entries.clone().next_back().unwrap_or(0);
    let bitmap_bytes = highest / 8 + 1;
    if postings.len() == 1 {
        put_number(out, (highest as u64) << 1 | 1);
    } else if postings.len() >= bitmap_bytes {
        put_number(out, (bitmap_bytes as u64) << 2 | 2);
        let start = out.len();
        out.resize(start + bitmap_bytes, 0);
        entries.for_each(|entry| out[start + entry / 8] |= 1 << (entry % 8));
    } else {
        let gaps = entries.scan(0, |last, entry| Some(entry - std::mem::replace(last, entry)));
        // An entry takes at most 14 bits.
        let length: u64 = gaps.clone().map(|gap| if gap < 0x80 { 1 } else { 2 }).sum();
        put_number(out, length << 2);
        gaps.for_each(|gap| put_number(out, gap as u64));
    }
}

/// The entries that have one term.
pub(super) enum List<'a> {
    One(usize),
    Gaps(&'a [u8]),
    Bitmap(&'a [u8]),
}

impl List<'_> {
    pub fn each(&self, mut each: impl FnMut(usize)) -> Result<(), Error> {
        match *self {
            Self::One(entry) => each(entry),
            Self::Bitmap(bytes) => Bits::from_bytes(bytes).each(each),
            Self::Gaps(mut bytes) => {
                let mut entry = 0_usize;
                while !bytes.is_empty() {
                    entry = entry.wrapping_add(take_number(&mut bytes)? as usize);
                    each(entry);
                }
            }
        }
        Ok(())
    }

    pub fn bits(&self) -> Result<Bits, Error> {
        if let Self::Bitmap(bytes) = self {
            return Ok(Bits::from_bytes(bytes));
        }
        let mut bits = Bits::default();
        self.each(|entry| bits.insert(entry))?;
        Ok(bits)
    }
}

pub(super) struct RowReader<'a> {
    rest: &'a [u8],
    term: Term,
}

impl<'a> RowReader<'a> {
    pub fn new(row: &'a [u8]) -> Self {
        Self { rest: row, term: Term(0) }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<(Term, List<'a>)>, Error> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        self.term.0 = self.term.0.wrapping_add(take_number(&mut self.rest)?);
        let head = take_number(&mut self.rest)? as usize;
        if head & 1 == 1 {
            return Ok(Some((self.term, List::One(head >> 1))));
        }
        let bytes = self.rest.split_off(..head >> 2).ok_or_else(damaged)?;
        Ok(Some((self.term, if head & 2 == 2 { List::Bitmap(bytes) } else { List::Gaps(bytes) })))
    }
}
