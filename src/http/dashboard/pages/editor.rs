//! Editing a tool, the shared policies or the bundle, and replaying the edit first.

use maud::{Markup, html};

use super::agent::{AgentPage, may_edit, path, shadowed_tools};
use crate::domain::Error;
use crate::domain::agent::Agent;
use crate::http::dashboard::parts::forms::{Field, problem};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::json::{elements, field, string_field};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{card, empty, notice};
use crate::http::dashboard::visit::{Shown, Visit};

const NEW_TOOL: &str =
    r#"{"args_schema": {"type": "object"}, "on_violation": "block", "policy": {}}"#;

/// What "Add a rule" puts in the policy, to be edited from there.
const EXAMPLES: [(&str, &str, &str); 14] = [
    (
        "require",
        "Require a condition",
        r#"{"id": "positive", "that": "args.amount > 0", "reason": "The amount must be positive."}"#,
    ),
    ("seen_in", "Stop invented values", r#"{"field": "id", "user": true}"#),
    ("blocked_content", "Block cards and secrets", r#"{"kinds": ["card_number", "secret"]}"#),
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
    (
        "rate_limit",
        "Limit the rate for each subject",
        r#"{"max": 10, "period": "daily", "per": "subject"}"#,
    ),
    ("max_repeats", "Limit equal calls", "3"),
    ("requires_prior", "Require an earlier call", r#"{"tool": "look_up", "same": ["id"]}"#),
    ("active_hours", "Keep to working hours", r#"{"start": "09:00", "end": "17:00"}"#),
    ("confidence_min", "Require confidence", "0.8"),
];

const APPROVERS_HINT: &str =
    r#"Such as ["a-key", "ana@acme.com", "group:finance"]. Empty is any approver."#;
const FACTS_HINT: &str = concat!(
    "Earlier results that conditions can name, such as ",
    r#"{"order": {"from": "get_order", "match": {"result.id": "order_id"}}}."#,
);
const POLICIES_HINT: &str = concat!(
    "Each entry binds the tools that fit its globs, registered or not, and may have facts. Such as ",
    r#"[{"tools": ["send_*"], "policy": {"blocked_content": {"kinds": ["secret"]}}}]."#,
);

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
            .pair.editor id="editor" data-keep data-version=(agent.version) {
                form.card.padded id="tool" method="dialog" data-editor="tool"
                    data-agent=(agent.id.to_string())
                    data-tool=[stored.and_then(|tool| field(tool, "name"))]
                    data-then=(path(agent.id)) data-shadow=(path(agent.id)) {
                    button disabled hidden {}
                    h2 {
                        @if let Some(name) = &name {
                            span.mono { (text(name, 256)) }
                        } @else {
                            "A new tool"
                        }
                    }
                    (shadow_notice(agent, replaces))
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
                        .columns {
                            (input("approvers", "Who may approve", APPROVERS_HINT).code())
                            (input("approvals_needed", "Approvals needed", "Each person counts once.").number("1"))
                        }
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
                        (input("facts", "Facts", FACTS_HINT).code())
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
                            (shadow_button(replaces))
                        }))
                    }
                }
                @if is_editable { (replay_panel()) }
            }
        }
    })
}

pub async fn policies(visit: Visit) -> Shown {
    AgentPage::read(&visit).await?.show("Shared policies", |visit, agent, json| {
        let json = field(json, "policies");
        let policies =
            Field { name: "policies", label: "Shared policies", hint: POLICIES_HINT, json };
        let has_shadow = agent.settings.shadow_policies.is_some();
        let fields = html! { (shadow_notice(agent, has_shadow)) (policies.code()) };
        editor(visit, agent, "policies", fields, shadow_button(has_shadow))
    })
}

pub async fn bundle(visit: Visit) -> Shown {
    AgentPage::read(&visit).await?.show("Policy bundle", |visit, agent, json| {
        let hint = "YAML. The first rule that matches decides, and tools' own rules apply too. \
            Empty means no bundle.";
        let bundle =
            Field { name: "bundle", label: "Policy bundle", hint, json: field(json, "bundle") };
        let has_shadow = agent.settings.shadow_bundle.is_some();
        let fields = html! { (shadow_notice(agent, has_shadow)) (bundle.document()) };
        editor(visit, agent, "bundle", fields, shadow_button(has_shadow))
    })
}

/// `kind` tells the script what its buttons do. `others` are those before Replay and Save.
pub(super) fn editor(
    visit: &Visit,
    agent: &Agent,
    kind: &str,
    fields: Markup,
    others: Markup,
) -> Markup {
    let is_editable = may_edit(visit, agent);
    html! {
        .pair.editor id="editor" data-keep data-version=(agent.version) {
            form.card.padded method="dialog" data-editor=(kind) data-agent=(agent.id.to_string())
                data-then=(visit.path) data-shadow=(path(agent.id) + "/shadow") {
                // The first button is the one that Enter presses.
                @if is_editable { button hidden value="save" {} }
                fieldset disabled[!is_editable] data-if-changed { (fields) }
                @if is_editable { (buttons(others)) }
            }
            @if is_editable { (replay_panel()) }
        }
    }
}

/// Nothing, unless what is being edited has a shadow.
fn shadow_notice(agent: &Agent, has_shadow: bool) -> Markup {
    let words = "A change to this is being tried in shadow. Saving the same field ends that trial.";
    let link = html! { a.button.small href={ (path(agent.id)) "/shadow" } { "See it" } };
    html! { @if has_shadow { (notice("shadow", Icon::Contrast, words, link)) } }
}

fn shadow_button(replaces: bool) -> Markup {
    html! {
        button.button value="shadow" data-confirm=[replaces.then_some("Replace this shadow?")]
            data-consequence="What is being tried now gives way to your edit." { "Try in shadow" }
    }
}

fn buttons(others: Markup) -> Markup {
    html! {
        .closing {
            (problem())
            .actions {
                (others)
                span.gap {}
                button.button value="replay" data-harmless { "Replay" }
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
    let content = html! {
        div id="replay" aria-live="polite" {
            div id="replay-hint" { (empty("Try it before you save it", explanation)) }
            div id="replay-report" hidden {
                .padded.verdict id="replay-verdict" {}
                form.filters id="replay-filters" method="get" {
                    input type="search" name="filter" placeholder="Tool, rule or reason"
                        aria-label="Tool, rule or reason";
                    select name="decision" aria-label="New decision" {
                        option value="" { "Any decision" }
                        option value="block" { "Now blocked" }
                        option value="escalate" { "Now escalated" }
                        option value="allow" { "Now allowed" }
                    }
                }
                table { tbody id="replay-rows" {} }
                footer.pager id="replay-pager" {}
            }
        }
    };
    card("Replay", period, content)
}
