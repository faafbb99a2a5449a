//! Load from wrk: one thread, keep-alive, a second of warm-up and then the timed pass.

use std::io::Write;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::connection::Endpoint;
use crate::rounds::Timing;
use crate::usage::Usage;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/http/requests.lua");

/// POSTs that are sent in turn, over and over.
pub struct Requests {
    lines: String,
    idempotent: bool,
}

impl Requests {
    /// From paths, each with a body of one line.
    pub fn new(posts: impl Iterator<Item = (String, String)>) -> Self {
        let lines = posts.map(|(path, body)| format!("{path} {body}\n")).collect();
        Self { lines, idempotent: false }
    }

    pub fn to_each(runs: &[String], route: &str, body: &str) -> Self {
        Self::new(runs.iter().map(|run| (format!("/agent-runs/{run}/{route}"), body.into())))
    }

    /// Gives every request a new `Idempotency-Key`.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }
}

pub struct Load {
    endpoint: Endpoint,
    requests: NamedTempFile,
    idempotent: bool,
    connections: u32,
    server: Option<Usage>,
}

impl Load {
    pub fn new(endpoint: Endpoint, requests: &Requests, connections: u32) -> Self {
        let mut file = NamedTempFile::new().expect("a file for the requests");
        file.write_all(requests.lines.as_bytes()).expect("written requests");
        Self {
            endpoint,
            requests: file,
            idempotent: requests.idempotent,
            connections,
            server: None,
        }
    }

    /// Also measures the CPU time that this process spends on each request.
    pub fn served_by(self, server: Usage) -> Self {
        Self { server: Some(server), ..self }
    }

    /// The counts include the warm-up; the rate and the latencies do not.
    pub fn time(&self, seconds: u64) -> Timing {
        let (warm_up, timed) = (self.pass(1), self.pass(seconds));
        Timing {
            answered: warm_up.answered + timed.answered,
            errors: warm_up.errors + timed.errors,
            ..timed
        }
    }

    pub fn pass(&self, seconds: u64) -> Timing {
        let before = self.server.map(|server| (server, server.cpu_seconds()));
        let timing = self.run_wrk(seconds);
        let used = before.map(|(server, before)| server.cpu_seconds() - before);
        Timing { cpu_micros: used.map(|used| 1e6 * used / timing.answered as f64), ..timing }
    }

    fn run_wrk(&self, seconds: u64) -> Timing {
        let Endpoint { address, key } = &self.endpoint;
        Timing::printed_by(
            Command::new("wrk")
                .args(["--threads=1", "--timeout=10s", "--script", SCRIPT])
                .arg(format!("--connections={}", self.connections))
                .arg(format!("--duration={seconds}s"))
                .arg(format!("--header=X-Reliant-Key: {key}"))
                .args([&format!("http://{address}"), "--"])
                .arg(self.requests.path())
                .args(self.idempotent.then(|| format!("{:016x}-", fastrand::u64(..)))),
        )
    }
}
