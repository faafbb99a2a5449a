//! The lists of agent runs, of durable executions, and of both.

use maud::{Markup, html};

use super::calls::CALLS;
use super::range::{Range, range_menu};
use super::{ROWS, rows};
use crate::domain::execution::ExecutionStatus;
use crate::domain::id::RunId;
use crate::domain::run::{LabelledRun, Phase, Run};
use crate::engine::{AllRunsFilter, CallMarks, ExecutionFilter, Page, RunFilter};
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, counted, matches, roughly, span, spend};
use crate::http::dashboard::parts::forms::{agent_choice, chip, filters, search};
use crate::http::dashboard::parts::json::gist;
use crate::http::dashboard::parts::text::{prose, text};
use crate::http::dashboard::parts::widgets::{
    badge, heading, nothing, pager, short_id, status_choices, steppers, tabs,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};
use crate::http::request::query::Paging;

pub const AGENT_RUNS: (&str, &str) = ("Agent runs", "/ui/runs");
pub const ALL: (&str, &str) = ("Both", "/ui/all-runs");
pub const DURABLE: (&str, &str) = ("Durable executions", "/ui/durable-executions");

pub fn path(id: RunId) -> String {
    format!("/ui/runs/{id}")
}

pub fn link(id: RunId) -> Markup {
    html! { a.mono href=(path(id)) { (short_id(id)) } }
}

pub fn title(LabelledRun { run, labels }: &LabelledRun) -> Markup {
    let input = labels.payloads.as_ref().and_then(|payloads| payloads.input.as_ref());
    match (labels.goal.as_deref().filter(|goal| !goal.trim().is_empty()), input) {
        (Some(goal), _) => prose(goal, 200),
        (None, Some(input)) => gist(input.text(), 120),
        (None, None) => html! { "Run " (short_id(run.id)) },
    }
}

pub fn status(run: &Run) -> Markup {
    badge(
        run.execution
            .as_ref()
            .map_or(run.status.name(), |own| ExecutionStatus::of(run, own).name()),
    )
}

pub fn spent(run: &Run) -> String {
    spend(run.spent.usd, run.has_unpriced_steps())
}

/// Such a run is still listed as running, until its next call halts it.
pub fn kill_note(visit: &Visit, run: &Run) -> Markup {
    let is_doomed = run.is_running() && visit.engine.is_killed(run.agent);
    html! { @if is_doomed { " · " span.alarm { "kill switch is on" } } }
}

pub fn duration(visit: &Visit, run: &Run) -> String {
    span(run.ended_at.unwrap_or_else(|| visit.engine.now()).since(run.started_at))
}

pub async fn list(visit: Visit) -> Shown {
    let within = Range::chosen(&visit, "within")?;
    let filter = RunFilter {
        words: visit.param("q").words()?,
        agent: visit.agent_filter().await?,
        phase: visit.param("status").one_of(&Phase::ALL, Phase::name)?,
        external_id: visit.param("external_id").value,
        since: within.map(|range| range.since(visit.engine.now())),
        subject: visit.param("subject").value,
        parent: visit.id_param("parent")?,
        session: visit.param("session").value,
        ..RunFilter::default()
    };
    let paging = visit.paging(ROWS)?;
    let runs = visit.engine.runs(visit.caller, filter, paging.window()).await?;
    let page = rows(&visit, runs.titled().marked(), row).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Runs, "Runs", move |visit| {
        let controls = html! {
            (parent_filter(visit))
            (search(visit, "q", "Words or ids"))
            (search(visit, "external_id", "External id"))
            (search(visit, "subject", "Subject"))
            (search(visit, "session", "Session"))
            (agent_choice(visit, &agents))
            (range_menu(within))
        };
        html! {
            (top(AGENT_RUNS.0))
            (by_phase(visit, controls, &page, paging))
        }
    })
}

pub async fn list_durable(visit: Visit) -> Shown {
    let filter = ExecutionFilter {
        words: visit.param("q").words()?,
        agent: visit.agent_filter().await?,
        status: visit.param("status").one_of(&ExecutionStatus::ALL, ExecutionStatus::name)?,
        session: visit.param("session").value,
        spawned_by: visit.id_param("parent")?,
        before: visit.id_param("before")?,
        ..ExecutionFilter::default()
    };
    let (executions, oldest) = visit.engine.executions(visit.caller, filter, ROWS).await?;
    let page = rows(&visit, executions.marked(), row).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Runs, DURABLE.0, move |visit| {
        let controls = html! {
            (parent_filter(visit))
            (search(visit, "q", "Words or ids"))
            (search(visit, "session", "Session"))
            (agent_choice(visit, &agents))
        };
        let noun = if visit.value("before").is_some() { "older execution" } else { "execution" };
        let total = match visit.value("q") {
            Some(_) => format!("{} matching", matches(page.total)),
            None => counted(page.total, noun),
        };
        let links = [
            ("Newest", visit.value("before").map(|_| visit.link_with("before", ""))),
            ("Older", oldest.map(|oldest| visit.link_with("before", oldest))),
        ];
        html! {
            (top(DURABLE.0))
            .toolbar {
                (status_choices(visit, ExecutionStatus::ALL.map(ExecutionStatus::name)))
                (filters(visit, &["status", "parent"], controls))
            }
            .card {
                @if page.items.is_empty() {
                    (nothing(
                        visit,
                        "durable executions",
                        html! { "Create one with " code { "POST /v0/executions" } "." },
                    ))
                } @else {
                    (table(&page.items))
                    (steppers(&total, &links))
                }
            }
        }
    })
}

