//! Snapshots in the database. They let the log be cut, and a node join with an empty disk.
//!
//! The leader takes one when the log has outgrown the last, so the two together stay in proportion
//! to the live data. It also takes one after an erasure, at most once in `wipe_after`.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use wal::{Epoch, Seq};

use super::log::ROW_OVERHEAD;
use super::node::{Held, Node};
use super::postgres::{Connection, number};
use super::{Error, Result, random_id};
use crate::store::pace::politely;
use crate::store::{Store, View, backup};

const PART_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_mins(10);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Time for standbys to read past a snapshot, so that they need not load it.
const BEFORE_CUT: Duration = Duration::from_secs(1);

/// Keeps the log short for as long as the lease is held.
pub(super) fn start(node: Arc<Node>, held: Arc<Held>, epoch: Epoch, store: Store) -> Result<()> {
    let taker = Taker { node, held, epoch, store };
    thread::Builder::new().name("snapshots".into()).spawn(move || {
        let mut rest = BEFORE_CUT;
        while taker.sleep(rest) {
            rest = match taker.cut_and_take_next() {
                Err(error) if taker.held.lease.is_held() => {
                    tracing::error!(%error, "the log in PostgreSQL was not cut");
                    RETRY_AFTER
                }
                _ => BEFORE_CUT,
            };
        }
    })?;
    Ok(())
}

struct Taker {
    node: Arc<Node>,
    held: Arc<Held>,
    epoch: Epoch,
    store: Store,
}

impl Taker {
    /// Gives whether the lease is still held.
    fn sleep(&self, span: Duration) -> bool {
        thread::sleep(span);
        self.held.lease.is_held()
    }

    fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.node.settings.address)?;
        (connection.patience, connection.lease) = (PATIENCE, Some(self.held.lease.clone()));
        Ok(connection)
    }

    /// The cut comes first, in case an earlier leader did not live to make it.
    fn cut_and_take_next(&self) -> Result<()> {
        const CUT: &str = "
            WITH latest AS (SELECT id, last_seq FROM checkrein_snapshots ORDER BY 2 DESC LIMIT 1),
            older AS (DELETE FROM checkrein_snapshots WHERE last_seq < (SELECT last_seq FROM latest)),
            parts AS (DELETE FROM checkrein_snapshot_parts
                WHERE id <> (SELECT id FROM latest) AND last_seq <= (SELECT last_seq FROM latest))
            DELETE FROM checkrein_log WHERE first_seq <= (SELECT last_seq FROM latest)";
        const SIZES: &str = "
            SELECT (SELECT coalesce(sum(octet_length(frame) + $1::bigint), 0) FROM checkrein_log)::bigint,
                coalesce(max(last_seq), 0), coalesce(max(bytes), 0),
                greatest(extract(epoch FROM now() - coalesce(max(taken_at), 'epoch')), 0)::bigint
            FROM checkrein_snapshots";
        let mut connection = self.connect()?;
        connection.script(CUT)?;
        // A table that it skips is left to autovacuum, and is not worth a warning.
        connection.script("SET client_min_messages = error")?;
        connection.script("VACUUM (SKIP_LOCKED) checkrein_log, checkrein_snapshot_parts")?;
        let (sizes, read_at) = (connection.row(SIZES, &[&(ROW_OVERHEAD as i64)])?, Instant::now());
        drop(connection);
        let (log_bytes, last) = (number(&sizes, 0)?, number(&sizes, 1)?);
        let (bytes, age) = (number(&sizes, 2)?, number(&sizes, 3)?);
        let (settings, appended_before) =
            (&self.node.settings, self.held.appended_bytes.load(Relaxed));
        while self.sleep(BETWEEN_LOOKS) {
            let view = self.store.view()?;
            let log_bytes = log_bytes + self.held.appended_bytes.load(Relaxed) - appended_before;
            let is_outgrown = log_bytes > bytes.max(settings.snapshot_after_bytes);
            let is_old = Duration::from_secs(age) + read_at.elapsed() >= settings.wipe_after;
            if (is_outgrown && view.folded()? > last) || (is_old && view.last_erasure()? > last) {
                return politely(Duration::MAX, || write(&mut self.connect()?, &view, self.epoch));
            }
        }
        Ok(())
    }
}

