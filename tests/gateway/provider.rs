//! A provider that says what it is told to, bills for it, and refuses a call with no result.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::*;

/// One answer. By default it is a line of text that no other answer has.
#[derive(Clone, Default)]
pub struct Say {
    pub text: Option<String>,
    /// Each is an id, a name and arguments.
    pub calls: Vec<(String, String, String)>,
    /// The tokens that it writes, if the limit lets it. By default 10.
    pub output: Option<u64>,
    /// It stops after its text until the provider is released, or the connection is cut.
    pub stalls: bool,
    /// It closes the connection after its text.
    pub breaks: bool,
    /// A status, header lines and a body, in place of all that. It bills nothing.
    pub raw: Option<(u16, String, Vec<u8>)>,
    /// With `raw`: the body is sent in chunks of this size.
    pub chunk_bytes: Option<usize>,
}

impl Say {
    pub fn text(text: &str) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    pub fn call(name: &str, args: impl ToString) -> Self {
        Self::default().and(name, args)
    }

    pub fn and(mut self, name: &str, args: impl ToString) -> Self {
        self.calls.push((
            format!("call_{:024x}", fastrand::u64(..)),
            name.into(),
            args.to_string(),
        ));
        self
    }

    pub fn stall() -> Self {
        Self { stalls: true, ..Self::text("Let me think.") }
    }

    pub fn raw(status: u16, headers: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { raw: Some((status, headers.into(), body.into())), ..Self::default() }
    }

    pub fn stream(events: String, chunk_bytes: usize) -> Self {
        let whole = Self::raw(200, "content-type: text/event-stream\r\n", events);
        Self { chunk_bytes: Some(chunk_bytes), ..whole }
    }

    pub fn json(body: Value) -> Self {
        Self::raw(200, "content-type: application/json\r\n", body.to_string())
    }

    pub fn message(&self) -> Value {
        let call = |(id, name, args): &(String, String, String)| json!({"id": id, "type": "function", "function": {"name": name, "arguments": args}});
        let mut message = json!({"role": "assistant", "content": self.text});
        if !self.calls.is_empty() {
            message["tool_calls"] = self.calls.iter().map(call).collect();
        }
        message
    }
}

#[derive(Clone)]
pub struct Asked {
    /// The request line and the headers.
    pub head: String,
    pub text: String,
    pub body: Value,
}

type Script = Box<dyn Fn(&Value) -> Say + Send>;

#[derive(Default)]
pub struct State {
    queue: Mutex<VecDeque<Say>>,
    script: Mutex<Option<Script>>,
    asked: Mutex<Vec<Asked>>,
    is_released: AtomicBool,
    /// At $2 for a million tokens of input, and $8 of output.
    pub billed_micros: AtomicU64,
    pub stalled: AtomicU64,
    pub cut: AtomicU64,
}

pub struct Provider {
    pub url: String,
    pub state: Arc<State>,
}

impl Provider {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 1024).unwrap();
        let (url, state) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<State>::default());
        let shared = state.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = shared.clone();
                thread::spawn(move || state.serve(socket));
            }
        });
        Self { url, state }
    }

    pub fn will(&self, answers: impl IntoIterator<Item = Say>) {
        self.state.queue.lock().extend(answers);
    }

    /// For the requests that `will` has left no answer for.
    pub fn follow(&self, script: impl Fn(&Value) -> Say + Send + 'static) {
        *self.state.script.lock() = Some(Box::new(script));
    }

    pub fn release(&self) {
        self.state.is_released.store(true, SeqCst);
    }

    pub fn asked(&self) -> Vec<Asked> {
        self.state.asked.lock().clone()
    }

    pub fn last(&self) -> Asked {
        self.state.asked.lock().last().cloned().expect("a request")
    }

    pub fn billed_micros(&self) -> u64 {
        self.state.billed_micros.load(SeqCst)
    }

    #[track_caller]
    pub fn await_stalls(&self, count: u64) {
        eventually("a stalled call", || (self.state.stalled.load(SeqCst) >= count).then_some(()));
    }

    #[track_caller]
    pub fn await_cuts(&self, count: u64) {
        eventually("a cut call", || (self.state.cut.load(SeqCst) >= count).then_some(()));
    }
}

fn read_request(socket: &TcpStream) -> Option<Asked> {
    let (mut reader, mut head, mut length) = (BufReader::new(socket), String::new(), 0);
    while !head.ends_with("\r\n\r\n") {
        let start = head.len();
        reader.read_line(&mut head).ok().filter(|read| *read > 0)?;
        if let Some(value) = head[start..].strip_prefix("content-length: ") {
            length = value.trim().parse().ok()?;
        }
    }
    let mut text = String::new();
    reader.take(length).read_to_string(&mut text).ok().filter(|read| *read as u64 == length)?;
    Some(Asked { head, body: text.parse().unwrap_or_default(), text })
}

