//! Webhooks for the ends of executions.

use crate::support::*;
use crate::world::*;

#[track_caller]
fn subscribe(world: &World, receiver: &Receiver, fields: Value) -> (Value, String) {
    let webhook = merged(json!({"name": "alerts", "url": receiver.url()}), fields);
    let webhook = world.post("/webhooks", webhook).created();
    let path = format!("/webhooks/{}", webhook["id"].string());
    (webhook, path)
}

fn deliveries(world: &World, query: &str) -> Value {
    world.get(&format!("/webhook-deliveries?{query}")).ok()["deliveries"].take()
}

#[test]
fn a_delivery_is_signed_and_retried_across_a_crash() {
    let (world, receiver) =
        (World::new(), Receiver::scripted([Answer::Status(500), Answer::Status(200)]));
    let (webhook, _) = subscribe(&world, &receiver, json!({"secret": "s3cret"}));
    let stored = world.stored(&world.execute(json!({}), [invalid()]).expect(207));
    receiver.wait_for(1);
    world.crash();
    let hooks = receiver.wait_for(2);
    assert_eq!((hooks[0].delivery(), &hooks[0].body), (hooks[1].delivery(), &hooks[1].body));
    assert!(hooks[1].is_signed_with("s3cret"));
    assert_eq!(hooks[1].headers["x-reliant-event"], "execution.failed");
    hooks[1].json().is(json!({
        "event": "execution.failed", "execution_id": stored["id"], "schema_id": stored["schema_id"],
        "provider": "openai", "model": "test", "attempts": 3, "latency_ms": stored["latency_ms"],
        "status": "FAILED", "timestamp": hooks[1].json()["timestamp"],
    }));
    eventually("the delivery", || deliveries(&world, "status=delivered").get(0).cloned()).has(
        json!({
            "id": hooks[0].delivery(), "webhook_id": webhook["id"], "execution_id": stored["id"],
        }),
    );
    deliveries(&world, "agent_id=nobody").is(json!([]));
}

#[test]
fn plain_http_needs_no_root_certificates() {
    let bare =
        |launch: Launch, _: &_| launch.file("none.pem", "").variable("SSL_CERT_FILE", "none.pem");
    let (world, receiver) = (World::launched(bare), Receiver::accepting());
    let (_, path) = subscribe(&world, &receiver, json!({}));
    world.post(&format!("{path}/test"), "").ok().has(json!({"success": true, "error": null}));
    world.execute(json!({}), [valid()]).ok();
}

#[test]
fn a_webhook_hears_only_its_events_and_its_user_while_it_is_active() {
    let (world, receiver) = (World::new(), Receiver::accepting());
    let (all, path) = subscribe(&world, &receiver, json!({}));
    let (anns, _) =
        subscribe(&world, &receiver, json!({"user_id": "ann", "events": ["execution.success"]}));
    world.schema(json!({"safe_fallback": {}}));
    world.execute(json!({"user_id": "bob"}), [valid()]).ok();
    world.execute(json!({"user_id": "ann"}), [valid()]).ok();
    world.execute(json!({"user_id": "ann"}), [invalid()]).expect(207);
    world.put(&path, json!({"is_active": false})).ok();
    world.execute(json!({}), [invalid()]).expect(207);
    deliveries(&world, "").has(json!([
        {"webhook_id": all["id"], "event": "execution.fallback"},
        {"webhook_id": anns["id"], "event": "execution.success"},
    ]));
}

#[test]
fn webhooks_are_merged_listed_and_deleted_and_never_show_their_secret() {
    let (world, receiver) = (World::new(), Receiver::accepting());
    let (webhook, path) =
        subscribe(&world, &receiver, json!({"user_id": "ann", "secret": "s3cret"}));
    webhook.is(json!({
        "id": webhook["id"], "user_id": "ann", "name": "alerts", "url": receiver.url(),
        "has_secret": true, "events": ["execution.failed", "execution.fallback"], "is_active": true,
        "created_at": webhook["created_at"],
    }));
    let renamed = world.put(&path, json!({"name": "pager"})).ok();
    renamed.is(merged(webhook, json!({"name": "pager"})));
    world.get("/webhooks?user_id=ann").ok().is(json!({"webhooks": [renamed]}));
    world.get("/webhooks?user_id=bob").ok().is(json!({"webhooks": []}));

    assert_eq!(world.delete(&path).raw(204), "");
    world.delete(&path).refused(404, "not_found").has(json!({"error": "Webhook not found"}));
}

#[test]
fn a_wrong_webhook_is_refused() {
    let (world, receiver) = (World::new(), Receiver::accepting());
    let create = |fields| {
        world.post("/webhooks", merged(json!({"name": "n", "url": receiver.url()}), fields))
    };
    create(json!({"url": "not a url"})).invalid("`url`");
    create(json!({"url": null})).invalid("`url` is required");
    create(json!({"events": ["execution.running"]})).invalid("`execution.success`");
}

#[test]
fn a_test_is_signed_and_does_not_show_the_receivers_body() {
    let (world, receiver) =
        (World::new(), Receiver::scripted([Answer::Body(418, &[], "private".into())]));
    let (_, path) = subscribe(&world, &receiver, json!({"secret": "s3cret"}));
    let answer = world.post(&(path + "/test"), "").ok();
    let hook = &receiver.received()[0];
    assert!(hook.is_signed_with("s3cret"));
    answer.is(json!({
        "success": false, "status_code": 418, "error": null, "response_body": null, "payload": hook.json(),
    }));
    hook.json().has(json!({"event": "execution.failed", "test": true}));
}

#[test]
fn what_is_owed_to_a_deleted_webhook_is_given_up() {
    let (world, receiver) = (World::new(), Receiver::scripted([Answer::Status(500)]));
    let (_, path) = subscribe(&world, &receiver, json!({}));
    world.execute(once(), [invalid()]).expect(207);
    world.delete(&path).raw(204);
    let failed = eventually("the delivery", || deliveries(&world, "status=failed").get(0).cloned());
    failed["attempts"].list().last().unwrap()["error"].mentions("the webhook has been deleted");
}
