//! Erasing runs, by age or by request.

use checkrein::domain::agent::Edit;
use checkrein::domain::budget::Budget;
use checkrein::domain::id::RunId;
use checkrein::domain::run::{Choice, NewRun};
use checkrein::engine::{Options, Window};

use crate::support::{Expect, Launch, REFUND, Server, eventually, json, refund, supervised};
use crate::world::{AGENT, DAY, HOUR, STORE, World, files, noise, unedited, verify};

fn keeping_for_a_day() -> World {
    World::with(Options { retention: Some(DAY), ..Options::default() })
}

fn apply_retention(world: &World) -> u64 {
    world.snapshot();
    world.wait(world.engine.apply_retention()).unwrap()
}

#[test]
fn nothing_vanishes_unless_retention_is_set() {
    let world = World::new();
    let run = world.start();
    world.end(run);
    world.pass(3_650 * DAY);
    assert_eq!(apply_retention(&world), 0);
    world.run(run).unwrap();
}

#[test]
fn retention_counts_from_a_runs_end_and_spares_a_live_run() {
    let world = keeping_for_a_day();
    let (live, early, late) = (world.start(), world.start(), world.start());
    world.pass(10 * DAY);
    world.end(early);
    world.pass(2 * HOUR);
    world.end(late);
    assert_eq!(apply_retention(&world), 0);
    world.pass(23 * HOUR);
    assert_eq!(apply_retention(&world), 1);

    let world = world.lose_power_and_restart();
    assert!(world.run(early).unwrap_err().is_not_found());
    let listed: Vec<_> = world.runs().unwrap().iter().map(|it| it.run.id).collect();
    assert_eq!(listed, [late, live]);
}

#[test]
fn retention_spares_a_run_at_a_cap_while_its_call_waits() {
    let world = keeping_for_a_day();
    world.edit(Edit { approval_timeout: Some(Some(5 * DAY)), ..Edit::default() });
    let [denied, approved] = [(); 2].map(|()| {
        let budget = Budget { steps: Some(2), ..Budget::default() };
        let run = world.start_as(NewRun { budget, ..NewRun::default() });
        let asked = world.escalate(run);
        while world.run(run).unwrap().run.is_running() {
            world.step(run, "Please wait.").unwrap();
        }
        (run, asked)
    });
    world.pass(3 * DAY);
    assert_eq!(apply_retention(&world), 0);
    world.decide(denied.0, denied.1, Choice::Deny);
    world.decide(approved.0, approved.1, Choice::Approve { edited_args: None });
    assert_eq!(apply_retention(&world), 1);
    world.run(approved.0).unwrap();
    world.pass(3 * DAY);
    assert_eq!(apply_retention(&world), 1);
}

#[test]
fn the_space_of_erased_runs_is_reused() {
    let (world, text) = (keeping_for_a_day(), noise(&mut fastrand::Rng::with_seed(1), 50_000));
    let one_day = || {
        for _ in 0..10 {
            let run = world.start();
            world.step(run, &text).unwrap();
            world.end(run);
        }
        world.pass(25 * HOUR);
        assert_eq!(apply_retention(&world), 10);
        world.snapshot();
    };
    (0..3).for_each(|_| one_day());
    let settled = files(&world.disk)[STORE].len();
    let written = 30 * 10 * text.len();
    assert!(written > 3 * settled, "{settled} bytes would hide the growth");
    (0..30).for_each(|_| one_day());
    let size = files(&world.disk)[STORE].len();
    assert!(size <= 2 * settled, "the store grew from {settled} to {size} bytes");
}

/// A stopped run with something in every table that a run can reach.
fn eventful_run(world: &World, secret: &str) -> RunId {
    let (engine, text) = (&world.engine, Some(secret.to_owned()));
    let run =
        world.start_as(NewRun { goal: text.clone(), external_id: text, ..Default::default() });
    world.step_once(run, secret).unwrap();
    world.step(run, &"long enough for a milestone".repeat(12_000)).unwrap();
    world.escalate(run);
    world.wait(engine.save_checkpoint(world.may(), run, json!(secret).into(), None, None)).unwrap();
    let config = world.wait(engine.agent(world.may(), AGENT)).unwrap();
    world.wait(engine.replay(world.may(), run, unedited(config), None)).unwrap();
    world.end(run);
    run
}

#[test]
fn an_erased_run_leaves_no_row_behind_and_its_neighbours_whole() {
    let world = World::new();
    world.edit(Edit {
        webhook_url: Some(Some("https://hooks.example/".into())),
        approval_timeout: Some(Some(30 * DAY)),
        ..Edit::default()
    });
    let kept = eventful_run(&world, "a public matter");
    // Idempotency keys last a day, and the charts' totals a month.
    let rows_once_keys_expire = || {
        world.pass(40 * DAY);
        world.step(kept, "late").unwrap();
        world.rows()
    };
    // The first erasure also begins the audit log's indexes.
    world
        .wait(world.engine.erase_run(world.may(), eventful_run(&world, "a first matter")))
        .unwrap();
    let before = rows_once_keys_expire();
    let erased = eventful_run(&world, "a private matter");
    let holds_secret = || String::from_utf8_lossy(&world.backup().unwrap()).contains("private");
    assert!(holds_secret());

    world.wait(world.engine.erase_run(world.may(), erased)).unwrap();
    assert!(!holds_secret());
    // The late step's chunk and spend, the erased run's spend, and the audit entry with its index.
    assert_eq!(rows_once_keys_expire(), before + 5);
    assert_eq!(world.wait(world.engine.replays(world.may(), kept, Window::ALL)).unwrap().total, 1);
    world.snapshot();
    assert_eq!(verify(&world.lose_power()).unwrap().steps, 5);
}

#[test]
fn only_an_admin_deletes_a_run_and_only_a_stopped_one() {
    let server = Server::new();
    let run = server.run_of(supervised(json!({})));
    let approval = run.escalates(REFUND, refund(5));
    server.delete(&run.path("")).refused(409, "run_live");
    run.end("completed");
    server.as_role("agent").delete(&run.path("")).refused(403, "forbidden");
    server.new_project().delete(&run.path("")).refused(404, "not_found");
    server.delete(&run.path("")).ok();

    server.crash();
    for reply in [run.get(""), run.spend(1, 0.0), approval.approve(), server.delete(&run.path(""))]
    {
        reply.refused(404, "not_found");
    }
    server.get("/agent-runs").ok().has(json!({"runs": []}));
    server.get("/agent-approvals").ok().has(json!({"approvals": []}));
}

#[test]
fn the_server_applies_retention_and_idle_timeouts_by_itself() {
    let server = Launch::default().set("RETENTION_DAYS", "0.000001").start();
    let live = server.run_of(json!({"name": "patient"}));
    server.run_of(json!({"idle_timeout_seconds": 1}));
    let listed = || server.get("/agent-runs").ok()["runs"].list().len();
    eventually("the abandoned run to fail and be erased", || (listed() == 1).then_some(()));
    live.trace().has(json!({"status": "running"}));
}
