//! `/metrics/*` and `/analytics/*`.

use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;

use super::{clamped, ratio};
use crate::domain::access::Oversee;
use crate::domain::extraction::{Day, Tally};
use crate::domain::id::SchemaId;
use crate::domain::json::Rope;
use crate::domain::money::Money;
use crate::engine::Analytics;
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::params;
use crate::http::response::respond::{Answer, Measure, ok, written};

const MOST_METRICS_DAYS: u64 = 90;
const MOST_ANALYTICS_DAYS: u64 = 3660;
const COST_PLACES: u32 = 4;

fields! {
    pub(super) const DAYS: DaysParams = {
        days: optional(kind::integer),
    };
}

#[derive(Serialize, ToSchema)]
struct Figures {
    total_executions: u64,
    success_rate: Measure,
    avg_latency_ms: Measure,
    total_tokens: u64,
    avg_attempts: Measure,
    estimated_cost_usd: Money,
    unpriced_attempts: u64,
}

fn figures(tally: &Tally) -> Figures {
    let total = tally.total();
    Figures {
        total_executions: total,
        success_rate: ratio(100 * tally.success, total, 1),
        avg_latency_ms: ratio(tally.latency_ms, total, 0),
        total_tokens: tally.tokens,
        avg_attempts: ratio(tally.attempts, total, 2),
        estimated_cost_usd: tally.cost.rounded(COST_PLACES),
        unpriced_attempts: tally.unpriced,
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = AnalyticsSummary)]
pub(super) struct Summary {
    period_days: u64,
    status_breakdown: StatusCounts,
    daily: Vec<Daily>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
struct StatusCounts {
    success: u64,
    failed: u64,
    fallback: u64,
}

#[derive(Serialize, ToSchema)]
struct Daily {
    date: String,
    total: u64,
    success: u64,
    failed: u64,
    tokens: u64,
    cost: Money,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SchemaRows<'a> {
    period_days: u64,
    schemas: Vec<SchemaRow<'a>>,
}

#[derive(Serialize, ToSchema)]
struct SchemaRow<'a> {
    schema_id: SchemaId,
    name: &'a str,
    slug: &'a str,
    version: u64,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ProviderRows<'a> {
    period_days: u64,
    providers: Vec<ProviderRow<'a>>,
}

#[derive(Serialize, ToSchema)]
struct ProviderRow<'a> {
    provider: &'a str,
    models_used: Vec<&'a str>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SchemaFigures<'a> {
    schema_id: SchemaId,
    schema_name: &'a str,
    schema_slug: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

async fn over_days(call: &Authorized<Oversee>, most: u64) -> Result<(u64, Analytics), ApiError> {
    let days = clamped(&params(&call.request, &DAYS)?.days, 30, most)?;
    Ok((days, call.engine().analytics(call.caller, days).await?))
}

fn summarise(period_days: u64, days: impl IntoIterator<Item = (Day, Tally)>) -> Rope {
    let (mut sum, mut daily) = (Tally::default(), Vec::new());
    for (day, tally) in days {
        sum.add(tally);
        let (Tally { success, failed, tokens, cost, .. }, date) = (tally, day.date().to_string());
        let (total, cost) = (tally.total(), cost.rounded(COST_PLACES));
        daily.push(Daily { date, total, success, failed, tokens, cost });
    }
    let status_breakdown =
        StatusCounts { success: sum.success, failed: sum.failed, fallback: sum.fallback };
    written(&Summary { period_days, status_breakdown, daily, figures: figures(&sum) })
}

/// Idle days are left out.
pub(super) async fn metrics(call: Authorized<Oversee>) -> Answer {
    let (days, analytics) = over_days(&call, MOST_METRICS_DAYS).await?;
    call.render(move || summarise(days, analytics.by_day)).await
}

/// Idle days are shown as zeros.
pub(super) async fn summary(call: Authorized<Oversee>) -> Answer {
    let (days, Analytics { period, by_day, .. }) = over_days(&call, MOST_ANALYTICS_DAYS).await?;
    let every_day = (period.start().0..=period.end().0).map(Day);
    let filled = every_day.map(move |day| (day, by_day.get(&day).copied().unwrap_or_default()));
    call.render(move || summarise(days, filled)).await
}

pub(super) async fn by_schema(call: Authorized<Oversee>) -> Answer {
    let (period_days, analytics) = over_days(&call, MOST_ANALYTICS_DAYS).await?;
    call.render(move || {
        let rows = analytics.by_schema.values().map(|(schema, tally)| SchemaRow {
            schema_id: schema.id,
            name: &schema.name,
            slug: &schema.slug,
            version: schema.version,
            figures: figures(tally),
        });
        written(&SchemaRows { period_days, schemas: busiest_first(rows, |row| &row.figures) })
    })
    .await
}

pub(super) async fn by_provider(call: Authorized<Oversee>) -> Answer {
    let (period_days, analytics) = over_days(&call, MOST_ANALYTICS_DAYS).await?;
    let rows = analytics.by_provider.iter().map(|(provider, (models, tally))| ProviderRow {
        provider,
        models_used: models.iter().map(|model| &**model).collect(),
        figures: figures(tally),
    });
    ok(ProviderRows { period_days, providers: busiest_first(rows, |row| &row.figures) })
}

fn busiest_first<Row>(rows: impl Iterator<Item = Row>, figures: fn(&Row) -> &Figures) -> Vec<Row> {
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(figures(row).total_executions));
    rows
}

pub(super) async fn of_schema(call: Authorized<Oversee>) -> Answer {
    let (schema, tally) = call.engine().schema_tally(call.caller, &call.name()).await?;
    ok(SchemaFigures {
        schema_id: schema.id,
        schema_name: &schema.name,
        schema_slug: &schema.slug,
        figures: figures(&tally),
    })
}
