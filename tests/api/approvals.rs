//! Asking a person: deciding, editing, claiming, waiting and expiry.

use chrono::TimeDelta;

use crate::support::*;

#[test]
fn the_first_decision_stands_and_records_who_made_it() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let key = server.post("/keys", json!({"name": "ana", "role": "approver"})).created();
    let approver = server.with_key(&key["key"].string());
    for (verb, opposite, status) in [("approve", "deny", "approved"), ("deny", "approve", "denied")]
    {
        let approval = run.escalates(REFUND, refund(40));
        approval
            .read()
            .has(json!({"status": "pending", "expires_at": null}))
            .lacks("validated_args");
        let inbox = format!("/agent-approvals/{}", approval.id);
        let decision = json!({"decided_by": "ana", "note": "Checked"});
        let decided = approver.post(&format!("{inbox}/{verb}"), &decision).ok();
        decided.has(decision).has(json!({"status": status, "decided_by_key": key["id"]}));
        assert!(decided["decided_at"].time() >= decided["created_at"].time());
        assert_eq!(decided["validated_args"] == refund(40), verb == "approve");

        assert_eq!(approval.post(&format!("/{verb}"), json!({"decided_by": "ana"})).ok(), decided);
        approval.post(&format!("/{opposite}"), "").refused(409, "already_decided");
        assert_eq!(approval.read(), decided);
        assert_eq!(server.get(&inbox).ok(), decided);
    }
}

#[test]
fn parallel_calls_each_get_an_approval_of_their_own() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let asked = together(3, |n| run.escalates(REFUND, refund([40, 40, 70][n])));
    assert_eq!(run.get("/approvals").ok()["approvals"].list().len(), 3);
    asked[0].approve().ok();
    asked[2].deny().ok();

    let resumed = run.resume();
    resumed["pending_approval"].has(json!({"id": asked[1].id, "status": "pending"}));
    let open = resumed["approvals"].each("id");
    assert_eq!(open.list().len(), 2);
    assert!(asked[..2].iter().all(|approval| open.list().contains(&json!(approval.id))), "{open}");
}

#[test]
fn an_approval_covers_only_the_args_that_were_approved() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approval = run.escalates(REFUND, refund(40));
    approval.by(&server.as_role("agent")).approve().refused(403, "forbidden");
    approval.approve().ok();

    let context = json!({"approval_id": approval.id, "approved": true});
    let swapped = json!({"tool_name": REFUND, "args": refund(400), "context": context});
    let verdict = run.post("/guard-tool", swapped).ok();
    assert_eq!(verdict["decision"], "escalate");
    assert_ne!(verdict["approval_id"], approval.id);
    let elsewhere = server.run().approval(&json!(approval.id));
    for reply in [elsewhere.claim(), elsewhere.get(""), elsewhere.approve(), elsewhere.deny()] {
        reply.refused(404, "not_found");
    }
    approval.claim().ok().is(json!({"validated_args": refund(40)}));
}

#[test]
fn a_large_step_finds_its_approval_among_others_however_it_is_spelt() {
    let server = Server::new();
    let tool = json!({"name": "note", "args_schema": {}, "requires_approval": true});
    let (run, text) = (server.run_of(json!({"tools": [tool]})), "x".repeat(50_000));
    let approvals = [1, 2, 3].map(|n| run.escalates("note", json!({"n": n, "text": text})));
    approvals.iter().for_each(|approval| _ = approval.approve().ok());
    for n in [2, 4] {
        let as_string = format!(r#"{{"text": "{text}", "n": {n}.0}}"#);
        run.called("note", as_string.into());
    }
    let named = json!([approvals[0].id, approvals[1].id, approvals[2].id, approvals[1].id, null]);
    run.trace()["steps"].each("approval_id").is(named);
}

#[test]
fn an_approval_is_claimed_once() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approval = run.escalates(REFUND, refund(40));
    approval.claim().refused(409, "not_approved");
    approval.approve().ok();

    let (won, lost): (Vec<_>, Vec<_>) =
        together(8, |_| approval.claim()).into_iter().partition(|reply| reply.status == 200);
    assert_eq!(won.len(), 1);
    won[0].ok().is(json!({"validated_args": refund(40)}));
    server.crash();
    for reply in lost.into_iter().chain([approval.claim()]) {
        reply.refused(409, "already_claimed");
    }
    approval.read()["claimed_at"].time();

    let again = run.escalates(REFUND, refund(40));
    assert_ne!(again.id, approval.id);
    again.deny().ok();
    again.claim().refused(409, "not_approved");
}

