//! Pricing a run's unpriced steps, a page of its trace at a time.

use std::sync::Arc;

use super::RunActor;
use crate::domain::id::RunId;
use crate::domain::prices::Prices;
use crate::domain::run::Priceable;
use crate::engine::{Engine, Result};

impl Engine {
    /// The steps that can be priced now in the stored page from `from` on, and the index after that
    /// page. `None` past the end of the trace.
    pub(in crate::engine) async fn priceable_steps(
        &self,
        run: RunId,
        from: u64,
        prices: Arc<Prices>,
    ) -> Result<Option<(Vec<Priceable>, u64)>> {
        let page = self.read(move |view| view.steps(run, from)).await?;
        self.compute(move || {
            let steps = (from..).zip(&page);
            let found = steps.filter_map(|(at, step)| Priceable::of(at, step, &prices.at(step.at)));
            (!page.is_empty()).then(|| (found.collect(), from + page.len() as u64))
        })
        .await
    }
}

impl RunActor {
    /// Gives how many steps it priced. The fold changes them where they are stored, so the run waits
    /// for it: before, so that no step is priced twice, and after, so that no reader sees the old.
    pub(in crate::engine) async fn reprice(
        &mut self,
        engine: &Engine,
        from: u64,
        is_first: bool,
    ) -> Result<u64> {
        self.forget_steps(engine).await?;
        let (id, prices) = (self.live.run.id, engine.prices_of(self.live.run.project).await?);
        let found = engine.priceable_steps(id, from, prices).await?;
        let Some((steps, _)) = found.filter(|(steps, _)| !steps.is_empty()) else { return Ok(0) };
        let recount = match is_first && self.live.run.waits_for_prices() {
            true => Some(self.count_unpriced(engine).await?),
            false => None,
        };
        self.act(engine, |run, context| Ok(run.reprice(&steps, recount, context)))?;
        for id in self.live.holds_left_by(&steps) {
            self.act(engine, |run, _| Ok(run.release(id).unwrap_or_default()))?;
        }
        self.forget_steps(engine).await?;
        Ok(steps.len() as u64)
    }

    /// The steps in its stored trace that lack a price or a count.
    async fn count_unpriced(&mut self, engine: &Engine) -> Result<u64> {
        let (id, mut from, mut count) = (self.live.run.id, 0, 0);
        loop {
            let page = engine.read(move |view| view.steps(id, from)).await?;
            if page.is_empty() {
                return Ok(count);
            }
            count += page.iter().filter(|step| step.report.needs_pricing()).count() as u64;
            from += page.len() as u64;
        }
    }
}
