//! What a person looking over a project needs besides its runs: totals and names.

use std::collections::HashMap;

use crate::domain::access::{May, Oversee};
use crate::domain::approval::ApprovalStatus;
use crate::domain::id::{ApprovalId, KeyId};
use crate::domain::time::Timestamp;
use crate::engine::admission::Lane;
use crate::engine::{Engine, Result};
use crate::store::{ActivityRow, Grain};

impl Engine {
    /// The rows that begin at `since` or later, oldest first.
    pub async fn activity(
        &self,
        caller: May<Oversee>,
        grain: Grain,
        since: Timestamp,
    ) -> Result<Vec<ActivityRow>> {
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| view.activity(caller.project, grain, since)).await
    }

    pub async fn approval_statuses(
        &self,
        caller: May<Oversee>,
        ids: Vec<ApprovalId>,
    ) -> Result<HashMap<ApprovalId, ApprovalStatus>> {
        if ids.is_empty() {
            return Ok(HashMap::new());
        }
        let _ticket = self.admit(Lane::Read).await?;
        self.query(move |view| {
            let mut statuses = HashMap::new();
            for id in ids {
                let own = view.approval(id)?.filter(|found| found.project == caller.project);
                statuses.extend(own.map(|approval| (id, approval.status())));
            }
            Ok(statuses)
        })
        .await
    }

    /// Revoked keys too, since history names them.
    pub async fn key_names(
        &self,
        caller: May<Oversee>,
        ids: Vec<KeyId>,
    ) -> Result<HashMap<KeyId, String>> {
        let ticket = self.admit(Lane::Read).await?;
        let names = self.ask_project(caller.project, ticket, async move |actor, _| {
            let wanted = actor.keys.iter().filter(|key| ids.contains(&key.id));
            Ok(wanted.map(|key| (key.id, key.name.clone())).collect())
        });
        names.await
    }
}
