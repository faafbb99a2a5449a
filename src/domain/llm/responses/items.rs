//! The kinds of item in a response: the calls that a client runs, and those that pass.

use crate::domain::json::{Json, Node};
use crate::domain::llm::answer::freeform_input;
use crate::domain::llm::edit::{Change, quoted, set};
use crate::domain::llm::fields::{field, object, text};
use crate::domain::llm::{Call, Failure};

/// Text, reasoning, and the work of the provider's own tools.
const PASSED: [&str; 26] = [
    "message",
    "reasoning",
    "reasoning_deadline",
    "current_time_reminder",
    "compaction",
    "additional_tools",
    "configuration_update",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
    "mcp_approval_request",
    "clock_call",
    "clock_call_output",
    "program",
    "program_output",
    "shell_call",
    "shell_call_output",
    "tool_search_call",
    "tool_search_output",
    "video_metadata_call",
    "video_metadata_call_output",
    "video_read_call",
    "video_read_call_output",
];

/// A result of `computer` has to be a picture. This one is a single pixel.
const BLANK_SCREEN: &str = "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

pub(super) struct CallKind {
    pub item: &'static str,
    result: &'static str,
    /// The member that holds its arguments.
    pub member: &'static str,
    /// How the events begin that stream that member, if it is a string.
    pub events: Option<&'static str>,
}

const fn kind(item: &'static str, result: &'static str, member: &'static str) -> CallKind {
    CallKind { item, result, member, events: None }
}

static CALLS: [CallKind; 7] = [
    CallKind {
        events: Some("response.function_call_arguments"),
        ..kind("function_call", "function_call_output", "arguments")
    },
    CallKind {
        events: Some("response.custom_tool_call_input"),
        ..kind("custom_tool_call", "custom_tool_call_output", "input")
    },
    kind("local_shell_call", "local_shell_call_output", "action"),
    kind("shell_call", "shell_call_output", "action"),
    kind("apply_patch_call", "apply_patch_call_output", "operation"),
    kind("computer_call", "computer_call_output", "action"),
    kind("tool_search_call", "tool_search_output", "arguments"),
];

pub(super) fn is_passed(kind: &str) -> bool {
    PASSED.contains(&kind)
}

/// Whether a shell, or a call to one, is in one of the provider's containers.
pub(super) fn is_hosted(shell: Node<'_>) -> Result<bool, Failure> {
    let Some(environment) = object(shell, "environment")? else { return Ok(false) };
    Ok(text(environment, "type")? != "local")
}

impl CallKind {
    pub fn named(item: &str) -> Option<&'static Self> {
        CALLS.iter().find(|kind| kind.item == item)
    }

    pub fn of_result(result: &str) -> Option<&'static Self> {
        CALLS.iter().find(|kind| kind.result == result)
    }

    /// `None` unless the client would run it.
    pub fn of(item: Node<'_>) -> Result<Option<&'static Self>, Failure> {
        let kind = text(item, "type")?;
        let is_providers = match &*kind {
            "shell_call" => is_hosted(item)?,
            "tool_search_call" => text(item, "execution")? == "server",
            _ => false,
        };
        Ok(Self::named(&kind).filter(|_| !is_providers))
    }

    pub fn read(&self, item: Node<'_>) -> Result<Call, Failure> {
        let (id, name) = (text(item, "call_id")?, text(item, "name")?);
        let arguments = field(item, self.member)?;
        let given = arguments.map(|given| given.as_str().unwrap_or(given.text().into()));
        let (given, built_in) = (given.unwrap_or_default(), self.item.trim_end_matches("_call"));
        let mut call = match (self.item, field(item, "actions")?) {
            ("function_call", _) => Call::new(self.item, &id, &name, &given),
            ("custom_tool_call", _) => Call::freeform(self.item, &id, &name, &given),
            ("computer_call", Some(actions)) => {
                let action = arguments.map(|one| format!(r#","action":{}"#, one.text()));
                let all =
                    format!(r#"{{"actions":{}{}}}"#, actions.text(), action.unwrap_or_default());
                Call::new(self.item, &id, built_in, &all)
            }
            _ => Call::new(self.item, &id, built_in, &given),
        };
        call.namespace = text(item, "namespace")?.into();
        // Codex gives each MCP server a namespace. This is the name that its hook gives the tool.
        if call.namespace.starts_with("mcp__") {
            call.name = format!("{}__{name}", call.namespace.trim_end_matches('_'));
        }
        Ok(call)
    }

    /// The changes that give `call`'s item these arguments. The first is the member that streams.
    pub fn with(&self, call: &Call, arguments: &Json) -> Vec<Change<'static>> {
        let batch = |arguments: &Json, name| {
            arguments.borrowed().sole_member(name).map(|value| value.text().to_owned())
        };
        match self.item {
            "function_call" => vec![set(self.member, quoted(arguments.text()))],
            "custom_tool_call" => vec![set(self.member, freeform_input(arguments))],
            "computer_call" if batch(&call.arguments, "actions").is_some() => {
                ["actions", "action"].map(|name| (name, batch(arguments, name))).into()
            }
            _ => vec![set(self.member, arguments.text())],
        }
    }
}

/// The result of a call that was not run. Where a result has no room for text, a message follows.
pub(super) fn refusal(call: &Call, guidance: &str) -> String {
    let (id, guidance) = (call.quoted_id(), quoted(guidance));
    let result = CallKind::named(call.kind).map_or("function_call_output", |kind| kind.result);
    let start = format!(r#""type":"{result}","call_id":{id}"#);
    let message = format!(r#"{{"role":"user","content":{guidance}}}"#);
    match call.kind {
        "shell_call" => {
            let outcome = r#""outcome":{"type":"exit","exit_code":1}"#;
            format!(r#"{{{start},"output":[{{"stdout":"","stderr":{guidance},{outcome}}}]}}"#)
        }
        "apply_patch_call" => format!(r#"{{{start},"status":"failed","output":{guidance}}}"#),
        "computer_call" => {
            let screen =
                format!(r#"{{"type":"computer_screenshot","image_url":"{BLANK_SCREEN}"}}"#);
            format!(r#"{{{start},"output":{screen}}},{message}"#)
        }
        "tool_search_call" => format!(r#"{{{start},"execution":"client","tools":[]}},{message}"#),
        _ => format!(r#"{{{start},"output":{guidance}}}"#),
    }
}
