//! `/prices`.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::domain::access::{Administer, Read};
use crate::domain::json::{Json, JsonStr};
use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional, required};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{no_params, params};
use crate::http::response::respond::{Answer, ok};
use crate::http::server::router::Routes;

fields! {
    const EDIT: EditFields = {
        models: required(|| json!({"type": "object", "additionalProperties": {"type": ["object", "null"]}})),
    }.ignoring(&["data", "steps_priced"]);
    const RATES: RatesParams = {
        model: required(kind::filled_text),
        provider: optional(kind::text),
        service_tier: optional(kind::text),
    };
}

pub(in crate::http) fn routes(routes: &mut Routes) {
    routes.get("/prices", show, "Get the project's own prices", |op| {
        op.query(&[]).gives::<PricesView>(200)
    });
    routes.patch(
        "/prices",
        edit,
        "Set or remove prices, and price the steps that had none",
        |op| op.takes(&EDIT).gives::<PricesView>(200),
    );
    routes.put("/prices/data", load, "Load newer genai-prices data", |op| {
        op.body(kind::list(kind::json())).gives::<PricesView>(200)
    });
    routes.delete("/prices/data", unload, "Go back to the data that is built in", |op| {
        op.gives::<PricesView>(200)
    });
    routes.get("/prices/rates", rates, "Get the rates that a model is charged at", |op| {
        op.query(&RATES).gives::<RatesView>(200)
    });
}

#[derive(Serialize, ToSchema)]
struct PricesView<'a> {
    models: &'a BTreeMap<String, Json>,
    data: Option<PriceDataView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps_priced: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct PriceDataView {
    models: u64,
    loaded_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct RatesView {
    priced: bool,
    rates: Vec<PromptRatesView>,
}

#[derive(Serialize, ToSchema)]
struct PromptRatesView {
    above: u64,
    input: Option<Money>,
    cached_input: Option<Money>,
    cache_write: Option<Money>,
    output: Option<Money>,
}

async fn answer<P>(call: &Authorized<P>, steps_priced: Option<u64>) -> Answer
where
    P: Copy,
{
    let prices = call.engine().prices(call.caller.read()).await?;
    let data = prices.data.as_ref();
    let data =
        data.map(|(file, _)| PriceDataView { models: file.models, loaded_at: file.loaded_at });
    ok(PricesView { models: &prices.list.0, data, steps_priced })
}

async fn show(call: Authorized<Read>) -> Answer {
    no_params(&call.request)?;
    answer(&call, None).await
}

async fn edit(mut call: Authorized<Administer>) -> Answer {
    let parse = |text: &str| {
        let models = EDIT.read(text)?.models;
        let given = models.raw().filter(|all| all.is_object());
        let given = given.ok_or_else(|| models.invalid("must be an object of prices by model"))?;
        let price = |price: JsonStr| (price != JsonStr::NULL).then(|| price.into());
        Ok(given.members().map(|(model, given)| (model.into(), price(given))).collect())
    };
    let (edits, _) = call.body("set prices", parse).await?;
    answer(&call, Some(call.engine().set_prices(call.caller, edits).await?)).await
}

async fn load(mut call: Authorized<Administer>) -> Answer {
    let (text, _) = call.body("load prices", |text| Ok(text.into())).await?;
    answer(&call, Some(call.engine().load_price_data(call.caller, Some(text)).await?)).await
}

async fn unload(mut call: Authorized<Administer>) -> Answer {
    call.no_body("unload prices").await?;
    answer(&call, Some(call.engine().load_price_data(call.caller, None).await?)).await
}

async fn rates(call: Authorized<Read>) -> Answer {
    let RatesParams { model, provider, service_tier } = params(&call.request, &RATES)?;
    let model = model.value.filter(|model| !model.is_empty());
    let model = model.ok_or_else(|| ApiError::invalid("`model` is required".into()))?;
    let (provider, tier) = (provider.value.as_deref(), service_tier.value.as_deref());
    let tariff = call.engine().tariff(call.caller.project, &model, provider, tier).await?;
    let view = |(above, [input, cached_input, cache_write, output]): (u64, [_; 4])| {
        PromptRatesView { above, input, cached_input, cache_write, output }
    };
    ok(RatesView { priced: tariff.is_known(), rates: tariff.text_rates().map(view).collect() })
}
