//! Single answers: split, cut short, damaged, and in the odd shapes that servers give them.

use super::client::{events, receive};
use super::provider::{Turn, frame};
use super::*;

fn paying() -> Turn {
    Turn::new(
        1,
        "Paying é🤖 \"now\"",
        &[("pay", json!({"to": "§§§§§§§§§§§§"})), ("log", json!({}))],
    )
}

#[test]
fn a_stream_split_at_every_byte_gives_the_same_result() {
    for way in WAYS {
        let answer = paying().written(way);
        let result = |size: usize| {
            let (mut exchange, mut out) = (way.begun(), Vec::new());
            answer.chunks(size).for_each(|chunk| exchange.feed(chunk, &mut out).unwrap());
            let calls = format!("{:?}", exchange.end(&mut out).unwrap());
            let delivered =
                format!("{:?}", exchange.finish(&[refuse(), Decision::Allow], &mut out));
            (out, calls, delivered, exchange.bill())
        };
        for size in [1, 2, 3, 7, 64] {
            assert_eq!(result(size), result(answer.len()), "{way:?}");
        }
    }
}

#[test]
fn an_answer_that_is_allowed_reaches_the_client_as_it_was() {
    for way in WAYS {
        let (mut exchange, mut out, answer) = (way.begun(), Vec::new(), paying().written(way));
        play(&mut exchange, &answer, &mut out).unwrap();
        assert_eq!(contains(&out, "Paying"), way.1 != Framing::Whole, "text does not wait");
        assert!(exchange.finish(&[Decision::Allow, Decision::Allow], &mut out).kept.is_empty());
        assert!(way.1 != Framing::Whole || out == answer);
        let (seen, expected) =
            (receive(way, &out), receive(way.whole(), &paying().written(way.whole())));
        assert_eq!((seen.id, seen.text, seen.calls), (expected.id, expected.text, expected.calls));
    }
}

#[test]
fn an_answer_that_stops_early_gives_an_error_and_no_call() {
    for way in WAYS {
        let answer = paying().written(way);
        let reasons = ["\"tool_calls\",", "response.completed", "message_stop", "STOP"];
        let find = |reason: &str| memchr::memmem::rfind(&answer, reason.as_bytes());
        let end = reasons.into_iter().find_map(find).unwrap_or(answer.len());
        for length in (0..end).step_by(23) {
            let (mut exchange, mut out) = (way.begun(), Vec::new());
            let failure = play(&mut exchange, &answer[..length], &mut out).unwrap_err();
            exchange.fail(&failure, &mut out);
            assert!(!contains(&out, "§") && !contains(&out, "pay"), "{way:?}");
            assert!(
                events(way, &out).iter().any(|event| event["error"]["message"] == failure.message)
            );
        }
    }
}

#[test]
fn a_damaged_answer_never_lets_an_unjudged_call_through() {
    let (mut random, mut cuts) = (fastrand::Rng::with_seed(7), 0);
    for way in WAYS {
        let answer = Turn::new(1, "Hi", &[("pay", json!({"to": "§§§"}))]).written(way);
        for _ in 0..150 {
            let mut damaged = answer.clone();
            let at = random.usize(..damaged.len());
            match random.bool() {
                true => damaged[at] = *random.choice(b"{}[]\",:\\\n\xFF").unwrap(),
                false => _ = damaged.remove(at),
            }
            let (mut exchange, mut out) = (way.begun(), Vec::new());
            match play(&mut exchange, &damaged, &mut out) {
                Ok(calls) => _ = exchange.finish(&vec![refuse(); calls.len()], &mut out),
                Err(failure) => {
                    cuts += 1;
                    assert_eq!(exchange.feed(&answer, &mut out), Err(failure), "it stays cut");
                }
            }
            // A call under a damaged name is an unknown member, which no client runs.
            let places = [
                "/choices/0/delta/tool_calls",
                "/choices/0/message/tool_calls",
                "/item",
                "/output",
                "/response/output",
                "/content_block",
                "/delta",
                "/content",
                "/candidates/0/content/parts",
            ];
            let has_call = |found: &Value| found.to_string().contains('§');
            let runs =
                |event: &Value| places.iter().filter_map(|at| event.pointer(at)).any(has_call);
            let out = if way.1 == Framing::Array && !out.ends_with(b"]") {
                [&out, &b"]"[..]].concat()
            } else {
                out
            };
            assert!(
                out.len() < 2 || !events(way, &out).iter().any(runs),
                "{}",
                damaged.escape_ascii()
            );
        }
    }
    assert!(cuts > 300, "{cuts}");
}

