//! Reservations, top-ups and the budgets that runs share.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::run::{BUDGET, read_budget};
use crate::domain::budget::{Budget, BudgetEdit, Cost, Scope, TopUp};
use crate::domain::id::ReservationId;
use crate::domain::money::Money;
use crate::domain::run::{CallHold, LlmCall, Reservation, Status};
use crate::domain::spending::{SharedBudget, Standing};
use crate::domain::time::Timestamp;
use crate::domain::tool::Period;
use crate::domain::usage::Service;
use crate::http::ApiError;
use crate::http::error::HaltView;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};
use crate::http::request::query::bounded_wait;

const MOST_BUDGETS: usize = 16;
const MOST_TOKENS: u32 = 1_000_000_000;
const MOST_CHOICES: u32 = 128;

fields! {
    const RESERVATION: ReservationFields = {
        tokens: optional(kind::count),
        cost_usd: optional(kind::money),
        model: optional(kind::name),
        provider: optional(kind::name),
        service_tier: optional(kind::name),
        speed: optional(kind::name),
        inference_geo: optional(kind::name),
        input_tokens: optional(kind::count),
        likely_input_tokens: optional(kind::count),
        max_output_tokens: optional(kind::count),
        choices: optional(kind::count),
        wait_seconds: optional(kind::measure),
        ttl_seconds: optional(kind::seconds),
    };
    pub const TOP_UP: TopUpFields = {
        max_steps: optional(kind::count),
        max_tokens: optional(kind::count),
        max_usd: optional(kind::money),
        if_budget: optional(|| kind::described(BUDGET.schema(), "409 unless these are its caps.")),
        may_halt: optional(|| {
            kind::described(kind::flag(), "If false, a cap that would halt the run is a 409.")
        }),
    };
    const SHARED_BUDGET: SharedBudgetFields = {
        period: required(|| kind::one_of(&Period::ALL, Period::name)),
        per: optional(|| kind::one_of(&[false, true], per_name)),
        max_tokens: optional(kind::count),
        max_usd: optional(kind::money),
    };
}

fn per_name(per_subject: bool) -> &'static str {
    if per_subject { Scope::Subject.name() } else { Scope::Agent.name() }
}

pub(super) fn budgets_schema() -> Value {
    kind::list_up_to(MOST_BUDGETS, kind::titled("NewSharedBudget", SHARED_BUDGET.schema()))
}

pub(super) fn read_budgets(budgets: Field) -> Result<Option<Vec<SharedBudget>>, ApiError> {
    budgets.objects(MOST_BUDGETS, &SHARED_BUDGET, |given| {
        let period = given.period.required(|period| period.one_of(&Period::ALL, Period::name))?;
        let caps =
            Budget { steps: None, tokens: given.max_tokens.count()?, usd: given.max_usd.money()? };
        if caps == Budget::default() {
            return Err(given.max_usd.invalid("or `max_tokens` is required"));
        }
        let per_subject = given.per.one_of(&[false, true], per_name)?.unwrap_or_default();
        Ok(SharedBudget { period, per_subject, caps })
    })
}

pub fn reservation_schema() -> Value {
    let mut schema = RESERVATION.schema();
    schema["anyOf"] = json!([
        kind::object([("tokens", kind::count())]),
        kind::object([("cost_usd", kind::money())]),
        kind::object([("model", kind::name()), ("input_tokens", kind::count())]),
    ]);
    schema
}

pub enum NewHold {
    Amounts { cost: Cost, ttl: Option<Duration> },
    WorstCase { call: Box<LlmCall>, wait: Duration },
}

