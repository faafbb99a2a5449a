//! Too much work is turned away, and the brakes still get through.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use checkrein::domain::agent::Edit;
use checkrein::engine::{BatchItem, Options, Party, Requester, Window};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::connections::Connection;
use crate::support::{Expect, Launch, eventually, json};
use crate::world::{AGENT, World, call, report};

#[test]
fn while_the_fold_is_behind_writes_are_refused_but_the_brakes_and_reads_work() {
    let limit = 100_000;
    let world = World::with(Options { max_unfolded_bytes: limit, ..Options::default() });
    let (engine, run, text) = (&world.engine, world.start(), "x".repeat(10_000));
    let step = || engine.log_step(world.may(), run, report(&text), None);
    let accepted = (0..100).take_while(|_| world.wait_without_folding(step()).is_ok()).count();
    assert_eq!(accepted, 10);

    let flood = world.wait_without_folding(join_all((0..200).map(|_| step())));
    assert!(flood.into_iter().all(|answer| answer.unwrap_err().code() == "overloaded"));
    assert!(world.metric("fold_lag_bytes") < (limit + text.len()) as u64);
    let kill = engine.edit_agent(world.may(), AGENT, Edit::kill_switch(true), None);
    world.wait_without_folding(kill).unwrap();
    world.wait_without_folding(engine.halt_run(world.may(), run, None)).unwrap();
    world.wait_without_folding(engine.run(world.may(), run)).unwrap();

    world.snapshot();
    assert_eq!(world.step(run, "room again").unwrap(), 10);
}

#[test]
fn with_every_place_taken_requests_are_refused_but_the_kill_switch_gets_through() {
    let world = World::with(Options { max_requests_in_flight: 2, ..Options::default() });
    let (engine, run) = (&world.engine, world.start());
    // A list keeps its place until the fold catches up.
    let stuck = join_all((0..2).map(|_| engine.runs(world.may(), Default::default(), Window::ALL)));
    let others = async {
        let step = engine.log_step(world.may(), run, report("refused"), None).await;
        assert_eq!(step.unwrap_err().code(), "overloaded");
        engine.edit_agent(world.may(), AGENT, Edit::kill_switch(true), None).await.unwrap();
    };
    world.wait_without_folding(async {
        tokio::select! { biased; _ = stuck => panic!("the lists did not wait"), () = others => {} }
    });
    assert_eq!(world.step(run, "room again").unwrap(), 0);
}

fn as_party<T>(project: u64, key: u64, work: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut requester = Requester::client(Arc::default(), false);
    requester.during(|| Requester::identify(Party { project, key }));
    requester.carry(Box::pin(work))
}

#[test]
fn those_who_filled_the_backlog_are_refused_and_others_are_not() {
    let world = World::with(Options { max_unfolded_bytes: 100_000, ..Options::default() });
    let (engine, run) = (&world.engine, world.start());
    let step = |project, key, bytes| {
        let logging = engine.log_step(world.may(), run, report(&"x".repeat(bytes)), None);
        world.wait_without_folding(as_party(project, key, logging))
    };
    let refusal = (0..100).find_map(|_| step(1, 1, 10_000).err()).expect("a refusal");
    assert!(refusal.to_string().contains("`max_unfolded_bytes`"), "{refusal}");
    for _ in 0..10 {
        step(1, 2, 100).expect("room for another key");
        step(2, 3, 100).expect("room for another project");
    }
}

#[test]
fn a_key_that_holds_every_place_leaves_room_for_others() {
    let world = World::with(Options { max_requests_in_flight: 8, ..Options::default() });
    let (engine, run) = (&world.engine, world.start());
    let list = |_| engine.runs(world.may(), Default::default(), Window::ALL);
    let stuck = as_party(1, 1, join_all((0..8).map(list)));
    let step =
        |project, key| as_party(project, key, engine.log_step(world.may(), run, report(""), None));
    let others = async {
        let refusal = step(1, 1).await.unwrap_err().to_string();
        assert!(refusal.contains("`max_requests_in_flight`"), "{refusal}");
        step(1, 2).await.expect("room for another key");
        step(2, 3).await.expect("room for another project");
    };
    world.wait_without_folding(async {
        tokio::select! { biased; _ = stuck => panic!("the lists did not wait"), () = others => {} }
    });
}

