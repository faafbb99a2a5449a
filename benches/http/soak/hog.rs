//! The project that takes too much. It may be refused or cut off, and carries on.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Observed, endpoint};
use crate::connection::Endpoint;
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
}

impl Hog {
    pub(super) fn new(project: &Client, size: f64, until: Instant) -> Self {
        let [admin, agent, viewer] =
            ["admin", "agent", "viewer"].map(|role| endpoint(&project.as_role(role)));
        Self { admin, agent, viewer, size, until, observed: Arc::default() }
    }

    pub(super) fn add_to(&self, others: Observed) -> Observed {
        let Observed { halts, errors, accepted, refused, .. } =
            std::mem::take(&mut *self.observed.lock());
        Observed { halts, errors: [others.errors, errors].concat(), accepted, refused, ..others }
    }

    pub(super) fn for_at_most(&self, span: Duration) -> Self {
        Self { until: self.until.min(Instant::now() + span), ..self.clone() }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.until.saturating_duration_since(Instant::now())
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
        let mut observed = self.observed.lock();
        match answer {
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

    pub fn time_halt(&self, run: &str) {
        let started = Instant::now();
        if self.post(run, "halt", "").is_some() {
            self.observed.lock().halts.push(started.elapsed());
        }
    }

    /// Sends `bytes` on `count` times the size of connections, and reads nothing.
    pub fn send_on_many(&self, count: usize, bytes: &str) -> Vec<TcpStream> {
        let send = |_| {
            let mut socket = self.agent.try_socket().ok()?;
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
