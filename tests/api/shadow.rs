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
