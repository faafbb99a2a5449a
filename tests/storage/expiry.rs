//! What the passing of time ends: counter buckets, idempotency keys, webhooks and abandoned runs.

use std::time::Duration;

use checkrein::domain::agent::Edit;
use checkrein::domain::delivery::{DeliveryStatus, SendResult};
use checkrein::domain::id::RunId;
use checkrein::domain::run::{Choice, Status};
use checkrein::domain::step::Decision::{Allow, Block};
use checkrein::domain::zone::Zone;
use checkrein::engine::{Options, Window};

use crate::world::{DAY, HOUR, MINUTE, World, at};

#[test]
fn a_daily_limit_turns_at_midnight_where_the_agent_lives() {
    let cases = [
        ("Asia/Kolkata", ["2026-05-04T18:28:00Z", "2026-05-04T18:29:00Z", "2026-05-04T18:30:00Z"]),
        // Days of 23 and of 25 hours.
        ("Europe/Lisbon", ["2026-03-29T00:00:00Z", "2026-03-29T22:59:59Z", "2026-03-29T23:00:00Z"]),
        ("Europe/Lisbon", ["2026-10-24T23:00:00Z", "2026-10-25T23:59:59Z", "2026-10-26T00:00:00Z"]),
    ];
    for (zone, times) in cases {
        let mut world = World::new();
        world.edit(Edit { timezone: Some(Zone::named(zone)), ..Edit::default() });
        let run = world.start();
        for (time, decision) in times.into_iter().zip([Allow, Block, Allow]) {
            world.set_clock(at(time));
            assert_eq!(world.guard(run, "pay").decision(), decision, "{zone} at {time}");
            world = world.lose_power_and_restart();
        }
    }
}

#[test]
fn closed_counter_buckets_do_not_pile_up() {
    let world = World::new();
    let run = world.start();
    let rows_after = |days| {
        for _ in 0..days {
            world.pass(DAY);
            assert_eq!(world.guard(run, "pay").decision(), Allow);
            world.snapshot();
        }
        world.rows()
    };
    // Both counts fall on the 20th of a month.
    assert_eq!(rows_after(47), rows_after(61));
}

#[test]
fn an_idempotency_key_lasts_a_day_and_is_then_dropped() {
    let mut world = World::new();
    let (run, other) = (world.start(), world.start());
    assert_eq!(world.step_once(run, "paid").unwrap(), 0);
    for (wait, index) in [(DAY, 0), (2 * HOUR, 1)] {
        world.pass(wait);
        world.step(other, "the store tells the time by its records").unwrap();
        world = world.lose_power_and_restart();
        assert_eq!(world.step_once(run, "paid").unwrap(), index);
    }
}

#[test]
fn a_finished_webhook_is_dropped_after_a_week_and_an_owed_one_never() {
    let world = World::new();
    let webhook_url = Some(Some("https://hooks.example/".into()));
    world.edit(Edit { webhook_url, ..Edit::default() });
    let run = world.start();
    for outcome in
        [SendResult::Answered(200), SendResult::Abandoned("no".into()), SendResult::Answered(503)]
    {
        world.escalate(run);
        world.engine.record_attempt(world.engine.take_due_delivery().unwrap(), outcome);
    }
    let after = |wait| {
        world.pass(wait);
        world.step(run, "the store tells the time by its records").unwrap();
        let listed =
            world.wait(world.engine.deliveries(world.may(), Default::default(), Window::ALL));
        listed.unwrap().items.iter().map(|own| own.delivery.status()).collect::<Vec<_>>()
    };
    assert_eq!(after(7 * DAY - MINUTE).len(), 3);
    assert_eq!(after(2 * MINUTE), [DeliveryStatus::Pending]);
    assert_eq!(after(365 * DAY), [DeliveryStatus::Pending]);
}

/// Runs leave memory at once if they may, and time out after ten minutes.
fn impatient() -> World {
    let world = World::with(Options { unload_after: Duration::ZERO, ..Options::default() });
    world.edit(Edit { idle_timeout: Some(Some(10 * MINUTE)), ..Edit::default() });
    world
}

fn status_after(world: &World, minutes: u32, run: RunId) -> Status {
    world.snapshot();
    world.pass(minutes * MINUTE);
    world.sweep(u64::from(minutes) * 60);
    world.wait(world.engine.fail_abandoned_runs()).unwrap();
    world.run(run).unwrap().run.status
}

#[test]
fn a_silent_run_fails_at_its_agents_idle_timeout_and_a_step_restarts_the_count() {
    let world = impatient();
    let run = world.start();
    assert_eq!(status_after(&world, 9, run), Status::Running);
    world.step(run, "still here").unwrap();
    assert_eq!(status_after(&world, 9, run), Status::Running);
    assert_eq!(status_after(&world, 1, run), Status::Failed);
    let summary = world.lose_power_and_restart().run(run).unwrap().labels.summary;
    assert_eq!(summary.unwrap(), "Abandoned: no call for 600 seconds");
}

#[test]
fn without_an_idle_timeout_a_run_waits_for_ever() {
    let world = World::new();
    let run = world.start();
    world.pass(365 * DAY);
    assert_eq!(status_after(&world, 1, run), Status::Running);
}

#[test]
fn allowed_calls_that_write_nothing_keep_a_run_alive_even_across_a_restart() {
    let world = impatient();
    let run = world.start();
    for _ in 0..3 {
        assert_eq!(status_after(&world, 8, run), Status::Running);
        assert_eq!(world.guard(run, "look").decision(), Allow);
    }
    let world = world.lose_power_and_restart();
    assert_eq!(status_after(&world, 8, run), Status::Running);
    assert_eq!(status_after(&world, 2, run), Status::Failed);
}

#[test]
fn a_run_that_waits_for_a_person_is_not_abandoned() {
    let world = impatient();
    let run = world.start();
    let approval = world.escalate(run);
    assert_eq!(status_after(&world, 30, run), Status::Running);
    world.decide(run, approval, Choice::Deny);
    assert_eq!(status_after(&world, 9, run), Status::Running);
    assert_eq!(status_after(&world, 1, run), Status::Failed);
}

#[test]
fn a_run_is_not_abandoned_until_its_approved_call_has_been_claimed() {
    let world = impatient();
    let run = world.start();
    let approval = world.escalate(run);
    world.decide(run, approval, Choice::Approve { edited_args: None });
    assert_eq!(status_after(&world, 30, run), Status::Running);
    world.wait(world.engine.claim(world.may(), run, approval, None)).unwrap();
    assert_eq!(status_after(&world, 11, run), Status::Failed);
}
