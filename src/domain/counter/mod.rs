//! The counters behind rate limits, totals and repeats, and the calendar buckets that they use.

mod calendar;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use chrono::{Datelike, Months, NaiveTime, Timelike};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::calendar::{Calendar, ZoneChange};
use super::guard::Span;
use super::record::Fingerprint;
use super::time::Timestamp;
use super::token_bucket::TokenBuckets;
use super::tool::Period;
use super::zone::Zone;

const DAY: Duration = Duration::from_hours(24);
/// With more counts than this, an agent keeps those of each key only in the periods that rules use.
const CROWDED: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bucket {
    pub period: Period,
    /// For an hour, the instant at which it began. For a day or a month, its first local date
    /// read as UTC.
    pub start: Timestamp,
}

impl Bucket {
    pub fn containing(now: Timestamp, period: Period, timezone: Zone) -> Self {
        Self::in_zone(now, timezone)[period as usize]
    }

    fn in_zone(now: Timestamp, timezone: Zone) -> [Self; 3] {
        let local = timezone.local_time(now);
        let seconds = u64::from(local.minute() * 60 + local.second());
        let hour = now.minus(Duration::from_millis(seconds * 1000 + now.millis() % 1000));
        let day = Timestamp::from(local.date().and_time(NaiveTime::MIN).and_utc());
        let starts = [hour, day, day.minus(DAY * local.day0())];
        Period::ALL.map(|period| Self { period, start: starts[period as usize] })
    }

    /// The instants at which it opens and closes.
    pub fn span(self, timezone: Zone) -> (Timestamp, Timestamp) {
        let opening = |day| timezone.start_of_day(day).unwrap_or(Timestamp::MAX);
        let first = self.start.utc().date_naive();
        let next = match self.period {
            Period::Hourly => return (self.start, self.start.plus(Duration::from_hours(1))),
            Period::Daily => first.succ_opt(),
            Period::Monthly => first.checked_add_months(Months::new(1)),
        };
        (opening(first), next.map_or(Timestamp::MAX, opening))
    }

    /// Well after the bucket has closed in every timezone.
    pub fn forgotten_at(self) -> Timestamp {
        self.start.plus(DAY * if self.period == Period::Monthly { 34 } else { 3 })
    }
}

/// One value for each key in each bucket. Closed buckets are dropped as new ones open.
#[derive(Debug)]
pub struct Bucketed<Key, Value> {
    all: BTreeMap<Bucket, IndexMap<Key, Value, RandomState>>,
    entries: usize,
    capacity: usize,
}

impl<Key, Value> Default for Bucketed<Key, Value> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), entries: 0, capacity: 0 }
    }
}

impl<Key: Eq + Hash, Value: Copy + Default> Bucketed<Key, Value> {
    pub fn get(&self, bucket: Bucket, key: &Key) -> Value {
        self.all.get(&bucket).and_then(|all| all.get(key)).copied().unwrap_or_default()
    }

    pub fn entry(&mut self, bucket: Bucket, key: Key) -> &mut Value {
        let values = self.all.entry(bucket).or_default();
        let (entries, capacity) = (values.len(), values.capacity());
        let entry = values.entry(key);
        let index = entry.index();
        entry.or_default();
        self.entries += values.len() - entries;
        self.capacity += values.capacity() - capacity;
        &mut values[index]
    }

    pub fn entries(&self) -> usize {
        self.entries
    }

    /// Each entry also has its hash, and a place in a table of positions.
    pub fn bytes(&self) -> usize {
        self.capacity * (size_of::<(u64, Key, Value)>() + 10)
    }

    /// In the order in which the keys came, so that a long walk can pause and go on `from` there.
    pub fn within(&self, bucket: Bucket, from: usize) -> impl Iterator<Item = (&Key, &Value)> {
        self.all.get(&bucket).and_then(|all| all.get_range(from..)).into_iter().flatten()
    }

    /// Call it before counting in `buckets`.
    pub fn make_room(&mut self, [hour, ..]: [Bucket; 3], now: Timestamp) {
        if !self.all.contains_key(&hour) {
            self.forget_closed(now);
        }
    }

    pub fn forget_closed(&mut self, now: Timestamp) {
        self.all.retain(|bucket, _| bucket.forgotten_at() > now);
        self.entries = self.all.values().map(IndexMap::len).sum();
        self.capacity = self.all.values().map(IndexMap::capacity).sum();
    }
}

