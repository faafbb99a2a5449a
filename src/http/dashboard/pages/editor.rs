//! Editing a tool, the shadow tools or the policy bundle, and replaying the edit before saving.

use maud::{Markup, html};

use super::agent::{AgentPage, may_edit, path, shadowed_tools};
use crate::domain::Error;
use crate::domain::agent::Agent;
use crate::http::dashboard::parts::forms::{Field, problem};
use crate::http::dashboard::parts::json::{elements, field, string_field};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, empty};
use crate::http::dashboard::visit::{Shown, Visit};

const NEW_TOOL: &str =
    r#"{"args_schema": {"type": "object"}, "on_violation": "block", "policy": {}}"#;

/// What "Add a rule" puts in the policy, to be edited from there.
const EXAMPLES: [(&str, &str, &str); 10] = [
    ("max_value", "Cap a value", r#"{"field": "amount", "limit": 100}"#),
    (
        "max_total",
        "Cap a running total",
        r#"{"field": "amount", "limit": 1000, "period": "daily"}"#,
    ),
    ("allowed_values", "Allow only some values", r#"{"field": "currency", "values": ["USD"]}"#),
    ("blocked_values", "Block some values", r#"{"field": "account", "values": ["internal"]}"#),
    ("blocked_patterns", "Block patterns", r#"{"field": "command", "patterns": ["rm -rf"]}"#),
    ("rate_limit", "Limit the rate", r#"{"max": 100, "period": "hourly"}"#),
    ("max_repeats", "Limit equal calls", "3"),
    ("requires_prior", "Require an earlier call", r#"{"tool": "look_up", "same": ["id"]}"#),
    ("active_hours", "Keep to working hours", r#"{"start": "09:00", "end": "17:00"}"#),
    ("confidence_min", "Require confidence", "0.8"),
];

pub async fn tool(visit: Visit) -> Shown {
    let (page, name) = (AgentPage::read(&visit).await?, visit.param("name").value);
    if let Some(name) =
        name.as_ref().filter(|name| !page.0.tools.iter().any(|tool| tool.name == **name))
    {
        return Err(Error::not_found("tool", name).into());
    }
    page.show("Tools", move |visit, agent, json| {
        let tools = elements(field(json, "tools").unwrap_or("[]"));
        let is_wanted = |tool: &&str| string_field(tool, "name").as_deref() == name.as_deref();
        let stored = tools.into_iter().find(is_wanted);
        let (tool, is_editable) = (stored.unwrap_or(NEW_TOOL), may_edit(visit, agent));
        let input = |name, label, hint| Field { name, label, hint, json: field(tool, name) };
        let actions = [("block", "Block the call"), ("escalate", "Ask a person")];
        let replaces = name.as_deref().is_some_and(|name| shadowed_tools(agent).contains(name));
        html! {
            .pair.editor id="editor" data-keep {
                form.card.padded id="tool" data-editor="tool" data-agent=(agent.id.to_string())
                    data-tool=[stored.and_then(|tool| field(tool, "name"))]
                    data-then=(path(agent.id)) {
                    button disabled hidden {}
                    h2 {
                        @if let Some(name) = &name {
                            span.mono { (text(name, 256)) }
                        } @else {
                            "A new tool"
                        }
                    }
                    fieldset disabled[!is_editable] data-if-changed[stored.is_some()] {
                        .columns {
                            (input("name", "Name", "").text())
                            (input("on_violation", "When a rule is broken", "").choice(&actions))
                        }
                        (input("description", "Description", "").text())
                        (input(
                            "requires_approval",
                            "Always ask a person",
                            "Even when no rule is broken.",
                        ).flag())
                        (input("policy", "Rules", "").code())
                        @if is_editable {
                            select id="add-rule" aria-label="Add a rule" {
                                option value="" { "Add a rule…" }
                                @for (key, label, example) in EXAMPLES {
                                    option value=(key) data-example=(example) {
                                        (label) " (" (key) ")"
                                    }
                                }
                            }
                        }
                        (input(
                            "args_schema",
                            "Arguments",
                            "A JSON Schema. Calls that fail it are blocked.",
                        ).code())
                    }
                    @if is_editable {
                        (buttons(html! {
                            @if stored.is_some() {
                                button.button.danger value="remove" data-confirm="Remove this tool?"
                                    data-consequence="Calls of it will be treated as those of \
                                        any unregistered tool." {
                                        "Remove"
                                    }
                            }
                            button.button value="shadow"
                                data-confirm=[replaces.then_some("Replace this tool's shadow?")]
                                data-consequence="What is being tried now gives way to your edit." {
                                "Try in shadow"
                            }
                        }))
                    }
                }
                @if is_editable { (replay_panel()) }
            }
        }
    })
}

pub async fn shadow(visit: Visit) -> Shown {
    AgentPage::read(&visit).await?.show("Shadow", |visit, agent, json| {
        let hint = "Changes to tools, tried on live calls and never enforced. A call that they \
            would decide otherwise is marked in its run. A tool's \"Try in shadow\" writes them.";
        let json = field(json, "shadow_tools").or(Some("[]"));
        let patches = Field { name: "shadow_tools", label: "Shadow tools", hint, json };
        single_field(visit, agent, "shadow", patches.code())
    })
}

pub async fn bundle(visit: Visit) -> Shown {
    let page = AgentPage::read(&visit).await?;
    page.show("Policy bundle", move |visit, agent, _| {
        let json = serde_json::Value::from(agent.settings.bundle.as_deref().unwrap_or_default())
            .to_string();
        let hint = "YAML. The first rule that matches decides, and tools' own rules apply too. \
            Empty means no bundle.";
        let bundle = Field { name: "bundle", label: "Policy bundle", hint, json: Some(&json) };
        single_field(visit, agent, "bundle", bundle.document())
    })
}

fn single_field(visit: &Visit, agent: &Agent, editor: &str, field: Markup) -> Markup {
    let is_editable = may_edit(visit, agent);
    html! {
        .pair.editor id="editor" data-keep {
            form.card.padded data-editor=(editor) data-agent=(agent.id.to_string())
                data-then=(visit.path) {
                fieldset disabled[!is_editable] { (field) }
                @if is_editable { (buttons(html! {})) }
            }
            @if is_editable { (replay_panel()) }
        }
    }
}

pub(super) fn buttons(others: Markup) -> Markup {
    html! {
        .closing {
            (problem())
            .actions {
                (others)
                span.gap {}
                button.button value="replay" { "Replay" }
                button.button.primary value="save" { "Save" }
            }
        }
    }
}

pub(super) fn replay_panel() -> Markup {
    let period = html! {
        select id="replay-days" aria-label="Calls to replay" {
            option value="" { "All calls" }
            option value="1" { "Last 24 hours" }
            @for days in [7, 30] { option value=(days) { "Last " (days) " days" } }
        }
    };
    let explanation = "Replay judges this agent's recorded calls by your edit, and lists those \
        that it would change. It saves nothing.";
    card(
        "Replay",
        period,
        html! {
            div id="replay" aria-live="polite" { (empty("Try it before you save it", explanation)) }
        },
    )
}
