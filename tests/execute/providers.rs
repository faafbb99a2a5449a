//! Speaking each provider's protocol, and who may use its key.

use crate::provider::{Act, Providers, VENDORS, key_of};
use crate::support::*;
use crate::world::*;

#[test]
fn every_provider_is_asked_and_read_in_its_own_way() {
    let world = World::new();
    for provider in VENDORS.into_iter().chain(["local"]) {
        let answer = world.execute(json!({"provider": provider}), [invalid(), valid()]).ok();
        answer.has(json!({"output": john(), "metadata": {"tokens_used": 2 * TOKENS}}));
        world.stored(&answer)["retry_log"][1].has(json!({
            "cost_usd": COST,
            "usage": {"input": 10_000, "cached_input": 8000, "cache_write": 0, "output": 500},
        }));
        let asked = &world.providers.asked()[1];
        assert_eq!((asked.provider.as_str(), &asked.schema), (provider, &contact_schema()));
        assert_eq!(asked.temperature, (provider != "anthropic").then_some(0.1));
    }
}

#[test]
fn a_schema_that_a_provider_cannot_enforce_goes_only_in_the_prompt() {
    let world = World::new();
    let mut bounded = contact_schema();
    bounded["properties"]["name"]["maxLength"] = json!(20);
    let optional = merged(contact_schema(), json!({"required": ["name"]}));
    let either = json!({"oneOf": [contact_schema(), {"type": "null"}]});
    for (definition, native) in [
        (bounded, &["openai", "groq", "mistral"][..]),
        (optional, &["anthropic", "gemini"]),
        (either, &[]),
    ] {
        world.schema(json!({"definition": definition}));
        for provider in VENDORS {
            world.execute(json!({"provider": provider}), [valid()]).ok();
            let asked = &world.providers.asked()[0];
            assert_eq!(asked.schema == definition, native.contains(&provider), "{provider}");
            json!(asked.system).mentions(&definition.to_string());
        }
    }
}

#[test]
fn a_setting_that_a_model_rejects_is_dropped_for_good_and_costs_no_attempt() {
    let world = World::new();
    let script = [
        Act::Reject("Unsupported parameter: 'temperature' is not supported with this model."),
        Act::Reject("This model does not support response format `json_schema`."),
        valid(),
    ];
    let sent = || {
        let asked = world.providers.asked();
        Vec::from_iter(
            asked.iter().map(|asked| (asked.temperature.is_some(), asked.schema.is_object())),
        )
    };
    world.execute(once(), script).ok()["metadata"].has(json!({"attempts": 1}));
    assert_eq!(sent(), [(true, true), (false, true), (false, false)]);
    world.execute(once(), [valid()]).ok();
    assert_eq!(sent(), [(false, false)]);
    world.execute(json!({"model": "other"}), [valid()]).ok();
    assert_eq!(sent(), [(true, true)]);
    world.execute(json!({"model": "gpt-5-mini"}), [valid()]).ok();
    assert_eq!(sent(), [(false, true)]);
    world.execute(json!({}), [Act::Reject("bad temperature")]).expect(207);
    assert_eq!(sent().len(), 1);

    let warm = json!({"model": "warm"});
    world.execute(warm.clone(), [Act::Reject("too long: 'the temperature is'")]).expect(207);
    world.execute(warm, [valid()]).ok();
    assert_eq!(sent(), [(true, true)]);
}

#[test]
fn a_schema_that_is_refused_without_being_named_goes_only_in_the_prompt() {
    let world = World::new();
    let enforced = || Vec::from_iter(world.providers.asked().iter().map(|a| a.schema.is_object()));
    for (provider, refusal) in [
        ("anthropic", "The compiled grammar is too large"),
        ("gemini", "Request contains an invalid argument."),
    ] {
        let fields = merged(once(), json!({"provider": provider}));
        world.execute(fields.clone(), [Act::Reject("no such model")]).expect(207);
        world.execute(fields.clone(), [Act::Reject(refusal), valid()]).ok();
        assert_eq!(enforced(), [true, false]);
        world.execute(fields, [valid()]).ok();
        assert_eq!(enforced(), [false]);
    }
}

