//! Numbers, money and times, as people read them.

use std::time::Duration;

use maud::{Markup, html};

use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::engine::COUNTED_MATCHES;

fn grouped(digits: &str) -> String {
    let mut out = String::new();
    for (position, digit) in digits.chars().enumerate() {
        out.extend((position > 0 && (digits.len() - position).is_multiple_of(3)).then_some(','));
        out.push(digit);
    }
    out
}

pub fn count(number: u64) -> String {
    grouped(&number.to_string())
}

/// Such as `1 run` or `2 runs`.
/// The total of a search, which stops counting.
pub fn matches(total: u64) -> String {
    if total > COUNTED_MATCHES { format!("{}+", count(COUNTED_MATCHES)) } else { count(total) }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Such as `12.3k`, where room is short.
pub fn roughly(number: u64) -> String {
    match number {
        0..10_000 => count(number),
        10_000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        999_950..999_950_000 => format!("{:.1}M", number as f64 / 1e6),
        _ => format!("{:.1}B", number as f64 / 1e9),
    }
}

/// To the cent, or under a dollar to a hundredth of one.
pub fn usd(amount: Money) -> String {
    let rounded = amount.rounded(if dollars(amount) < 1.0 { 4 } else { 2 });
    if rounded == Money::default() && amount != rounded {
        return "<$0.0001".into();
    }
    let digits = rounded.to_string();
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let places = if fraction.len() > 2 { 4 } else { 2 };
    format!("${}.{fraction:0<places$}", grouped(whole))
}

/// `lacks_prices` says that something was used whose cost is not in `amount`.
pub fn spend(amount: Money, lacks_prices: bool) -> String {
    match lacks_prices {
        true if amount == Money::default() => "Unpriced".into(),
        true => format!("≥ {}", usd(amount)),
        false => usd(amount),
    }
}

/// Only for the length of a bar.
pub fn dollars(amount: Money) -> f64 {
    amount.to_string().parse().unwrap_or_default()
}

pub fn bytes(size: usize) -> String {
    match size {
        0..1_000_000 => format!("{} kB", size.div_ceil(1000)),
        _ => format!("{:.1} MB", size as f64 / 1e6),
    }
}

pub fn span(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        1..60 => format!("{:.1} s", span.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// `snake_case` or `CAPITALS` as words.
pub fn words(name: &str) -> String {
    let mut words = name.to_ascii_lowercase().replace('_', " ");
    words.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    words
}

/// The script rewrites it in the reader's own zone, in one of the styles that it knows.
pub fn time(at: Timestamp, style: &str) -> Markup {
    html! { time datetime=(at.to_string()) data-style=(style) { (at.to_string()) } }
}

/// Such as `5 min ago`.
pub fn ago(at: Timestamp) -> Markup {
    time(at, "ago")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_is_rounded_but_never_to_nothing() {
        let shown = ["0", "0.5", "0.00428", "0.00001", "1234.567"];
        let shown = shown.map(|amount| usd(Money::parse(amount).unwrap()));
        assert_eq!(shown, ["$0.00", "$0.50", "$0.0043", "<$0.0001", "$1,234.57"]);
    }
}
