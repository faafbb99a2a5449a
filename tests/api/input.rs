//! What a request may look like, and the limits on it.

use crate::support::*;

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// A step that is `depth` deep, counting its own braces.
fn step_of_depth(depth: usize) -> String {
    format!(r#"{{"type":"llm_turn","output":{}}}"#, nested(depth - 1))
}

fn step_of_size(bytes: usize) -> String {
    let step = |output: &str| format!(r#"{{"type":"llm_turn","output":"{output}"}}"#);
    step(&"x".repeat(bytes - step("").len()))
}

fn agent_with_tools(count: usize) -> Value {
    let tools = (0..count).map(|n| json!({"name": format!("tool{n}"), "args_schema": {}}));
    json!({"name": "many", "tools": tools.collect::<Value>()})
}

fn agent_with_schema_of(bytes: usize) -> Value {
    let schema = json!({"title": "x".repeat(bytes - r#"{"title":""}"#.len())});
    json!({"name": "wordy", "tools": [{"name": "tool", "args_schema": schema}]})
}

/// Each limit admits its exact value and refuses one more, which changes nothing.
fn check_limits(server: &Server, [body, depth, tools, schema, items]: [usize; 5]) {
    let run = server.run_of(json!({}));
    let batch = |count| {
        let item = json!({"run_id": run.id, "step": {"type": "llm_turn"}});
        server.post("/agent-runs/batch", json!({"items": vec![item; count]}))
    };
    run.step(step_of_size(body + 1)).refused(413, "body_too_large");
    run.step(step_of_depth(depth + 1)).invalid(&depth.to_string());
    server.post("/agents", agent_with_tools(tools + 1)).invalid("tools");
    server.post("/agents", agent_with_schema_of(schema + 1)).expect(400)["message"]
        .mentions("schema");
    batch(items + 1).invalid("items");
    run.trace().has(json!({"steps": []}));
    server.get("/agents").ok()["agents"].each("name").is(json!(["support"]));

    run.step(step_of_size(body)).ok();
    run.step(step_of_depth(depth)).ok();
    server.post("/agents", agent_with_tools(tools)).created();
    server.post("/agents", agent_with_schema_of(schema)).created();
    batch(items).ok();
}

#[test]
fn the_default_limits_hold_to_the_byte() {
    check_limits(&Server::new(), [10 << 20, 128, 1000, 1 << 20, 1000]);
}

#[test]
fn each_limit_can_be_configured() {
    let config = "max_body_bytes = 2000\nmax_json_depth = 9\nmax_tools_per_agent = 3\n\
        max_schema_bytes = 100\nmax_batch_items = 2";
    check_limits(&Launch::default().file("config.toml", config).start(), [2000, 9, 3, 100, 2]);
}

#[test]
fn bottomless_nesting_is_refused_wherever_it_hides() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"args_schema": {}})));
    let deep = format!(r#"{{"a":{}}}"#, nested(200_000));
    run.try_guard(REFUND, &deep).expect(400);
    run.blocks(REFUND, json!(deep));
    run.save(format!(r#"{{"state":{deep}}}"#)).expect(400);
    run.step(json!({"type": "llm_turn", "output": "[".repeat(1000)})).ok();
    run.called(REFUND, json!(deep));
    run.replay(json!([]));
}

#[test]
fn bad_json_is_refused_on_every_route_that_reads_a_body() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approve = format!("/approvals/{}/approve", run.escalates(REFUND, refund(1)).id);
    let before = run.resume();
    let own = ["/steps", "/guard-tool", "/end", "/replay", &approve].map(|rest| run.path(rest));
    let others = ["/agents", "/agent-runs", "/agent-runs/batch", "/keys", "/projects"];
    for path in own.iter().map(String::as_str).chain(others) {
        for body in ["{", r#"{"type":"llm_turn"} x"#, "{'a':1}", "[]", "7", "\u{0}", r#"{"a":NaN}"#]
        {
            server.post(path, body).refused(400, "validation_error");
        }
    }
    assert_eq!(run.resume(), before);
}

#[test]
fn a_list_refuses_what_it_cannot_filter_by_and_guesses_only_at_near_names() {
    let server = Server::new();
    for list in ["/agents", "/schemas", "/schemas/any/versions", "/keys"] {
        server.get(&format!("{list}?limit=1")).invalid("`limit`; this request takes none");
    }
    server.get("/agent-approvals?limt=1").invalid("`limt`; did you mean `limit`?");
    let all = "`zz`; the known ones are `q`, `status`, `agent_id`, `page`, `limit`";
    server.get("/agent-approvals?zz=1").invalid(all);
}

#[test]
fn a_misspelt_field_is_refused_with_the_nearest_known_one() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approval = run.escalates(REFUND, refund(400));
    let agent = |fields| server.post("/agents", merged(json!({"name": "new"}), fields));
    let policy = |policy| agent(refunding(json!({"policy": policy})));
    let start = server.post("/agent-runs", json!({"agent": "support", "maxUsd": 1}));
    for (reply, wrong, right) in [
        (agent(json!({"maxUsd": 1})), "maxUsd", "max_usd"),
        (server.patch("/agents/support", json!({"killswitch": true})), "killswitch", "kill_switch"),
        (
            agent(refunding(json!({"requiresApproval": true}))),
            "requiresApproval",
            "requires_approval",
        ),
        (policy(json!({"max_val": {}})), "max_val", "max_value"),
        (policy(json!({"max_value": {"field": "n", "limit": 1, "limt": 1}})), "limt", "limit"),
        (start, "maxUsd", "max_usd"),
        (run.step(json!({"type": "llm_turn", "cost": 1})), "cost", "cost_usd"),
        (run.post("/guard-tool", json!({"tool_name": REFUND, "arg": {}})), "arg", "args"),
        (approval.post("/approve", json!({"arg": refund(4)})), "arg", "args"),
    ] {
        reply.invalid(&format!("{wrong}`"));
        reply.invalid(right);
    }
    server.get("/agents").ok()["agents"].has(json!([{"version": 1}]));
    server.get("/agent-runs").ok()["runs"].has(json!([{"id": run.id}]));
    run.trace().has(json!({"step_count": 1}));
    approval.read().has(json!({"status": "pending"}));
}

#[test]
fn a_field_given_twice_is_refused() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    run.step(r#"{"type":"llm_turn","cost_usd":9,"cost_usd":0}"#).invalid("cost_usd");
    run.post("/guard-tool", r#"{"tool_name":"issue_refund","tool_name":"think"}"#)
        .invalid("tool_name");
}

#[test]
fn a_missing_or_mistyped_field_is_named() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    run.step("{}").invalid("type");
    run.step(json!({"type": "thought"})).invalid("llm_turn");
    run.step(json!({"type": "tool_call", "tool_name": 5})).invalid("tool_name");
    run.step(json!({"type": "llm_turn", "latency_ms": -1})).invalid("latency_ms");
    server.post("/agent-runs", "").invalid("agent");
    server.post("/keys", json!({"name": "ci", "role": "root"})).invalid("role");
    server.post("/projects", "{}").invalid("name");
}

#[test]
fn null_means_absent() {
    let server = Server::new();
    let tool =
        json!({"requires_approval": null, "on_violation": null, "policy": {"max_value": null}});
    server.agent(merged(refunding(tool), json!({"max_usd": null, "kill_switch": null})));
    let run = server.start(json!({"goal": null, "max_steps": null}));
    run.started["budget"].is(json!({"max_steps": null, "max_tokens": null, "max_usd": null}));
    run.allows(REFUND, refund(1));
    run.step(json!({"type": "llm_turn", "tokens": null, "approval_id": null})).ok();
    run.step(json!({"type": null})).invalid("type");
}

#[test]
fn a_step_from_a_trace_can_be_posted_back() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    run.spend(3, 0.5).ok();
    run.blocks(REFUND, "{}");
    let copy = server.run();
    for step in run.trace()["steps"].list() {
        copy.step(step).ok();
    }
    copy.trace().has(json!({"step_count": 2, "tokens": 3, "usd": 0.5}));
}

#[test]
fn the_content_type_is_not_checked() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    for kind in
        ["application/json; charset=utf-8", "application/x-www-form-urlencoded", "text/plain"]
    {
        run.by(&server.with_header("Content-Type", kind)).spend(1, 0.0).ok();
    }
}
