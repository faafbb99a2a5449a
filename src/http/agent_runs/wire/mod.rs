//! The API's JSON: `parse_*` reads a request, and each `*View` is an answer.

mod agent;
mod approval;
mod events;
mod guard;
mod replay;
mod run;
mod step;
mod tool;

pub(super) use agent::{AGENT, VersionView, parse_edit};
pub use agent::{AgentView, parse_new_agent};

pub(super) use approval::{APPROVE, ApprovalView, DENY, parse_approve, parse_deny};
pub use events::webhook_body;
pub(super) use events::{DeliveryView, connected_message, stream_message};
pub use guard::parse_guard;
pub(super) use guard::{GUARD, VerdictView};
pub(super) use replay::{REPLAY, ReplayView, parse_replay};
pub(super) use run::{
    CHECKPOINT, CheckpointView, ENDING, ResumeView, RunView, SavedView, StartedView, SummaryView,
    new_run_schema, parse_checkpoint, parse_ending, parse_new_run,
};
pub(super) use step::{STEP, StepReceipt, StepView, parse_step};
pub(super) use tool::patch_tools;
pub use tool::read_schema;

use crate::http::respond::Measure;
