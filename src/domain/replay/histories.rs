//! A replay's histories: each run's own, and those of its family and its session.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;

use crate::domain::guard::RuleSet;
use crate::domain::guard::history::{self, Event, History, Membership, Past, Scope};
use crate::domain::run::{Group, Run};
use crate::domain::time::Timestamp;

/// A history for each rule set. It lasts as long as a run that reads it.
struct BySet {
    sets: [RefCell<History>; 2],
    /// Of all the replay's histories.
    total_bytes: Rc<Cell<usize>>,
}

impl BySet {
    fn new(total_bytes: &Rc<Cell<usize>>) -> Rc<Self> {
        Rc::new(Self { sets: Default::default(), total_bytes: total_bytes.clone() })
    }

    fn add(&self, set: usize, entry: &history::Entry, at: Timestamp) {
        let mut history = self.sets[set].borrow_mut();
        let before = history.bytes();
        history.add(entry, at);
        self.total_bytes.update(|total| (total + history.bytes()).saturating_sub(before));
    }
}

impl Drop for BySet {
    fn drop(&mut self) {
        // Reading a history can grow it too, so it may hold more than was counted.
        let bytes = self.sets.iter().map(|history| history.borrow().bytes()).sum();
        self.total_bytes.update(|total| total.saturating_sub(bytes));
    }
}

#[derive(Default)]
pub(super) struct OpenGroups {
    /// The groups that have runs still to come, with how many.
    open: HashMap<Group, (usize, Rc<BySet>)>,
    total_bytes: Rc<Cell<usize>>,
}

#[derive(Clone, Default)]
pub(super) struct Histories {
    member: Membership,
    /// By [`Scope::KEPT`].
    kept: [Option<Rc<BySet>>; 3],
}

impl OpenGroups {
    /// Of every history that it has made and that is still in use.
    pub fn bytes(&self) -> usize {
        self.total_bytes.get()
    }

    pub fn contains(&self, group: Group) -> bool {
        self.open.contains_key(&group)
    }

    /// Gives the means to add what its other runs did.
    pub fn open(&mut self, group: Group, runs_to_judge: usize) -> Histories {
        let shared = BySet::new(&self.total_bytes);
        self.open.insert(group, (runs_to_judge, shared.clone()));
        let session = group.scope() == Scope::Session;
        let mut only =
            Histories { member: Membership { family: !session, session }, ..Histories::default() };
        only.kept[group.scope() as usize] = Some(shared);
        only
    }

    pub fn join(&mut self, run: &Run) -> Histories {
        let mut kept = [Some(BySet::new(&self.total_bytes)), None, None];
        for group in run.groups() {
            let Entry::Occupied(mut open) = self.open.entry(group) else { continue };
            kept[group.scope() as usize] = Some(open.get().1.clone());
            match open.get().0 {
                ..=1 => drop(open.remove()),
                _ => open.get_mut().0 -= 1,
            }
        }
        Histories {
            member: Membership { family: kept[1].is_some(), session: kept[2].is_some() },
            kept,
        }
    }
}

impl Histories {
    pub fn with_past<T>(&self, set: usize, read: impl FnOnce(&mut Past) -> T) -> T {
        let mut borrowed =
            self.kept.each_ref().map(|own| Some(own.as_ref()?.sets[set].borrow_mut()));
        read(&mut Past {
            member: self.member,
            histories: borrowed.each_mut().map(Option::as_deref_mut),
        })
    }

    /// Adds those of the event's entries that are `wanted`.
    pub fn add(
        &self,
        (set, rules): (usize, &RuleSet),
        (at, event): (Timestamp, &Event),
        wanted: impl Fn(&history::Entry) -> bool,
    ) {
        for (kept, history) in Scope::KEPT.into_iter().zip(&self.kept) {
            let Some(history) = history else { continue };
            let entries = rules.entries(event, |scope| scope.is_held_by(kept, self.member));
            entries.iter().filter(|own| wanted(own)).for_each(|own| history.add(set, own, at));
        }
    }
}
