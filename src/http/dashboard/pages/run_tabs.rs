//! A run's other views: one step, the checkpoint, and an execution's events and payloads.

use maud::{Markup, html};

use super::run::{RunPage, STEPS_PER_PAGE};
use super::runs;
use crate::domain::Error;
use crate::domain::execution::{DispatchChange, Event, ExecutionChange};
use crate::domain::run::LabelledRun;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{count, span, time};
use crate::http::dashboard::parts::json::{exact, field, line, readable, string_field};
use crate::http::dashboard::parts::steps::Steps;
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::{empty, part, steppers, subject_heading};
use crate::http::dashboard::visit::{Shown, Visit, screen};
use crate::http::response::respond::encode;
use crate::http::v0::EventView;

const EVENTS_PER_PAGE: usize = 200;
/// Steps shown before one that a link leads to.
const LEAD_IN: u64 = STEPS_PER_PAGE / 10;

/// The timeline takes an opened step's content from this page.
pub async fn step(visit: Visit) -> Shown {
    let trace = visit.engine.titled_trace(visit.caller, visit.id()?).await?;
    let index = visit.part.parse().ok().filter(|index| *index < trace.run.run.trace_length);
    let index: u64 = index.ok_or_else(|| Error::not_found("step", &visit.part))?;
    let steps = Steps::read(&visit, &trace, index..index + 1).await?;
    screen(Section::Runs, format!("Step {index}"), move |_| {
        let (run, from) = (runs::path(trace.run.run.id), index.saturating_sub(LEAD_IN));
        let back = ("Timeline", &*format!("{run}?from={from}#step-{index}"));
        let about = html! { span { (runs::title(&trace.run)) } };
        html! {
            (subject_heading(back, html! { "Step " (count(index)) }, about, html! {}))
            @for step in &steps.steps {
                .card.timeline {
                    .line { (steps.line(index, step)) }
                    .opened id="detail" { (steps.detail(index, step)) }
                }
            }
        }
    })
}

pub async fn checkpoint(visit: Visit) -> Shown {
    let page = RunPage::read(&visit).await?;
    let (id, mark) = (page.trace.run.run.id, page.trace.run.run.checkpoint);
    let checkpoint = match mark {
        Some(_) => Some(visit.engine.checkpoint(visit.caller, id).await?),
        None => None,
    };
    page.show("Checkpoint", move |_| {
        let Some(saved) = checkpoint else {
            return empty(
                "No checkpoint",
                "A loop saves one so that another worker can take its run over.",
            );
        };
        html! {
            .padded {
                (part("State", exact(saved.state.text(), &format!("/agent-runs/{id}/checkpoint"))))
                p.meta {
                    span { "Saved " (time(saved.updated_at, "full")) }
                    @if let Some(cursor) = saved.cursor { span { "Cursor " (count(cursor)) } }
                }
            }
        }
    })
}

pub async fn payloads(visit: Visit) -> Shown {
    let page = RunPage::read(&visit).await?;
    let all = page.trace.run.labels.payloads.clone().unwrap_or_default();
    let values =
        [("Input", all.input), ("Output", all.output), ("State for the session", all.state)];
    let source = format!("/v0/executions/{}", page.trace.run.run.id);
    page.show("Input and output", move |_| {
        html! {
            .padded {
                @for (title, value) in values {
                    (part(title, match value {
                        Some(value) => readable(value.text(), &source),
                        None => html! { p.hint { "None." } },
                    }))
                }
            }
        }
    })
}

pub async fn events(visit: Visit) -> Shown {
    let (page, after) = (RunPage::read(&visit).await?, visit.param("after").whole()?.unwrap_or(0));
    let (execution, mut events) = visit
        .engine
        .execution_events(visit.caller, visit.id()?, after, EVENTS_PER_PAGE + 1)
        .await?;
    let has_later = events.len() > EVENTS_PER_PAGE;
    events.truncate(EVENTS_PER_PAGE);
    page.show("Events", move |visit| {
        let Some(last) = events.last().map(|event| event.seq) else {
            return empty("No later events", html! { a href=(visit.path) { "Back to the first" } });
        };
        let earlier = after.saturating_sub(EVENTS_PER_PAGE as u64);
        let links = [
            ("Earlier", (after > 0).then(|| visit.link_with("after", earlier))),
            ("Later", has_later.then(|| visit.link_with("after", last))),
        ];
        html! {
            ol.timeline.events { @for event in &events { (event_line(&execution, event)) } }
            (steppers(&format!("Events {}–{}", count(after + 1), count(last)), &links))
        }
    })
}

fn event_line(execution: &LabelledRun, event: &Event) -> Markup {
    let json = String::from_utf8_lossy(&encode(&EventView::new(execution, event))).into_owned();
    let (kind, payload) =
        (string_field(&json, "type").unwrap_or_default(), field(&json, "payload").unwrap_or("{}"));
    let tone = match kind.split_once('.').map_or("", |(_, what)| what) {
        "completed" | "succeeded" | "granted" | "allowed" => "good",
        "failed" | "denied" | "cancelled" | "expired" | "discarded" | "rate_limited" => "bad",
        "blocked" | "requested" | "awaiting_approval" => "warn",
        _ => "plain",
    };
    let elapsed = event.at.since(execution.run.started_at);
    let [target, rule, said @ ..] =
        ["target", "rule_id", "reason", "decided_by"].map(|name| string_field(payload, name));
    let failure = match &event.change {
        ExecutionChange::Dispatch(_, DispatchChange::Failed { failure, .. }) => failure.as_ref(),
        _ => None,
    };
    html! {
        li id={ "event-" (event.seq) } {
            details {
                summary data-row {
                    span.index { (event.seq) }
                    span.dot.(tone) {}
                    span.what {
                        span.title {
                            strong.mono { (kind) }
                            @if let Some(target) = &target { code { (text(target, 80)) } }
                            @if let Some(rule) = &rule { code.rule { (text(rule, 60)) } }
                            @if let Some(failure) = failure { span.alarm { (text(&failure.cause, 200)) } }
                            @for said in said.iter().flatten() { span.faint { (text(said, 80)) } }
                        }
                        span.figures { span.offset { "+" (span(elapsed)) } }
                    }
                }
                .opened {
                    pre { (line(payload, 2000)) }
                    p.meta { (time(event.at, "full")) }
                }
            }
        }
    }
}
