//! A step, going in and coming back.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;
use url::Position::{AfterPort, BeforeHost};
use utoipa::ToSchema;

use super::Measure;
use super::guard::{ComparedView, ErrorView, ViolationView, show_compared};
use super::run::StandingView;
use crate::domain;
use crate::domain::id::{ApprovalId, ReservationId};
use crate::domain::json::{Json, JsonStr, Number, string_lossy};
use crate::domain::money::Money;
use crate::domain::prices::MAX_NAME_BYTES;
use crate::domain::run::StepAnswer;
use crate::domain::step::{Billing, Decision, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::usage::MAX_TOOLS;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};

fields! {
    pub const STEP: StepFields = {
        r#type: required(|| kind::one_of(&StepKind::LOGGED, StepKind::name)),
        output: optional(kind::json),
        tokens: optional(kind::count),
        cost_usd: optional(kind::money),
        latency_ms: optional(kind::measure),
        tool_name: optional(kind::text),
        input: optional(kind::json),
        error: optional(kind::json),
        context: optional(kind::json),
        approval_id: optional(kind::id),
        validation_errors: optional(kind::json),
        retry_log: optional(kind::json),
        model: optional(kind::text),
        usage: optional(kind::json),
        provider: optional(kind::text),
        service_tier: optional(kind::text),
        provider_tools: optional(|| json!({"type": "object", "additionalProperties": kind::count()})),
        estimated: optional(kind::flag),
        reservation_id: optional(kind::id),
    }.ignoring(&[
        "index",
        "source",
        "late",
        "unpriced",
        "provisional_usd",
        "policy_decision",
        "policy_rule",
        "policy_reason",
        "agent_version",
        "created_at",
    ]);
}

pub fn parse_step(body: JsonStr) -> Result<Report, ApiError> {
    let given = STEP.split(body)?;
    let (tokens, cost) = (given.tokens.count()?, given.cost_usd.money()?);
    let StepFields { model, usage, provider, service_tier, provider_tools, estimated, .. } = given;
    let billed_by = [model, usage, provider, service_tier, provider_tools, estimated];
    let is_billed =
        billed_by.iter().chain([&given.reservation_id]).any(|field| field.raw().is_some());
    let read_billing = || {
        Ok::<_, ApiError>(Box::new(Billing {
            model: model.text()?,
            usage: usage.json()?,
            provider: short_name(provider)?.map(without_credentials),
            service_tier: short_name(service_tier)?,
            provider_tools: tool_uses(provider_tools)?,
            estimated: estimated.flag()?.unwrap_or_default(),
            reservation: given
                .reservation_id
                .expect("a reservation's id", |text| string_lossy(text)?.parse().ok())?,
            counted: tokens.is_some(),
            priced: cost.is_some(),
            ..Billing::default()
        }))
    };
    Ok(Report {
        kind: given.r#type.required(|kind| kind.one_of(&StepKind::LOGGED, StepKind::name))?,
        tool_name: given.tool_name.text()?,
        input: given.input.json()?,
        output: given.output.json()?,
        error: given.error.json()?,
        context: given.context.json()?,
        validation_errors: given.validation_errors.json()?,
        retry_log: given.retry_log.json()?,
        approval: given
            .approval_id
            .expect("an approval's id", |text| string_lossy(text)?.parse().ok())?,
        tokens: tokens.unwrap_or_default(),
        cost: cost.unwrap_or_default(),
        billing: is_billed.then(read_billing).transpose()?,
        latency_ms: given.latency_ms.measure()?,
        hidden: None,
    })
}

fn short_name(field: Field) -> Result<Option<String>, ApiError> {
    match field.text()? {
        Some(name) if name.len() > MAX_NAME_BYTES => {
            Err(field.invalid(format_args!("may have at most {MAX_NAME_BYTES} bytes")))
        }
        name => Ok(name),
    }
}

/// A base URL may hold a key, and every role can read a trace.
fn without_credentials(provider: String) -> String {
    match url::Url::parse(&provider) {
        Ok(url) if url.has_host() => {
            let (host, path) = (&url[BeforeHost..AfterPort], url.path());
            format!("{}://{host}{}", url.scheme(), path.trim_end_matches('/'))
        }
        _ => provider,
    }
}

