//! Saving, editing and deleting agents.

use crate::support::*;

fn full_config(receiver: &Receiver) -> Value {
    let policy = json!({
        "confidence_min": 0.5,
        "max_value": {"field": "amount_usd", "limit": 500},
        "allowed_values": {"field": "order_id", "values": ["o_991"]},
        "blocked_values": {"field": "order_id", "values": ["o_0"]},
        "active_hours": {"start": "09:00", "end": "17:30", "days": [1, 2]},
        "rate_limit": {"max": 20, "period": "hourly"},
        "safe_result": {"status": "held"},
    });
    let tool = json!({
        "description": "Pays back", "requires_approval": true, "on_violation": "escalate",
        "policy": policy,
    });
    json!({
        "name": "support", "description": "Answers tickets", "kill_switch": false,
        "max_steps": 40, "max_tokens": 2000, "max_usd": 0.5,
        "approval_webhook_url": receiver.url(), "notify_resolved": true,
        "approval_timeout_seconds": 60, "timezone": "Europe/Lisbon", "unknown_tools": "block",
        "tools": [refund_tool(tool)],
    })
}

#[test]
fn an_agent_reads_back_by_id_or_name_and_after_a_crash() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let saved = server.agent(full_config(&receiver));
    saved.has(full_config(&receiver)).has(json!({"version": 1, "has_webhook_secret": false}));
    saved["created_at"].time();
    server.agent(json!({"name": "sales team/é"}));
    server.crash();

    let by_id = server.get(&format!("/agents/{}", saved["id"].string())).ok();
    by_id.has(full_config(&receiver)).has(json!({"created_at": saved["created_at"]}));
    assert_eq!(server.get("/agents/support").ok(), by_id);
    server.get("/agents/sales%20team%2F%C3%A9").ok().has(json!({"max_usd": null, "tools": []}));
    server.get("/agents").ok()["agents"].each("name").is(json!(["sales team/é", "support"]));
}

#[test]
fn what_get_returns_can_be_sent_back_and_changes_nothing() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    server.agent(merged(full_config(&receiver), json!({"webhook_secret": "whsec_1"})));
    server.agent(json!({"name": "bare", "tools": [{"name": "think", "args_schema": {}}]}));
    for path in ["/agents/support", "/agents/bare"] {
        let read = server.get(path).ok();
        let tampered = merged(read.clone(), json!({"id": "mine", "version": 7}));
        server.post("/agents", &read).ok();
        server.put(path, &read).ok();
        server.patch(path, &tampered).ok();
        assert_eq!(server.get(path).ok(), read);
    }
}

#[test]
fn posting_a_known_name_replaces_all_but_the_kill_switch_and_the_secret() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let kept = json!({"kill_switch": true, "webhook_secret": "whsec_1"});
    let first = server.agent(merged(full_config(&receiver), kept));

    server.post("/agents", json!({"name": "support", "max_steps": 3})).ok().has(json!({
        "id": first["id"], "version": 2, "max_steps": 3, "max_usd": null, "description": null,
        "tools": [], "approval_webhook_url": null, "kill_switch": true, "has_webhook_secret": true,
    }));
    let nulls = json!({"name": "support", "kill_switch": null, "webhook_secret": null});
    server
        .post("/agents", nulls)
        .ok()
        .has(json!({"kill_switch": true, "has_webhook_secret": true}));
    server.post("/agent-runs", json!({"agent": "support"})).refused(423, "kill_switch");
}

#[test]
fn no_redeployment_revives_a_killed_agent() {
    let server = Server::new();
    let seed = json!({"name": "support", "kill_switch": false, "max_steps": 9});
    let copy = server.agent(seed.clone());
    server.edit(json!({"kill_switch": true})).lacks("warnings");
    server.edit(json!({"kill_switch": null})).has(json!({"kill_switch": true}));
    let is_killed =
        || server.post("/agent-runs", json!({"agent": "support"})).refused(423, "kill_switch");
    let stays_killed = |answer: Reply| {
        answer.ok().has(json!({"kill_switch": true}))["warnings"][0].mentions("stays killed");
        is_killed();
    };
    let first = server.get("/agents/support/versions").ok()["versions"][1]["config"].take();
    for body in [&seed, &copy, &first, &json!({"name": "support"})] {
        stays_killed(server.post("/agents", body));
    }
    stays_killed(server.put("/agents/support", &first));
    stays_killed(server.patch("/agents/support", &copy));
    server.get("/agents/support").ok().has(json!({"max_steps": 9}));

    server.delete("/agents/support").ok();
    stays_killed(server.post("/agents", &seed));
    server.delete("/agents/support").ok();
    let endpoint = json!({"id": "support", "webhook_url": "http://localhost/", "secret": "s"});
    server.post("/v0/agents", endpoint).created();
    is_killed();

    let current = server.get("/agents/support").ok();
    let revived = server.put("/agents/support", merged(current, json!({"kill_switch": false})));
    revived.ok().lacks("warnings");
    server.run();
}

