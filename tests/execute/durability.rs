//! What is kept when a client leaves, repeats itself, or the server stops.

use std::io::Write;
use std::net::TcpStream;
use std::thread;

use crate::provider::{Act, Gate};
use crate::support::*;
use crate::world::*;

#[test]
fn what_a_provider_used_is_recorded_though_the_client_hangs_up() {
    let (world, gate) = (World::new(), Gate::default());
    let run = world.run_of(json!({}));
    world.providers.will([gate.before(invalid()), valid()]);
    let (body, key) = (request(json!({"run_id": run.id})).to_string(), world.key());
    let mut socket = TcpStream::connect(world.url().trim_start_matches("http://")).unwrap();
    let head = format!("Host: x\r\nX-Reliant-Key: {key}\r\nContent-Length: {}", body.len());
    write!(socket, "POST /execute HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
    world.providers.wait_for(1);
    drop(socket);

    let running = world.executions("status=running");
    running.has(json!([{"status": "RUNNING", "retry_log": [{"outcome": "pending"}]}]));
    world
        .delete(&format!("/executions/{}", running[0]["id"].string()))
        .refused(409, "execution_live");
    gate.open();
    let ended = eventually("the end", || world.executions("status=SUCCESS").get(0).cloned());
    ended.has(
        json!({"attempts": 2, "tokens_used": 2 * TOKENS, "cost_usd": 0.024, "output": john()}),
    );
    run.trace().has(json!({"step_count": 2}));
}

#[test]
fn an_execution_cut_off_by_a_crash_reads_as_failed_with_what_it_had_used() {
    for stop in [Server::kill, |server: &Server| assert!(server.terminate().success())] {
        let (world, receiver) = (World::new(), Receiver::accepting());
        world.schema(json!({"safe_fallback": {}}));
        world.post("/webhooks", json!({"name": "n", "url": receiver.url()})).created();
        world.providers.will([invalid(), Act::Raw(Answer::Hang)]);
        let client = world.idempotent("k");
        thread::scope(|scope| {
            scope.spawn(|| client.try_send("POST", "/execute", request(json!({}))).unwrap_err());
            world.providers.wait_for(2);
            stop(&world);
        });
        world.start_again();

        let failed = json!([{
            "status": "FAILED", "attempts": 2, "tokens_used": TOKENS, "cost_usd": null, "output": null,
            "error_message": "the server stopped before this execution finished",
            "retry_log": [{"outcome": "invalid", "cost_usd": COST}, {"outcome": "interrupted"}],
        }]);
        world.executions("").has(failed.clone());
        receiver.wait_for(1)[0].json().has(json!({"event": "execution.failed", "attempts": 2}));
        client.post("/execute", request(json!({}))).expect(207).has(json!({"status": "FAILED"}));
        world.crash();
        world.executions("status=failed").has(failed);
        world.get("/analytics/summary").ok().has(json!({
            "total_executions": 1, "total_tokens": TOKENS, "estimated_cost_usd": COST, "unpriced_attempts": 1,
        }));
        assert_eq!(world.providers.asked().len(), 2);
    }
}

#[test]
fn an_attempt_cut_off_by_a_crash_is_charged_once_at_its_worst() {
    for stop in [Server::kill, |server: &Server| assert!(server.terminate().success())] {
        let world = World::new();
        let parent = world.run_of(merged(monthly_usd(1.0), json!({"name": "lead"})));
        world.agent(json!({}));
        let run = world.start(json!({"parent_run_id": parent.id}));
        world.providers.will([Act::Raw(Answer::Hang)]);
        let body = request(json!({"run_id": run.id}));
        thread::scope(|scope| {
            scope.spawn(|| world.try_send("POST", "/execute", body).unwrap_err());
            world.providers.wait_for(1);
            stop(&world);
        });
        world.start_again();

        let asked = &world.providers.asked()[0];
        let input = (asked.system.len() + asked.prompt.len()) as u64;
        let worst = json!({"tokens": input + 4096, "usd": (2 * input + 8 * 4096) as f64 / 1e6});
        for _ in 0..2 {
            run.resume()["run"].has(worst.clone()).has(json!({"reserved": {"tokens": 0}}));
            run.trace()["steps"].has(json!([{"input": {"usage_presumed": true}}]));
            world.buckets("lead").has(json!([{"spent": worst, "reserved": {"usd": 0}}]));
            world.crash();
        }
    }
}

#[test]
fn every_answered_execution_survives_a_crash_under_load() {
    let world = World::new();
    world.providers.will([valid()]);
    let answered = together(9, |caller| {
        if caller == 0 {
            world.providers.wait_for(100);
            world.kill();
        }
        let send = || world.try_send("POST", "/execute", request(json!({}))).ok();
        std::iter::from_fn(send).map(|reply| reply.ok()).collect::<Vec<_>>()
    });
    world.start_again();
    for answer in answered.iter().flatten() {
        world.stored(answer).has(json!({"status": "SUCCESS", "output": john()}));
    }
    let total = world.get("/executions").ok()["pagination"]["total"].as_u64().unwrap();
    assert!(total >= world.providers.asked().len() as u64, "a call was made off the record");
    world.executions("status=running").is(json!([]));
    world.get("/metrics/summary").ok().has(json!({"total_executions": total}));
}

#[test]
fn a_repeated_request_gets_the_first_answer_and_calls_no_one() {
    let (world, gate) = (World::new(), Gate::default());
    let run = world.run_of(json!({"max_steps": 1}));
    world.providers.will([gate.before(valid())]);
    let send = || world.idempotent("k").post("/execute", request(json!({"run_id": run.id})));
    let answers = together(5, |caller| {
        if caller == 0 {
            world.providers.wait_for(1);
            gate.open();
        }
        send().ok()
    });
    world.crash();
    assert!(answers.iter().all(|answer| *answer == send().ok()), "{answers:#?}");
    assert_eq!(world.providers.asked().len(), 1);
    world.idempotent("k").post("/execute", request(json!({}))).refused(422, "idempotency_mismatch");
}

#[test]
fn slow_providers_take_no_room_from_guard_calls() {
    let world = World::launched(|launch, _| {
        launch.set("MAX_REQUESTS_IN_FLIGHT", "4").set("MAX_PROVIDER_CALLS_IN_FLIGHT", "6")
    });
    let (run, gate) = (world.run_of(refunding(json!({}))), Gate::default());
    world.providers.will([gate.before(valid())]);
    thread::scope(|scope| {
        for count in 1..=6 {
            scope.spawn(|| world.post("/execute", request(json!({}))).ok());
            world.providers.wait_for(count);
        }
        world.post("/execute", request(json!({}))).refused(503, "overloaded");
        run.allows(REFUND, refund(1));
        // Nor does one key take them from another.
        scope.spawn(|| world.as_role("agent").post("/execute", request(json!({}))).ok());
        world.providers.wait_for(7);
        gate.open();
    });
    world.post("/execute", request(json!({}))).ok();
}

#[test]
fn retention_and_delete_erase_executions_and_keep_their_totals() {
    let world = World::new();
    let [first, _] = [0, 1].map(|_| world.execute(json!({}), [invalid(), valid()]).ok());
    let path = format!("/executions/{}", first["metadata"]["execution_id"].string());
    world.delete(&path).ok();
    world.get(&path).refused(404, "not_found").has(json!({"error": "Execution not found"}));
    assert_eq!(world.executions("").list().len(), 1);

    let config = format!("retention_days = 1e-8\n{}", config(&world.providers));
    std::fs::write(world.path("config.toml"), config).unwrap();
    world.crash();
    eventually("retention", || world.executions("").list().is_empty().then_some(()));
    world.get("/metrics/summary").ok().has(json!({"total_executions": 2}));
}
