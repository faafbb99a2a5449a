//! A request before anything is known of its sender: its path, and its body within the limits.

use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

use actix_web::HttpRequest;
use actix_web::dev::Payload;
use actix_web::error::PayloadError;
use actix_web::http::StatusCode;
use actix_web::http::header::CONTENT_LENGTH;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use memchr::memchr;
use tokio::time::{Duration, Instant, timeout, timeout_at};

use crate::domain;
use crate::domain::json::{Rope, nests_deeper_than};
use crate::domain::trace_context::TraceParent;
use crate::engine::{Buffer, Direction, Engine, Party, Requester};
use crate::http::openapi::Operation;
use crate::http::response::respond::Answer;
use crate::http::response::sending;
use crate::http::server::Services;
use crate::http::server::connections::Link;
use crate::http::server::router::Admit;
use crate::http::{ApiError, Limits};
use crate::outbound::extractor::Extractor;
use crate::outbound::notify::Sender;
use crate::outbound::traces::read_trace_parent;

/// A body up to this size does not count against the memory limit for bodies.
pub(in crate::http) const SMALL_BODY: usize = 16 << 10;
/// Above this size, parsing or encoding would stall the runs that share this thread.
pub(in crate::http) const LARGE_BODY: usize = 128 << 10;
/// Long enough for stalled clients to be cut.
pub(in crate::http) const WAIT_FOR_MEMORY: Duration = Duration::from_secs(2);
/// An upload gets the client timeout, and a second more for each this many bytes.
const SLOWEST_BYTES_PER_SECOND: usize = 32 << 10;

pub(in crate::http) struct Incoming {
    pub request: HttpRequest,
    /// The route that it matched.
    pattern: &'static str,
    pub services: Rc<Services>,
    pub payload: Payload,
    /// Held until the answer is ready, since what was parsed from the body lives as long.
    memory: Option<Buffer>,
    waited: bool,
}

impl Admit for Incoming {
    fn admit(incoming: Self) -> Result<Self, ApiError> {
        Ok(incoming)
    }

    fn describe(operation: Operation) -> Operation {
        operation
    }
}

impl Incoming {
    /// The caller's span, for a run that this request starts.
    pub fn trace_parent(&self) -> Option<TraceParent> {
        read_trace_parent(self.request.headers().get("traceparent")?.to_str().ok()?)
    }

    pub fn new(
        request: HttpRequest,
        pattern: &'static str,
        payload: Payload,
        services: Rc<Services>,
    ) -> Self {
        Self { request, pattern, services, payload, memory: None, waited: false }
    }

    pub fn engine(&self) -> &Engine {
        &self.services.engine
    }

    /// Says whose share of each limit the request uses from now on.
    pub fn identify(&self, party: Party) {
        Requester::identify(party);
        Link::of(&self.request).identify(party);
    }

    pub fn extractor(&self) -> &Arc<Extractor> {
        &self.services.outbound.extractor
    }

    pub fn sender(&self) -> &Arc<Sender> {
        &self.services.outbound.sender
    }

    /// Gives back the body's share of memory, for a long request that counts it elsewhere.
    pub fn release_body(&mut self) {
        self.memory = None;
    }

    pub fn limits(&self) -> Limits {
        self.services.options.limits
    }

    /// What stands in the path for the route's `{name}`, still escaped.
    pub fn segment(&self, name: &str) -> Option<&str> {
        self.parameters().find(|(own, _)| *own == name).map(|(_, segment)| segment)
    }

    /// The route's parameters, each with its segment. Between them, the path equals the route.
    fn parameters(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let (mut pattern, mut path) = (self.pattern, self.request.path());
        let find = |byte, text: &str| memchr(byte, text.as_bytes());
        std::iter::from_fn(move || {
            let (open, close) = (find(b'{', pattern)?, find(b'}', pattern)?);
            let (name, rest) = (&pattern[open + 1..close], path.get(open..)?);
            let (segment, after) = rest.split_at(find(b'/', rest).unwrap_or(rest.len()));
            (pattern, path) = (&pattern[close + 1..], after);
            Some((name, segment))
        })
    }

    /// The id in the path's `{name}`.
    pub fn id<I: FromStr<Err = domain::Error>>(&self, name: &str) -> Result<I, ApiError> {
        Ok(self.segment(name).unwrap_or_default().parse()?)
    }

    /// The text of the path's only parameter.
    pub fn name(&self) -> String {
        let (_, escaped) = self.parameters().next().unwrap_or_default();
        percent_encoding::percent_decode_str(escaped).decode_utf8_lossy().into_owned()
    }

    /// Answers 200 with JSON that may be large, and so is encoded off this thread.
    pub async fn render(&self, write: impl FnOnce() -> Rope + Send + 'static) -> Answer {
        sending::render(self.engine(), usize::MAX, write).await
    }

