//! An execution, and the approvals that hold one up.

use serde::Serialize;
use utoipa::ToSchema;

use super::{empty, refuse_unless_empty};
use crate::domain::access::principal;
use crate::domain::approval::{Approval, ClosedReason, Decider, Resolution};
use crate::domain::execution::{Conclusion, ExecutionStatus, NewExecution, Origin, StepId};
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::{Json, string_lossy};
use crate::domain::run::LabelledRun;
use crate::domain::time::Timestamp;
use crate::engine::Engine;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required, view};

fields! {
    pub const NEW_EXECUTION: NewExecutionFields = {
        agent_id: required(kind::name),
        input: optional(kind::json),
        session: optional(kind::name),
        idempotency_key: optional(kind::name),
        parent_execution_id: optional(kind::id),
        spawned_by: optional(|| ORIGIN.schema()),
        subject: optional(kind::name),
        on_behalf_of: optional(empty),
    };
    const ORIGIN: OriginFields = {
        execution_id: required(kind::id),
        step_id: required(kind::step_id),
    };
    pub const COMPLETION: CompletionFields = {
        output: optional(kind::json),
        state: optional(kind::json),
    };
    pub const FAILURE: FailureFields = {
        error: optional(kind::text),
    };
}

pub fn parse_new_execution(text: &str) -> Result<(String, NewExecution), ApiError> {
    let given = NEW_EXECUTION.read(text)?;
    refuse_unless_empty(given.on_behalf_of, "identities")?;
    let spawned_by =
        given.spawned_by.object(&ORIGIN, |OriginFields { execution_id, step_id }| {
            let step = step_id.required(|step| {
                step.expect("a step's id", |text| string_lossy(text)?.parse().ok())
            })?;
            Ok(Origin { execution: execution_id.required(read_id)?, step })
        })?;
    let new = NewExecution {
        input: given.input.json()?,
        session: read_label(given.session)?,
        previous: read_id(given.parent_execution_id)?,
        idempotency_key: read_label(given.idempotency_key)?,
        spawned_by,
        subject: given.subject.name()?.map(Into::into),
        trace_parent: None,
    };
    Ok((given.agent_id.required(Field::name)?, new))
}

fn read_id(field: Field) -> Result<Option<RunId>, ApiError> {
    field.expect("a UUID", |text| string_lossy(text)?.parse().ok())
}

fn read_label(field: Field) -> Result<Option<String>, ApiError> {
    match field.name()? {
        Some(label) if label.contains('\0') => Err(field.invalid("must not contain NUL")),
        label => Ok(label),
    }
}

pub fn parse_completion(text: &str) -> Result<Conclusion, ApiError> {
    let CompletionFields { output, state } = COMPLETION.read(text)?;
    Ok(Conclusion::Completed { output: output.json()?, state: state.json()? })
}

pub fn parse_failure(text: &str) -> Result<Conclusion, ApiError> {
    Ok(Conclusion::Failed(FAILURE.read(text)?.error.text()?.unwrap_or_default()))
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Execution)]
pub struct ExecutionView<'a> {
    id: RunId,
    agent_id: String,
    input: Option<&'a Json>,
    #[schema(schema_with = view::execution_status)]
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_reason: Option<&'a str>,
    created_at: Timestamp,
    updated_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_execution_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spawned_by: Option<OriginView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_by: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Origin)]
pub(super) struct OriginView {
    execution_id: RunId,
    step_id: StepId,
}

impl From<Origin> for OriginView {
    fn from(Origin { execution, step }: Origin) -> Self {
        Self { execution_id: execution, step_id: step }
    }
}

impl<'a> ExecutionView<'a> {
    pub fn new(labelled: &'a LabelledRun, engine: &Engine) -> Self {
        let LabelledRun { run, labels } = labelled;
        let (execution, payloads) = (run.execution.as_deref(), labels.payloads.as_deref());
        Self {
            id: run.id,
            agent_id: engine.agent_name(run.agent),
            input: payloads.and_then(|payloads| payloads.input.as_ref()),
            status: execution.map_or(run.status.name(), |own| ExecutionStatus::of(run, own).name()),
            output: payloads.and_then(|payloads| payloads.output.as_ref()),
            failure_reason: labelled.failure_reason().filter(|reason| !reason.is_empty()),
            created_at: run.started_at,
            updated_at: run.updated_at,
            deadline_at: execution.and_then(|own| own.deadline_at),
            session: execution.and_then(|own| own.session.as_deref()),
            parent_execution_id: execution.and_then(|own| own.previous),
            idempotency_key: execution.and_then(|own| own.idempotency_key.as_deref()),
            spawned_by: execution.and_then(|own| own.spawned_by).map(OriginView::from),
            subject: run.shares().subject.as_deref(),
            created_by: execution.map(|own| {
                engine.person_label(own.created_by).unwrap_or_else(|| principal(own.created_by))
            }),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Approval)]
pub struct ApprovalView<'a> {
    id: ApprovalId,
    step_id: Option<StepId>,
    execution_id: RunId,
    #[serde(flatten)]
    resolution: ResolutionView<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    approvers: Vec<String>,
    /// With `approvals` and `waiting_for`, only where one approval may not be enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals_needed: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals: Option<Vec<SignatureView<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waiting_for: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    /// It was open in a backup that has been restored, so its step may have run since.
    #[serde(skip_serializing_if = "Option::is_none")]
    may_have_run: Option<bool>,
    timeout_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_at: Option<Timestamp>,
    created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Signature)]
struct SignatureView<'a> {
    by: &'a str,
    at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub(super) struct ResolutionView<'a> {
    pub status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by: Option<&'a str>,
    /// If the key that decided has another name.
    #[serde(skip_serializing_if = "Option::is_none")]
    decided_by_key_name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rationale: Option<&'a str>,
}

impl<'a> From<Option<&'a Resolution>> for ResolutionView<'a> {
    fn from(resolution: Option<&'a Resolution>) -> Self {
        let mut decided_by_key_name = None;
        let (decided_by, rationale) = match resolution {
            Some(Resolution::Approved { by, .. } | Resolution::Denied { by }) => {
                decided_by_key_name = by.key_name.as_deref().filter(|_| by.key_name != by.name);
                (by.name.as_deref(), by.note.as_deref())
            }
            Some(Resolution::Expired(ClosedReason::Timeout)) => (None, Some("timeout")),
            Some(Resolution::Expired(_)) => (None, Some("execution_cancelled")),
            None => (None, None),
        };
        let status =
            resolution.map_or("pending", |resolution| resolution.status().name_for_executions());
        Self { status, decided_by, decided_by_key_name, rationale }
    }
}

impl<'a> From<&'a Approval> for ApprovalView<'a> {
    fn from(approval: &'a Approval) -> Self {
        let (required, needed) = (approval.requirements(), approval.approvals_needed());
        let signature = |(at, by): (_, &'a Decider)| SignatureView { by: by.label(), at };
        let takes_several = needed > 1 || required.list.len() > 1;
        Self {
            id: approval.id,
            step_id: approval.step,
            execution_id: approval.run,
            resolution: approval.resolution().into(),
            approvers: required.approvers(),
            approvals_needed: takes_several.then_some(needed),
            approvals: takes_several.then(|| approval.signatures().map(signature).collect()),
            waiting_for: approval.waiting_for().filter(|_| takes_several),
            message: approval.message.as_deref(),
            may_have_run: approval.progress.may_have_run.then_some(true),
            timeout_at: approval.expires_at,
            decided_at: approval.progress.resolution.as_ref().map(|(at, _)| *at),
            created_at: approval.created_at,
        }
    }
}
