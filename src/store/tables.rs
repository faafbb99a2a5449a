//! The tables, and typed access to their rows.
//!
//! Every table maps bytes to bytes, so that a backup can copy them all without knowing them. Keys
//! are big-endian numbers laid end to end, and sort as those numbers do.

use std::cell::OnceCell;
use std::marker::PhantomData;

use redb::{ReadableTable, TableDefinition};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use wal::Seq;

use super::index::Bitmap;
use super::query::DueApproval;
use super::trace::Tail;
use super::{Error, codec};
use crate::domain::access::{Key as ApiKey, Project};
use crate::domain::agent::Agent;
use crate::domain::approval::Approval;
use crate::domain::counter::Bucket;
use crate::domain::delivery::Delivery;
use crate::domain::extraction::{
    Attempt, Extraction, Family, OutputSchema, Tally, TallyRow, Webhook,
};
use crate::domain::guard::ToolSchema;
use crate::domain::id::{ExtractionId, Id, Ordinals, RunId, SchemaId};
use crate::domain::json::Json;
use crate::domain::record::{Fingerprint, Receipt, Scope};
use crate::domain::replay::Replay;
use crate::domain::run::{Checkpoint, Hold, Labels, Permit, Run};
use crate::domain::spending::{Balance, Subject};
use crate::domain::throttle::TokenBucket;
use crate::domain::time::Timestamp;
use crate::domain::tool::Tool;

pub(super) struct Table<Row> {
    pub number: u8,
    row: PhantomData<Row>,
}

