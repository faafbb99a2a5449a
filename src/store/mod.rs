//! The snapshot of the log, which is also the read model.
//!
//! `fold` is the only writer. Everything else reads through a `View`, an exact point of the log.

mod activity;
mod agents;
mod all_runs;
mod approvals;
pub mod backup;
pub mod codec;
mod conversations;
mod deliveries;
mod disagreements;
mod executions;
mod extractions;
mod fold;
mod format1;
mod index;
#[cfg(test)]
mod layout;
mod open;
pub(crate) mod pace;
mod pages;
mod people;
mod prices;
mod receipts;
mod runs;
mod scratch;
mod search;
mod sharing;
mod subjects;
mod tables;
mod trace;
mod usage;
mod verify;
mod wiping;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub use activity::{Activity, ActivityRow, Grain};
pub use all_runs::AllRunsFilter;
pub use approvals::{ApprovalFilter, DueApproval};
pub use deliveries::DeliveryFilter;
pub use disagreements::Disagreement;
pub use executions::ExecutionFilter;
pub use extractions::ExtractionFilter;
pub use fold::{Durability, Fold};
pub use format1::decode_record;
pub use index::{Page, Window};
pub use open::{Recovered, open_without_log, recover};
pub use people::AuditFilter;
pub use receipts::first_answer;
use redb::ReadableDatabase;
pub use runs::RunFilter;
pub use search::{COUNTED_MATCHES, CallFilter, CallMarks, DEEPEST_CALL, FoundCall};
pub use subjects::OfSubject;
pub use tables::View;
pub use usage::UsageCursor;
pub use verify::{Verified, verify};
pub use wiping::{Copied, Wipe};

/// The version of the stored types and tables. A release that adds to them raises it, so that
/// earlier releases refuse its data at once.
pub const FORMAT: u32 = 2;

const FILE: &str = "store.redb";

#[derive(Clone)]
pub struct Store {
    /// A wipe replaces it.
    database: Arc<ArcSwap<redb::Database>>,
    /// There while a wipe is copying the rows.
    changes: Arc<Mutex<Option<wiping::Changes>>>,
    reusable: Arc<AtomicU64>,
}

impl Store {
    /// Hold it briefly: pages that it can see are not reused.
    pub fn view(&self) -> Result<View, Error> {
        let database = self.database.load_full();
        Ok(View::new(database.begin_read()?, database))
    }

    /// About how much of its file has been freed since it was opened, and not used again.
    pub fn reusable_bytes(&self) -> u64 {
        self.reusable.load(Ordering::Relaxed)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] wal::Error),
    #[error("{FILE} cannot be used: {0}")]
    Database(Box<redb::Error>),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("the data is in format {0}, but this build reads format {FORMAT}; upgrade Checkrein")]
    NewerFormat(u32),
    #[error("the data was written by a newer build: it has {0}; upgrade Checkrein")]
    Newer(String),
    #[error("the migration from format 1 stopped, and no data was lost: {0}")]
    Migration(Box<Error>),
    #[error("the data folder is not empty; restore into a new one")]
    NotEmpty,
    #[error("the data folder has no {FILE}; check its path")]
    NoStore,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub fn exists(disk: &dyn wal::Disk) -> Result<bool, Error> {
    Ok(disk.list()?.iter().any(|name| name == FILE))
}

/// Refuses a format that this build cannot read.
fn known_format(format: u32) -> Result<u32, Error> {
    match format {
        0 => Err(Error::Damaged("there is no format 0".into())),
        1..=FORMAT => Ok(format),
        _ => Err(Error::NewerFormat(format)),
    }
}

macro_rules! database_errors {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Error {
            fn from(error: redb::$error) -> Self {
                Self::Database(Box::new(error.into()))
            }
        }
    )*};
}

database_errors!(
    CommitError,
    DatabaseError,
    SetDurabilityError,
    StorageError,
    TableError,
    TransactionError
);
