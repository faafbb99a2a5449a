//! `checkrein hook claude-code`, with the test as its host.

mod facts;

use std::process::Command;

use crate::shell::{Ended, Running, Shell, Text, run};
use crate::support::*;

struct Host {
    server: Server,
    key: String,
}

impl Host {
    fn new(agent: Value) -> Self {
        let server = Server::new();
        server.agent(agent);
        Self { key: server.as_role("agent").key().into(), server }
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.server.command(&["hook", "claude-code", "--agent", "support"]);
        command.args(flags).env("CHECKREIN_KEY", &self.key).env("HOME", self.server.path("home"));
        command
    }

    fn answer(&self, event: &Value) -> Value {
        feed(&mut self.command(&["--wait", "0"]), event.to_string()).answer()
    }

    /// Starts a hook that waits for a person, and gives it with its approval's path.
    fn held(&self, event: &Value) -> (Running, String) {
        let mut hook = Running::start(&mut self.command(&[]));
        hook.send(event.to_string());
        hook.close_input();
        (hook, crate::mcp::pending_approval(&self.server))
    }

    /// Newest first.
    fn runs(&self) -> Value {
        self.server.get("/agent-runs").ok()["runs"].take()
    }

    fn trace(&self) -> Value {
        self.server.get(&format!("/agent-runs/{}", self.runs()[0]["id"].string())).ok()
    }
}

fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Ended {
    let mut hook = Running::start(command);
    hook.send(input);
    hook.end()
}

trait Answered {
    fn answer(self) -> Value;
}

impl Answered for Ended {
    /// A denial must hold for a host that reads only the exit code and standard error.
    #[track_caller]
    fn answer(self) -> Value {
        let answer: Value = self.out.parse().unwrap_or_else(|_| panic!("{self:#?}"));
        match answer["hookSpecificOutput"]["permissionDecisionReason"].as_str() {
            Some(reason) => self.exits(2, reason.lines().next().unwrap()),
            None => self.ok(),
        };
        answer
    }
}

fn before(amount: u64) -> Value {
    json!({"hook_event_name": "PreToolUse", "session_id": "s-1", "cwd": "/", "tool_use_id": "t-1",
        "tool_name": "mcp__billing__issue_refund", "tool_input": refund(amount)})
}

fn after(amount: u64, id: &str) -> Value {
    let fields = json!({"hook_event_name": "PostToolUse", "tool_use_id": id,
        "tool_response": {"ok": true}, "duration_ms": 12});
    merged(before(amount), fields)
}

#[track_caller]
fn assert_denied(answer: &Value, reason: &str) {
    let output = &answer["hookSpecificOutput"];
    output.has(json!({"hookEventName": "PreToolUse", "permissionDecision": "deny"}));
    output["permissionDecisionReason"].mentions(reason);
}

#[test]
fn a_call_is_judged_before_it_runs_and_recorded_once_after() {
    let host = Host::new(refunding(json!({"policy": refund_cap(500)})));
    host.answer(&before(5)).is(json!({}));
    for _ in 0..2 {
        host.answer(&after(5, "t-1")).is(json!({}));
    }
    assert_denied(host.answer(&before(900)).lacks("continue"), "500");
    let failed = json!({"hook_event_name": "PostToolUseFailure", "error": "no such order"});
    host.answer(&merged(after(6, "t-2"), failed)).is(json!({}));
    host.answer(&json!({"hook_event_name": "Stop"})).is(json!({}));
    host.trace().has(json!({"external_id": "claude-code:s-1", "steps": [
        {"input": refund(5), "output": {"ok": true}, "latency_ms": 12},
        {"policy_decision": "block"},
        {"input": refund(6), "error": "no such order"},
    ]}));
}

fn using(tool: &str, input: Value) -> Value {
    let mut event = merged(before(0), json!({"tool_name": tool}));
    event["tool_input"] = input;
    event
}

/// A host whose agent is the manual's sample.
fn coder() -> Host {
    let page = read_file("docs/mcp-and-hooks.md");
    let sample = page.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let host = Host::new(json!({}));
    host.server.write("agent.yaml", sample.replace("name: coder", "name: support"));
    host.server.cli("agents apply agent.yaml").ok();
    host
}

