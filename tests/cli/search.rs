use crate::shell::{Shell, Text};
use crate::support::{Expect, REFUND, Server, json, refund, supervised};

#[test]
fn one_search_covers_runs_calls_and_approvals() {
    let server = Server::new();
    server.agent(supervised(json!({})));
    let run = server.start(json!({"goal": "Settle the order"}));
    run.blocks(REFUND, refund("all"));
    let approval = run.escalates(REFUND, refund(20));
    server.run().called("look_up", json!({"order_id": "o_1"}));

    let table = server.cli("search O_991").ok();
    table.shows(&format!("run {} running [1 blocked] [1 waiting] support", run.id));
    table.shows(&format!("call {} block support", run.id)).shows("step 0: issue_refund");
    table.shows(&format!("approval {} pending", approval.id));
    assert_eq!(table.lines().count(), 5, "{table}");
    server.cli("runs list").ok().shows("running [1 blocked] [1 waiting]");

    server.cli("search settle order --json").json().has(json!({
        "runs": [{"id": run.id}], "calls": [], "approvals": [], "executions": [], "outputs": [],
    }));
    let blocked = server.cli("search --decision block --json").json();
    blocked.has(json!({"calls": [{"index": 0}]})).lacks("runs");
    server.cli("search o_991 --only approvals --json").json().lacks("calls");
    server.cli("search o_991 --limit 1").exits(0, "More calls match");
}

#[test]
fn a_search_needs_something_to_look_for_and_filters_that_apply() {
    let server = Server::new();
    server.agent(json!({}));
    server.cli("search").exits(2, "required");
    server.cli("search --tool pay --only runs").exits(2, "do not apply");
    server.cli("search x --agent suport").exits(4, "no agent");
    server.cli(&format!("search x --key {}", server.for_agent("support").key())).ok();
}
