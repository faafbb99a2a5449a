use crate::runs::{DEFUSED, HOSTILE};
use crate::shell::{Shell, Text, run};
use crate::support::{Expect, REFUND, Server, json, refund, supervised};

#[test]
fn a_waiting_call_is_shown_whole_with_its_hidden_characters_made_visible() {
    let server = Server::new();
    let order = format!("{}{HOSTILE}", "x".repeat(500));
    let args = json!({"order_id": order, "amount_usd": 5});
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, args);
    server
        .cli("approvals list")
        .ok()
        .shows(DEFUSED)
        .shows("support requires_approval issue_refund");
    let shown = server.cli(&format!("approvals show {}", approval.id)).ok();
    shown.shows(DEFUSED).shows("Warning").shows(&format!("/ui/approvals/{}", approval.id));
}

#[test]
fn an_approval_records_who_decided_and_any_edit_exactly() {
    let server = Server::new();
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(900));
    let approve =
        |args| server.cli(&format!("approvals approve {} --by ana --args {args}", approval.id));
    approve("null").exits(2, "must be a JSON object");
    approve("{}").exits(1, "not allowed");
    let edit = r#"{"order_id":"o","amount_usd":0.10000000000000000001}"#;
    approve(edit).ok().shows(edit);
    approval.read().has(json!({"decided_by": "ana", "edited": true}));
    approval.claim().holds(edit);
}

#[test]
fn a_denial_leaves_the_inbox_and_stands() {
    let server = Server::new();
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(900));
    let mut deny = server.command(&["approvals", "deny", &approval.id, "--note", "too much"]);
    run(deny.env("USER", "ops")).ok();
    approval.read().has(json!({"status": "denied", "note": "too much", "decided_by": "ops"}));
    server.cli("approvals list --json").json().has(json!({"approvals": []}));
    server.cli("approvals list --status all").ok().shows("denied");
    server.cli(&format!("approvals approve {}", approval.id)).exits(1, "409");
}

#[test]
fn an_approvers_key_decides_under_its_own_name_whoever_is_logged_in() {
    let server = Server::new();
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(1));
    let key = server.new_key(json!({"name": "ana", "role": "approver"}));
    let mut approve = server.command(&["approvals", "approve", &approval.id]);
    run(approve.env("CHECKREIN_KEY", key.key()).env("USER", "ops")).ok();
    approval.read().has(json!({"decided_by": "ana"}));
}

#[test]
fn an_approver_sees_who_has_signed_and_cannot_approve_an_edit_unseen() {
    let server = Server::new();
    let tool = json!({"name": REFUND, "args_schema": {}, "requires_approval": true, "approvals_needed": 2});
    let approval = server.run_of(json!({"tools": [tool]})).escalates(REFUND, refund(1));
    let approve = |name: &str, flags: &[&str]| {
        let key = server.new_key(json!({"name": name, "role": "approver"}));
        let mut approve = server.command(&["approvals", "approve", &approval.id]);
        run(approve.args(flags).env("CHECKREIN_KEY", key.key()))
    };
    approve("ana", &["--args", r#"{"n":2}"#]).ok().shows("still waits for 1 more approver");
    approve("bo", &[]).exits(1, "someone has edited the call");
    let revision = approval.read()["revision"].to_string();
    server.cli(&format!("approvals show {}", approval.id)).ok().shows("ana at").shows(&revision);
    approve("bo", &["--revision", &revision]).ok().shows("approved");
    approve("cy", &["--revision", &revision])
        .exits(1, "already approved with an edit by `ana` and `bo`");
}
