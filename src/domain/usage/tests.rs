use serde_json::{Value, json};

use super::*;

/// Input, cached input, cache writes and output, of a usage that is read in full.
fn counts(usage: impl ToString) -> [u64; 4] {
    let bill = Bill::read(&usage.to_string());
    assert!(bill.is_counted(), "{}", usage.to_string());
    let usage = bill.usage();
    [usage.input, usage.cached_input, usage.cache_write, usage.output]
}

fn events(all: impl IntoIterator<Item = Value>) -> String {
    all.into_iter().map(|event| format!("event: any\ndata: {event}\n\n")).collect()
}

#[test]
fn one_call_reads_the_same_in_every_shape() {
    let anthropic = json!({"input_tokens": 100, "cache_read_input_tokens": 800,
        "cache_creation_input_tokens": 100, "output_tokens": 50, "server_tool_use": null,
        "output_tokens_details": {"thinking_tokens": 40}, "service_tier": "standard"});
    let details = json!({"cached_tokens": 800, "cache_write_tokens": 100});
    let responses = json!({"input_tokens": 1000, "input_tokens_details": details,
        "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 40}, "total_tokens": 1050});
    for usage in [
        anthropic.clone(),
        responses.clone(),
        json!({"prompt_tokens": 1000, "prompt_tokens_details": details, "completion_tokens": 50}),
        // LiteLLM
        json!({"prompt_tokens": 1000, "cache_read_input_tokens": 800,
            "cache_creation_input_tokens": 100, "completion_tokens": 50}),
        // Bedrock
        json!({"inputTokens": 100, "cacheReadInputTokens": 800, "cacheWriteInputTokens": 100,
            "cacheDetails": [{"ttl": "5m", "inputTokens": 100}], "outputTokens": 50, "totalTokens": 1050}),
        // LangChain
        json!({"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050,
            "input_token_details": {"cache_read": 800, "cache_creation": 100}}),
        json!({"input_tokens": 1000, "output_tokens": 50, "input_token_details":
            {"cache_read": 800, "cache_creation": 0, "ephemeral_5m_input_tokens": 100}}),
        // The AI SDK, as its middleware and as its results have it
        json!({"inputTokens": {"total": 1000, "noCache": 100, "cacheRead": 800, "cacheWrite": 100},
            "outputTokens": {"total": 50, "text": 10, "reasoning": 40}, "raw": anthropic}),
        json!({"inputTokens": 1000, "outputTokens": 50, "totalTokens": 1050, "reasoningTokens": 40,
            "inputTokenDetails": {"noCacheTokens": 100, "cacheReadTokens": 800, "cacheWriteTokens": 100},
            "cachedInputTokens": 800, "raw": anthropic}),
        // Pydantic AI
        json!({"input_tokens": 1000, "cache_read_tokens": 800, "cache_write_tokens": 100,
            "output_tokens": 50, "input_audio_tokens": 0, "cost": null, "details": anthropic}),
        // OpenAI Agents, in Python and TypeScript
        json!({"requests": 1, "input_tokens": 1000, "input_tokens_details": details,
            "output_tokens": 50, "total_tokens": 1050, "request_usage_entries": [responses]}),
        json!({"requests": 1, "inputTokens": 1000, "outputTokens": 50, "totalTokens": 1050,
            "inputTokensDetails": [{"cached_tokens": 700}, {"cached_tokens": 100, "cache_write_tokens": 100}]}),
        // pi-ai
        json!({"input": 100, "output": 50, "cacheRead": 800, "cacheWrite": 100, "totalTokens": 1050,
            "cost": {"input": 0.1, "output": 0.2, "total": 0.3}}),
        // Langfuse
        json!({"input": 100, "output": 50, "cache_read_input_tokens": 800,
            "cache_creation_input_tokens": 100, "total": 1050}),
        // Shares that are larger than their whole were counted beside it.
        json!({"inputTokens": 100, "cacheReadTokens": 800, "cacheWriteTokens": 100, "outputTokens": 50}),
        json!({"id": "resp_1", "max_output_tokens": 9999, "usage": responses}),
    ] {
        assert_eq!(counts(&usage), [1000, 800, 100, 50], "{usage}");
    }
    for usage in [
        json!({"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "cachedContentTokenCount": 800,
            "candidatesTokenCount": 10, "thoughtsTokenCount": 40, "totalTokenCount": 1050}),
        json!({"prompt_token_count": 1000, "cached_content_token_count": 800, "traffic_type": null,
            "candidates_token_count": 10, "thoughts_token_count": 40, "prompt_tokens_details": null}),
        json!({"total_input_tokens": 1000, "total_cached_tokens": 800, "total_output_tokens": 10,
            "total_thought_tokens": 40}),
        json!({"prompt_tokens": 1000, "prompt_cache_hit_tokens": 800, "prompt_cache_miss_tokens": 200,
            "completion_tokens": 50}),
    ] {
        assert_eq!(counts(&usage), [1000, 800, 0, 50], "{usage}");
    }
    for usage in [
        json!({"promptTokens": 1000, "completionTokens": 50}),
        json!({"input": 1000, "output": 50, "unit": "TOKENS"}),
        json!({"prompt": 1000, "completion": 50}),
        json!({"prompt_tokens": "1000", "completion_tokens": 50.0}),
        json!({"PromptTokens": 1e3, "CompletionTokens": " 50 "}),
        json!({"prompt_eval_count": 1000, "eval_count": 50, "eval_duration": 99999}),
        json!({"prompt_token_count": 1000, "generation_token_count": 50}),
        json!({"billed_units": {"input_tokens": 1000, "output_tokens": 50},
            "tokens": {"input_tokens": 1200, "output_tokens": 55}}),
    ] {
        assert_eq!(counts(&usage), [1000, 0, 0, 50], "{usage}");
    }
}

#[test]
fn tokens_that_the_main_counts_leave_out_still_count() {
    for usage in [
        json!({"inputTokens": 100, "outputTokens": 10, "reasoningTokens": 5000, "totalTokens": 5110}),
        json!({"inputTokens": 100, "outputTokens": 10, "reasoningTokens": 5000}),
        json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 5110}),
        json!({"prompt_tokens": 100, "completion_tokens": 10, "scratchpad_tokens": 5000}),
        json!({"prompt_tokens": 100, "completion_tokens": 3000, "total_tokens": 3100,
            "reasoning_tokens": 2000, "citation_tokens": 10}),
    ] {
        assert_eq!(counts(&usage), [100, 0, 0, 5010], "{usage}");
    }
    let compacted = json!({"input_tokens": 100, "output_tokens": 10, "iterations": [
        {"type": "compaction", "input_tokens": 5000, "output_tokens": 500},
        {"type": "message", "input_tokens": 100, "output_tokens": 10}]});
    let start = json!({"message": {"usage": {"input_tokens": 100, "output_tokens": 1}}});
    let mut only_extra = compacted.clone();
    only_extra["iterations"].as_array_mut().unwrap().pop();
    let in_a_framework = json!({"inputTokens": 5100, "outputTokens": 510, "raw": compacted});
    for text in [
        compacted.to_string(),
        only_extra.to_string(),
        in_a_framework.to_string(),
        events([start, json!({ "usage": compacted }), json!({ "usage": compacted })]),
    ] {
        assert_eq!(counts(&text), [5100, 0, 0, 510], "{text}");
    }
}

