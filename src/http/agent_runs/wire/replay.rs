//! A replay's request and report.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::agent::{
    BUNDLE, GuardSettings, MAX_REPEATS, POLICIES, TIMEZONE, UNKNOWN_TOOLS, read_bundle,
    read_guard_settings,
};
use super::policy::read_policies;
use super::tool::{patches_schema, read_patches};
use crate::domain::agent::{AgentConfig, Edit};
use crate::domain::id::{AgentId, ReplayId, RunId};
use crate::domain::json::string_lossy;
use crate::domain::replay::{Against, Cursor, Replay, ReplayReport, Selection, Unlisted};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::domain::tool_patch::ToolPatch;
use crate::engine::ReplayPlan;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{Unnamed, kind, optional};
use crate::http::{ApiError, Limits};

const AGAINST: Unnamed = optional(|| kind::one_of(&Against::ALL, Against::name));
const DECISIONS: [Decision; 3] = [Decision::Allow, Decision::Block, Decision::Escalate];
const USUAL_CHANGES: u64 = 100;
const MOST_CHANGES: u64 = 1000;

fields! {
    pub const REPLAY: ReplayFields = {
        agent_id: optional(kind::agent),
        tools: optional(patches_schema),
        bundle: BUNDLE,
        policies: POLICIES,
        against: AGAINST,
    };
    pub const AGENT_REPLAY: AgentReplayFields = {
        tools: optional(patches_schema),
        bundle: BUNDLE,
        policies: POLICIES,
        against: AGAINST,
        replace: optional(|| {
            kind::described(kind::flag(), "Whether `tools` is the whole new list.")
        }),
        since: optional(kind::time),
        until: optional(kind::time),
        timezone: TIMEZONE,
        unknown_tools: UNKNOWN_TOOLS,
        max_repeats: MAX_REPEATS,
        filter: optional(|| {
            kind::described(kind::text(), "Lists the changes whose tool, rule or reason holds this.")
        }),
        decision: optional(|| kind::one_of(&DECISIONS, Decision::name)),
        limit: optional(|| kind::between(1, MOST_CHANGES)),
        cursor: optional(|| kind::matching("^[0-9]{1,18}-[0-9]{1,18}-[0-9]{1,18}$")),
    };
}

/// The change that a replay tries.
pub struct Tried {
    pub patches: Vec<ToolPatch>,
    /// Whether `patches` is the whole new list of tools.
    pub replace: bool,
    pub settings: Edit,
    pub against: Against,
}

impl Tried {
    pub fn applied_to(self, mut config: AgentConfig) -> ReplayPlan {
        if self.replace {
            config.tools = Arc::default();
        }
        config.agent.settings = self.settings.applied_to(config.agent.settings);
        ReplayPlan { config, patches: self.patches, against: self.against }
    }
}

/// With the agent to start from, if that is not the run's own.
pub fn parse_replay(text: &str, limits: Limits) -> Result<(Tried, Option<String>), ApiError> {
    let ReplayFields { agent_id, tools, bundle, policies, against } = REPLAY.read(text)?;
    let bundle = bundle.change(|bundle| read_bundle(bundle, limits))?;
    let tried = Tried {
        patches: read_patches(tools, limits)?.unwrap_or_default(),
        replace: false,
        settings: Edit {
            bundle,
            policies: policies.change(read_policies)?.map(Option::unwrap_or_default),
            ..Edit::default()
        },
        against: against.one_of(&Against::ALL, Against::name)?.unwrap_or(Against::Record),
    };
    Ok((tried, agent_id.text()?))
}

