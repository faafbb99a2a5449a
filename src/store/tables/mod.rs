//! The tables, and the type of each one's rows.
//!
//! Every table maps bytes to bytes, so that a backup can copy them all without knowing them.

mod key;
mod rows;

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use wal::Seq;

pub(super) use self::key::{Key, Span};
pub use self::rows::View;
pub(super) use self::rows::{Rows, Writer};
use super::DueApproval;
use super::fold::Backfill;
use super::index::Bitmap;
use super::trace::Tail;
use super::{Error, codec};
use crate::domain::access::{Key as ApiKey, Project};
use crate::domain::agent::Agent;
use crate::domain::approval::Approval;
use crate::domain::audit::AuditEntry;
use crate::domain::channel::Channel;
use crate::domain::conversation::Note;
use crate::domain::counter::{Bucket, ZoneChange};
use crate::domain::delivery::Delivery;
use crate::domain::extraction::{
    Attempt, Extraction, Family, OutputSchema, Tally, TallyRow, Webhook,
};
use crate::domain::guard::ToolSchema;
use crate::domain::id::{ExtractionId, Ordinals, RunId, SchemaId};
use crate::domain::json::Json;
use crate::domain::outbox::Mark;
use crate::domain::people::Person;
use crate::domain::prices::{DataFile, PriceList};
use crate::domain::record::{Fingerprint, Receipt};
use crate::domain::replay::Replay;
use crate::domain::run::{Checkpoint, Hold, Labels, Permit, Run};
use crate::domain::session::Session;
use crate::domain::spending::{Balance, Subject};
use crate::domain::time::Timestamp;
use crate::domain::token_bucket::TokenBucket;
use crate::domain::tool::Tool;

pub(super) struct Table<Row> {
    pub number: u8,
    row: PhantomData<Row>,
}

impl<Row> Clone for Table<Row> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Row> Copy for Table<Row> {}