#[test]
fn one_temperature_out_of_range_does_not_cost_later_calls_theirs() {
    let world = World::new();
    let hot = json!({"provider": "mistral", "options": {"temperature": 1.8}});
    world.execute(hot, [Act::Reject("temperature must be at most 1.5"), valid()]).ok();
    world.execute(json!({"provider": "mistral"}), [valid()]).ok();
    assert_eq!(world.providers.asked()[0].temperature, Some(0.2));
}

#[test]
fn a_temperature_of_zero_is_refused_only_once() {
    let world = World::new();
    let cold = json!({"provider": "mistral", "options": {"temperature": 0}});
    world.execute(cold.clone(), [Act::Reject("temperature is not supported"), valid()]).ok();
    world.execute(cold, [valid()]).ok();
    assert_eq!(world.providers.asked()[0].temperature, None);
}

#[test]
fn a_short_key_is_kept_out_of_errors_and_leaves_answers_alone() {
    let quote = |status| Answer::Body(status, &[], r#"{"error": "Smith is no key"}"#.into());
    let choice = json!({"message": {"content": john().to_string()}, "finish_reason": "stop"});
    let provider = Receiver::scripted([
        quote(401),
        quote(200),
        Answer::Body(404, &[], r#"{"error": "no such model"}"#.into()),
        Answer::Body(200, &[], json!({"choices": [choice]}).to_string()),
    ]);
    let world = World::launched(|launch, _| {
        launch.variable("LOCAL_API_KEY", "Smith").variable("LOCAL_BASE_URL", &provider.url())
    });
    let ask = || world.execute(merged(once(), json!({"provider": "local"})), []);
    ask().expect(207)["error_message"].mentions("401: [withheld, since it may quote the key]");
    ask().expect(207)["error_message"].mentions("no answer: [withheld");
    ask().expect(207)["error_message"].mentions("404: no such model");
    ask().ok().has(json!({"output": john()}));
    assert!(world.has_on_disk("no such model") && !world.has_on_disk("is no key"));
}

#[test]
fn a_request_cannot_choose_the_key_or_where_it_goes() {
    let (world, elsewhere) = (World::new(), Receiver::accepting());
    let steering = json!({"api_key": "mine", "base_url": elsewhere.url()});
    world.execute(merged(steering.clone(), json!({"options": steering})), [valid()]).ok();
    world.execute(json!({"provider": "gemini", "model": "../../x?y#z"}), [valid()]).ok();
    assert_eq!(world.providers.asked()[0].model, "..%2F..%2Fx%3Fy%23z");
    world.execute(json!({}), [Act::Raw(Answer::Redirect(elsewhere.url()))]).expect(207);
    assert!(elsewhere.received().is_empty());
}

#[test]
fn a_key_is_never_stored_logged_or_shown_even_if_the_provider_quotes_it() {
    let world = World::launched(|launch, _| launch.set("LOG_LEVEL", "debug"));
    let answer = world.execute(json!({}), [Act::Error(401, &[])]).expect(207);
    answer["error_message"].mentions("401: trouble for key [key]");
    assert!(world.terminate().success());
    assert!(world.has_on_disk("trouble for key") && !world.has_on_disk(&key_of("openai")));
    assert!(!world.logs().contains(&key_of("openai")));

    let unquoted = Launch::default().file("config.toml", "[providers.openai]\napi_key = sk-oops");
    let refusal = unquoted.refusal();
    assert!(refusal.contains("line 2") && !refusal.contains("oops"), "{refusal}");
}

#[test]
fn variables_beat_the_config_which_serves_without_them() {
    let other = Providers::start();
    let world = World::launched(|launch, providers| {
        let keyed = format!("[providers.groq]\napi_key = '{}'", key_of("groq"));
        let config = config(providers).replace("[providers.groq]", &keyed);
        let config = config.replace("[providers.openai]", "[providers.openai]\napi_key = 'stale'");
        let launch = launch.file("config.toml", &config).variable("GROQ_API_KEY", "");
        launch.variable("OPENAI_BASE_URL", &other.base_url("openai"))
    });
    world.execute(json!({"provider": "groq"}), [valid()]).ok();
    other.will([valid()]);
    world.execute(json!({}), []).ok();
    assert_eq!(other.asked().len(), 1);
}

#[test]
fn another_project_gets_only_the_providers_that_the_config_grants_it() {
    let world = World::new();
    let project = world.post("/projects", json!({"name": "other"})).created();
    let other = world.with_key(&project["api_key"].string());
    let schema =
        json!({"name": "contact", "definition": contact_schema(), "fallback_providers": ["groq"]});
    other.post("/schemas", schema).created();
    let refusal = other.post("/execute", request(json!({}))).refused(403, "forbidden");
    refusal["message"].mentions(&project["id"].string()).mentions("[providers.openai]");

    let grant = format!("[providers.openai]\nprojects = [{}]", project["id"]);
    let granted = config(&world.providers).replace("[providers.openai]", &grant);
    std::fs::write(world.path("config.toml"), granted).unwrap();
    world.crash();
    world.providers.will([invalid()]);
    let answer = other.post("/execute", request(once())).expect(207);
    assert_eq!(Vec::from_iter(world.providers.asked().into_iter().map(|a| a.provider)), ["openai"]);
    let id = answer["metadata"]["execution_id"].string();
    world.get(&format!("/executions/{id}")).refused(404, "not_found");
    world.delete(&format!("/executions/{id}")).refused(404, "not_found");
    world.executions("schema_id=contact").is(json!([]));
    world.get("/metrics/summary").ok().has(json!({"total_executions": 0}));
}

#[test]
fn a_wrong_provider_or_price_stops_the_server_with_the_cause() {
    for (config, cause) in [
        ("[providers.mine]\nmodel = 'm'", "provider `mine`: the base URL must be"),
        ("[providers.openai]\napikey = 'k'", "unknown field `apikey`"),
        ("[providers.openai]\nprojects = ['other']", "must hold project ids"),
        ("[prices]\nm = { input = -1, output = 1 }", "0 or more dollars"),
        ("[prices]\nm = { input = 1 }", "missing field `output`"),
    ] {
        json!(Launch::default().file("config.toml", config).refusal()).mentions(cause);
    }
}

#[test]
fn the_mocks_refuse_what_the_real_providers_refuse() {
    let providers = Providers::start();
    providers.will([valid()]);
    let messages = json!([{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]);
    let good = json!({"model": "o3", "messages": messages, "max_completion_tokens": 9});
    let open = json!({"name": "n", "strict": true, "schema": {"type": "object"}});
    let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let status = |key: &str, fields| {
        let request = client.post(providers.base_url("openai") + "/chat/completions");
        let request = request.bearer_auth(key).header("content-type", "application/json");
        request.body(merged(good.clone(), fields).to_string()).send().unwrap().status()
    };
    assert_eq!(status(&key_of("openai"), json!({})), 200);
    assert_eq!(status("wrong", json!({})), 400);
    for fields in [
        json!({"temperature": 0}),
        json!({"max_tokens": 9}),
        json!({"response_format": {"type": "json_schema", "json_schema": open}}),
    ] {
        assert_eq!(status(&key_of("openai"), fields), 400);
    }
    assert_eq!(providers.take_violations().len(), 4);
}

#[test]
fn a_reply_is_priced_in_the_tier_that_it_names_and_by_the_projects_own_prices() {
    let world = World::new();
    world.patch("/prices", json!({"models": {"house-7b": {"input": 1, "output": 1}}})).ok();
    let usage = json!({"prompt_tokens": 100_000, "completion_tokens": 10_000});
    let choice = json!({"message": {"content": john().to_string()}, "finish_reason": "stop"});
    for (model, tier, usd) in [
        ("gpt-5.4-mini", "flex", json!(0.06)),
        ("gpt-5.4-mini", "default", json!(0.12)),
        ("gpt-5.4-mini", "priority", json!(0.24)),
        ("gpt-5.4-mini", "scale", json!(null)),
        ("house-7b", "default", json!(0.11)),
    ] {
        let reply = json!({"choices": [choice], "service_tier": tier, "usage": usage});
        let answer = world
            .execute(
                json!({ "model": model }),
                [Act::Raw(Answer::Body(200, &[], reply.to_string()))],
            )
            .ok();
        answer["metadata"].has(json!({ "cost_usd": usd }));
    }
}