fn write_raw(
    socket: &mut TcpStream,
    (status, headers, body): &(u16, String, Vec<u8>),
    chunk_bytes: Option<usize>,
) -> std::io::Result<()> {
    let head = format!("HTTP/1.1 {status} X\r\n{headers}");
    let Some(size) = chunk_bytes else {
        let head = format!("{head}content-length: {}\r\n\r\n", body.len());
        return socket.write_all(&[head.as_bytes(), body].concat());
    };
    socket.write_all((head + "transfer-encoding: chunked\r\n\r\n").as_bytes())?;
    body.chunks(size).chain([&[][..]]).try_for_each(|chunk| {
        socket.write_all(&[format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat())
    })
}

/// Each call needs its result before anything else, and each result its call.
fn is_well_formed(body: &Value) -> bool {
    let mut open = Vec::new();
    for message in body["messages"].as_array().into_iter().flatten() {
        match open.iter().position(|id| *id == message["tool_call_id"]) {
            Some(at) => drop(open.remove(at)),
            None if message["role"] == "tool" || !open.is_empty() => return false,
            None => open.extend(
                message["tool_calls"].as_array().into_iter().flatten().map(|own| own["id"].clone()),
            ),
        }
    }
    open.is_empty()
}

impl State {
    fn serve(&self, mut socket: TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        loop {
            let asked = read_request(&socket)?;
            let number = {
                let mut all = self.asked.lock();
                all.push(asked.clone());
                all.len()
            };
            let next = || self.queue.lock().pop_front();
            let mut say = match is_well_formed(&asked.body) {
                true => next()
                    .or_else(|| Some(self.script.lock().as_ref()?(&asked.body)))
                    .unwrap_or_default(),
                false => {
                    Say::raw(400, "", r#"{"error": {"message": "calls and results do not pair"}}"#)
                }
            };
            if let Some(raw) = &say.raw {
                write_raw(&mut socket, raw, say.chunk_bytes).ok()?;
                continue;
            }
            if say.calls.is_empty() {
                say.text.get_or_insert_with(|| format!("Answer {number}."));
            }
            self.answer(&mut socket, &asked, &say, number)?;
        }
    }

    fn answer(
        &self,
        socket: &mut TcpStream,
        Asked { body, text, .. }: &Asked,
        say: &Say,
        number: usize,
    ) -> Option<()> {
        let limit =
            ["max_tokens", "max_completion_tokens"].iter().find_map(|name| body[name].as_u64());
        let output = say.output.unwrap_or(10).min(limit.unwrap_or(u64::MAX))
            * body["n"].as_u64().unwrap_or(1);
        let input = text.len() as u64 / 4;
        self.billed_micros.fetch_add(2 * input + 8 * output, SeqCst);
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        let finish = if say.calls.is_empty() { "stop" } else { "tool_calls" };
        let whole = |object: &str, choices: Value| json!({"id": format!("chatcmpl-{number}"), "object": object, "model": body["model"], "choices": choices});
        if body["stream"] != true {
            self.pause(socket, say)?;
            let choice = json!({"index": 0, "message": say.message(), "finish_reason": finish});
            let answer = merged(whole("chat.completion", json!([choice])), json!({"usage": usage}))
                .to_string();
            let head = format!(
                "HTTP/1.1 200 OK\r\nx-request-id: {number}\r\ncontent-length: {}\r\n\r\n",
                answer.len()
            );
            return socket.write_all((head + &answer).as_bytes()).ok();
        }
        let event = |data: &dyn std::fmt::Display| {
            let line = format!("data: {data}\n\n");
            format!("{:x}\r\n{line}\r\n", line.len())
        };
        let delta = |delta: Value, finish: Option<&str>| {
            event(&whole(
                "chat.completion.chunk",
                json!([{"index": 0, "delta": delta, "finish_reason": finish}]),
            ))
        };
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
        let first = delta(json!({"role": "assistant", "content": say.text}), None);
        socket.write_all(format!("{head}{first}").as_bytes()).ok()?;
        self.pause(socket, say)?;
        let mut rest = String::new();
        for (index, call) in
            say.message()["tool_calls"].as_array().into_iter().flatten().enumerate()
        {
            rest += &delta(
                json!({"tool_calls": [merged(call.clone(), json!({"index": index}))]}),
                None,
            );
        }
        rest += &delta(json!({}), Some(finish));
        if body["stream_options"]["include_usage"] == true {
            rest +=
                &event(&merged(whole("chat.completion.chunk", json!([])), json!({"usage": usage})));
        }
        socket.write_all((rest + &event(&"[DONE]") + "0\r\n\r\n").as_bytes()).ok()
    }

    /// `None` if the connection ends here.
    fn pause(&self, socket: &mut TcpStream, say: &Say) -> Option<()> {
        self.stalled.fetch_add(say.stalls.into(), SeqCst);
        socket.set_read_timeout(Some(Duration::from_millis(10))).ok()?;
        while say.stalls && !self.is_released.load(SeqCst) {
            if !socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                self.cut.fetch_add(1, SeqCst);
                return None;
            }
        }
        socket.set_read_timeout(None).ok().filter(|()| !say.breaks)
    }
}
