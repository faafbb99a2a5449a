//! The client routes, the error envelope and metrics.

use crate::harness::*;

#[test]
fn an_execution_runs_from_create_to_output_and_logs_each_move() {
    let world = World::new("");
    let execution = world.create(json!({"input": {"sku": 7}}));
    execution.created.has(json!({"agent_id": "picker", "input": {"sku": 7}, "status": "running"}));
    assert_eq!(&execution.id[14..15], "7", "a UUIDv7");
    let attempt = execution.delivery(1);
    let step = attempt.runs("weigh", "{}", 3);
    attempt.finish(json!({"kg": 3}));

    let of_step = json!({"step_id": step, "step_type": "tool_call", "target": "weigh"});
    let status = |status| json!({"execution_id": execution.id, "status": status});
    let queued = json!({"dispatch_id": attempt.dispatch, "attempt": 0});
    let log = [
        ("execution.created", status("pending")),
        ("execution.started", status("running")),
        ("dispatch.queued", merged(status("pending"), queued)),
        ("step.proposed", of_step.clone()),
        ("step.allowed", merged(of_step.clone(), json!({"rule_id": "permissive"}))),
        ("step.executing", of_step.clone()),
        ("step.succeeded", of_step.clone()),
        ("execution.completed", merged(status("completed"), json!({"output": {"kg": 3}}))),
    ];
    for _ in 0..2 {
        let read = execution.read("");
        read.has(json!({"status": "completed", "output": {"kg": 3}}))["updated_at"].time();
        assert!(!read.as_object().unwrap().values().any(Value::is_null), "{read}");
        assert_eq!(execution.events().len(), log.len());
        execution.log_ends(&log);
        execution.logged("step.succeeded", 1).is(json!([of_step]));
        world.server.crash();
    }
}

#[test]
fn a_finished_execution_never_changes() {
    let world = World::new("");
    let attempt = world.begin();
    let step = attempt.starts("weigh", "{}");
    attempt.post("/fail", json!({"error": "out of stock"})).no_content();
    attempt.log_ends(&[("execution.failed", json!({"reason": "out of stock"}))]);

    attempt.cancel().fails(409, "execution_terminal");
    attempt.post("/complete", json!({"output": 1})).fails(409, "execution_terminal");
    attempt.post("/fail", json!({"error": "again"})).fails(409, "execution_terminal");
    attempt.with(|stale| stale.number = 9).gets("execution_terminal", "weigh", "{}");
    attempt.complete(&step, 1).ok().has(json!({"decision": "execution_terminal"}));
    attempt.is_superseded();
    attempt.read("").has(json!({"status": "failed", "failure_reason": "out of stock"}));
}

#[test]
fn cancelling_closes_what_was_open() {
    let world = World::new(GATED);
    let attempt = world.begin();
    let step = attempt.starts("weigh", "{}");
    let approval = attempt.blocks();
    attempt.cancel().no_content();

    let error = json!({"reason": "execution_cancelled"});
    attempt.log_ends(&[
        ("execution.cancelled", json!({"status": "cancelled", "reason": "client_cancelled"})),
        ("approval.expired", json!({"approval_id": approval, "status": "expired"})),
        ("step.denied", json!({"target": "ship", "error": error})),
        ("step.cancelled", json!({"step_id": step, "error": error})),
    ]);
    attempt.read("").has(json!({"status": "cancelled", "failure_reason": "client_cancelled"}));
    assert_eq!(attempt.read("/steps?status=terminal").list().len(), 2);
    attempt.decide(&approval, "grant", json!({"decided_by": "mina"})).fails(409, "conflict");
    world.api.get("/v0/approvals").ok().is(json!([]));
}

#[test]
fn executions_are_listed_newest_first_by_cursor_and_filter() {
    let world = World::new("");
    let packer = Agent::register(&world.server, "packer");
    let made = [&world.agent, &packer, &world.agent, &world.agent].map(|a| a.create(json!({})));
    made[2].cancel().no_content();
    let list = |query: &str| world.api.get(&format!("/v0/executions?{query}")).ok();
    let lists = |query: &str, indexes: &[usize]| {
        let page = list(query);
        page["executions"].each("id").is(indexes.iter().map(|&i| json!(made[i].id)).collect());
        page
    };

    lists("limit=2", &[3, 2]).has(json!({"next_cursor": made[2].id}));
    lists(&format!("limit=2&cursor={}", made[2].id), &[1, 0]).lacks("next_cursor");
    lists("agent_id=&status=&cursor=&limit=", &[3, 2, 1, 0]);
    lists("limit=9999", &[3, 2, 1, 0]);
    lists("agent_id=picker&status=running", &[3, 0]);
    lists("status=cancelled", &[2]);
    lists("agent_id=nobody", &[]);
}

