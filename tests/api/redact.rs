//! An agent's `redact`: rules judge the real values, and nothing keeps or sends them.

use crate::support::*;

const PIN: &str = "hT5kQz8JwYd2";
const OTHER_PIN: &str = "Rm4vXc7NbLp0";
const CARD: &str = "4111 1111 1111 1111";
const HIDDEN: &str = "[redacted]";

fn redacting(fields: Value) -> Value {
    merged(json!({"redact": {"fields": ["pin"], "kinds": ["card_number"]}}), fields)
}

fn tool(name: &str, fields: Value) -> Value {
    merged(json!({"name": name, "args_schema": {"type": "object"}}), fields)
}

fn unlock(fields: Value) -> Value {
    redacting(json!({"tools": [tool("unlock", fields)]}))
}

fn wiping() -> Server {
    Launch::default().wiping_at_once().start()
}

#[test]
fn redacted_values_are_judged_and_never_written_or_streamed() {
    let server = Server::new();
    let policy = json!({"allowed_values": {"field": "pin", "values": ["0000"]}});
    let shadow = json!([{"name": "unlock", "policy": {"allowed_values": null}}]);
    server.agent(merged(unlock(json!({"policy": policy})), json!({"shadow_tools": shadow})));
    let mut stream = Stream::open(&server, "");
    let run = server.start(json!({"goal": format!("Charge {CARD}")}));

    run.allows("unlock", json!({"pin": "0000"}))["validated_args"].is(json!({"pin": "0000"}));
    let call = json!({"tool_name": "unlock", "args": {"pin": PIN}, "context": {"said": CARD}});
    run.idempotent("block").post("/guard-tool", call).ok().has(json!({"decision": "block"}));
    let wrapped = json!({"content": [{"type": "text", "text": json!({"PIN": PIN}).to_string()}]});
    let large = json!({"pin": PIN, "more": "x".repeat(300_000)});
    run.log([
        json!({"type": "tool_call", "tool_name": "look", "input": {"pin": PIN, "id": 7}, "output": wrapped}),
        json!({"type": "llm_turn", "output": format!("```json\n{{\"pin\": \"{PIN}"), "error": CARD}),
        json!({"type": "user_message", "input": format!("It is {CARD}.")}),
        json!({"type": "tool_call", "tool_name": "look", "output": large}),
    ]);
    run.idempotent("end").post("/end", json!({"summary": CARD})).ok();

    let trace = run.trace();
    trace.has(json!({"goal": "Charge [card_number]", "summary": "[card_number]"}));
    let looked = trace["steps"].list().iter().find(|step| step["tool_name"] == "look").unwrap();
    looked["input"].is(json!({"pin": HIDDEN, "id": 7}));
    let streamed = stream.events(trace["steps"].list().len() + 2).to_string();
    server.crash();
    for text in [PIN, CARD] {
        // No wipe has run, so they were never there.
        assert!(!streamed.contains(text) && !server.has_on_disk(text), "{streamed:.3000}");
        server.forgets(text);
    }
}