/// What one call adds to one counter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub counts: Counted,
    pub counter: Fingerprint,
    /// `None` for a counter of the run's own.
    pub buckets: Option<[Bucket; 3]>,
    pub amount: u128,
    /// For a counter that is one of many, by an argument or by subject.
    #[serde(default)]
    pub pool: Option<Pool>,
}

/// A counter that some of a rule's keys share, for periods that the rule does not use. If the rule
/// is changed to such a period, each key is taken to have used the whole pool. So the change can
/// block too much until that period ends, but never allows too much.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub counter: Fingerprint,
    /// By period: whether the call counts here in place of its own counter.
    pub takes: [bool; 3],
}

impl Pool {
    /// One of 256 for the rule. `None` if the rule has only its one counter.
    pub fn of(rule: Fingerprint, counter: Fingerprint) -> Option<Self> {
        let mut shared = rule;
        (shared[0], shared[1]) = (counter[0], !rule[1]);
        (counter != rule).then_some(Self { counter: shared, takes: [false; 3] })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Counted {
    Calls,
    Total,
    /// Proposals, whatever became of them. These are never given back.
    Repeats,
}

/// What a counter stood at when a call did not fit under it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub counter: Fingerprint,
    pub period: Option<Period>,
    pub used: u128,
}

impl Slot {
    pub fn shares_counter_with(&self, other: &Self) -> bool {
        self.counter == other.counter && self.buckets == other.buckets
    }

    /// The same in the counter of calls that only shadow rules counted.
    pub fn in_shadow(self) -> Self {
        let inverse = |counter: Fingerprint| counter.map(|byte| !byte);
        let pool = self.pool.map(|pool| Pool { counter: inverse(pool.counter), ..pool });
        Self { counter: inverse(self.counter), pool, ..self }
    }

    /// Where it counts, if that is in its agent's counters.
    pub fn places(&self) -> impl Iterator<Item = (Bucket, Fingerprint)> {
        self.buckets.into_iter().flatten().map(|bucket| {
            let pool = self.pool.filter(|pool| pool.takes[bucket.period as usize]);
            (bucket, pool.map_or(self.counter, |pool| pool.counter))
        })
    }
}

/// One run's own counters.
#[derive(Debug, Default)]
pub struct Tallies(pub HashMap<Fingerprint, u128>);

impl Tallies {
    pub fn used(&self, slot: &Slot) -> u128 {
        self.0.get(&slot.counter).copied().unwrap_or(0)
    }

    pub fn take(&mut self, slot: &Slot) {
        if slot.buckets.is_none() {
            self.0.insert(slot.counter, self.used(slot).saturating_add(slot.amount));
        }
    }

    pub fn give_back(&mut self, slot: &Slot) {
        if slot.buckets.is_none() {
            let left = self.used(slot).checked_sub(slot.amount).expect("a slot is given back once");
            self.0.insert(slot.counter, left);
        }
    }
}

/// The counters that an agent keeps for its runs.
#[derive(Debug, Default)]
pub struct Counters {
    pub calendar: Bucketed<Fingerprint, u128>,
    pub buckets: TokenBuckets,
}

impl Counters {
    pub fn bytes(&self) -> usize {
        self.calendar.bytes() + self.buckets.bytes()
    }

