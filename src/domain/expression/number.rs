//! Exact numbers. Each is a fraction, so no sum or quotient is ever rounded.

use std::cmp::Ordering;
use std::sync::Arc;

use num_rational::BigRational;
use num_traits::{Pow, Signed, ToPrimitive};

use super::doubt::Fault;
use super::work::Work;
use crate::domain::json;

/// For a numerator or a denominator. Every 64-bit float fits, as JSON writes it.
const MAX_BITS: u64 = 2_048;
const TOO_LONG: &str = "has too many digits to be exact";

#[derive(Clone)]
pub(super) enum Number {
    /// A numerator and a positive denominator, not always in lowest terms.
    Small(i64, i64),
    Big(Arc<BigRational>),
}

#[derive(Clone, Copy)]
pub(super) enum Rounding {
    Down,
    Up,
    TowardZero,
    /// Halves go away from zero.
    Nearest,
}

impl From<i64> for Number {
    fn from(whole: i64) -> Self {
        Self::Small(whole, 1)
    }
}

impl Number {
    /// Reads a decimal as JSON, CEL or a person writes it, so `+1`, `007` and `.5` too.
    #[inline]
    pub fn parse(text: &str, work: &mut Work) -> Result<Self, Fault> {
        work.scan(text.len())?;
        Self::parse_short(text).map_or_else(|| Self::parse_long(text, work), Ok)
    }

    #[inline]
    fn parse_short(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        if unsigned.len() > 18 || !unsigned.ends_with(|last: char| last.is_ascii_digit()) {
            return None;
        }
        let (mut top, mut bottom, mut past_point) = (0, 1, false);
        for byte in unsigned.bytes() {
            match byte {
                b'0'..=b'9' => {
                    top = top * 10 + i64::from(byte - b'0');
                    bottom *= if past_point { 10 } else { 1 };
                }
                b'.' if !past_point => past_point = true,
                _ => return None,
            }
        }
        Some(Self::Small(if unsigned.len() < text.len() { -top } else { top }, bottom))
    }

