//! What differs between two configs of an agent.

use std::collections::BTreeMap;

use super::show::subject;
use crate::cli::client::{Object, Raw};
use crate::domain::json::same_value;
use crate::domain::redaction::redacted_url;

/// The server's to set.
const BOOKKEEPING: [&str; 5] = ["id", "name", "version", "created_at", "updated_at"];
/// The lists whose items go by their names.
const NAMED: [&str; 2] = ["tools", "shadow_tools"];
/// How the paths begin of what limits an agent.
const RULES: [&str; 5] = ["tools[", "policies", "budgets", "max_", "models"];
const BUNDLES: [&str; 2] = ["bundle", "shadow_bundle"];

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

/// An older file for the same agent takes away what has been added since.
pub fn warning_of_removals(changes: &[Change]) -> Option<String> {
    let is_rule = |path: &str| RULES.iter().any(|start| path.starts_with(start));
    let removed = changes.iter().filter(|change| change.after.is_none() && is_rule(&change.path));
    let paths = Vec::from_iter(removed.map(|change| format!("`{}`", change.path)));
    (!paths.is_empty()).then(|| {
        format!("a file replaces the whole config, so this one removes {}", paths.join(", "))
    })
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
        _ if let Some(items) = pair_in_order(&path, before, after) => {
            for (label, before, after) in items {
                compare(format!("{path}[{label}]"), before, after, changes);
            }
        }
        _ => changes.push(Change { path, before, after }),
    }
}

type Named<'a> = BTreeMap<String, Raw<'a>>;
type Pairs<'a> = Vec<(String, Option<Raw<'a>>, Option<Raw<'a>>)>;

/// Pairs policies by their tools and conditions by their ids. Their order picks the rule that is
/// named, so this gives `None` for a list that was reordered, as for one whose labels repeat.
fn pair_in_order<'a>(
    path: &str,
    before: Option<Raw<'a>>,
    after: Option<Raw<'a>>,
) -> Option<Pairs<'a>> {
    let label: fn(Raw) -> String = match path {
        "policies" | "shadow_policies" => subject,
        _ if path.ends_with(".policy.require") => |rule| rule.get("id").or("require"),
        _ => return None,
    };
    let [old, new] = [before, after].map(|list| {
        // One rule is shown without a list around it.
        let items =
            list.into_iter().flat_map(|own| if own.is_list() { own.items() } else { vec![own] });
        Vec::from_iter(items.map(|item| (label(item), item)))
    });
    let [old_named, new_named] = [&old, &new].map(|items| Named::from_iter(items.iter().cloned()));
    let old_kept = old.iter().map(|item| &item.0).filter(|label| new_named.contains_key(*label));
    let new_kept = new.iter().map(|item| &item.0).filter(|label| old_named.contains_key(*label));
    let are_distinct = old_named.len() == old.len() && new_named.len() == new.len();
    // An empty list of shadow policies is a change from none, though it has no item to show.
    let has_items = old.len() + new.len() > 0 || path == "policies";
    (are_distinct && has_items && old_kept.eq(new_kept))
        .then(|| pair(Some(old_named), Some(new_named)))
}

fn members(object: Raw<'_>) -> Named<'_> {
    object.members().into_iter().map(|(name, value)| (name.into_owned(), value)).collect()
}

fn by_name(list: Raw<'_>) -> Named<'_> {
    list.items().into_iter().map(|item| (item.get("name").text(), item)).collect()
}

fn pair<'a>(before: Option<Named<'a>>, after: Option<Named<'a>>) -> Pairs<'a> {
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

    pub fn lines(&self) -> Vec<String> {
        let (path, values) = (&self.path, [self.before, self.after]);
        if let [Some(before), Some(after)] = values.map(|value| value?.string())
            && BUNDLES.contains(&&**path)
        {
            return changed_lines(path, &before, &after);
        }
        vec![match values.map(|value| value.map(Raw::compact)) {
            [Some(before), Some(after)] => format!("~ {path}: {before} -> {after}"),
            [Some(before), None] => format!("- {path}: {before}"),
            [None, after] => format!("+ {path}: {}", after.unwrap_or_default()),
        }]
    }
}

/// From the first line that differs to the last.
fn changed_lines(path: &str, before: &str, after: &str) -> Vec<String> {
    let [before, after] = [before, after].map(|text| Vec::from_iter(text.split('\n')));
    let start = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
    let (before, after) = (&before[start..], &after[start..]);
    let same =
        before.iter().rev().zip(after.iter().rev()).take_while(|(old, new)| old == new).count();
    let removed = before[..before.len() - same].iter().map(|line| format!("  - {line}"));
    let added = after[..after.len() - same].iter().map(|line| format!("  + {line}"));
    [format!("~ {path}, from line {}:", start + 1)]
        .into_iter()
        .chain(removed)
        .chain(added)
        .collect()
}
