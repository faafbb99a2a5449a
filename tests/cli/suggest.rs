use crate::shell::{Shell, Text};
use crate::support::{Expect, Server, json, refund, refund_cap, refund_tool};

#[test]
fn a_suggestion_is_an_agent_file_that_keeps_the_rest_of_the_agent() {
    let server = Server::new();
    let before = server.agent(json!({
        "description": "Refunds: yes\n# all", "max_usd": 2.5, "timezone": "Europe/Lisbon",
        "approval_timeout_seconds": 90, "budgets": [{"period": "daily", "max_usd": 9}],
        "policies": [{"tools": ["send_*"], "policy": {"blocked_content": {"kinds": ["secret"]}}}],
        "shadow_policies": [], "bundle": "default_action: allow\nrules: []\n",
        "tools": [refund_tool(json!({"policy": refund_cap(500)}))],
    }));
    for amount in 1..=6 {
        let run = server.run();
        run.called("issue_refund", refund(amount));
        run.called("tip", json!({"amount": amount * 5}));
    }
    let file = server.cli("agents suggest support").ok();
    file.shows("# Suggested from 12 calls in 6 runs.");
    file.shows("# max_value: `amount` must be at most 200. Supported by 6 calls, stops 0.");
    let suggestion = server.cli("agents suggest support --json").json();
    server.write("agent.yaml", file);
    server.cli("agents apply agent.yaml").ok().shows("support: updated");

    let mut after = server.get("/agents/support").ok();
    after["tools"].is(suggestion["tools"].clone());
    for changed in ["tools", "version", "updated_at"] {
        after[changed] = before[changed].clone();
    }
    after.is(before);
    server.cli("agents suggest support --until 2020-01-01").ok().shows("from 0 calls in 0 runs");
    server.cli("agents suggest nobody").exits(4, "nobody");
}

#[test]
fn no_name_breaks_out_of_a_comment_or_a_scalar() {
    let server = Server::new();
    let long = "k".repeat(1_500);
    let schema = json!({"properties": {&long: {"enum": [[long, "no"], 1.5, {}]}, "<<": {}}});
    server.agent(json!({"tools": [{"name": "kept", "args_schema": schema}]}));
    let names = [
        "a\nkill_switch: true",
        "b\r- c\u{85}d\u{2028}e: #",
        "\"f\\\" '}], *g &h !i",
        "null",
        "007",
        "j\u{e0041}\u{202e}\u{ffff}\u{0}\u{feff}🤖",
    ];
    for number in 0..30 {
        let run = server.run();
        for name in names {
            run.called(name, json!({name: number, "order_id": format!("o_{number}")}));
        }
    }
    let tools = server.cli("agents suggest support --json").json()["tools"].take();
    assert_eq!(tools.list().len(), 1 + names.len());
    let file = server.cli("agents suggest support").ok();
    file.shows("# requires_prior:");
    server.write("agent.yaml", file);
    server.cli("agents apply agent.yaml").ok();
    server.get("/agents/support").ok().has(json!({"kill_switch": false}))["tools"].is(tools);
}
