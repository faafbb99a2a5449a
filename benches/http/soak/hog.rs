//! The project that takes too much. It may be refused or cut off, and carries on.

use std::io::{self, ErrorKind, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Observed, endpoint};
use crate::connection::{Answer, Endpoint};
use crate::harness::{Client, Value, json};

/// How long connections are left to stall.
const STALL: Duration = Duration::from_secs(4);
const AFTER_REFUSAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Hog {
    pub admin: Endpoint,
    pub agent: Endpoint,
    pub viewer: Endpoint,
    size: f64,
    until: Instant,
    observed: Arc<Mutex<Observed>>,
    server_has_ended: Arc<AtomicBool>,
}

impl Hog {
    pub(super) fn new(project: &Client, size: f64, until: Instant) -> Self {
        let [admin, agent, viewer] =
            ["admin", "agent", "viewer"].map(|role| endpoint(&project.as_role(role)));
        let (observed, server_has_ended) = Default::default();
        Self { admin, agent, viewer, size, until, observed, server_has_ended }
    }

    pub(super) fn add_to(&self, others: Observed) -> Observed {
        let Observed { halts, connections, errors, accepted, refused, .. } =
            std::mem::take(&mut *self.observed.lock());
        let errors = [others.errors, errors].concat();
        Observed { halts, connections, errors, accepted, refused, ..others }
    }

    pub(super) fn for_at_most(&self, span: Duration) -> Self {
        Self { until: self.until.min(Instant::now() + span), ..self.clone() }
    }

    pub(super) fn time_left(&self) -> Duration {
        match self.server_has_ended.load(Relaxed) {
            true => Duration::ZERO,
            false => self.until.saturating_duration_since(Instant::now()),
        }
    }

    /// Time is up once no one listens.
    fn note_failure(&self, error: &io::Error) {
        self.server_has_ended.fetch_or(error.kind() == ErrorKind::ConnectionRefused, Relaxed);
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero()
    }

    /// Counts to `count` times the size, or until time is up.
    pub fn times(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..(count as f64 * self.size).ceil() as usize).take_while(|_| self.has_time())
    }

    /// Gives the answer, if it is a success.
    pub fn ask(&self, to: &Endpoint, method: &str, path: &str, body: &str) -> Option<Value> {
        let answer =
            to.try_connect().and_then(|mut connection| connection.try_call(method, path, body));
        self.count(method, path, answer)
    }

    fn count(&self, method: &str, path: &str, answer: io::Result<Answer>) -> Option<Value> {
        let mut observed = self.observed.lock();
        match answer.inspect_err(|error| self.note_failure(error)) {
            Ok(answer) if answer.status < 300 => {
                observed.accepted += 1;
                drop(observed);
                return serde_json::from_slice(&answer.body).ok();
            }
            Ok(answer) if ![409, 413, 503, 507].contains(&answer.status) => {
                let text = String::from_utf8_lossy(&answer.body);
                observed.errors.push(format!("the hog's {method} {path}: {text:.300}"));
            }
            _ => observed.refused += 1,
        }
        None
    }

    /// The same for what a case cannot do without.
    pub fn insist(&self, to: &Endpoint, method: &str, path: &str, body: &str) -> Option<Value> {
        while self.has_time() {
            match self.ask(to, method, path, body) {
                None => thread::sleep(AFTER_REFUSAL),
                answer => return answer,
            }
        }
        None
    }

    pub fn save_agent(&self, name: &str, mut config: Value) -> Option<()> {
        config["name"] = name.into();
        config["max_steps"] = 1_000_000_000.into();
        self.insist(&self.admin, "POST", "/agents", &config.to_string()).map(drop)
    }

    /// Gives the run's id.
    pub fn start(&self, agent: &str) -> Option<String> {
        let run =
            self.insist(&self.agent, "POST", "/agent-runs", &json!({"agent": agent}).to_string())?;
        Some(run["run_id"].as_str().expect("a run's id").into())
    }

    pub fn post(&self, run: &str, route: &str, body: &str) -> Option<Value> {
        self.ask(&self.agent, "POST", &format!("/agent-runs/{run}/{route}"), body)
    }

    pub fn batch(&self, items: impl Iterator<Item = Value>) {
        let body = json!({"items": Vec::from_iter(items)}).to_string();
        self.ask(&self.agent, "POST", "/agent-runs/batch", &body);
    }

    /// Times the new connection apart from the halt, since it waits its turn among the hog's own.
    pub fn time_halt(&self, run: &str) {
        let (path, started) = (format!("/agent-runs/{run}/halt"), Instant::now());
        let mut connected = started;
        let answer = self.agent.try_connect().and_then(|mut connection| {
            connection.try_call("GET", "/health", "")?;
            connected = Instant::now();
            connection.try_call("POST", &path, "")
        });
        let took = connected.elapsed();
        if self.count("POST", &path, answer).is_some() {
            let mut observed = self.observed.lock();
            observed.connections.push(connected - started);
            observed.halts.push(took);
        }
    }

    /// Sends `bytes` on `count` times the size of connections, and reads nothing.
    pub fn send_on_many(&self, count: usize, bytes: &str) -> Vec<TcpStream> {
        let send = |_| {
            let mut socket =
                self.agent.try_socket().inspect_err(|error| self.note_failure(error)).ok()?;
            socket.set_write_timeout(Some(STALL)).ok()?;
            socket.write_all(bytes.as_bytes()).ok().map(|()| socket)
        };
        self.times(count).filter_map(send).collect()
    }

    pub fn stall(&self, sockets: Vec<TcpStream>) {
        thread::sleep(STALL.min(self.time_left()));
        drop(sockets);
    }

    /// The same hog, at no more than this size.
    pub fn sized(&self, size: f64) -> Self {
        Self { size: size.min(self.size), ..self.clone() }
    }
}
