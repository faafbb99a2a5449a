//! Executions, under keys that are for one agent or one person.

use crate::harness::*;

#[test]
fn a_key_for_one_agent_reaches_no_execution_of_another_key_by_any_link() {
    let world = World::new(GATED);
    let theirs = world.create(json!({"session": "shared", "idempotency_key": "once"})).delivery(1);
    let step = theirs.starts("delegate", "{}");
    let waiting = world.begin().blocks();
    let key = world.server.for_agent(&world.name);
    let create =
        |fields| key.post("/v0/executions", merged(json!({"agent_id": world.name}), fields));

    let origin = json!({"execution_id": theirs.id, "step_id": step});
    create(json!({"spawned_by": origin})).fails(404, "not_found");
    theirs.complete(&step, 1).ok();
    theirs.finish(json!("their state"));
    create(json!({"parent_execution_id": theirs.id})).fails(404, "not_found");
    create(json!({"session": "shared"})).fails(403, "forbidden");
    key.get(&format!("/v0/approvals/{waiting}")).fails(404, "not_found");
    key.get("/v0/approvals").ok().is(json!([]));

    let keyed = json!({"idempotency_key": "once", "session": "mine"});
    let own = create(keyed.clone()).created()["id"].string();
    assert_ne!(own, theirs.id);
    world.server.crash();
    create(keyed).created().has(json!({"id": own}));
    let next = create(json!({"session": "mine"})).created();
    key.get("/v0/executions").ok()["executions"].has(json!([{"id": next["id"]}, {"id": own}]));
    key.post(&format!("/v0/executions/{own}/cancel"), "").no_content();
}

#[test]
fn a_rules_approvers_are_the_names_of_keys() {
    let then = "{decision: require_approval, approval_config: {approvers: [cfo]}}";
    let world = World::new(&format!("rules: [{{id: gate, when: {{target: ship}}, then: {then}}}]"));
    let key = |name, acts_for_others| {
        let fields = json!({"name": name, "role": "approver", "acts_for_others": acts_for_others});
        world.server.new_key(fields)
    };
    let ask = || world.begin().gets("blocked", "ship", "{}")["approval_id"].string();
    let (intern, as_cfo, id) = (key("intern", false), json!({"decided_by": "cfo"}), ask());
    for body in [&as_cfo, &json!({})] {
        for verb in ["grant", "deny"] {
            intern.post(&format!("/v0/approvals/{id}/{verb}"), body).fails(403, "forbidden");
        }
        intern.post(&format!("/agent-approvals/{id}/approve"), body).refused(403, "forbidden");
    }

    let grant = |client: Client, id: String, body: &Value| {
        client.post(&format!("/v0/approvals/{id}/grant"), body).no_content();
        client.get(&format!("/v0/approvals/{id}")).ok()
    };
    grant(key("cfo", false), id, &json!({})).has(as_cfo.clone()).lacks("decided_by_key_name");
    grant(key("bot", true), ask(), &as_cfo).has(json!({"decided_by_key_name": "bot"})).has(as_cfo);
}
