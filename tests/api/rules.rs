//! Lists of rules, prerequisites, patterns, and the schemas that a run brings.

use crate::support::*;

const LOOKUP: &str = "get_order";

fn after_lookup(rule: Value) -> Value {
    let refund = refund_tool(json!({"policy": {"requires_prior": rule}}));
    json!({"tools": [refund, {"name": LOOKUP, "args_schema": {}}]})
}

fn same_order() -> Value {
    after_lookup(json!({"tool": LOOKUP, "same": ["order_id"]}))
}

#[test]
fn each_rule_in_a_list_must_hold_and_a_block_beats_an_escalation() {
    let server = Server::new();
    let policy = json!({
        "max_value": [
            {"field": "amount_usd", "limit": 100, "on_violation": "escalate"},
            {"field": "amount_usd", "limit": 500},
        ],
        "allowed_values": [
            {"field": "order_id", "values": ["o_991", "o_1", "o_2"]},
            {"field": "order_id", "values": ["o_991", "o_1", "o_3"]},
        ],
        "blocked_values": {"field": "order_id", "values": ["o_1", "o_2"], "on_violation": "escalate"},
    });
    let run = server.run_of(refunding(json!({"policy": policy})));
    server.get("/agents/support").ok()["tools"][0]["policy"].is(policy);
    run.allows(REFUND, refund(100));
    for (order, amount, decision, rule) in [
        ("o_991", 101, "escalate", "max_value"),
        ("o_991", 501, "block", "max_value"),
        ("o_1", 1, "escalate", "blocked_values"),
        ("o_1", 101, "escalate", "max_value"),
        ("o_2", 101, "block", "allowed_values"),
        ("o_3", 1, "block", "allowed_values"),
        ("o_3", 501, "block", "max_value"),
    ] {
        let verdict =
            run.decides(decision, REFUND, json!({"order_id": order, "amount_usd": amount}));
        verdict.has(json!({"policy_rule": rule}));
    }
}

#[test]
fn an_edit_and_a_claim_are_held_to_the_rules_that_block_and_no_others() {
    let server = Server::new();
    let tiers = |most| {
        let blocks = json!({"field": "amount_usd", "limit": most, "on_violation": "block"});
        let policy = json!({"max_value": [{"field": "amount_usd", "limit": 100}, blocks]});
        refunding(json!({"on_violation": "escalate", "policy": policy}))
    };
    let approval = server.run_of(tiers(500)).escalates(REFUND, refund(200));
    approval.post("/approve", json!({"args": refund(501)})).invalid("limit of 500");
    approval.post("/approve", json!({"args": refund(400)})).ok();
    server.edit(tiers(300));
    approval.claim().refused(409, "no_longer_allowed");
    server.edit(tiers(400));
    approval.claim().ok().is(json!({"validated_args": refund(400)}));
}

#[test]
fn a_rule_with_a_bad_shape_is_refused_with_the_cause() {
    let server = Server::new();
    let total = |fields| merged(refund_total(5, "run")["max_total"].take(), fields);
    for (policy, cause) in [
        (json!({"max_total": total(json!({"period": "weekly"}))}), "max_total.period"),
        (json!({"max_total": total(json!({"period": null}))}), "max_total.period"),
        (json!({"max_total": total(json!({"limit": -1}))}), "max_total.limit"),
        (json!({"max_total": total(json!({"by": "a..b"}))}), "max_total.by"),
        (json!({"max_total": [total(json!({})), total(json!({"feild": 1}))]}), "`field`"),
        (json!({"max_total": [total(json!({})), 5]}), "max_total[1]"),
        (json!({"max_total": vec![total(json!({})); 101]}), "100"),
        (json!({"max_total": total(json!({"on_violation": "warn"}))}), "on_violation"),
        (json!({"max_repeats": 0}), "max_repeats"),
        (json!({"max_repeats": {"max": 2}}), "max_repeats"),
        (json!({"requires_prior": {"tool": "get_ordr"}}), "\"get_ordr\" is not one of"),
        (json!({"requires_prior": {"tool": REFUND, "same": "order_id"}}), "requires_prior.same"),
        (json!({"blocked_patterns": {"field": "a", "patterns": []}}), "patterns is empty"),
        (json!({"blocked_patterns": {"field": "a", "patterns": ["a", "(?=b)"]}}), "patterns[1]"),
    ] {
        let agent = merged(json!({"name": "support"}), refunding(json!({"policy": policy})));
        server.post("/agents", agent).invalid(cause);
    }
    server.get("/agents").ok().has(json!({"agents": []}));
}

