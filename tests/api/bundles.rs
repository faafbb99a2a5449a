//! A policy bundle on agent runs: as part of the config, beside tool policies, and in replay.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

/// A bundle that allows whatever these rules do not match. JSON is YAML too.
pub fn bundle(rules: Value) -> String {
    json!({"default_action": "allow", "rules": rules}).to_string()
}

fn limited(max_calls: u64, per_what: &str) -> String {
    let limit = json!({"max_calls": max_calls, "window": "1000h", "per_what": per_what});
    bundle(json!([{"id": "limited", "then": {"decision": "allow", "rate_limit": limit}}]))
}

fn denying(amount: u64) -> String {
    let when = json!({"arguments": {"amount_usd": {"equals": amount}}});
    bundle(json!([{"id": "never", "when": when, "then": {"decision": "deny"}}]))
}

fn refunds(run: &Run, amount: u64) {
    run.allows(REFUND, refund(amount));
    run.called(REFUND, refund(amount));
}

#[test]
fn a_bundle_is_shown_and_versioned_and_only_an_edit_of_it_removes_it() {
    let server = Server::new();
    let kept = json!({"bundle": denying(7)});
    let run = server.run_of(kept.clone());
    for config in [json!({"name": "support"}), json!({"name": "support", "bundle": null})] {
        server.post("/agents", config).ok().has(kept.clone());
        run.blocks(REFUND, refund(7)).has(json!({"rule": "never", "policy_rule": "never"}));
    }
    server.patch("/agents/support", json!({"bundle": "rulez: []"})).invalid("rulez");
    server.edit(json!({"bundle": ""})).lacks("bundle");
    run.allows(REFUND, refund(7));
    let versions = server.get("/agents/support/versions").ok();
    versions["versions"].each("config").each("bundle").is(json!([null, denying(7)]));
}

#[test]
fn edits_of_the_agent_take_no_tokens() {
    let server = Server::new();
    server.agent(json!({"bundle": limited(1, "execution")}));
    let done = AtomicBool::new(false);
    let decisions = together(2, |who| {
        let mut decisions = Vec::new();
        for edit in (100..2_000).take_while(|_| who == 0 && !done.load(Ordering::Relaxed)) {
            server.edit(json!({"description": edit.to_string(), "max_repeats": edit / 2}));
        }
        if who == 1 {
            decisions.extend((0..100).map(|_| server.run().guard("look", "{}")["decision"].take()));
            done.store(true, Ordering::Relaxed);
        }
        decisions
    });
    assert_eq!(decisions[1], vec![json!("allow"); 100]);
}

#[test]
fn a_call_that_a_total_blocks_takes_no_token_and_the_other_way_round() {
    let server = Server::new();
    let config = refunding(json!({"policy": refund_total(100, "monthly")}));
    let run = server.run_of(merged(config, json!({"bundle": limited(2, "execution")})));
    run.allows(REFUND, refund(10));
    run.blocks(REFUND, refund(500)).has(json!({"policy_rule": "max_total"}));
    server.crash();
    run.allows(REFUND, refund(10));
    run.blocks(REFUND, refund(80)).has(json!({"policy_reason": "rate_limit_exceeded"}));
    server.run().allows(REFUND, refund(80));
}

#[test]
fn a_bucket_refills_and_a_shortened_window_applies_at_once() {
    let server = Server::new();
    let run = server.run_of(json!({"bundle": limited(1, "agent")}));
    run.allows("look", "{}");
    server.crash();
    server.run().blocks("look", "{}")["retry_guidance"].mentions("Wait 3");
    server.edit(json!({"bundle": limited(1, "agent").replace("1000h", "50ms")}));
    eventually("a token", || (run.guard("look", "{}")["decision"] == "allow").then_some(()));
}

