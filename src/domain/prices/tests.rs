use genai_prices::{Calculator, PriceRequest, UsageKey};
use serde_json::{Value, json};

use super::*;

/// 2027-01-02, at noon.
fn now() -> Timestamp {
    Timestamp::from_millis(1_798_891_200_000)
}

fn usd(text: &str) -> Money {
    Money::parse(text).unwrap()
}

fn own(prices: &str) -> Prices {
    Prices::default().with(toml::from_str::<BTreeMap<String, Price>>(prices).unwrap())
}

/// `model` may have a provider before it, and a space between.
fn charge(prices: &Prices, model: &str, usage: &Value) -> Charge {
    let (provider, model) = model.split_once(' ').map_or((None, model), |(a, b)| (Some(a), b));
    prices.at(now()).charge(&Bill::read(&usage.to_string()), Some(model), provider)
}

#[track_caller]
fn assert_costs(prices: &Prices, cases: &[(&str, Value, &str)]) {
    let wrong = cases.iter().filter_map(|(model, usage, right)| {
        let cost = charge(prices, model, usage).in_full();
        let cost = cost.map_or("unpriced".into(), |cost| cost.to_string());
        (cost != *right).then(|| format!("{model} {usage}: {cost}, not {right}\n"))
    });
    let wrong = String::from_iter(wrong);
    assert!(wrong.is_empty(), "{wrong}");
}

fn tokens(input: u64, output: u64) -> Value {
    json!({"input_tokens": input, "output_tokens": output})
}

/// 100,000 in and 10,000 out, with more members.
fn call(more: Value) -> Value {
    let mut usage = tokens(100_000, 10_000);
    usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    usage
}

fn tier(name: &str) -> Value {
    call(json!({ "service_tier": name }))
}

#[test]
fn a_model_costs_the_same_under_every_name_but_for_a_regions_surcharge() {
    let arn =
        "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-6";
    let vertex = "https://us-east5-aiplatform.googleapis.com/v1 claude-sonnet-4-5@20250929";
    let names: [(&str, &[&str]); 6] = [
        (
            "0.045",
            &[
                "claude-sonnet-4-5",
                "Claude-Sonnet-4-5-20250929",
                "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
                "global.anthropic.claude-sonnet-4-6",
                "claude-sonnet-4-5@20250929",
                "anthropic/claude-sonnet-4.5",
                "anthropic:claude-sonnet-4-5",
                "vertex_ai/claude-sonnet-4-5@20250929",
                "openrouter/anthropic/claude-sonnet-4.5",
                "anthropic.messages claude-sonnet-4-5",
                "http://localhost:4000/v1 claude-sonnet-4-5",
                "https://aiplatform.googleapis.com claude-sonnet-4-5@20250929",
            ],
        ),
        (
            "0.0495",
            &[
                "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
                "eu.anthropic.claude-sonnet-4-6",
                "anthropic jp.anthropic.claude-sonnet-4-6",
                "bedrock/converse/us.anthropic.claude-sonnet-4-6",
                "bedrock:apac.anthropic.claude-sonnet-4-5-20250929-v1:0",
                arn,
                vertex,
            ],
        ),
        (
            "0.035",
            &[
                "gpt-4o",
                "gpt-4o-2024-08-06",
                "openai/gpt-4o",
                "azure/gpt-4o",
                "openai-responses:gpt-4o",
                "litellm_proxy/gpt-4o",
                "https://eu.api.openai.com/v1 gpt-4o",
            ],
        ),
        (
            "0.0055",
            &[
                "gemini-2.5-flash",
                "models/gemini-2.5-flash",
                "google-gla:gemini-2.5-flash",
                "projects/p/locations/global/publishers/google/models/gemini-2.5-flash",
                "openai.chat gemini-2.5-flash",
            ],
        ),
        ("0.044", &["https://eu.api.openai.com/v1 gpt-5.4"]),
        (
            "unpriced",
            &["house-7b", "", "gpt-99", "meta-llama/Llama-3.3-70B-Instruct", "tts-1", "tést-ééééé"],
        ),
    ];
    for (cost, models) in names {
        let cases =
            Vec::from_iter(models.iter().map(|model| (*model, tokens(10_000, 1_000), cost)));
        assert_costs(&Prices::default(), &cases);
    }
    assert_costs(
        &Prices::default(),
        &[
            ("us.amazon.nova-pro-v1:0", tokens(1_000_000, 0), "0.8"),
            ("llama-3.3-70b-versatile", tokens(1_000_000, 0), "0.59"),
            ("openai/gpt-oss-120b", tokens(1_000_000, 0), "0.33"),
            ("groq/openai/gpt-oss-120b", tokens(1_000_000, 0), "0.33"),
            ("text-embedding-3-small", json!({"prompt_tokens": 1_000_000}), "0.02"),
            ("claude-fable-5-2-20261201", tokens(1_000_000, 0), "8"),
            ("us.anthropic.claude-fable-5-2", tokens(1_000_000, 0), "8.8"),
            ("us.anthropic.claude-sonnet-5-6", tokens(1_000_000, 0), "2.2"),
            ("global.anthropic.claude-opus-5-6", tokens(1_000_000, 0), "4"),
        ],
    );
}

