//! Exporting runs over OTLP. `tests/otlp/run` does the same with a real collector.

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CALLER: &str = "00f067aa0ba902b7";

fn exporting(collector: &Receiver) -> Launch {
    Launch::default()
        .variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &collector.url())
        .variable("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .variable("OTEL_BSP_SCHEDULE_DELAY", "20")
}

fn under(server: &Client, flags: &str) -> Client {
    server.with_header("traceparent", &format!("00-{TRACE}-{CALLER}-{flags}"))
}

/// Each has its attributes as an object.
fn spans(collector: &Receiver) -> Vec<Value> {
    let mut all = Vec::new();
    for hook in collector.received() {
        for span in hook.json()["resourceSpans"][0]["scopeSpans"][0]["spans"].list() {
            let pair = |own: &Value| {
                let value = own["value"].as_object().unwrap().values().next().unwrap().clone();
                (own["key"].as_str().unwrap().to_owned(), value)
            };
            let attributes = serde_json::Map::from_iter(span["attributes"].list().iter().map(pair));
            all.push(merged(span.clone(), json!({"attributes": attributes})));
        }
    }
    all
}

#[track_caller]
fn span(collector: &Receiver, name: &str) -> Value {
    eventually(name, || spans(collector).into_iter().find(|span| span["name"] == name))
}

fn play(server: &Client) {
    server.agent(merged(refunding(json!({"policy": refund_cap(100)})), json!({"name": "support"})));
    let run = under(server, "01")
        .start(json!({"agent": "support", "goal": "private goal", "subject": "private name"}));
    let usage = json!({"prompt_tokens": 900, "completion_tokens": 100});
    let turn = json!({
        "type": "llm_turn", "model": "gpt-4o", "usage": usage, "latency_ms": 1,
        "provider": "https://private:key@api.openai.com/v1", "output": "private answer",
    });
    run.step(turn).ok();
    run.blocks(REFUND, refund(900_777));
    run.step(json!({"type": "tool_call", "tool_name": "find", "input": {"q": "private"}, "error": "private"})).ok();
    server.agent(json!({"name": "helper"}));
    server.start(json!({"agent": "helper", "parent_run_id": run.trace()["id"]})).end("completed");
    run.halt();
}

#[test]
fn a_run_goes_out_under_its_callers_span_without_its_content() {
    let collector = Receiver::accepting();
    let server = exporting(&collector).start();
    play(&server);
    let run = span(&collector, "invoke_agent support");
    run.has(json!({"traceId": TRACE, "parentSpanId": CALLER, "status": {"code": 2}}));
    let within = |name: &str, attributes: Value| {
        span(&collector, name).has(
            json!({"traceId": TRACE, "parentSpanId": run["spanId"], "attributes": attributes}),
        );
    };
    within(
        "chat gpt-4o",
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai",
            "gen_ai.usage.input_tokens": "900", "gen_ai.usage.output_tokens": "100",
        }),
    );
    within(&format!("guard {REFUND}"), json!({"checkrein.decision": "block"}));
    within("execute_tool find", json!({"gen_ai.tool.name": "find", "error.type": "_OTHER"}));
    within("invoke_agent helper", json!({"checkrein.run.status": "completed"}));
    for hook in collector.received() {
        assert!(!hook.body.contains("private") && !hook.body.contains("900777 "), "{}", hook.body);
        assert!(hook.body.contains(r#""checkrein""#));
    }
}

#[test]
fn content_goes_out_when_it_is_asked_for() {
    let collector = Receiver::accepting();
    let launch = exporting(&collector)
        .variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True");
    let server = launch.start();
    play(&server);
    span(&collector, "invoke_agent support")["attributes"].has(json!({"user.id": "private name"}));
    let arguments = json!({"gen_ai.tool.call.arguments": r#"{"q":"private"}"#});
    span(&collector, "execute_tool find")["attributes"].has(arguments);
    let said = span(&collector, "chat gpt-4o")["attributes"]["gen_ai.output.messages"].clone();
    let said: Value = serde_json::from_str(said.as_str().unwrap()).unwrap();
    said.has(
        json!([{"role": "assistant", "parts": [{"type": "text", "content": "private answer"}]}]),
    );
}

#[test]
fn a_run_keeps_its_trace_over_a_restart_and_its_callers_sampling() {
    let collector = Receiver::accepting();
    let server = exporting(&collector).start();
    let names = ["unsampled", "garbled", "sampled"];
    let callers =
        [under(&server, "00"), server.with_header("traceparent", "00-0-0"), under(&server, "01")];
    let runs = Vec::from_iter(names.into_iter().zip(callers).map(|(name, caller)| {
        server.agent(json!({"name": name}));
        caller.start(json!({"agent": name}))
    }));
    server.crash();
    runs.iter().for_each(|run| _ = run.end("completed"));
    assert!(server.terminate().success());
    let [garbled, sampled] = spans(&collector).try_into().expect("two spans");
    sampled.has(json!({"name": "invoke_agent sampled", "traceId": TRACE}));
    assert!(garbled["traceId"] != TRACE && garbled["name"] == "invoke_agent garbled");
}

#[test]
fn a_collector_that_hangs_holds_up_no_call_and_no_shutdown() {
    let collector = Receiver::scripted([Answer::Hang]);
    let server = exporting(&collector).variable("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").start();
    let run = server.run_of(json!({"max_steps": 10_000}));
    run.spend(1, 0.0).ok();
    collector.wait_for(1);
    run.log((0..5000).map(|_| json!({"type": "llm_turn"})));
    assert!(server.terminate().success());
}
