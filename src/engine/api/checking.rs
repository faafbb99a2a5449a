//! Checking a change to an agent without making it.

use crate::domain::access::{Administer, May};
use crate::domain::agent::Edit;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Result};

impl Engine {
    /// Compiles an edit as saving it would, and gives its warnings.
    pub async fn check_agent(
        &self,
        caller: May<Administer>,
        agent: &str,
        edit: Edit,
    ) -> Result<Vec<String>> {
        let _ticket = self.admit(Lane::Read).await?;
        let current = self.core.directory.find_agent(&caller, agent)?.published().config.clone();
        let check = move || edit.check(&current).map(|(_, warnings)| warnings);
        Ok(self.compile(caller.project, check).await??)
    }
}
