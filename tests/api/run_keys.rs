//! Keys that fix a subject or a run.

use crate::support::*;

fn for_run(run: &Run) -> Value {
    json!({"name": "sandbox", "role": "agent", "run_id": run.id})
}

fn key_count(server: &Server) -> usize {
    server.get("/keys").ok()["keys"].as_array().unwrap().len()
}

#[test]
fn a_key_for_one_subject_starts_runs_and_reads_spend_only_as_that_subject() {
    let server = Server::new();
    server.agent(json!({"budgets": [{"period": "daily", "per": "subject", "max_usd": 9}]}));
    server.start(json!({"subject": "bo"})).spend(1, 2.0).ok();
    let key = json!({"name": "k", "role": "agent", "subject": "mia"});
    server.post("/keys", &key).invalid("subject");
    let mia = server.new_key(merged(key, json!({"agent": "support"})));
    server.crash();

    let run = mia.run();
    run.spend(1, 1.0).ok();
    run.trace().has(json!({"subject": "mia"}));
    mia.start(json!({"subject": "mia"}));
    for (path, start) in [
        ("/agent-runs", json!({"agent": "support"})),
        ("/agent-runs", json!({"agent": "support", "parent_run_id": run.id})),
        ("/v0/executions", json!({"agent_id": "support"})),
    ] {
        let refusal = mia.post(path, merged(start, json!({"subject": "bo"})));
        assert!(refusal.raw(403).contains("subject `mia`"), "{path}");
    }
    mia.get("/agents/support/spend").ok().has(json!({"buckets": [{"subject": "mia"}]}));
    mia.get("/agents/support/spend?subject=bo").refused(403, "forbidden");
}

#[test]
fn a_key_for_one_run_reaches_that_run_and_nothing_else() {
    let server = Server::new();
    server.agent(supervised(json!({})));
    let maker = server.for_agent("support");
    let (own, other) = (maker.start(json!({"subject": "mia"})), maker.run());
    let made = maker.post("/keys", for_run(&own)).created();
    made.has(json!({"agent": "support", "subject": "mia", "run_id": own.id}));
    let key = server.with_key(&made["key"].string());
    let (held, foreign) =
        (own.by(&key).escalates(REFUND, refund(1)), other.escalates(REFUND, refund(1)));
    let child = maker.start(json!({"parent_run_id": own.id}));
    server.crash();

    own.by(&key).spend(1, 0.1).ok();
    key.get("/agent-runs").ok().has(json!({"runs": [{"id": own.id}], "pagination": {"total": 1}}));
    key.get("/agent-runs/export").json().has(json!({"id": own.id}));
    for query in ["status=halted", "subject=bo", "since=2999-01-01", "page=2"] {
        key.get(&format!("/agent-runs?{query}")).ok().has(json!({"runs": []}));
    }
    key.get("/agent-approvals").ok().has(json!({"approvals": [{"id": held.id}]}));
    key.get(&format!("/agent-approvals/{}", foreign.id)).refused(404, "not_found");
    for run in [&other, &child] {
        run.by(&key).get("").refused(404, "not_found");
        run.by(&key).get("/approvals").refused(404, "not_found");
        run.by(&key).spend(1, 0.1).refused(404, "not_found");
    }
    for (path, body) in [
        ("/agent-runs", json!({"agent": "support"})),
        ("/agent-runs", json!({"agent": "support", "parent_run_id": own.id})),
        ("/v0/executions", json!({"agent_id": "support"})),
        ("/keys", for_run(&own)),
    ] {
        key.post(path, body).expect(403);
    }
    key.get("/agents/support/spend?subject=bo").refused(403, "forbidden");
    held.approve().refused(403, "forbidden");
}

#[test]
fn only_a_key_that_drives_a_running_run_makes_a_key_for_it() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    server.agent(json!({"name": "other"}));
    for stranger in [server.for_agent("support"), server.new_project()] {
        stranger.post("/keys", for_run(&run)).refused(404, "not_found");
    }
    server.as_role("approver").post("/keys", for_run(&run)).refused(403, "forbidden");
    let worker = server.as_role("agent");
    for (fields, culprit) in [
        (json!({"role": "admin"}), "run_id"),
        (json!({"agent": "other"}), "agent"),
        (json!({"subject": "bo"}), "subject"),
        (json!({"acts_for_others": true}), "acts_for_others"),
    ] {
        worker.post("/keys", merged(for_run(&run), fields)).invalid(culprit);
    }
    let path = format!("/keys/{}", worker.post("/keys", for_run(&run)).created()["id"].string());
    server.as_role("agent").delete(&path).refused(403, "forbidden");
    worker.delete(&path).ok();
    run.halt();
    worker.post("/keys", for_run(&run)).refused(409, "run_stopped");
}

#[test]
fn a_key_for_one_run_ends_with_its_run_or_its_maker_but_outlives_a_halt() {
    let server = Server::new();
    server.agent(json!({}));
    let made = server.post("/keys", json!({"name": "maker", "role": "agent"})).created();
    let maker = server.with_key(&made["key"].string());
    let runs = [(); 4].map(|()| maker.run());
    let keys = runs.each_ref().map(|run| maker.new_key(for_run(run)));
    let mut live = Stream::open(&keys[0], "");
    runs[0].end("completed");
    runs[1].by(&keys[1]).end("failed");
    runs[2].halt();
    server.delete(&runs[2].by(&server).path("")).ok();
    runs[3].halt();
    while live.receive().is_ok() {}

    for _ in ["before", "after"] {
        for key in &keys[..3] {
            key.get("/agents").refused(401, "unauthorized");
        }
        runs[3].by(&keys[3]).spend(1, 0.1).refused(409, "run_stopped");
        assert_eq!(key_count(&server), 3);
        server.crash();
    }
    server.delete(&format!("/keys/{}", made["id"].string())).ok();
    keys[3].get("/agents").refused(401, "unauthorized");

    let (brief, expires_at) = server.expiring("agent");
    brief.post("/keys", for_run(&server.run())).created().has(json!({"expires_at": expires_at}));
}

#[test]
fn keys_for_runs_do_not_pile_up() {
    let server = Server::new();
    let [halting, ending] = [server.run_of(json!({})), server.run()];
    let (maker, fresh) = (server.as_role("agent"), server.run());
    let oldest = maker.new_key(for_run(&halting));
    for _ in 1..1_000 {
        maker.post("/keys", for_run(&ending)).created();
    }
    maker.post("/keys", for_run(&fresh)).refused(409, "conflict");
    server.post("/keys", for_run(&fresh)).created();

    halting.halt();
    maker.post("/keys", for_run(&fresh)).created();
    oldest.get("/agents").refused(401, "unauthorized");
    ending.end("completed");
    maker.post("/keys", for_run(&fresh)).created();
    server.crash();
    assert_eq!(key_count(&server), 5);
}
