//! The event log: each public change under its type, with the payload of its family.

use serde::Serialize;
use utoipa::ToSchema;

use super::execution::{OriginView, ResolutionView};
use super::step::{cancellation, denial};
use crate::domain::execution::{
    Call, DecidingRule, DispatchChange, Event, ExecutionChange, ExecutionStatus, Lease, StepChange,
    StepId,
};
use crate::domain::id::{ApprovalId, DispatchId, RunId};
use crate::domain::json::Json;
use crate::domain::run::LabelledRun;
use crate::domain::time::Timestamp;

#[derive(Serialize, ToSchema)]
#[schema(as = V0Event)]
pub struct EventView<'a> {
    execution_id: RunId,
    event_seq: u64,
    r#type: String,
    payload: Payload<'a>,
    occurred_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = V0EventPayload)]
enum Payload<'a> {
    Execution(ExecutionPayload<'a>),
    Step(StepPayload<'a>),
    Approval {
        approval_id: ApprovalId,
        step_id: Option<StepId>,
        execution_id: RunId,
        #[serde(flatten)]
        resolution: ResolutionView<'a>,
    },
    Dispatch {
        dispatch_id: DispatchId,
        execution_id: RunId,
        status: &'static str,
        attempt: u32,
    },
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = V0ExecutionPayload)]
struct ExecutionPayload<'a> {
    execution_id: Option<RunId>,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spawned_by: Option<OriginView>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_execution_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = V0StepPayload)]
struct StepPayload<'a> {
    step_id: Option<StepId>,
    step_type: &'static str,
    target: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_hash: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<UsageView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Usage)]
struct UsageView {
    input_tokens: u64,
    output_tokens: u64,
}

type Typed<'a> = (&'static str, Payload<'a>);

impl<'a> EventView<'a> {
    pub fn new(execution: &'a LabelledRun, Event { seq, at, change, call }: &'a Event) -> Self {
        let (execution_id, call) = (execution.run.id, call.as_deref());
        let (name, payload) = match change {
            ExecutionChange::Dispatch(lease, change) => of_dispatch(execution_id, *lease, change),
            ExecutionChange::Proposed(_) => ("proposed", Payload::Step(step_payload(call, None))),
            ExecutionChange::RateLimited { rule, .. } => {
                let error = Some(denial("rate_limit_exceeded", Some(&rule.id)));
                (
                    "rate_limited",
                    Payload::Step(StepPayload { error, ..step_payload(call, Some(rule)) }),
                )
            }
            ExecutionChange::Step(_, StepChange::Approval(approval_id, how)) => {
                let (resolution, step_id) =
                    (ResolutionView::from(how.as_deref()), call.map(|call| call.id));
                let name = if how.is_some() { resolution.status } else { "requested" };
                (
                    name,
                    Payload::Approval {
                        approval_id: *approval_id,
                        step_id,
                        execution_id,
                        resolution,
                    },
                )
            }
            ExecutionChange::Step(_, change) => of_step(call, change),
            _ => of_execution(execution, change),
        };
        let family = match payload {
            Payload::Execution(_) => "execution",
            Payload::Step(_) => "step",
            Payload::Approval { .. } => "approval",
            Payload::Dispatch { .. } => "dispatch",
        };
        Self {
            execution_id,
            event_seq: *seq,
            r#type: format!("{family}.{name}"),
            payload,
            occurred_at: *at,
        }
    }
}

fn of_execution<'a>(labelled: &'a LabelledRun, change: &ExecutionChange) -> Typed<'a> {
    let (run, execution) = (&labelled.run, labelled.run.execution.as_deref());
    let bare =
        |status| ExecutionPayload { execution_id: Some(run.id), status, ..Default::default() };
    let opening = |status| ExecutionPayload {
        deadline_at: execution.and_then(|own| own.deadline_at),
        session: execution.and_then(|own| own.session.as_deref()),
        ..bare(status)
    };
    let (name, payload) = match *change {
        ExecutionChange::Created => {
            let spawned_by = execution.and_then(|own| own.spawned_by).map(OriginView::from);
            ("created", ExecutionPayload { spawned_by, ..opening("pending") })
        }
        ExecutionChange::Started { previous, .. } => {
            ("started", ExecutionPayload { parent_execution_id: previous, ..opening("running") })
        }
        ExecutionChange::Blocked { suspended } => (
            "blocked",
            ExecutionPayload { reason: suspended.then_some("awaiting_steps"), ..bare("blocked") },
        ),
        ExecutionChange::Resumed => ("resumed", bare("running")),
        _ => {
            let status =
                execution.map_or(run.status.name(), |own| ExecutionStatus::of(run, own).name());
            let output =
                labelled.labels.payloads.as_ref().and_then(|payloads| payloads.output.as_ref());
            (status, ExecutionPayload { output, reason: labelled.failure_reason(), ..bare(status) })
        }
    };
    (name, Payload::Execution(payload))
}

fn step_payload<'a>(call: Option<&'a Call>, rule: Option<&'a DecidingRule>) -> StepPayload<'a> {
    StepPayload {
        step_id: call.map(|call| call.id),
        step_type: call.map_or("", |call| call.kind.name()),
        target: call.map_or("", |call| &call.target),
        rule_id: rule.map(|rule| &*rule.id),
        reason: rule.and_then(|rule| rule.reason.as_deref()),
        policy_hash: rule.and_then(|rule| rule.policy_hash.as_deref()),
        ..StepPayload::default()
    }
}

fn of_step<'a>(call: Option<&'a Call>, change: &'a StepChange) -> Typed<'a> {
    let with_error = |rule, error| StepPayload { error: Some(error), ..step_payload(call, rule) };
    let (name, payload) = match change {
        StepChange::Allowed(rule) => ("allowed", step_payload(call, rule.as_ref())),
        StepChange::AwaitingApproval(rule) => ("awaiting_approval", step_payload(call, Some(rule))),
        StepChange::Denied { rule, reason } => (
            "denied",
            with_error(rule.as_ref(), denial(reason, rule.as_ref().map(|rule| &*rule.id))),
        ),
        StepChange::Succeeded { usage, .. } => {
            let usage = usage
                .map(|usage| UsageView { input_tokens: usage.input, output_tokens: usage.output });
            ("succeeded", StepPayload { usage, ..step_payload(call, None) })
        }
        StepChange::Failed(error) => ("failed", with_error(None, error.clone())),
        StepChange::Cancelled => ("cancelled", with_error(None, cancellation())),
        _ => ("executing", step_payload(call, None)),
    };
    (name, Payload::Step(payload))
}

fn of_dispatch(execution_id: RunId, lease: Lease, change: &DispatchChange) -> Typed<'static> {
    let (name, status) = match change {
        DispatchChange::Acked => ("acked", "acked"),
        DispatchChange::Failed { .. } => ("failed", "failed"),
        DispatchChange::Discarded => ("discarded", "exhausted"),
        _ => ("queued", "pending"),
    };
    (
        name,
        Payload::Dispatch {
            dispatch_id: lease.dispatch,
            execution_id,
            status,
            attempt: lease.attempt,
        },
    )
}
