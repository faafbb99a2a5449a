//! Exact US dollars.

use std::fmt;
use std::io::Write;

use serde::{Deserialize, Serialize, Serializer};

use super::json::{Number, embed};

const PLACES: u32 = 12;
const UNITS_PER_DOLLAR: u128 = 10u128.pow(PLACES);

/// A count of 10^-12 dollars. Sums saturate, which halts any run that has a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Money(u128);

impl Money {
    /// Reads a JSON number, rounded to 12 places. `None` if it is negative, huge or no number.
    pub fn parse(text: &str) -> Option<Self> {
        Self::of(Number::parse(text)?)
    }

    pub fn of(number: Number<'_>) -> Option<Self> {
        number.scaled(PLACES).filter(|_| !number.is_negative()).map(Self)
    }

    pub const fn from_units(units: u128) -> Self {
        Self(units)
    }

    pub fn units(self) -> u128 {
        self.0
    }

    pub fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// What `count` things cost at this much a million, rounded up.
    pub fn per_million(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count.into()).div_ceil(1_000_000))
    }

    /// Multiplied by a number that is held as that many dollars, and rounded up.
    pub fn times(self, factor: Self) -> Self {
        Self(self.0.saturating_mul(factor.0).div_ceil(UNITS_PER_DOLLAR))
    }

    /// How many times `other` it is, held as that many dollars.
    pub fn over(self, other: Self) -> Option<Self> {
        self.0.saturating_mul(UNITS_PER_DOLLAR).checked_div(other.0).map(Self)
    }

    /// To the nearest amount with so many decimal places.
    pub fn rounded(self, places: u32) -> Self {
        let step = 10u128.pow(PLACES.saturating_sub(places));
        Self(self.0.saturating_add(step / 2) / step * step)
    }

    /// Never below zero.
    pub fn minus(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Money {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = self.0 / UNITS_PER_DOLLAR;
        let (mut fraction, mut places) = ((self.0 % UNITS_PER_DOLLAR) as u64, PLACES as usize);
        if fraction == 0 {
            return write!(out, "{dollars}");
        }
        while fraction % 10 == 0 {
            (fraction, places) = (fraction / 10, places - 1);
        }
        write!(out, "{dollars}.{fraction:0places$}")
    }
}

/// A decimal number with every digit inside JSON; the count in the stored format.
impl Serialize for Money {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        use serde::ser::Error;
        if !out.is_human_readable() {
            return self.0.serialize(out);
        }
        let mut digits = std::io::Cursor::new([0; 48]);
        write!(digits, "{self}").map_err(S::Error::custom)?;
        embed(&digits.get_ref()[..digits.position() as usize], out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(text: &str) -> Money {
        Money::parse(text).unwrap()
    }

    #[test]
    fn sums_are_exact_where_floats_fall_short() {
        assert_eq!(usd("0.7").plus(usd("0.2")), usd("0.9"));
        assert_eq!((0..10).fold(Money::default(), |sum, _| sum.plus(usd("0.1"))), usd("1"));
    }

    #[test]
    fn amounts_round_to_twelve_places_and_are_never_negative() {
        assert_eq!(usd("0.30000000000000004").to_string(), "0.3");
        assert_eq!(usd("2.5e-6").to_string(), "0.0000025");
        assert_eq!(usd("0.0000000000005").to_string(), "0.000000000001");
        assert_eq!(Money::parse("-0.01"), None);
        assert_eq!(Money::parse("1e400"), None);
    }

    #[test]
    fn any_amount_survives_being_written_as_json() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let amount = Money(random.u128(..) >> random.u32(..128));
            assert_eq!(usd(&serde_json::to_string(&amount).unwrap()), amount);
        }
    }
}