/// It counts only if `epoch` is still the latest when it is whole.
pub(super) fn write(connection: &mut Connection, view: &View, epoch: Epoch) -> Result<()> {
    const PUBLISH: &str = "
        INSERT INTO checkrein_snapshots SELECT $1, $2, epoch, $3 FROM checkrein_lease WHERE salt = $4";
    let (id, last) = (random_id() as i64, view.folded()? as i64);
    let mut parts = Parts { connection, id, last, next: 0, bytes: 0, failure: None };
    let written = backup::write(view, BufWriter::with_capacity(PART_BYTES, &mut parts));
    parts.failure.map_or(written.map_err(Error::from), Err)?;
    let bytes = parts.bytes;
    connection.rows(PUBLISH, &[&last, &id, &bytes, &(epoch.salt as i64)])?;
    tracing::info!(last, bytes, "took a snapshot in PostgreSQL");
    Ok(())
}

/// Hands `load` the latest snapshot, with an epoch that all its records are known to.
pub(super) fn read(
    node: &Node,
    connection: &mut Connection,
    load: impl FnOnce(Epoch, &mut dyn Read) -> Result<()>,
) -> Result<()> {
    const LATEST: &str = "
        SELECT id, last_seq, epoch, salt FROM checkrein_snapshots JOIN checkrein_epochs USING (epoch)
        ORDER BY last_seq DESC LIMIT 1";
    // So that its parts stay, even if a newer one replaces it meanwhile.
    connection.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
    let row = connection.row(LATEST, &[])?;
    let epoch = Epoch { number: number(&row, "epoch")?, salt: number(&row, "salt")? };
    let (id, last) = (row.try_get("id")?, row.try_get("last_seq")?);
    tracing::info!(last = last as Seq, "loading a snapshot from PostgreSQL");
    let parts = Parts { connection, id, last, next: 0, bytes: 0, failure: None };
    let mut reader = Reader { node, parts, part: Cursor::default() };
    let loaded = load(epoch, &mut reader);
    reader.parts.failure.map_or(loaded, Err)?;
    connection.script("COMMIT")
}

/// One snapshot's rows, in order.
struct Parts<'a> {
    connection: &'a mut Connection,
    id: i64,
    last: i64,
    next: i64,
    bytes: i64,
    /// Kept here, since the store would take an `io::Error` for one of its own disk.
    failure: Option<Error>,
}

impl Parts<'_> {
    fn attempt<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> io::Result<T> {
        let result = self.failure.take().map_or_else(|| call(self), Err);
        self.next += 1;
        result.map_err(|error| io::Error::other(self.failure.insert(error).to_string()))
    }
}

impl Write for Parts<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const INSERT: &str = "INSERT INTO checkrein_snapshot_parts VALUES ($1, $2, $3, $4)";
        self.attempt(|own| own.connection.rows(INSERT, &[&own.id, &own.next, &own.last, &bytes]))?;
        self.bytes += bytes.len() as i64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Reader<'a> {
    node: &'a Node,
    parts: Parts<'a>,
    part: Cursor<Vec<u8>>,
}

impl Read for Reader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        const SELECT: &str =
            "SELECT bytes FROM checkrein_snapshot_parts WHERE id = $1 AND part = $2";
        if self.part.position() == self.part.get_ref().len() as u64 {
            let is_leaving = self.node.is_leaving();
            self.part = Cursor::new(self.parts.attempt(|own| {
                if is_leaving {
                    return Err(Error::Unavailable("this node is shutting down".into()));
                }
                let row = own.connection.rows(SELECT, &[&own.id, &own.next])?.pop();
                Ok(row.map(|row| row.try_get(0)).transpose()?.unwrap_or_default())
            })?);
        }
        self.part.read(out)
    }
}
