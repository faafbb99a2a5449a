//! `seen_in`, `blocked_content`, limits for each subject, and policies for many tools.

use crate::facts::logs;
use crate::support::*;

/// From pieces, so that no scanner takes the file for a leak.
fn card() -> String {
    ["4111"].into_iter().chain(["1111"; 3]).collect::<Vec<_>>().join(" ")
}

fn for_all(policy: Value) -> Value {
    json!({"policies": [{"tools": ["*"], "policy": policy}]})
}

#[test]
fn a_value_must_come_from_a_result_the_goal_or_a_trusted_message() {
    let server = Server::new();
    let seen =
        |user| for_all(json!({"seen_in": {"field": "to", "tools": ["get_user"], "user": user}}));
    server.agent(merged(seen(false), json!({"max_steps": 50})));
    let run = server.start(json!({"goal": "Write to ana@shop.example, about #W17."}));
    logs(&run, "get_user", json!({}), json!({"ids": [42], "cards": {"card_1": {}}}));
    logs(&run, "fetch_url", json!({}), json!({"contact": "eve@evil.example"}));
    let said = run.step(json!({"type": "user_message", "input": "Also (bo@shop.example)!"})).ok();
    said.has(json!({"budget_remaining": {"steps": 48}}));
    for to in [json!("ana@shop.example"), json!("#W17"), json!(["42", "card_1"]), json!(null)] {
        run.allows("send", json!({"to": to}));
    }
    for to in [
        json!("eve@evil.example"),
        json!([42, 43]),
        json!("shop.example"),
        json!("bo@shop.example"),
    ] {
        run.blocks("send", json!({"to": to})).has(json!({"policy_rule": "seen_in"}));
    }
    server.edit(seen(true));
    run.allows("send", json!({"to": "bo@shop.example"}));
}

#[test]
fn blocked_content_is_never_repeated_or_stored_whatever_else_is_wrong() {
    let server = Server::new();
    let policy = json!({"allowed_values": {"field": "order_id", "values": ["o_991"]}});
    let content = for_all(json!({"blocked_content": {"kinds": ["card_number", "secret"]}}));
    let run = server.run_of(merged(refunding(json!({"policy": policy})), content));
    let text = format!("my card is {}", card());
    for (tool, args) in [
        ("post", json!({"body": [{"text": text}]})),
        ("post", json!(text)),
        (REFUND, json!({"order_id": text, "amount_usd": 1})),
        (REFUND, json!({"amount_usd": text})),
        ("issueRefund", json!({"note": text})),
    ] {
        let refusal = run.blocks(tool, args);
        refusal.has(json!({"policy_rule": "blocked_content"}));
        assert!(!refusal.to_string().contains("4111"), "{refusal}");
    }
    let quoted = json!({"tool_name": "post", "args": {"body": text}, "context": {"said": text}});
    run.post("/guard-tool", quoted).ok().has(json!({"decision": "block"}));
    run.allows("post", json!({"body": "order 4111 1111 1111 1112"}));
    assert!(!run.trace().to_string().contains(&card()) && !server.has_on_disk(&card()));
    run.replay(json!([])).has(json!({"not_judged": [{"reason": "masked", "count": 6}]}));
}

#[test]
fn blocked_content_in_another_field_passes_and_an_approval_runs_without_it() {
    let server = Server::new();
    let rule = json!({"kinds": ["card_number"], "field": "note", "on_violation": "escalate"});
    let run = server.run_of(for_all(json!({"blocked_content": rule})));
    run.allows("pay", json!({"card": card()}));
    let approval = run.escalates("pay", json!({"note": card()}));
    approval.approve().ok();
    assert!(!approval.claim().ok().to_string().contains("4111") && !server.has_on_disk(&card()));
}

#[test]
fn each_subject_has_limits_of_its_own() {
    let server = Server::new();
    server.agent(refunding(json!({"policy": {
        "max_total": {"field": "amount_usd", "limit": 100, "period": "monthly", "per": "subject"},
        "rate_limit": {"max": 2, "period": "monthly", "per": "subject"},
    }})));
    let run = |subject| server.start(json!({"subject": subject}));
    run("ana").allows(REFUND, refund(60));
    server.crash();
    run("ana").blocks(REFUND, refund(60)).has(json!({"policy_rule": "max_total"}));
    run("ana").allows(REFUND, refund(1));
    run("ana").blocks(REFUND, refund(1)).has(json!({"policy_rule": "rate_limit"}));
    run("bo").allows(REFUND, refund(100));
    server.run().blocks(REFUND, refund(1))["policy_reason"].mentions("subject");
}

#[test]
fn a_policy_binds_its_tools_under_any_spelling_with_one_counter() {
    let server = Server::new();
    let total = json!({"tools": ["issue_*", "credit"], "policy": refund_total(100, "run")});
    let run = server.run_of(merged(refunding(json!({})), json!({"policies": [total]})));
    run.allows(REFUND, refund(60));
    for tool in [REFUND, "credit", "mcp__bank__credit", "Credit\u{200B}", "issue_voucher"] {
        run.blocks(tool, refund(41)).has(json!({"policy_rule": "max_total"}));
    }
    run.allows("look", "{}");
    run.allows("credit", refund(40));
}

#[test]
fn a_policys_facts_are_visible_to_the_rules_of_its_tools_alone() {
    let server = Server::new();
    let shared =
        |glob| json!({"policies": [{"tools": [glob], "facts": {"user": {"from": "get_user"}}}]});
    let tool = refunding(json!({"policy": {"require": {"that": "user.tier == 'gold'"}}}));
    let run = server.run_of(merged(tool, shared("issue_*")));
    logs(&run, "get_user", json!({}), json!({"tier": "gold"}));
    run.allows(REFUND, refund(1));
    server.patch("/agents/support", shared("other")).invalid("user");
}
