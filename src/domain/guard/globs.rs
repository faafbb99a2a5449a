//! Patterns for a whole name: `*`, `?`, `[a-f]`, `[^a-f]` and `\` to escape.

use std::iter::Peekable;
use std::str::Chars;

use foldhash::HashSet;

use crate::domain::condition::{Regex, Regexes, literal};
use crate::domain::json::shorten;

/// Matches when any of its patterns does. The common shapes need no regex.
#[derive(Debug, Default)]
pub struct Globs {
    names: HashSet<Box<str>>,
    prefixes: Vec<Box<str>>,
    others: Option<Regex>,
}

impl Globs {
    pub fn compile(patterns: &[String], regexes: &mut Regexes) -> Result<Self, String> {
        let is_plain = |text: &str| !text.contains(['*', '?', '[', '\\']);
        let (mut globs, mut others) = (Self::default(), Vec::new());
        for pattern in patterns {
            if is_plain(pattern) {
                globs.names.insert(pattern.as_str().into());
            } else if let Some(prefix) = pattern.strip_suffix('*').filter(|rest| is_plain(rest)) {
                globs.prefixes.push(prefix.into());
            } else {
                others.push(translate(pattern).ok_or_else(|| {
                    let pattern = shorten(pattern, 80);
                    format!(
                        "has a malformed glob, `{pattern}`; write \\[ or \\\\ for the character"
                    )
                })?);
            }
        }
        if !others.is_empty() {
            globs.others = Some(regexes.build(&format!("(?s)^(?:{})$", others.join("|")))?);
        }
        Ok(globs)
    }

    /// Its patterns that are plain names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    pub fn matches(&self, target: &str) -> bool {
        self.names.contains(target)
            || self.prefixes.iter().any(|prefix| target.starts_with(&**prefix))
            || self.others.as_ref().is_some_and(|regex| regex.is_match(target))
    }
}

fn translate(glob: &str) -> Option<String> {
    let (mut letters, mut regex) = (glob.chars().peekable(), String::new());
    while let Some(letter) = letters.next() {
        regex += &match letter {
            '*' => ".*".to_owned(),
            '?' => ".".to_owned(),
            '[' => class(&mut letters)?,
            '\\' => literal(letters.next()?),
            _ => literal(letter),
        };
    }
    Some(regex)
}

fn class(letters: &mut Peekable<Chars>) -> Option<String> {
    let member = |letters: &mut Peekable<Chars>| match letters.next()? {
        '\\' => letters.next(),
        '-' | ']' => None,
        letter => Some(letter),
    };
    let mut class = String::from(if letters.next_if_eq(&'^').is_some() { "[^" } else { "[" });
    loop {
        let first = member(letters)?;
        let last = if letters.next_if_eq(&'-').is_some() { member(letters)? } else { first };
        class += &(first <= last).then(|| format!("{}-{}", literal(first), literal(last)))?;
        if letters.next_if_eq(&']').is_some() {
            return Some(class + "]");
        }
    }
}
