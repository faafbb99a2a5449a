//! Conditions over the results of earlier calls, in one run and across families and sessions.

use crate::bundles::bundle;
use crate::support::*;

pub fn logs(run: &Run, tool: &str, input: Value, output: Value) {
    run.step(json!({"type": "tool_call", "tool_name": tool, "input": input, "output": output}))
        .ok();
}

fn order(run: &Run, id: &str, total: f64) {
    logs(run, "get_order", json!({}), json!({"id": id, "total_usd": total}));
}

fn within_total(tool: Value) -> Value {
    let order = json!({"from": ["get_order", "update_order"], "match": {"result.id": "order_id"}});
    let rule = json!({
        "id": "within-total", "that": "args.amount_usd <= order.total_usd",
        "reason": "A refund may not exceed the order's total.",
    });
    refunding(merged(json!({"facts": {"order": order}, "policy": {"require": rule}}), tool))
}

/// Nothing may be sent once a page has been fetched within `scope`.
fn after_the_web(scope: &str) -> Value {
    let facts = json!({"page": {"from": "fetch_url", "optional": true, "scope": scope}});
    let policy = json!({"require": {"id": "not-after-the-web", "that": "page == null"}});
    json!({"policies": [{"tools": ["send_*"], "facts": facts, "policy": policy}]})
}

#[test]
fn a_condition_reads_the_newest_matching_result_also_after_a_restart() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    order(&run, "o_991", 100.0);
    server.edit(within_total(json!({})));
    order(&run, "o_other", 9000.0);
    run.allows(REFUND, refund(100));
    let refusal = run.blocks(REFUND, refund(100.01));
    refusal.has(json!({"policy_rule": "within-total"})).lacks("compared");
    refusal["retry_guidance"].mentions("may not exceed the order's total");
    run.trace()["steps"][2]["compared"].each("value").is(json!(["100.01", "100.0"]));

    let updated = json!({"id": "o_991", "total_usd": 40}).to_string();
    logs(&run, "mcp__shop__update_order", json!({}), json!(updated));
    server.crash();
    run.blocks(REFUND, refund(41));
    run.allows(REFUND, refund(40));
}

