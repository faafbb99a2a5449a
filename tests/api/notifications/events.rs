//! Which events a channel hears of, and how often.

use super::*;

#[test]
fn an_approval_is_told_when_it_is_asked_for_about_to_expire_and_closed() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    channel(&server, &receiver, json!({}));
    let run = server.run_of(supervised(json!({})));
    let denied = run.escalates(REFUND, refund(1));
    assert!(receiver.wait_for(1)[0].is_signed_with(SECRET));
    denied.deny().ok();
    // Only state can bring this one's reminder, since the server goes down first.
    server.edit(json!({"approval_timeout_seconds": 6}));
    let expiring = run.escalates(REFUND, refund(2));
    server.crash();
    eventually("the expiry", || (expiring.read()["status"] == "expired").then_some(()));

    let all = deliveries(&server);
    let (requested, resolved) = ("approval_requested", "approval_resolved");
    assert_eq!(names(&all), [requested, resolved, requested, "approval_expiring", resolved]);
    let told = told(&server, &receiver);
    told[1]["approval"].has(json!({"id": denied.id, "status": "denied"}));
    told.last().unwrap()["approval"].has(json!({"id": expiring.id, "status": "expired"}));
}

#[test]
fn halts_and_the_kill_switch_are_told_even_if_the_server_dies_at_once() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    channel(&server, &receiver, json!({}));
    let parent = server.run_of(json!({"max_tokens": 10}));
    server.start(json!({"parent_run_id": parent.id, "goal": "child"})).spend(10, 0.0).ok();
    server.crash();
    server.edit(json!({"kill_switch": true}));
    server.crash();
    server.edit(json!({"kill_switch": false}));
    server.run().end("completed");

    json!(told(&server, &receiver)).has(json!([
        {"event": "agent.run_halted", "run": {"goal": "child"}, "agent": {"name": "support"}},
        {"event": "agent.run_halted", "run": {"id": parent.id}, "halt_reason": "budget_tokens"},
        {"event": "agent.kill_switch", "kill_switch": true},
        {"event": "agent.kill_switch", "kill_switch": false},
    ]));
}

#[test]
fn a_channel_hears_only_of_its_agents_its_events_and_its_project() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let (own, other) =
        (server.run_of(supervised(json!({}))), server.run_of(json!({"name": "sales"})));
    channel(&server, &receiver, merged(only(&["run_halted"]), json!({"agents": ["support"]})));
    server.new_project().run_of(json!({})).halt();
    other.halt();
    own.escalates(REFUND, refund(1));
    own.halt();
    json!(told(&server, &receiver))
        .has(json!([{"event": "agent.run_halted", "run": {"id": own.id}}]));
}

#[test]
fn a_budget_is_told_once_at_its_threshold_and_once_when_it_is_used_up() {
    let (receiver, early, server) = (Receiver::accepting(), Receiver::accepting(), Server::new());
    let events = only(&["budget_warning", "budget_exhausted"]);
    channel(&server, &receiver, events.clone());
    channel(&server, &early, merged(events, json!({"name": "early", "budget_percent": 50})));
    let run = server.run_of(monthly_usd(10.0));
    run.spend(0, 7.99).ok();
    assert_eq!((told(&server, &receiver).len(), told(&server, &early).len()), (0, 1));
    together(8, |_| server.run().spend(0, 0.01).ok());
    server.crash();
    run.spend(0, 1.0).ok();
    let late = server.run();
    run.spend(0, 1.0).ok();
    server.crash();
    late.spend(0, 1.0).ok();

    let budget = |spent: f64| json!({"period": "monthly", "max_usd": 10, "spent_usd": spent});
    let told = told(&server, &receiver);
    assert_eq!(names(&told), ["budget_warning", "budget_exhausted"]);
    assert_eq!(told[0]["budget"]["spent_usd"].as_f64(), Some(8.0));
    told[1]["budget"].has(budget(10.07));
}

