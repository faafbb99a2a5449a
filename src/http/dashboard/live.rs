//! Tells an open page that its project has changed, so that it can ask for itself again.
//!
//! It carries no content. However busy the agents are, a page costs a message now and then.

use std::time::Duration;

use actix_web::http::header::SEC_WEBSOCKET_PROTOCOL;
use actix_web::{FromRequest, rt, web};
use actix_ws::{Closed, Message, MessageStream};
use tokio::time::{MissedTickBehavior, interval};

use super::session::Session;
use crate::http::ApiError;
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::Answer;

/// A browser cannot set headers on a WebSocket, so it offers this protocol and then its proof.
const PROTOCOL: &str = "checkrein";
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const PING_INTERVAL: Duration = Duration::from_secs(20);

pub(super) async fn watch(mut call: Incoming) -> Answer {
    let request = call.request.clone();
    let offered = request.headers().get(SEC_WEBSOCKET_PROTOCOL);
    let proof = offered.and_then(|all| all.as_bytes().rsplit(|byte| *byte == b',').next());
    Session::proved(&call, proof.unwrap_or_default().trim_ascii())?;
    let payload = web::Payload::from_request(&request, &mut call.payload).await;
    let (response, mut socket, incoming) = payload
        .and_then(|payload| actix_ws::handle_with_protocols(&request, payload, &[PROTOCOL]))
        .map_err(|error| ApiError::invalid(format!("this route is a WebSocket: {error}")))?;
    rt::spawn(async move {
        if relay(&call, &mut socket, incoming).await.is_ok() {
            let _ = socket.close(None).await; // The page may have left.
        }
    });
    Ok(response)
}

async fn relay(
    call: &Incoming,
    socket: &mut actix_ws::Session,
    mut incoming: MessageStream,
) -> Result<(), Closed> {
    let (mut looks, mut pings, mut told) = (interval(LOOK_INTERVAL), interval(PING_INTERVAL), None);
    looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while let Some(mark) = mark_of(call).await {
        if told.replace(mark) != Some(mark) {
            socket.text(mark.to_string()).await?;
        }
        tokio::select! {
            _ = looks.tick() => {}
            _ = pings.tick() => socket.ping(b"").await?,
            message = incoming.recv() => {
                if matches!(message, None | Some(Err(_) | Ok(Message::Close(_)))) {
                    break;
                }
            }
        }
    }
    Ok(())
}

/// `None` once the session has ended, or the server is stopping.
async fn mark_of(call: &Incoming) -> Option<u64> {
    let session = Session::of(call).filter(|_| call.engine().is_ready())?;
    call.engine().change_mark(session.caller.may().ok()?).await.ok()
}
