//! The agent and the runs that most scenarios drive, and the checks that the work is really done.

use std::time::Duration;

use crate::common::{GUARD, STEP};
use crate::connection::Connection;
use crate::harness::*;
use crate::options::Options;
use crate::rounds::Timing;
use crate::wrk::{Load, Requests};

pub const LIVE_RUNS: usize = 1000;
pub const AGENT: &str = "support";

/// What the answers to an allowed call and to a step within budget hold.
pub const ALLOWED: &str = r#""decision":"allow""#;
pub const STORED: &str = r#""halt":false"#;

/// Enough callers that their writes share syncs.
const CALLERS: usize = 32;

/// Refunds pass a schema and a cap of 500. Every budget is set, and none is within reach.
pub fn agent(name: &str) -> Value {
    let budget = json!({
        "name": name, "max_steps": 1_000_000_000, "max_tokens": 1_000_000_000_000_u64,
        "max_usd": 100_000_000,
    });
    merged(refunding(json!({"policy": refund_cap(500)})), budget)
}

/// A server whose answers have been checked, and the ids of its live runs.
pub fn serving(options: &Options, live_runs: usize) -> (Server, Vec<String>) {
    let server = Server::start(options);
    let runs = prepare(&server, live_runs);
    (server, runs)
}

pub fn prepare(server: &Server, live_runs: usize) -> Vec<String> {
    server.agent(agent(AGENT));
    check_answers(server);
    let runs = start_runs(server, AGENT, live_runs);
    server.settle();
    runs
}

fn check_answers(server: &Server) {
    let run = server.run();
    run.post("/guard-tool", GUARD).ok().has(json!({"decision": "allow", "validated": true}));
    run.blocks(REFUND, refund(900)).has(json!({"policy_rule": "max_value"}));
    run.blocks(REFUND, refund("120"));
    run.blocks(REFUND, merged(refund(120), json!({"extra": 1})));
    run.step(STEP).ok().has(json!({"halt": false}));
    run.spend(1, 1e8).ok().has(json!({"halt": true, "halt_reason": "budget_usd"}));
    assert_eq!(run.by(&server.without_key()).step(STEP).status, 401);
}

pub fn start_runs(server: &Server, agent: &str, count: usize) -> Vec<String> {
    let request = json!({"agent": agent}).to_string();
    in_parallel(server, count, |connection, _| {
        connection.call("POST", "/agent-runs", &request).expect(201)["run_id"].string()
    })
}

/// Does `work(0..count)` over many connections. The results come in no particular order.
pub fn in_parallel<T: Send>(
    server: &Server,
    count: usize,
    work: impl Fn(&mut Connection, usize) -> T + Sync,
) -> Vec<T> {
    let shares = together(CALLERS, |caller| {
        let mut connection = server.connect();
        let share = (caller..count).step_by(CALLERS);
        share.map(|index| work(&mut connection, index)).collect::<Vec<_>>()
    });
    shares.into_iter().flatten().collect()
}

pub fn guards(runs: &[String]) -> Requests {
    Requests::to_each(runs, "guard-tool", GUARD)
}

pub fn steps(runs: &[String]) -> Requests {
    Requests::to_each(runs, "steps", STEP)
}

pub fn step_item(run: &str, step: &str) -> String {
    format!(r#"{{"run_id":"{run}","step":{step}}}"#)
}

pub fn guard_item(run: &str, call: &str) -> String {
    format!(r#"{{"run_id":"{run}","guard":{call}}}"#)
}

/// Sends a batch, every item of which must succeed with `mark` in its answer.
pub fn send_batch(connection: &mut Connection, items: Vec<String>, mark: &str) -> Duration {
    let count = items.len();
    let (elapsed, answer) = connection.time("POST", "/agent-runs/batch", &batch(items));
    let results = answer.text(200);
    assert_eq!(results.matches(mark).count(), count, "wanted {mark}: {results:.2000}");
    elapsed
}

/// Logs `step(0..count)` in one run, in order.
pub fn log_steps(server: &Server, run: &str, count: usize, mut step: impl FnMut(usize) -> String) {
    let mut connection = server.connect();
    for first in (0..count).step_by(500) {
        let items = (first..count.min(first + 500)).map(|index| step_item(run, &step(index)));
        send_batch(&mut connection, items.collect(), STORED);
    }
}

pub fn tool_call(tool: &str, args: &Value) -> String {
    format!(r#"{{"type":"tool_call","tool_name":"{tool}","input":{args},"output":{{"ok":true}}}}"#)
}

pub fn batch(items: impl IntoIterator<Item = String>) -> String {
    format!(r#"{{"items":[{}]}}"#, items.into_iter().collect::<Vec<_>>().join(","))
}

/// What each request should add to one of the server's counters.
#[derive(Clone, Copy)]
pub struct Effect {
    pub counter: &'static str,
    pub per_request: u64,
}

impl Effect {
    pub const ALLOW: Self =
        Self { counter: r#"decisions_total{decision="allow"}"#, per_request: 1 };
    pub const STEP: Self = Self { counter: "steps_total", per_request: 1 };

    /// wrk sees only statuses, and a block, a repeated answer or a failed item is a 200 too.
    pub fn check(self, server: &Server, load: impl FnOnce() -> Timing) -> Timing {
        let before = server.metric(self.counter);
        let timing = load();
        let done = server.metric(self.counter) - before;
        let expected = timing.answered.saturating_sub(timing.errors) * self.per_request;
        assert!(done >= expected, "{} rose by {done}, not {expected}", self.counter);
        timing
    }
}

/// Times a fresh server with the usual number of live runs.
pub fn time(
    options: &Options,
    connections: u32,
    requests: impl Fn(&[String]) -> Requests,
    effect: Effect,
) -> Timing {
    let (server, runs) = serving(options, LIVE_RUNS);
    let load =
        Load::new(server.endpoint(), &requests(&runs), connections).served_by(server.usage());
    effect.check(&server, || load.time(options.seconds()))
}