#[test]
fn each_subjects_budget_is_told_apart_and_goes_with_its_run() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    channel(&server, &receiver, only(&["budget_warning"]));
    server.agent(json!({"budgets": [{"period": "monthly", "per": "subject", "max_tokens": 100}]}));
    let runs = ["ann", "bob", "ann"].map(|subject| server.start(json!({"subject": subject})));
    runs.iter().zip([80, 81, 5]).for_each(|(run, tokens)| drop(run.spend(tokens, 0.0).ok()));
    json!(told(&server, &receiver)).has(json!([
        {"budget": {"subject": "ann", "spent_tokens": 80}},
        {"budget": {"subject": "bob", "spent_tokens": 81}},
    ]));
    runs[1].end("completed");
    server.delete(&runs[1].path("")).ok();
    json!(deliveries(&server)).has(json!([{"run_id": runs[0].id}]));
}

#[test]
fn a_burst_of_blocks_is_one_message_and_allows_add_nothing() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    channel(&server, &receiver, json!({"block_burst": 10}));
    let run = server.run_of(refunding(json!({"policy": refund_cap(50)})));
    (0..30).for_each(|n| drop(run.allows(REFUND, refund(n))));
    (0..9).for_each(|n| drop(run.blocks(REFUND, refund(100 + n))));
    assert_eq!(deliveries(&server), Vec::<Value>::new());
    (0..40).for_each(|n| drop(run.blocks(REFUND, refund(200 + n))));
    let told = told(&server, &receiver);
    assert_eq!(names(&told), ["block_burst"]);
    assert!((10..=49).contains(&told[0]["count"].as_u64().unwrap()), "{told:?}");
}

#[test]
fn a_storm_is_one_message_that_counts_every_approval_and_lists_those_still_pending() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let settings = json!({"storm_after": 2, "window_seconds": 3600});
    channel(&server, &receiver, merged(only(&["approval_requested"]), settings));
    let run = server.run_of(supervised(json!({})));
    let asked =
        together(6, |n| Vec::from_iter((0..5).map(|m| run.escalates(REFUND, refund(5 * n + m)))));
    let mut asked = Vec::from_iter(asked.into_iter().flatten());
    receiver.wait_for(2);
    asked.pop().unwrap().deny().ok();
    // A start sends all that is owed, without waiting for the window to end.
    server.crash();

    let told = told(&server, &receiver);
    assert_eq!(names(&told), ["approval_requested", "approval_requested", "storm"]);
    told[2].has(json!({"of": "agent.approval_requested", "count": 28, "pending": 29,
        "agents": [{"name": "support", "count": 28}], "url": format!("{}/ui/approvals", server.url())}));
    let listed = told[2]["approvals"].list();
    assert!(asked.iter().all(|own| listed.iter().any(|it| it["id"] == own.id)), "{listed:?}");
}

#[test]
fn an_approval_that_is_erased_while_it_waits_is_told_as_closed() {
    let (to_channel, to_agent, server) =
        (Receiver::accepting(), Receiver::accepting(), Server::new());
    channel(&server, &to_channel, only(&["approval_resolved"]));
    let hooked = json!({"approval_webhook_url": to_agent.url(), "notify_resolved": true});
    let run = server.run_of(merged(supervised(json!({})), hooked));
    let approval = run.escalates(REFUND, refund(1));
    run.end("completed");
    server.delete(&run.path("")).ok();
    server.crash();
    for receiver in [to_channel, to_agent] {
        let closed = told(&server, &receiver).pop().unwrap();
        closed.has(json!({"event": "agent.approval_resolved"})).lacks("run");
        closed["approval"].is(json!({"id": approval.id, "run_id": run.id,
            "agent_id": run.started["agent_id"], "status": "erased"}));
    }
}

#[test]
fn a_storm_of_the_kill_switch_says_how_it_was_left() {
    for (turns, is_on) in [(3, true), (4, false)] {
        let (receiver, server) = (Receiver::accepting(), Server::new());
        channel(&server, &receiver, json!({"storm_after": 1, "window_seconds": 3600}));
        server.agent(json!({}));
        (0..turns).for_each(|turn| drop(server.edit(json!({"kill_switch": turn % 2 == 0}))));
        server.crash();
        let storm = told(&server, &receiver).pop().unwrap();
        storm["agents"].has(json!([{"count": turns - 1, "kill_switch": is_on}]));
    }
}
