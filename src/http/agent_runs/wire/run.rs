//! Starting, ending and showing a run.

use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::budget::CostView;
use crate::domain::budget::{Budget, Spend};
use crate::domain::id::{AgentId, RunId};
use crate::domain::money::Money;
use crate::domain::run::{Ending, LabelledRun, NewRun, Phase, Run, Standing};
use crate::domain::time::Timestamp;
use crate::engine::CallMarks;
use crate::http::ApiError;
use crate::http::error::HaltView;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, view};

fields! {
    pub const BUDGET: BudgetFields = {
        max_steps: optional(kind::count),
        max_tokens: optional(kind::count),
        max_usd: optional(kind::money),
    };
    const NEW_RUN: NewRunFields = {
        agent: optional(kind::agent),
        agent_id: optional(kind::agent),
        goal: optional(kind::text),
        external_id: optional(kind::text),
        subject: optional(kind::name),
        session: optional(|| kind::described(kind::name(), "Joins the runs of one conversation.")),
        parent_run_id: optional(kind::id),
        budget: optional(|| BUDGET.schema()),
        max_steps: optional(kind::count),
        max_tokens: optional(kind::count),
        max_usd: optional(kind::money),
    }.ignoring(&[
        "id",
        "run_id",
        "status",
        "halt_reason",
        "halt_scope",
        "reserved",
        "presumed",
        "steps",
        "step_count",
        "tokens",
        "usd",
        "late",
        "summary",
        "started_at",
        "ended_at",
    ]);
}

const ENDINGS: [Phase; 2] = [Phase::Completed, Phase::Failed];

fields! {
    pub const ENDING: EndingFields = {
        status: optional(|| kind::one_of(&ENDINGS, Phase::name)),
        summary: optional(kind::text),
    };
}

pub fn new_run_schema() -> Value {
    let mut schema = NEW_RUN.schema();
    schema["anyOf"] = json!(["agent", "agent_id"].map(|name| kind::object([(name, kind::text())])));
    schema
}

/// A run that was read can be posted back, so `agent_id` and `budget` are honoured too: ignoring
/// a `budget` would leave the run uncapped.
pub fn parse_new_run(text: &str) -> Result<(String, NewRun), ApiError> {
    let given = NEW_RUN.read(text)?;
    let NewRunFields { max_steps, max_tokens, max_usd, .. } = given;
    let agent = given.agent.required(|agent| Ok(agent.text()?.or(given.agent_id.text()?)))?;
    let nested = given.budget.object(&BUDGET, read_budget)?;
    let budget = read_budget(BudgetFields { max_steps, max_tokens, max_usd })?
        .or(nested.unwrap_or_default());
    let (goal, external_id, subject) =
        (given.goal.text()?, given.external_id.text()?, given.subject.name()?.map(Into::into));
    let parent = given.parent_run_id.text()?.map(|id| id.parse()).transpose()?;
    Ok((
        agent,
        NewRun {
            goal,
            external_id,
            budget,
            subject,
            parent,
            session: given.session.name()?,
            trace_parent: None,
        },
    ))
}

pub(super) fn read_budget(given: BudgetFields<Field>) -> Result<Budget, ApiError> {
    Ok(Budget {
        steps: given.max_steps.count()?,
        tokens: given.max_tokens.count()?,
        usd: given.max_usd.money()?,
    })
}

pub fn parse_ending(text: &str) -> Result<Ending, ApiError> {
    let EndingFields { status, summary } = ENDING.read(text)?;
    let status = status.one_of(&ENDINGS, Phase::name)?;
    Ok(Ending { failed: status == Some(Phase::Failed), summary: summary.text()? })
}

#[derive(Serialize, ToSchema)]
pub(super) struct BudgetView {
    max_steps: Option<u64>,
    max_tokens: Option<u64>,
    max_usd: Option<Money>,
}

impl From<Budget> for BudgetView {
    fn from(Budget { steps, tokens, usd }: Budget) -> Self {
        Self { max_steps: steps, max_tokens: tokens, max_usd: usd }
    }
}

