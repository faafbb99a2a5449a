//! Anthropic's Messages API.

mod answer;

pub(super) use self::answer::{joined_text, read_text};
use super::answer::Reader;
use super::chat::lowered;
use super::conversation::CallKey;
use super::edit::{Change, array, edit, quoted, reread, set};
use super::fields::{field, flag, get, list, object, objects, text, whole_number};
use super::request::id_in;
use super::{Call, Failure, Protocol, Request, Wire};
use crate::domain::json::{JsonStr, Node};
use crate::domain::usage::Service;

/// How the types begin of the tools that Anthropic defines and the client runs.
const CLIENT_TOOLS: [&str; 6] =
    ["bash_2", "text_editor_", "computer_", "browser_toolset_", "memory_", "wait_"];

/// The most tokens in one image, and in what Anthropic adds for one of its tools or toolsets.
const IMAGE_TOKENS: u64 = 8_000;
const BUILT_IN_TOOL_TOKENS: u64 = 12_000;
const LEAST_THINKING: u64 = 1_024;

pub(super) struct Anthropic;

impl Wire for Anthropic {
    fn conversation(&self) -> &'static str {
        "messages"
    }

    fn read(&self, body: Node<'_>, request: &mut Request) -> Result<(), Failure> {
        request.read_stream(body)?;
        read_model_settings(body, request)?;
        if field(body, "fallbacks")?.is_some_and(|fallbacks| !fallbacks.json().is_array()) {
            let message = "`fallbacks` must list its models, so that their cost can be held";
            return Err(Failure::invalid(message));
        }
        for fallback in list(body, "fallbacks")? {
            request.add_model(&text(fallback, "model")?)?;
            read_model_settings(fallback, request)?;
        }
        request.service.tier = Service::name(&text(body, "service_tier")?);
        let region = text(body, "inference_geo")?;
        request.service.region = Service::name(&region);
        // A workspace can make `us` its default.
        request.dearest_default = region
            .is_empty()
            .then(|| Service { region: Some("us".into()), ..request.service.clone() });
        if let Some(choice) = object(body, "tool_choice")? {
            request.forces_call = !matches!(&*text(choice, "type")?, "auto" | "none");
        }
        if let Some(management) = object(body, "context_management")? {
            for change in list(management, "edits")? {
                request.passes += u64::from(text(change, "type")?.starts_with("compact"));
            }
        }
        if let Some(thread) = object(body, "thread")? {
            request.is_stored = true;
            request.continue_stored("previous_message_id", &text(thread, "previous_message_id")?);
        }
        if let Some(resumption) = object(body, "resumption")?
            && field(resumption, "token")?.is_some()
        {
            request.sizes.add_unknown(None);
        }
        request.name_stored("container", &id_in(body, "container")?);
        for skill in list(field(body, "container")?.unwrap_or(body), "skills")? {
            if text(skill, "type")? != "anthropic" {
                request.name_stored("skill_id", &text(skill, "skill_id")?);
            }
        }
        if list(body, "mcp_servers")?.next().is_some() {
            request.add_provider_tool("mcp")?;
        }
        list(body, "tools")?.try_for_each(|tool| read_tool(tool, request))?;
        list(body, "messages")?.try_for_each(|message| read_message(message, request))
    }

    fn settings(&self, request: &Request, limit: Option<u64>) -> Vec<Change<'static>> {
        let body = request.body.borrowed();
        let limit =
            limit.filter(|_| request.protocol != Protocol::Anthropic || !only_fills_cache(body));
        let (own, thinking) = (get(body, "max_tokens"), get(body, "thinking"));
        let mut changes = limited(own, thinking, limit);
        if let Some(fallbacks) = get(body, "fallbacks") {
            let fallbacks = fallbacks.elements().map(|fallback| {
                let own = get(fallback, "max_tokens").or(own);
                edit(fallback, &limited(own, get(fallback, "thinking").or(thinking), limit))
            });
            changes.push(set("fallbacks", array(fallbacks)));
        }
        changes
    }

    fn continuing(&self, request: &Request, id: &str) -> Option<Change<'static>> {
        let thread = get(request.body.borrowed(), "thread")?;
        Some(set("thread", edit(thread, &[set("previous_message_id", quoted(id))])))
    }

    fn results_member(&self) -> Option<&'static str> {
        Some("content")
    }

    fn refusal(&self, call: &Call, guidance: &str) -> String {
        let mut members = vec![
            set("type", r#""tool_result""#),
            set("tool_use_id", call.quoted_id()),
            set("content", quoted(guidance)),
            set("is_error", true),
        ];
        let toolset = Some(&call.namespace).filter(|toolset| !toolset.is_empty());
        members.extend(toolset.map(|toolset| set("toolset_name", quoted(toolset))));
        super::answer::object_of(&members)
    }

    fn without_reasoning(&self, entry: &str) -> String {
        let entry = reread(entry);
        let Some(blocks) = get(entry, "content").filter(|blocks| blocks.is_array()) else {
            return entry.text().into();
        };
        let is_kept = |block: &JsonStr<'_>| {
            !get(*block, "type").is_some_and(|kind| is_reasoning(kind.text().trim_matches('"')))
        };
        edit(entry, &[set("content", array(blocks.elements().filter(is_kept).map(JsonStr::text)))])
    }

    fn reader(&self, _: &Request) -> Box<dyn Reader> {
        Box::<answer::Answer>::default()
    }
}

