//! Streams as they come off a socket: in any pieces, damaged, and in each protocol.

use crate::world::*;

/// In the name, the id and the arguments of each call that must be refused.
const MARK: &str = "qzq";

fn capped() -> World {
    let forbidden = json!({"name": "qzq_wipe", "args_schema": {"not": {}}});
    let mut agent = refunding(json!({"policy": refund_cap(500)}));
    agent["tools"].as_array_mut().unwrap().push(forbidden);
    World::new(agent)
}

fn framed(events: &[Value]) -> String {
    let line = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(line).collect()
}

/// One protocol's request, and its stream of a text and a call, for 1,000 tokens in and 10 out.
struct Way {
    path: &'static str,
    request: Value,
    events: fn(id: &str, name: &str, args: &Value) -> Vec<Value>,
}

const TEXT: &str = "Paying é🤖";

fn ways() -> [Way; 4] {
    let messages = json!([{"role": "user", "content": "Refund me"}]);
    let request = json!({"model": "test", "max_tokens": 99, "stream": true, "messages": messages});
    let input = json!({"model": "test", "stream": true, "input": "Refund me"});
    let contents = json!({"contents": [{"role": "user", "parts": [{"text": "Refund me"}]}]});
    let gemini_path = "/gateway/gemini/v1beta/models/test:streamGenerateContent?alt=sse";
    [
        Way { path: CHAT, request: request.clone(), events: chat },
        Way { path: "/gateway/openai/v1/responses", request: input, events: responses },
        Way { path: "/gateway/anthropic/v1/messages", request, events: anthropic },
        Way { path: gemini_path, request: contents, events: gemini },
    ]
}

fn chat(id: &str, name: &str, args: &Value) -> Vec<Value> {
    let chunk = |delta: Value, reason: Option<&str>| json!({"id": "one", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
    let call = json!({"index": 0, "id": id, "type": "function", "function": {"name": name}});
    let rest = json!({"index": 0, "function": {"arguments": args.to_string()}});
    let usage = json!({"prompt_tokens": 1000, "completion_tokens": 10});
    vec![
        chunk(json!({"role": "assistant", "content": TEXT}), None),
        chunk(json!({"tool_calls": [call]}), None),
        chunk(json!({"tool_calls": [rest]}), None),
        chunk(json!({}), Some("tool_calls")),
        json!({"id": "one", "choices": [], "usage": usage}),
    ]
}

fn responses(id: &str, name: &str, args: &Value) -> Vec<Value> {
    let part = json!({"type": "output_text", "text": TEXT, "annotations": []});
    let message = json!({"type": "message", "id": "msg_1", "role": "assistant", "content": [part]});
    let call = json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id,
        "name": name, "arguments": args.to_string(), "status": "completed"});
    let item = |stage: &str, index: usize, item: &Value| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item});
    let whole = json!({"id": "resp_1", "object": "response", "status": "completed",
        "output": [message, call], "usage": {"input_tokens": 1000, "output_tokens": 10}});
    vec![
        json!({"type": "response.created", "response": {"id": "resp_1", "output": []}}),
        item("added", 0, &message),
        item("done", 0, &message),
        item("added", 1, &call),
        item("done", 1, &call),
        json!({"type": "response.completed", "response": whole}),
    ]
}