    pub async fn read(&mut self) -> Result<Bytes, ApiError> {
        let declared = self.request.headers().get(CONTENT_LENGTH);
        let declared = declared.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        // Nearly every body has arrived with its headers, and so needs no timer and no copy.
        let mut first = None;
        if declared.is_some_and(|length| length <= SMALL_BODY.min(self.limits().body_bytes)) {
            first = self.payload.next().now_or_never().flatten();
            if let Some(Ok(whole)) =
                first.take_if(|first| first.as_ref().ok().map(Bytes::len) == declared)
            {
                return Ok(whole);
            }
        }
        self.waited = true;
        Box::pin(self.read_slowly(declared, first)).await
    }

    pub fn waited_for_body(&self) -> bool {
        self.waited
    }

    async fn read_slowly(
        &mut self,
        declared: Option<usize>,
        first: Option<Result<Bytes, PayloadError>>,
    ) -> Result<Bytes, ApiError> {
        self.limits().refuse_if_too_large(declared.unwrap_or(0))?;
        let mut body = Vec::new();
        let mut arrival = Arrival::begin(self.services.options.client_timeout);
        let mut next = Some(first.transpose().map_err(body_cut_short)?.unwrap_or_default());
        while let Some(piece) = next {
            self.make_room(body.len() + piece.len(), declared).await?;
            // In few steps, since each may copy it, but never far ahead of what has arrived.
            if body.len() + piece.len() > body.capacity() {
                let rest = declared.unwrap_or(usize::MAX).saturating_sub(body.len());
                body.reserve_exact(rest.min(3 * (body.len() + piece.len())));
            }
            body.extend_from_slice(&piece);
            next = arrival.next_piece(&self.request, &mut self.payload).await?;
        }
        self.memory.iter_mut().for_each(|memory| _ = memory.fit_to(body.len()));
        Ok(body.into())
    }

    /// A body takes memory as it arrives. Once that is scarce, it waits for all that it may still
    /// need, or many bodies could each hold a part and wait for the rest.
    async fn make_room(&mut self, arrived: usize, declared: Option<usize>) -> Result<(), ApiError> {
        self.limits().refuse_if_too_large(arrived)?;
        if arrived <= SMALL_BODY {
            return Ok(());
        }
        let at_most = declared.unwrap_or(self.limits().body_bytes).max(arrived);
        let memory = self.memory.get_or_insert_with(|| self.services.engine.buffer(Direction::In));
        let held = memory.bytes();
        if arrived > held && !memory.grow_if_plentiful(arrived - held) {
            // A body that waits keeps its connection's buffers, so it must go when that is cut.
            let waiting = timeout(WAIT_FOR_MEMORY, memory.reserve(at_most - held));
            if Link::of(&self.request).unless_closed(waiting).await != Some(Ok(())) {
                return Err(memory.refusal().into());
            }
        }
        memory.holds(arrived);
        Ok(())
    }
}

/// Times a body, which may neither pause for long nor trickle.
pub(in crate::http) struct Arrival {
    started: Instant,
    patience: Duration,
    bytes: usize,
}

impl Arrival {
    pub fn begin(patience: Duration) -> Self {
        Self { started: Instant::now(), patience, bytes: 0 }
    }

    pub async fn next_piece(
        &mut self,
        request: &HttpRequest,
        payload: &mut Payload,
    ) -> Result<Option<Bytes>, ApiError> {
        let earned = Duration::from_secs((self.bytes / SLOWEST_BYTES_PER_SECOND) as u64);
        let deadline = (self.started + earned).min(Instant::now()) + self.patience;
        let arriving = timeout_at(deadline, Link::of(request).receiving(payload.next()));
        let piece = arriving.await.map_err(|_| body_too_slow())?;
        let piece = piece.transpose().map_err(body_cut_short)?;
        self.bytes += piece.as_ref().map_or(0, Bytes::len);
        Ok(piece)
    }
}

pub(in crate::http) fn body_cut_short(why: PayloadError) -> ApiError {
    ApiError::invalid(format!("the body is cut short: {why}"))
}

fn body_too_slow() -> ApiError {
    let message = "the body arrived too slowly; send it again".into();
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", message)
}

impl Limits {
    pub(in crate::http) fn refuse_if_too_large(&self, bytes: usize) -> Result<(), ApiError> {
        let limit = self.body_bytes;
        if bytes > limit {
            let message = format!(
                "the body is over the limit of {limit} bytes (`max_body_bytes`); send less at once"
            );
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message));
        }
        Ok(())
    }
}

pub(in crate::http) fn text_of(body: &[u8], max_depth: usize) -> Result<&str, ApiError> {
    let text = std::str::from_utf8(body)
        .map_err(|error| ApiError::invalid(format!("the body must be UTF-8: {error}")))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if nests_deeper_than(text, max_depth) {
        let message = format!("the body nests deeper than {max_depth} levels; flatten it");
        return Err(ApiError::invalid(message));
    }
    Ok(if text.trim_start_matches([' ', '\t', '\r', '\n']).is_empty() { "{}" } else { text })
}
