//! Guards and durable steps, 100 to a request and each for another run, as a gateway sends them.
//!
//! Rates count items, and latencies are of whole requests. The kit's peers take one item at a time
//! on 64 connections.

use super::prelude::*;
use crate::chart::{Bar, Panel};
use crate::common::{GUARD, STEP};
use crate::wrk::Requests;
use crate::{peers, redis};

const ITEMS: usize = 100;
const CONNECTIONS: u32 = 8;
const PIPELINED: &str = "redis, pipelined";

pub fn run(options: &Options, table: &mut Table) {
    let ours = contender(options, |run| workload::guard_item(run, GUARD), Effect::ALLOW);
    let peers = peers::contenders(options, "guard", 64, &["floor-single"]);
    let guards = alternate(options, [ours].into_iter().chain(peers));
    table.timings("guards", &guards).rate(&["floor-single"], AtLeast(4.0));

    let ours = contender(options, |run| workload::step_item(run, STEP), Effect::STEP);
    let pipelined = || redis::time_pipelined(CONNECTIONS as usize, ITEMS, options.seconds());
    let pipelined = Contender::new(PIPELINED, move || pipelined().of_items(ITEMS));
    let peers = peers::contenders(options, "step", 64, &["redis"]);
    let peers = peers.chain(options.peers.is_some().then_some(pipelined));
    let steps = alternate(options, [ours].into_iter().chain(peers));
    table.timings("durable steps", &steps).rate(&["redis"], AtLeast(4.0)).rate(&[PIPELINED], Shown);
    let batched = steps.iter().filter(|(name, _)| *name != "redis");
    table.bars.extend(
        batched.map(|(name, timing)| Bar::new(Panel::BatchedSteps, name, timing.per_second)),
    );
}

fn contender(options: &Options, item: fn(&str) -> String, effect: Effect) -> Contender<'_> {
    let batch = move |runs: &[String]| workload::batch(runs.iter().map(|run| item(run)));
    let batches = move |runs: &[String]| {
        Requests::new(runs.chunks(ITEMS).map(|runs| ("/agent-runs/batch".into(), batch(runs))))
    };
    let effect = Effect { per_request: ITEMS as u64, ..effect };
    Contender::new("checkrein", move || {
        workload::time(options, CONNECTIONS, batches, effect).of_items(ITEMS)
    })
}