/// A table's name, and a check that some bytes are one of its rows.
pub(super) type Entry = (&'static str, fn(&[u8]) -> Result<(), Error>);

macro_rules! tables {
    ($($(#[$key:meta])* $name:ident = $number:literal, $row:ty;)*) => {
        $($(#[$key])* pub(super) const $name: Table<$row> =
            Table { number: $number, row: PhantomData };)*
        /// By number. Numbers are stored, so new tables go at the end.
        pub(super) const ALL: &[Entry] =
            &[$((stringify!($name), |row| codec::decode::<$row>(row).map(drop))),*];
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
    /// By agent, bucket and a hash of the subject.
    BOOKS = 37, (Bucket, Option<Subject>, Balance);
    /// By run and reservation.
    HOLDS = 38, (RunId, Hold);
    /// By run.
    RUN_SCHEMAS = 39, Vec<ToolSchema>;
}

/// How much of the log the tables hold.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub folded: Seq,
    pub ordinals: Ordinals,
    pub chunks: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RunRow {
    pub run: Run,
    pub tail: Tail,
    /// The latest chunk of an execution's facts.
    pub facts: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(pub Vec<u8>);

impl Key {
    /// The key of a table's only row, and the prefix of every key.
    pub const EMPTY: Self = Self(Vec::new());

    pub fn number(number: u64) -> Self {
        Self::EMPTY.and(number)
    }

    pub fn of(id: impl Id) -> Self {
        Self::number(id.ordinal())
    }

    pub fn at(time: Timestamp) -> Self {
        Self::number(time.millis())
    }

    pub fn scope(scope: Scope) -> Self {
        match scope {
            Scope::Project(id) => Self(vec![0]).and(id.ordinal()),
            Scope::Agent(id) => Self(vec![1]).and(id.ordinal()),
            Scope::Run(id) => Self(vec![2]).and(id.ordinal()),
        }
    }

    pub fn and(self, number: u64) -> Self {
        self.and_bytes(&number.to_be_bytes())
    }

    pub fn and_bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// The bounds of the keys that begin with this one.
    pub fn prefix(&self) -> Span {
        self.clone()..self.clone().and_bytes(&[0xff; 64])
    }

    pub fn last_number(&self) -> u64 {
        self.0.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }
}

pub(super) type Span = std::ops::Range<Key>;
type Bytes = &'static [u8];

fn definition(number: usize) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(ALL[number].0)
}

/// Reading, from a view or from inside the fold's own transaction.
pub(super) trait Rows {
    fn table(&self, number: u8) -> Result<&impl ReadableTable<Bytes, Bytes>, Error>;

    fn get<R: DeserializeOwned>(&self, table: Table<R>, key: &Key) -> Result<Option<R>, Error> {
        let row = self.table(table.number)?.get(key.0.as_slice())?;
        row.map(|row| codec::decode(row.value())).transpose()
    }

    /// For a row that another row refers to.
    fn require<R: DeserializeOwned>(&self, table: Table<R>, key: &Key) -> Result<R, Error> {
        let name = ALL[usize::from(table.number)].0;
        let missing = || Error::Damaged(format!("{name} lacks row {}", hex::encode(&key.0)));
        self.get(table, key)?.ok_or_else(missing)
    }

    fn scan<R: DeserializeOwned>(
        &self,
        table: Table<R>,
        span: Span,
    ) -> Result<impl DoubleEndedIterator<Item = Result<(Key, R), Error>>, Error> {
        let rows =
            self.table(table.number)?.range(span.start.0.as_slice()..span.end.0.as_slice())?;
        Ok(rows.map(|row| {
            let (key, row) = row?;
            Ok((Key(key.value().to_vec()), codec::decode(row.value())?))
        }))
    }

    fn all<R: DeserializeOwned>(&self, table: Table<R>, prefix: Key) -> Result<Vec<R>, Error> {
        self.scan(table, prefix.prefix())?.map(|row| Ok(row?.1)).collect()
    }
}

/// The store as it stood at one point of the log.
pub struct View {
    tables: [OnceCell<redb::ReadOnlyTable<Bytes, Bytes>>; ALL.len()],
    transaction: redb::ReadTransaction,
}

impl View {
    pub(super) fn new(transaction: redb::ReadTransaction) -> Self {
        Self { tables: std::array::from_fn(|_| OnceCell::new()), transaction }
    }

    /// Every row of every table, undecoded.
    pub(super) fn each_row(
        &self,
        mut each: impl FnMut(u8, &[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for number in 0..ALL.len() as u8 {
            for row in self.table(number)?.iter()? {
                let (key, row) = row?;
                each(number, key.value(), row.value())?;
            }
        }
        Ok(())
    }
}

impl Rows for View {
    fn table(&self, number: u8) -> Result<&impl ReadableTable<Bytes, Bytes>, Error> {
        let cell = &self.tables[usize::from(number)];
        if let Some(table) = cell.get() {
            return Ok(table);
        }
        let table = self.transaction.open_table(definition(number.into()))?;
        Ok(cell.get_or_init(|| table))
    }
}

/// The tables, open for one transaction's writes.
pub(super) struct Writer<'t> {
    tables: Vec<redb::Table<'t, Bytes, Bytes>>,
    encoded: Vec<u8>,
}

impl<'t> Writer<'t> {
    pub fn new(transaction: &'t redb::WriteTransaction) -> Result<Self, Error> {
        let tables = (0..ALL.len()).map(|number| transaction.open_table(definition(number)));
        Ok(Self { tables: tables.collect::<Result<_, _>>()?, encoded: Vec::new() })
    }

    pub fn put<R: Serialize>(&mut self, table: Table<R>, key: &Key, row: &R) -> Result<(), Error> {
        self.encoded.clear();
        codec::encode_onto(&mut self.encoded, row);
        self.tables[usize::from(table.number)].insert(key.0.as_slice(), self.encoded.as_slice())?;
        Ok(())
    }

    pub fn delete<R>(&mut self, table: Table<R>, key: &Key) -> Result<(), Error> {
        self.set_raw(table.number, &key.0, None)
    }

    pub fn delete_all<R>(&mut self, table: Table<R>, prefix: Key) -> Result<(), Error> {
        let Span { start, end } = prefix.prefix();
        let table = &mut self.tables[usize::from(table.number)];
        Ok(table.retain_in(start.0.as_slice()..end.0.as_slice(), |_, _| false)?)
    }

    /// Writes an encoded row, or deletes one.
    pub fn set_raw(&mut self, number: u8, key: &[u8], row: Option<&[u8]>) -> Result<(), Error> {
        let unknown = || Error::Damaged(format!("there is no table {number}"));
        let table = self.tables.get_mut(usize::from(number)).ok_or_else(unknown)?;
        match row {
            Some(row) => table.insert(key, row)?,
            None => table.remove(key)?,
        };
        Ok(())
    }
}

impl Rows for Writer<'_> {
    fn table(&self, number: u8) -> Result<&impl ReadableTable<Bytes, Bytes>, Error> {
        Ok(&self.tables[usize::from(number)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_spans_exactly_the_keys_that_begin_with_it() {
        let span = Key::number(255).prefix();
        assert!(span.contains(&Key::number(255)));
        assert!(span.contains(&Key::number(255).and(u64::MAX).and_bytes(&[0xff; 16])));
        assert!(!span.contains(&Key::number(256)));
        assert!(!span.contains(&Key::number(254).and(u64::MAX)));
    }
}
