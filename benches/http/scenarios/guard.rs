//! A tool call that passes a schema and a policy, sent to each of 1,000 runs in turn.

use super::prelude::*;
use crate::chart::Panel;
use crate::floor::Floor;
use crate::peers;

const FLOORS: &[&str] = &["empty floor", "floor-single"];
const PEERS: &[&str] = &["floor-single", "opa-schema", "opa-typed", "fastify"];
const USUAL_SHARES: &[(&str, f64)] = &[("opa-typed", 0.19), ("fastify", 0.5)];

pub fn run(options: &Options, table: &mut Table) {
    let busy = race(options, 64, PEERS);
    let busy = table.timings("64 connections", &busy).charted(Panel::Guards);
    let floor = busy.fastest(FLOORS);
    busy.usually("floor-single", USUAL_SHARES)
        .rate(&floor, AtLeast(0.85))
        .cpu(&floor, AtMost(1.2))
        .rate(&["opa-schema", "opa-typed"], AtLeast(4.0))
        .rate(&["fastify"], AtLeast(1.5))
        .p99(PEERS, Under(1.0));
    table.timings("1 connection", &race(options, 1, &[])).p50(FLOORS, AtMost(1.4));
}

fn race<'a>(options: &'a Options, connections: u32, peers: &'a [&str]) -> Vec<(&'a str, Timing)> {
    let ours = move || workload::time(options, connections, workload::guards, Effect::ALLOW);
    let floor = Floor::Empty.contender(options, connections, workload::guards);
    let peers = peers::contenders(options, "guard", connections, peers);
    alternate(options, [Contender::new("checkrein", ours), floor].into_iter().chain(peers))
}
