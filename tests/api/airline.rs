//! A hundred recorded runs of an airline's support agent.

mod suggest;

use crate::support::*;

/// A recording, once it has been played.
struct Played {
    run: Run,
    /// The index, arguments and decision of each step that is a call of `send_certificate`.
    certificates: Vec<(usize, Value, String)>,
    decisions: Vec<String>,
}

fn play(server: &Server, recording: &Value) -> Played {
    let run = server.start(json!({
        "agent": "airline-support", "goal": recording["goal"],
        "external_id": recording["external_id"],
    }));
    let (mut decisions, mut certificates) = (Vec::new(), Vec::new());
    // Every event leaves one step, so its position is the step's index.
    for (index, event) in recording["events"].list().iter().enumerate() {
        let mut answer;
        if let Some(call) = event.get("guard") {
            answer = run.post("/guard-tool", call).ok();
            let decision = answer["decision"].string();
            if decision == "allow" {
                let step = json!({"type": "tool_call", "tool_name": call["tool_name"],
                    "input": call["args"], "output": event["result"]});
                answer = run.step(step).ok();
            }
            if call["tool_name"] == "send_certificate" {
                certificates.push((index, call["args"].clone(), decision.clone()));
            }
            decisions.push(decision);
        } else {
            answer = run.step(&event["step"]).ok();
        }
        if answer["halt"] == true {
            break;
        }
    }
    let mut summary = run.end("completed");
    summary["decisions"] = json!(decisions);
    summary.has(recording["expected"].clone());
    Played { run, certificates, decisions }
}

/// Plays them all, checking each against what it expects.
fn play_all(server: &Server) -> Vec<Played> {
    server.post("/agents", read_file("../shared/data/airline/agent.json")).created();
    let lines = read_file("../shared/data/airline/runs.jsonl");
    let recordings: Vec<Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(recordings.len(), 100);
    let share = |first| recordings[first..].iter().step_by(10).map(|r| play(server, r));
    together(10, |first| share(first).collect::<Vec<_>>()).into_iter().flatten().collect()
}

#[test]
#[ignore = "needs ../shared"]
fn every_airline_run_gives_its_expected_values_and_reads_the_same_after_a_crash() {
    let server = Server::new();
    let played = play_all(&server);
    let decided =
        |wanted| played.iter().flat_map(|p| &p.decisions).filter(|d| *d == wanted).count();
    assert_eq!(["allow", "escalate", "block"].map(decided), [493, 45, 4]);
    server.get("/agent-runs?status=halted").ok()["pagination"].has(json!({"total": 8}));

    let lists = ["/agent-runs?limit=100", "/agent-approvals?limit=100"].map(String::from);
    let paths: Vec<_> = played.iter().map(|played| played.run.path("")).chain(lists).collect();
    let before: Vec<_> = paths.iter().map(|path| server.get(path).text).collect();
    server.crash();
    for (path, before) in paths.iter().zip(before) {
        assert_eq!(server.get(path).raw(200), before);
    }
}

#[test]
#[ignore = "needs ../shared"]
fn replaying_the_airline_runs_changes_exactly_what_the_data_says() {
    let server = Server::new();
    let capped = json!([{"name": "send_certificate", "on_violation": "block",
        "policy": {"max_value": {"field": "amount", "limit": 40}}}]);
    let mut changes = 0;
    for Played { run, certificates, decisions } in play_all(&server) {
        let calls = decisions.len();
        run.replay(json!([])).has(json!({
            "tool_calls_evaluated": calls, "unchanged": calls, "skipped": 0, "changes": [],
        }));

        let over: Vec<_> = (certificates.iter())
            .filter(|(_, args, _)| args["amount"].as_f64().unwrap() > 40.0)
            .map(|(index, _, was)| json!({"step_index": index, "before": was, "after": "block"}))
            .collect();
        let were = |decision| over.iter().filter(|change| change["before"] == decision).count();
        run.replay(capped.clone()).has(json!({
            "changes": over, "unchanged": calls - over.len(), "newly_blocked": were("allow"),
            "escalation_changes": were("escalate"), "newly_allowed": 0, "validation_now_failing": 0,
        }));
        changes += over.len();
    }
    assert!(changes > 0, "the cap met no certificate, so nothing was shown");
}
