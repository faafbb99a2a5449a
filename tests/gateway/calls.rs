//! Allowing, blocking and escalating the model's tool calls.

use std::thread;

use crate::world::*;

fn capped() -> World {
    World::new(refunding(json!({"policy": refund_cap(500)})))
}

fn roles(world: &World) -> Value {
    world.provider.last().body["messages"].each("role")
}

#[test]
fn after_a_block_the_model_is_asked_again_and_the_hidden_turn_is_put_back() {
    for is_streamed in [false, true] {
        let world = capped();
        let blocked = Say::call(REFUND, refund(987_654));
        world.provider.will([blocked.clone(), Say::call(REFUND, refund(400))]);
        let mut chat = world.chat().streamed(is_streamed);
        let answer = chat.say("Refund me");
        args_in(&answer).is(json!([refund(400)]));
        assert!(!answer.to_string().contains(&blocked.calls[0].0));
        world.provider.last().body["messages"][2]["content"].mentions("was blocked");

        world.server.crash();
        chat.results(["done"]).next();
        roles(&world).is(json!(["user", "assistant", "tool", "assistant", "tool"]));
        let steps = world.only_run().trace()["steps"].take();
        let (turn, call) = ("llm_turn", "tool_call");
        steps.each("type").is(json!(["user_message", turn, call, turn, call, turn]));
        steps[2].has(json!({"policy_decision": "block", "input": refund(987_654)}));
        assert_eq!(charged_micros(chat.run()), world.provider.billed_micros());
    }
}

#[test]
fn when_the_tries_run_out_the_client_is_told_why_in_text() {
    for is_streamed in [false, true] {
        let world = capped();
        world.provider.will([(); 3].map(|()| Say::call(REFUND, refund(900))));
        let mut chat = world.chat().streamed(is_streamed);
        chat.say("Refund me").lacks("tool_calls")["content"].mentions(REFUND).mentions("500");
        assert_eq!(world.provider.asked().len(), 3);
        chat.say("Never mind");
        world.only_run();
    }
}

#[test]
fn a_forced_call_that_stays_blocked_is_an_error() {
    let world = capped();
    world.provider.follow(|_| Say::call(REFUND, refund(900)));
    let mut chat = world.chat().with(json!({"tool_choice": "required"}));
    refusal(&chat.user("Refund me").send(), 403).mentions("was blocked");
}

#[test]
fn beside_an_allowed_call_a_blocked_one_becomes_text() {
    for is_streamed in [false, true] {
        let world = capped();
        world.provider.will([Say::call(REFUND, refund(900)).and(REFUND, refund(5))]);
        let mut chat = world.chat().streamed(is_streamed);
        let answer = chat.say("Refund both");
        args_in(&answer).is(json!([refund(5)]));
        answer["content"].mentions("was blocked");
        chat.results(["done"]).next();
        roles(&world).is(json!(["user", "assistant", "tool", "tool"]));
    }
}

