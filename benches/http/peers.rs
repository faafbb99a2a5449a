//! Other systems, timed by a kit's own `measure PEER WORKLOAD CONNECTIONS SECONDS`.

use std::process::Command;

use crate::options::Options;
use crate::rounds::{Contender, Timing};

/// None without `--peers`.
pub fn contenders<'a>(
    options: &'a Options,
    workload: &'a str,
    connections: u32,
    peers: &'a [&'a str],
) -> impl Iterator<Item = Contender<'a>> {
    lasting(options, options.seconds(), workload, connections, peers)
}

pub fn lasting<'a>(
    options: &'a Options,
    seconds: u64,
    workload: &'a str,
    connections: u32,
    peers: &'a [&'a str],
) -> impl Iterator<Item = Contender<'a>> {
    options.peers.iter().flat_map(move |kit| {
        peers.iter().map(move |peer| {
            Contender::new(peer, move || {
                Timing::printed_by(
                    Command::new(kit.join("measure"))
                        .args([peer, workload])
                        .args([connections.to_string(), seconds.to_string()]),
                )
            })
        })
    })
}
