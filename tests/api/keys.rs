//! Keys for one agent, keys that expire, and the names under which keys decide.

use crate::support::*;

fn ids(list: Value, name: &str) -> Vec<String> {
    list[name].as_array().unwrap().iter().map(|item| item["id"].string()).collect()
}

#[test]
fn a_key_for_one_agent_reads_only_the_runs_that_it_started_even_after_a_crash() {
    let server = Server::new();
    server.agent(supervised(json!({})));
    let (first, second) = (server.for_agent("support"), server.for_agent("support"));
    let mut live = Stream::open(&first, "");
    let runs = [&second, &*server, &first].map(|client| client.start(json!({"external_id": "x"})));
    let approvals = runs.each_ref().map(|run| run.escalates(REFUND, refund(1)));
    let (own, approval) = (&runs[2], &approvals[2]);
    live.event().has(json!({"type": "run.started", "run_id": own.id}));

    for _ in ["before", "after"] {
        for query in ["", "?external_id=x", "?agent_id=support&status=running"] {
            let listed = first.get(&format!("/agent-runs{query}")).ok();
            listed.has(json!({"runs": [{"id": own.id}], "pagination": {"total": 1}}));
        }
        first.get("/agent-runs/export").json().has(json!({"id": own.id}));
        assert_eq!(ids(first.get("/agent-approvals").ok(), "approvals"), [&*approval.id]);
        first.get(&format!("/agent-approvals/{}", approval.id)).ok();
        own.allows("think", "{}");
        for (run, approval) in runs.iter().zip(&approvals).take(2) {
            run.by(&first).get("").refused(404, "not_found");
            first.get(&format!("/agent-approvals/{}", approval.id)).refused(404, "not_found");
        }
        assert_eq!(ids(server.as_role("agent").get("/agent-runs").ok(), "runs").len(), 3);
        server.crash();
    }

    approval.by(&server).approve().ok();
    approval.claim().ok();
    let child = first.start(json!({"parent_run_id": own.id}));
    own.halt();
    child.trace().has(json!({"status": "halted"}));
    server.delete(&child.path("")).ok();
    server.delete(&own.path("")).ok();
    first.get("/agent-approvals").ok().has(json!({"approvals": [], "pagination": {"total": 0}}));
}

#[test]
fn a_key_for_one_agent_follows_it_through_a_rename_and_sees_no_other() {
    let server = Server::new();
    let budget = json!({"period": "daily", "per": "subject", "max_usd": 9});
    let support = server.agent(json!({"budgets": [budget]}));
    let made = server.post("/keys", json!({"name": "k", "role": "agent", "agent": "support"}));
    made.created().has(json!({"agent": "support", "agent_id": support["id"]}));
    let key = server.with_key(&made.json()["key"].string());
    server.start(json!({"subject": "another customer"})).spend(1, 1.0).ok();
    key.get("/agents/support/spend").ok().is(json!({"buckets": []}));

    server.edit(json!({"name": "help"}));
    server.agent(json!({}));
    key.start(json!({"agent": "help", "subject": "s"}));
    for agent in ["support", "unheard of"] {
        let refusal = key.post("/agent-runs", json!({"agent": agent})).refused(403, "forbidden");
        refusal["message"].is(json!("this key is only for agent `help`"));
    }
    key.get("/agents").ok()["agents"].has(json!([{"name": "help"}]));
    key.post("/sign-in", "").refused(403, "forbidden");
}

#[test]
fn a_key_for_one_agent_is_never_given_the_answer_to_another_keys_request() {
    let server = Server::new();
    server.agent(json!({}));
    let clients =
        [Client::clone(&server), server.for_agent("support"), server.for_agent("support")];
    let start = || clients.each_ref().map(|client| client.idempotent("same").run().id);
    let [admins, firsts, seconds] = start();
    assert!(admins != firsts && admins != seconds && firsts != seconds);
    server.crash();
    assert_eq!(start(), [admins, firsts, seconds]);
}

