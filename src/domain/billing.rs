//! What a step says of its cost, and working out what it leaves out.

use serde::{Deserialize, Serialize};

use super::id::ReservationId;
use super::json::Json;
use super::money::Money;
use super::output_limits::OutputLimits;
use super::prices::Pricer;
use super::spending::Account;
use super::step::{Report, StepKind};
use super::usage::{Bill, Service, Usage};

/// What a step says of its cost besides the bare amounts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Billing {
    pub model: Option<String>,
    /// As the provider gave it.
    pub usage: Option<Json>,
    /// The hold that the step settles.
    pub reservation: Option<ReservationId>,
    /// Whether the report's `tokens` are known.
    pub counted: bool,
    /// Whether its `cost` is. If not, that is for the parts that have a price.
    pub priced: bool,
    /// A name, or the API's base URL.
    #[serde(default)]
    pub provider: Option<String>,
    #[serde(default)]
    pub service_tier: Option<String>,
    /// Uses of the provider's own tools that the usage does not count.
    #[serde(default)]
    pub provider_tools: Vec<(String, u64)>,
    /// The call was cut, and its usage is worked out from its text.
    #[serde(default)]
    pub estimated: bool,
    /// What ancestors and shared budgets are charged besides, until the step is priced.
    #[serde(default)]
    pub provisional: Money,
    /// The shared budgets that an unpriced step was entered in.
    #[serde(default)]
    pub accounts: Vec<Account>,
}

impl Report {
    /// Whether `price` has anything to work out.
    pub fn needs_pricing(&self) -> bool {
        self.is_unpriced() || self.is_unmeasured()
    }

    /// Whether it used a model at a cost that no one knows.
    pub fn is_unpriced(&self) -> bool {
        self.billing.as_ref().is_some_and(|own| {
            !own.priced
                && (own.model.is_some() || own.usage.is_some() || !own.provider_tools.is_empty())
        })
    }

    /// Whether it used tokens that no one could count.
    pub fn is_unmeasured(&self) -> bool {
        let has_used = |own: &Billing| own.usage.is_some() || self.is_unpriced();
        self.billing.as_ref().is_some_and(|own| !own.counted && has_used(own))
    }

    pub fn usage(&self) -> Option<&Json> {
        self.billing.as_ref()?.usage.as_ref()
    }

    /// The JSON that says what it used. An execution's step has that in its result.
    pub fn metered_json(&self) -> Option<&Json> {
        if self.kind == StepKind::Outcome { self.output.as_ref() } else { self.usage() }
    }

    pub fn provisional(&self) -> Money {
        self.billing.as_ref().map(|own| own.provisional).unwrap_or_default()
    }

    /// Works out whichever amounts the client left out. Gives its usage, if that is known in full.
    pub fn price(&mut self, pricer: &Pricer) -> Option<Usage> {
        let bill = self.bill()?;
        // An execution's result may hold any number that its model wrote.
        let unread = if self.kind == StepKind::Outcome { 0 } else { bill.unread };
        let has_usage = self.metered_json().is_some();
        let (billing, usage) = (self.billing.as_mut()?, bill.usage());
        billing.estimated |= bill.is_estimated;
        if !billing.counted {
            (self.tokens, billing.counted) =
                (usage.total().saturating_add(unread), !bill.is_partial);
        }
        if !billing.priced {
            let (model, provider) = (billing.model.as_deref(), billing.provider.as_deref());
            let charge = pricer.charge(&bill, model, provider);
            (self.cost, billing.priced) = (charge.cost, charge.unpriced.is_none());
            billing.provisional = charge.unpriced.unwrap_or_default();
            // Tokens that only the step states could all be output.
            let mut unexplained = self.tokens.saturating_sub(usage.total());
            // A usage that cannot be read is presumed to hide at least the model's longest answer.
            if !billing.counted && has_usage {
                let longest = OutputLimits::of(model.unwrap_or_default()).longest;
                unexplained = unexplained.max(longest.saturating_sub(usage.output));
            }
            if !billing.priced && unexplained > 0 {
                let tier = billing.service_tier.as_deref();
                let tariff = pricer.tariff(model.unwrap_or_default(), provider, tier);
                billing.provisional = billing.provisional.plus(tariff.worst_case(0, unexplained));
            }
        }
        (!bill.is_partial).then_some(usage)
    }

    pub fn measured_usage(&self) -> Option<Usage> {
        self.bill().map(|bill| bill.usage())
    }

    fn bill(&self) -> Option<Bill> {
        let billing = self.billing.as_ref()?;
        let mut bill = match self.metered_json() {
            Some(result) if self.kind == StepKind::Outcome => Bill::of_llm_result(result),
            Some(usage) => Bill::of_json(usage.borrowed()),
            None => Bill { is_partial: true, ..Bill::default() },
        };
        // A call that failed or was cut may have used nothing at all.
        let is_cut = self.error.is_some() || (billing.estimated && billing.usage.is_some());
        bill.is_partial |= !bill.is_counted() && !is_cut;
        // A hold had room for output, so it is not given back on a count of the input alone.
        let is_embedding = billing.model.as_ref().is_some_and(|model| model.contains("embed"));
        bill.is_partial |= bill.lacks_output
            && billing.reservation.is_some()
            && !billing.priced
            && !is_cut
            && !is_embedding;
        if bill.service.tier.is_none() {
            bill.service.tier = billing.service_tier.as_deref().and_then(Service::name);
        }
        billing.provider_tools.iter().for_each(|(tool, uses)| bill.note_tool(tool, *uses));
        Some(bill)
    }
}
