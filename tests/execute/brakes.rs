//! With `run_id`, the run's budget and its agent's kill switch stop the retries.

use std::thread;

use crate::provider::{Act, Gate};
use crate::support::*;
use crate::world::*;

fn under(run: &Run) -> Value {
    json!({"run_id": run.id, "options": {"max_retries": 10}})
}

#[test]
fn a_key_for_one_agent_executes_only_under_its_own_runs() {
    let world = World::new();
    let (theirs, key) = (world.run_of(json!({})), world.for_agent("support"));
    let path =
        |answer: Value| format!("/executions/{}", answer["metadata"]["execution_id"].string());
    key.post("/execute", request(json!({}))).refused(403, "forbidden");
    key.post("/execute", request(under(&theirs))).refused(404, "not_found");
    assert!(world.providers.asked().is_empty());

    world.providers.will([valid()]);
    key.get(&path(key.post("/execute", request(under(&key.run()))).ok())).ok();
    key.get(&path(world.execute(under(&theirs), [valid()]).ok())).refused(404, "not_found");
}

#[test]
fn each_attempt_is_a_turn_of_the_run() {
    let world = World::new();
    let run = world.run_of(json!({}));
    let answer = world.execute(json!({"runId": run.id}), [invalid(), valid()]).ok();
    answer.has(json!({"success": true, "halt": false, "halt_reason": null}));
    let turn = json!({
        "type": "llm_turn", "tokens": TOKENS, "cost_usd": COST,
        "input": {"execution_id": answer["metadata"]["execution_id"], "model": "test"},
    });
    let steps = &run.trace()["steps"];
    steps.has(json!([turn, turn]));
    steps[0]["validation_errors"][0].mentions("/email");
    world.execute(json!({}), [valid()]).ok();
    world.executions(&format!("run_id={}", run.id)).has(json!([{"run_id": run.id}]));
}

#[test]
fn an_attempt_is_reported_under_its_model() {
    let world = World::new();
    let run = world.run_of(json!({}));
    world.execute(under(&run), [valid()]).ok();
    run.trace()["steps"].has(json!([{"model": "test", "provider": "openai"}]));
    world.get("/usage?group_by=model").ok()["rows"].has(json!([
        {"model": "test", "tokens": TOKENS, "usd": COST, "unpriced_steps": 0, "estimated_steps": 0},
    ]));
}

#[test]
fn a_spent_budget_stops_the_retries_and_the_fallbacks() {
    let world = World::new();
    world.schema(json!({"fallback_providers": ["groq"]}));
    world.agent(json!({}));
    for (budget, reason) in [
        (json!({"max_usd": 0.024}), "budget_usd"),
        (json!({"max_tokens": TOKENS + 1000}), "budget_tokens"),
        (json!({"max_steps": 2}), "budget_steps"),
    ] {
        let run = world.start(budget);
        let answer = world.execute(under(&run), [invalid()]).expect(207);
        answer.has(json!({"status": "FAILED", "halt": true, "halt_reason": reason}));
        assert_eq!(world.providers.asked().len(), 2);

        let refusal = world.execute(under(&run), []).refused(409, "run_stopped");
        refusal.has(json!({"halt": true, "halt_reason": reason}));
    }
}

#[test]
fn valid_output_that_spends_the_budget_is_returned_with_the_halt() {
    let world = World::new();
    let run = world.run_of(json!({"max_usd": 0.01}));
    let answer = world.execute(under(&run), [valid()]).ok();
    answer.has(json!({"success": true, "halt": true, "halt_reason": "budget_usd"}));
}

#[test]
fn the_kill_switch_stops_the_next_attempt_and_the_one_in_flight_still_counts() {
    let (world, gate) = (World::new(), Gate::default());
    let (run, idle) = (world.run_of(json!({})), world.run());
    let answer = thread::scope(|scope| {
        let executing = scope.spawn(|| world.execute(under(&run), [gate.before(invalid())]));
        world.providers.wait_for(1);
        world.edit(json!({"kill_switch": true}));
        gate.open();
        executing.join().unwrap().expect(207)
    });
    answer.has(json!({"halt_reason": "kill_switch", "metadata": {"attempts": 1}}));
    run.trace()["steps"].has(json!([{"tokens": TOKENS}]));
    let refusal = world.execute(under(&idle), []).refused(409, "run_stopped");
    refusal.has(json!({"halt_reason": "kill_switch"}));
}

#[test]
fn a_halt_during_a_backoff_stops_the_retry() {
    let world = World::new();
    let run = world.run_of(json!({}));
    let script = [Act::Error(429, &[("retry-after", "1")])];
    thread::scope(|scope| {
        let executing = scope.spawn(|| world.execute(under(&run), script));
        eventually("the first turn", || (run.trace()["step_count"] != 0).then_some(()));
        run.halt();
        let answer = executing.join().unwrap().expect(207);
        answer.has(json!({"halt_reason": "manual"}))["error_message"].mentions("halted");
    });
}

