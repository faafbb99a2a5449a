//! Reservations, top-ups and the budgets that runs share.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::run::BUDGET;
use crate::domain::budget::{Budget, BudgetEdit, Cost, Scope};
use crate::domain::id::ReservationId;
use crate::domain::money::Money;
use crate::domain::run::Reservation;
use crate::domain::spending::{SharedBudget, Standing};
use crate::domain::time::Timestamp;
use crate::domain::tool::Period;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};

const MOST_BUDGETS: usize = 16;

fields! {
    const RESERVATION: ReservationFields = {
        tokens: optional(kind::count),
        cost_usd: optional(kind::money),
        ttl_seconds: optional(kind::seconds),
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
    let amounts = [("tokens", kind::count()), ("cost_usd", kind::money())];
    schema["anyOf"] = json!(amounts.map(|amount| kind::object([amount])));
    schema
}

pub fn parse_reservation(text: &str) -> Result<(Cost, Option<Duration>), ApiError> {
    let given = RESERVATION.read(text)?;
    let cost = match (given.tokens.count()?, given.cost_usd.money()?) {
        (None, None) => return Err(given.cost_usd.invalid("or `tokens` is required")),
        (tokens, usd) => Cost { tokens: tokens.unwrap_or(0), usd: usd.unwrap_or_default() },
    };
    Ok((cost, given.ttl_seconds.seconds()?))
}

/// `null` removes a cap.
pub fn parse_top_up(text: &str) -> Result<BudgetEdit, ApiError> {
    let given = BUDGET.read(text)?;
    Ok(BudgetEdit {
        steps: given.max_steps.change(Field::count)?,
        tokens: given.max_tokens.change(Field::count)?,
        usd: given.max_usd.change(Field::money)?,
    })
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
}

impl ReservationView {
    pub fn new(
        Reservation { id, cost, expires_at, lapsed }: Reservation,
        run_stopped: bool,
    ) -> Self {
        let status = if lapsed || run_stopped { "presumed" } else { "held" };
        Self { id, tokens: cost.tokens, cost_usd: cost.usd, expires_at, status }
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
