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

#[test]
fn only_the_agent_is_given_redacted_values_and_only_until_the_execution_ends() {
    let world = world(GATED);
    world.configure(json!({"redact": {"fields": ["pin"]}}));
    let (real, hidden) = (json!({"pin": WORDS}), json!({"pin": "[redacted]"}));
    let request = json!({"input": real, "idempotency_key": "once"});
    let attempt = world.create(request.clone()).delivery(1);
    assert_eq!(world.create(request).id, attempt.id);
    world.try_create(json!({"input": hidden, "idempotency_key": "once"})).fails(409, "conflict");
    let done = attempt.runs("look", &real, &real);
    let failed = attempt.starts("open", "{}");
    attempt.post(&format!("/steps/{failed}/fail"), json!({"error": real})).ok();
    let approval = attempt.gets("blocked", "ship", &real)["approval_id"].string();
    world.server.crash();

    attempt.step(&done).has(json!({"args": hidden, "result": hidden}));
    assert_eq!(world.server.answers_with(WORDS), ["/agent-approvals", "/backup"]);
    let as_agent = |rest: &str| world.signed("GET", &attempt.path(rest), "").ok();
    as_agent("")["input"].is(real.clone());
    as_agent(&format!("/steps/{failed}"))["error"].is(real.clone());
    assert_eq!(as_agent("/steps").to_string().matches(WORDS).count(), 2);
    let again = attempt.grant(&approval);
    again.gets("replay", "look", &real)["result"].is(real.clone());
    again.gets("replay", "open", "{}")["error"].is(real.clone());
    let step = again.starts("ship", &real);

    let origin = json!({"execution_id": attempt.id, "step_id": step});
    world.create(json!({"spawned_by": origin})).delivery(1).finish(real.clone());
    let result = || Some(as_agent(&format!("/steps/{step}"))["result"].take());
    eventually("the subagent's output", || result().filter(|own| !own.is_null())).is(real.clone());
    again.finish(real);
    attempt.read("").has(json!({"input": hidden, "output": hidden}));
    eventually("the follow-up", || world.server.answers_with(WORDS).is_empty().then_some(()));
    world.server.forgets(WORDS);
}

#[test]
fn a_denial_does_not_quote_a_redacted_value() {
    let world = world(GATED);
    let policy = json!({"allowed_values": {"field": "pin", "values": ["0000"]}});
    let tool = json!({"name": "unlock", "args_schema": {"type": "object"}, "policy": policy});
    world.configure(json!({"redact": {"fields": ["pin"]}, "tools": [tool]}));
    world.begin().gets("denied", "unlock", json!({"pin": WORDS}))["reason"].mentions("[redacted]");
    assert!(!world.server.has_on_disk(WORDS));
}
