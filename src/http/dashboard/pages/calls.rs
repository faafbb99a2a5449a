//! The list of tool calls, across runs and durable executions.

use maud::{Markup, html};

use super::range::{Range, range_menu};
use super::{ROWS, rows, runs};
use crate::domain::step::Decision;
use crate::engine::{CallFilter, FoundCall};
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::ago;
use crate::http::dashboard::parts::forms::{agent_choice, chip, filters, search};
use crate::http::dashboard::parts::json::line;
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{choices, nothing, search_pager, short_id, toned};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub const CALLS: (&str, &str) = ("Calls", "/ui/calls");

/// Its label and its tone.
fn shown(decision: Decision) -> (&'static str, &'static str) {
    match decision {
        Decision::Allow => ("Allowed", "good"),
        Decision::Block => ("Blocked", "bad"),
        Decision::Escalate => ("Escalated", "warn"),
    }
}

pub async fn list(visit: Visit) -> Shown {
    let (within, paging) = (Range::chosen(&visit, "within")?, visit.paging(ROWS)?);
    let filter = CallFilter {
        words: visit.param("q").words()?,
        tool: visit.param("tool").value,
        decision: visit.param("decision").one_of(&Decision::ALL, Decision::name)?,
        rule: visit.param("rule").value,
        agent: visit.agent_filter().await?,
        subject: visit.param("subject").value,
        run: visit.id_param("run")?,
        since: within.map(|range| range.since(visit.engine.now())),
        ..CallFilter::default()
    };
    let run = filter.run;
    let calls = visit.engine.tool_calls(visit.caller, filter, paging.window()).await?;
    let page = rows(&visit, calls, row).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Runs, CALLS.0, move |visit| {
        let decisions = Decision::ALL.map(|decision| (shown(decision).0, decision.name()));
        let decisions = Vec::from_iter([("All", "")].into_iter().chain(decisions));
        let controls = html! {
            @if let Some(run) = run { (chip(visit, "run", &format!("In run {}", short_id(run)))) }
            (search(visit, "q", "Words or ids"))
            (search(visit, "tool", "Tool"))
            (search(visit, "rule", "Rule"))
            (search(visit, "subject", "Subject"))
            (agent_choice(visit, &agents))
            (range_menu(within))
        };
        html! {
            (runs::top(CALLS.0))
            .toolbar {
                (choices(visit, "decision", &decisions))
                (filters(visit, &["decision", "run"], controls))
            }
            .card {
                @if page.items.is_empty() {
                    (nothing(visit, "calls", "A call appears here once it is stopped or logged."))
                } @else {
                    (table(&page.items))
                    (search_pager(visit, paging, page.total))
                }
            }
        }
    })
}

pub fn table(rows: &[Markup]) -> Markup {
    html! {
        table {
            thead { tr { th { "Decision" } th.main { "Call" } th.when { "Made" } } }
            tbody {
                @for row in rows { (row) }
            }
        }
    }
}

pub fn row(visit: &Visit, FoundCall { run, index, step }: &FoundCall) -> Markup {
    let (label, tone) = shown(step.decision().unwrap_or(Decision::Allow));
    let rule = step.guard_record().map(|record| record.violation.cause.name());
    html! {
        tr id={ "call-" (run.id.to_string()) "-" (index) } {
            td { (toned(tone, label)) }
            td.main {
                a data-row href={ (runs::path(run.id)) "/steps/" (index) } {
                    strong.mono { (text(step.report.tool_name.as_deref().unwrap_or("A tool"), 80)) }
                    @if let Some(args) = &step.report.input { " " (line(args.text(), 160)) }
                }
                small {
                    (text(&visit.agent_name(run.agent), 60)) " · run " (short_id(run.id))
                    @for note in [run.shares().subject.as_deref(), rule].into_iter().flatten() {
                        " · " (text(note, 60))
                    }
                }
            }
            td.when { (ago(step.at)) }
        }
    }
}
