//! Replaying the rules that count, for one run and for all of an agent's.

use crate::support::*;

fn with_policy(policy: Value) -> Value {
    json!({"tools": [{"name": REFUND, "policy": policy}]})
}

/// So that what follows has a later time in the trace.
fn let_time_pass() -> Value {
    let now = json!(chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true));
    wait_past(&now);
    now
}

fn refunds(run: &Run, amount: u64) {
    run.allows(REFUND, refund(amount));
    run.called(REFUND, refund(amount));
    let_time_pass();
}

#[test]
fn all_runs_are_replayed_in_time_order_against_shared_counters() {
    let server = Server::new();
    let (first, second) = (server.run_of(refunding(json!({}))), server.run());
    refunds(&second, 60);
    refunds(&first, 50);
    refunds(&second, 40);
    let between = let_time_pass();
    let third = server.run();
    refunds(&third, 1);
    server
        .run_of(merged(refunding(json!({})), json!({"name": "sales"})))
        .called(REFUND, refund(500));

    let total = with_policy(refund_total(100, "monthly"));
    server.replay_all("support", total.clone()).has(json!({
        "runs": 3, "tool_calls_evaluated": 4, "unchanged": 2, "newly_blocked": 2,
        "changes": [
            {"run_id": first.id, "step_index": 0, "before": "allow", "after": "block"},
            {"run_id": third.id, "step_index": 0, "tool_name": REFUND},
        ],
    }));
    let within = |span| server.replay_all("support", merged(total.clone(), span));
    within(json!({"since": between})).has(json!({"runs": 1, "changes": []}));
    within(json!({"until": between})).has(json!({"runs": 2, "newly_blocked": 1}));
    first.replay(total["tools"].clone()).has(json!({"changes": []}));
    third.allows(REFUND, refund(500));
}

#[test]
fn a_call_that_a_shared_counter_stopped_is_judged_only_with_all_runs() {
    let server = Server::new();
    refunds(&server.run_of(refunding(json!({"policy": rate_limit(1)}))), 1);
    let run = server.run();
    run.blocks(REFUND, refund(1));
    let raised = with_policy(rate_limit(2));
    run.replay(raised["tools"].clone()).has(json!({"skipped": 1, "changes": []}));
    server.replay_all("support", raised).has(json!({"skipped": 0, "newly_allowed": 1}));
}

#[test]
fn a_denial_gives_back_and_an_edit_is_charged_at_its_new_amount_in_replay() {
    let server = Server::new();
    let asks = json!({"on_violation": "escalate", "policy": refund_cap(50)});
    let run = server.run_of(refunding(asks));
    run.escalates(REFUND, refund(90)).deny().ok();
    run.escalates(REFUND, refund(80)).post("/approve", json!({"args": refund(60)})).ok();
    let_time_pass();
    refunds(&run, 40);
    refunds(&run, 1);
    let total =
        json!({"field": "amount_usd", "limit": 100, "period": "run", "on_violation": "block"});
    let report = server.replay_all("support", with_policy(json!({"max_total": total})));
    report.has(json!({"unchanged": 3, "changes": [{"step_index": 3, "after": "block"}]}));
}

#[test]
fn the_first_hundred_changes_are_listed_and_all_are_counted() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    let step = json!({"type": "tool_call", "tool_name": REFUND, "input": refund(2)});
    let items = vec![json!({"run_id": run.id, "step": step}); 130];
    server.post("/agent-runs/batch", json!({"items": items})).ok();
    let report = server.replay_all("support", with_policy(refund_cap(1)));
    report.has(json!({"newly_blocked": 130}))["changes"].each("step_index").is((0..100).collect());
}

#[test]
fn replace_takes_tools_as_the_whole_list_and_a_bad_request_is_refused() {
    let server = Server::new();
    server.run_of(refunding(json!({"policy": refund_cap(1)}))).blocks(REFUND, refund(2));
    server.replay_all("support", json!({"tools": []})).has(json!({"unchanged": 1}));
    let replaced = json!({"tools": [refund_tool(json!({}))], "replace": true});
    server.replay_all("support", replaced).has(json!({"newly_allowed": 1}));
    let path = "/agents/support/replay";
    server.post(path, json!({"tools": [{"name": "new"}]})).invalid("args_schema");
    server.post(path, json!({"since": "yesterday"})).invalid("since");
    server.as_role("agent").post(path, "").refused(403, "forbidden");
    server.new_project().post(path, "").refused(404, "not_found");
}

