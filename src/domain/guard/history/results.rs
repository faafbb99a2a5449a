//! The results that facts stand for.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::{BYTES_PER_ITEM, Order};
use crate::domain::json::IndexedJson;
use crate::domain::record::Fingerprint;

/// Past this, the oldest results are dropped, and a fact that needs one is in doubt.
const MOST_BYTES: usize = 256 << 20;

#[derive(Debug, Default)]
pub(super) struct Results {
    by_key: HashMap<Fingerprint, Kept>,
    /// The keys that hold results, oldest first.
    order: VecDeque<Fingerprint>,
    result_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Kept {
    /// Oldest first.
    pub values: Vec<Arc<IndexedJson>>,
    /// When each came. The runs of a session are not read in that order.
    pub times: Vec<Order>,
    /// Whether any that it needs was dropped.
    pub is_incomplete: bool,
}

impl Results {
    pub fn get(&self, key: &Fingerprint) -> Option<&Kept> {
        self.by_key.get(key)
    }

    pub fn add(&mut self, key: Fingerprint, value: &Arc<IndexedJson>, all: bool, at: Order) {
        let kept = self.by_key.entry(key).or_default();
        if kept.values.is_empty() {
            self.order.push_back(key);
            kept.values.reserve_exact(1);
        }
        let position = kept.times.partition_point(|other| *other <= at);
        kept.values.insert(position, value.clone());
        kept.times.insert(position, at);
        self.result_bytes += value.bytes();
        if !all {
            kept.is_incomplete = false;
            kept.times.drain(..kept.times.len() - 1);
            let older = kept.values.drain(..kept.values.len() - 1);
            self.result_bytes -= older.map(|old| old.bytes()).sum::<usize>();
        }
        while self.result_bytes > MOST_BYTES
            && let Some(oldest) = self.order.pop_front()
        {
            let dropped =
                self.by_key.insert(oldest, Kept { is_incomplete: true, ..Kept::default() });
            let dropped = dropped.into_iter().flat_map(|kept| kept.values);
            self.result_bytes -= dropped.map(|old| old.bytes()).sum::<usize>();
        }
    }

    pub fn bytes(&self) -> usize {
        self.result_bytes + self.by_key.len() * BYTES_PER_ITEM
    }
}
