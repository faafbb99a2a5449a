//! What `checkrein mcp` adds to a tool call: the same server is timed bare and wrapped.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::cli::command;
use super::prelude::*;

const CALLS_PER_SECOND_OF_TIMING: u64 = 200;
/// A model takes far longer between calls. With no pause, a call also waits for the sync of the
/// step before it.
const PAUSE: Duration = Duration::from_millis(3);

/// A whole MCP server, as far as these calls need one.
const SED: [&str; 4] = [
    "sed",
    "-un",
    r#"-es|.*"id":\("[^"]*"\).*tools/list.*|{"id":\1,"result":{"tools":[{"name":"issue_refund","inputSchema":{"required":["order_id"]}}]}}|p"#,
    r#"-es|^{"id":\([0-9]*\),.*|{"id":\1,"result":{"content":[]}}|p"#,
];

pub fn run(options: &Options, table: &mut Table) {
    for (work, pause, target) in
        [("a call", PAUSE, Under(1.0)), ("calls back to back", Duration::ZERO, Shown)]
    {
        let bare = || time(options, Command::new(SED[0]).args(&SED[1..]), pause);
        let wrapped = Contender::new("through the proxy", || time_wrapped(options, pause));
        let timings = alternate(options, [wrapped, Contender::new("bare", bare)]);
        table.timings(work, &timings);
        let added = Figure::millis(timings[0].1.p50_ms - timings[1].1.p50_ms);
        table.judge(&format!("{work}: added to p50"), added, target);
    }
}

fn time_wrapped(options: &Options, pause: Duration) -> Timing {
    let (server, _) = workload::serving(options, 0);
    let mut proxy = command(options, &server, server.as_role("agent").key());
    let steps_before = server.metric("steps_total");
    let timing = time(options, proxy.args(["mcp", "--agent", AGENT, "--"]).args(SED), pause);
    assert_eq!(server.metric("steps_total") - steps_before, timing.answered + 1);
    timing
}

/// The first call, which starts the run and fetches the tools, is left out.
fn time(options: &Options, server: &mut Command, pause: Duration) -> Timing {
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a server");
    let mut requests = server.stdin.take().expect("a pipe");
    let mut answers = BufReader::new(server.stdout.take().expect("a pipe")).lines();
    let params = json!({"name": REFUND, "arguments": refund(120)});
    let call = |id: u64| {
        thread::sleep(pause);
        let line =
            format!(r#"{{"id":{id},"jsonrpc":"2.0","method":"tools/call","params":{params}}}"#);
        let started = Instant::now();
        requests.write_all((line + "\n").as_bytes()).expect("a sent call");
        let answer = answers.next().expect("an answer").expect("a line");
        let elapsed = started.elapsed();
        assert_eq!(answer, format!(r#"{{"id":{id},"result":{{"content":[]}}}}"#));
        elapsed
    };
    let timing = Timing::of((0..=options.seconds() * CALLS_PER_SECOND_OF_TIMING).map(call).skip(1));
    drop(requests);
    assert!(server.wait().expect("its status").success());
    timing
}