fn is_reasoning(kind: &str) -> bool {
    matches!(kind, "thinking" | "redacted_thinking")
}

/// To Anthropic itself, a limit of 0 means what it says.
fn only_fills_cache(body: JsonStr<'_>) -> bool {
    get(body, "max_tokens").and_then(whole_number) == Some(0) && get(body, "fallbacks").is_none()
}

/// A thinking budget must be under the limit. A quarter of the limit is left for the answer.
fn limited(
    own: Option<JsonStr<'_>>,
    thinking: Option<JsonStr<'_>>,
    limit: Option<u64>,
) -> Vec<Change<'static>> {
    let Some((change, limit)) = lowered("max_tokens", own, limit).zip(limit) else { return vec![] };
    let is_over = |thinking: &JsonStr<'_>| {
        get(*thinking, "budget_tokens").and_then(whole_number) >= Some(limit)
    };
    let thinking = thinking.filter(is_over).map(|thinking| match limit > LEAST_THINKING {
        true => edit(thinking, &[set("budget_tokens", (limit - limit / 4).max(LEAST_THINKING))]),
        false => r#"{"type":"disabled"}"#.into(),
    });
    std::iter::once(change).chain(thinking.map(|thinking| set("thinking", thinking))).collect()
}

/// What a fallback may set for itself.
fn read_model_settings(settings: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    request.read_limit(settings, "max_tokens")?;
    let speed = Service::name(&text(settings, "speed")?);
    request.service.speed = speed.or(request.service.speed.take());
    Ok(())
}

fn read_tool(tool: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    request.sizes.defers_tools |= flag(tool, "defer_loading")? == Some(true);
    match &*text(tool, "type")? {
        "" | "custom" => {
            request.declare(("", &text(tool, "name")?), field(tool, "input_schema")?, false)
        }
        kind if CLIENT_TOOLS.iter().any(|start| kind.starts_with(start)) => {
            request.sizes.add_built_in_tool(BUILT_IN_TOOL_TOKENS);
            Ok(())
        }
        "mcp_toolset" => request.add_provider_tool("mcp"),
        kind => {
            // An advisor is another model.
            request.add_model(&text(tool, "model")?)?;
            request.add_provider_tool(kind)
        }
    }
}

fn read_message(message: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    let role = text(message, "role")?;
    request.add_entry(message, role == "assistant")?;
    let Some(content) = field(message, "content")? else { return Ok(()) };
    for block in objects(content) {
        match &*text(block, "type")? {
            "text" => {}
            "tool_use" => {
                request.conversation.add_tool_of(block);
                request.conversation.add_call(CallKey::of_id(&text(block, "id")?));
            }
            "tool_result" => {
                let (call, result) = (text(block, "tool_use_id")?, field(block, "content")?);
                let status = text(block, "status")?;
                let is_error = flag(block, "is_error")? == Some(true) || status == "failed";
                if status != "running" {
                    request.conversation.add_result(CallKey::of_id(&call).key, result, is_error);
                }
                result
                    .into_iter()
                    .flat_map(objects)
                    .try_for_each(|one| read_media(one, request))?;
            }
            "tool_addition" => {
                for tool in list(block, "tool")? {
                    list(tool, "definition")?.try_for_each(|tool| read_tool(tool, request))?;
                }
            }
            kind if is_reasoning(kind) => request.conversation.add_reasoning(),
            _ => read_media(block, request)?,
        }
    }
    match &*role {
        "user" => request.conversation.add_user(content),
        _ => request.conversation.add_answer_text(content),
    }
    Ok(())
}

fn read_media(block: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    request.name_stored("file_id", &text(block, "file_id")?);
    let Some(source) = field(block, "source")?.filter(|source| source.json().is_object()) else {
        return Ok(());
    };
    request.name_stored("file_id", &text(source, "file_id")?);
    match (&*text(block, "type")?, &*text(source, "type")?) {
        ("image", _) => request.sizes.add_image(source, IMAGE_TOKENS),
        (_, "text") => {}
        (_, "content") => {
            let inner = field(source, "content")?;
            inner.into_iter().flat_map(objects).try_for_each(|one| read_media(one, request))?;
        }
        _ => request.sizes.add_unknown(None),
    }
    Ok(())
}
