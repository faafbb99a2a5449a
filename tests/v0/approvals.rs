//! Steps that wait for a person.

use chrono::TimeDelta;

use crate::harness::*;

fn gate(config: &str) -> String {
    let then = format!("decision: require_approval, approval_config: {{{config}}}");
    rule("allow", "target: ship", &then)
}

#[test]
fn a_grant_survives_kill_9_and_covers_one_occurrence() {
    let world = World::new(&gate("message: check depot, timeout: 20m"));
    let first = world.begin();
    let approval = first.blocks();
    let step = step_id(&first.id, "tool_call", "ship", "{}", 0);
    let ids = json!({"step_id": step, "execution_id": first.id});
    first.log_ends(&[
        ("step.proposed", json!({"step_id": step})),
        ("step.awaiting_approval", json!({"rule_id": "only"})),
        ("approval.requested", merged(ids.clone(), json!({"approval_id": approval}))),
        ("execution.blocked", json!({"status": "blocked"})),
    ]);
    first.is_superseded();
    first.submit("tool_call", "weigh", "{}").fails(409, "lease_superseded");
    first.complete(&step, 1).fails(409, "conflict");
    world.server.crash();

    let pending = world.api.get("/v0/approvals?status=granted").ok()[0].take();
    pending.has(ids).has(json!({"id": approval, "status": "pending", "message": "check depot"}));
    assert_eq!(pending["timeout_at"].time() - pending["created_at"].time(), TimeDelta::minutes(20));
    let second = first.grant(&approval);
    assert!(second.dispatch != first.dispatch && second.number == 1);
    second.log_ends(&[
        ("approval.granted", json!({"status": "granted", "decided_by": "mina"})),
        ("step.allowed", json!({"step_id": step})),
        ("execution.resumed", json!({"status": "running"})),
        ("dispatch.queued", json!({"dispatch_id": second.dispatch})),
    ]);
    second.logged("step.allowed", 1)[0].lacks("rule_id");
    second.complete(&step, 1).fails(409, "conflict");
    world.server.crash();

    let once = r#"{"kind":"tool_call","target":"ship","args":{},"idempotency":"at_most_once"}"#;
    second.post("/steps", once).ok().is(json!({"decision": "proceed", "step_id": step}));
    second.log_ends(&[("step.executing", json!({"step_id": step}))]);
    let granted = world.api.get(&format!("/v0/approvals/{approval}")).ok();
    granted.has(json!({"status": "granted", "decided_by": "mina"}))["decided_at"].time();
    assert_ne!(second.blocks(), approval);
}

#[test]
fn the_audit_log_tells_of_a_stated_name_only_if_one_was_stated() {
    let world = World::new(GATED);
    for (body, is_stated) in [(json!({}), false), (json!({"decided_by": "mina"}), true)] {
        let first = world.begin();
        let approval = first.blocks();
        first.decide(&approval, "deny", body).no_content();
        first.next();
        let log = world.api.get(&format!("/audit?target={approval}")).ok();
        let entry = &log["entries"][0];
        entry.has(json!({"action": "approval.denied"}));
        assert_eq!(entry["detail"] == "under a stated name", is_stated, "{entry}");
    }
}

#[test]
fn a_refusal_resumes_the_execution_with_the_step_denied() {
    let world = World::new(GATED);
    for (rationale, reason) in [("wrong depot", "wrong depot"), ("", "approval_denied")] {
        let first = world.begin();
        let approval = first.blocks();
        first.decide(&approval, "deny", json!({"rationale": rationale})).no_content();
        first.log_ends(&[
            ("approval.denied", json!({"approval_id": approval, "status": "denied"})),
            ("step.denied", json!({"error": {"reason": reason}})),
            ("execution.resumed", json!({})),
            ("dispatch.queued", json!({})),
        ]);
        for verb in ["grant", "deny"] {
            first.decide(&approval, verb, json!({"decided_by": "mina"})).fails(409, "conflict");
        }
        first.next().gets("denied", "ship", "{}").has(json!({"reason": reason}));
    }
}

#[test]
fn an_overdue_approval_cannot_be_granted_and_expires_unasked() {
    let world = World::launched(Launch::default().set("APPROVAL_TIMEOUT", "200ms"), GATED);
    for crash in [false, true] {
        let first = world.begin();
        let approval = first.blocks();
        let path = format!("/v0/approvals/{approval}");
        if crash {
            world.server.crash();
        } else {
            wait_past(&world.api.get(&path).ok()["timeout_at"]);
            first.decide(&approval, "grant", json!({"decided_by": "mina"})).fails(409, "conflict");
        }
        first.next().gets("denied", "ship", "{}").has(json!({"reason": "approval_timeout"}));
        world.api.get(&path).ok().has(json!({"status": "expired", "rationale": "timeout"}));
    }
}

