//! Holding, lowering, settling, refusing and cutting.

use std::thread;

use crate::world::*;

fn limit_sent(world: &World) -> Value {
    world.provider.last().body["max_completion_tokens"].clone()
}

fn asking_for(world: &World, limit: impl Into<Value>) -> Chat<'_> {
    world.chat().with(json!({"model": "gpt-5-test", "max_completion_tokens": limit.into()}))
}

#[test]
fn a_turn_is_settled_at_its_true_usage_though_the_client_did_not_ask_for_it() {
    let world = World::new(json!({"max_usd": 1}));
    let mut chat = world.chat();
    chat.say("Hi");
    let stream = chat.clone().streamed(true).user("More").send();
    assert!(!stream.raw(200).contains("prompt_tokens"), "{stream:?}");
    assert_eq!(charged_micros(chat.run()), world.provider.billed_micros());
    chat.run().trace()["steps"][1].has(json!({"model": "test", "output": "Answer 1."}));
}

#[test]
fn the_agents_limit_bounds_each_call_but_none_is_above_what_the_model_accepts() {
    let world = World::new(json!({}));
    for (model, asked, sent) in [
        ("gpt-5-test", json!(128_000), json!(32_000)),
        ("gpt-5-test", json!(null), json!(32_000)),
        ("gpt-5-test", json!(7), json!(7)),
        ("gpt-4o", json!(128_000), json!(16_384)),
        ("gpt-4o", json!(null), json!(null)),
        ("test", json!(null), json!(4096)),
    ] {
        asking_for(&world, asked).with(json!({"model": model})).say("Hi");
        assert_eq!(limit_sent(&world), sent, "{model}");
    }
    world.server.edit(json!({"max_output_tokens": 500}));
    asking_for(&world, json!(null)).say("Hi");
    assert_eq!(limit_sent(&world), 500);
}

#[test]
fn the_limit_is_lowered_to_what_fits_for_every_choice_and_fallback() {
    let world = World::new(json!({"max_usd": 0.1}));
    for (more, times) in [(json!({}), 1), (json!({"n": 2}), 2), (json!({"models": ["test"]}), 2)] {
        asking_for(&world, 30_000).with(more).say("Hi");
        let held = limit_sent(&world).as_u64().unwrap() * 8 * times;
        assert!((95_000..100_000).contains(&held), "{held}");
    }
}

#[test]
fn a_call_that_names_no_service_is_held_at_the_dearest_that_its_account_could_default_to() {
    let price = "prices.gpt-5-tiered = { input = 2, output = 8, tiers = { priority = 2, us = 2 } }";
    let world = World::configured(json!({"max_usd": 0.1}), price);
    let ask = |path: &str, named: Value| {
        let request = json!({"model": "gpt-5-tiered", "max_tokens": 30_000,
            "messages": [{"role": "user", "content": "Hi"}]});
        world.provider.will([Say::raw(400, "", "{}")]);
        world.client().post(path, merged(request, named)).raw(400);
        world.provider.last().body["max_tokens"].as_u64().unwrap()
    };
    let messages = "/gateway/anthropic/v1/messages";
    for (path, named, rate) in [
        (CHAT, json!({}), 16),
        (CHAT, json!({"service_tier": "auto"}), 16),
        (CHAT, json!({"service_tier": "default"}), 8),
        (messages, json!({}), 16),
        (messages, json!({"inference_geo": "global"}), 8),
    ] {
        let held = ask(path, named.clone()) * rate;
        assert!((95_000..100_000).contains(&held), "{path} {named}: {held}");
    }
}

#[test]
fn a_call_that_cannot_fit_halts_the_run_and_its_repeats_cost_and_log_nothing() {
    let world = World::new(json!({"max_usd": 0.03}));
    asking_for(&world, 3000).say("A small limit of the client's own fits");
    let mut chat = asking_for(&world, 30_000);
    let first = chat.user("Hi").send();
    refusal(&first, 402).mentions("max_usd");
    let (run, trace) = (world.run_of(&first), world.run_of(&first).trace());
    trace.has(json!({"status": "halted", "halt_reason": "budget_usd", "usd": 0}));
    for _ in 0..3 {
        refusal(&chat.send(), 402).mentions("raise");
    }
    assert_eq!((run.trace(), world.runs().len(), world.provider.asked().len()), (trace, 2, 1));
    run.post("/budget", json!({"max_usd": 1})).ok();
    chat.next();
    kinds(&run).is(json!(["user_message", "llm_turn"]));
}

