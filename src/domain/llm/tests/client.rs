//! A client that fails on what the vendors' SDKs fail on, and on what a provider would refuse.

use super::*;

#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    pub id: String,
    pub text: String,
    /// The id, name and arguments of each.
    pub calls: Vec<(String, String, Value)>,
    pub tokens: (u64, u64),
    /// What it sends back.
    pub entries: Vec<Value>,
}

pub fn events(way: Way, bytes: &[u8]) -> Vec<Value> {
    match way.1 {
        Framing::Whole => vec![parse(bytes)],
        Framing::Array => list(&parse(bytes)).to_vec(),
        Framing::Events => {
            let data =
                str::from_utf8(bytes).unwrap().lines().filter_map(|l| l.strip_prefix("data: "));
            data.filter(|data| *data != "[DONE]").map(|data| parse(data.as_bytes())).collect()
        }
    }
}

fn append(text: &mut Value, more: &Value) {
    *text = json!(format!("{}{}", string(text), string(more)));
}

pub fn receive(way: Way, bytes: &[u8]) -> Seen {
    let (events, mut seen) = (events(way, bytes), Seen::default());
    for event in &events {
        let inner = event.get("message").or(event.get("response")).unwrap_or(event);
        if let Some(id) = inner.get("id").or(inner.get("responseId")).map(string) {
            assert!(seen.id.is_empty() || seen.id == id, "a second id");
            seen.id = id.into();
        }
        let usage = inner.get("usage").or(inner.get("usageMetadata")).unwrap_or(&Value::Null);
        let count = |names: [&str; 3]| names.iter().find_map(|name| usage[name].as_u64());
        let input = count(["prompt_tokens", "input_tokens", "promptTokenCount"]);
        let output = count(["completion_tokens", "output_tokens", "candidatesTokenCount"]);
        seen.tokens = (input.unwrap_or(seen.tokens.0), output.unwrap_or(seen.tokens.1));
    }
    seen.entries = match way.0 {
        Api::Chat => chat(&events),
        Api::Responses => responses(&events),
        Api::Anthropic => anthropic(&events),
        Api::Gemini => gemini(&events),
    };
    for part in seen.entries.iter().flat_map(parts) {
        seen.text += part["text"].as_str().or(part["content"].as_str()).unwrap_or_default();
        seen.calls.extend(call_in(part));
    }
    seen
}

/// An entry, and whatever is listed in it.
fn parts(entry: &Value) -> impl Iterator<Item = &Value> {
    let inner = ["content", "parts", "tool_calls"].into_iter().flat_map(|name| list(&entry[name]));
    std::iter::once(entry).chain(inner)
}

fn call_in(part: &Value) -> Option<(String, String, Value)> {
    let call = part.get("function").or(part.get("functionCall")).unwrap_or(part);
    let written = call.get("arguments").map(|text| parse(string(text).as_bytes()));
    let arguments = written.or(call.get("input").or(call.get("args")).cloned())?;
    let id = part.get("call_id").or(part.get("id")).unwrap_or(&call["name"]);
    Some((string(id).into(), string(&call["name"]).into(), arguments))
}

fn chat(events: &[Value]) -> Vec<Value> {
    let (mut message, mut calls, mut reasons) = (json!({}), Vec::new(), Vec::new());
    for choice in events.iter().flat_map(|event| list(&event["choices"])) {
        assert!(reasons.is_empty(), "a choice went on after its end");
        reasons.extend(choice["finish_reason"].as_str());
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        ["role", "content"].iter().for_each(|name| append(&mut message[name], &delta[name]));
        for call in list(&delta["tool_calls"]) {
            assert!(choice.get("delta").is_none() || call["index"] == calls.len());
            calls.push(call.clone());
            message["tool_calls"] = json!(calls);
        }
    }
    assert_eq!(message["role"], "assistant");
    assert_eq!(reasons[0] == "tool_calls", !calls.is_empty());
    vec![message]
}

