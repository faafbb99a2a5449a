//! What an `llm_call` is charged.

use crate::harness::*;

fn trace(world: &World, attempt: &Attempt) -> Value {
    Run::new(&world.server, json!({"run_id": attempt.id})).trace()
}

#[test]
fn usage_and_the_model_are_read_only_from_where_providers_put_them() {
    let world = World::new("");
    world.configure(json!({"max_usd": 5}));
    let written = json!([{"type": "tool_use", "input": {"total_tokens": 50_000_000}}]);
    let start = json!({"message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}});
    let words = format!("data: {}\n\n", json!({"delta": {"text": "word ".repeat(100)}}));
    let counts = json!({"promptTokenCount": 1000, "candidatesTokenCount": 100});
    let usage = json!({"input_tokens": 1000, "output_tokens": 100});
    for (model, body, step) in [
        (
            "claude-haiku-4-5",
            json!({"content": written, "usage": usage}).to_string(),
            json!({"tokens": 1100, "cost_usd": 0.0015, "estimated": false}),
        ),
        (
            "claude-haiku-4-5",
            format!("data: {start}\n\n{}", words.repeat(100)),
            json!({"tokens": 13_501, "cost_usd": 0.063505, "estimated": true}),
        ),
        (
            "",
            json!({"modelVersion": "gemini-2.5-flash", "usageMetadata": counts}).to_string(),
            json!({"tokens": 1100, "cost_usd": 0.00055, "unpriced": false}),
        ),
    ] {
        let attempt = world.begin();
        attempt.asks(model, body);
        trace(&world, &attempt).has(json!({"status": "running"}))["steps"][1].has(step);
    }
}

#[test]
fn an_unpriced_call_fills_a_shared_budget_until_it_is_priced() {
    let world = World::new("");
    world.configure(monthly_usd(1.0));
    let attempt = world.begin();
    let step = attempt.asks("house-7b", usage(1_000_000, 0));
    attempt.read("").has(json!({"failure_reason": "unpriced_usage"}));
    world.server.buckets("picker")[0]["spent"].has(json!({"usd": 150}));
    let prices = json!({"models": {"house-7b": {"input": 0.5, "output": 1}}});
    world.server.patch("/prices", prices).ok().has(json!({"steps_priced": 1}));
    world.server.crash();
    world.server.buckets("picker")[0]["spent"].has(json!({"usd": 0.5}));
    trace(&world, &attempt).has(json!({"usd": 0.5}));
    attempt.step(&step).has(json!({"status": "succeeded"}));
}
