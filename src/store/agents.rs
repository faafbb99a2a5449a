//! Reading projects, keys and agents.

use std::sync::Arc;

use super::Error;
use super::index::{Page, Window};
use super::tables::{AGENT_VERSIONS, AGENTS, KEYS, Key, POSITION, PROJECTS, Rows, TOOLS, View};
use crate::domain::access::{Key as ApiKey, Project};
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::id::{AgentId, Ordinals};

impl View {
    pub fn ordinals(&self) -> Result<Ordinals, Error> {
        Ok(self.require(POSITION, &Key::EMPTY)?.ordinals)
    }

    /// The last record that it holds.
    pub fn folded(&self) -> Result<wal::Seq, Error> {
        Ok(self.require(POSITION, &Key::EMPTY)?.folded)
    }

    pub fn projects(&self) -> Result<Vec<Project>, Error> {
        self.all(PROJECTS, Key::EMPTY)
    }

    pub fn keys(&self) -> Result<Vec<ApiKey>, Error> {
        self.all(KEYS, Key::EMPTY)
    }

    pub fn agents(&self) -> Result<Vec<AgentConfig>, Error> {
        self.all(AGENTS, Key::EMPTY)?.into_iter().map(|agent| self.with_tools(agent)).collect()
    }

    pub fn agent_versions(&self, id: AgentId, window: Window) -> Result<Page<u64>, Error> {
        let latest = self.require(AGENTS, &Key::of(id))?.version;
        let versions = (1..=latest.saturating_sub(window.skip)).rev().take(window.take as usize);
        Ok(Page { items: versions.collect(), total: latest })
    }

    pub fn agent_version(&self, id: AgentId, version: u64) -> Result<AgentConfig, Error> {
        self.with_tools(self.require(AGENT_VERSIONS, &Key::of(id).and(version))?)
    }

    fn with_tools(&self, agent: Agent) -> Result<AgentConfig, Error> {
        let tools = match agent.tools_version {
            0 => Arc::default(),
            version => self.require(TOOLS, &Key::of(agent.id).and(version))?.into(),
        };
        Ok(AgentConfig { agent, tools })
    }
}
