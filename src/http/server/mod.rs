//! The listening server and its routes.

pub(super) mod chunked;
pub(super) mod connections;
pub(super) mod router;
mod socket;
mod transport;

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_http::HttpService;
use actix_service::{IntoServiceFactory, Service, apply_fn_factory, map_config};
use actix_web::App;
use actix_web::dev::{AppConfig, Server, ServiceRequest, fn_service};
use futures_util::TryFutureExt;
use futures_util::future::Either;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use self::connections::{Connections, Entrance};
use self::router::{Router, Routes};
use self::transport::Transport;
use super::admin::metrics::Latencies;
use super::admin::{access, audit, operations, subjects};
use super::failover::{self, Front};
use super::mcp::{self, McpServers};
use super::{agent_runs, dashboard, execute, gateway, v0};
use crate::engine::Engine;
use crate::outbound::extractor::Extractor;
use crate::outbound::notify::Sender;
use crate::outbound::oidc;

/// How long requests in flight get to finish at shutdown.
const DRAIN_SECONDS: u64 = 5;
const BACKLOG: i32 = 4096;
/// How long a client gets to close its side, once the server has closed its own.
const LINGER: Duration = Duration::from_secs(1);
/// Connections may take a quarter of `max_memory_bytes`, at about 32 KiB each, or twice that with TLS.
const MEMORY_PER_CONNECTION: usize = 4 * (32 << 10);
/// The system takes no more of an answer while it has this much that the reader has no room for.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 64 << 10;

/// What one request may hold. `config.toml` explains each.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub body_bytes: usize,
    pub json_depth: usize,
    pub tools: usize,
    pub schema_bytes: usize,
    pub batch_items: usize,
}

impl Limits {
    /// For reading a config outside the server, which applies its own.
    pub const NONE: Self = Self {
        body_bytes: usize::MAX,
        json_depth: usize::MAX,
        tools: usize::MAX,
        schema_bytes: usize::MAX,
        batch_items: usize::MAX,
    };
}

#[derive(Clone, Copy, Debug)]
pub struct ServerOptions {
    pub workers: usize,
    pub max_connections: usize,
    /// Each holds a socket to its provider, besides its connection.
    pub max_gateway_calls: usize,
    pub client_timeout: Duration,
    pub limits: Limits,
}

/// The clients with which handlers reach providers and webhook receivers.
#[derive(Clone)]
pub struct Outbound {
    /// Where people reach the dashboard.
    pub public_url: Arc<str>,
    pub extractor: Arc<Extractor>,
    pub sender: Arc<Sender>,
    pub oidc: Option<Arc<oidc::Provider>>,
    pub mcp_servers: Arc<McpServers>,
}

/// What every handler can reach.
#[derive(Clone)]
pub(super) struct Services {
    pub engine: Engine,
    pub outbound: Outbound,
    pub options: ServerOptions,
    pub latencies: Latencies,
    pub gateway: gateway::Room,
    /// Then calls stop waiting for people, since new ones are waiting for them.
    pub is_handing_over: watch::Sender<bool>,
}

impl Services {
    pub fn new(
        engine: Engine,
        outbound: Outbound,
        options: ServerOptions,
        latencies: Latencies,
    ) -> Self {
        let gateway = gateway::Room::new(&engine, options.max_gateway_calls);
        Self { engine, outbound, options, latencies, gateway, is_handing_over: Default::default() }
    }
}

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Arc<ServerConfig>>,
}

/// What answers the requests.
pub enum Backend {
    /// One engine. The server stops, after finishing what it has begun, once that drains or fails.
    Alone(Engine, Outbound),
    /// Whichever node leads.
    Node(Arc<Front>),
}

/// A backend as the workers share it.
#[derive(Clone)]
enum Shared {
    Alone(Box<Services>),
    Node(Arc<Front>),
}

/// A backend as one worker has it.
#[derive(Clone)]
enum Dispatcher {
    Alone(Rc<Router>),
    Node(Rc<failover::Worker>),
}

impl Shared {
    fn dispatcher(&self) -> Dispatcher {
        match self {
            Self::Alone(services) => Dispatcher::Alone(Rc::new(router_for(*services.clone()))),
            Self::Node(front) => Dispatcher::Node(failover::Worker::new(front.clone())),
        }
    }

