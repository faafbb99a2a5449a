//! Routes, and what is read from a request and changed in it.

use super::provider::Turn;
use super::*;
use crate::domain::schema::Schema;

#[test]
fn only_listed_routes_pass() {
    use Protocol::*;
    for (protocol, method, path, kind) in [
        (OpenAi, "POST", "/v1/embeddings", Some(Kind::Embed)),
        (OpenAi, "POST", "responses/input_tokens", Some(Kind::CountTokens)),
        (OpenAi, "GET", "v1/models/ft%3Agpt", Some(Kind::Models)),
        (Compatible, "POST", "v1/messages", Some(Kind::Generate)),
        (Anthropic, "POST", "messages/count_tokens", Some(Kind::CountTokens)),
        (Gemini, "POST", "v1/models/g%3AbatchEmbedContents", Some(Kind::Embed)),
        (OpenAi, "GET", "v1/responses/resp_1", None),
        (OpenAi, "GET", "v1/chat/completions", None),
        (OpenAi, "DELETE", "v1/models/mine", None),
        (OpenAi, "GET", "v1/models/../files", None),
        (OpenAi, "GET", "v1/models/%2e%2e%2Ffiles", None),
        (OpenAi, "POST", "v1/messages", None),
        (OpenAi, "GET", "v1", None),
        (Anthropic, "POST", "v1/messages/batches", None),
        (Gemini, "POST", "v1beta/models/g:batchGenerateContent", None),
        (Gemini, "GET", "v1beta/models/g/operations", None),
        (Gemini, "GET", "", None),
    ] {
        assert_eq!(Route::find(protocol, method, path, "").map(|route| route.kind), kind, "{path}");
    }
    let query = "%6Bey=ours&alt=sse&%24fields=candidates";
    let route = Route::find(Gemini, "POST", "v1/models/g:streamGenerateContent", query).unwrap();
    assert_eq!((route.key.as_deref(), &*route.query), (Some("ours"), "alt=sse"));
}

