//! What the hook records, as rules read it. The events have the shapes of Claude Code 2.1.358.

use super::*;

const LOOK_UP: &str = "mcp__shop__get_order";

fn requiring(fact: Value, that: &str) -> Host {
    Host::new(refunding(json!({"facts": {"it": fact}, "policy": {"require": {"that": that}}})))
}

fn event(name: &str, fields: Value) -> Value {
    merged(json!({"hook_event_name": name, "session_id": "s-1"}), fields)
}

fn tool_event(name: &str, tool: &str, fields: Value) -> Value {
    let call = json!({"tool_name": tool, "tool_input": {"id": "o"}, "tool_use_id": "t-0"});
    event(name, merged(call, fields))
}

#[test]
fn a_result_is_a_fact_in_each_shape_that_the_host_gives_it() {
    let text = r#"{"total":5}"#;
    for (tool, response, that) in [
        (LOOK_UP, json!(text), "args.amount_usd <= it.total"),
        (LOOK_UP, json!([{"type": "text", "text": text}]), "args.amount_usd <= it.total"),
        ("Bash", json!({"stdout": "5", "stderr": ""}), "args.amount_usd <= int(it.stdout)"),
        (
            "Read",
            json!({"type": "text", "file": {"numLines": 5}}),
            "args.amount_usd <= it.file.numLines",
        ),
    ] {
        let host = requiring(json!({"from": ["get_order", "Bash", "Read"]}), that);
        host.answer(&tool_event("PostToolUseFailure", tool, json!({"error": "bad"})));
        assert_denied(&host.answer(&before(5)), "first");
        let result = json!({"tool_response": response, "tool_use_id": "t-9"});
        host.answer(&tool_event("PostToolUse", tool, result));
        host.answer(&before(5)).is(json!({}));
        assert_denied(&host.answer(&before(6)), "does not meet");
    }
}

#[test]
fn an_allowed_call_that_the_host_never_reports_is_recorded_once_it_is_over() {
    let batch = |id| event("PostToolBatch", json!({"tool_calls": [{"tool_use_id": id}]}));
    let (main, subagent) = (json!({}), json!({"agent_id": "a-7"}));
    let prompt = event("UserPromptSubmit", json!({"prompt": "No."}));
    for (caller, unrelated, ending) in [
        (&main, batch("t-8"), batch("t-0")),
        (&main, event("SubagentStop", subagent.clone()), event("Stop", json!({}))),
        (&main, event("Notification", json!({})), prompt.clone()),
        (&subagent, event("Stop", json!({})), event("SubagentStop", subagent.clone())),
        (&subagent, prompt, event("SessionEnd", json!({}))),
    ] {
        let host = requiring(json!({"from": "get_order", "all": true}), "size(it) == 0");
        host.answer(&tool_event("PreToolUse", LOOK_UP, caller.clone())).is(json!({}));
        host.answer(&unrelated).is(json!({}));
        assert_denied(&host.answer(&before(5)), "has no result yet");
        for _ in 0..2 {
            host.answer(&ending).is(json!({}));
        }
        let mut steps = host.trace()["steps"].list().to_vec();
        steps.retain(|step| step["tool_name"] == LOOK_UP);
        assert_eq!(steps.len(), 1, "{ending}");
        steps[0].has(json!({"input": {"id": "o"}}))["error"].mentions("no result");
        host.answer(&before(5)).is(json!({}));
    }
}

#[test]
fn a_call_that_ran_with_other_arguments_ends_the_allowed_one_too() {
    for (input, errors) in [("o", vec![false]), ("changed", vec![true, false])] {
        let host = requiring(json!({"from": "get_order", "optional": true}), "it.total == 5");
        host.answer(&tool_event("PreToolUse", LOOK_UP, json!({})));
        let ran = json!({"tool_input": {"id": input}, "tool_response": {"total": 5}});
        host.answer(&tool_event("PostToolUse", LOOK_UP, ran));
        host.answer(&event("Stop", json!({})));
        let failed = |step: &Value| !step["error"].is_null();
        assert_eq!(Vec::from_iter(host.trace()["steps"].list().iter().map(failed)), errors);
        host.answer(&before(5)).is(json!({}));
    }
}

#[test]
fn only_the_users_own_prompts_are_recorded_and_an_outage_loses_none() {
    let host = Host::new(json!({"policies": [
        {"tools": "mail", "policy": {"seen_in": {"field": "to", "user": true}}},
    ]}));
    let steady = crate::mcp::Detour::to(&host.server);
    let hook = |event: Value| {
        feed(&mut host.command(&["--url", &steady.url(), "--timeout=3"]), event.to_string())
            .answer()
    };
    for (to, mut prompt, is_trusted) in [
        ("a@example.com", json!({"prompt": "Mail TO."}), true),
        ("b@example.com", json!({"prompt": "<b> TO", "source": "user"}), true),
        ("c@example.com", json!({"prompt": "Mail TO.", "source": "schedule_wakeup"}), false),
        ("d@example.com", json!({"prompt": "<task-notification> TO"}), false),
        ("e@example.com", json!({"prompt": "Mail TO.", "agent_id": "a-7"}), false),
    ] {
        prompt["prompt"] = prompt["prompt"].string().replace("TO", to).into();
        steady.set_open(!to.starts_with('a'));
        hook(event("UserPromptSubmit", prompt)).is(json!({}));
        steady.set_open(true);
        assert_eq!(hook(using("mail", json!({"to": to}))) == json!({}), is_trusted, "{to}");
    }
    host.trace().has(json!({"session": "s-1"}))["steps"][0]
        .has(json!({"type": "user_message", "input": "Mail a@example.com."}));
}
