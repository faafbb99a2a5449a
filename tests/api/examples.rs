//! The examples that a new user starts from.

use std::process::Command;

use crate::support::*;

#[test]
fn the_loop_of_a_support_agent_gets_the_documented_answers() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let safe_result = json!({"status": "refund_pending_review"});
    let limits = json!({"rate_limit": {"max": 20, "period": "daily"}, "safe_result": safe_result});
    let policy = merged(refund_cap(500), limits);
    let agent = server.agent(json!({
        "max_steps": 40, "max_tokens": 200_000, "max_usd": 5, "kill_switch": false,
        "approval_webhook_url": receiver.url(), "webhook_secret": "whsec_1",
        "approval_timeout_seconds": 3600,
        "tools": [
            {"name": "search_kb", "args_schema": {"type": "object", "required": ["query"]}},
            refund_tool(json!({"requires_approval": true, "on_violation": "escalate", "policy": policy})),
        ],
    }));
    let run = server.start(json!({"goal": "Resolve a ticket", "external_id": "t-1", "max_usd": 2}));
    run.started.has(json!({
        "agent_id": agent["id"], "status": "running",
        "budget": {"max_steps": 40, "max_tokens": 200_000, "max_usd": 2},
    }));
    let with_steps_left = |steps: u64, answer| {
        let left = json!({"steps": steps, "tokens": 198_160, "usd": 1.979});
        merged(answer, json!({"halt": false, "halt_reason": null, "budget_remaining": left}))
    };

    run.spend(1840, 0.021).ok().is(with_steps_left(39, json!({"ok": true})));
    let allow = json!({"decision": "allow", "validated": true, "tool_registered": true,
        "validated_args": {"query": "refunds"}});
    run.guard("search_kb", json!({"query": "refunds"})).is(with_steps_left(39, allow));

    let error = json!({"path": "/amount_usd", "message": "must be number", "keyword": "type"});
    let block = json!({"validated": true, "tool_registered": true, "validation_errors": [error],
        "safe_result": safe_result, "step_index": 1});
    run.blocks(REFUND, refund("120")).has(with_steps_left(38, block))["retry_guidance"].mentions(
        "The arguments you produced for the tool \"issue_refund\" did not match its schema.",
    );

    let escalation = json!({"validated": true, "tool_registered": true, "step_index": 2,
        "policy_rule": "requires_approval", "safe_result": safe_result,
        "policy_reason": "tool requires human approval for every call"});
    run.decides("escalate", REFUND, refund(120)).has(with_steps_left(37, escalation));

    let approval = run.escalates(REFUND, refund(1200));
    approval.read().has(json!({
        "id": approval.id, "run_id": run.id, "agent_id": agent["id"], "step_index": 3,
        "tool_name": REFUND, "args": refund(1200), "status": "pending",
        "reason": "\"amount_usd\" (1200) exceeds the limit of 500",
        "decided_by": null, "decided_at": null,
    }));
    approval.post("/approve", json!({"decided_by": "ana@acme.example"})).ok();
    run.called(REFUND, refund(1200));

    let summary = run.post("/end", json!({"status": "completed", "summary": "Refunded"})).ok();
    summary.has(json!({"id": run.id, "status": "completed", "halt_reason": null, "steps": 5,
        "tokens": 1840, "usd": 0.021}));
    assert!(summary["started_at"].time() <= summary["ended_at"].time());
}

#[test]
#[ignore = "needs curl"]
fn the_api_pages_curl_lines_show_an_allow_a_block_and_a_budget_halt() {
    let page = read_file("docs/agent-runs-api.md");
    let mut blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let script = blocks.find(|block| block.contains("curl")).expect("a block of curl lines");
    assert!(!script.contains("://"), "the block must reach only $CHECKREIN_URL");

    let server = Server::new();
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", script])
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("CHECKREIN_URL", server.url())
        .env("CHECKREIN_KEY", server.key())
        .current_dir(server.path(""))
        .output()
        .expect("bash runs");
    assert!(output.status.success(), "{output:?}");
    let printed: String = String::from_utf8_lossy(&output.stdout).split_whitespace().collect();
    for wanted in [r#""decision":"allow""#, r#""decision":"block""#, r#""halt_reason":"budget_"#] {
        assert!(printed.contains(wanted), "no {wanted} in {printed}");
    }
    server.crash();
    server.get("/agent-runs").ok()["runs"][0]["halt_reason"].mentions("budget_");
}