#[test]
fn a_result_is_read_whichever_way_it_came() {
    let server = Server::new();
    let paid = json!({"target": "get_order", "result": {"status": {"equals": "paid"}}});
    let when = json!({"target": REFUND, "history": [paid]});
    let rules = json!([{"id": "paid", "when": when, "then": {"decision": "deny"}}]);
    server.agent(json!({"bundle": bundle(rules)}));
    let text = r#"{"status": "paid"}"#;
    for output in [
        json!({"status": "paid"}),
        json!(text),
        json!({"content": [{"type": "text", "text": text}], "isError": false}),
        json!({"content": [], "structuredContent": {"status": "paid"}}),
    ] {
        let run = server.run();
        run.allows(REFUND, refund(1));
        run.step(json!({"type": "tool_call", "tool_name": "get_order", "output": output})).ok();
        run.blocks(REFUND, refund(1));
    }
}

#[test]
fn an_edit_or_a_claim_cannot_skip_a_tier_of_approvers() {
    let server = Server::new();
    let tier = |id, over: u64, approvers: Value| {
        let history = json!([{"target": REFUND, "sum": "amount_usd", "at_least": over}]);
        let then =
            json!({"decision": "require_approval", "approval_config": {"approvers": approvers}});
        json!({"id": id, "when": {"history": history}, "then": then})
    };
    let tiers = json!([tier("large", 2000, json!(["cfo"])), tier("medium", 200, json!([]))]);
    server.agent(json!({"bundle": bundle(tiers)}));

    let approval = server.run().escalates(REFUND, refund(250));
    let raised = |by: &str| json!({"args": refund(9000), "decided_by": by});
    let edited = approval.post("/approve", raised("ana")).ok();
    edited.has(json!({"status": "pending", "requirements": [{"rule": "large"}]}));
    approval.by(&server.new_key(json!({"name": "cfo", "role": "approver"}))).approve().ok();
    approval.claim().ok().is(json!({"validated_args": refund(9000)}));

    let run = server.run();
    let halves = [(); 2].map(|()| run.escalates(REFUND, refund(1500)));
    halves.iter().for_each(|approval| drop(approval.approve().ok()));
    halves[0].claim().ok();
    halves[1].claim().refused(409, "no_longer_allowed").has(json!({"policy_rule": "large"}));
}

#[test]
fn replay_judges_the_bundle_in_force_and_tries_a_new_one() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    refunds(&run, 40);
    run.blocks(REFUND, refund(900));
    server.edit(json!({"bundle": denying(900)}));
    let uncapped = json!([{"name": REFUND, "policy": {"max_value": null}}]);
    let unchanged = json!({"unchanged": 2, "changes": []});
    run.replay(uncapped.clone()).has(unchanged.clone());
    server.replay_all("support", json!({"tools": uncapped})).has(unchanged);

    let report = server.replay_all("support", json!({"tools": uncapped, "bundle": denying(40)}));
    report.has(json!({"against": "rules", "newly_blocked": 1, "newly_allowed": 1}));
    let saved = run.post("/replay", json!({"bundle": denying(40)})).created();
    saved["report"].has(json!({"against": "record", "newly_blocked": 1, "unchanged": 1}));
    server.post("/agents/support/replay", json!({"bundle": "rulez: []"})).invalid("rulez");
}

#[test]
fn a_new_limit_in_a_bundle_counts_only_the_calls_that_it_would_have_let_through() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    [60, 70, 30, 20].into_iter().for_each(|amount| refunds(&run, amount));
    let over = json!({"history": [{"sum": "amount_usd", "at_least": 101}]});
    let summed = bundle(json!([{"id": "over", "when": over, "then": {"decision": "deny"}}]));
    for (bundle, blocked) in [(summed, [1, 3]), (limited(2, "agent"), [2, 3])] {
        let report = server.replay_all("support", json!({"bundle": bundle}));
        report["changes"].each("step_index").is(json!(blocked));
    }
}

