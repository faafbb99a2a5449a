//! Reading projects' prices, and finding the runs that wait for one.

use super::Error;
use super::index::{Tag, Window, select};
use super::tables::{Key, PRICE_DATA, PRICE_LISTS, RUNS, Rows, View};
use crate::domain::id::{Id, ProjectId, RunId};
use crate::domain::prices::{DataFile, PriceList};
use crate::domain::run::Phase;

impl View {
    pub fn price_list(&self, project: ProjectId) -> Result<Option<PriceList>, Error> {
        self.get(PRICE_LISTS, &Key::of(project))
    }

    pub fn price_data(&self, project: ProjectId) -> Result<Option<DataFile>, Error> {
        self.get(PRICE_DATA, &Key::of(project))
    }

    /// Executions too.
    pub fn runs_with_unpriced_steps(&self, project: ProjectId) -> Result<Vec<RunId>, Error> {
        let found = select(self, &[Tag::UnpricedInProject(project.ordinal())], Window::ALL)?;
        let mut runs = found.load(|key| Ok(self.require(RUNS, &key)?.run.id))?.items;
        // Format 1 had no such tag, but a run that it halted for want of a price says so.
        let halted = [Tag::RunIn(Phase::Halted), Tag::RunOfProject(project.ordinal())];
        for ordinal in select(self, &halted, Window::ALL)?.items {
            let run = self.require(RUNS, &Key::number(ordinal))?.run;
            runs.extend((run.waits_for_prices() && !run.has_unpriced_steps()).then_some(run.id));
        }
        Ok(runs)
    }
}
