//! Durations as Go spells them.

use std::time::Duration;

const UNITS: [(&str, u64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("\u{B5}s", 1_000),
    ("\u{3BC}s", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Such as `250ms`, `1.5s` or `1h30m`. None if it is negative, or over Go's 292 years.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let is_numeric = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut nanos = 0_u64;
    loop {
        let (amount, after) = rest.split_at(rest.find(|letter| !is_numeric(letter))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let (_, unit) = UNITS.into_iter().find(|(name, _)| *name == unit)?;
        nanos = nanos.checked_add(times(amount, unit)?)?;
        rest = after;
        if rest.is_empty() {
            return i64::try_from(nanos).is_ok().then(|| Duration::from_nanos(nanos));
        }
    }
}

fn times(amount: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return None;
    }
    let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().ok()? };
    let digits = fraction.bytes().rev().map(|digit| u64::from(digit - b'0'));
    whole.checked_mul(unit)?.checked_add(digits.fold(0, |sum, digit| (sum + digit * unit) / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_go_reads_them() {
        for (text, millis) in
            [("0", 0), ("250ms", 250), ("1h30m", 5_400_000), ("1.5s", 1_500), ("+.25m1.s", 16_000)]
        {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "5", "s", ".s", "1.2.3s", "-1s", "1d", "1 s", "1s5", "1S", "2562048h"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }
}