#[test]
fn usage_that_is_half_read_is_not_counted_but_keeps_what_it_shows() {
    for (usage, tokens) in [
        (json!({"prompt_tokens": "many", "completion_tokens": 10}), 10),
        (json!({"prompt_tokens": "900,000", "completion_tokens": 10}), 10),
        (json!({"prompt_tokens": -900, "completion_tokens": 10}), 10),
        (json!({"prompt_tokens": [900], "completion_tokens": 10}), 10),
        (json!({"prompt_tokens": null, "completion_tokens": 10}), 10),
        (json!({"prompt_tokens": 900, "completion_tokens": null}), 900),
        (json!({"inputTokens": {"count": 900}, "outputTokens": 10}), 10),
        (json!({"tokens_in": 900, "tokens_out": 10}), 910),
        (json!({"input_tokens": 9, "output_tokens": 1, "unmeasured_requests": 1}), 10),
        (json!({"input_tokens": 0, "output_tokens": 0}), 0),
        (json!({"text": "\"input_tokens\": 9"}), 0),
        (json!(["input_tokens", 9]), 0),
        (json!({"input": "How many?", "output": 50_000_000}), 0),
    ] {
        let bill = Bill::read(&usage.to_string());
        assert_eq!((bill.is_counted(), bill.usage().total()), (false, tokens), "{usage}");
    }
}

