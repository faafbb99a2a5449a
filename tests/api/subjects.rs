//! Erasing a subject, from every answer and from the disk.

use crate::support::*;

const NAME: &str = "Zq7xWmK/p3@vB9.example";
const PATH: &str = "/subjects/Zq7xWmK%2Fp3%40vB9.example";
const WORDS: &str = "hT5kQz8JwYd2";

fn budgeted() -> Value {
    supervised(json!({"budgets": [{"period": "monthly", "per": "subject", "max_tokens": 10}]}))
}

/// Leaves the name and the words wherever a client can. Gives the parent run, and the keys.
fn serve(server: &Server) -> (Run, [Client; 2]) {
    let own = json!({"name": NAME, "role": "agent", "agent": "support", "subject": NAME});
    let key = server.with_key(server.idempotent("key").new_key(own).key());
    let start = json!({"goal": WORDS, "external_id": NAME, "session": NAME});
    let run = key.idempotent("start").start(start).by(&key);
    let for_run = json!({"name": NAME, "role": "agent", "run_id": run.id});
    let run_key = server.with_key(key.idempotent("run key").new_key(for_run).key());
    run.spend(4, 0.0).ok();
    run.idempotent("step").called("look", json!({"text": WORDS}));
    run.save(json!({"state": WORDS})).ok();
    run.escalates(REFUND, json!({"order_id": WORDS, "amount_usd": 1}));
    key.start(json!({"parent_run_id": run.id, "goal": WORDS})).called("look", json!(WORDS));
    let halted = key.start(json!({"goal": WORDS}));
    halted.halt();
    (run.by(server), [key, run_key])
}

#[test]
fn a_subjects_name_and_words_leave_every_answer_and_the_disk() {
    let server = Launch::default().wiping_at_once().start();
    server.agent(budgeted());
    let other = server.start(json!({"subject": "other", "goal": "stays here"}));
    let elsewhere = server.new_project();
    elsewhere.agent(json!({}));
    let (run, keys) = serve(&server);
    for text in [NAME, WORDS] {
        assert!(server.has_on_disk(text) && server.answers_with(text).contains(&"/backup".into()));
    }

    assert!(server.answers_with(NAME).iter().any(|path| path.starts_with("/usage")));
    assert_eq!(server.get(&format!("/tool-calls?q={WORDS}")).ok()["calls"].list().len(), 3);

    elsewhere.delete(PATH).ok().has(json!({"deleted": false, "runs": 0, "keys": 0}));
    let erased = server.delete(PATH).ok();
    erased.has(json!({"deleted": true, "runs": 3, "executions": 0, "keys": 2}));
    erased["wipe_begins_by"].time();
    server.crash();

    server.forgets(NAME);
    server.forgets(WORDS);
    run.get("").refused(404, "not_found");
    server.get("/usage?group_by=subject").ok()["rows"].has(json!([{"subject": null, "tokens": 4}]));
    assert!(keys.iter().all(|key| key.get("/agent-runs").status == 401));
    other.trace().has(json!({"status": "running", "goal": "stays here"}));
    server.delete(PATH).ok().has(json!({"deleted": false}));
    let entries = server.get("/audit?action=subject.erased").ok()["entries"].take();
    entries.has(json!([{"detail": "runs 3, executions 0, keys 2"}]));
}

#[test]
fn an_erased_subject_gets_no_budget_back() {
    let server = Server::new();
    server.agent(budgeted());
    server.start(json!({"subject": NAME})).spend(10, 0.0).ok();
    server.delete(PATH).ok();
    server.crash();
    let again = json!({"agent": "support", "subject": NAME});
    server.post("/agent-runs", again).refused(402, "budget_exhausted");
}

#[test]
fn a_running_child_of_another_subject_is_halted_with_its_parent_or_else_stands_in_the_way() {
    let server = Server::new();
    server.agent(json!({}));
    let family = || {
        let parent = server.start(json!({"subject": NAME}));
        (server.start(json!({"subject": "other", "parent_run_id": parent.id})), parent)
    };
    let (child, _) = family();
    server.delete(PATH).ok().has(json!({"runs": 1}));
    child.trace().has(json!({"status": "halted", "halt_reason": "parent"}));

    let (child, parent) = family();
    parent.end("completed");
    server.delete(PATH).refused(409, "conflict")["message"].mentions("child");
    child.end("completed");
    server.delete(PATH).ok().has(json!({"runs": 1}));
}

#[test]
fn wipes_lose_nothing_that_is_written_meanwhile() {
    let server = Launch::default().wiping_at_once().start();
    let run = server.run_of(json!({}));
    let mut steps = 0;
    for round in 0..3 {
        server.start(json!({"subject": NAME, "goal": WORDS}));
        server.delete(PATH).ok();
        eventually("the wipe", || {
            run.called("look", json!({"step": steps}));
            steps += 1;
            (!server.has_on_disk(WORDS)).then_some(())
        });
        if round > 0 {
            server.crash();
        }
    }
    let export: Value = server.get("/agent-runs/export").json();
    export["steps"].each("input").is((0..steps).map(|step| json!({"step": step})).collect());
}
