//! A step, going in and coming back.

use serde::Serialize;
use utoipa::ToSchema;

use super::Measure;
use super::guard::{ErrorView, ViolationView};
use super::run::StandingView;
use crate::domain;
use crate::domain::id::{ApprovalId, ReservationId};
use crate::domain::json::{Json, JsonStr, string_lossy};
use crate::domain::money::Money;
use crate::domain::run::StepAnswer;
use crate::domain::step::{Billing, Decision, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::fields::fields;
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
        reservation_id: optional(kind::id),
    }.ignoring(&[
        "index",
        "source",
        "late",
        "unpriced",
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
    let is_billed =
        [given.model, given.usage, given.reservation_id].iter().any(|field| field.raw().is_some());
    let read_billing = || {
        Ok::<_, ApiError>(Box::new(Billing {
            model: given.model.text()?,
            usage: given.usage.json()?,
            reservation: given
                .reservation_id
                .expect("a reservation's id", |text| string_lossy(text)?.parse().ok())?,
            counted: tokens.is_some(),
            priced: cost.is_some(),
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
    })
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
    unpriced: bool,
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
            agent_version: record.map(|record| record.agent_version),
            approval_id: report.approval,
            billing: report.billing.as_deref().map(|billing| BillingView {
                model: billing.model.as_deref(),
                usage: billing.usage.as_ref(),
                reservation_id: billing.reservation,
                unpriced: report.is_unpriced(),
            }),
            tokens: report.tokens,
            cost_usd: report.cost,
            latency_ms: report.latency_ms.map(Measure),
            late: step.late,
            created_at: step.at,
        }
    }
}
