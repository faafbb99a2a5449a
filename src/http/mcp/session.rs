//! One MCP session, or all the calls of one caller that have no session.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderValue};
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::Caller;
use super::hosting::Hosting;
use super::servers::Server;
use crate::domain::access::new_secret;
use crate::domain::id::Id;
use crate::domain::record::fingerprint;
use crate::gate::mcp::message::RequestId;
use crate::gate::mcp::streamable::headers;
use crate::gate::mcp::{Host, Proxy};
use crate::memory::{Charge, MemoryFull, Use};

/// A session ends once it has had no request open for this long.
pub(super) const IDLE: Duration = Duration::from_secs(60 * 60);
/// Its tasks and tables, before anything that its client or server sends.
const BASE_BYTES: usize = 8 << 10;
const AMENDED_KEPT: usize = 4;
const GOODBYE: Duration = Duration::from_secs(2);
/// Each lasts the host's timeout. A full disk or a full server may pass.
const TRIES_TO_RECORD: usize = 30;

pub(super) struct Session {
    pub proxy: Rc<Proxy<Hosting>>,
    pub server: Arc<Server>,
    /// What the client calls it. Calls with no session have none.
    pub id: Option<String>,
    /// What the server calls it, which the client never learns.
    pub id_at_server: RefCell<Option<HeaderValue>>,
    pub version: RefCell<Option<String>>,
    /// Signs the ids of its events.
    secret: String,
    /// Which exchange sent each request that is open, or whose call is in progress.
    senders: RefCell<HashMap<RequestId, Sender>>,
    /// The latest results that we added a note to, by their events' ids, for a replay of those.
    amended: RefCell<VecDeque<(Arc<str>, String)>>,
    pub used_at: Cell<Instant>,
    pub has_ended: Cell<bool>,
    charge: RefCell<Charge>,
    recorder: AbortHandle,
}

struct Sender {
    exchange: u64,
    is_open: bool,
}

impl Session {
    pub fn new(caller: Caller, server: Arc<Server>, has_id: bool) -> Result<Rc<Self>, MemoryFull> {
        let host = Hosting::new(caller, &server.name, !has_id);
        let account = host.engine.memory().account(host.key.project.ordinal());
        let charge = account.charge(Use::Runs, BASE_BYTES)?.into();
        let proxy = Rc::new(Proxy::new(host));
        let random = || new_secret().0.0.split_off("rel_".len());
        let (id_at_server, version, senders, amended, has_ended) = Default::default();
        Ok(Rc::new(Self {
            recorder: proxy.host.spawn(proxy.clone().record_steps()),
            proxy,
            server,
            id: has_id.then(random),
            id_at_server,
            version,
            secret: random(),
            senders,
            amended,
            used_at: Instant::now().into(),
            has_ended,
            charge,
        }))
    }

    pub fn host(&self) -> &Hosting {
        &self.proxy.host
    }

    pub fn headers(&self, version: Option<&str>) -> HeaderMap {
        headers::of_session(self.id_at_server.borrow().clone(), version)
    }

    /// Charges what it holds. If that does not fit, the session must take on no more.
    pub fn settle_memory(&self) -> Result<(), MemoryFull> {
        let mut senders = self.senders.borrow_mut();
        senders.retain(|id, sender| sender.is_open || self.proxy.is_in_progress(id));
        senders.shrink_to(16);
        let amended: usize = self.amended.borrow().iter().map(|(_, line)| line.len()).sum();
        let bytes = BASE_BYTES + self.proxy.weight() + amended + 128 * senders.len();
        let mut charge = self.charge.borrow_mut();
        charge.resize(bytes).inspect_err(|_| charge.force(bytes))
    }

    /// Notes that `exchange` sends these requests. It fails if one's id is still in use, since the
    /// answer to either could be recorded as the result of the other.
    pub fn open_requests(&self, ids: &[RequestId], exchange: u64) -> bool {
        let mut senders = self.senders.borrow_mut();
        let is_taken =
            |id| senders.get(id).is_some_and(|own| own.is_open) || self.proxy.is_in_progress(id);
        if ids.iter().any(is_taken) {
            return false;
        }
        senders.extend(ids.iter().map(|id| (id.clone(), Sender { exchange, is_open: true })));
        true
    }

    pub fn close_requests(&self, exchange: u64) {
        let mut senders = self.senders.borrow_mut();
        senders.values_mut().for_each(|own| own.is_open &= own.exchange != exchange);
    }

    /// Whether an answer in this exchange's stream can be for a call in progress. Otherwise it is
    /// the replay of an old one, whose id may have been used again.
    pub fn awaits(&self, exchange: u64) -> bool {
        self.senders.borrow().values().any(|own| own.exchange == exchange)
    }

    /// An event's id as the client gets it. A server may keep the events of all sessions in one
    /// store, so a client may resume only from an id that it was given.
    pub fn signed(&self, exchange: u64, id: &str) -> String {
        let parts = [self.secret.as_bytes(), &exchange.to_le_bytes(), id.as_bytes()];
        format!("{exchange}.{}.{id}", hex::encode(&fingerprint(&parts)[..12]))
    }

    /// The exchange and the server's own id, if `signed` gave this.
    pub fn verified<'a>(&self, given: &'a str) -> Option<(u64, &'a str)> {
        let (exchange, rest) = given.split_once('.')?;
        let (exchange, id) = (exchange.parse().ok()?, rest.split_once('.')?.1);
        // By their hashes, so that the time taken says nothing of the signature.
        let [wanted, given] =
            [&self.signed(exchange, id), given].map(|it| fingerprint(&[it.as_bytes()]));
        (wanted == given).then_some((exchange, id))
    }

    pub fn keep_amended(&self, event: Arc<str>, line: String) {
        let mut amended = self.amended.borrow_mut();
        amended.truncate(AMENDED_KEPT - 1);
        amended.push_front((event, line));
    }

    pub fn amended(&self, event: &str) -> Option<String> {
        self.amended.borrow().iter().find(|(id, _)| **id == *event).map(|(_, line)| line.clone())
    }

    /// It takes no more calls, and each that is in progress is recorded as one that may have run.
    pub fn end(&self) {
        self.has_ended.set(true);
        self.proxy.abandon_calls();
    }

    /// After `end`: records the last steps, tells the server, and ends the run.
    pub async fn close(&self) {
        let tell_server = async {
            if self.id_at_server.borrow().is_some() {
                let _turn = self.server.goodbyes.acquire().await;
                let headers = self.headers(self.version.borrow().as_deref());
                // A server may refuse, and then lets the session expire.
                let _ = self.server.endpoint.send(Method::DELETE, headers, None).await;
            }
        };
        let record = async {
            let mut recorded = self.proxy.drain().await;
            for _ in 1..TRIES_TO_RECORD {
                if recorded.is_err() && self.host().engine.is_ready() {
                    recorded = self.proxy.drain().await;
                }
            }
            if let Err(why) = &recorded {
                tracing::error!(server = self.server.name, why, "an MCP session lost steps");
            }
            self.recorder.abort();
            self.host().end_own_run(recorded.err().or(self.proxy.unfinished().await)).await;
        };
        let _ = tokio::join!(timeout(GOODBYE, tell_server), record);
    }
}
