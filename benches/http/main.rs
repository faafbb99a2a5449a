//! Times the release binary over HTTP, with default settings, beside floors of its own.
//!
//! `cargo bench --bench http -- --help` lists the options. It needs Linux, and `wrk` on the path.
//! Tables go to standard output and progress to standard error. A wrong answer or a failed request
//! fails the command; a missed target does not.

mod chart;
#[path = "../common/mod.rs"]
mod common;
mod connection;
mod floor;
mod harness;
mod laps;
mod opa;
mod options;
mod paced;
mod peers;
mod redis;
mod rounds;
mod scenarios;
mod soak;
mod table;
mod usage;
mod workload;
mod wrk;

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;

use crate::options::Options;
use crate::table::Table;

/// The floors must not be slowed by a worse allocator than the server's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(floor) = options.serve_floor {
        floor.serve().expect("the floor serves");
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` also runs this, against a debug build.
    if !options.bench && options.binary.is_none() {
        eprintln!("nothing timed: run `cargo bench --bench http`, or give --binary");
        return ExitCode::SUCCESS;
    }

    usage::raise_open_file_limit();
    let cores = std::thread::available_parallelism().expect("a count of cores");
    println!("{cores} cores, shared with the load. Rounds: {}.", options.rounds);
    if cfg!(debug_assertions) {
        println!("\n**A debug build: its own floors are slow, so ratios to them mean nothing.**");
    }
    let (mut errors, mut bars) = (0, Vec::new());
    let _stock = scenarios::stock::Keeper;
    for name in &options.scenarios {
        eprintln!("{name}:");
        let (mut table, started) = (Table::default(), Instant::now());
        scenarios::named(name)(&options, &mut table);
        println!("\n### {name}\n\n{table}");
        eprintln!("  {name} took {:.0?}", started.elapsed());
        errors += table.errors;
        bars.append(&mut table.bars);
    }
    if let Some(path) = &options.chart {
        assert!(!bars.is_empty(), "--chart needs one of the scenarios guard, step and batch");
        std::fs::write(path, chart::draw(&bars)).expect("a written chart");
    }
    if errors == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
