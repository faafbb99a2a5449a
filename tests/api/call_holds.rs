//! Holding the worst case of an LLM call, and watching the brakes while it runs.

use std::thread;

use crate::support::*;

/// `test` costs $2 for a million tokens of input, and $8 for output.
fn priced() -> Server {
    let prices = "[prices]\ntest = { input = 2, output = 8 }";
    Launch::default().file("config.toml", prices).start()
}

fn hold(run: &Run, fields: Value) -> Reply {
    run.post("/reservations", merged(json!({"model": "test", "input_tokens": 100}), fields))
}

/// What `wait` answers when `act` happens while it waits. It must be woken, since it would
/// otherwise wait for longer than `eventually` does.
fn woken_by(wait: impl FnOnce() -> Reply + Send, run: &Run, act: impl FnOnce()) -> Reply {
    thread::scope(|scope| {
        let waiting = scope.spawn(wait);
        run.get("/brakes?wait=0.2").ok().has(json!({"halt": false}));
        assert!(!waiting.is_finished());
        act();
        eventually("the wait to end", || waiting.is_finished().then_some(()));
        waiting.join().unwrap()
    })
}

#[test]
fn far_from_any_cap_the_whole_worst_case_is_held_and_no_limit_is_set() {
    let server = priced();
    server.agent(json!({}));
    for run in [server.run(), server.start(json!({"max_usd": 100, "max_tokens": 1_000_000}))] {
        let whole = json!({"tokens": 3100, "cost_usd": 0.0242, "max_output_tokens": null});
        hold(&run, json!({"max_output_tokens": 1000, "choices": 3})).created().has(whole);
        let unlimited = hold(&run, json!({"model": "gpt-5"})).created();
        unlimited.has(json!({"tokens": 128_100, "max_output_tokens": null, "status": "held"}));
    }
}

#[test]
fn a_speed_and_a_region_are_held_at_their_own_rates() {
    let server = Server::new();
    server.agent(json!({}));
    let opus = json!({"model": "claude-opus-4-6", "input_tokens": 0, "max_output_tokens": 10_000});
    for (service, cost) in [
        (json!({"speed": "standard", "inference_geo": "global"}), 0.25),
        (json!({"speed": "fast"}), 1.5),
        (json!({"inference_geo": "us"}), 0.275),
    ] {
        hold(&server.run(), merged(opus.clone(), service)).created().has(json!({"cost_usd": cost}));
    }
    let both = merged(opus, json!({"speed": "fast", "inference_geo": "us"}));
    let capped = server.start(json!({"max_usd": 100}));
    assert!(hold(&capped, both).created()["cost_usd"].as_f64().unwrap() >= 1.65);
}

#[test]
fn the_likely_input_is_held_only_where_the_bound_leaves_no_room() {
    let server = priced();
    server.agent(json!({}));
    let call = json!({"input_tokens": 3000, "likely_input_tokens": 1000, "max_output_tokens": 100});
    for (cap, held) in [(4000, 3100), (2500, 1100)] {
        let run = server.start(json!({"max_tokens": cap}));
        hold(&run, call.clone()).created().has(json!({"tokens": held}));
    }
}

#[test]
fn near_a_cap_the_limit_is_what_fits_and_what_the_model_accepts() {
    let server = priced();
    server.agent(json!({}));
    for (cap, call, limit) in [
        (json!({"max_tokens": 1000}), json!({}), 900),
        (json!({"max_tokens": 1000}), json!({"choices": 4}), 225),
        (json!({"max_tokens": 116}), json!({"max_output_tokens": 17}), 16),
        (json!({"max_usd": 0.01}), json!({}), 1225),
        (json!({"max_usd": 0.05}), json!({}), 4096),
        (json!({"max_usd": 0.05}), json!({"max_output_tokens": 64_000}), 6225),
        (json!({"max_tokens": 100_000}), json!({"model": "gpt-5"}), 32_000),
    ] {
        let held = hold(&server.start(cap), call).created();
        held.has(json!({"max_output_tokens": limit}));
    }
}

