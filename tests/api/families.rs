//! Runs that work for other runs.

use crate::support::*;

/// A server with the agent `support`, and a run of `lead`, which has these fields.
fn led(fields: Value) -> (Server, Run) {
    let server = Server::new();
    server.agent(supervised(json!({})));
    let parent = server.run_of(merged(json!({"name": "lead"}), fields));
    (server, parent)
}

fn child_of(server: &Server, parent: &Run) -> Run {
    server.start(json!({"parent_run_id": parent.id}))
}

fn try_child_of(client: &Client, parent: &str) -> Reply {
    client.post("/agent-runs", json!({"agent": "support", "parent_run_id": parent}))
}

#[test]
fn a_child_spends_from_every_ancestor_steps_included() {
    let (server, root) = led(json!({"max_steps": 3}));
    let child = child_of(&server, &root);
    let grandchild = child_of(&server, &child);
    grandchild.spend(5, 0.25).ok();
    child.blocks(REFUND, "{}");
    server.crash();
    root.trace().has(json!({"tokens": 5, "usd": 0.25, "step_count": 0, "steps": []}));
    root.resume().has(json!({"run": {"steps": 2}, "budget_remaining": {"steps": 1}}));
    child.trace().has(json!({"usd": 0.25, "step_count": 1, "parent_run_id": root.id}));
    let listed = server.get(&format!("/agent-runs?parent_run_id={}", root.id)).ok();
    listed["runs"].each("id").is(json!([child.id]));

    // No one is asked, since the request would take the root's last step.
    let verdict = grandchild.blocks(REFUND, refund(1));
    verdict.has(json!({"halt": true, "halt_reason": "parent", "halt_scope": "ancestor"}));
    root.trace().has(json!({"halt_reason": "budget_steps"}));
    let running = || server.get("/agent-runs?status=running").ok()["runs"].take();
    eventually("the idle child's halt", || (running() == json!([])).then_some(()));
}

#[test]
fn children_that_race_get_exactly_their_parents_steps() {
    let (server, parent) = led(json!({"max_steps": 10}));
    let children = [0; 4].map(|_| child_of(&server, &parent));
    let replies = together(24, |n| children[n % 4].spend(1, 0.0));
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 10);
    parent.resume()["run"].has(json!({"steps": 10, "tokens": 10, "late": {"tokens": 14}}));
}

