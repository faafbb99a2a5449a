//! With `run_id`, the budgets that the run shares stop the retries too.

use crate::support::*;
use crate::world::*;

fn under(run: &Run) -> Value {
    json!({"run_id": run.id, "options": {"max_retries": 10}})
}

#[test]
fn an_agents_budget_stops_the_retries_and_its_other_runs_first_attempt() {
    let world = World::new();
    let (run, other) = (world.run_of(monthly_usd(2.0 * COST)), world.run());
    let unpriced = world.execute(json!({"run_id": run.id, "model": "house-7b"}), []);
    unpriced.refused(400, "unpriced_model");
    let halt = json!({"halt": true, "halt_reason": "budget_usd", "halt_scope": "agent"});
    world.execute(under(&run), [invalid()]).expect(207).has(halt.clone());
    assert_eq!(world.providers.asked().len(), 2);
    world.execute(under(&other), []).refused(409, "run_stopped").has(halt);
    world.buckets("support").has(json!([{"spent": {"tokens": 2 * TOKENS, "usd": 2.0 * COST}}]));
}

#[test]
fn a_childs_attempts_are_charged_to_its_parent() {
    let world = World::new();
    let parent = world.run_of(json!({"name": "lead", "max_tokens": TOKENS + 1000}));
    world.agent(json!({}));
    let child = world.start(json!({"parent_run_id": parent.id}));
    let answer = world.execute(under(&child), [invalid()]).expect(207);
    answer.has(json!({"halt_reason": "parent", "metadata": {"attempts": 2}}));
    parent.trace().has(json!({"halt_reason": "budget_tokens", "tokens": 2 * TOKENS}));
}