#[test]
fn a_request_with_two_readings_is_refused_with_its_cause() {
    for (way, body, cause) in [
        (CHAT, r#"{"model":"a","\u006dodel":"b"}"#, "duplicate key 'model'"),
        (CHAT, r#"{"model":"a","Model":"b"}"#, "`model` is given twice"),
        (CHAT, r#"{"model":"a","MAX_TO\u212aENS":9}"#, "must be spelt `max_tokens`"),
        (CHAT, r#"{"model":"a","max_tokens":-1}"#, "`max_tokens` must be a whole number"),
        (CHAT, r#"{"model":"a","n":1.5}"#, "`n` must be a whole number"),
        (CHAT, r#"{"model":"a","n":129}"#, "`n` must be at most 128"),
        (CHAT, r#"{"model":"a","stream":"true"}"#, "`stream` must be true or false"),
        (CHAT, r#"{"model":["a"]}"#, "`model` must be a string"),
        (CHAT, "{}", "`model` is required"),
        (CHAT, "[]", "must be a JSON object"),
        (RESPONSES, r#"{"model":"a","background":true}"#, "`background` is not allowed"),
        (ANTHROPIC, r#"{"model":"a","fallbacks":"default"}"#, "must list its models"),
        (GEMINI, r#"{"generationConfig":{},"generation_config":{}}"#, "given twice"),
        (
            GEMINI,
            r#"{"generation_config":{"candidateCount":1,"candidate_count":8}}"#,
            "given twice",
        ),
    ] {
        let failure = way.read(body).err().expect(body);
        assert!(failure.status == 400 && failure.message.contains(cause), "{failure:?}");
    }
}

#[test]
fn a_limit_is_lowered_and_the_rest_stays_as_it_was() {
    for (way, body, sent) in [
        (
            CHAT,
            r#"{ "z":1e400, "model":"a","max_tokens":9 }"#,
            r#"{ "z":1e400, "model":"a","max_tokens":9 }"#,
        ),
        (
            CHAT,
            r#"{"z" : 1e400, "max_tokens":0,"model":"a"}"#,
            r#"{"z" : 1e400,"max_tokens":4096,"model":"a"}"#,
        ),
        (
            CHAT,
            r#"{"model":"a","max_tokens":null}"#,
            r#"{"model":"a","max_tokens":null,"max_completion_tokens":4096}"#,
        ),
        (
            CHAT,
            r#"{"model":"a","max_tokens":9,"n_predict":9000}"#,
            r#"{"model":"a","max_tokens":9,"n_predict":4096}"#,
        ),
        (
            RESPONSES,
            r#"{"model":"a","max_output_tokens":null}"#,
            r#"{"model":"a","max_output_tokens":4096}"#,
        ),
        (
            ANTHROPIC,
            r#"{"model":"a","max_tokens":32000,"thinking":{"budget_tokens":31999},"fallbacks":[{"model":"b","max_tokens":9000}]}"#,
            r#"{"model":"a","max_tokens":4096,"thinking":{"budget_tokens":3072},"fallbacks":[{"model":"b","max_tokens":4096,"thinking":{"budget_tokens":3072}}]}"#,
        ),
        (GEMINI, "{}", r#"{"generationConfig":{"maxOutputTokens":4096}}"#),
        (
            GEMINI,
            r#"{"generation_config":{"max_output_tokens":"9000","thinkingConfig":{"thinking_budget":8000}}}"#,
            r#"{"generation_config":{"max_output_tokens":4096,"thinkingConfig":{"thinking_budget":3072}}}"#,
        ),
    ] {
        let mut exchange = Exchange::new(way.read(body).unwrap(), [], None);
        assert_eq!(str::from_utf8(&exchange.begin(Some(4_096))), Ok(sent));
    }
}

#[test]
fn what_raises_the_worst_case_is_read() {
    let chat =
        CHAT.request(json!({"n": 3, "models": ["b"], "service_tier": "priority", "max_tokens": 5}));
    assert_eq!(
        (chat.choices, chat.output_limit, chat.models),
        (3, Some(5), vec!["m".into(), "b".into()])
    );
    assert_eq!(chat.service.tier.as_deref(), Some("priority"));
    let anthropic = ANTHROPIC.request(json!({
        "max_tokens": 5, "fallbacks": [{"model": "b", "max_tokens": 7, "speed": "fast"}],
        "context_management": {"edits": [{"type": "compact_20260112"}]},
    }));
    assert_eq!((anthropic.passes, anthropic.output_limit, anthropic.models.len()), (2, Some(7), 2));
    assert_eq!(anthropic.service.speed.as_deref(), Some("fast"));
    let gemini = GEMINI
        .request(json!({"model": "models/other", "generation_config": {"candidate_count": "2"}}));
    assert_eq!((gemini.choices, gemini.models), (2, vec!["m".into(), "other".into()]));
}

#[test]
fn a_forced_call_is_told_from_a_free_choice() {
    let mode = |mode: Value| json!({"tool_config": {"functionCallingConfig": {"mode": mode}}});
    for (way, body, is_forced) in [
        (CHAT, json!({"tool_choice": "auto"}), false),
        (CHAT, json!({"tool_choice": "required"}), true),
        (CHAT, json!({"function_call": {"name": "a"}}), true),
        (CHAT, json!({"tool_choice": {"allowed_tools": {"mode": "auto"}}}), false),
        (RESPONSES, json!({"tool_choice": {"type": "allowed_tools", "mode": "required"}}), true),
        (ANTHROPIC, json!({"tool_choice": {"type": "any"}}), true),
        (ANTHROPIC, json!({"tool_choice": {"type": "auto"}}), false),
        (GEMINI, mode(json!("any")), true),
        (GEMINI, mode(json!("VALIDATED")), false),
    ] {
        assert_eq!(way.request(body.clone()).forces_call, is_forced, "{body}");
    }
}

#[test]
fn the_providers_tools_are_found_wherever_they_are_declared() {
    let added =
        json!({"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_20250910"}}});
    let clients = json!([{"type": "shell"}, {"type": "tool_search", "execution": "client"}, {"type": "custom"}]);
    let update = json!({"add": [{"type": "tool_definition", "definition": {"type": "mcp"}}]});
    for (way, body, expected) in [
        (
            CHAT,
            json!({"web_search_options": {}, "tools": [{"type": "browser_search"}]}),
            "web_search browser_search",
        ),
        (RESPONSES, json!({"tools": clients}), ""),
        (
            RESPONSES,
            json!({"tools": [{"type": "web_search_preview_2025_03_11"}, {"type": "web_search"}]}),
            "web_search",
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
            "shell",
        ),
        (
            RESPONSES,
            json!({"input": [{"type": "additional_tools", "tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}]}),
            "mcp",
        ),
        (RESPONSES, json!({"input": [{"type": "configuration_update", "tools": update}]}), "mcp"),
        (
            ANTHROPIC,
            json!({"tools": [{"type": "bash_20250124"}, {"type": "bash_code_execution_1"}]}),
            "bash_code_execution",
        ),
        (
            ANTHROPIC,
            json!({"mcp_servers": [{}], "messages": [{"role": "system", "content": [added]}]}),
            "mcp web_fetch",
        ),
        (
            GEMINI,
            json!({"tools": {"code_execution": {}, "function_declarations": [], "googleSearch": {}}}),
            "code_execution web_search",
        ),
    ] {
        assert_eq!(way.request(body).provider_tools.join(" "), expected);
    }
}

#[test]
fn stored_things_are_named_and_have_no_bound() {
    let user = |part: Value| json!([{"role": "user", "content": [part]}]);
    let file = json!({"type": "document", "source": {"type": "file", "file_id": "x"}});
    let uri = "https://generativelanguage.googleapis.com/v1beta/files/x";
    for (way, body, member) in [
        (
            CHAT,
            json!({"messages": user(json!({"type": "file", "file": {"file_id": "x"}}))}),
            "file_id",
        ),
        (CHAT, json!({"messages": [{"role": "assistant", "audio": {"id": "x"}}]}), "audio"),
        (RESPONSES, json!({"previous_response_id": "x"}), "previous_response_id"),
        (RESPONSES, json!({"conversation": {"id": "x"}}), "conversation"),
        (RESPONSES, json!({"prompt": {"id": "x"}}), "prompt"),
        (RESPONSES, json!({"input": [{"id": "x"}]}), "input"),
        (RESPONSES, json!({"input": [{"type": "web_search_call", "id": "x"}]}), "input"),
        (RESPONSES, json!({"input": [{"type": "reasoning", "id": "x"}]}), "input"),
        (
            RESPONSES,
            json!({"input": user(json!({"type": "input_file", "file_id": "x"}))}),
            "file_id",
        ),
        (
            RESPONSES,
            json!({"tools": [{"type": "code_interpreter", "container": "x"}]}),
            "container",
        ),
        (
            ANTHROPIC,
            json!({"messages": user(json!({"type": "tool_result", "content": [file]}))}),
            "file_id",
        ),
        (ANTHROPIC, json!({"thread": {"previous_message_id": "x"}}), "previous_message_id"),
        (GEMINI, json!({"cached_content": "x"}), "cachedContent"),
        (GEMINI, json!({"contents": {"parts": {"file_data": {"file_uri": uri}}}}), "fileUri"),
    ] {
        let request = way.request(body);
        assert_eq!(Vec::from_iter(request.stored.iter().map(|one| one.member)), [member]);
        assert_eq!(Exchange::new(request, [], None).input_bound(), None, "{member}");
    }
}

#[test]
fn an_image_is_bounded_whatever_its_bytes() {
    for data in ["x".into(), "x".repeat(200_000)] {
        for (way, part) in [
            (CHAT, json!({"type": "image_url", "image_url": {"url": data}})),
            (RESPONSES, json!({"type": "input_image", "image_url": data})),
            (ANTHROPIC, json!({"type": "image", "source": {"type": "base64", "data": data}})),
            (GEMINI, json!({"inlineData": {"mimeType": "image/png", "data": data}})),
        ] {
            let member = if way.0 == Api::Gemini { "parts" } else { "content" };
            let request = way.asking(&[json!({"role": "user", member: [part]})]);
            let bound = Exchange::new(request, [], None).input_bound().unwrap();
            assert!((8_000..26_000).contains(&bound), "{way:?} {bound}");
        }
    }
}

fn schema_of(way: Way, body: Value) -> crate::domain::json::Json {
    let (mut exchange, answer) =
        (Exchange::new(way.request(body), [], None), Turn::new(1, "", &[("pay", json!({}))]));
    exchange.begin(None);
    play(&mut exchange, &answer.written(way), &mut Vec::new()).unwrap().remove(0).schema.unwrap()
}

#[test]
fn a_calls_schema_is_found_wherever_it_is_declared() {
    let schema = json!({"required": ["to"]});
    let function = json!({"type": "function", "name": "pay", "parameters": schema});
    let other = json!({"type": "namespace", "name": "bank", "tools": [{"type": "function", "name": "pay", "parameters": {}}]});
    let codex = json!([{"type": "namespace", "name": "functions", "tools": [function]}, other]);
    for (way, body) in [
        (CHAT, json!({"tools": [{"type": "function", "function": function}]})),
        (CHAT, json!({"functions": [function]})),
        (RESPONSES, json!({"tools": [function, other]})),
        (RESPONSES, json!({"input": [{"type": "additional_tools", "tools": codex}]})),
        (RESPONSES, json!({"input": [{"type": "tool_search_output", "tools": [function]}]})),
        (ANTHROPIC, json!({"tools": [{"name": "pay", "input_schema": schema}]})),
        (
            GEMINI,
            json!({"tools": [{"functionDeclarations": [{"name": "pay", "parameters_json_schema": schema}]}]}),
        ),
    ] {
        assert_eq!(schema_of(way, body).text(), schema.to_string(), "{way:?}");
    }
}

#[test]
fn geminis_dialect_judges_as_it_means() {
    let parameters = json!({
        "type": "OBJECT",
        "required": ["type"],
        "defs": {"size": {"type": "INTEGER", "format": "enum", "enum": ["1", "2"]}},
        "properties": {
            "type": {"type": "STRING", "nullable": true, "enum": ["a"]},
            "sizes": {"type": "ARRAY", "max_items": "2", "items": {"ref": "#/defs/size"}},
            "either": {"any_of": [{"type": "BOOLEAN"}, {"type": "NUMBER", "maximum": 5}]},
        },
    });
    let tools = json!([{"functionDeclarations": [{"name": "pay", "parameters": parameters}]}]);
    let schema = Schema::compile_lenient(&schema_of(GEMINI, json!({"tools": tools}))).unwrap();
    for (arguments, is_valid) in [
        (json!({"type": "a", "sizes": [1, 2], "either": 5}), true),
        (json!({"type": null}), true),
        (json!({}), false),
        (json!({"type": "b"}), false),
        (json!({"type": "a", "sizes": [3]}), false),
        (json!({"type": "a", "sizes": [1, 1, 1]}), false),
        (json!({"type": "a", "either": 6}), false),
    ] {
        assert_eq!(schema.validate(&arguments.clone().into()).is_ok(), is_valid, "{arguments}");
    }
}
