//! An agent that takes webhooks and signs its calls with `v1=`.

use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::connection::written;
use crate::harness::*;
use crate::laps::{Peer, text_field};
use crate::workload::AGENT;

const SECRET: &str = "a secret of the usual length";

/// A refund passes this as well as its tool's schema and cap.
const BUNDLE: &str = "
rules:
  - {id: gate, when: {target: ship}, then: {decision: require_approval}}
  - {id: refunds, when: {target: 'issue_*'}, then: {decision: allow}}
";

pub struct Agent {
    bearer: String,
    deliveries: mpsc::Receiver<Lease>,
}

impl Agent {
    pub fn register(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let (deliver, deliveries) = mpsc::channel();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let deliver = deliver.clone();
                thread::spawn(move || take_webhooks(Peer::new(socket), &deliver));
            }
        });

        let bearer = format!("Authorization: Bearer {}\r\n", server.key());
        let registration = json!({"id": AGENT, "webhook_url": url, "secret": SECRET, "lease_timeout_seconds": 3600});
        let (mut peer, bundle) = (Peer::connect(server), json!({"bundle": BUNDLE}).to_string());
        peer.call(&post("/v0/agents", &bearer, &registration.to_string()), "201", "");
        peer.call(&post(&format!("/v0/policies/{AGENT}"), &bearer, &bundle), "204", "");
        Self { bearer, deliveries }
    }

    /// Creates an execution and waits for its webhook.
    pub fn begin(&self, peer: &mut Peer) -> Lease {
        let request = format!(r#"{{"agent_id":"{AGENT}","input":{{"order_id":"o_991"}}}}"#);
        peer.call(&post("/v0/executions", &self.bearer, &request), "201", "");
        self.deliveries.recv_timeout(PATIENCE).expect("a webhook")
    }

    /// Grants an approval and waits for the webhook that follows.
    pub fn resume(&self, peer: &mut Peer, approval: &str) -> Lease {
        let path = format!("/v0/approvals/{approval}/grant");
        peer.call(&post(&path, &self.bearer, r#"{"decided_by":"bench"}"#), "204", "");
        self.deliveries.recv_timeout(PATIENCE).expect("a webhook")
    }
}

fn take_webhooks(mut peer: Peer, deliver: &mpsc::Sender<Lease>) -> Option<()> {
    loop {
        let webhook = peer.receive()?;
        let lease = Lease {
            arrived: Instant::now(),
            execution: text_field(webhook, "execution_id").into(),
            dispatch: text_field(webhook, "dispatch_id").into(),
            mac: Hmac::new_from_slice(SECRET.as_bytes()).expect("any key fits"),
        };
        peer.send("HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
        deliver.send(lease).ok()?;
    }
}

/// The first attempt of a dispatch.
pub struct Lease {
    pub arrived: Instant,
    pub execution: String,
    dispatch: String,
    mac: Hmac<Sha256>,
}

impl Lease {
    pub fn signed(&self, route: &str, body: &str) -> String {
        let Self { execution, dispatch, .. } = self;
        let (path, now) = (format!("/v0/executions/{execution}/{route}"), chrono::Utc::now());
        let now = now.timestamp();
        let message = format!("rebuno-request-v1\nPOST\n{path}\n{now}\n{dispatch}\n1\n{body}");
        let signature = hex::encode(self.mac.clone().chain_update(message).finalize().into_bytes());
        let headers = format!(
            "Rebuno-Agent-Id: {AGENT}\r\nRebuno-Timestamp: {now}\r\n\
             Rebuno-Dispatch-Id: {dispatch}\r\nRebuno-Dispatch-Attempt: 1\r\n\
             Rebuno-Signature: v1={signature}\r\n"
        );
        post(&path, &headers, body)
    }

    pub fn submit_call(&self, tool: &str, args: &str) -> String {
        self.signed("steps", &format!(r#"{{"kind":"tool_call","target":"{tool}","args":{args}}}"#))
    }

    pub fn submit_refund(&self, order: usize) -> String {
        self.submit_call(REFUND, &format!(r#"{{"order_id":"o_{order}","amount_usd":120}}"#))
    }

    /// Blocks the execution, and gives the approval that it waits for.
    pub fn block(&self, peer: &mut Peer) -> String {
        let answer = peer.call(&self.submit_call("ship", "{}"), "200", r#""blocked""#);
        text_field(answer, "approval_id").into()
    }
}

fn post(path: &str, headers: &str, body: &str) -> String {
    written("POST", path, headers, body)
}
