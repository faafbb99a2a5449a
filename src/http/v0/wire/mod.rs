//! This API's JSON. What is empty is left out, since the SDKs reject `null` there.

mod agent;
mod event;
mod execution;
mod step;

pub(super) use agent::{
    AgentView, BUNDLE, PROFILE, REGISTRATION, parse_bundle, parse_profile, parse_registration,
};
pub use event::EventView;
pub(super) use execution::{
    ApprovalView, COMPLETION, ExecutionView, FAILURE, NEW_EXECUTION, parse_completion,
    parse_failure, parse_new_execution,
};
pub(super) use step::{
    DELTA, DecisionView, DeltaView, STEP_ERROR, STEP_RESULT, SUBMISSION, StepView, parse_delta,
    parse_step_error, parse_step_result, parse_submission,
};

use serde_json::{Value, json};

use super::not_supported;
use crate::http::ApiError;
use crate::http::fields::Field;

/// The SDKs always send some fields of features that are not built, but send them empty.
fn refuse_unless_empty(field: Field, feature: &str) -> Result<(), ApiError> {
    let is_empty = field.raw().is_none_or(|raw| raw.text() == "\"\"") || field.list(0).is_ok();
    if is_empty { Ok(()) } else { Err(not_supported(&format!("`{}`: {feature}", field.path()))) }
}

/// What `refuse_unless_empty` lets through.
fn empty() -> Value {
    json!({ "enum": ["", []], "description": "Not supported." })
}
