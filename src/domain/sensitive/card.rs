//! Payment card numbers, by issuer, length and the Luhn check.

use std::ops::{Range, RangeInclusive};

const MAX_DIGITS: usize = 19;
const SPACES: [char; 3] = [' ', '\u{a0}', '\u{202f}'];
const DASHES: [char; 4] = ['-', '\u{2010}', '\u{2011}', '\u{2013}'];

/// The first four digits, and the lengths that go with them.
const ISSUERS: [(RangeInclusive<u32>, &[usize]); 14] = [
    (2200..=2204, &[16, 17, 18, 19]), // Mir
    (2221..=2720, &[16]),             // Mastercard
    (3000..=3059, &[14, 16]),         // Diners Club
    (3400..=3499, &[15]),             // American Express
    (3528..=3589, &[16, 17, 18, 19]), // JCB
    (3600..=3699, &[14, 16]),         // Diners Club
    (3700..=3799, &[15]),             // American Express
    (3800..=3999, &[14, 16]),         // Diners Club
    (4000..=4999, &[13, 16, 19]),     // Visa
    (5018..=5599, &[16]),             // Maestro, Elo, RuPay, Mastercard
    (6011..=6011, &[16, 17, 18, 19]), // Discover
    (6200..=6399, &[16, 17, 18, 19]), // UnionPay, Maestro, Elo
    (6440..=6599, &[16, 17, 18, 19]), // Discover
    (6759..=6763, &[16, 17, 18, 19]), // Maestro
];

pub(super) fn find(text: &str, from: usize) -> Option<Range<usize>> {
    let mut at = from;
    loop {
        let start = at + text.as_bytes()[at..].iter().position(u8::is_ascii_digit)?;
        let (before, rest) = text.split_at(start);
        // Digits that belong to an escape such as `%20` are no part of a number.
        if before.ends_with('%') && rest.as_bytes().get(1).is_some_and(u8::is_ascii_hexdigit) {
            at = start + 2;
            continue;
        }
        let follows_card = from > 0 && text[from..start].strip_prefix(SPACES) == Some("");
        if let Some(length) = card_at(rest, if follows_card { "" } else { before }, true) {
            return Some(start..start + length);
        }
        at = start + leading_digits(rest).len();
    }
}

/// The length of the card with which `text` starts. `look_on` says whether to ask what follows.
fn card_at(text: &str, before: &str, look_on: bool) -> Option<usize> {
    if !text.starts_with(['2', '3', '4', '5', '6']) || ends_in_id(before) {
        return None;
    }
    let (mut digits, mut count) = ([0; MAX_DIGITS], 0);
    let (mut groups, mut group_count) = ([0; MAX_DIGITS], 0);
    let (mut rest, mut found) = (text, None);
    loop {
        let group = leading_digits(rest).as_bytes();
        let Some(room) = digits.get_mut(count..count + group.len()).filter(|_| !group.is_empty())
        else {
            return found;
        };
        room.copy_from_slice(group);
        groups[group_count] = group.len();
        (count, group_count, rest) = (count + group.len(), group_count + 1, &rest[group.len()..]);

        let stands_out = || match groups[..group_count] {
            [_] | [4, 6, 4 | 5] => true,
            [4, 4, 4, 1..=4] | [4, 4, 4, 4, 1..=3] => {
                let next = rest.strip_prefix(SPACES).filter(|_| look_on).unwrap_or_default();
                !is_another_group(last_word(before))
                    && (!is_another_group(leading_digits(next))
                        || card_at(next, "", false).is_some())
            }
            // Any other grouping may be a phone number or a list, unless it is long and alone.
            _ => {
                let is_digit = |letter: char| letter.is_ascii_digit();
                matches!(count, 15 | 16)
                    && !last_word(before).ends_with(is_digit)
                    && !rest.strip_prefix(SPACES).is_some_and(|next| next.starts_with(is_digit))
            }
        };
        if is_card(&digits[..count]) && !starts_id(rest) && stands_out() {
            found = Some(text.len() - rest.len());
        }
        match rest.strip_prefix(SPACES).or(rest.strip_prefix(DASHES)) {
            Some(next) => rest = next,
            None => return found,
        }
    }
}

fn is_card(digits: &[u8]) -> bool {
    if digits.len() < 13 {
        return false;
    }
    let values = || digits.iter().map(|digit| u32::from(digit - b'0'));
    let prefix = values().take(4).fold(0, |prefix, digit| prefix * 10 + digit);
    let sum = |alternate: fn(u32) -> u32| -> u32 {
        let from_end = values().rev().enumerate();
        from_end.map(|(place, digit)| if place % 2 == 1 { alternate(digit) } else { digit }).sum()
    };
    // Thirteen digits are far more often a barcode, or an Austrian or German phone number.
    let is_lookalike =
        || sum(|digit| digit * 3).is_multiple_of(10) || matches!(prefix / 100, 43 | 49);
    ISSUERS
        .iter()
        .any(|(first, lengths)| first.contains(&prefix) && lengths.contains(&digits.len()))
        && sum(|digit| digit * 2 % 10 + digit / 5).is_multiple_of(10)
        && !(digits.len() == 13 && is_lookalike())
}

fn leading_digits(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_digit).count()]
}

fn is_id_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Whether digits that come next belong to an id, a fraction or a phone number.
fn ends_in_id(before: &str) -> bool {
    match before.as_bytes() {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] => false,
        [.., b'0'..=b'9', b'.'] => true,
        [.., letter, b'+'] => !letter.is_ascii_alphanumeric(),
        [b'+'] => true,
        _ => before.strip_suffix(DASHES).unwrap_or(before).ends_with(is_id_letter),
    }
}

fn starts_id(after: &str) -> bool {
    after.strip_prefix(DASHES).unwrap_or(after).starts_with(is_id_letter)
}

/// At most the last five letters of the word that a space parts from what comes next.
fn last_word(before: &str) -> &str {
    let before = before.strip_suffix(SPACES).unwrap_or_default();
    let length = before.bytes().rev().take(5).take_while(u8::is_ascii_alphanumeric).count();
    &before[before.len() - length..]
}

/// Whether a word beside groups of four makes them part of a longer number, such as an IBAN.
/// A year or an expiry date does not.
fn is_another_group(word: &str) -> bool {
    let is_date = || matches!(word[..2].parse(), Ok(1..=12 | 19 | 20));
    matches!(word.as_bytes(), [_, _, b'0'..=b'9', b'0'..=b'9']) && !is_date()
}