fn responses(events: &[Value]) -> Vec<Value> {
    let last = events.last().unwrap();
    let Some(response) = last.get("response") else { return list(&last["output"]).to_vec() };
    let (mut done, mut streamed) = (Vec::new(), Vec::new());
    for (sequence, event) in events.iter().enumerate() {
        assert_eq!(event["sequence_number"], sequence);
        assert_eq!(event["type"] == "response.created", sequence == 0);
        let index = event["output_index"].as_u64().unwrap_or_default() as usize;
        match string(&event["type"]) {
            "response.output_item.added" => {
                assert_eq!(index, streamed.len());
                streamed.push(Value::Null);
            }
            "response.output_item.done" => {
                let item = &event["item"];
                let whole = item.get("arguments").unwrap_or(&item["content"][0]["text"]);
                assert_eq!((index, whole), (done.len(), &streamed[index]));
                done.push(item.clone());
            }
            name if name.ends_with(".delta") => append(&mut streamed[index], &event["delta"]),
            _ => {}
        }
    }
    assert_eq!(list(&response["output"]), done);
    done
}

fn anthropic(events: &[Value]) -> Vec<Value> {
    let (mut blocks, mut reason) =
        (list(&events[0]["content"]).to_vec(), &events[0]["stop_reason"]);
    for (at, event) in events.iter().enumerate().filter(|(_, event)| event.get("type").is_some()) {
        assert_eq!(event["type"] == "message_start", at == 0);
        assert_eq!(event["type"] == "message_stop", at == events.len() - 1);
        blocks.extend(event.get("content_block").cloned());
        reason = event["delta"].get("stop_reason").unwrap_or(reason);
        let Some(index) = event["index"].as_u64() else { continue };
        assert_eq!(index as usize, blocks.len() - 1);
        let block = blocks.last_mut().unwrap();
        for (name, piece) in event["delta"].as_object().into_iter().flatten() {
            match name.as_str() {
                "type" => {}
                "partial_json" => block["input"] = parse(string(piece).as_bytes()),
                name => append(&mut block[name], piece),
            }
        }
    }
    assert_eq!(reason == "tool_use", blocks.iter().any(|block| block["type"] == "tool_use"));
    vec![json!({"role": "assistant", "content": blocks})]
}

/// Google's SDK keeps a content for each chunk.
fn gemini(events: &[Value]) -> Vec<Value> {
    let candidates = Vec::from_iter(events.iter().map(|event| &event["candidates"][0]));
    for (at, candidate) in (1..).zip(&candidates) {
        assert_eq!(candidate.get("finishReason").is_some(), at == candidates.len());
        assert!(!list(&candidate["content"]["parts"]).is_empty());
    }
    candidates.iter().map(|candidate| candidate["content"].clone()).collect()
}

impl Seen {
    /// The answer, and then its calls' results or the user's next message.
    pub fn reply(&self, way: Way) -> Vec<Value> {
        let output = r#"{"ok":true}"#;
        let results = Vec::from_iter(self.calls.iter().map(|(id, name, _)| match way.0 {
            Api::Chat => json!({"role": "tool", "tool_call_id": id, "content": output}),
            Api::Responses => {
                json!({"type": "function_call_output", "call_id": id, "output": output})
            }
            Api::Anthropic => json!({"type": "tool_result", "tool_use_id": id, "content": output}),
            Api::Gemini => {
                json!({"functionResponse": {"name": name, "response": {"result": output}}})
            }
        }));
        let next = match way.0.wire().results_member() {
            _ if results.is_empty() => vec![way.user("Go on")],
            Some(member) => vec![json!({"role": "user", member: results})],
            None => results,
        };
        [self.entries.clone(), next].concat()
    }
}

/// Every call must have its result before anyone speaks again. Gemini's must be in order.
pub fn check_conversation(entries: &[Value]) {
    let mut waiting = Vec::new();
    for entry in entries {
        let is_answer = matches!(string(&entry["role"]), "assistant" | "model");
        assert!(!is_answer || waiting.is_empty(), "no result for {waiting:?}");
        for part in parts(entry) {
            let ids =
                [&part["tool_call_id"], &part["tool_use_id"], &part["functionResponse"]["name"]];
            let output = part.get("output").map(|_| &part["call_id"]);
            if let Some(id) = ids.into_iter().chain(output).find_map(Value::as_str) {
                let at = waiting.iter().position(|waiting| waiting == id).expect("a call");
                assert!(at == 0 || part.get("functionResponse").is_none());
                waiting.remove(at);
            }
            waiting.extend(call_in(part).map(|(id, ..)| id));
        }
        assert!(entry["role"] != "user" || waiting.is_empty(), "no result for {waiting:?}");
    }
    assert!(waiting.is_empty(), "no result for {waiting:?}");
}
