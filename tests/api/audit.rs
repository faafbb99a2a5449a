//! The audit log, and an approver's kill switch.

use crate::support::*;

/// Oldest first.
fn entries(client: &Client, filter: &str) -> Value {
    let reply = client.get(&format!("/audit?format=jsonl&{filter}"));
    reply.raw(200).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

#[test]
fn every_change_is_listed_once_with_its_author_and_nothing_private() {
    let (server, receiver) = (Server::new(), Receiver::accepting());
    let admin = server.new_key(json!({"name": "ops", "role": "admin"}));
    let mut seen = entries(&server, "").list().len();
    let mut adds = |actions: &[&str]| {
        let all = entries(&server, "");
        let expected =
            actions.iter().map(|one| json!({"action": one, "by": "ops", "by_kind": "key"}));
        json!(all.list()[seen..]).has(expected.collect());
        seen = all.list().len();
    };
    let agent = json!({"unknown_tools": "escalate", "webhook_secret": "private",
        "approval_webhook_url": receiver.url() + "?private"});
    admin.agent(agent);
    admin.edit(json!({"max_steps": 50}));
    admin.edit(json!({"max_steps": 50}));
    adds(&["agent.created", "agent.edited"]);

    let run = admin.start(json!({"goal": "private", "subject": "private"}));
    let asked = [1, 2].map(|number| run.escalates("private", json!({"private": number})));
    adds(&[]);
    for _ in 0..2 {
        asked[0].post("/approve", json!({"args": {"private": 3}, "note": "private"})).ok();
        asked[1].post("/deny", json!({"decided_by": "private", "note": "private"})).ok();
        run.idempotent("once").top_up(json!({"max_usd": 2.5, "max_steps": null}));
    }
    adds(&["approval.approved", "approval.denied", "run.caps_changed"]);
    admin.delete(&run.path("")).refused(409, "run_live");
    run.spend(1, 0.0).ok();
    run.halt();
    run.halt();
    admin.run().end("completed");
    admin.delete(&run.path("")).ok();
    adds(&["run.halted", "run.erased"]);

    admin.edit(json!({"kill_switch": true, "max_steps": 5}));
    admin.edit(json!({"kill_switch": false}));
    admin.delete("/agents/support").ok();
    adds(&["agent.edited", "agent.killed", "agent.revived", "agent.deleted"]);

    let worker = json!({"id": "worker", "webhook_url": receiver.url(), "secret": "private"});
    admin.post("/v0/agents", worker).created();
    let execution = json!({"agent_id": "worker", "input": "private"});
    let execution = admin.post("/v0/executions", execution).created()["id"].string();
    assert!(admin.post(&format!("/v0/executions/{execution}/cancel"), "").status < 300);
    adds(&["agent.created", "run.halted"]);

    admin.patch("/prices", json!({"models": {"m": {"input": 1, "output": 1}}})).ok();
    admin.post("/schemas", json!({"name": "n", "slug": "s", "definition": {}})).created();
    admin.delete("/schemas/s").ok();
    adds(&["prices.edited", "schema.saved", "schema.deleted"]);
    let webhook = json!({"name": "n", "url": receiver.url() + "?private", "secret": "private"});
    let webhook =
        format!("/webhooks/{}", admin.post("/webhooks", webhook).created()["id"].string());
    admin.put(&webhook, json!({"name": "m"})).ok();
    admin.delete(&webhook).raw(204);
    adds(&["webhook.created", "webhook.edited", "webhook.deleted"]);

    let key = admin.post("/keys", json!({"name": "night", "role": "viewer"})).created();
    admin.delete(&format!("/keys/{}", key["id"].string())).ok();
    let other = admin.new_project();
    admin.signed_in();
    server.crash();
    adds(&["key.created", "key.revoked", "project.created", "session.started"]);

    let all = entries(&server, "").to_string();
    assert!(!all.contains("private") && !all.contains("rel_"), "{all}");
    let details = ["with edited arguments", "under a stated name", "max_steps none, max_usd 2.5"];
    let details = details.map(Some).into_iter().chain([None, None]);
    let of_run = details.map(|detail| json!({"detail": detail, "agent": "support"}));
    entries(&server, &format!("target={}", run.id)).has(of_run.collect());
    entries(&other, "").is(json!([]));
}

#[test]
fn each_signature_has_an_entry() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"requires_approval": true, "approvals_needed": 2})));
    let asked = run.escalates(REFUND, refund(5));
    let [ann, bob] = ["ann", "bob"]
        .map(|name| asked.by(&server.new_key(json!({"name": name, "role": "approver"}))));
    ann.approve().ok();
    bob.post("/approve", json!({"args": refund(4)})).ok();
    ann.approve().ok().has(json!({"status": "approved"}));
    entries(&server, "action=approval.approved").has(json!([
        {"by": "ann", "detail": null, "target": asked.id, "run_id": run.id},
        {"by": "bob", "detail": "with edited arguments"},
        {"by": "ann", "detail": null},
    ]));
}

