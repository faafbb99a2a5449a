//! Other systems, mostly timed by a kit's own `measure PEER WORKLOAD CONNECTIONS SECONDS`.

use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};

use crate::options::Options;
use crate::rounds::{Contender, Timing};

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
                Timing::printed_by(
                    Command::new(kit.join("measure"))
                        .args([peer, workload])
                        .args([connections.to_string(), seconds.to_string()]),
                )
            })
        })
    })
}
