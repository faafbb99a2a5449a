//! A node's two roles: following the log as a standby, and writing it as the leader.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use wal::{Disk, Epoch, Lease, Log, Seq};

use super::lease::{BETWEEN_RECONNECTS, Claim};
use super::log::{self, Appender};
use super::node::{Held, Node, Reporter};
use super::postgres::Connection;
use super::{Error, Result, joining, marker, snapshots};
use crate::engine::{Engine, Options, Standby, Threads};

/// A round is cheaper per record the longer it waits, and a takeover is slower.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);
/// One row can hold a batch of many large requests.
const READ_PATIENCE: Duration = Duration::from_secs(30);

pub struct Member {
    node: Arc<Node>,
    disk: Arc<dyn Disk>,
    standby: Standby,
    /// What the folder's marker says.
    marked: Epoch,
    /// Whether the database has ever passed the checks. Until then, a refusal stops the node.
    has_followed: bool,
}

/// An engine that writes the shared log. It fails when the lease passes.
pub struct Leadership {
    pub engine: Engine,
    pub threads: Threads,
    pub lease: Arc<Lease>,
    held: Arc<Held>,
    log: Log,
}

impl Leadership {
    /// The lease is renewed only while this is polled and the store keeps up. It never resolves.
    pub async fn show_progress(&self) {
        while self.engine.until_folded().await.is_ok() {
            self.held.note_progress();
            tokio::time::sleep(BETWEEN_ROUNDS).await;
        }
        std::future::pending().await
    }
}

impl Member {
    /// Waits for the database. `None` if the node is told to leave first.
    pub fn join(node: Arc<Node>, disk: Arc<dyn Disk>, options: Options) -> Result<Option<Self>> {
        while !node.is_leaving() {
            match joining::join(&node, &disk, &options) {
                Ok(marked) => {
                    let standby = Standby::open(disk.clone(), options)?;
                    node.start_keeper()?;
                    return Ok(Some(Self { node, disk, standby, marked, has_followed: false }));
                }
                Err(error @ (Error::Refused(_) | Error::Store(_))) => return Err(error),
                Err(error) => node.report(Reporter::Member, Some(&error)),
            }
            thread::sleep(BETWEEN_RECONNECTS);
        }
        Ok(None)
    }

    /// Follows the log until this node has won the lease. `None` if it is told to leave first.
    pub fn stand_by(&mut self) -> Result<Option<Leadership>> {
        while !self.node.is_leaving() {
            match self.follow_until_elected() {
                Ok(leadership) => return Ok(leadership),
                Err(error @ Error::Store(_)) => return Err(error),
                Err(error @ Error::Refused(_)) if !self.has_followed => return Err(error),
                Err(error) => self.node.report(Reporter::Member, Some(&error)),
            }
            thread::sleep(BETWEEN_RECONNECTS);
        }
        Ok(None)
    }

    /// Releases the lease as soon as the log has been written, and takes the store back.
    pub fn step_down(&mut self, Leadership { threads, log, .. }: Leadership) -> Result<()> {
        log.close();
        match threads.shut_down() {
            Ok(()) => tracing::info!("released the lease"),
            Err(cause) => tracing::warn!("no longer leading: {cause}"),
        }
        Ok(self.standby.resume()?)
    }

    fn follow_until_elected(&mut self) -> Result<Option<Leadership>> {
        let mut connection = Connection::open(&self.node.settings.address)?;
        while !self.node.is_leaving() {
            if !self.follow(&mut connection, 0)? {
                continue;
            }
            let Some(vacancy) = self.node.take_vacancy(BETWEEN_ROUNDS) else { continue };
            if let Some(claim) = self.node.claim(&mut connection, vacancy)? {
                let lease = claim.held.lease.clone();
                return self.lead(connection, claim).map(Some).inspect_err(|_| lease.end());
            }
        }
        Ok(None)
    }

    /// Folds some of what is replicated, which is at least the records up to `proven`. Gives
    /// whether that was all.
    fn follow(&mut self, connection: &mut Connection, proven: Seq) -> Result<bool> {
        let folded = self.standby.folded();
        let extent = log::extent(connection, self.marked, folded)?;
        self.has_followed = true;
        let last = extent.replicated.max(proven);
        if folded >= last {
            self.standby.fold(&[])?;
        } else {
            let usual = std::mem::replace(&mut connection.patience, READ_PATIENCE);
            self.fold_next(connection, last)?;
            connection.patience = usual;
        }
        self.node.report(Reporter::Member, None);
        Ok(self.standby.folded() >= last)
    }

    fn fold_next(&mut self, connection: &mut Connection, last: Seq) -> Result<()> {
        let (node, folded) = (self.node.clone(), self.standby.folded());
        if let Some((epoch, batches)) = log::read(connection, folded, last)? {
            self.mark(epoch)?;
            return Ok(self.standby.fold(&batches)?);
        }
        // Asked again, since the cut may have come just now.
        if log::extent(connection, self.marked, folded)?.snapshot <= folded {
            return Err(log::damaged_at(folded + 1));
        }
        snapshots::read(&node, connection, |epoch, snapshot| {
            self.mark(epoch)?;
            Ok(self.standby.load(snapshot)?)
        })
    }

    /// Call it before the store gets any record of `epoch`.
    fn mark(&mut self, epoch: Epoch) -> Result<()> {
        if epoch.number > self.marked.number {
            marker::write(&*self.disk, epoch)?;
            self.marked = epoch;
        }
        Ok(())
    }

    fn lead(&mut self, mut connection: Connection, claim: Claim) -> Result<Leadership> {
        let Claim { epoch, after, held } = claim;
        while !self.follow(&mut connection, after)? {
            held.note_progress();
        }
        if self.standby.folded() != after {
            return Err(Error::Unavailable("another node took over meanwhile".into()));
        }
        self.mark(epoch)?;
        let (node, lease) = (self.node.clone(), held.lease.clone());
        connection.lease = Some(lease.clone());
        let appender = Appender {
            node: node.clone(),
            held: held.clone(),
            connection,
            used_at: Instant::now(),
        };
        let (log, writer) =
            wal::resume_remote(self.disk.clone(), after, epoch, lease.clone(), appender);
        let (engine, threads) = self.standby.lead((log.clone(), writer))?;
        snapshots::start(node, held.clone(), epoch, self.standby.store().clone())?;
        tracing::info!(epoch = epoch.number, after, "leading");
        Ok(Leadership { engine, threads, lease, held, log })
    }
}