#[test]
fn a_missing_fact_blocks_and_a_missing_field_is_told() {
    let server = Server::new();
    let run = server.run_of(within_total(json!({"on_violation": "escalate"})));
    let failed = json!({"tool_name": "get_order", "output": {"id": "o_991"}, "error": "gone"});
    run.step(merged(failed, json!({"type": "tool_call"}))).ok();
    let refusal = run.blocks(REFUND, refund(1));
    refusal.has(json!({"policy_rule": "requires_prior"}))["retry_guidance"].mentions("get_order");
    assert!(!refusal["policy_reason"].string().contains("to match it by"));
    logs(&run, "get_order", json!({}), json!({"order_id": "o_991"}));
    run.blocks(REFUND, refund(1))["policy_reason"].mentions(r#"a result had no "id" to match"#);
    logs(&run, "get_order", json!({}), json!({"id": "o_991"}));
    run.escalates(REFUND, refund(1)).read()["reason"].mentions("order.total_usd is missing");
}

#[test]
fn a_fact_may_name_the_rule_that_blocks_a_call_without_it() {
    let server = Server::new();
    let fact = json!({"from": "get_order", "id": "look-first", "reason": "Read the order first."});
    let shown = server.agent(refunding(json!({"facts": {"order": fact}})));
    shown["tools"][0]["facts"]["order"].has(json!({"id": "look-first"}));
    server.crash();
    let run = server.run();
    let refusal = json!({"policy_rule": "look-first", "policy_reason": "Read the order first."});
    run.blocks(REFUND, refund(1)).has(refusal);
    order(&run, "o_991", 1.0);
    run.allows(REFUND, refund(1));
    let idle = json!({"facts": {"order": merged(fact, json!({"optional": true}))}});
    server.patch("/agents/support", refunding(idle)).invalid("takes no `id`");
}

#[test]
fn a_call_that_is_logged_with_no_output_does_not_leave_an_optional_fact_null() {
    let server = Server::new();
    let run = server.run_of(after_the_web("run"));
    run.called("fetch_url", json!({}));
    run.blocks("send_email", "{}")["policy_reason"].mentions("logged with no result");
}

#[test]
fn an_edit_and_a_claim_must_meet_the_conditions_that_block() {
    let server = Server::new();
    let run = server.run_of(within_total(json!({"requires_approval": true})));
    order(&run, "o_991", 100.0);
    let approval = run.escalates(REFUND, refund(90));
    approval
        .post("/approve", json!({"args": refund(101)}))
        .expect(400)
        .has(json!({"rule": "within-total"}));
    approval.approve().ok();
    order(&run, "o_991", 50.0);
    approval.claim().refused(409, "no_longer_allowed");
}

#[test]
fn a_condition_reads_the_context_the_run_and_the_time_at_a_claim_too() {
    let server = Server::new();
    let that = "context.role == 'manager' && run.subject == 'c_1' && run.tokens < 10 \
        && now > timestamp('2020-01-01')";
    server.agent(refunding(
        json!({"requires_approval": true, "policy": {"require": {"that": that}}}),
    ));
    let run = server.start(json!({"subject": "c_1"}));
    run.blocks(REFUND, refund(1)).has(json!({"policy_rule": "require"}));
    let call = json!({"tool_name": REFUND, "args": refund(1), "context": {"role": "manager"}});
    let approval = run.approval(&run.post("/guard-tool", &call).ok()["approval_id"]);
    approval.approve().ok();
    approval.claim().ok();
    run.spend(10, 0.0).ok();
    run.post("/guard-tool", call).ok().has(json!({"decision": "block"}));
}

#[test]
fn a_bad_expression_is_refused_with_its_column() {
    let server = Server::new();
    for (that, culprit) in
        [("args.a <", "column"), ("1 < ordr.total", "column 5"), ("run.user == 1", "`user`")]
    {
        let config = refunding(json!({"policy": {"require": {"that": that}}}));
        server.post("/agents", merged(config, json!({"name": "a"}))).invalid(culprit);
        let rules = json!([{"id": "a", "when": {"expr": that}, "then": {"decision": "deny"}}]);
        server.post("/agents", json!({"name": "a", "bundle": bundle(rules)})).invalid(culprit);
    }
    let config = refunding(json!({"policy": {"require": {"that": "args.amountUsd < 5"}}}));
    server.agent(config)["warnings"][0].mentions("did you mean `amount_usd`?");
}

#[test]
fn a_costly_condition_blocks_and_a_long_one_does_not() {
    let server = Server::new();
    let that = "args.all.all(a, args.all.all(b, a + b >= 0))";
    let tool = json!({"name": "pairs", "args_schema": {}, "policy": {"require": {"that": that}}});
    let run = server.run_of(json!({"tools": [tool]}));
    run.allows("pairs", json!({"all": vec![1; 150]}));
    run.blocks("pairs", json!({"all": vec![1; 5_000]}))["policy_reason"].mentions("work");
}

#[test]
fn an_optional_fact_is_in_doubt_until_its_call_has_a_result() {
    let server = Server::new();
    let run = server.run_of(after_the_web("run"));
    run.allows("send_email", "{}");
    run.allows("fetch_url", "{}");
    server.crash();
    run.blocks("send_email", "{}")["policy_reason"].mentions("no result yet");
    run.step(json!({"type": "tool_call", "tool_name": "fetch_url", "input": {}, "error": 500}))
        .ok();
    run.blocks("mcp__mail__send_email", "{}")["policy_reason"].mentions("has failed");
    server.run().allows("send_email", "{}");
}

#[test]
fn an_older_result_does_not_stand_in_for_a_call_in_flight_or_one_that_failed() {
    let server = Server::new();
    let facts = json!({"order": {"from": "get_order", "optional": true}});
    let policy = json!({"require": {"that": "order == null || order.total_usd < 10"}});
    let run =
        server.run_of(json!({"policies": [{"tools": ["t"], "facts": facts, "policy": policy}]}));
    order(&run, "a", 1.0);
    run.allows("t", "{}");
    run.allows("get_order", "{}");
    run.blocks("t", "{}")["policy_reason"].mentions("no result yet");
    run.step(json!({"type": "tool_call", "tool_name": "get_order", "input": {}, "error": 500}))
        .ok();
    run.blocks("t", "{}")["policy_reason"].mentions("has failed");
    order(&run, "b", 2.0);
    run.allows("t", "{}");
}

#[test]
fn a_value_that_cannot_be_matched_or_was_never_seen_earns_no_allow() {
    let server = Server::new();
    let facts = json!({"flag": {"from": "flag", "match": {"args.id": "id"}, "optional": true}});
    let policy = json!({"require": {"that": "flag == null"}, "seen_in": {"field": "to"}});
    let run =
        server.run_of(json!({"policies": [{"tools": ["t"], "facts": facts, "policy": policy}]}));
    logs(&run, "flag", json!({"id": 42}), json!({"email": "a@x.co"}));
    run.allows("t", json!({"id": 7, "to": {"email": "a@x.co"}}));
    run.blocks("t", json!({"id": 7, "to": {"b@x.co": "a@x.co"}})).has(json!({"rule": "seen_in"}));
    for id in [json!(null), json!([42]), json!({"id": 42})] {
        run.blocks("t", json!({"id": id}))["policy_reason"].mentions("not one string or number");
    }
}

#[test]
fn a_shadow_knows_of_a_call_in_flight() {
    let server = Server::new();
    let run = server.run_of(json!({"shadow_policies": after_the_web("run")["policies"]}));
    run.allows("fetch_url", "{}");
    run.guard("send_email", "{}").has(json!({"decision": "allow", "shadow_decision": "block"}));
}

#[test]
fn all_gives_every_result_oldest_first() {
    let server = Server::new();
    let facts = json!({"orders": {"from": "get_order", "all": true}});
    let that = "orders.map(o, o.id) == args.ids && sum(orders.map(o, o.total_usd)) <= 0.3";
    let tool = json!({"name": "t", "args_schema": {}, "facts": facts, "policy": {"require": {"that": that}}});
    let run = server.run_of(json!({"tools": [tool]}));
    run.allows("t", json!({"ids": []}));
    order(&run, "a", 0.1);
    order(&run, "b", 0.2);
    run.allows("t", json!({"ids": ["a", "b"]}));
    run.blocks("t", json!({"ids": ["b", "a"]}));
}

#[test]
fn a_fact_spans_a_family_whichever_agent_made_the_call() {
    let server = Server::new();
    let root = server.run_of(after_the_web("family"));
    server.agent(json!({"name": "reader"}));
    let child = |agent| server.start(json!({"agent": agent, "parent_run_id": root.id}));
    let (reader, sibling) = (child("reader"), child("support"));
    root.allows("send_email", "{}");
    reader.allows("fetch_url", "{}");
    root.blocks("send_email", "{}")["policy_reason"].mentions("no result yet");
    server.crash();
    sibling.blocks("send_email", "{}")["policy_reason"].mentions("no result yet");
    logs(&reader, "fetch_url", json!({}), json!("<html>"));
    sibling.blocks("send_email", "{}")["policy_reason"].mentions("page == null");
    server.run().allows("send_email", "{}");
    server
        .replay_all("support", json!({"against": "record"}))
        .has(json!({"unchanged": 3, "changes": []}));
}

#[test]
fn a_fact_spans_a_session_until_its_run_is_erased() {
    let server = Server::new();
    server.agent(after_the_web("session"));
    let start = |session| server.start(json!({"session": session}));
    let (first, second) = (start("chat"), start("chat"));
    second.allows("send_email", "{}");
    let child = server.start(json!({"parent_run_id": first.id}));
    logs(&child, "fetch_url", json!({}), json!({}));
    second.blocks("send_email", "{}");
    start("other").allows("send_email", "{}");
    let elsewhere = server.new_project();
    elsewhere.agent(after_the_web("session"));
    elsewhere.start(json!({"session": "chat"})).allows("send_email", "{}");
    server.crash();
    start("chat").blocks("send_email", "{}");
    second.replay(json!([])).has(json!({"unchanged": 1, "changes": []}));
    assert_eq!(server.get("/agent-runs?session=chat").ok()["runs"].list().len(), 4);

    child.end("completed");
    server.delete(&child.path("")).ok();
    second.allows("send_email", "{}");
    let stray = json!({"agent": "support", "parent_run_id": first.id, "session": "other"});
    server.post("/agent-runs", stray).invalid("session");
}

#[test]
fn a_bundles_limit_on_a_session_is_exact_when_its_runs_race() {
    let server = Server::new();
    let over = json!({"history": [{"sum": "amount_usd", "at_least": 101, "scope": "session"}]});
    server.agent(json!({"bundle": bundle(json!([{"id": "over", "when": over, "then": {"decision": "deny"}}]))}));
    let runs = [(); 8].map(|()| server.start(json!({"session": "chat"})));
    let allowed = together(runs.len(), |n| {
        (0..4).filter(|_| runs[n].guard(REFUND, refund(10))["decision"] == "allow").count()
    });
    assert_eq!(allowed.iter().sum::<usize>(), 10);
}

#[test]
fn a_bundles_expression_reads_its_facts_and_doubt_earns_no_allow() {
    let server = Server::new();
    let bundle = "facts:
  order: {from: get_order, match: {result.id: order_id}}
rules:
  - id: small
    when: {target: issue_refund, expr: args.amount_usd <= order.total_usd}
    then: {decision: allow}
  - {id: large, then: {decision: require_approval}}";
    let run = server.run_of(json!({"bundle": bundle}));
    run.blocks(REFUND, refund(1)).has(json!({"policy_rule": "requires_prior"}));
    order(&run, "o_991", 100.0);
    run.allows(REFUND, refund(100));
    run.escalates(REFUND, refund(101));
    run.escalates(REFUND, refund("1"));
}

#[test]
fn new_conditions_can_be_replayed_and_shadowed() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    order(&run, "o_991", 100.0);
    run.called(REFUND, refund(90));
    order(&run, "o_991", 10.0);
    run.called(REFUND, refund(90));
    let changes = server.replay_all("support", within_total(json!({})))["changes"].take();
    changes.has(json!([{"step_index": 3, "after": "block", "rule": "within-total"}]));

    let deny =
        bundle(json!([{"id": "no", "when": {"target": "wipe"}, "then": {"decision": "deny"}}]));
    server.edit(json!({
        "shadow_tools": within_total(json!({}))["tools"],
        "shadow_policies": after_the_web("run")["policies"],
        "shadow_bundle": deny,
    }));
    run.allows(REFUND, refund(10)).lacks("shadow_decision");
    logs(&run, "fetch_url", json!({}), json!({}));
    for (tool, args) in [(REFUND, refund(11)), ("send_email", json!({})), ("wipe", json!({}))] {
        run.allows(tool, args).has(json!({"shadow_decision": "block"}));
    }
}

#[test]
fn what_is_shown_of_an_agent_can_be_sent_back_unchanged() {
    let server = Server::new();
    let policy = json!({
        "seen_in": {"field": "to", "tools": "get_user", "user": true},
        "blocked_content": {"kinds": ["secret"]},
        "rate_limit": {"max": 1, "period": "daily", "per": "subject"},
    });
    let mut config = merged(within_total(json!({})), after_the_web("session"));
    config["shadow_policies"] = json!([{"tools": ["*"], "policy": policy}]);
    let shown = server.agent(config);
    server.put("/agents/support", &shown).ok().has(json!({"version": 1}));
}
