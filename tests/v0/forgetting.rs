//! What is left of an execution's values.

use crate::harness::*;

const NAME: &str = "Zq7xWmKp3vB9";
const WORDS: &str = "hT5kQz8JwYd2";

fn world(bundle: &str) -> World {
    World::launched(Launch::default().wiping_at_once(), bundle)
}

#[test]
fn a_subjects_executions_are_cancelled_and_erased_with_their_subagents_and_sessions() {
    let world = world(GATED);
    let own = json!({"subject": NAME, "input": WORDS, "session": NAME});
    let attempt = world.create(own.clone()).delivery(1);
    let step = attempt.starts("delegate", json!({"task": WORDS}));
    let origin = json!({"execution_id": attempt.id, "step_id": step});
    world.create(json!({"spawned_by": origin, "input": WORDS})).delivery(1).blocks();
    world.create(own);
    let other = world.begin();

    world.server.delete(&format!("/subjects/{NAME}")).ok().has(json!({"runs": 3}));
    attempt.post("/heartbeat", "").fails(404, "not_found");
    other.finish(json!("done"));
    world.server.crash();
    world.server.forgets(NAME);
    world.server.forgets(WORDS);
}
