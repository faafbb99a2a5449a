//! Many callers under one cap, with cut streams and crashes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use crate::world::*;

const CALLERS: usize = 200;
const CAP_MICROS: u64 = 3_000_000;

#[test]
fn what_the_provider_bills_never_passes_the_cap_or_what_is_charged() {
    let world = World::new(merged(
        monthly_usd(CAP_MICROS as f64 / 1e6),
        json!({"gateway_wait_seconds": 0.2}),
    ));
    // A request's text decides its fate, and half are billed their whole limit.
    world.provider.follow(|request| {
        let mut random =
            fastrand::Rng::with_seed(request["messages"][0]["content"].string().parse().unwrap());
        let (stalls, breaks) = (request["user"] == "leaves", random.u8(..8) == 0);
        Say { output: Some(random.u64(1..1000)), stalls, breaks, ..Say::text("Some text.") }
    });
    let has_crashed = AtomicBool::new(false);
    let call_until_refused = |caller: usize| {
        let mut random = fastrand::Rng::with_seed(caller as u64);
        loop {
            let leaves = random.u8(..4) == 0;
            let (user, is_streamed) =
                (if leaves { "leaves" } else { "stays" }, leaves || random.bool());
            let mut chat = world
                .chat()
                .with(json!({"max_completion_tokens": 500, "user": user}))
                .streamed(is_streamed);
            let Ok(mut answer) = chat.user(&random.u64(..).to_string()).open() else {
                thread::sleep(Duration::from_millis(20));
                continue;
            };
            answer.read_until(if leaves { "Some text." } else { "the end of the connection" });
            if answer.text.starts_with("HTTP/1.1 402") && has_crashed.load(SeqCst) {
                return;
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for part in [10, 5, 3] {
                eventually("spending", || {
                    (world.provider.billed_micros() > CAP_MICROS / part).then_some(())
                });
                world.server.crash();
            }
            has_crashed.store(true, SeqCst);
        });
        together(CALLERS, call_until_refused);
    });
    let charged = eventually("the holds to be settled", || {
        let budget = world.server.get("/agents/support/spend").ok()["buckets"][0].take();
        (micros(&budget["reserved"]["usd"]) == 0).then(|| micros(&budget["spent"]["usd"]))
    });
    let billed = world.provider.billed_micros();
    assert!(billed <= charged && charged <= CAP_MICROS, "billed {billed}, charged {charged}");
    assert!(world.provider.state.cut.load(SeqCst) > 0);
}
