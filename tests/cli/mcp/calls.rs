//! The ordinary course of a session.

use rustix::process::Signal;

use super::*;
use crate::shell::{Text, run};

#[test]
fn all_but_tool_calls_is_relayed_byte_for_byte_and_starts_no_run() {
    let mut session = Session::new(json!({}));
    let large = format!(r#"{{"id":3,"result":{{"a":1,"a":"{}"}}}}"#, "é".repeat(300_000));
    for line in [
        r#" { "id" : 9007199254740993, "method":"initialize", "extra":[1.10,"\ud83e"] }"#,
        "{\"id\":1,\"method\":\"server/discover\"}\r",
        r#"[{"id":2,"method":"tools/list"},{"method":"notifications/initialized"}]"#,
        &large,
    ] {
        session.client_sends(line);
        assert_eq!(session.requests.next(), line);
        session.server_sends(line);
        assert_eq!(session.proxy.lines.next(), line);
    }
    session.server_sends("Listening on stdio…");
    assert_eq!(session.proxy.lines.next(), "Listening on stdio…");
    session.proxy.end().ok();
    session.checkrein.get("/agent-runs").ok().has(json!({"runs": []}));
}

#[test]
fn an_allowed_call_is_relayed_exactly_a_blocked_one_never_and_both_are_recorded() {
    let policy = merged(refund_cap(500), json!({"safe_result": {"status": "held"}}));
    let session = Session::new(refunding(json!({"policy": policy})));
    let exact = r#"{"order_id": "o", "amount_usd": 0.10000000000000000001}"#;
    let line = call(1, json!("ARGS")).to_string().replace("\"ARGS\"", exact);
    session.first_call(&line);
    assert_eq!(session.requests.next(), line);
    session.server_sends(result(&json!(1), done()));
    session.proxy.lines.json().is(result(&json!(1), done()));
    session.client_sends(call(2, refund(900)));
    session.is_blocked(2, r#"{"status":"held"}"#);
    session.checkrein.get(&session.run_path()).holds(exact);
    session.end().has(json!({"status": "completed", "goal": "MCP server: sh", "steps": [
        {"tool_name": REFUND, "output": done(), "error": null},
        {"policy_decision": "block", "policy_rule": "max_value"},
    ]}));
}

#[test]
fn every_call_that_was_forwarded_ends_as_one_step() {
    let mut session = Session::new(json!({}));
    session.first_call(call(0, refund(0)));
    session.requests.json();
    for id in 1..5 {
        session.client_sends(call(id, refund(id)));
        session.requests.json().has(json!({"id": id}));
    }
    for answer in [
        json!({"id": 1, "method": "sampling/createMessage"}),
        result(&json!(2), json!({"content": [], "isError": true})),
        json!({"id": 1, "error": {"code": -32603, "message": "boom"}}),
    ] {
        session.server_sends(&answer);
        session.proxy.lines.json().is(answer);
    }
    session.client_sends(cancellation(3));
    session.requests.json().is(cancellation(3));
    for id in [3, 4] {
        session.server_sends(result(&json!(id), done()));
        session.proxy.lines.json();
    }
    session.proxy.signal(Signal::TERM);
    session.proxy.wait().ok();
    session.checkrein.get(&session.run_path()).ok().has(json!({"steps": [
        {"input": refund(2), "error": "The tool reported an error."},
        {"input": refund(1), "error": {"message": "boom"}},
        {"input": refund(3), "error": "The client cancelled the call, which may have run."},
        {"input": refund(4), "error": null},
        {"input": refund(0), "error": "The session ended before the result came. The call may have run."},
    ]}));
}

#[test]
fn a_spent_budget_stops_the_very_next_call() {
    let session = Session::new(json!({"max_steps": 1}));
    session.first_call(call(1, refund(1)));
    session.runs(refund(1));
    session.client_sends(call(2, refund(2)));
    session.is_blocked(2, "budget_steps");
    session.end().has(json!({"status": "halted"}));
}

#[test]
fn each_request_for_input_lets_its_own_repeat_through_once_and_uncounted() {
    let session = Session::new(refunding(json!({"policy": rate_limit(1)})));
    let repeat = |id, amount, state| {
        with_params(call(id, refund(amount)), json!({"requestState": state, "inputResponses": {}}))
    };
    let asks = |state| {
        let id = session.requests.json()["id"].take();
        session.server_sends(result(
            &id,
            json!({"resultType": "input_required", "requestState": state}),
        ));
        session.proxy.lines.json()["result"].has(json!({"requestState": state}));
    };
    session.first_call(call(1, refund(5)));
    asks("a");
    for other in [repeat(2, 900, "a"), repeat(2, 5, "forged"), call(2, refund(5))] {
        session.client_sends(other);
        session.is_blocked(2, "limit");
    }
    session.client_sends(repeat(3, 5, "a"));
    asks("b");
    session.client_sends(repeat(4, 5, "b"));
    session.runs(refund(5));
    session.client_sends(repeat(5, 5, "b"));
    session.is_blocked(5, "limit");
    let sources = session.end()["steps"].each("source");
    sources.is(json!(["guard", "guard", "guard", "client", "guard"]));
}

#[test]
fn the_kill_switch_stops_a_repeat_too() {
    let session = Session::new(json!({}));
    session.first_call(call(1, refund(5)));
    session.server_sends(result(
        &session.requests.json()["id"],
        json!({"resultType": "input_required"}),
    ));
    session.proxy.lines.json();
    session.checkrein.edit(json!({"kill_switch": true}));
    session.client_sends(with_params(call(2, refund(5)), json!({"inputResponses": {}})));
    session.is_blocked(2, "kill_switch");
    session.end()["steps"][0]["error"].mentions("asked for input");
}

#[test]
fn the_server_is_started_only_with_an_agent_key_and_is_not_given_it() {
    let checkrein = Server::new();
    checkrein.agent(json!({}));
    checkrein.write("data/admin.key", checkrein.key());
    let with = |key: &str| run(&mut wrapping(&checkrein, &["--key".into(), key.into()], "env"));
    assert_eq!(with(checkrein.key()).exits(5, "this is an admin key"), "");
    assert_eq!(with(checkrein.as_role("approver").key()).exits(5, "role `approver`"), "");
    let mut keyless = wrapping(&checkrein, &[], "env");
    keyless.env_remove("CHECKREIN_KEY").env("CHECKREIN_ADMIN_KEY", checkrein.key());
    assert_eq!(run(&mut keyless).exits(5, "a key of role `agent` is needed"), "");

    let agent = checkrein.as_role("agent");
    keyless.env("CHECKREIN_KEY", agent.key()).env("HEADER", format!("Bearer {}", agent.key()));
    assert!(!run(keyless.env("ITS_OWN", "kept")).ok().shows("ITS_OWN=kept").contains("rel_"));
}

#[test]
fn the_proxy_ends_with_its_server_and_its_server_with_it() {
    let checkrein = Server::new();
    run(&mut wrapping(&checkrein, &[], "true")).exits(4, "no agent `support`");
    checkrein.agent(json!({}));
    Running::start(&mut wrapping(&checkrein, &[], "exit 7")).wait().exits(1, "exit status: 7");

    let mut proxy = Running::start(&mut wrapping(&checkrein, &[], "echo $$; exec sleep 600"));
    let server = rustix::process::Pid::from_raw(proxy.lines.next().parse().unwrap()).unwrap();
    proxy.signal(Signal::HUP);
    proxy.wait().ok();
    assert!(rustix::process::test_kill_process(server).is_err());
}

#[test]
fn input_and_output_may_be_files() {
    let checkrein = Server::new();
    checkrein.agent(json!({}));
    checkrein.write("in", r#"{"method":"ping"}"#);
    let (input, output) = (File::open(checkrein.path("in")), File::create(checkrein.path("out")));
    let status =
        wrapping(&checkrein, &[], "cat").stdin(input.unwrap()).stdout(output.unwrap()).status();
    assert!(status.unwrap().success());
    assert_eq!(std::fs::read(checkrein.path("out")).unwrap(), b"{\"method\":\"ping\"}\n");
}
