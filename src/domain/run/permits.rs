//! A run's open permits, and finding the one that a step uses without a walk of them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use super::Permit;
use crate::domain::json::{Document, Json, canonical};
use crate::domain::record::{Fingerprint, fingerprint};

/// By number. Keys are worked out only once a step comes that is not for the oldest.
#[derive(Debug, Default)]
pub struct Permits {
    all: BTreeMap<u64, Permit>,
    keys: BTreeMap<u64, Fingerprint>,
    by_key: BTreeSet<(Fingerprint, u64)>,
    /// Those from this number on have no key yet.
    unkeyed_from: u64,
    bytes: usize,
}

/// Equal for calls of one tool with equal arguments.
pub fn call_key(tool: &str, args: &Json) -> Fingerprint {
    match Document::read(args) {
        Ok(document) => fingerprint(&[tool.as_bytes(), &canonical(document.root())]),
        Err(_) => fingerprint(&[tool.as_bytes(), b"text", args.text().as_bytes()]),
    }
}

impl Permit {
    /// Roughly the bytes of memory that it holds, with its places in the trees.
    pub fn weight(&self) -> usize {
        4 * size_of::<Self>() + self.tool_name.len() + self.args.text().len()
    }
}

impl Permits {
    pub fn insert(&mut self, permit: Permit) {
        // The number of the newest is used again once it has been logged.
        self.unkeyed_from = self.unkeyed_from.min(permit.number);
        self.bytes += permit.weight();
        let replaced = self.all.insert(permit.number, permit);
        debug_assert!(replaced.is_none(), "open permits have numbers of their own");
    }

    pub fn remove(&mut self, number: u64) {
        self.bytes -= self.all.remove(&number).map_or(0, |permit| permit.weight());
        if let Some(key) = self.keys.remove(&number) {
            self.by_key.remove(&(key, number));
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn unkeyed(&self) -> impl Iterator<Item = &Permit> {
        self.all.range(self.unkeyed_from..).map(|(_, permit)| permit)
    }

    /// Takes the keys of all that were `unkeyed`, in order.
    pub(super) fn add_keys(&mut self, keys: Vec<(u64, Fingerprint)>) {
        for (number, key) in keys {
            self.keys.insert(number, key);
            self.by_key.insert((key, number));
            self.unkeyed_from = number + 1;
        }
    }

    pub(super) fn oldest_with(&self, key: Fingerprint) -> Option<u64> {
        self.by_key.range((key, 0)..=(key, u64::MAX)).next().map(|(_, number)| *number)
    }
}

impl Deref for Permits {
    type Target = BTreeMap<u64, Permit>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::json::same_value;
    use crate::domain::time::Timestamp;

    #[test]
    fn the_index_finds_what_a_walk_would_and_keys_each_permit_once() {
        let (mut permits, mut random) = (Permits::default(), fastrand::Rng::with_seed(3));
        let texts = [r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1.0}"#, r#"{"a":2}"#, "{}"];
        let (mut inserted, mut keyed) = (0, 0);
        for _ in 0..3000 {
            let tool = random.choice(["x", "y"]).unwrap();
            let args = Json::parse(random.choice(texts).unwrap()).unwrap();
            if random.bool() {
                let number = permits.last_key_value().map_or(0, |(last, _)| last + 1);
                let (tool_name, at) = (tool.into(), Timestamp::default());
                permits.insert(Permit { number, tool_name, args, at, next_step: 0, key: None });
                inserted += 1;
                continue;
            }
            let key = |own: &Permit| (own.number, call_key(&own.tool_name, &own.args));
            let keys = Vec::from_iter(permits.unkeyed().map(key));
            keyed += keys.len();
            permits.add_keys(keys);
            let is_it = |own: &&Permit| own.tool_name == tool && same_value(&own.args, &args);
            let expected = permits.values().find(is_it).map(|own| own.number);
            assert_eq!(permits.oldest_with(call_key(tool, &args)), expected);
            expected.into_iter().for_each(|number| permits.remove(number));
        }
        assert!(keyed <= inserted);
        assert_eq!(permits.bytes(), permits.values().map(Permit::weight).sum::<usize>());
    }
}
