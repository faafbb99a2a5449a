//! ECMAScript regular expressions that say what a match may cost before it runs.

use std::sync::{Arc, OnceLock};

use fancy_regex::{Assertion, Expr, LookAround, RegexBuilder};
use foldhash::HashMap;
use jsonschema_regex::{RepeatedClass, Search};

use super::dialect::{as_javascript, escape_literals, spell_out_word_edges};
use crate::domain::condition::{Regex, Sizes};
use crate::memory::{Footprint, compile_once};

/// The engine does not say how much of its limit it used, so a match is tried under each in turn.
const BACKTRACK_LIMITS: [usize; 5] = [64, 512, 4_096, 32_768, MAX_BACKTRACKS];
pub const MAX_BACKTRACKS: usize = 262_144;

/// For all the patterns of one schema.
const MAX_MEMORY: usize = 64 << 20;

const SIZES: Sizes = Sizes { program: 10 << 20, cache: 2 << 20 };
/// The backtracking engine keeps its caches to itself, so they are small and paid for at once.
pub const BACKTRACKING_CACHE_BYTES: usize = 32 << 10;

/// The ranges of a class as large as `\p{L}`.
const CLASS_BYTES: usize = 8 << 10;

/// The work of starting a match, or of one backtrack, in bytes scanned.
const OVERHEAD: u64 = 32;

pub struct Pattern {
    source: Box<str>,
    respelt: Box<str>,
    engine: Engine,
    /// Its characters and classes, with counted repeats written out.
    atoms: u64,
    /// What the backtracking engine takes for it, caches included.
    backtracking_bytes: usize,
    footprint: Footprint,
}

enum Engine {
    Counted(RepeatedClass),
    /// Matches when each of these gives the answer beside it.
    Linear(Vec<(Regex, bool)>),
    Backtracking(Box<Backtracking>),
}

struct Backtracking {
    translated: String,
    by_limit: [OnceLock<(fancy_regex::Regex, Footprint)>; BACKTRACK_LIMITS.len()],
    /// A look-around forgets its own backtracks, so nested ones rescan without being counted.
    rescans: u32,
    memory: usize,
}

/// The patterns of one schema, each compiled once.
#[derive(Default)]
pub struct Patterns {
    known: HashMap<String, Arc<Pattern>>,
    memory: usize,
}

impl Patterns {
    pub fn compile(&mut self, source: &str) -> Result<Arc<Pattern>, &'static str> {
        if let Some(known) = self.known.get(source) {
            return Ok(Arc::clone(known));
        }
        let invalid = "must be an ECMAScript regular expression of moderate size";
        let pattern = compile_once("pattern", source, || Pattern::compile(source).ok_or(invalid))?;
        self.memory += pattern.memory();
        if self.memory > MAX_MEMORY {
            return Err("takes the schema's patterns past 64 MiB; use fewer or smaller ones");
        }
        Ok(Arc::clone(self.known.entry(source.to_owned()).or_insert(pattern)))
    }
}

