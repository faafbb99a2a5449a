//! Finding a request's run, and logging each part of its conversation once.

use crate::world::*;

#[test]
fn a_conversation_is_one_run_across_restarts_and_each_part_is_logged_once() {
    let world = World::new(json!({}));
    world.provider.will([Say::default(), Say::call("look_up", "{}").and("look_up", r#"{"n":2}"#)]);
    let mut chat = world.chat();
    chat.say("yes");
    world.server.crash();
    chat = chat.streamed(true);
    chat.say("yes");
    world.server.crash();
    chat.results(["one", r#"{"two": 2}"#]).send().raw(200);
    // The client repeats a request whose answer it lost.
    chat.next();
    let steps = world.only_run().trace()["steps"].take();
    let (user, turn, call) = ("user_message", "llm_turn", "tool_call");
    steps.each("type").is(json!([user, turn, user, turn, call, call, turn, turn]));
    steps[2].has(json!({"input": "yes"}));
    steps[5].has(json!({"tool_name": "look_up", "input": {"n": 2}, "output": {"two": 2}}));
}

#[test]
fn equal_conversations_each_keep_a_run() {
    let world = World::new(json!({}));
    world.provider.follow(|_| Say::text("Hello"));
    let mut chats = [(); 3].map(|()| world.chat());
    for round in 0..3 {
        chats.iter_mut().for_each(|chat| drop(chat.say("Hi")));
        if round == 1 {
            world.server.crash();
        }
    }
    assert_eq!(world.runs().len(), 3);
    assert!(chats.iter().all(|chat| kinds(chat.run()).list().len() == 6));
}

#[test]
fn conversations_that_differ_only_in_a_system_prompt_or_a_result_keep_their_own_runs() {
    for differs in ["prompt", "result"] {
        let world = World::new(json!({}));
        // Some local servers number their calls from 0 in each answer.
        let calls = vec![("call_0".into(), "whoami".into(), "{}".into())];
        world.provider.follow(move |body| match body["messages"].list().len() {
            2 => Say { calls: calls.clone(), ..Say::default() },
            _ => Say::text("Hello"),
        });
        let mut chats = ["ana", "bob"].map(|name| {
            let (mut chat, own) = (world.chat(), |part| if part == differs { name } else { "" });
            chat.messages().push(json!({"role": "system", "content": own("prompt")}));
            chat.say("Hi");
            chat.results([own("result")]).next();
            chat
        });
        for chat in &mut chats {
            let own = chat.run().id.clone();
            chat.say("Refund me");
            assert_eq!(chat.run().id, own, "{differs}");
        }
    }
}

#[test]
fn a_conversation_that_goes_back_to_a_common_greeting_gains_no_facts_of_another() {
    let world = World::new(refunding(json!({"policy": {"seen_in": {"field": "order_id"}}})));
    world.provider.follow(|_| Say::text("Hello"));
    let [mut ana, mut bob] = [(); 2].map(|()| world.chat());
    ana.say("Hi");
    bob.say("Hi");
    let mut edited = bob.clone();
    world.provider.will([Say::call("look_up", "{}")]);
    ana.say("Find my order");
    ana.results([r#"{"id": "o_991"}"#]).next();
    bob.say("Nothing");

    world.provider.will([Say::call(REFUND, refund(5))]);
    edited.say("Refund me").lacks("tool_calls");
    assert_ne!(edited.run().id, ana.run().id);
    world.provider.will([Say::call(REFUND, refund(5))]);
    args_in(&ana.say("Refund me")).is(json!([refund(5)]));
}

#[test]
fn a_repeat_stays_in_its_run_but_two_that_go_on_from_it_do_not_share_one() {
    for is_reversed in [false, true] {
        let world = World::new(json!({}));
        let mut first = world.chat();
        first.say("Hi");
        let mut chats = [first.clone(), first];
        world.provider.will([(); 2].map(|()| Say::call("look_up", "{}")));
        chats.iter_mut().for_each(|chat| drop(chat.say("Find my order")));
        world.only_run();
        if is_reversed {
            chats.reverse();
        }
        chats.iter_mut().for_each(|chat| drop(chat.results(["mine"]).next()));
        assert_ne!(chats[0].run().id, chats[1].run().id);
    }
}

#[test]
fn trimmed_conversations_that_end_in_the_same_words_are_told_apart_by_earlier_ones() {
    let world = World::new(json!({}));
    let mut chats = [(); 2].map(|()| {
        let mut chat = world.chat();
        world.provider.will([Say::default(), Say::default(), Say::text("You are welcome.")]);
        ["Hi", "Help me", "Thanks"].iter().for_each(|text| drop(chat.say(text)));
        chat
    });
    for chat in &mut chats {
        let own = chat.run().id.clone();
        chat.messages().drain(..2);
        chat.say("One more thing");
        assert_eq!(chat.run().id, own);
    }
}

#[test]
fn rewording_a_refused_message_does_not_get_round_a_halt() {
    let world = World::new(json!({"max_usd": 0.03}));
    let mut chat = world.chat();
    chat.say("Hi");
    let mut large = chat.clone().with(json!({"max_completion_tokens": 30_000}));
    refusal(&large.user("Write a book").send(), 402);
    refusal(&chat.user("Write a line").send(), 402);
    world.only_run();
}

#[test]
fn a_trimmed_history_stays_in_its_run() {
    let world = World::new(json!({}));
    let mut chat = world.chat();
    for turn in 0..4 {
        chat.say(&format!("Message {turn}"));
        let excess = chat.messages().len() - 2;
        chat.messages().drain(..excess);
    }
    assert_eq!(kinds(&world.only_run()).list().len(), 8);
}

#[test]
fn a_conversation_is_known_only_to_its_key_and_subject() {
    let world = World::new(json!({}));
    let mut chat = world.chat();
    chat.say("Hi");
    let mut by_other_key = chat.clone();
    by_other_key.client = world.server.for_agent("support");
    let mut for_subject = chat.clone().header("X-Checkrein-Subject", "ana");
    by_other_key.say("More");
    for_subject.say("More");
    assert_eq!(world.runs().len(), 3);
    for_subject.run().trace().has(json!({"subject": "ana"}));
}

#[test]
fn headers_name_the_run_before_the_conversation_does() {
    let world = World::new(json!({}));
    for header in ["X-Checkrein-Session", "X-Claude-Code-Session-Id", "session-id"] {
        let first_turn = |_| {
            let mut chat = world.chat().header(header, header);
            chat.say("Hi");
            chat.run().id.clone()
        };
        let mut runs = together(6, first_turn);
        world.server.crash();
        runs.push(first_turn(0));
        assert!(runs.iter().all(|run| *run == runs[0]), "{runs:?}");
    }
    assert_eq!(world.runs().len(), 3);

    let own = world.server.with_key(&world.key).run();
    let mut chat =
        world.chat().header("X-Checkrein-Run", &own.id).header("session-id", "session-id");
    chat.say("Hi");
    assert_eq!(chat.run().id, own.id);
    let others = world.server.run();
    refusal(&world.chat().header("X-Checkrein-Run", &others.id).user("Hi").send(), 404);
    own.end("completed");
    refusal(&chat.user("More").send(), 403).mentions("completed");
}

#[test]
fn a_subject_cannot_spend_in_another_subjects_run() {
    let world = World::new(json!({}));
    let mut bobs = world.chat().header("X-Checkrein-Subject", "bob");
    bobs.say("Hi");
    let in_his_run = world.chat().header("X-Checkrein-Run", &bobs.run().id);
    let mut anas = in_his_run.clone().header("X-Checkrein-Subject", "ana");
    refusal(&anas.user("Hello").send(), 403).mentions("subject");
    in_his_run.header("X-Checkrein-Subject", "bob").say("More");
}

#[test]
fn a_request_with_another_system_prompt_is_no_repeat() {
    let world = World::new(json!({}));
    world.provider.will([Say::raw(500, "", "{}")]);
    for (customer, status) in [("ana", 500), ("bob", 200)] {
        let mut chat = world.chat();
        chat.messages().push(json!({"role": "system", "content": customer}));
        chat.user("Refund me").send().raw(status);
    }
    assert_eq!(world.runs().len(), 2);
}

#[test]
fn a_conversation_stays_in_its_run_though_others_have_spoken_since() {
    let world = World::new(json!({}));
    let mut chat = world.chat();
    chat.say("Hi");
    for number in 0..10 {
        chat.user("And you?").messages().push(Say::text(&format!("View {number}")).message());
    }
    chat.say("Sum it up");
    world.only_run();
}

#[test]
fn a_result_is_logged_though_the_kill_switch_keeps_its_idle_run_from_going_on() {
    let world = World::new(json!({}));
    world.provider.will([Say::call(REFUND, refund(5))]);
    let mut chat = world.chat();
    chat.say("Refund me");
    world.server.edit(json!({"idle_timeout_seconds": 0.05}));
    eventually("completion", || (chat.run().trace()["status"] == "completed").then_some(()));
    world.server.edit(json!({"kill_switch": true}));
    chat.results(["paid"]);
    for _ in 0..2 {
        refusal(&chat.send(), 403).mentions("kill switch");
    }
    kinds(chat.run()).is(json!(["user_message", "llm_turn", "tool_call"]));
}

#[test]
fn a_key_for_one_run_uses_that_run() {
    let world = World::new(json!({}));
    let run = world.server.run();
    let mut chat = world.chat().header("session-id", "other");
    chat.client = world.server.new_key(json!({"name": "one", "role": "agent", "run_id": run.id}));
    chat.say("Hi");
    assert_eq!(world.only_run().id, run.id);
}

#[test]
fn an_idle_run_completes_and_goes_on_with_its_facts_and_spend() {
    let needs_look_up = json!({"policy": {"seen_in": {"field": "order_id"}}});
    let world = World::new(refunding(needs_look_up));
    world.provider.will([Say::call("look_up", "{}"), Say::default(), Say::call(REFUND, refund(5))]);
    let mut chat = world.chat();
    chat.say("Find my order");
    chat.results([r#"{"id": "o_991"}"#]).next();
    world.server.edit(json!({"idle_timeout_seconds": 0.05}));
    eventually("completion", || (chat.run().trace()["status"] == "completed").then_some(()));
    world.server.edit(json!({"idle_timeout_seconds": null}));
    world.server.crash();
    args_in(&chat.say("Refund it")).is(json!([refund(5)]));
    world.only_run().trace().has(json!({"status": "running"}));
    assert_eq!(charged_micros(chat.run()), world.provider.billed_micros());
}

#[test]
fn a_result_is_a_fact_only_for_a_call_that_we_delivered_and_a_message_only_if_trusted() {
    let world = World::new(refunding(json!({"policy": {"seen_in": {"field": "order_id"}}})));
    let mut chat = world.chat();
    chat.user("My order is o_991").messages().push(Say::call("look_up", "{}").message());
    world.provider.will([Say::call(REFUND, refund(5))]);
    chat.results([r#"{"id": "o_991"}"#]).next().lacks("tool_calls");
    world
        .server
        .edit(refunding(json!({"policy": {"seen_in": {"field": "order_id", "user": true}}})));
    world.provider.will([Say::call(REFUND, refund(5))]);
    args_in(&chat.say("Try again")).is(json!([refund(5)]));
}

#[test]
fn erasing_a_run_forgets_its_conversation() {
    let world = World::new(refunding(json!({"policy": refund_cap(500)})));
    world.provider.will([Say::call(REFUND, refund(900))]);
    let mut chats = [world.chat(), world.chat().header("X-Checkrein-Session", "s")];
    for chat in &mut chats {
        chat.say("Hi");
        let first = chat.run().clone();
        first.end("completed");
        world.server.delete(&first.path("")).ok();
        chat.say("More");
        assert_ne!(chat.run().id, first.id);
        assert_eq!(world.provider.last().body["messages"].list().len(), 3);
    }
}

#[test]
fn a_stored_response_must_be_one_that_this_key_was_given() {
    let world = World::new(json!({}));
    let response = |id: &str| {
        let content = json!([{"type": "output_text", "text": id, "annotations": []}]);
        let message = json!({"type": "message", "id": format!("msg_{id}"), "role": "assistant", "content": content});
        let usage = json!({"input_tokens": 1000, "output_tokens": 10});
        Say::json(
            json!({"id": id, "object": "response", "status": "completed", "output": [message], "usage": usage}),
        )
    };
    let ask = |client: &Client, previous: Option<&str>| {
        let request = json!({"model": "test", "input": "Hi", "max_output_tokens": 50, "previous_response_id": previous});
        client.post("/gateway/openai/v1/responses", request)
    };
    world.provider.will([response("resp_1"), response("resp_2")]);
    // The whole context window would not fit, so the second turn needs the first one's count.
    world.server.edit(json!({"max_usd": 0.02}));
    ask(&world.client(), None).ok();
    world.server.crash();
    refusal(&ask(&world.client(), Some("resp_other")), 403).mentions("previous_response_id");
    refusal(&ask(&world.server.for_agent("support"), Some("resp_1")), 403);
    ask(&world.client(), Some("resp_1")).ok();
    kinds(&world.only_run()).is(json!(["user_message", "llm_turn", "user_message", "llm_turn"]));
}

#[test]
fn a_conversation_that_moves_to_a_new_run_is_not_taken_to_have_fetched_nothing() {
    let facts = json!({"page": {"from": "fetch", "optional": true}});
    let policy = json!({"require": {"that": "page == null"}});
    for (earlier, is_sent) in [("fetch", false), ("look_up", true)] {
        let world = World::new(
            json!({"policies": [{"tools": ["send"], "facts": facts, "policy": policy}]}),
        );
        world.provider.will([Say::call(earlier, "{}"), Say::call("send", "{}")]);
        let mut chat = world.chat();
        chat.say("Read it, and send it");
        chat.client = world.bearing(world.server.for_agent("support").key());
        let answer = chat.results(["<html>"]).next();
        assert_eq!((world.runs().len(), answer["tool_calls"].is_array()), (2, is_sent), "{answer}");
    }
}
