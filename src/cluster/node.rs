//! What a node's threads share: where requests should go, and the state of the lease.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::{Notify, watch};
use wal::Lease;

use super::{Error, Settings, random_id};
use crate::outbound::tls::Certificate;

pub struct Node {
    pub settings: Settings,
    /// New for each process.
    pub(super) id: i64,
    pub(super) whereabouts: watch::Sender<Whereabouts>,
    /// The lease that this node has claimed, until it has told the database that it is over.
    pub(super) held: Mutex<Option<Arc<Held>>>,
    pub(super) wake_keeper: Arc<Notify>,
    vacancy: Mutex<Option<Vacancy>>,
    wake_member: Condvar,
}

/// What a node knows of who leads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Whereabouts {
    /// `None` if it is this node, or no one, or has missed its renewals.
    pub leader: Option<Arc<Leader>>,
    /// The latest epoch whose leader fell silent. Its answers are not worth waiting for.
    pub lost_epoch: u64,
    /// This node has not read the lease for as long as one lasts, so any leader may be lost.
    pub is_out_of_touch: bool,
    pub is_leaving: bool,
    /// This node is leaving, and no other is there to take over.
    pub is_last: bool,
    problems: [Option<Problem>; 2],
}

#[derive(Debug, PartialEq)]
pub struct Leader {
    pub epoch: u64,
    pub url: String,
    pub certificate: Option<Certificate>,
    pub is_leaving: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Problem {
    text: Arc<str>,
    is_refusal: bool,
}

/// The threads that each have a connection, and so may each have a problem.
#[derive(Clone, Copy)]
pub(super) enum Reporter {
    Keeper,
    Member,
}

pub(super) struct Held {
    pub salt: u64,
    pub lease: Arc<Lease>,
    pub acknowledged: AtomicU64,
    /// What the log has grown by in this epoch.
    pub appended_bytes: AtomicU64,
    /// When the node last showed that its store still works. The keeper's thread alone would
    /// renew the lease for ever, beside a disk that hangs.
    pub progressed_at: Mutex<Instant>,
}

/// A lease that has been released or waited out, as it then stood.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Vacancy {
    pub salt: i64,
    pub beat: i64,
}

impl Held {
    pub fn note_progress(&self) {
        *self.progressed_at.lock() = Instant::now();
    }
}

impl Whereabouts {
    pub fn lacks_database(&self) -> bool {
        self.problems.iter().any(Option::is_some)
    }

    /// Then not even a leader is to be believed.
    pub fn refuses_database(&self) -> bool {
        self.problems.iter().flatten().any(|problem| problem.is_refusal)
    }
}

impl Node {
    pub fn new(settings: Settings) -> Arc<Self> {
        let (whereabouts, held, wake_keeper, vacancy, wake_member) = Default::default();
        let id = random_id() as i64;
        Arc::new(Self { settings, id, whereabouts, held, wake_keeper, vacancy, wake_member })
    }

    pub fn whereabouts(&self) -> watch::Receiver<Whereabouts> {
        self.whereabouts.subscribe()
    }

    /// From now on it claims no lease. One that it holds is renewed until it steps down.
    pub fn leave(&self) {
        self.publish(|own| own.is_leaving = true);
        self.wake_keeper.notify_one();
        self.wake_member.notify_one();
    }

    pub fn is_leaving(&self) -> bool {
        self.whereabouts.borrow().is_leaving
    }

    pub(super) fn publish(&self, change: impl FnOnce(&mut Whereabouts)) {
        self.whereabouts.send_if_modified(|own| {
            let before = own.clone();
            change(own);
            *own != before
        });
    }

    /// Logs a problem when it is new, and its end.
    pub(super) fn report(&self, reporter: Reporter, error: Option<&Error>) {
        let problem = error.map(|error| Problem {
            text: error.to_string().into(),
            is_refusal: matches!(error, Error::Refused(_)),
        });
        let before = self.whereabouts.borrow().problems.clone();
        self.publish(|own| own.problems[reporter as usize] = problem.clone());
        match problem {
            Some(Problem { ref text, .. }) if !before.contains(&problem) => {
                tracing::error!("{text}")
            }
            None if before[reporter as usize].is_some()
                && !self.whereabouts.borrow().lacks_database() =>
            {
                tracing::info!("PostgreSQL is back")
            }
            _ => {}
        }
    }

    pub(super) fn set_vacancy(&self, vacancy: Option<Vacancy>) {
        *self.vacancy.lock() = vacancy;
        if vacancy.is_some() {
            self.wake_member.notify_one();
        }
    }

    /// Waits up to `span` for the lease to be free.
    pub(super) fn take_vacancy(&self, span: Duration) -> Option<Vacancy> {
        let mut vacancy = self.vacancy.lock();
        if vacancy.is_none() {
            self.wake_member.wait_for(&mut vacancy, span);
        }
        vacancy.take().filter(|_| !self.is_leaving())
    }
}
