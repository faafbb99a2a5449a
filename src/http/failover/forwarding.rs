//! Passing one request to the leader and its answer back, a piece at a time in both directions.

use std::cell::RefCell;
use std::future::pending;
use std::hash::BuildHasher;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use actix_web::body::SizedStream;
use actix_web::dev::{Payload, ServiceRequest};
use actix_web::error::PayloadError;
use actix_web::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpMessage, HttpResponse, HttpResponseBuilder};
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, stream};
use reqwest::{Body, Client, RequestBuilder, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

use super::Front;
use super::term::Pace;
use crate::cluster::Leader;
use crate::engine::{self, Party};
use crate::http::ApiError;
use crate::http::dashboard::proof_of;
use crate::http::gateway::{is_hop_by_hop, keys_offered};
use crate::http::request::incoming::{Arrival, SMALL_BODY, body_cut_short};
use crate::http::response::sending::SMALL_ANSWER;
use crate::http::server::connections::Link;
use crate::outbound::client::root_cause;
use crate::outbound::tls::Trust;

/// The epoch of the leader that a forwarded request was meant for.
const EPOCH: &str = "x-checkrein-epoch";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const LAST_READS: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

/// Why a request got no answer from the leader.
pub(super) enum Miss {
    /// It is untouched, and may be sent again.
    NotSent,
    /// The leader may have acted on it.
    Unanswered,
    Refused(ApiError),
}

pub(super) struct Forwarder {
    front: Arc<Front>,
    /// For the leader of this epoch.
    client: RefCell<Option<(u64, Client)>>,
}

/// 0 for a request that comes straight from a client.
pub(super) fn epoch_sent_for(request: &ServiceRequest) -> u64 {
    let epoch = request.headers().get(EPOCH);
    epoch.and_then(|epoch| epoch.to_str().ok()?.parse().ok()).unwrap_or(0)
}

pub(super) fn unavailable(why: &str) -> ApiError {
    let message = format!("{why}, and nothing was changed; retry shortly");
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
}

/// Not a 503, which tells a client that nothing was changed.
pub(super) fn outcome_unknown() -> ApiError {
    let message = "the leader was lost, so this request may or may not have been recorded; \
        send it again with the same Idempotency-Key";
    let code = engine::Error::OutcomeUnknown.code();
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, code, message.into())
}

fn ends_here(header: &str) -> bool {
    is_hop_by_hop(header) || header == EPOCH
}

impl Forwarder {
    pub fn new(front: Arc<Front>) -> Self {
        Self { front, client: RefCell::default() }
    }

    pub async fn forward(
        &self,
        request: &mut ServiceRequest,
        leader: &Leader,
    ) -> Result<HttpResponse, Miss> {
        // First, so that a client with no key holds no place while it sends slowly.
        let small_body = self.small_body(request).await?;
        let mut place = self.front.forwards.empty_share(self.party_of(request));
        if !place.try_grow(1) {
            let why = "this key has all the requests in flight that this standby can forward";
            return Err(Miss::Refused(unavailable(why)));
        }
        let (outgoing, has_left) = (self.outgoing(request, leader)?, client_leaving(request));
        let lost = leader_lost(&self.front, leader.epoch);
        // A long poll or a feed must not hold up this node's shutdown.
        let (front, only_reads) = (self.front.clone(), request.method() == Method::GET);
        let out_of_time = async {
            self.front.stopping().await;
            tokio::time::sleep(LAST_READS).await;
        };
        let (response, upload) = tokio::select! {
            sent = self.send(outgoing, small_body, request) => sent?,
            () = lost => return Err(Miss::Unanswered),
            () = has_left => return Err(Miss::Refused(outcome_unknown())),
            () = out_of_time, if only_reads => {
                return Err(Miss::Refused(unavailable("this node is shutting down")));
            }
        };
        let mut head = head_of(&response);
        let (lost, has_left) = (leader_lost(&front, leader.epoch), client_leaving(request));
        let cut = async move {
            let _kept = (place, upload);
            tokio::select! { () = lost => {}, () = has_left => {}, () = front.stopping(), if only_reads => {} }
        };
        if response.status() == reqwest::StatusCode::SWITCHING_PROTOCOLS {
            let socket = response.upgrade().await.map_err(|_| Miss::Unanswered)?;
            let link = Link::of(request.request()).clone();
            let frames =
                tunnel(request.take_payload().inspect(move |_| link.has_taken_input()), socket);
            return Ok(head.upgrade("websocket").streaming(until(frames, cut)));
        }
        let length = response.headers().get("content-length");
        match length.and_then(|length| length.to_str().ok()?.parse::<u64>().ok()) {
            _ if response.content_length() == Some(0) && request.method() != Method::HEAD => {
                Ok(head.finish())
            }
            Some(length) if length <= SMALL_ANSWER as u64 && request.method() != Method::HEAD => {
                tokio::select! {
                    biased;
                    body = response.bytes() => Ok(head.body(body.map_err(|_| Miss::Unanswered)?)),
                    () = cut => Err(Miss::Unanswered),
                }
            }
            Some(length) => {
                Ok(head.body(SizedStream::new(length, until(response.bytes_stream(), cut))))
            }
            None => Ok(head.streaming(until(response.bytes_stream(), cut))),
        }
    }

