//! RE2 expressions, respelt for an engine that would read a few of them another way.
//!
//! In RE2 `\d`, `\w`, `\s` and `\b` are ASCII, `\<` is `<`, a stray `{` is itself, and a class
//! has neither nesting nor set operators.

use super::regex::{InvalidRegex, Regex, Sizes};

const SIZES: Sizes = Sizes { program: 1 << 20, cache: 256 << 10 };
/// For all the patterns of one bundle, or of one agent's tools.
const MAX_TOTAL_BYTES: usize = 32 << 20;

/// Builds regexes, within a bound on their memory.
#[derive(Default)]
pub struct Regexes {
    bytes: usize,
}

impl Regexes {
    pub fn re2(&mut self, source: &str) -> Result<Regex, String> {
        self.build(&respell(source).ok_or("is not a valid RE2 expression: it ends too soon")?)
    }

    pub fn build(&mut self, source: &str) -> Result<Regex, String> {
        let regex = Regex::new(source, SIZES).map_err(|error| {
            let InvalidRegex::Syntax(report) = error else {
                return "is too large a pattern".to_owned();
            };
            // The lines before the last quote the respelt text, which its author never saw.
            let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("is not a valid RE2 expression: {cause}")
        })?;
        self.bytes += regex.memory_usage();
        match self.bytes {
            ..=MAX_TOTAL_BYTES => Ok(regex),
            _ => Err(format!("takes the patterns over {} MiB", MAX_TOTAL_BYTES >> 20)),
        }
    }
}

/// Means just that character, inside a class or out.
pub fn literal(letter: char) -> String {
    format!("\\x{{{:x}}}", u32::from(letter))
}

fn respell(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while let Some(letter) = take(&mut rest) {
        match letter {
            '\\' if skip(&mut rest, "Q") => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                out.extend(quoted.chars().map(literal));
                rest = after;
            }
            '\\' if skip(&mut rest, "b") => out += r"(?-u:\b)",
            '\\' if skip(&mut rest, "B") => out += r"(?-u:\B)",
            '\\' => out += &escape(&mut rest)?,
            '[' => out += &class(&mut rest)?,
            '{' if !opens_count(rest) => out += &literal(letter),
            _ => out.push(letter),
        }
    }
    Some(out)
}

/// From after the backslash.
fn escape(rest: &mut &str) -> Option<String> {
    let letter = take(rest)?;
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    Some(match letter {
        'd' | 'D' => format!("[{negation}0-9]"),
        'w' | 'W' => format!("[{negation}0-9A-Za-z_]"),
        's' | 'S' => format!(r"[{negation}\t\n\f\r\x20]"),
        'p' | 'P' | 'x' => {
            let unbraced = if letter == 'x' { 2 } else { 1 };
            let length = if rest.starts_with('{') { rest.find('}')? + 1 } else { unbraced };
            let (argument, after) = rest.split_at_checked(length)?;
            *rest = after;
            format!("\\{letter}{argument}")
        }
        '<' | '>' => literal(letter),
        _ => format!("\\{letter}"),
    })
}

/// From after the opening bracket.
fn class(rest: &mut &str) -> Option<String> {
    let member = |rest: &mut &str| match take(rest)? {
        '\\' => escape(rest),
        letter => Some(literal(letter)),
    };
    let mut class = String::from(if skip(rest, "^") { "[^" } else { "[" });
    loop {
        if let Some(name) = posix_class(rest) {
            class += name;
            *rest = &rest[name.len()..];
        } else {
            let first = member(rest)?;
            let is_set = ["[", r"\p", r"\P"].iter().any(|start| first.starts_with(start));
            class += &first;
            if !is_set && !rest.starts_with("-]") && skip(rest, "-") {
                class += &format!("-{}", member(rest)?);
            }
        }
        if skip(rest, "]") {
            return Some(class + "]");
        }
    }
}

/// A leading `[:alpha:]` or the like.
fn posix_class(text: &str) -> Option<&str> {
    let name = text.strip_prefix("[:")?;
    let after =
        name.trim_start_matches(|letter: char| letter.is_ascii_lowercase() || letter == '^');
    after.starts_with(":]").then(|| &text[..text.len() - after.len() + 2])
}

/// Whether what follows a `{` makes it a repetition.
pub fn opens_count(text: &str) -> bool {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let after = text.trim_start_matches(is_digit);
    after.len() < text.len()
        && after.strip_prefix(',').unwrap_or(after).trim_start_matches(is_digit).starts_with('}')
}

fn take(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    *rest = &rest[letter.len_utf8()..];
    Some(letter)
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}
