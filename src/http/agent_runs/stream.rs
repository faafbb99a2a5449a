//! The live stream, over a WebSocket.

use std::io::ErrorKind;
use std::pin::Pin;
use std::time::Duration;

use actix_web::body::{BodyStream, BoxBody, MessageBody};
use actix_web::{FromRequest, rt, web};
use actix_ws::{CloseCode, CloseReason, Message, ProtocolError, Session};
use bytestring::ByteString;
use futures_util::{Stream, StreamExt};
use tokio::sync::watch;

use super::wire::{connected_message, stream_message};
use crate::domain::access::{May, Read};
use crate::engine::{Buffer, Closed, Direction, Subscription};
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{Operation, Proof, kind, optional};
use crate::http::request::authorized::{authenticate, key_in_headers};
use crate::http::request::incoming::Incoming;
use crate::http::request::query::params;
use crate::http::response::respond::Answer;
use crate::http::response::sending::SMALL_ANSWER;
use crate::http::server::connections::Link;
use crate::http::server::router::Admit;

/// Keeps proxies from closing a quiet stream, and finds readers that have vanished.
const PING_INTERVAL: Duration = Duration::from_secs(20);

fields! {
    const STREAM: StreamParams = {
        key: optional(kind::text),
        agent_id: optional(kind::agent),
    };
}

/// Browsers cannot set headers on a WebSocket, so this one route takes the key in its URL.
pub(super) struct Watcher {
    call: Incoming,
    caller: May<Read>,
    agent: Option<String>,
}

impl Admit for Watcher {
    fn admit(call: Incoming) -> Result<Self, ApiError> {
        let StreamParams { key, agent_id } = params(&call.request, &STREAM)?;
        let key = key.value.as_deref().map(str::as_bytes).or_else(|| key_in_headers(&call.request));
        let caller = authenticate(&call, key)?;
        Ok(Self { call, caller, agent: agent_id.value })
    }

    fn describe(operation: Operation) -> Operation {
        // The document lists `key` among the security schemes instead.
        let filters = Vec::from_iter(STREAM.iter().copied().filter(|member| member.name != "key"));
        operation.keyed::<Read>().proved_by(Proof::KeyInUrl).query(&filters)
    }
}

pub(super) async fn stream(Watcher { mut call, caller, agent }: Watcher) -> Answer {
    let payload = web::Payload::from_request(&call.request.clone(), &mut call.payload).await;
    let (engine, request) = (call.engine(), call.request.clone());
    let link = Link::of(&request).clone();
    let agent = match agent {
        Some(agent) => Some(engine.agent_even_if_deleted(caller, &agent).await?.agent.id),
        None => None,
    };
    let (response, mut session, incoming) = payload
        .and_then(|payload| actix_ws::handle(&request, payload))
        .map_err(|error| ApiError::invalid(format!("this route is a WebSocket: {error}")))?;
    let (subscription, greeting) =
        (engine.subscribe(caller, agent), connected_message(agent, engine.now()));
    let (taking, taken) = watch::channel(());
    let pace = Pace { memory: engine.buffer(Direction::Out), taken };
    let incoming = incoming.inspect(move |_| link.has_taken_input());
    rt::spawn(async move {
        if let Ok(reason) = relay(greeting, subscription, &mut session, incoming, pace).await {
            let _ = session.close(reason).await; // The reader may have left.
        }
    });
    Ok(response.map_body(|_, mut frames| {
        BoxBody::new(BodyStream::new(futures_util::stream::poll_fn(move |context| {
            taking.send_replace(());
            Pin::new(&mut frames).poll_next(context)
        })))
    }))
}

/// Each reader's connection copies what it is sent, so large messages go one at a time.
struct Pace {
    memory: Buffer,
    /// Changes whenever the connection takes what has been sent.
    taken: watch::Receiver<()>,
}

impl Pace {
    async fn send(
        &mut self,
        session: &mut Session,
        text: ByteString,
    ) -> Result<(), actix_ws::Closed> {
        if text.len() <= SMALL_ANSWER {
            return session.text(text).await;
        }
        self.memory.reserve(text.len()).await;
        session.text(text).await?;
        self.taken.mark_unchanged();
        self.taken.changed().await.map_err(|_| actix_ws::Closed)?;
        _ = self.memory.fit_to(0);
        Ok(())
    }
}

async fn relay(
    greeting: ByteString,
    mut subscription: Subscription,
    session: &mut Session,
    mut incoming: impl Stream<Item = Result<Message, ProtocolError>> + Unpin,
    mut pace: Pace,
) -> Result<Option<CloseReason>, actix_ws::Closed> {
    session.text(greeting).await?;
    let mut pings = tokio::time::interval(PING_INTERVAL);
    pings.reset();
    loop {
        tokio::select! {
            notice = subscription.next() => match notice {
                Ok(notice) => {
                    let message = notice.encoded.get_or_init(|| stream_message(&notice));
                    pace.send(session, message.clone()).await?;
                }
                Err(why) => return Ok(Some(close_reason(why))),
            },
            message = incoming.next() => match message {
                Some(Ok(Message::Ping(bytes))) => session.pong(&bytes).await?,
                Some(Ok(Message::Close(reason))) => return Ok(reason),
                Some(Ok(_)) => {}
                Some(Err(error)) => return Ok(Some(complaint(&error).into())),
                None => return Ok(None),
            },
            _ = pings.tick() => session.ping(b"").await?,
        }
    }
}

fn complaint(error: &ProtocolError) -> CloseCode {
    match error {
        ProtocolError::Overflow => CloseCode::Size,
        ProtocolError::Io(cause) if cause.kind() == ErrorKind::InvalidData => CloseCode::Invalid,
        _ => CloseCode::Protocol,
    }
}

fn close_reason(why: Closed) -> CloseReason {
    let code = match why {
        Closed::FellBehind => CloseCode::Again,
        Closed::KeyRevoked | Closed::KeyExpired => CloseCode::Policy,
        Closed::ShuttingDown => CloseCode::Away,
    };
    CloseReason { code, description: Some(why.to_string()) }
}