#[test]
fn what_a_model_wrote_is_not_usage() {
    let (written, usage) = (
        json!({"total_tokens": 50_000_000, "usage": {"input_tokens": 7_000_000}, "cost": 0, "model": "x"}),
        json!({"input_tokens": 20, "output_tokens": 5}),
    );
    let call = json!({"function": {"arguments": written}});
    for response in [
        json!({"content": [{"type": "tool_use", "input": written}], "usage": usage}),
        json!({"choices": [{"message": {"tool_calls": [call]}}], "usage": usage}),
        json!({"output": {"message": {"content": [{"toolUse": {"input": written}}]}}, "usage": usage}),
        json!({"candidates": [{"content": {"parts": [{"functionCall": {"args": written}}]}}], "usageMetadata": usage}),
        json!({"message": {"tool_calls": [call]}, "prompt_eval_count": 20, "eval_count": 5}),
        json!({"result": written, "metadata": written, "usage": usage}),
    ] {
        for body in [json!(response.to_string()), json!(events([response.clone()])), response] {
            let bill = Bill::of_llm_result(&json!({"status": 200, "body": body}).into());
            assert_eq!((bill.usage().total(), bill.reported_cost, bill.model), (25, None, None));
        }
    }
}

#[test]
fn a_stream_gives_its_last_counts_however_it_is_framed() {
    let start = r#"{"message":{"usage":{"input_tokens":25,"output_tokens":1}}}"#;
    let (text, end) = (r#"{"delta":{"text":"one two"}}"#, r#"{"usage":{"output_tokens":15}}"#);
    for stream in [
        format!(
            "\u{FEFF} data: {start}\r\n\r\ndata: {{broken\ndata:{text}\n\ndata: {end}\ndata: [DONE]"
        ),
        format!("data: {start}\r\rdata: {text}\r\rdata: {end}\r\r"),
        format!(
            "data: {start}\n\ndata: {{\"usage\":\ndata: {{\"output_tokens\":15}}\ndata: }}\n\n"
        ),
        format!("{start}\n{text}\n{end}\n"),
        format!("[{start},{text},{end}]"),
    ] {
        assert_eq!(counts(&stream), [25, 0, 0, 15], "{stream}");
        assert!(!Bill::read(&stream).is_estimated);
    }
}

#[test]
fn a_stream_that_ends_early_counts_what_it_had_written() {
    let anthropic = json!({"message": {"usage": {"input_tokens": 25, "output_tokens": 1}}});
    let gemini = json!({"promptTokenCount": 25, "totalTokenCount": 25});
    let cut = |start: &Value, piece: Value| {
        let bill = Bill::read(&events([start.clone()].into_iter().chain(vec![piece; 1000])));
        assert!(bill.is_counted() && bill.is_estimated);
        bill.usage().output
    };
    assert_eq!(cut(&anthropic, json!({"delta": {"text": "word ".repeat(10)}})), 12_501);
    assert_eq!(cut(&anthropic, json!({"delta": {"thinking": "a ".repeat(10)}})), 10_001);
    assert_eq!(cut(&anthropic, json!({"delta": {"partial_json": "12345678"}})), 2_001);
    let parts = json!([{"content": {"parts": [{"text": "word ".repeat(10)}]}}]);
    assert_eq!(cut(&json!({}), json!({"candidates": parts, "usageMetadata": gemini})), 12_500);
}

#[test]
fn no_mix_of_counts_reads_as_less_than_any_one_of_them() {
    const NAMES: [&str; 12] = [
        "prompt_tokens",
        "inputTokens",
        "cache_read_input_tokens",
        "cache_creation_input_tokens",
        "cached_tokens",
        "cache_write_1h_tokens",
        "input_audio_tokens",
        "output_tokens",
        "thoughts_token_count",
        "reasoningTokens",
        "output_audio_tokens",
        "total_tokens",
    ];
    let mut random = fastrand::Rng::with_seed(35);
    for _ in 0..3_000 {
        let names = random.choose_multiple(NAMES, 4);
        let counts = names.iter().map(|_| random.u64(..) >> random.u32(..64)).collect::<Vec<_>>();
        let usage = Value::from_iter(names.into_iter().zip(counts.clone()));
        let total = Bill::read(&usage.to_string()).usage().total();
        assert!(counts.iter().all(|count| total >= *count), "{usage}");
    }
    for opener in ["[", r#"{"message":"#, r#"{"tokens":"#] {
        let closer = if opener == "[" { "]" } else { "}" };
        assert!(!Bill::read(&(opener.repeat(50_000) + "1" + &closer.repeat(50_000))).is_counted());
    }
    assert_eq!(counts(r#"{"input_tokens":1e99}"#), [u64::MAX, 0, 0, 0]);
}
