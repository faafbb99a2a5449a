//! A client that stalls loses its connection: after the timeout, or as soon as its place is needed.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::support::{
    Approval, Launch, PATIENCE, REFUND, Server, eventually, json, refund, supervised,
};

pub struct Connection {
    stream: TcpStream,
    key: String,
}

impl Connection {
    pub fn to(server: &Server) -> Self {
        let stream = TcpStream::connect(server.url().trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { stream, key: server.key().into() }
    }

    pub fn send(&mut self, text: &str) {
        self.stream.write_all(text.as_bytes()).unwrap();
    }

    pub fn send_head(&mut self, request: &str, length: usize) {
        let headers = format!("X-Reliant-Key: {}\r\nContent-Length: {length}", self.key);
        self.send(&format!("{request} HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n"));
    }

    /// Takes the first part of an answer, which is all of a small one.
    #[track_caller]
    fn expect(&mut self, status: u16) {
        let mut bytes = [0; 4096];
        let count = self.stream.read(&mut bytes).expect("an answer");
        let answer = String::from_utf8_lossy(&bytes[..count]);
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }

    #[track_caller]
    fn expect_end(&mut self) {
        if let Err(error) = self.stream.read_to_end(&mut Vec::new()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }
}

fn impatient() -> Server {
    Launch::default().set("CLIENT_TIMEOUT_SECONDS", "1").start()
}

#[track_caller]
fn assert_closed_after(stall: impl FnOnce(&mut Connection)) {
    let server = impatient();
    let mut stalled = Connection::to(&server);
    stall(&mut stalled);
    stalled.expect_end();
}

fn one_request(connection: &mut Connection) {
    connection.send_head("GET /health", 0);
    connection.expect(200);
}

#[test]
fn a_connection_that_never_speaks_is_closed() {
    assert_closed_after(|_| {});
}

#[test]
fn a_connection_that_idles_after_a_request_is_closed() {
    assert_closed_after(one_request);
}

#[test]
fn a_half_sent_head_is_given_up_on() {
    assert_closed_after(|connection| connection.send("GET /health HTTP/1.1\r\nHo"));
}

#[test]
fn a_half_sent_head_after_a_whole_request_is_given_up_on() {
    assert_closed_after(|connection| {
        one_request(connection);
        connection.send("GET /health HTTP/1.1\r\nHo");
    });
}

#[test]
fn a_half_sent_body_gets_408() {
    assert_closed_after(|connection| {
        connection.send_head("POST /agents", 1_000);
        connection.send(r#"{"name":"#);
        connection.expect(408);
    });
}

#[test]
fn a_half_sent_body_that_no_one_reads_is_given_up_on() {
    assert_closed_after(|connection| connection.send_head("GET /health", 1_000));
}

#[test]
fn a_half_sent_chunked_body_without_a_key_is_given_up_on() {
    assert_closed_after(|connection| {
        connection
            .send("POST /agents HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
        connection.send("10\r\nhalf");
    });
}

#[test]
fn a_whole_chunked_body_is_read_and_its_connection_kept() {
    let server = Server::new();
    let mut connection = Connection::to(&server);
    let headers = format!("X-Reliant-Key: {}\r\nTransfer-Encoding: chunked", server.key());
    connection.send(&format!("POST /agents HTTP/1.1\r\nHost: test\r\n{headers}\r\n\r\n"));
    connection.send("8\r\n{\"name\":\r\n4\r\n\"a\"}\r\n0\r\n\r\n");
    connection.expect(201);
    one_request(&mut connection);
}

#[test]
#[cfg(target_os = "linux")]
fn a_client_that_stops_reading_is_cut_off() {
    let server = impatient();
    let run = server.run_of(json!({}));
    let step = json!({"type": "llm_turn", "output": "x".repeat(1 << 20)}).to_string();
    // More than the system's buffers hold.
    (0..24).for_each(|_| _ = run.step(&step).ok());
    let mut stalled = Connection::to(&server);
    stalled.send_head(&format!("GET {}", run.path("")), 0);
    stalled.expect(200);
    // Blank lines mean nothing between requests, and cannot be sent once the other end is gone.
    eventually("the cut", || stalled.stream.write_all(b"\r\n").err());
}

const PLACES: usize = 8;

/// No timeout will make room in it while a test lasts.
fn cramped() -> Server {
    let launch = Launch::default().set("WORKERS", "2").set("MAX_CONNECTIONS", &PLACES.to_string());
    launch.set("CLIENT_TIMEOUT_SECONDS", "3600").start()
}

fn crowd(server: &Server, count: usize, stall: impl Fn(&mut Connection)) -> Vec<Connection> {
    let mut crowd: Vec<_> = (0..count).map(|_| Connection::to(server)).collect();
    crowd.iter_mut().for_each(stall);
    crowd
}

fn long_poll(server: &Server) -> (Approval, String) {
    let approval = server.run_of(supervised(json!({}))).escalates(REFUND, refund(5));
    let request = format!("GET /agent-approvals/{}?wait=60", approval.id);
    (approval, request)
}

#[track_caller]
fn kill(server: &Server) {
    let (mut connection, body) = (Connection::to(server), r#"{"name":"a","kill_switch":true}"#);
    connection.send_head("POST /agents", body.len());
    connection.send(body);
    connection.expect(201);
}

#[test]
fn the_kill_switch_gets_past_more_stalled_connections_than_there_are_places() {
    let stalls: [fn(&mut Connection); 4] = [
        |_| {},
        |connection| connection.send_head("GET /health", 0),
        |connection| connection.send("GET /health HTTP/1.1\r\nHo"),
        |connection| connection.send_head("POST /agents", 1_000),
    ];
    std::thread::scope(|scope| {
        for stall in stalls {
            scope.spawn(move || {
                let server = cramped();
                let _crowd = crowd(&server, PLACES + 2, stall);
                kill(&server);
            });
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_kill_switch_gets_past_long_polls_in_every_place() {
    let server = cramped();
    let (_, poll) = long_poll(&server);
    let _crowd = crowd(&server, PLACES + 2, |connection| connection.send_head(&poll, 0));
    kill(&server);
}

#[test]
fn a_long_poll_outlasts_idle_connections_that_came_after_it() {
    let server = cramped();
    let (approval, request) = long_poll(&server);
    let mut poll = Connection::to(&server);
    poll.send_head(&request, 0);
    let mut idle = crowd(&server, PLACES + 2, |_| {});
    kill(&server);
    idle.clear();
    approval.approve().ok();
    poll.expect(200);
}

#[test]
fn a_full_server_cuts_the_connections_of_the_project_that_has_most() {
    let server = cramped();
    let (mut quiet, other) = (Connection::to(&server), server.new_project());
    quiet.key = other.key().into();
    quiet.send_head("GET /agents/none", 0);
    quiet.expect(404);
    let (_, poll) = long_poll(&server);
    let _crowd = crowd(&server, PLACES + 2, |connection| connection.send_head(&poll, 0));
    kill(&server);
    quiet.send_head("GET /agents/none", 0);
    quiet.expect(404);
}

#[test]
fn a_client_that_closes_only_its_sending_side_is_answered() {
    let server = Server::new();
    let (run, call) = (server.run_of(json!({})), r#"{"tool_name":"search"}"#);
    let mut connection = Connection::to(&server);
    connection.send_head(&format!("POST {}", run.path("/guard-tool")), call.len());
    connection.send(call);
    connection.stream.shutdown(std::net::Shutdown::Write).unwrap();
    connection.expect(200);
}

#[test]
fn a_full_server_closes_a_connection_after_its_answer() {
    let server = Launch::default().set("WORKERS", "1").set("MAX_CONNECTIONS", "1").start();
    let (mut connection, mut answer) = (Connection::to(&server), String::new());
    connection.send_head("GET /health", 0);
    connection.stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("connection: close"), "{answer}");
}