/// A table's name in messages, and a check that some bytes are one of its rows.
pub(super) type Entry = (&'static str, fn(&[u8]) -> Result<(), Error>);

macro_rules! tables {
    ($($(#[$key:meta])* $name:ident = $number:literal, $row:ty;)*) => {
        $($(#[$key])* pub(super) const $name: Table<$row> =
            Table { number: $number, row: PhantomData };)*
        /// By number. Numbers are stored and names are not, so new tables go at the end.
        pub(super) const ALL: &[Entry] =
            &[$((stringify!($name), |row| codec::decode::<$row>(row).map(drop))),*];

        #[cfg(test)]
        pub(super) fn trace(tracer: &mut super::layout::Tracer) -> Vec<(String, super::layout::Words)> {
            vec![$((stringify!($name).into(), tracer.trace::<$row>())),*]
        }
    };
}

tables! {
    /// One row. It stands alone so that every later format can be recognised.
    VERSION = 0, u32;
    /// One row.
    POSITION = 1, Position;
    PROJECTS = 2, Project;
    KEYS = 3, ApiKey;
    AGENTS = 4, Agent;
    /// By agent and version.
    AGENT_VERSIONS = 5, Agent;
    /// By agent and the version that set them.
    TOOLS = 6, Vec<Tool>;
    /// By agent, bucket and counter.
    COUNTERS = 7, (Bucket, Fingerprint, u128);
    RUNS = 8, RunRow;
    /// By run.
    LABELS = 9, Labels;
    /// By run.
    CHECKPOINTS = 10, Checkpoint;
    /// In the order written. See `trace`.
    CHUNKS = 11, super::trace::Chunk;
    /// By run and the index after a chunk's last step: that chunk's number.
    MILESTONES = 12, u64;
    APPROVALS = 13, Approval;
    DELIVERIES = 14, Delivery;
    REPLAYS = 15, Replay;
    /// By scope and idempotency key.
    RECEIPTS = 16, Receipt;
    /// By tag and block. See `index`.
    INDEX = 17, Bitmap;
    /// By block of runs: the earliest and the latest start among them.
    STARTS = 18, (Timestamp, Timestamp);
    /// By expiry and approval.
    DUE = 19, DueApproval;
    /// By the time at which it stopped, and run.
    ENDED = 20, RunId;
    /// By the time at which to delete a row, its table and its key.
    FORGET = 21, ();
    SCHEMAS = 22, OutputSchema;
    /// By project and a hash of the slug.
    FAMILIES = 23, Family;
    /// By project, a hash of the slug, and version.
    SCHEMA_VERSIONS = 24, SchemaId;
    /// By project and webhook.
    WEBHOOKS = 25, Webhook;
    EXTRACTIONS = 26, Extraction;
    /// By extraction.
    PROMPTS = 27, String;
    /// By extraction and number.
    ATTEMPTS = 28, Attempt;
    /// By extraction.
    OUTPUTS = 29, Json;
    /// By the time at which it ended, and extraction.
    EXTRACTIONS_ENDED = 30, ExtractionId;
    /// By project, day, schema and a hash of the model.
    TALLIES = 31, TallyRow;
    /// By schema, over all time.
    SCHEMA_TALLIES = 32, Tally;
    /// By agent, bucket and the day on which it will be full.
    TOKEN_BUCKETS = 33, TokenBucket;
    /// By run and number.
    PERMITS = 34, Permit;
    /// By project, grain, start and agent.
    ACTIVITY = 35, super::ActivityRow;
    /// By run and counter.
    TALLIES_OF_RUNS = 36, (Fingerprint, u128);
    /// By agent, bucket and a hash of the subject, whose name goes with its last run.
    BOOKS = 37, (Bucket, Option<Subject>, Balance);
    /// By run and reservation.
    HOLDS = 38, (RunId, Hold);
    /// By run.
    RUN_SCHEMAS = 39, Vec<ToolSchema>;
    /// By the record that made each.
    ZONE_CHANGES = 40, ZoneChange;
    /// By project.
    PRICE_LISTS = 41, PriceList;
    /// By project.
    PRICE_DATA = 42, DataFile;
    /// By agent, time, run and step.
    DISAGREEMENTS = 43, super::Disagreement;
    PEOPLE = 44, Person;
    /// By the hash of the token.
    SESSIONS = 45, Session;
    /// In the order written.
    AUDIT = 46, AuditEntry;
    /// By block of entries: the earliest and the latest time among them.
    AUDIT_TIMES = 47, (Timestamp, Timestamp);
    CHANNELS = 48, Channel;
    /// By project and key.
    MARKS = 49, Mark;
    /// By run and number.
    NOTES = 50, Note;
    /// By digest, run and the number of the note that has it.
    DIGESTS = 51, RunId;
    /// By project, hour, spender and a hash of the model.
    USAGE = 52, super::usage::UsageRow;
    /// By project, kind, group and number. See `search`.
    SEGMENTS = 53, super::search::Header;
    /// By segment and part.
    SEGMENT_PARTS = 54, serde_bytes::ByteBuf;
    /// By run: how many.
    BLOCKED_CALLS = 55, u64;
}

/// Checks that `row` is a row of table `number`.
pub(super) fn check_row(number: u8, row: &[u8]) -> Result<(), Error> {
    ALL.get(usize::from(number)).ok_or_else(|| unknown_table(number))?.1(row)
}

fn unknown_table(name: impl std::fmt::Display) -> Error {
    Error::Newer(format!("an unknown table, {name}"))
}

/// How much of the log the tables hold.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub folded: Seq,
    pub ordinals: Ordinals,
    pub chunks: u64,
    #[serde(default)]
    pub backfill: Backfill,
    #[serde(default)]
    pub unwiped: Option<super::wiping::Unwiped>,
    /// The latest record that erased anything. A wipe does not clear it.
    #[serde(default)]
    pub last_erasure: Seq,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RunRow {
    pub run: Run,
    pub tail: Tail,
    /// The latest chunk of an execution's changes.
    pub changes: Option<u64>,
    /// Whether it is an execution that has been given values to keep only until it ends.
    #[serde(default)]
    pub has_real_values: bool,
}
