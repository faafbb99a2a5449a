//! Delivers executions to their agents, the moment that each attempt's record is synced.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::address::parse_url;
use super::client::Poster;
use super::lanes;
use super::signing::{body_signature, standard_headers};
use crate::domain::execution::{Attempted, DispatchFailure};
use crate::engine::{Claim, Engine, Outgoing};

const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Dispatcher {
    engine: Engine,
    poster: Poster,
    in_flight_per_agent: usize,
}

impl Dispatcher {
    pub fn new(engine: Engine, timeout: Duration, in_flight_per_agent: usize) -> Self {
        Self { engine, poster: Poster::new(timeout), in_flight_per_agent }
    }

    pub async fn run(self) {
        let dispatcher = &Arc::new(self);
        let next = || async {
            let claim = dispatcher.engine.next_claim().await;
            (claim.agent, claim)
        };
        let attempt = |claim| dispatcher.clone().attempt(claim);
        tokio::select! {
            () = dispatcher.engine.stopping() => {}
            () = lanes::run(dispatcher.in_flight_per_agent, next, attempt) => {}
        }
    }

    async fn attempt(self: Arc<Self>, claim: Claim) {
        let outgoing = loop {
            match self.engine.begin_dispatch(claim).await {
                Ok(Some(outgoing)) => break outgoing,
                Ok(None) => return,
                // No lease is running yet, so nothing else would ever bring this attempt back.
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        };
        let (started, agent_version) = (Instant::now(), outgoing.agent_version);
        let sent = self.send(claim, outgoing).await;
        let failure = || {
            let cause = sent.clone().map_or_else(|why| why, |status| format!("HTTP {status}"));
            DispatchFailure { agent_version, cause }
        };
        let how = match sent {
            Ok(200..300) => Attempted::Acked,
            Ok(400..500) => Attempted::Rejected(failure()),
            _ => Attempted::Failed(failure()),
        };
        if how != Attempted::Acked {
            let Claim { execution, lease, .. } = claim;
            tracing::warn!(%execution, attempt = lease.attempt, answer = ?sent, "a dispatch failed");
        }
        // If this fails, the lease runs out and the next attempt is made all the same.
        let _ = self.engine.record_dispatch(claim, how, started.elapsed()).await;
    }

    async fn send(
        &self,
        claim: Claim,
        Outgoing { endpoint, lease_term, .. }: Outgoing,
    ) -> Result<u16, String> {
        let seconds = match lease_term.subsec_millis() {
            0 => json!(lease_term.as_secs()),
            _ => json!(lease_term.as_secs_f64()),
        };
        let body = json!({
            "execution_id": claim.execution,
            "dispatch_id": claim.lease.dispatch,
            "dispatch_attempt": claim.lease.attempt,
            "lease_timeout_seconds": seconds,
        });
        let body = body.to_string().into_bytes();
        let own = [
            ("Rebuno-Execution-Id", claim.execution.to_string()),
            ("Rebuno-Signature", body_signature(&endpoint.secret, &body)),
        ];
        // Each attempt has a lease of its own, so a receiver must not drop it as a repeat.
        let id = format!("{}-{}", claim.lease.dispatch, claim.lease.attempt);
        let headers =
            standard_headers(id, self.engine.now(), Some(&endpoint.secret), &body).chain(own);
        self.poster.post_json(parse_url(&endpoint.url)?, headers, body).await
    }
}
