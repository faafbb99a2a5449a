//! What differs between two configs of an agent.

use std::collections::BTreeMap;
use std::fmt;

use crate::cli::client::{Object, Raw};
use crate::domain::json::same_value;
use crate::domain::redaction::redacted_url;

/// The server's to set.
const BOOKKEEPING: [&str; 5] = ["id", "name", "version", "created_at", "updated_at"];
/// The lists whose items go by their names.
const NAMED: [&str; 2] = ["tools", "shadow_tools"];

pub struct Change<'a> {
    path: String,
    before: Option<Raw<'a>>,
    after: Option<Raw<'a>>,
}

/// `wanted` is what the server would show for the file's `config`.
pub fn of_agent<'a>(current: Option<Raw<'a>>, wanted: Raw<'a>, config: Raw) -> Vec<Change<'a>> {
    let is_kept = |name: &str| match name {
        // A file can turn it on, but not off.
        "kill_switch" => !config.get(name).is_true(),
        "has_webhook_secret" => config.get("webhook_secret").present().is_none(),
        "bundle" => config.get(name).present().is_none(),
        // A key that is not an admin's can compare only this much.
        "approval_webhook_url" => {
            current.is_some_and(|agent| agent.get(name).is(&redacted_url(&config.get(name).text())))
        }
        _ => false,
    };
    let mut changes = Vec::new();
    for (name, before, after) in pair(current.map(members), Some(members(wanted))) {
        // Of a new agent, only what its file says is worth showing.
        let is_default = current.is_none() && config.get(&name).present().is_none();
        if BOOKKEEPING.contains(&&*name) || is_kept(&name) || is_default {
            continue;
        }
        let (before, after) = (before.and_then(Raw::present), after.and_then(Raw::present));
        if NAMED.contains(&&*name) {
            for (tool, before, after) in pair(before.map(by_name), after.map(by_name)) {
                compare(format!("{name}[{tool}]"), before, after, &mut changes);
            }
        } else {
            compare(name, before, after, &mut changes);
        }
    }
    changes
}

fn compare<'a>(
    path: String,
    before: Option<Raw<'a>>,
    after: Option<Raw<'a>>,
    changes: &mut Vec<Change<'a>>,
) {
    match (before, after) {
        (None, None) => {}
        (Some(before), Some(after)) if same_value(&before.to_json(), &after.to_json()) => {}
        (Some(before), Some(after)) if before.is_object() && after.is_object() => {
            for (name, before, after) in pair(Some(members(before)), Some(members(after))) {
                compare(format!("{path}.{name}"), before, after, changes);
            }
        }
        _ => changes.push(Change { path, before, after }),
    }
}

type Named<'a> = BTreeMap<String, Raw<'a>>;

fn members(object: Raw<'_>) -> Named<'_> {
    object.members().into_iter().map(|(name, value)| (name.into_owned(), value)).collect()
}

fn by_name(list: Raw<'_>) -> Named<'_> {
    list.items().into_iter().map(|item| (item.get("name").text(), item)).collect()
}

fn pair<'a>(
    before: Option<Named<'a>>,
    after: Option<Named<'a>>,
) -> Vec<(String, Option<Raw<'a>>, Option<Raw<'a>>)> {
    let (before, mut after) = (before.unwrap_or_default(), after.unwrap_or_default());
    let old = before.into_iter().map(|(name, value)| {
        let new = after.remove(&name);
        (name, Some(value), new)
    });
    let mut pairs = Vec::from_iter(old);
    pairs.extend(after.into_iter().map(|(name, value)| (name, None, Some(value))));
    pairs
}

impl Change<'_> {
    pub fn to_json(&self) -> Object {
        let [before, after] = [self.before, self.after].map(|value| value.map(Raw::compact));
        Object::new().text("path", &self.path).json_if("before", before).json_if("after", after)
    }
}

impl fmt::Display for Change<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = &self.path;
        match [self.before, self.after].map(|value| value.map(Raw::compact)) {
            [Some(before), Some(after)] => write!(out, "~ {path}: {before} -> {after}"),
            [Some(before), None] => write!(out, "- {path}: {before}"),
            [None, after] => write!(out, "+ {path}: {}", after.unwrap_or_default()),
        }
    }
}
