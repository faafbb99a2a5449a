//! The inbox. A call is decided only on its own page, where all of it can be seen.

use maud::{Markup, html};

use super::{ROWS, rows};
use crate::domain::approval::{Approval, ApprovalStatus};
use crate::engine::ApprovalFilter;
use crate::http::dashboard::approval_path;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, words};
use crate::http::dashboard::parts::forms::{agent_choice, filters, search};
use crate::http::dashboard::parts::json::line;
use crate::http::dashboard::parts::text::{message, text};
use crate::http::dashboard::parts::widgets::{
    badge, choices, empty, heading, nothing, pager, toned,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub async fn list(visit: Visit) -> Shown {
    let status = visit.param("status").one_of(&ApprovalStatus::ALL, ApprovalStatus::name)?;
    let query = visit.param("q").words()?;
    // A search looks at decided calls too.
    let default = query.is_none().then_some(ApprovalStatus::Pending);
    let status = status.or(default);
    let (agent, paging) = (visit.agent_filter().await?, visit.paging(ROWS)?);
    let filter = ApprovalFilter { words: query, agent, status, ..ApprovalFilter::default() };
    let approvals = visit.engine.approvals(visit.caller, filter, paging.window()).await?;
    let page = rows(&visit, approvals, row).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Approvals, "Approvals", move |visit| {
        let statuses = ApprovalStatus::ALL.map(|one| {
            let is_default = Some(one) == default && visit.value("status").is_none();
            (words(one.name()), if is_default { "" } else { one.name() })
        });
        let any = default.is_none().then(|| ("All".into(), ""));
        let statuses = Vec::from_iter(any.into_iter().chain(statuses));
        let controls =
            html! { (search(visit, "q", "Words or ids")) (agent_choice(visit, &agents)) };
        html! {
            (heading(
                "Approvals",
                "Calls that wait for a person, from runs and durable executions alike.",
                html! {},
            ))
            .toolbar {
                (choices(visit, "status", &statuses))
                (filters(visit, &["status"], controls))
            }
            .card {
                @if !page.items.is_empty() {
                    (table(&page.items))
                    (pager(visit, paging, page.total))
                } @else if status == default && default.is_some() && page.total == 0 {
                    (empty("Nothing is waiting", "A call appears here when a rule escalates it."))
                } @else {
                    (nothing(visit, "approvals", ""))
                }
            }
        }
    })
}

fn call(approval: &Approval) -> Markup {
    html! {
        a data-row href=(approval_path(approval.id)) {
            strong.mono { (text(&approval.tool_name, 80)) } " " (line(approval.current_args().text(), 160))
        }
        @if approval.is_edited() { " " (toned("warn", "Edited")) }
    }
}

/// Who has signed and who has yet to, unless any one approver will do.
fn progress(approval: &Approval) -> Markup {
    let names_anyone = approval.requirements().list.iter().any(|own| !own.quorum.is_any_one());
    let signed = Vec::from_iter(approval.signatures().map(|(_, by)| by.label())).join(", ");
    html! {
        @if let Some(who) = approval.waiting_for().filter(|_| names_anyone) {
            @if !signed.is_empty() { " · signed by " (text(&signed, 120)) }
            " · waiting for " (message(&who))
        }
    }
}

/// It comes before the reason, which a narrow row may cut off.
fn kill_note(visit: &Visit, approval: &Approval) -> Markup {
    let is_stopped = approval.is_pending() && visit.engine.is_killed(approval.agent);
    html! { @if is_stopped { span.alarm { "kill switch is on" } " · " } }
}

pub fn table(rows: &[Markup]) -> Markup {
    html! {
        table {
            thead {
                tr {
                    th.wide { "Status" } th.main { "Call" } th.wide { "Agent" } th.when { "Asked" }
                }
            }
            tbody {
                @for row in rows { (row) }
            }
        }
    }
}

pub fn row(visit: &Visit, approval: &Approval) -> Markup {
    html! {
        tr id=(approval.id.to_string()) {
            td.wide { (badge(approval.status().name())) }
            td.main {
                (call(approval))
                small { (kill_note(visit, approval)) (message(&approval.reason)) (progress(approval)) }
            }
            td.wide { (text(&visit.agent_name(approval.agent), 30)) }
            td.when {
                (ago(approval.created_at))
                @if let Some(due) = approval.next_due() {
                    small { "expires " (ago(due)) }
                }
            }
        }
    }
}

pub fn brief_row(visit: &Visit, approval: &Approval) -> Markup {
    html! {
        tr id=(approval.id.to_string()) {
            td.main {
                (call(approval))
                small {
                    (text(&visit.agent_name(approval.agent), 60))
                    " · " (kill_note(visit, approval)) (message(&approval.reason)) (progress(approval))
                }
            }
            td.when { (ago(approval.created_at)) }
        }
    }
}
