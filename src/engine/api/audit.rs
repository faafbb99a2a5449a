//! Reading the audit log, and adding to it from a run.

use crate::domain::access::{Administer, May};
use crate::domain::audit::{Act, AuditEntry};
use crate::engine::limits::admission::Lane;
use crate::engine::run::RunActor;
use crate::engine::{AuditFilter, Engine, Listing, Result, Window};
use crate::store::View;

impl Engine {
    /// Newest first.
    pub async fn audit_log(
        &self,
        caller: May<Administer>,
        filter: AuditFilter,
        window: Window,
    ) -> Result<Listing<AuditEntry>> {
        let _ticket = self.admit(Lane::Read).await?;
        let choose = move |view: &View| view.audit_ordinals(caller.project, &filter, window);
        self.list(choose, View::audit_entry_at).await
    }

    /// All that match, oldest first.
    pub async fn export_audit_log(
        &self,
        caller: May<Administer>,
        filter: AuditFilter,
    ) -> Result<Listing<AuditEntry>> {
        let _ticket = self.admit(Lane::Read).await?;
        let choose = move |view: &View| {
            Ok(view.audit_ordinals(caller.project, &filter, Window::ALL)?.reversed())
        };
        self.list(choose, View::audit_entry_at).await
    }
}

impl RunActor {
    /// Does a command that commits at most once. If it does, `act` is in the same record.
    pub(super) async fn audited<T>(
        &mut self,
        act: impl Into<Option<Act>>,
        command: impl AsyncFnOnce(&mut Self) -> T,
    ) -> T {
        let (agent, run) = (Some(self.live.run.agent), Some(self.live.run.id));
        self.journal.act = act.into().map(|act| Box::new(Act { agent, run, ..act }));
        let done = command(self).await;
        self.journal.act = None;
        done
    }
}
