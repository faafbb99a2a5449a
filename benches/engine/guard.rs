//! From the text of a request to the decision on it.

use std::hint::black_box;
use std::path::Path;

use checkrein::domain::guard::history::Past;
use checkrein::domain::guard::{CallKind, Proposal, RuleSet, Toolbox, Uncounted, Violation};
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
}

fn decide(request: &str, rules: &RuleSet) -> Option<Violation> {
    let Ok(GuardRequest { call, .. }) = parse_guard(JsonStr::parse(request).expect("JSON")) else {
        panic!("{request} does not parse")
    };
    let past = &mut Past::default();
    let assessment = rules.assess(Proposal::new(&call, CallKind::Tool, *NOW), past);
    assessment.weigh(&call.tool_name, *NOW, past, &mut Uncounted).violation
}

fn rules(agent: &Value) -> RuleSet {
    let Ok(edit) = parse_edit(&agent.to_string(), Limits::NONE) else {
        panic!("{agent} does not parse")
    };
    let tools = Toolbox::compile(edit.tools.clone().unwrap(), Default::default()).unwrap();
    RuleSet::compile(&edit.applied_to(Default::default()), tools.into(), Zone::UTC.into())
}
