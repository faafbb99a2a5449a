//! Saving channels.

use super::*;

const HIDDEN: &str = "hunter2-do-not-show";

fn slack(receiver: &Receiver) -> Value {
    json!({"name": "chat", "type": "slack", "slack_channel": "C01", "api_url": receiver.url(),
        "token": HIDDEN, "signing_secret": HIDDEN})
}

fn email() -> Value {
    json!({"name": "mail", "type": "email", "host": "127.0.0.1", "username": "ops",
        "password": HIDDEN, "from": "Checkrein <bot@example.com>", "to": ["ann@example.com"]})
}

#[test]
fn a_channel_is_saved_with_defaults_and_survives_a_crash() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    server.agent(json!({}));
    let made = channel(&server, &receiver, json!({"agents": ["support"]}));
    made.has(
        json!({"version": 1, "agents": ["support"], "has_secret": true, "budget_percent": 80}),
    );
    assert_eq!(made["events"].list().len(), 8);
    server.post("/channels", email()).created().has(json!({"tls": "starttls", "port": 587}));
    server.crash();
    server.get("/channels/ops").ok().is(made.clone());
    // What was read can be sent back, and changes nothing.
    server.patch("/channels/ops", &made).ok().is(made.clone());
    server.delete(&format!("/channels/{}", made["id"].string())).ok();
    server.crash();
    server.get("/channels").ok()["channels"].has(json!([{"name": "mail"}]));
}

#[test]
fn of_edits_to_one_version_only_one_is_saved() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    channel(&server, &receiver, json!({}));
    let edit = |n| server.patch("/channels/ops", json!({"if_version": 1, "budget_percent": n + 1}));
    let (saved, refused): (Vec<_>, Vec<_>) =
        together(8, edit).into_iter().partition(|own| own.status == 200);
    assert_eq!(saved.len(), 1);
    refused.iter().for_each(|reply| drop(reply.refused(409, "conflict")));
    server.get("/channels/ops").ok().is(saved[0].ok());
}

#[test]
fn no_answer_log_or_error_shows_a_secret() {
    let echo = json!({"ok": false, "error": format!("bad token {HIDDEN}")}).to_string();
    let (receiver, server) = (Receiver::scripted([Answer::Body(401, &[], echo)]), Server::new());
    let url = format!("{}/{HIDDEN}", receiver.url());
    let mut said = vec![
        channel(&server, &receiver, json!({"url": url, "secret": HIDDEN})),
        server.post("/channels", slack(&receiver)).created(),
        // The receiver speaks no SMTP, and this channel wants no events.
        server.post("/channels", merged(email(), only(&[]))).created(),
        server.post("/channels/ops/test", "").ok(),
        server.post("/channels/chat/test", "").ok(),
    ];
    for field in ["secret", "url", "token", "signing_secret", "password"] {
        said.push(server.patch("/channels/ops", json!({field: [HIDDEN]})).expect(400));
    }
    server.run_of(json!({})).halt();
    let has_failed =
        |all: &Vec<Value>| all.iter().filter(|own| own["error"].is_string()).count() == 2;
    said.extend(eventually("two failures", || Some(deliveries(&server)).filter(has_failed)));
    said.extend(["/channels", "/audit"].map(|path| server.get(path).ok()));
    let pages = [
        "/ui/webhooks",
        "/ui/channels",
        "/ui/channels/ops",
        "/ui/channels/chat",
        "/ui/channels/mail",
    ];
    let pages = pages.map(|path| server.signed_in().get(path).raw(200).to_owned()).concat();
    let all = format!("{said:?}{pages}{}", server.logs());
    assert!(!all.contains(HIDDEN), "{all}");
}

#[test]
fn a_secret_does_not_follow_its_channel_to_another_server() {
    let (receiver, elsewhere, server) =
        (Receiver::accepting(), Receiver::accepting(), Server::new());
    server.post("/channels", slack(&receiver)).created();
    server.post("/channels", email()).created();
    server.patch("/channels/chat", json!({"api_url": elsewhere.url()})).invalid("`token`");
    server.patch("/channels/mail", json!({"host": "localhost"})).invalid("`password`");
    server.patch("/channels/mail", json!({"port": 2525})).invalid("`password`");
    server.patch("/channels/mail", json!({"tls": "none"})).invalid("never sent in clear");
    server.patch("/channels/mail", json!({"tls": "none", "username": null})).ok();
}

#[test]
fn bad_settings_are_refused_by_name() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let hook = json!({"name": "ops", "type": "webhook", "url": receiver.url(), "secret": "s"});
    for (good, bad, culprit) in [
        (&hook, json!({"url": "ftp://127.0.0.1/"}), "`url`"),
        (&hook, json!({"secret": null}), "`secret`"),
        (&hook, json!({"token": "xoxb"}), "`token` is only for"),
        (&hook, json!({"events": ["agent.run_halt"]}), "`events`"),
        (&hook, json!({"agents": ["nobody"]}), "`nobody`"),
        (&hook, json!({"budget_percent": 101}), "`budget_percent`"),
        (&hook, json!({"window_seconds": 0}), "`window_seconds`"),
        (&hook, json!({"secret": "s".repeat(3000)}), "over the limit"),
        (&slack(&receiver), json!({"slack_channel": "#ops"}), "`slack_channel`"),
        (&slack(&receiver), json!({"token": "a\r\nHost: b"}), "`token`"),
        (&email(), json!({"to": []}), "`to`"),
        (&email(), json!({"to": ["a@example.com\r\nBcc: b@example.com"]}), "`to`"),
        (&email(), json!({"from": "nobody"}), "`from`"),
        (&email(), json!({"host": "smtp://127.0.0.1"}), "`host`"),
        (&email(), json!({"tls": "none"}), "`tls`"),
        (&email(), json!({"password": null}), "`password`"),
    ] {
        server.post("/channels", merged(good.clone(), bad)).invalid(culprit);
    }
    server.get("/channels").ok().is(json!({"channels": []}));

    (0..20).for_each(|n| drop(channel(&server, &receiver, json!({"name": n.to_string()}))));
    server.post("/channels", hook).invalid("20 channels");
    server.patch("/channels/1", json!({"name": "2"})).refused(409, "conflict");
    server.patch("/channels/1", json!({"type": "slack"})).invalid("`type`");
}

#[test]
fn a_test_is_signed_and_says_why_it_failed() {
    let receiver = Receiver::scripted([Answer::Status(204), Answer::Status(500)]);
    let server = Server::new();
    channel(&server, &receiver, json!({}));
    server
        .post("/channels/ops/test", "")
        .ok()
        .is(json!({"success": true, "status_code": 204, "error": null}));
    let hook = &receiver.received()[0];
    assert!(hook.is_signed_with(SECRET));
    hook.json().has(json!({"event": "channel.test", "channel": {"name": "ops"}}));
    let failed = json!({"success": false, "error": "the receiver answered HTTP 500"});
    server.post("/channels/ops/test", "").ok().has(failed);
}
