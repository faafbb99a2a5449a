//! Holding budget before it is spent.

use chrono::Utc;

use crate::support::*;

#[test]
fn of_twenty_reservations_at_once_only_those_that_fit_are_granted_and_nothing_halts() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1}));
    let (granted, refused): (Vec<_>, Vec<_>) =
        together(20, |_| run.try_reserve(0.25)).into_iter().partition(|reply| reply.status == 201);
    assert_eq!(granted.len(), 4);
    refused.iter().for_each(|reply| drop(reply.refused(402, "budget_exhausted")));
    run.allows("think", "{}").has(json!({"halt": false, "budget_remaining": {"usd": 1}}));
    run.trace().has(json!({"status": "running", "usd": 0, "reserved": {"usd": 1}}));

    let answers = together(4, |n| run.settle(&granted[n].json()["id"].string(), 0.25).ok());
    assert_eq!(answers.iter().filter(|answer| answer["halt"] == true).count(), 1);
    run.trace().has(json!({"usd": 1, "late": {"usd": 0}, "presumed": {"usd": 0}}));
}

#[test]
fn a_step_settles_its_hold_once_at_the_true_cost() {
    let server = Server::new();
    let (run, other) = (server.run_of(json!({"max_usd": 1})), server.run());
    let (first, second) = (run.reserve(0.6), run.reserve(0.4));
    server.crash();
    other.settle(&first, 0.1).ok();
    run.try_reserve(0.01).refused(402, "budget_exhausted");
    run.settle(&first, 0.1).ok().has(json!({"budget_remaining": {"usd": 0.9}}));
    run.settle(&first, 0.1).ok();
    run.trace().has(json!({"usd": 0.2, "reserved": {"usd": 0.4}}));
    run.try_reserve(0.41).refused(402, "budget_exhausted");
    run.settle(&second, 0.9).ok().has(json!({"halt_reason": "budget_usd"}));
    run.trace().has(json!({"usd": 1.1}))["steps"][2].has(json!({"reservation_id": second}));
}

#[test]
fn a_step_that_is_silent_under_a_cap_is_charged_what_was_held() {
    let server = Server::new();
    let lead = server.run_of(json!({"name": "lead", "max_usd": 100, "max_tokens": 100_000}));
    server.agent(merged(monthly_usd(100.0), json!({"name": "shared"})));
    server.agent(json!({}));
    let (tokens, usd) = (json!({"tokens": 5}), json!({"cost_usd": 0.1}));
    for (start, step, charged) in [
        (json!({"max_usd": 1}), &tokens, (5, 0.9)),
        (json!({"max_usd": 1}), &json!({"type": "tool_call", "tool_name": "a"}), (0, 0.9)),
        (json!({"agent": "shared"}), &tokens, (5, 0.9)),
        (json!({"max_tokens": 99}), &usd, (50, 0.1)),
        (json!({"max_tokens": 99}), &json!({"cost_usd": 0.1, "model": "house-7b"}), (50, 0.1)),
        (json!({"parent_run_id": lead.id}), &json!({}), (50, 0.9)),
        (json!({"parent_run_id": lead.id}), &json!({"tokens": 0, "cost_usd": 0.1}), (0, 0.1)),
        (json!({}), &usd, (0, 0.1)),
    ] {
        let run = server.start(start);
        let hold = run.post("/reservations", json!({"tokens": 50, "cost_usd": 0.9})).created();
        let settling = json!({"type": "llm_turn", "reservation_id": hold["id"]});
        run.step(merged(settling, step.clone())).ok();
        run.trace().has(json!({"tokens": charged.0, "usd": charged.1, "reserved": {"usd": 0}}));
    }
}