#[test]
fn racing_deciders_resume_an_execution_once() {
    let world = World::new(GATED);
    let first = world.begin();
    let approval = first.blocks();
    let verbs = ["grant", "deny"];
    let statuses = together(8, |n| first.decide(&approval, verbs[n % 2], json!({})).status);
    assert_eq!(statuses.iter().filter(|&&status| status == 409).count(), 7);
    let winner = statuses.iter().position(|&status| status == 204).unwrap();
    first.next().gets(["proceed", "denied"][winner % 2], "ship", "{}");
    assert_eq!(first.logged("execution.resumed", 1).list().len(), 1);
}

#[test]
fn a_sibling_may_finish_while_the_execution_is_blocked_but_not_after() {
    let world = World::new(GATED);
    let first = world.begin();
    let [quick, slow] = ["quick", "slow"].map(|target| first.starts(target, "{}"));
    let approval = first.blocks();
    first.complete(&quick, 1).ok().has(json!({"decision": "recorded"}));
    first.read("").has(json!({"status": "blocked"}));

    let second = first.grant(&approval);
    first.complete(&slow, 2).fails(409, "lease_superseded");
    second.gets("replay", "quick", "{}").has(json!({"result": 1}));
    assert_eq!(second.starts("slow", "{}"), slow);
}

#[test]
fn the_shared_inbox_shows_it_and_keeps_to_its_approvers_and_args() {
    let world = World::new(&gate("approvers: [mina]"));
    let (server, first) = (&world.server, world.begin());
    let mut live = Stream::open(server, "");
    let approval = first.gets("blocked", "ship", json!({"to": "east"}))["approval_id"].string();
    let shown = json!({"id": approval, "tool_name": "ship", "args": {"to": "east"}});
    let mut hears = |kind| eventually(kind, || Some(live.event()).filter(|it| it["type"] == kind));
    hears("approval.requested").has(json!({"run_id": first.id, "data": shown}));
    server.get("/agent-approvals").ok()["approvals"].has(json!([shown]));
    world.api.get("/v0/approvals").ok().has(json!([{"approvers": ["mina"]}]));

    let inbox = format!("/agent-approvals/{approval}");
    let nested = format!("/agent-runs/{}/approvals/{approval}", first.id);
    for outsider in [json!({"decided_by": "bo"}), json!({})] {
        for verb in ["grant", "deny"] {
            first.decide(&approval, verb, outsider.clone()).fails(403, "forbidden");
        }
        for (path, verb) in [(&inbox, "approve"), (&inbox, "deny"), (&nested, "approve")] {
            server.post(&format!("{path}/{verb}"), &outsider).refused(403, "forbidden");
        }
    }
    let approve = |body: Value| server.post(&format!("{inbox}/approve"), body);
    approve(json!({"decided_by": "mina", "args": {"to": "west"}})).invalid("args");
    approve(json!({"decided_by": "mina", "note": "fine"})).ok();
    hears("approval.resolved")["data"].has(json!({"id": approval, "status": "approved"}));
    server.post(&format!("{nested}/claim"), "").raw(409);
    first.next().starts("ship", json!({"to": "east"}));
    let granted = world.api.get(&format!("/v0/approvals/{approval}")).ok();
    granted.has(json!({"status": "granted", "decided_by": "mina", "rationale": "fine"}));
}

#[test]
fn a_bundles_rule_added_during_the_wait_stops_an_approved_step() {
    let for_another = "decision: require_approval, approval_config: {approvers: [cfo]}";
    for then in ["decision: deny", for_another] {
        let world = World::new(GATED);
        let first = world.begin();
        let approval = first.blocks();
        world.set_policy(&rule("allow", "target: ship", then)).no_content();
        first.grant(&approval).gets("denied", "ship", "{}").has(json!({"rule_id": "only"}));
    }
}

#[test]
fn a_step_waits_for_all_of_its_approvers() {
    let world = World::new(&gate("approvers: [mina, cfo], approvals_needed: 2"));
    let first = world.begin();
    let path = format!("/v0/approvals/{}", first.blocks());
    let grant = |name: &str| {
        let key = world.server.new_key(json!({"name": name, "role": "approver"}));
        key.post(&format!("{path}/grant"), "{}").raw(204);
    };
    grant("mina");
    grant("mina");
    let waiting =
        json!({"status": "pending", "approvals_needed": 2, "approvals": [{"by": "mina"}]});
    world.api.get(&path).ok().has(waiting);
    grant("cfo");
    first.next().starts("ship", "{}");
}
