//! Executions are erased with their subject, and redacted as their run is.

use std::thread;

use crate::provider::{Gate, say};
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

#[test]
fn those_of_a_run_that_was_erased_earlier_go_with_its_subject() {
    let world = World::launched(|launch, _| launch.wiping_at_once());
    world.agent(json!({}));
    for (subject, prompt) in [(NAME, WORDS), ("other", "kept")] {
        let run = world.start(json!({"subject": subject}));
        world.execute(json!({"run_id": run.id, "prompt": prompt}), [valid()]).ok();
        run.end("completed");
        world.delete(&run.path("")).ok();
    }
    world.forgets(NAME);
    world.delete(&format!("/subjects/{NAME}")).ok().has(json!({"runs": 0, "executions": 1}));
    world.forgets(WORDS);
    assert_eq!(world.executions("").list().len(), 1);
}

#[test]
fn under_a_run_only_the_caller_gets_what_its_agent_redacts() {
    let world = World::new();
    let run = world.run_of(json!({"redact": {"fields": ["name"], "kinds": ["card_number"]}}));
    let output = json!({"name": WORDS, "email": "a@b.example"});
    let body = request(json!({"run_id": run.id, "prompt": "Card 4111111111111111"}));
    world.providers.will([say(format!("{{\"name\": \"{WORDS}")), say(&output)]);
    let answer = world.idempotent("once").post("/execute", &body).ok();
    assert!(answer.to_string().contains(WORDS));
    assert!(world.stored(&answer).to_string().contains("a@b.example"));
    assert!(!world.has_on_disk(WORDS) && !world.has_on_disk("4111111111111111"));
    world.idempotent("once").post("/execute", &body).refused(409, "conflict");
}
