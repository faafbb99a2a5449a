//! Judging a recorded run against changed tools.

use crate::support::*;

const COUNTS: [&str; 6] = [
    "unchanged",
    "newly_blocked",
    "newly_allowed",
    "escalation_changes",
    "validation_now_failing",
    "skipped",
];

/// Checks the counts given, and that all the others are zero.
#[track_caller]
fn check_counts(report: &Value, given: Value) {
    report.has(merged(COUNTS.into_iter().map(|count| (count, 0)).collect(), given));
}

fn changed(fields: Value) -> Value {
    json!([merged(json!({"name": REFUND}), fields)])
}

/// Under a cap of 500: a turn, refunds of 50 and 300 that ran, and one of 900 that was blocked.
fn recorded(server: &Server) -> Run {
    let blocked = json!({"blocked_values": {"field": "order_id", "values": ["o_0"]}});
    let run = server.run_of(refunding(json!({"policy": merged(refund_cap(500), blocked)})));
    run.spend(1, 0.0).ok();
    for amount in [50, 300] {
        run.allows(REFUND, refund(amount));
        run.called(REFUND, refund(amount));
    }
    run.blocks(REFUND, refund(900));
    run
}

#[test]
fn each_call_falls_under_the_first_count_that_fits() {
    let server = Server::new();
    let run = recorded(&server);
    let strict = json!({"properties": {"amount_usd": {"maximum": 100}}});
    for (fields, counts) in [
        (json!({}), json!({"unchanged": 3})),
        (json!({"policy": refund_cap(100)}), json!({"unchanged": 2, "newly_blocked": 1})),
        (json!({"policy": refund_cap(1000)}), json!({"unchanged": 2, "newly_allowed": 1})),
        (json!({"on_violation": "escalate"}), json!({"unchanged": 2, "escalation_changes": 1})),
        (json!({"requires_approval": true}), json!({"unchanged": 1, "escalation_changes": 2})),
        (json!({"args_schema": strict}), json!({"unchanged": 1, "validation_now_failing": 2})),
    ] {
        let report = run.replay(changed(fields));
        check_counts(report.has(json!({"total_steps": 4, "tool_calls_evaluated": 3})), counts);
    }
    run.replay(changed(json!({"policy": refund_cap(100)})))["changes"].is(json!([{
        "step_index": 2, "tool_name": REFUND, "before": "allow", "after": "block",
        "rule": "max_value",
        "reason": "\"amount_usd\" (300) exceeds the limit of 100",
    }]));
}

#[test]
fn a_policy_merges_key_by_key_and_null_removes_a_rule() {
    let server = Server::new();
    let run = recorded(&server);
    run.blocks(REFUND, json!({"order_id": "o_0", "amount_usd": 1}));
    for (rule, freed) in [("max_value", 3), ("blocked_values", 4)] {
        let report = run.replay(changed(json!({"policy": {rule: null}})));
        report["changes"].has(json!([{"step_index": freed, "before": "block", "after": "allow"}]));
    }
}

#[test]
fn a_replay_is_saved_and_touches_nothing_else() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let run = recorded(&server);
    server.edit(json!({"approval_webhook_url": receiver.url()}));
    let watched = [&run.path(""), "/agents", "/agent-approvals", "/webhook-deliveries"];
    let before = watched.map(|path| server.get(path).ok());

    let first = run.post("/replay", "").created();
    let escalating = json!({"tools": changed(json!({"requires_approval": true}))});
    let second = run.post("/replay", escalating).created();
    second.has(json!({"run_id": run.id, "agent_id": run.started["agent_id"]}))["created_at"].time();
    server.crash();

    assert_eq!(server.get(&format!("/agent-replays/{}", second["id"].string())).ok(), second);
    run.get("/replays").ok()["replays"].is(json!([second, first]));
    server.run().get("/replays").ok()["replays"].is(json!([]));
    assert_eq!(watched.map(|path| server.get(path).ok()), before);
    run.allows(REFUND, refund(300));
}

