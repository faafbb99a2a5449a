//! `max_total` and `max_repeats`.

use crate::support::*;

fn totalled(limit: u64, period: &str) -> Value {
    refunding(json!({"policy": refund_total(limit, period)}))
}

/// The total has room for just this much more, which it then takes.
#[track_caller]
fn has_room_for(run: &Run, amount: u64) {
    run.blocks(REFUND, refund(amount + 1)).has(json!({"policy_rule": "max_total"}));
    assert_ne!(run.guard(REFUND, refund(amount))["decision"], "block");
}

#[test]
fn small_refunds_cannot_add_up_past_a_total_through_runs_edits_and_crashes() {
    let server = Server::new();
    let first = server.run_of(totalled(1000, "monthly"));
    first.allows(REFUND, refund(499));
    server.run().allows("mcp__billing__issue_refund", refund(499));
    server.crash();
    let verdict = server.run().blocks(REFUND, refund(499));
    verdict["policy_reason"].mentions("1497").mentions("1000");
    server.edit(totalled(1010, "monthly"));
    has_room_for(&first, 12);
    first.allows(REFUND, refund(0));
}

#[test]
fn a_total_for_the_run_is_exact_and_is_each_runs_own() {
    let server = Server::new();
    let run = server.run_of(totalled(1, "run"));
    for amount in [0.1, 0.2, 0.7] {
        run.allows(REFUND, refund(amount));
    }
    server.crash();
    run.blocks(REFUND, refund(1e-12));
    has_room_for(&server.run(), 1);
}

#[test]
fn a_total_counts_from_when_its_rule_was_added() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    run.allows(REFUND, refund(90));
    run.called(REFUND, refund(90));
    server.edit(totalled(100, "run"));
    has_room_for(&run, 100);
}

#[test]
fn each_value_of_by_has_its_own_total_and_an_unreadable_call_violates_it() {
    let server = Server::new();
    let rule = json!({"field": "items.*.usd", "limit": 10, "period": "monthly", "by": "to"});
    let pay = json!({"name": "pay", "args_schema": {}, "policy": {"max_total": rule}});
    let run = server.run_of(json!({"tools": [pay]}));
    let paying = |to: Value, usd: Value| json!({"to": to, "items": [{"usd": 4}, {"usd": usd}]});
    run.allows("pay", paying(json!(42), json!(3)));
    run.allows("pay", paying(json!(43), json!(6)));
    for args in [
        paying(json!("42"), json!(0)),
        paying(json!(42.0), json!(0)),
        paying(json!([42]), json!(0)),
        paying(json!(null), json!(0)),
        paying(json!(44), json!(-1)),
        paying(json!(44), json!("1")),
        paying(json!(44), json!(1e300)),
        json!({"to": 44, "items": []}),
        json!({"items": [{"usd": 1}]}),
    ] {
        run.blocks("pay", args).has(json!({"policy_rule": "max_total"}));
    }
    run.allows("pay", paying(json!(44), json!(6)));
}

#[test]
fn a_call_takes_from_all_its_counters_or_from_none() {
    let server = Server::new();
    let totals =
        [refund_total(10, "run"), refund_total(15, "monthly")].map(|p| p["max_total"].clone());
    let policy = merged(rate_limit(3), json!({"max_total": totals}));
    let (run, other) = (server.run_of(refunding(json!({"policy": policy}))), server.run());
    has_room_for(&run, 10);
    other.blocks(REFUND, refund(6));
    other.allows(REFUND, refund(4));
    has_room_for(&other, 1);
    other.blocks(REFUND, refund(0)).has(json!({"policy_rule": "rate_limit"}));
}

#[test]
fn an_escalation_holds_its_amount_until_it_is_denied_or_its_run_halts() {
    for period in ["run", "monthly"] {
        let server = Server::new();
        let policy = refund_total(100, period);
        let run = server.run_of(refunding(json!({"policy": policy, "requires_approval": true})));
        let approval = run.escalates(REFUND, refund(70));
        has_room_for(&run, 30);
        approval.deny().ok();
        approval.deny().ok();
        server.crash();
        has_room_for(&run, 70);
        run.halt();
        has_room_for(&server.run(), 100);
    }
}

#[test]
fn an_edit_is_charged_at_its_new_amount_and_must_fit() {
    for period in ["run", "monthly"] {
        let server = Server::new();
        let policy = refund_total(100, period);
        let run = server.run_of(refunding(json!({"policy": policy, "requires_approval": true})));
        let [down, up] = [50, 30].map(|amount| run.escalates(REFUND, refund(amount)));
        up.post("/approve", json!({"args": refund(51)})).invalid("101");
        for _ in 0..2 {
            down.post("/approve", json!({"args": refund(10)})).ok();
            up.post("/approve", json!({"args": refund(80)})).ok();
        }
        up.claim().ok();
        run.blocks(REFUND, refund(11));
        server.crash();
        has_room_for(&run, 10);
    }
}

#[test]
fn a_call_that_is_sent_again_under_its_key_is_counted_once() {
    let server = Server::new();
    let policy = merged(refund_total(100, "monthly"), json!({"max_repeats": 1}));
    let run = server.run_of(refunding(json!({"policy": policy})));
    run.idempotent("once").allows(REFUND, refund(60));
    server.crash();
    run.idempotent("once").allows(REFUND, refund(60));
    has_room_for(&run, 40);
}

#[test]
fn the_fourth_equal_search_is_blocked_however_it_is_spelt() {
    let server = Server::new();
    let search = json!({"name": "search_kb", "args_schema": {}, "policy": {"max_repeats": 3}});
    let run = server.run_of(json!({"tools": [search]}));
    for args in [r#"{"query":"a","n":1}"#, r#"{"n":1,"query":"a"}"#, r#"{"n":1.0,"query":"a"}"#] {
        run.allows("search_kb", args);
        run.allows("think", "{}");
    }
    server.crash();
    let verdict = run.blocks("mcp__kb__search_kb", json!(r#"{"query": "a", "n": 1}"#));
    verdict.has(json!({"policy_rule": "max_repeats"}))["retry_guidance"].mentions("something else");
    run.allows("search_kb", json!({"query": "b", "n": 1}));
    run.allows("think", "{}");
    server.run().allows("search_kb", json!({"query": "a", "n": 1}));
}

#[test]
fn an_agents_max_repeats_binds_every_name_that_has_none_and_counts_denied_calls() {
    let server = Server::new();
    let poll = json!({"name": "poll", "args_schema": {}, "policy": {"max_repeats": 2}});
    let tools = json!([poll, refund_tool(json!({"requires_approval": true}))]);
    let run = server.run_of(json!({"max_repeats": 1, "tools": tools}));
    for tool in ["poll", "poll", "unregistered", "another"] {
        run.allows(tool, "{}");
    }
    run.escalates(REFUND, refund(5)).deny().ok();
    for (tool, args) in [("poll", json!({})), ("unregistered", json!({})), (REFUND, refund(5))] {
        run.blocks(tool, args).has(json!({"policy_rule": "max_repeats"}));
    }
}

#[test]
fn with_no_such_rule_endless_blocked_calls_end_at_max_steps() {
    let server = Server::new();
    let run = server.run_of(merged(refunding(json!({})), json!({"max_steps": 3})));
    let halts = [0; 3].map(|_| run.blocks(REFUND, "{}")["halt"].take());
    assert_eq!(halts, [false, false, true]);
}
