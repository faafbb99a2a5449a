//! A regular expression whose program and search caches are charged to the memory budget.

use std::sync::Arc;

use parking_lot::Mutex;
use regex_automata::Input;
use regex_automata::meta::{self, BuildError, Cache, Config};
use regex_automata::nfa::thompson::WhichCaptures;

use crate::memory::{Footprint, compile_once};

/// What the engine leaves out when it reports its size.
const FIXED_BYTES: usize = 6 << 10;

#[derive(Clone, Debug)]
pub struct Regex(Arc<Program>);

#[derive(Debug)]
struct Program {
    regex: meta::Regex,
    /// The engine's own pool would keep a cache of unknown size for every thread.
    caches: Mutex<Vec<(Box<Cache>, Footprint)>>,
    footprint: Footprint,
}

/// Bounds on a program, and on the states that a search remembers.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub program: usize,
    pub cache: usize,
}

pub enum InvalidRegex {
    Syntax(String),
    TooLarge,
}

impl Regex {
    pub fn new(source: &str, sizes: Sizes) -> Result<Self, InvalidRegex> {
        compile_once(&format!("{sizes:?}"), source, || Program::compile(source, sizes)).map(Self)
    }

    pub fn memory_usage(&self) -> usize {
        self.0.regex.memory_usage()
    }

    pub fn is_match(&self, text: &str) -> bool {
        let Program { regex, caches, footprint } = &*self.0;
        let idle = caches.lock().pop();
        let (mut cache, mut charge) =
            idle.unwrap_or_else(|| (Box::new(regex.create_cache()), footprint.another()));
        let found = regex.search_half_with(&mut cache, &Input::new(text).earliest(true));
        // It reports the length of its tables, which grow by doubling.
        if charge.covers(size_of::<Cache>() + 2 * cache.memory_usage()) {
            caches.lock().push((cache, charge));
        }
        found.is_some()
    }
}

impl Program {
    fn compile(source: &str, sizes: Sizes) -> Result<Self, InvalidRegex> {
        let mut footprint = Footprint::of(FIXED_BYTES).map_err(|_| InvalidRegex::TooLarge)?;
        // Its size is known only once it is built, so it must not outgrow the room meanwhile.
        let limit = sizes.program.min(footprint.room());
        let config = Config::new()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(limit))
            .hybrid_cache_capacity(sizes.cache);
        let built = meta::Regex::builder().configure(config).build(source);
        let bytes = match &built {
            Ok(regex) => regex.memory_usage(),
            Err(error) if error.size_limit().is_some() && limit < sizes.program => usize::MAX,
            Err(_) => 0,
        };
        footprint.grow(bytes).map_err(|_| InvalidRegex::TooLarge)?;
        Ok(Self { regex: built?, caches: Mutex::default(), footprint })
    }
}

impl From<BuildError> for InvalidRegex {
    fn from(error: BuildError) -> Self {
        error.syntax_error().map_or(Self::TooLarge, |report| Self::Syntax(report.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::{MemoryBudget, Use};

    #[test]
    fn a_search_cache_is_charged_and_is_let_go_if_it_does_not_fit() {
        let account = MemoryBudget::new(16 << 20).account(0);
        let compile = |source| {
            let sizes = Sizes { program: 1 << 20, cache: 1 << 20 };
            account.compile(|| Regex::new(source, sizes).ok()).unwrap().unwrap()
        };
        let (first, second) = (compile("^[ab]*a[ab]{14}$"), compile("^[ab]*b[ab]{14}$"));
        let mut random = fastrand::Rng::with_seed(1);
        let letters = (0..3000).map(|_| if random.bool() { 'a' } else { 'b' });
        let (text, before) = (String::from_iter(letters) + &"a".repeat(15), account.used());
        assert!(first.is_match(&text));
        assert!(account.used() > before + 100_000, "{}", account.used());

        let _rest = account.charge(Use::Runs, account.room(Use::Runs)).unwrap();
        let before = account.used();
        assert!(!second.is_match(&text));
        assert_eq!(account.used(), before);
    }
}
