//! One worker's choice for each request: answer it, forward it, or wait for a leader.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::body::{BodySize, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{ConnectionType, Method, StatusCode};
use bytes::Bytes;
use foldhash::HashMap;

use super::Front;
use super::forwarding::{Forwarder, Miss, epoch_sent_for, outcome_unknown, unavailable};
use super::term::{Pace, Term};
use crate::http::ApiError;
use crate::http::admin::operations::{self, Role};
use crate::http::response::respond::{self, Answer};
use crate::http::server::chunked::Hold;
use crate::http::server::connections::Link;
use crate::http::server::router::Router;
use crate::http::server::router_for;

/// A request waits this much longer than the lease for a new leader.
const TIME_TO_TAKE_OVER: Duration = Duration::from_secs(2);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(100);
/// Time for a stopped engine's own errors to go out, before its other requests are cut.
const BEFORE_CUT: Duration = Duration::from_millis(100);

type Served = actix_web::Result<ServiceResponse>;

pub(in crate::http) struct Worker {
    front: Arc<Front>,
    serving: RefCell<Option<Rc<Serving>>>,
    forwarder: Forwarder,
}

/// This worker's part in a term.
struct Serving {
    term: Arc<Term>,
    router: Router,
    /// The connections that have a request in flight, by their address in memory.
    links: RefCell<HashMap<*const Link, Arc<Link>>>,
}

/// A request that a term has let in, until its answer has ended.
struct InFlight {
    serving: Rc<Serving>,
    pace: Pace,
    link: *const Link,
}

/// What became of a request that reached a standby.
enum Outcome {
    Forwarded(HttpResponse),
    /// This node has come to lead meanwhile.
    Leading(InFlight),
}

impl Worker {
    pub fn new(front: Arc<Front>) -> Rc<Self> {
        Rc::new(Self {
            forwarder: Forwarder::new(front.clone()),
            front,
            serving: RefCell::default(),
        })
    }

    pub async fn serve(self: Rc<Self>, request: ServiceRequest) -> Served {
        let mut response = match self.admit(&request) {
            Some(admitted) => admitted.serve(request).await?,
            None => Box::pin(self.serve_as_standby(request)).await?,
        };
        if self.front.is_leaving.load(Relaxed)
            && response.status() != StatusCode::SWITCHING_PROTOCOLS
        {
            response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
        }
        Ok(response)
    }

    fn admit(self: &Rc<Self>, request: &ServiceRequest) -> Option<InFlight> {
        if self.front.is_leaving.load(Relaxed) && is_own_readiness_probe(request) {
            return None;
        }
        let known = self.serving.borrow().clone().filter(|own| !own.term.is_closed());
        let (serving, pace) = (known.or_else(|| self.join_term())?, Pace::of(request.request()));
        serving.term.admit(pace).then(|| {
            let link = Link::of(request.request());
            serving.links.borrow_mut().insert(Arc::as_ptr(link), link.clone());
            InFlight { serving: serving.clone(), pace, link: Arc::as_ptr(link) }
        })
    }

    fn join_term(self: &Rc<Self>) -> Option<Rc<Serving>> {
        let term = self.front.term.borrow().clone().filter(|term| !term.is_closed())?;
        let router = router_for(term.services.clone());
        let serving = Rc::new(Serving { term, router, links: RefCell::default() });
        self.serving.replace(Some(serving.clone()));
        actix_web::rt::spawn(self.clone().leave_term_when_over(serving.clone()));
        Some(serving)
    }

