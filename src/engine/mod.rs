//! The running system, behind one `Engine`.
//!
//! An actor decides, applies, appends to the log and takes its next message; it never waits for
//! the disk. The *reply* waits, for the latest record that the actor had read or written. So no
//! caller ever sees what a crash could undo.
//!
//! `api` holds the methods that callers use; the rest is what they run on.

mod admission;
mod agenda;
mod agent;
mod api;
mod buffers;
mod capacity;
mod catalog;
mod deltas;
mod digests;
mod directory;
mod error;
mod export;
mod feed;
mod folding;
mod housekeeping;
mod journal;
mod mailbox;
mod marks;
mod metrics;
mod options;
mod outbox;
mod panics;
mod pool;
mod pricing;
mod project;
mod requester;
mod run;
mod signals;
mod standby;
mod start;
mod threads;
mod watched;
mod wiping;

use std::sync::Arc;

pub use api::{
    Addressed, Analytics, Announcement, BatchAnswer, BatchItem, Begun, Capped, Claim, Conversant,
    ErasedSubject, Extracted, Items, Listing, MeteredCall, Named, NewExtraction, NewKey,
    NewSession, Outgoing, Proposed, Recording, ReplayPlan, Resumed, STILL_KILLED, SavedAgent,
    SavedSchema, SignedIn, Signer, StepChoice, Trace, TracePart, Turn, Viewer, Waiting, Whose,
};
pub use buffers::{Buffer, Direction};
pub use capacity::{Capacity, Share};
pub use deltas::{Delta, Listening};
pub use error::{Error, Result};
pub use export::Exported;
pub use feed::{Closed, Happening, Notice, Subscription};
pub use options::{Clock, Options};
pub use panics::exit_on_panic;
pub use requester::{Party, Requester};
pub use standby::Standby;
pub use start::Machinery;
pub use threads::Threads;
use tokio::sync::watch;
pub use wiping::WipeState;

pub use crate::store::{
    Activity, ActivityRow, AllRunsFilter, ApprovalFilter, AuditFilter, COUNTED_MATCHES, CallFilter,
    CallMarks, DeliveryFilter, Disagreement, ExecutionFilter, ExtractionFilter, FoundCall, Grain,
    Page, RunFilter, Window,
};

use crate::domain::execution::Lease;
use crate::domain::id::{ApprovalId, Ordinals, ReservationId, RunId};
use crate::domain::time::Timestamp;
use crate::store::{DueApproval, Store};

/// A cheap handle that any thread may use.
#[derive(Clone)]
pub struct Engine {
    core: Arc<Core>,
}

struct Core {
    options: Options,
    opened_at: Timestamp,
    ids: Ordinals,
    disk: Arc<dyn wal::Disk>,
    log: wal::Log,
    store: Store,
    backlog: folding::Backlog,
    admission: admission::Admission,
    /// Where busy actors' queues are worked off.
    arbiter: actix::ArbiterHandle,
    pool: pool::Pool,
    directory: directory::Directory,
    catalog: catalog::Catalog,
    runs: run::Registry,
    digests: digests::Digests,
    groups: run::Groups,
    watched: watched::Watched,
    expiries: agenda::Agenda<ApprovalId, DueApproval>,
    lapses: agenda::Agenda<ReservationId, RunId>,
    /// Runs that have stopped, and whose descendants have yet to hear of it.
    orphaning: agenda::Agenda<RunId, RunId>,
    outbox: outbox::Outboxes,
    wake_ups: agenda::Agenda<RunId, RunId>,
    claims: agenda::Agenda<Lease, Claim>,
    turns: api::Turns,
    feed: feed::Feed,
    signals: signals::Signals,
    marks: marks::Marks,
    metrics: metrics::Metrics,
    health: watch::Sender<Health>,
}

#[derive(Clone, Debug, PartialEq)]
enum Health {
    Serving,
    Draining,
    Failed(String),
}

impl Engine {
    pub fn now(&self) -> Timestamp {
        (self.core.options.clock)()
    }

    /// Lets actors run on the calling thread's arbiter, which must outlive the engine's use. A
    /// request from such a thread need not cross to another, so HTTP workers offer theirs.
    pub fn adopt_current_arbiter(&self) {
        mailbox::adopt_thread();
    }

    pub fn is_ready(&self) -> bool {
        *self.core.health.borrow() == Health::Serving
    }

    /// The first step of a shutdown: ends long polls and streams. Commands still work.
    pub fn drain(&self) {
        self.core.health.send_if_modified(|health| {
            let serving = *health == Health::Serving;
            if serving {
                *health = Health::Draining;
            }
            serving
        });
        self.core.feed.close(Closed::ShuttingDown, |_| true);
    }

    /// Resolves once the engine is draining or has failed.
    pub async fn stopping(&self) {
        let _ = self.core.health.subscribe().wait_for(|health| *health != Health::Serving).await;
    }

    /// A write or sync failed. It is never retried: every waiter fails, and the owner must exit.
    fn fail(&self, cause: &dyn std::fmt::Display) {
        self.core.log.fail();
        self.core.backlog.fail();
        self.core.health.send_modify(|health| {
            if !matches!(health, Health::Failed(_)) {
                *health = Health::Failed(cause.to_string());
            }
        });
    }
}
