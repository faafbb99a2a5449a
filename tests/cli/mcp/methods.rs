//! The ways besides a plain tool call in which a client makes a server act.

use super::*;

fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

impl Session {
    /// The request reaches the server as it is, and so does the answer the client.
    #[track_caller]
    fn exchanges(&self, request: Value, answer: Value) {
        self.client_sends(&request);
        self.answers(request, answer);
    }

    #[track_caller]
    fn answers(&self, request: Value, answer: Value) {
        assert_eq!(self.requests.json(), request);
        self.server_sends(result(&request["id"], answer.clone()));
        self.proxy.lines.json()["result"].is(answer);
    }

    #[track_caller]
    fn refuses(&self, request: Value, why: &str) {
        self.client_sends(&request);
        self.proxy.lines.json().has(json!({"id": request["id"]}))["error"]["message"].mentions(why);
    }
}

#[test]
fn a_method_that_may_act_is_guarded_as_a_tool_of_its_name() {
    let policy = json!({"blocked_patterns": {"field": "uri", "patterns": ["secret"]}});
    let reading = json!({"name": "resources/read", "args_schema": {}, "policy": policy});
    let session = Session::new(json!({"tools": [reading], "unknown_tools": "block"}));
    let read = |params| request(1, "resources/read", params);
    session.exchanges(read(json!({"uri": "a:b", "_meta": {}})), json!({"contents": []}));
    session.refuses(read(json!({"uri": "a:secret"})), "was blocked");
    session.refuses(read(json!({"URI": "a:secret"})), "misspelt");
    for method in ["prompts/get", "events/subscribe", "tools/execute", "callTool", "run\0/list"] {
        session.refuses(request(2, method, json!({"name": "wipe"})), "not a registered tool");
        session.client_sends(json!({"method": method}));
        session.client_sends(json!([request(3, method, json!({}))]));
        session.proxy.lines.json()[0]["error"]["message"].mentions("batch");
    }
    session.checkrein.edit(json!({"kill_switch": true}));
    session.refuses(read(json!({"uri": "a:b"})), "kill switch");
    for method in ["resources/list", "resources/templates/list", "ping", "tasks/cancel"] {
        session.exchanges(request(4, method, json!({})), json!({}));
    }
    let step = session.end()["steps"][0].take();
    step.has(json!({"tool_name": "resources/read", "output": {"contents": []}}))["input"]
        .is(json!({"uri": "a:b"}));
}

#[test]
fn a_method_that_an_approver_edits_runs_as_edited() {
    let session = Session::new(json!({"unknown_tools": "escalate"}));
    session.client_sends(request(1, "resources/read", json!({"uri": "a:b", "_meta": {"k": 1}})));
    let approval = pending_approval(&session.checkrein);
    session.checkrein.post(&format!("{approval}/approve"), json!({"args": {"uri": "a:c"}})).ok();
    session.requests.json()["params"].is(json!({"uri": "a:c", "_meta": {"k": 1}}));
    session.end();
}

#[test]
fn a_task_is_recorded_with_what_came_of_it() {
    let session = Session::new(json!({}));
    let task = |id: u64, status: &str| json!({"taskId": id.to_string(), "status": status});
    session.first_call(call(0, refund(0)));
    session.answers(call(0, refund(0)), json!({"task": task(0, "working")}));
    for id in 1..4 {
        let handle = merged(task(id, "working"), json!({"resultType": "task"}));
        session.exchanges(call(id, refund(id)), handle);
    }
    let ask = |method, id: u64| request(9, method, json!({"taskId": id.to_string()}));
    session.exchanges(ask("tasks/get", 0), task(0, "completed"));
    session.client_sends(ask("tasks/result", 0));
    session.refuses(request(9, "ping", json!({})), "in progress");
    session.answers(ask("tasks/result", 0), json!({"content": [], "isError": true}));
    session.exchanges(ask("tasks/get", 1), merged(task(1, "completed"), json!({"result": done()})));
    session
        .server_sends(json!({"method": "notifications/tasks/status", "params": task(2, "failed")}));
    session.proxy.lines.json();
    session.end().has(json!({"steps": [
        {"input": refund(0), "error": "The tool reported an error."},
        {"input": refund(1), "output": done(), "error": null},
        {"input": refund(2), "error": "Its task ended as failed."},
        {"input": refund(3), "error": "The session ended before the result came. The call may have run."},
    ]}));
}

#[test]
fn calls_in_progress_count_against_max_steps() {
    let session = Session::new(json!({"max_steps": 2}));
    session.first_call(call(1, refund(1)));
    session.requests.json();
    session.client_sends(call(2, refund(2)));
    session.requests.json();
    session.client_sends(call(3, refund(3)));
    session.is_blocked(3, "the last of this run's steps");
    let run = session.end();
    assert_eq!(run.has(json!({"step_count": 2}))["steps"].list().len(), 3);
    run["steps"][0].has(json!({"input": refund(3)}))["error"].mentions("has not run");
}