#[test]
fn a_replay_can_use_another_agents_tools() {
    let server = Server::new();
    let run = recorded(&server);
    let strict = merged(refunding(json!({"policy": refund_cap(10)})), json!({"name": "strict"}));
    let agent = json!({"agent_id": server.agent(strict)["id"]});
    let replay = run.post("/replay", &agent).created();
    check_counts(&replay.has(agent)["report"], json!({"unchanged": 1, "newly_blocked": 2}));
}

#[test]
fn a_new_tool_needs_a_schema_and_a_bad_change_saves_nothing() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    run.called("think", json!({}));
    let replay = |tools| run.post("/replay", json!({"tools": tools}));
    replay(json!([{"name": "think", "requires_approval": true}])).invalid("args_schema");
    replay(changed(json!({"policy": {"max_vale": null}}))).invalid("max_value");
    replay(changed(json!({"args_schema": {"type": "text"}}))).refused(400, "invalid_schema");
    run.get("/replays").ok()["replays"].is(json!([]));

    let report = run.replay(json!([{"name": "think", "args_schema": {"required": ["thought"]}}]));
    check_counts(&report, json!({"validation_now_failing": 1}));
}

#[test]
fn a_call_is_judged_with_its_recorded_context() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    let sure = |confidence| json!({"confidence": confidence});
    run.post("/guard-tool", json!({"tool_name": REFUND, "args": refund(1), "context": sure(0.6)}))
        .ok();
    run.called(REFUND, refund(1));
    run.step(
        json!({"type": "tool_call", "tool_name": REFUND, "input": refund(2), "context": sure(0.9)}),
    )
    .ok();
    run.called(REFUND, refund(3));
    server.crash();

    let report = run.replay(changed(json!({"policy": {"confidence_min": 0.8}})));
    check_counts(&report, json!({"newly_blocked": 1, "unchanged": 1, "skipped": 1}));
    report["changes"].has(json!([{"step_index": 0}]));
}

#[test]
fn calls_that_cannot_be_judged_again_are_skipped() {
    let server = Server::new();
    let tool = json!({"requires_approval": true, "policy": merged(refund_cap(500), rate_limit(1))});
    let run = server.run_of(refunding(tool));
    let approval = run.escalates(REFUND, refund(40));
    approval.approve().ok();
    approval.claim().ok();
    run.called(REFUND, refund(40));
    assert_eq!(run.blocks(REFUND, refund(41))["policy_rule"], "rate_limit");
    run.step(json!({"type": "tool_call", "tool_name": REFUND})).ok();
    run.step(json!({"type": "approval_gate", "tool_name": REFUND, "input": refund(999)})).ok();
    server.edit(json!({"kill_switch": true}));
    run.blocks(REFUND, refund(42));

    let report = run.replay(json!([]));
    report.has(json!({"total_steps": 6, "tool_calls_evaluated": 1, "changes": []}));
    check_counts(&report, json!({"unchanged": 1, "skipped": 4}));
    let report = run.replay(changed(json!({"requires_approval": false})));
    report["changes"].has(json!([{"step_index": 0, "before": "escalate", "after": "allow"}]));
}

#[test]
fn an_unchanged_config_changes_nothing_however_odd_the_calls() {
    let server = Server::new();
    let tools = refunding(json!({"policy": {"confidence_min": 0.5}}));
    let agent = json!({"unknown_tools": "escalate", "max_steps": 7});
    let run = server.run_of(merged(tools, agent));
    run.blocks(REFUND, refund(1));
    run.blocks(REFUND, json!("{broken"));
    run.blocks(REFUND, json!(json!(refund(1).to_string()).to_string()));
    run.blocks(REFUND, r#"{"amount_usd":1,"amount_usd":2}"#);
    run.blocks("issueRefund", refund(1));
    run.escalates("think", "{}");
    run.blocks("think", "{}").has(json!({"halt": true}));
    check_counts(&run.replay(json!([])), json!({"unchanged": 7}));
}
