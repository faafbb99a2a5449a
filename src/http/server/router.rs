//! From a request to its handler, and from the handler's answer to a response.
//!
//! Actix matches paths with regular expressions, one route after another, which cost more than a
//! whole guard decision. So it has one service, this one, which looks the path up in a tree.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::ready;
use std::time::Instant;

use actix_web::HttpRequest;
use actix_web::body::{self, BodySize, BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{ALLOW, HeaderValue};
use actix_web::http::{Method, StatusCode};
use futures_util::future::LocalBoxFuture;
use tokio::task::JoinHandle;

use super::Services;
use super::chunked::Hold;
use super::connections::Link;
use super::turns::Place;
use crate::domain::json::shorten;
use crate::engine::{self, Requester};
use crate::http::admin::metrics::Timer;
use crate::http::openapi::Operation;
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::Answer;
use crate::http::response::sending;
use crate::http::{ApiError, v0};

/// A handler's argument: the request, after its sender has been authenticated.
pub(in crate::http) trait Admit: Sized + 'static {
    fn admit(incoming: Incoming) -> Result<Self, ApiError>;

    /// Adds to the OpenAPI operation who may call it.
    fn describe(operation: Operation) -> Operation;
}

type Handler = Box<dyn Fn(Incoming) -> Result<LocalBoxFuture<'static, Answer>, ApiError>>;

type Describe = fn(Operation) -> Operation;

/// Paths are as in OpenAPI, with `{name}` for one segment.
#[derive(Default)]
pub(in crate::http) struct Routes {
    by_path: BTreeMap<&'static str, Vec<Route>>,
    tag: &'static str,
}

struct Route {
    method: Method,
    handler: Handler,
    tag: &'static str,
    summary: &'static str,
    describers: [Describe; 2],
}

macro_rules! methods {
    ($($name:ident = $method:ident),*) => {$(
        pub fn $name<Request: Admit, Answering: Future<Output = Answer> + 'static>(
            &mut self,
            path: &'static str,
            handler: impl Fn(Request) -> Answering + 'static,
            summary: &'static str,
            describe: Describe,
        ) {
            self.by_path.entry(path).or_default().push(Route {
                method: Method::$method,
                handler: Box::new(move |incoming| Ok(Box::pin(handler(Request::admit(incoming)?)))),
                tag: self.tag,
                summary,
                describers: [Request::describe, describe],
            });
        }
    )*};
}

impl Routes {
    methods!(get = GET, post = POST, put = PUT, patch = PATCH, delete = DELETE);

    /// Names the group of the routes that are added next.
    pub fn under(&mut self, tag: &'static str) -> &mut Self {
        self.tag = tag;
        self
    }

    pub fn operations(&self) -> impl Iterator<Item = (&Method, &'static str, Operation)> {
        self.by_path.iter().flat_map(|(&path, routes)| {
            routes.iter().map(move |Route { method, tag, summary, describers, .. }| {
                let bare = Operation::new(method, path, tag, summary);
                (method, path, describers.iter().fold(bare, |so_far, describe| describe(so_far)))
            })
        })
    }
}

struct Resource {
    pattern: &'static str,
    handlers: Vec<(Method, Handler)>,
    timer: Rc<Timer>,
}

/// One worker's routes.
pub(in crate::http) struct Router {
    tree: matchit::Router<Resource>,
    unrouted: Rc<Timer>,
    services: Rc<Services>,
}

impl Router {
    pub fn new(routes: Routes, services: Services) -> Self {
        let mut tree = matchit::Router::new();
        for (pattern, routes) in routes.by_path {
            let handlers = routes.into_iter().map(|route| (route.method, route.handler)).collect();
            let timer = Rc::new(services.latencies.timer(pattern));
            tree.insert(pattern, Resource { pattern, handlers, timer })
                .expect("our routes do not clash");
        }
        Self { tree, unrouted: Rc::new(services.latencies.timer("")), services: Rc::new(services) }
    }

