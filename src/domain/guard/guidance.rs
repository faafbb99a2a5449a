//! Violations, with what a model is told about each.

use super::{Cause, Rule, ValidationError, Violation};
use crate::domain::condition::quoted_place;
use crate::domain::json::{JsonStr, Node, shorten};
use crate::domain::tool::Action;

const MAX_NAME: usize = 256;
const MAX_SENTENCE: usize = 1_000;
/// Characters of a value that a message repeats.
const MAX_QUOTED: usize = 80;
/// Errors that are spelt out; the rest are only counted.
const MAX_SPELT_OUT: usize = 10;

fn escalation_guidance(tool_name: &str, reason: &str) -> String {
    format!(
        "The call to the tool \"{}\" has not run and needs a person's approval: {}. Do not repeat \
         it or work around it. Wait for the decision, or tell the user that it is pending.",
        shorten(tool_name, MAX_NAME),
        clause(reason),
    )
}

/// `advice` is one or more whole sentences.
pub fn block_guidance(tool_name: &str, reason: &str, advice: &str) -> String {
    format!(
        "The call to the tool \"{}\" was blocked and has not run: {}. {}",
        shorten(tool_name, MAX_NAME),
        clause(reason),
        shorten(advice, MAX_SENTENCE),
    )
}

fn clause(reason: &str) -> std::borrow::Cow<'_, str> {
    shorten(reason.strip_suffix('.').unwrap_or(reason), MAX_SENTENCE)
}

pub(super) fn quote(text: &str) -> std::borrow::Cow<'_, str> {
    shorten(text, MAX_QUOTED)
}

/// A value and its place.
pub(super) fn describe(node: Node<'_>) -> String {
    format!("{} ({})", quoted_place(node), quote(node.text()))
}

/// Why a rule is broken, before it is known what is done about it.
pub struct Explanation {
    pub rule: Rule,
    pub reason: String,
    pub advice: String,
}

impl Explanation {
    pub fn unknown_tool(name: &str) -> Self {
        Self {
            rule: Rule::UnknownTool,
            reason: format!("\"{}\" is not a registered tool", shorten(name, MAX_NAME)),
            advice: "Use one of the tools that you were given.".to_owned(),
        }
    }

    pub fn near_miss(name: &str, registered: &str) -> Self {
        let name = shorten(name, MAX_NAME);
        Self {
            rule: Rule::ToolName,
            reason: format!("\"{name}\" is a misspelling of the tool \"{registered}\""),
            advice: format!("Call it again with the name spelt exactly \"{registered}\"."),
        }
    }

    pub fn violation(self, tool_name: &str, action: Action) -> Violation {
        Violation::new(tool_name, action, Cause::Rule(self.rule), self.reason, &self.advice)
    }
}

impl Violation {
    pub fn new(
        tool_name: &str,
        action: Action,
        cause: Cause,
        reason: String,
        advice: &str,
    ) -> Self {
        let guidance = match action {
            Action::Block => block_guidance(tool_name, &reason, advice),
            Action::Escalate => escalation_guidance(tool_name, &reason),
        };
        Self { action, cause, reason, guidance, compared: Vec::new() }
    }
}

pub(super) fn invalid_args(tool_name: &str, errors: Vec<ValidationError>) -> Violation {
    let mut lines: Vec<_> = errors.iter().take(MAX_SPELT_OUT).map(spell_out).collect();
    let reason = format!("the arguments are invalid: {}", lines.first().map_or("", String::as_str));
    if errors.len() > MAX_SPELT_OUT {
        lines.push("and more".to_owned());
    }
    let guidance = format!(
        "The arguments you produced for the tool \"{}\" did not match its schema. Fix the \
         following and call it again:\n- {}",
        shorten(tool_name, MAX_NAME),
        lines.join("\n- "),
    );
    Violation {
        action: Action::Block,
        cause: Cause::InvalidArgs(errors),
        reason,
        guidance,
        compared: Vec::new(),
    }
}

/// Models often write a local time, which looks right to them unless told what is missing.
fn spell_out(error: &ValidationError) -> String {
    let example = match error.params.borrowed().sole_member("format").map(JsonStr::text) {
        Some(r#""date-time""#) => "2030-01-31T09:30:00",
        Some(r#""time""#) => "09:30:00",
        _ => return error.to_string(),
    };
    format!("{error}, which needs a UTC offset, as in {example}Z or {example}+02:00")
}

/// For a stored tool that no longer compiles. No change to the call would help.
pub(super) fn unusable_tool(tool_name: &str, problem: &str) -> Violation {
    let reason = format!("its saved definition is no longer valid ({problem})");
    let advice = "Do not retry. Tell the user that this tool's configuration needs fixing.";
    let message = format!("cannot be checked: {problem}");
    let error = ValidationError::at_root("schema", message, serde_json::json!({}));
    Violation {
        action: Action::Block,
        cause: Cause::InvalidArgs(vec![error]),
        guidance: block_guidance(tool_name, &reason, advice),
        reason,
        compared: Vec::new(),
    }
}
