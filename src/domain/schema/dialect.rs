//! Respells patterns: Python's and Go's forms as JavaScript's, and then the parts of JavaScript's
//! that the regex engines refuse or read otherwise.

use std::fmt::Write;

use crate::domain::condition::opens_count;

const WORD_EDGE: &str = r"(?:(?<=\w)(?!\w)|(?<!\w)(?=\w))";
const NOT_WORD_EDGE: &str = r"(?:(?<=\w)(?=\w)|(?<!\w)(?!\w))";

/// What follows the `[` of each, and its members.
const POSIX_CLASSES: [(&str, &str); 13] = [
    (":alnum:]", "0-9A-Za-z"),
    (":alpha:]", "A-Za-z"),
    (":ascii:]", r"\x00-\x7F"),
    (":blank:]", r"\t\x20"),
    (":cntrl:]", r"\x00-\x1F\x7F"),
    (":digit:]", "0-9"),
    (":graph:]", r"\x21-\x7E"),
    (":lower:]", "a-z"),
    (":print:]", r"\x20-\x7E"),
    (":punct:]", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E"),
    (":space:]", r"\t-\r\x20"),
    (":upper:]", "A-Z"),
    (":xdigit:]", "0-9A-Fa-f"),
];

/// Rewrites what JavaScript, with its `u` flag, has no reading for and Python or Go has.
pub fn as_javascript(pattern: &str) -> String {
    let (flags, mut rest) = leading_flags(pattern);
    let is_multiline = pattern
        .split("(?")
        .skip(1)
        .any(|group| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'm'));
    let (start, end) = if is_multiline { ("(?-m:^)", "(?-m:$)") } else { ("^", "$") };
    let (mut out, mut in_class) = (String::with_capacity(pattern.len()), false);
    // Once a closing mark is missing, it is not searched for again.
    let mut may_close = true;
    while let Some(Piece { text, rest: after, .. }) = pieces(rest).next() {
        rest = after;
        let mut enclosed = |open: &str, close: &str| {
            let split = after.strip_prefix(open).filter(|_| may_close)?.split_once(close);
            may_close = split.is_some();
            rest = split?.1;
            Some(split?.0)
        };
        match (text, in_class) {
            (r"\A", false) => out.push_str(start),
            (r"\Z" | r"\z", false) => out.push_str(end),
            (".", false) if flags.contains('s') => out.push_str(r"[\s\S]"),
            (r"\Q", _) => {
                let literal;
                (literal, rest) = after.split_once(r"\E").unwrap_or((after, ""));
                literal.chars().for_each(|letter| push_literal(&mut out, letter));
            }
            ("(", false) if after.starts_with("?P<") => (out, rest) = (out + "(?<", &after[3..]),
            ("(", false) => match enclosed("?P=", ")") {
                Some(name) => _ = write!(out, r"\k<{name}>"),
                None if enclosed("?#", ")").is_some() => {}
                None => out.push('('),
            },
            ("{", false) if after.starts_with(',') && opens_count(&zero_first(after)) => {
                out.push_str("{0");
            }
            ("[", true) => match POSIX_CLASSES.iter().find(|(name, _)| after.starts_with(name)) {
                Some((name, class)) => (out, rest) = (out + class, &after[name.len()..]),
                None => out.push('['),
            },
            ("[" | "]", _) => (out, in_class) = (out + text, text == "["),
            _ => match text.strip_prefix('\\').and_then(|escaped| escaped.chars().next()) {
                // The engines read `\<` and `\>` as word edges, and refuse `\é`.
                Some(letter) if matches!(letter, '<' | '>') || !letter.is_ascii() => {
                    out.push(letter)
                }
                _ => out.push_str(text),
            },
        }
    }
    match flags.as_str() {
        "" => out,
        // A comment may run to the end of a verbose pattern.
        _ if flags.contains('x') => format!("(?{flags}){out}"),
        _ => format!("(?{flags}:{out})"),
    }
}

/// Splits off `(?i)` and the like, less Python's `a` and `u`, which say what `\w` covers.
fn leading_flags(pattern: &str) -> (String, &str) {
    let split = pattern.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
    match split
        .filter(|(flags, _)| !flags.is_empty() && flags.chars().all(|f| "aimsux".contains(f)))
    {
        Some((flags, rest)) => (flags.replace(['a', 'u'], ""), rest),
        None => (String::new(), pattern),
    }
}

/// The start of `,5}` with the lower bound that Python leaves out.
fn zero_first(count: &str) -> String {
    "0".chars().chain(count.chars().take(12)).collect()
}

fn push_literal(out: &mut String, letter: char) {
    if r"\^$.|?*+()[]{}-".contains(letter) {
        out.push('\\');
    }
    out.push(letter);
}

/// `text` with an ASCII stand-in for each character that only Python's `\w` or `\d` matches.
/// `None` if that changes nothing.
pub fn with_ascii_classes(pattern: &str, text: &str) -> Option<String> {
    let (words, digits) = (pattern.contains(r"\w"), pattern.contains(r"\d"));
    let stand_in = |letter: char| match letter {
        _ if letter.is_ascii() => letter,
        _ if digits && letter.is_numeric() => '0',
        _ if words && letter.is_alphanumeric() => '_',
        _ => letter,
    };
    Some(text.chars().map(stand_in).collect()).filter(|changed| changed != text)
}

/// Escapes what JavaScript takes literally without the `u` flag: the `-` in `[\w-.]`, and a `{`
/// that opens no count.
pub fn escape_literals(pattern: &str) -> String {
    let is_class = |piece: &str| matches!(piece, r"\d" | r"\D" | r"\s" | r"\S" | r"\w" | r"\W");
    let mut previous = "";
    let respelt = pieces(pattern).map(|Piece { text, rest, in_class }| {
        let before = std::mem::replace(&mut previous, text);
        match (text, in_class) {
            ("-", true) if is_class(before) || rest.get(..2).is_some_and(is_class) => r"\-",
            ("{", false)
                if !opens_count(rest) && !matches!(before, r"\p" | r"\P" | r"\u" | r"\x") =>
            {
                r"\{"
            }
            _ => text,
        }
    });
    respelt.collect()
}

/// The backtracking engine counts `é` as a word character, and JavaScript does not.
pub fn spell_out_word_edges(pattern: &str) -> String {
    let respelt = pieces(pattern).map(|piece| match (piece.text, piece.in_class) {
        (r"\b", false) => WORD_EDGE,
        (r"\B", false) => NOT_WORD_EDGE,
        (text, _) => text,
    });
    respelt.collect()
}

/// A character, or a backslash and the character after it.
struct Piece<'a> {
    text: &'a str,
    rest: &'a str,
    in_class: bool,
}

fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut in_class = false;
    std::iter::from_fn(move || {
        let letters = rest.chars().take(if rest.starts_with('\\') { 2 } else { 1 });
        let text;
        (text, rest) = rest.split_at(letters.map(char::len_utf8).sum());
        in_class = text == "[" || (in_class && text != "]");
        (!text.is_empty()).then_some(Piece { text, rest, in_class })
    })
}
