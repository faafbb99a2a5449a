//! One engine's time as the leader: which requests it still takes, and which it has yet to finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use actix_web::HttpRequest;
use actix_web::http::Method;

use crate::cluster::Lease;
use crate::http::server::Services;

/// Time for ordinary requests to be answered as usual, before long polls and streams are ended.
const BEFORE_DRAIN: Duration = Duration::from_millis(20);
/// New requests wait meanwhile, so this must be well within their patience.
const LAST_REQUESTS: Duration = Duration::from_secs(1);
/// Time for standbys to hear that this node is leaving, and to keep new slow requests back.
const UNTIL_STANDBYS_HOLD: Duration = Duration::from_millis(50);
const BETWEEN_COUNTS: Duration = Duration::from_millis(1);

pub(super) struct Term {
    pub services: Services,
    pub lease: Arc<Lease>,
    /// For ordinary requests, and for slow ones.
    doors: [Door; 2],
}

#[derive(Default)]
struct Door {
    is_closed: AtomicBool,
    in_flight: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Ordinary,
    /// It waits for a provider or an MCP server, or reads the whole store.
    Slow,
}

impl Pace {
    pub fn of(request: &HttpRequest) -> Self {
        let path = request.path();
        let is_slow = match *request.method() {
            Method::POST => {
                ["/gateway/", "/mcp/", "/execute"].iter().any(|own| path.starts_with(own))
            }
            _ => path == "/backup",
        };
        if is_slow { Self::Slow } else { Self::Ordinary }
    }
}

impl Term {
    pub fn new(services: Services, lease: Arc<Lease>) -> Self {
        Self { services, lease, doors: Default::default() }
    }

    pub fn is_closed(&self) -> bool {
        self.door(Pace::Ordinary).is_closed.load(SeqCst)
    }

    /// If it gives `true`, call [`Term::finish`] when the request has been answered.
    pub fn admit(&self, pace: Pace) -> bool {
        // Counted before the door is read, so that whoever closes it sees every request let in.
        self.door(pace).in_flight.fetch_add(1, SeqCst);
        let is_admitted = !self.door(pace).is_closed.load(SeqCst) && self.lease.is_held();
        if !is_admitted {
            self.finish(pace);
        }
        is_admitted
    }

    pub fn finish(&self, pace: Pace) {
        self.door(pace).in_flight.fetch_sub(1, SeqCst);
    }

    /// A call to a provider cannot move to another node, and cutting it wastes its cost. So new
    /// ones wait for the next leader while these end, and everything else is served as usual.
    pub async fn finish_slow_requests(&self, patience: Duration) {
        self.services.is_handing_over.send_replace(true);
        // One that came here to wait would be relayed by this node, and cut when it exits.
        tokio::time::sleep(UNTIL_STANDBYS_HOLD).await;
        self.door(Pace::Slow).close_and_empty(patience).await;
    }

    pub async fn close(&self, end_sessions: impl Future<Output = ()>) {
        let ordinary = self.door(Pace::Ordinary);
        self.door(Pace::Slow).is_closed.store(true, SeqCst);
        ordinary.close_and_empty(BEFORE_DRAIN).await;
        self.services.engine.drain();
        // Without the lease, nothing that they could still do would count.
        let patience = if self.lease.is_held() { LAST_REQUESTS } else { Duration::ZERO };
        let ending = tokio::time::timeout(patience, end_sessions);
        let _ = tokio::join!(ending, ordinary.close_and_empty(patience));
    }

    fn door(&self, pace: Pace) -> &Door {
        &self.doors[pace as usize]
    }
}

impl Door {
    async fn close_and_empty(&self, patience: Duration) {
        self.is_closed.store(true, SeqCst);
        let deadline = Instant::now() + patience;
        while self.in_flight.load(SeqCst) > 0 && Instant::now() < deadline {
            tokio::time::sleep(BETWEEN_COUNTS).await;
        }
    }
}
