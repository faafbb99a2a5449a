//! What a long history costs: memory while it is loaded, recovery, reads and disk.

mod loading;
mod reading;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Instant;

pub use self::loading::{Loader, UNIQUE, external_id};
use super::prelude::*;
use super::stock::Stock;
use crate::common::airline::Airline;
use crate::common::synthetic;

/// Each round after the first loads up to this many more steps, and is killed in its turn.
const STEPS_BETWEEN_KILLS: u64 = 100_000;

pub fn run(options: &Options, table: &mut Table) {
    let server = Server::start(options);
    let loader = Loader::new(&server, &traces(options));

    let (mut peak_bytes, mut recoveries, mut goal) = (0.0_f64, Vec::new(), options.steps);
    for round in 0..options.rounds {
        let started = Instant::now();
        let unfinished = loader.load_until(server.endpoint(), goal, || {
            peak_bytes = peak_bytes.max(server.usage().peak_resident_bytes());
            server.kill();
        });
        if round == 0 {
            let rate = loader.steps() as f64 / started.elapsed().as_secs_f64();
            table.show("loading", Figure::per_second(rate));
        }
        recoveries.push(server.start_again());
        for (run, acknowledged) in unfinished {
            let trace = server.get(&format!("/agent-runs/{run}?limit=1")).ok();
            assert!(trace["step_count"].as_u64() >= Some(acknowledged), "{run} lost a step");
        }
        goal = loader.steps() + STEPS_BETWEEN_KILLS.min(options.steps / 10);
    }
    table.errors += loader.refusals();
    let source = if options.airline.is_some() { "recorded" } else { "synthetic" };
    table.show(&format!("{source} steps"), Figure::count(loader.steps()));
    table.judge("peak memory while loading", Figure::megabytes(peak_bytes), Under(512.0));
    let slowest = recoveries.iter().max().expect("a round").as_secs_f64() * 1e3;
    table.judge("ready after kill -9 under load, slowest", Figure::millis(slowest), Under(2000.0));

    reading::traces(&server, &loader.long_runs(), table);
    reading::lists(&server, &loader.agents[0], options, table);

    let sent = loader.step_bytes() as f64;
    table.show("JSON of the steps sent", Figure::megabytes(sent));
    let data = server.path("data");
    let allocated = folder_bytes(&data, |file| file.blocks() * 512);
    for (kind, bytes) in [("allocated", allocated), ("apparent", folder_bytes(&data, |f| f.len()))]
    {
        table.show(&format!("disk, {kind}"), Figure::megabytes(bytes));
        let measure = format!("disk, {kind}, against the JSON");
        table.judge(&measure, Figure::ratio(bytes / sent), Under(1.0));
    }
    Stock::with_history(server, loader.steps()).put_back();
}

/// Loads the same history for another scenario, and gives the number of its steps.
pub fn load(options: &Options, server: &Server) -> u64 {
    let steps = load_and_kill(options, server);
    server.start_again();
    steps
}

pub fn load_and_kill(options: &Options, server: &Server) -> u64 {
    let loader = Loader::new(server, &traces(options));
    loader.load_until(server.endpoint(), options.steps, || server.kill());
    loader.steps()
}

pub fn traces(options: &Options) -> Vec<Vec<Value>> {
    options.airline.as_ref().map_or_else(synthetic::traces, |folder| Airline::read(folder).traces())
}

fn folder_bytes(folder: &Path, size: fn(&fs::Metadata) -> u64) -> f64 {
    // The server may delete a segment meanwhile.
    let entries = fs::read_dir(folder).expect("the data folder").flatten();
    let sizes = entries.filter_map(|entry| {
        let file = entry.metadata().ok()?;
        Some(if file.is_dir() { folder_bytes(&entry.path(), size) } else { size(&file) as f64 })
    });
    sizes.sum()
}
