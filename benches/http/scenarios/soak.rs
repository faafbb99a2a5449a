//! A bystander and the kill switch, beside each way to misuse a server that has 1 GiB, and then
//! beside a mix of them at ten times the size.

use std::time::Duration;

use super::prelude::*;
use crate::common::disk_folder;
use crate::rounds::quantile;
use crate::soak::cases::{GROUPS, ORDINARY};
use crate::soak::{self, Hog, Observed};
use crate::usage::Usage;

const MIX_SECONDS: u64 = 300;
const MIX_SIZE: f64 = 10.0;
const COLUMNS: &[&str] = &[
    "Beside",
    "Errors",
    "Guard p99",
    "Step, list, trace p99",
    "Kill p99",
    "Slowest kill",
    "Slowest halt",
    "Its new connection",
    "Peak memory",
    "Hog accepted",
    "Hog refused",
];

pub fn run(options: &Options, table: &mut Table) {
    let whole = Duration::from_secs(options.seconds.unwrap_or(MIX_SECONDS));
    let mut rows = Vec::new();
    let mut play = |name: &str, size, limit, misuse: &dyn Fn(&Hog)| {
        let server = soak::capped(&options.binary(), disk_folder()).start();
        let seen = soak::play(&server, size, limit, misuse);
        seen.errors.iter().take(5).for_each(|error| eprintln!("  {error}"));
        let logs = server.logs();
        logs.lines().filter(|line| !line.contains(" INFO ")).for_each(|line| eprintln!("  {line}"));
        server.get("/health").ok();
        let row = row(name, &seen, Usage::of(server.pid()).peak_resident_bytes());
        eprintln!("  {}", row.join(" | "));
        rows.push(row);
        // Nothing that it accepted may stop the next start.
        server.crash();
        server.get("/v0/ready").raw(200);
        seen
    };
    let ordinary = play("ordinary work", 1.0, whole / 20, &|hog| soak::mix(hog, ORDINARY, 0));
    let chosen = |name: &str| name.contains(&options.sweep);
    let cases = GROUPS.concat().into_iter().filter(|(name, _)| chosen(name));
    let mut all =
        Vec::from_iter(cases.map(|(name, case)| play(name, 1.0, whole / 20, &|hog| _ = case(hog))));
    if chosen("the mix") {
        all.push(play("the mix", MIX_SIZE, whole, &|hog| soak::mix(hog, GROUPS, options.seed)));
    }

    let errors = all.iter().chain([&ordinary]).map(|seen| seen.errors.len() as u64).sum();
    let worst = |of: &dyn Fn(&Observed) -> f64| all.iter().map(of).fold(0.0, f64::max);
    let ratio = worst(&|seen| millis(&seen.guards, 0.99)) / millis(&ordinary.guards, 0.99);
    table.errors += errors;
    table.judge("Errors", Figure::count(errors), AtMost(0.0));
    table.judge(
        "Worst guard p99, against that beside ordinary work",
        Figure::ratio(ratio),
        AtMost(5.0),
    );
    table.judge(
        "Slowest kill",
        Figure::millis(worst(&|seen| millis(&seen.kills, 1.0))),
        AtMost(100.0),
    );
    table.append(COLUMNS, rows);
}

fn millis(times: &[Duration], share: f64) -> f64 {
    quantile(share, times.iter().map(|time| time.as_secs_f64() * 1e3))
}

fn row(name: &str, seen: &Observed, peak_bytes: f64) -> Vec<String> {
    let time = |times: &[Duration], share| match times {
        [] => String::new(),
        _ => Figure::millis(millis(times, share)).to_string(),
    };
    vec![
        name.into(),
        seen.errors.len().to_string(),
        time(&seen.guards, 0.99),
        time(&seen.others, 0.99),
        time(&seen.kills, 0.99),
        time(&seen.kills, 1.0),
        time(&seen.halts, 1.0),
        time(&seen.connections, 1.0),
        Figure::megabytes(peak_bytes).to_string(),
        seen.accepted.to_string(),
        seen.refused.to_string(),
    ]
}
