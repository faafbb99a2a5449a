//! Guarding a call: the order of the checks, names, arguments and what is stored.

use crate::support::*;

#[test]
fn an_allow_stores_nothing_and_a_stop_takes_a_step() {
    let server = Server::new();
    let policy = merged(refund_cap(500), json!({"safe_result": {"status": "held"}}));
    let tools = refunding(json!({"on_violation": "escalate", "policy": policy}));
    let run = server.run_of(merged(tools, json!({"max_steps": 10})));
    let left = |steps| json!({"budget_remaining": {"steps": steps}});

    run.allows(REFUND, refund(1)).has(left(10)).lacks("safe_result");
    run.trace().has(json!({"steps": []}));
    let blocked = run.blocks(REFUND, refund("1"));
    blocked.has(left(9)).has(json!({"step_index": 0, "safe_result": {"status": "held"}}));
    let escalated = run.decides("escalate", REFUND, refund(501));
    escalated.has(left(8)).has(json!({"step_index": 1, "safe_result": {"status": "held"}}));

    run.trace()["steps"].has(json!([
        {"type": "tool_call", "tool_name": REFUND, "input": refund("1"), "policy_decision": "block",
            "validation_errors": blocked["validation_errors"], "agent_version": 1},
        {"type": "approval_gate", "tool_name": REFUND, "input": refund(501),
            "policy_decision": "escalate", "policy_rule": "max_value",
            "policy_reason": escalated["policy_reason"], "approval_id": escalated["approval_id"]},
    ]));
}

#[test]
fn the_checks_run_in_order_kill_switch_schema_policy_rate_limit_approval() {
    let server = Server::new();
    let policy = merged(refund_cap(500), rate_limit(1));
    let run = server.run_of(refunding(json!({"requires_approval": true, "policy": policy})));

    assert_eq!(run.decides("escalate", REFUND, refund(1))["policy_rule"], "requires_approval");
    assert_eq!(run.blocks(REFUND, refund(1))["policy_rule"], "rate_limit");
    assert_eq!(run.blocks(REFUND, refund(501))["policy_rule"], "max_value");
    let malformed = json!({"amount_usd": 501});
    run.blocks(REFUND, &malformed).lacks("policy_rule").has(json!({"validation_errors": [{}]}));
    server.edit(json!({"kill_switch": true}));
    run.blocks(REFUND, &malformed).lacks("validation_errors").has(json!({"halt": true}));
}

#[test]
fn missing_args_are_empty_and_a_string_of_json_is_parsed() {
    let server = Server::new();
    let tools =
        json!([refund_tool(json!({})), {"name": "ping", "args_schema": {"type": "object"}}]);
    let run = server.run_of(json!({"tools": tools}));
    for call in [json!({"tool_name": "ping"}), json!({"tool_name": "ping", "args": null})] {
        run.post("/guard-tool", call).ok()["validated_args"].is(json!({}));
    }
    run.post("/guard-tool", json!({"tool_name": REFUND})).ok().has(json!({"decision": "block"}));
    run.allows(REFUND, json!(refund(5).to_string()))["validated_args"].is(refund(5));
    run.post("/guard-tool", json!({"args": {}})).invalid("tool_name");
}

#[test]
fn broken_args_are_a_block_with_guidance() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"args_schema": {}, "policy": refund_cap(500)})));
    for text in [r#"{"amount_usd": 9"#, r#"{"amount_usd": NaN}"#, r#"{"amount_usd":9} x"#, "[]"] {
        run.blocks(REFUND, json!(text));
    }
    for not_an_object in ["[]", r#"[{"amount_usd":9}]"#, "9", "true"] {
        run.blocks(REFUND, not_an_object);
    }
    assert_eq!(run.blocks(REFUND, json!(r#"{"amount_usd": 900}"#))["policy_rule"], "max_value");
}

#[test]
fn duplicate_keys_are_a_block_however_they_are_hidden() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({"args_schema": {}, "policy": refund_cap(500)})));
    for args in [
        r#"{"amount_usd":9000,"amount_usd":9}"#,
        r#"{"amount_usd":9,"amount_usd":9000}"#,
        r#"{"amount_usd":9,"amount\u005fusd":9000}"#,
        r#"{"amount_usd":9,"to":[{"id":1,"id":2}]}"#,
    ] {
        run.blocks(REFUND, args);
        run.blocks(REFUND, json!(args));
    }
    run.allows(REFUND, r#"{"amount_usd":9,"to":[{"id":1},{"id":2,"amount_usd":1}]}"#);
}

#[test]
fn nothing_is_coerced_or_filled_in() {
    let server = Server::new();
    let schema = json!({"properties": {"n": {"type": "integer"}, "unit": {"default": "kg"}}});
    let run = server.run_of(json!({"tools": [{"name": "weigh", "args_schema": schema}]}));
    run.blocks("weigh", json!({"n": "3"}));
    let args = r#"{"z":1.50,"n":3}"#;
    run.try_guard("weigh", args).holds(&format!(r#""validated_args":{args}"#));
}

#[test]
fn an_unregistered_tool_passes_unless_the_agent_says_otherwise() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    let unknown = json!({"tool_registered": false, "validated": false});
    run.allows("lookup_order", json!({"id": 1})).has(unknown.clone())["validated_args"]
        .is(json!({"id": 1}));
    for decision in ["block", "escalate"] {
        server.edit(json!({"unknown_tools": decision}));
        run.decides(decision, "lookup_order", "{}").has(unknown.clone());
        run.allows(REFUND, refund(1));
    }
}

#[test]
fn a_near_miss_of_a_name_is_always_blocked_with_the_right_one() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    for unknown_tools in [json!(null), json!("escalate")] {
        server.edit(json!({"unknown_tools": unknown_tools}));
        for name in
            ["issue-refund", "Issue_Refund", "issueRefund", "issue refund", "mcp__pay__IssueRefund"]
        {
            let verdict = run.blocks(name, refund(1));
            verdict.has(json!({"policy_rule": "tool_name"}))["retry_guidance"].mentions(REFUND);
        }
    }
}

