//! Durable steps for two minutes with snapshots running, second by second.
//!
//! The server takes one round.

use std::thread;
use std::time::{Duration, Instant};

use super::prelude::*;
use super::step;
use crate::peers;
use crate::rounds::quantile;
use crate::wrk::Load;

/// The peers take no snapshots, so a short timing flatters them if anything.
const PEER_SECONDS: u64 = 3;

pub fn run(options: &Options, table: &mut Table) {
    let [few, many] = [LIVE_RUNS, 100_000].map(|live_runs| sustain(options, table, live_runs));
    table.judge("rate with 100000 live runs against 1000", Figure::ratio(many / few), AtLeast(0.5));
}

/// Gives the mean rate.
fn sustain(options: &Options, table: &mut Table, live_runs: usize) -> f64 {
    let seconds = options.seconds.unwrap_or(120);
    let (server, runs) = workload::serving(options, live_runs);
    let load = Load::new(server.endpoint(), &workload::steps(&runs), 64);
    let (timing, rates) = thread::scope(|scope| {
        let rates = scope.spawn(|| rates(&server, seconds));
        // A second to warm up, and one so that the load outlasts the last sample.
        let timing = Effect::STEP.check(&server, || load.pass(seconds + 2));
        (timing, rates.join().expect("samples"))
    });
    eprintln!("  {live_runs} live runs, each second: {rates:.0?}");

    let work = format!("{live_runs} live runs, {seconds} s");
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    let mut timings = vec![("checkrein", timing)];
    if live_runs == LIVE_RUNS {
        server.settle();
        let peers = peers::lasting(options, seconds.min(PEER_SECONDS), "step", 64, step::PEERS);
        timings.extend(alternate(options, peers));
    }
    step::judge(table.timings(&work, &timings));
    let slowest = Figure::ratio(quantile(0.0, rates) / mean);
    table.judge(&format!("{work}: slowest second against the mean"), slowest, AtLeast(0.5));
    let peak = Figure::megabytes(server.usage().peak_resident_bytes());
    table.show(&format!("{work}: peak memory"), peak);
    mean
}

/// Steps stored in each second, from one second after the load begins.
fn rates(server: &Server, seconds: u64) -> Vec<f64> {
    let stored = || server.metric(Effect::STEP.counter);
    let at_rest = stored();
    eventually("the load", || (stored() > at_rest).then_some(()));
    let started = Instant::now();
    let sample = |second| {
        thread::sleep(Duration::from_secs(second).saturating_sub(started.elapsed()));
        (stored() as f64, started.elapsed().as_secs_f64())
    };
    let samples: Vec<_> = (1..=seconds + 1).map(sample).collect();
    samples.windows(2).map(|pair| (pair[1].0 - pair[0].0) / (pair[1].1 - pair[0].1)).collect()
}
