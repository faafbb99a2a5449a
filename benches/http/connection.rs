//! A bare keep-alive connection, for timing single requests.
//!
//! A blocking reqwest call crosses two threads, which takes longer than most of what is timed here.
//! Nor can it send a request now and read the answer later.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::harness::{PATIENCE, Value};

pub const HOST: &str = "localhost";

#[derive(Clone)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    pub key: String,
}

impl Endpoint {
    pub fn try_socket(&self) -> io::Result<TcpStream> {
        let address = self.address.parse().map_err(io::Error::other)?;
        let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(socket)
    }

    pub fn socket(&self) -> TcpStream {
        self.try_socket().expect("a connection")
    }

    pub fn try_connect(&self) -> io::Result<Connection> {
        Ok(Connection { socket: BufReader::new(self.try_socket()?), headers: self.key_header() })
    }

    pub fn connect(&self) -> Connection {
        self.try_connect().expect("a connection")
    }

    /// A request with the key, written out.
    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        written(method, path, &self.key_header(), body)
    }

    /// The same for a POST to one of a run's routes.
    pub fn to_run(&self, run: &str, route: &str, body: &str) -> String {
        self.request("POST", &format!("/agent-runs/{run}/{route}"), body)
    }

    fn key_header(&self) -> String {
        format!("X-Reliant-Key: {}\r\n", self.key)
    }
}

/// Each of `headers` ends in CRLF.
pub fn written(method: &str, path: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "{method} {path} HTTP/1.1\r\nHost: {HOST}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
    )
}

pub struct Connection {
    socket: BufReader<TcpStream>,
    headers: String,
}

pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Answer {
    /// The body, for what is not one JSON value or is too long to parse each time.
    #[track_caller]
    pub fn text(&self, status: u16) -> &str {
        let text = std::str::from_utf8(&self.body).expect("an answer in UTF-8");
        assert_eq!(self.status, status, "{text:.2000}");
        text
    }

    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        serde_json::from_str(self.text(status)).expect("an answer in JSON")
    }
}

impl Connection {
    pub fn try_call(&mut self, method: &str, path: &str, body: &str) -> io::Result<Answer> {
        self.send(method, path, body)?;
        self.receive()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, path: &str, body: &str) -> Answer {
        self.try_call(method, path, body).expect("an answer")
    }

    /// From the first byte sent to the last byte read.
    #[track_caller]
    pub fn time(&mut self, method: &str, path: &str, body: &str) -> (Duration, Answer) {
        let started = Instant::now();
        let answer = self.call(method, path, body);
        (started.elapsed(), answer)
    }

    /// The same for a request that is already written out.
    #[track_caller]
    pub fn time_written(&mut self, request: &str) -> (Duration, Answer) {
        let started = Instant::now();
        self.socket.get_mut().write_all(request.as_bytes()).expect("a sent request");
        let answer = self.receive().expect("an answer");
        (started.elapsed(), answer)
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn send(&mut self, method: &str, path: &str, body: &str) -> io::Result<()> {
        self.socket.get_mut().write_all(written(method, path, &self.headers, body).as_bytes())
    }

    pub fn receive(&mut self) -> io::Result<Answer> {
        let status = self.line()?.split(' ').nth(1).and_then(|status| status.parse().ok());
        let (mut length, mut body) = (None, Vec::new());
        loop {
            match self.line()?.split_once(": ") {
                Some((name, value)) if name.eq_ignore_ascii_case("content-length") => {
                    length = value.parse().ok();
                }
                Some(_) => {}
                None => break,
            }
        }
        match length {
            Some(length) => self.read_onto(&mut body, length)?,
            None if status == Some(204) => {}
            None => self.read_chunks(&mut body)?,
        }
        Ok(Answer { status: status.ok_or(ErrorKind::InvalidData)?, body })
    }

    /// Whether it is open, and no answer has begun to arrive.
    pub fn is_waiting(&self) -> bool {
        let socket = self.socket.get_ref();
        socket.set_nonblocking(true).expect("a socket that does not block");
        let peeked = socket.peek(&mut [0]);
        socket.set_nonblocking(false).expect("a socket that blocks");
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    fn read_chunks(&mut self, body: &mut Vec<u8>) -> io::Result<()> {
        loop {
            let length = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
            self.read_onto(body, length)?;
            self.line()?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    fn read_onto(&mut self, body: &mut Vec<u8>, length: usize) -> io::Result<()> {
        let start = body.len();
        body.resize(start + length, 0);
        self.socket.read_exact(&mut body[start..])
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        Ok(line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?.into())
    }
}
