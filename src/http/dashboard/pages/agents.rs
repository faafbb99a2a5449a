//! The list of agents, and the form that adds to it.

use maud::html;

use super::ROWS;
use super::agent::{Refusal, path, state};
use super::range::range_choices;
use super::settings::{UNKNOWN_TOOLS, caps};
use super::trends::{Trends, figure_names, figures};
use crate::domain::access::Administer;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::counted;
use crate::http::dashboard::parts::forms::{Field, filters, problem, search};
use crate::http::dashboard::parts::text::{prose, text};
use crate::http::dashboard::parts::widgets::{heading, nothing, pager, subject_heading};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub async fn list(visit: Visit) -> Shown {
    let (trends, paging) = (Trends::read(&visit, None).await?, visit.paging(ROWS)?);
    let mut agents = visit.engine.agents(visit.caller).await?;
    let wanted = visit.value("name").unwrap_or_default().to_lowercase();
    agents.retain(|config| config.agent.settings.name.to_lowercase().contains(&wanted));
    let (total, mut shown) = (agents.len() as u64, Vec::new());
    for config in agents.into_iter().skip(paging.window().skip as usize).take(ROWS as usize) {
        shown.push((Refusal::of(&visit, &config.agent).await?, config));
    }
    screen(Section::Agents, "Agents", move |visit| {
        let add = html! {
            @if visit.may::<Administer>() { a.button.primary href="/ui/new-agent" { "New agent" } }
        };
        let about = format!(
            "Their switches, tools and rules, with what they did in {}.",
            trends.range.phrase()
        );
        html! {
            (heading("Agents", &about, add))
            .toolbar {
                (range_choices(visit)) (filters(visit, &["range"], search(visit, "name", "Name")))
            }
            .card {
                @if shown.is_empty() {
                    (nothing(visit, "agents", "An agent holds the budget and the rules that its runs keep to."))
                } @else {
                    table {
                        thead { tr { th { "State" } th.main { "Agent" } (figure_names()) } }
                        tbody {
                            @for (refusal, config) in &shown {
                                @let agent = &config.agent;
                                tr id=(agent.id.to_string()) {
                                    td { (state(agent, refusal)) }
                                    td.main {
                                        a data-row href=(path(agent.id)) {
                                            (text(&agent.settings.name, 80))
                                        }
                                        small {
                                            (counted(config.tools.len() as u64, "tool"))
                                            @if let Some(about) = &agent.settings.description {
                                                " · " (prose(about, 160))
                                            }
                                        }
                                    }
                                    (figures(&trends.total_of(agent.id)))
                                }
                            }
                        }
                    }
                    (pager(visit, paging, total))
                }
            }
        }
    })
}

pub async fn new(visit: Visit) -> Shown {
    visit.caller.may::<Administer>()?;
    screen(Section::Agents, "New agent", |_| {
        let input = |name, label, hint| Field { name, label, hint, json: None };
        html! {
            (subject_heading(("Agents", "/ui/agents"), html! { "New agent" }, html! {}, html! {}))
            // Version 0 is no agent, so a name that is taken is refused and not replaced.
            form.card.padded.narrow id="new-agent" method="dialog" data-keep data-call="POST /agents"
                data-body=r#"{"if_version":0}"# data-conflict="There is an agent with this name already."
                data-then="/ui/agents/{id}" data-done="Created. Now give it a tool." {
                div data-never-null { (input("name", "Name", "Your program starts runs by it.").text()) }
                (input("description", "Description", "").text())
                (caps("{}"))
                (input("unknown_tools", "Unregistered tools", "").choice(&UNKNOWN_TOOLS))
                (problem())
                .actions { button.button.primary { "Create agent" } }
            }
        }
    })
}
