//! Redis with pipelining, which a peers' kit does not time. It needs `redis-server` on the path.
//!
//! A script appends the step, adds up its tokens and cost, and compares them with a budget. Every
//! write is synced before it is answered.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::common::{STEP, disk_folder};
use crate::harness::{PATIENCE, eventually, together};
use crate::peers::{Peer, free_address};
use crate::rounds::Timing;
use crate::workload::LIVE_RUNS;

const SCRIPT: &str = "
    redis.call('rpush', 'trace:' .. KEYS[1], ARGV[1])
    local within = redis.call('hincrby', KEYS[1], 'tokens', 1840) < 1e12
    return redis.call('hincrby', KEYS[1], 'micros', 21000) < 1e14 and within and 1 or 0";

/// The timing is of whole pipelines, each of `depth` steps.
pub fn time_pipelined(connections: usize, depth: usize, seconds: u64) -> Timing {
    let (address, folder) = (free_address(), disk_folder());
    let _redis = Peer::start(
        Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .args(["--appendonly", "yes", "--appendfsync", "always"])
            .args(["--auto-aof-rewrite-percentage", "0"])
            .current_dir(folder.path()),
    );
    let connect = || {
        let socket = eventually("Redis to listen", || TcpStream::connect(address).ok());
        socket.set_nodelay(true).expect("no delay");
        socket.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        BufReader::new(socket)
    };
    let loaded = exchange(&mut connect(), &command(&["script", "load", SCRIPT]), 2);
    let digest = loaded.lines().nth(1).expect("the script's digest");
    let steps =
        (0..LIVE_RUNS).map(|run| command(&["evalsha", digest, "1", &run.to_string(), STEP]));
    let pipelines: Vec<_> = Vec::from_iter(steps).chunks(depth).map(<[_]>::concat).collect();

    let pass = |seconds| {
        let (started, all_within) = (Instant::now(), ":1\r\n".repeat(depth));
        let latencies = together(connections, |caller| {
            let (mut socket, mut latencies) = (connect(), Vec::new());
            while started.elapsed() < Duration::from_secs(seconds) {
                let pipeline = &pipelines[(caller + latencies.len()) % pipelines.len()];
                let sent = Instant::now();
                assert_eq!(exchange(&mut socket, pipeline, depth), all_within);
                latencies.push(sent.elapsed());
            }
            latencies
        });
        let (elapsed, timing) = (started.elapsed(), Timing::of(latencies.concat()));
        Timing { per_second: timing.answered as f64 / elapsed.as_secs_f64(), ..timing }
    };
    pass(1);
    pass(seconds)
}

fn command(words: &[&str]) -> String {
    let bulk: String = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
    format!("*{}\r\n{bulk}", words.len())
}

fn exchange(socket: &mut BufReader<TcpStream>, commands: &str, lines: usize) -> String {
    socket.get_mut().write_all(commands.as_bytes()).expect("sent commands");
    let mut replies = String::new();
    (0..lines).for_each(|_| _ = socket.read_line(&mut replies).expect("a reply"));
    replies
}
