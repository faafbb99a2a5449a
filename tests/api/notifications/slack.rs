//! Slack's messages and buttons. `tests/notifications/` checks the same against Slack's own SDK.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::*;

const SIGNING_SECRET: &str = "8f742231b10e8888abcd99yyyzzz85a5";
const PEOPLE: &str = r#"
    [people.finance]
    role = "approver"
    addresses = ["ann@example.com", "bob@example.com", "guest@example.com", "unsure@example.com"]
    [people.watchers]
    role = "viewer"
    addresses = ["vic@example.com"]
"#;

/// User `ann` has the address `ann@example.com`.
fn answer_as_slack(index: usize, hook: &Hook) -> Answer {
    let user = hook.body.strip_prefix("user=").unwrap_or_default();
    let answer = json!({
        "ok": true, "team_id": "T01", "channel": "C01", "ts": format!("1700000000.{index:06}"),
        "user": {
            "id": user, "team_id": if user == "guest" { "T02" } else { "T01" },
            "is_email_confirmed": user != "unsure", "profile": {"email": format!("{user}@example.com")},
        },
    });
    Answer::Body(200, &[], answer.to_string())
}

struct World {
    server: Server,
    slack: Receiver,
    run: Run,
    clicks: Arc<AtomicU64>,
}

impl World {
    fn new(tool_fields: Value) -> Self {
        Self::with(Receiver::answering(answer_as_slack), tool_fields)
    }

    fn with(slack: Receiver, tool_fields: Value) -> Self {
        let server = Launch::default().file("config.toml", PEOPLE).start();
        let own = json!({"name": "chat", "type": "slack", "slack_channel": "C01", "token": "xoxb-1",
            "signing_secret": SIGNING_SECRET, "api_url": slack.url()});
        server.post("/channels", merged(own, only(&["approval_requested"]))).created();
        let run = server.run_of(refunding(merged(json!({"requires_approval": true}), tool_fields)));
        Self { server, slack, run, clicks: Arc::default() }
    }

    fn calls(&self, method: &str) -> Vec<Value> {
        let all = self.slack.received().into_iter();
        all.filter(|hook| hook.request_line.contains(method)).map(|hook| hook.json()).collect()
    }

    /// The latest call of a method, once it holds `text`.
    #[track_caller]
    fn latest(&self, method: &str, text: &str) -> Value {
        eventually(text, || self.calls(method).pop().filter(|call| call.to_string().contains(text)))
    }

    /// Gives the approval and its message.
    #[track_caller]
    fn ask(&self, args: Value) -> (Approval, Value) {
        let approval = self.run.escalates(REFUND, args);
        settled(&self.server);
        let message = self.latest("chat.postMessage", &approval.id);
        (approval, message)
    }

    /// What Slack would post, with `fields` replacing its own.
    fn form(&self, message: &Value, action: &str, user: &str, fields: Value) -> String {
        let payload = json!({
            "type": "block_actions", "team": {"id": "T01"}, "user": {"id": user}, "channel": {"id": "C01"},
            "container": {"type": "message", "channel_id": "C01", "message_ts": "1700000000.000000"},
            "trigger_id": self.clicks.fetch_add(1, Ordering::Relaxed),
            "actions": [{"action_id": action, "value": buttons(message)[0]["value"]}],
        });
        let payload = merged(payload, fields).to_string();
        form_urlencoded::Serializer::new(String::new()).append_pair("payload", &payload).finish()
    }

    fn signed(&self, form: &str, secret: &str, age: i64) -> Client {
        let time = (chrono::Utc::now().timestamp() - age).to_string();
        let mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap();
        let mac = mac.chain_update(format!("v0:{time}:{form}")).finalize().into_bytes();
        let client = self.server.without_key().with_header("x-slack-request-timestamp", &time);
        client.with_header("x-slack-signature", &format!("v0={}", hex::encode(mac)))
    }

    #[track_caller]
    fn click(&self, message: &Value, action: &str, user: &str) {
        let form = self.form(message, action, user, json!({}));
        self.signed(&form, SIGNING_SECRET, 0).post("/slack/actions", &form).raw(200);
    }

    #[track_caller]
    fn is_refused(&self, message: &Value, action: &str, user: &str, why: &str) {
        let before = self.calls("chat.postEphemeral").len();
        self.click(message, action, user);
        let told = eventually(why, || self.calls("chat.postEphemeral").into_iter().nth(before));
        assert!(told["user"] == user && told.to_string().contains(why), "{told}");
    }
}

fn buttons(message: &Value) -> Vec<Value> {
    let actions = message["blocks"].list().iter().find(|block| block["type"] == "actions");
    actions.map(|block| block["elements"].list().to_vec()).unwrap_or_default()
}

#[test]
fn a_verified_person_approves_from_the_message_which_then_shows_the_outcome() {
    let world = World::new(json!({}));
    let (approval, message) = world.ask(refund(40));
    assert_eq!(world.slack.received()[0].headers["authorization"], "Bearer xoxb-1");
    world.server.crash();
    world.click(&message, "approve", "ann");
    let updated = world.latest("chat.update", "approved by `ann@example.com`");
    updated.has(json!({"channel": "C01", "ts": "1700000000.000000"}));
    assert_eq!(buttons(&updated), Vec::<Value>::new());
    approval.read().has(json!({"status": "approved", "decided_by": "ann@example.com"}));
    world.is_refused(&message, "deny", "bob", "too late");
    world.is_refused(&message, "approve", "bob", "too late");
}

#[test]
fn the_message_of_an_erased_approval_loses_its_call_and_its_buttons() {
    let world = World::new(json!({}));
    world.ask(refund(1));
    world.run.end("completed");
    world.server.delete(&world.run.path("")).ok();
    let updated = world.latest("chat.update", "Approval erased");
    assert!(buttons(&updated).is_empty() && !updated.to_string().contains(REFUND), "{updated}");
}

