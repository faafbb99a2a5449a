//! `/gateway/{provider}/…`: a provider's own API, budgeted, guarded and traced.
//!
//! `domain::llm` knows the protocols and the engine keeps the state. This only moves bytes between
//! them, the client and the provider.

mod charging;
mod client;
mod decoding;
mod headers;
mod judging;
mod pace;
mod refusal;
mod relay;
mod room;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::header::CONTENT_ENCODING;
use foldhash::HashMap;
use serde_json::json;

use self::decoding::Decoder;
pub(super) use self::headers::{
    RUN, head_bytes, is_hop_by_hop, keys_offered, naming, text as header_text,
};
use self::pace::Pace;
use self::refusal::Refusal;
use self::relay::{Relay, Upstream};
pub(super) use self::room::{Memory, Room, Socket};
use super::openapi::{Operation, kind};
use super::request::authorized::authenticate;
use super::request::incoming::{Incoming, LARGE_BODY, text_of};
use super::response::respond::Answer;
use super::server::router::Routes;
use crate::domain::access::Drive;
use crate::domain::json::{MAX_NESTING, shorten};
use crate::domain::llm::{Failure, Kind, Protocol, Request, Route};
use crate::outbound::providers::{Forwarder, Provider};

const PATH: &str = "/gateway/{provider}/{*path}";

/// One worker's side of the gateway.
#[derive(Default)]
struct Door {
    /// By provider. Each is made when it is first needed.
    forwarders: RefCell<HashMap<String, Rc<Forwarder>>>,
    pace: Pace,
}

pub(super) fn routes(routes: &mut Routes) {
    let door = Rc::<Door>::default();
    let handler = || {
        let door = door.clone();
        move |call: Incoming| serve(door.clone(), call)
    };
    routes.get(PATH, handler(), "List or read a provider's models", describe);
    routes.post(PATH, handler(), "Call a provider, in its own protocol", |op| {
        let context = kind::described(kind::filled_text(), "A JSON object that rules can read.");
        describe(op)
            .header("X-Checkrein-Context", false, context)
            .body(json!({ "type": "object" }))
            .gives_media("text/event-stream")
            .fails(&[402, 409, 415])
    });
}

fn describe(operation: Operation) -> Operation {
    let operation = operation.keyed_for_one_agent().gives_json(200, kind::json());
    operation
        .header("X-Checkrein-Run", false, kind::id())
        .header("X-Checkrein-Session", false, kind::name())
        .header("X-Checkrein-Subject", false, kind::name())
        .fails(&[426, 502])
        .failing_with(kind::described(kind::json(), "An error in the provider's own shape."))
}

async fn serve(door: Rc<Door>, mut call: Incoming) -> Answer {
    let provider = call.extractor().providers().named(call.segment("provider").unwrap_or_default());
    let protocol = provider.as_ref().map_or(Protocol::Compatible, |own| own.protocol());
    let (provider, services) = (provider.cloned(), call.services.clone());
    let passed = services.engine.with_shared_syncs(door.pass(&mut call, provider));
    Ok(passed.await.unwrap_or_else(|refusal| refusal.response(protocol)))
}

