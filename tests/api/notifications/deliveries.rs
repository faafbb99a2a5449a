//! Receivers that are dead, mended, new, or asked for again.

use super::*;

fn ids(bodies: &[Value]) -> Vec<(String, String)> {
    let pair =
        |body: &Value| (body["approval"]["id"].string(), body["approval"]["status"].string());
    bodies.iter().map(pair).collect()
}

/// With a timeout longer than the test's patience, so that whatever waits for it fails.
fn patient_server() -> Server {
    Launch::default().set("WEBHOOK_TIMEOUT_SECONDS", "600").start()
}

#[test]
fn mending_a_url_sends_what_is_owed_at_once_in_order_and_no_closed_approval_as_pending() {
    let wait = Answer::Body(429, &[("retry-after", "3000")], String::new());
    for (is_channel, fault) in
        [(false, Answer::Hang), (false, wait.clone()), (true, Answer::Hang), (true, wait)]
    {
        let (dead, mended, server) =
            (Receiver::scripted([fault]), Receiver::accepting(), patient_server());
        let run = server.run_of(supervised(json!({})));
        let point_at = |receiver: &Receiver| match is_channel {
            true => server.patch("/channels/ops", json!({"url": receiver.url()})).ok(),
            false => server
                .edit(json!({"approval_webhook_url": receiver.url(), "notify_resolved": true})),
        };
        is_channel.then(|| channel(&server, &mended, json!({"storm_after": 100})));
        point_at(&dead);
        let asked = Vec::from_iter((0..12).map(|n| run.escalates(REFUND, refund(n))));
        asked[3].deny().ok();
        dead.wait_for(1);

        point_at(&mended);
        let pending = asked.iter().filter(|own| own.id != asked[3].id);
        let mut expected =
            Vec::from_iter(pending.map(|own| (own.id.clone(), "pending".to_owned())));
        expected.push((asked[3].id.clone(), "denied".into()));
        assert_eq!(ids(&told(&server, &mended)), expected, "to a channel: {is_channel}");
        let skipped = json!([{"approval_id": asked[3].id, "error": "the approval closed before this was sent"}]);
        server.get("/webhook-deliveries?status=skipped").ok()["deliveries"].has(skipped);
    }
}

#[test]
fn a_new_url_or_channel_hears_once_of_the_approvals_that_are_pending() {
    let (of_agent, of_channel, server) =
        (Receiver::accepting(), Receiver::accepting(), Server::new());
    let run = server.run_of(supervised(json!({})));
    let asked = [1, 2, 3].map(|n| run.escalates(REFUND, refund(n)));
    asked[1].approve().ok();
    server.edit(json!({"approval_webhook_url": of_agent.url()}));
    channel(&server, &of_channel, json!({}));
    server.crash();
    for receiver in [&of_agent, &of_channel] {
        eventually("both", || (told(&server, receiver).len() == 2).then_some(()));
    }
    server.edit(json!({"webhook_secret": "new"}));
    server.patch("/channels/ops", json!({"secret": "new"})).ok();
    let last = run.escalates(REFUND, refund(4));
    for receiver in [&of_agent, &of_channel] {
        let expected =
            [&asked[0], &asked[2], &last].map(|own| (own.id.clone(), "pending".to_owned()));
        assert_eq!(ids(&told(&server, receiver)), expected);
    }
}

#[test]
fn send_now_revives_a_failed_delivery_and_cuts_a_wait_short() {
    let wait = Answer::Body(503, &[("retry-after", "3000")], String::new());
    let (receiver, server) = (Receiver::scripted([wait, Answer::Status(200)]), Server::new());
    let hooked = json!({"approval_webhook_url": receiver.url(), "notify_resolved": true});
    let approval = server.run_of(supervised(hooked)).escalates(REFUND, refund(1));
    let waiting = eventually("a refusal", || {
        deliveries(&server).pop().filter(|own| own["error"].is_string())
    });
    let address = receiver.url().replace("/hook", "/***");
    waiting.has(json!({"receiver": {"type": "agent", "name": "support", "address": address}}));
    assert_eq!(
        (waiting["next_attempt_at"].time() - waiting["attempts"][0]["at"].time()).num_seconds(),
        3000
    );
    let send = |own: &Value| {
        server.post(&format!("/webhook-deliveries/{}/send", own["id"].string()), "").ok()
    };

    approval.deny().ok();
    server.edit(json!({"approval_webhook_url": null}));
    send(&waiting).has(json!({"status": "pending"}));
    let all = settled(&server);
    json!(all).has(
        json!([{"status": "skipped"}, {"status": "failed", "error": "the URL has been removed"}]),
    );

    server.edit(json!({"approval_webhook_url": receiver.url()}));
    send(&all[1]);
    server.crash();
    settled(&server)[1].has(json!({"status": "delivered", "error": null}));
    assert_eq!(all[1]["id"], receiver.received()[1].delivery());
}

#[test]
fn a_dead_channel_delays_no_guard_and_no_other_channel_and_owes_only_so_much() {
    let (dead, alive, server) =
        (Receiver::scripted([Answer::Hang]), Receiver::accepting(), patient_server());
    let settings =
        merged(only(&["approval_requested"]), json!({"window_seconds": 1, "storm_after": 1}));
    let dead_id =
        channel(&server, &dead, merged(settings.clone(), json!({"name": "dead"})))["id"].string();
    channel(&server, &alive, settings);
    let run = server.run_of(supervised(json!({})));
    together(10, |_| (0..20).for_each(|n| drop(run.escalates(REFUND, refund(n)))));

    let count = |hook: &Hook| hook.json()["count"].as_u64().unwrap_or(1);
    eventually("all 200", || {
        (alive.received().iter().map(count).sum::<u64>() == 200).then_some(())
    });
    let owed = server.get(&format!("/webhook-deliveries?channel_id={dead_id}")).ok();
    let owed = owed["deliveries"].list();
    assert!(owed.len() <= 7, "{owed:?}");
    assert_eq!(owed.iter().map(|own| own["count"].as_u64().unwrap_or(1)).sum::<u64>(), 200);
    assert_eq!(dead.received().len(), 1);

    server.delete("/channels/dead").ok();
    let gone = json!({"status": "failed", "receiver": {"name": null}, "error": "the channel has been deleted"});
    let all = settled(&server);
    all.iter()
        .filter(|own| own["receiver"]["id"] == dead_id)
        .for_each(|own| _ = own.has(gone.clone()));
}
