//! `checkrein serve`: recover, listen, and shut down in order.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::config::{Config, LogFormat, LogLevel};
use super::{Failure, about, address, admin_key, manifest};
use crate::domain::agent::{Edit, Endpoint, Secret};
use crate::engine::{self, Engine};
use crate::http::{self, ServerOptions};
use crate::outbound::dispatch::Dispatcher;
use crate::outbound::extractor::{Extractor, ExtractorOptions};
use crate::outbound::notify;
use crate::outbound::oidc;
use crate::outbound::providers::Providers;
use crate::outbound::traces::TraceExport;

/// For the log, the store, webhooks and idle connections to providers.
const MOST_FILES_KEPT_BACK: u32 = 2048;

pub fn serve(config: &Config, admin_key: Option<String>) -> Result<(), Failure> {
    start_logging(config);
    engine::exit_on_panic();
    let (options, started) = (config.engine_options()?, Instant::now());
    let (mut server_options, mut extractor_options) =
        (config.server_options(), config.extractor_options());
    fit_file_limit(&mut server_options, &mut extractor_options);
    let providers = Providers::new(&config.providers, |name| std::env::var(name).ok())?;
    let mcp_servers =
        http::McpServers::start(&config.mcp_servers, |name| std::env::var(name).ok())?;

    let has_manifest = !config.manifest.as_os_str().is_empty();
    let declared = if has_manifest { manifest::load(&config.manifest)? } else { Vec::new() };

    let disk = Arc::new(wal::Folder::lock(&config.data_dir)?);
    let (engine, threads) = Engine::open(disk.clone(), options).map_err(about(&config.data_dir))?;
    threads.spawn(engine.memory().clone().watch_process());
    // The variables are often set for a whole machine, so a bad one must not stop the guard.
    let traces = TraceExport::from_variables(&engine).unwrap_or_else(|why| {
        tracing::error!("no traces are exported: {why}");
        None
    });
    if let Some(traces) = &traces {
        threads.spawn(traces.clone().run());
    }

    let served = actix_web::rt::System::new().block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let listener = TcpListener::bind(&config.listen)
            .map_err(|error| format!("cannot listen on {}: {error}", config.listen))?;
        let address = listener.local_addr()?;
        let webhook_timeout = Duration::from_secs(config.webhook_timeout_seconds.get().into());
        let (bodies, public_url) = (http::WEBHOOK_BODIES, config.public_url(address));
        let oidc = config.oidc()?.map(|settings| {
            Arc::new(oidc::Provider::new(engine.clone(), settings, public_url.clone()))
        });
        let sender =
            notify::Sender::new(engine.clone(), webhook_timeout, bodies, public_url.clone());
        threads.spawn(sender.clone().run());
        let extractor = Extractor::new(engine.clone(), providers, extractor_options);
        let outbound =
            http::Outbound { public_url: public_url.into(), oidc, extractor, sender, mcp_servers };
        let new_key = admin_key::establish(&engine, &*disk, &config.data_dir, admin_key).await?;
        register(&engine, declared).await?;
        let _announced = address::announce(&config.data_dir, address);
        let server = http::serve(engine.clone(), outbound, listener, server_options)?;
        // Only now: an agent calls back the moment that it hears.
        let (timeout, at_once) = (config.dispatch_timeout, config.dispatch_concurrency.get());
        threads.spawn(Dispatcher::new(engine.clone(), timeout, at_once).run());
        let (data_dir, workers) = (config.data_dir.display(), server_options.workers);
        tracing::info!(%address, %data_dir, workers, took = ?started.elapsed(), "ready");
        for line in new_key.into_iter().chain([format!("listening on http://{address}")]) {
            let _ = writeln!(std::io::stdout(), "{line}"); // A closed pipe is no reason to stop.
        }
        let signalled = engine.clone();
        actix_web::rt::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            tracing::info!("shutting down");
            signalled.drain();
        });
        server.await?;
        if let Some(traces) = &traces {
            traces.clone().finish().await;
        }
        Ok::<_, Failure>(())
    });
    threads.shut_down().map_err(|cause| format!("stopped, since storage failed: {cause}"))?;
    served
}

/// An entry without a policy leaves the agent's bundle as it is.
async fn register(engine: &Engine, declared: Vec<manifest::Entry>) -> Result<(), Failure> {
    for manifest::Entry { id, webhook_url, secret, lease_timeout, policy } in declared {
        let endpoint = Some(Endpoint::new(webhook_url, Secret(secret), lease_timeout));
        let edit =
            Edit { endpoint, bundle: policy.map(|text| Some(text.into())), ..Edit::default() };
        engine.upsert_agent(engine.operator().await?.may()?, id, edit, None).await?;
    }
    Ok(())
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
