//! A refund that may not exceed its order's total, which an earlier call returned. Also a bundle's
//! `history`, which reads the same summary of the run.
//!
//! Costs that must not grow are timed in batches, so that HTTP does not hide them.

use super::prelude::*;
use crate::opa;
use crate::wrk::{Load, Requests};

const CONNECTIONS: u32 = 64;
const MOST_STEPS: usize = 100_000;
const BATCH: usize = 100;
const SAMPLES_PER_SECOND_OF_TIMING: u64 = 100;

const REGO: &str = r#"package guard
default allow := false
allow if {
    input.tool_name == "issue_refund"
    is_string(input.args.order_id)
    is_number(input.args.amount_usd)
    count(input.args) == 2
    input.order.id == input.args.order_id
    input.args.amount_usd <= input.order.total_usd
}"#;

pub fn run(options: &Options, table: &mut Table) {
    let plain = || workload::time(options, CONNECTIONS, workload::guards, Effect::ALLOW);
    let with_fact = || under_load(options, workload::guards, Effect::ALLOW);
    let opa = options.opa.iter().map(|program| {
        let input =
            |amount| json!({"tool_name": REFUND, "args": refund(amount), "order": order(991, 0)});
        Contender::new("opa", move || {
            opa::time(program, REGO, [input(120), input(900)], CONNECTIONS, options.seconds())
        })
    });
    let ours = [Contender::new("with a fact", with_fact), Contender::new("plain", plain)];
    let guards = alternate(options, ours.into_iter().chain(opa));
    table.timings("guard", &guards).rate(&["plain"], AtLeast(0.85)).rate(&["opa"], AtLeast(4.0));

    let plain = || workload::time(options, CONNECTIONS, workload::steps, Effect::STEP);
    let unread = || under_load(options, workload::steps, Effect::STEP);
    let both = [Contender::new("beside facts", unread), Contender::new("plain", plain)];
    table.timings("a step that no rule reads", &alternate(options, both)).rate(&["plain"], Shown);

    let steps = MOST_STEPS.min(options.steps as usize);
    let (late, early) = ((format!("step {steps}"), steps, 0), ("step 10".to_owned(), 10, 0));
    let sizes = [("1 MB".to_owned(), 1, 1_000_000), ("1 KB".to_owned(), 1, 1000)];
    compare(options, table, "a fact", with_condition(), [late.clone(), early.clone()]);
    compare(options, table, "a fact", with_condition(), sizes);
    compare(options, table, "a bundle's history", with_history(), [late, early]);
}

fn with_condition() -> Value {
    let facts = json!({"order": {"from": "get_order", "match": {"result.id": "order_id"}}});
    let policy = json!({"require": {"that": "args.amount_usd <= order.total_usd"}});
    merged(workload::agent(AGENT), refunding(json!({"facts": facts, "policy": policy})))
}

fn with_history() -> Value {
    let looked_up = json!({"target": "get_order", "result": {"id": {"equals_arg": "order_id"}}});
    let rule =
        json!({"id": "seen", "when": {"history": [looked_up]}, "then": {"decision": "allow"}});
    merged(workload::agent(AGENT), json!({"bundle": json!({"rules": [rule]}).to_string()}))
}

/// The total comes after its lines, which take about `bytes`.
fn order(number: usize, bytes: usize) -> Value {
    let lines = Vec::from_iter((0..bytes / 32).map(|line| json!({"line": line, "sku": "A-1009"})));
    json!({"id": format!("o_{number}"), "lines": lines, "total_usd": 500})
}

fn look_up(number: usize, bytes: usize) -> String {
    let (input, output) = (json!({"id": format!("o_{number}")}), order(number, bytes));
    json!({"type": "tool_call", "tool_name": "get_order", "input": input, "output": output})
        .to_string()
}

fn under_load(options: &Options, requests: fn(&[String]) -> Requests, effect: Effect) -> Timing {
    let server = Server::start(options);
    server.agent(with_condition());
    let checked = server.run();
    checked.blocks(REFUND, refund(120)).has(json!({"policy_rule": "requires_prior"}));
    checked.step(look_up(991, 0)).ok();
    checked.blocks(REFUND, refund(900)).has(json!({"policy_rule": "require"}));
    let runs = workload::start_runs(&server, AGENT, LIVE_RUNS);
    let steps = runs.iter().map(|run| workload::step_item(run, &look_up(991, 0)));
    workload::send_batch(&mut server.connect(), steps.collect(), STORED);
    server.settle();
    let load =
        Load::new(server.endpoint(), &requests(&runs), CONNECTIONS).served_by(server.usage());
    effect.check(&server, || load.time(options.seconds()))
}

/// Each case is a name, how many orders its run has looked up, and the size of each.
fn compare(
    options: &Options,
    table: &mut Table,
    rule: &str,
    agent: Value,
    cases: [(String, usize, usize); 2],
) {
    let (server, mut random) = (Server::start(options), fastrand::Rng::with_seed(1));
    server.agent(agent);
    let runs = cases.each_ref().map(|&(_, orders, bytes)| {
        let run = server.run();
        workload::log_steps(&server, &run.id, orders, |number| look_up(number, bytes));
        run.blocks(REFUND, json!({"order_id": "o_none", "amount_usd": 1}));
        (run, orders)
    });
    server.settle();
    let (mut connection, mut times) = (server.connect(), [Vec::new(), Vec::new()]);
    for _ in 0..options.seconds() * u64::from(options.rounds) * SAMPLES_PER_SECOND_OF_TIMING {
        for ((run, orders), times) in runs.iter().zip(&mut times) {
            let items = (0..BATCH).map(|_| {
                let args = json!({"order_id": format!("o_{}", random.usize(..*orders)), "amount_usd": 120});
                workload::guard_item(&run.id, &json!({"tool_name": REFUND, "args": args}).to_string())
            });
            times.push(workload::send_batch(&mut connection, items.collect(), ALLOWED));
        }
    }
    let timings = Vec::from_iter(cases.iter().map(|case| &*case.0).zip(times.map(Timing::of)));
    table
        .timings(&format!("{rule}, a batch of {BATCH}"), &timings)
        .p50(&[&cases[1].0], AtMost(1.2));
}
