//! Sending an answer that may be large, without holding up the runs that share this thread.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use actix_web::HttpResponse;
use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::respond::Answer;
use crate::domain::json::Rope;
use crate::engine::{Buffer, Direction, Engine};
use crate::http::ApiError;
use crate::http::request::incoming::LARGE_BODY;
use crate::http::server::connections::Link;

/// An answer up to this size fits in its connection's own buffer.
pub(in crate::http) const SMALL_ANSWER: usize = 16 << 10;
pub(in crate::http) const JSON: &str = "application/json";
/// Writing to a socket copies the bytes, so the task yields to others after this many.
const BYTES_PER_TURN: usize = 256 << 10;

/// Answers 200 with JSON that is written off this thread, unless its `weight` in bytes is small.
pub(in crate::http) async fn render(
    engine: &Engine,
    weight: usize,
    write: impl FnOnce() -> Rope + Send + 'static,
) -> Answer {
    Ok(whole(JSON, if weight > LARGE_BODY { engine.compute(write).await? } else { write() }))
}

/// With a known length, Actix gives the socket large parts as they are. It copies chunked ones.
pub(in crate::http) fn whole(content_type: &'static str, body: Rope) -> HttpResponse {
    let length = body.bytes() as u64;
    let body = match body.into_short() {
        Ok(short) => BoxBody::new(short),
        Err(long) => BoxBody::new(SizedStream::new(length, in_turns(long.into_parts()))),
    };
    let mut response = HttpResponse::with_body(StatusCode::OK, body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An error cuts the connection, so that the client cannot take what it has for all of it.
pub(in crate::http) fn streamed(
    content_type: &'static str,
    pieces: impl Stream<Item = Result<(Rope, Buffer), ApiError>> + 'static,
) -> HttpResponse {
    let slices = pieces.flat_map(|piece| match piece {
        Ok((piece, memory)) => {
            // The stream holds the piece's memory until its last slice has been taken.
            in_turns(piece.into_parts()).inspect(move |_| _ = memory.bytes()).left_stream()
        }
        Err(error) => stream::iter([Err(error)]).right_stream(),
    });
    HttpResponse::Ok().content_type(content_type).streaming(slices)
}

/// Charges an answer's memory until its reader has taken it. A handler that has made room already
/// leaves its `Buffer` in the response's extensions.
pub(in crate::http) fn charged(
    mut response: HttpResponse,
    engine: &Engine,
    link: &Arc<Link>,
    only_reads: bool,
) -> Answer {
    let bytes = match response.body().size() {
        BodySize::Sized(bytes) if bytes > SMALL_ANSWER as u64 => bytes as usize,
        BodySize::Stream => 0,
        BodySize::Sized(_) | BodySize::None => return Ok(response),
    };
    let reserved = response.extensions_mut().remove::<Buffer>();
    let mut memory = reserved.unwrap_or_else(|| engine.buffer_for(link.party(), Direction::Out));
    if !memory.fit_to(bytes) {
        // A write has happened, and a refusal would say that it has not.
        if !only_reads {
            link.cut();
        }
        return Err(memory.refusal().into());
    }
    Ok(response.map_body(|_, body| BoxBody::new(Charged { body, memory })))
}

struct Charged {
    body: BoxBody,
    /// For all of a body whose size is known. For a stream, for the chunk that is being written.
    memory: Buffer,
}

impl MessageBody for Charged {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        if self.size() != BodySize::Stream {
            return Pin::new(&mut self.body).poll_next(context);
        }
        // Actix asks for more only once it has written nearly all that it has.
        _ = self.memory.fit_to(0);
        let next = ready!(Pin::new(&mut self.body).poll_next(context));
        let bytes = next.iter().flatten().map(Bytes::len).sum();
        if bytes > SMALL_ANSWER && !self.memory.fit_to(bytes) {
            return Poll::Ready(Some(Err(self.memory.refusal().into())));
        }
        Poll::Ready(next)
    }
}

fn in_turns(parts: Vec<Bytes>) -> impl Stream<Item = Result<Bytes, ApiError>> {
    let slices = parts.into_iter().flat_map(|mut part| {
        std::iter::from_fn(move || {
            (!part.is_empty()).then(|| part.split_to(part.len().min(BYTES_PER_TURN)))
        })
    });
    stream::unfold((slices, 0), async |(mut slices, mut sent)| {
        let slice = slices.next()?;
        if sent >= BYTES_PER_TURN {
            tokio::task::yield_now().await;
            sent = 0;
        }
        sent += slice.len();
        Some((Ok(slice), (slices, sent)))
    })
}
