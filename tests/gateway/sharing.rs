//! An SDK, the hook or the proxy on the same run as the gateway.

use std::thread;

use crate::world::*;

fn count_of(run: &Run, kind: &str) -> usize {
    kinds(run).list().iter().filter(|own| **own == kind).count()
}

#[test]
fn a_call_is_counted_and_logged_once_whichever_door_logs_it_first() {
    let world = World::new(refunding(json!({"policy": rate_limit(2)})));
    let run = world.server.with_key(&world.key).run();
    let mut chat = world.chat().header("X-Checkrein-Run", &run.id);
    let by_server = format!("mcp__billing__{REFUND}");
    world.provider.will([Say::call(&by_server, refund(5)), Say::call(REFUND, refund(6))]);

    chat.say("Refund me");
    run.allows(&by_server, refund(5));
    world.server.crash();
    run.allows(REFUND, refund(5));
    run.called(REFUND, refund(5));
    args_in(&chat.results(["done"]).next()).is(json!([refund(6)]));

    run.allows(REFUND, refund(6));
    // The gateway's word is good for one call, and the limit is now used up.
    run.blocks(REFUND, refund(6));
    chat.results(["done"]).next();
    run.called(REFUND, refund(6));
    assert_eq!(count_of(&run, "tool_call"), 3);
}

#[test]
fn a_call_that_the_hook_and_the_proxy_both_report_is_logged_once() {
    let limited = json!({"policies": [{"tools": [REFUND], "policy": rate_limit(2)}]});
    let by_server = format!("mcp__billing__{REFUND}");
    for order in [[REFUND, by_server.as_str()], [by_server.as_str(), REFUND]] {
        let world = World::new(limited.clone());
        world.provider.will([(); 2].map(|()| Say::call(&by_server, refund(5))));
        let mut chat = world.chat();
        chat.say("Refund me twice");
        for count in 1..=2 {
            order.iter().for_each(|name| _ = chat.run().allows(name, refund(5)));
            order.iter().for_each(|name| _ = chat.run().called(name, refund(5)));
            chat.results(["done"]).next();
            assert_eq!(count_of(chat.run(), "tool_call"), count);
        }
        chat.run().blocks(REFUND, refund(5));
    }
}

#[test]
fn a_delivered_call_does_not_pass_as_one_with_other_rules() {
    let strict = json!({"tools": ["mcp__live__*"], "policy": refund_cap(1)});
    let world = World::new(merged(refunding(json!({})), json!({"policies": [strict]})));
    world.provider.will([Say::call(&format!("mcp__trial__{REFUND}"), refund(5))]);
    let mut chat = world.chat();
    chat.say("Refund me");
    chat.run().blocks(&format!("mcp__live__{REFUND}"), refund(5));
}

#[test]
fn an_edit_is_the_same_call_once_claude_code_has_filled_in_its_default() {
    let world = World::new(json!({"policies": [{"tools": ["Edit"], "policy": rate_limit(1)}]}));
    world.provider.will([Say::call("Edit", json!({"new_string": "a"}))]);
    let mut chat = world.chat();
    chat.say("Edit it");
    let filled = |all| json!({"new_string": "a", "replace_all": all});
    chat.run().blocks("Edit", filled(true));
    chat.run().allows("Edit", filled(false));
    chat.run().called("Edit", filled(false));
    chat.results(["done"]).next();
    assert_eq!(count_of(chat.run(), "tool_call"), 2, "the block, and the call");
}

#[test]
fn a_call_is_approved_once() {
    let world = World::new(supervised(json!({})));
    world.provider.will([Say::call(REFUND, refund(900))]);
    let mut chat = world.chat();
    thread::scope(|scope| {
        scope.spawn(|| world.pending_approval().approve().ok());
        chat.say("Refund me");
    });
    chat.run().allows(REFUND, refund(900));
    chat.run().called(REFUND, refund(900));
    chat.results(["done"]).next();
    assert_eq!((count_of(chat.run(), "approval_gate"), count_of(chat.run(), "tool_call")), (1, 1));
    chat.run().resume().has(json!({"approvals": []}));
    chat.run().escalates(REFUND, refund(900));
}

#[test]
fn a_delivered_call_does_not_pass_the_brakes_or_newer_rules() {
    for edit in [json!({"kill_switch": true}), refunding(json!({"policy": refund_cap(1)}))] {
        let world = World::new(refunding(json!({})));
        world.provider.will([Say::call(REFUND, refund(5))]);
        let mut chat = world.chat();
        chat.say("Refund me");
        world.server.edit(edit);
        chat.run().blocks(REFUND, refund(5));
    }
}

#[test]
fn a_turn_that_an_sdk_logs_too_is_charged_once() {
    let world = World::new(json!({}));
    let reply = world.chat().user("Hi").send();
    let (run, step) = (
        world.run_of(&reply),
        json!({"type": "llm_turn", "model": "test", "usage": reply.ok()["usage"]}),
    );
    run.step(merged(step.clone(), json!({"model": "gpt-5-test"}))).ok();
    assert_eq!(charged_micros(&run), 2 * world.provider.billed_micros(), "it is another model's");
    run.step(&step).ok();
    assert_eq!(charged_micros(&run), 2 * world.provider.billed_micros());
    run.step(&step).ok();
    assert_eq!(charged_micros(&run), 3 * world.provider.billed_micros());
}
