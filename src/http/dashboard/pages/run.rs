//! One run: its timeline, and what stands around each of its tabs.

use std::ops::Range;

use maud::{Markup, html};

use super::halts::Obstacles;
use super::runs::{self, AGENT_RUNS, DURABLE};
use super::{budgets, caps};
use crate::domain::access::{Administer, Halt};
use crate::domain::approval::ApprovalStatus;
use crate::domain::id::ApprovalId;
use crate::domain::json::shorten;
use crate::domain::run::{LabelledRun, Run};
use crate::engine::{ApprovalFilter, Page, Trace, Window};
use crate::http::ApiError;
use crate::http::dashboard::approval_path;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, counted, time};
use crate::http::dashboard::parts::forms::{filters, search};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::steps::Steps;
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{
    agent_link, card, copyable, empty, short_id, steppers, subject_heading, tabs,
};
use crate::http::dashboard::visit::{Shown, Visit, screen, with_query};
use crate::http::request::query::Param;

pub const STEPS_PER_PAGE: u64 = 100;

pub struct RunPage {
    pub trace: Trace,
    obstacles: Obstacles,
    /// The latest approval that it waits for, and its tool.
    pending: Page<(ApprovalId, String)>,
}

pub async fn timeline(visit: Visit) -> Shown {
    let page = RunPage::read(&visit).await?;
    let length = page.trace.run.run.trace_length;
    // The pager writes a step's number with commas, so people type it so.
    let from = Param { name: "from", value: visit.value("from").map(|from| from.replace(',', "")) };
    // Unless asked otherwise, the end: that is where a run is going on, or where it went wrong.
    let steps = match from.whole()?.filter(|from| *from < length) {
        Some(from) => Steps::read(&visit, &page.trace, from..from + STEPS_PER_PAGE).await?,
        None => Steps::before(&visit, &page.trace, length, STEPS_PER_PAGE).await?,
    };
    page.show("Timeline", move |visit| {
        if length == 0 {
            return empty("No steps yet", "Each one appears here as it is logged.");
        }
        let Range { start, end } = steps.range;
        let earlier = start.saturating_sub(steps.likely_to_fit().min(STEPS_PER_PAGE));
        let links = [
            ("First", (start > 0).then(|| visit.link_with("from", 0))),
            ("Earlier", (start > 0).then(|| visit.link_with("from", earlier))),
            ("Later", (end < length).then(|| visit.link_with("from", end))),
            ("Latest", visit.value("from").map(|_| visit.link_with("from", ""))),
        ];
        let summary = format!("Steps {}–{} of {}", count(start), count(end - 1), count(length));
        let pager = html! { @if end - start < length { (steppers(&summary, &links)) } };
        html! {
            @if end - start < length {
                .jump { (filters(visit, &[], search(visit, "from", "Go to step"))) (pager) }
            }
            (steps.list())
            (pager)
        }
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
        let (trace, pending) = tokio::try_join!(engine.titled_trace(visit.caller, id), pending)?;
        let pending = pending.gather(|approval| (approval.id, approval.tool_name)).await?;
        let obstacles = Obstacles::of(visit, &trace.run.run).await?;
        Ok(Self { trace, obstacles, pending })
    }

    pub fn show(
        self,
        tab: &'static str,
        content: impl FnOnce(&Visit) -> Markup + Send + 'static,
    ) -> Shown {
        let LabelledRun { run, labels } = &self.trace.run;
        let goal = labels.goal.as_ref().map(|goal| shorten(goal, 200).into_owned());
        let title = goal.unwrap_or_else(|| format!("Run {}", short_id(run.id)));
        screen(Section::Runs, title, move |visit| {
            let labelled @ LabelledRun { run, .. } = &self.trace.run;
            let (list, others): (_, &[_]) = match run.execution {
                Some(_) => (DURABLE, &[("Events", "/events"), ("Input and output", "/payloads")]),
                None if run.shares().is_conversation && run.checkpoint.is_none() => {
                    (AGENT_RUNS, &[])
                }
                None => (AGENT_RUNS, &[("Checkpoint", "/checkpoint")]),
            };
            let all = [("Timeline", "")].into_iter().chain(others.iter().copied());
            let about = html! {
                (runs::status(run))
                (agent_link(visit, run.agent))
                span { "Started " (ago(run.started_at)) }
                span {
                    @if run.is_running() { "Running for " } @else { "Took " }
                    (runs::duration(visit, run))
                }
            };
            let actions = html! {
                @if visit.may::<Administer>() { (caps::control(run, &self.obstacles)) }
                (halt_button(visit, run))
            };
            html! {
                (subject_heading(("Runs", list.1), runs::title(labelled), about, actions))
                .notices { (self.notices(visit)) }
                .split {
                    div {
                        (tabs(tab, all.map(|(name, rest)| (name, runs::path(run.id) + rest))))
                        .card { (content(visit)) }
                    }
                    aside { (budgets::of_run(run)) (details(labelled)) }
                }
            }
        })
    }

    fn notices(&self, visit: &Visit) -> Markup {
        html! {
            (self.obstacles.notices(visit, &self.trace.run))
            @if let Some((approval, tool)) = self.pending.items.first() {
                p.notice.warn {
                    (Icon::Pause)
                    span {
                        strong.mono { (text(tool, 80)) } " is waiting for approval"
                        @if self.pending.total > 1 {
                            ", with " (counted(self.pending.total - 1, "other call"))
                        }
                        "."
                    }
                    a.button.small href=(approval_path(*approval)) { "Review" }
                }
            }
        }
    }
}

fn halt_button(visit: &Visit, run: &Run) -> Markup {
    let call = match run.execution {
        Some(_) => format!("POST /v0/executions/{}/cancel", run.id),
        None => format!("POST /agent-runs/{}/halt", run.id),
    };
    html! {
        @if run.is_running() && visit.may::<Halt>() {
            button.button.danger id="halt" data-call=(call) data-confirm="Halt this run?"
                data-consequence="Its next call is refused, and its pending approvals expire. \
                    This cannot be undone." {
                (Icon::Power) "Halt run"
            }
        }
    }
}

fn details(LabelledRun { run, labels }: &LabelledRun) -> Markup {
    let execution = run.execution.as_ref();
    let parent = run.parent().or_else(|| Some(execution?.spawned_by?.execution));
    let children = match execution {
        Some(own) if own.has_children => Some(DURABLE),
        _ => run.shares().has_children.then_some(AGENT_RUNS),
    };
    let facts = html! {
        dl.facts.padded {
            dt { "Id" } dd { (copyable(run.id)) }
            @if run.shares().is_conversation { dt { "Started by" } dd { "The gateway" } }
            @if let Some(id) = &labels.external_id { dt { "External id" } dd { (text(id, 200)) } }
            @if let Some(subject) = &run.shares().subject {
                dt { "Subject" }
                // Only the list of agent runs filters by it.
                @let list = run.execution.is_none().then(|| with_query(AGENT_RUNS.1, "subject", subject));
                dd { a href=[list] { (text(subject, 200)) } }
            }
            @if let Some(session) = run.session() {
                dt { "Session" }
                @let is_own = execution.is_some_and(|own| own.session.is_some());
                @let (_, list) = if is_own { DURABLE } else { AGENT_RUNS };
                dd { a href=(with_query(list, "session", session)) { (text(session, 200)) } }
            }
            @if let Some(parent) = parent { dt { "Parent" } dd { (runs::link(parent)) } }
            @if let Some((_, list)) = children {
                dt { "Children" }
                dd { a href=(with_query(list, "parent", &run.id.to_string())) { "Show them" } }
            }
            dt { "Started" } dd { (time(run.started_at, "full")) }
            @if let Some(at) = run.ended_at { dt { "Ended" } dd { (time(at, "full")) } }
            @if let Some(mark) = run.checkpoint {
                dt { "Checkpoint" }
                dd {
                    a href={ (runs::path(run.id)) "/checkpoint" } {
                        "Saved " (ago(mark.updated_at))
                    }
                }
            }
            @if let Some(execution) = &run.execution {
                @if let Some(at) = execution.deadline_at {
                    dt { "Deadline" } dd { (time(at, "full")) }
                }
                @if let Some(id) = execution.previous { dt { "Follows" } dd { (runs::link(id)) } }
            }
        }
    };
    let source = format!("/agent-runs/{}", run.id);
    let download = html! {
        @if run.execution.is_none() { button.link data-download=(source) { "Download JSON" } }
    };
    card("Details", download, facts)
}
