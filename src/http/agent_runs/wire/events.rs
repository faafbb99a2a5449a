//! What the server says unasked: stream messages and webhooks.

use bytestring::ByteString;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use super::{ApprovalView, RunView, StepView};
use crate::domain::delivery::{Attempt, Delivery, Topic};
use crate::domain::id::{AgentId, ApprovalId, DeliveryId, ExtractionId, RunId, WebhookId};
use crate::domain::run::Phase;
use crate::domain::time::Timestamp;
use crate::engine::{Announcement, Happening, Notice};
use crate::http::dashboard::approval_path;
use crate::http::respond::encode;

#[derive(Serialize)]
struct Message<Data> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<AgentId>,
    at: Timestamp,
    data: Data,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject<'a> {
    Run(RunView<'a>),
    Step(StepView<'a>),
    Approval(ApprovalView<'a>),
}

fn text(message: &impl Serialize) -> ByteString {
    encode(message).try_into().expect("JSON is UTF-8")
}

pub fn connected_message(agent_id: Option<AgentId>, at: Timestamp) -> ByteString {
    text(&Message { r#type: "connected", run_id: None, agent_id, at, data: json!({}) })
}

pub fn stream_message(notice: &Notice) -> ByteString {
    let (r#type, data) = match &notice.happening {
        Happening::RunStarted(run) => ("run.started", Subject::Run(run.into())),
        Happening::RunResumed(run) => ("run.resumed", Subject::Run(run.into())),
        Happening::RunStopped(run) => {
            let name = match run.run.status.phase() {
                Phase::Completed => "run.completed",
                Phase::Failed => "run.failed",
                Phase::Halted | Phase::Running => "run.halted",
            };
            (name, Subject::Run(run.into()))
        }
        Happening::Step { index, step } => ("step", Subject::Step(StepView::new(*index, step))),
        Happening::ApprovalRequested(approval) => {
            ("approval.requested", Subject::Approval((&**approval).into()))
        }
        Happening::ApprovalUpdated(approval) => {
            ("approval.updated", Subject::Approval((&**approval).into()))
        }
        Happening::ApprovalResolved(approval) => {
            ("approval.resolved", Subject::Approval((&**approval).into()))
        }
    };
    let (run_id, agent_id) = (Some(notice.run), Some(notice.agent));
    text(&Message { r#type, run_id, agent_id, at: notice.at, data })
}

pub fn webhook_body(
    Announcement { topic, approval, run, agent }: &Announcement,
    public_url: &str,
) -> Vec<u8> {
    #[derive(Serialize)]
    struct Body<'a> {
        event: &'static str,
        approval: ApprovalView<'a>,
        approval_url: String,
        agent: serde_json::Value,
        run: serde_json::Value,
        timestamp: Timestamp,
    }
    let resolved_at = approval.progress.resolution.as_ref().map(|(at, _)| *at);
    let (goal, external_id) = (&run.labels.goal, &run.labels.external_id);
    encode(&Body {
        event: topic.name(),
        approval: approval.into(),
        approval_url: format!("{public_url}{}", approval_path(approval.id)),
        agent: json!({ "id": agent.id, "name": agent.settings.name }),
        run: json!({ "id": run.run.id, "goal": goal, "external_id": external_id }),
        timestamp: resolved_at.unwrap_or(approval.created_at),
    })
}

#[derive(Serialize, ToSchema)]
pub struct DeliveryView<'a> {
    id: DeliveryId,
    event: &'static str,
    #[serde(flatten)]
    about: About,
    status: &'static str,
    attempt_count: u32,
    attempts: Vec<AttemptView<'a>>,
    next_attempt_at: Option<Timestamp>,
    created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum About {
    Approval { agent_id: AgentId, run_id: RunId, approval_id: ApprovalId },
    Execution { webhook_id: WebhookId, execution_id: ExtractionId },
}

#[derive(Serialize, ToSchema)]
#[schema(as = DeliveryAttempt)]
struct AttemptView<'a> {
    at: Timestamp,
    status_code: Option<u16>,
    error: Option<&'a str>,
}

impl<'a> From<&'a Delivery> for DeliveryView<'a> {
    fn from(delivery: &'a Delivery) -> Self {
        let attempt = |Attempt { at, outcome }: &'a Attempt| {
            let status = outcome.status();
            AttemptView { at: *at, status_code: status.ok(), error: status.err() }
        };
        let about = match delivery.topic {
            Topic::ApprovalRequested(of) | Topic::ApprovalResolved(of) => {
                About::Approval { agent_id: of.agent, run_id: of.run, approval_id: of.id }
            }
            Topic::ExtractionEnded { webhook, extraction, .. } => {
                About::Execution { webhook_id: webhook, execution_id: extraction }
            }
        };
        Self {
            id: delivery.id,
            event: delivery.topic.name(),
            about,
            status: delivery.status().name(),
            attempt_count: delivery.attempt_count,
            attempts: delivery.attempts.iter().map(attempt).collect(),
            next_attempt_at: delivery.next_due(),
            created_at: delivery.created_at,
        }
    }
}
