//! What one command writes to the log: all of it lasts, or none.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::access::{Key, KeyHash, Project};
use super::agent::Agent;
use super::audit::Act;
use super::counter::ZoneChange;
use super::delivery::Delivery;
use super::extraction::ExtractionChange;
use super::id::{AgentId, ProjectId, RunId};
use super::outbox::OutboxChange;
use super::people::Person;
use super::prices::{DataFile, PriceList};
use super::run::{Labels, Run, RunEvent};
use super::session::Session;
use super::time::Timestamp;
use super::tool::Tool;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Timestamp,
    pub change: Change,
    pub receipt: Option<Box<Receipt>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    /// Keys that are new or newly revoked, with their project if that is new too.
    Access {
        project: Option<Project>,
        keys: Vec<Key>,
    },
    /// `tools` is there when this version changes them.
    AgentSaved {
        agent: Box<Agent>,
        tools: Option<Arc<[Tool]>>,
    },
    RunStarted {
        run: Box<Run>,
        labels: Labels,
    },
    Run {
        run: RunId,
        events: Vec<RunEvent>,
    },
    /// Only in older logs. `Outbox` has taken its place.
    DeliveryAttempted(Box<Delivery>),
    Extraction(ExtractionChange),
    /// Changes to more than one run that must last together.
    Together(Vec<Change>),
    /// The server has started in another zone than last time, or for the first time.
    ServerZoneChanged(ZoneChange),
    /// The store has just been made from a backup.
    Restored,
    PricesSet {
        project: ProjectId,
        list: PriceList,
    },
    PriceDataLoaded {
        project: ProjectId,
        file: Option<DataFile>,
    },
    /// An entry in the audit log, for the change that shares its record.
    Audited(Box<Act>),
    PeopleSaved(Vec<Person>),
    SessionStarted(Box<Session>),
    /// By the hash of its token.
    SessionEnded(KeyHash),
    Outbox {
        project: ProjectId,
        changes: Vec<OutboxChange>,
    },
}

/// The first answer to a command that carried an idempotency key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub scope: Scope,
    pub idempotency: Idempotency,
    /// The answer, encoded by the store's codec.
    #[serde(with = "serde_bytes")]
    pub answer: Vec<u8>,
    /// The stored format that `answer` is in. Format 1 did not say.
    #[serde(default)]
    pub format: Option<u32>,
}

impl Receipt {
    /// A day, and an hour for the clock to be wrong by.
    pub const KEPT_FOR: Duration = Duration::from_hours(25);
}

/// Whose commands an idempotency key is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    Project(ProjectId),
    Agent(AgentId),
    Run(RunId),
}

pub type Fingerprint = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Idempotency {
    pub key: Fingerprint,
    pub request: Fingerprint,
}

impl Idempotency {
    /// `request` must tell different commands apart, not just different bodies.
    pub fn new(key: &[&[u8]], request: &[&[u8]]) -> Self {
        Self { key: fingerprint(key), request: fingerprint(request) }
    }

    /// For one item of a batch.
    pub fn for_item(self, index: usize) -> Self {
        Self { key: fingerprint(&[&self.key, &(index as u64).to_le_bytes()]), ..self }
    }
}

pub fn fingerprint(parts: &[&[u8]]) -> Fingerprint {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}