    /// Only the leader knows a key's project, so here each key has a share of its own.
    fn party_of(&self, request: &ServiceRequest) -> Party {
        let request = request.request();
        let key = keys_offered(request).into_iter().next();
        let hash = self.front.key_hasher.hash_one(key.as_deref().or_else(|| proof_of(request)));
        Party { project: hash, key: hash }
    }

    /// The whole body, unless it is large or of unknown size. The request keeps a copy.
    async fn small_body(&self, request: &mut ServiceRequest) -> Result<Option<Bytes>, Miss> {
        let declared = request.headers().get(CONTENT_LENGTH);
        let declared = declared.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0);
        self.front.options.limits.refuse_if_too_large(declared).map_err(Miss::Refused)?;
        if declared > SMALL_BODY || request.headers().contains_key(TRANSFER_ENCODING) {
            return Ok(None);
        }
        let (mut body, mut arrival) = (BytesMut::with_capacity(declared), self.arrival());
        while body.len() < declared {
            let cut_short = || Miss::Refused(body_cut_short(PayloadError::Incomplete(None)));
            body.extend_from_slice(
                &next_piece(&mut arrival, request).await?.ok_or_else(cut_short)?,
            );
        }
        let body = body.freeze();
        if declared > 0 {
            request.set_payload(Payload::from(body.clone()));
        }
        Ok(Some(body))
    }

    fn outgoing(&self, request: &ServiceRequest, leader: &Leader) -> Result<RequestBuilder, Miss> {
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        let method = request.method().as_str().parse().ok().filter(|_| target.starts_with('/'));
        let odd = || Miss::Refused(ApiError::invalid("the request's target must be a path".into()));
        let client = self.client_for(leader).map_err(|why| {
            Miss::Refused(unavailable(&format!(
                "this node cannot set up TLS to the leader ({why})"
            )))
        })?;
        let mut outgoing =
            client.request(method.ok_or_else(odd)?, format!("{}{target}", leader.url));
        for (name, value) in request.headers().iter().filter(|(name, _)| !ends_here(name.as_str()))
        {
            outgoing = outgoing.header(name.as_str(), value.as_bytes());
        }
        if request.head().upgrade() {
            outgoing = outgoing.header("connection", "upgrade");
        }
        Ok(outgoing.header(EPOCH, leader.epoch))
    }

    fn client_for(&self, leader: &Leader) -> Result<Client, String> {
        if let Some((_, client)) = self.client.borrow().as_ref().filter(|own| own.0 == leader.epoch)
        {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            // So that no request is sent down a connection that the leader is closing.
            .pool_idle_timeout(self.front.options.client_timeout / 4);
        // A certificate need not name a node's own address, so the lease says which one to expect.
        let builder = match leader.certificate.clone() {
            Some(own) => builder.tls_backend_preconfigured(Trust::Only(own).client_config(None)?),
            None if leader.url.starts_with("http:") => builder.tls_certs_only([]),
            None => builder,
        };
        let client = builder.build().map_err(|error| root_cause(&error))?;
        self.client.replace(Some((leader.epoch, client.clone())));
        Ok(client)
    }

    /// Also gives the sending end of an upload, which must stay open if the leader answers early.
    async fn send(
        &self,
        outgoing: RequestBuilder,
        small_body: Option<Bytes>,
        request: &mut ServiceRequest,
    ) -> Result<(Response, Option<Upload>), Miss> {
        let miss = |error: reqwest::Error| match error.is_connect() {
            true => Miss::NotSent,
            false => Miss::Unanswered,
        };
        if let Some(body) = small_body {
            return Ok((outgoing.body(body).send().await.map_err(miss)?, None));
        }
        let (is_wanted, upload, body) = upload();
        let uploading = async {
            // Nothing is read before there is a connection, so that it can still go to another node.
            if is_wanted.await.is_ok() {
                let mut arrival = self.arrival();
                while let Some(piece) = next_piece(&mut arrival, request).await? {
                    if upload.send(Some(piece)).await.is_err() {
                        return pending().await;
                    }
                }
                let _ = upload.send(None).await;
            }
            pending::<Result<(), Miss>>().await
        };
        let response = tokio::select! {
            response = outgoing.body(body).send() => response.map_err(miss)?,
            Err(failure) = uploading => return Err(failure),
        };
        Ok((response, Some(upload)))
    }

    fn arrival(&self) -> Arrival {
        Arrival::begin(self.front.options.client_timeout)
    }
}

