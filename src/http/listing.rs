//! Answering with a list. A long one is streamed, so only a piece is in memory at a time.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::ApiError;
use super::call::Call;
use super::respond::{Answer, encode, encoded};
use crate::domain::access::Read;
use crate::engine::{Engine, Listing};

/// Appends one item as JSON.
type Write<T> = fn(&mut Vec<u8>, &T, &Engine);

struct Writer<T> {
    listing: Listing<T>,
    write: Write<T>,
    has_items: bool,
    tail: Vec<u8>,
}

/// `envelope` is the answer with no items, and they go into its first array.
pub(super) async fn answer<T: Send + 'static>(
    call: Call<Read>,
    envelope: &impl Serialize,
    listing: Listing<T>,
    write: Write<T>,
) -> Answer {
    let mut head = encode(envelope);
    let tail = head.split_off(head.iter().position(|&byte| byte == b'[').map_or(0, |at| at + 1));
    let writer = Writer { listing, write, has_items: false, tail };
    let (first, writer) = writer.piece(call.engine(), head).await?;
    if writer.is_none() {
        return Ok(encoded(StatusCode::OK, first));
    }
    let rest = stream::try_unfold((writer, call), async |(writer, call)| {
        let Some(writer) = writer else { return Ok::<_, ApiError>(None) };
        call.check_key_again()?;
        let writer = Writer { listing: writer.listing.next(call.engine()).await?, ..writer };
        let (piece, writer) = writer.piece(call.engine(), Vec::new()).await?;
        Ok(Some((Bytes::from(piece), (writer, call))))
    });
    let pieces = stream::iter([Ok(Bytes::from(first))]).chain(rest);
    Ok(HttpResponse::Ok().content_type("application/json").streaming(pieces))
}

impl<T: Send + 'static> Writer<T> {
    /// Gives itself back if more is to come.
    async fn piece(
        mut self,
        engine: &Engine,
        mut out: Vec<u8>,
    ) -> Result<(Vec<u8>, Option<Self>), ApiError> {
        let for_items = engine.clone();
        let writing = engine.compute(move || {
            for item in self.listing.piece.drain(..) {
                out.extend(std::mem::replace(&mut self.has_items, true).then_some(b','));
                (self.write)(&mut out, &item, &for_items);
            }
            if self.listing.is_last_piece() {
                out.append(&mut self.tail);
                return (out, None);
            }
            (out, Some(self))
        });
        Ok(writing.await?)
    }
}
