//! Which of a replay's changed calls its report lists.

use std::collections::BTreeMap;
use std::fmt;

use super::ChangedCall;
use crate::domain::id::Id;
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;

#[derive(Clone, Debug)]
pub struct Selection {
    /// Text that the tool's name, the rule or the reason holds, in any letter case.
    pub filter: Option<String>,
    /// What the tried rules decide.
    pub decision: Option<Decision>,
    /// Only the calls after this one.
    pub after: Option<Cursor>,
    pub limit: usize,
}

impl Selection {
    pub const ALL: Self = Self { filter: None, decision: None, after: None, limit: usize::MAX };
}

/// A call's place in time order: its millisecond, its run's ordinal and its step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor([u64; 3]);

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let numbers: Option<Vec<_>> = text.splitn(3, '-').map(|part| part.parse().ok()).collect();
        numbers?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [at, run, step] = self.0;
        write!(out, "{at}-{run}-{step}")
    }
}

/// What lies beyond the changes that were listed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unlisted {
    /// How many changes fit the selection, on every page.
    pub matching: u64,
    pub next: Option<Cursor>,
}

/// Holds only the earliest changes that are selected, whatever order they come in.
pub(super) struct Selected {
    selection: Selection,
    kept: BTreeMap<Cursor, ChangedCall>,
    matching: u64,
    has_more: bool,
}

impl Selected {
    pub fn new(selection: Selection) -> Self {
        let filter = selection.filter.map(|text| text.to_lowercase());
        let selection = Selection { filter, ..selection };
        Self { selection, kept: BTreeMap::new(), matching: 0, has_more: false }
    }

    pub fn offer(&mut self, at: Timestamp, change: ChangedCall) {
        let Selection { filter, decision, after, limit } = &self.selection;
        let mentions = |wanted: &String| {
            let mut texts = [&change.tool_name, &change.reason].into_iter().chain(&change.rule);
            texts.any(|text| text.to_lowercase().contains(wanted))
        };
        if decision.is_some_and(|wanted| wanted != change.after) || !filter.iter().all(mentions) {
            return;
        }
        self.matching += 1;
        let place = Cursor([at.millis(), change.run.ordinal(), change.step_index]);
        if Some(place) > *after {
            self.kept.insert(place, change);
        }
        if self.kept.len() > *limit {
            self.kept.pop_last();
            self.has_more = true;
        }
    }

    pub fn finish(self) -> (Vec<ChangedCall>, Unlisted) {
        let next = self.kept.keys().next_back().copied().filter(|_| self.has_more);
        (self.kept.into_values().collect(), Unlisted { matching: self.matching, next })
    }
}
