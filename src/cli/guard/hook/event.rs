//! What the host sends a hook.

use std::io::Read;

use super::turn::Turn;
use crate::cli::Failure;
use crate::cli::client::{Object, Raw};
use crate::cli::guard::digest;
use crate::domain::json::Json;
use crate::gate::{ToolUse, random_name, step};

pub const BEFORE: &str = "PreToolUse";
/// For a shell command in a skill's text, which runs as the skill loads. No event follows it.
pub const BEFORE_SKILL_COMMAND: &str = "PreSkillShellCommand";
pub const AFTER: &str = "PostToolUse";
pub const AFTER_FAILURE: &str = "PostToolUseFailure";
pub const TOOL_EVENTS: [&str; 4] = [BEFORE, BEFORE_SKILL_COMMAND, AFTER, AFTER_FAILURE];

/// The fields of an event that say which subagent or skill made the call.
const CALLER: [&str; 4] = ["agent_id", "agent_type", "command_name", "invoked_by"];

const MAX_BYTES: u64 = 64 << 20;

pub struct Event {
    pub session: String,
    pub about: About,
}

pub enum About {
    Tool(ToolEvent),
    Turn(Turn),
}

pub struct ToolEvent {
    pub call: ToolUse,
    /// The same whenever the host reports the same use of a tool.
    pub step_name: String,
    pub stage: Stage,
}

pub enum Stage {
    Before,
    BeforeSkillCommand,
    /// With the step to record.
    After(Object),
}

impl Event {
    /// `None` is an event that the hook has no use for.
    pub fn read(input: impl Read) -> Result<Option<Self>, Failure> {
        let text = std::io::read_to_string(input.take(MAX_BYTES + 1))
            .map_err(|error| format!("its input cannot be read: {error}"))?;
        if text.len() as u64 > MAX_BYTES {
            return Err("its input is larger than 64 MiB".into());
        }
        let json = Json::parse(&text).map_err(|error| format!("its input is not JSON: {error}"))?;
        let event = Raw::of(&json);
        let required = |name: &str| {
            let text = event.get(name).string().filter(|text| !text.is_empty());
            text.map(String::from).ok_or_else(|| format!("its input must have one `{name}`"))
        };
        let kind = required("hook_event_name")?;
        if !TOOL_EVENTS.contains(&&*kind) {
            // Another host may ask under another name, and would take our silence for a yes.
            return match event.get("tool_name").present() {
                Some(_) => Err(format!("it cannot guard a tool at the event `{kind}`").into()),
                None => {
                    let turn = required("session_id").ok().zip(Turn::read(&kind, event));
                    Ok(turn.map(|(session, turn)| Self { session, about: About::Turn(turn) }))
                }
            };
        }
        let (session, input) = (required("session_id")?, event.get("tool_input"));
        let tool = required("tool_name")?;
        let (labels, context) = (labels(&tool), caller(event));
        let call = ToolUse { labels, context, ..ToolUse::new(tool, input.to_json()) };
        let step = || step::of(&call).json_if("latency_ms", event.get("duration_ms").present());
        let stage = match (&*kind, event.get("error").present()) {
            (AFTER, _) => Stage::After(step().json("output", event.get("tool_response"))),
            (AFTER_FAILURE, Some(error)) => Stage::After(step().json("error", error)),
            (AFTER_FAILURE, None) => Stage::After(step().text("error", "The tool failed.")),
            _ if !input.is_object() => {
                return Err("its input must have one `tool_input`, an object".into());
            }
            (BEFORE, _) => Stage::Before,
            _ => Stage::BeforeSkillCommand,
        };
        let step_name = required("tool_use_id").map_or_else(|_| random_name(), |id| digest(&id));
        Ok(Some(Self { session, about: About::Tool(ToolEvent { call, step_name, stage }) }))
    }
}

/// The arguments of the host's own tools that it shows to the user and does not act on.
fn labels(tool: &str) -> &'static [&'static str] {
    match tool {
        "Bash" | "PowerShell" | "Monitor" | "Agent" | "Task" => &["description"],
        "Workflow" => &["description", "title"],
        "ScheduleWakeup" => &["reason"],
        "SendMessage" => &["summary"],
        "TaskCreate" | "TaskUpdate" => &["activeForm"],
        _ => &[],
    }
}

fn caller(event: Raw) -> Option<Object> {
    let fields =
        CALLER.into_iter().zip(event.pick(CALLER)).filter(|(_, it)| it.present().is_some());
    fields.fold(None, |all, (name, value)| Some(all.unwrap_or_default().json(name, value)))
}
