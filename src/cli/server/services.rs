//! What runs beside an engine: the senders, the clients for providers, and its first keys and agents.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use actix_web::rt::SystemRunner;

use super::config::Config;
use super::serve::print;
use super::{Failure, admin_key, manifest};
use crate::domain::agent::{Edit, Endpoint, Secret};
use crate::engine::{Engine, Threads};
use crate::http::{self, McpServers, Outbound};
use crate::outbound::dispatch::Dispatcher;
use crate::outbound::extractor::{Extractor, ExtractorOptions};
use crate::outbound::providers::Providers;
use crate::outbound::traces::TraceExport;
use crate::outbound::{notify, oidc};

/// A node of a cluster starts them anew each time that it leads.
pub(super) struct Services<'a> {
    config: &'a Config,
    extractor_options: ExtractorOptions,
    admin_key: Option<String>,
    declared: Vec<manifest::Entry>,
}

pub(super) struct Running {
    pub outbound: Outbound,
    traces: Option<Arc<TraceExport>>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

impl<'a> Services<'a> {
    /// So that a bad setting stops a standby now, and not when it takes over.
    pub fn check(
        config: &'a Config,
        extractor_options: ExtractorOptions,
        admin_key: Option<String>,
    ) -> Result<Self, Failure> {
        Providers::new(&config.providers, variable)?;
        McpServers::start(&config.mcp_servers, variable)?;
        config.oidc()?;
        let has_manifest = !config.manifest.as_os_str().is_empty();
        let declared = if has_manifest { manifest::load(&config.manifest)? } else { Vec::new() };
        Ok(Self { config, extractor_options, admin_key, declared })
    }

    /// The server must be listening at `address`: an agent calls back the moment that it hears.
    pub fn start(
        &self,
        system: &SystemRunner,
        disk: &wal::Folder,
        address: SocketAddr,
        engine: &Engine,
        threads: &Threads,
    ) -> Result<Running, Failure> {
        let config = self.config;
        // The variables are often set for a whole machine, so a bad one must not stop the guard.
        let traces = TraceExport::from_variables(engine).unwrap_or_else(|why| {
            tracing::error!("no traces are exported: {why}");
            None
        });
        if let Some(traces) = &traces {
            threads.spawn(traces.clone().run());
        }
        let webhook_timeout = Duration::from_secs(config.webhook_timeout_seconds.get().into());
        let (bodies, public_url) = (http::WEBHOOK_BODIES, config.public_url(address));
        let oidc = config.oidc()?.map(|settings| {
            Arc::new(oidc::Provider::new(engine.clone(), settings, public_url.clone()))
        });
        let sender =
            notify::Sender::new(engine.clone(), webhook_timeout, bodies, public_url.clone());
        threads.spawn(sender.clone().run());
        let providers = Providers::new(&config.providers, variable)?;
        let extractor = Extractor::new(engine.clone(), providers, self.extractor_options);
        let mcp_servers = McpServers::start(&config.mcp_servers, variable)?;
        system.block_on(async {
            let (given, is_node) = (self.admin_key.clone(), config.postgres_url().is_some());
            if !(is_node && admin_key::is_settled_by_cluster(engine, given.as_deref()).await?) {
                let new_key = admin_key::establish(engine, disk, &config.data_dir, given).await?;
                new_key.as_deref().into_iter().for_each(print);
            }
            self.register(engine).await
        })?;
        let (timeout, at_once) = (config.dispatch_timeout, config.dispatch_concurrency.get());
        threads.spawn(Dispatcher::new(engine.clone(), timeout, at_once).run());
        let public_url = public_url.into();
        Ok(Running {
            outbound: Outbound { public_url, oidc, extractor, sender, mcp_servers },
            traces,
        })
    }

    /// An entry without a policy leaves the agent's bundle as it is.
    async fn register(&self, engine: &Engine) -> Result<(), Failure> {
        for manifest::Entry { id, webhook_url, secret, lease_timeout, policy } in
            self.declared.clone()
        {
            let endpoint = Some(Endpoint::new(webhook_url, Secret(secret), lease_timeout));
            let edit =
                Edit { endpoint, bundle: policy.map(|text| Some(text.into())), ..Edit::default() };
            engine.upsert_agent(engine.operator().await?.may()?, id, edit, None).await?;
        }
        Ok(())
    }
}

impl Running {
    /// For an engine that has stopped serving.
    pub async fn finish(self) {
        if let Some(traces) = self.traces {
            traces.finish().await;
        }
    }
}