#[test]
fn parallel_calls_do_not_pass_max_steps() {
    let host = Host::new(json!({"max_steps": 4}));
    let ask = |id: &str| host.answer(&merged(before(1), json!({"tool_use_id": id})));
    host.answer(&after(1, "first")).is(json!({}));
    let answers = together(8, |index| ask(&index.to_string()));
    let allowed = Vec::from_iter((0..8).filter(|index| answers[*index] == json!({})));
    assert_eq!(allowed.len(), 3, "{answers:?}");
    host.answer(&after(1, &allowed[0].to_string())).is(json!({}));
    assert_denied(ask("late").lacks("continue"), "calls in progress");
    host.trace().has(json!({"step_count": 2}));
}

#[test]
fn a_hook_that_is_killed_as_it_waits_leaves_its_step_to_another_call() {
    let host = Host::new(supervised(json!({})));
    host.server.edit(json!({"max_steps": 2}));
    let (hook, _) = host.held(&before(5));
    let other = merged(using("Read", json!({})), json!({"tool_use_id": "t-2"}));
    assert_denied(&host.answer(&other), "calls in progress");
    drop(hook);
    host.answer(&other).is(json!({}));
}

#[test]
fn another_key_does_not_start_a_halted_session_afresh() {
    let mut host = Host::new(json!({"max_steps": 1}));
    let new_key = |server: &Server, name: &str| {
        let key = json!({"name": name, "role": "agent", "agent": "support"});
        server.post("/keys", key).created()["key"].string()
    };
    host.key = new_key(&host.server, "old");
    host.answer(&after(1, "t-1")).has(json!({"continue": false}));
    host.key = new_key(&host.server, "new");
    assert_denied(&host.answer(&before(1)), "could not check");
    host.runs().each("status").is(json!(["halted"]));
}

#[test]
fn the_sample_policy_binds_every_shell_and_file_tool() {
    let host = coder();
    for shell in ["Bash", "Monitor", "PowerShell"] {
        let ask = |command| host.answer(&using(shell, json!({"command": command})));
        ask("ls -rf").is(json!({}));
        assert_denied(&ask("cd / && rm -rf *"), "blocked");
        assert_denied(&ask("git push origin"), "approval");
    }
    assert_denied(
        &host.answer(&using("PowerShell", json!({"command": "remove-item . -Rec"}))),
        "blocked",
    );
    for tool in ["Write", "Edit", "MultiEdit", "NotebookEdit"] {
        let field = if tool == "NotebookEdit" { "notebook_path" } else { "file_path" };
        let ask = |path| host.answer(&using(tool, json!({field: path})));
        ask("/app/.environment/main.env").is(json!({}));
        for path in [
            "/app/.claude/a",
            "/Users/me/.CLAUDE.json",
            "/a/.env",
            ".env.local",
            r"C:\Users\me\.claude\settings.json",
            r"C:.ssh\config",
            r"C:\a\.env::$DATA",
        ] {
            assert_denied(&ask(path), "blocked");
        }
    }
    host.answer(&using("mcp__notes__write", json!({"text": "a"}))).is(json!({}));
}

#[test]
fn rules_for_bash_alone_bind_the_other_shells_and_allow_them_nothing() {
    let policy = json!({"blocked_patterns": {"field": "command", "patterns": ["sudo"]}});
    let tools = json!([{"name": "Bash", "args_schema": {}, "policy": policy}]);
    let bundle = |default: &str, more: Value| {
        let when = json!({"target": "Bash", "arguments": {"command": {"regex": "sudo"}}});
        let sudo = json!({"id": "sudo", "when": when, "then": {"decision": "deny"}});
        json!({"bundle": json!({"default_action": default, "rules": [sudo, more]}).to_string()})
    };
    let allow =
        |tool| json!({"id": "more", "when": {"target": tool}, "then": {"decision": "allow"}});
    for (agent, allowed) in [
        (json!({"tools": tools}), [true, false]),
        (json!({"tools": tools, "unknown_tools": "block"}), [false, false]),
        (bundle("allow", allow("Bash")), [true, false]),
        (bundle("deny", allow("Bash")), [false, false]),
    ] {
        let host = Host::new(agent.clone());
        for shell in ["Monitor", "PowerShell"] {
            let passes =
                |command| host.answer(&using(shell, json!({"command": command}))) == json!({});
            assert_eq!(["ls", "sudo ls"].map(passes), allowed, "{shell} {agent}");
        }
    }
    let host = Host::new(bundle("deny", allow("Monitor")));
    host.answer(&using("Monitor", json!({"command": "ls"}))).is(json!({}));
}

