//! One run: its timeline, and what stands around each of its tabs.

use maud::{Markup, html};

use super::runs::{self, AGENT_RUNS, DURABLE};
use crate::domain::access::Halt;
use crate::domain::approval::{Approval, ApprovalStatus};
use crate::domain::budget::HaltReason;
use crate::domain::run::{LabelledRun, Run};
use crate::engine::{ApprovalFilter, Page, Trace, Window};
use crate::http::ApiError;
use crate::http::dashboard::approval_path;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, counted, dollars, time, usd};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::steps::Steps;
use crate::http::dashboard::parts::text::{prose, text};
use crate::http::dashboard::parts::widgets::{
    agent_link, card, copyable, empty, meter, short_id, steppers, subject_heading, tabs,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub const STEPS_PER_PAGE: u64 = 100;

pub struct RunPage {
    pub trace: Trace,
    pending: Page<Approval>,
}

pub async fn timeline(visit: Visit) -> Shown {
    let page = RunPage::read(&visit).await?;
    let length = page.trace.run.run.trace_length;
    // The end is where a run is going on, or where it went wrong.
    let last_page = length.saturating_sub(STEPS_PER_PAGE);
    let from = visit.param("from").whole()?.filter(|from| *from < length).unwrap_or(last_page);
    let steps = Steps::read(&visit, &page.trace, from..from + STEPS_PER_PAGE).await?;
    page.show("Timeline", move |visit| {
        if length == 0 {
            return empty("No steps yet", "Each one appears here as it is logged.");
        }
        let (has_earlier, end) = (from > 0, steps.range.end);
        let links = [
            ("First", has_earlier.then(|| visit.link_with("from", 0))),
            (
                "Earlier",
                has_earlier.then(|| visit.link_with("from", from.saturating_sub(STEPS_PER_PAGE))),
            ),
            ("Later", (end < length).then(|| visit.link_with("from", end))),
            ("Latest", (from < last_page).then(|| visit.link_with("from", ""))),
        ];
        let summary = format!("Steps {}–{} of {}", count(from), count(end - 1), count(length));
        let pager =
            (has_earlier || end < length).then(|| steppers(&summary, &links)).unwrap_or_default();
        html! { (pager) (steps.list()) (pager) }
    })
}

impl RunPage {
    pub async fn read(visit: &Visit) -> Result<Self, ApiError> {
        let (engine, id) = (&visit.engine, visit.id()?);
        let filter = ApprovalFilter {
            run: Some(id),
            status: Some(ApprovalStatus::Pending),
            ..Default::default()
        };
        let pending = engine.approvals(visit.caller, filter, Window { skip: 0, take: 1 });
        let (trace, pending) = tokio::try_join!(engine.trace(visit.caller, id), pending)?;
        Ok(Self { trace, pending })
    }

    pub fn show(
        self,
        tab: &'static str,
        content: impl FnOnce(&Visit) -> Markup + Send + 'static,
    ) -> Shown {
        let LabelledRun { run, labels } = &self.trace.run;
        let title = labels.goal.clone().unwrap_or_else(|| format!("Run {}", short_id(run.id)));
        screen(Section::Runs, title, move |visit| {
            let labelled @ LabelledRun { run, .. } = &self.trace.run;
            let (list, others): (_, &[_]) = match run.execution {
                Some(_) => (DURABLE, &[("Events", "/events"), ("Input and output", "/payloads")]),
                None => (AGENT_RUNS, &[("Checkpoint", "/checkpoint")]),
            };
            let all = [("Timeline", "")].into_iter().chain(others.iter().copied());
            let about = html! {
                (runs::status(run))
                (agent_link(visit, run.agent))
                span { "Started " (ago(run.started_at)) }
                span { (runs::duration(visit, run)) }
            };
            html! {
                (subject_heading(list, runs::title(labelled), about, halt_button(visit, run)))
                .notices { (self.notices()) }
                .split {
                    div {
                        (tabs(tab, all.map(|(name, rest)| (name, runs::path(run.id) + rest))))
                        .card { (content(visit)) }
                    }
                    aside { (budget(run)) (details(labelled)) }
                }
            }
        })
    }

    fn notices(&self) -> Markup {
        let LabelledRun { run, labels } = &self.trace.run;
        html! {
            @if let Some(reason) = run.status.halt_reason() {
                p.notice.bad { (Icon::Power) span { (why_halted(reason)) " " code.rule { (reason.name()) } } }
            }
            @if let Some(approval) = self.pending.items.first() {
                p.notice.warn {
                    (Icon::Pause)
                    span {
                        strong.mono { (text(&approval.tool_name, 80)) } " is waiting for approval"
                        @if self.pending.total > 1 { ", with " (counted(self.pending.total - 1, "other call")) }
                        "."
                    }
                    a.button.small href=(approval_path(approval.id)) { "Review" }
                }
            }
            @if let Some(summary) = &labels.summary { p.notice { (Icon::Flag) span { (prose(summary, 1000)) } } }
        }
    }
}

fn why_halted(reason: HaltReason) -> &'static str {
    match reason {
        HaltReason::KillSwitch => "Halted by its agent's kill switch.",
        HaltReason::BudgetSteps => "Halted at a cap on steps.",
        HaltReason::BudgetTokens => "Halted at a cap on tokens.",
        HaltReason::BudgetUsd => "Halted at a cap on spend.",
        HaltReason::Manual => "Halted on request.",
        HaltReason::UnpricedUsage => {
            "Halted: it has a cap in dollars, and a step had no known price."
        }
        HaltReason::Deadline => "Halted at its deadline.",
        HaltReason::Shared(..) => "A budget that it shares was used up.",
        HaltReason::Parent | HaltReason::ParentAtCap => "Halted because a run above it stopped.",
    }
}

