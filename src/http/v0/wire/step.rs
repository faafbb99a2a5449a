//! A step: submitting it, reporting on it, and reading it back.

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{empty, refuse_unless_empty};
use crate::domain::execution::{StepDetail, StepId, StepStatus, Submission, Submitted};
use crate::domain::guard::CallKind;
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::{Json, Number, string_lossy};
use crate::domain::time::Timestamp;
use crate::engine::Delta;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};

const LONGEST_TARGET: usize = 2048;
const LARGEST_DELTA: usize = 7000;

fields! {
    pub const SUBMISSION: SubmissionFields = {
        kind: required(|| kind::one_of(&CallKind::ALL, CallKind::name)),
        target: optional(|| kind::described(kind::text(), "Only an LLM call may have none.")),
        args: optional(kind::json),
        idempotency: optional(|| kind::one_of(&[false, true], idempotency_name)),
        resources: optional(empty),
    };
    pub const STEP_RESULT: StepResultFields = {
        result: optional(kind::json),
        captures: optional(empty),
        capture_failures: optional(empty),
    };
    pub const STEP_ERROR: StepErrorFields = {
        error: optional(kind::json),
        captures: optional(empty),
        capture_failures: optional(empty),
    };
    pub const DELTA: DeltaFields = {
        seq: optional(|| kind::between(i64::MIN, i64::MAX)),
        data: required(|| json!({ "type": "string", "maxLength": LARGEST_DELTA })),
    };
}

fn idempotency_name(at_most_once: bool) -> &'static str {
    if at_most_once { "at_most_once" } else { "safe_to_retry" }
}

pub fn parse_submission(text: &str) -> Result<Submission, ApiError> {
    let SubmissionFields { kind, target, args, idempotency, resources } = SUBMISSION.read(text)?;
    refuse_unless_empty(resources, "resources")?;
    let kind = kind.required(|kind| kind.one_of(&CallKind::ALL, CallKind::name))?;
    // An LLM call has no target when its model is named in the URL.
    let name = if kind == CallKind::Llm {
        target.text()?.unwrap_or_default()
    } else {
        target.required(Field::name)?
    };
    if name.len() > LONGEST_TARGET {
        return Err(target.invalid(format_args!("is over the limit of {LONGEST_TARGET} bytes")));
    }
    let at_most_once = idempotency.one_of(&[false, true], idempotency_name)?.unwrap_or_default();
    Ok(Submission::new(kind, name, args.json()?, at_most_once)?)
}

fn refuse_captures(fields: [Field; 2]) -> Result<(), ApiError> {
    fields.into_iter().try_for_each(|field| refuse_unless_empty(field, "resources"))
}

pub fn parse_step_result(text: &str) -> Result<Option<Json>, ApiError> {
    let given = STEP_RESULT.read(text)?;
    refuse_captures([given.captures, given.capture_failures])?;
    given.result.json()
}

/// The SDKs can only replay an error that is an object.
pub fn parse_step_error(text: &str) -> Result<Option<Json>, ApiError> {
    let given = STEP_ERROR.read(text)?;
    refuse_captures([given.captures, given.capture_failures])?;
    Ok(given.error.json()?.map(|error| match error.text().starts_with('{') {
        true => error,
        false => {
            json!({ "message": string_lossy(error.text()).unwrap_or(error.text().into()) }).into()
        }
    }))
}

pub fn parse_delta(text: &str) -> Result<(i64, Json), ApiError> {
    let DeltaFields { seq, data } = DELTA.read(text)?;
    data.expect(format_args!("a string of up to {LARGEST_DELTA} bytes"), |text| {
        string_lossy(text).filter(|data| data.len() <= LARGEST_DELTA)
    })?;
    let seq = seq.expect("a whole number", |text| {
        let number = Number::parse(text.trim_start_matches('-')).filter(|n| n.is_integer())?;
        let size = i128::try_from(number.scaled(0)?).ok()?;
        i64::try_from(if text.starts_with('-') { -size } else { size }).ok()
    })?;
    Ok((seq.unwrap_or_default(), data.required(Field::json)?))
}