fn chat_chunk(index: usize, delta: Value, reason: Option<&str>) -> Value {
    json!({"id": "a", "choices": [{"index": index, "delta": delta, "finish_reason": reason}]})
}

#[test]
fn what_cannot_be_judged_cuts_the_stream() {
    let call = json!([{"id": "c", "function": {"name": "§", "arguments": "{}"}}]);
    let block =
        |kind| json!({"type": "content_block_start", "index": 0, "content_block": {"type": kind}});
    let delta = json!({"type": "input_json_delta", "partial_json": "§"});
    let item = |name: &str, item| json!({"type": format!("response.output_item.{name}"), "output_index": 0, "item": item});
    let part = |part| json!({"candidates": [{"content": {"parts": [part]}}]});
    for (way, events) in [
        (CHAT, vec![json!(["§"])]),
        (CHAT, vec![chat_chunk(0, json!({"tool_calls": [{"type": "new", "new": "§"}]}), None)]),
        (CHAT, vec![chat_chunk(0, json!({"tool_calls": "§"}), None)]),
        (CHAT, vec![chat_chunk(0, json!({"toolCalls": call}), None)]),
        (CHAT, vec![chat_chunk(0, json!({"content": [{"type": "tool_use", "name": "§"}]}), None)]),
        (CHAT, vec![chat_chunk(1 << 40, json!({"content": "§"}), None)]),
        (CHAT, vec![json!({"choices": [{"delta": {}, "message": {"tool_calls": call}}]})]),
        (ANTHROPIC, vec![block("new_use")]),
        (
            ANTHROPIC,
            vec![block("text"), json!({"type": "content_block_delta", "index": 0, "delta": delta})],
        ),
        (RESPONSES, vec![item("added", json!({"type": "new_call", "input": "§"}))]),
        (RESPONSES, vec![item("added", json!({"type": "video_read_call", "execution": "client"}))]),
        (
            RESPONSES,
            vec![
                item("added", json!({"type": "message"})),
                item("done", json!({"type": "function_call", "name": "§"})),
            ],
        ),
        (
            RESPONSES,
            vec![
                json!({"type": "response.completed", "response": {"output": [{"type": "new", "a": "§"}]}}),
            ],
        ),
        (GEMINI, vec![part(json!({"newCall": "§"}))]),
        (
            GEMINI,
            vec![part(json!({"functionCall": {"name": "a"}, "function_call": {"name": "§"}}))],
        ),
        (GEMINI, vec![part(json!({"functionCall": {"name": "§", "willContinue": true}}))]),
    ] {
        let (mut exchange, mut out) = (way.begun(), Vec::new());
        let failure = exchange.feed(&frame(way, &events), &mut out).unwrap_err();
        exchange.fail(&failure, &mut out);
        assert!(failure.code == "unreadable_answer" && !contains(&out, "§"), "{events:?}");
    }
    let twice = br#"data: {"choices":[{"delta":{"content":"a"},"delta":{"tool_calls":[]}}]}"#;
    assert!(CHAT.begun().feed(&[twice, &b"\n\n"[..]].concat(), &mut Vec::new()).is_err());
}

