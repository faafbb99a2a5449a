//! What an agent has in shadow, the live calls on which it disagreed, and enforcing it.

use maud::{Markup, html};
use serde_json::json;

use super::agent::{AgentPage, may_edit};
use super::changes::{self, listed};
use super::editor::editor;
use super::{ROWS, rows, runs};
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::step::Step;
use crate::engine::{Disagreement, Window};
use crate::http::dashboard::parts::format::ago;
use crate::http::dashboard::parts::forms::Field;
use crate::http::dashboard::parts::json::{field, line, string_field};
use crate::http::dashboard::parts::steps::why;
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{badge, card, empty, steppers};
use crate::http::dashboard::visit::{Shown, Visit};

const CHANGES_BYTES: usize = 256 << 10;

pub async fn show(visit: Visit) -> Shown {
    let (page, paging) = (AgentPage::read(&visit).await?, visit.paging(ROWS)?);
    // One more, to know whether there is another page.
    let window = Window { take: ROWS + 1, ..paging.window() };
    let found = visit.engine.disagreements(visit.caller.may()?, &page.0.agent, window).await?;
    let (mut found, config) = (rows(&visit, found, row).await?.items, page.0.clone());
    let has_older = found.len() as u64 > ROWS;
    found.truncate(ROWS as usize);
    page.show("Shadow", move |visit, agent, json| {
        let links = [
            ("Newer", (paging.page > 1).then(|| visit.link_with("page", paging.page - 1))),
            ("Older", has_older.then(|| visit.link_with("page", paging.page + 1))),
        ];
        let disagreements = html! {
            @if found.is_empty() {
                (empty("No disagreements", "A live call appears here when a shadow would have decided it otherwise."))
            } @else {
                table id="disagreements" { tbody { @for row in &found { (row) } } }
                (steppers("Of the last 30 days, by the shadow of their time", &links))
            }
        };
        html! {
            .pair.trial {
                (trial(visit, &config))
                (card("Where it disagreed", html! {}, disagreements))
            }
            (editor(visit, agent, "shadow", fields(json), html! {}))
        }
    })
}

fn trial(visit: &Visit, config: &AgentConfig) -> Markup {
    let agent = &config.agent;
    let promoted = config.edited(config.promotion(), agent.updated_by, agent.updated_at);
    let Ok(Some(promoted)) = promoted else {
        let how =
            "\"Try in shadow\" in an editor judges live calls by an edit, and enforces nothing.";
        return card("Being tried", html! {}, empty("Nothing is in shadow", how));
    };
    let mut changes = changes::between(config, &promoted);
    changes.retain(|change| !change.path.starts_with("shadow_"));
    let content = html! {
        .padded id="trial" {
            @if changes.is_empty() { p.hint { "The shadow is the same as what is enforced." } }
            (listed(&changes, CHANGES_BYTES, html! {}))
        }
    };
    card("Being tried", html! { @if may_edit(visit, agent) { (buttons(agent)) } }, content)
}

fn buttons(Agent { id, version, .. }: &Agent) -> Markup {
    let discarding = json!({
        "shadow_tools": null, "shadow_policies": null, "shadow_bundle": null, "if_version": version,
    });
    let here = format!("/ui/agents/{id}/shadow");
    html! {
        .actions {
            button.button.small.danger data-call={ "PATCH /agents/" (id.to_string()) }
                data-body=(discarding.to_string()) data-confirm="Discard this shadow?"
                data-consequence="It is no longer tried. What is enforced stays as it is."
                data-then=(here) data-done="Discarded." { "Discard" }
            button.button.small.primary data-call={ "POST /agents/" (id.to_string()) "/promote" }
                data-body=(json!({ "if_version": version }).to_string())
                data-confirm="Enforce this shadow?"
                data-consequence="All that is being tried applies to live calls at once."
                data-then=(here) data-done="The shadow is now enforced." { "Promote" }
        }
    }
}

fn row(_: &Visit, (Disagreement { run, step_index }, step): &(Disagreement, Step)) -> Markup {
    let report = &step.report;
    let said = |name| string_field(report.output.as_ref()?.text(), name);
    let decision = |name| badge(&said(name).unwrap_or_default());
    html! {
        tr {
            td.main {
                a data-row href={ (runs::path(*run)) "/steps/" (step_index) } {
                    strong.mono { (text(report.tool_name.as_deref().unwrap_or_default(), 80)) }
                    @if let Some(args) = &report.input { " " (line(args.text(), 160)) }
                }
                small.wrap { (why(said("policy_rule").as_deref(), &said("reason").unwrap_or_default())) }
            }
            td.when { (decision("decision")) " → " (decision("shadow_decision")) small { (ago(step.at)) } }
        }
    }
}

fn fields(json: &str) -> Markup {
    let input = |name, label, hint| Field { name, label, hint, json: field(json, name) };
    let tools = input(
        "shadow_tools",
        "Shadow tools",
        "Changes to tools. A tool's \"Try in shadow\" writes them.",
    );
    let in_place = "Tried in place of what is enforced, unless it is empty.";
    html! {
        (Field { json: tools.json.or(Some("[]")), ..tools }.code())
        (input("shadow_policies", "Shadow policies", in_place).code())
        (input("shadow_bundle", "Shadow bundle", in_place).document())
    }
}
