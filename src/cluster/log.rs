//! The shared log: fenced appends, and reading only what no failure of PostgreSQL can undo.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use wal::{Batch, Epoch, Seq};

use super::node::{Held, Node};
use super::postgres::{Connection, number};
use super::{Error, Result, gone_back_in_time};
use crate::store::{self, FORMAT};

/// A call may take this long, and a second more for each `SLOWEST_BYTES_PER_SECOND`.
const APPEND_PATIENCE: Duration = Duration::from_secs(3);
const SLOWEST_BYTES_PER_SECOND: u32 = 4 << 20;
const BETWEEN_PINGS: Duration = Duration::from_secs(1);
/// What a row and its index entry take beside the frame.
pub(super) const ROW_OVERHEAD: u64 = 80;

pub(super) struct Appender {
    pub node: Arc<Node>,
    pub held: Arc<Held>,
    pub connection: Connection,
    pub used_at: Instant,
}

impl wal::Remote for Appender {
    fn commit(&mut self, first: Seq, last: Seq, frame: &[u8]) -> io::Result<()> {
        const APPEND: &str = "
            INSERT INTO checkrein_log SELECT $2, $3, epoch, $4 FROM checkrein_epochs
            WHERE salt = $1 AND is_open FOR SHARE RETURNING true";
        let bytes = frame.len() as u64;
        self.connection.patience =
            APPEND_PATIENCE + Duration::from_secs(bytes) / SLOWEST_BYTES_PER_SECOND;
        let (salt, first_seq, last_seq) = (self.held.salt as i64, first as i64, last as i64);
        let inserted = self.connection.rows(APPEND, &[&salt, &first_seq, &last_seq, &frame]);
        if inserted.map_err(io::Error::other)?.is_empty() {
            return Err(io::Error::other("another node has taken over"));
        }
        self.held.acknowledged.store(last, Relaxed);
        self.held.appended_bytes.fetch_add(bytes + ROW_OVERHEAD, Relaxed);
        self.used_at = Instant::now();
        Ok(())
    }

    /// So that no proxy closes the connection as idle, and no client's write finds it dead.
    fn idle(&mut self) -> io::Result<()> {
        if self.used_at.elapsed() >= BETWEEN_PINGS {
            self.connection.script("SELECT").map_err(io::Error::other)?;
            self.used_at = Instant::now();
        }
        Ok(())
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        self.held.lease.end();
        self.node.wake_keeper.notify_one();
    }
}

/// How far the log goes.
pub(super) struct Extent {
    pub replicated: Seq,
    /// The rows up to here may have been cut.
    pub snapshot: Seq,
}

/// Also checks that the database has all that a node has folded, the last of it in `epoch`.
pub(super) fn extent(connection: &mut Connection, epoch: Epoch, folded: Seq) -> Result<Extent> {
    const EXTENT: &str = "
        SELECT last_seq, replicated_seq, snapshot_seq, acknowledged, format::bigint,
            (SELECT count(*) FROM checkrein_epochs WHERE epoch = $1 AND salt = $2) AS has_epoch,
            coalesce((SELECT after_seq FROM checkrein_epochs WHERE epoch = $1 + 1), last_seq)
                AS end_of_epoch
        FROM checkrein_tail, checkrein_lease";
    let row = connection.row(EXTENT, &[&(epoch.number as i64), &(epoch.salt as i64)])?;
    let (format, acknowledged) = (number(&row, "format")? as u32, number(&row, "acknowledged")?);
    if format > FORMAT {
        return Err(Error::Refused(store::Error::NewerFormat(format).to_string()));
    }
    if number(&row, "has_epoch")? == 0
        || number(&row, "end_of_epoch")? < folded
        || number(&row, "last_seq")? < acknowledged
    {
        return Err(gone_back_in_time());
    }
    let replicated = number(&row, "replicated_seq")?.max(acknowledged);
    Ok(Extent { replicated, snapshot: number(&row, "snapshot_seq")? })
}

/// Some of the batches after `folded` and up to `last`, with the epoch of the latest. `None` if the
/// next one is not there.
pub(super) fn read(
    connection: &mut Connection,
    folded: Seq,
    last: Seq,
) -> Result<Option<(Epoch, Vec<Batch>)>> {
    const READ: &str = "
        SELECT first_seq, epoch, salt, frame FROM (
            SELECT first_seq, epoch, frame,
                sum(octet_length(frame)) OVER (ORDER BY first_seq ROWS UNBOUNDED PRECEDING)
                    - octet_length(frame) AS bytes_before
            FROM checkrein_log WHERE first_seq > $1 AND first_seq <= $2
            ORDER BY first_seq LIMIT 4000
        ) AS log JOIN checkrein_epochs USING (epoch)
        WHERE bytes_before < 4 << 20 ORDER BY first_seq";
    let (mut latest, mut batches, mut next) = (None, Vec::new(), folded + 1);
    for row in connection.rows(READ, &[&(folded as i64), &(last as i64)])? {
        if batches.is_empty() && number(&row, "first_seq")? != next {
            break;
        }
        let epoch = Epoch { number: number(&row, "epoch")?, salt: number(&row, "salt")? };
        let batch = Batch::from_frame(row.try_get("frame")?, epoch, next);
        let batch = batch.ok_or_else(|| damaged_at(next))?;
        (latest, next) = (Some(epoch), batch.last() + 1);
        batches.push(batch);
    }
    Ok(latest.map(|epoch| (epoch, batches)))
}

pub(super) fn damaged_at(seq: Seq) -> Error {
    Error::Refused(format!("the log is damaged: the row for record {seq} is wrong or missing"))
}
