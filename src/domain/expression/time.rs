//! Timestamps and durations, to the nanosecond and over CEL's ranges.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::doubt::Fault;
use super::number::Number;
use super::value::{Evaluated, Value};
use super::work::Work;

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const SECOND: i64 = 1_000_000_000;

/// The years 1 to 9999. `jiff::Timestamp` ends before 9999-12-31, which data uses for "never".
const TIMES: RangeInclusive<SignedDuration> =
    SignedDuration::from_secs(-62_135_596_800)..=SignedDuration::new(253_402_300_799, 999_999_999);

/// Ten thousand years.
const MAX_DURATION_SECONDS: i64 = 315_576_000_000;
const OUT_OF_RANGE: &str = "is out of range";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Time(SignedDuration);

impl Time {
    pub fn new(since_epoch: SignedDuration) -> Result<Self, Fault> {
        Ok(TIMES.contains(&since_epoch).then_some(Self(since_epoch)).ok_or(OUT_OF_RANGE)?)
    }

    pub fn from_seconds(seconds: &Number, work: &mut Work) -> Result<Self, Fault> {
        Self::new(exactly(&seconds.multiply(&SECOND.into(), work)?)?)
    }

    /// RFC 3339, or a date or a time with no offset, which is read in `zone`.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self, Fault> {
        let is_dashed = text.len() <= 64 && text.as_bytes().get(4) == Some(&b'-');
        let pieces = (is_dashed.then(|| Pieces::parse(text).ok()).flatten())
            .filter(|pieces| pieces.time_zone_annotation().is_none())
            .ok_or("needs a date or a time such as 2024-05-15 or 2024-05-15T15:00:00Z")?;
        let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = pieces.to_numeric_offset().unwrap_or_else(|| {
            match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => offset,
                AmbiguousOffset::Gap { before, .. } | AmbiguousOffset::Fold { before, .. } => {
                    before
                }
            }
        });
        Self::new(local.duration_since(EPOCH) - seconds_of(offset))
    }

    pub fn since_epoch(self) -> SignedDuration {
        self.0
    }

    pub fn in_zone(self, zone: &TimeZone) -> Result<DateTime, Fault> {
        let instant = jiff::Timestamp::from_duration(self.0).unwrap_or(jiff::Timestamp::MAX);
        let local = EPOCH.checked_add(self.0 + seconds_of(zone.to_offset(instant)));
        Ok(local.map_err(|_| OUT_OF_RANGE)?)
    }

    pub fn spell(self) -> Result<String, Fault> {
        Ok(format!("{}Z", self.in_zone(&TimeZone::UTC)?))
    }
}

fn seconds_of(offset: Offset) -> SignedDuration {
    SignedDuration::from_secs(offset.seconds().into())
}

/// An IANA name, or an offset such as `-08:00`.
pub(super) fn zone(name: &str) -> Result<TimeZone, Fault> {
    let fixed = || {
        let (hours, minutes) = name.strip_prefix(['+', '-']).unwrap_or(name).split_once(':')?;
        let below = |digits: &str, limit| {
            let is_plain = digits.len() == 2 && !digits.starts_with('+');
            digits.parse::<u8>().ok().filter(|&count| is_plain && count < limit).map(i32::from)
        };
        let seconds = below(hours, 24)? * 3_600 + below(minutes, 60)? * 60;
        let offset = Offset::from_seconds(if name.starts_with('-') { -seconds } else { seconds });
        offset.ok().map(TimeZone::fixed)
    };
    let named = || TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    let zone = (name.len() <= 64).then(|| fixed().or_else(named)).flatten();
    Ok(zone.ok_or("needs a time zone such as Europe/Paris or -08:00")?)
}

pub(super) fn duration<'a>(span: SignedDuration) -> Evaluated<'a> {
    let fits = span.as_secs().abs() <= MAX_DURATION_SECONDS;
    Ok(fits.then_some(Value::Duration(span)).ok_or(OUT_OF_RANGE)?)
}

/// Such as `1h30m` or `-1.5s`.
pub(super) fn parse_duration<'a>(text: &str, work: &mut Work) -> Evaluated<'a> {
    const NO_DURATION: &str = "needs a duration such as 24h or 1h30m, in h, m, s, ms, us or ns";
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    work.spend(2 * text.len())?;
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return duration(SignedDuration::ZERO);
    }
    let mut nanoseconds = Number::from(0);
    loop {
        let (count, after) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or(NO_DURATION)?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit {
            _ if count.is_empty() => return Err(NO_DURATION.into()),
            "h" => 3_600 * SECOND,
            "m" => 60 * SECOND,
            "s" => SECOND,
            "ms" => 1_000_000,
            "us" | "µs" => 1_000,
            "ns" => 1,
            _ => return Err(NO_DURATION.into()),
        };
        let part = Number::parse(count, work)?.multiply(&unit.into(), work)?;
        (nanoseconds, rest) = (nanoseconds.add(&part, work)?, after);
        if rest.is_empty() {
            let span = exactly(&nanoseconds)?;
            return duration(if text.starts_with('-') { -span } else { span });
        }
    }
}

pub(super) fn spell_duration(span: SignedDuration, work: &mut Work) -> Result<String, Fault> {
    Ok(Number::fraction(span.as_nanos(), SECOND.into(), work)?.spell(work)? + "s")
}

fn exactly(nanoseconds: &Number) -> Result<SignedDuration, Fault> {
    let whole = nanoseconds.whole().ok_or("is finer than a nanosecond")?;
    let seconds = i64::try_from(whole / i128::from(SECOND)).map_err(|_| OUT_OF_RANGE)?;
    Ok(SignedDuration::new(seconds, (whole % i128::from(SECOND)) as i32))
}
