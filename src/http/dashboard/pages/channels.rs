//! The project's notification channels, and the form for one.

use maud::{Markup, html};

use crate::domain::access::Administer;
use crate::domain::channel::{Channel, ChannelKind, Destination, Event};
use crate::domain::delivery::DeliveryStatus;
use crate::engine::{Addressed, DeliveryFilter, Page, Window};
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{count, counted};
use crate::http::dashboard::parts::forms::{Field, problem};
use crate::http::dashboard::parts::json::field;
use crate::http::dashboard::parts::text::{plain, text};
use crate::http::dashboard::parts::widgets::{empty, heading, subject_heading, tabs};
use crate::http::dashboard::visit::{Shown, Visit, screen};
use crate::http::notifications::channel_json;

const LIST: (&str, &str) = ("Channels", "/ui/channels");
const CHANGED: &str = "Someone has changed this channel. Reload the page to see their version.";
/// In the order of `Event::ALL`.
const EVENTS: [&str; Event::ALL.len()] = [
    "An approval is asked for",
    "An approval is about to expire",
    "An approval is decided or expires",
    "A run is halted",
    "A shared budget is nearly used up",
    "A shared budget is used up",
    "A kill switch is turned on or off",
    "An agent has a burst of blocked calls",
];
const TLS: [(&str, &str); 3] =
    [("starttls", "STARTTLS"), ("implicit", "TLS from the start"), ("none", "None, with no login")];

fn label(kind: ChannelKind) -> &'static str {
    ["Slack", "E-mail", "Webhook"][kind as usize]
}

/// For this page and that of deliveries.
pub fn notifications_heading(visit: &Visit, tab: &str, about: &str, actions: Markup) -> Markup {
    let both = [("Deliveries", "/ui/webhooks".into()), (LIST.0, LIST.1.into())];
    html! {
        (heading("Notifications", about, actions))
        @if visit.may::<Administer>() { (tabs(tab, both)) }
    }
}

pub async fn list(visit: Visit) -> Shown {
    let mut rows = Vec::new();
    for channel in visit.engine.channels(visit.caller.may()?).await?.iter().rev() {
        let status = Some(DeliveryStatus::Pending);
        let filter = DeliveryFilter { channel: Some(channel.id), status, ..Default::default() };
        let owed =
            visit.engine.deliveries(visit.caller.may()?, filter, Window { skip: 0, take: 8 });
        rows.push((channel.clone(), owed.await?));
    }
    screen(Section::Webhooks, "Channels", move |visit| {
        let add = html! {
            @for kind in ChannelKind::ALL {
                a.button href={ "/ui/new-channel?type=" (kind.name()) } { "Add " (label(kind)) }
            }
        };
        let about = "A channel tells people of approvals, halts, budgets and the kill switch.";
        html! {
            (notifications_heading(visit, LIST.0, about, add))
            .card {
                @if rows.is_empty() {
                    (empty("No channels yet", "Add one, and send it a test."))
                } @else {
                    table {
                        thead { tr { th.main { "Name" } th.wide { "Hears of" } th { "Owed" } th {} } }
                        tbody { @for (channel, owed) in &rows { (row(channel, owed)) } }
                    }
                }
            }
        }
    })
}

fn row(channel: &Channel, owed: &Page<Addressed>) -> Markup {
    let (id, settings) = (channel.id.to_string(), &channel.settings);
    let agents = match settings.agents.len() {
        0 => "every agent".into(),
        some => counted(some as u64, "agent"),
    };
    html! {
        tr id=(id) {
            td.main {
                a href={ "/ui/channels/" (id) } { (text(&settings.name, 80)) }
                small { (label(settings.destination.kind())) ": " (text(&settings.destination.address(), 80)) }
                @if let Some(cause) = owed.items.iter().find_map(|own| own.delivery.cause()) {
                    small { "Failing: " (text(&cause, 200)) }
                }
            }
            td.wide { (counted(settings.events.len() as u64, "event")) ", " (agents) }
            td { a href={ "/ui/webhooks?status=pending&channel=" (id) } { (count(owed.total)) } }
            td { (test_button(channel)) }
        }
    }
}

fn test_button(channel: &Channel) -> Markup {
    html! {
        button.button.small data-call={ "POST /channels/" (channel.id.to_string()) "/test" }
            data-failure="error" data-done="The test was sent." { "Send a test" }
    }
}