#[test]
fn a_shared_budget_stops_a_loop_that_throws_its_history_away() {
    let world = World::new(monthly_usd(0.005));
    world.provider.follow(|_| Say { output: Some(100), ..Say::default() });
    let mut chats = (0..20).map(|number| world.chat().user(&format!("Task {number}")).clone());
    let refused = chats.find(|chat| chat.send().status != 200).expect("a refusal");
    refusal(&refused.send(), 402).mentions("next period");
    assert!((3_000..=5_000).contains(&world.provider.billed_micros()));
}

#[test]
fn a_halted_parent_cuts_its_childs_call() {
    let world = World::new(json!({}));
    let client = world.server.with_key(&world.key);
    let parent = client.run();
    let child = json!({"agent": "support", "parent_run_id": parent.id});
    let child = client.post("/agent-runs", child).created()["run_id"].string();
    world.provider.will([Say::stall()]);
    thread::scope(|scope| {
        scope.spawn(|| {
            world.provider.await_stalls(1);
            parent.halt();
        });
        let reply = world.chat().header("X-Checkrein-Run", &child).user("Hi").send();
        refusal(&reply, 403).mentions("parent");
    });
    world.provider.await_cuts(1);
}

#[test]
fn a_call_waits_for_those_in_flight_before_its_limit_is_lowered() {
    for (wait, is_lowered) in [(40, false), (0, true)] {
        let world = World::new(merged(monthly_usd(0.3), json!({"gateway_wait_seconds": wait})));
        world.provider.will([Say::stall()]);
        thread::scope(|scope| {
            scope.spawn(|| asking_for(&world, 30_000).say("First"));
            world.provider.await_stalls(1);
            let second = scope.spawn(|| asking_for(&world, 30_000).say("Second"));
            eventually("its run", || (world.runs().len() == 2).then_some(()));
            if is_lowered {
                second.join().unwrap();
            }
            world.provider.release();
        });
        assert_eq!(limit_sent(&world).as_u64().unwrap() < 30_000, is_lowered);
    }
}

#[test]
fn a_measured_history_is_not_held_at_its_bytes() {
    // 40,000 bytes are held at $0.08 and billed at $0.02, so only a measured second turn fits.
    let world = World::new(json!({"max_usd": 0.09}));
    let mut chat = world.chat();
    chat.say(&"word ".repeat(8000));
    world.server.crash();
    chat.say("More");
    chat.messages()[0]["content"] = json!("other ".repeat(7000));
    refusal(&chat.header("X-Checkrein-Run", &world.only_run().id).user("More").send(), 402);
}

#[test]
fn a_provider_that_takes_no_limit_is_held_at_the_models_maximum() {
    let world =
        World::configured(json!({"max_usd": 1}), "providers.openai.takes_output_limit = false");
    refusal(&asking_for(&world, json!(null)).user("Hi").send(), 402);
    world.server.edit(json!({"max_usd": 1.1}));
    asking_for(&world, json!(null)).say("Hi");
    assert!(limit_sent(&world).is_null());
}

#[test]
fn a_model_with_no_price_is_refused_only_under_a_cap_in_dollars() {
    let world = World::new(json!({}));
    let chat = || world.chat().with(json!({"model": "house-7b"}));
    chat().say("Hi");
    world.server.edit(json!({"max_usd": 100}));
    refusal(&chat().user("Hi").send(), 400).mentions("has no price");
}

#[test]
fn a_providers_refusal_costs_nothing_and_its_repeat_stays_in_the_run() {
    let world = World::new(json!({"max_usd": 1}));
    let body = r#"{"error": {"message": "slow down"}}"#;
    world.provider.will([Say::raw(429, "", body), Say::raw(500, "", body)]);
    let mut chat = world.chat();
    assert_eq!(chat.user("Hi").send().raw(429), body);
    assert_eq!(chat.send().raw(500), body);
    assert_eq!(charged_micros(&world.only_run()), 0);
    chat.next();
    kinds(&world.only_run()).is(json!(["user_message", "llm_turn"]));
}

