//! The patterns of `matches`, and what they cost.

use super::doubt::Fault;
use super::work::Work;
use crate::domain::condition::{Regex, Regexes, opens_count};

/// Building a pattern that turns out too large takes about this long.
const FAILED_BUILD: usize = 2_000_000;
/// Ignoring case in a class looks at each of its characters, which may be all of Unicode.
const FOLDED_CLASS: usize = 500_000;

pub(super) struct Pattern {
    regex: Regex,
    /// At least as many as the states that a search may have to follow at once.
    states: usize,
}

impl Pattern {
    pub fn new(source: &str, regexes: &mut Regexes) -> Result<Self, String> {
        Ok(Self { regex: regexes.re2(source)?, states: states(source) })
    }

    /// For a pattern that is not a literal, and so is built on every call.
    pub fn computed(source: &str, work: &mut Work) -> Result<Self, Fault> {
        let sets_i = |after: &str| {
            after.bytes().take_while(u8::is_ascii_alphabetic).any(|flag| flag == b'i')
        };
        work.spend(source.len().saturating_mul(1_000).saturating_add(10_000))?;
        if source.split("(?").skip(1).any(sets_i) {
            work.spend(source.matches(['[', '\\']).count().saturating_mul(FOLDED_CLASS))?;
        }
        let pattern = Self::new(source, &mut Regexes::default());
        work.spend(pattern.as_ref().map_or(FAILED_BUILD, |pattern| 2 * pattern.bytes()))?;
        Ok(pattern.map_err(|_| "needs a valid RE2 pattern")?)
    }

    pub fn bytes(&self) -> usize {
        self.regex.memory_usage()
    }

    /// Charged at its worst case, since a search cannot be stopped.
    pub fn is_match(&self, text: &str, work: &mut Work) -> Result<bool, Fault> {
        work.spend(5 + text.len().saturating_mul(self.states) / 4)?;
        Ok(self.regex.is_match(text))
    }
}

/// The length of the pattern with counted repeats written out. A repeated group is taken to be
/// all that comes before it.
fn states(source: &str) -> usize {
    source.char_indices().fold(1, |states: usize, (at, letter)| {
        let after = &source[at + letter.len_utf8()..];
        if letter != '{' || !opens_count(after) {
            return states.saturating_add(1);
        }
        let counts = after.split('}').next().unwrap_or_default().split(',');
        let times = counts.filter_map(|count| count.parse().ok()).max().unwrap_or(1).max(1);
        if source[..at].ends_with([')', '}', '*', '+', '?']) {
            states.saturating_mul(times)
        } else {
            states.saturating_add(times)
        }
    })
}