#[test]
fn put_and_patch_change_only_what_they_give_and_null_clears() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    for method in ["PUT", "PATCH"] {
        let config = merged(full_config(&receiver), json!({"name": method}));
        server.agent(merged(config.clone(), json!({"webhook_secret": "whsec_1"})));
        let (path, edit) = (format!("/agents/{method}"), json!({"max_steps": 7, "max_usd": null}));
        let edited = server.send(method, &path, &edit).ok();
        edited.has(merged(config, edit)).has(json!({"version": 2, "has_webhook_secret": true}));
        let cleared = server.send(method, &path, json!({"webhook_secret": null, "tools": null}));
        cleared.ok().has(json!({"has_webhook_secret": false, "tools": []}));
    }
}

#[test]
fn a_renamed_agent_frees_its_old_name() {
    let server = Server::new();
    let id = server.agent(json!({}))["id"].take();
    server.edit(json!({"name": "help"}));
    server.get("/agents/support").refused(404, "not_found");
    server.crash();
    server.start(json!({"agent": "help"})).started.has(json!({"agent_id": id}));
    assert_ne!(server.agent(json!({}))["id"], id);
}

#[test]
fn an_edit_applies_to_running_runs_and_each_stored_decision_names_its_version() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    run.allows(REFUND, refund(200));
    run.blocks(REFUND, refund(600));
    let key = server.post("/keys", json!({"name": "ops", "role": "admin"})).created();
    server.with_key(&key["key"].string()).edit(refunding(json!({"policy": refund_cap(100)})));
    run.blocks(REFUND, refund(200));
    server.edit(json!({"description": "Stricter"}));

    run.trace()["steps"].each("agent_version").is(json!([1, 2]));
    let versions = &server.get("/agents/support/versions").ok()["versions"];
    versions.has(json!([
        {"version": 3, "config": {"description": "Stricter", "tools": [{"policy": refund_cap(100)}]}},
        {"version": 2, "key_id": key["id"], "config": {"tools": [{"policy": refund_cap(100)}]}},
        {"version": 1, "config": {"tools": [{"policy": refund_cap(500)}]}},
    ]));
    assert!(versions[0]["changed_at"].time() >= versions[2]["changed_at"].time());
}

#[test]
fn a_run_keeps_the_budget_that_it_started_with() {
    let server = Server::new();
    let run = server.run_of(json!({"max_steps": 3}));
    server.edit(json!({"max_steps": 1}));
    run.spend(0, 0.0).ok().has(json!({"halt": false, "budget_remaining": {"steps": 2}}));
    server.run().spend(0, 0.0).ok().has(json!({"halt": true}));
}

#[test]
fn a_deleted_agent_starts_no_runs_but_still_guards_those_it_has() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    let id = &run.started["agent_id"];
    server.delete("/agents/support").ok().is(json!({"success": true}));
    server.crash();

    for agent in [id, &json!("support")] {
        server.post("/agent-runs", json!({"agent": agent})).refused(404, "not_found");
    }
    server.get("/agents").ok().has(json!({"agents": []}));
    run.allows(REFUND, refund(500));
    run.blocks(REFUND, refund(501));
    let revived = server.post("/agents", json!({"name": "support"})).ok();
    revived.has(json!({"id": id}));
    server.run();
}

#[test]
fn workers_that_register_one_name_together_get_one_agent() {
    let server = Server::new();
    let replies = together(8, |_| server.post("/agents", supervised(json!({"name": "support"}))));
    assert_eq!(replies.iter().filter(|reply| reply.status == 201).count(), 1);
    let id = &replies[0].json()["id"];
    assert!(replies.iter().all(|reply| reply.json()["id"] == *id), "{replies:?}");
    server.get("/agents").ok()["agents"].has(json!([{"id": id, "version": 1}]));
}