/// Sends a request from a thread that cannot handle it, so that it queues until the world runs.
fn queued<Request: Future + Send>(request: Request) -> Pin<Box<Request>> {
    let mut request = Box::pin(request);
    let sending = || assert!(request.as_mut().now_or_never().is_none());
    std::thread::scope(|scope| scope.spawn(sending).join().unwrap());
    request
}

#[test]
fn a_halt_goes_ahead_of_the_queue_and_the_steps_in_that_are_kept() {
    let world = World::with(Options::default());
    let (engine, run) = (&world.engine, world.start());
    let guards =
        join_all((0..50).map(|_| queued(engine.guard(world.may(), run, call("search"), None))));
    let steps =
        join_all((0..50).map(|_| queued(engine.log_step(world.may(), run, report(""), None))));
    let halt = queued(engine.halt_run(world.may(), run, None));
    let (guards, steps, halt) =
        world.wait_without_folding(async { tokio::join!(guards, steps, halt) });
    assert_eq!(halt.unwrap().run.trace_length, 0);
    assert!(guards.iter().all(Result::is_err));
    assert!(steps.iter().all(Result::is_ok));
}

#[test]
fn what_a_client_queued_before_it_left_is_dropped_unless_it_is_a_step_or_a_stop() {
    fn answer<T>(world: &World, request: impl Future<Output = T> + Send) -> T {
        let has_left = Requester::client(Arc::new(true.into()), false);
        world.wait_without_folding(queued(has_left.carry(Box::pin(request))))
    }
    let world = World::with(Options::default());
    let (engine, run) = (&world.engine, world.start());
    let guard = answer(&world, engine.guard(world.may(), run, call("search"), None));
    assert_eq!(guard.unwrap_err().code(), "overloaded");
    answer(&world, engine.log_step(world.may(), run, report("kept"), None)).unwrap();
    let items = [BatchItem::Guard(call("search").into()), BatchItem::Step(report("kept"))];
    let items = items.map(|item| (run, item, None)).into();
    let answers = answer(&world, engine.batch(world.may(), items)).unwrap();
    assert!(answers[0].is_err() && answers[1].is_ok());
    let halted = answer(&world, engine.halt_run(world.may(), run, None)).unwrap().run;
    assert!(!halted.is_running() && halted.trace_length == 2);
}

#[test]
fn an_upload_that_holds_the_memory_for_bodies_holds_up_only_its_own_key() {
    let launch = Launch::default().set("MAX_BODY_BYTES", "100000");
    let server =
        launch.set("MAX_UNFOLDED_BYTES", "100000").set("CLIENT_TIMEOUT_SECONDS", "600").start();
    let run = server.run_of(json!({}));
    let others = [run.by(&server.as_role("agent")), server.new_project().run_of(json!({}))];
    let mut upload = Connection::to(&server);
    upload.send_head(&format!("POST {}", run.path("/steps")), 100_000);
    upload.send(&" ".repeat(99_000));
    let large = json!({"type": "llm_turn", "output": "x".repeat(20_000)});
    let refusal = std::thread::scope(|scope| {
        let refused = scope.spawn(|| {
            eventually("a refusal", || Some(run.step(&large)).filter(|it| it.status != 200))
        });
        // It never quite stalls, so it is not cut.
        for _ in (0..999).take_while(|_| !refused.is_finished()) {
            upload.send(" ");
            std::thread::sleep(Duration::from_millis(50));
        }
        others.iter().for_each(|other| _ = other.step(&large).ok());
        refused.join().unwrap()
    });
    refusal.refused(503, "memory_full");
    assert!(refusal.text.contains("max_memory_bytes") && refusal.headers["retry-after"] == "1");
    server.edit(json!({"kill_switch": true})).has(json!({"kill_switch": true}));

    // Now it has stalled.
    eventually("room", || (run.step(&large).status == 200).then_some(()));
}