#[test]
fn an_approval_keeps_its_real_arguments_until_it_closes_and_sends_none_out() {
    let (server, webhook, channel) = (wiping(), Receiver::accepting(), Receiver::accepting());
    let sending = json!({"approval_webhook_url": webhook.url(), "notify_resolved": true});
    server.agent(merged(unlock(json!({"requires_approval": true})), sending));
    let own = json!({"name": "ops", "type": "webhook", "url": channel.url(), "secret": "s3cret"});
    server.post("/channels", own).created();
    let mut stream = Stream::open(&server, "");
    let (run, args, edit) = (server.run(), json!({"pin": PIN}), json!({"pin": OTHER_PIN}));

    let ask = || run.idempotent("ask").decides("escalate", "unlock", &args);
    let approval = run.approval(&ask()["approval_id"]);
    let hooks = [&webhook, &channel].map(|own| own.wait_for(1)[0].body.clone());
    assert!(hooks.iter().all(|body| body.contains(HIDDEN)), "{hooks:?}");
    approval.by(&server.idempotent("edit")).post("/approve", json!({"args": edit})).ok();
    let streamed = stream.events(4).to_string();
    [&webhook, &channel].iter().for_each(|own| drop(own.wait_for(2)));
    server.crash();

    ask()["validated_args"].is(args.clone());
    approval.read().has(json!({"args": args, "validated_args": edit}));
    let claiming = approval.by(&server.idempotent("claim"));
    (0..2).for_each(|_| _ = claiming.claim().ok()["validated_args"].is(edit.clone()));
    run.called("unlock", edit);
    let hidden = json!({"pin": HIDDEN});
    approval.read().has(
        json!({"args": hidden, "validated_args": hidden, "edited": true, "outcome_unknown": false}),
    );
    claiming.claim().refused(409, "already_claimed");

    let sent = format!("{streamed} {:?} {:?}", webhook.received(), channel.received());
    for text in [PIN, OTHER_PIN] {
        assert!(!sent.contains(text), "{sent}");
        server.forgets(text);
    }
}

#[test]
fn an_approval_loses_them_when_it_is_denied_or_its_run_is_halted() {
    let server = wiping();
    let run = server.run_of(unlock(json!({"requires_approval": true})));
    let [denied, approved, _pending] =
        [1, 2, 3].map(|n| run.escalates("unlock", json!({"pin": PIN, "n": n})));
    denied.by(&server.idempotent("deny")).deny().ok();
    approved.approve().ok();
    assert!(server.has_on_disk(PIN));
    run.halt();
    assert_ne!(approved.claim().status, 200);
    server.forgets(PIN);
}

#[test]
fn exported_spans_have_the_redacted_values_even_with_content_on() {
    let collector = Receiver::accepting();
    let server = Launch::default()
        .variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.url())
        .variable("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .variable("OTEL_BSP_SCHEDULE_DELAY", "50")
        .variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
        .start();
    server.agent(unlock(json!({"requires_approval": true})));
    let (run, args) = (server.start(json!({"goal": CARD})), json!({"pin": PIN, "door": "north-7"}));
    run.escalates("unlock", &args).approve().ok();
    run.called("unlock", args);
    run.end("completed");
    let sent = eventually("the run's own span", || {
        let sent = String::from_iter(collector.received().into_iter().map(|own| own.body));
        sent.contains("[card_number]").then_some(sent)
    });
    assert!(sent.contains("north-7") && !sent.contains(PIN) && !sent.contains(CARD), "{sent}");
}

#[test]
fn a_claim_is_judged_by_the_real_context() {
    let server = Server::new();
    let policy = json!({"require": [{"that": "context.pin == args.door"}]});
    let run = server.run_of(unlock(json!({"requires_approval": true, "policy": policy})));
    let call = json!({"tool_name": "unlock", "args": {"door": "7"}, "context": {"pin": "7"}});
    let approval = run.approval(&run.post("/guard-tool", call).ok()["approval_id"]);
    approval.approve().ok();
    server.crash();
    approval.claim().ok();
}