impl Door {
    async fn pass(
        &self,
        call: &mut Incoming,
        provider: Result<Arc<Provider>, crate::domain::Error>,
    ) -> Result<HttpResponse, Refusal> {
        if headers::wants_websocket(&call.request) {
            let why = "the gateway does not take WebSockets; send the request over HTTP";
            return Err(Failure::new(426, "upgrade_required", why).into());
        }
        let key = headers::our_key(call);
        let caller = authenticate::<Drive>(call, key.as_deref())?;
        let provider = provider.map_err(|why| Failure::new(404, "not_found", why.to_string()))?;
        let (engine, mut route) = (call.engine().clone(), route_of(call, &provider)?);
        let (subject, whose) = headers::naming(&call.request)?;
        let mut who = engine.conversant(caller, subject)?;
        who.trace_parent = call.trace_parent();
        let (mut headers, has_credential) =
            headers::to_provider(call, &key.unwrap_or_default(), &mut route);
        match has_credential {
            true => provider.admit_project(caller.project)?,
            false => provider.admit(caller.project)?,
        }
        let forwarder = self.forwarder(call, &provider).await?;
        if !has_credential {
            forwarder.authorize(&mut headers);
        }
        let head_bytes = headers::head_bytes(&call.request);
        let mut memory = call.services.gateway.memory(&engine, caller.project, head_bytes);
        let (request, memory) = match route.kind {
            Kind::Models => memory.fit_to(0).map(|()| (None, memory))?,
            _ => {
                read_request(call, &route, memory).await.map(|(own, memory)| (Some(own), memory))?
            }
        };
        if call.waited_for_body() {
            engine.refuse_after_wait(caller)?;
        }
        // A turn can last minutes, so it does not keep a share of the room for arriving bodies.
        call.release_body();
        let upstream = Upstream {
            forwarder,
            route,
            headers,
            memory,
            pace: self.pace.clone(),
            _socket: call.services.gateway.socket().await?,
        };
        let Some(request) = request else {
            who.refuse_if_killed()?;
            return upstream.pass_free(&engine, None).await;
        };
        if !request.kind.is_metered() {
            who.refuse_if_killed()?;
            let mut exchange = engine.free_exchange(&who, whose, request).await?;
            let body = engine.parse(move || exchange.begin(None)).await?;
            return upstream.pass_free(&engine, Some(body)).await;
        }
        Relay::begin(call, upstream, who, whose, request).await?.answer().await
    }

    async fn forwarder(
        &self,
        call: &Incoming,
        provider: &Arc<Provider>,
    ) -> Result<Rc<Forwarder>, Refusal> {
        if let Some(known) = self.forwarders.borrow().get(&provider.name) {
            return Ok(known.clone());
        }
        let own = provider.clone();
        let made = Box::pin(call.engine().parse(|| Forwarder::new(own))).await?;
        let made = Rc::new(made.map_err(|cause| refusal::unreachable(&cause))?);
        Ok(self.forwarders.borrow_mut().entry(provider.name.clone()).or_insert(made).clone())
    }
}

fn route_of(call: &Incoming, provider: &Provider) -> Result<Route, Failure> {
    let request = &call.request;
    let (method, path) =
        (request.method().as_str(), request.path().splitn(4, '/').nth(3).unwrap_or_default());
    Route::find(provider.protocol(), method, path, request.query_string()).ok_or_else(|| {
        let why = format!(
            "the gateway does not pass `{method} /{}` to this provider; it passes generation, \
             embeddings, token counts and models, and nothing that is stored",
            shorten(path, 120),
        );
        Failure::new(404, "not_found", why)
    })
}

async fn read_request(
    call: &mut Incoming,
    route: &Route,
    mut memory: Memory,
) -> Result<(Request, Memory), Refusal> {
    let limits = call.limits();
    let encoding = call.request.headers().get_all(CONTENT_ENCODING).map(|value| value.as_bytes());
    let decoder = Decoder::new(encoding, limits.body_bytes)
        .map_err(|why| Failure::new(415, "unsupported_encoding", why))?;
    let body = call.read().await?;
    let is_slow = body.len() > LARGE_BODY || decoder.is_some();
    // Reading a request refuses deep nesting too, so only a lower limit needs a pass of its own.
    let depth = if limits.json_depth < MAX_NESTING { limits.json_depth } else { usize::MAX };
    let read = move |route: &Route| -> Result<_, Refusal> {
        let decoded = decoder.map(|decoder| decoder.whole(&body)).transpose()?;
        let text = text_of(decoded.as_deref().unwrap_or(&body), depth)?;
        // One copy is kept for asking again, and one is sent.
        memory.fit_to(2 * text.len())?;
        Ok((Request::read(route, text.as_bytes())?, memory))
    };
    if !is_slow {
        return read(route);
    }
    let route = route.clone();
    Box::pin(call.engine().parse(move || read(&route))).await?
}