#[test]
fn a_model_with_no_price_is_not_held_as_free_under_a_cap_in_dollars() {
    let server = priced();
    let run = server.run_of(json!({"max_usd": 1000}));
    let cost = |model| {
        let held = hold(&run, json!({"model": model, "max_output_tokens": 100})).created();
        held["cost_usd"].as_f64().unwrap()
    };
    assert!(cost("house-7b") > cost("claude-haiku-4-5"));
    let uncapped = server.run_of(json!({"name": "free"}));
    hold(&uncapped, json!({"model": "house-7b"})).created().has(json!({"cost_usd": 0}));
}

#[test]
fn a_call_that_cannot_fit_halts_its_run_until_it_is_topped_up() {
    let server = priced();
    let run = server.run_of(json!({"max_tokens": 115}));
    let refusal = hold(&run, json!({"wait_seconds": 60})).refused(402, "budget_exhausted");
    refusal.has(json!({"halt": true, "halt_reason": "budget_tokens"}));
    refusal["message"].mentions("`max_tokens` has 115 tokens left");
    hold(&run, json!({})).refused(409, "run_stopped");
    run.top_up(json!({"max_tokens": 200})).has(json!({"status": "running"}));

    server.agent(json!({"name": "helper"}));
    let child = server.start(json!({"agent": "helper", "parent_run_id": run.id}));
    let refusal = hold(&child, json!({"input_tokens": 200})).refused(402, "budget_exhausted");
    refusal.has(json!({"halt_reason": "budget_tokens", "halt_scope": "ancestor"}));
    hold(&run, json!({})).created().has(json!({"max_output_tokens": 100}));
}

#[test]
fn a_call_waits_for_the_holds_in_its_way_under_every_kind_of_cap() {
    let server = priced();
    let own = server.run_of(json!({"name": "own", "max_usd": 1}));
    let parent = server.run_of(json!({"name": "lead", "max_usd": 1}));
    server.agent(json!({"name": "helper"}));
    let child = || server.start(json!({"agent": "helper", "parent_run_id": parent.id}));
    let shared = server.run_of(monthly_usd(1.0));
    for (first, second) in [(&own, &own), (&child(), &child()), (&shared, &server.run())] {
        let id = first.reserve(1.0);
        let refusal = hold(second, json!({"wait_seconds": 0.01})).refused(402, "budget_exhausted");
        assert!(refusal.get("halt").is_none());
        let wait = || hold(second, json!({"wait_seconds": 60}));
        woken_by(wait, second, || drop(first.settle(&id, 0.1).ok())).created();
    }
}

#[test]
fn a_call_holds_a_step_of_its_run_and_of_each_ancestor() {
    let server = priced();
    let parent = server.run_of(json!({"name": "lead", "max_steps": 2}));
    server.agent(json!({}));
    let child = server.start(json!({"parent_run_id": parent.id}));
    let id = hold(&child, json!({})).created()["id"].string();
    hold(&parent, json!({})).created();
    server.crash();
    for run in [&parent, &child] {
        hold(run, json!({})).refused(402, "budget_exhausted")["message"].mentions("max_steps");
    }
    server.delete(&child.hold_path(&id)).ok();
    hold(&parent, json!({})).created();
}

#[test]
fn calls_that_keep_to_their_limits_never_pass_a_cap() {
    let server = priced();
    let run = server.run_of(json!({"max_tokens": 20_000}));
    together(8, |_| {
        let ask = || hold(&run, json!({"max_output_tokens": 700, "wait_seconds": 60}));
        for held in std::iter::repeat_with(ask).take_while(|reply| reply.status == 201) {
            let held = held.json();
            let tokens = 100 + held["max_output_tokens"].as_u64().unwrap_or(700);
            let step = json!({"type": "llm_turn", "tokens": tokens, "reservation_id": held["id"]});
            run.step(step).ok();
        }
    });
    let ended = json!({"halt_reason": "budget_tokens", "tokens": 20_000, "late": {"tokens": 0}});
    run.trace().has(ended);
}