    async fn leave_term_when_over(self: Rc<Self>, serving: Rc<Serving>) {
        let is_over = |now: &Option<Arc<Term>>| {
            now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, &serving.term))
        };
        let _ = self.front.term.subscribe().wait_for(is_over).await;
        self.serving.borrow_mut().take_if(|own| Rc::ptr_eq(own, &serving));
        tokio::time::sleep(BEFORE_CUT).await;
        serving.links.borrow().values().for_each(|link| link.cut());
    }

    async fn serve_as_standby(self: &Rc<Self>, mut request: ServiceRequest) -> Served {
        let hold = Hold::on(&mut request);
        let answer = match self.answer_about_itself(&request) {
            Some(answer) => answer,
            None => match self.forward_or_wait(&mut request).await {
                Ok(Outcome::Leading(admitted)) => return admitted.serve(request).await,
                Ok(Outcome::Forwarded(response)) => Ok(response),
                Err(error) => Err(error),
            },
        };
        let response = answer.unwrap_or_else(|error| error.response_to(request.path()));
        Ok(request.into_response(hold.until_sent(response)))
    }

    fn answer_about_itself(&self, request: &ServiceRequest) -> Option<Answer> {
        match request.path() {
            _ if !only_reads(request) => None,
            "/health" => Some(operations::health_as(Role::Standby, chrono::Utc::now().into())),
            "/v0/health" => Some(respond::ok(operations::ALIVE)),
            _ if self.front.is_leaving.load(Relaxed) && is_own_readiness_probe(request) => {
                Some(Ok(operations::not_ready()))
            }
            _ => None,
        }
    }

    async fn forward_or_wait(
        self: &Rc<Self>,
        request: &mut ServiceRequest,
    ) -> Result<Outcome, ApiError> {
        let Front { node, term, .. } = &*self.front;
        let (mut terms, mut whereabouts) = (term.subscribe(), node.whereabouts());
        // Each hop must know of a later leader than the last did, so a request cannot go in a circle.
        let (sent_for, mut waiting_since) = (epoch_sent_for(request), None);
        let pace = Pace::of(request.request());
        loop {
            let is_leading =
                terms.borrow_and_update().as_ref().is_some_and(|own| own.lease.is_held());
            let known = whereabouts.borrow_and_update().clone();
            if let Some(admitted) = self.admit(request) {
                return Ok(Outcome::Leading(admitted));
            }
            let leader = known.leader.as_ref().filter(|leader| leader.epoch > sent_for);
            let is_kept_back = pace == Pace::Slow && leader.is_some_and(|own| own.is_leaving);
            if let Some(leader) = leader.filter(|_| !is_kept_back && !known.refuses_database()) {
                match self.forwarder.forward(request, leader).await {
                    Ok(response) => return Ok(Outcome::Forwarded(response)),
                    Err(Miss::Refused(error)) => return Err(error),
                    Err(Miss::Unanswered) if !only_reads(request) => {
                        return Err(outcome_unknown());
                    }
                    Err(Miss::Unanswered | Miss::NotSent) => {}
                }
            }
            let patience = node.settings.lease + TIME_TO_TAKE_OVER;
            waiting_since.take_if(|_| is_leading || is_kept_back);
            let why = match () {
                () if known.is_last => Some("this node is shutting down, and is the last"),
                () if known.lacks_database() => Some("this node cannot use PostgreSQL"),
                () if waiting_since.get_or_insert_with(Instant::now).elapsed() > patience => {
                    Some("this node cannot reach a leader")
                }
                () => None,
            };
            if let Some(why) = why {
                return Err(unavailable(why));
            }
            tokio::select! {
                _ = terms.changed() => {}
                _ = whereabouts.changed() => {}
                () = tokio::time::sleep(BETWEEN_ATTEMPTS) => {}
            }
        }
    }
}

/// One that another node has forwarded asks about that node.
fn is_own_readiness_probe(request: &ServiceRequest) -> bool {
    request.path() == "/v0/ready" && epoch_sent_for(request) == 0
}

fn only_reads(request: &ServiceRequest) -> bool {
    matches!(*request.method(), Method::GET | Method::HEAD)
}

impl InFlight {
    async fn serve(self, request: ServiceRequest) -> Served {
        let only_reads = only_reads(&request);
        let (request, response) = self.serving.router.serve(request).await?.into_parts();
        // The log checks this too, but not every answer rests on the log.
        let response: HttpResponse = if !self.serving.term.lease.is_held() {
            let error =
                if only_reads { unavailable("the leader was lost") } else { outcome_unknown() };
            error.response_to(request.path())
        } else if response.body().size() == BodySize::Stream {
            response.map_body(|_, body| BoxBody::new(Leased { body, in_flight: self }))
        } else {
            response
        };
        Ok(ServiceResponse::new(request, response))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.serving.links.borrow_mut().remove(&self.link);
        self.serving.term.finish(self.pace);
    }
}

/// A stream that is cut once the lease has passed.
struct Leased {
    body: BoxBody,
    in_flight: InFlight,
}

impl MessageBody for Leased {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Bytes, Self::Error>>> {
        let next = Pin::new(&mut self.body).poll_next(context);
        match self.in_flight.serving.term.lease.is_held() {
            true => next,
            false => Poll::Ready(Some(Err(Box::new(outcome_unknown())))),
        }
    }
}