#[test]
fn a_skills_shell_command_is_judged_and_counted_and_callers_are_shown() {
    let host = coder();
    let skill = json!({"hook_event_name": "PreSkillShellCommand", "command_name": "deploy"});
    let ask =
        |command| host.answer(&merged(using("Bash", json!({"command": command})), skill.clone()));
    ask("ls").is(json!({}));
    ask("sudo ls")["hookSpecificOutput"]
        .has(json!({"hookEventName": "PreSkillShellCommand", "permissionDecision": "deny"}));
    let subagent = json!({"agent_id": "a-7", "agent_type": "Explore"});
    host.answer(&merged(using("Bash", json!({"command": "sudo ls"})), subagent.clone()));
    host.answer(&merged(after(1, "t-2"), subagent.clone()));
    host.trace().has(json!({"steps": [
        {"input": {"command": "ls"}, "policy_decision": null, "context": {"command_name": "deploy"}},
        {"policy_decision": "block", "context": {"command_name": "deploy"}},
        {"policy_decision": "block", "context": subagent},
        {"output": {"ok": true}, "context": subagent},
    ]}));
}

#[test]
fn a_retry_that_rewords_only_a_label_takes_the_approval_up_once() {
    for (tool, label, is_label) in [
        ("Bash", "description", true),
        ("Workflow", "title", true),
        ("Bash", "timeout", false),
        ("TaskCreate", "description", false),
        ("mcp__shell__Bash", "description", false),
    ] {
        let host = Host::new(json!({"unknown_tools": "escalate"}));
        let call = |command, words| using(tool, json!({"command": command, label: words}));
        assert_denied(&host.answer(&call("git push origin docs", "Push")), "waits for a person");
        let approval = crate::mcp::pending_approval(&host.server);
        host.server.post(&format!("{approval}/approve"), "").ok();
        assert_denied(&host.answer(&call("git push origin main", "Push")), "waits for a person");
        let retry = call("git push origin docs", "Push again");
        assert_eq!(host.answer(&retry) == json!({}), is_label, "{tool} {label}");
        if is_label {
            host.answer(&merged(retry.clone(), json!({"hook_event_name": "PostToolUse"})));
            assert!(approval.ends_with(&host.trace()["steps"][2]["approval_id"].string()));
            assert_denied(&host.answer(&retry), "waits for a person");
        }
    }
}

#[test]
fn hooks_that_race_share_one_run_for_each_session() {
    let host = Host::new(json!({}));
    together(8, |index| {
        let session = json!({"session_id": format!("s-{}", index % 2)});
        host.answer(&merged(after(1, &index.to_string()), session)).is(json!({}));
    });
    host.runs().each("step_count").is(json!([4, 4]));
}

#[test]
fn a_session_keeps_its_first_run_with_no_idempotency_key_and_no_true_memory() {
    let host = Host::new(json!({}));
    // As after a day: the run is there, and the key that started it is not.
    let first = host.server.start(json!({"external_id": "claude-code:s-1"}));
    host.answer(&before(1)).is(json!({}));
    first.halt();
    host.server.start(json!({"external_id": "claude-code:s-1"}));
    let sessions = host.server.path("home/.local/state/checkrein/runs");
    let memory = sessions.read_dir().unwrap().next().unwrap().unwrap().path().join("run");
    for forged in [&host.server.run().id, "..", "nonsense"] {
        std::fs::write(&memory, forged).unwrap();
        assert_denied(host.answer(&before(1)).has(json!({"continue": false})), "manual");
    }
    assert_denied(
        &feed(host.command(&[]).env_remove("HOME"), before(1).to_string()).answer(),
        "manual",
    );
}

#[test]
fn a_spent_budget_and_the_kill_switch_stop_the_session() {
    let host = Host::new(json!({"max_steps": 1}));
    host.answer(&after(1, "t-1")).has(json!({"continue": false}))["stopReason"]
        .mentions("budget_steps");
    assert_denied(host.answer(&before(1)).has(json!({"continue": false})), "budget_steps");

    let of = |session: &str| merged(before(1), json!({"session_id": session}));
    host.answer(&of("running")).is(json!({}));
    host.server.edit(json!({"kill_switch": true}));
    for session in ["running", "new"] {
        assert_denied(host.answer(&of(session)).has(json!({"continue": false})), "kill_switch");
    }
}

