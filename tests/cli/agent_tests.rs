//! Agent files that have tests, facts, policies and bundles.

use crate::shell::{Ended, Running, Shell, Text, checkrein};
use crate::support::{Expect, Server, json};

const SUPPORT: &str = r#"
name: support
timezone: Asia/Tokyo
tools:
  - name: refund
    args_schema: {}
    facts:
      order: {from: get_order, match: {result.id: order_id}}
    policy:
      require:
        - {id: within-total, that: args.amount <= order.total, reason: It is over the total.}
        - {id: small, that: args.amount <= 50, on_violation: escalate}
policies:
  - tools: [credit, gift*]
    policy:
      max_total: {field: amount, limit: 100, period: daily, per: subject}
  - tools: [send]
    policy:
      seen_in: {field: to, user: true}
      require: {id: early, that: run.tokens < 100}
bundle: |
  default_action: allow
  rules:
    - id: no-wipe
      when: {target: wipe}
      then: {decision: deny}
    - id: ask-ana
      when: {target: deploy}
      then: {decision: require_approval, approval_config: {approvers: [ana]}}
"#;

const ORDER: &str = "{tool: get_order, result: {id: o_1, total: 80}}";

/// With no server, key or data folder.
fn test(file: &str, flags: &[&str]) -> Ended {
    let mut running = Running::start(checkrein(&["agents", "test", "-"]).args(flags));
    running.send(file);
    running.end()
}

/// Each item is the inside of a test, but for its name.
fn with_tests(tests: &[&str]) -> String {
    let tests = tests.iter().enumerate().map(|(n, test)| format!("  - {{name: t{n}, {test}}}\n"));
    format!("{SUPPORT}tests:\n{}", String::from_iter(tests).replace("ORDER", ORDER))
}

fn over_the_total(expecting: &str) -> String {
    let call = "before: [ORDER], call: {tool: refund, args: {order_id: o_1, amount: 81}}";
    with_tests(&[&format!("{call}, {expecting}")])
}

#[test]
fn tests_are_judged_as_live_calls_are() {
    let spent = "run: {subject: a}, before: [{tool: credit, args: {amount: 60}, time: 2026-03-01T14:00:00Z}";
    let gift = "call: {tool: gift_card, args: {amount: 60}";
    let file = with_tests(&[
        &format!("{spent}], {gift}}}, expect: block, rule: max_total"),
        // Midnight in Tokyo.
        &format!("{spent}], {gift}, time: 2026-03-01T15:00:00Z}}, expect: allow"),
        &format!("{spent}, new_run: {{subject: a}}], {gift}}}, expect: block"),
        &format!("{spent}, child_run: {{}}], {gift}}}, expect: block, rule: max_total"),
        &format!("{spent}, new_run: {{subject: b}}], {gift}}}, expect: allow"),
        &format!("run: {{subject: a}}, {gift}, time: 2026-03-01T14:00:00Z}}, expect: allow"),
        "call: {tool: send, args: {to: bo}}, expect: block, rule: seen_in",
        "run: {goal: Tell bo.}, call: {tool: send, args: {to: bo}}, expect: allow",
        "before: [user_message: Tell bo.], call: {tool: send, args: {to: bo}}, expect: allow",
        "before: [llm_turn: {tokens: 100}], call: {tool: send}, expect: block, rule: early",
        "before: [{tool: wipe, expect: block}], call: {tool: wipe}, expect: block, rule: no-wipe",
        "before: [{tool: deploy, expect: escalate, result: [bo]}], call: {tool: send, args: {to: bo}}, expect: allow",
        "before: [{tool: get_order, error: gone}], call: {tool: refund, args: {order_id: o_1}}, expect: block, rule: requires_prior",
        "before: [ORDER], call: {tool: refund, args: {order_id: o_1, amount: 50.000000000000000001}}, expect: escalate, rule: small",
    ]);
    assert_eq!(test(&file, &[]).ok(), "support: 14 passed, 0 failed\n");
    test(&format!("kill_switch: true\nif_version: 7{file}"), &[]).ok();
}

