//! Controls. `forms.js` reads their `data-` attributes, and calls the API as they say.

use maud::{Markup, html};

use super::format::bytes;
use super::json::{EDITABLE_BYTES, indented};
use super::text::plain;
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::json::string_lossy;
use crate::http::dashboard::visit::Visit;

/// Any other is reached from its own page.
const AGENTS_OFFERED: usize = 500;

/// A form's field, named as the API names it. Its value is given as JSON.
pub struct Field<'a> {
    pub name: &'a str,
    pub label: &'a str,
    pub hint: &'a str,
    pub json: Option<&'a str>,
}

impl Field<'_> {
    fn around(&self, control: Markup) -> Markup {
        html! {
            label.field {
                span { (self.label) }
                (control)
                @if !self.hint.is_empty() { small { (self.hint) } }
            }
        }
    }

    fn unless_large(&self, control: impl FnOnce() -> Markup) -> Markup {
        self.around(match self.json.map(str::len).filter(|size| *size > EDITABLE_BYTES) {
            Some(size) => html! {
                span.notice {
                    "At " (bytes(size)) " it is too large to edit here, and stays as it is."
                }
            },
            None => control(),
        })
    }

    pub fn text(&self) -> Markup {
        let value = || self.json.and_then(string_lossy);
        self.unless_large(|| html! { input name=(self.name) value=[value()] autocomplete="off"; })
    }

    pub fn secret(&self) -> Markup {
        self.around(html! { input name=(self.name) type="password" autocomplete="new-password"; })
    }

    pub fn number(&self, placeholder: &str) -> Markup {
        self.around(html! {
            input name=(self.name) value=[self.json] data-json inputmode="decimal"
                placeholder=(placeholder) autocomplete="off";
        })
    }

    pub fn flag(&self) -> Markup {
        html! {
            label.field.flag {
                input name=(self.name) type="checkbox" checked[self.json == Some("true")];
                span { (self.label) }
                small { (self.hint) }
            }
        }
    }

    /// Options are by value and label.
    pub fn choice(&self, options: &[(&str, &str)]) -> Markup {
        let chosen = self.json.and_then(string_lossy);
        self.around(html! {
            select name=(self.name) {
                @for (value, label) in options {
                    option value=(value) selected[chosen.as_deref() == Some(value)] { (label) }
                }
            }
        })
    }

    pub fn code(&self) -> Markup {
        self.unless_large(|| {
            let text = self.json.map(indented).unwrap_or_default();
            html! {
                textarea.mono name=(self.name) data-json rows=(rows(&text)) spellcheck="false"
                    autocapitalize="off" { (text) }
            }
        })
    }

    /// Text with line breaks, such as YAML.
    pub fn document(&self) -> Markup {
        self.unless_large(|| {
            let text = self.json.and_then(string_lossy).unwrap_or_default();
            // A text area drops a line break at its very start.
            html! {
                textarea.mono name=(self.name) rows=(rows(&text).max(14)) spellcheck="false"
                    autocapitalize="off" { "\n" (text) }
            }
        })
    }
}

fn rows(text: &str) -> usize {
    (text.lines().count() + 1).clamp(4, 22)
}

/// Where a refusal that names no field is shown.
pub fn problem() -> Markup {
    html! { p.problem role="alert" {} }
}

/// Where a form with `data-shows` puts the secret that it was given.
pub fn shown_once(advice: &str) -> Markup {
    html! {
        .notice.good.secret hidden role="status" {
            span { (advice) }
            button.copy type="button" data-copy data-shown title="Copy" {}
        }
    }
}

/// A form that narrows a list. `kept` are the parameters that links set.
pub fn filters(visit: &Visit, kept: &[&str], controls: Markup) -> Markup {
    html! {
        form.filters id="filters" method="get" data-keep {
            @for name in kept {
                @if let Some(value) = visit.value(name) {
                    input type="hidden" name=(name) value=(value);
                }
            }
            (controls)
            button hidden { "Filter" }
        }
    }
}

pub fn agent_choice(visit: &Visit, agents: &[AgentConfig]) -> Markup {
    let chosen = visit.value("agent");
    let is_unlisted = |chosen: &&str| !agents.iter().any(|one| is_called(&one.agent, chosen));
    html! {
        select name="agent" aria-label="Agent" {
            option value="" { "All agents" }
            @if let Some(deleted) = chosen.filter(is_unlisted) {
                option value=(deleted) selected { "A deleted agent" }
            }
            (agent_options(agents, chosen))
        }
    }
}

fn is_called(agent: &Agent, id_or_name: &str) -> bool {
    agent.settings.name == id_or_name || agent.id.to_string() == id_or_name
}

/// `chosen` is an id or a name.
pub fn agent_options(agents: &[AgentConfig], chosen: Option<&str>) -> Markup {
    let mut agents = Vec::from_iter(agents.iter().map(|config| &config.agent));
    agents.sort_by_key(|agent| &agent.settings.name);
    html! {
        @for (position, agent) in agents.into_iter().enumerate() {
            @let is_chosen = chosen.is_some_and(|chosen| is_called(agent, chosen));
            @if position < AGENTS_OFFERED || is_chosen {
                option value=(agent.id.to_string()) selected[is_chosen] {
                    (plain(&agent.settings.name, 40))
                }
            }
        }
    }
}

/// Shows a filter that only a link sets, and removes it.
pub fn chip(visit: &Visit, name: &str, label: &str) -> Markup {
    html! {
        @if visit.value(name).is_some() {
            a.button href=(visit.link_with(name, "")) title="Remove this filter" { (label) " ×" }
        }
    }
}

pub fn search(visit: &Visit, name: &str, label: &str) -> Markup {
    html! {
        input type="search" name=(name) value=[visit.value(name)] placeholder=(label)
            aria-label=(label) autocomplete="off";
    }
}

pub fn day(visit: &Visit, name: &str, label: &str) -> Markup {
    html! {
        label title="At the start of that day, in UTC" {
            (label) " " input type="date" name=(name) value=[visit.value(name)];
        }
    }
}