#[test]
fn an_escalation_with_no_step_left_takes_nothing_in_replay_either() {
    let server = Server::new();
    let policy = merged(refund_cap(5), rate_limit(1));
    server.agent(refunding(json!({"on_violation": "escalate", "policy": policy})));
    server.start(json!({"max_steps": 1})).blocks(REFUND, refund(6));
    let_time_pass();
    refunds(&server.run(), 5);
    server.replay_all("support", json!({})).has(json!({"unchanged": 2, "changes": []}));
}

#[test]
fn a_call_that_is_logged_after_a_restart_is_not_charged_for_those_that_followed_it() {
    let server = Server::new();
    let policy = merged(refund_total(100, "run"), refund_cap(70));
    server.agent(refunding(json!({"on_violation": "escalate", "policy": policy})));
    let (overtaken, edited) = (server.run(), server.run());
    overtaken.allows(REFUND, refund(60));
    overtaken.escalates(REFUND, refund(50));
    edited.allows(REFUND, refund(20));
    edited.escalates(REFUND, refund(75)).post("/approve", json!({"args": refund(95)})).ok();
    server.crash();
    overtaken.called(REFUND, refund(60));
    edited.called(REFUND, refund(20));
    server.replay_all("support", json!({})).has(json!({"unchanged": 4, "changes": []}));
    let lower = server.replay_all("support", with_policy(refund_total(59, "run")));
    lower["changes"].has(json!([{"run_id": overtaken.id, "step_index": 1}]));
}

/// A careless client: it runs calls side by side, logs them in any order, and loses some.
struct Careless {
    run: Run,
    random: fastrand::Rng,
    running: Vec<Value>,
    pending: Vec<Approval>,
}

impl Careless {
    fn some_args(&mut self) -> Value {
        let order = ["a", "b"][self.random.usize(..2)];
        json!({"order_id": order, "amount_usd": 10 * self.random.u64(..7)})
    }

    /// Refusals are expected, since the run may have halted.
    fn act(&mut self) {
        let (args, step) = (self.some_args(), json!({"type": "tool_call", "tool_name": REFUND}));
        match self.random.u8(..12) {
            0 => {
                let error = self.random.bool().then_some("failed");
                let lookup = json!({"tool_name": "lookup", "input": args, "error": error});
                drop(self.run.step(merged(step, lookup)));
            }
            1..=3 if !self.running.is_empty() => {
                let finished = self.running.swap_remove(self.random.usize(..self.running.len()));
                if self.random.u8(..5) > 0 {
                    drop(self.run.step(merged(step, finished)));
                }
            }
            4..=6 if !self.pending.is_empty() => {
                let approval = self.pending.swap_remove(self.random.usize(..self.pending.len()));
                drop(match self.random.u8(..3) {
                    0 => approval.deny(),
                    1 => approval.approve(),
                    _ => approval.post("/approve", json!({"args": args})),
                });
                if let Some(args) = approval.claim().json().get("validated_args") {
                    self.running.push(json!({"input": args, "approval_id": approval.id}));
                }
            }
            _ => match self.run.try_guard(REFUND, &args).json() {
                verdict if verdict["decision"] == "allow" => {
                    self.running.push(json!({"input": args}))
                }
                verdict if verdict["decision"] == "escalate" => {
                    self.pending.push(self.run.approval(&verdict["approval_id"]));
                }
                _ => {}
            },
        }
    }
}

fn random_agent(seed: u64) -> Value {
    let mut random = fastrand::Rng::with_seed(seed);
    let total = |limit, period, by: Option<&str>| json!({"field": "amount_usd", "limit": limit, "period": period, "by": by});
    let mut policy = json!({});
    for (key, rules) in [
        ("max_value", vec![json!({"field": "amount_usd", "limit": 40})]),
        ("rate_limit", [15, 25].map(|max| json!({"max": max, "period": "monthly"})).into()),
        (
            "max_total",
            vec![
                total(150, "run", None),
                total(220, "run", None),
                total(200, "monthly", Some("order_id")),
            ],
        ),
        ("requires_prior", vec![json!({"tool": "lookup", "same": ["order_id"]})]),
    ] {
        let kept = rules.into_iter().filter_map(|rule| {
            let action =
                [None, Some("block"), Some("escalate"), Some("escalate")][random.usize(..4)];
            Some(merged(rule, json!({"on_violation": action?})))
        });
        policy[key] = kept.collect();
    }
    let action = ["block", "escalate"][random.usize(..2)];
    let refund = refund_tool(json!({"policy": policy, "on_violation": action}));
    json!({
        "name": seed.to_string(), "max_repeats": random.u64(1..4), "max_steps": random.u64(15..45),
        "tools": [refund, {"name": "lookup", "args_schema": {}, "policy": {"max_repeats": 99}}],
    })
}

