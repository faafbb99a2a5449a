//! Finding calls, runs and approvals.

use crate::support::*;

/// `field` of each item that a list gives.
#[track_caller]
fn listed(client: &Client, path: &str, field: &str) -> Value {
    let answer = client.get(path).ok();
    let items = answer.as_object().unwrap().values().find(|member| member.is_array()).unwrap();
    items.each(field)
}

/// Refunds over 500 are blocked, and every wire needs a person.
fn shop(client: &Client) {
    let wire = json!({"name": "wire", "args_schema": {}, "requires_approval": true});
    client.agent(json!({"tools": [refund_tool(json!({"policy": refund_cap(500)})), wire]}));
}

#[test]
fn calls_are_found_by_every_filter_newest_first() {
    let server = Server::new();
    shop(&server);
    let run = server.start(json!({"subject": "ada"}));
    run.called("look_up", json!({"order": {"ids": ["O_991"]}, "to": "Ada@Example.com"}));
    run.step(json!({"type": "llm_turn", "input": "o_991"})).ok();
    run.blocks(REFUND, refund(900));
    let approval = run.escalates("wire", json!({"memo": "for o_9912"}));
    let other = server.run_of(json!({"name": "other"}));
    other.step(json!({"type": "tool_call", "tool_name": "look_up", "output": "o_991"})).ok();

    let check = || {
        for (query, indexes) in [
            ("", json!([0, 3, 2, 0])),
            ("q=o_991", json!([2, 0])),
            ("q=o_99", json!([])),
            ("q=O_991+900", json!([2])),
            ("q=ada@example.COM", json!([0])),
            ("q=wire", json!([3])),
            ("q=%25", json!([])),
            ("tool=look_up", json!([0, 0])),
            ("tool=look_up&agent_id=support", json!([0])),
            ("agent_id=nobody", json!([])),
            ("decision=escalate", json!([3])),
            ("decision=allow&q=o_991", json!([0])),
            ("rule=max_value", json!([2])),
            ("subject=ada", json!([3, 2, 0])),
            (&*format!("run_id={}&limit=2&page=2", run.id), json!([0])),
            ("since=2999-01-01", json!([])),
            ("until=2020-01-01", json!([])),
            ("since=2020-01-01&until=2999-01-01&decision=block", json!([2])),
        ] {
            assert_eq!(
                listed(&server, &format!("/tool-calls?{query}"), "index"),
                indexes,
                "{query}"
            );
        }
        server.get("/tool-calls?subject=ada&limit=2").ok().has(json!({
            "calls": [
                {"run_id": run.id, "decision": "escalate", "approval_id": approval.id},
                {"tool_name": REFUND, "input": refund(900), "policy_rule": "max_value"},
            ],
            "pagination": {"total": 3, "pages": 2},
        }));
    };
    check();
    server.crash();
    check();
}

#[test]
fn a_run_is_found_by_its_texts_its_ids_and_its_calls() {
    let server = Server::new();
    shop(&server);
    let run = server.start(json!({
        "goal": "Refund the Zürich order", "external_id": "ticket-42", "subject": "ada", "session": "chat_7",
    }));
    run.called("look_up", json!({"order_id": "o_1"}));
    run.post("/end", json!({"summary": "Sent a voucher."})).ok();
    server.start(json!({"goal": "Another order", "external_id": "ticket-420"}));

    let found = |query: &str| listed(&server, &format!("/agent-runs?q={query}"), "id");
    let words = ["ZÜRICH", "voucher", "ticket-42", "ada", "chat_7", "o_1", "order+voucher+o_1"];
    for query in words.into_iter().chain([&*run.id, &run.id[28..], "order&status=completed"]) {
        assert_eq!(found(query), json!([run.id]), "{query}");
    }
    assert_eq!(found("order").list().len(), 2);
    for query in ["vouch", "ticket-4", "another+voucher", "voucher&status=running"] {
        assert_eq!(found(query), json!([]), "{query}");
    }
    assert_eq!(server.get("/agent-runs/export?q=voucher").raw(200).lines().count(), 1);
}