fn tool_uses(field: Field) -> Result<Vec<(String, u64)>, ApiError> {
    let Some(tools) = field.raw() else { return Ok(Vec::new()) };
    let read = |(tool, uses): (Cow<str>, JsonStr)| {
        let uses = Number::parse(uses.text()).filter(|n| n.is_integer() && !n.is_negative())?;
        (tool.len() <= MAX_NAME_BYTES).then_some((tool.into(), uses.scaled(0)?.try_into().ok()?))
    };
    let all: Option<Vec<_>> = tools.members().take(MAX_TOOLS + 1).map(read).collect();
    let mut all =
        all.filter(|all| tools.is_object() && all.len() <= MAX_TOOLS).ok_or_else(|| {
            let example = r#"{"web_search": 2}"#;
            field.invalid(format_args!(
                "must count the uses of up to {MAX_TOOLS} tools, as in {example}"
            ))
        })?;
    all.retain(|(_, uses)| *uses > 0);
    Ok(all)
}

#[derive(Serialize, ToSchema)]
pub struct StepReceipt {
    ok: bool,
    #[serde(flatten)]
    standing: StandingView,
}

/// A late step is kept, and answered with the error that stops the loop.
impl TryFrom<StepAnswer> for StepReceipt {
    type Error = ApiError;

    fn try_from(StepAnswer { late, standing, .. }: StepAnswer) -> Result<Self, ApiError> {
        match late {
            true => Err(domain::Error::RunStopped(standing.status).into()),
            false => Ok(Self { ok: true, standing: standing.into() }),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct StepView<'a> {
    index: u64,
    r#type: &'static str,
    source: &'static str,
    tool_name: Option<&'a str>,
    input: Option<&'a Json>,
    output: Option<&'a Json>,
    error: Option<&'a Json>,
    context: Option<&'a Json>,
    validation_errors: Option<Errors<'a>>,
    retry_log: Option<&'a Json>,
    policy_decision: Option<&'static str>,
    policy_rule: Option<&'a str>,
    policy_reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    compared: Vec<ComparedView<'a>>,
    agent_version: Option<u64>,
    approval_id: Option<ApprovalId>,
    #[serde(flatten)]
    billing: Option<BillingView<'a>>,
    tokens: u64,
    cost_usd: Money,
    latency_ms: Option<Measure>,
    late: bool,
    created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct BillingView<'a> {
    model: Option<&'a str>,
    usage: Option<&'a Json>,
    reservation_id: Option<ReservationId>,
    provider: Option<&'a str>,
    service_tier: Option<&'a str>,
    provider_tools: BTreeMap<&'a str, u64>,
    estimated: bool,
    unpriced: bool,
    provisional_usd: Money,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = StepErrors)]
enum Errors<'a> {
    Client(&'a Json),
    Guard(Vec<ErrorView<'a>>),
}

impl<'a> StepView<'a> {
    pub fn new(index: u64, step: &'a Step) -> Self {
        let (report, record) = (&step.report, step.guard_record());
        let violation =
            record.map(|record| ViolationView::from(&record.violation)).unwrap_or_default();
        let own_errors = report.validation_errors.as_ref().map(Errors::Client);
        Self {
            index,
            r#type: report.kind.name(),
            source: if record.is_some() || step.source == Source::Shadow {
                "guard"
            } else {
                "client"
            },
            tool_name: report.tool_name.as_deref(),
            input: report.input.as_ref(),
            output: report.output.as_ref(),
            error: report.error.as_ref(),
            context: report.context.as_ref(),
            validation_errors: violation.validation_errors.map(Errors::Guard).or(own_errors),
            retry_log: report.retry_log.as_ref(),
            policy_decision: record.map(|record| Decision::from(Some(record.action)).name()),
            policy_rule: violation.policy_rule,
            policy_reason: record.map(|record| record.violation.reason.as_str()),
            compared: record.map(|own| show_compared(&own.violation.compared)).unwrap_or_default(),
            agent_version: record.map(|record| record.agent_version),
            approval_id: report.approval,
            billing: report.billing.as_deref().map(|billing| BillingView {
                model: billing.model.as_deref(),
                usage: billing.usage.as_ref(),
                reservation_id: billing.reservation,
                provider: billing.provider.as_deref(),
                service_tier: billing.service_tier.as_deref(),
                provider_tools: billing
                    .provider_tools
                    .iter()
                    .map(|(tool, uses)| (&**tool, *uses))
                    .collect(),
                estimated: billing.estimated,
                unpriced: report.is_unpriced(),
                provisional_usd: billing.provisional,
            }),
            tokens: report.tokens,
            cost_usd: report.cost,
            latency_ms: report.latency_ms.map(Measure),
            late: step.late,
            created_at: step.at,
        }
    }
}
