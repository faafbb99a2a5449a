//! The API's JSON: `parse_*` reads a request, and each `*View` is an answer.

mod agent;
mod approval;
mod budget;
mod events;
mod gateway;
mod guard;
mod policy;
mod redact;
mod replay;
mod resume;
mod run;
mod step;
mod suggestion;
mod tool;

pub(super) use agent::{AGENT, IF_VERSION, VersionView};
pub use agent::{AgentView, parse_edit, parse_new_agent, read_bundle};

pub use approval::ApprovalView;
pub(super) use approval::{APPROVE, DENY, parse_approve, parse_deny};
pub(super) use budget::{
    BrakesView, BucketView, NewHold, ReleasedView, ReservationView, TOP_UP, parse_reservation,
    parse_top_up, reservation_schema,
};
pub(super) use events::{connected_message, stream_message};
pub use guard::parse_guard;
pub(super) use guard::{GUARD, VerdictView};
pub(super) use replay::{
    AGENT_REPLAY, AgentReplayView, REPLAY, ReplayView, parse_agent_replay, parse_replay,
};
pub(super) use resume::{CHECKPOINT, CheckpointView, ResumeView, SavedView, parse_checkpoint};
pub(super) use run::{
    ENDING, ListedRunView, RunView, StartedView, SummaryView, new_run_schema, parse_ending,
    parse_new_run,
};
pub use step::parse_step;
pub(super) use step::{STEP, StepReceipt, StepView};
pub(super) use suggestion::{SUGGEST, SuggestionView, parse_suggest};
pub use tool::read_schema;
pub(super) use tool::{SuppliedView, TOOL_SCHEMAS, parse_tool_schemas};

use crate::http::response::respond::Measure;
