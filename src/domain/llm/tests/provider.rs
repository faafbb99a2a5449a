//! Answers, as each provider writes them.

use super::*;

#[derive(Clone, Debug)]
pub struct Turn {
    /// Its ids and its usage follow from this.
    pub number: u64,
    pub text: String,
    pub calls: Vec<(String, Value)>,
    pub is_truncated: bool,
}

impl Turn {
    pub fn new(number: u64, text: &str, calls: &[(&str, Value)]) -> Self {
        let calls = calls.iter().map(|(name, input)| (name.to_string(), input.clone())).collect();
        Self { number, text: text.into(), calls, is_truncated: false }
    }

    pub fn call_id(&self, at: usize) -> String {
        format!("call_{:08}_{at:08}", self.number)
    }

    pub fn tokens(&self) -> (u64, u64) {
        (100 + self.number, 10 + self.number)
    }

    pub fn written(&self, way: Way) -> Vec<u8> {
        let (whole, events) = match way.0 {
            Api::Chat => self.chat(),
            Api::Responses => self.responses(),
            Api::Anthropic => self.anthropic(),
            Api::Gemini => self.gemini(),
        };
        frame(way, &if way.1 == Framing::Whole { vec![whole] } else { events })
    }

    fn reason(&self, [truncated, calls, text]: [&'static str; 3]) -> &'static str {
        [(self.is_truncated, truncated), (!self.calls.is_empty(), calls)]
            .into_iter()
            .find_map(|(applies, reason)| applies.then_some(reason))
            .unwrap_or(text)
    }

    fn chat(&self) -> (Value, Vec<Value>) {
        let (id, (input, output)) = (format!("id_{}", self.number), self.tokens());
        let usage = json!({"prompt_tokens": input, "completion_tokens": output});
        let reason = self.reason(["length", "tool_calls", "stop"]);
        let chunk = |delta: Value, reason: Value| {
            let logprobs = json!({"content": [{"token": delta.to_string()}]});
            let choice =
                json!({"index": 0, "delta": delta, "finish_reason": reason, "logprobs": logprobs});
            json!({"id": id, "model": "m", "choices": [choice], "usage": null})
        };
        let mut deltas = vec![json!({"role": "assistant", "content": ""})];
        deltas.extend(pieces(&self.text).map(|text| json!({"content": text})));
        let mut message = json!({"role": "assistant", "content": self.text});
        let mut calls = Vec::new();
        for (at, (name, input)) in self.calls.iter().enumerate() {
            let call = |arguments: &str| {
                let function = json!({"name": name, "arguments": arguments});
                json!({"index": at, "id": self.call_id(at), "type": "function", "function": function})
            };
            deltas.push(json!({"tool_calls": [call("")]}));
            let more =
                |piece| json!({"tool_calls": [{"index": at, "function": {"arguments": piece}}]});
            deltas.extend(pieces(&input.to_string()).map(more));
            calls.push(call(&input.to_string()));
            message["tool_calls"] = json!(calls);
        }
        let mut events = Vec::from_iter(deltas.into_iter().map(|delta| chunk(delta, Value::Null)));
        events.push(chunk(json!({}), json!(reason)));
        events.push(json!({"id": id, "model": "m", "choices": [], "usage": usage}));
        let logprobs = json!({"content": [{"token": message.to_string()}]});
        let choice =
            json!({"index": 0, "message": message, "finish_reason": reason, "logprobs": logprobs});
        (json!({"id": id, "model": "m", "choices": [choice], "usage": usage}), events)
    }

    fn responses(&self) -> (Value, Vec<Value>) {
        let (number, (input, output)) = (self.number, self.tokens());
        let mut items = vec![json!({
            "id": format!("rs_{number}"), "type": "reasoning", "summary": [], "encrypted_content": "x",
        })];
        items.extend((!self.text.is_empty()).then(|| {
            json!({
                "id": format!("msg_{number}"), "type": "message", "role": "assistant",
                "content": [{"type": "output_text", "text": self.text}],
            })
        }));
        items.extend(self.calls.iter().enumerate().map(|(at, (name, input))| {
            json!({
                "id": format!("fc_{number}_{at}"), "type": "function_call", "status": "completed",
                "call_id": self.call_id(at), "name": name, "arguments": input.to_string(),
            })
        }));
        let status = self.reason(["incomplete", "completed", "completed"]);
        let begun =
            json!({"id": format!("id_{number}"), "model": "m", "output": [], "usage": null});
        let mut whole = begun.clone();
        (whole["output"], whole["status"]) = (json!(items), json!(status));
        whole["usage"] = json!({"input_tokens": input, "output_tokens": output});
        let mut events = vec![json!({"type": "response.created", "response": begun})];
        for (at, item) in items.iter().enumerate() {
            let event = |name: &str, member: &str, value: Value| {
                let name = format!("response.{name}");
                json!({"type": name, "output_index": at, "item_id": item["id"], member: value})
            };
            events.push(event("output_item.added", "item", item.clone()));
            let text = pieces(string(&item["content"][0]["text"]));
            events.extend(text.map(|text| event("output_text.delta", "delta", json!(text))));
            let arguments = pieces(string(&item["arguments"]));
            events.extend(
                arguments.map(|one| event("function_call_arguments.delta", "delta", json!(one))),
            );
            events.push(event("output_item.done", "item", item.clone()));
        }
        events.push(json!({"type": format!("response.{status}"), "response": whole}));
        (0..).zip(&mut events).for_each(|(at, event)| event["sequence_number"] = json!(at));
        (whole, events)
    }

    fn anthropic(&self) -> (Value, Vec<Value>) {
        let (input, output) = self.tokens();
        let thinking = |place| json!({"type": "thinking", "thinking": "Hm.", "signature": format!("{place}{}", self.number)});
        let mut blocks = vec![thinking("before")];
        blocks.extend((!self.text.is_empty()).then(|| json!({"type": "text", "text": self.text})));
        for (at, (name, input)) in self.calls.iter().enumerate() {
            blocks.extend((at == 1).then(|| thinking("between")));
            blocks.push(
                json!({"type": "tool_use", "id": self.call_id(at), "name": name, "input": input}),
            );
        }
        let reason = self.reason(["max_tokens", "tool_use", "end_turn"]);
        let message = |content: &[Value], reason: Option<&str>, output| {
            json!({
                "id": format!("id_{}", self.number), "role": "assistant", "model": "m", "content": content,
                "stop_reason": reason, "usage": {"input_tokens": input, "output_tokens": output},
            })
        };
        let mut events = vec![json!({"type": "message_start", "message": message(&[], None, 1)})];
        for (index, block) in blocks.iter().enumerate() {
            let (mut start, mut deltas) = (block.clone(), Vec::new());
            for member in
                ["text", "thinking", "signature"].into_iter().filter(|m| block.get(m).is_some())
            {
                let all = string(&block[member]);
                let all =
                    if member == "signature" { vec![all.into()] } else { pieces(all).collect() };
                deltas.extend(
                    all.iter().map(|one| json!({"type": format!("{member}_delta"), member: one})),
                );
                start[member] = json!("");
            }
            if let Some(input) = block.get("input") {
                let delta = |one| json!({"type": "input_json_delta", "partial_json": one});
                deltas.extend(pieces(&input.to_string()).map(delta));
                start["input"] = json!({});
            }
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": start}),
            );
            let delta =
                |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
            events.extend(deltas.into_iter().map(delta));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let usage = json!({"output_tokens": output});
        events.push(
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        );
        events.push(json!({"type": "message_stop"}));
        (message(&blocks, Some(reason), output), events)
    }

    fn gemini(&self) -> (Value, Vec<Value>) {
        let (input, output) = self.tokens();
        let mut parts = Vec::from_iter(pieces(&self.text).map(|text| json!({"text": text})));
        for (at, (name, input)) in self.calls.iter().enumerate() {
            let mut part = json!({"functionCall": {"name": name, "args": input}});
            if at == 0 {
                part["thoughtSignature"] = json!(format!("before{}", self.number));
            }
            parts.push(part);
        }
        let reason = self.reason(["MAX_TOKENS", "STOP", "STOP"]);
        let chunk = |parts: &[Value], is_last: bool| {
            let mut candidate = json!({"index": 0, "content": {"role": "model", "parts": parts}});
            let mut usage = json!({"promptTokenCount": input});
            if is_last {
                (candidate["finishReason"], usage["candidatesTokenCount"]) =
                    (json!(reason), json!(output));
            }
            let id = format!("id_{}", self.number);
            json!({"candidates": [candidate], "usageMetadata": usage, "responseId": id, "modelVersion": "m"})
        };
        let count = parts.chunks(2).len();
        let events = (1..).zip(parts.chunks(2)).map(|(at, parts)| chunk(parts, at == count));
        (chunk(&parts, true), events.collect())
    }
}

fn pieces(text: &str) -> impl Iterator<Item = String> + use<> {
    let letters = Vec::from_iter(text.chars());
    Vec::from_iter(letters.chunks(9).map(String::from_iter)).into_iter()
}

pub fn frame(way: Way, events: &[Value]) -> Vec<u8> {
    let event = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!(": waiting\r\n\r\ndata: {event}\r\n\r\n"),
    };
    let body = match way.1 {
        Framing::Whole => format!("{:#}", events[0]),
        Framing::Array => format!("{:#}", json!(events)),
        Framing::Events => events.iter().map(event).collect(),
    };
    let is_chat_stream = way.0 == Api::Chat && way.1 == Framing::Events;
    (body + if is_chat_stream { "data: [DONE]\n\n" } else { "" }).into()
}
