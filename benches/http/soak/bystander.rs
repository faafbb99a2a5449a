//! What must go on working: another project's calls, and the kill switch in both projects.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::endpoint;
use crate::connection::{Connection, Endpoint};
use crate::harness::{Client, json};

const BETWEEN_GUARDS: Duration = Duration::from_millis(2);
const BETWEEN_OTHERS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Observed {
    pub guards: Vec<Duration>,
    /// Steps of 20 KB, lists and traces.
    pub others: Vec<Duration>,
    pub kills: Vec<Duration>,
    /// Of runs that had a queue.
    pub halts: Vec<Duration>,
    /// From connecting to the first answer, for each of those.
    pub connections: Vec<Duration>,
    /// Any that the bystander or a kill got, and those of the hog's that are no refusal.
    pub errors: Vec<String>,
    /// How many of the hog's requests succeeded.
    pub accepted: u64,
    pub refused: u64,
}

pub struct Watchers {
    bystander: Endpoint,
    /// An admin of the hog's project, with a key of its own.
    owner: Endpoint,
    run: String,
}

/// Times requests on one connection, and opens another only after an error.
struct Caller<'a> {
    to: &'a Endpoint,
    connection: Option<Connection>,
    times: Vec<Duration>,
    errors: Vec<String>,
}

impl<'a> Caller<'a> {
    fn new(to: &'a Endpoint) -> Self {
        Self { to, connection: Some(to.connect()), times: Vec::new(), errors: Vec::new() }
    }

    fn call(&mut self, method: &str, path: &str, body: &str) -> Result<String, String> {
        let failed = |error| format!("{method} {path}: {error}");
        let connection = self.connection.take().map_or_else(|| self.to.try_connect(), Ok);
        let mut connection = connection.map_err(failed)?;
        let answer = connection.try_call(method, path, body).map_err(failed)?;
        self.connection = Some(connection);
        let text = String::from_utf8_lossy(&answer.body).into_owned();
        if answer.status == 200 { Ok(text) } else { Err(format!("{method} {path}: {text}")) }
    }

    fn time(&mut self, method: &str, path: &str, body: &str, mark: &str) {
        let started = Instant::now();
        match self.call(method, path, body) {
            Ok(text) if text.contains(mark) => self.times.push(started.elapsed()),
            Ok(error) | Err(error) => self.errors.push(format!("{error:.300}")),
        }
    }
}

impl Watchers {
    pub fn new(bystander: &Client, hog: &Client) -> Self {
        let agent =
            json!({"max_steps": 1_000_000, "tools": [{"name": "search", "args_schema": {}}]});
        for project in [bystander, hog] {
            project.agent(json!({"name": "killed"}));
        }
        let (run, owner) = (bystander.run_of(agent).path(""), endpoint(&hog.as_role("admin")));
        Self { bystander: endpoint(bystander), owner, run }
    }

    pub fn watch(&self, is_over: &AtomicBool) -> Observed {
        let repeat = |to, pause, round: &(dyn Fn(&mut Caller) + Sync)| {
            let mut caller = Caller::new(to);
            while caller.times.len() + caller.errors.len() == 0 || !is_over.load(Relaxed) {
                round(&mut caller);
                thread::sleep(pause);
            }
            (caller.times, caller.errors)
        };
        let (run, step) = (&self.run, json!({"type": "llm_turn", "output": "x".repeat(20_000)}));
        let guard = |caller: &mut Caller| {
            let call = r#"{"tool_name":"search","args":{}}"#;
            caller.time("POST", &format!("{run}/guard-tool"), call, r#""decision":"allow""#);
        };
        let other = |caller: &mut Caller| {
            caller.time("POST", &format!("{run}/steps"), &step.to_string(), "");
            caller.time("GET", "/agent-runs", "", "running");
            caller.time("GET", &format!("{run}?limit=5"), "", "llm_turn");
        };
        let kill = |caller: &mut Caller| {
            let on = r#"{"name":"killed","kill_switch":true}"#;
            caller.time("POST", "/agents", on, r#""kill_switch":true"#);
            // This is new work, which may be refused.
            let _ = caller.call("PATCH", "/agents/killed", r#"{"kill_switch":false}"#);
        };
        let [guards, others, kills, owners] = thread::scope(|scope| {
            [
                scope.spawn(|| repeat(&self.bystander, BETWEEN_GUARDS, &guard)),
                scope.spawn(|| repeat(&self.bystander, BETWEEN_OTHERS, &other)),
                scope.spawn(|| repeat(&self.bystander, BETWEEN_OTHERS, &kill)),
                scope.spawn(|| repeat(&self.owner, BETWEEN_OTHERS, &kill)),
            ]
            .map(|watcher| watcher.join().expect("a watcher"))
        });
        Observed {
            guards: guards.0,
            others: others.0,
            kills: [kills.0, owners.0].concat(),
            errors: [guards.1, others.1, kills.1, owners.1].concat(),
            ..Observed::default()
        }
    }
}
