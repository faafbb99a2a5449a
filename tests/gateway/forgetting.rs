//! What is left of a conversation's values.

use crate::world::*;

const NAME: &str = "Zq7xWmKp3vB9";
const WORDS: &str = "hT5kQz8JwYd2";

fn capped(fields: Value) -> World {
    let agent = merged(refunding(json!({"policy": refund_cap(500)})), fields);
    World::configured(agent, "wipe_after_seconds = 0\n")
}

fn refund_call(amount: u64) -> Say {
    Say::call(REFUND, json!({"order_id": WORDS, "amount_usd": amount}))
}

#[test]
fn a_subjects_conversation_is_erased_with_its_hidden_turns() {
    let world = capped(json!({}));
    world.provider.will([refund_call(900), refund_call(400)]);
    world.chat().header("X-Checkrein-Subject", NAME).say(WORDS);
    assert!(world.server.has_on_disk(NAME));
    world.server.delete(&format!("/subjects/{NAME}")).ok().has(json!({"runs": 1}));
    world.server.forgets(NAME);
    world.server.forgets(WORDS);
}

#[test]
fn the_model_and_the_client_get_redacted_values_which_go_when_the_conversation_ends() {
    const CARD: &str = "4111 1111 1111 1111";
    let world = capped(json!({"redact": {"fields": ["order_id"], "kinds": ["card_number"]}}));
    world.provider.will([refund_call(900), refund_call(400), refund_call(300)]);
    let mut chat = world.chat();
    args_in(&chat.say(CARD))[0]["order_id"].is(json!(WORDS));
    world.server.crash();
    chat.results([CARD]).next();
    assert_eq!(world.provider.last().body.to_string().matches(WORDS).count(), 2);
    assert!(!world.server.has_on_disk(CARD));
    assert_eq!(world.server.answers_with(WORDS), ["/backup"]);

    chat.run().end("completed");
    world.server.forgets(WORDS);
    chat.results(["late"]).next();
    let steps = chat.run().trace()["steps"].take();
    let late = steps.list().iter().find(|step| step["output"] == "late").unwrap();
    late["input"].is(json!({"order_id": "[redacted]", "amount_usd": 300}));
}
