//! The list of agents.

use maud::html;

use super::ROWS;
use super::agent::{path, state};
use super::trends::{Trends, figure_names, figures, range_choices};
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::counted;
use crate::http::dashboard::parts::forms::{filters, search};
use crate::http::dashboard::parts::text::{prose, text};
use crate::http::dashboard::parts::widgets::{heading, nothing, pager};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub async fn list(visit: Visit) -> Shown {
    let (trends, paging) = (Trends::read(&visit, None).await?, visit.paging(ROWS)?);
    let mut agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Agents, "Agents", move |visit| {
        let wanted = visit.value("name").unwrap_or_default().to_lowercase();
        agents.retain(|config| config.agent.settings.name.to_lowercase().contains(&wanted));
        let shown =
            Vec::from_iter(agents.iter().skip(paging.window().skip as usize).take(ROWS as usize));
        let about = format!(
            "Their switches, tools and rules, with what they did in {}.",
            trends.range.phrase
        );
        html! {
            (heading("Agents", &about, html! {}))
            .toolbar {
                (range_choices(visit)) (filters(visit, &["range"], search(visit, "name", "Name")))
            }
            .card {
                @if shown.is_empty() {
                    (nothing(
                        visit,
                        "agents",
                        html! {
                            "Create one with " code { "checkrein agents apply" }
                            " or " code { "POST /agents" }
                            "."
                        },
                    ))
                } @else {
                    table {
                        thead { tr { th { "State" } th.main { "Agent" } (figure_names()) } }
                        tbody {
                            @for config in shown {
                                @let agent = &config.agent;
                                tr id=(agent.id.to_string()) {
                                    td { (state(agent)) }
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
                    (pager(visit, paging, agents.len() as u64))
                }
            }
        }
    })
}
