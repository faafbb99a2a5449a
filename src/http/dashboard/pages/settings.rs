//! An agent's settings. Only the fields that were changed are sent.

use maud::html;

use super::agent::{AgentPage, may_edit};
use super::editor::{buttons, replay_panel};
use crate::http::dashboard::parts::forms::Field;
use crate::http::dashboard::parts::json::field;
use crate::http::dashboard::visit::{Shown, Visit};

const UNKNOWN_TOOLS: [(&str, &str); 3] =
    [("allow", "Allow them"), ("block", "Block them"), ("escalate", "Ask a person")];

const BUDGETS_HINT: &str = concat!(
    r#"Such as [{"period": "daily", "max_usd": 50}]. "#,
    r#"Add "per": "subject" to give each customer that much."#,
);

pub async fn show(visit: Visit) -> Shown {
    AgentPage::read(&visit).await?.show("Settings", |visit, agent, json| {
        let input = |name, label, hint| Field { name, label, hint, json: field(json, name) };
        let is_editable = may_edit(visit, agent);
        let secret_hint = match agent.settings.webhook_secret {
            Some(_) => "One is set. Type another to replace it.",
            None => "Signs each webhook. None is set.",
        };
        html! {
            .pair.editor id="editor" data-keep {
                form.card.padded id="settings" data-editor="settings"
                    data-agent=(agent.id.to_string()) data-then=(visit.path) {
                    // The first button is the one that Enter presses.
                    @if is_editable { button hidden value="save" {} }
                    fieldset disabled[!is_editable] data-if-changed {
                        (input("description", "Description", "").text())
                        h2 { "Each run" }
                        .columns {
                            (input("max_steps", "Steps", "").number("No cap"))
                            (input("max_tokens", "Tokens", "").number("No cap"))
                            (input("max_usd", "Dollars", "").number("No cap"))
                        }
                        .columns {
                            (input("unknown_tools", "Unregistered tools", "")
                                .choice(&UNKNOWN_TOOLS))
                            (input("max_repeats", "Equal calls of a tool", "")
                                .number("No cap"))
                            (input("idle_timeout_seconds", "Fail if silent, in seconds", "")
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
                    }
                    @if is_editable { (buttons(html! {})) }
                }
                @if is_editable { (replay_panel()) }
            }
        }
    })
}