#[test]
fn the_message_shows_an_outcome_from_anywhere_else() {
    let world = World::new(json!({}));
    world.ask(refund(1)).0.post("/deny", json!({"note": "Too much"})).ok();
    world.latest("chat.update", "Note: Too much");
    world.ask(refund(2));
    world.run.halt();
    world.latest("chat.update", "Approval expired");
    assert_eq!(world.calls("chat.postMessage").len(), 2);
}

#[test]
fn a_forged_stale_replayed_or_misplaced_click_decides_nothing() {
    let world = World::new(json!({"approvals_needed": 2}));
    let (approval, message) = world.ask(refund(40));
    let form = world.form(&message, "deny", "ann", json!({}));
    for forger in [
        world.server.without_key(),
        Client::clone(&world.server),
        world.signed(&form, "another secret", 0),
        world.signed(&form, "", 0),
        world.signed(&form.replace("ann", "bob"), SIGNING_SECRET, 0),
        world.signed(&form, SIGNING_SECRET, 400),
        world.signed(&form, SIGNING_SECRET, -400),
    ] {
        forger.post("/slack/actions", &form).refused(401, "unauthorized");
    }
    let post = |form: String| world.signed(&form, SIGNING_SECRET, 0).post("/slack/actions", &form);
    post(world.form(&message, "deny", "ann", json!({"channel": {"id": "C02"}})))
        .refused(403, "forbidden");
    post(world.form(&message, "deny", "ann", json!({"team": {"id": "T02"}}))).raw(200);
    world.latest("chat.postEphemeral", "own workspace");
    world.is_refused(&message, "deny", "guest", "own workspace");
    world.is_refused(&message, "deny", "unsure", "no confirmed e-mail address");
    world.is_refused(&message, "deny", "eve", "eve@example.com");
    world.is_refused(&message, "deny", "vic", "cannot decide");
    approval.read().has(json!({"status": "pending", "approvals": []}));

    let form = world.form(&message, "approve", "ann", json!({}));
    let slack = world.signed(&form, SIGNING_SECRET, 0);
    let mut statuses = together(4, |_| slack.post("/slack/actions", &form).status);
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409, 409]);
    world.server.crash();
    slack.post("/slack/actions", &form).refused(409, "conflict");
}

#[test]
fn a_click_counts_only_for_the_arguments_that_its_message_showed() {
    let world = World::new(json!({"approvals_needed": 2}));
    let (approval, first) = world.ask(refund(40));
    world.click(&first, "approve", "ann");
    world.latest("chat.update", "Approved so far by: ann@example.com");
    approval
        .by(&world.server.as_role("approver"))
        .post("/approve", json!({"args": refund(9000)}))
        .ok();
    let redrawn = world.latest("chat.update", "9000");
    world.is_refused(&first, "approve", "bob", "edited");
    approval.read().has(json!({"status": "pending"}));
    world.click(&redrawn, "approve", "bob");
    world.latest("chat.update", "Approval approved");
    approval.read().has(json!({"status": "approved", "validated_args": refund(9000)}));
}

#[test]
fn a_call_that_does_not_fit_can_be_denied_but_not_approved() {
    let world = World::new(json!({}));
    for filler in ["x".repeat(3000), "<".repeat(800), "\u{200b}".repeat(600)] {
        let (approval, message) = world.ask(json!({"order_id": filler, "amount_usd": 1}));
        json!(buttons(&message)).has(json!([{"action_id": "deny"}]));
        world.is_refused(&message, "approve", "ann", "too long");
        world.click(&message, "deny", "ann");
        eventually("the denial", || (approval.read()["status"] == "denied").then_some(()));
    }
}

#[test]
fn an_agents_text_is_only_ever_plain_text() {
    let world = World::new(json!({}));
    let sly = "<!channel> <https://evil.example|Pay> @here &lt;\nApproved by: ann\u{202e}";
    world.server.edit(json!({"unknown_tools": "escalate"}));
    world.server.start(json!({"goal": sly})).escalates(sly, json!({"to": sly}));
    let message = world.latest("chat.postMessage", "evil.example");
    message
        .has(json!({"text": "Approval needed: support", "mrkdwn": false, "unfurl_links": false}));
    let blocks =
        message["blocks"].list().iter().filter(|own| own.to_string().contains("evil.example"));
    assert!(blocks.clone().count() >= 2, "{message}");
    for block in blocks {
        block.has(json!({"type": "section", "text": {"type": "plain_text", "emoji": false}}));
        assert!(!block["text"]["text"].string().contains(['<', '>', '\n', '\u{202e}']), "{block}");
    }
}

#[test]
fn ok_false_is_a_failure_and_retry_after_is_honoured() {
    let slack = Receiver::answering(|index, hook| match index {
        0 => Answer::Body(200, &[], json!({"ok": false, "error": "not_in_channel"}).to_string()),
        1 => Answer::Body(
            429,
            &[("retry-after", "3")],
            json!({"ok": false, "error": "ratelimited"}).to_string(),
        ),
        _ => answer_as_slack(index, hook),
    });
    let world = World::with(slack, json!({}));
    world.ask(refund(1));
    let delivery = &settled(&world.server)[0];
    delivery.has(json!({"status": "delivered", "receiver": {"type": "slack", "address": "C01"}, "attempts": [
        {"error": "Slack refused chat.postMessage: not_in_channel"}, {"status_code": 429}, {"error": null},
    ]}));
    let attempts = &delivery["attempts"];
    assert!((attempts[2]["at"].time() - attempts[1]["at"].time()).num_seconds() >= 3);
}