#[test]
fn an_unchanged_config_changes_nothing_whatever_the_traffic() {
    let server = Server::new();
    let agents = std::env::var("REPLAY_SEEDS").map_or(12, |count| count.parse().unwrap());
    (0..agents).for_each(|seed| drop(server.agent(random_agent(seed))));
    let clients = Vec::from_iter((0..3 * agents).map(|seed| {
        let run = server.start(json!({"agent": (seed / 3).to_string()}));
        let random = fastrand::Rng::with_seed(seed);
        parking_lot::Mutex::new(Careless { run, random, running: Vec::new(), pending: Vec::new() })
    }));
    for actions in [12, 12, 16] {
        server.crash();
        together(clients.len(), |n| (0..actions).for_each(|_| clients[n].lock().act()));
    }
    for client in &clients {
        client.lock().run.replay(json!([])).has(json!({"changes": []}));
    }
    let mut noticed = 0;
    for agent in (0..agents).map(|seed| seed.to_string()) {
        server.replay_all(&agent, json!({})).has(json!({"runs": 3, "changes": []}));
        let uncounted = with_policy(json!({"max_total": null, "rate_limit": null}));
        noticed += server.replay_all(&agent, uncounted)["changes"].list().len();
    }
    assert!(noticed > 0, "no counter stopped a call, so nothing was shown");
}

#[test]
fn an_agents_settings_can_be_tried_or_cleared_without_being_saved() {
    let server = Server::new();
    let run = server.run_of(json!({"max_repeats": 2}));
    for _ in 0..2 {
        run.allows("think", "{}");
        run.called("think", json!({}));
    }
    run.blocks("think", "{}");
    for (settings, report) in [
        (json!({}), json!({"unchanged": 3})),
        (json!({"max_repeats": 1}), json!({"newly_blocked": 1, "unchanged": 2})),
        (json!({"max_repeats": null}), json!({"newly_allowed": 1, "unchanged": 2})),
        (json!({"unknown_tools": "escalate"}), json!({"escalation_changes": 2})),
    ] {
        server.replay_all("support", settings).has(report);
    }
    server.post("/agents/support/replay", json!({"timezone": "Mars/Tharsis"})).invalid("timezone");
    server.get("/agents/support").ok().has(json!({"version": 1}));
}

#[test]
fn every_change_can_be_reached_by_pages_and_filters() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    for amount in 1..=7 {
        run.called(REFUND, refund(amount));
        run.called("think", json!({}));
    }
    let edit = merged(with_policy(refund_cap(2)), json!({"unknown_tools": "escalate"}));
    let replay = |more: Value| server.post("/agents/support/replay", merged(edit.clone(), more));
    let listed = |choice: Value| {
        let (mut steps, mut cursor) = (Vec::new(), Value::Null);
        loop {
            let page = replay(merged(choice.clone(), json!({"limit": 2, "cursor": cursor}))).ok();
            steps.extend(
                page["report"]["changes"].list().iter().map(|one| one["step_index"].clone()),
            );
            cursor = page["next_cursor"].clone();
            if cursor.is_null() {
                page.has(json!({"matching": steps.len()}));
                return json!(steps);
            }
        }
    };
    listed(json!({})).is(json!([1, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]));
    listed(json!({"decision": "block"})).is(json!([4, 6, 8, 10, 12]));
    listed(json!({"filter": "THINK"})).is(json!([1, 3, 5, 7, 9, 11, 13]));
    listed(json!({"filter": "max_value", "decision": "escalate"})).is(json!([]));
    replay(json!({"limit": 1001})).invalid("limit");
    replay(json!({"cursor": "1-2"})).invalid("cursor");
}
