//! Pricing calls without ever making a request's thread load or search the price data.

use std::sync::Arc;

use super::panics::deciding;
use super::{Engine, Result};
use crate::domain::id::ProjectId;
use crate::domain::json::QUICK_BYTES;
use crate::domain::prices::{Pricer, Tariff};
use crate::domain::step::Report;

impl Engine {
    /// The rates of a call that has yet to be made.
    pub async fn tariff(
        &self,
        project: ProjectId,
        model: &str,
        provider: Option<&str>,
        service_tier: Option<&str>,
    ) -> Result<Arc<Tariff>> {
        let names = [Some(model), provider, service_tier].map(|name| name.map(String::from));
        self.with_prices(project, 0, move |pricer| {
            let [model, provider, tier] = names.each_ref().map(Option::as_deref);
            pricer.tariff(model.unwrap_or_default(), provider, tier)
        })
        .await
    }

    /// Does `work`, which reads `bytes` of JSON, here if it is quick, and otherwise in the pool.
    pub async fn with_prices<T: Send + 'static>(
        &self,
        project: ProjectId,
        bytes: usize,
        work: impl Fn(&Pricer) -> T + Send + 'static,
    ) -> Result<T> {
        let (prices, now) = (self.prices_of(project), self.now());
        if bytes <= QUICK_BYTES
            && let Some(done) = deciding(|| prices.quickly(now, &work))?
        {
            return Ok(done);
        }
        Box::pin(self.compute(move || work(&prices.at(now)))).await
    }

    /// Works out whichever amounts a step leaves out.
    pub async fn priced(&self, project: ProjectId, report: Report) -> Result<Report> {
        if !report.needs_pricing() {
            return Ok(report);
        }
        let bytes = report.metered_json().map_or(0, |json| json.text().len());
        self.with_prices(project, bytes, move |pricer| {
            let mut report = report.clone();
            report.price(pricer);
            report
        })
        .await
    }

    fn prices_of(&self, _project: ProjectId) -> Arc<crate::domain::prices::Prices> {
        self.core.options.prices.clone()
    }
}
