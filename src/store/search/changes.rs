//! What one round of the fold adds to the search index, and removes from it.

use std::collections::BTreeMap;

use super::bits::Bits;
use super::segment::{Draft, Place, Segment};
use super::{GROUP, Kind};
use crate::domain::id::ProjectId;
use crate::domain::search::Term;
use crate::store::Error;
use crate::store::tables::{Key, Writer};

/// Of all drafts together, which then take about 16 MB.
const MOST_HELD_POSTINGS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Group(ProjectId, Kind, u64);

impl Group {
    fn key(self) -> Key {
        self.1.key(self.0).and(self.2)
    }
}

#[derive(Default)]
pub(in crate::store) struct IndexChanges {
    drafts: BTreeMap<Group, Draft>,
    held_postings: usize,
    erased: BTreeMap<Group, Bits>,
}

impl IndexChanges {
    /// Adds an entry, with the terms that `describe` gives.
    pub fn add(
        &mut self,
        writer: &mut Writer,
        (project, kind, owner): (ProjectId, Kind, u64),
        place: Place,
        describe: impl FnOnce(&mut dyn FnMut(Term)),
    ) -> Result<(), Error> {
        let group = Group(project, kind, owner / GROUP);
        let draft = self.drafts.entry(group).or_default();
        self.held_postings -= draft.postings();
        draft.begin_entry((owner % GROUP) as usize, place);
        describe(&mut |term| draft.add(term));
        if draft.is_full() {
            return self.drafts.remove(&group).map_or(Ok(()), |own| own.store(writer, group.key()));
        }
        self.held_postings += draft.postings();
        if self.held_postings > MOST_HELD_POSTINGS { self.store_drafts(writer) } else { Ok(()) }
    }

    /// Removes all of an owner's entries of this kind.
    pub fn remove(&mut self, project: ProjectId, kind: Kind, owner: u64) {
        let erased = self.erased.entry(Group(project, kind, owner / GROUP)).or_default();
        erased.insert((owner % GROUP) as usize);
    }

    pub fn flush(&mut self, writer: &mut Writer) -> Result<(), Error> {
        self.store_drafts(writer)?;
        for (group, erased) in std::mem::take(&mut self.erased) {
            let segments = Segment::under(writer, group.key())?.collect::<Result<Vec<_>, _>>()?;
            segments.iter().try_for_each(|segment| segment.remove(writer, &erased))?;
        }
        Ok(())
    }

    fn store_drafts(&mut self, writer: &mut Writer) -> Result<(), Error> {
        self.held_postings = 0;
        let mut drafts = std::mem::take(&mut self.drafts).into_iter();
        drafts.try_for_each(|(group, draft)| draft.store(writer, group.key()))
    }
}