#[test]
fn a_failure_says_what_was_expected_and_what_was_compared() {
    let printed = test(&over_the_total("expect: allow"), &[]).exits(1, "1 test failed");
    printed.shows(
        "support: 0 passed, 1 failed FAILED t0 at call expected allow \
         actual block by `within-total` reason It is over the total. \
         compared args.amount = 81 compared order.total = 80",
    );
    let printed = test(&over_the_total("expect: block, rule: small"), &["--json"]).exits(1, "");
    printed.parse::<serde_json::Value>().unwrap()["agents"][0]["failures"].has(json!([{
        "name": "t0", "expected": {"rule": "small"}, "actual": {"rule": "within-total"},
    }]));

    let early = with_tests(&["before: [ORDER, {tool: wipe}], call: {tool: wipe}, expect: block"]);
    test(&early, &[]).exits(1, "").shows("at before[1] expected allow actual block by `no-wipe`");
    let halted = with_tests(&["before: [ORDER], call: {tool: wipe}, expect: block"]);
    test(&format!("max_steps: 1{halted}"), &[]).exits(1, "").shows("actual an error");
}

#[test]
fn a_test_that_could_check_less_than_it_seems_to_is_refused() {
    let call = "call: {tool: a}, expect: allow";
    let before = |entry| format!("before: [{entry}], {call}");
    for (inside, cause) in [
        ("call: {tool: a}".into(), "`tests[0].expect` is required"),
        ("expect: allow".into(), "`tests[0].call` is required"),
        ("call: {tool: a}, expect: deny".into(), "one of `allow`, `block`, `escalate`"),
        ("call: {tool: a}, expect: block, rul: x".into(), "did you mean `rule`"),
        ("call: {tool: a, arg: {}}, expect: block".into(), "`tests[0].call.arg`"),
        (format!("{call}, rule: x"), "needs `expect: block`"),
        (format!("{call}, run: {{subjet: a}}"), "did you mean `subject`"),
        (before("{tool: a, reslt: 1}"), "did you mean `result`"),
        (before("{}"), "`tests[0].before[0].tool` is required"),
        (before("{tool: a, result: 1, error: 2}"), "cannot go with"),
        (before("{tool: a, result: 1, pending: true}"), "cannot go with"),
        (before("{tool: a, result: 1, expect: block}"), "cannot go with"),
        (before("{user_message: hi, result: 1}"), "cannot go with"),
        (
            before("{tool: a, time: 2026-02-01}, {tool: a, time: 2026-01-01}"),
            "order of their times",
        ),
    ] {
        test(&with_tests(&[&inside]), &[]).exits(1, cause);
    }
    test(&with_tests(&[call, call]).replace("t1", "t0"), &[]).exits(1, "two named `t0`");
    test(SUPPORT, &[]).exits(1, "it has no `tests`");
    for misspelt in ["test:", "Tests:"] {
        test(&with_tests(&[call]).replace("tests:", misspelt), &[]).exits(1, "unknown field");
    }
}

#[test]
fn a_file_whose_tests_fail_is_neither_applied_nor_passed_by_the_gate() {
    let server = Server::new();
    server.write("a.yaml", format!("name: other\n---{}", over_the_total("expect: allow")));
    server.cli("agents apply a.yaml").exits(1, "actual    block by `within-total`");
    server.cli("agents apply a.yaml --dry-run").exits(1, "its tests fail");
    server.get("/agents").ok().is(json!({"agents": []}));

    server.run_of(json!({})).called("wipe", json!({}));
    let gate = "replay --agent support --tools a.yaml";
    server.cli(gate).exits(1, "its tests fail");
    server.write("a.yaml", over_the_total("expect: block"));
    server.run().called("send", json!({"to": "eve"}));
    server.cli(gate).exits(3, "2 newly_blocked").shows("block no-wipe").shows("block seen_in");
    server.cli("agents apply a.yaml").ok();
    server.get("/agents/support").ok().lacks("tests");
    server.cli(gate).ok();
}

