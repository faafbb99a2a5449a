//! A webhook receiver on loopback that answers as it is told to.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use serde_json::Value;
use sha2::Sha256;
use standardwebhooks::Webhook;

use super::eventually;

#[derive(Clone)]
pub enum Answer {
    Status(u16),
    /// A status, headers and a JSON body.
    Body(u16, &'static [(&'static str, &'static str)], String),
    Redirect(String),
    /// Holds the connection until the sender gives up.
    Hang,
    /// Closes the connection without a word.
    HangUp,
}

/// One request, as it arrived.
#[derive(Clone, Debug)]
pub struct Hook {
    pub request_line: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Hook {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect("a JSON body")
    }

    pub fn delivery(&self) -> &str {
        &self.headers["x-reliant-delivery"]
    }

    pub fn is_signed_with(&self, secret: &str) -> bool {
        let mut mac = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).expect("any key fits");
        mac.update(self.body.as_bytes());
        let signature = format!("sha256={}", hex::encode(mac.finalize().into_bytes()));
        self.headers.get("x-reliant-signature") == Some(&signature)
            && self.headers["webhook-id"] == self.delivery()
            && self.passes_standard_webhooks(secret)
    }

    /// As the published library judges it.
    pub fn passes_standard_webhooks(&self, secret: &str) -> bool {
        let decoded = secret.starts_with("whsec_").then(|| Webhook::new(secret).ok()).flatten();
        let verifier = decoded.unwrap_or_else(|| Webhook::from_bytes(secret.into()).unwrap());
        verifier.verify(self.body.as_bytes(), &(&self.headers).try_into().unwrap()).is_ok()
    }

    fn read(connection: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(connection);
        let mut lines = reader.by_ref().lines();
        let mut next_line = || lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()));
        let request_line = next_line()?;
        let mut headers = HashMap::new();
        while let Some((name, value)) = next_line()?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        let length = headers.get("content-length").and_then(|length| length.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Self { request_line, headers, body: String::from_utf8(body).expect("a UTF-8 body") })
    }
}

pub struct Receiver {
    address: SocketAddr,
    shared: Arc<Shared>,
}

type Script = dyn Fn(usize, &Hook) -> Answer + Send + Sync;

struct Shared {
    answer: Box<Script>,
    hooks: Mutex<Vec<Hook>>,
    closed: AtomicBool,
}

impl Receiver {
    pub fn accepting() -> Self {
        Self::scripted([Answer::Status(200)])
    }

    /// Gives these answers in turn, and the last one from then on.
    pub fn scripted<const N: usize>(script: [Answer; N]) -> Self {
        Self::answering(move |index, _| script[index.min(N - 1)].clone())
    }

    /// `answer` gets each request and the number of those before it.
    pub fn answering(answer: impl Fn(usize, &Hook) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("an address");
        let (answer, hooks, closed) = (Box::new(answer), Mutex::default(), AtomicBool::default());
        let receiver = Self { address, shared: Arc::new(Shared { answer, hooks, closed }) };
        let shared = receiver.shared.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                if shared.closed.load(Ordering::SeqCst) {
                    break;
                }
                let shared = shared.clone();
                thread::spawn(move || shared.serve(connection));
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    pub fn received(&self) -> Vec<Hook> {
        self.shared.hooks.lock().clone()
    }

    /// Every request so far, once there are at least `count`.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Hook> {
        eventually("a webhook", || Some(self.received()).filter(|hooks| hooks.len() >= count))
    }
}

impl Shared {
    fn serve(&self, mut connection: TcpStream) -> io::Result<()> {
        let hook = Hook::read(&connection)?;
        let index = {
            let mut hooks = self.hooks.lock();
            hooks.push(hook.clone());
            hooks.len() - 1
        };
        let (head, body) = match (self.answer)(index, &hook) {
            Answer::Status(status) => (format!("{status} Scripted"), String::new()),
            Answer::Body(status, headers, body) => {
                let head = format!("{status} Scripted\r\ncontent-type: application/json");
                let add = |head, (name, value): &(_, _)| format!("{head}\r\n{name}: {value}");
                (headers.iter().fold(head, add), body)
            }
            Answer::Redirect(url) => (format!("307 Scripted\r\nlocation: {url}"), String::new()),
            Answer::Hang => return io::copy(&mut connection, &mut io::sink()).map(drop),
            Answer::HangUp => return Ok(()),
        };
        let framing = format!("content-length: {}\r\nconnection: close", body.len());
        let response = format!("HTTP/1.1 {head}\r\n{framing}\r\n\r\n{body}");
        connection.write_all(response.as_bytes())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        // Only a connection wakes the listening thread.
        self.shared.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