#[test]
fn chat_calls_are_found_in_every_choice_and_every_form() {
    let call = |id: &str, name: &str, arguments: &str| json!({"tool_calls": [{"id": id, "function": {"name": name, "arguments": arguments}, "extra_content": 1}]});
    let chunks = [
        chat_chunk(0, json!({"function_call": {"name": "old", "arguments": "{\"a\""}}), None),
        chat_chunk(1, call("x", "first", ""), None),
        chat_chunk(0, json!({"function_call": {"arguments": ":\"§\"}"}}), Some("function_call")),
        chat_chunk(1, call("y", "broken", "{\"§"), None),
        chat_chunk(
            1,
            json!({"tool_calls": [{"id": "z", "type": "custom", "custom": {"name": "sh", "input": "ls"}}]}),
            Some("stop"),
        ),
    ];
    let (mut exchange, mut out) = (CHAT.begun(), Vec::new());
    let calls = play(&mut exchange, &frame(CHAT, &chunks), &mut out).unwrap();
    let found = calls
        .iter()
        .map(|call| format!("{} {:?} {}", call.name, call.arguments, call.flaw.is_some()));
    let expected = [
        r#"old {"a":"§"} false"#,
        "first {} false",
        "broken {} true",
        r#"sh {"input":"ls"} false"#,
    ];
    assert_eq!(Vec::from_iter(found), expected);
    assert!(out.is_empty() && !exchange.can_ask_again());
    let edit = Decision::Edit(json!({"input": "pwd"}).into());
    let delivered = exchange.finish(&[refuse(), Decision::Allow, Decision::Allow, edit], &mut out);
    assert_eq!(
        Vec::from_iter(delivered.calls.iter().map(Option::is_some)),
        [false, true, false, true]
    );
    assert!(!contains(&out, "§") && !contains(&out, "function_call"));
    assert!(
        contains(&out, r#""extra_content":1"#) && contains(&out, r#"{"name":"sh","input":"pwd"}"#)
    );
}

#[test]
fn the_usage_that_only_we_asked_for_is_not_passed_on() {
    let (mut exchange, mut out) = (Exchange::new(CHAT.request(json!({})), [], None), Vec::new());
    assert_eq!(parse(&exchange.begin(None))["stream_options"], json!({"include_usage": true}));
    play(&mut exchange, &Turn::new(1, "Hi", &[]).written(CHAT), &mut out).unwrap();
    exchange.finish(&[], &mut out);
    assert!(exchange.bill().is_counted() && !contains(&out, "prompt_tokens"));
}

#[test]
fn every_kind_of_responses_call_is_judged_even_if_only_the_closing_event_has_it() {
    let output = json!([
        {"type": "web_search_call", "id": "ws"},
        {"type": "custom_tool_call", "call_id": "1", "name": "exec", "input": "§"},
        {"type": "function_call", "call_id": "2", "namespace": "mcp__crm", "name": "drop", "arguments": "{\"a\":\"§\"}"},
        {"type": "shell_call", "call_id": "3", "action": {"commands": ["§"]}},
        {"type": "apply_patch_call", "call_id": "4", "operation": {"path": "§"}},
        {"type": "computer_call", "call_id": "5", "actions": [{"text": "§"}]},
        {"type": "tool_search_call", "call_id": "6", "execution": "client", "arguments": {"q": "§"}},
        {"type": "local_shell_call", "call_id": "7", "action": {"command": ["§"]}},
    ]);
    let response =
        json!({"id": "r", "output": output, "usage": {"input_tokens": 1, "output_tokens": 1}});
    let answer = frame(RESPONSES, &[json!({"type": "response.completed", "response": response})]);
    let (mut exchange, mut out) = (RESPONSES.begun(), Vec::new());
    let calls = play(&mut exchange, &answer, &mut out).unwrap();
    let names = [
        "exec",
        "mcp__crm__drop",
        "shell",
        "apply_patch",
        "computer",
        "tool_search",
        "local_shell",
    ];
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.name)), names);
    assert!(calls.iter().all(|call| call.arguments.text().contains('§')));
    assert_eq!(exchange.bill().tools, [("web_search".into(), 1)]);
    assert!(exchange.usage().unwrap().text().contains("web_search_call"));
    exchange.ask_again(&vec![refuse(); 7]);
    let again = RESPONSES.entries(&exchange.begin(None));
    assert_eq!(again.iter().filter(|item| string(&item["type"]).ends_with("_output")).count(), 7);
    assert!(!contains(&out, "§"));

    play(&mut exchange, &answer, &mut out).unwrap();
    exchange.finish(&vec![Decision::Allow; 7], &mut out);
    assert_eq!(
        list(&events(RESPONSES, &out).pop().unwrap()["response"]["output"])[1..],
        *list(&output)
    );
}

