//! Health, metrics, logs and shutting down.

use crate::support::*;

/// The sum of the series whose names, after the common prefix, begin with `name`.
#[track_caller]
fn metric(server: &Server, name: &str) -> f64 {
    let (reply, name) = (server.without_key().get("/metrics"), format!("checkrein_{name}"));
    let series = reply.raw(200).lines().filter(|line| line.starts_with(&name));
    let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
    values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {name} in {}", reply.text))
}

#[test]
fn health_and_readiness_need_no_key() {
    let server = Server::new();
    let anyone = server.without_key();
    let health = anyone.get("/health").ok();
    health.has(json!({"status": "ok"}))["timestamp"].time();
    health["version"].string();
    anyone.get("/v0/health").ok().is(json!({"status": "ok"}));
    anyone.get("/v0/ready").ok().is(json!({"status": "ready"}));
}

#[test]
fn head_is_answered_as_get_is_but_for_the_body() {
    let server = Server::new();
    let (got, headed) = (server.get("/v0/ready"), server.send("HEAD", "/v0/ready", ""));
    assert_eq!(headed.raw(200), "");
    assert_eq!(headed.headers["content-length"], got.headers["content-length"]);
    assert_eq!(server.send("HEAD", "/backup", "").raw(200), "");
    server.without_key().send("HEAD", "/backup", "").raw(401);
    assert_eq!(server.send("HEAD", "/agent-runs/batch", "").headers["allow"], "POST");
    server.get("/health").ok();
}

#[test]
fn runs_that_hold_much_leave_memory_once_it_is_overfull() {
    let server = Launch::default().set("RUN_MEMORY_BYTES", "20000").start();
    let tool = json!({"name": "note", "args_schema": {}, "requires_approval": true});
    let (light, text) = (server.run_of(json!({"tools": [tool]})), "x".repeat(100_000));
    let with_goal = server.start(json!({"goal": text}));
    let approval = server.run().escalates("note", json!({"text": text}));
    eventually("the two heavy runs to leave", || {
        light.allows("think", "{}");
        (metric(&server, "runs_loaded") == 1.0).then_some(())
    });
    assert_eq!(with_goal.trace()["goal"], text);
    approval.approve().ok();
    approval.claim().ok().is(json!({"validated_args": {"text": text}}));
}

#[test]
fn metrics_count_decisions_and_halts_and_time_the_work() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    for _ in 0..3 {
        run.allows("think", "{}");
    }
    run.blocks(REFUND, "{}");
    run.blocks(REFUND, "{}");
    run.escalates(REFUND, refund(1));
    run.halt();

    let decisions =
        |decision| metric(&server, &format!("decisions_total{{decision=\"{decision}\"}}"));
    assert_eq!(["allow", "block", "escalate"].map(decisions), [3.0, 2.0, 1.0]);
    assert_eq!(metric(&server, "halts_total{reason=\"manual\"}"), 1.0);
    for histogram in ["request_duration_seconds", "log_sync_seconds", "log_batch_records"] {
        assert!(metric(&server, &format!("{histogram}_count")) > 0.0, "{histogram}");
    }
    eventually("the fold", || (metric(&server, "fold_lag_records") == 0.0).then_some(()));
    let text = server.get("/metrics").text;
    let prefixes = ["#", "checkrein_", "rebuno_"];
    assert!(text.lines().all(|line| prefixes.iter().any(|prefix| line.starts_with(prefix))));
    assert!(!text.contains(&run.id), "an id in a label makes a series per run");
}

#[test]
fn an_allow_with_nothing_to_count_writes_nothing() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    let records = || metric(&server, "log_batch_records_sum");
    for _ in 0..50 {
        run.idempotent("guard").allows(REFUND, refund(1));
        run.allows(REFUND, refund(1));
    }
    assert!(records() < 50.0);
    together(50, |_| run.spend(1, 0.0).ok());
    eventually("the steps to be counted", || (records() >= 50.0).then_some(()));
}

#[test]
fn a_run_that_has_left_memory_carries_on_where_it_was() {
    let server = Launch::default().set("UNLOAD_AFTER_SECONDS", "1").start();
    let run = server.run_of(supervised(json!({"max_steps": 3})));
    let first = run.idempotent("step").spend(1, 0.0).ok();
    let approval = run.escalates(REFUND, refund(1));
    run.save(json!({"state": "kept", "cursor": 2})).ok();
    let before = run.resume();
    eventually("the run to unload", || (metric(&server, "runs_loaded") == 0.0).then_some(()));

    assert_eq!(run.idempotent("step").spend(1, 0.0).ok(), first);
    run.save(json!({"state": "stale", "cursor": 1})).refused(409, "stale_checkpoint");
    assert_eq!(run.resume(), before);
    approval.approve().ok();
    approval.claim().ok();
    run.called(REFUND, refund(1)).has(json!({"halt_reason": "budget_steps"}));
}

#[test]
fn logs_can_be_json_lines() {
    let server = Launch::default().set("LOG_FORMAT", "json").start();
    server.terminate();
    let logs = server.logs();
    assert!(!logs.is_empty());
    for line in logs.lines() {
        serde_json::from_str::<Value>(line).expect(line)["level"].string();
    }
}

#[test]
fn sigterm_exits_cleanly_with_readers_waiting_and_loses_nothing() {
    let (dead, server) = (Receiver::scripted([Answer::Hang]), Server::new());
    let run = server.run_of(supervised(json!({"approval_webhook_url": dead.url()})));
    let approval = run.escalates(REFUND, refund(1));
    let (before, mut stream) = (run.trace(), Stream::open(&server, ""));
    dead.wait_for(1);
    let poll = format!("/agent-approvals/{}?wait=60", approval.id);
    together(2, |who| match who {
        0 => drop(server.try_send("GET", &poll, "")),
        _ => {
            approval.get("?wait=0.1").ok();
            assert_eq!(server.terminate().code(), Some(0));
        }
    });
    assert!(!stream.receive().unwrap_err().is_empty());

    server.start_again();
    assert_eq!(run.trace(), before);
    approval.approve().ok();
}

#[test]
fn sigterm_under_load_keeps_every_acknowledged_step() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    let acknowledged = together(5, |who| {
        let step = || server.try_send("POST", &run.path("/steps"), r#"{"type":"llm_turn"}"#);
        if who > 0 {
            return (0..).take_while(|_| step().is_ok_and(|reply| reply.status == 200)).count();
        }
        eventually("some steps", || (run.trace()["steps"].list().len() > 20).then_some(()));
        assert_eq!(server.terminate().code(), Some(0));
        0
    });
    server.start_again();
    assert!(run.trace()["steps"].list().len() >= acknowledged.iter().sum::<usize>());
}