async fn next_piece(
    arrival: &mut Arrival,
    request: &mut ServiceRequest,
) -> Result<Option<Bytes>, Miss> {
    let (request, payload) = request.parts_mut();
    arrival.next_piece(request, payload).await.map_err(Miss::Refused)
}

/// `None` ends the body. If it is dropped without that, the leader sees a body that is cut short.
type Upload = mpsc::Sender<Option<Bytes>>;

fn upload() -> (oneshot::Receiver<()>, Upload, Body) {
    let ((want, is_wanted), (upload, mut pieces)) = (oneshot::channel(), mpsc::channel(1));
    let mut want = Some(want);
    let body = stream::poll_fn(move |context| {
        want.take().map(|want| want.send(()));
        pieces.poll_recv(context).map(|piece: Option<Option<Bytes>>| {
            piece.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof)).transpose()
        })
    });
    (is_wanted, upload, Body::wrap_stream(body))
}

fn head_of(response: &Response) -> HttpResponseBuilder {
    let status = StatusCode::from_u16(response.status().as_u16());
    let mut head = HttpResponse::build(status.unwrap_or(StatusCode::BAD_GATEWAY));
    for (name, value) in response.headers() {
        if !ends_here(name.as_str()) && name != "content-length" {
            head.append_header((name.as_str(), value.as_bytes()));
        }
    }
    head
}

fn leader_lost(front: &Front, epoch: u64) -> impl Future<Output = ()> + use<> {
    let mut whereabouts = front.node.whereabouts();
    async move { _ = whereabouts.wait_for(|own| own.lost_epoch >= epoch || own.is_out_of_touch).await }
}

/// So that the leader stops what the client no longer waits for. Other writes go on, as there.
fn client_leaving(request: &ServiceRequest) -> impl Future<Output = ()> + use<> {
    let has_left = Link::of(request.request()).has_left.clone();
    let matters = request.method() == Method::GET || Pace::of(request.request()) == Pace::Slow;
    async move {
        if !matters {
            return pending().await;
        }
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            if has_left.load(Relaxed) {
                return;
            }
        }
    }
}

/// An error cuts the client's connection, so that it cannot take a part for the whole.
fn until<E>(
    pieces: impl Stream<Item = Result<Bytes, E>> + 'static,
    cut: impl Future<Output = ()> + 'static,
) -> impl Stream<Item = Result<Bytes, ApiError>> + 'static {
    stream::try_unfold((Box::pin(pieces), Box::pin(cut)), async |(mut pieces, mut cut)| {
        let piece = tokio::select! {
            piece = pieces.next() => piece.transpose().map_err(|_| outcome_unknown())?,
            () = &mut cut => return Err(outcome_unknown()),
        };
        Ok(piece.map(|piece| (piece, (pieces, cut))))
    })
}

/// A WebSocket's bytes from the leader. Reading them also passes on the client's.
fn tunnel(
    from_client: impl Stream<Item = Result<Bytes, PayloadError>>,
    socket: reqwest::Upgraded,
) -> impl Stream<Item = io::Result<Bytes>> {
    let (from_leader, mut to_leader) = tokio::io::split(socket);
    let passing = async move {
        let mut from_client = pin!(from_client);
        while let Some(Ok(piece)) = from_client.next().await
            && to_leader.write_all(&piece).await.is_ok()
        {}
    };
    let reading = stream::try_unfold(from_leader, async |mut from_leader| {
        let mut piece = Vec::with_capacity(SMALL_ANSWER / 4);
        let is_open = from_leader.read_buf(&mut piece).await? > 0;
        io::Result::Ok(is_open.then(|| (Bytes::from(piece), from_leader)))
    });
    reading.take_until(passing)
}
