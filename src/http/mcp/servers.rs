//! The MCP servers that the operator has configured, and the thread that serves them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use serde::Deserialize;
use tokio::sync::{Semaphore, mpsc};

use super::{Job, sessions};
use crate::domain::Error;
use crate::domain::agent::Secret;
use crate::domain::extraction::SchemaDraft;
use crate::domain::id::ProjectId;
use crate::gate::mcp::streamable::Endpoint;
use crate::outbound::address::parse_url;
use crate::outbound::providers::{Projects, variable_name};

/// Many sessions can end at once, and they must not take the sockets that others need.
const GOODBYES_AT_ONCE: usize = 16;

/// `config.toml` explains each.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServerSettings {
    url: String,
    api_key: Option<Secret>,
    headers: BTreeMap<String, Secret>,
    projects: Vec<String>,
}

pub(super) struct Server {
    pub name: String,
    pub endpoint: Endpoint,
    /// For telling it that a session has ended, which no client's request holds a socket for.
    pub goodbyes: Semaphore,
    projects: Projects,
}

pub struct McpServers {
    by_name: BTreeMap<String, Arc<Server>>,
    /// `None` ends the thread. Each job holds a socket, which is what bounds them.
    jobs: mpsc::UnboundedSender<Option<Job>>,
}

impl McpServerSettings {
    /// No error repeats a credential, or the URL, which may hold one.
    fn resolve(&self, name: &str, key_in_variable: Option<String>) -> Result<Server, String> {
        if !SchemaDraft::is_slug(name) {
            return Err("a name may hold only a-z, 0-9, `_` and `-`".into());
        }
        let url = parse_url(&self.url).map_err(|problem| format!("`url` {problem}"))?;
        let keys = [key_in_variable.as_deref(), self.api_key.as_ref().map(|key| &*key.0)];
        let key = keys.into_iter().flatten().find(|key| !key.trim().is_empty());
        let headers = self.headers.iter().map(|(name, value)| (&**name, &*value.0));
        let (endpoint, projects) =
            (Endpoint::new(url, key, headers)?, Projects::parse(&self.projects)?);
        Ok(Server {
            name: name.into(),
            endpoint,
            goodbyes: Semaphore::new(GOODBYES_AT_ONCE),
            projects,
        })
    }
}

impl McpServers {
    /// `variable` looks up the environment, which beats the settings.
    pub fn start(
        settings: &BTreeMap<String, McpServerSettings>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Arc<Self>, String> {
        let server = |(name, settings): (&String, &McpServerSettings)| {
            let key = variable(&variable_name(&format!("mcp_{name}"), "API_KEY"));
            let server = settings.resolve(name, key);
            let server = server.map_err(|problem| format!("MCP server `{name}`: {problem}"))?;
            Ok((name.clone(), Arc::new(server)))
        };
        let by_name: BTreeMap<_, _> = settings.iter().map(server).collect::<Result<_, String>>()?;
        let (jobs, received) = mpsc::unbounded_channel();
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            thread::Builder::new().name("mcp".into()).spawn(move || {
                tokio::task::LocalSet::new().block_on(&runtime, sessions::serve(received));
            })
        };
        if !by_name.is_empty() {
            start().map_err(|error| format!("cannot start a thread for MCP: {error}"))?;
        }
        Ok(Arc::new(Self { by_name, jobs }))
    }

    /// Ends every session and records its calls. Runs live on the HTTP workers, so this must
    /// resolve before those stop.
    pub(in crate::http) async fn shut_down(&self) {
        let _ = self.jobs.send(None); // It fails if there is no thread.
        self.jobs.closed().await;
    }

    pub(super) fn open_to(&self, project: ProjectId, name: &str) -> Result<Arc<Server>, Error> {
        let server = self.by_name.get(name).ok_or_else(|| Error::not_found("MCP server", name))?;
        server.projects.admit(project, "MCP server", "mcp_servers", name)?;
        Ok(server.clone())
    }

    /// After a shutdown the job is dropped, which its handler sees.
    pub(super) fn submit(&self, job: Job) {
        let _ = self.jobs.send(Some(job));
    }
}