#[test]
fn an_edit_must_pass_the_rules_and_the_original_is_kept() {
    let server = Server::new();
    let tool = json!({"requires_approval": true, "policy": refund_cap(500)});
    let approval = server.run_of(refunding(tool)).escalates(REFUND, refund(400));
    for args in [refund("40"), refund(501), json!([])] {
        approval.post("/approve", json!({"args": args})).invalid("args");
    }
    approval.read().has(json!({"status": "pending"}));

    let edited = approval.post("/approve", json!({"args": refund(40)})).ok();
    edited.has(json!({"status": "approved", "args": refund(400), "validated_args": refund(40)}));
    approval.post("/approve", json!({"args": refund(40)})).ok();
    approval.post("/approve", json!({"args": refund(41)})).refused(409, "already_decided");
    server.crash();
    approval.claim().ok().is(json!({"validated_args": refund(40)}));
}

#[test]
fn a_rule_that_escalates_does_not_overrule_the_approver() {
    let server = Server::new();
    let tool = json!({"on_violation": "escalate", "policy": refund_cap(500)});
    let approval = server.run_of(refunding(tool)).escalates(REFUND, refund(900));
    approval.post("/approve", json!({"args": refund(800)})).ok();
    approval.claim().ok().is(json!({"validated_args": refund(800)}));
}

#[test]
fn a_claim_is_held_to_the_rules_as_they_now_stand() {
    let server = Server::new();
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(400));
    approval.approve().ok();
    for tool in [json!({"policy": refund_cap(100)}), json!({"args_schema": {"required": ["why"]}})]
    {
        server.edit(refunding(tool));
        approval.claim().refused(409, "no_longer_allowed");
    }
    // Neither of these is a rule on the values.
    server.edit(refunding(json!({"policy": merged(rate_limit(0), json!({"confidence_min": 1}))})));
    approval.claim().ok();
}

#[test]
fn a_halt_or_a_failure_closes_a_runs_approvals() {
    let server = Server::new();
    server.agent(supervised(json!({})));
    type Stop = fn(&Run) -> Value;
    let stops: [(Stop, &str); 2] =
        [(|run| run.halt(), "run_halted"), (|run| run.end("failed"), "run_failed")];
    for (stop, reason) in stops {
        let run = server.run();
        let [pending, approved] = [1, 2].map(|amount| run.escalates(REFUND, refund(amount)));
        approved.approve().ok();
        stop(&run);
        pending.read().has(json!({"status": "expired", "closed_reason": reason}));
        pending.approve().refused(409, "already_decided");
        approved.claim().refused(409, "run_stopped");
    }
}

#[test]
fn a_completed_runs_approvals_can_still_be_decided_and_claimed() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approval = run.escalates(REFUND, refund(40));
    run.end("completed");
    server.crash();
    approval.approve().ok();
    approval.claim().ok().is(json!({"validated_args": refund(40)}));
}

#[test]
fn while_the_kill_switch_is_on_nothing_is_approved_or_claimed() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let [pending, approved, unwanted] = [1, 2, 3].map(|n| run.escalates(REFUND, refund(n)));
    approved.approve().ok();
    run.end("completed");
    server.edit(json!({"kill_switch": true}));
    pending.approve().refused(423, "kill_switch");
    approved.claim().refused(423, "kill_switch");
    unwanted.deny().ok();

    server.edit(json!({"kill_switch": false}));
    pending.approve().ok();
    approved.claim().ok();
}

#[test]
fn an_approval_survives_a_restart() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({"approval_timeout_seconds": 600})));
    let approval = run.escalates(REFUND, refund(40));
    let before = approval.read();
    assert_eq!(before["expires_at"].time() - before["created_at"].time(), TimeDelta::seconds(600));
    server.crash();
    assert_eq!(approval.read(), before);
    server.get("/agent-approvals?status=pending").ok()["approvals"].is(json!([before]));
    approval.approve().ok();
}

