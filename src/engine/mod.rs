//! The running system, behind one `Engine`.
//!
//! An actor decides, applies, appends to the log and takes its next message; it never waits for
//! the disk. The *reply* waits, for the latest record that the actor had read or written. So no
//! caller ever sees what a crash could undo.
//!
//! `api` holds the methods that callers use; the rest is what they run on.

mod agenda;
mod agent;
mod api;
mod error;
mod housekeeping;
mod lifecycle;
mod limits;
mod live;
mod lookup;
mod mailbox;
mod metrics;
mod outbox;
mod project;
mod run;
mod storage;

use std::sync::Arc;

pub use api::{
    Addressed, Analytics, Announcement, BatchAnswer, BatchItem, Begun, Capped, Claim, Conversant,
    ErasedSubject, Extracted, Items, Listing, MeteredCall, Named, NewExtraction, NewKey,
    NewSession, Outgoing, Proposed, Recording, ReplayPlan, Resumed, STILL_KILLED, SavedAgent,
    SavedSchema, SignedIn, Signer, StepChoice, Trace, TracePart, Turn, Viewer, Waiting, Whose,
};
pub use error::{Error, Result};
pub use lifecycle::options::{Clock, Options};
pub use lifecycle::panics::exit_on_panic;
pub use lifecycle::standby::Standby;
pub use lifecycle::start::Machinery;
pub use lifecycle::threads::Threads;
pub use limits::buffers::{Buffer, Direction};
pub use limits::capacity::{Capacity, Share};
pub use limits::requester::{Party, Requester};
pub use live::deltas::{Delta, Listening};
pub use live::export::Exported;
pub use live::feed::{Closed, Happening, Notice, Subscription};
pub use storage::wiping::WipeState;
use tokio::sync::watch;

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

/// Aligned, so that cloning the handle on one core does not slow reading it on another.
#[repr(align(64))]
struct Core {
    options: Options,
    opened_at: Timestamp,
    ids: Ordinals,
    disk: Arc<dyn wal::Disk>,
    log: wal::Log,
    store: Store,
    backlog: storage::folding::Backlog,
    admission: limits::admission::Admission,
    /// Where busy actors' queues are worked off.
    arbiter: actix::ArbiterHandle,
    pool: limits::pool::Pool,
    directory: lookup::directory::Directory,
    catalog: lookup::catalog::Catalog,
    runs: run::Registry,
    digests: lookup::digests::Digests,
    groups: run::Groups,
    watched: lookup::watched::Watched,
    expiries: agenda::Agenda<ApprovalId, DueApproval>,
    lapses: agenda::Agenda<ReservationId, RunId>,
    /// Runs that have stopped, and whose descendants have yet to hear of it.
    orphaning: agenda::Agenda<RunId, RunId>,
    outbox: outbox::Outboxes,
    wake_ups: agenda::Agenda<RunId, RunId>,
    claims: agenda::Agenda<Lease, Claim>,
    turns: api::Turns,
    feed: live::feed::Feed,
    signals: live::signals::Signals,
    marks: live::marks::Marks,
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
    /// request from such a thread need not cross to another.
    pub fn adopt_current_arbiter(&self) {
        if actix::Arbiter::try_current().is_some() {
            self.adopt_current_thread();
        }
    }

    /// The same for any thread that can spawn local tasks, as an HTTP worker can.
    pub(crate) fn adopt_current_thread(&self) {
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
