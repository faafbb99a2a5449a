//! Counting and pricing a provider's raw usage.

use crate::support::*;

fn priced() -> Server {
    let prices = "[prices]\ntest = { input = 2, cached_input = 0.5, output = 8 }";
    Launch::default().file("config.toml", prices).start()
}

fn turn(fields: Value) -> Value {
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 100});
    merged(json!({"type": "llm_turn", "model": "test", "usage": usage}), fields)
}

#[test]
fn cached_and_thinking_tokens_are_counted_and_priced_in_every_providers_shape() {
    let server = priced();
    server.agent(json!({"max_usd": 1}));
    let cached = json!({"cached_tokens": 8000});
    for (usage, tokens, usd) in [
        (
            json!({"prompt_tokens": 10000, "completion_tokens": 500, "prompt_tokens_details": cached}),
            10500,
            0.012,
        ),
        (
            json!({"input_tokens": 10000, "output_tokens": 500, "input_tokens_details": cached}),
            10500,
            0.012,
        ),
        (
            json!({"input_tokens": 2000, "output_tokens": 500, "cache_read_input_tokens": 8000}),
            10500,
            0.012,
        ),
        (
            json!({"promptTokenCount": 1000, "candidatesTokenCount": 100, "thoughtsTokenCount": 900}),
            2000,
            0.01,
        ),
    ] {
        let run = server.run();
        run.step(turn(json!({"usage": usage}))).ok().has(json!({"halt": false}));
        let step = json!({"model": "test", "usage": usage, "cost_usd": usd, "unpriced": false});
        run.trace().has(json!({"tokens": tokens, "usd": usd, "steps": [step]}));
    }
}

#[test]
fn amounts_that_a_step_states_beat_its_usage() {
    let server = priced();
    let run = server.run_of(json!({"max_usd": 1}));
    run.step(turn(json!({"tokens": 7}))).ok();
    run.step(turn(json!({"model": "house-7b", "cost_usd": 0}))).ok().has(json!({"halt": false}));
    let steps = json!([{"tokens": 7, "cost_usd": 0.0028}, {"tokens": 1100, "cost_usd": 0}]);
    run.trace()["steps"].has(steps);
}

#[test]
fn a_step_of_unknown_cost_is_stored_and_halts_a_run_under_a_cap_in_dollars() {
    let server = priced();
    server.agent(json!({}));
    for (fields, tokens) in [
        (json!({"model": "house-7b"}), 1100),
        (json!({"model": "test-large"}), 1100),
        (json!({"model": null}), 1100),
        (json!({"usage": null}), 0),
        (json!({"usage": {"words": 5}}), 0),
    ] {
        let (capped, free) = (server.start(json!({"max_usd": 1})), server.run());
        let answer = capped.step(turn(fields.clone())).ok();
        answer.has(json!({"halt": true, "halt_reason": "unpriced_usage"}));
        capped.trace().has(json!({"tokens": tokens, "usd": 0, "steps": [{"unpriced": true}]}));
        capped.top_up(json!({"max_usd": 5})).has(json!({"status": "halted"}));
        free.step(turn(fields)).ok().has(json!({"halt": false}));
    }
}

#[test]
fn a_parents_or_an_agents_cap_in_dollars_needs_a_price_too() {
    let server = priced();
    let parent = server.run_of(json!({"name": "lead", "max_usd": 1}));
    server.agent(json!({}));
    let child = server.start(json!({"parent_run_id": parent.id}));
    for run in [child, server.run_of(merged(monthly_usd(1.0), json!({"name": "shared"})))] {
        let answer = run.step(turn(json!({"model": "house-7b"}))).ok();
        answer.has(json!({"halt_reason": "unpriced_usage"}));
    }
}

#[test]
fn a_hold_outlives_a_step_that_does_not_say_what_it_used() {
    let server = priced();
    server.agent(json!({}));
    for (cap, kept) in [(json!({"max_usd": 1}), 1), (json!({"max_tokens": 99}), 1), (json!({}), 0)]
    {
        let run = server.start(cap);
        let hold = run.post("/reservations", json!({"tokens": 50, "cost_usd": 0.4})).created();
        run.step(turn(json!({"usage": null, "reservation_id": hold["id"]}))).ok();
        assert_eq!(run.resume()["reservations"].list().len(), kept);
    }
}