#[test]
fn a_call_in_the_start_of_a_message_or_in_a_finish_message_is_held_too() {
    let message = parse(&paying().written(ANTHROPIC.whole()));
    let answer = frame(
        ANTHROPIC,
        &[json!({"type": "message_start", "message": message}), json!({"type": "message_stop"})],
    );
    let (mut exchange, mut out) = (ANTHROPIC.begun(), Vec::new());
    assert_eq!(play(&mut exchange, &answer, &mut out).unwrap().len(), 2);
    exchange.finish(&[refuse(), Decision::Allow], &mut out);
    assert!(!contains(&out, "§") && receive(ANTHROPIC, &out).calls.len() == 1);

    let malformed =
        json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "finishMessage": "§"}]});
    let cut = json!({"content": [], "stop_reason": "max_tokens", "incomplete_content": [{"type": "incomplete_tool_use", "partial_json": "§"}]});
    for (way, event) in
        [(GEMINI, &malformed), (GEMINI.whole(), &malformed), (ANTHROPIC.whole(), &cut)]
    {
        let (mut exchange, mut out) = (way.begun(), Vec::new());
        play(&mut exchange, &frame(way, std::slice::from_ref(event)), &mut out).unwrap();
        exchange.finish(&[], &mut out);
        assert!(!contains(&out, "§") && events(way, &out).len() == 1);
    }
}

#[test]
fn a_providers_error_keeps_its_meaning_and_ours_stops_each_client() {
    let overloaded =
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}});
    let long = json!({"type": "response.failed", "response": {"error": {"code": "context_length_exceeded", "message": "Long"}}});
    for (way, event, path, expected) in [
        (ANTHROPIC, overloaded, "/error/type", "overloaded_error"),
        (RESPONSES, long, "/response/error/code", "context_length_exceeded"),
        (
            GEMINI,
            json!({"error": {"code": 429, "message": "Slow"}}),
            "/error/status",
            "RESOURCE_EXHAUSTED",
        ),
        (CHAT, json!({"error": "Down"}), "/error/message", "Down"),
    ] {
        let (mut exchange, mut out) = (way.begun(), Vec::new());
        let failure = exchange.feed(&frame(way, &[event]), &mut out).unwrap_err();
        exchange.fail(&failure, &mut out);
        assert_eq!(events(way, &out).pop().unwrap().pointer(path).unwrap(), expected);
    }
    let (killed, mut out) = (Failure::new(403, "killed", "Stop"), Vec::new());
    RESPONSES.begun().fail(&killed, &mut out);
    assert_eq!(events(RESPONSES, &out)[1]["response"]["error"]["code"], "invalid_prompt");
    assert_eq!(parse(&killed.body(Protocol::Anthropic))["error"]["type"], "permission_error");
}

#[test]
fn a_cut_stream_is_billed_for_what_it_had_said() {
    let answer = Turn::new(1, &"word ".repeat(200), &[]).written(ANTHROPIC);
    let mut exchange = ANTHROPIC.begun();
    exchange.feed(&answer[..answer.len() / 2], &mut Vec::new()).unwrap();
    let bill = exchange.bill();
    assert!(bill.is_estimated && bill.usage().input == 101 && bill.usage().output > 100);
}

#[test]
fn what_is_held_is_bounded() {
    let endless = vec![b' '; 1 << 20];
    for way in WAYS {
        let mut exchange = way.begun();
        let fed = (0..40).take_while(|_| exchange.feed(&endless, &mut Vec::new()).is_ok()).count();
        assert_eq!(fed, 32, "{way:?}");
    }
    let calls = (0..2_000).map(|index| json!({"index": index, "function": {"name": "a"}}));
    let chunk = chat_chunk(0, json!({"tool_calls": Vec::from_iter(calls)}), None);
    assert!(CHAT.begun().feed(&frame(CHAT, &[chunk]), &mut Vec::new()).is_err());
}

#[test]
fn a_compaction_is_metered_and_repeats_no_hidden_call() {
    let route = Route::find(Protocol::OpenAi, "POST", "v1/responses/compact", "").unwrap();
    let body = br#"{"model":"m","input":"Hello"}"#;
    let (mut exchange, mut out) =
        (Exchange::new(Request::read(&route, body).unwrap(), [], None), vec![]);
    assert_eq!(exchange.begin(Some(5)), body);
    let summary = json!({"type": "compaction", "encrypted_content": "secret"});
    let output = json!([{"type": "function_call", "call_id": "hidden"}, summary]);
    let answer = json!({"output": output, "usage": {"input_tokens": 7, "output_tokens": 2}});
    play(&mut exchange, answer.to_string().as_bytes(), &mut out).unwrap();
    let keys = exchange.finish(&[], &mut out).keys;
    assert_eq!((exchange.bill().usage().total(), &parse(&out)["output"]), (9, &json!([summary])));
    let next = RESPONSES.asking(&[summary, RESPONSES.user("Go on")]);
    assert!(next.answers().any(|answer| keys.contains(&answer.key)));
}