pub async fn new(visit: Visit) -> Shown {
    visit.caller.may::<Administer>()?;
    let kind = visit.param("type").one_of(&ChannelKind::ALL, ChannelKind::name)?;
    let kind = kind.unwrap_or(ChannelKind::Slack);
    screen(Section::Webhooks, "New channel", move |visit| {
        html! {
            (subject_heading(LIST, html! { "New channel" }, html! { (label(kind)) }, html! {}))
            form.card.padded id="channel" method="dialog" data-keep data-call="POST /channels"
                data-body=(format!(r#"{{"type":"{}"}}"#, kind.name())) data-then=(LIST.1) {
                (controls(visit, kind, None))
                button.button.primary { "Create channel" }
            }
        }
    })
}

pub async fn show(visit: Visit) -> Shown {
    let channel = visit.engine.channel(visit.caller.may()?, &visit.id).await?;
    screen(Section::Webhooks, plain(&channel.settings.name, 60), move |visit| {
        let (id, name, to) = (channel.id, &channel.settings.name, &channel.settings.destination);
        let actions = html! {
            (test_button(&channel))
            button.button.small.danger data-call=(format!("DELETE /channels/{id}")) data-then=(LIST.1)
                data-done="Deleted." data-confirm={ "Delete " (plain(name, 60)) "?" }
                data-consequence="What it is still owed is given up." { "Delete" }
        };
        let about = html! { (label(to.kind())) ": " (text(&to.address(), 120)) };
        html! {
            (subject_heading(LIST, text(name, 80), about, actions))
            form.card.padded id="channel" method="dialog" data-keep data-conflict=(CHANGED)
                data-call=(format!("PATCH /channels/{id}")) data-then=(LIST.1)
                data-body=(format!(r#"{{"if_version":{}}}"#, channel.version)) {
                (controls(visit, to.kind(), Some(&channel)))
                button.button.primary { "Save" }
            }
        }
    })
}

/// A list of texts, one to a line.
fn lines(name: &str, label: &str, hint: &str, values: &[String]) -> Markup {
    html! {
        label.field {
            span { (label) }
            textarea name=(name) data-lines rows="3" spellcheck="false" { (values.join("\n")) }
            small { (hint) }
        }
    }
}

/// Only what was changed is sent, so a secret that is left empty keeps its value.
fn controls(visit: &Visit, kind: ChannelKind, channel: Option<&Channel>) -> Markup {
    let json = channel.map_or_else(|| "{}".into(), |channel| channel_json(&visit.engine, channel));
    let input = |name, label, hint| Field { name, label, hint, json: field(&json, name) };
    let secret = |name, label, hint| {
        input(name, label, if channel.is_some() { "Leave it empty to keep it." } else { hint })
            .secret()
    };
    let settings = channel.map(|channel| &channel.settings);
    let agents = settings.iter().flat_map(|own| &own.agents).map(|id| visit.agent_name(*id));
    let recipients = match settings.map(|own| &own.destination) {
        Some(Destination::Email(email)) => &email.to[..],
        _ => &[],
    };
    html! {
        fieldset data-if-changed {
            (input("name", "Name", "").text())
            @match kind {
                ChannelKind::Webhook => {
                    (secret("url", "URL", "Only its domain is shown again."))
                    (secret("secret", "Secret", "Signs each webhook."))
                }
                ChannelKind::Slack => {
                    (input("slack_channel", "Channel ID", "Such as C0123456789. Invite the app to it.").text())
                    (secret("token", "Bot token", "It begins with xoxb-."))
                    (secret("signing_secret", "Signing secret", "Without it, messages have no buttons."))
                    (input("api_url", "API URL", "Empty is Slack's own.").text())
                }
                ChannelKind::Email => {
                    .columns {
                        (input("host", "SMTP host", "").text())
                        (input("port", "Port", "").number("Usual"))
                        (input("tls", "Encryption", "").choice(&TLS))
                    }
                    .columns {
                        (input("username", "User name", "").text())
                        (secret("password", "Password", ""))
                    }
                    (input("from", "From", "").text())
                    (lines("to", "To", "One address to a line.", recipients))
                }
            }
            (lines("agents", "Agents", "One name to a line. Empty is every agent.", &Vec::from_iter(agents)))
        }
        h2 { "Events" }
        fieldset aria-label="Events" {
            @for (event, words) in Event::ALL.into_iter().zip(EVENTS) {
                label.field.flag {
                    input type="checkbox" name="events" value=(event.name()) data-item
                        checked[settings.is_none_or(|own| own.events.contains(&event))];
                    span { (words) }
                }
            }
        }
        fieldset data-if-changed {
            .columns {
                (input("budget_percent", "Warn at, in % of a budget", "").number("80"))
                (input("block_burst", "Blocks that are a burst", "").number("20"))
            }
            .columns {
                (input("storm_after", "Messages before a storm", "For each event and agent.").number("5"))
                (input("window_seconds", "Count those over, in seconds", "").number("60"))
            }
        }
        (problem())
    }
}
