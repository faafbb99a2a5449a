//! Changing a run's caps, and resuming it.

use crate::support::*;

#[test]
fn a_top_up_resumes_a_run_once_it_covers_late_spend_too() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1, "max_tokens": 50, "max_steps": 9}));
    run.spend(1, 1.0).ok();
    run.spend(1, 0.5).refused(409, "run_stopped");
    for role in ["agent", "approver"] {
        run.by(&server.as_role(role))
            .post("/budget", json!({"max_usd": 9}))
            .refused(403, "forbidden");
    }
    run.top_up(json!({"max_usd": 1.5})).has(json!({"status": "halted", "usd": 1}));
    let resumed = run.top_up(json!({"max_usd": 2, "max_steps": null}));
    resumed.has(json!({
        "status": "running", "halt_reason": null, "ended_at": null, "usd": 1.5, "late": {"usd": 0},
        "budget": {"max_usd": 2, "max_tokens": 50, "max_steps": null},
    }));
    server.crash();
    server.get("/agent-runs?status=running").ok()["runs"].has(json!([resumed]));
    run.allows("think", "{}");
    run.spend(1, 0.5).ok().has(json!({"halt_reason": "budget_usd"}));
}

#[test]
fn lowering_a_cap_halts_a_run_and_raising_one_of_zero_starts_it() {
    let server = Server::new();
    let run = server.run_of(json!({"max_tokens": 0}));
    run.top_up(json!({"max_tokens": 9})).has(json!({"status": "running"}));
    run.spend(5, 0.0).ok();
    run.top_up(json!({"max_tokens": 5})).has(json!({"halt_reason": "budget_tokens"}));
    run.post("/budget", json!({"maxTokens": 9})).invalid("max_tokens");
}

#[test]
fn a_top_up_resumes_nothing_that_more_than_a_cap_has_stopped() {
    let server = Server::new();
    let capped = server.run_of(json!({"max_steps": 1}));
    let [manual, killed, ended] = [0; 3].map(|_| server.run());
    let more = json!({"max_steps": 9});
    capped.spend(0, 0.0).ok();
    manual.halt();
    ended.end("completed");
    server.edit(json!({"kill_switch": true}));
    killed.spend(0, 0.0).ok();
    capped.top_up(more.clone()).has(json!({"status": "halted"}));
    server.edit(json!({"kill_switch": false}));
    manual.top_up(more.clone()).has(json!({"halt_reason": "manual"}));
    killed.top_up(more.clone()).has(json!({"halt_reason": "kill_switch"}));
    ended.post("/budget", &more).refused(409, "run_stopped");
    capped.top_up(more).has(json!({"status": "running"}));
}

#[test]
fn a_child_can_resume_once_its_parent_has() {
    let server = Server::new();
    let parent = server.run_of(json!({"max_usd": 1}));
    let child = server.start(json!({"parent_run_id": parent.id, "max_usd": 9}));
    child.spend(0, 1.0).ok().has(json!({"halt_reason": "parent"}));
    child.spend(0, 0.25).refused(409, "run_stopped");
    child.top_up(json!({})).has(json!({"status": "halted"}));
    parent.top_up(json!({"max_usd": 2})).has(json!({"status": "running", "usd": 1.25}));
    child.top_up(json!({})).has(json!({"status": "running", "usd": 1.25}));
    child.spend(0, 0.25).ok();
    parent.trace().has(json!({"usd": 1.5}));
}

#[test]
fn a_top_up_can_insist_on_the_caps_that_it_saw_and_on_not_halting() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 5}));
    run.spend(1, 2.0).ok();
    for stale in [json!({}), json!({"max_usd": 4}), json!({"max_usd": 5, "max_steps": 1})] {
        run.post("/budget", json!({"max_usd": 9, "if_budget": stale})).refused(409, "conflict");
    }
    run.post("/budget", json!({"max_usd": 2, "may_halt": false})).refused(409, "conflict");
    run.trace().has(json!({"status": "running", "budget": {"max_usd": 5}}));
    let careful = json!({"max_usd": 3, "if_budget": {"max_usd": 5}, "may_halt": false});
    run.top_up(careful).has(json!({"status": "running", "budget": {"max_usd": 3}}));
}