#[test]
fn halting_or_failing_a_run_halts_its_idle_descendants_and_closes_their_approvals() {
    let (server, halting) = led(json!({}));
    let failing = server.run();
    for (root, route, body) in
        [(halting, "/halt", "{}"), (failing, "/end", r#"{"status":"failed"}"#)]
    {
        let child = child_of(&server, &root);
        let grandchild = child_of(&server, &child);
        grandchild.escalates(REFUND, refund(1));
        child.end("completed");
        root.post(route, body).ok();
        server.get("/agent-approvals?status=pending").ok().has(json!({"approvals": []}));
        grandchild.top_up(json!({})).has(json!({"halt_reason": "parent"})).lacks("halt_scope");
        try_child_of(&server, &child.id).refused(409, "run_stopped");
    }
}

#[test]
fn the_kill_switch_of_an_idle_ancestor_stops_its_descendants() {
    let (server, parent) = led(json!({}));
    let child = child_of(&server, &parent);
    let grandchild = child_of(&server, &child);
    let approval = child.escalates(REFUND, refund(1));
    approval.approve().ok();
    server.patch("/agents/lead", json!({"kill_switch": true})).ok();
    approval.claim().refused(423, "kill_switch")["message"].mentions("`lead`");
    grandchild.blocks("think", "{}").has(json!({"halt": true, "halt_reason": "parent"}));
    child.try_reserve(0.1).refused(409, "run_stopped").has(json!({"halt_reason": "parent"}));
    try_child_of(&server, &parent.id).refused(423, "kill_switch");
}

#[test]
fn a_child_outlives_a_completed_parent_but_not_its_caps() {
    let (server, parent) = led(json!({"max_usd": 1}));
    let (child, hold) = (child_of(&server, &parent), parent.reserve(0.6));
    parent.end("completed");
    child.allows("think", "{}");
    parent.settle(&hold, 0.6).refused(409, "run_stopped");
    child.try_reserve(0.5).refused(402, "budget_exhausted")["message"].mentions("a parent run's");
    child.spend(0, 0.4).ok().has(json!({"halt_reason": "budget_usd", "halt_scope": "ancestor"}));
    parent.trace().has(json!({"status": "completed"}));
    try_child_of(&server, &parent.id).refused(402, "budget_exhausted");
}

#[test]
fn a_childs_hold_binds_its_parent_and_its_siblings() {
    let (server, parent) = led(json!({"max_usd": 1}));
    let [child, sibling] = [0; 2].map(|_| child_of(&server, &parent));
    let hold = child.reserve(0.7);
    server.crash();
    parent.try_reserve(0.4).refused(402, "budget_exhausted");
    sibling.try_reserve(0.4).refused(402, "budget_exhausted");
    child.settle(&hold, 0.6).ok();
    sibling.reserve(0.4);
    parent.trace().has(json!({"usd": 0.6, "reserved": {"usd": 0.4}}));
}

#[test]
fn a_child_is_charged_once_to_each_ancestors_agent_and_subject() {
    let server = Server::new();
    let budgets = json!([{"period": "monthly", "per": "subject", "max_usd": 1}]);
    server.agent(json!({"name": "lead", "budgets": budgets}));
    server.agent(monthly_usd(9.0));
    let root = server.start(json!({"agent": "lead", "subject": "ana"}));
    let child = server.start(json!({"agent": "lead", "parent_run_id": root.id}));
    let grandchild = server.start(json!({"parent_run_id": child.id, "subject": "ben"}));
    child.trace().has(json!({"subject": "ana"}));
    child.spend(0, 0.25).ok();
    grandchild.spend(0, 0.5).ok();
    for _ in 0..2 {
        server.buckets("lead").has(json!([{"subject": "ana", "spent": {"usd": 0.75}}]));
        server.buckets("support").has(json!([{"spent": {"usd": 0.5}}]));
        server.crash();
    }
    grandchild
        .spend(0, 0.25)
        .ok()
        .has(json!({"halt_reason": "budget_usd", "halt_scope": "subject"}));
}

#[test]
fn erasing_a_parent_frees_its_children_from_nothing() {
    let (server, parent) = led(monthly_usd(1.0));
    let child = child_of(&server, &parent);
    let (hold, approval) = (child.reserve(0.7), child.escalates(REFUND, refund(1)));
    approval.approve().ok();
    parent.end("completed");
    server.delete(&parent.path("")).refused(409, "conflict")["message"].mentions("child");
    child.end("completed");
    server.patch("/agents/lead", json!({"kill_switch": true})).ok();
    server.delete(&parent.path("")).ok();
    approval.claim().refused(409, "conflict")["message"].mentions("erased");
    try_child_of(&server, &child.id).refused(409, "conflict");

    child.settle(&hold, 0.2).refused(409, "run_stopped");
    for _ in 0..2 {
        server.buckets("lead").has(json!([{"spent": {"usd": 0.2}, "reserved": {"usd": 0}}]));
        server.crash();
    }
}

#[test]
fn a_parent_in_another_project_or_too_far_down_is_refused_with_the_cause() {
    let (server, mut parent) = led(json!({}));
    let other = server.new_project();
    other.agent(json!({}));
    try_child_of(&other, &parent.id).refused(404, "not_found")["message"].mentions(&parent.id);
    try_child_of(&server, "nowhere").refused(404, "not_found")["message"].mentions("nowhere");
    for _ in 0..16 {
        parent = child_of(&server, &parent);
    }
    try_child_of(&server, &parent.id).invalid("16 deep");
}
