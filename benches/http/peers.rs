//! Other systems, mostly timed by a kit's own `measure PEER WORKLOAD CONNECTIONS SECONDS`.

use std::collections::HashMap;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use crate::options::Options;
use crate::rounds::{Contender, Timing};
use crate::usage::{cpu_seconds, descendants};

/// The kit warms a peer up for one second. On a slow machine V8 compiles for three or four, and
/// LiteLLM's second worker is still starting, so a short timing would catch them at half their rate.
const SLOW_TO_WARM: [&str; 4] = ["fastify", "fastify-postgres", "portkey", "litellm"];
const SECONDS_IF_SLOW_TO_WARM: u64 = 10;
const GENERATORS: [&str; 2] = ["wrk", "redis-benchmark"];
/// In the command line of the stand-in provider, which is no part of the gateway before it.
const PROVIDER: &str = "provider.conf";

/// A server that the benchmark starts itself. It stops when this is dropped.
pub struct Peer(Child);

impl Peer {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("{}: {error}", command.get_program().display())))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").and_then(|port| port.local_addr()).expect("a free port")
}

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
                let is_slow = SLOW_TO_WARM.contains(peer);
                let seconds = if is_slow { seconds.max(SECONDS_IF_SLOW_TO_WARM) } else { seconds };
                let mut pass = LatestPass::default();
                let timing = Timing::printed_by_watched(
                    Command::new(kit.join("measure"))
                        .args([peer, workload])
                        .args([connections.to_string(), seconds.to_string()]),
                    |measure| pass.sample(measure),
                );
                let cpu_micros = pass.cores().map(|cores| 1e6 * cores / timing.per_second);
                Timing { cpu_micros, ..timing }
            })
        })
    })
}

/// The CPU time of a peer's processes while the latest load generator ran. The earlier ones warm up.
#[derive(Default)]
struct LatestPass {
    generator: u32,
    samples: Vec<(Instant, HashMap<u32, f64>)>,
}

impl LatestPass {
    fn sample(&mut self, measure: u32) {
        let (mut generator, mut seconds) = (None, HashMap::new());
        for pid in descendants(measure) {
            let command = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            if GENERATORS.iter().any(|name| command.starts_with(name)) {
                generator = Some(pid);
            } else if !command.contains(PROVIDER) {
                seconds.extend(cpu_seconds(pid).map(|used| (pid, used)));
            }
        }
        let Some(generator) = generator else { return };
        if std::mem::replace(&mut self.generator, generator) != generator {
            self.samples.clear();
        }
        self.samples.push((Instant::now(), seconds));
    }

    /// How many cores the peer kept busy. `None` if no generator was seen for long enough.
    fn cores(&self) -> Option<f64> {
        let [(began, before), .., (ended, after)] = &self.samples[..] else { return None };
        let used = after.iter().map(|(pid, seconds)| seconds - before.get(pid).unwrap_or(&0.0));
        Some(used.sum::<f64>() / (*ended - *began).as_secs_f64())
    }
}
