//! Erased bytes leave the folder in time, and no fault on the way costs anything else.

use std::time::Duration;

use checkrein::domain::id::RunId;
use checkrein::domain::run::NewRun;
use checkrein::engine::{Options, WipeState};

use crate::world::*;

const SUBJECT: &str = "Zq7xWmKp3vB9";

fn is_on_disk(world: &World) -> bool {
    files(&world.disk).values().any(|bytes| String::from_utf8_lossy(bytes).contains(SUBJECT))
}

fn serve_and_erase(world: &World) {
    let run = world.start_as(NewRun { subject: Some(SUBJECT.into()), ..NewRun::default() });
    world.step(run, SUBJECT).unwrap();
    world.snapshot();
    world.wait(world.engine.erase_subject(world.may(), SUBJECT.into())).unwrap();
}

fn options() -> Options {
    Options {
        log: wal::Options { segment_bytes: 1 << 20, prefill: false },
        min_free_bytes: 0,
        ..Options::default()
    }
}

/// With a run that stays.
fn erased() -> (World, RunId) {
    let world = World::with(options());
    let kept = world.start();
    world.step(kept, "kept").unwrap();
    serve_and_erase(&world);
    (world, kept)
}

fn wipe_all(world: &World) {
    let finished = (0..100).any(|_| world.wipe(1 << 20).unwrap() == WipeState::NothingErased);
    assert!(finished && !is_on_disk(world));
}

#[test]
fn a_wipe_waits_for_its_time_and_a_restart_does_not_put_it_off() {
    let (world, kept) = erased();
    world.pass(HOUR - Duration::from_secs(1));
    let world = world.lose_power_and_restart();
    assert_eq!(world.wipe(usize::MAX / 4).unwrap(), WipeState::Waiting);
    assert!(is_on_disk(&world));
    assert_eq!(world.metric("unwiped_seconds"), 3599);
    world.pass(Duration::from_secs(1));
    wipe_all(&world);
    let world = world.lose_power_and_restart();
    assert_eq!(world.texts(kept).unwrap(), ["kept"]);
    verify(&world.lose_power()).unwrap();
}

#[test]
fn what_changes_during_a_copy_is_in_it_and_what_is_erased_gets_another_wipe() {
    let (world, kept) = erased();
    let late = world.start_as(NewRun { subject: Some(SUBJECT.into()), ..NewRun::default() });
    let mut random = fastrand::Rng::with_seed(1);
    let mut texts = vec!["kept".to_owned()];
    world.step(late, SUBJECT).unwrap();
    for _ in 0..40 {
        texts.push(noise(&mut random, 4_000));
        world.step(kept, texts.last().unwrap()).unwrap();
        world.snapshot();
    }
    world.pass(HOUR);
    let mut steps = 0;
    while world.wipe(1_000).unwrap() == WipeState::Copying {
        steps += 1;
        texts.push(steps.to_string());
        world.step_once(kept, texts.last().unwrap()).unwrap();
        if steps == 8 {
            world.wait(world.engine.erase_subject(world.may(), SUBJECT.into())).unwrap();
        }
        world.snapshot();
    }
    assert!(steps > 8, "{steps}");
    assert_eq!(world.wipe(1_000).unwrap(), WipeState::Waiting);
    world.pass(HOUR);
    wipe_all(&world);
    assert_eq!(world.lose_power_and_restart().texts(kept).unwrap(), texts);
}

#[test]
fn the_power_may_go_at_any_operation_of_a_wipe() {
    for operations in 1.. {
        let (world, kept) = erased();
        world.pass(HOUR);
        world.disk.crash_after(operations);
        (0..4).for_each(|_| drop(world.wipe(1 << 20)));
        let was_cut = world.disk.is_down();
        let world = world.lose_power_and_restart();
        assert_eq!(world.texts(kept).unwrap(), ["kept"]);
        assert_eq!(world.runs().unwrap().len(), 1);
        wipe_all(&world);
        if !was_cut {
            return assert!(operations > 10);
        }
    }
}

#[test]
fn a_wipe_that_lacks_room_leaves_the_store_as_it_is_and_is_tried_again() {
    let (world, kept) = erased();
    world.pass(HOUR);
    let used: usize = files(&world.disk).values().map(Vec::len).sum();
    world.disk.set_capacity(used as u64 + 10_000);
    assert_eq!(world.wipe(1 << 20).unwrap(), WipeState::Waiting);
    assert!(is_on_disk(&world));
    assert_eq!(world.texts(kept).unwrap(), ["kept"]);
    world.disk.set_capacity(1 << 40);
    world.pass(MINUTE);
    wipe_all(&world);
}
