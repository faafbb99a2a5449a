//! A replay's histories: each run's own, and those of its family and its session.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;

use crate::domain::guard::RuleSet;
use crate::domain::guard::history::{self, Event, History, Membership, Past, Scope};
use crate::domain::run::{Group, Run};
use crate::domain::time::Timestamp;

/// A history for each rule set. It lasts as long as a run that reads it.
type BySet = Rc<[RefCell<History>; 2]>;

/// The groups that have runs still to come, with how many.
#[derive(Default)]
pub(super) struct OpenGroups(HashMap<Group, (usize, BySet)>);

#[derive(Clone, Default)]
pub(super) struct Histories {
    member: Membership,
    /// By [`Scope::KEPT`].
    kept: [Option<BySet>; 3],
}

impl OpenGroups {
    pub fn contains(&self, group: Group) -> bool {
        self.0.contains_key(&group)
    }

    /// Gives the means to add what its other runs did.
    pub fn open(&mut self, group: Group, runs_to_judge: usize) -> Histories {
        let shared =
            &self.0.entry(group).insert_entry((runs_to_judge, BySet::default())).into_mut().1;
        let session = group.scope() == Scope::Session;
        let mut only =
            Histories { member: Membership { family: !session, session }, ..Histories::default() };
        only.kept[group.scope() as usize] = Some(shared.clone());
        only
    }

    pub fn join(&mut self, run: &Run) -> Histories {
        let mut kept = [Some(BySet::default()), None, None];
        for group in run.groups() {
            let Entry::Occupied(mut open) = self.0.entry(group) else { continue };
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
        let mut borrowed = self.kept.each_ref().map(|own| Some(own.as_ref()?[set].borrow_mut()));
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
            entries
                .iter()
                .filter(|own| wanted(own))
                .for_each(|own| history[set].borrow_mut().add(own, at));
        }
    }
}