fn halt_button(visit: &Visit, run: &Run) -> Markup {
    let call = match run.execution {
        Some(_) => format!("POST /v0/executions/{}/cancel", run.id),
        None => format!("POST /agent-runs/{}/halt", run.id),
    };
    html! {
        @if run.is_running() && visit.may::<Halt>() {
            button.button.danger data-call=(call) data-confirm="Halt this run?"
                data-consequence="Its next call is refused, and its pending approvals expire. This cannot be undone." {
                (Icon::Power) "Halt run"
            }
        }
    }
}

fn gauge(name: &str, spent: (f64, String), cap: Option<(f64, String)>) -> Markup {
    html! {
        .gauge {
            span { (name) }
            span { strong { (spent.1) } @if let Some((_, cap)) = &cap { " of " (cap) } @else { " · no cap" } }
            @if let Some((cap, _)) = cap { (meter(cap, &[("spent", spent.0)])) }
        }
    }
}

fn budget(Run { budget, spent, late, .. }: &Run) -> Markup {
    let (whole, money) =
        (|number| (number as f64, count(number)), |amount| (dollars(amount), usd(amount)));
    let gauges = html! {
        .padded {
            (gauge("Steps", whole(spent.steps), budget.steps.map(whole)))
            (gauge("Tokens", whole(spent.tokens), budget.tokens.map(whole)))
            (gauge("Spend", money(spent.usd), budget.usd.map(money)))
            @if late.steps > 0 {
                p.hint { "After it stopped: " (counted(late.steps, "step")) ", " (counted(late.tokens, "token")) ", " (usd(late.usd)) "." }
            }
        }
    };
    card("Budget", html! {}, gauges)
}

fn details(LabelledRun { run, labels }: &LabelledRun) -> Markup {
    let facts = html! {
        dl.facts.padded {
            dt { "Id" } dd { (copyable(run.id)) }
            @if let Some(id) = &labels.external_id { dt { "External id" } dd { (text(id, 200)) } }
            dt { "Started" } dd { (time(run.started_at, "full")) }
            @if let Some(at) = run.ended_at { dt { "Ended" } dd { (time(at, "full")) } }
            @if let Some(mark) = run.checkpoint {
                dt { "Checkpoint" }
                dd { a href={ (runs::path(run.id)) "/checkpoint" } { "Saved " (ago(mark.updated_at)) } }
            }
            @if let Some(execution) = &run.execution {
                @if let Some(session) = &execution.session { dt { "Session" } dd { (text(session, 200)) } }
                @if let Some(at) = execution.deadline_at { dt { "Deadline" } dd { (time(at, "full")) } }
                @if let Some(id) = execution.previous { dt { "Follows" } dd { (runs::link(id)) } }
                @if let Some(origin) = execution.spawned_by { dt { "Parent" } dd { (runs::link(origin.execution)) } }
                @if execution.has_children {
                    dt { "Children" }
                    dd { a href={ (DURABLE.1) "?parent=" (run.id.to_string()) } { "Show them" } }
                }
            }
        }
    };
    let source = format!("/agent-runs/{}", run.id);
    let download = html! { @if run.execution.is_none() { button.link data-download=(source) { "Download JSON" } } };
    card("Details", download, facts)
}
