//! The listening server and its routes.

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
use tokio::net::TcpStream;

use super::connections::{self, Connections, Entrance};
use super::mcp::{self, McpServers};
use super::metrics::Latencies;
use super::router::{Router, Routes};
use super::socket::Socket;
use super::{access, agent_runs, audit, dashboard, execute, gateway, operations, subjects, v0};
use crate::engine::Engine;
use crate::outbound::extractor::Extractor;
use crate::outbound::notify::Sender;
use crate::outbound::oidc;

/// How long requests in flight get to finish at shutdown.
const DRAIN_SECONDS: u64 = 5;
const BACKLOG: i32 = 4096;
/// How long a client gets to close its side, once the server has closed its own.
const LINGER: Duration = Duration::from_secs(1);
/// Connections may take a quarter of `max_memory_bytes`, at about 32 KiB each.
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
}

/// The server stops, after finishing what it has begun, once the engine drains or fails.
pub fn serve(
    engine: Engine,
    outbound: Outbound,
    listener: TcpListener,
    options: ServerOptions,
) -> io::Result<Server> {
    rustix::net::listen(&listener, BACKLOG)?;
    // Connections inherit this timeout, which ends one whose client has stopped reading.
    #[cfg(target_os = "linux")]
    rustix::net::sockopt::set_tcp_user_timeout(
        &listener,
        options.client_timeout.as_millis().min(i32::MAX as u128) as u32,
    )?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&listener).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let (latencies, mcp_servers) = (Latencies::new(), outbound.mcp_servers.clone());
    let gateway = gateway::Room::new(&engine, options.max_gateway_calls);
    let services = Services { engine: engine.clone(), outbound, options, latencies, gateway };
    let places = options.max_connections.min(engine.memory().limit() / MEMORY_PER_CONNECTION);
    let per_worker = (places / options.workers).max(1);
    let connections = Connections::new(per_worker * options.workers, engine.memory().clone());
    let (server, admitting) = (Server::build(), connections.clone());
    let draining = server.graceful_shutdown_signal();
    // Put together here and not by `HttpServer`, which would hide the sockets.
    let worker = move || {
        services.engine.adopt_current_arbiter();
        let mut routes = routes();
        dashboard::routes(&mut routes);
        let router = Rc::new(Router::new(routes, services.clone()));
        let app = App::new().default_service(fn_service(move |request: ServiceRequest| {
            connections::serving(request.request());
            router.serve(request).map_ok(connections::answered)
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
            .on_connect_ext(|socket: &Socket, data| _ = data.insert(socket.link().clone()))
            .h1(map_config(app.into_factory(), |()| AppConfig::default()));
        let entrance = Entrance::default();
        apply_fn_factory(http, move |stream: TcpStream, http| {
            admitting.serve(stream, &entrance, |socket| http.call((socket, None)))
        })
    };
    Ok(server
        .workers(options.workers)
        .max_concurrent_connections(per_worker)
        .shutdown_signal(async move {
            tokio::select! { () = engine.stopping() => {}, () = connections.keep_room(&engine) => {} }
            mcp_servers.shut_down().await;
        })
        .shutdown_timeout(DRAIN_SECONDS)
        .listen("http", listener, worker)?
        .run())
}

pub(super) fn routes() -> Routes {
    let mut routes = Routes::default();
    agent_runs::routes(routes.under("Agent runs"));
    execute::routes(routes.under("Execute"));
    v0::routes(routes.under("Durable executions"));
    gateway::routes(routes.under("Gateway"));
    mcp::routes(routes.under("MCP"));
    access::routes(routes.under("Keys and projects"));
    super::usage::routes(routes.under("Usage"));
    audit::routes(routes.under("Audit log"));
    subjects::routes(routes.under("Subjects"));
    super::notifications::routes(routes.under("Notifications"));
    operations::routes(routes.under("Operations"));
    routes
}