    fn parse_long(text: &str, work: &mut Work) -> Result<Self, Fault> {
        const NO_NUMBER: &str = "is not a number";
        work.allocate(text.len() + 100)?;
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') {
            return Err(NO_NUMBER.into());
        }
        let rest = unsigned.trim_start_matches('0');
        let zero = if rest.starts_with(|first: char| first.is_ascii_digit()) { "" } else { "0" };
        let sign = if text.starts_with('-') { "-" } else { "" };
        let as_json = format!("{sign}{zero}{rest}");
        let plain = json::Number::parse(&as_json).ok_or(NO_NUMBER)?.plain();
        let plain = plain.filter(|plain| plain.len() as u64 <= MAX_BITS / 3).ok_or(TOO_LONG)?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        work.spend(cost(plain.len() as u64 * 7))?;
        let spelt = format!("{whole}{fraction}/1{}", "0".repeat(fraction.len()));
        Self::from_big(spelt.parse().map_err(|_| NO_NUMBER)?)
    }

    /// `bottom` is positive.
    #[inline]
    pub fn fraction(top: i128, bottom: i128, work: &mut Work) -> Result<Self, Fault> {
        if let (Ok(top), Ok(bottom)) = (top.try_into(), bottom.try_into()) {
            return Ok(Self::Small(top, bottom));
        }
        work.spend(cost(256))?;
        Self::from_big(BigRational::new(top.into(), bottom.into()))
    }

    fn from_big(big: BigRational) -> Result<Self, Fault> {
        match (big.numer().to_i64(), big.denom().to_i64()) {
            (Some(top), Some(bottom)) => Ok(Self::Small(top, bottom)),
            _ if big.numer().bits().max(big.denom().bits()) > MAX_BITS => Err(TOO_LONG.into()),
            _ => Ok(Self::Big(Arc::new(big))),
        }
    }

    /// Also pays for one operation on it.
    fn to_big(&self, work: &mut Work) -> Result<BigRational, Fault> {
        let big = match self {
            &Self::Small(top, bottom) => BigRational::new(top.into(), bottom.into()),
            Self::Big(big) => (**big).clone(),
        };
        work.spend(2 * cost(big.numer().bits() + big.denom().bits()))?;
        Ok(big)
    }

    /// Both as fractions, if no product or sum of two of their parts can overflow.
    #[inline]
    fn both_small(&self, other: &Self) -> Option<[i128; 4]> {
        match (self, other) {
            (&Self::Small(a, b), &Self::Small(c, d)) => Some([a, b, c, d].map(i128::from)),
            _ => None,
        }
    }

    #[inline]
    pub fn compare(&self, other: &Self, work: &mut Work) -> Result<Ordering, Fault> {
        if let Some([a, b, c, d]) = self.both_small(other) {
            return Ok((a * d).cmp(&(c * b)));
        }
        let (left, right) = (self.to_big(work)?, other.to_big(work)?);
        Ok((left.numer() * right.denom()).cmp(&(right.numer() * left.denom())))
    }

    pub fn add(&self, other: &Self, work: &mut Work) -> Result<Self, Fault> {
        match self.both_small(other) {
            Some([a, b, c, d]) if b == d => Self::fraction(a + c, b, work),
            // Of two decimals, one's denominator divides the other's, so a long sum stays small.
            Some([a, b, c, d]) if b % d == 0 => Self::fraction(a + c * (b / d), b, work),
            Some([a, b, c, d]) if d % b == 0 => Self::fraction(a * (d / b) + c, d, work),
            Some([a, b, c, d]) => Self::fraction(a * d + c * b, b * d, work),
            None => Self::from_big(self.to_big(work)? + other.to_big(work)?),
        }
    }

    pub fn subtract(&self, other: &Self, work: &mut Work) -> Result<Self, Fault> {
        self.add(&other.negate(work)?, work)
    }

    pub fn negate(&self, work: &mut Work) -> Result<Self, Fault> {
        self.multiply(&Self::from(-1), work)
    }

    pub fn multiply(&self, other: &Self, work: &mut Work) -> Result<Self, Fault> {
        match self.both_small(other) {
            Some([a, b, c, d]) => Self::fraction(a * c, b * d, work),
            None => Self::from_big(self.to_big(work)? * other.to_big(work)?),
        }
    }

    pub fn divide(&self, other: &Self, work: &mut Work) -> Result<Self, Fault> {
        if matches!(other, Self::Small(0, _)) {
            return Err("divides by zero".into());
        }
        match self.both_small(other) {
            Some([a, b, c, d]) => Self::fraction(a * d * c.signum(), b * c.abs(), work),
            None => Self::from_big(self.to_big(work)? / other.to_big(work)?),
        }
    }

    /// It has the sign of `self`.
    pub fn remainder(&self, other: &Self, work: &mut Work) -> Result<Self, Fault> {
        let times = self.divide(other, work)?.round(Rounding::TowardZero, work)?;
        self.subtract(&times.multiply(other, work)?, work)
    }

    pub fn round(&self, rounding: Rounding, work: &mut Work) -> Result<Self, Fault> {
        if let Some([top, bottom, ..]) = self.both_small(self) {
            let whole = match rounding {
                Rounding::Down => top.div_euclid(bottom),
                Rounding::Up => -(-top).div_euclid(bottom),
                Rounding::TowardZero => top / bottom,
                Rounding::Nearest => (2 * top + top.signum() * bottom) / (2 * bottom),
            };
            return Self::fraction(whole, 1, work);
        }
        let big = self.to_big(work)?;
        Self::from_big(match rounding {
            Rounding::Down => big.floor(),
            Rounding::Up => big.ceil(),
            Rounding::TowardZero => big.trunc(),
            Rounding::Nearest => big.round(),
        })
    }

    pub fn is_negative(&self) -> bool {
        match self {
            Self::Small(top, _) => *top < 0,
            Self::Big(big) => big.is_negative(),
        }
    }

    pub fn is_whole(&self) -> bool {
        match self {
            Self::Small(top, bottom) => top % bottom == 0,
            Self::Big(big) => big.is_integer(),
        }
    }

    /// None if it has a fraction. It saturates, since no position or time is that large.
    pub fn whole(&self) -> Option<i128> {
        let limit = if self.is_negative() { i128::MIN } else { i128::MAX };
        self.is_whole().then(|| match self {
            Self::Small(top, bottom) => (top / bottom).into(),
            Self::Big(big) => big.numer().to_i128().unwrap_or(limit),
        })
    }

    /// With no exponent and no needless zero. One such as a third is written `1/3`.
    pub fn spell(&self, work: &mut Work) -> Result<String, Fault> {
        if let Self::Small(whole, 1) = self {
            return Ok(whole.to_string());
        }
        let big = self.to_big(work)?;
        // A denominator has fewer factors of 2 or 5 than it has bits.
        let places = big.denom().bits();
        work.spend(cost(4 * places))?;
        let scaled = &big * Pow::pow(BigRational::from_integer(10.into()), places);
        let decimal = format!("{scaled}e-{places}");
        let plain = json::Number::parse(&decimal).and_then(|number| number.plain());
        Ok(plain.unwrap_or_else(|| big.to_string()))
    }
}

/// Of bringing a fraction of that many bits to lowest terms.
fn cost(bits: u64) -> usize {
    (30 + bits + bits * bits / 512) as usize
}