impl Pattern {
    fn compile(source: &str) -> Option<Self> {
        let mut footprint = Footprint::of(size_of::<Self>() + 8 * source.len()).ok()?;
        let escaped = escape_literals(&as_javascript(source));
        let respelt = spell_out_word_edges(&escaped);
        let translated = jsonschema_regex::to_rust_regex(&respelt).ok()?;
        let tree = Expr::parse_tree(&translated).ok()?.expr;
        let caches = BACKTRACKING_CACHE_BYTES.saturating_mul(delegates(&tree));
        let backtracking_bytes = estimated_memory(&tree).saturating_add(caches);
        let whole = || {
            let regex =
                Regex::new(&jsonschema_regex::to_standard_regex(&escaped).ok()?, SIZES).ok()?;
            Some(vec![(regex, true)])
        };
        let search = jsonschema_regex::search_form(&respelt, &translated);
        let (engine, atoms) = if let Some(Search::RepeatedClass(class)) = search {
            footprint.grow(CLASS_BYTES).ok()?;
            (Engine::Counted(class), 1)
        } else if let Some(parts) = whole().or_else(|| split_look_aheads(&tree)) {
            (Engine::Linear(parts), atoms(&tree))
        } else {
            let engine = Backtracking {
                translated: translated.into_owned(),
                by_limit: Default::default(),
                rescans: nested_scans(&tree).saturating_sub(1),
                memory: Some(estimated_memory(&tree)).filter(|&bytes| bytes <= MAX_MEMORY)?,
            };
            footprint.grow(backtracking_bytes).ok()?;
            engine.regex(0, || Some(footprint.another()))?;
            (Engine::Backtracking(Box::new(engine)), atoms(&tree))
        };
        let (source, respelt) = (source.into(), respelt.into());
        Some(Self { source, respelt, engine, atoms, backtracking_bytes, footprint })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The same pattern in a form that the `jsonschema` crate reads as JavaScript would.
    pub fn respelt(&self) -> &str {
        &self.respelt
    }

    /// On the scale of [`super::cost::Subschema::weight`].
    pub fn weight(&self) -> u64 {
        match self.engine {
            Engine::Backtracking(_) => u64::MAX,
            _ => self.atoms / 4,
        }
    }

    /// What the `jsonschema` crate takes for a copy of its own.
    pub fn copy_bytes(&self) -> usize {
        match self.engine {
            Engine::Linear(_) => 2 * self.memory() + 4 * BACKTRACKING_CACHE_BYTES,
            Engine::Counted(_) | Engine::Backtracking(_) => self.backtracking_bytes.min(MAX_MEMORY),
        }
    }

    fn memory(&self) -> usize {
        match &self.engine {
            Engine::Counted(_) => 0,
            Engine::Linear(parts) => parts.iter().map(|(regex, _)| regex.memory_usage()).sum(),
            Engine::Backtracking(engine) => engine.memory,
        }
    }

    /// None if `afford` turns down the work, or the engine gives up.
    pub fn matches(&self, text: &str, afford: impl Fn(u64) -> bool) -> Option<bool> {
        let bytes = text.len() as u64 + 1;
        let one_pass = bytes.saturating_mul(self.atoms).saturating_add(OVERHEAD);
        if !afford(one_pass) {
            return None;
        }
        match &self.engine {
            Engine::Counted(class) => Some(class.is_match(text)),
            Engine::Linear(parts) => {
                Some(parts.iter().all(|(regex, wanted)| regex.is_match(text) == *wanted))
            }
            Engine::Backtracking(engine) => {
                // Each backtrack, and each position, may scan all of the text again.
                let scan = bytes.saturating_pow(1 + engine.rescans);
                let scan = scan.saturating_add(self.atoms).saturating_add(OVERHEAD);
                let pay = || {
                    let mut footprint = self.footprint.another();
                    footprint.covers(self.backtracking_bytes).then_some(footprint)
                };
                let limits = BACKTRACK_LIMITS.iter().enumerate();
                limits
                    .take_while(|&(_, &limit)| afford(scan.saturating_mul(limit as u64 + bytes)))
                    .find_map(|(tier, _)| engine.regex(tier, pay)?.is_match(text).ok())
            }
        }
    }
}

impl Backtracking {
    /// Each tier is a program of its own, built when it is first needed and `pay` can pay for it.
    fn regex(
        &self,
        tier: usize,
        pay: impl FnOnce() -> Option<Footprint>,
    ) -> Option<&fancy_regex::Regex> {
        if let Some((regex, _)) = self.by_limit[tier].get() {
            return Some(regex);
        }
        let footprint = pay()?;
        let regex = RegexBuilder::new(&self.translated)
            .backtrack_limit(BACKTRACK_LIMITS[tier])
            .delegate_dfa_size_limit(BACKTRACKING_CACHE_BYTES)
            .build()
            .ok()?;
        Some(&self.by_limit[tier].get_or_init(|| (regex, footprint)).0)
    }
}

/// `^(?=a)(?!b)c`, the usual use of look-ahead, is `^a` and `^c` but not `^b`: no backtracking.
fn split_look_aheads(tree: &Expr) -> Option<Vec<(Regex, bool)>> {
    let Expr::Concat(sequence) = tree else { return None };
    let mut rest = sequence.strip_prefix(&[Expr::Assertion(Assertion::StartText)])?;
    let mut parts = Vec::new();
    while let [Expr::LookAround(body, way), after @ ..] = rest {
        let wanted = match way {
            LookAround::LookAhead => true,
            LookAround::LookAheadNeg => false,
            _ => return None,
        };
        parts.push((anchored(body)?, wanted));
        rest = after;
    }
    parts.push((anchored(&Expr::Concat(rest.to_vec()))?, true));
    Some(parts)
}

fn anchored(tree: &Expr) -> Option<Regex> {
    let backtracks = |expr: &Expr| {
        !matches!(
            expr,
            Expr::Empty
                | Expr::Any { .. }
                | Expr::Literal { .. }
                | Expr::Delegate { .. }
                | Expr::Concat(_)
                | Expr::Alt(_)
                | Expr::Group(_)
                | Expr::Repeat { .. }
                | Expr::Assertion(Assertion::StartText | Assertion::EndText)
        )
    };
    if tree.has_descendant_or_self(backtracks) {
        return None;
    }
    let mut source = String::new();
    tree.to_str(&mut source, 0);
    Regex::new(&format!("^(?:{source})"), SIZES).ok()
}

fn atoms(tree: &Expr) -> u64 {
    written_out(tree, |_| 1)
}

/// About how many plain expressions the backtracking engine splits it into, each with a cache.
fn delegates(tree: &Expr) -> usize {
    let splits = matches!(tree, Expr::LookAround(..) | Expr::AtomicGroup(_) | Expr::Backref { .. });
    let inside: usize = tree.children_iter().map(|child| delegates(child) - 1).sum();
    1 + inside + usize::from(splits)
}

/// The backtracking engine cannot be asked for its size.
fn estimated_memory(tree: &Expr) -> usize {
    let bytes = written_out(tree, |atom| match atom {
        Expr::Delegate { inner, .. } if inner.contains(r"\p") || inner.contains(r"\P") => 64 << 10,
        _ => 1 << 10,
    });
    usize::try_from(bytes).unwrap_or(usize::MAX).saturating_add(32 << 10)
}

/// The sum of `size` over the pattern's atoms, with counted repeats written out.
fn written_out(tree: &Expr, size: fn(&Expr) -> u64) -> u64 {
    let children = tree.children_iter().map(|child| written_out(child, size));
    let inside = children.reduce(u64::saturating_add).unwrap_or_else(|| size(tree));
    match *tree {
        Expr::Repeat { lo, hi: usize::MAX, .. } => inside.saturating_mul(lo.max(1) as u64),
        Expr::Repeat { hi, .. } => inside.saturating_mul(hi as u64),
        _ => inside,
    }
}

/// How deeply look-arounds that hold a repeat are nested in one another.
fn nested_scans(tree: &Expr) -> u32 {
    let scans = matches!(tree, Expr::LookAround(..) | Expr::AtomicGroup(_))
        && tree.has_descendant(|expr| matches!(expr, Expr::Repeat { hi: 2.., .. }));
    tree.children_iter().map(nested_scans).max().unwrap_or(0) + u32::from(scans)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_look_aheads_match_what_backtracking_would() {
        let mut random = fastrand::Rng::with_seed(4);
        let pieces = ["a", "b|c", "(a|b)+", ".*c", "[^a]{2}", "\\.?", "$", "\\d*", ""];
        let mut split = 0;
        for _ in 0..150 {
            let [a, b, c, d] = [(); 4].map(|()| random.choice(pieces).unwrap());
            let source = format!("^(?!{a})(?={b}){c}{d}");
            let pattern = Pattern::compile(&source).unwrap();
            split += usize::from(matches!(pattern.engine, Engine::Linear(_)));
            let translated = jsonschema_regex::to_rust_regex(&source).unwrap();
            let reference = fancy_regex::Regex::new(&translated).unwrap();
            for _ in 0..40 {
                let letters = (0..random.usize(..5)).map(|_| random.choice(*b"abc.1\n").unwrap());
                let text: String = letters.map(char::from).collect();
                let expected = reference.is_match(&text).ok();
                assert_eq!(pattern.matches(&text, |_| true), expected, "{source} {text:?}");
            }
        }
        assert!(split > 100, "{split}");
    }
}
