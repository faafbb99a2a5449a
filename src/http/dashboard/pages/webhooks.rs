//! Webhook deliveries, with their latest attempts.

use maud::{Markup, html};

use super::ROWS;
use crate::domain::delivery::{Attempt, Delivery, DeliveryStatus};
use crate::http::dashboard::approval_path;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, counted, time};
use crate::http::dashboard::parts::forms::{agent_choice, filters};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{
    badge, copyable, heading, nothing, pager, part, status_choices,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};

pub async fn list(visit: Visit) -> Shown {
    let status = visit.param("status").one_of(&DeliveryStatus::ALL, DeliveryStatus::name)?;
    let (agent, paging) = (visit.agent_filter().await?, visit.paging(ROWS)?);
    let page = visit.engine.deliveries(visit.caller.may()?, agent, status, paging.window()).await?;
    let agents = visit.engine.agents(visit.caller).await?;
    screen(Section::Webhooks, "Webhook deliveries", move |visit| {
        html! {
            (heading(
                "Webhook deliveries",
                "Each is tried for about three days, and listed for a week after that.",
                html! {},
            ))
            .toolbar {
                (status_choices(visit, DeliveryStatus::ALL.map(DeliveryStatus::name)))
                (filters(visit, &["status"], agent_choice(visit, &agents)))
            }
            .card {
                @if page.items.is_empty() {
                    (nothing(
                        visit,
                        "deliveries",
                        "Give an agent a webhook URL in its settings, and it hears of each \
                            approval.",
                    ))
                } @else {
                    ol.timeline.deliveries {
                        @for delivery in &page.items { (row(visit, delivery)) }
                    }
                    (pager(visit, paging, page.total))
                }
            }
        }
    })
}

fn answer(attempt: &Attempt) -> Markup {
    attempt.outcome.status().map_or_else(|why| text(why, 300), |status| html! { "HTTP " (status) })
}

fn row(visit: &Visit, delivery: &Delivery) -> Markup {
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
                            strong.mono { (delivery.topic.name()) }
                            @if let Some(of) = delivery.topic.approval() {
                                span.faint { (text(&visit.agent_name(of.agent), 60)) }
                            }
                        }
                        @if let Some(last) = delivery.attempts.last() {
                            span.gist { (answer(last)) }
                        }
                    span.figures {
                            span { (counted(delivery.attempt_count.into(), "attempt")) }
                            span.offset { (ago(delivery.created_at)) }
                        }
                    }
                }
                .opened {
                    (part("Latest attempts", attempts))
                    p.meta {
                        @if let Some(due) = delivery.next_due() {
                            span { "Next attempt " (ago(due)) }
                        }
                        @if let Some(id) = delivery.topic.approval().map(|of| of.id) {
                            a href=(approval_path(id)) { "Approval" }
                        }
                        @if let Some((_, id)) = delivery.topic.extraction() {
                            a href={ "/ui/executions/" (id.to_string()) } { "Execution" }
                        }
                        (copyable(delivery.id))
                    }
                }
            }
        }
    }
}
