//! A run's trace, and lists of runs.

use crate::support::*;

/// Text that a parse and print would change or reject.
const AWKWARD: &str = r#"{"z":1,"a":[9007199254740993,123456789012345678901234567890,1.10],"nul":"a\u0000b","cut":"ok \ud83e"}"#;

#[test]
fn a_trace_holds_all_that_was_reported() {
    let server = Server::new();
    server.agent(json!({"max_steps": 9}));
    let run = server.start(json!({"goal": "Fix it", "external_id": "t-1"}));
    let steps = json!([
        {"type": "llm_turn", "output": ["hi"], "tokens": 12, "cost_usd": 0.25, "latency_ms": 90.5},
        {"type": "tool_call", "tool_name": "pay", "input": {"n": 1}, "error": "declined",
            "validation_errors": [{"mine": true}], "retry_log": [1], "context": {"confidence": 1}},
        {"type": "approval_gate", "tool_name": "pay"},
        {"type": "final_output", "output": "done"},
    ]);
    for step in steps.list() {
        run.step(step).ok();
    }
    run.trace().has(json!({"status": "running", "ended_at": null, "summary": null}));
    let mut summary = run.post("/end", json!({"status": "failed", "summary": "No luck"})).ok();
    summary.has(json!({"status": "failed", "steps": 4, "tokens": 12, "usd": 0.25}));

    summary["steps"] = steps;
    let trace = run.trace();
    trace.has(summary).has(json!({
        "agent_id": run.started["agent_id"], "goal": "Fix it", "external_id": "t-1",
        "summary": "No luck", "step_count": 4, "late": {"steps": 0, "tokens": 0, "usd": 0},
        "budget": {"max_steps": 9, "max_tokens": null, "max_usd": null},
    }));
    trace["steps"].each("index").is(json!([0, 1, 2, 3]));
    assert!(trace["started_at"].time() <= trace["steps"][0]["created_at"].time());
    assert!(trace["steps"][3]["created_at"].time() <= trace["ended_at"].time());
    run.get("/approvals").ok().has(json!({"approvals": []}));
}

