//! Deliveries to channels and webhooks, with their latest attempts.

use maud::{Markup, html};

use super::ROWS;
use super::channels::notifications_heading;
use crate::domain::access::Administer;
use crate::domain::delivery::{Attempt, DeliveryStatus, Topic};
use crate::engine::{Addressed, DeliveryFilter};
use crate::http::dashboard::approval_path;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, counted, time, words};
use crate::http::dashboard::parts::forms::{agent_choice, chip, filters};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{
    badge, copyable, nothing, pager, part, status_choices,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub async fn list(visit: Visit) -> Shown {
    let filter = DeliveryFilter {
        status: visit.param("status").one_of(&DeliveryStatus::ALL, DeliveryStatus::name)?,
        agent: visit.agent_filter().await?,
        channel: visit.id_param("channel")?,
        run: None,
    };
    let paging = visit.paging(ROWS)?;
    let page = visit.engine.deliveries(visit.caller.may()?, filter, paging.window()).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Webhooks, "Deliveries", move |visit| {
        let about =
            "Each delivery is tried for about three days, and listed for a week after that.";
        html! {
            (notifications_heading(visit, "Deliveries", about, html! {}))
            .toolbar {
                (status_choices(visit, DeliveryStatus::ALL.map(DeliveryStatus::name)))
                (filters(visit, &["status", "channel"], html! {
                    (chip(visit, "channel", "To one channel")) (agent_choice(visit, &agents))
                }))
            }
            .card {
                @if page.items.is_empty() {
                    (nothing(
                        visit,
                        "deliveries",
                        "Add a channel, or give an agent a webhook URL in its settings.",
                    ))
                } @else {
                    ol.timeline.deliveries { @for own in &page.items { (row(visit, own)) } }
                    (pager(visit, paging, page.total))
                }
            }
        }
    })
}

fn answer(Attempt { outcome, .. }: &Attempt) -> Markup {
    match (outcome.cause(), outcome.status_code()) {
        (Some(cause), _) => text(&cause, 300),
        (None, Some(status)) => html! { "HTTP " (status) },
        (None, None) => html! { "accepted" },
    }
}

fn receiver(Addressed { kind, name, address, .. }: &Addressed) -> Markup {
    html! {
        (words(kind)) " "
        @if let Some(name) = name { (text(name, 60)) } @else { "(deleted)" }
        @if let Some(address) = address { " at " (text(address, 80)) }
    }
}

fn row(visit: &Visit, addressed: &Addressed) -> Markup {
    let (delivery, topic) = (&addressed.delivery, addressed.delivery.topic);
    let attempts = html! {
        dl.facts {
            @for attempt in delivery.attempts.iter().rev() {
                dt { (time(attempt.at, "full")) } dd { (answer(attempt)) }
            }
        }
    };
    html! {
        li id=(delivery.id.to_string()) {
            details {
                summary data-row {
                    span.state { (badge(delivery.status().name())) }
                    span.what {
                        span.title {
                            strong.mono { (topic.name()) }
                            @if let Topic::Storm { event, count: times, .. } = topic {
                                span.faint { (count(times)) " × " (event.name()) }
                            }
                            @if let Some(agent) = topic.agent() {
                                span.faint { (text(&visit.agent_name(agent), 60)) }
                            }
                        }
                        span.gist { (receiver(addressed)) }
                        @if let Some(cause) = delivery.cause() { span.gist { (text(&cause, 300)) } }
                    }
                    span.figures {
                        span { (counted(delivery.attempt_count.into(), "attempt")) }
                        span.offset { (ago(delivery.created_at)) }
                    }
                }
                .opened {
                    @if !delivery.attempts.is_empty() { (part("Latest attempts", attempts)) }
                    p.meta {
                        @if visit.may::<Administer>() {
                            button.button.small data-done="It is on its way."
                                data-call={ "POST /webhook-deliveries/" (delivery.id.to_string()) "/send" } {
                                "Send now"
                            }
                        }
                        @if let Some(due) = delivery.next_due() {
                            span { "Next attempt " (ago(due)) }
                        }
                        @if let Some(of) = topic.approval() {
                            a href=(approval_path(of.id)) { "Approval" }
                        }
                        @if let Some(run) = topic.run() {
                            a href={ "/ui/runs/" (run.to_string()) } { "Run" }
                        }
                        @if let Some((_, id)) = topic.extraction() {
                            a href={ "/ui/executions/" (id.to_string()) } { "Execution" }
                        }
                        (copyable(delivery.id))
                    }
                }
            }
        }
    }
}
