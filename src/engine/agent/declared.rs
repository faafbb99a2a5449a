//! What the gateway compiles for an agent: its lists, and the schemas that requests declare.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{AgentHandle, Published};
use crate::domain::conversation::GatewayLists;
use crate::domain::guard::{SuppliedSchemas, ToolSchema};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::engine::{Engine, Result};

const MOST_KEPT: usize = 1024;

/// Each holds one tool's schema, and is known by its name and its text.
#[derive(Default)]
pub(super) struct DeclaredSchemas(Mutex<HashMap<Fingerprint, Arc<SuppliedSchemas>>>);

impl DeclaredSchemas {
    pub fn forget(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }
}

impl AgentHandle {
    pub async fn declared_schema(
        &self,
        engine: &Engine,
        tool: ToolSchema,
    ) -> Result<Arc<SuppliedSchemas>> {
        let key = fingerprint(&[tool.name.as_bytes(), tool.schema.text().as_bytes()]);
        if let Some(known) = self.declared.0.lock().get(&key) {
            return Ok(known.clone());
        }
        let (project, tools) = (self.published().config.agent.project, [tool]);
        let compiling = engine.compile(project, move || SuppliedSchemas::compile(&tools));
        let compiled = Arc::new(Box::pin(compiling).await?);
        let mut kept = self.declared.0.lock();
        if kept.len() >= MOST_KEPT {
            engine.discard(std::mem::take(&mut *kept));
        }
        kept.insert(key, compiled.clone());
        Ok(compiled)
    }
}

impl Published {
    pub async fn gateway_lists(&self, engine: &Engine) -> Result<&GatewayLists> {
        if let Some(lists) = self.gateway_lists.get() {
            return Ok(lists);
        }
        let agent = &self.config.agent;
        let settings = agent.settings.gateway.clone();
        let compiling = engine.compile(agent.project, move || GatewayLists::compile(&settings));
        let lists = Box::pin(compiling).await?;
        Ok(self.gateway_lists.get_or_init(|| lists))
    }
}
