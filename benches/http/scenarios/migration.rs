//! The first start on a long history that a format 1 build left behind at `kill -9`.

use std::time::Instant;

use super::history;
use super::prelude::*;

pub fn run(options: &Options, table: &mut Table) {
    let earlier = options.earlier.as_ref().expect("`migration` needs --earlier");
    let old = Server::of(earlier.canonicalize().expect("the earlier build"));
    let steps = history::load_and_kill(options, &old);
    table.show("steps", Figure::count(steps));
    let store = old.path("data/store.redb");
    let size = || Figure::megabytes(store.metadata().expect("a store").len() as f64);
    table.show("store before", size());

    let started = Instant::now();
    let new = old.succeeded_by(options.binary());
    table.show("ready", Figure::millis(started.elapsed().as_secs_f64() * 1e3));
    table.judge("peak memory", Figure::megabytes(new.usage().peak_resident_bytes()), Under(512.0));
    table.show("store after", size());

    let mut migrated = 0;
    for page in 1.. {
        let answer = new.get(&format!("/agent-runs?limit=100&page={page}")).ok();
        if answer["runs"].list().is_empty() {
            break;
        }
        migrated += answer["runs"]
            .list()
            .iter()
            .map(|run| run["step_count"].as_u64().expect("a count"))
            .sum::<u64>();
    }
    assert!(migrated >= steps, "{migrated} of {steps} steps are left");
}
