//! The signed approval webhook and its outbox.

use std::sync::mpsc;

use crate::support::*;

const SECRET: &str = "whsec_test";

fn hooked(receiver: &Receiver) -> Value {
    supervised(json!({"approval_webhook_url": receiver.url(), "webhook_secret": SECRET}))
}

/// The newest delivery, once it is as `wanted` says.
#[track_caller]
fn delivery(server: &Server, wanted: impl Fn(&Value) -> bool) -> Value {
    let newest = || server.get("/webhook-deliveries").ok()["deliveries"].list().first().cloned();
    eventually("a delivery", || newest().filter(&wanted))
}

fn is_delivered(delivery: &Value) -> bool {
    delivery["status"] == "delivered"
}

#[test]
fn an_escalation_sends_a_signed_webhook() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let agent = server.agent(hooked(&receiver));
    let run = server.start(json!({"goal": "Refund é", "external_id": "t-1"}));
    let approval = run.escalates(REFUND, refund(40));

    let hook = &receiver.wait_for(1)[0];
    assert_eq!(hook.request_line, "POST /hook HTTP/1.1");
    assert_eq!(hook.headers["content-type"], "application/json");
    assert!(hook.is_signed_with(SECRET), "{hook:?}");
    let body = hook.json();
    body["timestamp"].time();
    body.is(json!({
        "event": "agent.approval_requested", "approval": approval.read(),
        "approval_url": format!("{}/ui/approvals/{}", server.url(), approval.id),
        "agent": {"id": agent["id"], "name": "support"},
        "run": {"id": run.id, "goal": "Refund é", "external_id": "t-1"},
        "timestamp": body["timestamp"],
    }));
    delivery(&server, is_delivered).has(json!({
        "id": hook.delivery(), "event": "agent.approval_requested", "agent_id": agent["id"],
        "run_id": run.id, "approval_id": approval.id, "next_attempt_at": null,
        "attempt_count": 1, "attempts": [{"status_code": 200, "error": null}],
    }));

    approval.approve().ok();
    server.get("/webhook-deliveries").ok()["deliveries"].has(json!([{"id": hook.delivery()}]));
    server.new_project().get("/webhook-deliveries").ok().has(json!({"deliveries": []}));
}

#[test]
fn the_standard_signature_covers_the_id_the_time_and_the_body() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let run = server.run_of(hooked(&receiver));
    let secrets = ["whsec_c2l4dGVlbiBieXRlIGtleQ==", "whsec_not base64", "c2VjcmV0", "pässword"];
    for (index, secret) in secrets.into_iter().enumerate() {
        server.edit(json!({"webhook_secret": secret}));
        run.escalates(REFUND, refund(index));
        let hook = receiver.wait_for(index + 1).remove(index);
        assert!(hook.is_signed_with(secret), "{secret}");

        let later = (hook.headers["webhook-timestamp"].parse::<u64>().unwrap() + 1).to_string();
        for (name, value) in [("webhook-id", "another".into()), ("webhook-timestamp", later)] {
            let mut replayed = hook.clone();
            replayed.headers.insert(name.into(), value);
            assert!(!replayed.passes_standard_webhooks(secret), "{name}");
        }
        assert!(!Hook { body: "{}".into(), ..hook }.passes_standard_webhooks(secret));
    }
}

#[test]
fn the_secret_outlasts_an_upsert_and_without_one_nothing_is_signed() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let run = server.run_of(hooked(&receiver));
    let again = supervised(json!({"name": "support", "approval_webhook_url": receiver.url()}));
    server.post("/agents", again).ok();
    run.escalates(REFUND, refund(1));
    assert!(receiver.wait_for(1)[0].is_signed_with(SECRET));

    server.edit(json!({"webhook_secret": null}));
    run.escalates(REFUND, refund(2));
    let hooks = receiver.wait_for(2);
    assert!(!hooks[1].headers.contains_key("x-reliant-signature"));
    assert!(!hooks[1].headers.contains_key("webhook-signature"));
    assert_ne!(hooks[0].delivery(), hooks[1].delivery());
}

