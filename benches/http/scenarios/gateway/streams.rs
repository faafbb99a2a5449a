//! Streams, both of whose ends the benchmark holds.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use rustix::process::{Resource, getrlimit};

use super::{PATH, added, serving};
use crate::connection::Endpoint;
use crate::scenarios::prelude::*;
use crate::wrk::Load;

const STREAMS: usize = 10_000;
const CHUNKS: usize = 20_000;
const HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
const REQUEST: &str =
    r#"{"model":"gpt-4o","stream":true,"messages":[{"role":"user","content":"Write."}]}"#;
const EVENT: &str = r#"data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1715800000,"model":"gpt-4o-2024-08-06","choices":[{"index":0,"delta":{"content":" word~"},"finish_reason":null}]}"#;

pub struct Ends {
    client: TcpStream,
    provider: TcpStream,
}

fn read_until(mut socket: &TcpStream, mark: &str) {
    let (mut seen, mut buffer) = (String::new(), [0; 4096]);
    while !seen.contains(mark) {
        let read = socket.read(&mut buffer).expect("more");
        seen += &String::from_utf8_lossy(&buffer[..read]);
        assert!(read > 0 && !seen.contains("\"error\""), "it ended with {seen}");
    }
}

impl Ends {
    pub fn open(door: &Endpoint, provider: &TcpListener) -> Self {
        let mut client = door.socket();
        client.write_all(door.request("POST", PATH, REQUEST).as_bytes()).expect("a sent request");
        let (mut provider, _) = provider.accept().expect("a call");
        provider.set_nodelay(true).expect("no delay");
        read_until(&provider, "Write.");
        provider.write_all(HEAD.as_bytes()).expect("a sent head");
        let mut ends = Self { client, provider };
        ends.pass(&chunk());
        ends
    }

    fn pass(&mut self, chunk: &str) {
        self.provider.write_all(chunk.as_bytes()).expect("a sent chunk");
        read_until(&self.client, "~");
    }
}

/// Sends a chunk down each, and then reads them all.
pub fn pass_together(streams: &mut [Ends]) {
    let chunk = chunk();
    for ends in streams.iter_mut() {
        ends.provider.write_all(chunk.as_bytes()).expect("a sent chunk");
    }
    streams.iter().for_each(|ends| read_until(&ends.client, "~"));
}

fn chunk() -> String {
    format!("{:x}\r\n{EVENT}\n\n\r\n", EVENT.len() + 2)
}

pub fn run(options: &Options, table: &mut Table) {
    let provider = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = provider.local_addr().expect("an address").to_string();
    let time_chunks = |door: &Endpoint| {
        let (mut ends, chunk) = (Ends::open(door, &provider), chunk());
        Timing::of((0..CHUNKS).map(|_| {
            let started = Instant::now();
            ends.pass(&chunk);
            started.elapsed()
        }))
    };
    let ours = || {
        let (_server, door) = serving(options, &address, "");
        time_chunks(&door)
    };
    let alone = || time_chunks(&Endpoint { address: address.clone(), key: String::new() });
    let timings = alternate(
        options,
        [Contender::new("checkrein", ours), Contender::new("the provider alone", alone)],
    );
    table.timings("a streamed chunk", &timings);
    table.judge("a streamed chunk: added at p50", added(&timings), Under(0.1));
    many(options, table, &provider, &address);
}

fn many(options: &Options, table: &mut Table, provider: &TcpListener, address: &str) {
    // Each takes two files here and two in the server, which keeps some for itself.
    let files = getrlimit(Resource::Nofile).maximum.map_or(usize::MAX, |files| files as usize);
    let count = STREAMS.min(files / 5 * 2);
    let places = count + count / 14;
    let config = format!(
        "max_connections = {places}\nmax_memory_bytes = 4_000_000_000\nmax_provider_calls_in_flight = 1"
    );
    let (server, door) = serving(options, address, &config);
    let runs = workload::start_runs(&server, AGENT, LIVE_RUNS);
    let guard = || {
        server.settle();
        let load = Load::new(server.endpoint(), &workload::guards(&runs), 64);
        medians(options, || [Effect::ALLOW.check(&server, || load.time(options.seconds()))])[0]
    };
    let (without, before) = (guard(), server.usage().resident_bytes());
    let mut open = Vec::from_iter((0..count).map(|_| Ends::open(&door, provider)));
    let beside = guard();
    let grown = server.usage().resident_bytes() - before;
    open.iter_mut().for_each(|ends| ends.pass(&chunk()));
    table.show("open streams", Figure::count(count as u64));
    table.judge(
        "their memory, for 10,000",
        Figure::megabytes(grown / count as f64 * STREAMS as f64),
        Under(500.0),
    );
    let timings = [("beside them", beside), ("with none", without)];
    table.timings("guard, 64 connections", &timings).p50(&["with none"], AtMost(1.2));
}