#[test]
fn every_part_of_a_bill_has_its_own_rate() {
    let modal = |modality, count| json!([{"modality": modality, "tokenCount": count}]);
    let lifetimes =
        json!({"ephemeral_5m_input_tokens": 20_000, "ephemeral_1h_input_tokens": 80_000});
    let advised = json!({"speed": "fast", "iterations": [call(json!({"type": "message"})),
        call(json!({"type": "advisor_message", "model": "claude-fable-5"}))]});
    assert_costs(
        &Prices::default(),
        &[
            ("gpt-5.4", tokens(10_000, 1_000), "0.04"),
            ("gpt-5.4", tokens(272_000, 1_000), "0.695"),
            ("gpt-5.4", tokens(272_001, 1_000), "1.382505"),
            ("gpt-5.4", tokens(300_000, 1_000), "1.5225"),
            ("gemini-3.1-pro-preview", tokens(10_000, 1_000), "0.032"),
            ("gemini-3.1-pro-preview", tokens(250_000, 1_000), "1.018"),
            (
                "claude-opus-4-6",
                json!({"input_tokens": 1000, "output_tokens": 200,
                    "cache_creation_input_tokens": 100_000, "cache_creation": lifetimes}),
                "0.935",
            ),
            (
                "claude-opus-4-6",
                json!({"input_tokens": 101_000, "output_tokens": 200, "input_token_details": lifetimes}),
                "0.935",
            ),
            (
                "global.anthropic.claude-opus-4-6-v1",
                json!({"inputTokens": 1000, "outputTokens": 200, "cacheWriteInputTokens": 100_000,
                    "cacheDetails": [{"ttl": "1h", "inputTokens": 80_000}, {"ttl": "5m", "inputTokens": 20_000}]}),
                "0.935",
            ),
            (
                "gpt-5.4",
                call(json!({"input_tokens_details": {"cache_write_tokens": 100_000,
                    "cache_write_tokens_details": {"ttl_12h_tokens": 100_000, "ttl_30m_tokens": 0}}})),
                "0.775",
            ),
            ("claude-haiku-4-5", tier("batch"), "0.075"),
            ("gpt-5.4-mini", tier("flex"), "0.06"),
            ("gpt-5.4-mini", tier("default"), "0.12"),
            ("gpt-5.4-mini", tier("priority"), "0.24"),
            ("azure/gpt-5.4-mini", tier("priority"), "0.24"),
            ("gpt-5.4-mini", call(json!({"input_token_details": {"priority": 100_000}})), "0.24"),
            ("gpt-4o", tier("flex"), "0.35"),
            ("llama-3.1-8b-instant", tier("on_demand"), "0.0058"),
            ("gemini-2.5-pro", call(json!({"trafficType": "ON_DEMAND_PRIORITY"})), "0.405"),
            (
                "gemini-2.5-pro",
                call(json!({"traffic_type": "TrafficType.ON_DEMAND_FLEX"})),
                "0.1125",
            ),
            ("claude-opus-4-6", call(json!({"speed": "fast"})), "4.5"),
            ("anthropic/claude-opus-4.6-fast", call(json!({})), "4.5"),
            ("claude-opus-5", call(json!({"speed": "fast", "inference_geo": "us"})), "1.65"),
            (
                "claude-opus-5",
                call(json!({"speed": "standard", "inference_geo": "global"})),
                "0.75",
            ),
            ("claude-opus-5", call(advised), "3"),
            (
                "gemini-3-flash-preview",
                json!({"promptTokenCount": 101_000, "promptTokensDetails": modal("AUDIO", 100_000),
                    "candidatesTokenCount": 1000}),
                "0.1035",
            ),
            (
                "gemini-3-flash-preview",
                json!({"promptTokenCount": 100_000, "promptTokensDetails": modal("AUDIO", 100_000),
                    "cachedContentTokenCount": 50_000, "cacheTokensDetails": modal("AUDIO", 50_000)}),
                "0.055",
            ),
            (
                "gemini-2.5-flash-image",
                json!({"promptTokenCount": 0, "candidatesTokenCount": 1290,
                    "candidatesTokensDetails": modal("IMAGE", 1290)}),
                "0.0387",
            ),
            ("whisper-1", json!({"type": "duration", "seconds": 600}), "0.06"),
            (
                "gpt-4o",
                json!({"input_tokens": 50_000, "input_token_details": {"cache_read": 48_000}, "output_tokens": 200}),
                "0.067",
            ),
            (
                "claude-haiku-4-5",
                call(
                    json!({"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2}}),
                ),
                "0.18",
            ),
            (
                "gpt-5.4-mini",
                json!({"usage": call(json!({})), "service_tier": "flex", "output": [{"type": "web_search_call"},
                    {"type": "file_search_call"}, {"type": "function_call"}]}),
                "0.0725",
            ),
            (
                "",
                json!({"modelVersion": "gemini-2.5-pro", "usageMetadata": call(json!({})),
                    "candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]}),
                "0.26",
            ),
        ],
    );
}

#[test]
fn a_cost_that_the_provider_reports_wins() {
    let own_key =
        json!({"cost": 0.01, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.2}});
    let worked_out = call(json!({"cost": "0.5", "details": {}}));
    assert_costs(
        &Prices::default(),
        &[
            (
                "openai/gpt-4o",
                call(json!({"cost": 0.123456789012, "is_byok": false})),
                "0.123456789012",
            ),
            ("house-7b", call(own_key), "0.21"),
            ("gpt-4o", call(json!({"cost": 0, "is_byok": true})), "0.35"),
            ("gpt-4o", call(json!({"cost": -1})), "0.35"),
            ("sonar", call(json!({"cost": {"request_cost": 0.005, "total_cost": 0.115}})), "0.115"),
            ("grok-4", call(json!({"cost_in_usd_ticks": 37_756_000})), "0.0037756"),
            ("gpt-4o", worked_out.clone(), "0.35"),
            ("house-7b", worked_out, "0.5"),
        ],
    );
}

#[test]
fn a_part_with_no_price_is_not_free_and_the_rest_is_still_charged() {
    for (model, usage) in [
        ("gpt-4o", tier("scale")),
        ("gpt-4o", call(json!({"speed": "fast"}))),
        ("gpt-4o", call(json!({"inference_geo": "mars"}))),
        ("gpt-4o", call(json!({"server_tool_use": {"teleport_requests": 1}}))),
        ("gpt-4o", call(json!({"cached_tokens": "some"}))),
        (
            "gpt-4o",
            call(json!({"iterations": [call(json!({"type": "advisor_message", "model": "x"}))]})),
        ),
    ] {
        let charge = charge(&Prices::default(), model, &usage);
        assert_eq!((charge.cost, charge.in_full()), (usd("0.35"), None), "{usage}");
    }
    let unknown = charge(&Prices::default(), "house-7b", &call(json!({})));
    assert_eq!(unknown, Charge { cost: usd("0"), unpriced: Some(usd("21")) });
}

#[test]
fn own_prices_beat_the_data_and_keep_what_they_leave_out() {
    let prices = own(r#"
        House = { input = 2, cached_input = 0.5, output = 8, tiers = { turbo = 3 }, long_prompt = { above = 100000, input = 4, output = 16 } }
        "gpt-4o" = { input = 1, output = 1 }
        "azure/gpt-4o" = { input = 2, output = 2 }
        "gpt-5.4-mini" = { input = 1, output = 2 }
        "gpt-5.4" = { fees = { image_generation_call = 0.25 }, tiers = { scale = 0 } }"#);
    let drew = call(json!({"server_tool_use": {"image_generation": 2, "web_search": 1}}));
    assert_costs(
        &prices,
        &[
            ("house", call(json!({"cached_tokens": 80_000})), "0.16"),
            ("house-2026-01-31", tier("turbo"), "0.84"),
            ("house", tokens(100_001, 0), "0.400004"),
            ("house", tier("priority"), "unpriced"),
            ("house-pro", tokens(1, 1), "unpriced"),
            ("openai/gpt-4o-2024-08-06", call(json!({})), "0.11"),
            ("gpt-4o-2024-05-13", call(json!({})), "0.65"),
            ("azure gpt-4o", call(json!({})), "0.22"),
            ("https://mine.openai.azure.com/ gpt-4o", call(json!({})), "0.22"),
            ("gpt-5.4-mini", tier("priority"), "0.24"),
            ("gpt-5.4", drew, "0.91"),
            ("gpt-5.4", tier("scale"), "0"),
        ],
    );
}

#[test]
fn the_worst_case_takes_the_dearest_way_to_use_the_bounds() {
    let prices = Prices::default();
    let worst =
        |model, tier, input| prices.at(now()).tariff(model, None, tier).worst_case(input, 1_000);
    assert_eq!(worst("claude-opus-4-6", None, 10_000), usd("0.125"));
    assert_eq!(worst("gpt-5.4", Some("auto"), 10_000), usd("0.04"));
    assert_eq!(worst("gpt-5.4", None, 300_000), usd("1.5225"));
    assert_eq!(worst("gpt-5.4", Some("priority"), 10_000), usd("0.08"));
    assert_eq!(worst("gpt-5.4", Some("scale"), 10_000), usd("2.1"));
    assert_eq!(worst("house-7b", None, 10_000), usd("2.1"));
    assert_eq!(worst("gpt-4o-audio-preview", None, 0), usd("0.08"));
    assert_eq!(worst("gemini-3-pro-image-preview", None, 0), usd("0.12"));
    assert_eq!(worst("gpt-6.3-astra", None, 10_000), usd("0.14"));
    assert_eq!(worst("gpt-6.3-astra", Some("priority"), 300_000), usd("12.12"));
}

#[test]
fn only_a_tariff_that_is_at_hand_is_quick_and_few_are_kept() {
    let prices = own("house = { input = 1, output = 1 }");
    let is_quick = |at| prices.quickly(at, |pricer| pricer.tariff("house", None, None)).is_some();
    assert!(!is_quick(now()));
    prices.at(now()).tariff("house", None, None);
    assert!(is_quick(now()));
    for slot in 1..2_000 {
        let at = Timestamp::from_millis(slot * TARIFF_LIFE_MILLIS);
        prices.at(at).tariff("house", None, None);
        assert!(prices.kept.read().len() <= MAX_TARIFFS_KEPT);
    }
}

#[test]
fn calls_cost_what_the_crate_says_and_no_more_than_the_dearest_rates() {
    let (prices, mut random, mut compared) = (Prices::default(), fastrand::Rng::with_seed(26), 0);
    let (data, at) = (Calculator::bundled(), std::time::Duration::from_millis(now().millis()));
    let makers = ["anthropic", "openai", "google", "x-ai", "deepseek"];
    for provider in data.providers().filter(|provider| makers.contains(&provider.id())) {
        // The data leaves out the fee of a model that searches in every call.
        for model in provider.models().filter(|model| !model.id().contains("-search-")) {
            let [fresh, read, written, output] = [(); 4].map(|()| random.u32(..150_000));
            let usage = json!({"input_tokens": fresh, "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written, "output_tokens": output});
            let name = format!("{} {}", provider.id(), model.id());
            let Some(ours) = charge(&prices, &name, &usage).in_full() else { continue };
            let counts = genai_prices::Usage::from([
                (UsageKey::INPUT_TOKENS, f64::from(fresh + read + written)),
                (UsageKey::CACHE_READ_TOKENS, read.into()),
                (UsageKey::CACHE_WRITE_TOKENS, written.into()),
                (UsageKey::OUTPUT_TOKENS, output.into()),
            ]);
            let request = PriceRequest::new(model.id(), &counts)
                .with_provider_id(provider.id())
                .with_timestamp(std::time::UNIX_EPOCH + at);
            let Ok(theirs) = data.calculate(&request) else { continue };
            assert_eq!(Some(ours), data::exact(theirs.total_price), "{name}");
            assert!(ours <= charge(&prices, "house-7b", &usage).unpriced.unwrap(), "{name}");
            compared += 1;
        }
    }
    assert!(compared > 180, "{compared}");
}

#[test]
fn loaded_data_beats_what_is_built_in_and_its_patterns_are_bounded() {
    let data = |pattern: &str, count| {
        let model = json!({"id": "gpt-4o", "match": {"or": vec![json!({ "regex": pattern }); count]},
            "prices": {"input_mtok": 1, "output_mtok": {"base": 1, "tiers": [{"start": 999_999, "price": 900}]}}});
        let provider = json!({"id": "openai", "name": "OpenAI", "api_pattern": "x",
            "model_match": {"starts_with": "gpt-"}, "models": [model]});
        PriceData::check(json!([provider]).to_string().into())
    };
    let prices = Prices::default().with_data(Some(data("^gpt-4o(?!-)", 1).unwrap().0.into()));
    let cases = [("gpt-4o", call(json!({})), "0.11"), ("gpt-5.4-mini", call(json!({})), "0.12")];
    assert_costs(&prices, &cases);
    assert_eq!(charge(&prices, "house-7b", &tokens(0, 1_000_000)).unpriced, Some(usd("900")));
    assert!(data(r"^\p{L}{1,64} \p{L}{1,64}$", 400).unwrap_err().contains("too large in sum"));
    assert!(data("a", 600).unwrap_err().contains("at most 512 patterns"));
}

#[test]
fn a_model_borrows_a_price_only_from_one_that_it_is_a_version_of() {
    let unknown = [
        "gemini-2.5-pro-deep-think",
        "claude-sonnet-4-5-turbo",
        "claude-sonnet-4-5-20250929-turbo",
        "claude-sonnet-4-50",
        "claude-opus-4-6-1",
        "anthropic/claude-sonnet-4.5:online",
        "gpt-4o:online",
        "gpt-5-nano-pro",
        "us.anthropic.claude-sonnet-4-6-turbo",
        "vertex_ai/claude-sonnet-4-5-turbo@20250929",
        "deepseek-r1-distill-llama-70b-turbo",
        "azure ft:o4-mini-2025-04-16",
        "house-moderation",
        "us-gov.amazon.nova-pro-v1:0",
    ];
    let known = [
        ("claude-sonnet-4-5-latest", "0.045"),
        ("claude-sonnet-4-6[1m]", "0.045"),
        ("claude-4.5-haiku", "0.015"),
        ("claude-sonnet-4-20250514", "0.045"),
        ("claude-3-5-sonnet-v2@20241022", "0.045"),
        ("gemini-2.5-pro-preview-05-06", "0.0225"),
        ("gemini-2.0-flash-001", "0.0014"),
        ("gemini-3.1-pro-preview-customtools", "0.032"),
        ("azure/o4-mini-deep-research", "0.028"),
        ("ft:gpt-4o-2024-08-06:acme::abc", "0.0525"),
        ("omni-moderation-latest", "0"),
        ("us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "0.054"),
        ("https://bedrock-runtime.us-gov-west-1.amazonaws.com anthropic.claude-opus-5", "0.09"),
    ];
    let all = unknown.map(|model| (model, "unpriced")).into_iter().chain(known);
    let cases = Vec::from_iter(all.map(|(model, cost)| (model, tokens(10_000, 1_000), cost)));
    assert_costs(&Prices::default(), &cases);
}

#[test]
fn every_model_that_the_data_takes_by_its_own_id_keeps_its_listing() {
    let data = Calculator::bundled();
    for provider in data.providers() {
        for id in provider.models().map(|model| model.id().to_lowercase()) {
            let nothing = genai_prices::Usage::new();
            let theirs =
                data.calculate(&PriceRequest::new(&id, &nothing).with_provider_id(provider.id()));
            if theirs
                .is_ok_and(|found| found.model_id.to_lowercase() == id && found.warnings.is_empty())
            {
                assert!(
                    data::Listing::find(data, Some(provider.id()), &id, now()).is_some(),
                    "{id}"
                );
            }
        }
    }
}

#[test]
fn audio_images_and_searches_never_cost_only_what_text_does() {
    let with = |input: Value, output: Value| {
        json!({"prompt_tokens": 10_000, "completion_tokens": 1_000,
            "prompt_tokens_details": input, "completion_tokens_details": output})
    };
    let heard = with(json!({"audio_tokens": 10_000}), json!({}));
    let spoken = with(json!({"audio_tokens": 10_000}), json!({"audio_tokens": 1_000}));
    let drawn = with(json!({}), json!({"image_tokens": 1_000}));
    assert_costs(
        &own("house = { input = 1, output = 1 }"),
        &[
            ("gpt-4o-audio-preview", spoken.clone(), "0.48"),
            ("azure/gpt-4o-audio-preview-2025-06-03", spoken.clone(), "0.48"),
            ("gpt-4o-mini-audio-preview", spoken.clone(), "0.12"),
            ("gpt-audio", spoken.clone(), "0.384"),
            ("house", spoken.clone(), "0.011"),
            ("openrouter/openai/gpt-audio", spoken, "unpriced"),
            ("gpt-4o", heard.clone(), "unpriced"),
            (
                "gpt-4o",
                with(json!({"audio_tokens": 10_000, "cached_tokens": 10_000}), json!({})),
                "unpriced",
            ),
            ("gemini-2.5-pro", heard, "0.0225"),
            ("gpt-4o-mini-tts", with(json!({}), json!({"audio_tokens": 1_000})), "0.018"),
            ("gpt-image-1", drawn.clone(), "0.09"),
            ("openrouter/google/gemini-2.5-flash-image", drawn, "unpriced"),
            ("gpt-4o-search-preview", call(json!({})), "0.375"),
            ("gpt-4o-mini-search-preview-2025-03-11", call(json!({"web_searches": 1})), "0.046"),
            ("gpt-5-search-api", call(json!({})), "0.235"),
            ("grok-3", call(json!({"num_sources_used": 20})), "0.95"),
            (
                "grok-3",
                call(json!({"num_sources_used": 0, "num_server_side_tools_used": 0})),
                "0.45",
            ),
            ("grok-3", call(json!({"num_server_side_tools_used": 2})), "unpriced"),
            ("gpt-4o", call(json!({"deep_searches": 2})), "unpriced"),
        ],
    );
}

#[test]
fn a_call_costs_what_the_model_that_answered_costs() {
    let by = |model| json!({"model": model, "usage": tokens(10_000, 1_000)});
    assert_costs(
        &own("prod = { input = 1, output = 1 }\n'gpt-4.1' = { input = 2, output = 2 }"),
        &[
            ("gpt-4o-mini", by("gpt-4o"), "0.035"),
            ("gpt-4o", by("gpt-4o-mini-2024-07-18"), "0.0021"),
            ("gpt-4o", by("gpt-5-pro"), "0.27"),
            ("azure/gpt-4o", by("gpt-4o-2024-05-13"), "0.065"),
            ("gpt-4o", by("/models/unknown.gguf"), "0.035"),
            ("deployment", by("gpt-4o"), "0.035"),
            (
                "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
                by("claude-sonnet-4-5-20250929"),
                "0.0495",
            ),
            ("anthropic/claude-opus-4.6-fast", by("claude-opus-4-6"), "0.45"),
            ("openai/gpt-4o:online", by("openai/gpt-4o"), "unpriced"),
            ("prod", by("gpt-4o"), "0.011"),
            ("gpt-4.1", by("gpt-4.1-2025-04-14"), "0.022"),
            ("gpt-4.1", by("gpt-5-pro"), "0.27"),
        ],
    );
}
