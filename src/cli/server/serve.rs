//! `checkrein serve`: recover, listen, and shut down in order.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Instant;

use actix_web::rt::{System, SystemRunner};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::config::{Config, LogFormat, LogLevel};
use super::services::Services;
use super::{Failure, about, address, failover};
use crate::cluster::marker;
use crate::engine::{self, Engine, Options};
use crate::http::{self, Backend, Listener, ServerOptions};
use crate::outbound::extractor::ExtractorOptions;
use crate::outbound::tls::{Certificate, Identity};

/// For the log, the store, webhooks and idle connections to providers.
const MOST_FILES_KEPT_BACK: u32 = 2048;

/// What a server has before it opens its data.
pub(super) struct Server<'a> {
    pub config: &'a Config,
    pub options: ServerOptions,
    pub services: Services<'a>,
    pub disk: Arc<wal::Folder>,
    pub certificate: Option<Certificate>,
    pub system: SystemRunner,
    started: Instant,
}

pub fn serve(config: &Config, admin_key: Option<String>) -> Result<(), Failure> {
    start_logging(config);
    engine::exit_on_panic();
    let (engine_options, started) = (config.engine_options()?, Instant::now());
    let (mut options, mut extractor_options) =
        (config.server_options(), config.extractor_options());
    fit_file_limit(&mut options, &mut extractor_options);
    let (identity, postgres) = (config.tls_identity()?, config.postgres_address()?);
    let services = Services::check(config, extractor_options, admin_key)?;
    let disk = Arc::new(wal::Folder::lock(&config.data_dir)?);
    let certificate = identity.as_ref().map(|own| own.certificate().clone());
    let server =
        Server { config, options, services, disk, certificate, system: System::new(), started };
    match postgres {
        Some(postgres) => failover::serve(&server, engine_options, identity, postgres),
        None => server.serve_alone(engine_options, identity),
    }
}

impl Server<'_> {
    fn serve_alone(&self, options: Options, identity: Option<Identity>) -> Result<(), Failure> {
        let folder = &self.config.data_dir;
        if marker::read(&*self.disk).map_err(about(folder))?.is_some() {
            return Err(about(folder)(
                "this folder is a copy of data that is kept in PostgreSQL; set `postgres_url`, or \
                 run `checkrein detach` to serve the copy alone",
            ));
        }
        let (engine, threads) = Engine::open(self.disk.clone(), options).map_err(about(folder))?;
        threads.spawn(engine.memory().clone().watch_process());
        let serve = || {
            let (listener, address) = self.listen(identity)?;
            let running =
                self.services.start(&self.system, &self.disk, address, &engine, &threads)?;
            let signalled = engine.clone();
            let backend = Backend::Alone(engine.clone(), running.outbound.clone());
            self.system.block_on(async {
                self.run(backend, listener, address, move || signalled.drain()).await?;
                running.finish().await;
                Ok::<_, Failure>(())
            })
        };
        let served = serve();
        threads.shut_down().map_err(|cause| format!("stopped, since storage failed: {cause}"))?;
        served
    }

    pub(super) fn listen(&self, tls: Option<Identity>) -> Result<(Listener, SocketAddr), Failure> {
        let tls = tls.map(Identity::server_config).transpose();
        let tls = tls.map_err(about(&self.config.tls_key_file))?.map(Arc::new);
        let socket = TcpListener::bind(&self.config.listen).map_err(|error| {
            format!(
                "cannot listen on {}: {error}; --listen takes another address",
                self.config.listen
            )
        })?;
        let address = socket.local_addr()?;
        Ok((Listener { socket, tls }, address))
    }

    /// Serves until the backend stops, which `on_signal` is to bring about.
    pub(super) async fn run(
        &self,
        backend: Backend,
        listener: Listener,
        address: SocketAddr,
        on_signal: impl FnOnce() + 'static,
    ) -> Result<(), Failure> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let _announced =
            address::announce(&self.config.data_dir, address, self.certificate.as_deref());
        let server = http::serve(backend, listener, self.options)?;
        let (data_dir, workers) = (self.config.data_dir.display(), self.options.workers);
        tracing::info!(%address, %data_dir, workers, took = ?self.started.elapsed(), "ready");
        print(&format!("listening on {}://{address}", self.config.scheme()));
        actix_web::rt::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            on_signal();
        });
        Ok(server.await?)
    }
}

pub(super) fn print(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}"); // A closed pipe is no reason to stop.
}

fn start_logging(config: &Config) {
    let level = match config.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries log URLs at their lower levels, and a URL can hold a key.
    let filter = Targets::new()
        .with_target("checkrein", level)
        // It reports each stream that we cut on purpose. Our own failures are logged at their source.
        .with_target("actix_http::h1::dispatcher", LevelFilter::OFF)
        .with_default(level.min(Level::WARN));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let logs = tracing_subscriber::registry().with(filter);
    match config.log_format {
        LogFormat::Text => logs.with(lines).init(),
        LogFormat::Json => logs.with(lines.json().flatten_event(true)).init(),
    }
}

/// Connections must never take the file descriptors that the log and webhooks need.
fn fit_file_limit(server: &mut ServerOptions, extractor: &mut ExtractorOptions) {
    let limit = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let files = if raised.is_ok() { limit.maximum } else { limit.current };
    let Some(files) = files.map(|files| u32::try_from(files).unwrap_or(u32::MAX)) else { return };
    // Calls to providers have a reserve as large as their limit.
    extractor.max_in_flight = extractor.max_in_flight.min(files / 8).max(1);
    let sockets = (files - files / 4 - 2 * extractor.max_in_flight) as usize;
    // The gateway's calls get what connections leave, and what is spare of the quarter kept back.
    let spare = (files / 4).saturating_sub(MOST_FILES_KEPT_BACK) as usize;
    server.max_connections =
        server.max_connections.min(sockets - (sockets / 5).saturating_sub(spare));
    server.max_gateway_calls = server.max_connections.min(sockets + spare - server.max_connections);
}