    /// What `slot`'s counter stands at over `span`. `tallies` are the run's own counters.
    pub fn used(&mut self, tallies: &Tallies, slot: &Slot, span: Span, now: Timestamp) -> u128 {
        match span {
            Span::Run => tallies.used(slot),
            Span::Calendar(period) => {
                let buckets = slot.buckets.expect("a calendar quota has its buckets");
                let used = |counter| self.calendar.get(buckets[period as usize], &counter);
                used(slot.counter).saturating_add(slot.pool.map_or(0, |pool| used(pool.counter)))
            }
            Span::Refilling { window, .. } => self.buckets.until_full(slot.counter, window, now),
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.calendar.entries() > CROWDED
    }

    /// Whether it already counts under this key in the longest period that the slot does.
    pub fn has(&self, slot: &Slot) -> bool {
        let own = slot.places().filter(|(_, counter)| *counter == slot.counter).last();
        slot.pool.is_none()
            || own.is_some_and(|(bucket, counter)| self.calendar.get(bucket, &counter) > 0)
    }

    pub fn take(&mut self, slot: &Slot, now: Timestamp) {
        let Some(buckets) = slot.buckets else { return };
        self.calendar.make_room(buckets, now);
        for (bucket, counter) in slot.places() {
            let used = self.calendar.entry(bucket, counter);
            *used = used.saturating_add(slot.amount);
        }
    }

    pub fn give_back(&mut self, slot: &Slot, now: Timestamp) {
        // An approval can outlast the buckets that it was counted in.
        for (bucket, counter) in slot.places().filter(|(own, _)| own.forgotten_at() > now) {
            let used = self.calendar.entry(bucket, counter);
            debug_assert!(*used >= slot.amount, "a slot is given back once");
            // A clock that was far ahead has made it forget buckets that are now open again.
            *used = used.saturating_sub(slot.amount);
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    fn at(time: &str) -> Timestamp {
        DateTime::parse_from_rfc3339(time).unwrap().into()
    }

    fn lisbon() -> Zone {
        Zone::named("Europe/Lisbon").unwrap()
    }

    fn minutes_in_bucket(time: &str, period: Period, timezone: Zone) -> usize {
        let bucket = Bucket::containing(at(time), period, timezone);
        let minutes = (0..6 * 24 * 60).map(|n| at(time).minus(DAY * 3).plus(DAY * n / 1440));
        minutes.filter(|now| Bucket::containing(*now, period, timezone) == bucket).count()
    }

    #[test]
    fn a_day_lasts_23_or_25_hours_when_the_clocks_change() {
        assert_eq!(minutes_in_bucket("2026-03-29T12:00:00Z", Period::Daily, lisbon()), 23 * 60);
        assert_eq!(minutes_in_bucket("2026-10-25T12:00:00Z", Period::Daily, lisbon()), 25 * 60);
    }

    #[test]
    fn the_hour_that_the_clocks_repeat_is_two_buckets() {
        assert_eq!(minutes_in_bucket("2026-10-25T00:30:00Z", Period::Hourly, lisbon()), 60);
    }

    #[test]
    fn hours_and_months_turn_where_the_agent_lives() {
        for period in [Period::Hourly, Period::Daily, Period::Monthly] {
            let bucket =
                |time| Bucket::containing(at(time), period, Zone::named("Asia/Kolkata").unwrap());
            assert_eq!(bucket("2026-05-31T17:30:00Z"), bucket("2026-05-31T18:29:59.999Z"));
            assert_ne!(bucket("2026-05-31T18:29:59.999Z"), bucket("2026-05-31T18:30:00Z"));
        }
    }

    #[test]
    fn a_pool_never_reads_less_than_a_key_has_used_and_leaves_used_periods_exact() {
        let (mut counters, mut random) = (Counters::default(), fastrand::Rng::with_seed(2));
        let (mut truth, start) = (Counters::default(), at("2026-05-04T00:00:00Z"));
        for minute in 0..4000 {
            let now = start.plus(Duration::from_mins(minute));
            let counter = random.u128(1..3000).to_le_bytes();
            let pool =
                Pool::of([0; 16], counter).map(|own| Pool { takes: [false, true, true], ..own });
            let buckets = Some(Calendar::from(lisbon()).buckets(now));
            let slot =
                Slot { counts: Counted::Total, counter, buckets, amount: random.u128(..9), pool };
            let exact = Slot { pool: None, ..slot };
            for period in Period::ALL {
                let (none, span) = (Tallies::default(), Span::Calendar(period));
                let (read, used) =
                    (counters.used(&none, &slot, span, now), truth.used(&none, &exact, span, now));
                assert!(read == used || (read > used && period != Period::Hourly));
            }
            counters.take(&slot, now);
            truth.take(&exact, now);
            if random.bool() {
                counters.give_back(&slot, now);
                truth.give_back(&exact, now);
            }
        }
        assert!(counters.calendar.entries() < truth.calendar.entries() * 2 / 3);
        counters.calendar.forget_closed(start.plus(DAY * 40));
        assert_eq!(counters.calendar.bytes(), 0);
    }

    #[test]
    fn a_slot_goes_back_to_the_bucket_that_it_came_from() {
        let slot = |now| Slot {
            counts: Counted::Calls,
            counter: [0; 16],
            buckets: Some(Calendar::from(lisbon()).buckets(now)),
            amount: 1,
            pool: None,
        };
        let (monday, tuesday) = (at("2026-05-04T12:00:00Z"), at("2026-05-05T12:00:00Z"));
        let (old, new) = (slot(monday), slot(tuesday));
        let mut counters = Counters::default();
        counters.take(&old, monday);
        counters.take(&new, tuesday);
        counters.give_back(&old, tuesday);
        let (none, daily) = (Tallies::default(), Span::Calendar(Period::Daily));
        assert_eq!([old, new].map(|slot| counters.used(&none, &slot, daily, tuesday)), [0, 1]);
    }
}
