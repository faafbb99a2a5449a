//! Calls that wait for a person.

use super::*;

/// A session whose call 1, a refund of 900, is held; and the path of its approval.
fn holding(agent: Value) -> (Session, String) {
    let session = Session::new(supervised(agent));
    session.first_call(with_params(call(1, refund(900)), json!({"_meta": {"progressToken": "p"}})));
    let approval = pending_approval(&session.checkrein);
    let progress = session.proxy.lines.json();
    progress.has(json!({"method": "notifications/progress", "params": {"progressToken": "p"}}));
    progress["params"]["message"].mentions(&approval.replace("/agent-", "/ui/"));
    (session, approval)
}

fn approve(session: &Session, approval: &str, body: Value) {
    session.checkrein.post(&format!("{approval}/approve"), body).ok();
}

#[test]
fn a_held_call_holds_nothing_else_up_and_runs_once_approved() {
    let (session, approval) = holding(json!({}));
    session.nothing_got_through();
    approve(&session, &approval, json!({}));
    session.runs(refund(900))["result"].is(done());
    assert!(approval.ends_with(&session.end()["steps"][1]["approval_id"].string()));
}

#[test]
fn an_edited_call_runs_as_edited_and_the_model_is_told() {
    let (session, approval) = holding(json!({}));
    let edit = "{\"args\": {\"order_id\": \"o_991\",\n\"amount_usd\": 90}}";
    session.checkrein.post(&format!("{approval}/approve"), edit).ok();
    let content = session.runs(refund(90))["result"]["content"].take();
    content[0].is(done()["content"][0].take());
    content[1]["text"].mentions(r#"It ran with: {"order_id":"o_991","amount_usd":90}"#);
    session.end()["steps"][1].has(json!({"input": refund(90)}));
}

#[test]
fn a_denial_an_expiry_and_a_halt_each_keep_it_from_running() {
    let (session, approval) = holding(json!({}));
    session.checkrein.post(&format!("{approval}/deny"), json!({"note": "too much"})).ok();
    session.is_blocked(1, "too much");
    session.client_sends(call(2, refund(900)));
    pending_approval(&session.checkrein);
    session.checkrein.edit(json!({"approval_timeout_seconds": 0.01}));
    session.client_sends(call(3, refund(3)));
    session.is_blocked(3, "expired");
    session.checkrein.post(&format!("{}/halt", session.run_path()), "").ok();
    session.is_blocked(2, "stopped this run");
    session.end();
}

#[test]
fn a_cancelled_call_never_runs_though_its_repeat_may() {
    let (session, approval) = holding(json!({}));
    session.client_sends(cancellation(1));
    session.requests.json().is(cancellation(1));
    approve(&session, &approval, json!({}));
    session.client_sends(call(2, refund(900)));
    session.runs(refund(900)).has(json!({"id": 2}));
    session.end()["steps"].each("type").is(json!(["approval_gate", "tool_call"]));
}

#[test]
fn one_approval_runs_one_of_two_equal_calls() {
    let (session, approval) = holding(json!({}));
    session.client_sends(call(2, refund(900)));
    session.nothing_got_through();
    approve(&session, &approval, json!({}));
    session.runs(refund(900));
    assert_ne!(pending_approval(&session.checkrein), approval);
    session.nothing_got_through();
}

#[test]
fn when_no_one_answers_in_time_the_call_does_not_run() {
    let session = Session::with(supervised(json!({})), |_| vec!["--wait=1".into()]);
    session.first_call(call(1, refund(900)));
    session.is_blocked(1, "waits for a person's approval");
    session.end();
}

#[test]
fn a_client_that_leaves_closes_its_approvals() {
    let (mut session, approval) = holding(json!({}));
    session.proxy.end().ok();
    assert_eq!(session.requests.rest(), "");
    session.checkrein.get(&approval).ok().has(json!({"status": "expired"}));
}

#[test]
fn an_approved_call_must_fit_the_tool_as_it_has_become() {
    let (session, approval) = holding(json!({}));
    session.server_sends(json!({"method": "notifications/tools/list_changed"}));
    session.proxy.lines.json();
    approve(&session, &approval, json!({}));
    session.server_lists(listing(json!({"required": ["currency"]})));
    session.is_blocked(1, "currency");
    session.end();
}

#[test]
fn an_edit_must_fit_the_servers_schema_too() {
    let session = Session::new(json!({"unknown_tools": "escalate"}));
    session.client_sends(call(1, refund(900)));
    session.server_lists(listing(json!({"required": ["order_id"]})));
    let approve = format!("{}/approve", pending_approval(&session.checkrein));
    session.checkrein.post(&approve, json!({"args": {"amount_usd": 9}})).invalid("order_id");
    session.nothing_got_through();
}
