//! `executions` and `policy`.

use crate::shell::{Running, Shell, Text};
use crate::support::{Expect, Receiver, Server, json};

const BUNDLE: &str = "rules:
  - {id: small, when: {target: pay, arguments: {to: {equals: '9007199254740993'}}}, then: {decision: allow}}
  - {id: spare, when: {target: other}, then: {decision: deny}}
";

fn with_picker() -> (Server, Receiver) {
    let (server, agent) = (Server::new(), Receiver::accepting());
    let picker = json!({"id": "picker", "webhook_url": agent.url(), "secret": "s"});
    server.post("/v0/agents", picker).created();
    server.write("p.yaml", BUNDLE);
    (server, agent)
}

#[test]
fn an_execution_is_created_watched_and_cancelled() {
    let (server, agent) = with_picker();
    let id = server.cli(r#"exec create picker {"n":9007199254740993} --session s"#).ok();
    let id = id.trim_end();
    agent.wait_for(1);
    server.cli("executions list --session s").ok().shows(id).shows("picker running");
    server.cli(&format!("exec get {}", &id[..13])).ok().shows(r#"Input {"n":9007199254740993}"#);

    let mut watch = Running::start(&mut server.command(&["executions", "watch", id, "--json"]));
    let first = watch.lines.next();
    server
        .cli(&format!("executions cancel {id} --json"))
        .json()
        .has(json!({"status": "cancelled"}));
    let rest = watch.wait().exits(3, "cancelled");
    assert_eq!(format!("{first}\n{rest}"), server.cli(&format!("exec events {id} --json")).ok());
    server.cli(&format!("exec events {id}")).ok().shows("execution.cancelled status=cancelled");
    server.cli(&format!("policy test p.yaml --execution {id}")).ok().shows("reached: small, spare");
}

#[test]
fn a_policy_is_set_only_if_it_is_whole() {
    let (server, _agent) = with_picker();
    server.cli("policy set picker p.yaml").ok();
    for (text, cause) in [("\n", "bad.yaml: it is empty"), ("rulez: []", "rulez")] {
        server.write("bad.yaml", text);
        server.cli("policy set picker bad.yaml").exits(1, cause);
    }
    server.get("/v0/agents/picker").ok().has(json!({"policy_bundle": BUNDLE}));
}

#[test]
fn a_policy_test_fails_on_a_case_that_is_decided_otherwise() {
    let (server, _agent) = with_picker();
    let cases = |to: u64| {
        format!("agent_id: picker\ncases:\n- {{target: pay, args: {{to: {to}}}, expect: allow}}")
    };
    server.write("p.policytest.yaml", cases(9_007_199_254_740_993));
    server.cli("policy test p.yaml").ok().shows("pass pay allow small").shows("reached: spare");
    server.write("near.yaml", cases(9_007_199_254_740_992));
    server
        .cli("policy test p.yaml --cases near.yaml")
        .exits(3, "1 case failed")
        .shows("deny, want allow");
    server
        .cli("policy test p.yaml --agent picker --target other --args {}")
        .ok()
        .shows("deny spare");
    server.cli("policy test p.yaml --target other").exits(2, "--agent");
    for (text, cause) in [("case: []", "unknown key `case`"), ("cases: []", "at least one")] {
        server.write("p.policytest.yaml", text);
        server.cli("policy test p.yaml").exits(1, cause);
    }
}
