//! `max_repeats` and `requires_prior` on the recorded airline runs, against a count of the data.

use crate::support::*;

const AGENT: &str = "airline-support";
const CANCEL: &str = "cancel_reservation";
const LOOKUP: &str = "get_reservation_details";

/// Each run's tool calls, as `{tool_name, args}`.
fn recordings() -> Vec<Vec<Value>> {
    let calls = |line: &str| {
        let recording: Value = line.parse().unwrap();
        recording["events"].list().iter().filter_map(|event| event.get("guard").cloned()).collect()
    };
    read_file("../shared/data/airline/runs.jsonl").lines().map(calls).collect()
}

/// The airline's tools, with no rule but their schemas and what `policy` gives.
fn tools(policy: impl Fn(&str) -> Value) -> Value {
    let agent: Value = read_file("../shared/data/airline/agent.json").parse().unwrap();
    let names =
        agent["tools"].list().iter().map(|tool| (tool["name"].string(), &tool["args_schema"]));
    // The recordings also call `think`, which the airline does not register.
    let any = json!({});
    (names.chain([("think".into(), &any)]))
        .map(|(name, schema)| json!({"name": name, "args_schema": schema, "policy": policy(&name)}))
        .collect()
}

/// Gives each run with the positions of its blocked calls. Every call leaves one step.
fn play(client: &Client, recordings: &[Vec<Value>]) -> Vec<(Run, Vec<usize>)> {
    together(recordings.len(), |n| {
        let (run, mut blocked) = (client.start(json!({"agent": AGENT})), Vec::new());
        for (index, call) in recordings[n].iter().enumerate() {
            match run.post("/guard-tool", call).ok()["decision"] == "allow" {
                true => drop(run.called(&call["tool_name"].string(), call["args"].clone())),
                false => blocked.push(index),
            }
        }
        (run, blocked)
    })
}

/// Checks that live traffic, a replay of each run and a replay of all flag the calls that
/// `is_flagged` does, given the calls before them. Gives how many there are.
fn check(
    recordings: &[Vec<Value>],
    ruled: Value,
    is_flagged: impl Fn(&[Value], &Value) -> bool,
) -> usize {
    let flagged = |calls: &Vec<Value>| {
        Vec::from_iter((0..calls.len()).filter(|&n| is_flagged(&calls[..n], &calls[n])))
    };
    let expected = Vec::from_iter(recordings.iter().map(flagged));
    let server = Server::new();
    server.agent(json!({"name": AGENT, "tools": ruled}));
    let live = play(&server, recordings).into_iter().map(|(_, blocked)| blocked);
    assert_eq!(Vec::from_iter(live), expected);
    server.replay_all(AGENT, json!({})).has(json!({"runs": 100, "skipped": 0, "changes": []}));

    let unruled = server.new_project();
    unruled.agent(json!({"name": AGENT, "tools": tools(|_| json!({}))}));
    let mut everywhere = Vec::new();
    for ((run, blocked), expected) in play(&unruled, recordings).iter().zip(&expected) {
        assert!(blocked.is_empty());
        run.replay(ruled.clone())["changes"].each("step_index").is(json!(expected));
        everywhere.extend(expected.iter().map(|index| (run.id.clone(), json!(index))));
    }
    let report = unruled.replay_all(AGENT, json!({"tools": ruled}));
    let changes = report.has(json!({"newly_blocked": everywhere.len()}))["changes"].list();
    for (run, index) in &everywhere {
        assert!(changes.iter().any(|one| one["run_id"] == *run && one["step_index"] == *index));
    }
    everywhere.len()
}

#[test]
#[ignore = "needs ../shared"]
fn max_repeats_flags_exactly_the_calls_that_were_made_twice_before() {
    let made_twice =
        |before: &[Value], call: &Value| before.iter().filter(|c| *c == call).count() >= 2;
    assert_eq!(check(&recordings(), tools(|_| json!({"max_repeats": 2})), made_twice), 2);
}

#[test]
#[ignore = "needs ../shared"]
fn requires_prior_flags_exactly_the_cancellations_that_were_not_looked_up() {
    let rule = json!({"requires_prior": {"tool": LOOKUP, "same": ["reservation_id"]}});
    let ruled = tools(|name| if name == CANCEL { rule.clone() } else { json!({}) });
    let is_blind = |before: &[Value], call: &Value| {
        let lookup = json!({"tool_name": LOOKUP, "args": {"reservation_id": call["args"]["reservation_id"]}});
        call["tool_name"] == CANCEL && !before.contains(&lookup)
    };
    let mut recordings = recordings();
    assert_eq!(check(&recordings, ruled.clone(), is_blind), 0);

    // The recorded agent always looked, so each run now loses its first look.
    for calls in &mut recordings {
        calls.iter().position(|call| call["tool_name"] == LOOKUP).map(|first| calls.remove(first));
    }
    assert!(check(&recordings, ruled, is_blind) > 0);
}
