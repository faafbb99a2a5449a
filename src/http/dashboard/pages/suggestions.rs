//! From the tools that an agent uses to rules for them.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::agent::{AgentPage, may_edit, path};
use super::editor::replay_panel;
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::tool::{Policy, Tool};
use crate::http::ApiError;
use crate::http::dashboard::assets;
use crate::http::dashboard::parts::format::counted;
use crate::http::dashboard::parts::forms::problem;
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, empty};
use crate::http::dashboard::visit::{Shown, Visit};

const TOOLS_SHOWN: usize = 50;

/// With their recent calls. There are none if the agent has a rule.
pub struct ToolsInUse(BTreeMap<String, u64>);

impl ToolsInUse {
    pub async fn read(
        visit: &Visit,
        AgentConfig { agent, tools }: &AgentConfig,
    ) -> Result<Self, ApiError> {
        let has_rule = |tool: &Tool| tool.requires_approval || tool.policy != Policy::default();
        let settings = &agent.settings;
        if tools.iter().any(has_rule) || !settings.policies.is_empty() || settings.bundle.is_some()
        {
            return Ok(Self(BTreeMap::new()));
        }
        Ok(Self(visit.engine.tools_in_use(visit.caller.may()?, agent).await?))
    }

    pub fn card(&self) -> Markup {
        let hint = html! { span.hint { "In its latest runs. No rule guards them yet." } };
        let tools = html! {
            table id="tools-in-use" { tbody {
                @for (name, calls) in self.0.iter().take(TOOLS_SHOWN) {
                    tr {
                        td.main { span.mono { (text(name, 80)) } }
                        td.when { (counted(*calls, "call")) }
                    }
                }
                @if self.0.len() > TOOLS_SHOWN { tr { td { (self.0.len() - TOOLS_SHOWN) " more" } } }
            } }
        };
        html! {
            @if !self.0.is_empty() { (card("Tools in use", hint, tools)) }
        }
    }
}

pub fn link(agent: &Agent) -> Markup {
    html! { a.button.small href={ (path(agent.id)) "/suggest" } { "Suggest rules" } }
}

/// The script asks for the suggestion, so that a live update does not read every call again.
pub async fn show(visit: Visit) -> Shown {
    AgentPage::read(&visit).await?.show("Tools", |visit, agent, _| {
        if !may_edit(visit, agent) {
            let explanation = "It takes an admin key, and an agent that is not deleted.";
            return html! { .card { (empty("Rules cannot be suggested", explanation)) } };
        }
        html! {
            .pair.editor id="editor" data-keep {
                form.card.padded id="suggestion" method="dialog" data-agent=(agent.id.to_string())
                    data-then=(path(agent.id)) {
                    h2 { "Suggested rules" }
                    div.stack id="suggested" aria-live="polite" { p.hint { "Reading the agent's calls…" } }
                    .closing {
                        (problem())
                        .actions {
                            button.button value="replay" data-harmless disabled { "Replay" }
                            button.button value="shadow" disabled
                                data-consequence="What is being tried for these tools now gives \
                                    way to the suggestion." { "Try in shadow" }
                            span.gap {}
                            button.button.primary value="enforce" disabled
                                data-confirm="Enforce these rules?"
                                data-consequence="A call that breaks one waits for a person, and \
                                    one that fails a schema is blocked. These tools leave the \
                                    shadow." { "Enforce" }
                        }
                    }
                }
                (replay_panel())
                script type="module" src=(assets::path("suggest.js")) {}
            }
        }
    })
}
