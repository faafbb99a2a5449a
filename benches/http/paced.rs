//! Open-loop load. Each request is due at a set moment, goes out then whether or not earlier ones
//! have been answered, and is timed from that moment. So a stall counts against every request
//! that it delays, as does any lateness of the sender.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::JoinSet;

use crate::connection::Endpoint;
use crate::harness::PATIENCE;
use crate::rounds::Timing;

const CONNECTIONS: usize = 64;
const WARM_UP_SECONDS: f64 = 0.25;

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    per_second: f64,
    count: usize,
    unmeasured: usize,
}

impl Schedule {
    fn due(self, index: usize) -> Instant {
        self.start + Duration::from_secs_f64(index as f64 / self.per_second)
    }
}

/// Sends `requests` in turn. Every answer must be a 200 that holds `mark`. The second timing is
/// of how late the requests went out.
pub fn offer(
    to: &Endpoint,
    requests: &[String],
    mark: &'static str,
    per_second: f64,
    seconds: u64,
) -> [Timing; 2] {
    let sockets: Vec<_> = (0..CONNECTIONS).map(|_| to.socket()).collect();
    let readers = sockets.iter().map(|socket| {
        socket.set_nonblocking(true).expect("a socket that does not block");
        socket.try_clone().expect("a second handle")
    });
    let readers = readers.collect();
    let unmeasured = (per_second * WARM_UP_SECONDS) as usize;
    let count = unmeasured + (per_second * seconds as f64) as usize;
    let schedule = Schedule { start: Instant::now(), per_second, count, unmeasured };
    thread::scope(|scope| {
        let sender = scope.spawn(|| send(&sockets, requests, schedule));
        let latencies = receive(readers, mark, schedule);
        let elapsed = schedule.due(unmeasured).elapsed().as_secs_f64();
        let per_second = latencies.len() as f64 / elapsed;
        [latencies, sender.join().expect("a sender")]
            .map(|spans| Timing { per_second, ..Timing::of(spans) })
    })
}

fn send(sockets: &[TcpStream], requests: &[String], schedule: Schedule) -> Vec<Duration> {
    let mut lateness = Vec::with_capacity(schedule.count);
    for index in 0..schedule.count {
        let (due, mut socket) = (schedule.due(index), &sockets[index % sockets.len()]);
        thread::sleep(due.saturating_duration_since(Instant::now()));
        lateness.push(due.elapsed());
        let request = requests[index % requests.len()].as_bytes();
        socket.write_all(request).expect("a server less than a socket's buffer behind");
    }
    lateness.split_off(schedule.unmeasured)
}

fn receive(sockets: Vec<TcpStream>, mark: &'static str, schedule: Schedule) -> Vec<Duration> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime").block_on(async {
        let readers = sockets.into_iter().enumerate();
        let readers =
            JoinSet::from_iter(readers.map(|(first, socket)| read(socket, first, mark, schedule)));
        let deadline = schedule.due(schedule.count) + PATIENCE;
        let all = tokio::time::timeout_at(deadline.into(), readers.join_all()).await;
        all.expect("an answer to every request").concat()
    })
}

/// Answers come in the order of the requests, which tells when each was due.
async fn read(socket: TcpStream, first: usize, mark: &str, schedule: Schedule) -> Vec<Duration> {
    let mut socket = BufReader::new(tokio::net::TcpStream::from_std(socket).expect("a socket"));
    let (mut answer, mut latencies) = (String::new(), Vec::new());
    for index in (first..schedule.count).step_by(CONNECTIONS) {
        answer.clear();
        while !answer.ends_with("\r\n\r\n") {
            assert!(socket.read_line(&mut answer).await.expect("a line") > 0, "the server hung up");
        }
        let length = answer.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.and_then(|length| length.parse().ok()).expect("a length");
        (&mut socket).take(length).read_to_string(&mut answer).await.expect("a body");
        if index >= schedule.unmeasured {
            latencies.push(schedule.due(index).elapsed());
        }
        assert!(answer.starts_with("HTTP/1.1 200") && answer.contains(mark), "{answer}");
    }
    latencies
}
