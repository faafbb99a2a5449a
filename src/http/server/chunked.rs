//! Closing a connection whose chunked request was answered before it had all arrived.
//!
//! Actix drains such a body with no time limit if no one holds it, so a client with no key could
//! keep a connection for ever. If the response still holds the body, Actix closes instead.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{Payload, ServiceRequest};
use actix_web::http::header::TRANSFER_ENCODING;
use actix_web::{HttpMessage, HttpResponse};
use bytes::Bytes;
use futures_util::{StreamExt, stream};

/// A share in the request's body, if that is chunked.
pub(in crate::http) struct Hold(Option<Rc<RefCell<Payload>>>);

struct Holding {
    body: BoxBody,
    _hold: Hold,
}

impl Hold {
    pub fn on(request: &mut ServiceRequest) -> Self {
        Self(request.headers().contains_key(TRANSFER_ENCODING).then(|| {
            let held = Rc::new(RefCell::new(request.take_payload()));
            let lent = held.clone();
            let chunks = stream::poll_fn(move |context| lent.borrow_mut().poll_next_unpin(context));
            request.set_payload(Payload::from(chunks.boxed_local()));
            held
        }))
    }

    pub fn until_sent(self, response: HttpResponse) -> HttpResponse {
        match self.0 {
            Some(_) => response.map_body(|_, body| BoxBody::new(Holding { body, _hold: self })),
            None => response,
        }
    }
}

impl MessageBody for Holding {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        self.body.size()
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        Pin::new(&mut self.body).poll_next(context)
    }
}
