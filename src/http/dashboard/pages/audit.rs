//! The audit log: who changed what.

use maud::{Markup, html};

use super::{ROWS, rows};
use crate::domain::audit::{Act, Action, AuditEntry};
use crate::engine::AuditFilter;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{time, words};
use crate::http::dashboard::parts::forms::{agent_choice, day, filters, search};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{agent_link, heading, nothing, pager, short_id};
use crate::http::dashboard::visit::{Shown, Visit, screen, with_query};

/// This page's parameters, each with its name in `GET /audit`.
const FILTERS: [(&str, &str); 6] = [
    ("action", "action"),
    ("by", "by"),
    ("agent", "agent_id"),
    ("target", "target"),
    ("since", "since"),
    ("until", "until"),
];

pub async fn list(visit: Visit) -> Shown {
    let (admin, paging) = (visit.caller.may()?, visit.paging(ROWS)?);
    let filter = AuditFilter {
        action: visit.param("action").one_of(Action::ALL, Action::name)?,
        by: visit.param("by").value,
        agent: visit.agent_filter().await?,
        target: visit.param("target").value,
        since: visit.param("since").time()?,
        until: visit.param("until").time()?,
    };
    let entries = visit.engine.audit_log(admin, filter, paging.window()).await?;
    let page = rows(&visit, entries, row).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Audit, "Audit", move |visit| {
        let exports = html! {
            (export(visit, "csv", "Export CSV"))
            (export(visit, "jsonl", "Export JSON Lines"))
        };
        let controls = html! {
            (search(visit, "by", "Person or key"))
            (search(visit, "target", "Target id"))
            (action_choice(visit))
            (agent_choice(visit, &agents))
            (day(visit, "since", "From"))
            (day(visit, "until", "Before"))
            button.button data-harmless { "Filter" }
        };
        html! {
            (heading("Audit", "Who decided or changed what, newest first.", exports))
            .toolbar { (filters(visit, &[], controls)) }
            .card {
                @if page.items.is_empty() {
                    (nothing(visit, "entries", "Each decision and change appears here."))
                } @else {
                    table {
                        thead { tr { th.main { "What" } th { "By" } th.when { "When" } } }
                        tbody { @for row in &page.items { (row) } }
                    }
                    (pager(visit, paging, page.total))
                }
            }
        }
    })
}

/// Downloads every entry that the filters keep, not just this page.
fn export(visit: &Visit, format: &str, label: &str) -> Markup {
    let given = FILTERS.into_iter().filter_map(|(own, name)| Some((name, visit.value(own)?)));
    let mut query = form_urlencoded::Serializer::new(String::new());
    let query = query.append_pair("format", format).extend_pairs(given).finish();
    html! {
        button.button type="button" data-download={ "/audit?" (query) }
            data-file={ "audit." (format) } { (label) }
    }
}

/// As in "Agent killed".
fn title(action: Action) -> String {
    words(&action.name().replace('.', "_"))
}

fn action_choice(visit: &Visit) -> Markup {
    let mut actions = Action::ALL.to_vec();
    actions.sort_by_key(|action| action.name());
    html! {
        select name="action" aria-label="Action" {
            option value="" { "All actions" }
            @for action in actions {
                @let is_chosen = visit.value("action") == Some(action.name());
                option value=(action.name()) selected[is_chosen] { (title(action)) }
            }
        }
    }
}

/// The page of what was changed, if it has one. It may have been erased since.
fn page_of(Act { action, target, run, .. }: &Act) -> Option<String> {
    match action {
        Action::Approved | Action::Denied => Some(format!("/ui/approvals/{target}")),
        Action::RunErased => None,
        _ => run.map(super::runs::path),
    }
}

fn row(visit: &Visit, AuditEntry { at, act, author }: &AuditEntry) -> Markup {
    let is_slug = matches!(act.action, Action::SchemaSaved | Action::SchemaDeleted);
    html! {
        tr {
            td.main {
                a href=[page_of(act)] { strong { (title(act.action)) } }
                small {
                    a.mono href=(with_query(&visit.path, "target", &act.target))
                        title="All entries about it" {
                        @if is_slug { (text(&act.target, 60)) } @else { (short_id(&act.target)) }
                    }
                    @if let Some(agent) = act.agent { " · " (agent_link(visit, agent)) }
                    @if let Some(detail) = &act.detail { " · " (text(detail, 300)) }
                }
            }
            td {
                a href=(visit.link_with("by", act.by)) { (text(author.label(), 60)) }
                small { @if author.is_person { "person" } @else { "key" } }
            }
            td.when { (time(*at, "day")) small { (time(*at, "clock")) } }
        }
    }
}