#[test]
fn a_key_that_could_not_work_as_asked_is_refused() {
    let server = Server::new();
    server.agent(json!({}));
    for (fields, culprit) in [
        (json!({"role": "admin", "agent": "support"}), "agent"),
        (json!({"role": "agent", "acts_for_others": true}), "acts_for_others"),
        (json!({"role": "viewer", "expires_at": "2020-01-01"}), "expires_at"),
        (json!({"role": "viewer", "expires_at": 86_400}), "expires_at"),
    ] {
        server.post("/keys", merged(json!({"name": "k"}), fields)).invalid(culprit);
    }
    for agent in ["suport", ""] {
        let request = json!({"name": "k", "role": "agent", "agent": agent});
        server.post("/keys", request).refused(404, "not_found");
    }
}

#[test]
fn a_key_for_one_agent_cannot_join_a_session_of_another_keys_runs() {
    let server = Server::new();
    server.agent(json!({}));
    let (first, second) = (server.for_agent("support"), server.for_agent("support"));
    let start = json!({"agent": "support", "session": "chat"});
    for _ in 0..2 {
        first.post("/agent-runs", start.clone()).expect(201);
        second.post("/agent-runs", start.clone()).refused(403, "forbidden");
    }
}

#[test]
fn an_expired_key_loses_its_requests_its_stream_and_its_session() {
    let server = Server::new();
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(1));
    let (key, expires_at) = server.expiring("viewer");
    let (mut live, browser) = (Stream::open(&key, ""), key.signed_in());
    browser.get("/ui/runs").raw(200);

    assert_eq!(live.receive(), Err("this key has expired".into()));
    wait_past(&expires_at);
    assert!(!browser.get(&format!("/ui/approvals/{}", approval.id)).text.contains(REFUND));
    for _ in ["before", "after"] {
        key.get("/agents").refused(401, "unauthorized");
        key.post("/sign-in", "").refused(401, "unauthorized");
        server.crash();
    }
    server.get("/keys").ok()["keys"][0].has(json!({"expires_at": expires_at}));
}

#[test]
fn an_export_is_cut_when_its_key_is_deleted_and_that_is_no_error_of_the_servers() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    for _ in 0..32 {
        run.step(json!({"type": "llm_turn", "output": "x".repeat(1 << 20)})).ok();
    }
    let key = server.post("/keys", json!({"name": "k", "role": "viewer"})).created();
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let request = http.get(server.url() + "/agent-runs/export").bearer_auth(key["key"].string());
    let export = request.send().unwrap();
    server.delete(&format!("/keys/{}", key["id"].string())).ok();
    assert!(export.bytes().is_err());
    server.terminate();
    assert!(!server.logs().contains("ERROR"));
}

#[test]
fn a_project_keeps_an_admin_key_that_never_expires() {
    let server = Server::new();
    let path = |key: &Value| format!("/keys/{}", key["id"].string());
    let lasting = path(&server.get("/keys").ok()["keys"][0]);
    let request = json!({"name": "contractor", "role": "admin", "expires_at": "9999-01-01"});
    let expiring = server.post("/keys", request).created();
    server.delete(&lasting).refused(409, "last_admin_key");
    server.delete(&path(&expiring)).ok();
}

#[test]
fn an_approvers_key_decides_under_its_own_name_unless_it_acts_for_others() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let intern = server.new_key(json!({"name": "intern", "role": "approver"}));
    let bot = server.new_key(json!({"name": "bot", "role": "approver", "acts_for_others": true}));
    let decide = |client: &Client, verb: &str, name: Option<&str>| {
        run.escalates(REFUND, refund(1)).by(client).post(verb, json!({"decided_by": name}))
    };
    let names = |by: &str, key: &str| json!({"decided_by": by, "decided_by_key_name": key});
    for verb in ["/approve", "/deny"] {
        for name in ["cfo", "Intern", "intern ", ""] {
            decide(&intern, verb, Some(name)).refused(403, "forbidden")["message"]
                .mentions("`intern`");
        }
        decide(&intern, verb, None).ok().has(names("intern", "intern"));
        decide(&intern, verb, Some("intern")).ok().has(names("intern", "intern"));
        decide(&bot, verb, Some("cfo")).ok().has(names("cfo", "bot"));
        decide(&server, verb, Some("cfo")).ok().has(names("cfo", "admin"));
        server.crash();
    }
}
