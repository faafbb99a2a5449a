//! Pricing calls without ever making a request's thread load or search the price data.

use std::sync::Arc;

use crate::domain::id::ProjectId;
use crate::domain::json::QUICK_BYTES;
use crate::domain::prices::{DataFile, PriceData, PriceList, Pricer, Prices, Tariff};
use crate::domain::step::Report;
use crate::engine::lifecycle::panics::deciding;
use crate::engine::{Engine, Result};

pub(in crate::engine) type LoadedData = (DataFile, Arc<PriceData>);

/// What a project's admins have set, and the prices that come of it.
pub struct ProjectPrices {
    pub list: PriceList,
    pub data: Option<LoadedData>,
    prices: Arc<Prices>,
}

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
        let (prices, now) = (self.prices_of(project).await?, self.now());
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

    pub(in crate::engine) async fn prices_of(&self, project: ProjectId) -> Result<Arc<Prices>> {
        Ok(self.project_prices(project).await?.prices.clone())
    }

    /// They stay in memory once read or changed, so the store needs no catching up.
    pub(in crate::engine) async fn project_prices(
        &self,
        project: ProjectId,
    ) -> Result<Arc<ProjectPrices>> {
        let all = &self.core.directory.prices;
        if let Some(own) = all.read().get(&project) {
            return Ok(own.clone());
        }
        let engine = self.clone();
        let stored = Box::pin(self.read(move |view| {
            let file = view.price_data(project)?;
            let data = file.map(|file| (file.clone(), PriceData::stored(file.text).into()));
            Ok(engine.make_prices(view.price_list(project)?.unwrap_or_default(), data))
        }));
        let stored = stored.await?;
        Ok(all.write().entry(project).or_insert(stored.into()).clone())
    }

    pub(in crate::engine) fn make_prices(
        &self,
        list: PriceList,
        data: Option<LoadedData>,
    ) -> ProjectPrices {
        let decoded = data.as_ref().map(|(_, decoded)| decoded.clone());
        let prices = self.core.options.prices.with(list.prices()).with_data(decoded).into();
        ProjectPrices { list, data, prices }
    }

    pub(in crate::engine) fn publish_prices(&self, project: ProjectId, prices: ProjectPrices) {
        let before = self.core.directory.prices.write().insert(project, prices.into());
        self.discard(before);
    }
}
