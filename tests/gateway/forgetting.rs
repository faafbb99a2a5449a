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