#[test]
fn a_call_sent_again_is_one_hold_and_no_licence_after_the_kill_switch() {
    let server = priced();
    let run = server.run_of(json!({"max_tokens": 1000}));
    let first = hold(&run.idempotent("once"), json!({})).created();
    server.crash();
    hold(&run.idempotent("once"), json!({})).created().is(first);
    let kill = || drop(server.edit(json!({"kill_switch": true})));
    let refusal = woken_by(|| hold(&run, json!({"wait_seconds": 60})), &run, kill);
    refusal.refused(409, "run_stopped").has(json!({"halt_reason": "kill_switch"}));
    assert_ne!(hold(&run.idempotent("once"), json!({})).status, 201);
}

#[test]
fn a_bad_call_is_refused_with_the_cause() {
    let server = priced();
    let run = server.run_of(json!({}));
    for (fields, cause) in [
        (json!({"input_tokens": null}), "input_tokens"),
        (json!({"input_tokens": u64::MAX}), "input_tokens"),
        (json!({"choices": 129}), "choices"),
        (json!({"wait_seconds": -1}), "wait_seconds"),
        (json!({"tokens": 5}), "model"),
    ] {
        hold(&run, fields).invalid(cause);
    }
    run.get("/brakes?wait=soon").invalid("wait");
}

#[test]
fn a_watch_on_the_brakes_ends_when_anything_stops_the_run() {
    let server = Server::new();
    type Stop<'a> = &'a dyn Fn(&Run, &Run);
    let stops: [(Stop, _); 6] = [
        (&|_, run| drop(run.halt()), json!("manual")),
        (&|_, run| drop(run.end("completed")), json!(null)),
        (&|parent, _| drop(parent.halt()), json!("parent")),
        (&|_, run| drop(run.spend(0, 1.0)), json!("budget_usd")),
        (&|_, _| drop(server.edit(json!({"kill_switch": true}))), json!("kill_switch")),
        (&|_, _| drop(server.patch("/agents/lead", json!({"kill_switch": true}))), json!("parent")),
    ];
    server.agent(json!({"name": "lead"}));
    server.agent(json!({"max_usd": 1}));
    for (stop, reason) in stops {
        server.edit(json!({"kill_switch": false}));
        let parent = server.start(json!({"agent": "lead"}));
        let run = server.start(json!({"parent_run_id": parent.id}));
        let watch = || run.get("/brakes?wait=60");
        let answer = woken_by(watch, &run, || stop(&parent, &run)).ok();
        answer.has(json!({"halt": true, "halt_reason": reason}));
        watch().ok().is(answer);
    }
}

#[test]
fn a_watch_that_was_left_open_tells_of_a_kill_and_does_not_halt_the_run() {
    let server = Server::new();
    server.agent(json!({}));
    let kill = || drop(server.edit(json!({"kill_switch": true})));
    // On a slow machine the watch may arrive after the kill, and so rightly halt its run.
    let (run, seen) = eventually("a run to outlast the kill", || {
        let run = server.run();
        let seen = woken_by(|| run.get("/brakes?wait=60"), &run, kill).ok();
        seen.has(json!({"halt": true, "halt_reason": "kill_switch"}));
        server.edit(json!({"kill_switch": false}));
        let is_running = run.get("/brakes").ok()["status"] == "running";
        is_running.then_some((run, seen))
    });

    // A worker that asks while the switch is on does halt it.
    kill();
    run.get("/brakes?wait=60").ok().is(seen.clone());
    server.edit(json!({"kill_switch": false}));
    run.get("/brakes").ok().is(seen);
}

#[test]
fn a_viewer_sees_that_a_run_must_halt_and_does_not_halt_it() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    server.edit(json!({"kill_switch": true}));
    let seen = run.by(&server.as_role("viewer")).get("/brakes").ok();
    seen.is(json!({"halt": true, "halt_reason": "kill_switch", "status": "halted"}));
    server.edit(json!({"kill_switch": false}));
    run.get("/brakes").ok().is(json!({"halt": false, "halt_reason": null, "status": "running"}));
}