#[test]
fn the_log_is_filtered_paged_and_exported() {
    let server = Server::new();
    let odd = server.new_key(json!({"name": "=1+\"2\"", "role": "admin"}));
    server.agent(json!({}));
    wait_past(&server.get("/audit").ok()["entries"][0]["at"]);
    odd.post("/agents", json!({"name": "other"})).created();
    odd.edit(json!({"kill_switch": true}));
    let all = entries(&server, "");
    let (at, id) = (all[3]["at"].string(), all[3]["by_id"].string());
    for (filter, expected) in [
        ("action=key.created", &[0, 1][..]),
        ("by=ADMIN", &[0, 1, 2]),
        (&format!("by={id}"), &[3, 4]),
        ("agent_id=support", &[2, 4]),
        ("agent_id=support&by=admin", &[2]),
        (&format!("target={id}"), &[1]),
        (&format!("since={at}"), &[3, 4]),
        (&format!("until={at}"), &[0, 1, 2]),
        ("agent_id=none", &[]),
    ] {
        entries(&server, filter).is(expected.iter().map(|&at| all[at].clone()).collect());
    }
    let page = json!({"entries": [all[2], all[1]], "pagination": {"total": 5}});
    server.get("/audit?limit=2&page=2").ok().has(page);
    server.get("/audit?action=agent.kiled").invalid("action");
    server.get("/audit?format=csv&limit=2").invalid("limit");

    let csv = server.get("/audit?format=csv");
    assert_eq!(csv.headers["content-type"], "text/csv; charset=utf-8");
    let mut rows = csv::Reader::from_reader(csv.raw(200).as_bytes());
    assert_eq!(rows.headers().unwrap().len(), all[0].as_object().unwrap().len());
    let authors = Vec::from_iter(rows.records().map(|row| row.unwrap()[2].to_owned()));
    assert_eq!(authors, ["admin", "admin", "admin", "'=1+\"2\"", "'=1+\"2\""]);
    assert_eq!(server.get("/audit?format=csv&by=none").raw(200).lines().count(), 1);
}

#[test]
fn an_approver_kills_by_that_field_alone_and_never_revives() {
    let server = Server::new();
    let run = server.run_of(json!({"approval_webhook_url": "http://127.0.0.1:1/private"}));
    let (approver, path) = (server.as_role("approver"), "/agents/support");
    let kill = json!({"kill_switch": true});
    for more in [json!({"max_steps": 1}), json!({"description": null}), json!({"name": "other"})] {
        approver.patch(path, merged(kill.clone(), more)).refused(403, "forbidden");
    }
    approver.put(path, &kill).refused(403, "forbidden");
    for client in [server.as_role("viewer"), server.as_role("agent")] {
        client.patch(path, &kill).refused(403, "forbidden");
    }
    server.new_project().as_role("approver").patch(path, &kill).refused(404, "not_found");
    run.allows("search", json!({}));

    let killed = approver.patch(path, &kill);
    killed.ok().has(json!({"kill_switch": true, "version": 2}));
    assert!(!killed.text.contains("private"));
    run.guard("search", json!({})).has(json!({"halt": true}));
    for revival in [json!({"kill_switch": false}), json!({"kill_switch": null}), json!({})] {
        approver.patch(path, &revival).refused(403, "forbidden");
        approver.put(path, &revival).refused(403, "forbidden");
        approver
            .post("/agents", merged(revival, json!({"name": "support"})))
            .refused(403, "forbidden");
    }
    server.get(path).ok().has(kill);
    entries(&server, "by=approver").has(json!([{"action": "agent.killed"}]));
}