#[test]
fn a_call_must_pass_the_schema_in_the_request_and_be_whole() {
    let world = World::new(json!({}));
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let tools = json!([{"type": "function", "function": {"name": "count", "parameters": schema}}]);
    world
        .provider
        .will([r#"{"n": "x"}"#, r#"{"n": 1"#, r#"{"n": 1}"#].map(|args| Say::call("count", args)));
    let mut chat = world.chat().with(json!({"tools": tools}));
    args_in(&chat.say("Count")).is(json!([{"n": 1}]));
    let steps = chat.run().trace()["steps"].take();
    steps[2].has(json!({"policy_decision": "block"}));
    steps[4].has(json!({"policy_decision": "block"}));
}

#[test]
fn rules_read_the_context_header() {
    let require = json!({"require": [{"id": "staff", "that": "context.role == 'staff'"}]});
    let world = World::new(refunding(json!({"policy": require})));
    world.provider.follow(|_| Say::call(REFUND, refund(5)));
    world.chat().say("Hi").lacks("tool_calls");
    let answer = world.chat().header("X-Checkrein-Context", r#"{"role": "staff"}"#).say("Hi");
    args_in(&answer).is(json!([refund(5)]));
}

#[test]
fn an_escalated_call_waits_with_keep_alives_and_goes_as_it_was_approved() {
    let world = World::new(supervised(json!({})));
    world
        .provider
        .will([Say { text: Some("One moment.".into()), ..Say::call(REFUND, refund(987)) }]);
    let mut stream = world.chat().streamed(true).user("Refund me").open().unwrap();
    assert!(stream.read_until("One moment.") && stream.read_until("\n:"));
    assert!(!stream.text.contains(REFUND), "{}", stream.text);
    world.pending_approval().post("/approve", json!({"args": refund(40)})).ok();
    assert!(stream.read_until("[DONE]"));
    assert!(
        stream.text.contains(r#"amount_usd\":40"#) && !stream.text.contains(":987"),
        "{}",
        stream.text
    );
}

#[test]
fn an_edit_must_pass_the_schema_in_the_request() {
    let world = World::new(json!({"unknown_tools": "escalate"}));
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let tools = json!([{"type": "function", "function": {"name": "count", "parameters": schema}}]);
    world.provider.will([Say::call("count", r#"{"n": 1}"#)]);
    thread::scope(|scope| {
        scope.spawn(|| world.pending_approval().post("/approve", json!({"args": {"n": "x"}})).ok());
        world.chat().with(json!({"tools": tools})).say("Count").lacks("tool_calls");
    });
}

#[test]
fn a_call_that_no_one_decides_in_time_takes_up_its_approval_when_it_is_repeated() {
    let world = World::new(supervised(json!({"gateway_wait_seconds": 0})));
    world.provider.will([(); 3].map(|()| Say::call(REFUND, refund(900))));
    let mut chat = world.chat();
    let answer = chat.say("Refund me");
    let approval = world.pending_approval();
    answer.lacks("tool_calls")["content"].mentions(&format!("/ui/approvals/{}", approval.id));
    chat.say("And now?")["content"].mentions(&approval.id);
    approval.approve().ok();
    world.server.crash();
    args_in(&chat.say("It is approved")).is(json!([refund(900)]));
    chat.results(["done"]).next();
    assert_eq!(world.server.get("/agent-approvals").ok()["approvals"].list().len(), 1);
    chat.run().resume().has(json!({"approvals": []}));
}

#[test]
fn a_call_whose_result_never_comes_shows_in_its_turn_without_secrets() {
    let world = World::new(json!({}));
    world.provider.will([Say::call("pay", json!({"card": "4111 1111 1111 1111", "usd": 5}))]);
    world.chat().say("Pay");
    let call = json!({"name": "pay", "arguments": {"card": "[card_number]", "usd": 5}});
    world.only_run().trace()["steps"][1]["output"]
        .is(json!({"content": null, "tool_calls": [call]}));
}

#[test]
fn an_allowed_call_does_not_outlast_its_rules_while_it_waits_for_another() {
    let world = World::new(supervised(json!({})));
    world.provider.will([Say::call("send", "{}").and(REFUND, refund(900))]);
    let answer = thread::scope(|scope| {
        scope.spawn(|| {
            let approval = world.pending_approval();
            world.server.edit(json!({"unknown_tools": "block"}));
            approval.approve().ok();
        });
        world.chat().say("Refund me, and tell me")
    });
    args_in(&answer).is(json!([refund(900)]));
    answer["content"].mentions("rules changed");
    let steps = world.only_run().trace()["steps"].take();
    steps.list().last().unwrap().has(json!({"tool_name": "send"}))["error"].mentions("not run");
}

#[test]
fn a_client_that_leaves_during_the_wait_keeps_its_approval_and_its_calls_are_closed() {
    let world = World::new(supervised(json!({})));
    world.provider.will([Say::call("send", "{}").and(REFUND, refund(900))]);
    let mut chat = world.chat().streamed(true);
    let stream = chat.user("Refund me").open().unwrap();
    let approval = world.pending_approval();
    drop(stream);
    let last_step = || world.only_run().trace()["steps"].list().last().cloned();
    let closed = eventually("a step", || last_step().filter(|step| step["tool_name"] == "send"));
    closed["error"].mentions("not delivered");
    approval.approve().ok();
    world.provider.will([Say::call(REFUND, refund(900))]);
    args_in(&chat.next()).is(json!([refund(900)]));
    world.only_run();
}

#[test]
fn a_denial_is_given_to_the_model() {
    let world = World::new(supervised(json!({})));
    world.provider.will([Say::call(REFUND, refund(900))]);
    thread::scope(|scope| {
        scope.spawn(|| world.pending_approval().post("/deny", json!({"note": "Too much"})).ok());
        world.chat().say("Refund me").lacks("tool_calls");
    });
    world.provider.last().body["messages"][2]["content"].mentions("Too much");
}

#[test]
fn the_kill_switch_ends_the_wait_for_a_person() {
    let world = World::new(supervised(json!({})));
    world.provider.will([Say::call(REFUND, refund(900))]);
    thread::scope(|scope| {
        scope.spawn(|| {
            world.pending_approval();
            world.server.edit(json!({"kill_switch": true}));
        });
        refusal(&world.chat().user("Refund me").send(), 403).mentions("kill_switch");
    });
}

#[test]
fn a_turn_that_takes_the_last_step_delivers_no_call() {
    let world = World::new(json!({"max_steps": 1}));
    world.provider.will([Say::call(REFUND, refund(5))]);
    refusal(&world.chat().user("Hi").send(), 402).mentions("budget_steps");
    world.chat().say("Text still passes");
}

#[test]
fn replay_and_suggestions_read_the_trace() {
    let world = World::new(refunding(json!({})));
    let mut chat = world.chat();
    for amount in [5, 900] {
        world.provider.will([Say::call(REFUND, refund(amount))]);
        chat.say("Refund me");
        chat.results(["done"]).next();
    }
    let report = chat.run().replay(json!([{"name": REFUND, "policy": refund_cap(500)}]));
    report.has(json!({"newly_blocked": 1, "skipped": 0}));
    let suggestion = world.server.post("/agents/support/suggest", "{}").ok();
    suggestion.has(json!({"runs": 1, "calls": 2}));
}
