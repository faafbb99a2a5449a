//! Durable executions: how soon the webhook comes, how fast signed steps go, and how replay grows.
//!
//! wrk cannot sign, so the load comes from one thread here, which also times the plain durable
//! step that the signed calls are judged against.

pub mod agent;

use std::time::Instant;

use self::agent::{Agent, Lease};
use super::prelude::*;
use crate::common::STEP;
use crate::laps::{Lap, Peer, repeat, sweep, text_field};
use crate::peers;

const CONNECTIONS: u32 = 64;
const PEERS: &[&str] = &["restate", "dbos", "temporal"];
const PLAIN: &str = "durable step";
const CREATES_PER_SECOND_OF_TIMING: u64 = 200;

/// Several steps for each execution, so that little of a sweep is spent with connections idle.
const SWEEP: usize = 4 * LIVE_RUNS;

pub fn run(options: &Options, table: &mut Table) {
    let timings = alternate(options, [Contender::new("checkrein", || time_dispatch(options))]);
    let Timing { p50_ms, p99_ms, .. } = timings[0].1;
    table.judge("create to webhook, p50", Figure::millis(p50_ms), Under(2.0));
    table.show("create to webhook, p99", Figure::millis(p99_ms));

    let ours = medians(options, || time_steps(options));
    let mut all = Vec::from_iter([PLAIN, "submit", "complete", "checkrein"].into_iter().zip(ours));
    all.extend(alternate(options, peers::contenders(options, "step", CONNECTIONS, PEERS)));
    table.timings("calls, 64 connections", &all[..3]);
    for (call, timing) in &all[1..3] {
        let share = Figure::ratio(timing.per_second / all[0].1.per_second);
        table.judge(&format!("signed {call}: rate against {PLAIN}"), share, AtLeast(0.7));
    }
    table.timings("completed steps, 64 connections", &all[3..]).rate(PEERS, AtLeast(10.0));

    for (work, restart) in [("replay", false), ("replay after kill -9", true)] {
        let replays = [("10,000 steps", 10_000), ("1,000 steps", 1_000)]
            .map(|(name, n)| Contender::new(name, move || time_replay(options, n, restart)));
        let timings = alternate(options, replays);
        for (steps, timing) in &timings {
            table.show(&format!("{work}, {steps}"), Figure::millis(timing.p50_ms));
        }
        let growth = Figure::ratio(timings[0].1.p50_ms / timings[1].1.p50_ms);
        table.judge(&format!("{work}, 10,000 against 1,000"), growth, AtMost(10.0));
    }
}

/// From the first byte of the create until the agent has read the whole webhook.
fn time_dispatch(options: &Options) -> Timing {
    let (server, _) = workload::serving(options, 0);
    let (agent, mut peer) = (Agent::register(&server), Peer::connect(&server));
    Timing::of((0..options.seconds() * CREATES_PER_SECOND_OF_TIMING).map(|_| {
        let started = Instant::now();
        let lease = agent.begin(&mut peer);
        peer.call(&lease.signed("complete", r#"{"output":null}"#), "204", "");
        lease.arrived - started
    }))
}

/// Plain steps, submits and completes take turns in sweeps, so that each can be timed apart. The
/// last timing is of a submit and its complete together.
fn time_steps(options: &Options) -> [Timing; 4] {
    let (server, runs) = workload::serving(options, LIVE_RUNS);
    let (agent, mut peers, to) = (Agent::register(&server), connect(&server), server.endpoint());
    let leases: Vec<_> = (0..LIVE_RUNS).map(|_| agent.begin(&mut peers[0])).collect();
    peers[0].call(&leases[0].submit_call(REFUND, &refund(900).to_string()), "200", "max_value");
    peers[0].call(&leases[0].submit_call("unlisted", "{}"), "200", r#""denied""#);
    server.settle();
    let mut done = 0;
    repeat(options, || {
        let step = |n: usize| to.to_run(&runs[n % LIVE_RUNS], "steps", STEP);
        let plain = sweep(&mut peers, SWEEP, STORED, step, |_| {});
        let (submit, complete) = run_steps(&mut peers, &leases, done, SWEEP);
        done += SWEEP;
        let both = submit.then(&complete);
        [plain, submit, complete, both]
    })
}

/// From the grant that resumes an execution until its handler, asking for one step at a time as
/// the SDK does, is back where it was.
fn time_replay(options: &Options, steps: usize, restart: bool) -> Timing {
    let (server, _) = workload::serving(options, 0);
    let (agent, mut peers) = (Agent::register(&server), connect(&server));
    let first = [agent.begin(&mut peers[0])];
    run_steps(&mut peers, &first, 0, steps);
    let grant = first[0].block(&mut peers[0]);
    server.settle();
    if restart {
        server.kill();
        server.start_again();
    }

    let (mut peer, started) = (Peer::connect(&server), Instant::now());
    let resumed = agent.resume(&mut peer, &grant);
    for order in 0..steps {
        peer.call(&resumed.submit_refund(order), "200", r#""decision":"replay""#);
    }
    Timing::of([started.elapsed()])
}

pub fn run_steps(peers: &mut [Peer], leases: &[Lease], first: usize, count: usize) -> (Lap, Lap) {
    let (lease, mut ids) = (|n: usize| &leases[n % leases.len()], Vec::with_capacity(count));
    let submit = |n| lease(n).submit_refund(first + n);
    let keep_id = |answer: &str| ids.push(text_field(answer, "step_id").to_owned());
    let submits = sweep(peers, count, r#""decision":"proceed""#, submit, keep_id);
    let result = format!(r#"{{"result":{STEP}}}"#);
    let complete = |n| lease(n).signed(&format!("steps/{}/complete", ids[n]), &result);
    (submits, sweep(peers, count, r#""decision":"recorded""#, complete, |_| {}))
}

fn connect(server: &Server) -> Vec<Peer> {
    Peer::many(server, CONNECTIONS as usize)
}
