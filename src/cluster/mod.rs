//! Several nodes that share one log in PostgreSQL. One leads under a lease, and the rest stand by.
//!
//! The engine sees only a `wal::Log`. PostgreSQL does the replicating, and `schema.sql` has its
//! tables. They hold numbers as `bigint`, so ours are cast on the way in and out.
//!
//! | File | Its job |
//! |---|---|
//! | `node` | What a node's threads share, and where requests should go |
//! | `joining` | A folder's first contact with a database, which may be empty |
//! | `member` | Following the log, taking over and stepping down |
//! | `lease` | Claiming the lease, and the thread that watches and renews it |
//! | `log` | Fenced appends, and reading what no failure can undo |
//! | `snapshots` | Snapshots in the database, which let the log be cut |
//! | `marker` | The file that ties a data folder to one history |

mod joining;
mod lease;
mod log;
pub mod marker;
mod member;
mod node;
mod postgres;
mod snapshots;

use std::time::Duration;

pub use member::{Leadership, Member};
pub use node::{Leader, Node, Whereabouts};
pub use postgres::Address;
pub use wal::Lease;

use crate::outbound::tls::Certificate;
use crate::store;

/// `config.toml` explains each.
pub struct Settings {
    pub address: Address,
    pub advertise_url: String,
    /// The one that this node shows, if it ends TLS itself.
    pub certificate: Option<Certificate>,
    pub lease: Duration,
    pub snapshot_after_bytes: u64,
    pub wipe_after: Duration,
    pub allows_async_replicas: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It may pass by itself.
    #[error("PostgreSQL is unavailable: {0}")]
    Unavailable(String),
    #[error("another session holds a lock on Checkrein's tables")]
    Locked,
    /// Someone must change a setting, or the database.
    #[error("this PostgreSQL database cannot be used: {0}")]
    Refused(String),
    /// The node's own data folder has failed.
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<wal::Error> for Error {
    fn from(error: wal::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Store(error.into())
    }
}

/// Positive, so that it reads the same as a `bigint`.
fn random_id() -> u64 {
    getrandom::u64().expect("the system has random numbers") >> 1
}

fn gone_back_in_time() -> Error {
    Error::Refused(
        "it lacks writes that were acknowledged, so it has gone back in time or is another \
         cluster's; docs/failover.md says how to go on"
            .into(),
    )
}