#[test]
fn a_bad_config_is_refused_by_name_and_changes_nothing() {
    let server = Server::new();
    server.agent(json!({"max_usd": 1}));
    let before = server.get("/agents").ok();
    let policy = |policy| refunding(json!({"policy": policy}));
    let hours =
        |start, days| json!({"active_hours": {"start": start, "end": "17:00", "days": days}});
    for (fields, culprit) in [
        (json!({"name": ""}), "name"),
        (json!({"name": 5}), "name"),
        (json!({"max_steps": -1}), "max_steps"),
        (json!({"max_tokens": "many"}), "max_tokens"),
        (json!({"max_usd": -0.01}), "max_usd"),
        (json!({"kill_switch": "yes"}), "kill_switch"),
        (json!({"timezone": "Mars/Olympus"}), "timezone"),
        (json!({"unknown_tools": "ignore"}), "unknown_tools"),
        (json!({"approval_timeout_seconds": -1}), "approval_timeout_seconds"),
        (json!({"approval_webhook_url": "not a url"}), "approval_webhook_url"),
        (json!({"approval_webhook_url": "http://"}), "approval_webhook_url"),
        (json!({"approval_webhook_url": "ftp://127.0.0.1/hook"}), "approval_webhook_url"),
        (json!({"approval_webhook_url": "file:///hook"}), "approval_webhook_url"),
        (json!({"tools": {}}), "tools"),
        (json!({"tools": [{"args_schema": {}}]}), "name"),
        (json!({"tools": [{"name": "think"}]}), "args_schema"),
        (json!({"tools": [refund_tool(json!({})), refund_tool(json!({}))]}), REFUND),
        (refunding(json!({"on_violation": "allow"})), "on_violation"),
        (policy(json!({"confidence_min": 1.5})), "confidence_min"),
        (policy(json!({"max_value": {"field": "amount_usd"}})), "limit"),
        (policy(json!({"max_value": {"field": "amount_usd", "limit": "lots"}})), "limit"),
        (policy(json!({"allowed_values": {"field": "order_id", "values": "o_1"}})), "values"),
        (policy(json!({"blocked_values": {"values": []}})), "field"),
        (policy(hours("25:00", [1])), "start"),
        (policy(hours("09:00", [7])), "days"),
        (policy(json!({"rate_limit": {"max": 1, "period": "weekly"}})), "period"),
        (policy(json!({"rate_limit": {"max": -1, "period": "daily"}})), "max"),
    ] {
        server.post("/agents", merged(json!({"name": "new"}), fields.clone())).invalid(culprit);
        server.patch("/agents/support", fields).invalid(culprit);
    }
    server.post("/agents", json!({})).invalid("name");
    assert_eq!(server.get("/agents").ok(), before);
}

#[test]
fn of_edits_made_from_one_version_only_one_is_saved() {
    let server = Server::new();
    server.agent(json!({}));
    let edit =
        |n| json!({"if_version": 1, "tools": [{"name": format!("t{n}"), "args_schema": {}}]});
    let replies = together(8, |n| server.patch("/agents/support", edit(n)));
    let (saved, refused): (Vec<_>, Vec<_>) = (0..8).partition(|n| replies[*n].status == 200);
    assert_eq!(saved.len(), 1);
    for n in refused {
        replies[n].refused(409, "conflict");
    }
    // A retry after a lost answer asks for what is already so.
    let retried = server.patch("/agents/support", edit(saved[0])).ok();
    retried.has(json!({"version": 2, "tools": edit(saved[0])["tools"]}));
    server.patch("/agents/support", json!({"if_version": "latest"})).invalid("if_version");
}

#[test]
fn version_0_stands_for_an_agent_that_is_new_or_deleted() {
    let server = Server::new();
    let post = |version: u64, steps: u64| {
        server
            .post("/agents", json!({"name": "support", "max_steps": steps, "if_version": version}))
    };
    post(1, 1).refused(409, "conflict");
    server.get("/agents/support").refused(404, "not_found");
    post(0, 1).created();
    post(0, 2).refused(409, "conflict");
    post(1, 2).ok();
    server.delete("/agents/support").ok();
    post(2, 3).refused(409, "conflict");
    post(0, 3).ok();
}
