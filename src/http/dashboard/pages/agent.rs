//! One agent: its kill switch and tools, and what stands around each of its tabs.

use std::collections::HashSet;

use maud::{Markup, html};

use super::budgets;
use super::suggestions::{self, ToolsInUse};
use super::trends::Trends;
use crate::domain::access::Administer;
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::id::AgentId;
use crate::http::ApiError;
use crate::http::agent_runs::agent_json;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, usd};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::json::{elements, field, string_field};
use crate::http::dashboard::parts::rules::{names, rules};
use crate::http::dashboard::parts::text::{plain, prose, text};
use crate::http::dashboard::parts::widgets::{badge, card, empty, subject_heading, tabs, toned};
use crate::http::dashboard::visit::{Shown, Visit, screen, with_query};

const TABS: [(&str, &str); 6] = [
    ("Tools", ""),
    ("Shared policies", "/policies"),
    ("Shadow", "/shadow"),
    ("Policy bundle", "/bundle"),
    ("Settings", "/settings"),
    ("History", "/history"),
];

pub fn path(id: AgentId) -> String {
    format!("/ui/agents/{id}")
}

pub fn state(agent: &Agent) -> Markup {
    badge(match &agent.settings {
        settings if settings.kill_switch => "killed",
        settings if settings.deleted => "deleted",
        _ => "active",
    })
}

pub struct AgentPage(pub AgentConfig);

impl AgentPage {
    pub async fn read(visit: &Visit) -> Result<Self, ApiError> {
        Ok(Self(visit.engine.agent_even_if_deleted(visit.caller, &visit.id).await?))
    }

    /// `content` is also given the agent as the API writes it, which is how people know it.
    pub fn show(
        self,
        tab: &'static str,
        content: impl FnOnce(&Visit, &Agent, &str) -> Markup + Send + 'static,
    ) -> Shown {
        screen(Section::Agents, self.0.agent.settings.name.clone(), move |visit| {
            let agent @ Agent { id, settings, .. } = &self.0.agent;
            let about = html! {
                (state(agent))
                span { "Version " (count(agent.version)) ", changed " (ago(agent.updated_at)) }
                @if let Some(about) = &settings.description { span { (prose(about, 300)) } }
            };
            let runs = if settings.endpoint.is_some() { "durable-executions" } else { "runs" };
            let actions = html! {
                a.button href={ "/ui/" (runs) "?agent=" (id.to_string()) } { "View runs" }
                @if visit.may::<Administer>() { (kill_switch(agent)) }
            };
            html! {
                (subject_heading(
                    ("Agents", "/ui/agents"),
                    text(&settings.name, 256),
                    about,
                    actions,
                ))
                .notices {
                    @if settings.kill_switch {
                        p.notice.bad {
                            (Icon::Power) span {
                                "The kill switch is on. No run can start, and no call is allowed."
                            }
                        }
                    }
                }
                (tabs(tab, TABS.map(|(name, rest)| (name, path(*id) + rest))))
                (content(visit, agent, &agent_json(&self.0)))
            }
        })
    }
}

pub fn may_edit(visit: &Visit, agent: &Agent) -> bool {
    visit.may::<Administer>() && !agent.settings.deleted
}

pub fn shadowed_tools(agent: &Agent) -> HashSet<&str> {
    let patches = agent.settings.shadow.iter().flat_map(|shadow| &shadow.patches);
    patches.map(|patch| patch.name.as_str()).collect()
}

fn kill_switch(Agent { id, settings, .. }: &Agent) -> Markup {
    let (call, name) = (format!("PATCH /agents/{id}"), plain(&settings.name, 60));
    html! {
        @if !settings.kill_switch {
            button.button.danger id="kill" data-call=(call) data-body=r#"{"kill_switch":true}"#
                data-confirm={ "Kill " (name) "?" }
                data-consequence="No run of it can start, and each live run halts at its next \
                    call. Reviving the agent does not bring those runs back." {
                (Icon::Power) "Kill agent"
            }
        } @else if !settings.deleted {
            button.button.primary id="revive" data-call=(call) data-body=r#"{"kill_switch":false}"#
                data-confirm={ "Revive " (name) "?" }
                data-consequence="It can start runs and call tools again." {
                (Icon::Power) "Revive agent"
            }
        }
    }
}

pub async fn show(visit: Visit) -> Shown {
    let page = AgentPage::read(&visit).await?;
    let trends = Trends::read(&visit, Some(page.0.agent.id)).await?;
    let standings = visit.engine.spend(visit.caller, &visit.id, None).await?;
    let in_use = ToolsInUse::read(&visit, &page.0).await?;
    page.show("Tools", move |visit, agent, json| {
        let add = html! {
            @if may_edit(visit, agent) {
                .actions {
                    (suggestions::link(agent))
                    a.button.small href={ (path(agent.id)) "/tool" } { "Add a tool" }
                }
            }
        };
        html! {
            .split {
                div {
                    (card("Tools and rules", add, tools(agent, json)))
                    (in_use.card())
                    (policies(agent, json))
                    h2.between { "In " (trends.range.phrase) }
                    (trends.charts(visit))
                }
                aside {
                    (budgets::of_agent(&agent.settings.budgets, &standings))
                    (limits(agent, json))
                }
            }
        }
    })
}

fn tools(agent: &Agent, json: &str) -> Markup {
    let tools = elements(field(json, "tools").unwrap_or("[]"));
    if tools.is_empty() {
        return empty("No tools yet", "Register one to check its arguments and give it rules.");
    }
    let (editor, shadowed) = (path(agent.id) + "/tool", shadowed_tools(agent));
    html! {
        table { tbody {
            @for tool in tools {
                @let name = string_field(tool, "name").unwrap_or_default();
                tr { td.main {
                    a.mono data-row href=(with_query(&editor, "name", &name)) { (text(&name, 80)) }
                    @if shadowed.contains(&*name) { " " (toned("shadow", "Has a shadow")) }
                    @if let Some(about) = string_field(tool, "description") {
                        small { (prose(&about, 160)) }
                    }
                    (rules(tool))
                } }
            }
        } }
    }
}

fn policies(agent: &Agent, json: &str) -> Markup {
    let (policies, editor) =
        (elements(field(json, "policies").unwrap_or("[]")), path(agent.id) + "/policies");
    let rows = html! {
        table { tbody {
            @for policy in &policies {
                tr { td.main {
                    a.mono href=(editor) { (text(&names(field(policy, "tools")), 160)) }
                    (rules(policy))
                } }
            }
        } }
    };
    html! { @if !policies.is_empty() { (card("Rules for many tools", html! {}, rows)) } }
}

fn limits(Agent { settings, .. }: &Agent, json: &str) -> Markup {
    let cap = |cap: Option<String>| {
        html! {
            @if let Some(cap) = cap { (cap) } @else { span.faint { "No cap" } }
        }
    };
    let facts = html! {
        dl.facts.padded {
            dt { "Steps" } dd { (cap(settings.budget.steps.map(count))) }
            dt { "Tokens" } dd { (cap(settings.budget.tokens.map(count))) }
            dt { "Spend" } dd { (cap(settings.budget.usd.map(usd))) }
            dt { "Equal calls" } dd { (cap(settings.max_repeats.map(count))) }
            dt { "Other tools" }
            dd { (badge(&string_field(json, "unknown_tools").unwrap_or_default())) }
        }
    };
    card("Each run", html! {}, facts)
}
