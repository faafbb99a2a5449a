//! The live stream.

use crate::support::*;

#[test]
fn a_runs_events_arrive_in_order() {
    let server = Server::new();
    let mut stream = Stream::open(&server, "");
    let run = server.run_of(supervised(json!({})));
    run.allows("think", "{}");
    run.spend(7, 0.0).ok();
    let approval = run.escalates(REFUND, refund(40));
    approval.approve().ok();
    run.end("completed");

    let events = stream.events(6);
    events.has(json!([
        {"type": "run.started"},
        {"type": "step", "data": {"index": 0, "type": "llm_turn", "tokens": 7}},
        {"type": "step", "data": {"index": 1, "type": "approval_gate"}},
        {"type": "approval.requested", "data": {"id": approval.id, "args": refund(40)}},
        {"type": "approval.resolved", "data": {"id": approval.id, "status": "approved"}},
        {"type": "run.completed", "data": {"status": "completed"}},
    ]));
    for event in events.list() {
        event.has(json!({"run_id": run.id, "agent_id": run.started["agent_id"]}))["at"].time();
    }
}

#[test]
fn what_a_reader_has_sent_does_not_add_up_against_it() {
    let server = Launch::default().set("MAX_MEMORY_BYTES", "67108864").start();
    let mut stream = Stream::open(&server, "");
    (0..1500).for_each(|_| stream.send_ignored(12_000));
    server.run_of(json!({}));
    stream.event().has(json!({"type": "run.started"}));
}

#[test]
fn every_way_of_stopping_is_announced() {
    let server = Server::new();
    server.agent(json!({"max_steps": 1}));
    let mut stream = Stream::open(&server, "");
    let halted = |reason| json!({"type": "run.halted", "data": {"halt_reason": reason}});
    let (started, step) = (json!({"type": "run.started"}), json!({"type": "step"}));

    server.run().end("failed");
    stream.events(2).has(json!([started, {"type": "run.failed"}]));
    server.run().spend(0, 0.0).ok();
    stream.events(3).has(json!([started, step, halted("budget_steps")]));
    server.start(json!({"max_usd": 0}));
    stream.events(2).has(json!([started, halted("budget_usd")]));
    server.run().halt();
    stream.events(2).has(json!([started, halted("manual")]));
}

#[test]
fn expiry_is_announced_without_anyone_reading() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({"approval_timeout_seconds": 0.1})));
    let mut stream = Stream::open(&server, "");
    let approval = run.escalates(REFUND, refund(40));
    let expired = json!({"id": approval.id, "status": "expired"});
    stream.events(3)[2].has(json!({"type": "approval.resolved", "data": expired}));
}

#[test]
fn a_reader_sees_only_its_project_and_the_agent_that_it_asked_for() {
    let server = Server::new();
    let (support, stranger) = (server.agent(json!({}))["id"].string(), server.new_project());
    let mut filtered = Stream::open(&server, &format!("&agent_id={support}"));
    let (mut whole, mut foreign) = (Stream::open(&server, ""), Stream::open(&stranger, ""));

    let sales = server.run_of(json!({"name": "sales"}));
    let theirs = stranger.run_of(json!({}));
    let ours = server.run();
    filtered.event().has(json!({"run_id": ours.id}));
    whole.events(2).each("run_id").is(json!([sales.id, ours.id]));
    foreign.event().has(json!({"run_id": theirs.id}));
}

#[test]
fn the_stream_needs_a_key_and_closes_when_it_is_deleted() {
    let server = Server::new();
    for query in ["", "key=", "key=rel_wrong"] {
        assert_eq!(Stream::try_open(&server, query).err(), Some(401));
    }
    let key = server.post("/keys", json!({"name": "wall", "role": "viewer"})).created();
    let mut revoked = Stream::open(&server.with_key(&key["key"].string()), "");
    let mut kept = Stream::open(&server, "");

    server.delete(&format!("/keys/{}", key["id"].string())).ok();
    server.run_of(json!({}));
    assert!(revoked.receive().unwrap_err().contains("key"));
    kept.event().has(json!({"type": "run.started"}));
}

#[test]
fn concurrent_steps_are_announced_in_order_and_only_once_durable() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    let mut stream = Stream::open(&server, "");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let step = || server.try_send("POST", &run.path("/steps"), r#"{"type":"llm_turn"}"#);
            scope.spawn(move || (0..500).take_while(|_| step().is_ok()).count());
        }
        let events = stream.events(200);
        server.kill();
        events.each("data").each("index").is((0..200).collect());
    });
    server.start_again();
    assert!(run.trace()["steps"].list().len() >= 200);
}

#[test]
fn a_reader_that_falls_behind_is_closed_with_a_reason_and_misses_nothing_before_it() {
    const STEPS: usize = 4000;
    // On a busy machine the steps take longer than a stalled client is usually given.
    let server = Launch::default().set("CLIENT_TIMEOUT_SECONDS", "600").start();
    let run = server.run_of(json!({}));
    let mut stalled = Stream::open(&server, "");
    let item =
        json!({"run_id": run.id, "step": {"type": "llm_turn", "output": "x".repeat(10_000)}});
    let batch = json!({"items": vec![item; 200]}).to_string();
    for _ in 0..STEPS / 200 {
        server.post("/agent-runs/batch", &batch).raw(200);
    }

    for index in 0..STEPS {
        match stalled.receive() {
            Ok(event) => assert_eq!(event["data"]["index"], index),
            Err(reason) => return assert!(reason.contains("behind"), "{reason}"),
        }
    }
    panic!("the server held every event for a reader that took none");
}
