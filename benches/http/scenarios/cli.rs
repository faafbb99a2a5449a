//! Everyday commands, from the start of the process to its exit.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::prelude::*;
use crate::common::STEP;

const LONG_RUN_STEPS: usize = 10_000;

pub fn run(options: &Options, table: &mut Table) {
    let (server, runs) = workload::serving(options, LIVE_RUNS);
    for _ in 0..LONG_RUN_STEPS / 500 {
        let steps = (0..500).map(|_| workload::step_item(&runs[0], STEP));
        server.post("/agent-runs/batch", workload::batch(steps)).ok();
    }
    server.settle();

    for (work, args, lines) in [
        ("--version", &["--version"][..], 1),
        ("agents list", &["agents", "list"], 2),
        ("runs list", &["runs", "list"], 21),
        ("runs list, 1,000 rows", &["runs", "list", "--limit", "1000"], 1001),
        ("runs show, 10,000 steps", &["runs", "show", &runs[0]], LONG_RUN_STEPS),
    ] {
        let once = |_| {
            let (elapsed, printed) =
                time_to_exit(command(options, &server, server.key()).args(args), "");
            assert!(printed.lines().count() >= lines, "{printed:.2000}");
            elapsed
        };
        let timed = Contender::new(work, || Timing::of((0..options.seconds() * 4).map(once)));
        table
            .show(&format!("{work}, p50"), Figure::millis(alternate(options, [timed])[0].1.p50_ms));
    }
}

/// The binary under test, as a client of `server`.
pub fn command(options: &Options, server: &Server, key: &str) -> Command {
    let mut command = Command::new(options.binary());
    command.env("CHECKREIN_URL", server.url()).env("CHECKREIN_KEY", key);
    command
}

/// Also gives what it printed. It must succeed.
pub fn time_to_exit(command: &mut Command, input: &str) -> (Duration, String) {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let started = Instant::now();
    let mut child = command.spawn().expect("the binary starts");
    child.stdin.take().expect("a pipe").write_all(input.as_bytes()).expect("its input");
    let ended = child.wait_with_output().expect("its output");
    let elapsed = started.elapsed();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    (elapsed, String::from_utf8(ended.stdout).expect("text"))
}
