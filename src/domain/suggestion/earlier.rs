//! What a run has seen and done so far.
//!
//! A call is logged after it was allowed, perhaps long after. So each thing is kept with the moment
//! at which it first happened, and counts only for calls that were allowed later.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::domain::guard::{sources_in_result, visit_words_of_message, words};
use crate::domain::json::{Node, canonical, loose_key};
use crate::domain::replay::Moment;

/// For each kind of thing. Past it, a new one counts as never having happened.
const MOST_KEPT: usize = 1 << 20;
/// Of the tools that have succeeded, with one argument or at all.
const MOST_TOOLS: usize = 64;

/// Tools by their position, with when each first succeeded.
type Successes = Vec<(usize, Moment)>;

#[derive(Default)]
pub struct Earlier {
    /// The words of the goal have no moment.
    seen: HashMap<u64, Option<Moment>>,
    said_by_user: HashMap<u64, Option<Moment>>,
    /// The values of the latest result.
    latest: Vec<u64>,
    succeeded: Successes,
    succeeded_with: HashMap<u64, Successes>,
    repeats: HashMap<u64, u64>,
    /// Calls that were allowed and never logged, which come before all the steps.
    unlogged: HashMap<u64, Vec<Moment>>,
}

/// The same on every start, so that equal traffic gives an equal suggestion.
pub fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Equal for values that `seen_in` takes to be equal.
fn loose_hash(value: Node) -> u64 {
    match value.as_str() {
        Some(Cow::Borrowed(plain)) => hash(plain.as_bytes()),
        _ => hash(&loose_key(value)[..]),
    }
}

fn slot<T: Default>(map: &mut HashMap<u64, T>, key: u64) -> Option<&mut T> {
    (map.len() < MOST_KEPT || map.contains_key(&key)).then(|| map.entry(key).or_default())
}

fn note(map: &mut HashMap<u64, Option<Moment>>, value: u64, at: Option<Moment>) {
    if map.len() < MOST_KEPT {
        map.entry(value).or_insert(at);
    }
}

fn add_success(successes: &mut Successes, tool: usize, at: Moment) {
    if successes.len() < MOST_TOOLS && successes.iter().all(|(other, _)| *other != tool) {
        successes.push((tool, at));
    }
}

fn before(successes: &[(usize, Moment)], at: Moment) -> impl Iterator<Item = usize> {
    successes.iter().filter(move |(_, first)| *first < at).map(|(tool, _)| *tool)
}

impl Earlier {
    pub fn new(goal: Option<&str>) -> Self {
        let mut earlier = Self::default();
        for word in goal.into_iter().flat_map(words) {
            note(&mut earlier.seen, hash(word.as_bytes()), None);
        }
        earlier
    }

    pub fn add_message(&mut self, message: Node, at: Moment) {
        let said = &mut self.said_by_user;
        visit_words_of_message(message, |word| note(said, hash(word.as_bytes()), Some(at)));
    }

    /// `None` is a result that cannot be read.
    pub fn add_result(&mut self, result: Option<Node>, at: Moment) {
        self.latest.clear();
        self.latest.extend(result.into_iter().flat_map(sources_in_result).map(loose_hash));
        self.latest.iter().for_each(|value| note(&mut self.seen, *value, Some(at)));
    }

    pub fn is_in_latest_result(&self, value: Node) -> bool {
        self.latest.contains(&loose_hash(value))
    }

    /// Whether the value was seen: without the user's messages, and with them.
    pub fn has_seen(&self, value: Node, at: Moment) -> [bool; 2] {
        let value = loose_hash(value);
        let is_in = |map: &HashMap<u64, Option<Moment>>| {
            map.get(&value).is_some_and(|first| *first < Some(at))
        };
        let is_seen = is_in(&self.seen);
        [is_seen, is_seen || is_in(&self.said_by_user)]
    }

    pub fn add_success(&mut self, tool: usize, at: Moment) {
        add_success(&mut self.succeeded, tool, at);
    }

    pub fn add_success_with(&mut self, tool: usize, name: &str, value: Node, at: Moment) {
        if let Some(all) = slot(&mut self.succeeded_with, hash((name, canonical(value)))) {
            add_success(all, tool, at);
        }
    }

    pub fn succeeded(&self, at: Moment) -> impl Iterator<Item = usize> {
        before(&self.succeeded, at)
    }

    pub fn succeeded_with(
        &self,
        name: &str,
        value: Node,
        at: Moment,
    ) -> impl Iterator<Item = usize> + use<'_> {
        let all = self.succeeded_with.get(&hash((name, canonical(value))));
        before(all.map_or(&[][..], |all| all), at)
    }

    pub fn add_unlogged(&mut self, tool: usize, args: Node, at: Moment) {
        if let Some(moments) = slot(&mut self.unlogged, hash((tool, canonical(args)))) {
            moments.insert(moments.partition_point(|other| *other < at), at);
        }
    }

    /// Counts a call, and gives the number of equal calls before it.
    pub fn add_call(&mut self, tool: usize, args: Node, at: Moment) -> u64 {
        let key = hash((tool, canonical(args)));
        let unlogged =
            self.unlogged.get(&key).map_or(0, |all| all.partition_point(|own| *own < at));
        let logged = slot(&mut self.repeats, key).map(|count| std::mem::replace(count, *count + 1));
        logged.unwrap_or(0) + unlogged as u64
    }
}
