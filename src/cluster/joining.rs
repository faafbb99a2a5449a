//! A node's first contact with its database: making the tables, and moving a folder's data in.

use std::sync::Arc;
use std::time::Duration;

use wal::{Disk, Epoch};

use super::node::Node;
use super::postgres::{Connection, check_durability, check_replicas};
use super::{Error, Result, gone_back_in_time, marker, random_id, snapshots};
use crate::engine::Options;
use crate::store::{self, FORMAT, View};

/// Any number will do, if every node uses the same.
const FOUNDING_LOCK: i64 = 0x6368_6563_6b72;
const FOUNDING_PATIENCE: Duration = Duration::from_mins(1);

/// Leaves the folder with a marker and no log of its own, and gives the marker's epoch.
pub(super) fn join(node: &Node, disk: &Arc<dyn Disk>, options: &Options) -> Result<Epoch> {
    let connection = &mut Connection::open(&node.settings.address)?;
    check_durability(connection)?;
    // Only here: a replica that is catching up later on must not stop the guard.
    if !node.settings.allows_async_replicas {
        check_replicas(connection)?;
    }
    let (marked, has_own_log) = (marker::read(&**disk)?, wal::exists(&**disk)?);
    let own_data = match has_own_log || (marked.is_none() && store::exists(&**disk)?) {
        true => Some(
            store::recover(disk, options.log.clone(), options.store_cache_bytes)?
                .fold
                .store()
                .clone(),
        ),
        false => None,
    };

    connection.patience = FOUNDING_PATIENCE;
    connection.script(&format!("BEGIN; SELECT pg_advisory_xact_lock({FOUNDING_LOCK})"))?;
    let epoch = match (first_epoch(connection)?, marked, &own_data) {
        (None, Some(_), None) => return Err(gone_back_in_time()),
        (None, _, own_data) => {
            found(connection, own_data.as_ref().map(|store| store.view()).transpose()?)?
        }
        (Some(first), _, Some(_)) if marked != Some(first) => return Err(both_have_data()),
        (Some(first), ..) => marked.unwrap_or(first),
    };
    // Before the commit, so that no crash leaves data that has moved looking as if it had not.
    if own_data.is_some() {
        marker::write(&**disk, epoch)?;
    }
    connection.script("COMMIT")?;
    node.check_in(connection)?;
    if own_data.is_some() {
        wal::remove(&**disk)?;
        tracing::info!("moved the folder's data into PostgreSQL");
    } else if marked.is_none() {
        marker::write(&**disk, epoch)?;
    }
    Ok(epoch)
}

/// `None` if the database has no tables of ours yet.
fn first_epoch(connection: &mut Connection) -> Result<Option<Epoch>> {
    const HAS_TABLES: &str = "
        SELECT EXISTS (SELECT FROM pg_class JOIN pg_namespace AS schema ON schema.oid = relnamespace
            WHERE relname = 'checkrein_epochs' AND nspname = ANY (current_schemas(false)))";
    if !connection.row(HAS_TABLES, &[])?.try_get::<_, bool>(0)? {
        return Ok(None);
    }
    let row = connection.row("SELECT salt FROM checkrein_epochs WHERE epoch = 0", &[])?;
    Ok(Some(Epoch { number: 0, salt: row.try_get::<_, i64>(0)? as u64 }))
}

fn found(connection: &mut Connection, own_data: Option<View>) -> Result<Epoch> {
    let salt = random_id();
    let last = own_data.as_ref().map_or(Ok(0), View::folded)?;
    connection.script(include_str!("schema.sql"))?;
    connection.script(&format!(
        "INSERT INTO checkrein_epochs VALUES (0, {salt}, {last}, false);
         INSERT INTO checkrein_lease (epoch, salt, acknowledged, format)
            VALUES (0, {salt}, {last}, {FORMAT})"
    ))?;
    let epoch = Epoch { number: 0, salt };
    own_data.map_or(Ok(()), |view| snapshots::write(connection, &view, epoch))?;
    Ok(epoch)
}

fn both_have_data() -> Error {
    Error::Refused(
        "it has data, and so has this data folder; give the node an empty folder to join, or an \
         empty database to move the folder's data into"
            .into(),
    )
}
