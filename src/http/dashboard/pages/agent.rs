//! One agent: its kill switch and tools, and what stands around each of its tabs.

use std::collections::HashSet;

use maud::{Markup, html};
use serde_json::json;

use super::range::range_choices;
use super::suggestions::{self, ToolsInUse};
use super::trends::Trends;
use super::{budgets, welcome};
use crate::domain::access::{Administer, Kill};
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::budget::{Cap, Spend};
use crate::domain::conversation::GatewaySettings;
use crate::domain::id::AgentId;
use crate::domain::spending::{Standing, Subject};
use crate::engine::AllRunsFilter;
use crate::http::ApiError;
use crate::http::agent_runs::agent_json;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, span, time, usd};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::json::{elements, field, string_field};
use crate::http::dashboard::parts::rules::{names, rules};
use crate::http::dashboard::parts::text::{plain, prose, text};
use crate::http::dashboard::parts::widgets::{
    agent_link, badge, card, empty, notice, subject_heading, tabs, toned,
};
use crate::http::dashboard::visit::{COUNT_ONLY, Shown, Visit, screen, with_query};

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

/// The budgets across runs that are used up, for the agent as a whole or for `subject`.
pub async fn used_up(
    visit: &Visit,
    agent: AgentId,
    subject: Option<Subject>,
) -> Result<Vec<(Standing, Cap)>, ApiError> {
    // No run has an empty subject, so that one stands for a subject that has spent nothing.
    let subject = Some(subject.unwrap_or_default());
    let standings = visit.engine.spend(visit.caller, &agent.to_string(), subject).await?;
    let with_cap = |one: Standing| {
        let cap = one.budget.caps.reached_by(one.balance.spent.into())?;
        Some((one, cap))
    };
    Ok(standings.into_iter().filter_map(with_cap).collect())
}

/// Why no run of an agent can get going, apart from its switches.
pub struct Refusal(Option<Markup>);

impl Refusal {
    pub async fn of(visit: &Visit, Agent { id, settings, .. }: &Agent) -> Result<Self, ApiError> {
        if settings.budget.reached_by(Spend::default()).is_some() {
            return Ok(Self(Some(
                html! { "A cap for each run is 0, so every run halts as it starts." },
            )));
        }
        if settings.budgets.is_empty() {
            return Ok(Self(None));
        }
        let used_up = used_up(visit, *id, None).await?;
        let last = used_up.into_iter().map(|(one, _)| one).max_by_key(|one| one.ends_at);
        Ok(Self(last.map(|Standing { budget, ends_at, .. }| {
            html! {
                "Its " (budget.period.name()) " budget is used up, so no run can start"
                @if budget.caps.reached_by(Spend::default()).is_none() {
                    " until " (time(ends_at, "minute"))
                }
                "."
            }
        })))
    }
}

pub fn state(agent: &Agent, refusal: &Refusal) -> Markup {
    match &agent.settings {
        settings if settings.kill_switch => badge("killed"),
        settings if settings.deleted => badge("deleted"),
        _ if refusal.0.is_some() => toned("bad", "Out of budget"),
        _ => badge("active"),
    }
}

/// Nothing, unless the agent's kill switch is on.
pub fn kill_notice(visit: &Visit, agent: AgentId) -> Markup {
    let words = html! {
        "The kill switch is on for " (agent_link(visit, agent))
        ". No run of it can start, and no call is allowed or approved until an admin revives it."
    };
    html! { @if visit.engine.is_killed(agent) { (notice("bad", Icon::Power, words, html! {})) } }
}

pub struct AgentPage(pub AgentConfig, Refusal);

impl AgentPage {
    pub async fn read(visit: &Visit) -> Result<Self, ApiError> {
        let config = visit.engine.agent_even_if_deleted(visit.caller, &visit.id).await?;
        let refusal = Refusal::of(visit, &config.agent).await?;
        Ok(Self(config, refusal))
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
                (state(agent, &self.1))
                span { "Version " (count(agent.version)) ", changed " (ago(agent.updated_at)) }
                @if let Some(about) = &settings.description { span { (prose(about, 300)) } }
            };
            let actions = html! {
                a.button href={ "/ui/all-runs?agent=" (id.to_string()) } { "View runs" }
                (kill_switch(visit, agent))
            };
            html! {
                (subject_heading(
                    ("Agents", "/ui/agents"),
                    text(&settings.name, 256),
                    about,
                    actions,
                ))
                .notices {
                    (kill_notice(visit, *id))
                    @if settings.deleted {
                        @let words = "It is deleted, and starts no runs. Restoring a version brings it back.";
                        @let history = html! { a.button.small href={ (path(*id)) "/history" } { "Its versions" } };
                        (notice("warn", Icon::Alert, words, history))
                    } @else if let Some(why) = &self.1.0 {
                        (notice("bad", Icon::Blocked, why, html! {}))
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

fn kill_switch(visit: &Visit, Agent { id, settings, version, .. }: &Agent) -> Markup {
    let (call, name) = (format!("PATCH /agents/{id}"), plain(&settings.name, 60));
    html! {
        @if !settings.kill_switch && visit.may::<Kill>() {
            button.button.danger id="kill" data-call=(call) data-body=r#"{"kill_switch":true}"#
                data-confirm={ "Kill " (name) "?" }
                data-consequence="No run of it can start, and each live run halts at its next \
                    call. Reviving the agent does not bring those runs back." {
                (Icon::Power) "Kill agent"
            }
        } @else if !settings.deleted && visit.may::<Administer>() {
            button.button.primary id="revive" data-call=(call)
                data-body=(json!({ "kill_switch": false, "if_version": version }).to_string())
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
    let own = AllRunsFilter { agent: Some(page.0.agent.id), ..AllRunsFilter::default() };
    let runs = visit.engine.all_runs(visit.caller.may()?, own, COUNT_ONLY).await?.total;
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
                    @if runs == 0 && may_edit(visit, agent) { (welcome::connecting(agent.id)) }
                    (policies(agent, json))
                }
                aside {
                    (budgets::of_agent(&agent.settings.budgets, &standings))
                    (limits(agent, json))
                    (gateway(&agent.settings.gateway))
                }
            }
            .toolbar.between { h2 { "In " (trends.range.phrase()) } (range_choices(visit)) }
            (trends.charts(visit))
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
                    a.mono.wrap href=(editor) { (text(&names(field(policy, "tools")), 1000)) }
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
            @if let Some(redact) = field(json, "redact") {
                @let lists = ["fields", "kinds"].map(|list| names(field(redact, list)));
                @let lists = Vec::from_iter(lists.into_iter().filter(|list| !list.is_empty()));
                dt { "Redacted" } dd { (text(&lists.join(", "), 1000)) }
            }
        }
    };
    card("Each run", html! {}, facts)
}

/// Nothing, if all are at their defaults.
fn gateway(settings: &GatewaySettings) -> Markup {
    let globs = |globs: &[String]| text(&globs.join(", "), 1000);
    let facts = html! {
        dl.facts.padded id="gateway" {
            dt { "Models" }
            dd {
                @match settings.models.as_deref() {
                    None => "Any",
                    Some([]) => span.alarm { "None" },
                    Some(models) => (globs(models)),
                }
            }
            dt { "Output of a call" } dd { (count(settings.max_output_tokens())) " tokens" }
            dt { "Longest wait" } dd { (span(settings.wait())) }
            @if !settings.provider_tools.is_empty() {
                dt { "Unguarded tools" } dd.alarm { (globs(&settings.provider_tools)) }
            }
        }
    };
    html! { @if *settings != GatewaySettings::default() { (card("Gateway", html! {}, facts)) } }
}
