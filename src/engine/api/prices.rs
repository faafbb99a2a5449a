//! A project's own prices, and pricing the steps that had none.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use crate::domain::Error;
use crate::domain::access::{Administer, May, Read};
use crate::domain::audit::{Act, Action};
use crate::domain::id::{ProjectId, RunId};
use crate::domain::json::Json;
use crate::domain::prices::{DataFile, PriceData};
use crate::domain::record::Change;
use crate::engine::limits::admission::{Lane, Ticket};
use crate::engine::lookup::pricing::ProjectPrices;
use crate::engine::{self, Engine, Result};

/// Runs that are priced together share their waits for the fold.
const RUNS_AT_ONCE: usize = 16;

impl Engine {
    pub async fn prices(&self, caller: May<Read>) -> Result<Arc<ProjectPrices>> {
        let (ticket, project) = (self.admit(Lane::Read).await?, caller.project);
        self.ask_project(project, ticket, async move |_, engine| {
            engine.project_prices(project).await
        })
        .await
    }

    /// Sets each model's price, or with `None` removes it. Gives how many steps that priced.
    pub async fn set_prices(
        &self,
        caller: May<Administer>,
        edits: Vec<(String, Option<Json>)>,
    ) -> Result<u64> {
        let (ticket, project) = (self.admit(Lane::Write).await?, caller.project);
        let set = self.ask_project(project, ticket, async move |actor, engine| {
            let (before, maker) = (engine.project_prices(project).await?, engine.clone());
            let models = Vec::from_iter(edits.iter().map(|(model, _)| model.as_str())).join(", ");
            let editing = engine.compute(move || {
                let list = before.list.edited(edits)?;
                Ok::<_, Error>(
                    (list != before.list).then(|| maker.make_prices(list, before.data.clone())),
                )
            });
            if let Some(after) = editing.await?? {
                let change = Change::PricesSet { project, list: after.list.clone() };
                actor
                    .journal
                    .audit(Act::new(&caller, Action::PricesEdited, project).detail(models));
                actor.journal.commit(engine, project, engine.now(), change, None, &());
                engine.publish_prices(project, after);
            }
            Ok(())
        });
        self.then_reprice(project, set.await).await
    }

    /// Puts `genai-prices` data before what is built in, or with `None` goes back to that.
    pub async fn load_price_data(
        &self,
        caller: May<Administer>,
        text: Option<Arc<str>>,
    ) -> Result<u64> {
        let (ticket, project, loaded_at) =
            (self.admit(Lane::Write).await?, caller.project, self.now());
        let check = move |text: Arc<str>| {
            let (data, models) = PriceData::check(text.clone()).map_err(Error::Invalid)?;
            Ok((DataFile { text, models: models as u64, loaded_at }, Arc::new(data)))
        };
        let data = self.long_job(move || text.map(check).transpose()).await?;
        let load = self.ask_project(project, ticket, async move |actor, engine| {
            let list = engine.project_prices(project).await?.list.clone();
            let file = data.as_ref().map(|(file, _)| file.clone());
            let detail = file.as_ref().map_or("price data removed".into(), |file| {
                format!("price data for {} models", file.models)
            });
            actor.journal.audit(Act::new(&caller, Action::PricesEdited, project).detail(detail));
            let change = Change::PriceDataLoaded { project, file };
            actor.journal.commit(engine, project, engine.now(), change, None, &());
            engine.publish_prices(project, engine.make_prices(list, data));
            Ok(())
        });
        self.then_reprice(project, load.await).await
    }

    /// Once begun it goes on, even if the caller leaves.
    async fn then_reprice(&self, project: ProjectId, changed: Result<()>) -> Result<u64> {
        let engine = changed.map(|()| self.clone())?;
        let pricing = async move {
            let runs = engine.query(move |view| view.runs_with_unpriced_steps(project)).await?;
            let each = stream::iter(runs).map(|run| engine.reprice(project, run));
            each.buffer_unordered(RUNS_AT_ONCE).try_fold(0, async |sum, more| Ok(sum + more)).await
        };
        // An engine with no threads of its own can reach its runs only from its arbiter.
        let (done, priced) = oneshot::channel();
        self.core.arbiter.spawn(async move { drop(done.send(pricing.await)) });
        priced.await.map_err(|_| engine::Error::OutcomeUnknown)?
    }

    /// The run is only held up for the pages that have something to price.
    async fn reprice(&self, project: ProjectId, run: RunId) -> Result<u64> {
        let (mut from, mut priced) = (0, 0);
        while let Some((steps, next)) =
            self.priceable_steps(run, from, self.prices_of(project).await?).await?
        {
            if !steps.is_empty() {
                let page = self.ask_run(None, run, Ticket::EXEMPT, async move |run, engine| {
                    Box::pin(run.reprice(engine, from, priced == 0)).await
                });
                priced += match page.durable(self).await {
                    Err(engine::Error::Refused(Error::NotFound { .. })) => break,
                    other => other?,
                };
            }
            from = next;
        }
        Ok(priced)
    }
}