pub fn parse_reservation(text: &str) -> Result<NewHold, ApiError> {
    let given = RESERVATION.read(text)?;
    let (tokens, usd) = (given.tokens.count()?, given.cost_usd.money()?);
    let ttl = given.ttl_seconds.seconds()?;
    if tokens.is_some() || usd.is_some() {
        let ReservationFields { model, provider, service_tier, input_tokens, .. } = given;
        let ReservationFields { max_output_tokens, choices, wait_seconds, .. } = given;
        let of_rates = [model, provider, service_tier, given.speed, given.inference_geo];
        let of_size = [input_tokens, given.likely_input_tokens, max_output_tokens, choices];
        let mut of_call = of_rates.into_iter().chain(of_size).chain([wait_seconds]);
        if let Some(field) = of_call.find(|field| field.raw().is_some()) {
            return Err(field.invalid("cannot be given with `tokens` or `cost_usd`"));
        }
        let cost = Cost { tokens: tokens.unwrap_or(0), usd: usd.unwrap_or_default() };
        return Ok(NewHold::Amounts { cost, ttl });
    }
    let Some(model) = given.model.name()? else {
        return Err(given.cost_usd.invalid("or `tokens` is required, or else `model`"));
    };
    let up_to = |field: Field, most: u32| match field.count()? {
        Some(count) if count > most.into() => Err(field.invalid(format!("must be at most {most}"))),
        count => Ok(count),
    };
    let asked = [given.service_tier.name()?, given.speed.name()?, given.inference_geo.name()?];
    let mut tiers = Vec::from_iter(asked.iter().flatten().filter_map(|name| Service::name(name)));
    tiers.dedup();
    let input_tokens = given.input_tokens.required(|field| up_to(field, MOST_TOKENS))?;
    let likely = given.likely_input_tokens.count()?;
    let call = LlmCall {
        model,
        provider: given.provider.name()?,
        // Prices know a speed or a region as a tier. A mix is unknown, so the dearest rates apply.
        service_tier: (!tiers.is_empty()).then(|| tiers.join("+")),
        input_tokens,
        likely_input_tokens: likely.map(|likely| likely.min(input_tokens)),
        // Some servers read 0 as no limit.
        max_output_tokens: up_to(given.max_output_tokens, MOST_TOKENS)?.filter(|limit| *limit > 0),
        choices: up_to(given.choices, MOST_CHOICES)?.unwrap_or(1),
        ttl,
        ..LlmCall::default()
    };
    let wait = given.wait_seconds.measure()?.map(bounded_wait).unwrap_or_default();
    Ok(NewHold::WorstCase { call: Box::new(call), wait })
}

/// `null` removes a cap.
pub fn parse_top_up(text: &str) -> Result<TopUp, ApiError> {
    let given = TOP_UP.read(text)?;
    let edit = BudgetEdit {
        steps: given.max_steps.change(Field::count)?,
        tokens: given.max_tokens.change(Field::count)?,
        usd: given.max_usd.change(Field::money)?,
    };
    let if_budget = given.if_budget.object(&BUDGET, read_budget)?;
    Ok(TopUp { edit, if_budget, may_halt: given.may_halt.flag()?.unwrap_or(true) })
}

#[derive(Serialize, ToSchema)]
pub(super) struct CostView {
    tokens: u64,
    usd: Money,
}

impl From<Cost> for CostView {
    fn from(Cost { tokens, usd }: Cost) -> Self {
        Self { tokens, usd }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ReservationView {
    id: ReservationId,
    tokens: u64,
    cost_usd: Money,
    expires_at: Timestamp,
    status: &'static str,
    /// In the answer to a worst-case hold: the lower limit to send to the provider, if one is needed.
    max_output_tokens: Option<u64>,
}

impl ReservationView {
    pub fn new(
        Reservation { id, cost, expires_at, lapsed, .. }: Reservation,
        run_stopped: bool,
    ) -> Self {
        let status = if lapsed || run_stopped { "presumed" } else { "held" };
        let Cost { tokens, usd: cost_usd } = cost;
        Self { id, tokens, cost_usd, expires_at, status, max_output_tokens: None }
    }
}

impl From<CallHold> for ReservationView {
    fn from(CallHold { reservation, max_output_tokens }: CallHold) -> Self {
        Self { max_output_tokens, ..Self::new(reservation, false) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct BrakesView {
    /// Whether the run has stopped, for any reason.
    halt: bool,
    #[serde(flatten)]
    why: HaltView,
    status: &'static str,
}

impl From<Status> for BrakesView {
    fn from(status: Status) -> Self {
        Self { halt: status != Status::Running, why: status.into(), status: status.name() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = ReleasedReservation)]
pub struct ReleasedView {
    pub id: ReservationId,
    pub released: bool,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SharedBudgetView {
    period: &'static str,
    per: &'static str,
    max_tokens: Option<u64>,
    max_usd: Option<Money>,
}

impl From<&SharedBudget> for SharedBudgetView {
    fn from(&SharedBudget { period, per_subject, caps }: &SharedBudget) -> Self {
        Self {
            period: period.name(),
            per: per_name(per_subject),
            max_tokens: caps.tokens,
            max_usd: caps.usd,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = SpendBucket)]
pub struct BucketView<'a> {
    #[serde(flatten)]
    budget: SharedBudgetView,
    subject: Option<&'a str>,
    starts_at: Timestamp,
    ends_at: Timestamp,
    spent: CostView,
    reserved: CostView,
}

impl<'a> From<&'a Standing> for BucketView<'a> {
    fn from(Standing { budget, subject, starts_at, ends_at, balance, .. }: &'a Standing) -> Self {
        Self {
            budget: budget.into(),
            subject: subject.as_deref(),
            starts_at: *starts_at,
            ends_at: *ends_at,
            spent: balance.spent.into(),
            reserved: balance.held.into(),
        }
    }
}
