//! Budgets that an agent's runs share.

use chrono::{Datelike, Timelike, Utc};

use crate::support::*;

fn halted(reason: &str, scope: &str) -> Value {
    json!({"halt": true, "halt_reason": reason, "halt_scope": scope})
}

#[test]
fn the_step_that_reaches_a_budget_halts_its_run_and_the_others_halt_at_their_next_call() {
    let server = Server::new();
    let spender = server.run_of(supervised(monthly_usd(1.0)));
    let [guarding, stepping, reserving, resuming, claiming] = [0; 5].map(|_| server.run());
    let approval = claiming.escalates(REFUND, refund(1));
    approval.approve().ok();
    guarding.spend(0, 0.7).ok().lacks("halt_scope");
    spender.spend(0, 0.3).ok().has(halted("budget_usd", "agent"));
    server.crash();

    let verdict = guarding.blocks("think", "{}");
    verdict.has(halted("budget_usd", "agent")).has(json!({"policy_rule": "run_halted"}));
    stepping.spend(0, 0.0).ok().has(halted("budget_usd", "agent"));
    reserving.try_reserve(0.0).refused(409, "run_stopped").has(halted("budget_usd", "agent"));
    resuming.resume().has(json!({"status": "halted", "halt_scope": "agent"}));
    approval.claim().refused(409, "run_stopped");
    server.get("/agent-runs?status=halted").ok()["pagination"].has(json!({"total": 6}));
    server.post("/agent-runs", json!({"agent": "support"})).refused(402, "budget_exhausted");

    server.edit(monthly_usd(2.0));
    server.run().spend(0, 0.9).ok().has(json!({"halt": false}));
    guarding.top_up(json!({})).has(json!({"status": "running"}));
}

#[test]
fn a_crash_loop_gets_no_new_budget_from_a_new_run_or_a_new_registration() {
    let server = Server::new();
    let config = json!({"name": "support", "max_usd": 0.4, "budgets": [{"period": "monthly", "max_usd": 1}]});
    server.agent(config.clone());
    for _ in 0..2 {
        let run = server.run();
        run.spend(0, 0.4).ok().has(json!({"halt_reason": "budget_usd"})).lacks("halt_scope");
        run.spend(0, 0.1).refused(409, "run_stopped");
        server.delete(&run.path("")).ok();
        server.crash();
        server.post("/agents", &config).ok();
    }
    server.post("/agent-runs", json!({"agent": "support"})).refused(402, "budget_exhausted");
}

#[test]
fn each_subject_has_its_own_budget_and_every_run_must_name_one() {
    let server = Server::new();
    server.agent(json!({"budgets": [
        {"period": "monthly", "per": "subject", "max_tokens": 10},
        {"period": "monthly", "max_tokens": 100},
    ]}));
    let start = |request| server.post("/agent-runs", merged(json!({"agent": "support"}), request));
    start(json!({})).invalid("`subject` is required");
    let [ana, ana_again, ben] =
        ["ana", "ana", "ben"].map(|name| server.start(json!({"subject": name})));
    ben.spend(3, 0.0).ok();
    ben.post("/reservations", json!({"tokens": 5})).created();
    let refusal = ben.post("/reservations", json!({"tokens": 3})).refused(402, "budget_exhausted");
    refusal["message"].mentions("the subject's `max_tokens` has 2 tokens left");
    ana.spend(10, 0.0).ok().has(halted("budget_tokens", "subject"));
    for _ in 0..2 {
        server.buckets("support").has(json!([
            {"per": "subject", "subject": "ana", "max_tokens": 10, "spent": {"tokens": 10}},
            {"subject": "ben", "spent": {"tokens": 3}, "reserved": {"tokens": 5}},
            {"per": "agent", "subject": null, "spent": {"tokens": 13}, "reserved": {"tokens": 5}},
        ]));
        server.crash();
    }
    ana_again.blocks("think", "{}").has(halted("budget_tokens", "subject"));
    ben.allows("think", "{}");
    start(json!({"subject": "ana"})).refused(402, "budget_exhausted");
    let of_cy = server.get("/agents/support/spend?subject=cy").ok();
    of_cy["buckets"][0].has(json!({"subject": "cy", "spent": {"tokens": 0}}));
    let listed = server.get("/agent-runs?subject=ana").ok();
    listed["runs"].has(json!([{"id": ana_again.id, "subject": "ana"}, {"id": ana.id}]));
}

#[test]
fn buckets_follow_the_calendar_where_the_agent_lives() {
    let server = Server::new();
    let budgets =
        ["hourly", "daily", "monthly"].map(|period| json!({"period": period, "max_usd": 1}));
    server.agent(json!({"timezone": "Asia/Kolkata", "budgets": budgets}));
    let (before, buckets, after) = (Utc::now(), server.buckets("support"), Utc::now());
    for bucket in buckets.list() {
        assert!(bucket["starts_at"].time() <= after && before < bucket["ends_at"].time());
    }
    let kolkata = chrono::FixedOffset::east_opt(5 * 3600 + 1800).unwrap();
    let start = |n: usize| buckets[n]["starts_at"].time().with_timezone(&kolkata);
    assert_eq!(
        (start(0).minute(), start(1).hour(), start(1).minute(), start(2).day()),
        (0, 0, 0, 1)
    );
}

#[test]
fn a_hold_is_released_even_if_its_budget_was_taken_away_meanwhile() {
    let server = Server::new();
    let run = server.run_of(monthly_usd(1.0));
    let hold = run.reserve(0.9);
    server.edit(json!({"budgets": null}));
    run.settle(&hold, 0.2).ok();
    server.edit(monthly_usd(1.0));
    for _ in 0..2 {
        server.buckets("support").has(json!([{"spent": {"usd": 0.2}, "reserved": {"usd": 0}}]));
        server.crash();
    }
}

#[test]
fn a_bad_budget_is_refused_with_the_cause() {
    let server = Server::new();
    for (budget, cause) in [
        (json!({"period": "daily"}), "budgets[0].max_usd"),
        (json!({"max_usd": 1}), "budgets[0].period"),
        (json!({"period": "run", "max_usd": 1}), "budgets[0].period"),
        (json!({"period": "daily", "per": "user", "max_usd": 1}), "budgets[0].per"),
        (json!({"period": "daily", "max_usd": -1}), "budgets[0].max_usd"),
        (json!({"period": "daily", "max_usd": 1, "max_steps": 1}), "max_steps"),
    ] {
        server.post("/agents", json!({"name": "support", "budgets": [budget]})).invalid(cause);
    }
}
