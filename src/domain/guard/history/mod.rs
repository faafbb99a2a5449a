//! What rules know of earlier calls. Each call is read once, into running totals, so a question
//! costs the same however many calls there have been.

mod clause;
mod result;
mod total;

use std::collections::BTreeMap;
use std::collections::btree_map;

use foldhash::HashMap;

pub use self::clause::{Clause, Entry, Measure, Query};
pub use self::result::read_result;
pub use self::total::{Amount, Truth};
use self::total::{Total, Value};
use super::CallKind;
use crate::domain::json::Json;
use crate::domain::record::Fingerprint;
use crate::domain::time::Timestamp;

/// Roughly what a total, a distinct value or a dated value takes in its map.
const BYTES_PER_ITEM: usize = 128;

/// How far back a rule looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Run,
    Session,
}

/// A call has started or, if there is a result, succeeded.
#[derive(Clone, Debug)]
pub struct CallEvent {
    pub kind: CallKind,
    pub name: String,
    pub args: Option<Json>,
    pub result: Option<Json>,
    /// When the call started.
    pub at: Timestamp,
}

impl CallEvent {
    /// The start of the call, and then its success if this is one.
    pub fn with_start(self) -> impl Iterator<Item = Self> {
        let start = self.result.is_some().then(|| Self { result: None, ..self.clone() });
        start.into_iter().chain([self])
    }

    pub fn bytes(&self) -> usize {
        let texts = self.args.iter().chain(&self.result).map(|json| json.text().len());
        size_of::<Self>() + texts.sum::<usize>()
    }
}

/// The totals of one rule set's clauses.
#[derive(Debug, Default)]
pub struct History {
    series: HashMap<Fingerprint, Series>,
    /// How many values the series hold singly.
    values: usize,
}

#[derive(Debug, Default)]
struct Series {
    /// Of the values that have not expired.
    total: Total,
    values: Option<Box<Values>>,
}

/// Kept only for clauses that have `within` or `distinct`.
#[derive(Debug, Default)]
struct Values {
    /// Expired ones too, since the clock may be set back. Each has its number of calls.
    dated: BTreeMap<(Timestamp, Value), u32>,
    /// Those before this have expired.
    from: Timestamp,
    distinct: HashMap<Fingerprint, u32>,
}

impl History {
    pub fn add(&mut self, entry: &Entry, at: Timestamp) {
        let series = self.series.entry(entry.key).or_default();
        self.values += usize::from(entry.expires || matches!(entry.value, Value::Distinct(_)));
        if entry.expires {
            *series.values().dated.entry((at, entry.value)).or_default() += 1;
        }
        if !entry.expires || at >= series.values().from {
            series.enter(entry.value);
        }
    }

    /// Takes back an entry that was added at `at`.
    pub fn remove(&mut self, entry: &Entry, at: Timestamp) {
        let series = self.series.get_mut(&entry.key).expect("it was added");
        self.values -= usize::from(entry.expires || matches!(entry.value, Value::Distinct(_)));
        if entry.expires {
            match series.values().dated.entry((at, entry.value)) {
                btree_map::Entry::Occupied(calls) if *calls.get() == 1 => drop(calls.remove()),
                btree_map::Entry::Occupied(mut calls) => *calls.get_mut() -= 1,
                btree_map::Entry::Vacant(_) => unreachable!("it was added"),
            }
        }
        if !entry.expires || at >= series.values().from {
            series.leave(entry.value);
        }
    }

    pub fn answer(&mut self, query: &Query, now: Timestamp) -> Truth {
        let (mut total, mut own) = (Total::default(), query.own);
        for key in query.keys.iter().flatten() {
            let Some(series) = self.series.get_mut(key) else { continue };
            if let Some(span) = query.clause.within {
                series.expire_before(now.minus(span));
            }
            own = own.filter(|value| !series.has_distinct(*value));
            total = total.plus(series.total);
        }
        total.plus(own.map(Total::of).unwrap_or_default()).lies_within(&query.clause.bounds)
    }

    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        (self.series.len() + self.values) * BYTES_PER_ITEM
    }
}

impl Series {
    fn values(&mut self) -> &mut Values {
        self.values.get_or_insert_default()
    }

    fn has_distinct(&self, value: Value) -> bool {
        let Value::Distinct(value) = value else { return false };
        self.values.as_ref().is_some_and(|values| values.distinct.contains_key(&value))
    }

    fn enter(&mut self, value: Value) {
        if !self.has_distinct(value) {
            self.total = self.total.plus(Total::of(value));
        }
        if let Value::Distinct(value) = value {
            *self.values().distinct.entry(value).or_default() += 1;
        }
    }

    fn leave(&mut self, value: Value) {
        if let Value::Distinct(value) = value {
            let distinct = &mut self.values().distinct;
            match distinct.get_mut(&value).expect("it was entered") {
                1 => drop(distinct.remove(&value)),
                calls => *calls -= 1,
            }
        }
        if !self.has_distinct(value) {
            self.total = self.total.minus(Total::of(value));
        }
    }

    /// Visits only the values that the start of the window passes over.
    fn expire_before(&mut self, from: Timestamp) {
        let before = std::mem::replace(&mut self.values().from, from);
        let dated = std::mem::take(&mut self.values().dated);
        let first_at = |at| (at, Value::Amount(Amount::MIN));
        let passed = dated.range(first_at(before.min(from))..first_at(before.max(from)));
        for value in passed.flat_map(|((_, value), calls)| (0..*calls).map(|_| *value)) {
            if from > before { self.leave(value) } else { self.enter(value) }
        }
        self.values().dated = dated;
    }
}
