//! The listening server and its routes.

use std::io;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::{Server, ServiceRequest, fn_service};
use actix_web::{App, HttpServer};
use futures_util::TryFutureExt;
use tokio::sync::Semaphore;

use super::connections::{self, Connections};
use super::metrics::Latencies;
use super::router::{Router, Routes};
use super::{access, agent_runs, dashboard, execute, operations, v0};
use crate::engine::Engine;
use crate::outbound::extractor::Extractor;
use crate::outbound::webhooks::Sender;

/// How long requests in flight get to finish at shutdown.
const DRAIN_SECONDS: u64 = 5;
const BACKLOG: i32 = 4096;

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
    /// File descriptors beyond one for each connection. Cutting a connection needs a second one.
    pub spare_descriptors: usize,
    pub client_timeout: Duration,
    /// For all the large request bodies that are in memory at once.
    pub body_memory_bytes: usize,
    pub limits: Limits,
}

/// The clients with which handlers reach providers and webhook receivers.
#[derive(Clone)]
pub struct Outbound {
    pub extractor: Arc<Extractor>,
    pub sender: Arc<Sender>,
}

/// What every handler can reach.
#[derive(Clone)]
pub(super) struct Services {
    pub engine: Engine,
    pub outbound: Outbound,
    pub options: ServerOptions,
    pub body_memory: Arc<Semaphore>,
    /// A signature is checked only after its body, so such bodies must not crowd out the others.
    pub unverified_body_memory: Arc<Semaphore>,
    pub latencies: Latencies,
    pub sessions: Arc<dashboard::Sessions>,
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
    let body_memory = options.body_memory_bytes.max(options.limits.body_bytes);
    let services = Services {
        engine: engine.clone(),
        outbound,
        options,
        body_memory: Arc::new(Semaphore::new(body_memory.min(Semaphore::MAX_PERMITS))),
        unverified_body_memory: Arc::new(Semaphore::new(body_memory.min(Semaphore::MAX_PERMITS))),
        latencies: Latencies::new(),
        sessions: Arc::default(),
    };
    let server = HttpServer::new(move || {
        services.engine.adopt_current_arbiter();
        let mut routes = routes();
        dashboard::routes(&mut routes);
        let router = Rc::new(Router::new(routes, services.clone()));
        App::new().default_service(fn_service(move |request: ServiceRequest| {
            connections::serving(request.request());
            router.serve(request).map_ok(connections::answered)
        }))
    });
    let per_worker = (options.max_connections / options.workers).max(1);
    let connections = Connections::new(per_worker * options.workers, options.spare_descriptors);
    let admitting = connections.clone();
    let server = server
        .workers(options.workers)
        .max_connections(per_worker)
        .on_connect(move |stream, data| admitting.admit(stream, data))
        .keep_alive(options.client_timeout)
        .client_request_timeout(options.client_timeout)
        .tcp_nodelay(true)
        .shutdown_signal(async move {
            tokio::select! { () = engine.stopping() => {}, () = connections.keep_room() => {} }
        })
        .shutdown_timeout(DRAIN_SECONDS);
    Ok(server.listen(listener)?.run())
}

pub(super) fn routes() -> Routes {
    let mut routes = Routes::default();
    agent_runs::routes(routes.under("Agent runs"));
    execute::routes(routes.under("Execute"));
    v0::routes(routes.under("Durable executions"));
    access::routes(routes.under("Keys and projects"));
    operations::routes(routes.under("Operations"));
    routes
}
