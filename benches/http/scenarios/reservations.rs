//! Holding budget and settling the hold, beside plain durable steps on the same server.
//!
//! The plain steps are always those of runs that share no budget.

use super::prelude::*;
use crate::common::STEP;
use crate::laps::{Peer, repeat, sweep, text_field};

const CONNECTIONS: usize = 64;
const SWEEP: usize = 2 * LIVE_RUNS;
const HOLD: &str = r#"{"tokens":4000,"cost_usd":0.05}"#;
const HELD_TOKENS: usize = 4000;
const STEP_TOKENS: usize = 1840;

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    Nothing,
    AgentBudget,
    Parent,
}

pub fn run(options: &Options, table: &mut Table) {
    for (work, sharing) in [
        ("own budgets", Sharing::Nothing),
        ("an agent's budget", Sharing::AgentBudget),
        ("children of one parent", Sharing::Parent),
    ] {
        let [plain, reserve, settle] = medians(options, || time(options, sharing));
        table.timings(work, &[("durable step", plain), ("reserve", reserve), ("settle", settle)]);
        for (call, timing) in [("reserve", reserve), ("settle", settle)] {
            let share = Figure::ratio(timing.per_second / plain.per_second);
            table.judge(&format!("{work}: {call} against durable step"), share, AtLeast(0.7));
        }
    }
}

fn time(options: &Options, sharing: Sharing) -> [Timing; 3] {
    let (server, plain_runs) = workload::serving(options, LIVE_RUNS);
    let mut agent = workload::agent("spender");
    if sharing == Sharing::AgentBudget {
        agent["budgets"] = json!([{"period": "monthly", "max_usd": 100_000_000}]);
    }
    let parent = server.run_of(agent);
    let parent_id = (sharing == Sharing::Parent).then_some(&parent.id);
    let start = json!({"agent": "spender", "parent_run_id": parent_id}).to_string();
    let runs = workload::in_parallel(&server, LIVE_RUNS, |connection, _| {
        connection.call("POST", "/agent-runs", &start).expect(201)["run_id"].string()
    });
    let (mut peers, to, mut sweeps) = (Peer::many(&server, CONNECTIONS), server.endpoint(), 0);
    let step_fields = &STEP[1..];
    let timings = repeat(options, || {
        let step = |n: usize| to.to_run(&plain_runs[n % LIVE_RUNS], "steps", STEP);
        let plain = sweep(&mut peers, SWEEP, STORED, step, |_| {});

        let mut holds = Vec::with_capacity(SWEEP);
        let reserve = |n: usize| to.to_run(&runs[n % LIVE_RUNS], "reservations", HOLD);
        let keep = |answer: &str| holds.push(text_field(answer, r#"{"id"#).to_owned());
        let reserved = sweep(&mut peers, SWEEP, r#""status":"held""#, reserve, keep);

        let settle = |n: usize| {
            let step = format!(r#"{{"reservation_id":"{}",{step_fields}"#, holds[n]);
            to.to_run(&runs[n % LIVE_RUNS], "steps", &step)
        };
        sweeps += 1;
        [plain, reserved, sweep(&mut peers, SWEEP, STORED, settle, |_| {})]
    });

    // One hold is left open, so that a server that held nothing would fail too.
    let run = format!("/agent-runs/{}", runs[0]);
    server.post(&format!("{run}/reservations"), HOLD).created();
    server.post(&format!("{run}/reservations"), json!({"cost_usd": 1e8})).raw(402);
    let (spent, held) = (sweeps * SWEEP * STEP_TOKENS, json!({"tokens": HELD_TOKENS}));
    let own = json!({"tokens": spent / LIVE_RUNS, "reserved": held});
    server.get(&format!("{run}?limit=1")).ok().has(own);
    if sharing == Sharing::AgentBudget {
        let bucket = json!({"spent": {"tokens": spent}, "reserved": held});
        server.get("/agents/spender/spend").ok().has(json!({"buckets": [bucket]}));
    }
    if sharing == Sharing::Parent {
        parent.trace().has(json!({"tokens": spent, "reserved": held}));
    }
    timings
}
