//! A small version of the `soak` benchmark, with no timings: the server stays up under its cap,
//! a bystander gets no error, and what was accepted does not stop the next start.

#![cfg(target_os = "linux")]
// The benchmark uses the rest of what is shared with it.
#![allow(dead_code)]

#[path = "../../benches/http/connection.rs"]
mod connection;
#[path = "../support/mod.rs"]
mod harness;
#[path = "../../benches/http/soak/mod.rs"]
mod soak;

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use harness::{Server, eventually, json, together};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use soak::cases::{CONNECTIONS, DOORS, GROUPS, MEMORY, POOL};
use soak::{Hog, doors, upstream};

fn start() -> Server {
    let binary = env!("CARGO_BIN_EXE_checkrein").as_ref();
    soak::capped(binary, tempfile::tempdir().unwrap()).set("MIN_FREE_BYTES", "0").start()
}

#[track_caller]
fn withstands(name: &str, size: f64, seconds: u64, misuse: impl FnOnce(&Hog)) {
    let server = start();
    let seen = soak::play(&server, size, Duration::from_secs(seconds), misuse);
    assert!(
        seen.errors.is_empty(),
        "beside {name}: {:#?}",
        &seen.errors[..seen.errors.len().min(5)]
    );
    assert!(seen.accepted > 0, "{name} did nothing");
    server.crash();
    server.get("/v0/ready").raw(200);
}

#[test]
fn clients_that_stall_or_leave() {
    // The usual limit of 1,024 files is too low.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    for (name, case) in CONNECTIONS {
        withstands(name, 1.0, 300, |hog| case(hog).expect("time for all of it"));
    }
}

#[test]
fn clients_that_fill_memory_or_the_pool() {
    for (name, case) in [MEMORY, POOL].concat() {
        withstands(name, 0.02, 300, |hog| case(hog).expect("time for all of it"));
    }
}

#[test]
fn clients_of_the_gateway_and_of_searches() {
    // Each spends most of its time waiting.
    for some in DOORS.chunks(3) {
        together(some.len(), |at| {
            let (name, case) = some[at];
            withstands(name, 0.02, 300, |hog| case(hog).expect("time for all of it"));
        });
    }
    assert_eq!(*upstream::REACHED.lock(), upstream::ALL.into());
}

#[test]
fn what_is_read_ahead_for_a_stream_that_no_one_reads_is_charged() {
    let server = start();
    server.agent(json!({"name": "door"}));
    let key = server.for_agent("door").key().to_owned();
    let (address, headers) = (server.url().replace("http://", ""), doors::headers(&key));
    let charged = || {
        let series = "checkrein_memory_charged_bytes{use=\"requests\"} ";
        let metrics = server.get("/metrics").text;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.parse::<usize>().ok())
    };
    let turn =
        json!({"model": "gpt-4o", "stream": true, "messages": [{"role": "user", "content": "Hi"}]});
    let ping = json!({"jsonrpc": "2.0", "id": 1, "method": "ping"});
    for (path, body) in [
        (format!("/gateway/{}/v1/chat/completions", upstream::PADDING), turn),
        (format!("/mcp/{}", upstream::TALKING_TOOLS), ping),
    ] {
        let request = connection::written("POST", &path, &headers, &body.to_string());
        let mut socket = TcpStream::connect(&address).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        // Apart from its buffers, it holds under 50 KB.
        eventually("the buffers to be charged", || charged().filter(|bytes| *bytes > 100_000));
        drop(socket);
        eventually("the memory to be free", || charged().filter(|bytes| *bytes == 0));
    }
}

#[test]
fn a_mix_of_them() {
    withstands("the mix", 0.1, 10, |hog| soak::mix(hog, GROUPS, 1));
}
