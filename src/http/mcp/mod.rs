//! `/mcp/{server}`: a Streamable HTTP server of the settings, with its calls guarded.
//!
//! Each request is passed on as one request, so the server's own streams, statuses and resumption
//! show through. `gate::mcp` judges the messages. A session's requests may arrive at any worker,
//! so all sessions live on one thread of their own, and the workers only move bytes.

mod exchange;
mod hosting;
mod reply;
mod servers;
mod session;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use actix_web::http::header::{ACCEPT, ALLOW, CACHE_CONTROL, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, HttpResponse};
use bytes::Bytes;
use futures_util::stream;
use tokio::time::timeout;

use self::reply::{Body, Head, Reply};
use self::servers::Server;
pub use self::servers::{McpServerSettings, McpServers};
use super::gateway::{Memory, RUN, Socket, head_bytes, header_text, naming};
use super::openapi::{Operation, kind};
use super::request::authorized::{authenticate, key_in_headers};
use super::request::incoming::Incoming;
use super::response::respond::Answer;
use super::response::sending::JSON;
use super::server::connections::Link;
use super::server::router::Routes;
use super::{ApiError, Embedded};
use crate::domain::access::Drive;
use crate::domain::spending::Subject;
use crate::engine::{self, Conversant, Whose};
use crate::gate::mcp::streamable::headers;

const PATH: &str = "/mcp/{server}";
const EVENTS: &str = "text/event-stream";
const LONGEST_HEADER: usize = 16 << 10;
/// A body is held as it came, as it is parsed, and as the call in it.
const COPIES_OF_BODY: usize = 3;
/// Proxies cut a stream that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// One request, on its way to the sessions' thread.
struct Job {
    server: Arc<Server>,
    caller: Caller,
    method: Method,
    stated: Stated,
    body: Vec<u8>,
    reply: Reply,
    held: Held,
}

/// What a request holds while it is in progress, from the room that the gateway's calls use.
type Held = (Socket, Memory);

/// Who is calling, and for which run.
struct Caller {
    backend: Embedded,
    who: Conversant,
    subject: Option<Subject>,
    whose: Whose,
}

/// The protocol's headers, as the client sent them. No other header is read for the server.
struct Stated {
    session: Option<String>,
    version: Option<String>,
    method: Option<String>,
    name: Option<String>,
    last_event: Option<String>,
}

pub(super) fn routes(routes: &mut Routes) {
    routes.post(PATH, serve, "Send a message to an MCP server", |op| {
        let message = kind::described(kind::json(), "A JSON-RPC message.");
        let op = described(op).body(message.clone());
        op.gives_json(200, message).gives_media(EVENTS).gives_nothing(202)
    });
    routes.get(PATH, serve, "Open or resume the stream of an MCP session", |op| {
        described(op).gives_media(EVENTS).gives_nothing(405)
    });
    routes.delete(PATH, serve, "End an MCP session", |op| {
        described(op).gives_nothing(200).gives_nothing(405)
    });
}

fn described(op: Operation) -> Operation {
    op.keyed_for_one_agent()
        .header("Mcp-Session-Id", false, kind::filled_text())
        .header("X-Checkrein-Run", false, kind::id())
        .header("X-Checkrein-Session", false, kind::name())
        .header("X-Checkrein-Subject", false, kind::name())
        .fails(&[429, 502])
        .failing_with(kind::described(kind::json(), "One of our errors, or a JSON-RPC error."))
}

async fn serve(mut call: Incoming) -> Answer {
    let (services, method) = (call.services.clone(), call.request.method().clone());
    let (engine, servers) = (&services.engine, &services.outbound.mcp_servers);
    let key = call.request.headers().get("x-checkrein-key").map(HeaderValue::as_bytes);
    let key = authenticate::<Drive>(&call, key.or_else(|| key_in_headers(&call.request)))?;
    let (subject, whose) = naming(&call.request)?;
    let subject = engine.subject_for(&key, subject)?;
    let who = engine.conversant(key, subject.clone())?;
    let server = servers.open_to(key.project, &call.name())?;
    let stated = Stated::of(&call.request)?;
    // With no session to bind them to, the server's streams could be anyone's.
    if method == Method::HEAD || method != Method::POST && stated.session.is_none() {
        return Ok(HttpResponse::MethodNotAllowed().insert_header((ALLOW, "POST")).finish());
    }
    let body: Vec<u8> = if method == Method::POST { call.read().await?.into() } else { Vec::new() };
    engine.is_still_valid(&key).then_some(()).ok_or_else(ApiError::wrong_key)?;
    let mut memory = services.gateway.memory(engine, key.project, head_bytes(&call.request));
    memory.fit_to(COPIES_OF_BODY * body.len())?;
    let held = (services.gateway.socket().await?, memory);
    call.release_body();

    let has_left = Link::of(&call.request).has_left.clone();
    let (reply, head) = Reply::new(has_left, takes_events(&call.request));
    let caller = Caller { backend: Embedded::new(&services, key), who, subject, whose };
    servers.submit(Job { server, caller, method, stated, body, reply, held });
    Ok(response(head.await.map_err(|_| engine::Error::Stopping)?))
}

impl Stated {
    fn of(request: &HttpRequest) -> Result<Self, ApiError> {
        let text = |name| header_text(request, name, LONGEST_HEADER).map(|it| it.map(String::from));
        Ok(Self {
            session: text(headers::SESSION)?,
            version: text(headers::VERSION)?,
            method: text(headers::METHOD)?,
            name: text(headers::NAME)?,
            last_event: text(headers::LAST_EVENT)?,
        })
    }
}

fn takes_events(request: &HttpRequest) -> bool {
    let mut kinds = request.headers().get_all(ACCEPT).filter_map(|kinds| kinds.to_str().ok());
    request.method() == Method::GET || kinds.any(|kinds| kinds.contains(EVENTS))
}

fn response(Head { status, session, run, body }: Head) -> HttpResponse {
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut response = HttpResponse::build(status);
    session.into_iter().for_each(|id| _ = response.insert_header((headers::SESSION, id)));
    run.into_iter().for_each(|run| _ = response.insert_header((RUN, run.to_string())));
    match body {
        Body::Whole(text) if text.is_empty() => response.finish(),
        Body::Whole(text) => response.content_type(JSON).body(text),
        Body::Events(events) => {
            let chunks = stream::unfold(events, async |mut events| {
                let chunk = match timeout(KEEP_ALIVE, events.recv()).await {
                    Ok(event) => event?.0.into(),
                    Err(_) => Bytes::from_static(b": keep-alive\n\n"),
                };
                Some((Ok::<_, ApiError>(chunk), events))
            });
            response.insert_header((CACHE_CONTROL, HeaderValue::from_static("no-cache")));
            response.insert_header(("x-accel-buffering", "no"));
            response.content_type(EVENTS).streaming(chunks)
        }
    }
}
