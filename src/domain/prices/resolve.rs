//! Working out a model's tariff from all the places that prices come from. It may take a while.

use std::collections::HashMap;
use std::sync::LazyLock;

use genai_prices::Calculator;
use serde::Deserialize;

use super::data::Listing;
use super::names::{Candidate, candidates, is_govcloud, provider_id, undated};
use super::price::{Amount, Price};
use super::tariff::{Card, Dearest, Fees, Tariff};
use super::{Prices, Query};
use crate::domain::money::Money;
use crate::domain::time::Timestamp;

pub(super) static SHIPPED: LazyLock<Shipped> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../prices.toml")).expect("prices.toml is tested")
});

/// `prices.toml`, which explains each part.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Shipped {
    pub dearest: Price,
    models: HashMap<String, HashMap<String, Price>>,
    search_models: HashMap<String, Amount>,
    extras: Vec<Extra>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Extra {
    models: Vec<String>,
    providers: Vec<String>,
    tiers: HashMap<String, Amount>,
    fees: HashMap<String, Amount>,
    fees_once: bool,
}

/// A model's public price.
#[derive(Default)]
struct Listed {
    provider: String,
    id: String,
    price: Price,
    /// For the tier that was asked for, if that has rates of its own.
    tier_card: Option<Card>,
    per_request: Money,
    is_regional: bool,
}

impl Prices {
    pub(super) fn dearest(&self) -> Dearest {
        let cards = self.own.values().chain([&SHIPPED.dearest]).filter_map(|own| own.card.as_ref());
        let loaded = self.data.as_ref().map(|data| data.dearest()).unwrap_or_default();
        cards.map(|card| card.dearest(u64::MAX)).fold(loaded, Dearest::max)
    }

    pub(super) fn resolve(&self, query: Query, at: Timestamp) -> Tariff {
        let [model, provider] =
            [query.model, query.provider].map(|name| name.trim().to_lowercase());
        let service = query.service;
        let mut tiers = Vec::from_iter(
            [&service.tier, &service.speed, &service.region]
                .into_iter()
                .flatten()
                .map(String::as_str),
        );
        tiers.dedup();
        let exact = self.own.get(&format!("{provider}/{model}")).or(self.own.get(&model));
        // A server that only meets models of its own never loads the data.
        let is_enough = exact.is_some_and(|own| own.card.is_some()) && tiers.is_empty();
        let (listed, own) = match is_enough && !query.has_tools && !provider.contains("://") {
            true => (None, exact),
            false => self.look_up(&model, &provider, service.tier.as_deref(), at, exact),
        };
        let is_private = listed.is_none();
        let listed = listed.unwrap_or_else(|| Listed { id: model.clone(), ..Listed::default() });
        let own_card = own.and_then(|own| own.card.as_ref());
        let Some(mut card) = own_card.or(listed.price.card.as_ref()).cloned() else {
            return Tariff::unknown(self.dearest());
        };

        let extras = Vec::from_iter(SHIPPED.extras.iter().filter(|extra| {
            (extra.models.is_empty() || extra.models.iter().any(|part| listed.id.contains(part)))
                && (extra.providers.is_empty() || extra.providers.contains(&listed.provider))
        }));
        // Routers name Claude's fast mode as a model, which the data takes for the standard one.
        let is_fast = model.ends_with("-fast") && listed.provider == "anthropic";
        tiers.extend((is_fast && own_card.is_none() && !tiers.contains(&"fast")).then_some("fast"));
        let region = match is_govcloud(&model, &provider) {
            true => Some("govcloud"),
            false => listed.is_regional.then_some("regional"),
        };
        tiers.extend(region.filter(|_| service.region.is_none() && own_card.is_none()));
        let mut fits_service = true;
        for tier in tiers {
            let own_factor = own.and_then(|own| own.tiers.get(tier)).copied();
            let tier_card =
                listed.tier_card.as_ref().filter(|_| service.tier.as_deref() == Some(tier));
            if let (Some(tier_card), None, None) = (tier_card, own_factor, own_card) {
                card = tier_card.clone();
                continue;
            }
            let factor = own_factor
                .or_else(|| tier_card?.ratio_to(listed.price.card.as_ref()?))
                .or_else(|| listed.price.tiers.get(tier).copied())
                .or_else(|| extras.iter().find_map(|extra| Some(extra.tiers.get(tier)?.0)));
            match factor {
                Some(factor) => card = card.times(factor),
                None => fits_service = false,
            }
        }

        let mut fees = Fees::new();
        if query.has_tools {
            let of_extras = extras.iter().rev().flat_map(|extra| &extra.fees);
            fees.extend(of_extras.map(|(tool, fee)| (tool.clone(), fee.0)));
            fees.extend(listed.price.fees);
            fees.extend(own.iter().flat_map(|own| own.fees.clone()));
        }
        let fees_once = extras.iter().any(|extra| extra.fees_once);
        let per_request = if own_card.is_some() { Money::default() } else { listed.per_request };
        let search = SHIPPED.search_models.iter().find(|(name, _)| model.contains(*name));
        let own_search = own.and_then(|own| own.fees.get("web_search")).copied();
        let search = search.map(|(_, fee)| own_search.unwrap_or(fee.0));
        // That is charged for each call, so a step that also states the search pays once.
        fees.extend(search.map(|_| ("web_search".into(), Money::default())));
        let per_request = per_request.plus(search.unwrap_or_default());
        let dearest = self.dearest().max(card.dearest(u64::MAX));
        Tariff { card: Some(card), fits_service, per_request, fees, fees_once, dearest, is_private }
    }