#[test]
fn a_prerequisite_is_met_only_by_a_logged_success_with_equal_values_in_the_same_run() {
    let server = Server::new();
    let (run, other) = (server.run_of(same_order()), server.run());
    let order = json!({"order_id": "o_991"});
    other.called(LOOKUP, order.clone());
    run.allows(LOOKUP, &order);
    run.called(LOOKUP, json!({"order_id": "o_992"}));
    run.called("get_customer", order.clone());
    let step = json!({"type": "tool_call", "tool_name": LOOKUP, "input": order});
    run.step(merged(step.clone(), json!({"error": "timed out"}))).ok();
    run.step(merged(step.clone(), json!({"type": "llm_turn"}))).ok();
    run.step(merged(step, json!({"input": null}))).ok();
    let verdict = run.blocks(REFUND, refund(5));
    verdict.has(json!({"policy_rule": "requires_prior"}))["retry_guidance"].mentions(LOOKUP);

    run.called("mcp__shop__get_order", json!(order.to_string()));
    run.allows(REFUND, refund(5));
    server.crash();
    run.allows(REFUND, refund(5));
    run.blocks(REFUND, json!({"order_id": "o_993", "amount_usd": 5}));
}

#[test]
fn a_blocked_or_escalated_attempt_is_no_prerequisite() {
    let server = Server::new();
    let mut config = after_lookup(json!({"tool": LOOKUP}));
    config["tools"][1] =
        json!({"name": LOOKUP, "args_schema": {"required": ["id"]}, "requires_approval": true});
    let run = server.run_of(config);
    run.blocks(LOOKUP, "{}");
    run.escalates(LOOKUP, json!({"id": 1})).approve().ok();
    run.blocks(REFUND, refund(5));
    run.called(LOOKUP, json!({"id": 1}));
    run.allows(REFUND, refund(5));
}

#[test]
fn a_new_prerequisite_sees_earlier_steps_and_binds_an_approvers_edit() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    run.called(LOOKUP, json!({"order_id": "o_991"}));
    let mut config = same_order();
    config["tools"][0]["requires_approval"] = json!(true);
    server.edit(config);
    let approval = run.escalates(REFUND, refund(5));
    let elsewhere = json!({"args": {"order_id": "o_1", "amount_usd": 5}});
    approval.post("/approve", elsewhere).invalid(LOOKUP);
    approval.post("/approve", json!({"args": refund(4)})).ok();
}

#[test]
fn a_blocked_pattern_is_found_anywhere_in_the_field_and_is_not_shown_to_the_model() {
    let server = Server::new();
    let rule = json!({"field": "command", "patterns": [r"\bgit\s+push\b", "(?i)^drop "]});
    let shell = json!({"name": "shell", "args_schema": {}, "policy": {"blocked_patterns": rule}});
    let run = server.run_of(json!({"tools": [shell]}));
    run.allows("shell", json!({"command": "git pushed; echo drop it"}));
    run.allows("shell", "{}");
    for command in [json!("ls && git  push"), json!("DROP x"), json!(["ls", {"then": "git push"}])]
    {
        let verdict = run.blocks("shell", json!({"command": command}));
        verdict.has(json!({"policy_rule": "blocked_patterns"}));
        assert!(!verdict["retry_guidance"].string().contains("s+push"));
    }
    run.blocks("shell", r#"{"command": "git\u0020push"}"#);
}

#[test]
fn a_runs_own_schemas_only_add_checks_and_survive_a_crash() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    let worker = server.as_role("agent");
    let supply = |tools: Value| worker.put(&run.path("/tool-schemas"), json!({"tools": tools}));
    let supplied = supply(json!([
        {"name": REFUND, "schema": {"properties": {"amount_usd": {"minimum": 10}}}},
        {"name": "read", "schema": {"required": ["path"]}},
        {"name": "odd", "schema": {"required": 1}},
    ]));
    supplied.ok().has(json!({"tools": 3, "rejected": [{"name": "odd"}]}));
    for _ in 0..2 {
        run.allows(REFUND, refund(10));
        run.blocks(REFUND, refund(9))["validation_errors"].has(json!([{"keyword": "minimum"}]));
        run.blocks(REFUND, refund(501));
        run.blocks(REFUND, json!({"amount_usd": 10}));
        let verdict = run.allows("read", json!({"path": "a"}));
        verdict.has(json!({"validated": true, "tool_registered": false}));
        run.blocks("read", "{}");
        run.blocks("odd", "{}");
        server.crash();
    }
    server.run().allows("read", "{}");
    run.replay(json!([])).has(json!({"changes": [], "skipped": 6}));

    server.edit(json!({"unknown_tools": "block"}));
    run.blocks("read", json!({"path": "a"})).has(json!({"policy_rule": "unknown_tools"}));
    supply(json!([])).ok();
    run.allows(REFUND, refund(9));
}