#[test]
fn a_release_frees_the_hold_once_and_only_through_its_own_run() {
    let server = Server::new();
    let (run, other) = (server.run_of(json!({"max_tokens": 100})), server.run());
    let reserve = || run.post("/reservations", json!({"tokens": 100}));
    let id = reserve().created()["id"].string();
    reserve().refused(402, "budget_exhausted")["message"].mentions("max_tokens");
    server.delete(&other.hold_path(&id)).refused(404, "not_found");
    server.as_role("viewer").delete(&run.hold_path(&id)).refused(403, "forbidden");
    server
        .as_role("agent")
        .delete(&run.hold_path(&id))
        .ok()
        .is(json!({"id": id, "released": true}));
    server.crash();
    server.delete(&run.hold_path(&id)).refused(404, "not_found");
    reserve().created();
}

#[test]
fn a_hold_that_runs_out_is_presumed_spent_until_it_is_settled() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1}));
    let brief =
        || run.post("/reservations", json!({"cost_usd": 0.4, "ttl_seconds": 0.2})).created();
    let presumes = |usd: f64| {
        let shown = || server.get("/agent-runs").ok()["runs"][0]["presumed"]["usd"].as_f64();
        eventually("presumed spend", || (shown() == Some(usd)).then_some(()));
    };
    let first = brief();
    presumes(0.4);
    let second = brief();
    server.crash();
    presumes(0.8);
    run.try_reserve(0.4).refused(402, "budget_exhausted");
    run.resume().has(json!({"status": "running", "reservations": [
        {"id": first["id"], "status": "presumed"}, {"id": second["id"], "status": "presumed"},
    ]}));
    run.settle(&first["id"].string(), 0.1).ok();
    server.delete(&run.hold_path(&second["id"].string())).ok();
    server.crash();
    run.trace().has(json!({"usd": 0.1, "reserved": {"usd": 0}, "presumed": {"usd": 0}}));
    run.reserve(0.9);
}

#[test]
fn a_hold_lasts_ten_minutes_and_becomes_presumed_when_its_run_stops() {
    let server = Server::new();
    let run = server.run_of(monthly_usd(1.0));
    let before = Utc::now() - chrono::TimeDelta::milliseconds(1);
    let hold = run.try_reserve(0.4).created();
    let made_at = hold["expires_at"].time() - chrono::TimeDelta::minutes(10);
    assert!((before..=Utc::now()).contains(&made_at));
    run.resume()["reservations"].is(json!([hold]));
    run.end("completed");
    run.resume()["reservations"].has(json!([{"status": "presumed"}]));
    run.trace().has(json!({"reserved": {"usd": 0}, "presumed": {"usd": 0.4}}));
    run.try_reserve(0.1).refused(409, "run_stopped");
    server.run().try_reserve(0.7).refused(402, "budget_exhausted");

    run.settle(&hold["id"].string(), 0.3).refused(409, "run_stopped");
    run.trace().has(json!({"late": {"usd": 0.3}, "presumed": {"usd": 0}}));
    server.run().reserve(0.7);
}

#[test]
fn a_reservation_sent_again_is_one_hold_and_no_licence_after_the_kill_switch() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1}));
    let id = run.idempotent("once").reserve(0.6);
    server.crash();
    assert_eq!(run.idempotent("once").reserve(0.6), id);
    run.idempotent("once").try_reserve(0.1).refused(422, "idempotency_mismatch");
    run.trace().has(json!({"reserved": {"usd": 0.6}}));

    server.edit(json!({"kill_switch": true}));
    run.idempotent("once").try_reserve(0.6).refused(423, "kill_switch");
    run.try_reserve(0.1).refused(409, "run_stopped").has(json!({"halt_reason": "kill_switch"}));
    run.trace().has(json!({"status": "halted"}));
}

#[test]
fn a_bad_reservation_is_refused_with_the_cause() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    for (request, cause) in [
        (json!({}), "cost_usd"),
        (json!({"cost_usd": -1}), "cost_usd"),
        (json!({"costUsd": 1}), "cost_usd"),
        (json!({"cost_usd": 1e13}), "1e12"),
        (json!({"tokens": 1, "ttl_seconds": -1}), "ttl_seconds"),
    ] {
        run.post("/reservations", request).invalid(cause);
    }
    run.settle("nonsense", 0.1).invalid("reservation_id");
}
