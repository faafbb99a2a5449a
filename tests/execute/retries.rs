//! The loop: validate, retry with the errors, fall back.

use crate::provider::{Act, say};
use crate::support::*;
use crate::world::*;

#[test]
fn valid_output_is_returned_at_once() {
    let world = World::new();
    let answer = world.execute(json!({"user_id": "u1", "contract_id": "ignored"}), [valid()]).ok();
    let metadata = &answer["metadata"];
    answer.is(json!({
        "success": true, "status": "SUCCESS", "output": john(), "fallback_used": false,
        "metadata": {
            "execution_id": metadata["execution_id"], "latency_ms": metadata["latency_ms"],
            "schema_version": 1, "attempts": 1, "tokens_used": TOKENS, "cost_usd": COST,
            "provider": "openai", "model": "test", "original_provider": "openai",
            "original_model": "test", "cost_optimized": false,
        },
    }));
    world.stored(&answer).has(json!({
        "schema_name": "Contact", "schema_slug": "contact", "schema_version": 1, "user_id": "u1",
        "status": "SUCCESS", "attempts": 1, "input_prompt": request(json!({}))["prompt"],
        "output": john(), "validation_errors": null, "error_message": null,
        "latency_ms": metadata["latency_ms"],
    }));
}

#[test]
fn each_retry_is_cooler_and_is_told_exactly_what_was_wrong() {
    let world = World::new();
    world.schema(json!({"system_prompt": "You read business cards."}));
    let answer = world.execute(json!({}), [invalid(), say(r#"{"email":"a@b.co"}"#), valid()]).ok();
    answer["metadata"].has(json!({"attempts": 3, "tokens_used": 3 * TOKENS, "cost_usd": 0.036}));

    let (format, missing) =
        (r#"/email must match format "email""#, "/ must have required property 'name'");
    let asked = world.providers.asked();
    assert_eq!(Vec::from_iter(asked.iter().flat_map(|asked| asked.temperature)), [0.2, 0.1, 0.0]);
    for (asked, expected) in
        asked.iter().zip([[false; 3], [true, false, false], [false, true, true]])
    {
        json!(asked.system)
            .mentions("You read business cards.")
            .mentions(&contact_schema().to_string());
        assert_eq!([format, missing, "minimal"].map(|part| asked.system.contains(part)), expected);
        assert_eq!(asked.prompt, request(json!({}))["prompt"]);
    }
    world.stored(&answer).has(json!({
        "validation_errors": [missing],
        "retry_log": [
            {"attempt": 1, "outcome": "invalid", "validation_errors": [format], "cost_usd": COST},
            {"attempt": 2, "outcome": "invalid", "output": r#"{"email":"a@b.co"}"#},
            {"attempt": 3, "outcome": "valid", "temperature": 0, "tokens_used": TOKENS},
        ],
    }));
}

#[test]
fn invalid_output_is_never_a_success() {
    let world = World::new();
    let twice = r#"{"name":"J","email":"bad","email":"j@b.co"}"#;
    for text in ["", "I could not.", "null", "[]", twice, r#"{"name":"J","email":"j@b.co""#] {
        let answer = world.execute(json!({}), [say(text)]).expect(207);
        answer.has(json!({"success": false, "status": "FAILED", "output": null}));
        answer["metadata"].has(json!({"attempts": 3}));
        world.stored(&answer)["error_message"].mentions("does not fit the schema");
    }
}

#[test]
fn zero_false_and_nothing_count_as_outputs_and_as_fallbacks() {
    let world = World::new();
    for value in [json!(0), json!(false), json!("")] {
        world.schema(json!({"definition": {"const": value}, "safe_fallback": value}));
        world.execute(json!({}), [say(&value)]).ok().has(json!({"success": true, "output": value}));
        world.execute(json!({}), [say("7")]).expect(207).has(json!({
            "success": false, "status": "FALLBACK", "output": value, "fallback_used": false,
        }));
    }
}

#[test]
fn output_and_schema_keep_their_key_order_and_digits() {
    let world = World::new();
    let definition =
        r#"{"type":"object","properties":{"z":{"type":"integer"},"a":{"type":"number"}}}"#;
    world.post("/schemas", format!(r#"{{"name":"contact","definition":{definition}}}"#)).created();
    let output = r#"{"z":12345678901234567890123,"a":1.50}"#;
    let fenced = say(format!("Here you go:\n```json\n{output}\n```"));
    world.execute(json!({"provider": "local"}), [fenced]).holds(output);
    assert!(world.providers.asked()[0].body.contains(definition));
}

#[test]
fn fallback_providers_are_tried_in_order_and_their_valid_output_is_a_success() {
    let world = World::launched(|launch, _| launch.variable("GROQ_API_KEY", ""));
    world.schema(json!({"fallback_providers": ["groq", "anthropic", "gemini", "mistral"]}));
    let script = [invalid(), invalid(), Act::Error(401, &[]), invalid(), valid()];
    let answer = world.execute(json!({"options": {"maxRetries": 2}}), script).ok();
    answer.has(
        json!({"success": true, "status": "FALLBACK", "fallback_used": true, "output": john()}),
    );
    answer["metadata"].has(json!({
        "attempts": 5, "tokens_used": 4 * TOKENS, "provider": "gemini", "model": "spare-gemini",
        "original_provider": "openai", "original_model": "test",
    }));
    let log = &world.stored(&answer)["retry_log"];
    log.each("provider").is(json!(["openai", "openai", "anthropic", "gemini", "gemini"]));
    log.each("temperature").is(json!([0.2, 0.1, null, 0.2, 0.1]));
}

#[test]
fn options_set_the_temperature_and_can_only_lower_the_token_limit() {
    let world = World::new();
    world
        .execute(json!({"options": {"temperature": 1, "max_tokens": 50}}), [invalid()])
        .expect(207);
    let sent = |asked: &crate::provider::Asked| (asked.temperature.unwrap(), asked.max_tokens);
    assert_eq!(
        Vec::from_iter(world.providers.asked().iter().map(sent)),
        [(1.0, 50), (0.5, 50), (0.0, 50)]
    );
    world.execute(json!({"options": {"max_tokens": 99_999}}), [valid()]).ok();
    assert_eq!(world.providers.asked()[0].max_tokens, 4096);
}

#[test]
fn a_bad_request_is_refused_before_any_call() {
    let world = World::launched(|launch, _| launch.variable("GROQ_API_KEY", " "));
    let retries = |count: Value| json!({"options": {"max_retries": count}});
    for (fields, culprit) in [
        (json!({"prompt": " "}), "`prompt`"),
        (json!({"prompt": null}), "`prompt` is required"),
        (json!({"model": ""}), "`model`"),
        (json!({"provider": "cohere"}), "unknown provider `cohere`; use one of `anthropic`"),
        (json!({"provider": "groq"}), "set GROQ_API_KEY"),
        (json!({"options": 3}), "`options` must be a JSON object"),
        (json!({"options": {"temperature": 3}}), "`options.temperature`"),
        (retries(json!(0)), "`options.max_retries` must be a whole number from 1 to 10"),
        (retries(json!(11)), "from 1 to 10"),
        (retries(json!(-1)), "from 1 to 10"),
        (retries(json!(1.5)), "from 1 to 10"),
    ] {
        let refusal = world.post("/execute", request(fields)).refused(400, "validation_error");
        refusal.has(json!({"error": "Validation Error"}))["message"].mentions(culprit);
    }
    let unknown = world.post("/execute", request(json!({"schema_id": "nope"})));
    unknown.refused(404, "not_found").has(json!({"error": "Schema not found"}));
    world.post("/execute", request(json!({"run_id": "nope"}))).refused(404, "not_found");
    assert!(world.providers.asked().is_empty());
    world.executions("").is(json!([]));
}

#[test]
fn reasoning_is_never_the_answer_however_a_server_delivers_it() {
    let world = World::new();
    let draft = json!({"name": "Draft", "email": "draft@email.com"});
    let (musing, answer) = (format!("Perhaps ```json\n{draft}\n``` will do."), john().to_string());
    let part = |kind: &str, text: &str| json!({"type": kind, "text": text});
    let flagged = merged(part("text", &musing), json!({"thought": true}));
    let ask = |message: Value| {
        let body = json!({"choices": [{"message": message, "finish_reason": "stop"}]});
        let reply = Act::Raw(Answer::Body(200, &[], body.to_string()));
        world.execute(merged(once(), json!({"provider": "local"})), [reply])
    };
    for answer in [&answer, ""] {
        for message in [
            json!({"content": format!("{musing}</think>{answer}")}),
            json!({"content": format!("[THINK]{musing}[/THINK]{answer}")}),
            json!({"content": format!("analysis{musing}assistantfinal{answer}")}),
            json!({"content": answer, "reasoning_content": draft.to_string()}),
            json!({"content": format!("{musing}\n{answer}"), "reasoning": musing}),
            json!({"content": [part("reasoning", &musing), flagged, part("text", answer)]}),
        ] {
            match answer {
                "" => ask(message).expect(207)["output"].is(json!(null)),
                _ => ask(message).ok()["output"].is(john()),
            };
        }
    }
}

#[test]
fn gemini_3_and_later_are_left_at_their_own_temperature() {
    let world = World::new();
    for (provider, model, temperatures) in [
        ("gemini", "gemini-3.5-flash", [None, None]),
        ("gemini", "gemini-flash-latest", [None, None]),
        ("local", "google/gemini-3-pro-preview", [None, None]),
        ("gemini", "gemini-2.5-flash", [Some(0.2), Some(0.1)]),
    ] {
        world.execute(json!({"provider": provider, "model": model}), [invalid(), valid()]).ok();
        let sent = Vec::from_iter(world.providers.asked().iter().map(|asked| asked.temperature));
        assert_eq!(sent, temperatures, "{model}");
    }
}
