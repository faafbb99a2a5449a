//! What LLM calls cost. No price is guessed, and a part that has none is never taken as free.

mod data;
mod list;
mod loaded;
mod names;
mod price;
mod resolve;
mod tariff;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;

pub use self::list::{DataFile, PriceList};
pub use self::loaded::PriceData;
pub(super) use self::names::unversioned;
pub use self::price::Price;
use self::tariff::Dearest;
pub use self::tariff::{Charge, Tariff};
use super::money::Money;
use super::time::Timestamp;
use super::usage::{Bill, Pass, PerPart, Service};

/// A longer name is no model's or provider's.
pub const MAX_NAME_BYTES: usize = 256;
const MAX_TARIFFS_KEPT: usize = 512;
/// Rates in the data change on dates, and at times of day that are on the hour or the half hour.
const TARIFF_LIFE_MILLIS: u64 = 30 * 60_000;

/// The built-in prices, and what a user has put before them.
#[derive(Debug, Default)]
pub struct Prices {
    /// By model in lower case, with or without `provider/` before it.
    own: BTreeMap<String, Price>,
    data: Option<Arc<PriceData>>,
    kept: RwLock<HashMap<Vec<u8>, Arc<Tariff>>>,
}

/// What a tariff is for.
#[derive(Clone, Copy)]
struct Query<'a> {
    model: &'a str,
    /// Empty if the call does not say.
    provider: &'a str,
    service: &'a Service,
    has_tools: bool,
}

impl Prices {
    /// The same with more prices, which beat these.
    pub fn with(&self, models: impl IntoIterator<Item = (String, Price)>) -> Self {
        let mut own = self.own.clone();
        own.extend(models.into_iter().map(|(model, price)| (model.trim().to_lowercase(), price)));
        Self { own, data: self.data.clone(), kept: RwLock::default() }
    }

    /// The same with newer data, which beats what is built in.
    pub fn with_data(self, data: Option<Arc<PriceData>>) -> Self {
        Self { data, kept: RwLock::default(), ..self }
    }

    /// Takes tens of milliseconds if it has to load data, and about one for a name that is new.
    pub fn at(&self, at: Timestamp) -> Pricer<'_> {
        Pricer { prices: self, at, gave_up: None }
    }

    /// Does `work` only with tariffs that are at hand. `None` if it needed another.
    pub fn quickly<T>(&self, at: Timestamp, work: impl FnOnce(&Pricer) -> T) -> Option<T> {
        let pricer = Pricer { prices: self, at, gave_up: Some(Cell::new(false)) };
        let done = work(&pricer);
        pricer.gave_up.is_some_and(|gave_up| !gave_up.get()).then_some(done)
    }
}

/// Prices as they are at one time.
pub struct Pricer<'a> {
    prices: &'a Prices,
    at: Timestamp,
    /// `None` if it may take its time.
    gave_up: Option<Cell<bool>>,
}

impl Pricer<'_> {
    /// For a call that has yet to be made.
    pub fn tariff(&self, model: &str, provider: Option<&str>, tier: Option<&str>) -> Arc<Tariff> {
        let service = Service { tier: tier.and_then(Service::name), ..Service::default() };
        self.tariff_of(model, provider.unwrap_or_default(), &service)
    }

    /// The same, with its speed and region too.
    pub fn tariff_of(&self, model: &str, provider: &str, service: &Service) -> Arc<Tariff> {
        self.find(Query { model, provider, service, has_tools: false })
    }

    /// `model` is the one that was asked for.
    pub fn charge(&self, bill: &Bill, model: Option<&str>, provider: Option<&str>) -> Charge {
        let is_routed = || provider.or(model).is_some_and(|name| name.contains("openrouter"));
        if let Some(cost) = bill.reported_cost.or(bill.framework_cost.filter(|_| is_routed())) {
            return Charge { cost, unpriced: None };
        }
        let (model, provider) = (model.unwrap_or_default(), provider.unwrap_or_default());
        let query =
            Query { model, provider, service: &bill.service, has_tools: !bill.tools.is_empty() };
        let tariff = self.of_model_that_answered(query, bill.model.as_deref());
        if let (None, Some(cost)) = (&tariff.card, bill.framework_cost) {
            return Charge { cost, unpriced: None };
        }
        let charge_pass = |pass: &Pass| {
            let Some(other) = pass.model.as_deref().filter(|other| *other != model) else {
                return tariff.charge(pass);
            };
            let speed = bill.service.speed.clone().filter(|_| !pass.is_advisor);
            let service = &Service { speed, ..bill.service.clone() };
            self.find(Query { model: other, service, has_tools: false, provider }).charge(pass)
        };
        let unread = Charge { unpriced: bill.is_partial.then(Money::default), ..Charge::default() };
        // A request that was refused has no passes, and no fee.
        let fees = if bill.passes.is_empty() {
            Charge::default()
        } else {
            tariff.charge_fees(&bill.tools)
        };
        let passes = bill.passes.iter().filter(|pass| pass.counts != PerPart::default());
        passes.map(charge_pass).fold(fees.plus(unread), Charge::plus)
    }

    /// A deployment, an alias or a fallback may answer with another model than was asked for.
    fn of_model_that_answered(&self, query: Query, answered: Option<&str>) -> Arc<Tariff> {
        let asked = self.find(query);
        // OpenRouter's `:online` adds a fee of unknown size, and its response leaves that out.
        let differs = |name: &&str| *name != query.model && !query.model.ends_with(":online");
        let answered = answered.filter(|name| name.len() <= MAX_NAME_BYTES);
        let Some(answered) = answered.filter(differs) else { return asked };
        let model = match asked.card.as_ref().and_then(|_| names::same_model(query.model, answered))
        {
            Some("") => return asked,
            Some(date) => &format!("{}{date}", query.model),
            None => answered,
        };
        // Only a tariff for tools is sure to have been looked for in the public lists.
        if asked.is_private && self.find(Query { has_tools: true, ..query }).is_private {
            return asked;
        }
        Some(self.find(Query { model, ..query })).filter(|own| own.card.is_some()).unwrap_or(asked)
    }

    fn find(&self, mut query: Query) -> Arc<Tariff> {
        for name in [&mut query.model, &mut query.provider] {
            *name = if name.len() > MAX_NAME_BYTES { "" } else { name };
        }
        let mut key = Vec::with_capacity(32 + query.model.len() + query.provider.len());
        key.extend((self.at.millis() / TARIFF_LIFE_MILLIS).to_le_bytes());
        key.push(query.has_tools.into());
        let Service { tier, speed, region } = query.service;
        let service = [tier, speed, region].map(|name| name.as_deref().unwrap_or_default());
        for name in [query.model, query.provider].into_iter().chain(service) {
            // No text has this byte.
            key.extend(name.bytes().chain([0xFF]));
        }
        if let Some(tariff) = self.prices.kept.read().get(&key) {
            return tariff.clone();
        }
        if let Some(gave_up) = &self.gave_up {
            gave_up.set(true);
            return Arc::new(Tariff::unknown(Dearest::default()));
        }
        let tariff = Arc::new(self.prices.resolve(query, self.at));
        let mut kept = self.prices.kept.write();
        if kept.len() >= MAX_TARIFFS_KEPT {
            kept.clear();
        }
        kept.insert(key, tariff.clone());
        tariff
    }
}