#[derive(Serialize)]
pub struct DeltaView<'a> {
    step_id: StepId,
    seq: i64,
    data: &'a Json,
}

impl<'a> From<&'a Delta> for DeltaView<'a> {
    fn from(delta: &'a Delta) -> Self {
        Self { step_id: delta.step, seq: delta.seq, data: &delta.data }
    }
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = V0Decision)]
pub struct DecisionView<'a> {
    decision: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_id: Option<StepId>,
    // The inner `None` is a result of `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Option<&'a Json>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_id: Option<ApprovalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule_id: Option<&'a str>,
}

impl<'a> From<&'a Submitted> for DecisionView<'a> {
    fn from(answer: &'a Submitted) -> Self {
        let of =
            |decision, step: &StepId| Self { decision, step_id: Some(*step), ..Self::default() };
        match answer {
            Submitted::Proceed(step) => of("proceed", step),
            Submitted::Recorded(step) => of("recorded", step),
            Submitted::Succeeded { step, result, .. } => {
                Self { result: Some(result.as_ref()), ..of("replay", step) }
            }
            Submitted::Failed(step, error) => Self { error: Some(error), ..of("replay", step) },
            Submitted::Denied { step, reason, rule_id } => {
                Self { reason: Some(reason), rule_id: rule_id.as_deref(), ..of("denied", step) }
            }
            Submitted::AwaitingApproval(step, id) => {
                Self { approval_id: *id, ..of("blocked", step) }
            }
            Submitted::RateLimited { parked } => {
                let decision = if *parked { "blocked" } else { "rate_limited" };
                Self { decision, reason: Some("rate_limit_exceeded"), ..Self::default() }
            }
            Submitted::ExecutionTerminal => {
                Self { decision: "execution_terminal", ..Self::default() }
            }
        }
    }
}

pub(super) fn denial(reason: &str, rule_id: Option<&str>) -> Json {
    match rule_id {
        Some(rule_id) => json!({ "reason": reason, "rule_id": rule_id }).into(),
        None => json!({ "reason": reason }).into(),
    }
}

pub(super) fn cancellation() -> Json {
    denial("execution_cancelled", None)
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Step)]
pub struct StepView<'a> {
    step_id: StepId,
    execution_id: RunId,
    kind: &'static str,
    target: &'a str,
    args_hash: StepId,
    occurrence: u64,
    status: &'static str,
    idempotency: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completed_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage_input: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage_output: Option<u64>,
}

impl<'a> StepView<'a> {
    pub fn new(execution_id: RunId, StepDetail { state, args, result }: &'a StepDetail) -> Self {
        let (error, usage) = match &state.status {
            StepStatus::Succeeded { usage, .. } => (None, usage.as_deref()),
            StepStatus::Failed(error) => (Some(error.clone()), None),
            StepStatus::Denied { rule_id, reason } => {
                (Some(denial(reason, rule_id.as_deref())), None)
            }
            StepStatus::Cancelled { .. } => (Some(cancellation()), None),
            StepStatus::AwaitingApproval | StepStatus::Allowed | StepStatus::Executing => {
                (None, None)
            }
        };
        Self {
            step_id: state.call.id,
            execution_id,
            kind: state.call.kind.name(),
            target: &state.call.target,
            args_hash: state.call.args_hash,
            occurrence: state.call.occurrence,
            status: state.status.name(),
            idempotency: idempotency_name(state.call.at_most_once),
            args: args.as_ref(),
            result: result.as_ref(),
            error,
            started_at: state.started_at,
            completed_at: state.completed_at,
            usage_input: usage.map(|usage| usage.input),
            usage_output: usage.map(|usage| usage.output),
        }
    }
}
