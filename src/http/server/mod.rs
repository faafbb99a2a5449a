//! The listening server and its routes.

pub(super) mod chunked;
pub(super) mod connections;
pub(super) mod router;
mod socket;
mod transport;
pub(super) mod turns;
mod workers;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_http::HttpService;
use actix_service::{IntoServiceFactory, Service, ServiceFactory, map_config};
use actix_web::App;
use actix_web::dev::{AppConfig, ServiceRequest, fn_service};
use futures_util::TryFutureExt;
use futures_util::future::Either;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use self::connections::Connections;
use self::router::{Router, Routes};
use self::transport::Transport;
use self::workers::Workers;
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
const DRAIN: Duration = Duration::from_secs(5);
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

/// Starts the workers. The future accepts connections until the backend stops, and then drains.
pub fn serve(
    backend: Backend,
    Listener { socket: listener, tls }: Listener,
    options: ServerOptions,
) -> io::Result<impl Future<Output = io::Result<()>>> {
    tune(&listener, options)?;
    let (memory, drain, shared) = match backend {
        Backend::Alone(engine, outbound) => {
            let services = Box::new(Services::new(engine, outbound, options, Latencies::new()));
            (services.engine.memory().clone(), DRAIN, Shared::Alone(services))
        }
        Backend::Node(front) => {
            (front.memory.clone(), front.handover_timeout.max(DRAIN), Shared::Node(front))
        }
    };
    let per_connection = MEMORY_PER_CONNECTION * if tls.is_some() { 2 } else { 1 };
    let places = options.max_connections.min(memory.limit() / per_connection);
    let places = u32::try_from(places.max(1)).unwrap_or(u32::MAX);
    let connections = Connections::new(places as usize, memory);
    let (for_workers, admitting) = (shared.clone(), connections.clone());
    let workers = Workers::start(options.workers, places, async move || {
        let http =
            Rc::new(http_service(for_workers.dispatcher(), admitting.clone(), options).await);
        let tls = tls.map(TlsAcceptor::from);
        turns::start();
        move |stream| {
            let (http, tls) = (http.clone(), tls.clone());
            let speak = move |socket| http.call((Transport::new(socket, tls.as_ref()), None));
            admitting.clone().serve(stream, speak)
        }
    })?;
    Ok(async move {
        tokio::select! {
            failed = workers.accept(listener) => failed?,
            () = shared.watch_over(connections.clone()) => {}
        }
        connections.drain();
        workers.stop(drain).await;
        Ok(())
    })
}

/// Connections inherit these options.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn tune(listener: &TcpListener, options: ServerOptions) -> io::Result<()> {
    // This timeout ends a connection whose client has stopped reading.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(
        listener,
        options.client_timeout.as_millis().min(i32::MAX as u128) as u32,
    )?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(listener).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    Ok(rustix::net::listen(listener, BACKLOG)?)
}

/// Put together here and not by `HttpServer`, which would hide the sockets.
async fn http_service(
    dispatcher: Dispatcher,
    connections: Arc<Connections>,
    options: ServerOptions,
) -> impl Service<(Transport, Option<SocketAddr>)> {
    let app = App::new().default_service(fn_service(move |request: ServiceRequest| {
        connections::serving(request.request());
        let serving = match &dispatcher {
            Dispatcher::Alone(router) => Either::Left(router.serve(request)),
            Dispatcher::Node(worker) => Either::Right(worker.clone().serve(request)),
        };
        serving.map_ok(connections::answered)
    }));
    let http = HttpService::build()
        .graceful_shutdown_signal(move || connections.clone().draining())
        .keep_alive(options.client_timeout)
        .client_request_timeout(options.client_timeout)
        .client_disconnect_timeout(LINGER)
        .on_connect_ext(|own: &Transport, data| _ = data.insert(own.link.clone()))
        .h1(map_config(app.into_factory(), |()| AppConfig::default()));
    http.new_service(()).await.expect("an app with no data to make cannot fail to start")
}

/// For the calling thread, which must be a worker's.
pub(super) fn router_for(services: Services) -> Router {
    services.engine.adopt_current_thread();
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
