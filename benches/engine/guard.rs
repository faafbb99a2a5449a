//! From the text of a request to the decision on it.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use checkrein::domain::guard::history::{CallEvent, Event, History, Past, Progress};
use checkrein::domain::guard::{
    CallKind, Proposal, RuleSet, ToolCall, Toolbox, Uncounted, Violation,
};
use checkrein::domain::json::JsonStr;
use checkrein::domain::run::GuardRequest;
use checkrein::domain::zone::Zone;
use checkrein::http::Limits;
use checkrein::http::agent_runs::{parse_edit, parse_guard};
use criterion::Criterion;
use serde_json::{Value, json};

use crate::common::GUARD;
use crate::common::airline::Airline;
use crate::records::NOW;

#[allow(dead_code)]
#[path = "../../tests/support/fixtures.rs"]
mod fixtures;

const AIRLINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data/airline");
const POLICY: &str = include_str!("../../examples/airline/agent.yaml");

pub fn decision(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("guard_decision");
    let refunds = rules(&fixtures::refunding(json!({"policy": fixtures::refund_cap(500)})));
    assert!(decide(GUARD, &refunds).is_none());
    assert!(decide(&GUARD.replace("120", "900"), &refunds).is_some());
    group.bench_function("refund", |bencher| bencher.iter(|| decide(black_box(GUARD), &refunds)));

    if !Path::new(AIRLINE).exists() {
        return eprintln!("skipping the airline calls: there is no {AIRLINE}");
    }
    let airline = Airline::read(Path::new(AIRLINE));
    let (calls, tools) = (airline.calls(), rules(&airline.agent));
    assert!(calls.iter().any(|call| decide(call, &tools).is_some()));
    // One call to an iteration, so the time shown is the mean over them all.
    let mut calls = calls.iter().cycle();
    group.bench_function("airline_mean", |bencher| {
        bencher.iter(|| decide(black_box(calls.next().unwrap()), &tools));
    });

    let mut agent: Value = serde_saphyr::from_str(POLICY).expect("YAML");
    agent.as_object_mut().expect("an agent").remove("tests");
    let (policy, runs) = (rules(&agent), airline.results());
    let calls = runs.iter().map(Vec::len).sum::<usize>() as u64;
    assert!((1..calls / 4).contains(&play(&runs, &policy).stopped), "it stops the wrong calls");
    let parts: [(_, Part); 2] =
        [("airline_policy_mean", |all| all.deciding), ("airline_result_mean", |all| all.reading)];
    for (name, part) in parts {
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let passes = count.div_ceil(calls);
                let total: Duration = (0..passes).map(|_| part(play(&runs, &policy))).sum();
                total.mul_f64(count as f64 / (passes * calls) as f64)
            });
        });
    }
}

type Part = fn(Played) -> Duration;

#[derive(Default)]
struct Played {
    deciding: Duration,
    /// Turning results into facts, which is done once for each.
    reading: Duration,
    stopped: u64,
}

/// Decides each call by the results before it in its run.
fn play(runs: &[Vec<(String, Value)>], rules: &RuleSet) -> Played {
    let mut played = Played::default();
    for calls in runs {
        let mut history = History::default();
        for (request, result) in calls {
            let ToolCall { tool_name: name, args, .. } = parse(request);
            let progress = Progress::Succeeded(result.clone().into());
            let call = CallEvent { kind: CallKind::Tool, name, args, progress, started_at: *NOW };
            let started = Instant::now();
            let violation =
                decide_after(black_box(request), rules, &mut Past::of_run(&mut history));
            let decided = Instant::now();
            if rules.remembers(call.kind, &call.name) {
                for event in call.with_start().map(Event::Call) {
                    rules.entries(&event, |_| true).iter().for_each(|own| history.add(own, *NOW));
                }
            }
            played.reading += decided.elapsed();
            played.deciding += decided - started;
            played.stopped += u64::from(violation.is_some());
        }
    }
    played
}

fn parse(request: &str) -> ToolCall {
    let Ok(GuardRequest { call, .. }) = parse_guard(JsonStr::parse(request).expect("JSON")) else {
        panic!("{request} does not parse")
    };
    call
}

fn decide(request: &str, rules: &RuleSet) -> Option<Violation> {
    decide_after(request, rules, &mut Past::default())
}

fn decide_after(request: &str, rules: &RuleSet, past: &mut Past) -> Option<Violation> {
    let call = parse(request);
    let assessment = rules.assess(Proposal::new(&call, CallKind::Tool, *NOW), past);
    assessment.weigh(&call.tool_name, *NOW, past, &mut Uncounted).violation
}

fn rules(agent: &Value) -> RuleSet {
    let Ok(edit) = parse_edit(&agent.to_string(), Limits::NONE) else {
        panic!("{agent} does not parse")
    };
    let (tools, policies) = (edit.tools.clone(), edit.policies.clone());
    let tools = Toolbox::compile(tools.unwrap_or_default(), policies.unwrap_or_default()).unwrap();
    RuleSet::compile(&edit.applied_to(Default::default()), tools.into(), Zone::UTC.into())
}
