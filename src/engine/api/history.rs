//! Reading runs: one, a list, the export and the backup.

use std::io::Write;

use super::trace::Parts;
use crate::domain::access::{May, Operate, Read};
use crate::domain::id::RunId;
use crate::domain::run::LabelledRun;
use crate::engine::limits::admission::Lane;
use crate::engine::{Engine, Listing, Result, RunFilter, Trace, TracePart, Window};
use crate::store::{self, View};

impl Engine {
    pub async fn run(&self, caller: May<Read>, run: RunId) -> Result<LabelledRun> {
        self.on_run(*caller, run, Lane::Read, async |run, engine| {
            run.lapse_due(engine).map(|_| run.labelled())
        })
        .await
    }

    /// Newest first.
    pub async fn runs(
        &self,
        caller: May<Read>,
        filter: RunFilter,
        window: Window,
    ) -> Result<Listing<LabelledRun>> {
        let _ticket = self.admit(Lane::Read).await?;
        let (owner, only) = caller.list_limits();
        let filter = RunFilter { owner, only, ..filter };
        self.list(move |view| view.run_ordinals(caller.project, &filter, window), View::run_at)
            .await
    }

    /// The traces of the runs that match, oldest first. It loads no actors, so it suits any number
    /// of them. A run that is erased meanwhile is given whole or not at all.
    pub async fn export(&self, caller: May<Read>, filter: RunFilter) -> Result<Listing<TracePart>> {
        let _ticket = self.admit(Lane::Read).await?;
        let (owner, only) = caller.list_limits();
        let filter = RunFilter { owner, only, ..filter };
        let choose = move |view: &View| {
            Ok(view.run_ordinals(caller.project, &filter, Window::ALL)?.reversed())
        };
        Ok(self.list(choose, View::run_at).await?.in_parts(|run| {
            let every_step = 0..run.run.trace_length;
            Parts::new(Trace::stored(run), every_step)
        }))
    }

    /// Writes every project's data as it stood at one instant, with all that is acknowledged.
    pub async fn back_up(
        &self,
        _caller: May<Operate>,
        out: impl Write + Send + 'static,
    ) -> Result<()> {
        self.catch_up().await?;
        let store = self.core.store.clone();
        self.background_job(move || Ok(store::backup::write(&store.view()?, out)?)).await
    }
}
