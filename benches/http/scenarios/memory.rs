//! Resident memory when idle, and its growth for each live run that has been guarded once.
//!
//! The growth includes what the store caches and the allocator keeps on those runs' account.

use std::thread;
use std::time::Duration;

use super::prelude::*;
use crate::common::GUARD;

const RUNS: usize = 50_000;

/// Long enough for start-up work and the last snapshot to finish.
const REST: Duration = Duration::from_secs(2);

pub fn run(options: &Options, table: &mut Table) {
    let (idle, per_run): (Vec<_>, Vec<_>) = (0..options.rounds).map(|_| measure(options)).unzip();
    table.judge(
        "idle, with one agent that has been used",
        Figure::megabytes(median(idle)),
        Under(40.0),
    );
    let measure = format!("per idle live run, over {RUNS}");
    table.judge(&measure, Figure::kilobytes(median(per_run)), Under(2.0));
}

fn measure(options: &Options) -> (f64, f64) {
    let (server, _) = workload::serving(options, 0);
    let idle = resident_at_rest(&server);

    let runs = workload::start_runs(&server, AGENT, RUNS);
    workload::in_parallel(&server, RUNS, |connection, index| {
        let path = format!("/agent-runs/{}/guard-tool", runs[index]);
        assert_eq!(connection.call("POST", &path, GUARD).expect(200)["decision"], "allow");
    });
    let loaded = resident_at_rest(&server);
    assert!(server.metric("runs_loaded") >= RUNS as u64, "some runs had already left memory");
    (idle, (loaded - idle) / RUNS as f64)
}

fn resident_at_rest(server: &Server) -> f64 {
    server.settle();
    thread::sleep(REST);
    server.usage().resident_bytes()
}
