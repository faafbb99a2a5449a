//! The schemas that the execute API holds output to.

use maud::{Markup, html};

use super::{ROWS, rows};
use crate::domain::extraction::SchemaVersion;
use crate::domain::id::SchemaId;
use crate::engine::{ExtractionFilter, Window};
use crate::http::dashboard::frame::Section;
use crate::http::dashboard::parts::format::{ago, count, roughly, spend};
use crate::http::dashboard::parts::json::{exact, writing};
use crate::http::dashboard::parts::text::{prose, text};
use crate::http::dashboard::parts::widgets::{
    badge, card, heading, nothing, pager, part, stat, subject_heading,
};
use crate::http::dashboard::visit::{COUNT_ONLY, Shown, Visit, screen};

const VERSIONS_LISTED: Window = Window { skip: 0, take: 30 };

pub fn path(id: SchemaId) -> String {
    format!("/ui/schemas/{id}")
}

pub async fn list(visit: Visit) -> Shown {
    let paging = visit.paging(ROWS)?;
    let schemas = visit.engine.schemas(visit.caller, paging.window()).await?;
    let page = rows(&visit, schemas, row).await?;
    screen(Section::Schemas, "Schemas", move |visit| {
        html! {
            (heading("Schemas", "The shapes that a model's output is held to.", html! {}))
            .card {
                @if page.items.is_empty() {
                    (nothing(
                        visit,
                        "schemas",
                        html! { "Create one with " code { "POST /schemas" } "." },
                    ))
                } @else {
                    table {
                        thead {
                            tr {
                                th.main { "Schema" }
                                th.wide { "Slug" }
                                th.number { "Version" }
                                th.when { "Changed" }
                            }
                        }
                        tbody {
                            @for row in &page.items { (row) }
                        }
                    }
                    (pager(visit, paging, page.total))
                }
            }
        }
    })
}

fn row(_: &Visit, SchemaVersion { schema, .. }: &SchemaVersion) -> Markup {
    html! {
        tr {
            td.main {
                a data-row href=(path(schema.label.id)) {
                    (text(&schema.label.name, 80))
                }
                @if let Some(about) = &schema.description {
                    small { (prose(about, 160)) }
                }
            }
            td.wide.mono { (text(&schema.label.slug, 40)) }
            td.number { (count(schema.label.version)) }
            td.when { (ago(schema.created_at)) }
        }
    }
}

pub async fn show(visit: Visit) -> Shown {
    let (engine, caller, name) = (&visit.engine, visit.caller, &visit.id);
    let (SchemaVersion { schema, is_active }, versions, (_, tally)) = tokio::try_join!(
        engine.schema(caller, name),
        engine.schema_versions(caller, name, VERSIONS_LISTED),
        engine.schema_tally(caller.may()?, name),
    )?;
    let versions = versions.gather(|one| (one.schema.label, one.schema.created_at)).await?.items;
    let filter =
        ExtractionFilter { schema: Some(schema.label.id.to_string()), ..Default::default() };
    let listed = engine.transcripts(caller.may()?, filter, COUNT_ONLY).await?.total;
    screen(Section::Schemas, schema.label.name.clone(), move |_| {
        let (label, ended) = (&schema.label, tally.total());
        let (source, executions) =
            (format!("/schemas/{}", label.id), format!("/ui/executions?schema={}", label.id));
        let about = html! {
            (badge(if is_active { "active" } else { "inactive" }))
            span.mono { (text(&label.slug, 80)) }
            span { "Version " (count(label.version)) }
            @if let Some(about) = &schema.description { span { (prose(about, 300)) } }
        };
        let average = |total: u64, say: fn(f64) -> String| match ended {
            0 => "–".into(),
            _ => say(total as f64 / ended as f64),
        };
        let versions = html! {
            table { tbody {
                @for (other, created_at) in &versions {
                    tr {
                        td.main {
                            a data-row href=(path(other.id)) {
                                "Version " (count(other.version))
                            }
                        }
                        td.when {
                            @if other.id == label.id {
                                "Shown"
                            } @else {
                                (ago(*created_at))
                            }
                        }
                    }
                }
            } }
        };
        html! {
            (subject_heading(
                ("Schemas", "/ui/schemas"),
                text(&label.name, 256),
                about,
                html! { a.button href=(executions) { "View executions" } },
            ))
            .stats {
                (stat("Executions", &count(listed), "of this version", Some(&executions)))
                (stat(
                    "Succeeded",
                    // Rounded down, so that 100% means all.
                    &average(100 * tally.success, |percent| format!("{}%", percent.floor())),
                    format!("{} fell back, {} failed", count(tally.fallback), count(tally.failed)),
                    None,
                ))
                (stat(
                    "Attempts",
                    &average(tally.attempts, |each| format!("{each:.1}")),
                    "on average",
                    None,
                ))
                (stat(
                    "Spend",
                    &spend(tally.cost, tally.unpriced > 0),
                    format!("{} tokens", roughly(tally.tokens)),
                    None,
                ))
            }
            .split {
                .card.padded {
                    (part("Definition", exact(schema.definition.text(), &source)))
                    @if let Some(prompt) = &schema.system_prompt {
                        (part("System prompt", writing(prompt, &source)))
                    }
                    @if let Some(fallback) = &schema.safe_fallback {
                        (part("Safe fallback", exact(fallback.text(), &source)))
                    }
                    @if !schema.fallback_providers.is_empty() {
                        (part(
                            "Fallback providers",
                            text(&schema.fallback_providers.join(", "), 400),
                        ))
                    }
                }
                aside { (card("Versions", html! {}, versions)) }
            }
        }
    })
}