#[test]
fn a_held_call_goes_ahead_once_approved_and_not_if_denied() {
    let host = Host::new(supervised(json!({})));
    let (mut hook, approval) = host.held(&before(5));
    host.server.post(&format!("{approval}/approve"), "").ok();
    hook.wait().answer().is(json!({}));
    host.answer(&after(5, "t-1"));
    assert!(approval.ends_with(&host.trace()["steps"][1]["approval_id"].string()));

    let (mut hook, approval) = host.held(&before(5));
    host.server.post(&format!("{approval}/deny"), json!({"note": "once is enough"})).ok();
    assert_denied(&hook.wait().answer(), "once is enough");
}

#[test]
fn when_no_one_answers_the_call_is_denied_and_its_repeat_takes_the_approval_up() {
    let host = Host::new(supervised(json!({})));
    let late = feed(&mut host.command(&["--wait", "1"]), before(5).to_string());
    assert_denied(&late.answer(), "/ui/approvals/");
    assert_denied(&host.answer(&before(5)), "waits for a person");
    host.server.post(&format!("{}/approve", crate::mcp::pending_approval(&host.server)), "").ok();
    assert_denied(&host.answer(&before(6)), "waits for a person");
    let allowed = together(4, |_| host.answer(&before(5)) == json!({}));
    assert_eq!(allowed.iter().filter(|allowed| **allowed).count(), 1);
}

#[test]
fn an_edited_approval_lets_only_the_edited_call_through() {
    let host = Host::new(supervised(json!({})));
    let (mut hook, approval) = host.held(&before(900));
    host.server.post(&format!("{approval}/approve"), json!({"args": refund(90)})).ok();
    for answer in [hook.wait().answer(), host.answer(&before(900))] {
        assert_denied(&answer, &refund(90).to_string());
    }
    host.answer(&before(90)).is(json!({}));
    assert_denied(&host.answer(&before(90)), "waits for a person");
}

#[test]
fn only_an_explicit_agent_key_will_do() {
    let host = Host::new(json!({}));
    host.answer(&before(1)).is(json!({}));
    let with = |key: &str| feed(&mut host.command(&["--key", key]), before(1).to_string());
    assert_denied(&with(host.server.key()).answer(), "this is an admin key");
    assert_denied(&with(host.server.as_role("approver").key()).answer(), "role `approver`");
    assert_denied(&with("rel_unknown").answer(), "unknown");

    host.server.write("data/admin.key", host.server.key());
    let mut keyless = host.command(&[]);
    keyless.env_remove("CHECKREIN_KEY").env("CHECKREIN_ADMIN_KEY", host.server.key());
    feed(&mut keyless, before(1).to_string()).exits(2, "a key of role `agent` is needed");
}

#[test]
fn a_server_that_is_down_hangs_or_errs_lets_nothing_run() {
    let host = Host::new(json!({}));
    let through = |server: &Receiver| {
        let flags = ["--url", &server.url(), "--timeout", "1"];
        feed(&mut host.command(&flags), before(1).to_string()).answer()
    };
    let broken = crate::mcp::broken_answers().map(crate::mcp::checkrein_whose_guard_gives);
    together(broken.len(), |index| assert_denied(&through(&broken[index]), "could not check"));
    assert_denied(&through(&Receiver::scripted([Answer::HangUp])), "no answer");
}

#[test]
fn a_failover_blocks_no_call_and_doubles_no_step_or_approval() {
    let host = Host::new(supervised(json!({})));
    let front = crate::failover::Flaky::before(&host.server);
    let hook = || host.command(&["--url", &front.url()]);
    let mut held = Running::start(&mut hook());
    held.send(before(1).to_string());
    held.close_input();
    host.server.post(&format!("{}/approve", crate::mcp::pending_approval(&host.server)), "").ok();
    held.wait().answer().is(json!({}));
    feed(&mut hook(), after(1, "t-1").to_string()).answer().is(json!({}));
    host.runs().each("step_count").is(json!([2]));
    host.server.get("/agent-approvals").ok().has(json!({"pagination": {"total": 1}}));
}