#[test]
fn rules_about_earlier_calls_still_tell_redacted_values_apart() {
    let server = Server::new();
    let tools = [
        tool("look", json!({})),
        tool("unlock", json!({"policy": {"requires_prior": {"tool": "look", "same": ["pin"]}}})),
        tool("cite", json!({"policy": {"seen_in": {"field": "word"}}})),
    ];
    let bundle = "
default_action: allow
rules:
  - id: twice
    when: {target: try, history: [{target: try, arguments: {pin: {equals_arg: pin}}, at_least: 3}]}
    then: {decision: deny}
";
    server.agent(redacting(json!({"tools": tools, "bundle": bundle})));
    let run = server.start(json!({"goal": "Charge 4111111111111111"}));
    let step = json!({"type": "tool_call", "tool_name": "look", "input": {"pin": PIN}, "output": {"pin": {"spare": OTHER_PIN}}});
    run.step(step).ok();
    run.allows("try", json!({"pin": PIN}));
    run.called("try", json!({"pin": PIN}));
    server.crash();

    run.allows("unlock", json!({"pin": PIN}));
    for wrong in [OTHER_PIN, HIDDEN] {
        run.blocks("unlock", json!({"pin": wrong}));
    }
    for seen in [OTHER_PIN, "4111111111111111"] {
        run.allows("cite", json!({"word": {"pin": seen}}));
    }
    run.blocks("cite", json!({"word": HIDDEN}));
    run.allows("try", json!({"pin": PIN}));
    run.blocks("try", json!({"pin": PIN}));
    run.allows("try", json!({"pin": OTHER_PIN}));
    assert!(!server.has_on_disk(PIN) && !server.has_on_disk(OTHER_PIN));
}

fn reading(that: &str) -> Value {
    let policy = json!({"require": [{"that": that}]});
    let facts = json!({"door": {"from": ["look"], "match": {"result.id": "id"}}});
    json!([tool("look", json!({})), tool("unlock", json!({"facts": facts, "policy": policy}))])
}

#[test]
fn redacting_what_a_fact_reads_is_refused_whichever_comes_second() {
    let server = Server::new();
    server.agent(json!({"tools": reading("door.lock.pin != '0000'")}));
    for field in ["pin", "lock", "result.lock.pin", "id", "result"] {
        server
            .patch("/agents/support", json!({"redact": {"fields": [field]}}))
            .invalid("fact `door`");
    }
    server.edit(json!({"redact": {"fields": ["args.pin", "lock.owner"]}}));
    server
        .patch("/agents/support", json!({"tools": reading("door.lock.owner == 'a'")}))
        .invalid("lock.owner");
    let bundle = "rules: [{id: a, when: {history: [{target: pay, sum: pin, at_least: 9}]}, then: {decision: deny}}]";
    server.patch("/agents/support", json!({"bundle": bundle})).invalid("`history` clause");
}

#[test]
fn a_condition_on_a_value_that_has_been_redacted_never_allows() {
    let server = Server::new();
    let run = server.run_of(redacting(json!({})));
    let output = json!({"id": 1, "pin": "0000", "open": true});
    run.step(json!({"type": "tool_call", "tool_name": "look", "output": output})).ok();
    server.edit(json!({"redact": null, "tools": reading("door.pin != '0000'")}));
    run.blocks("unlock", json!({"id": 1}))["retry_guidance"].mentions("redacted");
    server.edit(json!({"tools": reading("door.open")}));
    run.allows("unlock", json!({"id": 1}));
}

#[test]
fn replay_names_the_calls_that_it_had_to_skip() {
    let server = Server::new();
    let run = server.run_of(unlock(json!({})));
    run.called("unlock", json!({"door": 1}));
    run.called("unlock", json!({"pin": PIN}));
    run.replay(json!([{"name": "unlock", "requires_approval": true}])).has(json!({
        "escalation_changes": 1,
        "not_judged": [{"reason": "redacted", "count": 1}],
        "redacted_calls": [{"run_id": run.id, "step_index": 1, "tool_name": "unlock"}],
    }));
}

#[test]
fn the_setting_is_checked_shown_and_cleared() {
    let server = Server::new();
    let shown = json!({"fields": ["pin"], "kinds": ["card_number"]});
    server.agent(redacting(json!({})))["redact"].is(shown);
    for (redact, culprit) in [
        (json!({"fields": ["a..b"]}), "redact.fields"),
        (json!({"fields": [7]}), "redact.fields"),
        (json!({"kinds": ["ssn"]}), "redact.kinds"),
        (json!({"paths": ["a"]}), "paths"),
        (json!(["a"]), "redact"),
    ] {
        server.patch("/agents/support", json!({"redact": redact})).invalid(culprit);
    }
    server.edit(json!({"redact": {}})).lacks("redact");
}