    /// The model's public price, and the user's own under any of its names.
    fn look_up<'a>(
        &'a self,
        model: &str,
        provider: &str,
        tier: Option<&str>,
        at: Timestamp,
        exact: Option<&'a Price>,
    ) -> (Option<Listed>, Option<&'a Price>) {
        let loaded = self.data.as_ref().map(|data| data.calculator());
        let providers = loaded.unwrap_or_else(|| Calculator::bundled());
        let mut candidates = candidates(providers, model, provider);
        if loaded.is_some() {
            candidates.extend(super::names::candidates(Calculator::bundled(), model, provider));
        }
        let listed = candidates.iter().find_map(|candidate| {
            (loaded.and_then(|data| listed_in(data, candidate, tier, at)))
                .or_else(|| shipped(candidate))
                .or_else(|| listed_in(Calculator::bundled(), candidate, tier, at))
        });

        let id = listed.as_ref().map(|listed| listed.id.as_str());
        let names = [model].into_iter().chain(candidates.iter().map(|one| &*one.name)).chain(id);
        // A snapshot that is listed apart has a price of its own.
        let names = names.flat_map(|name| [Some(name), undated(name).filter(|_| id != Some(name))]);
        let names = Vec::from_iter(names.flatten());
        let provider =
            provider_id(providers, provider).or(listed.as_ref().map(|l| l.provider.clone()));
        let at_provider = |name| self.own.get(&format!("{}/{name}", provider.as_ref()?));
        let own = (names.iter().find_map(at_provider))
            .or(exact)
            .or_else(|| names.iter().find_map(|name| self.own.get(*name)));
        (listed, own)
    }
}

fn shipped(candidate: &Candidate) -> Option<Listed> {
    let names = [Some(&*candidate.name), undated(&candidate.name)];
    SHIPPED.models.iter().find_map(|(provider, models)| {
        let (id, price) = names.into_iter().find_map(|name| models.get_key_value(name?))?;
        let resells = |named: &str| named == "azure" && provider == "openai";
        candidate.provider.as_ref().is_none_or(|named| named == provider || resells(named)).then(
            || Listed {
                provider: provider.clone(),
                id: id.clone(),
                price: price.clone(),
                is_regional: candidate.is_regional,
                ..Listed::default()
            },
        )
    })
}

fn listed_in(
    data: &Calculator,
    candidate: &Candidate,
    tier: Option<&str>,
    at: Timestamp,
) -> Option<Listed> {
    let listing = Listing::find(data, candidate.provider.as_deref(), &candidate.name, at)?;
    let card = listing.card(None)?;
    let of_tier = |listing: &Listing, tier| listing.card(Some(tier)).filter(|own| *own != card);
    let tier_card = tier.and_then(|tier| {
        of_tier(&listing, tier).or_else(|| match (&*listing.provider, tier) {
            ("google", "flex") => of_tier(&listing, "batch"),
            // A cloud that charges the maker's standard rates charges its other rates too.
            ("azure" | "google", _) => Listing::find(data, None, &candidate.name, at)
                .filter(|makers| makers.card(None).as_ref() == Some(&card))
                .and_then(|makers| of_tier(&makers, tier)),
            _ => None,
        })
    });
    Some(Listed {
        price: Price { fees: listing.fees(), card: Some(card), ..Price::default() },
        tier_card,
        per_request: listing.per_request,
        is_regional: candidate.is_regional,
        id: listing.id.to_lowercase(),
        provider: listing.provider,
    })
}
