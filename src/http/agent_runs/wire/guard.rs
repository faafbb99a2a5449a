//! A proposed tool call, and the decision on it.

use serde::Serialize;
use utoipa::ToSchema;

use super::run::StandingView;
use crate::domain::guard::{Cause, ToolCall, ValidationError, Violation};
use crate::domain::id::ApprovalId;
use crate::domain::json::{Json, JsonStr};
use crate::domain::run::{GuardRequest, Verdict};
use crate::domain::step::Decision;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required, view};

fields! {
    pub const GUARD: GuardFields = {
        tool_name: required(kind::name),
        args: optional(kind::json),
        context: optional(kind::json),
        turn: optional(|| {
            let meaning = "Any name for the model's turn. A call that repeats one from another \
                turn, whose approval is still open, gets that approval.";
            kind::described(kind::name(), meaning)
        }),
    };
}

pub fn parse_guard(body: JsonStr) -> Result<GuardRequest, ApiError> {
    let GuardFields { tool_name, args, context, turn } = GUARD.split(body)?;
    let tool_name = tool_name.required(Field::name)?;
    let call = ToolCall { tool_name, args: args.json()?, context: context.json()? };
    Ok(GuardRequest { call, turn: turn.name()? })
}

#[derive(Serialize, ToSchema)]
pub struct VerdictView<'a> {
    #[schema(schema_with = view::decision)]
    decision: &'static str,
    validated: bool,
    tool_registered: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    validated_args: Option<&'a Json>,
    #[serde(flatten)]
    stop: Option<StopView<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shadow_decision: Option<&'static str>,
    #[serde(flatten)]
    standing: StandingView,
}

#[derive(Serialize, ToSchema)]
struct StopView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    approval_id: Option<ApprovalId>,
    rule: &'a str,
    #[serde(flatten)]
    violation: ViolationView<'a>,
    retry_guidance: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    safe_result: Option<&'a Json>,
    step_index: u64,
}

impl<'a> From<&'a Verdict> for VerdictView<'a> {
    fn from(verdict: &'a Verdict) -> Self {
        let stop = verdict.stop.as_deref().map(|stop| StopView {
            approval_id: stop.approval,
            rule: stop.objection.cause.name(),
            violation: (&stop.objection).into(),
            retry_guidance: &stop.objection.guidance,
            safe_result: stop.safe_result.as_ref(),
            step_index: stop.step_index,
        });
        Self {
            decision: verdict.decision().name(),
            validated: verdict.validated,
            tool_registered: verdict.registered,
            validated_args: verdict.args.as_ref(),
            stop,
            shadow_decision: verdict.shadow.map(Decision::name),
            standing: verdict.standing.into(),
        }
    }
}

#[derive(Default, Serialize, ToSchema)]
pub(super) struct ViolationView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_errors: Option<Vec<ErrorView<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_reason: Option<&'a str>,
}

impl<'a> From<&'a Violation> for ViolationView<'a> {
    fn from(violation: &'a Violation) -> Self {
        match &violation.cause {
            Cause::InvalidArgs(errors) => {
                let validation_errors = Some(errors.iter().map(ErrorView::from).collect());
                Self { validation_errors, ..Self::default() }
            }
            rule => Self {
                validation_errors: None,
                policy_rule: Some(rule.name()),
                policy_reason: Some(&violation.reason),
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = ValidationError)]
pub(super) struct ErrorView<'a> {
    path: &'a str,
    message: &'a str,
    keyword: &'a str,
    params: &'a Json,
}

impl<'a> From<&'a ValidationError> for ErrorView<'a> {
    fn from(ValidationError { path, message, keyword, params, .. }: &'a ValidationError) -> Self {
        Self { path, message, keyword, params }
    }
}

/// An operand that decided a condition.
#[derive(Serialize, ToSchema)]
pub(super) struct ComparedView<'a> {
    expression: &'a str,
    /// As JSON, and cut short if it is long.
    value: &'a str,
}

pub(super) fn show_compared(compared: &[(String, String)]) -> Vec<ComparedView<'_>> {
    compared.iter().map(|(expression, value)| ComparedView { expression, value }).collect()
}