#[test]
fn a_replay_of_an_edit_lists_what_that_edit_changes() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    run.blocks(REFUND, refund(900));
    run.step(json!({"type": "tool_call", "tool_name": REFUND})).ok();
    server.edit(refunding(json!({"policy": refund_cap(1000)})));
    let lowered = json!([{"name": REFUND, "policy": refund_cap(800)}]);
    server.replay_all("support", json!({"tools": lowered})).has(json!({
        "newly_blocked": 1, "changes": [{"before": "allow", "after": "block"}],
        "skipped": 1, "not_judged": [{"reason": "no_args", "count": 1}],
    }));
    let same_as_recorded = json!({"against": "record", "changes": []});
    run.replay(lowered.clone()).has(same_as_recorded.clone());
    server
        .replay_all("support", json!({"tools": lowered, "against": "record"}))
        .has(same_as_recorded);
    server.replay_all("support", json!({})).has(json!({"against": "record", "newly_allowed": 1}));
}

#[test]
fn a_bundle_binds_an_unregistered_tool_however_its_name_is_dressed() {
    let server = Server::new();
    let spent = json!({"target": "refund", "sum": "amount_usd", "at_least": 100});
    let rules = json!([
        {"id": "spent", "when": {"target": "refund", "history": [spent]}, "then": {"decision": "deny"}},
        {"id": "any", "when": {"target": "*refund*"}, "then": {"decision": "allow"}},
        {"id": "wide", "when": {"target": "ｒ*"}, "then": {"decision": "allow"}},
    ]);
    server.agent(json!({"tools": [], "bundle": json!({"rules": rules}).to_string()}));
    for name in
        ["refund\u{2062}", "ｒefund", "functions.refund", "refund<|channel|>x", "mcp__a__refund"]
    {
        let run = server.run();
        run.allows(name, refund(60));
        run.blocks(name, refund(60)).has(json!({"rule": "spent"}));
        run.blocks("refund", refund(60));
    }
}

#[test]
fn a_rule_that_can_never_fire_is_refused_or_warned_of() {
    let server = Server::new();
    server.agent(json!({}));
    let listing = |rule: &str, field, value| {
        refunding(json!({"policy": {rule: {"field": field, "values": [value]}}}))
    };
    let named = |name| json!({"tools": [{"name": name, "args_schema": {}}]});
    let deny = |id, when| json!({"id": id, "when": when, "then": {"decision": "deny"}});
    let denies = |when| json!({"bundle": bundle(json!([deny("a", when)]))});
    let by_role = json!({"arguments": {"context.role": {"equals": "guest"}}});
    for (config, warning) in [
        (listing("allowed_values", "context.role", "boss"), "the model writes"),
        (listing("blocked_values", "orderId", "o_1"), "did you mean `order_id`?"),
        (listing("blocked_values", "args.order_id", "o_1"), "did you mean `order_id`?"),
        (listing("blocked_values", "amount_usd", "500"), "does not let"),
        (listing("blocked_values", "/order_id", "o_1"), "did you mean `order_id`?"),
        (named("*"), "no pattern"),
        (named("Write|Edit"), "no pattern"),
        (denies(json!({"target": "pay "})), "did you mean `pay`?"),
        (denies(json!({"target": "pay|refund"})), "list each name"),
        (denies(json!({"arguments": {"items.0.sku": {"equals": "a"}}})), "never enters a list"),
        (named("pay "), "did you mean `pay`?"),
        (denies(by_role), "the model writes"),
        (json!({"bundle": bundle(json!([deny("a", json!({})), deny("b", json!({}))]))}), "never"),
    ] {
        server.edit(config)["warnings"][0].mentions(warning);
    }
    server.edit(listing("blocked_values", "order_id", "o_1")).lacks("warnings");
    for blank in ["\n", " \t\r\n", "---\n# to do\n"] {
        server.patch("/agents/support", json!({"bundle": blank})).invalid("blank");
        server.post("/v0/policies/support", json!({"bundle": blank})).expect(400);
    }
}
