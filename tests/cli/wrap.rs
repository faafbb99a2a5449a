//! `checkrein wrap`, around shell scripts.

use std::collections::HashMap;
use std::process::Command;

use rustix::process::Signal;

use crate::shell::{Running, Shell, Text, run};
use crate::support::*;

/// Prints its key and its run, and waits for a line.
const WAITS: &str = "echo $CHECKREIN_KEY; echo $CHECKREIN_RUN; read line";

fn wrapping(server: &Server, flags: &[&str], script: &str) -> Command {
    let mut command = server.command(&["wrap", "--agent", "support"]);
    command.env("CHECKREIN_KEY", server.for_agent("support").key());
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

/// With its run, as the program's key reaches it.
fn started(server: &Server, flags: &[&str], script: &str) -> (Running, Run) {
    let program = Running::start(&mut wrapping(server, flags, script));
    let key = server.with_key(program.lines.next().trim());
    let run = Run::new(&key, json!({"run_id": program.lines.next().trim()}));
    (program, run)
}

fn server_with_agent() -> Server {
    let server = Server::new();
    server.agent(supervised(json!({})));
    server
}

#[test]
fn the_program_is_pointed_at_the_gateway_and_has_no_other_key_or_way_round() {
    let server = server_with_agent();
    let mut command =
        server.command(&["wrap", "--agent", "support", "--openai=local", "--", "env"]);
    let secret = "sk-of-a-provider";
    for name in
        "OPENAI_API_KEY ANTHROPIC_API_KEY CLAUDE_CODE_OAUTH_TOKEN GOOGLE_API_KEY GROQ_API_KEY \
        AWS_BEARER_TOKEN_BEDROCK AZURE_OPENAI_API_KEY ANTHROPIC_CUSTOM_HEADERS MY_COPY"
            .split(' ')
    {
        command.env(name, secret);
    }
    for name in ["CLAUDE_CODE_USE_BEDROCK", "GOOGLE_GENAI_USE_VERTEXAI", "CHECKREIN_ADMIN_KEY"] {
        command.env(name, "detour");
    }
    command.env("HEADER", format!("Bearer {}", server.key())).env("MISTRAL_API_KEY", "1");
    command.env("KEPT", "1").env("HTTP_PROXY", server.url()).env("NO_PROXY", "internal");
    let printed = run(&mut command).exits(0, "warning: the gateway answered no call");
    for gone in [secret, "detour", server.key(), "MISTRAL"] {
        assert!(!printed.contains(gone), "{gone} is in {printed}");
    }
    let given = HashMap::<_, _>::from_iter(printed.lines().filter_map(|line| line.split_once('=')));
    let (key, gateway) = (given["CHECKREIN_KEY"], format!("{}/gateway", server.url()));
    json!(given).has(json!({
        "OPENAI_BASE_URL": format!("{gateway}/local/v1"),
        "ANTHROPIC_BASE_URL": format!("{gateway}/anthropic"),
        "GOOGLE_GEMINI_BASE_URL": format!("{gateway}/gemini"),
        "OPENAI_API_KEY": key, "CODEX_API_KEY": key, "GEMINI_API_KEY": key,
        "ANTHROPIC_API_KEY": key,
        "KEPT": "1", "no_proxy": "internal,127.0.0.1",
    }));
    server.with_key(key).get("/agents").refused(401, "unauthorized");
}

#[test]
fn the_run_has_its_cap_and_its_cost_is_printed() {
    let server = server_with_agent();
    let (mut program, run) = started(&server, &["--max-usd", "2", "--subject", "mia"], WAITS);
    run.spend(1200, 0.25).ok();
    program.send("\n");
    let ended = program.wait();
    assert!(!ended.err.contains("warning"));
    ended.exits(0, "the run completed. It cost $0.25 for 1200 tokens in 1 step.");
    let wanted = json!({"goal": "sh", "subject": "mia", "budget": {"max_usd": 2}});
    run.by(&server).trace().has(wanted);
}

#[test]
fn however_the_program_ends_so_does_the_run_and_its_key() {
    let server = server_with_agent();
    let trapping = format!("trap 'exit 9' INT; {WAITS}");
    for (script, signal, code) in [
        (format!("{WAITS}; exit 3"), None, 3),
        (format!("{WAITS}; kill -9 $$"), None, 137),
        (WAITS.into(), Some(Signal::TERM), 143),
        (trapping, Some(Signal::INT), 9),
    ] {
        let (mut program, run) = started(&server, &[], &script);
        match signal {
            Some(signal) => program.signal(signal),
            None => program.send("\n"),
        }
        program.wait().exits(code, "the run failed");
        run.get("").refused(401, "unauthorized");
    }

    let (mut program, run) = started(&server, &["--max-usd", "1"], WAITS);
    run.spend(1, 1.5).ok();
    program.send("\n");
    program.wait().exits(0, "the run halted (budget_usd)");
    run.get("").refused(401, "unauthorized");

    let (mut program, run) = started(&server, &[], WAITS);
    let approval = run.escalates(REFUND, refund(1));
    program.send("\n");
    program.wait().exits(0, "the run failed (The program ended while a call awaited approval)");
    approval.by(&server).read().has(json!({"status": "expired"}));

    server.cli("wrap --agent support -- no-such-program").exits(127, "was not started");
    server.get("/agent-runs?status=running").ok().has(json!({"runs": []}));
    assert!(!server.cli("keys list").ok().contains("wrap"));
}

#[test]
fn a_call_that_awaits_approval_is_told_of_once() {
    let server = server_with_agent();
    let wrap = wrapping(&server, &[], WAITS);
    let mut merging = Command::new("sh");
    merging.args(["-c", r#"exec "$@" 2>&1"#, "sh"]).arg(wrap.get_program()).args(wrap.get_args());
    merging.envs(wrap.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let program = Running::start(&mut merging);
    let key = server.with_key(program.lines.next().trim());
    let run = Run::new(&key, json!({"run_id": program.lines.next().trim()}));
    for amount in [1, 2] {
        let id = run.escalates(REFUND, refund(amount)).read()["id"].string();
        assert!(program.lines.next().contains("`issue_refund` awaits approval"));
        assert!(program.lines.next().contains(&format!("checkrein approvals approve {id}")));
    }
    program.send("\n");
}

#[test]
fn nothing_runs_without_a_run() {
    let server = server_with_agent();
    server.cli("wrap --agent other -- true").exits(4, "`checkrein agents apply` makes one");
    server.edit(json!({"max_usd": 1}));
    let printed = |flags| run(&mut wrapping(&server, flags, "echo ran"));
    assert_eq!(printed(&["--max-usd", "2"]).exits(5, "max_usd"), "");
    assert_eq!(printed(&["--max-usd", "much"]).exits(1, "max_usd"), "");
    server.edit(json!({"kill_switch": true}));
    assert_eq!(printed(&[]).exits(1, "kill switch"), "");
}

#[test]
fn a_hook_inside_joins_the_run_if_that_is_its_agents() {
    let server = server_with_agent();
    server.agent(json!({"name": "other"}));
    let event = json!({"hook_event_name": "PostToolUse", "session_id": "s", "tool_name": "Read",
        "tool_use_id": "1", "tool_input": {}, "tool_response": "text"});
    let hook = |agent: &str| {
        let program = env!("CARGO_BIN_EXE_checkrein");
        let script = format!("echo '{event}' | {program} hook claude-code --agent {agent}");
        run(&mut wrapping(&server, &[], &script))
    };
    hook("support").exits(0, "in 1 step").shows("{}");
    hook("other").exits(2, "in 0 steps");
    server.get("/agent-runs").ok().has(json!({"pagination": {"total": 2}}));
}