    /// Resolves when the server is to stop.
    async fn watch_over(self, connections: Arc<Connections>) {
        match self {
            Self::Alone(services) => {
                let Services { engine, outbound, .. } = *services;
                let keeping = connections.keep_room(|way| engine.projects_crowding(way));
                tokio::select! { () = engine.stopping() => {}, () = keeping => {} }
                outbound.mcp_servers.shut_down().await;
            }
            Self::Node(front) => {
                let keeping = connections.keep_room(|way| front.projects_crowding(way));
                tokio::select! { () = front.stopping() => {}, () = keeping => {} }
            }
        }
    }
}

pub fn serve(backend: Backend, listener: Listener, options: ServerOptions) -> io::Result<Server> {
    let Listener { socket: listener, tls } = listener;
    rustix::net::listen(&listener, BACKLOG)?;
    // Connections inherit this timeout, which ends one whose client has stopped reading.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(
        &listener,
        options.client_timeout.as_millis().min(i32::MAX as u128) as u32,
    )?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&listener).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let (memory, drain_seconds, shared) = match backend {
        Backend::Alone(engine, outbound) => {
            let services = Box::new(Services::new(engine, outbound, options, Latencies::new()));
            (services.engine.memory().clone(), DRAIN_SECONDS, Shared::Alone(services))
        }
        Backend::Node(front) => {
            let seconds = front.handover_timeout.as_secs().max(DRAIN_SECONDS);
            (front.memory.clone(), seconds, Shared::Node(front))
        }
    };
    let per_connection = MEMORY_PER_CONNECTION * if tls.is_some() { 2 } else { 1 };
    let places = options.max_connections.min(memory.limit() / per_connection);
    let per_worker = (places / options.workers).max(1);
    let connections = Connections::new(per_worker * options.workers, memory);
    let (server, admitting, for_workers) = (Server::build(), connections.clone(), shared.clone());
    let draining = server.graceful_shutdown_signal();
    // Put together here and not by `HttpServer`, which would hide the sockets.
    let worker = move || {
        let dispatcher = for_workers.dispatcher();
        let app = App::new().default_service(fn_service(move |request: ServiceRequest| {
            connections::serving(request.request());
            let serving = match &dispatcher {
                Dispatcher::Alone(router) => Either::Left(router.serve(request)),
                Dispatcher::Node(worker) => Either::Right(worker.clone().serve(request)),
            };
            serving.map_ok(connections::answered)
        }));
        let (draining, admitting) = (draining.clone(), admitting.clone());
        let http = HttpService::build()
            .graceful_shutdown_signal(move || {
                let draining = draining.clone();
                async move { draining.notified().await }
            })
            .keep_alive(options.client_timeout)
            .client_request_timeout(options.client_timeout)
            .client_disconnect_timeout(LINGER)
            .on_connect_ext(|own: &Transport, data| _ = data.insert(own.link.clone()))
            .h1(map_config(app.into_factory(), |()| AppConfig::default()));
        let (entrance, tls) = (Entrance::default(), tls.clone().map(TlsAcceptor::from));
        apply_fn_factory(http, move |stream: TcpStream, http| {
            admitting.serve(stream, &entrance, |socket| {
                http.call((Transport::new(socket, tls.as_ref()), None))
            })
        })
    };
    Ok(server
        .workers(options.workers)
        .max_concurrent_connections(per_worker)
        .shutdown_signal(shared.watch_over(connections))
        .shutdown_timeout(drain_seconds)
        .listen("http", listener, worker)?
        .run())
}

/// For the calling thread, which must be a worker's.
pub(super) fn router_for(services: Services) -> Router {
    services.engine.adopt_current_arbiter();
    let mut routes = routes();
    dashboard::routes(&mut routes);
    Router::new(routes, services)
}

pub(super) fn routes() -> Routes {
    let mut routes = Routes::default();
    agent_runs::routes(routes.under("Agent runs"));
    execute::routes(routes.under("Execute"));
    v0::routes(routes.under("Durable executions"));
    gateway::routes(routes.under("Gateway"));
    mcp::routes(routes.under("MCP"));
    access::routes(routes.under("Keys and projects"));
    super::admin::usage::routes(routes.under("Usage"));
    audit::routes(routes.under("Audit log"));
    subjects::routes(routes.under("Subjects"));
    super::notifications::routes(routes.under("Notifications"));
    operations::routes(routes.under("Operations"));
    routes
}
