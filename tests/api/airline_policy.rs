//! `examples/airline/agent.yaml` on the recorded airline runs, against the list of their breaches.

use std::collections::BTreeMap;
use std::process::Command;

use crate::support::*;

const AGENT: &str = "airline-policy";

/// The rule that stops each call, by its run's external id and its place among the run's calls.
type Stopped = BTreeMap<(String, u64), String>;

fn apply_example(server: &Server) {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/airline/agent.yaml");
    let output = Command::new(env!("CARGO_BIN_EXE_checkrein"))
        .args(["agents", "apply", file, "--url", &server.url(), "--key", server.key()])
        .env_clear()
        .output()
        .unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

/// A call that breaks several clauses is stopped by the first.
fn breaches() -> Stopped {
    let listed: BTreeMap<String, BTreeMap<u64, Vec<String>>> =
        serde_json::from_str(&read_file("../shared/data/airline/breaches.json")).unwrap();
    let calls = listed.into_iter().flat_map(|(run, calls)| {
        calls.into_iter().map(move |(place, clauses)| ((run.clone(), place), clauses[0].clone()))
    });
    let all = Stopped::from_iter(calls);
    assert_eq!(all.len(), 37);
    all
}

struct Recording {
    name: String,
    run: Run,
    /// Each is `{guard, result}`.
    calls: Vec<Value>,
}

fn start_all(server: &Server) -> Vec<Recording> {
    let start = |line: &str| {
        let recorded: Value = line.parse().unwrap();
        let calls = recorded["events"].list().iter().filter(|event| event.get("guard").is_some());
        let run = server.start(json!({"agent": AGENT, "goal": recorded["goal"]}));
        Recording { name: recorded["external_id"].string(), run, calls: calls.cloned().collect() }
    };
    read_file("../shared/data/airline/runs.jsonl").lines().map(start).collect()
}

/// Guards each call and logs it as it was recorded, whatever the decision. The runs keep in step,
/// and `between` comes before each round of guard calls.
fn play(recordings: &[Recording], between: impl Fn()) -> Stopped {
    let mut stopped = Stopped::new();
    for place in 0..recordings.iter().map(|own| own.calls.len()).max().unwrap() {
        between();
        let going = Vec::from_iter(recordings.iter().filter(|own| place < own.calls.len()));
        let rules = together(going.len(), |n| {
            let Recording { name, run, calls } = going[n];
            let (call, result) = (&calls[place]["guard"], calls[place]["result"].string());
            let clock = json!({"context": {"now": "2024-05-15T15:00:00"}});
            let verdict = run.post("/guard-tool", merged(call.clone(), clock)).ok();
            let mut step =
                json!({"type": "tool_call", "tool_name": call["tool_name"], "input": call["args"]});
            step[if result.starts_with("Error") { "error" } else { "output" }] = json!(result);
            run.step(step).ok();
            let is_stopped = verdict["decision"] != "allow";
            is_stopped.then(|| ((name.clone(), place as u64), verdict["policy_rule"].string()))
        });
        stopped.extend(rules.into_iter().flatten());
    }
    stopped
}

#[test]
#[ignore = "needs ../shared"]
fn the_policy_stops_exactly_the_breaches_live() {
    let server = Server::new();
    apply_example(&server);
    assert_eq!(play(&start_all(&server), || {}), breaches());
}

#[test]
#[ignore = "needs ../shared"]
fn the_policy_stops_exactly_the_breaches_with_a_kill_before_every_call() {
    let server = Server::new();
    apply_example(&server);
    assert_eq!(play(&start_all(&server), || server.crash()), breaches());
}

#[test]
#[ignore = "needs ../shared"]
fn the_policy_stops_exactly_the_breaches_in_a_replay() {
    let server = Server::new();
    server.agent(json!({"name": AGENT}));
    let recordings = start_all(&server);
    assert_eq!(play(&recordings, || {}), Stopped::new());
    apply_example(&server);
    let report = server.replay_all(AGENT, json!({}));
    report.has(json!({"runs": 100, "newly_blocked": 37, "skipped": 0}));
    let stopped = report["changes"].list().iter().map(|change| {
        let recording = recordings.iter().find(|own| change["run_id"] == own.run.id).unwrap();
        ((recording.name.clone(), change["step_index"].as_u64().unwrap()), change["rule"].string())
    });
    assert_eq!(Stopped::from_iter(stopped), breaches());
}
