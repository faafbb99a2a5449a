//! Load that wrk cannot make, because it is signed or depends on earlier answers.
//!
//! It speaks just enough HTTP, in both directions, to take little of the cores that the server needs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::harness::{PATIENCE, Server};
use crate::options::Options;
use crate::rounds::Timing;

/// One end of a keep-alive connection.
pub struct Peer {
    socket: BufReader<TcpStream>,
    message: String,
}

impl Peer {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).expect("no delay");
        socket.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        Self { socket: BufReader::new(socket), message: String::new() }
    }

    pub fn connect(server: &Server) -> Self {
        Self::new(server.endpoint().socket())
    }

    pub fn many(server: &Server, count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::connect(server)).collect()
    }

    pub fn send(&mut self, message: &str) {
        self.socket.get_mut().write_all(message.as_bytes()).expect("a sent message");
    }

    /// A whole request or response, or `None` once the connection has ended.
    pub fn receive(&mut self) -> Option<&str> {
        self.message.clear();
        let mut length = 0;
        while !self.message.ends_with("\r\n\r\n") {
            let start = self.message.len();
            self.socket.read_line(&mut self.message).ok().filter(|&read| read > 0)?;
            if let Some(value) = self.message[start..].strip_prefix("content-length: ") {
                length = value.trim_end().parse().ok()?;
            }
        }
        self.socket.by_ref().take(length).read_to_string(&mut self.message).ok()?;
        Some(&self.message)
    }

    /// A response that must have this status and hold `mark`.
    #[track_caller]
    pub fn expect(&mut self, status: &str, mark: &str) -> &str {
        let answer = self.receive().expect("an answer");
        assert!(answer["HTTP/1.1 ".len()..].starts_with(status), "wanted {status}: {answer}");
        assert!(answer.contains(mark), "wanted {mark}: {answer}");
        answer
    }

    #[track_caller]
    pub fn call(&mut self, request: &str, status: &str, mark: &str) -> &str {
        self.send(request);
        self.expect(status, mark)
    }
}

pub struct Lap {
    pub elapsed: Duration,
    pub latencies: Vec<Duration>,
}

impl Lap {
    /// Both laps as one, in which each operation is a call from this lap and one from `next`.
    pub fn then(&self, next: &Self) -> Self {
        let latencies = self.latencies.iter().zip(&next.latencies).map(|(a, b)| *a + *b).collect();
        Self { elapsed: self.elapsed + next.elapsed, latencies }
    }
}

/// A second of warm-up, and then the timed laps. Each call of `laps` runs one of every kind, so
/// that drift touches them alike.
pub fn repeat<const KINDS: usize>(
    options: &Options,
    mut laps: impl FnMut() -> [Lap; KINDS],
) -> [Timing; KINDS] {
    laps_for(Duration::from_secs(1), &mut laps);
    laps_for(Duration::from_secs(options.seconds()), laps)
}

pub fn laps_for<const KINDS: usize>(
    span: Duration,
    mut laps: impl FnMut() -> [Lap; KINDS],
) -> [Timing; KINDS] {
    let (started, mut all) = (Instant::now(), vec![laps()]);
    while started.elapsed() < span {
        all.push(laps());
    }
    std::array::from_fn(|kind| {
        let elapsed: Duration = all.iter().map(|laps| laps[kind].elapsed).sum();
        let timing = Timing::of(all.iter().flat_map(|laps| laps[kind].latencies.iter().copied()));
        Timing { per_second: timing.answered as f64 / elapsed.as_secs_f64(), ..timing }
    })
}

/// A string in compact JSON, found without the cost of parsing it.
pub fn text_field<'a>(message: &'a str, name: &str) -> &'a str {
    let value = message.split_once(name).and_then(|(_, rest)| rest.split('"').nth(2));
    value.unwrap_or_else(|| panic!("no {name} in {message}"))
}

/// Sends `request(0..count)`, one at a time on each connection. Every answer must be a 2xx that
/// holds `mark`, and they go to `answered` in order.
pub fn sweep(
    peers: &mut [Peer],
    count: usize,
    mark: &str,
    request: impl Fn(usize) -> String,
    mut answered: impl FnMut(&str),
) -> Lap {
    let (started, width) = (Instant::now(), peers.len());
    let (mut sent_at, mut latencies) = (vec![started; width], Vec::with_capacity(count));
    for n in 0..count + width {
        let (peer, sent_at) = (&mut peers[n % width], &mut sent_at[n % width]);
        if n >= width {
            answered(peer.expect("2", mark));
            latencies.push(sent_at.elapsed());
        }
        if n < count {
            let request = request(n);
            *sent_at = Instant::now();
            peer.send(&request);
        }
    }
    Lap { elapsed: started.elapsed(), latencies }
}