#[test]
fn no_spelling_of_a_name_or_its_arguments_escapes_a_rule() {
    let server = Server::new();
    let now = json!({"name": "now", "args_schema": {"additionalProperties": false}});
    let run =
        server.run_of(json!({"tools": [refund_tool(json!({"policy": refund_cap(500)})), now]}));
    for mark in ['\u{2062}', '\u{202e}', '\u{2066}', '\u{fe0f}', '\u{34f}', '\u{e0041}'] {
        assert_eq!(
            run.blocks(&format!("{REFUND}{mark}"), refund(9999))["policy_rule"],
            "tool_name"
        );
    }
    let twice = |amount: u64| json!(json!(refund(amount).to_string()).to_string());
    assert_eq!(run.blocks("functions.issue_refund", twice(9999))["policy_rule"], "max_value");
    run.allows(REFUND, twice(5))["validated_args"].is(refund(5));
    run.allows("now", json!(""))["validated_args"].is(json!({}));
}

#[test]
fn an_mcp_name_is_guarded_as_its_tool_unless_registered_in_full() {
    let server = Server::new();
    let capped = refund_tool(json!({"policy": merged(refund_cap(500), rate_limit(1))}));
    let in_full = refund_tool(json!({"name": "mcp__sandbox__issue_refund"}));
    let run = server.run_of(json!({"tools": [capped, in_full]}));

    assert_eq!(run.blocks("mcp__billing__issue_refund", refund(501))["policy_rule"], "max_value");
    run.allows("mcp__billing__issue_refund", refund(1)).has(json!({"tool_registered": true}));
    assert_eq!(run.blocks(REFUND, refund(1))["policy_rule"], "rate_limit");
    run.allows("mcp__sandbox__issue_refund", refund(501));
}

#[test]
fn half_an_emoji_in_args_gets_a_decision() {
    let server = Server::new();
    let policy = json!({"blocked_values": {"field": "order_id", "values": ["o_0"]}});
    let run = server.run_of(refunding(json!({"policy": policy})));
    for args in [r#"{"order_id":"ok \ud83e","amount_usd":1}"#, r#"{"\ud83e":1}"#, r#""\ud83e""#] {
        for tool in [REFUND, "think"] {
            run.try_guard(tool, args).holds(r#""decision":"#);
        }
    }
    run.try_guard(REFUND, r#"{"order_id":"\ud83e","amount_usd":"1"}"#).holds(r#""block""#);
}

#[test]
fn long_values_are_shortened_in_guidance_between_characters() {
    let server = Server::new();
    let policy = json!({"allowed_values": {"field": "order_id", "values": ["o_1"]}});
    let run = server.run_of(refunding(json!({"policy": policy})));
    for shift in 0..4 {
        let long = "x".repeat(shift) + &"🦀".repeat(5000);
        for args in [json!({"order_id": long, "amount_usd": 1}), json!({&long: 1})] {
            let guidance = run.blocks(REFUND, args)["retry_guidance"].string();
            assert!(guidance.len() < 5000 && !guidance.contains('\u{fffd}'), "{guidance}");
        }
    }
}

#[test]
fn an_allowed_calls_context_is_stored_with_its_step() {
    let server = Server::new();
    let run = server.run_of(refunding(json!({})));
    for amount in [1, 2] {
        let call =
            json!({"tool_name": REFUND, "args": refund(amount), "context": {"turn": amount}});
        run.post("/guard-tool", call).ok();
    }
    for amount in [2, 3, 1] {
        run.called(REFUND, refund(amount));
    }
    run.trace()["steps"].each("context").is(json!([{"turn": 2}, null, {"turn": 1}]));
}

#[test]
fn endless_blocked_calls_end_at_max_steps() {
    let server = Server::new();
    let run = server.run_of(merged(refunding(json!({})), json!({"max_steps": 2})));
    run.blocks(REFUND, "{}").has(json!({"halt": false}));
    run.blocks(REFUND, "{}").has(json!({"halt": true, "halt_reason": "budget_steps"}));
    run.try_guard(REFUND, refund(1)).refused(409, "run_stopped");
}

#[test]
fn an_escalation_that_would_take_the_last_step_is_a_block_and_asks_no_one() {
    let (receiver, server) = (Receiver::accepting(), Server::new());
    let tools = refunding(json!({"requires_approval": true, "policy": rate_limit(1)}));
    let agent = json!({"max_steps": 1, "approval_webhook_url": receiver.url()});
    let run = server.run_of(merged(tools, agent));

    run.blocks(REFUND, refund(1)).has(json!({"halt": true, "halt_reason": "budget_steps"}));
    server.get("/agent-approvals").ok().has(json!({"approvals": []}));
    server.get("/webhook-deliveries").ok().has(json!({"deliveries": []}));
    server.start(json!({"max_steps": 2})).escalates(REFUND, refund(1));
}
