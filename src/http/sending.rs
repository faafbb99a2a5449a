//! Sending an answer that may be large, without holding up the runs that share this thread.

use actix_web::HttpResponse;
use actix_web::body::{BoxBody, SizedStream};
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_TYPE, HeaderValue};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::ApiError;
use super::incoming::LARGE_BODY;
use super::respond::Answer;
use crate::domain::json::Rope;
use crate::engine::Engine;

pub(super) const JSON: &str = "application/json";
/// Writing to a socket copies the bytes, so the task yields to others after this many.
const BYTES_PER_TURN: usize = 256 << 10;

/// Answers 200 with JSON that is written off this thread, unless its `weight` in bytes is small.
pub(super) async fn render(
    engine: &Engine,
    weight: usize,
    write: impl FnOnce() -> Rope + Send + 'static,
) -> Answer {
    Ok(whole(JSON, if weight > LARGE_BODY { engine.compute(write).await? } else { write() }))
}

/// With a known length, Actix gives the socket large parts as they are. It copies chunked ones.
pub(super) fn whole(content_type: &'static str, body: Rope) -> HttpResponse {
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
pub(super) fn streamed(
    content_type: &'static str,
    pieces: impl Stream<Item = Result<Rope, ApiError>> + 'static,
) -> HttpResponse {
    let slices = pieces.flat_map(|piece| match piece {
        Ok(piece) => in_turns(piece.into_parts()).left_stream(),
        Err(error) => stream::iter([Err(error)]).right_stream(),
    });
    HttpResponse::Ok().content_type(content_type).streaming(slices)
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
