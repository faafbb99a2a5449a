//! A replay's request and report.

use std::ops::Range;

use serde::Serialize;
use utoipa::ToSchema;

use super::agent::{GuardSettings, MAX_REPEATS, TIMEZONE, UNKNOWN_TOOLS, read_guard_settings};
use super::tool::{patches_schema, read_patches};
use crate::domain::agent::Edit;
use crate::domain::id::{AgentId, ReplayId, RunId};
use crate::domain::json::string_lossy;
use crate::domain::replay::{Replay, ReplayReport};
use crate::domain::time::Timestamp;
use crate::domain::tool_patch::ToolPatch;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional};
use crate::http::query::{A_TIME, read_time};
use crate::http::{ApiError, Limits};

fields! {
    pub const REPLAY: ReplayFields = {
        agent_id: optional(kind::agent),
        tools: optional(patches_schema),
    };
    pub const AGENT_REPLAY: AgentReplayFields = {
        tools: optional(patches_schema),
        replace: optional(|| {
            kind::described(kind::flag(), "Whether `tools` is the whole new list.")
        }),
        since: optional(kind::time),
        until: optional(kind::time),
        timezone: TIMEZONE,
        unknown_tools: UNKNOWN_TOOLS,
        max_repeats: MAX_REPEATS,
    };
}

/// The agent to start from, if not the run's own, and the patches to its tools.
pub fn parse_replay(
    text: &str,
    limits: Limits,
) -> Result<(Option<String>, Vec<ToolPatch>), ApiError> {
    let ReplayFields { agent_id, tools } = REPLAY.read(text)?;
    Ok((agent_id.text()?, read_patches(tools, limits)?.unwrap_or_default()))
}

pub struct AgentReplay {
    pub patches: Vec<ToolPatch>,
    pub replace: bool,
    pub settings: Edit,
    pub span: Range<Timestamp>,
}

pub fn parse_agent_replay(text: &str, limits: Limits) -> Result<AgentReplay, ApiError> {
    let given = AGENT_REPLAY.read(text)?;
    let AgentReplayFields { timezone, unknown_tools, max_repeats, .. } = given;
    let time = |field: Field| field.expect(A_TIME, |text| read_time(&string_lossy(text)?));
    Ok(AgentReplay {
        patches: read_patches(given.tools, limits)?.unwrap_or_default(),
        replace: given.replace.flag()?.unwrap_or_default(),
        settings: read_guard_settings(GuardSettings { timezone, unknown_tools, max_repeats })?,
        span: time(given.since)?.unwrap_or_default()..time(given.until)?.unwrap_or(Timestamp::MAX),
    })
}

#[derive(Serialize, ToSchema)]
pub struct AgentReplayView<'a> {
    agent_id: AgentId,
    report: ReportView<'a>,
}

impl<'a> AgentReplayView<'a> {
    pub fn new(agent_id: AgentId, report: &'a ReplayReport) -> Self {
        Self { agent_id, report: ReportView::new(report, true) }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ReplayView<'a> {
    id: ReplayId,
    run_id: RunId,
    agent_id: AgentId,
    created_at: Timestamp,
    report: ReportView<'a>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ReplayReport)]
struct ReportView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    runs: Option<u64>,
    total_steps: u64,
    tool_calls_evaluated: u64,
    unchanged: u64,
    newly_blocked: u64,
    newly_allowed: u64,
    escalation_changes: u64,
    validation_now_failing: u64,
    skipped: u64,
    changes: Vec<ChangeView<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ReplayChange)]
struct ChangeView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    run_id: Option<RunId>,
    step_index: u64,
    tool_name: &'a str,
    before: &'static str,
    after: &'static str,
    reason: &'a str,
}

impl<'a> From<&'a Replay> for ReplayView<'a> {
    fn from(Replay { id, run, agent, created_at, report, .. }: &'a Replay) -> Self {
        let report = ReportView::new(report, false);
        Self { id: *id, run_id: *run, agent_id: *agent, created_at: *created_at, report }
    }
}

impl<'a> ReportView<'a> {
    fn new(report: &'a ReplayReport, of_many_runs: bool) -> Self {
        let changes = report.changes.iter().map(|change| ChangeView {
            run_id: of_many_runs.then_some(change.run),
            step_index: change.step_index,
            tool_name: &change.tool_name,
            before: change.before.name(),
            after: change.after.name(),
            reason: &change.reason,
        });
        Self {
            runs: of_many_runs.then_some(report.runs),
            total_steps: report.total_steps,
            tool_calls_evaluated: report.evaluated(),
            unchanged: report.unchanged,
            newly_blocked: report.newly_blocked,
            newly_allowed: report.newly_allowed,
            escalation_changes: report.escalation_changes,
            validation_now_failing: report.validation_now_failing,
            skipped: report.skipped,
            changes: changes.collect(),
        }
    }
}