/// What is left of a budget, or what has been spent.
#[derive(Serialize, ToSchema)]
pub(super) struct AmountsView {
    steps: Option<u64>,
    tokens: Option<u64>,
    usd: Option<Money>,
}

impl From<Budget> for AmountsView {
    fn from(Budget { steps, tokens, usd }: Budget) -> Self {
        Self { steps, tokens, usd }
    }
}

impl From<Spend> for AmountsView {
    fn from(Spend { steps, tokens, usd }: Spend) -> Self {
        Self { steps: Some(steps), tokens: Some(tokens), usd: Some(usd) }
    }
}

/// The fields that tell a loop whether to go on.
#[derive(Serialize, ToSchema)]
pub(super) struct StandingView {
    halt: bool,
    #[serde(flatten)]
    why: HaltView,
    budget_remaining: AmountsView,
}

impl From<Standing> for StandingView {
    fn from(Standing { status, remaining }: Standing) -> Self {
        Self {
            halt: status.halt_reason().is_some(),
            why: status.into(),
            budget_remaining: remaining.into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct StatusView {
    #[schema(schema_with = view::run_status)]
    status: &'static str,
    #[serde(flatten)]
    why: HaltView,
}

impl From<&Run> for StatusView {
    fn from(Run { status, .. }: &Run) -> Self {
        Self { status: status.name(), why: (*status).into() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = StartedRun)]
pub struct StartedView {
    run_id: RunId,
    agent_id: AgentId,
    #[serde(flatten)]
    status: StatusView,
    budget: BudgetView,
}

impl From<&Run> for StartedView {
    fn from(run: &Run) -> Self {
        Self { run_id: run.id, agent_id: run.agent, status: run.into(), budget: run.budget.into() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = RunSummary)]
pub struct SummaryView {
    id: RunId,
    #[serde(flatten)]
    status: StatusView,
    // A trace leaves this count out, since its `steps` is the list of steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<u64>,
    tokens: u64,
    usd: Money,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
}

impl From<&Run> for SummaryView {
    fn from(run: &Run) -> Self {
        let &Run { id, spent: Spend { steps, tokens, usd }, started_at, ended_at, .. } = run;
        Self { id, status: run.into(), steps: Some(steps), tokens, usd, started_at, ended_at }
    }
}

#[derive(Serialize, ToSchema)]
pub struct RunView<'a> {
    #[serde(flatten)]
    totals: SummaryView,
    agent_id: AgentId,
    goal: Option<&'a str>,
    external_id: Option<&'a str>,
    summary: Option<&'a str>,
    budget: BudgetView,
    late: AmountsView,
    reserved: CostView,
    presumed: CostView,
    subject: Option<&'a str>,
    session: Option<&'a str>,
    parent_run_id: Option<RunId>,
    step_count: u64,
}

impl<'a> From<&'a LabelledRun> for RunView<'a> {
    fn from(LabelledRun { run, labels }: &'a LabelledRun) -> Self {
        Self {
            totals: run.into(),
            agent_id: run.agent,
            goal: labels.goal.as_deref(),
            external_id: labels.external_id.as_deref(),
            summary: labels.summary.as_deref(),
            budget: run.budget.into(),
            late: run.late.into(),
            reserved: run.reserved().into(),
            presumed: run.presumed().into(),
            subject: run.shares().subject.as_deref(),
            session: run.session(),
            parent_run_id: run.parent(),
            step_count: run.spent.steps - run.shares().steps_below,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = ListedRun)]
pub struct ListedRunView<'a> {
    #[serde(flatten)]
    run: RunView<'a>,
    blocked_calls: u64,
    waiting_calls: u64,
}

impl<'a> From<&'a (LabelledRun, CallMarks)> for ListedRunView<'a> {
    fn from((run, marks): &'a (LabelledRun, CallMarks)) -> Self {
        Self { run: run.into(), blocked_calls: marks.blocked, waiting_calls: marks.waiting }
    }
}

impl RunView<'_> {
    pub fn without_steps(mut self) -> Self {
        self.totals.steps = None;
        self
    }
}