#[test]
fn an_agent_is_shown_whole_and_round_trips() {
    let (server, other) = (Server::new(), Server::new());
    let shadows = "shadow_bundle: 'default_action: deny'
shadow_policies: [{tools: ['*'], policy: {blocked_content: {kinds: [secret]}}}]";
    server.write("a.yaml", format!("{SUPPORT}{shadows}"));
    server.cli("agents apply a.yaml").ok();
    let shown = server.cli("agents show support").ok();
    shown
        .shows("refund - block fact order: {")
        .shows("require small (or escalate): args.amount <= 50");
    shown.shows("credit, gift* - block max_total:").shows("* - block blocked_content:");
    shown.shows("BUNDLE default_action: allow rules:").shows("SHADOW BUNDLE default_action: deny");

    other.write("a.json", server.cli("agents show support --json").ok());
    other.cli("agents apply a.json").ok();
    other.write("a.yaml", format!("{SUPPORT}{shadows}"));
    other.cli("agents apply a.yaml --check").ok();
}

#[test]
fn a_diff_names_the_rule_or_the_line_that_changed() {
    let server = Server::new();
    server.write("a.yaml", SUPPORT);
    server.cli("agents apply a.yaml").ok();
    let diff = |file: String| {
        server.write("a.yaml", file);
        server.cli("agents apply a.yaml --check").exits(3, "")
    };
    let edited = SUPPORT.replace("<= 50", "<= 60").replace("limit: 100", "limit: 9");
    assert_eq!(
        diff(edited.replace("target: wipe", "target: drop")),
        r#"support: would be updated
  ~ bundle, from line 4:
    -     when: {target: wipe}
    +     when: {target: drop}
  ~ policies[credit, gift*].policy.max_total.limit: 100 -> 9
  ~ tools[refund].policy.require[small].that: "args.amount <= 50" -> "args.amount <= 60"
"#
    );
    let mut lines = Vec::from_iter(SUPPORT.lines());
    let first = lines.iter().position(|line| line.contains("within-total")).unwrap();
    lines.swap(first, first + 1);
    diff(lines.join("\n") + "\n").shows("~ tools[refund].policy.require: [");
    diff(format!("{SUPPORT}shadow_policies: []")).shows("+ shadow_policies: []");
}

#[test]
fn runs_and_approvals_show_sessions_messages_and_what_was_compared() {
    let server = Server::new();
    server.write("a.yaml", SUPPORT);
    server.cli("agents apply a.yaml").ok();
    let (run, other) = (server.start(json!({"session": "chat"})), server.run());
    run.step(json!({"type": "user_message", "input": "Refund it"})).ok();
    let order = json!({"id": "o_1", "total": 80});
    run.step(json!({"type": "tool_call", "tool_name": "get_order", "output": order})).ok();
    let approval = run.escalates("refund", json!({"order_id": "o_1", "amount": 70}));

    assert!(!server.cli("runs list --session chat").ok().shows(&run.id).contains(&other.id));
    let shown = server.cli(&format!("runs show {}", run.id)).ok();
    shown
        .shows("Session chat")
        .shows("user_message")
        .shows("Refund it")
        .shows("[args.amount = 70]");
    server.cli(&format!("approvals show {}", approval.id)).ok().shows("Compared args.amount = 70");
}

#[test]
fn a_test_checks_who_must_agree_and_plays_them() {
    let file = |expecting: &str| {
        format!(
            "name: support
tools:
  - {{name: pay, args_schema: {{}}, requires_approval: true, approvers: [ana, 'group:finance'], approvals_needed: 3}}
tests:
  - {{name: a, before: [{{tool: pay, expect: escalate}}], call: {{tool: pay}}, expect: escalate, {expecting}}}
"
        )
    };
    test(&file("approvers: ['group:finance', ana], approvals_needed: 3"), &[]).ok();
    test(&file("approvers: [ana]"), &[]).exits(1, "1 test failed");
}
