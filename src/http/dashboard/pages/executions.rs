//! The execute API's executions, with each attempt and what was wrong with it.

use std::time::Duration;

use maud::{Markup, html};

use super::{ROWS, rows, runs, schemas};
use crate::domain::extraction::{Attempt, Extraction, SkippedProvider, Source, Status, Transcript};
use crate::engine::ExtractionFilter;
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, counted, roughly, span, spend, time, usd};
use crate::http::dashboard::parts::forms::{filters, search};
use crate::http::dashboard::parts::icons::Icon;
use crate::http::dashboard::parts::json::{exact, writing};
use crate::http::dashboard::parts::text::{message, prose, text};
use crate::http::dashboard::parts::widgets::{
    badge, card, copyable, heading, nothing, pager, part, status_choices, subject_heading,
};
use crate::http::dashboard::visit::{Shown, Visit, screen};

const ERRORS_SHOWN: usize = 50;

fn latency(extraction: &Extraction) -> String {
    span(Duration::from_millis(extraction.latency_ms()))
}

fn cost(extraction: &Extraction) -> String {
    spend(extraction.cost, extraction.known_cost().is_none())
}

pub async fn list(visit: Visit) -> Shown {
    let filter = ExtractionFilter {
        words: visit.param("q").words()?,
        status: visit.param("status").one_of(&Status::ALL, Status::name)?,
        schema: visit.param("schema").value,
        run: None,
    };
    let paging = visit.paging(ROWS)?;
    let transcripts =
        visit.engine.transcripts(visit.caller.may()?, filter, paging.window()).await?;
    let page = rows(&visit, transcripts, row).await?;
    screen(Section::Executions, "Executions", move |visit| {
        html! {
            (heading(
                "Executions",
                "Requests for output that fits a schema, and the attempts that each took.",
                html! {},
            ))
            .toolbar {
                (status_choices(visit, Status::ALL.map(Status::name)))
                (filters(visit, &["status"], html! {
                    (search(visit, "q", "Words or ids")) (search(visit, "schema", "Schema slug"))
                }))
            }
            .card {
                @if page.items.is_empty() {
                    (nothing(
                        visit,
                        "executions",
                        html! { "Ask for one with " code { "POST /execute" } "." },
                    ))
                } @else {
                    (table(&page.items))
                    (pager(visit, paging, page.total))
                }
            }
        }
    })
}

pub fn table(rows: &[Markup]) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Status" } th.main { "Prompt" }
                @for name in ["Attempts", "Tokens", "Spend", "Duration"] {
                    th.number.wide { (name) }
                }
                th.when { "Started" }
            } }
            tbody {
                @for row in rows { (row) }
            }
        }
    }
}

pub fn row(_: &Visit, Transcript { extraction, prompt, .. }: &Transcript) -> Markup {
    html! {
        tr id=(extraction.id.to_string()) {
            td { (badge(extraction.status().name())) }
            td.main {
                a data-row href={ "/ui/executions/" (extraction.id.to_string()) } {
                    (prose(prompt, 200))
                }
                small {
                    (text(&extraction.schema.name, 60))
                    " · " (text(&extraction.model.name, 60))
                }
            }
            td.number.wide { (extraction.attempts) }
            td.number.wide { (roughly(extraction.tokens)) }
            td.number.wide { (cost(extraction)) }
            td.number.wide { (latency(extraction)) }
            td.when { (ago(extraction.created_at)) }
        }
    }
}

pub async fn show(visit: Visit) -> Shown {
    let Transcript { extraction, prompt, attempts, output } =
        visit.engine.transcript(visit.caller, visit.id()?).await?;
    screen(Section::Executions, extraction.schema.name.clone(), move |_| {
        let (source, ending) =
            (format!("/executions/{}", extraction.id), extraction.ending.as_ref());
        let about = html! {
            (badge(extraction.status().name()))
            span { (counted(extraction.attempts.into(), "attempt")) }
            span { "Started " (ago(extraction.created_at)) }
            span { (latency(&extraction)) }
        };
        let is_fallback = ending.is_some_and(|ending| ending.source == Source::SafeFallback);
        html! {
            (subject_heading(
                ("Executions", "/ui/executions"),
                text(&extraction.schema.name, 256),
                about,
                html! {},
            ))
            .notices {
                @if let Some(error) = ending.and_then(|ending| ending.error.as_ref()) {
                    p.notice.bad { (Icon::Alert) span { (message(error)) } }
                }
                @for SkippedProvider { name, why } in ending.iter().flat_map(|ending| &ending.skipped) {
                    p.notice.warn {
                        (Icon::Alert)
                        span { "The fallback provider " code { (text(name, 80)) } " was skipped: " (message(why)) }
                    }
                }
            }
            .split {
                .stack {
                    .card.padded {
                        (part("Prompt", writing(&prompt, &source)))
                        @if let Some(output) = &output {
                            (part(
                                if is_fallback { "Output: the safe fallback" } else { "Output" },
                                exact(output.text(), &source),
                            ))
                        }
                    }
                    @for (number, one) in (1..).zip(&attempts) { (attempt(number, one, &source)) }
                }
                aside { (details(&extraction)) }
            }
        }
    })
}

fn attempt(number: u32, Attempt { model, result, .. }: &Attempt, source: &str) -> Markup {
    let outcome = badge(result.as_ref().map_or("no answer", |result| result.outcome.name()));
    let content = html! {
        .padded {
            p.meta {
                span { (text(&model.name, 80)) " at " (text(&model.provider, 80)) }
                @if let Some(result) = result {
                    span { (span(Duration::from_millis(result.latency_ms))) }
                    @if let Some(usage) = &result.usage {
                        span { (counted(usage.total(), "token")) }
                    }
                    @if let Some(cost) = result.cost { span { (usd(cost)) } }
                }
            }
            @if let Some(result) = result {
                @if let Some(errors) = result.outcome.validation_errors() {
                    (part("Validation errors", html! {
                        ul.errors {
                            @for error in errors.iter().take(ERRORS_SHOWN) {
                                li { (message(error)) }
                            }
                        }
                    }))
                } @else if let Some(problem) = result.outcome.problem() {
                    ul.errors { li { (message(&problem)) } }
                }
                @if let Some(said) = &result.text {
                    (part("What the model wrote", html! { .mono { (writing(said, source)) } }))
                }
            }
        }
    };
    card(&format!("Attempt {number}"), outcome, content)
}

fn details(extraction: &Extraction) -> Markup {
    let schema = &extraction.schema;
    let facts = html! {
        dl.facts.padded {
            dt { "Id" } dd { (copyable(extraction.id)) }
            dt { "Schema" }
            dd {
                a href=(schemas::path(schema.id)) {
                    (text(&schema.slug, 80)) ", version " (schema.version)
                }
            }
            dt { "Asked of" } dd { (text(&extraction.requested.name, 80)) }
            dt { "Tokens" } dd { (count(extraction.tokens)) }
            dt { "Spend" } dd { (cost(extraction)) }
            @if let Some(user) = &extraction.user { dt { "User" } dd { (text(user, 200)) } }
            @if let Some(run) = extraction.run { dt { "Run" } dd { (runs::link(run)) } }
            dt { "Started" } dd { (time(extraction.created_at, "full")) }
        }
    };
    card("Details", html! {}, facts)
}