#[test]
fn an_approval_whose_time_passed_while_the_server_was_down_is_expired() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({"approval_timeout_seconds": 0.4})));
    let approval = run.escalates(REFUND, refund(40));
    let due = approval.read()["expires_at"].take();
    server.kill();
    wait_past(&due);
    server.start_again();

    server.get("/agent-approvals?status=pending").ok().has(json!({"approvals": []}));
    approval
        .read()
        .has(json!({"status": "expired", "closed_reason": "timeout", "expires_at": due}));
    approval.approve().refused(409, "already_decided");
    approval.deny().refused(409, "already_decided");
    approval.claim().refused(409, "not_approved");
    run.resume().has(json!({"status": "running", "pending_approval": null, "approvals": []}));
}

#[test]
fn the_sweep_expires_only_what_is_due() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({"approval_timeout_seconds": 600})));
    run.escalates(REFUND, refund(1));
    server.edit(json!({"approval_timeout_seconds": 0.05}));
    wait_past(&run.escalates(REFUND, refund(2)).read()["expires_at"]);

    // The timer may have got there first.
    let swept = server.post("/agent-approvals/sweep", "").ok();
    assert!([json!({"expired": 0}), json!({"expired": 1})].contains(&swept), "{swept}");
    server.post("/agent-approvals/sweep", "").ok().is(json!({"expired": 0}));
    run.get("/approvals").ok()["approvals"].each("status").is(json!(["expired", "pending"]));
}

#[test]
fn a_long_poll_answers_when_the_approval_is_no_longer_pending() {
    let server = Server::new();
    server.agent(supervised(json!({})));
    for status in ["approved", "denied", "expired"] {
        let run = server.run();
        let approval = run.escalates(REFUND, refund(40));
        // Longer than the client's patience, so that a missed wake-up fails.
        let answers = together(3, |who| match who {
            0 => approval.get("?wait=60").ok(),
            1 => server.get(&format!("/agent-approvals/{}?wait=60", approval.id)).ok(),
            _ => {
                approval.get("?wait=0.1").ok().has(json!({"status": "pending"}));
                match status {
                    "approved" => approval.approve().ok(),
                    "denied" => approval.deny().ok(),
                    _ => run.halt(),
                };
                approval.get("?wait=60").ok()
            }
        });
        json!(answers).each("status").is(json!([status, status, status]));
        approval.get("?wait=soon").invalid("wait");
    }
}

#[test]
fn the_inbox_lists_newest_first_and_filters() {
    let server = Server::new();
    let support = server.run_of(supervised(json!({})));
    let sales = server.run_of(supervised(json!({"name": "sales"})));
    let [a, b, c, d] =
        [&support, &support, &sales, &support].map(|r| r.escalates(REFUND, refund(1)));
    a.approve().ok();
    b.deny().ok();
    let agent = support.started["agent_id"].string();
    for (path, expected) in [
        ("/agent-approvals".into(), vec![&d, &c, &b, &a]),
        ("/agent-approvals?limit=1".into(), vec![&d]),
        ("/agent-approvals?status=pending".into(), vec![&d, &c]),
        ("/agent-approvals?status=approved".into(), vec![&a]),
        ("/agent-approvals?status=expired".into(), vec![]),
        (format!("/agent-approvals?agent_id={agent}"), vec![&d, &b, &a]),
        (format!("/agent-approvals?status=pending&agent_id={agent}&limit=50"), vec![&d]),
        (support.path("/approvals"), vec![&d, &b, &a]),
        (support.path("/approvals?status=denied"), vec![&b]),
    ] {
        let ids: Value = expected.iter().map(|approval| approval.id.as_str()).collect();
        assert_eq!(server.get(&path).ok()["approvals"].each("id"), ids, "{path}");
    }
    server.get("/agent-approvals?status=open").invalid("status");
}

#[test]
fn every_digit_of_a_big_integer_survives_an_approval() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let policy =
        json!({"allowed_values": {"field": "account", "values": [9_007_199_254_740_993_u64]}});
    let tools = refunding(json!({"args_schema": {}, "requires_approval": true, "policy": policy}));
    let run = server.run_of(merged(tools, json!({"approval_webhook_url": receiver.url()})));
    let args = r#"{"account":9007199254740993,"ref":123456789012345678901234567890}"#;

    let verdict = run.try_guard(REFUND, args);
    let approval = run.approval(&verdict.ok()["approval_id"]);
    assert!(receiver.wait_for(1)[0].body.contains(args));
    server.crash();
    server.get("/agents/support").holds("9007199254740993");
    for reply in [verdict, approval.get(""), approval.approve(), approval.claim(), run.get("")] {
        reply.holds(args);
    }
}