#[test]
fn a_flaky_receiver_gets_the_same_delivery_until_it_accepts() {
    let receiver = Receiver::scripted([Answer::Status(503), Answer::Hang, Answer::Status(200)]);
    let server = Launch::default().set("WEBHOOK_TIMEOUT_SECONDS", "1").start();
    server.run_of(hooked(&receiver)).escalates(REFUND, refund(40));

    let failing = delivery(&server, |delivery| delivery["attempt_count"].as_u64() >= Some(2));
    server.crash();
    let attempts = &failing["attempts"];
    attempts[0].has(json!({"status_code": 503}));
    attempts[1].has(json!({"status_code": null}))["error"].string();
    assert!((attempts[1]["at"].time() - attempts[0]["at"].time()).num_seconds() >= 1);

    let delivered = delivery(&server, is_delivered);
    delivered.has(json!({"next_attempt_at": null}))["attempts"][0].is(attempts[0].clone());
    let hooks = receiver.received();
    assert!(hooks.len() >= 3);
    assert!(hooks.iter().all(|h| h.is_signed_with(SECRET) && delivered["id"] == h.delivery()));

    // A later delivery shows that the outbox has been through what a start-up owes.
    server.crash();
    let later = server.run().escalates(REFUND, refund(41));
    delivery(&server, |newest| newest["approval_id"] == later.id && is_delivered(newest));
    let repeats = receiver.received().into_iter().filter(|hook| delivered["id"] == hook.delivery());
    assert_eq!(repeats.count(), hooks.len());
}

#[test]
fn a_receiver_can_read_and_decide_the_approval_during_the_webhook() {
    let server = Server::new();
    let (client, (found, findings)) = (Client::clone(&server), mpsc::channel());
    let receiver = Receiver::answering(move |_, hook| {
        let path = format!("/agent-approvals/{}", hook.json()["approval"]["id"].string());
        let listed = client.get("/agent-approvals?status=pending");
        let _ = found.send((client.get(&path), listed, client.post(&(path + "/approve"), "")));
        Answer::Status(204)
    });
    let approval = server.run_of(hooked(&receiver)).escalates(REFUND, refund(40));

    let (read, listed, approved) = findings.recv_timeout(PATIENCE).unwrap();
    read.ok().has(json!({"id": approval.id, "status": "pending"}));
    listed.ok()["approvals"].has(json!([{"id": approval.id}]));
    approved.ok();
    delivery(&server, is_delivered);
}

#[test]
fn a_dead_receiver_holds_up_neither_the_guard_nor_another_receiver() {
    let (dead, alive) = (Receiver::scripted([Answer::Hang]), Receiver::accepting());
    // Longer than the test's patience: whatever waited for the dead one would fail.
    let server = Launch::default().set("WEBHOOK_TIMEOUT_SECONDS", "600").start();
    let run = server.run_of(hooked(&dead));
    together(10, |_| (0..15).for_each(|n| drop(run.escalates(REFUND, refund(n)))));
    dead.wait_for(1);

    let other = server.run_of(merged(hooked(&alive), json!({"name": "sales"})));
    let approval = other.escalates(REFUND, refund(1));
    alive.wait_for(1)[0].json()["approval"].has(json!({"id": approval.id}));
}

#[test]
fn a_redirect_or_a_hang_up_is_a_failed_attempt() {
    let elsewhere = Receiver::accepting();
    let receiver = Receiver::scripted([Answer::Redirect(elsewhere.url()), Answer::HangUp]);
    let server = Server::new();
    server.run_of(hooked(&receiver)).escalates(REFUND, refund(40));

    let failing = delivery(&server, |delivery| delivery["attempt_count"].as_u64() >= Some(2));
    failing.has(json!({"status": "pending"}))["attempts"][0].has(json!({"status_code": 307}));
    let latest = failing["attempts"].list().last().unwrap();
    latest["error"].string();
    assert!((failing["next_attempt_at"].time() - latest["at"].time()).num_seconds() >= 2);
    assert!(elsewhere.received().is_empty());
}

#[test]
fn notify_resolved_announces_decisions_and_expiry() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let run = server.run_of(merged(hooked(&receiver), json!({"notify_resolved": true})));
    let [approved, denied] = [1, 2].map(|amount| run.escalates(REFUND, refund(amount)));
    approved.approve().ok();
    denied.post("/deny", json!({"note": "Too much"})).ok();
    // No one reads this one, and the server goes down: only the timer can announce it.
    server.edit(json!({"approval_timeout_seconds": 0.5}));
    let expired = run.escalates(REFUND, refund(3));
    server.crash();

    for (approval, outcome) in [
        (approved, json!({"status": "approved", "validated_args": refund(1)})),
        (denied, json!({"status": "denied", "note": "Too much"})),
        (expired, json!({"status": "expired"})),
    ] {
        let announces = |hook: &Hook| {
            let body = hook.json();
            body["event"] == "agent.approval_resolved" && body["approval"]["id"] == approval.id
        };
        let hook = eventually("the webhook", || receiver.received().into_iter().find(announces));
        hook.json()["approval"].has(outcome);
        assert!(hook.is_signed_with(SECRET));
    }
}
