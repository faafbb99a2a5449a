//! The recorded airline runs, played as conversations with no header of ours.

use std::collections::{BTreeMap, HashSet};
use std::process::Command;

use parking_lot::Mutex;

use crate::world::*;

const AGENT: &str = "airline-policy";

/// The rule that stops each call, by its recording's name and its place among that one's calls.
type Stopped = BTreeMap<(String, u64), String>;

struct Recording {
    name: String,
    goal: String,
    /// Each answer, with its call's result if it has one.
    turns: Vec<(Say, Option<String>)>,
}

fn recordings() -> Vec<Recording> {
    let read = |line: &str| {
        let (recorded, mut turns): (Value, Vec<(Say, _)>) = (line.parse().unwrap(), Vec::new());
        for event in recorded["events"].list() {
            let message = &event["step"]["output"];
            if let Some(result) = event["result"].as_str() {
                turns.last_mut().unwrap().1 = Some(result.into());
            } else if event["step"]["type"] == "llm_turn" {
                let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| {
                    (
                        call["id"].string(),
                        call["function"]["name"].string(),
                        call["function"]["arguments"].string(),
                    )
                });
                let text = message["content"].as_str().map(String::from);
                turns.push((Say { text, calls: calls.collect(), ..Say::default() }, None));
            }
        }
        Recording { name: recorded["external_id"].string(), goal: recorded["goal"].string(), turns }
    };
    read_file("../shared/data/airline/runs.jsonl").lines().map(read).collect()
}

fn breaches() -> Stopped {
    let listed: BTreeMap<String, BTreeMap<u64, Vec<String>>> =
        serde_json::from_str(&read_file("../shared/data/airline/breaches.json")).unwrap();
    let calls = listed.into_iter().flat_map(|(run, calls)| {
        calls.into_iter().map(move |(place, clauses)| ((run.clone(), place), clauses[0].clone()))
    });
    calls.collect()
}

/// The example reads the airline's clock from a call's context, which takes a header.
fn apply_example(server: &Server) {
    let example =
        read_file("examples/airline/agent.yaml").replace("context.now", "'2024-05-15T15:00:00'");
    std::fs::write(server.path("agent.yaml"), example.split("\ntests:").next().unwrap()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_checkrein"))
        .args(["agents", "apply"])
        .arg(server.path("agent.yaml"))
        .args(["--url", &server.url(), "--key", server.key()])
        .env_clear()
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Plays them all at once, and checks that each is one run with every part logged once.
fn play(world: &World, recordings: &[Recording]) -> Vec<Run> {
    let turns = Vec::from_iter(recordings.iter().map(|own| own.turns.clone()));
    let said = Mutex::new(HashSet::new());
    world.provider.follow(move |request| {
        let (recording, turn): (usize, usize) =
            serde_json::from_str(&request["user"].string()).unwrap();
        match turns[recording].get(turn) {
            Some((say, _)) if said.lock().insert((recording, turn)) => say.clone(),
            _ => Say::text("I cannot do more."),
        }
    });
    let played = together(recordings.len(), |index| {
        let (Recording { goal, turns, .. }, mut chat) =
            (&recordings[index], world.chat().streamed(index % 2 == 0));
        let mut expected = vec!["user_message"];
        chat.user(goal);
        for (turn, (say, result)) in turns.iter().enumerate() {
            chat.request["user"] = json!(json!([index, turn]).to_string());
            let is_delivered = !chat.next()["tool_calls"].is_null();
            expected.extend(match (is_delivered, say.calls.len()) {
                (true, _) => &["llm_turn", "tool_call"][..],
                (false, 0) => &["llm_turn", "user_message"],
                (false, _) => &["llm_turn", "tool_call", "llm_turn", "user_message"],
            });
            match result.as_ref().filter(|_| is_delivered) {
                Some(result) => chat.results([result]),
                None => chat.user("Go on."),
            };
        }
        chat.next();
        expected.push("llm_turn");
        kinds(chat.run()).is(json!(expected));
        chat.run().clone()
    });
    assert_eq!(HashSet::<_>::from_iter(played.iter().map(|run| &run.id)).len(), recordings.len());
    assert_eq!(world.server.get("/agent-runs").ok()["pagination"]["total"], recordings.len());
    assert_eq!(played.iter().map(charged_micros).sum::<u64>(), world.provider.billed_micros());
    played
}

/// Each tool call in a run's trace, with its place among them.
fn calls_of(run: &Run) -> Vec<(u64, Value)> {
    let steps = run.trace()["steps"].list().to_vec();
    (0..).zip(steps.into_iter().filter(|step| step["type"] == "tool_call")).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn the_policy_stops_the_breaches_live() {
    let (world, recordings) = (World::new(json!({"name": AGENT})), recordings());
    apply_example(&world.server);
    let mut stopped = Stopped::new();
    for (run, Recording { name, .. }) in play(&world, &recordings).iter().zip(&recordings) {
        let blocked =
            calls_of(run).into_iter().filter(|(_, step)| step["policy_decision"] == "block");
        stopped.extend(
            blocked.map(|(place, step)| ((name.clone(), place), step["policy_rule"].string())),
        );
    }
    assert_eq!(stopped, breaches());
}

#[test]
#[ignore = "needs ../shared"]
fn the_policy_stops_the_breaches_in_a_replay() {
    let (world, recordings) = (World::new(json!({"name": AGENT})), recordings());
    let runs = play(&world, &recordings);
    apply_example(&world.server);
    let report = world.server.replay_all(AGENT, json!({}));
    let stopped = report["changes"].list().iter().map(|change| {
        let index = runs.iter().position(|run| change["run_id"] == run.id).unwrap();
        let (place, _) = calls_of(&runs[index])
            .into_iter()
            .find(|(_, step)| step["index"] == change["step_index"])
            .unwrap();
        ((recordings[index].name.clone(), place), change["rule"].string())
    });
    assert_eq!(Stopped::from_iter(stopped), breaches());
}
