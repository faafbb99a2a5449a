//! How soon a long poll learns of an approval, and what waiting polls cost.

use std::thread;
use std::time::{Duration, Instant};

use super::prelude::*;
use crate::common::GUARD;
use crate::connection::Connection;

const IDLE_POLLS: usize = 10_000;
const APPROVALS_PER_SECOND_OF_TIMING: u64 = 100;

/// Time for the server to read a poll and start waiting.
const PARKING: Duration = Duration::from_millis(2);

pub fn run(options: &Options, table: &mut Table) {
    let timings = alternate(options, [Contender::new("checkrein", || time_wake_ups(options))]);
    let Timing { p50_ms, p99_ms, .. } = timings[0].1;
    table.judge("approve to the long poll's answer, p50", Figure::millis(p50_ms), Under(2.0));
    table.show("approve to the long poll's answer, p99", Figure::millis(p99_ms));
    idle_polls(options, table);
}

fn time_wake_ups(options: &Options) -> Timing {
    let (server, approvals) =
        pending(options, (options.seconds() * APPROVALS_PER_SECOND_OF_TIMING) as usize);
    let (mut poller, mut approver) = (server.connect(), server.connect());
    Timing::of(approvals.iter().map(|approval| {
        poll(&mut poller, approval);
        thread::sleep(PARKING);
        approve(&mut approver, approval, &mut poller)
    }))
}

fn idle_polls(options: &Options, table: &mut Table) {
    // A poll lasts a minute at most.
    let span = Duration::from_secs(options.seconds().min(30));
    let (server, approvals) = pending(options, IDLE_POLLS);
    let (cpu_before, bytes_before) =
        (server.usage().cpu_share(span), server.usage().resident_bytes());

    let mut pollers = open_polls(&server, &approvals);
    thread::sleep(Duration::from_secs(2));
    let (cpu, bytes) = (server.usage().cpu_share(span), server.usage().resident_bytes());
    for poller in pollers.iter_mut().filter(|poller| !poller.is_waiting()) {
        if table.errors == 0 {
            eprintln!("  a poll ended early: {:?}", poller.receive().map(|answer| answer.status));
        }
        table.errors += 1;
    }
    // The last one shows that the server had taken them all up.
    approve(&mut server.connect(), &approvals[IDLE_POLLS - 1], &mut pollers[IDLE_POLLS - 1]);

    table.show("share of a core, no polls", Figure::percent(cpu_before));
    table.judge("share of a core, 10,000 idle polls", Figure::percent(cpu), Under(1.0));
    table.show("memory per poll", Figure::kilobytes((bytes - bytes_before) / IDLE_POLLS as f64));
}

/// A hundred at a time: all at once would overflow the listen queue, and is overload, not idling.
fn open_polls(server: &Server, approvals: &[String]) -> Vec<Connection> {
    let mut pollers = Vec::new();
    for some in approvals.chunks(100) {
        for approval in some {
            let mut poller = server.connect();
            poll(&mut poller, approval);
            pollers.push(poller);
        }
        server.connect().call("GET", &some[0], "").expect(200);
    }
    pollers
}

/// A server with this many runs, and the path of the approval that each waits for.
fn pending(options: &Options, count: usize) -> (Server, Vec<String>) {
    let server = Server::start(options);
    server.agent(supervised(json!({"name": AGENT})));
    let runs = workload::start_runs(&server, AGENT, count);
    let approvals = workload::in_parallel(&server, count, |connection, index| {
        let run = format!("/agent-runs/{}", runs[index]);
        let verdict = connection.call("POST", &format!("{run}/guard-tool"), GUARD).expect(200);
        format!("{run}/approvals/{}", verdict["approval_id"].string())
    });
    server.settle();
    (server, approvals)
}

fn poll(poller: &mut Connection, approval: &str) {
    poller.send("GET", &format!("{approval}?wait=60"), "").expect("a sent poll");
}

/// From sending the approval until the poller has its answer.
fn approve(approver: &mut Connection, approval: &str, poller: &mut Connection) -> Duration {
    let started = Instant::now();
    approver.send("POST", &format!("{approval}/approve"), "").expect("a sent approval");
    let answer = poller.receive().expect("the poll's answer");
    let elapsed = started.elapsed();
    assert_eq!(answer.expect(200)["status"], "approved");
    approver.receive().expect("the approval's answer").expect(200);
    elapsed
}
