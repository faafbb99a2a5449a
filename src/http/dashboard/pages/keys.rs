//! The project's keys.

use maud::{Markup, html};

use super::ROWS;
use crate::domain::access::{Key, Role};
use crate::domain::agent::AgentConfig;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, words};
use crate::http::dashboard::parts::forms::{Field, agent_options, problem, shown_once};
use crate::http::dashboard::parts::text::{plain, text};
use crate::http::dashboard::parts::widgets::{heading, pager, toned};
use crate::http::dashboard::visit::{Shown, Visit, screen};

/// The least power first, since that is the default.
const ROLES: [(Role, &str); 4] = [
    (Role::Viewer, "Reads, and changes nothing."),
    (Role::Approver, "Decides approvals, halts runs and kills agents."),
    (Role::Agent, "Starts and drives runs, and cannot approve its own calls."),
    (Role::Admin, "Does everything."),
];

pub async fn list(visit: Visit) -> Shown {
    let (keys, paging) = (visit.engine.keys(visit.caller.may()?).await?, visit.paging(ROWS)?);
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Keys, "Keys", move |visit| {
        let shown = keys.iter().skip(paging.window().skip as usize).take(ROWS as usize);
        html! {
            (heading(
                "Keys",
                "Give each person and each agent a key of its own, with the least role that will \
                    do.",
                html! {},
            ))
            .split {
                .card {
                    table {
                        thead {
                            tr { th.main { "Name" } th { "Role" } th.when.wide { "Created" } th {} }
                        }
                        tbody { @for key in shown { (row(visit, key)) } }
                    }
                    (pager(visit, paging, keys.len() as u64))
                }
                aside { (new_key(&agents)) }
            }
        }
    })
}

fn row(visit: &Visit, key: &Key) -> Markup {
    html! {
        tr id=(key.id.to_string()) {
            td.main {
                (text(&key.name, 80))
                @if let Some(agent) = key.agent {
                    small { "Only for " (text(&visit.agent_name(agent), 60)) }
                }
                @if key.acts_for_others { small { "Decides under any name" } }
                @if let Some(at) = key.expires_at {
                    small { @if at > visit.engine.now() { "Expires " } @else { "Expired " } (ago(at)) }
                }
                @if key.id == visit.caller.key { small { "You are signed in with this key" } }
            }
            td { (toned("plain", &words(key.role.name()))) }
            td.when.wide { (ago(key.created_at)) }
            td {
                button.button.small.danger data-call={ "DELETE /keys/" (key.id.to_string()) }
                    data-confirm={ "Revoke " (plain(&key.name, 60)) "?" }
                    data-consequence="It stops working at once, and whoever signed in with it is \
                        signed out." {
                    "Revoke"
                }
            }
        }
    }
}

fn new_key(agents: &[AgentConfig]) -> Markup {
    html! {
        form.card.padded id="new-key" method="dialog" data-keep data-call="POST /keys" data-shows="key" {
            h2 { "Create a key" }
            (Field { name: "name", label: "Name", hint: "", json: None }.text())
            fieldset aria-label="Role" {
                @for (role, power) in ROLES {
                    label.field.flag {
                        input type="radio" name="role" value=(role.name())
                            checked[role == Role::Viewer];
                        span { (words(role.name())) }
                        small { (power) }
                    }
                }
            }
            label.field {
                span { "Only for one agent" }
                select name="agent" {
                    option value="" { "No, for the whole project" }
                    (agent_options(agents, None))
                }
                small { "For the role Agent. It then reads only the runs that it started." }
            }
            (Field {
                name: "acts_for_others",
                label: "Decides for others",
                hint: "For an approver that passes on people's decisions, such as a chat bot.",
                json: None,
            }.flag())
            label.field {
                span { "Expires" }
                input type="date" name="expires_at";
                small { "At the start of that day, in UTC. Empty is never." }
            }
            (problem())
            button.button.primary { "Create key" }
            (shown_once("Copy the new key now. It is not shown again."))
        }
    }
}
