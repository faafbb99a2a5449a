//! Answering with a list. A long one is streamed, so only a piece or two are in memory at a time.

use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::respond::{Answer, encode_onto};
use super::sending::{self, JSON};
use crate::domain::access::{May, Read};
use crate::domain::json::Rope;
use crate::engine::{Buffer, Direction, Engine, Listing};
use crate::http::ApiError;
use crate::http::request::incoming::WAIT_FOR_MEMORY;
use crate::http::server::turns::spawn_for_request;

/// An answer up to this size is sent whole: from one instant, and with a proper error if it fails.
const FIRST_PIECE_BYTES: usize = 1 << 20;
const LATER_PIECE_BYTES: usize = 256 << 10;
/// The room that a piece needs while it is made, since its last item may be as large as a body.
const UNMADE_PIECE_BYTES: usize = 10 << 20;
/// About what a list has read ahead, and keeps between its pieces.
const READ_AHEAD_BYTES: usize = 256 << 10;

/// How items become an answer. It runs off the HTTP workers' threads.
pub(in crate::http) trait Format<T>: Send + 'static {
    const CONTENT_TYPE: &'static str = JSON;

    fn item(&mut self, out: &mut Rope, item: T);

    fn end(&mut self, _out: &mut Rope) {}
}

/// A JSON array within an envelope.
pub(in crate::http) struct Array<Envelope, Write> {
    /// Writes the answer with no items. They go into its first array.
    envelope: Option<Envelope>,
    write: Write,
    tail: Vec<Bytes>,
}

impl<Envelope: FnOnce(&mut Rope), Write> Array<Envelope, Write> {
    pub fn within(envelope: Envelope, write: Write) -> Self {
        Self { envelope: Some(envelope), write, tail: Vec::new() }
    }

    /// Gives false if it was open already.
    fn open(&mut self, out: &mut Rope) -> bool {
        let Some(envelope) = self.envelope.take() else { return false };
        let mut empty = Rope::default();
        envelope(&mut empty);
        self.tail = empty.into_parts();
        if let Some(first) = self.tail.first_mut() {
            let inside = first.iter().position(|&byte| byte == b'[').map_or(0, |at| at + 1);
            out.push(&first.split_to(inside));
        }
        true
    }
}

impl<T, Envelope, Write> Format<T> for Array<Envelope, Write>
where
    Envelope: FnOnce(&mut Rope) + Send + 'static,
    Write: Fn(&mut Rope, &T) + Send + 'static,
{
    fn item(&mut self, out: &mut Rope, item: T) {
        if !self.open(out) {
            out.push(b",");
        }
        (self.write)(out, &item);
    }

    fn end(&mut self, out: &mut Rope) {
        self.open(out);
        self.tail.drain(..).for_each(|part| out.push_shared(part));
    }
}

/// `envelope` is the answer with no items, and they go into its first array.
pub(in crate::http) fn array<T>(
    envelope: impl Serialize + Send + 'static,
    write: impl Fn(&mut Rope, &T) + Send + 'static,
) -> impl Format<T> {
    Array::within(move |out: &mut Rope| encode_onto(out, &envelope), write)
}

/// A stream ends if the key of its `reader` is deleted or expires. An agent that signed has none.
pub(in crate::http) async fn answer<T: Send + 'static, F: Format<T>>(
    reader: impl Into<Option<May<Read>>>,
    listing: Listing<T>,
    format: F,
) -> Answer {
    let (engine, reader) = (listing.engine().clone(), reader.into());
    let mut memory = engine.buffer(Direction::Out);
    if !listing.is_light() && timeout(WAIT_FOR_MEMORY, reserve(&engine, &mut memory)).await.is_err()
    {
        return Err(memory.refusal().into());
    }
    let (first, rest) = Unsent { listing, format }.piece(FIRST_PIECE_BYTES, &mut memory).await?;
    let Some(rest) = rest else {
        let mut response = sending::whole(F::CONTENT_TYPE, first);
        response.extensions_mut().insert(memory);
        return Ok(response);
    };
    let (sender, mut pieces) = mpsc::channel(1);
    // In a task of its own, so that each piece is made while the one before it is sent.
    spawn_for_request(async move {
        if sender.send(Ok((first, memory))).await.is_ok()
            && let Err(error) = rest.send(&sender, &engine, reader).await
        {
            let _ = sender.send(Err(error)).await;
        }
    });
    Ok(sending::streamed(
        F::CONTENT_TYPE,
        stream::poll_fn(move |context| pieces.poll_recv(context)),
    ))
}

async fn reserve(engine: &Engine, memory: &mut Buffer) {
    memory.reserve(UNMADE_PIECE_BYTES.min(engine.buffer_limit(Direction::Out) / 6)).await;
}

struct Unsent<T, F> {
    listing: Listing<T>,
    format: F,
}

impl<T: Send + 'static, F: Format<T>> Unsent<T, F> {
    /// Writes items until they come to `bytes`. Gives itself back if more is to come.
    async fn piece(
        self,
        bytes: usize,
        memory: &mut Buffer,
    ) -> Result<(Rope, Option<Self>), ApiError> {
        let Self { listing, mut format } = self;
        let writing = listing.piece(move |items| {
            let mut out = Rope::default();
            while out.bytes() < bytes
                && let Some(item) = items.next()
            {
                format.item(&mut out, item?);
            }
            if items.is_spent() {
                format.end(&mut out);
            }
            Ok((out, format))
        });
        let ((out, format), rest) = writing.await?;
        if !memory.fit_to(out.bytes() + rest.as_ref().map_or(0, |_| READ_AHEAD_BYTES)) {
            return Err(memory.refusal().into());
        }
        Ok((out, rest.map(|listing| Self { listing, format })))
    }

    async fn send(
        self,
        pieces: &mpsc::Sender<Result<(Rope, Buffer), ApiError>>,
        engine: &Engine,
        reader: Option<May<Read>>,
    ) -> Result<(), ApiError> {
        let mut rest = Some(self);
        while let Some(unsent) = rest
            && let Ok(room) = pieces.reserve().await
        {
            let mut memory = engine.buffer(Direction::Out);
            tokio::select! {
                () = reserve(engine, &mut memory) => {}
                () = pieces.closed() => break,
            }
            if reader.is_some_and(|reader| !engine.is_still_valid(&reader)) {
                return Err(ApiError::wrong_key());
            }
            let piece;
            (piece, rest) = unsent.piece(LATER_PIECE_BYTES, &mut memory).await?;
            room.send(Ok((piece, memory)));
        }
        Ok(())
    }
}
