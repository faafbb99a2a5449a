//! Trying a change of tools on live traffic.

use crate::support::*;

fn shadowed(enforced: Value, in_shadow: Value) -> Value {
    let shadow_tools = json!([{"name": REFUND, "policy": in_shadow}]);
    merged(refunding(json!({"policy": enforced})), json!({"shadow_tools": shadow_tools}))
}

#[test]
fn a_difference_is_shown_and_stored_but_uses_no_step_and_asks_no_one() {
    let server = Server::new();
    let asks =
        json!({"max_value": {"field": "amount_usd", "limit": 100, "on_violation": "escalate"}});
    let run = server.run_of(merged(shadowed(refund_cap(500), asks), json!({"max_steps": 2})));
    run.allows(REFUND, refund(100)).lacks("shadow_decision");
    for _ in 0..3 {
        let verdict = run.allows(REFUND, refund(101));
        verdict.has(json!({"shadow_decision": "escalate", "budget_remaining": {"steps": 2}}));
    }
    run.blocks(REFUND, refund(501)).has(json!({"shadow_decision": "escalate", "step_index": 3}));
    server.crash();
    let trace = run.trace();
    trace.has(json!({"status": "running", "step_count": 1}));
    trace["steps"][0].has(json!({
        "type": "shadow_decision", "input": refund(101),
        "output": {"decision": "allow", "shadow_decision": "escalate", "policy_rule": "max_value"},
    }));
    assert_eq!(trace["steps"].list().len(), 5);
    server.get("/agent-approvals").ok().has(json!({"approvals": []}));
    run.replay(json!([])).has(json!({"tool_calls_evaluated": 1, "unchanged": 1}));
}

#[test]
fn a_lenient_shadow_lets_nothing_through_and_uses_up_no_enforced_limit() {
    let server = Server::new();
    let run =
        server.run_of(shadowed(merged(refund_cap(5), rate_limit(2)), json!({"max_value": null})));
    run.blocks(REFUND, refund(6)).has(json!({"shadow_decision": "allow"}));
    run.allows(REFUND, refund(5)).lacks("shadow_decision");
    run.allows(REFUND, refund(5)).has(json!({"shadow_decision": "block"}));
    server.edit(json!({"kill_switch": true}));
    run.blocks(REFUND, refund(5)).lacks("shadow_decision");
}

#[test]
fn a_shadow_keeps_its_own_totals_and_prerequisites() {
    let server = Server::new();
    let run = server.run_of(shadowed(json!({}), refund_total(10, "monthly")));
    run.allows(REFUND, refund(6)).lacks("shadow_decision");
    server.crash();
    server.run().allows(REFUND, refund(6)).has(json!({"shadow_decision": "block"}));
    run.allows(REFUND, refund(4)).lacks("shadow_decision");

    server.edit(shadowed(json!({}), json!({"requires_prior": {"tool": REFUND}})));
    run.allows(REFUND, refund(1)).has(json!({"shadow_decision": "block"}));
    run.allows(REFUND, refund(1)).has(json!({"shadow_decision": "block"}));
    run.called(REFUND, refund(1));
    run.allows(REFUND, refund(1)).lacks("shadow_decision");
}

#[test]
fn a_shadow_is_checked_when_saved_reads_back_and_can_be_removed() {
    let server = Server::new();
    let config = shadowed(json!({}), refund_cap(1));
    let run = server.run_of(config.clone());
    let shown = server.get("/agents/support").ok();
    shown["shadow_tools"].is(config["shadow_tools"].clone());
    server.post("/agents", &shown).ok().has(json!({"version": 1}));
    let patch = |tool: Value| server.patch("/agents/support", json!({"shadow_tools": [tool]}));
    patch(json!({"name": "new"})).invalid("shadow_tools[0].args_schema");
    patch(json!({"name": REFUND, "policy": {"requires_prior": {"tool": "x"}}})).invalid("\"x\"");
    server.edit(json!({"shadow_tools": null}));
    run.allows(REFUND, refund(2)).lacks("shadow_decision");
}

#[test]
fn a_promoted_shadow_is_enforced_and_ends() {
    let server = Server::new();
    let run = server.run_of(shadowed(merged(refund_cap(500), rate_limit(9)), refund_cap(100)));
    let bundle = "rules: [{id: quiet, when: {target: shout}, then: {decision: deny}}]\ndefault_action: allow";
    server.edit(json!({"shadow_bundle": bundle}));
    let promote = |body: Value| server.post("/agents/support/promote", body);
    promote(json!({"if_version": 1})).refused(409, "conflict");
    run.allows(REFUND, refund(101));

    let promoted = promote(json!({"if_version": 2})).ok();
    promoted
        .has(json!({"version": 3, "bundle": bundle, "shadow_tools": null, "shadow_bundle": null}));
    promoted["tools"][0]["policy"].has(merged(refund_cap(100), rate_limit(9)));
    run.blocks(REFUND, refund(101)).lacks("shadow_decision");
    run.blocks("shout", json!({}));
    promote(json!({})).ok().has(json!({"version": 3}));
}

#[test]
fn a_removed_tool_takes_its_shadow_with_it() {
    let server = Server::new();
    let tool = |name: &str| json!({"name": name, "args_schema": {}});
    let asks = |name: &str| json!({"name": name, "requires_approval": true});
    let shadow_tools = [asks("a"), asks("b"), tool("new")];
    server.agent(json!({"tools": [tool("a"), tool("b")], "shadow_tools": shadow_tools}));
    server.edit(json!({"tools": [tool("b")]}));
    let shown = server.get("/agents/support").ok();
    shown["shadow_tools"].is(json!([asks("b"), tool("new")]));
    server.post("/agents", &shown).ok().has(json!({"version": 2}));
}

#[test]
fn any_version_is_restored_but_for_the_kill_switch_and_the_secret() {
    let server = Server::new();
    server.agent(merged(shadowed(refund_cap(500), refund_cap(100)), json!({"max_usd": 0.1})));
    let first = server.get("/agents/support").ok();
    server.edit(json!({
        "name": "renamed", "tools": [], "max_usd": null, "max_steps": 3, "kill_switch": true,
        "bundle": "rules: []", "webhook_secret": "a secret",
    }));
    let restore =
        |body: Value| server.post(&format!("/agents/{}/restore", first["id"].string()), body);
    restore(json!({"version": 1, "if_version": 1})).refused(409, "conflict");
    restore(json!({"version": 3})).refused(404, "not_found");

    let restored = restore(json!({"version": 1, "if_version": 2})).ok();
    restored.has(json!({"version": 3, "kill_switch": true, "has_webhook_secret": true}));
    for field in ["name", "tools", "shadow_tools", "max_usd", "max_steps", "bundle"] {
        restored[field].is(first[field].clone());
    }
    server.delete("/agents/support").ok();
    restore(json!({"version": 2, "if_version": 0})).ok();
    server.get("/agents/renamed").ok().has(json!({"max_steps": 3, "tools": []}));
}
