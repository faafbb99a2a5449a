//! What calls in flight hold is charged, bounded, and given back.

use crate::world::*;

fn small() -> World {
    World::configured(json!({}), "max_memory_bytes = 134217728")
}

fn charged(world: &World, purpose: &str) -> usize {
    let (reply, name) = (
        world.server.get("/metrics"),
        format!("checkrein_memory_charged_bytes{{use=\"{purpose}\"}} "),
    );
    reply.text.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

#[test]
fn open_streams_are_refused_once_their_requests_fill_a_keys_share() {
    let world = small();
    world.provider.follow(|request| Say { stalls: request["stream"] == true, ..Say::stall() });
    let large = world.chat().streamed(true).with(json!({"user": "x".repeat(1 << 20)}));
    let mut open = Vec::new();
    let refused = loop {
        let mut stream = large.clone().user("Hi").open().unwrap();
        if !stream.read_until("Let me think.") {
            break stream.text;
        }
        open.push(stream);
        assert!(open.len() < 48, "more than projects may be charged");
    };
    assert!(refused.starts_with("HTTP/1.1 503") && refused.contains("memory_full"), "{refused}");
    assert!(open.len() > 4 && charged(&world, "requests") > open.len() << 20);
    assert_eq!(world.provider.asked().len(), open.len());

    let mut by_other_key = world.chat();
    by_other_key.client = world.server.for_agent("support");
    by_other_key.say("Hi");
    drop(open);
    eventually("the memory to be free", || (charged(&world, "requests") == 0).then_some(()));
}

#[test]
fn a_calls_headers_are_charged_too() {
    let world = small();
    world.provider.will([Say::stall()]);
    std::thread::scope(|scope| {
        scope.spawn(|| world.chat().header("x-padding", &"x".repeat(60_000)).say("Hi"));
        world.provider.await_stalls(1);
        let held = charged(&world, "requests");
        world.provider.release();
        assert!(held > 60_000, "{held}");
    });
}

#[test]
fn calls_that_never_get_a_result_are_charged_and_the_oldest_give_way() {
    let world = small();
    world.provider.follow(|_| Say::call("write", json!({"text": "x".repeat(500_000)})));
    for turn in 0..24 {
        let mut chat = world.chat().header("X-Checkrein-Session", "one");
        assert_eq!(args_in(&chat.say(&format!("Turn {turn}"))).list().len(), 1);
    }
    let held = charged(&world, "runs");
    assert!((1_000_000..8_000_000).contains(&held), "{held}");
}
