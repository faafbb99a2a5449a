//! Ids. Each is a UUIDv7 that carries its ordinal: the count of its kind made before it.
//!
//! The store keys rows by ordinal, so rows are appended in order and an id needs no lookup
//! table. The time and the random bits keep an id from naming something else after a restore.
//!
//! ```text
//! | milliseconds: 48 | version: 4 | ordinal: 12 | variant: 2 | ordinal: 30 | random: 32 |
//! ```

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use super::Error;
use super::time::Timestamp;

const LOW_BITS: u32 = 30;
const LOW_MASK: u128 = (1 << LOW_BITS) - 1;
const HIGH_MASK: u128 = (1 << 12) - 1;
const VERSION_AND_VARIANT: u128 = 0x7 << 76 | 0b10 << 62;

pub trait Id: Copy + Eq {
    /// Which of the `Ordinals` counts this kind.
    const KIND: usize;
    const NOUN: &'static str;

    fn from_bits(bits: u128) -> Self;
    fn bits(self) -> u128;

    /// An id that names nothing, for a filter that must match nothing.
    fn none() -> Self {
        Self::from_bits(u128::MAX)
    }

    fn ordinal(self) -> u64 {
        let bits = self.bits();
        ((bits >> 64 & HIGH_MASK) << LOW_BITS | bits >> 32 & LOW_MASK) as u64
    }

    fn minted_at(self) -> Timestamp {
        Timestamp::from_millis((self.bits() >> 80) as u64)
    }

    fn not_found(self) -> Error {
        Error::not_found(Self::NOUN, &Uuid::from_u128(self.bits()).to_string())
    }
}

macro_rules! ids {
    ($($name:ident = $kind:literal, $noun:literal;)*) => {$(
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        pub struct $name(u128);

        impl Id for $name {
            const KIND: usize = $kind;
            const NOUN: &'static str = $noun;

            fn from_bits(bits: u128) -> Self {
                Self(bits)
            }

            fn bits(self) -> u128 {
                self.0
            }
        }

        /// Text that is no id names nothing, so it is "not found" like any other unknown id.
        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let uuid = Uuid::try_parse(text).map_err(|_| Error::not_found($noun, text))?;
                Ok(Self(uuid.as_u128()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&Uuid::from_u128(self.0), out)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, out)
            }
        }

        /// Text inside JSON; a number in the stored format.
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                if out.is_human_readable() { out.collect_str(self) } else { self.0.serialize(out) }
            }
        }
    )*};
}

ids! {
    ProjectId = 0, "project";
    KeyId = 1, "key";
    AgentId = 2, "agent";
    RunId = 3, "run";
    ApprovalId = 4, "approval";
    DeliveryId = 5, "delivery";
    ReplayId = 6, "replay";
    ReservationId = 7, "reservation";
    SchemaId = 10, "schema";
    ExtractionId = 11, "execution";
    WebhookId = 12, "webhook";
    ChannelId = 13, "channel";
    DispatchId = 15, "dispatch";
}

/// The next ordinal of each kind, with room for more kinds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ordinals([AtomicU64; 16]);

impl Ordinals {
    pub fn mint<I: Id>(&self, now: Timestamp) -> I {
        let ordinal = u128::from(self.0[I::KIND].fetch_add(1, Ordering::Relaxed));
        let ordinal = (ordinal >> LOW_BITS & HIGH_MASK) << 64 | (ordinal & LOW_MASK) << 32;
        let random = u128::from(fastrand::u32(..));
        I::from_bits(u128::from(now.millis()) << 80 | VERSION_AND_VARIANT | ordinal | random)
    }

    /// Notes that `id` exists, so that its ordinal is never given out again.
    pub fn observe<I: Id>(&self, id: I) {
        self.0[I::KIND].fetch_max(id.ordinal() + 1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_version_7_uuid_that_keeps_its_ordinal() {
        for ordinal in [0, 1, (1 << 30) - 1, 1 << 30, (1 << 42) - 1] {
            let ordinals = Ordinals::default();
            ordinals.0[RunId::KIND].store(ordinal, Ordering::Relaxed);
            let id: RunId = ordinals.mint(Timestamp::MAX);
            assert_eq!(id.ordinal(), ordinal);
            assert_eq!(Uuid::from_u128(id.0).get_version_num(), 7);
            assert_eq!(id.to_string().parse::<RunId>().unwrap(), id);
        }
    }
}
