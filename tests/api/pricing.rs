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
        (json!({"usage": {"words": 5}}), 5),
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

#[test]
fn what_stands_beside_the_usage_is_priced_and_shown() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 10}));
    let usage = json!({"prompt_tokens": 100_000, "completion_tokens": 10_000});
    let regional = "https://eu.api.openai.com/v1";
    let steps = [
        (json!({"service_tier": "flex"}), 0.06),
        (json!({"service_tier": "default"}), 0.12),
        (json!({"service_tier": "priority"}), 0.24),
        (json!({"provider_tools": {"web_search": 2, "function": 1}}), 0.14),
        (json!({ "provider": regional }), 0.132),
        (json!({"estimated": true}), 0.12),
        (json!({"estimated": true, "usage": {"input_tokens": 0, "output_tokens": 0}}), 0.0),
    ];
    let step = |fields: &Value| {
        turn(merged(json!({"model": "gpt-5.4-mini", "usage": usage}), fields.clone()))
    };
    for (fields, _) in &steps {
        run.step(step(fields)).ok().has(json!({"halt": false}));
    }
    run.step(step(&json!({"provider": "https://me:secret@eu.api.openai.com/v1?key=secret"}))).ok();
    server.crash();
    let trace = run.trace();
    for (index, (fields, usd)) in steps.into_iter().enumerate() {
        trace["steps"][index].has(merged(fields, json!({"unpriced": false})));
        assert_eq!(trace["steps"][index]["cost_usd"].as_f64(), Some(usd));
    }
    trace["steps"][7].has(json!({"provider": regional, "cost_usd": 0.132, "estimated": false}));
    run.step(step(&json!({"provider_tools": {"web_search": -1}}))).invalid("provider_tools");
    run.step(step(&json!({"service_tier": "x".repeat(300)}))).invalid("service_tier");
}

#[test]
fn a_providers_common_models_all_have_a_price() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1}));
    for model in ["gpt-5.5", "gemini-2.5-pro", "gemini-2.5-flash", "gpt-5-nano", "o3"] {
        run.step(turn(json!({ "model": model }))).ok().has(json!({"halt": false}));
    }
}

#[test]
fn usage_is_counted_under_a_cap_in_tokens_or_else_it_halts_the_run() {
    let server = priced();
    server.agent(json!({"max_tokens": 1000}));
    for (usage, tokens, reason) in [
        (json!({"prompt_token_count": 1_000_000}), 1_000_000, "budget_tokens"),
        (json!({"promptTokens": 1_000_000, "completionTokens": 0}), 1_000_000, "budget_tokens"),
        (json!({"prompt_tokens": "900000", "completion_tokens": 10}), 900_010, "budget_tokens"),
        (json!({"prompt_tokens": "lots", "completion_tokens": 10}), 10, "unpriced_usage"),
        (json!({"prompt_tokens": 0, "completion_tokens": 0}), 0, "unpriced_usage"),
        (json!({"words": 1_000_000}), 1_000_000, "unpriced_usage"),
    ] {
        for more in [json!({}), json!({"model": null}), json!({"cost_usd": 1})] {
            let run = server.run();
            run.step(turn(merged(more, json!({ "usage": usage }))))
                .ok()
                .has(json!({"halt_reason": reason}));
            run.trace().has(json!({ "tokens": tokens }));
        }
    }
    server
        .run()
        .step(turn(json!({"usage": {"words": 9}, "tokens": 12})))
        .ok()
        .has(json!({"halt": false}));
}