#[test]
fn events_are_numbered_without_gaps_and_paged() {
    let world = World::new("");
    let attempt = world.begin();
    attempt.logged("dispatch.acked", 1).has(json!([{"status": "acked", "attempt": 1}]));
    for n in 0..30 {
        attempt.runs("weigh", json!({"n": n}), n);
    }
    for _ in 0..2 {
        let numbers = |query: &str| attempt.read(&format!("/events{query}")).each("event_seq");
        numbers("").is((1..=100).collect());
        numbers("?after_seq=100&limit=5000").is((101..=124).collect());
        numbers("?after_seq=6&limit=3").is(json!([7, 8, 9]));
        numbers("?after_seq=124").is(json!([]));
        world.server.crash();
    }
    attempt.read("/events")[0].has(json!({"execution_id": attempt.id}))["occurred_at"].time();
}

#[test]
fn mistakes_get_the_v0_envelope() {
    let world = World::new("");
    let (api, attempt) = (&world.api, world.begin());
    api.post("/v0/executions", "{").fails(400, "validation_error");
    api.post("/v0/executions", "{}").rejects("agent_id");
    world.try_create(json!({"inptu": 1})).rejects("inptu");
    world.try_create(json!({"agent_id": "nobody"})).fails(404, "not_found");
    api.get("/v0/executions/7").fails(400, "validation_error");
    api.get("/v0/approvals/7").fails(400, "validation_error");
    api.get("/v0/executions?cursor=7").rejects("cursor");
    for rest in ["", "/events", "/steps", "/stream", "/previous"] {
        api.get(&format!("/v0/executions/{NOBODY}{rest}")).fails(404, "not_found");
    }
    let no_step = attempt.path(&format!("/steps/{}", sha256("")));
    for path in [&format!("/v0/approvals/{NOBODY}"), "/v0/agents/nobody", "/v0/nothing", &no_step] {
        api.get(path).fails(404, "not_found");
    }
    api.post("/v0/policies/nobody", json!({"bundle": ""})).fails(404, "not_found");
    attempt.complete(&sha256(""), 1).fails(404, "not_found");
    let elsewhere = world.begin().starts("weigh", "{}");
    attempt.complete(&elsewhere, 1).fails(404, "not_found");
}

#[test]
fn what_is_not_built_is_refused_by_name() {
    let world = World::new("");
    let (api, attempt) = (&world.api, world.begin());
    let refuses = |reply: Reply, feature: &str| {
        let message = reply.fails(400, "validation_error").string().to_lowercase();
        assert!(message.contains(feature), "{message}");
    };
    refuses(api.post(&attempt.path("/fork"), json!({"at_seq": 1})), "fork");
    refuses(api.get(&attempt.path("/fork-points")), "fork");
    refuses(api.post("/v0/api-keys", json!({"name": "ci", "scopes": []})), "keys");
    refuses(world.try_create(json!({"on_behalf_of": "user:mina"})), "on_behalf_of");
    refuses(attempt.post("/resources", json!({"key": "box", "driver_id": "d"})), "resource");
    refuses(attempt.post("/resources/box/binding", json!({"binding": 1})), "resource");
    refuses(attempt.post("/resources/checkpoints", "{}"), "resource");
    let using = |resources| json!({"kind": "local", "target": "t", "resources": resources});
    refuses(attempt.post("/steps", using(json!(["box"]))), "resource");
    attempt.post("/steps", using(json!([]))).ok().has(json!({"decision": "proceed"}));
    refuses(world.set_policy(&rule("deny", "", "decision: judge")), "judge");
    let subjects = rule("deny", "subjects: ['user:mina']", "decision: allow");
    refuses(world.set_policy(&subjects), "subject");
}

#[test]
fn health_and_metrics_need_no_key_and_count_what_happened() {
    let world = World::new(GATED);
    let open = world.server.without_key();
    open.get("/v0/health").ok().is(json!({"status": "ok"}));
    open.get("/v0/ready").ok().is(json!({"status": "ready"}));
    let attempt = world.begin();
    attempt.asks("m", "no usage here");
    attempt.runs("weigh", "{}", 1);
    let resumed = attempt.grant(&attempt.blocks());
    resumed.gets("replay", "weigh", "{}");
    resumed.logged("dispatch.acked", 1);
    resumed.finish(json!(1));

    let has = |series: &str| {
        eventually(series, || {
            open.get("/metrics").raw(200).contains(&format!("\nrebuno_{series}")).then_some(())
        })
    };
    for series in [
        "executions_created_total 1\n",
        "executions_completed_total{status=\"completed\"} 1\n",
        "steps_submitted_total{kind=\"tool_call\"} 2\n",
        "steps_submitted_total{kind=\"llm_call\"} 1\n",
        "replay_total{hit=\"true\"} 1\n",
        "replay_total{hit=\"false\"} 3\n",
        "policy_decisions_total{decision=\"allow\"} 2\n",
        "policy_decisions_total{decision=\"require_approval\"} 1\n",
        "approval_outcomes_total{outcome=\"granted\"} 1\n",
        "dispatch_outcomes_total{outcome=\"success\"} 2\n",
        "llm_usage_missing_total 1\n",
        "dispatches_reclaimed_total 0\n",
        "dispatch_latency_seconds_count 2\n",
        "policy_latency_seconds_count",
        "http_requests_total{",
        "http_request_duration_seconds_count{",
        "queue_depth ",
    ] {
        has(series);
    }
}