#[test]
fn listed_runs_count_their_blocked_and_waiting_calls() {
    let server = Server::new();
    shop(&server);
    let (run, _quiet) = (server.run(), server.run());
    let has = |blocked: u64, waiting: u64| {
        server.get("/agent-runs").ok().has(json!({"runs": [
            {"blocked_calls": 0, "waiting_calls": 0},
            {"blocked_calls": blocked, "waiting_calls": waiting},
        ]}));
    };
    run.blocks(REFUND, refund(900));
    let approval = run.escalates("wire", json!({}));
    has(1, 1);
    run.blocks(REFUND, refund(901));
    approval.deny().ok();
    has(2, 0);
}

#[test]
fn an_approval_is_found_by_its_call_and_its_ids() {
    let server = Server::new();
    shop(&server);
    let run = server.run();
    let [first, second] = ["DE89", "FR14"].map(|iban| run.escalates("wire", json!({"iban": iban})));
    first.approve().ok();
    let found = |query: &str| listed(&server, &format!("/agent-approvals?q={query}"), "id");
    assert_eq!(found("de89"), json!([first.id]));
    assert_eq!(found(&second.id), json!([second.id]));
    assert_eq!(found(&run.id), json!([second.id, first.id]));
    assert_eq!(found("wire&status=pending"), json!([second.id]));
}

#[test]
fn a_key_finds_only_what_it_may_read_and_no_one_finds_what_is_erased() {
    let server = Server::new();
    shop(&server);
    let (project, worker) = (server.new_project(), server.for_agent("support"));
    shop(&project);
    let [admins, workers, elsewhere] = [server.run(), worker.run(), project.run()];
    for run in [&admins, &workers, &elsewhere] {
        run.escalates("wire", json!({"memo": "shared"}));
    }
    let sandbox = server.new_key(json!({"name": "box", "role": "agent", "run_id": admins.id}));
    let finds = |client: &Client, runs: Value| {
        assert_eq!(listed(client, "/tool-calls?q=shared", "run_id"), runs);
        assert_eq!(listed(client, "/agent-runs?q=shared", "id"), runs);
        assert_eq!(listed(client, "/agent-approvals?q=shared", "run_id"), runs);
    };
    finds(&server, json!([workers.id, admins.id]));
    finds(&worker, json!([workers.id]));
    finds(&sandbox, json!([admins.id]));
    finds(&project, json!([elsewhere.id]));
    for (client, run) in [(&worker, &admins), (&sandbox, &workers), (&project, &workers)] {
        assert_eq!(listed(client, &format!("/tool-calls?run_id={}", run.id), "run_id"), json!([]));
    }

    workers.halt();
    server.delete(&workers.path("")).ok();
    finds(&server, json!([admins.id]));
    server.get("/tool-calls").ok().has(json!({"pagination": {"total": 1}}));
}

#[test]
fn a_word_at_the_end_of_huge_arguments_is_found() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    run.called("write", json!({"text": "a b ".repeat(300_000) + "needle"}));
    assert_eq!(listed(&server, "/agent-runs?q=needle+a", "id"), json!([run.id]));
}

#[test]
fn counting_and_paging_stop_where_the_docs_say() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    server.get("/tool-calls?page=999999").ok().has(json!({"calls": []}));
    run.log((0..100_001).map(|_| json!({"type": "tool_call"})));
    server.get("/tool-calls?limit=1&page=100000").ok().has(json!({
        "calls": [{"index": 1}], "pagination": {"total": 10_000, "total_capped": true},
    }));
    server.get("/tool-calls?limit=1&page=100001").invalid("until");
}

#[test]
fn a_search_that_asks_too_much_is_refused() {
    let server = Server::new();
    let words = Vec::from_iter((0..33).map(|number| number.to_string())).join("+");
    server.get(&format!("/tool-calls?q={words}")).invalid("32 words");
    server.get("/tool-calls?decision=deny").invalid("decision");
    server.get("/tool-calls?query=x").invalid("query");
}
