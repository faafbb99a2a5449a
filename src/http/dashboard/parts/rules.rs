//! The rules and facts of a tool or a shared policy, each in a few words.

use maud::{Markup, html};

use super::json::{elements, field, members, string_field};
use super::text::{long_message, message, text};
use crate::domain::approval::Quorum;
use crate::domain::json::{shorten, string_lossy};

const RULES_SHOWN: usize = 16;
/// Of a condition or a list of values. Only a generated one is longer, and the editor has all of it.
const PART_CHARS: usize = 4000;

/// A JSON list of strings, with commas between them.
pub fn names(list: Option<&str>) -> String {
    let names = elements(list.unwrap_or("[]")).into_iter().filter_map(string_lossy);
    shorten(&Vec::from_iter(names).join(", "), PART_CHARS).into_owned()
}

pub fn rules(tool: &str) -> Markup {
    let policy = members(field(tool, "policy").unwrap_or("{}"));
    let all = policy.iter().filter(|(name, _)| name != "safe_result");
    let all =
        all.flat_map(|(name, rules)| elements(rules).into_iter().map(move |rule| (name, rule)));
    let all = Vec::from_iter(all);
    let facts = members(field(tool, "facts").unwrap_or("{}"));
    let hidden = [all.len(), facts.len()].map(|count| count.saturating_sub(RULES_SHOWN));
    let hidden: usize = hidden.iter().sum();
    html! {
        ul.rules {
            @for (name, fact) in facts.iter().take(RULES_SHOWN) {
                li title="facts" {
                    strong { "Fact" } " " code { (text(name, 80)) }
                    " from " code { (text(&names(field(fact, "from")), PART_CHARS)) }
                }
            }
            @if field(tool, "requires_approval") == Some("true") {
                li.warn { "Always needs approval" }
            }
            @if let Some(quorum) = quorum(tool) { li { strong { "Approved by" } " " (message(&quorum)) } }
            @for (name, rule) in all.iter().take(RULES_SHOWN) {
                @let action = [rule, tool].iter().find_map(|own| string_field(own, "on_violation"));
                @let escalates = action.as_deref() == Some("escalate");
                li.warn[escalates].bad[!escalates] title=(name) {
                    strong { @if escalates { "Escalate" } @else { "Block" } }
                    " " (long_message(&violation(name, rule), 2 * PART_CHARS))
                    @if let Some(quorum) = quorum(rule) { ", to " (message(&quorum)) }
                }
            }
            @if hidden > 0 { li { (hidden) " more" } }
        }
    }
}

/// The `approvers` and `approvals_needed` that a tool or a rule sets for itself.
fn quorum(owner: &str) -> Option<String> {
    let approvers = elements(field(owner, "approvers").unwrap_or("[]")).into_iter();
    let quorum = Quorum {
        approvers: approvers.filter_map(string_lossy).map(String::from).collect(),
        approvals_needed: field(owner, "approvals_needed").and_then(|count| count.parse().ok()),
    };
    (!quorum.is_any_one()).then(|| quorum.to_string())
}

/// Completes "Block …".
fn violation(name: &str, rule: &str) -> String {
    let part = |name| {
        let value = field(rule, name).unwrap_or_default();
        shorten(&string_lossy(value).unwrap_or(value.into()), PART_CHARS).into_owned()
    };
    let subject = format!("`{}`", part("field"));
    let per = if part("per") == "subject" { " for one subject" } else { "" };
    match name {
        "confidence_min" => format!("if confidence is under {rule}"),
        "max_value" => format!("if {subject} is over {}", part("limit")),
        "allowed_values" => format!("unless {subject} is in {}", part("values")),
        "blocked_values" => format!("if {subject} is in {}", part("values")),
        "blocked_patterns" => format!("if {subject} matches {}", part("patterns")),
        "active_hours" if part("days").is_empty() => {
            format!("outside {}–{}", part("start"), part("end"))
        }
        "active_hours" => {
            format!("outside {}–{} on days {}", part("start"), part("end"), part("days"))
        }
        "rate_limit" => format!("past {} calls {}{per}", part("max"), part("period")),
        "max_total" => {
            let period = if part("period") == "run" { "in a run".into() } else { part("period") };
            let by =
                field(rule, "by").map(|_| format!(" for one `{}`", part("by"))).unwrap_or_default();
            format!("if {subject} totals over {} {period}{by}{per}", part("limit"))
        }
        "max_repeats" => format!("past {rule} equal calls"),
        "requires_prior" if matches!(&*part("same"), "" | "[]") => {
            format!("unless `{}` came first", part("tool"))
        }
        "requires_prior" => {
            format!("unless `{}` came first with the same {}", part("tool"), part("same"))
        }
        "require" if part("id").is_empty() => format!("unless `{}`", part("that")),
        "require" => format!("unless `{}` ({})", part("that"), part("id")),
        "seen_in" => {
            let tools = field(rule, "tools").map(|tools| format!("`{}`", names(Some(tools))));
            let user = if part("user") == "true" { " or the user" } else { "" };
            format!("unless {subject} came from {}{user}", tools.as_deref().unwrap_or("a result"))
        }
        "blocked_content" => {
            let place = if part("field").is_empty() { "any argument" } else { &subject };
            let kinds = names(field(rule, "kinds")).replace(", ", " or ").replace('_', " ");
            format!("if {place} holds a {kinds}")
        }
        _ => format!("by {name}"),
    }
}
