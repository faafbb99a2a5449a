//! The token buckets behind bundles' rate limits.
//!
//! A bucket is one number: the instant at which it will be full again. Taking a token moves that
//! later by the time that one token takes to come back.

use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::record::Fingerprint;
use super::time::Timestamp;

const NANOS_PER_MILLI: u128 = 1_000_000;

/// A bucket as it stands once a token has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenBucket {
    pub key: Fingerprint,
    /// Nanoseconds since the epoch.
    pub full_at: u128,
}

impl TokenBucket {
    pub fn new(key: Fingerprint, nanos_until_full: u128, now: Timestamp) -> Self {
        Self { key, full_at: nanos(now) + nanos_until_full }
    }

    pub fn full_by(&self) -> Timestamp {
        Timestamp::from_millis(
            self.full_at.div_ceil(NANOS_PER_MILLI).try_into().unwrap_or(u64::MAX),
        )
    }
}

/// One agent's buckets. A full one need not be kept.
#[derive(Debug, Default)]
pub struct TokenBuckets {
    full_at: HashMap<Fingerprint, u128>,
    prune_at_len: usize,
    /// The latest time of any call. Calls do not arrive in the order of their times.
    latest: u128,
}

impl TokenBuckets {
    pub fn take(&mut self, bucket: TokenBucket) {
        let full_at = self.full_at.entry(bucket.key).or_default();
        *full_at = bucket.full_at.max(*full_at);
    }

    pub fn has(&self, bucket: &TokenBucket) -> bool {
        self.full_at.contains_key(&bucket.key)
    }

    pub fn bytes(&self) -> usize {
        self.full_at.capacity() * (size_of::<TokenBucket>() + 1)
    }

    /// The nanoseconds until a bucket that refills over `window` is full.
    pub fn until_full(&mut self, key: Fingerprint, window: Duration, now: Timestamp) -> u128 {
        let now = nanos(now);
        if self.full_at.len() > self.prune_at_len {
            self.full_at.retain(|_, full_at| *full_at > now);
            self.prune_at_len = 2 * self.full_at.len() + 64;
        }
        self.latest = self.latest.max(now);
        self.full_at.get_mut(&key).map_or(0, |full_at| {
            // One that was emptied under a longer window is no more than empty under this one.
            *full_at = (*full_at).min(self.latest + window.as_nanos());
            full_at.saturating_sub(now)
        })
    }
}

fn nanos(at: Timestamp) -> u128 {
    u128::from(at.millis()) * NANOS_PER_MILLI
}
