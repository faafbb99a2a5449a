//! Executions are erased with their subject.

use std::thread;

use crate::provider::Gate;
use crate::support::*;
use crate::world::*;

const NAME: &str = "Zq7xWmKp3vB9";
const WORDS: &str = "hT5kQz8JwYd2";

#[test]
fn those_of_a_subjects_runs_and_those_in_its_name_go_with_it_once_they_have_ended() {
    let world = World::launched(|launch, _| launch.wiping_at_once());
    world.agent(json!({}));
    let run = world.start(json!({"subject": NAME}));
    world.execute(json!({"run_id": run.id, "prompt": WORDS}), [valid()]).ok();
    world.execute(json!({"user_id": "other"}), [valid()]).ok();
    let (gate, path) = (Gate::default(), format!("/subjects/{NAME}"));
    world.providers.will([gate.before(valid())]);
    thread::scope(|scope| {
        scope.spawn(|| {
            world.post("/execute", request(json!({"user_id": NAME, "prompt": WORDS}))).ok()
        });
        world.providers.wait_for(1);
        world.delete(&path).refused(409, "conflict")["message"].mentions("/execute");
        gate.open();
    });
    world.delete(&path).ok().has(json!({"runs": 1, "executions": 2}));
    world.forgets(NAME);
    world.forgets(WORDS);
    assert_eq!(world.executions("").list().len(), 1);
}
