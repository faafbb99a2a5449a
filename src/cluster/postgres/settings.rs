//! Refusing a database that could lose a write which it has committed.

use super::Connection;
use crate::cluster::{Error, Result};

pub fn check_durability(connection: &mut Connection) -> Result<()> {
    const UNSAFE: &str = "
        SELECT format('`%s` is off', name) FROM unnest(ARRAY['fsync', 'full_page_writes']) AS name
            WHERE current_setting(name) = 'off'
        UNION ALL
        SELECT format('the table %s is unlogged', relname) FROM pg_class
            WHERE relname LIKE 'checkrein\\_%' AND relkind = 'r' AND relpersistence <> 'p'
                AND pg_table_is_visible(oid)";
    match connection.rows(UNSAFE, &[])?.first() {
        None => Ok(()),
        Some(row) => {
            let what: &str = row.try_get(0)?;
            Err(Error::Refused(format!("{what}, so a crash could lose acknowledged writes")))
        }
    }
}

/// Backup tools and logical replicas are never promoted, so they do not count.
pub fn check_replicas(connection: &mut Connection) -> Result<()> {
    const HAS_ONLY_ASYNCHRONOUS: &str = "
        SELECT current_setting('synchronous_standby_names') = '' AND EXISTS (
            SELECT FROM pg_stat_replication AS sender JOIN pg_stat_activity AS session USING (pid)
            WHERE session.datid IS NULL
                AND sender.application_name !~ '^(pg_basebackup|pg_receivewal|barman)')";
    match connection.row(HAS_ONLY_ASYNCHRONOUS, &[])?.try_get(0)? {
        false => Ok(()),
        true => Err(Error::Refused(
            "it has replicas and none is synchronous, so promoting one could lose acknowledged \
             writes; set `synchronous_standby_names` there, or `postgres_allow_async_replicas` \
             here if they are never promoted"
                .into(),
        )),
    }
}
