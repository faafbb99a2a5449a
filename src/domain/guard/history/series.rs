//! One of a clause's totals, over a window of time if it has one.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use foldhash::HashMap;

use super::total::{Amount, Total, Value};
use crate::domain::record::Fingerprint;
use crate::domain::time::Timestamp;

#[derive(Debug, Default)]
pub(super) struct Series {
    /// Of the values that have not expired.
    pub total: Total,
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

impl Series {
    pub fn add(&mut self, value: Value, dated: Option<Timestamp>) {
        if let Some(at) = dated {
            *self.values().dated.entry((at, value)).or_default() += 1;
        }
        if dated.is_none_or(|at| at >= self.values().from) {
            self.enter(value);
        }
    }

    pub fn remove(&mut self, value: Value, dated: Option<Timestamp>) {
        match dated.map(|at| self.values().dated.entry((at, value))) {
            Some(Entry::Occupied(calls)) if *calls.get() == 1 => drop(calls.remove()),
            Some(Entry::Occupied(mut calls)) => *calls.get_mut() -= 1,
            Some(Entry::Vacant(_)) => unreachable!("it was added"),
            None => {}
        }
        if dated.is_none_or(|at| at >= self.values().from) {
            self.leave(value);
        }
    }

    pub fn has_distinct(&self, value: Value) -> bool {
        let Value::Distinct(value) = value else { return false };
        self.values.as_ref().is_some_and(|values| values.distinct.contains_key(&value))
    }

    /// Visits only the values that the start of the window passes over.
    pub fn expire_before(&mut self, from: Timestamp) {
        let before = std::mem::replace(&mut self.values().from, from);
        let dated = std::mem::take(&mut self.values().dated);
        let first_at = |at| (at, Value::Amount(Amount::MIN));
        let passed = dated.range(first_at(before.min(from))..first_at(before.max(from)));
        for value in passed.flat_map(|((_, value), calls)| (0..*calls).map(|_| *value)) {
            if from > before { self.leave(value) } else { self.enter(value) }
        }
        self.values().dated = dated;
    }

    fn values(&mut self) -> &mut Values {
        self.values.get_or_insert_default()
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
}
