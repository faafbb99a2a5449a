//! What passes unchanged, and what does not pass.

use std::io::Write;

use crate::world::*;

#[test]
fn members_and_headers_that_we_do_not_know_pass_unchanged() {
    let world = World::new(json!({}));
    let body = r#"{"zeta":{"b":9007199254740993,"a":1.50},"model":"test","max_tokens":5,"messages":[{"role":"user","content":"\u00e9"}],"alpha":[]}"#;
    let client =
        world.client().with_header("openai-beta", "new=v2").with_header("cookie", "session=1");
    let reply = client.post(&format!("{CHAT}?beta=true"), body);
    reply.ok();
    let asked = world.provider.last();
    assert_eq!(asked.text, body);
    assert!(asked.head.starts_with("POST /v1/chat/completions?beta=true "), "{}", asked.head);
    assert!(asked.head.contains("openai-beta: new=v2") && !asked.head.contains("cookie"));
    assert_eq!(reply.headers["x-request-id"], "1");
}

#[test]
fn routes_pass_by_a_list() {
    let world = World::new(json!({}));
    let client = world.client();
    for (method, path) in [
        ("GET", "openai/v1/responses/resp_1"),
        ("GET", "openai/v1/files"),
        ("POST", "openai/v1/conversations"),
        ("GET", "openai/v1/models/..%2Ffiles"),
        ("GET", "nobody/v1/models"),
    ] {
        refusal(&client.send(method, &format!("/gateway/{path}"), ""), 404);
    }
    client.delete("/gateway/openai/v1/responses/resp_1").raw(405);
    let upgrade = client.with_header("Upgrade", "websocket").with_header("Connection", "Upgrade");
    upgrade.get("/gateway/openai/v1/responses").raw(426);
    let background = json!({"model": "test", "input": "Hi", "background": true});
    refusal(&client.post("/gateway/openai/v1/responses", background), 400).mentions("background");
    assert!(world.provider.asked().is_empty());

    world.provider.will([Say::json(json!({"data": []})), Say::json(json!({"input_tokens": 8}))]);
    client.get("/gateway/openai/v1/models").ok().is(json!({"data": []}));
    let count = json!({"model": "test", "messages": [{"role": "user", "content": "Hi"}]});
    client
        .post("/gateway/anthropic/v1/messages/count_tokens", count)
        .ok()
        .is(json!({"input_tokens": 8}));
    assert!(world.runs().is_empty());
}

#[test]
fn a_body_that_nests_too_deeply_is_refused() {
    for (config, depth) in [("", 200_000), ("max_json_depth = 20", 30)] {
        let world = World::configured(json!({}), config);
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        let body = format!(r#"{{"model": "test", "messages": [], "more": {nested}}}"#);
        refusal(&world.client().post(CHAT, body), 400).mentions("nest");
    }
}

#[test]
fn the_providers_key_never_comes_back() {
    let world = World::new(json!({}));
    let quoting = format!(r#"{{"error": {{"message": "bad key {PROVIDER_KEY}"}}}}"#);
    let headers = format!("x-echo: {PROVIDER_KEY}\r\nset-cookie: a=b\r\nretry-after: 7\r\n");
    world.provider.will([
        Say::raw(429, &headers, quoting),
        Say::text(PROVIDER_KEY),
        Say::text(PROVIDER_KEY),
    ]);
    let replies =
        [false, false, true].map(|streams| world.chat().streamed(streams).user("Hi").send());
    for reply in &replies {
        assert!(reply.text.contains("[key]"), "{reply:?}");
        assert!(!format!("{:?}", reply.headers).contains(PROVIDER_KEY));
        assert!(!world.run_of(reply).trace().to_string().contains(PROVIDER_KEY));
    }
    let headers = &replies[0].headers;
    assert!(
        replies[0].status == 429
            && headers["retry-after"] == "7"
            && !headers.contains_key("set-cookie")
    );
}

#[test]
fn a_redirect_is_neither_followed_nor_passed_on() {
    let world = World::new(json!({}));
    world.provider.will([Say::raw(
        307,
        &format!("location: {}/elsewhere\r\n", world.provider.url),
        "",
    )]);
    let reply = world.chat().user("Hi").send();
    reply.raw(502);
    assert!(!reply.headers.contains_key("location") && world.provider.asked().len() == 1);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_compressed_body_is_decoded_before_it_is_judged_or_refused() {
    let world = World::configured(json!({"models": ["test"]}), "max_body_bytes = 100000");
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let status = |encoding: &str, body: Vec<u8>| {
        let request = http.post(world.server.url() + CHAT).bearer_auth(&world.key);
        request.header("content-encoding", encoding).body(body).send().unwrap().status().as_u16()
    };
    let body = |model: &str, text: &str| {
        world.chat().with(json!({"model": model})).user(text).request.to_string()
    };
    let plain = body("test", "Hi");
    assert_eq!(status("gzip", gzip(plain.as_bytes())), 200);
    assert_eq!(status("zstd", zstd::encode_all(plain.as_bytes(), 1).unwrap()), 200);
    let asked = world.provider.last();
    assert!(asked.text == plain && !asked.head.contains("content-encoding"));
    assert_eq!(status("gzip", gzip(body("o3", "Hi").as_bytes())), 403);
    assert_eq!(status("gzip", gzip(body("test", &"x".repeat(200_000)).as_bytes())), 413);
    assert_eq!(status("gzip", plain.clone().into()), 400);
    assert_eq!(status("br", plain.into()), 415);
    assert_eq!(world.provider.asked().len(), 2);
}

#[test]
fn a_compressed_answer_is_judged_too() {
    let world = World::new(refunding(json!({"policy": refund_cap(500)})));
    let choice = json!({"index": 0, "message": Say::call(REFUND, refund(900)).message(), "finish_reason": "tool_calls"});
    let answer = json!({"id": "a", "choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 9}});
    world.provider.will([Say::raw(
        200,
        "content-encoding: gzip\r\n",
        gzip(answer.to_string().as_bytes()),
    )]);
    world.chat().say("Refund 900").is(json!({"role": "assistant", "content": "Answer 2."}));
}

#[test]
fn a_large_conversation_passes_whole() {
    let world = World::new(json!({}));
    let mut chat = world.chat();
    chat.say(&large_message());
    chat.say(&large_message());
    assert_eq!(world.provider.last().body["messages"].list(), &chat.messages()[..3]);
    kinds(&world.only_run()).is(json!(["user_message", "llm_turn", "user_message", "llm_turn"]));
}

fn large_message() -> String {
    "é and \"more\"\n".repeat(30_000)
}