/// With the span in which the runs started.
pub fn parse_agent_replay(
    text: &str,
    limits: Limits,
) -> Result<(Tried, Range<Timestamp>, Selection), ApiError> {
    let given = AGENT_REPLAY.read(text)?;
    let AgentReplayFields { timezone, unknown_tools, max_repeats, bundle, policies, .. } = given;
    let settings = GuardSettings { timezone, unknown_tools, max_repeats, bundle, policies };
    let (settings, patches) =
        (read_guard_settings(settings, limits)?, read_patches(given.tools, limits)?);
    let replace = given.replace.flag()?.unwrap_or_default();
    // With no edit, the rules in force could only be compared with themselves.
    let is_edit = patches.is_some() || replace || settings != Edit::default();
    let usual = if is_edit { Against::Rules } else { Against::Record };
    let against = given.against.one_of(&Against::ALL, Against::name)?.unwrap_or(usual);
    let span = read_span(given.since, given.until)?;
    let limit = given.limit.count()?.unwrap_or(USUAL_CHANGES);
    if !(1..=MOST_CHANGES).contains(&limit) {
        return Err(given.limit.invalid(format_args!("must be from 1 to {MOST_CHANGES}")));
    }
    let selection = Selection {
        filter: given.filter.text()?,
        decision: given.decision.one_of(&DECISIONS, Decision::name)?,
        after: given
            .cursor
            .expect("a `next_cursor`", |text| Cursor::parse(&string_lossy(text)?))?,
        limit: limit as usize,
    };
    let patches = patches.unwrap_or_default();
    Ok((Tried { patches, replace, settings, against }, span, selection))
}

pub(super) fn read_span(since: Field, until: Field) -> Result<Range<Timestamp>, ApiError> {
    Ok(since.time()?.unwrap_or_default()..until.time()?.unwrap_or(Timestamp::MAX))
}

#[derive(Serialize, ToSchema)]
pub struct AgentReplayView<'a> {
    agent_id: AgentId,
    report: ReportView<'a>,
    /// The changes that fit `filter` and `decision`, listed or not.
    matching: u64,
    /// Send it as `cursor`, with the same request, for the changes that follow.
    next_cursor: Option<String>,
}

impl<'a> AgentReplayView<'a> {
    pub fn new(agent_id: AgentId, report: &'a ReplayReport, unlisted: Unlisted) -> Self {
        let (matching, next_cursor) = (unlisted.matching, unlisted.next.map(|at| at.to_string()));
        Self { agent_id, report: ReportView::new(report, true), matching, next_cursor }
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
    against: &'static str,
    total_steps: u64,
    tool_calls_evaluated: u64,
    unchanged: u64,
    newly_blocked: u64,
    newly_allowed: u64,
    escalation_changes: u64,
    validation_now_failing: u64,
    skipped: u64,
    not_judged: Vec<NotJudged>,
    /// Up to 1,000 of the calls that were skipped for their redacted values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    redacted_calls: Vec<RedactedCallView<'a>>,
    changes: Vec<ChangeView<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RedactedCall)]
struct RedactedCallView<'a> {
    run_id: RunId,
    step_index: u64,
    tool_name: &'a str,
}

/// Calls that were skipped for one reason.
#[derive(Serialize, ToSchema)]
struct NotJudged {
    reason: &'static str,
    message: &'static str,
    count: u64,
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
    rule: Option<&'a str>,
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
            rule: change.rule.as_deref(),
        });
        let redacted_calls = report.redacted_calls.iter().map(|own| RedactedCallView {
            run_id: own.run,
            step_index: own.step_index,
            tool_name: &own.tool_name,
        });
        let not_judged = report.not_judged.iter().map(|&(why, count)| {
            let (reason, message) = why.words();
            NotJudged { reason, message, count }
        });
        Self {
            runs: of_many_runs.then_some(report.runs),
            against: report.against.name(),
            total_steps: report.total_steps,
            tool_calls_evaluated: report.evaluated(),
            unchanged: report.unchanged,
            newly_blocked: report.newly_blocked,
            newly_allowed: report.newly_allowed,
            escalation_changes: report.escalation_changes,
            validation_now_failing: report.validation_now_failing,
            skipped: report.skipped,
            not_judged: not_judged.collect(),
            redacted_calls: redacted_calls.collect(),
            changes: changes.collect(),
        }
    }
}
