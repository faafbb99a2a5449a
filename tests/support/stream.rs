//! A reader of the live stream.

use std::net::TcpStream;

use serde_json::{Value, json};
use tungstenite::{HandshakeError, Message, WebSocket};

use super::{Client, Expect, PATIENCE};

pub struct Stream(WebSocket<TcpStream>);

impl Stream {
    /// Connects with the client's key, and takes the `connected` message. `filter` is appended
    /// to the query.
    #[track_caller]
    pub fn open(client: &Client, filter: &str) -> Self {
        let opened = Self::try_open(client, &format!("key={}{filter}", client.key()));
        let mut stream = opened.expect("an upgrade");
        stream.event().has(json!({"type": "connected"}));
        stream
    }

    /// Fails with the status that refused the upgrade.
    pub fn try_open(client: &Client, query: &str) -> Result<Self, u16> {
        let address = client.url().replace("http://", "");
        let connection = TcpStream::connect(&address).expect("a connection");
        connection.set_read_timeout(Some(PATIENCE)).expect("a timeout");
        match tungstenite::client(format!("ws://{address}/agent-runs/stream?{query}"), connection) {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(HandshakeError::Failure(tungstenite::Error::Http(refusal))) => {
                Err(refusal.status().as_u16())
            }
            Err(error) => panic!("the handshake broke: {error}"),
        }
    }

    /// The next message, or the reason that the server gave for closing.
    #[track_caller]
    pub fn receive(&mut self) -> Result<Value, String> {
        loop {
            match self.0.read().expect("a message or a close frame") {
                Message::Text(text) => return Ok(serde_json::from_str(&text).expect("JSON")),
                Message::Close(frame) => {
                    return Err(frame.map(|frame| frame.reason.to_string()).unwrap_or_default());
                }
                _ => {}
            }
        }
    }

    /// Sends what the server is to ignore, and waits until it has read that.
    #[track_caller]
    pub fn send_ignored(&mut self, bytes: usize) {
        self.0.write(Message::binary(vec![0; bytes])).expect("an open stream");
        self.0.send(Message::Ping(Default::default())).expect("an open stream");
        while !self.0.read().expect("a pong").is_pong() {}
    }

    #[track_caller]
    pub fn event(&mut self) -> Value {
        self.receive().expect("an open stream")
    }

    /// The next `count` messages, as a list.
    #[track_caller]
    pub fn events(&mut self, count: usize) -> Value {
        (0..count).map(|_| self.event()).collect()
    }
}