pub async fn list_all(visit: Visit) -> Shown {
    let (within, paging) = (Range::chosen(&visit, "within")?, visit.paging(ROWS)?);
    let filter = AllRunsFilter {
        agent: visit.agent_filter().await?,
        phase: visit.param("status").one_of(&Phase::ALL, Phase::name)?,
        since: within.map(|range| range.since(visit.engine.now())),
    };
    let runs = visit.engine.all_runs(visit.caller.may()?, filter, paging.window()).await?;
    let page = rows(&visit, runs.marked(), row).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Runs, "Runs", move |visit| {
        let controls = html! { (agent_choice(visit, &agents)) (range_menu(within)) };
        html! {
            (top(ALL.0))
            (by_phase(visit, controls, &page, paging))
        }
    })
}

fn by_phase(visit: &Visit, controls: Markup, page: &Page<Markup>, paging: Paging) -> Markup {
    let how = html! { "Your loop starts one with " code { "POST /agent-runs" } "." };
    html! {
        .toolbar {
            (status_choices(visit, Phase::ALL.map(Phase::name)))
            (filters(visit, &["status", "parent"], controls))
        }
        .card {
            @if page.items.is_empty() {
                (nothing(visit, "runs", how))
            } @else {
                (table(&page.items))
                (pager(visit, paging, page.total))
            }
        }
    }
}

fn parent_filter(visit: &Visit) -> Markup {
    html! {
        @if let Ok(Some(parent)) = visit.id_param::<RunId>("parent") {
            (chip(visit, "parent", &format!("Children of {}", short_id(parent))))
        }
    }
}

pub fn top(current: &str) -> Markup {
    html! {
        (heading("Runs", "Every task that an agent has taken on, newest first.", html! {}))
        (tabs(current, [AGENT_RUNS, DURABLE, ALL, CALLS].map(|(name, path)| (name, path.into()))))
    }
}

/// What follows the agent's name under a run's title.
fn notes(LabelledRun { run, labels }: &LabelledRun) -> Markup {
    let names = [labels.external_id.as_deref(), run.shares().subject.as_deref(), run.session()];
    html! {
        @if let Some(reason) = run.status.halt_reason() {
            " · "
            span.alarm {
                (reason.name())
                @if let Some(scope) = reason.scope() { " (" (scope.name()) ")" }
            }
        }
        @for name in names.into_iter().flatten() { " · " (text(name, 60)) }
        @if let Some(parent) = run.parent() { " · child of " (short_id(parent)) }
    }
}

pub fn table(rows: &[Markup]) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Status" } th.main { "Run" }
                th.number.wide { "Steps" } th.number.wide { "Tokens" } th.number.wide { "Spend" }
                th.number.wide { "Duration" } th.when { "Started" }
            } }
            tbody {
                @for row in rows { (row) }
            }
        }
    }
}

/// It comes before the notes, which a narrow row may cut off.
pub fn call_note(CallMarks { blocked, waiting }: CallMarks) -> Markup {
    html! {
        @if waiting > 0 { " · " span.caution { (counted(waiting, "call")) " waiting" } }
        @if blocked > 0 { " · " span.alarm { (counted(blocked, "call")) " blocked" } }
    }
}

pub fn row(visit: &Visit, (labelled, marks): &(LabelledRun, CallMarks)) -> Markup {
    let run = &labelled.run;
    html! {
        tr id=(run.id.to_string()) {
            td { (status(run)) }
            td.main {
                a data-row href=(path(run.id)) { (title(labelled)) }
                small {
                    (text(&visit.agent_name(run.agent), 60))
                    (kill_note(visit, run))
                    (call_note(*marks))
                    (notes(labelled))
                }
            }
            td.number.wide {
                (count(run.spent.steps))
                @if let Some(cap) = run.budget.steps {
                    span.faint { " / " (roughly(cap)) }
                }
            }
            td.number.wide { (roughly(run.spent.tokens)) }
            td.number.wide { (spent(run)) }
            td.number.wide { (duration(visit, run)) }
            td.when { (ago(run.started_at)) }
        }
    }
}