#[test]
fn an_unpriced_model_is_never_free_under_a_cap_in_dollars() {
    let world = World::new();
    world.schema(json!({"fallback_providers": ["anthropic", "groq"]}));
    let run = world.run_of(json!({"max_usd": 5}));
    let refused = world.execute(json!({"run_id": run.id, "model": "house-7b"}), []);
    refused.refused(400, "unpriced_model")["message"].mentions("`house-7b`").mentions("[prices]");

    let answer = world.execute(merged(under(&run), once()), [invalid(), valid()]).ok();
    answer["metadata"].has(json!({"attempts": 2, "provider": "groq"}));

    let uncapped = world.run_of(json!({"name": "free"}));
    let answer = world.execute(json!({"run_id": uncapped.id, "model": "house-7b"}), [valid()]).ok();
    answer["metadata"].has(json!({"tokens_used": TOKENS, "cost_usd": null}));
}

#[test]
fn an_attempt_with_no_price_is_priced_later_like_any_step() {
    let world = World::new();
    let uncapped = world.run_of(json!({}));
    world.execute(json!({"run_id": uncapped.id, "model": "house-7b"}), [valid()]).ok();
    uncapped.trace().has(json!({"usd": 0, "steps": [{"unpriced": true, "tokens": TOKENS}]}));

    let capped = world.start(json!({"max_usd": 1}));
    let choice = json!({"message": {"content": john().to_string()}, "finish_reason": "stop"});
    let usage = json!({"prompt_tokens": 10_000, "completion_tokens": 1_000});
    let reply =
        json!({"choices": [choice], "model": "gpt-5-pro", "service_tier": "scale", "usage": usage});
    let reply = Act::Raw(Answer::Body(200, &[], reply.to_string()));
    let answer = world.execute(json!({"run_id": capped.id, "model": "gpt-4o"}), [reply]).ok();
    answer.has(json!({"success": true, "halt_reason": "unpriced_usage"}));
    world.crash();
    capped.trace().has(json!({"usd": 0.27, "reserved": {"usd": 0}, "steps": [{"unpriced": true}]}));

    let house = json!({"input": 2, "cached_input": 0.5, "output": 8});
    let models = json!({"house-7b": house, "gpt-5-pro": {"tiers": {"scale": 2}}});
    world.patch("/prices", json!({ "models": models })).ok().has(json!({"steps_priced": 2}));
    uncapped.trace().has(json!({"usd": COST, "steps": [{"unpriced": false}]}));
    capped.top_up(json!({})).has(json!({"status": "running", "usd": 0.54}));
}

#[test]
fn usage_that_never_arrives_is_charged_at_its_worst() {
    let world = World::new();
    let run = world.run_of(json!({"max_tokens": 4000}));
    let answer = world.execute(under(&run), [Act::Uncounted("no".into())]).expect(207);
    answer.has(
        json!({"halt_reason": "budget_tokens", "metadata": {"attempts": 1, "cost_usd": null}}),
    );
    let asked = &world.providers.asked()[0];
    assert_eq!((asked.system.len() + asked.prompt.len()) as u64 + asked.max_tokens, 4000);
    run.trace()["steps"].has(json!([{"tokens": 4000, "input": {"usage_presumed": true}}]));
    world.get("/usage?model=test").ok()["rows"]
        .has(json!([{"tokens": 4000, "estimated_steps": 1}]));
}

#[test]
fn a_long_prompt_is_sent_if_its_likely_size_fits_and_otherwise_halts_the_run() {
    let world = World::new();
    world.agent(json!({"max_tokens": 5000}));
    let execute = |text: &str, bytes: usize| {
        let prompt = text.repeat(bytes / text.len());
        world.execute(json!({"run_id": world.run().id, "prompt": prompt}), [valid()])
    };
    execute("some words ", 9_000).ok();
    assert!((1000..2000).contains(&world.providers.asked()[0].max_tokens));
    let halt = json!({"halt": true, "halt_reason": "budget_tokens"});
    execute("some words ", 15_000).refused(402, "budget_exhausted").has(halt.clone());
    for dense in ["7,1,", "aGk3Zz+Q", "xqzjvk", "龘", "🧬"] {
        execute(dense, 9_000).refused(402, "budget_exhausted").has(halt.clone());
    }
    assert!(world.providers.asked().is_empty());
}

#[test]
fn a_providers_refusal_costs_nothing() {
    let world = World::new();
    let run = world.run_of(json!({"max_usd": 1}));
    world.execute(under(&run), [Act::Error(401, &[])]).expect(207);
    run.trace().has(json!({"step_count": 1, "usd": 0, "tokens": 0, "reserved": {"usd": 0}}));
}

#[test]
fn another_projects_run_cannot_be_spent_from() {
    let world = World::new();
    let theirs = world.new_project().run_of(json!({}));
    world.execute(under(&theirs), []).refused(404, "not_found");
}

#[test]
fn a_durable_execution_cannot_be_spent_from_uncharged() {
    let (world, agent) = (World::new(), Receiver::accepting());
    let registration = json!({"id": "durable", "webhook_url": agent.url(), "secret": "hush"});
    world.post("/v0/agents", registration).created();
    let execution = world.post("/v0/executions", json!({"agent_id": "durable"})).created();
    let refused = world.execute(json!({"run_id": execution["id"]}), [valid()]);
    refused.refused(400, "validation_error")["message"].mentions("durable execution");
    assert!(world.providers.asked().is_empty());
}