#[test]
fn input_output_and_state_come_back_exactly_as_sent() {
    let server = Server::new();
    let run = server.run_of(json!({"max_tokens": 10}));
    let step =
        format!(r#"{{"type":"tool_call","input":{AWKWARD},"output":[{AWKWARD}],"tokens":3}}"#);
    run.step(step).ok()["budget_remaining"].has(json!({"tokens": 7}));
    run.save(format!(r#"{{"state":{AWKWARD}}}"#)).ok();
    let check = || {
        run.get("").holds(&format!(r#""input":{AWKWARD}"#));
        run.get("").holds(&format!(r#""output":[{AWKWARD}]"#));
        run.get("/checkpoint").holds(&format!(r#""state":{AWKWARD}"#));
        run.get("/resume").holds(&format!(r#""state":{AWKWARD}"#));
    };
    check();
    server.crash();
    check();
}

#[test]
fn ending_a_stopped_run_changes_nothing() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    run.post("/end", json!({"status": "halted"})).invalid("status");
    let summary = run.post("/end", "").ok();
    summary.has(json!({"status": "completed"}));
    assert_eq!(run.post("/end", json!({"status": "failed", "summary": "No"})).ok(), summary);
    run.trace().has(json!({"status": "completed", "summary": null}));
}

#[test]
fn a_long_trace_reads_whole_or_in_pages() {
    let server = Server::new();
    let run = server.run_of(json!({}));
    let log = |range: std::ops::Range<u64>| {
        let item = |n| json!({"run_id": run.id, "step": {"type": "llm_turn", "output": n}});
        let items: Value = range.map(item).collect();
        server.post("/agent-runs/batch", json!({"items": items})).ok();
    };
    // So that some steps are read from the store and some from memory.
    log(0..1000);
    log(1000..2000);
    server.crash();
    log(2000..2500);

    for (query, range) in [
        ("", 0..2500),
        ("?limit=3", 0..3),
        ("?after=0&limit=2", 1..3),
        ("?after=990&limit=1100", 991..2091),
        ("?after=2497", 2498..2500),
        ("?after=2499", 0..0),
        ("?after=18446744073709551615", 0..0),
    ] {
        let (page, expected) = (run.get(query).ok(), range.collect::<Value>());
        assert_eq!(page["step_count"], 2500);
        assert_eq!(page["steps"].each("index"), expected, "{query}");
        assert_eq!(page["steps"].each("output"), expected, "{query}");
    }
    run.get("?after=x").invalid("after");
}

#[test]
fn runs_are_listed_newest_first_in_pages() {
    let server = Server::new();
    server.agent(json!({}));
    let mut ids: Vec<_> = (0..5).map(|_| server.run().id).collect();
    ids.reverse();
    for (page, expected) in [(1, &ids[..2]), (2, &ids[2..4]), (3, &ids[4..]), (4, &[])] {
        let list = server.get(&format!("/agent-runs?page={page}&limit=2")).ok();
        list["runs"].each("id").is(json!(expected));
        list["pagination"].has(json!({"page": page, "limit": 2, "total": 5, "pages": 3}));
    }
    server.get("/agent-runs").ok()["pagination"].has(json!({"page": 1, "limit": 20, "pages": 1}));
    for field in ["page", "limit", "status", "since", "until"] {
        server.get(&format!("/agent-runs?{field}=soon")).invalid(field);
    }
}

#[test]
fn runs_are_filtered_by_agent_status_external_id_and_time() {
    let server = Server::new();
    let support = server.agent(json!({}))["id"].string();
    server.agent(json!({"name": "sales"}));
    let start = |agent, external_id| {
        let run = server.start(json!({"agent": agent, "external_id": external_id}));
        wait_past(&run.trace()["started_at"]);
        run
    };
    let (a, b) = (start("support", "t 1"), start("support", "t2"));
    let between = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
    wait_past(&json!(between));
    let (c, d) = (start("sales", "t 1"), start("support", "t22"));
    a.end("completed");
    b.halt();
    c.end("failed");

    for (query, expected) in [
        (format!("agent_id={support}"), vec![&d, &b, &a]),
        ("status=running".into(), vec![&d]),
        ("status=completed".into(), vec![&a]),
        ("status=halted".into(), vec![&b]),
        ("status=failed".into(), vec![&c]),
        (format!("agent_id={support}&status=failed"), vec![]),
        ("external_id=t%201".into(), vec![&c, &a]),
        ("external_id=t2".into(), vec![&b]),
        (format!("external_id=t%201&agent_id={support}"), vec![&a]),
        ("external_id=t%201&status=failed".into(), vec![&c]),
        (format!("since={between}"), vec![&d, &c]),
        (format!("until={between}"), vec![&b, &a]),
        (format!("until={between}&status=halted"), vec![&b]),
    ] {
        let list = server.get(&format!("/agent-runs?{query}")).ok();
        let ids: Value = expected.iter().map(|run| run.id.as_str()).collect();
        assert_eq!(list["runs"].each("id"), ids, "{query}");
        assert_eq!(list["pagination"]["total"], expected.len(), "{query}");
    }
}

#[test]
#[ignore = "starts ten thousand runs"]
fn a_search_stops_counting_at_ten_thousand() {
    let server = Server::new();
    server.agent(json!({}));
    together(20, |_| (0..501).for_each(|_| drop(server.start(json!({"external_id": "same"})))));
    for query in ["external_id=same", "since=2000-01-01T00:00:00.000Z"] {
        let list = server.get(&format!("/agent-runs?{query}")).ok();
        list["pagination"].has(json!({"total": 10_000, "total_capped": true}));
    }
    server.get("/agent-runs").ok()["pagination"].has(json!({"total": 10_020}));
}

#[test]
fn a_list_of_large_items_arrives_whole_and_in_order() {
    let server = Server::new();
    server.agent(supervised(json!({})));
    let texts = ["a", "b", "c", "d", "e"].map(|letter| letter.repeat(600_000));
    for text in &texts {
        server
            .start(json!({"goal": text}))
            .escalates(REFUND, json!({"order_id": text, "amount_usd": 1}));
    }
    let newest_first = Value::from_iter(texts.into_iter().rev());
    let (runs, approvals) = (server.get("/agent-runs").ok(), server.get("/agent-approvals").ok());
    assert!(runs["runs"].each("goal") == newest_first);
    assert!(approvals["approvals"].each("args").each("order_id") == newest_first);
    runs["pagination"].has(json!({"total": 5}));
}
