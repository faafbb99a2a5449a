//! Webhooks, retries, leases and deadlines.

use std::thread;
use std::time::Duration;

use chrono::{TimeDelta, Utc};

use crate::harness::*;

fn set(setting: &str, value: &str) -> Launch {
    Launch::default().set(setting, value)
}

#[test]
fn the_webhook_is_signed_and_carries_the_lease() {
    let world = World::new("");
    let attempt = world.begin();
    let Hook { request_line, headers, body } = &attempt.hook;
    assert_eq!(request_line, "POST /hook HTTP/1.1");
    assert_eq!(headers["content-type"], "application/json");
    assert_eq!(headers["rebuno-execution-id"], attempt.id);
    assert_eq!(headers["rebuno-signature"], format!("sha256={}", mac(SECRET, body)));
    assert!(attempt.hook.passes_standard_webhooks(SECRET));
    attempt.hook.json().is(json!({
        "execution_id": attempt.id, "dispatch_id": attempt.dispatch, "dispatch_attempt": 1,
        "lease_timeout_seconds": 120,
    }));
}

#[test]
fn only_the_latest_attempt_may_write() {
    let world = World::redelivering("");
    let first = world.begin();
    let step = first.starts("weigh", "{}");
    let second = first.again();
    assert_eq!((&second.dispatch, second.number), (&first.dispatch, 2));
    let foreign = world.begin().dispatch;
    assert_eq!(second.starts("weigh", "{}"), step);
    world.server.crash();

    let strangers = [second.with(|it| it.number = 3), second.with(|it| it.dispatch = foreign)];
    for stale in strangers.iter().chain([&first]) {
        stale.is_superseded();
        for reply in [
            stale.submit("tool_call", "weigh", "{}"),
            stale.complete(&step, 1),
            stale.post(&format!("/steps/{step}/fail"), json!({"error": {}})),
            stale.post("/suspend", ""),
            stale.post("/complete", json!({"output": 1})),
            stale.post("/fail", json!({"error": "no"})),
        ] {
            reply.fails(409, "lease_superseded");
        }
    }
    second.complete(&step, 2).ok().has(json!({"decision": "recorded"}));
}

#[test]
fn failed_deliveries_are_retried_across_kill_9_until_none_is_left() {
    let mut world = World::launched(set("DISPATCH_MAX_ATTEMPTS", "2"), "");
    world.agent.listen(Receiver::scripted([Answer::Status(404), Answer::HangUp]));
    let first = world.begin();
    first.logged("dispatch.failed", 1);
    first.is_superseded();
    world.server.crash();

    first.reaches("failed").has(json!({"failure_reason": "dispatch_exhausted"}));
    let failed = json!({"dispatch_id": first.dispatch, "status": "failed"});
    first.log_ends(&[
        ("dispatch.failed", merged(failed.clone(), json!({"attempt": 1}))),
        ("dispatch.failed", failed),
        ("execution.failed", json!({"reason": "dispatch_exhausted"})),
    ]);
}

#[test]
fn a_redirect_or_a_silent_webhook_is_a_failed_delivery() {
    let launch = set("DISPATCH_MAX_ATTEMPTS", "1").set("DISPATCH_TIMEOUT", "300ms");
    let (mut world, target) = (World::launched(launch, ""), Receiver::accepting());
    for answer in [Answer::Redirect(target.url()), Answer::Hang] {
        world.agent.listen(Receiver::scripted([answer]));
        world.create(json!({})).reaches("failed");
    }
    assert!(target.received().is_empty());
}

#[test]
fn a_lapsed_lease_is_delivered_again_and_spends_an_attempt() {
    let launch = set("DISPATCH_MAX_ATTEMPTS", "3").set("DISPATCH_LEASE_TIMEOUT", "300ms");
    let world = World::launched(launch, "");
    let first = world.begin();
    first.hook.json().has(json!({"lease_timeout_seconds": 0.3}));
    first.next();
    first.is_superseded();
    world.server.crash();

    first.reaches("failed").has(json!({"failure_reason": "dispatch_exhausted"}));
    // The crash may have cut the third short, and then it is replaced.
    let last = first.hooks().pop().unwrap().json();
    assert!(matches!(last["dispatch_attempt"].as_u64(), Some(3 | 4)), "{last}");
    first.logged("dispatch.failed", 0).is(json!([]));
}

#[test]
fn heartbeats_keep_a_lease_and_a_restart_gives_it_a_full_term() {
    let world = World::launched(set("DISPATCH_LEASE_TIMEOUT", "2s"), "");
    let attempt = world.begin();
    attempt.starts("weigh", "{}");
    let beyond_a_term = Utc::now() + TimeDelta::milliseconds(2300);
    while Utc::now() < beyond_a_term {
        attempt.post("/heartbeat", "").no_content();
        thread::sleep(Duration::from_millis(50));
    }
    // No record holds those heartbeats, so by the log alone the lease has run out.
    world.server.crash();
    attempt.post("/heartbeat", "").no_content();
    assert_eq!(attempt.hooks().len(), 1);
    assert_eq!(attempt.next().number, 2);
}

#[test]
fn a_delivery_cut_short_by_kill_9_is_fenced_off_and_made_again() {
    let mut world = World::launched(set("DISPATCH_MAX_ATTEMPTS", "1"), "");
    world.agent.listen(Receiver::scripted([Answer::Hang, Answer::Status(200)]));
    let first = world.begin();
    world.server.crash();
    let second = first.next();
    first.is_superseded();
    second.finish(json!(1));
}

#[test]
fn an_agent_that_does_not_answer_holds_up_no_other() {
    let mut world = World::launched(set("DISPATCH_CONCURRENCY", "2"), "");
    world.agent.listen(Receiver::scripted([Answer::Hang]));
    for _ in 0..4 {
        world.create(json!({}));
    }
    world.webhook.wait_for(2);
    Agent::register(&world.server, "packer").begin().finish(json!(1));
    assert_eq!(world.webhook.received().len(), 2);
}

#[test]
fn a_deadline_cancels_even_a_waiting_execution_after_kill_9() {
    let world = World::launched(set("DEADLINE_TIMEOUT", "500ms"), "");
    let both = [0, 1].map(|_| world.create(json!({"session": "aisle"})));
    world.server.crash();
    for execution in both {
        let (created, deadline) = (&execution.created, &execution.created["deadline_at"]);
        assert_eq!(deadline.time() - created["created_at"].time(), TimeDelta::milliseconds(500));
        execution.reaches("cancelled").has(json!({"failure_reason": "deadline_exceeded"}));
        execution.logged("execution.created", 1).has(json!([{"deadline_at": deadline}]));
    }
}
