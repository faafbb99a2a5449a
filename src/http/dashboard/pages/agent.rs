//! One agent: its kill switch and tools, and what stands around each of its tabs.

use std::collections::HashSet;

use maud::{Markup, html};

use super::budgets;
use super::trends::Trends;
use crate::domain::access::Administer;
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::id::AgentId;
use crate::domain::json::{shorten, string_lossy};
use crate::http::ApiError;
use crate::http::agent_runs::agent_json;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, usd};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::json::{elements, field, members, string_field};
use crate::http::dashboard::parts::text::{message, plain, prose, text};
use crate::http::dashboard::parts::widgets::{badge, card, empty, subject_heading, tabs, toned};
use crate::http::dashboard::visit::{Shown, Visit, screen, with_query};

const TABS: [(&str, &str); 5] = [
    ("Tools", ""),
    ("Shadow", "/shadow"),
    ("Policy bundle", "/bundle"),
    ("Settings", "/settings"),
    ("History", "/history"),
];
const RULES_SHOWN: usize = 12;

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
    page.show("Tools", move |visit, agent, json| {
        let add = html! {
            @if may_edit(visit, agent) {
                a.button.small href={ (path(agent.id)) "/tool" } { "Add a tool" }
            }
        };
        html! {
            .split {
                div {
                    (card("Tools and rules", add, tools(agent, json)))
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

fn rules(tool: &str) -> Markup {
    let policy = members(field(tool, "policy").unwrap_or("{}"));
    let all = policy.iter().filter(|(name, _)| name != "safe_result");
    let all =
        all.flat_map(|(name, rules)| elements(rules).into_iter().map(move |rule| (name, rule)));
    let all = Vec::from_iter(all);
    html! {
        ul.rules {
            @if field(tool, "requires_approval") == Some("true") {
                li.warn { "Always needs approval" }
            }
            @for (name, rule) in all.iter().take(RULES_SHOWN) {
                @let action = [rule, tool].iter().find_map(|own| string_field(own, "on_violation"));
                @let escalates = action.as_deref() == Some("escalate");
                li.warn[escalates].bad[!escalates] title=(name) {
                    strong { @if escalates { "Escalate" } @else { "Block" } }
                    " " (message(&violation(name, rule)))
                }
            }
            @if all.len() > RULES_SHOWN { li { (all.len() - RULES_SHOWN) " more" } }
        }
    }
}

/// Completes "Block …".
fn violation(name: &str, rule: &str) -> String {
    let part = |name| {
        let value = field(rule, name).unwrap_or_default();
        shorten(&string_lossy(value).unwrap_or(value.into()), 80).into_owned()
    };
    let subject = format!("`{}`", part("field"));
    match name {
        "confidence_min" => format!("if confidence is under {rule}"),
        "max_value" => format!("if {subject} is over {}", part("limit")),
        "allowed_values" => format!("unless {subject} is in {}", part("values")),
        "blocked_values" => format!("if {subject} is in {}", part("values")),
        "blocked_patterns" => format!("if {subject} matches {}", part("patterns")),
        "active_hours" if part("days").is_empty() => {
            format!("outside {}–{}", part("start"), part("end"))
        }
        "active_hours" => {
            format!("outside {}–{} on days {}", part("start"), part("end"), part("days"))
        }
        "rate_limit" => format!("past {} calls {}", part("max"), part("period")),
        "max_total" => {
            let period = if part("period") == "run" { "in a run".into() } else { part("period") };
            let by =
                field(rule, "by").map(|_| format!(" for one `{}`", part("by"))).unwrap_or_default();
            format!("if {subject} totals over {} {period}{by}", part("limit"))
        }
        "max_repeats" => format!("past {rule} equal calls"),
        "requires_prior" if matches!(&*part("same"), "" | "[]") => {
            format!("unless `{}` came first", part("tool"))
        }
        "requires_prior" => {
            format!("unless `{}` came first with the same {}", part("tool"), part("same"))
        }
        _ => format!("by {name}"),
    }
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
