//! The answer to one request: a body, or a stream of events once there is more than one thing to say.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use crate::domain::id::RunId;
use crate::engine::Buffer;
use crate::gate::mcp::message::{self, INVALID_REQUEST};
use crate::gate::mcp::streamable::Event;

pub(super) struct Head {
    pub status: u16,
    pub session: Option<String>,
    pub run: Option<RunId>,
    pub body: Body,
}

pub(super) enum Body {
    Whole(String),
    Events(mpsc::Receiver<Chunk>),
}

/// An event, and the memory that it is charged while it waits for the worker.
type Chunk = (String, Option<Buffer>);

pub(super) struct Reply {
    state: Mutex<State>,
    has_left: Arc<AtomicBool>,
    pub takes_events: bool,
}

enum State {
    Unsent { to: oneshot::Sender<Head>, session: Option<String>, run: Option<RunId> },
    Streaming(mpsc::Sender<Chunk>),
    Done,
}

impl Reply {
    pub fn new(has_left: Arc<AtomicBool>, takes_events: bool) -> (Self, oneshot::Receiver<Head>) {
        let (to, head) = oneshot::channel();
        let state = State::Unsent { to, session: None, run: None }.into();
        (Self { state, has_left, takes_events }, head)
    }

    /// Whether the client can be sent nothing more.
    pub fn is_over(&self) -> bool {
        self.has_left.load(Ordering::Relaxed)
            || match &*self.state.lock() {
                State::Unsent { to, .. } => to.is_closed(),
                State::Streaming(events) => events.is_closed(),
                State::Done => true,
            }
    }

    pub fn is_streaming(&self) -> bool {
        matches!(*self.state.lock(), State::Streaming(_))
    }

    pub fn name_session(&self, id: &str) {
        if let State::Unsent { session, .. } = &mut *self.state.lock() {
            *session = Some(id.into());
        }
    }

    pub fn name_run(&self, id: Option<RunId>) {
        if let State::Unsent { run, .. } = &mut *self.state.lock() {
            *run = id;
        }
    }

    /// Makes it a stream, if the client takes one and nothing has been sent.
    pub fn open_stream(&self) {
        let mut state = self.state.lock();
        if self.takes_events && matches!(*state, State::Unsent { .. }) {
            let (events, received) = mpsc::channel(2);
            std::mem::replace(&mut *state, State::Streaming(events))
                .begin(200, Body::Events(received));
        }
    }

    /// Waits for the client to take it. Without a stream it is dropped.
    pub async fn send(&self, event: Event, memory: Option<Buffer>) {
        let events = match &*self.state.lock() {
            State::Streaming(events) => events.clone(),
            _ => return,
        };
        let _ = events.send((written(&event), memory)).await; // The client may have left.
    }

    /// The last message, or none if it is empty. A stream has had its status already.
    pub fn finish(&self, status: u16, data: String) {
        match std::mem::replace(&mut *self.state.lock(), State::Done) {
            State::Streaming(events) if !data.is_empty() => {
                let chunk = (written(&Event { data, ..Event::default() }), None);
                if let Err(TrySendError::Full(chunk)) = events.try_send(chunk) {
                    tokio::task::spawn_local(async move { events.send(chunk).await.is_ok() });
                }
            }
            state => state.begin(status, Body::Whole(data)),
        }
    }

    /// For a request as a whole.
    pub fn refuse(&self, status: u16, why: &str) {
        self.finish(status, message::error("null", INVALID_REQUEST, why).to_string());
    }
}

impl State {
    fn begin(self, status: u16, body: Body) {
        if let Self::Unsent { to, session, run } = self {
            let _ = to.send(Head { status, session, run, body }); // The client may have left.
        }
    }
}

fn written(Event { data, id, retry }: &Event) -> String {
    let mut text = String::with_capacity(data.len() + 64);
    // A string takes every write.
    id.iter().for_each(|id| _ = writeln!(text, "id: {id}"));
    retry.iter().for_each(|millis| _ = writeln!(text, "retry: {millis}"));
    if !data.is_empty() {
        text += "event: message\n";
    }
    // A client notes an id only if its event has data, which may be empty.
    let lines = data.trim_end().split(['\r', '\n']).filter(|_| !data.is_empty() || id.is_some());
    lines.for_each(|line| _ = writeln!(text, "data: {line}"));
    text + "\n"
}
