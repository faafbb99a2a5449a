//! The live stream's messages.

use bytestring::ByteString;
use serde::Serialize;
use serde_json::json;

use super::{ApprovalView, RunView, StepView};
use crate::domain::id::{AgentId, RunId};
use crate::domain::run::Phase;
use crate::domain::time::Timestamp;
use crate::engine::{Happening, Notice};
use crate::http::response::respond::encode;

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
    let (r#type, data) = match &*notice.happening {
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
