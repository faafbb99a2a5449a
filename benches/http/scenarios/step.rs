//! A step that is on disk before it is answered, sent to each of 1,000 runs in turn.

use super::prelude::*;
use crate::chart::Panel;
use crate::floor::Floor;
use crate::peers;
use crate::table::Comparison;
use crate::wrk::Requests;

const FLOORS: &[&str] = &["synced floor", "floor-prefill"];
pub const PEERS: &[&str] = &["floor-prefill", "fastify-postgres", "redis"];
const USUAL_SHARES: &[(&str, f64)] = &[("fastify-postgres", 0.11), ("redis", 0.7)];

pub fn run(options: &Options, table: &mut Table) {
    let busy = race(options, 64, workload::steps, PEERS);
    judge(table.timings("64 connections", &busy).charted(Panel::Steps));

    let alone = race(options, 1, workload::steps, &[]);
    table.timings("1 connection", &alone).p50(FLOORS, AtMost(1.4));

    let keyed = race(options, 64, |runs| workload::steps(runs).idempotent(), &[]);
    table.timings("64 connections, Idempotency-Key", &keyed).rate(FLOORS, Shown);
}

pub fn judge(comparison: Comparison) {
    let floor = comparison.fastest(FLOORS);
    comparison
        .usually("floor-prefill", USUAL_SHARES)
        .rate(&floor, AtLeast(0.8))
        .cpu(&floor, AtMost(1.3))
        .rate(&["fastify-postgres"], AtLeast(8.0))
        .rate(&["redis"], AtLeast(1.3));
}

fn race<'a>(
    options: &'a Options,
    connections: u32,
    requests: fn(&[String]) -> Requests,
    peers: &'a [&str],
) -> Vec<(&'a str, Timing)> {
    let ours = move || workload::time(options, connections, requests, Effect::STEP);
    let floor = Floor::Synced.contender(options, connections, requests);
    let peers = peers::contenders(options, "step", connections, peers);
    alternate(options, [Contender::new("checkrein", ours), floor].into_iter().chain(peers))
}
