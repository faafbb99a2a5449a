//! Ceilings and floors, which are always round numbers.

use std::collections::BTreeMap;
use std::fmt;

use crate::domain::json::Number;

/// A bound is this many times the largest ordinary value.
const HEADROOM: i32 = 4;
/// One call in this many may be an outlier, which sets no bound.
const CALLS_PER_OUTLIER: u64 = 100;

/// A positive number with one significant digit, by its place among 1, 2, … 9, 10, 20, …
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round(i32);

impl Round {
    pub const TEN: Self = Self(9);
    const LEAST: Self = Self(-9 * 9);
    /// It stands for every larger number too.
    const MOST: Self = Self(9 * 18);

    /// The least that is not under the number's magnitude. `None` for zero.
    pub fn above(number: Number) -> Option<Self> {
        let Some(plain) = number.plain() else {
            return Some(if number.scaled(0).is_some() { Self::LEAST } else { Self::MOST });
        };
        let (plain, is_significant) =
            (plain.trim_start_matches('-'), |own| matches!(own, '1'..='9'));
        let (first, point) = (plain.find(is_significant)?, plain.find('.').unwrap_or(plain.len()));
        let exponent = point as i64 - first as i64 - i64::from(first < point);
        let has_more = plain[first + 1..].contains(is_significant);
        let place = exponent * 9 + i64::from(plain.as_bytes()[first] - b'1') + i64::from(has_more);
        Some(Self(place.clamp(Self::LEAST.0.into(), Self::MOST.0.into()) as i32))
    }

    fn digit_and_exponent(self) -> (i32, i32) {
        (self.0.rem_euclid(9) + 1, self.0.div_euclid(9))
    }

    /// `None` if that is too large to be told from larger numbers.
    pub fn with_headroom(self) -> Option<Self> {
        let (digit, exponent) = self.digit_and_exponent();
        let place = match digit * HEADROOM {
            product @ ..10 => exponent * 9 + product - 1,
            product => (exponent + 1) * 9 + (product + 9) / 10 - 1,
        };
        Some(Self(place)).filter(|own| *own < Self::MOST)
    }
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.digit_and_exponent() {
            (digit, exponent @ 0..) => write!(out, "{digit}{}", "0".repeat(exponent as usize)),
            (digit, exponent) => write!(out, "0.{}{digit}", "0".repeat((-exponent - 1) as usize)),
        }
    }
}

/// Calls, by how far from zero a field went in each, on one side of it.
#[derive(Default)]
pub struct Extremes {
    calls: BTreeMap<Round, u64>,
    /// The latest call, and where it is counted so far.
    latest: Option<(u64, Round)>,
}

impl Extremes {
    pub fn add(&mut self, call: u64, size: Round) {
        if let Some((_, counted)) = self.latest.filter(|(latest, _)| *latest == call) {
            if size <= counted {
                return;
            }
            *self.calls.entry(counted).or_default() -= 1;
        }
        *self.calls.entry(size).or_default() += 1;
        self.latest = Some((call, size));
    }

    /// The furthest that the field's `calls` go, outliers aside.
    pub fn ordinary(&self, calls: u64) -> Option<Round> {
        let mut beyond = 0;
        self.calls.iter().rev().find_map(|(size, own)| {
            beyond += own;
            (beyond > calls / CALLS_PER_OUTLIER).then_some(*size)
        })
    }

    /// The calls that go past `bound`, or past zero.
    pub fn beyond(&self, bound: Option<Round>) -> u64 {
        self.calls.iter().filter(|(size, _)| Some(**size) > bound).map(|(_, calls)| calls).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(text: &str) -> Option<Round> {
        Round::above(Number::parse(text).unwrap())
    }

    #[test]
    fn a_number_is_rounded_away_from_zero_exactly() {
        for (number, rounded, bound) in [
            ("1", "1", "4"),
            ("50.0", "50", "200"),
            ("-608", "700", "3000"),
            ("9.5", "10", "40"),
            ("0.031", "0.04", "0.2"),
            ("2e3", "2000", "8000"),
            ("100.00000000000000000001", "200", "800"),
            ("1e-900", "0.000000001", "0.000000004"),
        ] {
            let own = round(number).unwrap();
            assert_eq!(
                [own, own.with_headroom().unwrap()].map(|own| own.to_string()),
                [rounded, bound]
            );
        }
        assert_eq!(round("-0.0"), None);
        assert_eq!(round("1e900").unwrap().with_headroom(), None);
    }

    #[test]
    fn a_call_counts_once_and_an_outlier_sets_no_bound() {
        let mut extremes = Extremes::default();
        for call in 0..100 {
            let largest = if call == 7 { "5000" } else { "30" };
            ["20", largest, "3"]
                .into_iter()
                .for_each(|own| extremes.add(call, round(own).unwrap()));
        }
        assert_eq!(extremes.ordinary(100), round("30"));
        assert_eq!([None, round("20"), round("30")].map(|own| extremes.beyond(own)), [100, 100, 1]);
    }
}
