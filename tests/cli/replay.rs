use crate::shell::{Ended, Shell, Text};
use crate::support::{Expect, REFUND, Run, Server, json, merged, refund, refund_cap, refunding};

/// Two runs: refunds of 50 and 400 were allowed, and one of 900 was blocked.
fn recorded() -> (Server, Run) {
    let server = Server::new();
    let first = server.run_of(refunding(json!({"policy": refund_cap(500)})));
    first.called(REFUND, refund(50));
    first.blocks(REFUND, refund(900));
    server.run().called(REFUND, refund(400));
    (server, first)
}

fn replay(server: &Server, file: &str, flags: &str) -> Ended {
    server.write("tools.yaml", file);
    server.cli(format!("replay --agent support --tools tools.yaml {flags}").trim_end())
}

fn capped(limit: u64) -> String {
    format!("- name: {REFUND}\n  policy: {}", refund_cap(limit))
}

#[test]
fn the_gate_fails_on_any_change_or_only_on_the_kinds_given() {
    let (server, _) = recorded();
    replay(&server, &capped(500), "").ok().shows("Judged 3 calls in 2 runs: 3 unchanged");
    replay(&server, &capped(100), "").exits(3, "1 newly_blocked").shows("issue_refund allow block");
    replay(&server, &capped(100), "--fail-on newly_allowed,escalation-changes").ok();
    replay(&server, &capped(1000), "--fail-on newly_allowed").exits(3, "1 newly_allowed");
    replay(&server, &capped(1000), "--fail-on newly_alowed").exits(2, "possible values");
    let report =
        replay(&server, &format!("tools:\n{}", capped(1)), "--json --fail-on skipped").json();
    report["report"].has(json!({"newly_blocked": 2}));
}

#[test]
fn a_rule_that_an_agents_file_drops_is_a_change() {
    let (server, _) = recorded();
    let tools = format!("[{{name: {REFUND}, args_schema: {{}}}}]");
    replay(&server, &tools, "").ok();
    replay(&server, &tools, "--replace").exits(3, "1 newly_allowed");
    let agents = format!("- {{name: other, tools: []}}\n- {{name: support, tools: {tools}}}");
    replay(&server, &agents, "").exits(3, "1 newly_allowed");
    replay(&server, "{name: support, tools: []}", "").exits(3, "1 newly_allowed");
    replay(&server, "{name: support, max_usd: 1}", "").exits(3, "1 newly_allowed");
    replay(&server, "{name: other, tools: []}", "").exits(1, "no agent named `support`");
}

#[test]
fn the_settings_in_an_agents_file_are_judged_too() {
    let (server, first) = recorded();
    first.called(REFUND, refund(50));
    first.called("think", json!({}));
    let saved = server.cli("agents show support --json").json();
    let with = |setting| merged(saved.clone(), setting).to_string();
    replay(&server, &with(json!({"unknown_tools": "block"})), "").exits(3, "1 newly_blocked");
    replay(&server, &with(json!({"max_repeats": 1})), "").exits(3, "1 newly_blocked");
    replay(&server, &with(json!({"max_repeats": 2, "timezone": "Asia/Tokyo"})), "").ok();

    server.edit(json!({"unknown_tools": "block"}));
    first.blocks("guess", "{}");
    let omitting = json!({"name": "support", "tools": saved["tools"]}).to_string();
    replay(&server, &omitting, "").exits(3, "2 newly_allowed");
}

#[test]
fn a_replay_can_be_narrowed() {
    let (server, first) = recorded();
    replay(&server, &capped(100), &format!("--run {}", first.id)).ok().shows("2 calls in 1 run");
    replay(&server, &capped(100), "--since 2020-01-01").exits(3, "1 newly_blocked");
    replay(&server, "- name: issue_refund\n  polcy: {}", "").exits(1, "policy");
}

#[test]
fn what_the_gate_cannot_judge_passes_only_if_that_is_allowed() {
    let (server, first) = recorded();
    let no_args = json!({"type": "tool_call", "tool_name": "send_email"});
    server.post(&format!("/agent-runs/{}/steps", first.id), no_args).ok();
    let saved = server.cli("agents show support --json").json();
    let with = |setting| merged(saved.clone(), setting).to_string();
    replay(&server, &with(json!({"max_usd": 9})), "").ok();
    for (file, flags, gap) in [
        (capped(100), "--until 2020-01-01", "proves nothing"),
        ("{name: send_email, args_schema: {required: [to]}}".into(), "", "that 1 call lacked"),
    ] {
        replay(&server, &file, flags).exits(3, gap);
        replay(&server, &file, &format!("--allow-unjudged {flags}")).exits(0, gap);
    }
    replay(&server, &capped(100), "--allow-unjudged").exits(3, "1 newly_blocked");
}

#[test]
fn a_call_that_is_skipped_under_any_tools_does_not_fail_the_gate() {
    let (server, first) = recorded();
    server.edit(json!({"kill_switch": true}));
    first.blocks(REFUND, refund(1));
    replay(&server, &capped(500), "").ok().shows("1 skipped");
}

#[test]
fn an_agents_file_that_apply_would_refuse_does_not_pass() {
    let (server, _) = recorded();
    let saved = server.cli("agents show support --json").json();
    replay(&server, &json!([saved, saved]).to_string(), "").exits(1, "listed twice");
    let misspelt = merged(saved, json!({"unknown_tool": "block"}));
    replay(&server, &misspelt.to_string(), "").exits(1, "did you mean `unknown_tools`");
}
