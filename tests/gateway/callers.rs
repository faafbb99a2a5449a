//! Keys, and what an agent may ask for.

use crate::world::*;

#[test]
fn the_key_goes_where_an_sdk_puts_it_and_only_the_providers_goes_on() {
    let world = World::new(json!({}));
    let request = world.chat().user("Hi").request.clone();
    for header in ["x-api-key", "x-goog-api-key", "api-key", "x-checkrein-key"] {
        let client = world.server.without_key().with_header(header, &world.key);
        client.with_header("x-copy", &format!("key={}", world.key)).post(CHAT, &request).ok();
    }
    let mixed = world.client().with_header("x-api-key", "left-in-the-environment");
    mixed.post(CHAT, &request).ok();
    world.provider.will([Say::json(json!({"models": []}))]);
    world
        .server
        .without_key()
        .get(&format!("/gateway/gemini/v1beta/models?key={}", world.key))
        .ok();
    assert_eq!(world.provider.asked().len(), 6);
    for asked in world.provider.asked() {
        assert!(asked.head.contains(PROVIDER_KEY), "{}", asked.head);
        assert!(
            !asked.head.contains(&world.key) && !asked.head.contains("left-in"),
            "{}",
            asked.head
        );
    }
}

#[test]
fn a_callers_own_credential_goes_upstream_in_place_of_ours() {
    let world = World::new(json!({}));
    let client = world.bearing("my-subscription").with_header("X-Checkrein-Key", &world.key);
    client.post(CHAT, &world.chat().user("Hi").request).ok();
    let head = world.provider.last().head;
    assert!(head.contains("authorization: Bearer my-subscription"), "{head}");
    assert!(!head.contains(PROVIDER_KEY) && !head.contains("checkrein-key"), "{head}");

    // One of our own keys is never taken for such a credential.
    let client = world.bearing(world.server.key()).with_header("X-Checkrein-Key", &world.key);
    client.post(CHAT, &world.chat().user("Hi").request).ok();
    assert!(!world.provider.last().head.contains(world.server.key()));
}

#[test]
fn only_a_key_for_one_agent_passes() {
    let world = World::new(json!({}));
    let request = world.chat().user("Hi").request.clone();
    refusal(&world.server.without_key().post(CHAT, &request), 401);
    refusal(&world.bearing("rel_unknown").post(CHAT, &request), 401);
    refusal(&world.server.post(CHAT, &request), 403).mentions("key for one agent");
    for role in ["agent", "approver", "viewer"] {
        refusal(&world.server.as_role(role).post(CHAT, &request), 403);
    }
    assert!(world.provider.asked().is_empty() && world.runs().is_empty());
}

#[test]
fn a_key_that_is_deleted_during_a_call_gets_no_tool_call_and_is_still_charged() {
    let world = World::new(json!({}));
    let made = json!({"name": "brief", "role": "agent", "agent": "support"});
    let made = world.server.post("/keys", made).created();
    world.provider.will([Say { stalls: true, ..Say::call(REFUND, refund(5)) }]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            world.provider.await_stalls(1);
            world.server.delete(&format!("/keys/{}", made["id"].string())).ok();
            world.provider.release();
        });
        let reply =
            world.bearing(&made["key"].string()).post(CHAT, &world.chat().user("Hi").request);
        refusal(&reply, 403).mentions("no longer valid");
    });
    assert_eq!(charged_micros(&world.only_run()), world.provider.billed_micros());
}

#[test]
fn another_project_needs_to_be_listed_for_the_provider() {
    let world = World::new(json!({}));
    let other = world.server.new_project();
    other.agent(json!({}));
    let client = other.for_agent("support").with_header("Authorization", "Bearer its-own");
    refusal(&client.post(CHAT, &world.chat().user("Hi").request), 403).mentions("`projects`");
}

#[test]
fn models_bind_the_model_and_its_fallbacks() {
    let world = World::new(json!({"models": ["te?t", "gpt-5-*"]}));
    world.chat().say("Hi");
    world.chat().with(json!({"models": ["gpt-5-test"]})).say("Hi");
    for asking in [json!({"model": "o3"}), json!({"models": ["gpt-5-test", "o3"]})] {
        refusal(&world.chat().with(asking).user("Hi").send(), 403).mentions("`o3`");
    }
    assert_eq!((world.provider.asked().len(), world.runs().len()), (2, 2));
}

#[test]
fn a_tool_that_the_provider_runs_must_be_listed() {
    let world = World::new(json!({}));
    let mut chat = world.chat().with(json!({"web_search_options": {}}));
    refusal(&chat.user("Hi").send(), 403).mentions("provider_tools");
    world.server.edit(json!({"provider_tools": ["web_search"]}));
    chat.next();
}

#[test]
fn the_settings_are_checked_shown_and_cleared() {
    let server = Server::new();
    let defaults = json!({"models": null, "max_output_tokens": 32000, "gateway_wait_seconds": 40, "provider_tools": []});
    let created = server.agent(json!({}));
    created.has(defaults.clone());
    server.put("/agents/support", &created).ok().has(json!({"version": 1}));
    let set = json!({"models": [], "max_output_tokens": 9, "gateway_wait_seconds": 0, "provider_tools": ["mcp"]});
    server.edit(set.clone());
    server.crash();
    server.get("/agents/support").ok().has(set);
    server.post("/agents", json!({"name": "support"})).ok().has(defaults);
    for (field, wrong) in [
        ("models", json!("gpt-5")),
        ("models", json!(["[a"])),
        ("provider_tools", json!([""])),
        ("max_output_tokens", json!(0)),
        ("gateway_wait_seconds", json!(3601)),
    ] {
        server.patch("/agents/support", json!({field: wrong})).invalid(field);
    }
}
