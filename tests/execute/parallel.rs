//! Calls made at once under one cap do not pass it.

use std::thread;

use crate::provider::Gate;
use crate::support::*;
use crate::world::*;

/// The prompt is long enough to be worth the tokens that the mocks report.
fn under(run: &Run, seconds: f64) -> Value {
    let prompt = "word ".repeat(TOKENS as usize / 5);
    request(json!({"run_id": run.id, "prompt": prompt, "options": {"timeout_seconds": seconds}}))
}

/// `runs` share a cap that has room for two attempts, one after the other. The first to be made is held up until another
/// call has had time to follow it.
#[track_caller]
fn assert_two_attempts_are_made(world: &World, runs: &[Run]) {
    let gate = Gate::default();
    world.providers.will([gate.before(valid())]);
    let mut statuses = together(9, |caller| {
        let run = &runs[caller % runs.len()];
        if caller > 0 {
            return world.post("/execute", under(run, 60.0)).json()["code"].take();
        }
        world.providers.wait_for(1);
        let mut refusal = world.post("/execute", under(run, 0.1)).json();
        gate.open();
        refusal["code"].take()
    });
    assert_eq!(world.providers.asked().len(), 2);
    statuses.remove(0).is(json!("budget_exhausted"));
    statuses.retain(|code| code != "run_stopped" && code != "budget_exhausted");
    json!(statuses).is(json!([null, null]));
}

#[test]
fn parallel_calls_stay_under_a_runs_cap() {
    let world = World::new();
    world.agent(json!({}));
    for cap in [json!({"max_tokens": 2 * TOKENS + 1000}), json!({"max_usd": 2.5 * COST})] {
        assert_two_attempts_are_made(&world, &[world.start(cap)]);
    }
}

#[test]
fn parallel_calls_stay_under_a_shared_cap() {
    let world = World::new();
    let parent = world.run_of(json!({"name": "lead", "max_tokens": 2 * TOKENS + 1000}));
    world.agent(json!({}));
    let children = [(); 3].map(|()| world.start(json!({"parent_run_id": parent.id})));
    assert_two_attempts_are_made(&world, &children);

    for per in ["subject", "agent"] {
        let budget = json!({"period": "monthly", "per": per, "max_usd": 2.5 * COST});
        world.edit(json!({"budgets": [budget]}));
        let runs = [(); 3].map(|()| world.start(json!({"subject": "ann"})));
        assert_two_attempts_are_made(&world, &runs);
    }
}

#[test]
fn calls_run_side_by_side_while_their_caps_have_room() {
    let (world, gate) = (World::new(), Gate::default());
    world.agent(monthly_usd(100.0));
    let [three, one] = [3, 1].map(|steps| world.start(json!({"max_steps": steps})));
    world.providers.will([gate.before(valid())]);
    thread::scope(|scope| {
        for run in [&three, &three, &three, &one] {
            scope.spawn(|| world.post("/execute", under(run, 60.0)).ok());
        }
        world.providers.wait_for(4);
        world.post("/execute", under(&three, 0.1)).refused(402, "budget_exhausted");
        gate.open();
    });
    assert_eq!(world.executions("").list().len(), 4);
}

#[test]
fn attempts_and_clients_reservations_make_way_for_each_other() {
    let (world, gate) = (World::new(), Gate::default());
    let run = world.run_of(json!({"max_usd": 1}));
    let id = run.reserve(1.0);
    world.providers.will([gate.before(valid())]);
    thread::scope(|scope| {
        scope.spawn(|| world.post("/execute", under(&run, 60.0)).ok());
        world.post("/execute", under(&run, 0.1)).refused(402, "budget_exhausted");
        assert!(world.providers.asked().is_empty());
        world.delete(&run.hold_path(&id)).ok();
        world.providers.wait_for(1);
        run.try_reserve(0.98).refused(402, "budget_exhausted");
        run.resume()["reservations"].is(json!([]));
        gate.open();
    });
    run.reserve(0.98);
}

#[test]
fn a_halt_ends_a_wait_for_room() {
    let (world, gate) = (World::new(), Gate::default());
    let run = world.run_of(json!({"max_steps": 1}));
    world.providers.will([gate.before(valid())]);
    thread::scope(|scope| {
        scope.spawn(|| world.post("/execute", under(&run, 60.0)).ok());
        world.providers.wait_for(1);
        let waiting = scope.spawn(|| world.post("/execute", under(&run, 60.0)));
        world.post("/execute", under(&run, 0.1)).refused(402, "budget_exhausted");
        run.halt();
        waiting.join().unwrap().refused(409, "run_stopped").has(json!({"halt_reason": "manual"}));
        gate.open();
    });
}

/// Had it waited longer, it would have heard that the call before it timed out and halted the run.
#[test]
fn a_wait_for_room_leaves_the_call_half_its_time() {
    let (world, gate) = (World::new(), Gate::default());
    let run = world.run_of(json!({"max_steps": 1}));
    world.providers.will([gate.before(valid())]);
    thread::scope(|scope| {
        scope.spawn(|| world.post("/execute", under(&run, 3.9)));
        world.providers.wait_for(1);
        let waited = world.post("/execute", under(&run, 4.0));
        gate.open();
        waited.refused(402, "budget_exhausted");
    });
}
