//! `/`: what is going on now, and what has been lately.

use maud::{Markup, html};

use super::range::range_choices;
use super::trends::Trends;
use super::{approvals, rows, runs, welcome};
use crate::domain::approval::ApprovalStatus;
use crate::domain::id::AgentId;
use crate::domain::run::{LabelledRun, Phase};
use crate::domain::step::Decision;
use crate::engine::{AllRunsFilter, ApprovalFilter, CallFilter, CallMarks, Page, Window};
use crate::http::ApiError;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, counted, matches, roughly, spend};
use crate::http::dashboard::parts::forms::{agent_choice, filters};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, empty, heading, stat};
use crate::http::dashboard::visit::{COUNT_ONLY, Shown, Visit, screen};

const LATEST: Window = Window { skip: 0, take: 5 };

pub async fn show(visit: Visit) -> Shown {
    let (engine, caller, agent) = (&visit.engine, visit.caller.may()?, visit.agent_filter().await?);
    let trends = Trends::read(&visit, agent).await?;
    // Each figure is the total of the list that it links to, by the same filter.
    let runs = |phase, since, window| {
        engine.all_runs(caller, AllRunsFilter { agent, phase, since }, window)
    };
    let (decision, since) = (Some(Decision::Block), Some(trends.since));
    let blocks = CallFilter { agent, decision, since, ..CallFilter::default() };
    let (live, started, halted, any_run, blocks) = tokio::try_join!(
        runs(Some(Phase::Running), None, LATEST),
        runs(None, Some(trends.since), COUNT_ONLY),
        runs(Some(Phase::Halted), Some(trends.since), COUNT_ONLY),
        engine.all_runs(caller, AllRunsFilter::default(), COUNT_ONLY),
        async { Ok(engine.tool_calls(visit.caller, blocks, COUNT_ONLY).await?.total) },
    )?;
    let [started, halted, any_run] = [started, halted, any_run].map(|list| list.total);
    if any_run == 0 {
        return screen(Section::Overview, "Overview", welcome::page);
    }
    let live = rows(&visit, live.marked(), live_row).await?;
    let pending = pending_approvals(&visit, agent).await?;
    let agents = engine.agents(visit.caller).await?;
    screen(Section::Overview, "Overview", move |visit| {
        let (total, period) = (trends.total(), format!("in {}", trends.range.phrase()));
        let of_agent = agent.map(|id| format!("&agent={id}")).unwrap_or_default();
        let link = |list: &str| format!("/ui/{list}{of_agent}");
        let (running, inbox) = (link("all-runs?status=running"), link("approvals?status=pending"));
        let lately = link(&format!("all-runs?within={}", trends.range.name));
        let blocked = link(&format!("calls?decision=block&within={}", trends.range.name));
        let controls = html! {
            (filters(visit, &["range"], agent_choice(visit, &agents)))
            (range_choices(visit))
        };
        let waiting = match pending.total {
            0 => empty("Nothing is waiting", "Calls that need a person appear here."),
            _ => table(&pending.items),
        };
        html! {
            (heading(
                "Overview",
                "What your agents are doing, and what they were stopped from doing.",
                controls,
            ))
            .stats {
                (stat(
                    "Live runs",
                    &count(live.total),
                    html! {
                        a href=(lately) { (count(started)) " started" } " " (period) ", of which "
                        a href={ (lately) "&status=halted" } { (count(halted)) " halted" }
                    },
                    Some(&running),
                ))
                (stat(
                    "Awaiting approval",
                    &count(pending.total),
                    format!("{} escalated {period}", count(total.escalated)),
                    Some(&inbox),
                ))
                (stat(
                    "Spend",
                    &spend(total.usd, total.lacks_prices()),
                    format!("{} tokens {period}", roughly(total.tokens)),
                    None,
                ))
                (stat("Blocked calls", &matches(blocks), &period, Some(&blocked)))
            }
            (trends.charts(visit))
            .pair.now {
                (card("Awaiting approval", html! { a href=(inbox) { "Open the inbox" } }, waiting))
                (card(
                    "Live runs",
                    html! { a href=(running) { "All live runs" } },
                    live_list(&live.items),
                ))
            }
            (trends.table(visit))
        }
    })
}

async fn pending_approvals(
    visit: &Visit,
    agent: Option<AgentId>,
) -> Result<Page<Markup>, ApiError> {
    let filter =
        ApprovalFilter { agent, status: Some(ApprovalStatus::Pending), ..Default::default() };
    let pending = visit.engine.approvals(visit.caller, filter, LATEST).await?;
    rows(visit, pending, approvals::brief_row).await
}

fn table(rows: &[Markup]) -> Markup {
    html! { table { tbody { @for row in rows { (row) } } } }
}

fn live_list(rows: &[Markup]) -> Markup {
    if rows.is_empty() {
        empty("No run is live", "Runs appear here as they start.")
    } else {
        table(rows)
    }
}

fn live_row(visit: &Visit, (labelled, marks): &(LabelledRun, CallMarks)) -> Markup {
    let run = &labelled.run;
    html! {
        tr id=(run.id.to_string()) {
            td.main {
                a data-row href=(runs::path(run.id)) { (runs::title(labelled)) }
                small {
                    (text(&visit.agent_name(run.agent), 60))
                    " · " (counted(run.spent.steps, "step"))
                    (runs::kill_note(visit, run))
                    (runs::call_note(*marks))
                }
            }
            td.number { (runs::spent(run)) }
            td.when { (ago(run.started_at)) }
        }
    }
}
