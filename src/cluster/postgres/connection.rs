//! One connection, for one thread, with a time limit on every call.
//!
//! After any error it must be dropped: the call may still be running, and may yet commit.

use std::error::Error as _;
use std::fmt::Display;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio_postgres::error::SqlState;
use tokio_postgres::row::RowIndex;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Row, Statement};
use tokio_rustls::rustls;
use wal::Lease;

use super::Address;
use crate::cluster::{Error, Result};
use crate::outbound::client::root_cause;

const USUAL_PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_LEASE_CHECKS: Duration = Duration::from_millis(50);

/// A commit must wait for the disk and the synchronous replicas, whatever the role's default.
/// Plans are fixed to the indexes, since they are made while the log is still short.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SELECT set_config(name, '0', false) FROM pg_settings
        WHERE name IN ('statement_timeout', 'idle_session_timeout', 'transaction_timeout');
    SET lock_timeout = '500ms';
    SET idle_in_transaction_session_timeout = '1min';
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = warning;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off";

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Connection {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    warning: Arc<Mutex<Option<String>>>,
    runtime: Runtime,
    /// How long a call may take.
    pub patience: Duration,
    /// A call is also given up once this has passed.
    pub lease: Option<Arc<Lease>>,
}

impl Connection {
    pub fn open(address: &Address) -> Result<Self> {
        Self::open_notifying(address, Arc::default())
    }

    /// `notified` is woken for each notification on a channel that it listens to, and when the
    /// connection ends.
    pub fn open_notifying(address: &Address, notified: Arc<Notify>) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Unavailable(error.to_string()))?;
        let connecting = address.config.connect(address.tls.clone());
        let (client, mut socket) = finish(&runtime, USUAL_PATIENCE, None, connecting)?;
        let warning = Arc::<Mutex<_>>::default();
        let warned = warning.clone();
        runtime.spawn(async move {
            loop {
                match poll_fn(|context| socket.poll_message(context)).await {
                    Some(Ok(AsyncMessage::Notice(notice))) => {
                        *warned.lock() = Some(notice.message().to_owned());
                    }
                    Some(Ok(AsyncMessage::Notification(_))) => notified.notify_one(),
                    Some(Ok(_)) => {}
                    Some(Err(_)) | None => return notified.notify_one(),
                }
            }
        });
        let (statements, patience) = (HashMap::default(), USUAL_PATIENCE);
        finish(&runtime, patience, None, client.batch_execute(SESSION))?;
        Ok(Self { client, statements, warning, runtime, patience, lease: None })
    }

    /// Runs statements as one message and one transaction, which a pause of ours cannot hold open.
    pub fn script(&self, sql: &str) -> Result<()> {
        self.finish(self.client.batch_execute(sql))
    }

    pub fn rows(&mut self, sql: &'static str, parameters: Parameters) -> Result<Vec<Row>> {
        let statement = match self.statements.get(sql) {
            Some(statement) => statement.clone(),
            None => {
                let statement = self.finish(self.client.prepare(sql))?;
                self.statements.entry(sql).or_insert(statement).clone()
            }
        };
        self.finish(self.client.query(&statement, parameters))
    }

    pub fn row(&mut self, sql: &'static str, parameters: Parameters) -> Result<Row> {
        let missing = || Error::Refused("a row is missing from Checkrein's tables".into());
        self.rows(sql, parameters)?.pop().ok_or_else(missing)
    }

    /// Keeps reading notifications until `woken` is, or `span` has passed.
    pub fn rest(&self, span: Duration, woken: &Notify) {
        self.runtime.block_on(async { _ = tokio::time::timeout(span, woken.notified()).await });
    }

    /// PostgreSQL reports success for a commit whose wait for its replica was cancelled. Only a
    /// warning says otherwise, and it has no code of its own. So any warning fails the call.
    fn finish<T>(&self, call: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        *self.warning.lock() = None;
        let answer = finish(&self.runtime, self.patience, self.lease.as_deref(), call)?;
        self.warning.lock().take().map_or(Ok(answer), |warning| Err(Error::Unavailable(warning)))
    }
}

/// PostgreSQL has no unsigned `bigint`, so a `u64` is stored as the `i64` with the same bits.
pub fn number(row: &Row, column: impl RowIndex + Display) -> Result<u64> {
    Ok(row.try_get::<_, i64>(column)? as u64)
}

fn finish<T>(
    runtime: &Runtime,
    patience: Duration,
    lease: Option<&Lease>,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let deadline = Instant::now() + patience;
    let given_up = async {
        while Instant::now() < deadline && lease.is_none_or(Lease::is_held) {
            tokio::time::sleep(BETWEEN_LEASE_CHECKS).await;
        }
    };
    runtime.block_on(async {
        tokio::select! {
            biased;
            answer = call => Ok(answer?),
            () = given_up => Err(Error::Unavailable("it did not answer in time".into())),
        }
    })
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(reported) = error.as_db_error() {
            let message = reported.message().to_owned();
            return match reported.code().code().split_at_checked(2) {
                _ if *reported.code() == SqlState::LOCK_NOT_AVAILABLE => Self::Locked,
                // A wrong password, an unknown database or schema, a missing right or table.
                Some(("28" | "3D" | "3F" | "42", _)) => Self::Refused(message),
                _ => Self::Unavailable(message),
            };
        }
        let may_pass = match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()) {
            Some(cause) => !cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()),
            None => error.source().is_none(),
        };
        if may_pass {
            Self::Unavailable(root_cause(&error))
        } else {
            Self::Refused(root_cause(&error))
        }
    }
}
