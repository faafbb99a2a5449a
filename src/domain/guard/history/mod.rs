//! What rules know of earlier calls. Each call is read once, into running totals and indexes, so
//! a question costs the same however many calls there have been.

mod clause;
mod event;
mod result;
mod results;
mod scope;
mod series;
mod total;

use foldhash::{HashMap, HashSet};

pub use self::clause::{Clause, Measure, Query};
pub(super) use self::event::Addition;
pub use self::event::{CallEvent, Entry, Event, Progress};
pub use self::result::read_result;
pub(super) use self::results::Kept;
use self::results::Results;
pub use self::scope::{Membership, Past, Scope};
use self::series::Series;
use self::total::Total;
pub use self::total::{Amount, Truth};
use crate::domain::record::Fingerprint;
use crate::domain::time::Timestamp;

/// Roughly what a total, a count or a dated value takes in its map.
const BYTES_PER_ITEM: usize = 128;
/// Past this many, a new value is not remembered, and so counts as never seen.
const MOST_SEEN: usize = 8 << 20;

/// For one rule set, and one run, family or session.
#[derive(Debug, Default)]
pub struct History {
    series: HashMap<Fingerprint, Series>,
    /// How many values the series hold singly.
    values: usize,
    calls: HashMap<Fingerprint, Calls>,
    results: Results,
    seen: HashSet<Fingerprint>,
    tokens: u64,
    entries: u64,
}

/// When an entry happened, and then how many were added before it, which settles ties.
pub(super) type Order = (Timestamp, u64);

/// The calls that might have given a fact its result, and have not.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Calls {
    pub unfinished: i64,
    pub last_failure: Option<Order>,
}

impl History {
    /// `at` is when the event happened, which orders results.
    pub fn add(&mut self, entry: &Entry, at: Timestamp) {
        self.entries += 1;
        let at = (at, self.entries);
        match &entry.adds {
            Addition::Total { key, value, dated } => {
                self.values += usize::from(dated.is_some() || value.is_distinct());
                self.series.entry(*key).or_default().add(*value, *dated);
            }
            Addition::Calls { key, unfinished, failed } => {
                self.count(*key, *unfinished, failed.then_some(at))
            }
            Addition::Result { key, value, keeps_all } => {
                self.results.add(*key, value, *keeps_all, at)
            }
            Addition::Seen(values) => {
                self.seen.extend(values.iter().take(MOST_SEEN.saturating_sub(self.seen.len())))
            }
            Addition::Tokens(tokens) => self.tokens = self.tokens.saturating_add(*tokens),
        }
    }

    /// Takes back what the start of a call added.
    pub fn remove(&mut self, entry: &Entry) {
        match &entry.adds {
            Addition::Total { key, value, dated } => {
                self.values -= usize::from(dated.is_some() || value.is_distinct());
                self.series.get_mut(key).expect("it was added").remove(*value, *dated);
            }
            Addition::Calls { key, unfinished, .. } => self.count(*key, -unfinished, None),
            _ => unreachable!("a start adds only to totals and counts"),
        }
    }

    fn count(&mut self, key: Fingerprint, unfinished: i8, failure: Option<Order>) {
        let calls = self.calls.entry(key).or_default();
        calls.unfinished += i64::from(unfinished);
        calls.last_failure = calls.last_failure.max(failure);
        if *calls == Calls::default() {
            self.calls.remove(&key);
        }
    }

    pub(super) fn answer(&mut self, query: &Query, now: Timestamp) -> Truth {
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

    pub(super) fn calls(&self, key: &Fingerprint) -> Calls {
        self.calls.get(key).copied().unwrap_or_default()
    }

    pub(super) fn results(&self, key: &Fingerprint) -> Option<&Kept> {
        self.results.get(key)
    }

    pub(super) fn has_seen(&self, value: &Fingerprint) -> bool {
        self.seen.contains(value)
    }

    /// Roughly the bytes of memory that it holds.
    pub fn bytes(&self) -> usize {
        (self.series.len() + self.values + self.calls.len()) * BYTES_PER_ITEM
            + self.seen.capacity() * size_of::<Fingerprint>()
            + self.results.bytes()
    }
}
