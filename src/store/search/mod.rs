//! The search index: which calls, runs, approvals and extractions have which terms.
//!
//! Each entry has an owner: the run, approval or extraction that a list would show, and with which
//! it is erased. Owners are grouped by ordinal, and a group's entries lie in a few segments.
//!
//! ```text
//! | project | kind | group of 16,384 owners | segment |
//! ```
//!
//! So a group's matches are a bitmap, to which the tag index applies every other filter, and an
//! erasure rewrites segments of one group only. No word is stored, only its hash.

mod bits;
mod calls;
mod changes;
mod postings;
mod segment;
#[cfg(test)]
mod tests;

use self::bits::Bits;
pub use self::calls::{CallFilter, CallMarks, DEEPEST_CALL, FoundCall};
pub(super) use self::changes::IndexChanges;
use self::segment::Segment;
pub(super) use self::segment::{Header, Place};
use super::Error;
use super::index::{BLOCK, Bitmap, Page, Tag, Window, select_narrowed};
use super::tables::{INDEX, Key, Rows, View};
use crate::domain::id::ProjectId;
use crate::domain::search::{Query, Term};

/// A search counts no further once it has its page and more than this many matches.
pub const COUNTED_MATCHES: u64 = 10_000;

const GROUP: u64 = bits::SIZE as u64;
const BLOCKS_PER_GROUP: u64 = GROUP / BLOCK;

/// What an entry stands for. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// Its run owns it.
    Call = 0,
    /// Some of a run's ids and texts.
    Run = 1,
    Approval = 2,
    Extraction = 3,
}

impl Kind {
    fn key(self, project: ProjectId) -> Key {
        Key::of(project).and_bytes(&[self as u8])
    }
}

/// The words that a list's items must have, each in any of an item's entries.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    project: ProjectId,
    kinds: &'static [Kind],
    query: Option<&'a Query>,
}

impl<'a> Search<'a> {
    pub fn runs(project: ProjectId, query: Option<&'a Query>) -> Self {
        Self { project, kinds: &[Kind::Run, Kind::Call], query }
    }

    pub fn approvals(project: ProjectId, query: Option<&'a Query>) -> Self {
        Self { project, kinds: &[Kind::Approval], query }
    }

    pub fn extractions(project: ProjectId, query: Option<&'a Query>) -> Self {
        Self { project, kinds: &[Kind::Extraction], query }
    }

    /// As `select_narrowed`, and only those that match.
    pub fn select(
        self,
        view: &View,
        tags: &[Tag],
        window: Window,
        narrow: impl Fn(u64, Bitmap) -> Result<Bitmap, Error>,
    ) -> Result<Page<u64>, Error> {
        if self.query.is_none() {
            return select_narrowed(view, tags, window, narrow);
        }
        let enough = COUNTED_MATCHES.max(window.skip.saturating_add(window.take));
        let (mut counted, mut group, mut matches) = (0, None, Bits::default());
        select_narrowed(view, tags, window, |block, bitmap| {
            if counted > enough {
                return Ok(Bitmap::default());
            }
            let (mut bitmap, own) = (narrow(block, bitmap)?, block / BLOCKS_PER_GROUP);
            if bitmap.count() > 0 && group.replace(own) != Some(own) {
                matches = self.among(view, own, tagged(view, tags, own)?)?;
            }
            bitmap.0.iter_mut().zip(matches.block_mut(block)).for_each(|(word, own)| *word &= *own);
            counted += bitmap.count();
            Ok(bitmap)
        })
    }

    pub fn matches(self, view: &View, ordinal: u64) -> Result<bool, Error> {
        let owner = Bits::from_iter([(ordinal % GROUP) as usize]);
        Ok(!self.among(view, ordinal / GROUP, owner)?.is_empty())
    }

    /// Those of a group's `owners` that match.
    fn among(self, view: &View, group: u64, mut owners: Bits) -> Result<Bits, Error> {
        let Some(query) = self.query else { return Ok(owners) };
        let mut segments = Vec::new();
        for kind in self.kinds {
            for segment in Segment::under(view, kind.key(self.project).and(group))? {
                segments.push(segment?);
            }
        }
        for term in rarest_first(view, &segments, query.terms())? {
            owners = owners_having(view, &segments, term, &owners)?;
        }
        Ok(owners)
    }
}

/// Only the rarest, if no segment has it. Counting is much cheaper than finding owners.
fn rarest_first(view: &View, segments: &[Segment], terms: &[Term]) -> Result<Vec<Term>, Error> {
    /// A term with more entries than this is common, and is counted no further.
    const COMMON: u64 = 4 * GROUP;
    let mut counted = Vec::new();
    for &term in terms {
        let mut count = 0;
        for segment in segments {
            if terms.len() == 1 || count > COMMON {
                break;
            }
            count += segment.having(view, term)?.map_or(0, |entries| entries.count());
        }
        if count == 0 {
            return Ok(vec![term]);
        }
        counted.push((count, term));
    }
    counted.sort_unstable();
    Ok(counted.into_iter().map(|(_, term)| term).collect())
}

fn owners_having(
    view: &View,
    segments: &[Segment],
    term: Term,
    candidates: &Bits,
) -> Result<Bits, Error> {
    let mut found = Bits::default();
    for segment in segments {
        if found == *candidates {
            break;
        }
        if let Some(entries) = segment.having(view, term)? {
            let owners = segment.owners(view)?;
            entries.each(|entry| found.insert(owners.of(entry)));
            found.intersect(candidates);
        }
    }
    Ok(found)
}

/// The owners in a group that carry every tag.
fn tagged(view: &View, tags: &[Tag], group: u64) -> Result<Bits, Error> {
    let mut all = Bits::below(bits::SIZE);
    for tag in tags {
        let [start, end] = [group, group + 1].map(|group| tag.key().and(group * BLOCKS_PER_GROUP));
        let mut own = Bits::default();
        for row in view.scan(INDEX, start..end)? {
            let (key, bitmap) = row?;
            own.block_mut(key.last_number()).copy_from_slice(&bitmap.0);
        }
        all.intersect(&own);
    }
    Ok(all)
}
