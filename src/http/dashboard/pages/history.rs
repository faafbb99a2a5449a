//! Who changed an agent, when, and what.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::json;

use super::agent::AgentPage;
use crate::domain::agent::{Agent, AgentConfig};
use crate::domain::id::KeyId;
use crate::domain::time::Timestamp;
use crate::engine::Window;
use crate::http::agent_runs::agent_json;
use crate::http::dashboard::parts::format::{count, time};
use crate::http::dashboard::parts::json::{elements, line, members, same, string_field};
use crate::http::dashboard::parts::text::text;
use crate::http::dashboard::parts::widgets::pager;
use crate::http::dashboard::visit::{Shown, Visit};

const VERSIONS_PER_PAGE: u64 = 10;
const CHANGES_SHOWN: usize = 30;
/// These say nothing that a version's heading does not.
const UNTOLD: [&str; 5] = ["bundle", "id", "version", "created_at", "updated_at"];
/// Below this, a value is shown whole.
const DEEPEST_PATH: usize = 8;

struct Version {
    number: u64,
    updated_by: KeyId,
    updated_at: Timestamp,
    /// What the next version changed, if that is on the page.
    since: Option<Markup>,
}

struct Change {
    path: String,
    before: Option<String>,
    after: Option<String>,
}

pub async fn show(visit: Visit) -> Shown {
    let (page, paging) = (AgentPage::read(&visit).await?, visit.paging(VERSIONS_PER_PAGE)?);
    // One more, to compare the oldest with.
    let window = Window { take: VERSIONS_PER_PAGE + 1, ..paging.window() };
    let versions = visit.engine.agent_versions(visit.caller, &visit.id, window).await?;
    // Only two versions' tools are in memory at a time.
    let mut later = None;
    let compared = versions.gather(move |config: AgentConfig| {
        let Agent { version, updated_by, updated_at, .. } = config.agent;
        let since = later.replace(config.clone()).map(|later| listed(&changes(&config, &later)));
        Version { number: version, updated_by, updated_at, since }
    });
    let versions = compared.await?;
    let keys = versions.items.iter().map(|version| version.updated_by).collect();
    let key_names = visit.engine.key_names(visit.caller.may()?, keys).await?;
    page.show("History", move |visit, _, _| {
        let author = |key| key_names.get(&key).map_or("", String::as_str);
        let shown = versions.items.iter().enumerate().take(VERSIONS_PER_PAGE as usize);
        html! {
            .card {
                ol.versions {
                    @for (position, version) in shown {
                        li {
                            p.meta {
                                strong { "Version " (count(version.number)) }
                                span { "by " (text(author(version.updated_by), 60)) }
                                (time(version.updated_at, "full"))
                            }
                            @let earlier = versions.items.get(position + 1);
                            @match earlier.and_then(|earlier| earlier.since.as_ref()) {
                                Some(changes) => (changes),
                                None => p { "Created." },
                            }
                        }
                    }
                }
                (pager(visit, paging, versions.total))
            }
        }
    })
}

fn changes(before: &AgentConfig, after: &AgentConfig) -> Vec<Change> {
    let has_new_tools = before.agent.tools_version != after.agent.tools_version;
    let [before, after] = [before, after].map(|config| {
        let tools = if has_new_tools { config.tools.clone() } else { Default::default() };
        let settings = &config.agent.settings;
        let endpoint = settings.endpoint.as_ref().map(|endpoint| &endpoint.url);
        let rest = json!({ "deleted": settings.deleted, "webhook_url": endpoint });
        let shown = agent_json(&AgentConfig { agent: config.agent.clone(), tools });
        (shown, rest.to_string(), settings.bundle.as_deref().unwrap_or_default())
    });
    let mut changes = Vec::new();
    compare(&mut Vec::new(), Some(&before.0), Some(&after.0), &mut changes);
    compare(&mut Vec::new(), Some(&before.1), Some(&after.1), &mut changes);
    changes.retain(|change| !UNTOLD.contains(&change.path.as_str()));
    if before.2 != after.2 {
        let [before, after] = differing_lines(before.2, after.2);
        changes.push(Change { path: "bundle".into(), before, after });
    }
    changes
}

/// An object's members, or a list of tools by name.
fn children<'a>(path: &[String], json: &'a str) -> Option<BTreeMap<String, &'a str>> {
    if matches!(path, [list] if list.ends_with("tools")) && json.starts_with('[') {
        let named = |tool| Some((string_field(tool, "name")?.into_owned(), tool));
        return elements(json).into_iter().map(named).collect();
    }
    let has_members = json.starts_with('{') && path.len() < DEEPEST_PATH;
    has_members.then(|| members(json).into_iter().filter(|(_, value)| *value != "null").collect())
}

fn compare(
    path: &mut Vec<String>,
    before: Option<&str>,
    after: Option<&str>,
    out: &mut Vec<Change>,
) {
    if let Some((before, after)) = before.zip(after) {
        if same(before, after) {
            return;
        }
        if let Some((before, after)) = children(path, before).zip(children(path, after)) {
            for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name)))
            {
                path.push(name.clone());
                compare(path, before.get(name).copied(), after.get(name).copied(), out);
                path.pop();
            }
            return;
        }
    }
    out.push(Change {
        path: path.join("."),
        before: before.map(Into::into),
        after: after.map(Into::into),
    });
}

/// Each text without the lines that both begin and end with, as a JSON string.
fn differing_lines(before: &str, after: &str) -> [Option<String>; 2] {
    let [before, after] = [before, after].map(|text| Vec::from_iter(text.lines()));
    let start = before.iter().zip(&after).take_while(|(a, b)| a == b).count();
    let (before, after) = (&before[start..], &after[start..]);
    let end = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
    [before, after].map(|lines| {
        let lines = &lines[..lines.len() - end];
        (!lines.is_empty()).then(|| json!(lines.join("\n")).to_string())
    })
}

fn listed(changes: &[Change]) -> Markup {
    html! {
        @if changes.is_empty() {
            p.hint { "A secret, the agent's own profile, or only layout changed." }
        }
        dl.changes {
            @for change in changes.iter().take(CHANGES_SHOWN) {
                dt { code { (text(&change.path, 200)) } }
                dd {
                    @if let Some(before) = &change.before { del { (line(before, 400)) } }
                    @if let Some(after) = &change.after { ins { (line(after, 400)) } }
                }
            }
        }
        @if changes.len() > CHANGES_SHOWN {
            p.hint { "And " (changes.len() - CHANGES_SHOWN) " more." }
        }
    }
}
