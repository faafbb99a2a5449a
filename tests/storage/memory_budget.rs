//! The real binary under a cap on its memory: what one project makes it keep neither ends the
//! process nor reaches another project.

use std::fmt::Display;

use crate::support::*;

const CAP: usize = 800 << 20;
/// Compiles to megabytes.
const NAME: &str = r"^\p{L}{1,64} \p{L}{1,64}$";

/// The server is not told of the cap, and finds it out.
fn capped() -> Launch {
    let script = format!(r#"ulimit -d {} && exec "$@""#, CAP >> 10);
    let serve = ["serve", "--data-dir", "data", "--listen", "127.0.0.1:0"];
    let args = [&["-c", &script, "sh", env!("CARGO_BIN_EXE_checkrein")], &serve[..]].concat();
    let launch = Launch::of("/bin/sh".into(), tempfile::tempdir().unwrap()).args(&args);
    launch.set("MIN_FREE_BYTES", "0").set("WORKERS", "2")
}

fn within(bytes: usize) -> Server {
    capped().set("MAX_MEMORY_BYTES", &bytes.to_string()).start()
}

fn metric(server: &Server, name: &str) -> usize {
    let (reply, name) = (server.get("/metrics"), format!("checkrein_{name} "));
    reply.text.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

fn charged(server: &Server, purpose: &str) -> usize {
    metric(server, &format!(r#"memory_charged_bytes{{use="{purpose}"}}"#))
}

#[track_caller]
fn is_refused(reply: Reply) {
    let message = reply.refused(503, "memory_full")["message"].string();
    assert!(message.contains("max_memory_bytes"), "{message}");
}

/// How many were accepted before the first refusal.
#[track_caller]
fn until_refused(most: usize, mut send: impl FnMut(usize) -> Reply) -> usize {
    let replies = (0..most).map(|number| (number, send(number)));
    let (accepted, reply) = { replies }.find(|(_, reply)| reply.status >= 300).expect("a refusal");
    is_refused(reply);
    accepted
}

#[track_caller]
fn another_project_works(server: &Server) {
    let run = server.new_project().run_of(supervised(json!({})));
    run.escalates(REFUND, refund(1)).approve().ok();
    run.spend(1, 0.0).ok();
}

/// Schemas that differ from one another, with the pattern that `pattern` gives for each.
fn tools<P: Display>(count: usize, key: &str, pattern: impl Fn(usize) -> P) -> Value {
    let tool = |number| {
        let name = json!({"type": "string", "pattern": pattern(number).to_string()});
        let schema = json!({"title": format!("{number}"), "properties": {"name": name}});
        json!({"name": format!("t{number}"), key: schema})
    };
    json!({"tools": Vec::from_iter((0..count).map(tool))})
}

fn distinct(number: usize) -> String {
    format!("{NAME}|^{number}$")
}

fn supply(server: &Server, run: &Run, tools: Value) -> Reply {
    server.put(&run.path("/tool-schemas"), tools)
}

#[track_caller]
fn checks_names(run: &Run, tool: &str) {
    run.allows(tool, json!({"name": "Ana Sá"}));
    run.blocks(tool, json!({"name": "Ana"}));
}

#[track_caller]
fn until_none_is_running(server: &Server) {
    eventually("every run to stop", || {
        server.get("/agent-runs?status=running").ok()["runs"].list().is_empty().then_some(())
    });
}

fn large(number: usize) -> String {
    format!(r#"{{"n":{number},"text":"{}"}}"#, "x".repeat(1 << 20))
}

#[test]
fn equal_patterns_are_compiled_once_and_a_start_compiles_none() {
    let server = capped().start();
    assert_eq!(metric(&server, "memory_limit_bytes"), 500 << 20);
    server.agent(tools(400, "args_schema", |_| NAME));
    let runs = [(); 6].map(|()| server.run());
    for run in &runs {
        supply(&server, run, tools(400, "schema", |_| NAME)).ok();
        checks_names(run, "t399");
    }
    assert!((1 << 20..16 << 20).contains(&charged(&server, "compiled")));

    server.kill();
    server.start_again();
    server.edit(json!({"idle_timeout_seconds": 1}));
    until_none_is_running(&server);
    assert_eq!(charged(&server, "compiled"), 0);
}

#[test]
fn schemas_that_cannot_fit_are_refused_by_every_route() {
    let server = within(128 << 20);
    let run = server.run_of(refunding(json!({})));
    let too_many = tools(400, "args_schema", distinct);
    is_refused(supply(&server, &run, tools(400, "schema", distinct)));
    is_refused(server.post("/agents", merged(json!({"name": "other"}), too_many.clone())));
    is_refused(server.patch("/agents/support", json!({"shadow_tools": too_many["tools"]})));
    is_refused(run.post("/replay", &too_many));
    let patterns = Vec::from_iter((0..15).map(|number| json!({"pattern": distinct(number)})));
    is_refused(
        server
            .post("/schemas", json!({"name": "n", "slug": "n", "definition": {"allOf": patterns}})),
    );

    // The validator keeps the path to each keyword.
    let below =
        Value::from_iter((0..5000).map(|number| (format!("p{number}"), json!({"type": "string"}))));
    let schema = json!({"properties": {"n".repeat(300_000): {"properties": below}}});
    is_refused(supply(&server, &run, json!({"tools": [{"name": "t", "schema": schema}]})));

    run.blocks(REFUND, "{}");
    assert!(charged(&server, "compiled") < 1 << 20);
    another_project_works(&server);
}

#[test]
fn what_is_compiled_makes_way_and_is_enforced_again() {
    let server = within(64 << 20);
    let limited = json!([{"id": "once", "when": {"target": "pay", "history": [{"target": "pay", "at_least": 2}]}, "then": {"decision": "deny"}}]);
    let bundle = json!({"default_action": "allow", "rules": limited}).to_string();
    let payer = server.run_of(json!({"bundle": bundle}));
    payer.allows("pay", "{}");
    let run_with = |number: usize| {
        let (name, own) = (format!("a{number}"), tools(1, "args_schema", |_| distinct(number)));
        server.agent(merged(json!({"name": name}), own));
        server.start(json!({"agent": name}))
    };
    let runs = Vec::from_iter((0..8).map(run_with));
    assert!(metric(&server, "memory_refusals_total") > 0);
    runs.iter().for_each(|run| checks_names(run, "t0"));
    payer.blocks("pay", "{}");
}

#[test]
fn a_tool_whose_schema_no_longer_fits_is_not_allowed() {
    let server = capped().file("config.toml", "").start();
    let run = server.run_of(tools(8, "args_schema", distinct));
    server.kill();
    std::fs::write(server.path("config.toml"), "max_memory_bytes = 67_108_864").unwrap();
    server.start_again();
    is_refused(run.try_guard("t0", json!({"name": "Ana"})));
    another_project_works(&server);
    run.halt();
}

#[test]
fn a_run_holds_only_so_many_unlogged_calls_and_open_approvals() {
    let server = within(256 << 20);
    let counted = json!({"id": "many", "when": {"history": [{"target": "send", "at_least": 1000}]}, "then": {"decision": "deny"}});
    let bundle = json!({"default_action": "allow", "rules": [counted]}).to_string();
    let asks = json!({"name": "ask", "args_schema": {}, "requires_approval": true});
    server.agent(json!({"bundle": bundle, "tools": [asks]}));
    let [sender, asker] = ["send", "ask"].map(|tool| {
        let run = server.run();
        assert_eq!(until_refused(20, |number| run.try_guard(tool, large(number))), 11);
        run
    });
    assert!(charged(&server, "runs") > 22 << 20);
    another_project_works(&server);

    server.crash();
    is_refused(sender.try_guard("send", large(11)));
    let input = large(7).replace(r#"{"n":7,"#, r#"{ "n": 7.0, "#);
    sender.step(format!(r#"{{"type":"tool_call","tool_name":"send","input":{input}}}"#)).ok();
    sender.allows("send", large(11));
    for run in [sender, asker] {
        run.halt().has(json!({"status": "halted"}));
    }
    eventually("the memory", || (charged(&server, "runs") == 0).then_some(()));
}

#[test]
fn a_replay_that_does_not_fit_is_refused() {
    let server = within(256 << 20);
    let run = server.run_of(json!({"tools": [{"name": "send", "args_schema": {}}]}));
    let send = |number| {
        run.step(format!(r#"{{"type":"tool_call","tool_name":"send","input":{}}}"#, large(number)))
    };
    (0..10).for_each(|number| _ = send(number).ok());
    assert!(run.post("/replay", "{}").status < 300);
    (10..80).for_each(|number| _ = send(number).ok());
    is_refused(run.post("/replay", "{}"));
    another_project_works(&server);
}

#[test]
fn a_halt_does_not_wait_for_a_guard_that_is_compiling() {
    let server = capped().start();
    let run = server.run_of(tools(12, "args_schema", distinct));
    server.crash();
    let guard = std::thread::scope(|scope| {
        let guarding = scope.spawn(|| run.try_guard("t0", json!({"name": "Ana Sá"})));
        eventually("compiling", || (charged(&server, "compiled") > 0).then_some(()));
        run.halt().has(json!({"status": "halted"}));
        guarding.join().unwrap()
    });
    guard.refused(503, "overloaded");
}

#[test]
fn a_run_too_large_for_a_lower_limit_allows_nothing_and_can_still_be_stopped() {
    let server = capped().file("config.toml", "").start();
    let asks = json!({"name": "ask", "args_schema": {}, "requires_approval": true});
    let run = server.run_of(json!({"tools": [asks]}));
    let approvals = Vec::from_iter((0..20).map(|number| run.escalates("ask", large(number))));
    approvals[18].approve().ok();
    server.kill();
    std::fs::write(server.path("config.toml"), "max_memory_bytes = 67_108_864").unwrap();
    server.start_again();

    is_refused(run.try_guard("other", "{}"));
    is_refused(approvals[18].claim());
    is_refused(run.get("/resume"));
    run.spend(1, 0.0).ok();
    approvals[19].deny().holds(r#""n":19"#);
    run.halt().has(json!({"status": "halted"}));
    approvals[17].get("").holds(r#""n":17"#);
}

#[test]
fn halts_and_timers_get_through_more_open_approvals_than_fit_in_memory() {
    let server = within(64 << 20);
    let asks = json!({"name": "ask", "args_schema": {}, "requires_approval": true});
    server.agent(json!({"tools": [asks]}));
    let parent = server.run();
    let child = |number| {
        let child = server.start(json!({"parent_run_id": parent.id}));
        eventually("room", || (child.try_guard("ask", large(number)).status == 200).then_some(()));
        assert!(charged(&server, "runs") <= 18 << 20);
        child
    };
    let children = Vec::from_iter((0..45).map(child));
    server.crash();
    // Each stays in memory for a moment, so together they fill the project's share.
    children[..20].iter().for_each(|child| _ = child.halt());
    parent.halt();
    until_none_is_running(&server);
}

#[test]
fn agents_are_refused_before_their_configs_could_stop_a_start() {
    let server = within(64 << 20);
    let config = |number| {
        let tool = json!({"name": "t", "args_schema": {"description": "x".repeat(500_000)}});
        json!({"name": format!("a{number}"), "tools": [tool]})
    };
    assert!(until_refused(40, |number| server.post("/agents", config(number))) > 3);
    server.crash();
    server.start(json!({"agent": "a1"})).allows("t", "{}");
    server.patch("/agents/a0", json!({"kill_switch": true})).ok();
    another_project_works(&server);
}

#[test]
fn many_keys_count_only_in_their_rules_period_and_a_new_period_allows_no_more() {
    let server = capped().start();
    let totals = |period: &str| {
        let total = |number| json!({"field": format!("f{number}"), "by": "to", "limit": 10, "period": period});
        let policy = json!({"max_total": Vec::from_iter((0..20).map(total))});
        json!({"tools": [{"name": "pay", "args_schema": {}, "policy": policy}]})
    };
    let pay = |to: usize| {
        let amounts = Value::from_iter((0..20).map(|number| (format!("f{number}"), json!(6))));
        merged(amounts, json!({"to": to}))
    };
    let run = server.run_of(totals("monthly"));
    for first in (0..2000).step_by(500) {
        let item = |to| json!({"run_id": run.id, "guard": {"tool_name": "pay", "args": pay(to)}});
        let items = Vec::from_iter((first..first + 500).map(item));
        assert!(
            !server.post("/agent-runs/batch", json!({"items": items})).raw(200).contains("block")
        );
    }
    // All three periods would take 10 MB.
    assert!((2 << 20..8 << 20).contains(&charged(&server, "counters")));
    server.crash();
    run.blocks("pay", pay(1999));
    run.allows("pay", pay(2000));
    server.edit(totals("daily"));
    run.blocks("pay", pay(2000));
}
