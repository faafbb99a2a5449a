//! What differs between two versions of an agent.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::json;

use crate::domain::agent::AgentConfig;
use crate::domain::json::string_lossy;
use crate::http::agent_runs::agent_json;
use crate::http::dashboard::parts::diff::diff;
use crate::http::dashboard::parts::json::{elements, indented, members, same, string_field};
use crate::http::dashboard::parts::text::text;

/// These say nothing that a version's heading does not.
const UNTOLD: [&str; 4] = ["id", "version", "created_at", "updated_at"];
/// Below this, a value is compared by its lines.
const DEEPEST_PATH: usize = 8;

pub struct Change {
    pub path: String,
    /// As text, which is empty for a value that is not there.
    before: String,
    after: String,
}

pub fn between(before: &AgentConfig, after: &AgentConfig) -> Vec<Change> {
    let has_new_tools = before.agent.tools_version != after.agent.tools_version;
    let mut changes = Vec::new();
    let [old, new] = [before, after].map(|config| {
        let tools = if has_new_tools { config.tools.clone() } else { Default::default() };
        let settings = &config.agent.settings;
        let endpoint = settings.endpoint.as_ref().map(|endpoint| &endpoint.url);
        let rest = json!({ "deleted": settings.deleted, "webhook_url": endpoint });
        [agent_json(&AgentConfig { agent: config.agent.clone(), tools }), rest.to_string()]
    });
    for (old, new) in old.iter().zip(&new) {
        compare(&mut Vec::new(), Some(old), Some(new), &mut changes);
    }
    changes.retain(|change| !UNTOLD.contains(&change.path.as_str()));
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

fn compare<'a>(
    path: &mut Vec<String>,
    before: Option<&'a str>,
    after: Option<&'a str>,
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
    let as_text = |json| string_lossy(json).map_or_else(|| indented(json), Into::into);
    let [before, after] = [before, after].map(|json| json.map(as_text).unwrap_or_default());
    out.push(Change { path: path.join("."), before, after });
}

/// Shows about `room` bytes of them, and `more` if that is not all.
pub fn listed(changes: &[Change], mut room: usize, more: Markup) -> Markup {
    let mut shown = Vec::new();
    for Change { path, before, after } in changes {
        if room > 0 {
            room = room.saturating_sub(path.len());
            shown.push(
                html! { dt { code { (text(path, 400)) } } dd { (diff(before, after, &mut room)) } },
            );
        }
    }
    html! {
        dl.changes { @for change in shown { (change) } }
        @if room == 0 { p.notice.warn { span { "There is more than fits here." } (more) } }
    }
}