    pub fn serve(
        &self,
        mut request: ServiceRequest,
    ) -> impl Future<Output = actix_web::Result<ServiceResponse>> + use<> {
        let (started, hold) = (Instant::now(), Hold::on(&mut request));
        let (request, payload) = request.into_parts();
        let resource = self.tree.at(request.path()).ok().map(|found| found.value);
        let timer = resource.map_or(&self.unrouted, |resource| &resource.timer).clone();
        let handlers = resource.map_or(&[][..], |resource| &resource.handlers);
        let (mut allowed, is_head) = (None, request.method() == Method::HEAD);
        let wanted = if is_head { &Method::GET } else { request.method() };
        let only_reads = wanted == Method::GET;
        let mut requester = Requester::client(Link::of(&request).has_left.clone(), only_reads);
        let services = self.services.clone();
        let answering = match resource.zip(handlers.iter().find(|(method, _)| method == wanted)) {
            Some((resource, (_, handler))) => requester.during(|| {
                handler(Incoming::new(request.clone(), resource.pattern, payload, services.clone()))
            }),
            None => {
                let methods: Vec<_> = handlers.iter().map(|(method, _)| method.as_str()).collect();
                allowed = resource.and_then(|_| HeaderValue::try_from(methods.join(", ")).ok());
                Err(unrouted(request.method(), request.path(), resource.is_some()))
            }
        };
        async move {
            let answer = match answering {
                Ok(answering) => {
                    let task = actix_web::rt::spawn(handle(requester, answering, request.clone()));
                    Staged { task, only_reads }.answer().await
                }
                Err(refusal) => Err(refusal),
            };
            let link = Link::of(&request);
            let answer = answer
                .and_then(|answer| sending::charged(answer, &services.engine, link, only_reads));
            let mut response = answer.unwrap_or_else(|error| error.response_to(request.path()));
            if let Some(allowed) = allowed {
                response.headers_mut().insert(ALLOW, allowed);
            }
            // Actix leaves out the body of an answer to HEAD, but would still run a stream to its end.
            if is_head && response.body().size() == BodySize::Stream {
                response = response.set_body(BoxBody::new(body::None::new()));
            }
            timer.observe(response.status(), started.elapsed());
            Ok(ServiceResponse::new(request, hold.until_sent(response)))
        }
    }
}

async fn handle(
    mut requester: Requester,
    mut answering: LocalBoxFuture<'static, Answer>,
    request: HttpRequest,
) -> Answer {
    // It begins on its connection's turn, since it is not yet known whether it is a stop.
    let (link, mut place) = (Link::of(&request), Place::Inside);
    poll_fn(|context| {
        ready!(place.poll_turn(context, || link.line()));
        let answer = requester.during(|| answering.as_mut().poll(context));
        link.is_stopping_something.store(requester.is_urgent(), Relaxed);
        answer
    })
    .await
}

/// A handler in a task of its own. A busy worker then reads many requests, handles them all and
/// writes them all, and each stage's code stays in the processor's cache. The task also starts
/// after Actix has passed on a body that came with its headers.
struct Staged {
    task: JoinHandle<Answer>,
    only_reads: bool,
}

impl Staged {
    async fn answer(mut self) -> Answer {
        (&mut self.task).await.unwrap_or_else(|_| Err(engine::Error::Stopping.into()))
    }
}

/// The connection has closed, or the answer has been taken. A write may bring a step or a stop,
/// so it goes on, and the engine drops it if it is neither.
impl Drop for Staged {
    fn drop(&mut self) {
        if self.only_reads {
            self.task.abort();
        }
    }
}

fn unrouted(method: &Method, path: &str, takes_other_methods: bool) -> ApiError {
    let shown = shorten(path, 120);
    if takes_other_methods {
        let message = format!("`{shown}` does not take {method}");
        return ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message);
    }
    v0::refusal_of_unbuilt(path).unwrap_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, "not_found", format!("there is no route `{shown}`"))
    })
}