#[track_caller]
fn assert_estimated(world: &World) {
    let run = world.only_run();
    assert!(charged_micros(&run) >= world.provider.billed_micros());
    run.trace()["steps"][1].has(json!({"type": "llm_turn", "estimated": true}));
}

/// A stream whose provider has billed its whole limit, and stalls after its first text.
fn stalled(world: &World) -> Opened {
    world.provider.will([Say { output: Some(100), ..Say::stall() }]);
    let mut stream = world.chat().streamed(true).user("Hi").open().unwrap();
    assert!(stream.read_until("Let me think."));
    stream
}

#[test]
fn a_stream_that_the_client_cuts_is_cut_upstream_and_estimated() {
    let world = World::new(json!({}));
    drop(stalled(&world));
    world.provider.await_cuts(1);
    assert_estimated(&world);
}

#[test]
fn a_crash_is_estimated() {
    let world = World::new(json!({}));
    let _stream = stalled(&world);
    world.server.crash();
    assert_estimated(&world);
}

#[test]
fn an_answer_that_the_provider_cuts_is_an_error_and_estimated() {
    for is_streamed in [false, true] {
        let world = World::new(json!({}));
        world.provider.will([Say {
            breaks: true,
            output: Some(100),
            ..Say::call(REFUND, refund(5))
        }]);
        let reply = world.chat().streamed(is_streamed).user("Hi").send();
        assert!(reply.raw(if is_streamed { 200 } else { 502 }).contains("\"error\""), "{reply:?}");
        assert_estimated(&world);
    }
}

#[test]
fn a_whole_answer_is_settled_at_its_true_usage_though_its_client_has_left() {
    let world = World::new(json!({}));
    world.provider.will([Say::stall()]);
    let request = world.chat().user("Hi").open().unwrap();
    world.provider.await_stalls(1);
    drop(request);
    world.provider.release();
    assert_eq!(charged_micros(&world.only_run()), world.provider.billed_micros());
}

#[test]
fn a_halt_the_kill_switch_or_deleting_the_agent_cuts_the_call_with_an_error() {
    for code in ["run_stopped", "kill_switch", "not_found"] {
        let world = World::new(json!({}));
        let mut stream = stalled(&world);
        match code {
            "kill_switch" => world.server.edit(json!({"kill_switch": true})),
            "not_found" => world.server.delete("/agents/support").ok(),
            _ => world.only_run().halt(),
        };
        world.provider.await_cuts(1);
        assert!(stream.read_until(code) && stream.text.contains("\"error\""), "{}", stream.text);
        assert_estimated(&world);
    }
}

#[test]
fn the_kill_switch_refuses_in_each_providers_shape_and_starts_no_run() {
    let world = World::new(json!({"kill_switch": true}));
    refusal(&world.chat().user("Hi").send(), 403).mentions("kill switch");
    let messages =
        json!({"model": "test", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]});
    let anthropic = world.client().post("/gateway/anthropic/v1/messages", messages).expect(403);
    anthropic.has(json!({"type": "error", "error": {"type": "permission_error"}}));
    let contents = json!({"contents": [{"parts": [{"text": "Hi"}]}]});
    let gemini =
        world.client().post("/gateway/gemini/v1beta/models/test:generateContent", contents);
    gemini.expect(403).has(json!({"error": {"code": 403, "status": "PERMISSION_DENIED"}}));
    assert!(world.runs().is_empty() && world.provider.asked().is_empty());
}

#[test]
fn embeddings_are_metered() {
    let world = World::new(json!({"max_usd": 1}));
    let usage = json!({"prompt_tokens": 1000, "total_tokens": 1000});
    let answer = json!({"object": "list", "data": [{"embedding": [0.5]}], "usage": usage});
    world.provider.will([Say::json(answer.clone())]);
    let request = json!({"model": "test", "input": "word ".repeat(1000)});
    world.client().post("/gateway/openai/v1/embeddings", request).ok().is(answer);
    assert_eq!(charged_micros(&world.only_run()), 2000);
}
