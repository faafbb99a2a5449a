use crate::shell::{Running, Shell, Text};
use crate::support::{Answer, Client, Expect, Receiver, Server, json};

const SUPPORT: &str = "
name: support
max_usd: 123456.123456789012
tools:
  - name: pay
    args_schema: {type: object}
    policy:
      allowed_values: {field: account, values: [9007199254740993]}
      max_value: {field: amount, limit: 500}
  - name: search
    args_schema: {}
";

fn apply(server: &Server, text: &str, flags: &str) -> crate::shell::Ended {
    server.write("agents.yaml", text);
    server.cli(format!("agents apply agents.yaml {flags}").trim_end())
}

#[test]
fn every_digit_gets_from_a_file_to_the_guard_and_back() {
    let server = Server::new();
    apply(&server, SUPPORT, "").ok().shows("support: created + max_usd: 123456.123456789012");
    let run = server.run();
    run.allows("pay", r#"{"account": 9007199254740993, "amount": 1}"#);
    run.blocks("pay", r#"{"account": 9007199254740992, "amount": 1}"#);
    for command in ["agents show support", "agents show support --json", "agents list --json"] {
        server.cli(command).ok().shows("123456.123456789012").shows("[9007199254740993]");
    }
}

#[test]
fn a_dry_run_shows_what_would_change_and_saves_nothing() {
    let server = Server::new();
    apply(&server, SUPPORT, "--dry-run").ok().shows("support: would be created");
    server.get("/agents/support").refused(404, "not_found");
    apply(&server, SUPPORT, "").ok();
    assert_eq!(
        apply(&server, &SUPPORT.replace("500", "500.0"), "--check").ok(),
        "support: unchanged\n"
    );

    let edited = SUPPORT.replace("500", "50").replace("search", "find").replace("max_usd: ", "# ");
    apply(&server, &edited, "--dry-run").exits(0, "removes `max_usd`, `tools[search]`");
    let preview = apply(&server, &edited, "--check").exits(3, "1 agent would change");
    preview.shows("- max_usd: 123456.123456789012 ~ tools[pay].policy.max_value.limit: 500 -> 50");
    preview.shows("- tools[search]: {").shows("+ tools[find]: {");
    server.get("/agents/support").ok().has(json!({"version": 1}));
    assert_eq!(apply(&server, &edited, "").ok(), preview.replace("would be ", ""));
    apply(&server, &edited, "--json").json()["agents"][0].has(json!({"action": "unchanged"}));
}

#[test]
fn applying_leaves_a_killed_agent_killed_and_shows_no_secret() {
    let server = Server::new();
    apply(&server, SUPPORT, "").ok();
    let saved = server.get("/agents/support").text;
    server.cli("agents kill support").ok();
    apply(&server, &saved, "--json").ok().shows("stays killed").shows("unchanged");
    server.cli("agents list").ok().shows("support killed 2");
    for secret in ["hunter2", "hunter3"] {
        let printed = apply(&server, &format!("{SUPPORT}webhook_secret: {secret}"), "").ok();
        assert!(!printed.shows("support: updated").contains(secret));
    }
    apply(&server, SUPPORT, "--check").ok();
    server.post("/agent-runs", json!({"agent": "support"})).refused(423, "kill_switch");
    server.cli("agents revive support").ok();
    server.run();
}

#[test]
fn applying_never_replaces_a_change_that_it_has_not_shown() {
    let server = Server::new();
    server.agent(json!({}));
    let client = Client::clone(&server);
    let meddler = Receiver::answering(move |_, hook| {
        let line = Vec::from_iter(hook.request_line.split(' '));
        if line[0] == "POST" {
            client.edit(json!({"max_steps": 3}));
        }
        let reply = client.send(line[0], line[1], &hook.body);
        Answer::Body(reply.status, &[], reply.text)
    });
    let through = format!("--url {}", meddler.url().trim_end_matches("/hook"));
    apply(&server, SUPPORT, &through).exits(1, "someone has changed it");
    server.get("/agents/support").ok().has(json!({"max_steps": 3, "tools": []}));

    apply(&server, &format!("{SUPPORT}if_version: 1"), "").exits(1, "is at version 2");
    apply(&server, &format!("{SUPPORT}if_version: 2"), "").ok().shows("- max_steps: 3");
}

#[test]
fn what_list_prints_can_be_applied_to_another_server_from_standard_input() {
    let (from, to) = (Server::new(), Server::new());
    apply(&from, &format!("{SUPPORT}---\n- name: a\n- name: b"), "").ok();
    let mut applying = Running::start(&mut to.command(&["agents", "apply", "-", "--json"]));
    applying.send(from.cli("agents list --json").ok());
    applying.end().json()["agents"].each("name").is(json!(["b", "a", "support"]));
    apply(&to, SUPPORT, "--check").ok();
}

#[test]
fn a_file_as_windows_saves_it_means_the_same() {
    let server = Server::new();
    apply(&server, SUPPORT, "").ok();
    let marked = format!("\u{feff}{}", SUPPORT.replace('\n', "\r\n"));
    for bytes in [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()] {
        server.write("saved.yaml", &bytes);
        server.cli("agents apply saved.yaml --check").ok();
    }
    server.write("saved.yaml", b"name: caf\xe9");
    server.cli("agents apply saved.yaml").exits(1, "save it as UTF-8");
}

#[test]
fn one_mistake_keeps_the_whole_file_from_being_saved() {
    let server = Server::new();
    for (second, cause) in [
        ("{name: b, maxUsd: 1}", "max_usd"),
        ("{name: b, tools: [{name: t, args_schema: {type: 7}}]}", "agent `b`"),
        ("{name: b, max_steps: 010}", "`010` is ambiguous"),
        ("{name: b, max_usd: 1, max_usd: 9}", "is repeated at line 2"),
        ("{name: b, shadow_tools: [{name: new}]}", "shadow_tools[0]"),
        ("{name: b, max_usd: }", "a value is missing"),
        ("{name: a}", "listed twice"),
        ("{max_usd: 1}", "`name` is required"),
        ("{name: b", "at line"),
    ] {
        apply(&server, &format!("- name: a\n- {second}"), "").exits(1, cause);
    }
    apply(&server, "# nothing yet", "").exits(1, "it is empty");
    apply(&server, "name: a\nmax_usd:\u{a0}1\nmax_steps: 2", "").exits(1, "line 2 has a no-break");
    server.write("a.json", r#"{"name": "a",}"#);
    server.cli("agents apply a.json").exits(1, "line 1 column 14");
    server.get("/agents").ok().is(json!({"agents": []}));
}

#[test]
fn spend_shows_what_is_spent_and_held_of_each_budget() {
    let server = Server::new();
    server.agent(json!({"budgets": [{"period": "monthly", "per": "subject", "max_usd": 5}]}));
    let run = server.start(json!({"subject": "acme"}));
    run.spend(7, 0.1).ok();
    run.spend(0, 0.2).ok();
    run.post("/reservations", json!({"cost_usd": 1.5})).created();
    let spend = server.cli("agents spend support --subject acme").ok();
    spend.shows("monthly subject acme 0.3 1.5 5 7 0 -");
    server
        .cli(&format!("runs show {}", run.id))
        .ok()
        .shows("Subject acme")
        .shows("Reserved 1.5 usd");
}
