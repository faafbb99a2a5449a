//! The real engine, log and store, driven by random commands on a disk that fails.
//!
//! `driver` plays one seed, `machine` runs the engine and breaks its disk, `commands` pairs each
//! request with its meaning in `model`, and `oracle` works out which states a crash may leave.
//! `invariants` has the checks that need no model.
//! `workflows` does the same to executions and extractions, with invariants in place of a model.
//! `notifications` checks that channels are told of exactly what has happened.
//!
//! `SIM_FIRST_SEED` and `SIM_SEEDS` choose the seeds. Each is good for ten restarts, and more
//! when a recovery crashes too.

mod client;
mod commands;
mod driver;
mod invariants;
mod machine;
mod model;
mod notifications;
mod observe;
mod oracle;
mod panics;
mod sabotage;
mod stepping;
mod workflows;

use driver::{Tally, simulate};
use sabotage::Sabotage;

const QUICK_SEEDS: u64 = 12;
const QUICK_WORKFLOW_SEEDS: u64 = 4;
const QUICK_NOTIFICATION_SEEDS: u64 = 4;

type Play = fn(u64, Option<Sabotage>, &mut Tally) -> Result<(), String>;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Plays the chosen seeds, or else `quick` of them, which must reach each of `expected`.
fn play_seeds(name: &str, quick: u64, expected: &[&str], play: Play) {
    let first = setting("SIM_FIRST_SEED").unwrap_or(0);
    let seeds = first..first + setting("SIM_SEEDS").unwrap_or(quick);
    let (mut tally, mut failed) = (Tally::new(), Vec::new());
    for seed in seeds.clone() {
        if let Err(failure) = panics::forbidden(|| play(seed, None, &mut tally)) {
            println!("FAILED seed {seed} of {name}: {failure}");
            failed.push(seed);
        }
    }
    let count = |event: &str| tally.get(event).copied().unwrap_or(0);
    let restarts = count("unsynced data is torn") + count("unsynced data stays in view");
    println!(
        "{tally:#?}\nRESULT of {name}, seeds {seeds:?}: {} crashes, {} of them during recovery; \
         failing seeds: {failed:?}",
        restarts - count("a clean shutdown"),
        count("a crash during recovery"),
    );
    assert!(failed.is_empty(), "seeds {failed:?} of {name} failed");
    if setting("SIM_SEEDS").is_none() {
        let missed: Vec<_> = expected.iter().filter(|event| !tally.contains_key(**event)).collect();
        assert!(missed.is_empty(), "these seeds never reached {missed:?}");
    }
}

#[test]
fn no_crash_loses_an_acknowledged_command() {
    let expected = [driver::EVENTS, commands::ANSWERS].concat();
    play_seeds("runs", QUICK_SEEDS, &expected, simulate);
}

#[test]
fn no_crash_breaks_an_execution_or_an_extraction() {
    play_seeds("executions", QUICK_WORKFLOW_SEEDS, workflows::EVENTS, workflows::simulate);
}

#[test]
fn no_crash_loses_or_repeats_a_notification() {
    let (seeds, expected) = (QUICK_NOTIFICATION_SEEDS, notifications::EVENTS);
    play_seeds("notifications", seeds, expected, notifications::simulate);
}

#[test]
fn replying_before_the_sync_loses_a_change_to_the_outbox() {
    let sabotage = Some(Sabotage::ReplyBeforeSync);
    let play = |seed| notifications::simulate(seed, sabotage, &mut Tally::new()).err();
    assert!((0..1_000).filter_map(play).any(|failure| failure.contains(notifications::LOST)));
}

#[track_caller]
fn assert_replays(play: Play, seed: u64) {
    let [first, second] = [(); 2].map(|()| {
        let mut tally = Tally::default();
        play(seed, None, &mut tally).unwrap();
        tally
    });
    assert_eq!(first, second, "seed {seed}");
}

#[test]
fn a_seed_of_runs_plays_the_same_way_twice() {
    (0..setting("SIM_SEEDS").unwrap_or(1)).for_each(|seed| assert_replays(simulate, seed));
}

#[test]
fn a_seed_of_executions_plays_the_same_way_twice() {
    let seeds = 0..setting("SIM_SEEDS").unwrap_or(2);
    seeds.for_each(|seed| assert_replays(workflows::simulate, seed));
}

/// These seeds pass when nothing is sabotaged.
#[track_caller]
fn assert_caught(sabotage: Sabotage, symptom: &str) {
    let failures = (0..QUICK_SEEDS)
        .filter_map(|seed| simulate(seed, Some(sabotage), &mut Tally::default()).err());
    let mut failures = failures.inspect(|failure| println!("{failure}"));
    assert!(failures.any(|failure| failure.contains(symptom)), "{sabotage:?} went unnoticed");
}

#[test]
fn dropping_the_logs_data_sync_is_caught() {
    assert_caught(Sabotage::NoLogSync, machine::REFUSED);
}

#[test]
fn dropping_the_stores_data_sync_is_caught() {
    assert_caught(Sabotage::NoStoreSync, machine::REFUSED);
}

#[test]
fn dropping_the_folder_sync_is_caught() {
    assert_caught(Sabotage::NoFolderSync, machine::REFUSED);
}

#[test]
fn replying_before_the_sync_is_caught() {
    assert_caught(Sabotage::ReplyBeforeSync, oracle::LOST);
}

#[test]
fn replying_before_the_sync_breaks_an_invariant_too() {
    let play = |seed| simulate(seed, Some(Sabotage::ReplyBeforeSync), &mut Tally::new()).err();
    assert!((0..1_000).filter_map(play).any(|failure| failure.contains(invariants::BROKEN)));
}

#[test]
fn deleting_a_segment_early_is_caught() {
    assert_caught(Sabotage::EarlyRelease, "the store ends at record");
}

#[test]
fn replying_before_the_sync_breaks_the_promises_of_executions_and_extractions() {
    use workflows::Promise::*;
    let mut unbroken = vec![Kept, History, AtMostOnce, Replay, Extraction, Conversation];
    // It stops at the first seeds that break them all.
    for seed in 0..1_000 {
        let played = workflows::simulate(seed, Some(Sabotage::ReplyBeforeSync), &mut Tally::new());
        let failure = played.err().unwrap_or_default();
        unbroken.retain(|promise| !failure.contains(promise.wording()));
        if unbroken.is_empty() {
            return;
        }
    }
    panic!("the checks of {unbroken:?} never failed");
}
