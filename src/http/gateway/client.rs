//! The client's end of a turn: sending to it, keeping it waiting, and seeing it leave.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_web::body::{BodySize, MessageBody};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::domain::llm::Failure;

pub(super) const TICK: Duration = Duration::from_secs(1);

/// Boxed, since a channel keeps room for 32 of them.
type Chunk = Box<Bytes>;

pub(super) struct Client {
    has_left: Arc<AtomicBool>,
    /// There once a stream's head has been sent.
    stream: Option<mpsc::Sender<Chunk>>,
    ticks: Interval,
    /// Whether anything has been sent since the last tick.
    has_sent: bool,
}

/// Tells whether the client is still there, without borrowing it.
pub(super) struct Presence {
    has_left: Arc<AtomicBool>,
    stream: Option<mpsc::Sender<Chunk>>,
}

impl Presence {
    pub fn has_left(&self) -> bool {
        self.has_left.load(Relaxed) || self.stream.as_ref().is_some_and(mpsc::Sender::is_closed)
    }
}

/// The body of a streamed answer.
pub(super) struct Chunks(mpsc::Receiver<Chunk>);

impl MessageBody for Chunks {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Infallible>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|bytes| Ok(*bytes)))
    }
}

pub(super) fn left() -> Failure {
    Failure::new(499, "client_left", "the client left before the answer was whole")
}

impl Client {
    pub fn new(has_left: Arc<AtomicBool>) -> Self {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { has_left, stream: None, ticks, has_sent: false }
    }

    pub fn begin_stream(&mut self) -> Chunks {
        // Two, so that the next chunk is made while the last is written.
        let (sender, receiver) = mpsc::channel(2);
        self.stream = Some(sender);
        Chunks(receiver)
    }

    pub fn is_streaming(&self) -> bool {
        self.stream.is_some()
    }

    pub fn has_left(&self) -> bool {
        self.presence().has_left()
    }

    pub fn presence(&self) -> Presence {
        Presence { has_left: self.has_left.clone(), stream: self.stream.clone() }
    }

    /// Resolves at each tick, with whether a keep-alive is due, and at once when a stream closes.
    pub async fn tick(&mut self) -> bool {
        match &self.stream {
            Some(stream) => {
                tokio::select! { _ = self.ticks.tick() => {}, () = stream.closed() => {} }
            }
            None => _ = self.ticks.tick().await,
        }
        let has_room = self.stream.as_ref().is_some_and(|own| own.capacity() == own.max_capacity());
        !std::mem::take(&mut self.has_sent) && has_room
    }

    /// Gives the bytes back if the client has no room for them yet.
    pub fn try_send(&mut self, bytes: Bytes) -> Option<Bytes> {
        self.has_sent = true;
        self.stream.as_ref()?.try_send(Box::new(bytes)).err().map(|full| *full.into_inner())
    }

    /// Gives whether the client is still there.
    pub fn send(&self, bytes: Bytes) -> impl Future<Output = bool> + use<> {
        let stream = self.stream.clone();
        async move {
            let Some(stream) = stream else { return false };
            stream.send(Box::new(bytes)).await.is_ok()
        }
    }
}