#[test]
fn bad_input_or_none_blocks() {
    let host = Host::new(json!({}));
    let without = |field: &str| merged(before(1), json!({field: null})).to_string();
    let twice = |field: &str| before(1).to_string().replacen('{', &format!("{{{field},"), 1);
    for (input, cause) in [
        (String::new(), "not JSON"),
        ("[]".into(), "`hook_event_name`"),
        (merged(before(1), json!({"hook_event_name": "preToolUse"})).to_string(), "`preToolUse`"),
        (without("session_id"), "`session_id`"),
        (without("tool_input"), "`tool_input`"),
        (twice(r#""tool_name":"Read""#), "`tool_name`"),
        (twice(r#""hook_event_name":"Stop""#), "`hook_event_name`"),
    ] {
        assert_eq!(feed(&mut host.command(&[]), input).exits(2, cause), "");
    }
    feed(&mut host.command(&[]), b"\xff").exits(2, "UTF-8");
    feed(&mut host.command(&["--wiat"]), "").exits(2, "--wait");
    let mut endless = Running::start(&mut host.command(&["--wait", "0", "--timeout", "1"]));
    endless.wait().exits(2, "no decision within 1 seconds");
}

#[test]
fn a_step_that_missed_the_server_is_recorded_before_the_next_call_is_judged() {
    let host = Host::new(json!({"max_steps": 1}));
    let steady = crate::mcp::Detour::to(&host.server);
    let flags = ["--url", &steady.url(), "--timeout=3"];
    let hook = |event: Value| feed(&mut host.command(&flags), event.to_string());
    hook(before(1)).answer().is(json!({}));
    steady.set_open(false);
    hook(after(1, "t-1")).exits(2, "will be recorded later");
    steady.set_open(true);
    assert_denied(&hook(before(2)).answer(), "budget_steps");
    host.trace().has(json!({"steps": [{"input": refund(1)}]}));
}

#[test]
fn the_last_step_of_a_session_that_ended_in_an_outage_is_recorded_by_the_next() {
    let host = Host::new(json!({}));
    let steady = crate::mcp::Detour::to(&host.server);
    let flags = ["--url", &steady.url(), "--timeout=3"];
    let hook = |event: Value| feed(&mut host.command(&flags), event.to_string());
    let of = |session: &str| merged(before(1), json!({"session_id": session}));
    hook(before(1)).answer().is(json!({}));
    steady.set_open(false);
    hook(after(1, "t-1")).exits(2, "will be recorded later");
    steady.set_open(true);

    host.answer(&of("at another address")).is(json!({}));
    host.runs().each("step_count").is(json!([0, 0]));
    hook(of("next")).answer().is(json!({}));
    host.runs().each("step_count").is(json!([0, 0, 1]));
}

#[test]
fn a_result_is_recorded_whole_and_one_too_large_for_the_server_still_counts() {
    let server = Launch::default().set("MAX_BODY_BYTES", "1500000").start();
    server.agent(json!({}));
    let host = Host { key: server.as_role("agent").key().into(), server };
    for size in [1_200_000, 2_000_000] {
        let result = json!({"tool_response": "x".repeat(size)});
        host.answer(&merged(after(1, &size.to_string()), result)).is(json!({}));
    }
    let steps = host.trace()["steps"].take();
    assert_eq!(steps[0]["output"].string().len(), 1_200_000);
    steps[1]["output"].has(json!({"truncated": true, "bytes": 2_000_002}));
    steps[1]["input"].is(refund(1));
    let prompt = json!({"hook_event_name": "UserPromptSubmit", "session_id": "s-1",
        "prompt": "x".repeat(2_000_000)});
    host.answer(&prompt).is(json!({}));
    host.trace()["steps"][2].has(json!({"type": "user_message", "input": null}));
}

#[test]
fn the_printed_settings_work_hold_no_key_and_outwait_the_hook() {
    let host = Host::new(refunding(json!({"policy": refund_cap(500)})));
    host.server.write("it's a key", &host.key);
    let flags = ["--print-settings", "--key-file", "it's a key", "--wait", "100"];
    let printed = run(&mut host.command(&flags)).ok();
    assert!(!printed.shows("PostToolUseFailure").shows("PreSkillShellCommand").contains(&host.key));
    let hook = printed.parse::<Value>().unwrap()["hooks"]["PreToolUse"][0]["hooks"][0].take();
    hook.has(json!({"type": "command", "timeout": 125, "onFailure": "block"}));
    let by_shell = |line: &str| {
        feed(Command::new("/bin/sh").args(["-c", line]).env_clear(), before(900).to_string())
    };
    assert_denied(&by_shell(&hook["command"].string()).answer(), "500");
    by_shell(&format!("/moved{}", hook["command"].string())).exits(2, "");
    let stop = printed.parse::<Value>().unwrap()["hooks"]["Stop"][0]["hooks"][0].take();
    by_shell(&format!("/moved{}", stop.lacks("onFailure")["command"].string())).exits(1, "");
}
