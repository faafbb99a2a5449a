//! How long a search of a long history takes, and what its index costs in step rate and disk.
//!
//! The costs are against the same steps sent as LLM turns, which are stored alike and not indexed.
//! With `--earlier` they are against that build, which must have no index, and the very same steps.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use super::history::{self, Loader, UNIQUE, external_id};
use super::prelude::*;
use crate::wrk::{Load, Requests};

const UNINDEXED: &str = "no index";
const MOST_STEPS_FOR_DISK: u64 = 2_000_000;
const BATCH: usize = 100;

/// A build, and the type under which it is sent tool calls.
struct Side {
    binary: PathBuf,
    call_type: &'static str,
}

pub fn run(options: &Options, table: &mut Table) {
    let ours = Side { binary: options.binary(), call_type: "tool_call" };
    let other = match &options.earlier {
        Some(build) => Side { binary: build.canonicalize().expect("the earlier build"), ..ours },
        None => Side { binary: options.binary(), call_type: "llm_turn" },
    };
    for (work, items) in [("single steps, all calls", 1), ("batches, all calls", BATCH)] {
        let contenders = [("checkrein", &ours), (UNINDEXED, &other)]
            .map(|(name, side)| Contender::new(name, move || side.step_rate(options, items)));
        table.timings(work, &alternate(options, contenders)).rate(&[UNINDEXED], AtLeast(0.9));
    }

    let steps = options.steps.min(MOST_STEPS_FOR_DISK);
    let [with, without] = [&ours, &other].map(|side| side.disk_per_step(options, steps));
    table.show("store, for 1,000 steps", Figure::kilobytes(1000.0 * with));
    table.judge("store, against no index", Figure::ratio(with / without), AtMost(1.25));

    let started = Instant::now();
    let (server, loader) = ours.loaded(options, options.steps);
    table.show("steps", Figure::count(loader.steps()));
    table.show(
        "loading",
        Figure::per_second(loader.steps() as f64 / started.elapsed().as_secs_f64()),
    );
    time_searches(&server, &loader.agents[0], options, table);
}

impl Side {
    /// Every step is a call, with ids that no other run's calls have.
    fn step_rate(&self, options: &Options, items: usize) -> Timing {
        let server = Server::of(self.binary.clone());
        server.agent(workload::agent(AGENT));
        let runs = workload::start_runs(&server, AGENT, LIVE_RUNS);
        let step = |run: &str| {
            let (order, customer) = (&run[28..], &run[30..]);
            let input = json!({
                "order_id": format!("o_{order}"), "amount_usd": 120,
                "email": format!("{customer}@example.com"), "reason": "The box was crushed",
            });
            let output = json!({"ok": true, "refund_id": format!("re_{order}")});
            json!({"type": self.call_type, "tool_name": REFUND, "input": input, "output": output})
                .to_string()
        };
        let request = |runs: &[String]| match runs {
            [run] => (format!("/agent-runs/{run}/steps"), step(run)),
            _ => {
                let items = runs.iter().map(|run| workload::step_item(run, &step(run)));
                ("/agent-runs/batch".into(), workload::batch(items))
            }
        };
        let requests = Requests::new(runs.chunks(items).map(request));
        let load = Load::new(server.endpoint(), &requests, if items == 1 { 64 } else { 8 })
            .served_by(server.usage());
        let effect = Effect { per_request: items as u64, ..Effect::STEP };
        effect.check(&server, || load.time(options.seconds())).of_items(items)
    }

    /// Just restarted. Each call has an id of its own, since the traces repeat and real ones do not.
    fn loaded(&self, options: &Options, steps: u64) -> (Server, Loader) {
        let mut traces = history::traces(options);
        for call in traces.iter_mut().flatten().filter(|step| step["type"] == "tool_call") {
            call["type"] = self.call_type.into();
            call["input"]["request_id"] = format!("req_{UNIQUE}").into();
        }
        let server = Server::of(self.binary.clone());
        let loader = Loader::new(&server, &traces);
        loader.load_until(server.endpoint(), steps, || server.kill());
        server.start_again();
        (server, loader)
    }

    fn disk_per_step(&self, options: &Options, steps: u64) -> f64 {
        let (server, loader) = self.loaded(options, steps);
        let blocks = server.path("data/store.redb").metadata().expect("a store").blocks();
        (blocks * 512) as f64 / loader.steps() as f64
    }
}

/// The first time of each is on a server that has just started, with the page cache warm.
fn time_searches(server: &Server, agent: &str, options: &Options, table: &mut Table) {
    let call_of_run = |number| {
        let runs = server.get(&format!("/agent-runs?external_id={}", external_id(number))).ok();
        let path = format!("/tool-calls?decision=allow&run_id={}", runs["runs"][0]["id"].string());
        server.get(&path).ok()["calls"].get(0).cloned()
    };
    let call = (0..100).find_map(call_of_run).expect("an early run with a call");
    let [rare, tool] = [&call["input"]["request_id"], &call["tool_name"]].map(Expect::string);
    let time = call["created_at"].string();
    // Each with whether it must find something. Every logged call has the word `request_id`.
    let searches = [
        ("/tool-calls".into(), true),
        (format!("/tool-calls?q={rare}"), true),
        (format!("/tool-calls?q=request_id+{rare}&tool={tool}"), true),
        ("/tool-calls?q=nowhere".into(), false),
        ("/tool-calls?q=request_id&limit=100&page=100".into(), true),
        ("/tool-calls?q=request_id&decision=escalate".into(), false),
        (format!("/tool-calls?q=request_id&tool={tool}&agent_id={agent}"), false),
        ("/tool-calls?rule=requires_approval".into(), true),
        (format!("/tool-calls?decision=escalate&agent_id={agent}"), true),
        ("/tool-calls?subject=nobody".into(), false),
        (format!("/tool-calls?until={time}"), false),
        (format!("/agent-runs?q={rare}"), true),
        (format!("/agent-runs?q={}", external_id(1)), true),
        ("/agent-runs?q=nowhere".into(), false),
        ("/agent-runs?q=request_id+flight+cabin".into(), true),
        (format!("/agent-runs?q=request_id+flight+{rare}"), true),
        (format!("/agent-runs?q=request_id+o_991&status=failed&agent_id={agent}"), false),
        ("/agent-approvals?q=o_991".into(), true),
    ];
    let (mut firsts, mut medians) = (Vec::new(), Vec::new());
    for (path, must_find) in searches {
        server.kill();
        server.start_again();
        let mut connection = server.connect();
        let time = |_| {
            let (elapsed, answer) = connection.time("GET", &path, "");
            assert!(answer.expect(200)["pagination"]["total"] != 0 || !must_find, "{path}");
            elapsed.as_secs_f64() * 1e3
        };
        let millis = Vec::from_iter((0..=options.rounds).map(time));
        eprintln!("  {path}: {millis:.2?} ms");
        firsts.push((millis[0], path.replace(agent, "ID")));
        medians.push((median(millis[1..].to_vec()), path.replace(agent, "ID")));
    }
    for (when, times) in [("after a restart", firsts), ("repeated", medians)] {
        let (slowest, path) = times.iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("a search");
        let measure = format!("slowest of {} searches, {when}, `{path}`", times.len());
        table.judge(&measure, Figure::millis(*slowest), Under(50.0));
    }
}