fn anthropic(id: &str, name: &str, args: &Value) -> Vec<Value> {
    let message = json!({"id": "msg_1", "type": "message", "role": "assistant", "content": [],
        "usage": {"input_tokens": 1000, "output_tokens": 1}});
    let block = |index: usize, start: Value, delta: Value| {
        [
            json!({"type": "content_block_start", "index": index, "content_block": start}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]
    };
    let mut events = vec![json!({"type": "message_start", "message": message})];
    let text = json!({"type": "text_delta", "text": TEXT});
    events.extend(block(0, json!({"type": "text", "text": ""}), text));
    let call = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
    let input = json!({"type": "input_json_delta", "partial_json": args.to_string()});
    events.extend(block(1, call, input));
    let (delta, usage) = (json!({"stop_reason": "tool_use"}), json!({"output_tokens": 10}));
    events.push(json!({"type": "message_delta", "delta": delta, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn gemini(id: &str, name: &str, args: &Value) -> Vec<Value> {
    let content = |part: Value| json!({"role": "model", "parts": [part]});
    let call = content(json!({"functionCall": {"id": id, "name": name, "args": args}}));
    let usage = json!({"promptTokenCount": 1000, "candidatesTokenCount": 10});
    vec![
        json!({"candidates": [{"content": content(json!({"text": TEXT}))}]}),
        json!({"candidates": [{"content": call, "finishReason": "STOP"}], "usageMetadata": usage}),
    ]
}

impl Way {
    fn allowed(&self) -> String {
        framed(&(self.events)("call_1", REFUND, &refund(5)))
    }

    /// Refused by its name or by its arguments, at random.
    fn refused(&self, random: &mut fastrand::Rng) -> String {
        let (name, amount) = if random.bool() { ("qzq_wipe", 5) } else { (REFUND, 987_654) };
        let args = json!({"order_id": MARK.repeat(random.usize(1..99)), "amount_usd": amount});
        framed(&(self.events)(&format!("call_{MARK}{}", random.u32(..)), name, &args))
    }

    fn ask(&self, world: &World) -> Reply {
        world.client().post(self.path, &self.request)
    }
}

/// Keep-alives come by the clock, and so differ from run to run.
fn said(reply: &Reply) -> Vec<Value> {
    let mut all = events(reply.raw(200));
    all.retain(|event| event["type"] != "ping" && event["type"] != "response.in_progress");
    all.iter_mut().for_each(|event| _ = event.as_object_mut().unwrap().remove("sequence_number"));
    all
}

#[test]
fn a_stream_that_comes_a_byte_at_a_time_gives_the_same_answer_and_charge() {
    let world = capped();
    for way in ways() {
        let [whole, split] = [usize::MAX, 1].map(|size| {
            world.provider.will([Say::stream(way.allowed(), size)]);
            way.ask(&world)
        });
        assert!(whole.text.contains(TEXT) && whole.text.contains(REFUND), "{whole:?}");
        assert_eq!(said(&whole), said(&split));
        assert_eq!([whole, split].map(|reply| charged_micros(&world.run_of(&reply))), [2080; 2]);
    }
}

#[test]
fn no_byte_of_a_refused_call_reaches_the_client() {
    let (world, mut random) = (capped(), fastrand::Rng::with_seed(19));
    for way in ways() {
        for refusals in [1, 2, 1, 2, 1, 2] {
            let mut tries = Vec::from_iter((0..refusals).map(|_| way.refused(&mut random)));
            tries.push(way.allowed());
            world.provider.will(tries.into_iter().map(|own| Say::stream(own, random.usize(1..99))));
            let reply = way.ask(&world);
            let text = reply.raw(200);
            assert!(text.contains(REFUND) && !text.contains("\"error\":{"), "{text}");
            assert!(!text.contains(MARK) && !text.contains("987654"), "{text}");
            assert!(world.provider.last().text.contains(MARK), "the model is shown its own call");
            assert_eq!(charged_micros(&world.run_of(&reply)), 2080 * (refusals + 1));
        }
    }
}

#[test]
fn a_stream_that_cannot_be_read_is_cut_and_its_call_is_not_passed() {
    let world = capped();
    for way in ways() {
        let events = (way.events)("call_1", REFUND, &refund(5));
        let first_of_call = events.iter().position(|own| own.to_string().contains(REFUND)).unwrap();
        let (before, after) = events.split_at(first_of_call);
        let (before, after) = (framed(before), framed(after));
        for rest in [
            format!("data: {{\"unfinished\n\n{after}"),
            format!("data: [1]\n\n{after}"),
            after[..after.find("amount_usd").unwrap()].into(),
        ] {
            world.provider.will([Say::stream(format!("{before}{rest}"), 40)]);
            let reply = way.ask(&world);
            let text = reply.raw(200);
            assert!(text.contains(TEXT) && text.contains("\"error\""), "{text}");
            assert!(!text.contains(REFUND) && !text.contains("o_991"), "{text}");
            let run = world.run_of(&reply);
            assert!(charged_micros(&run) > 0);
            let steps = run.trace()["steps"].take();
            steps.list().last().unwrap().has(json!({"type": "llm_turn", "estimated": true}));
        }
    }
}
