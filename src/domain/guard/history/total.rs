//! A running total that calls enter and leave.
//!
//! It is read as a range, so that an odd value widens it and cannot move it: whoever writes the
//! arguments cannot switch a rule off with one.

use std::ops::RangeInclusive;

use crate::domain::json::Number;
use crate::domain::money::Money;
use crate::domain::record::Fingerprint;

const PLACES: u32 = 18;

/// A number that rules add up, exact to 18 decimal places and below 1.7e20.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount(i128);

impl Amount {
    pub const MIN: Self = Self(i128::MIN);
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(10_i128.pow(PLACES));
    pub const MAX: Self = Self(i128::MAX);

    pub fn of(number: Number<'_>) -> Option<Self> {
        let magnitude = i128::try_from(number.scaled(PLACES)?).ok()?;
        Some(Self(if number.is_negative() { -magnitude } else { magnitude }))
    }

    /// To the nearest 12 places, as stored counters hold it. `None` if it is negative.
    pub fn rounded(self) -> Option<Money> {
        const PER_UNIT: u128 = 1_000_000;
        Some(Money::from_units((u128::try_from(self.0).ok()? + PER_UNIT / 2) / PER_UNIT))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::domain::guard) enum Value {
    Amount(Amount),
    /// Counts as one, however often it comes.
    Distinct(Fingerprint),
    /// A sum met something that is no amount.
    NoAmount,
    /// A call that could not be read, which may or may not count as one.
    Perhaps,
}

impl Value {
    pub fn is_distinct(self) -> bool {
        matches!(self, Self::Distinct(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Truth {
    No,
    Unknown,
    Yes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Total {
    positive: u128,
    negative: u128,
    /// Values that were no amount, and the times that either sum has overflowed.
    unknown: u64,
    perhaps: u64,
}

impl Total {
    /// A distinct value counts as one: the caller leaves out its repeats.
    pub fn of(value: Value) -> Self {
        match value {
            Value::Amount(Amount(amount @ 0..)) => {
                Self { positive: amount.unsigned_abs(), ..Self::default() }
            }
            Value::Amount(Amount(amount)) => {
                Self { negative: amount.unsigned_abs(), ..Self::default() }
            }
            Value::Distinct(_) => Self::of(Value::Amount(Amount::ONE)),
            Value::NoAmount => Self { unknown: 1, ..Self::default() },
            Value::Perhaps => Self { perhaps: 1, ..Self::default() },
        }
    }

    pub fn plus(self, other: Self) -> Self {
        let (positive, carry) = self.positive.overflowing_add(other.positive);
        let (negative, negative_carry) = self.negative.overflowing_add(other.negative);
        let unknown = self.unknown + other.unknown + u64::from(carry) + u64::from(negative_carry);
        Self { positive, negative, unknown, perhaps: self.perhaps + other.perhaps }
    }

    pub fn minus(self, other: Self) -> Self {
        let (positive, borrow) = self.positive.overflowing_sub(other.positive);
        let (negative, negative_borrow) = self.negative.overflowing_sub(other.negative);
        let unknown = other.unknown + u64::from(borrow) + u64::from(negative_borrow);
        assert!(unknown <= self.unknown && other.perhaps <= self.perhaps, "it was never added");
        let (unknown, perhaps) = (self.unknown - unknown, self.perhaps - other.perhaps);
        Self { positive, negative, unknown, perhaps }
    }

    pub fn lies_within(self, bounds: &RangeInclusive<Amount>) -> Truth {
        match self.range() {
            Some((low, high)) if bounds.contains(&low) && bounds.contains(&high) => Truth::Yes,
            Some((low, high)) if high < *bounds.start() || low > *bounds.end() => Truth::No,
            _ => Truth::Unknown,
        }
    }

    /// A negative amount may be a true credit or a way to make room, so it counts both ways.
    fn range(self) -> Option<(Amount, Amount)> {
        let positive = i128::try_from(self.positive).ok().filter(|_| self.unknown == 0)?;
        let low = positive.checked_sub_unsigned(self.negative)?;
        let high = positive.checked_add(i128::from(self.perhaps) * Amount::ONE.0)?;
        Some((Amount(low), Amount(high)))
    }
}
