//! A project's own prices, and what becomes of the steps that had none.

use crate::support::*;

fn turn(model: &str, input: u64) -> Value {
    json!({"type": "llm_turn", "model": model, "usage": {"input_tokens": input, "output_tokens": 0}})
}

fn set(client: &Client, models: Value) -> Value {
    client.patch("/prices", json!({ "models": models })).ok()
}

fn house(input: f64) -> Value {
    json!({"house-7b": {"input": input, "output": 8}})
}

fn spent(client: &Client) -> Value {
    client.buckets("support")[0]["spent"]["usd"].clone()
}

fn cost(client: &Client, model: &str) -> Value {
    let run = client.run();
    run.step(turn(model, 1_000_000)).ok();
    run.trace()["usd"].clone()
}

#[test]
fn a_crash_loop_on_an_unknown_model_fills_the_budget_until_the_model_is_priced() {
    let server = Server::new();
    let run = server.run_of(monthly_usd(1.0));
    let hold = run.reserve(0.5);
    let step = merged(turn("house-7b", 1_000_000), json!({ "reservation_id": hold }));
    run.step(step).ok().has(json!({"halt_reason": "unpriced_usage"}));
    server.crash();
    run.trace().has(json!({"usd": 0, "steps": [{"unpriced": true, "provisional_usd": 150}]}));
    server.post("/agent-runs", json!({"agent": "support"})).refused(402, "budget_exhausted");
    run.top_up(json!({})).has(json!({"status": "halted"}));

    set(&server, json!({"other": {"input": 1, "output": 1}})).has(json!({"steps_priced": 0}));
    let answers = together(4, |_| set(&server, house(0.25))["steps_priced"].as_u64().unwrap());
    assert_eq!(answers.iter().sum::<u64>(), 1);
    for _ in 0..2 {
        let step = json!({"unpriced": false, "cost_usd": 0.25, "provisional_usd": 0});
        run.trace().has(json!({"status": "halted", "usd": 0.25, "steps": [step]}));
        server.buckets("support")[0].has(json!({"spent": {"usd": 0.25}, "reserved": {"usd": 0}}));
        server.crash();
    }
    run.top_up(json!({})).has(json!({"status": "running"}));
    run.step(turn("house-7b", 1_000_000)).ok().has(json!({"halt": false}));
    set(&server, house(9.0)).has(json!({"steps_priced": 0}));
    assert_eq!(spent(&server), 0.5);
}

#[test]
fn ancestors_are_charged_provisionally_and_then_the_true_cost() {
    let server = Server::new();
    let parent = server.run_of(json!({"name": "lead", "max_usd": 1}));
    server.agent(json!({}));
    let [child, sibling] = [0; 2].map(|_| server.start(json!({"parent_run_id": parent.id})));
    parent.spend(0, 0.1).ok();
    child.step(turn("house-7b", 100_000)).ok().has(json!({"halt_reason": "unpriced_usage"}));
    child.step(turn("house-7b", 100_000)).refused(409, "run_stopped");
    parent.trace().has(json!({"status": "halted", "halt_reason": "budget_usd", "usd": 15.1}));

    set(&server, house(2.0)).has(json!({"steps_priced": 2}));
    server.crash();
    parent.top_up(json!({})).has(json!({"status": "running", "usd": 0.5}));
    child.top_up(json!({})).has(json!({"status": "running", "usd": 0.4}));
    sibling.top_up(json!({})).has(json!({"status": "running"}));

    parent.step(turn("house-70b", 1)).ok().has(json!({"halt_reason": "unpriced_usage"}));
    child.spend(0, 0.0).refused(409, "run_stopped");
    set(&server, json!({"house-70b": {"input": 0, "output": 0}}));
    for run in [parent, child] {
        run.top_up(json!({})).has(json!({"status": "running"}));
    }
}

#[test]
fn a_run_resumes_only_when_every_step_is_priced_and_its_cap_has_room() {
    let server = Server::new();
    let run = server.run_of(json!({"max_usd": 1}));
    let drew = merged(turn("gpt-4o", 100_000), json!({"provider_tools": {"image_generation": 2}}));
    run.step(drew).ok().has(json!({"halt_reason": "unpriced_usage"}));
    run.step(turn("house-7b", 1_000_000)).refused(409, "run_stopped");
    run.trace().has(json!({"usd": 0.25}));
    set(&server, json!({"gpt-4o": {"fees": {"image_generation": 0.125}}}));
    run.top_up(json!({})).has(json!({"status": "halted", "usd": 0.5}));
    set(&server, house(2.0));
    run.top_up(json!({})).has(json!({"status": "halted"}));
    run.top_up(json!({"max_usd": 3})).has(json!({"status": "running", "usd": 2.5}));
}

#[test]
fn a_long_trace_is_priced_step_by_step_after_a_change_to_the_config() {
    let server = Server::new();
    let run = server.run_of(json!({"max_steps": 1000}));
    for index in 0..60 {
        let model = if index % 3 == 0 { "unknown" } else { "house-7b" };
        run.step(merged(turn(model, index + 1), json!({"output": "x".repeat(20_000)}))).ok();
    }
    run.end("completed");
    std::fs::write(server.path("config.toml"), "[prices]\nhouse-7b = {input = 1e6, output = 0}")
        .unwrap();
    server.crash();
    set(&server, json!({})).has(json!({"steps_priced": 40}));
    let steps = (0..60).map(|index| match index % 3 {
        0 => json!({"unpriced": true, "cost_usd": 0}),
        _ => json!({"unpriced": false, "cost_usd": index + 1}),
    });
    run.trace().has(json!({"usd": 1240, "steps": Value::from_iter(steps)}));
    server.delete(&run.path("")).ok();
    set(&server, json!({"unknown": {"input": 1, "output": 1}})).has(json!({"steps_priced": 0}));
}

