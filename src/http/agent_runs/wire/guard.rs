//! A proposed tool call, and the verdict on it.

use serde::Serialize;
use utoipa::ToSchema;

use super::run::StandingView;
use crate::domain::guard::{Cause, Objection, ToolCall, ValidationError};
use crate::domain::id::ApprovalId;
use crate::domain::json::{Json, JsonStr};
use crate::domain::run::Verdict;
use crate::domain::step::Decision;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required, view};

fields! {
    pub const GUARD: GuardFields = {
        tool_name: required(kind::name),
        args: optional(kind::json),
        context: optional(kind::json),
    };
}

pub fn parse_guard(body: JsonStr) -> Result<ToolCall, ApiError> {
    let GuardFields { tool_name, args, context } = GUARD.split(body)?;
    let tool_name = tool_name.required(Field::name)?;
    Ok(ToolCall { tool_name, args: args.json()?, context: context.json()? })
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
    #[serde(flatten)]
    objection: ObjectionView<'a>,
    retry_guidance: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    safe_result: Option<&'a Json>,
    step_index: u64,
}

impl<'a> From<&'a Verdict> for VerdictView<'a> {
    fn from(verdict: &'a Verdict) -> Self {
        let stop = verdict.stop.as_deref().map(|stop| StopView {
            approval_id: stop.approval,
            objection: (&stop.objection).into(),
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
pub(super) struct ObjectionView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation_errors: Option<Vec<ErrorView<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_reason: Option<&'a str>,
}

impl<'a> From<&'a Objection> for ObjectionView<'a> {
    fn from(objection: &'a Objection) -> Self {
        match &objection.cause {
            Cause::InvalidArgs(errors) => {
                let validation_errors = Some(errors.iter().map(ErrorView::from).collect());
                Self { validation_errors, ..Self::default() }
            }
            rule => Self {
                validation_errors: None,
                policy_rule: Some(rule.name()),
                policy_reason: Some(&objection.reason),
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
    fn from(ValidationError { path, message, keyword, params }: &'a ValidationError) -> Self {
        Self { path, message, keyword, params }
    }
}
