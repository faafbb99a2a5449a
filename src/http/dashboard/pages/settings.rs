//! An agent's settings. Only the fields that were changed are sent.

use maud::{Markup, html};

use super::agent::{AgentPage, path};
use super::editor::editor;
use crate::domain::agent::Agent;
use crate::http::dashboard::parts::forms::Field;
use crate::http::dashboard::parts::json::field;
use crate::http::dashboard::parts::text::plain;
use crate::http::dashboard::visit::{Shown, Visit};

pub const UNKNOWN_TOOLS: [(&str, &str); 3] =
    [("allow", "Allow them"), ("block", "Block them"), ("escalate", "Ask a person")];

const BUDGETS_HINT: &str = concat!(
    r#"Such as [{"period": "daily", "max_usd": 50}]. "#,
    r#"Add "per": "subject" to give each customer that much."#,
);

const REDACT_HINT: &str = concat!(
    r#"Such as {"fields": ["ssn"], "kinds": ["card_number", "secret"]}. "#,
    "Rules judge the real values. What is stored already stays as it is.",
);

const PROVIDER_TOOLS_HINT: &str = r#"Such as ["web_search"]. No rule or cap can hold these."#;

pub async fn show(visit: Visit) -> Shown {
    AgentPage::read(&visit).await?.show("Settings", |visit, agent, json| {
        let input = |name, label, hint| Field { name, label, hint, json: field(json, name) };
        let secret_hint = match agent.settings.webhook_secret {
            Some(_) => "One is set. Type another to replace it.",
            None => "Signs each webhook. None is set.",
        };
        let fields = html! {
            div data-never-null { (input("name", "Name", "").text()) }
            (input("description", "Description", "").text())
            (caps(json))
            .columns {
                (input("unknown_tools", "Unregistered tools", "")
                    .choice(&UNKNOWN_TOOLS))
                (input("max_repeats", "Equal calls of a tool", "")
                    .number("No cap"))
                (input("idle_timeout_seconds", "Idle limit, in seconds", "")
                    .number("Never"))
            }
            h2 { "Across runs" }
            (input("budgets", "Budgets", BUDGETS_HINT).code())
            (input(
                "timezone",
                "Time zone",
                "An IANA zone, for rules about hours and days. \
                    Empty is the server's.",
            ).text())
            (input("redact", "Values to keep out of traces", REDACT_HINT).code())
            h2 { "Gateway" }
            .columns {
                (input("max_output_tokens", "Output tokens of one call", "").number("32000"))
                (input("gateway_wait_seconds", "Longest wait, in seconds", "").number("40"))
            }
            (input("models", "Models", r#"Such as ["gpt-5*"]. Blank allows any, [] none."#).code())
            (input("provider_tools", "Tools that a provider may run", PROVIDER_TOOLS_HINT).code())
            h2 { "Approvals" }
            (input(
                "approval_timeout_seconds",
                "Expire after, in seconds",
                "",
            ).number("Never"))
            (input(
                "approval_webhook_url",
                "Webhook URL",
                "Told of each request, with a link to its page.",
            ).text())
            (input("webhook_secret", "Webhook secret", secret_hint).secret())
            (input(
                "notify_resolved",
                "Announce decisions too",
                "A second webhook says how each request ended.",
            ).flag())
        };
        editor(visit, agent, "settings", fields, delete_button(agent))
    })
}

/// The fields for each run's caps, of an agent whose JSON is given.
pub fn caps(json: &str) -> Markup {
    let caps = [("max_steps", "Steps"), ("max_tokens", "Tokens"), ("max_usd", "Dollars")];
    html! {
        h2 { "Each run" }
        .columns {
            @for (name, label) in caps {
                (Field { name, label, hint: "", json: field(json, name) }.number("No cap"))
            }
        }
    }
}

fn delete_button(agent: &Agent) -> Markup {
    html! {
        button.button.danger type="button" data-call={ "DELETE /agents/" (agent.id.to_string()) }
            data-confirm={ "Delete " (plain(&agent.settings.name, 60)) "?" }
            data-consequence="It starts no more runs. Those that are running stay guarded, and its \
                history stays."
            data-then=(path(agent.id)) data-done="Deleted." { "Delete agent" }
    }
}