#[test]
fn a_projects_prices_and_data_last_and_are_its_own() {
    let server = Server::new();
    let other = server.new_project();
    server.agent(json!({}));
    let waiting = other.run_of(json!({}));
    waiting.step(turn("house-7b", 1_000_000)).ok();
    let model = json!({"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": 7}});
    let data = json!([{"id": "openai", "name": "OpenAI", "api_pattern": "https://api.openai.com",
        "model_match": {"starts_with": "gpt-"}, "models": [model]}]);
    server.put("/prices/data", data).ok().has(json!({"data": {"models": 1}}));
    set(&server, json!({"House-7B": {"input": 2, "output": 8}})).has(json!({"steps_priced": 0}));
    for _ in 0..2 {
        let costs = ["house-7b", "gpt-4o", "gpt-4o-mini"].map(|model| cost(&server, model));
        assert_eq!(json!(costs), json!([2, 7, 0.15]));
        assert_eq!(cost(&other, "gpt-4o"), 2.5);
        server.get("/prices").ok()["models"].is(json!({"house-7b": {"input": 2, "output": 8}}));
        other.get("/prices").ok().is(json!({"models": {}, "data": null}));
        server.crash();
    }
    waiting.trace()["steps"].has(json!([{"unpriced": true}]));
    server.delete("/prices/data").ok();
    set(&server, json!({"house-7b": null}));
    server.crash();
    assert_eq!(cost(&server, "gpt-4o"), 2.5);
    server.get("/prices/rates?model=house-7b").ok().is(json!({"priced": false, "rates": []}));
    let rates = json!([{"above": 0, "input": 2.5}, {"above": 272_000, "output": 22.5}]);
    server.get("/prices/rates?model=gpt-5.4").ok().has(json!({"priced": true, "rates": rates}));
}

#[test]
fn a_bad_price_is_refused_by_name_and_changes_nothing() {
    let server = Server::new();
    for (price, cause) in [
        (json!({"input": 1}), "missing field `output`"),
        (json!({}), "missing field `input`"),
        (json!({"input": -1, "output": 1}), "0 or more dollars"),
        (json!({"input": "1,5", "output": 1}), "`1,5`"),
        (json!({"input": 1, "output": 1, "cached": 1}), "unknown field `cached`"),
        (json!({"input": 1, "output": 1, "long_prompt": {"input": 2, "output": 2}}), "`above`"),
        (json!({"tiers": {"default": 2}}), "standard tier"),
        (json!([1, 2]), "must be an object"),
    ] {
        let refusal =
            server.patch("/prices", json!({"models": merged(house(1.0), json!({"m": price}))}));
        refusal.invalid(cause);
        refusal.invalid("`m`");
    }
    let free = json!({"input": 0, "output": 0});
    server.patch("/prices", json!({"models": {"m": free, "M": free}})).invalid("twice");
    let many = Value::from_iter((0..1001).map(|number| (number.to_string(), free.clone())));
    server.patch("/prices", json!({ "models": many })).invalid("at most 1000");
    server.put("/prices/data", house(1.0)).invalid("not genai-prices data");
    server.put("/prices/data", "[]").invalid("no models");
    server.put("/prices/data", json!(["x".repeat(5 << 20)])).invalid("at most");
    server.get("/prices").ok().is(json!({"models": {}, "data": null}));
}

#[test]
fn a_crash_loop_on_usage_that_cannot_be_read_fills_the_budget() {
    let tokens = json!({"budgets": [{"period": "monthly", "max_tokens": 1_000_000}]});
    for (agent, usage, runs) in [
        (monthly_usd(1.0), json!({"read": 1_000_000, "written": 5}), 1),
        (tokens, json!({"read": 600_000, "created": 1_798_891_200}), 2),
        // Its longest answer costs 16 cents.
        (monthly_usd(1.0), json!({"llm": {"read": "plenty"}}), 7),
    ] {
        let server = Server::new();
        server.agent(agent);
        for _ in 0..runs {
            let step = json!({"type": "llm_turn", "model": "gpt-4o", "usage": usage});
            server.run().step(step).ok().has(json!({"halt_reason": "unpriced_usage"}));
        }
        server.post("/agent-runs", json!({"agent": "support"})).refused(402, "budget_exhausted");
    }
}

#[test]
fn a_hold_is_not_given_back_on_a_count_of_the_input_alone() {
    let server = Server::new();
    server.agent(json!({"max_usd": 1}));
    for (model, held) in [("gpt-4o", 0.5), ("text-embedding-3-small", 0.0)] {
        let run = server.run();
        let step = json!({"type": "llm_turn", "model": model, "usage": {"prompt_tokens": 5},
            "reservation_id": run.reserve(0.5)});
        run.step(step).ok().has(json!({"halt": held > 0.0}));
        assert_eq!(run.trace()["presumed"]["usd"].as_f64(), Some(held));
    }
}
