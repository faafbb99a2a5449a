//! OpenAI's Responses API.

mod answer;
mod items;

use self::items::{CallKind, is_passed};
use super::answer::Reader;
use super::chat::{forces_call, image_tokens, lowered};
use super::conversation::CallKey;
use super::edit::{Change, quoted, set};
use super::fields::{field, flag, get, list, object, objects, text};
use super::request::id_in;
use super::{Call, Failure, Kind, Request, Wire};
use crate::domain::json::Node;

/// The most tokens that OpenAI adds for one of the tools that it defines.
const BUILT_IN_TOOL_TOKENS: u64 = 4_000;

pub(super) struct Responses;

impl Wire for Responses {
    fn conversation(&self) -> &'static str {
        "input"
    }

    fn read(&self, body: Node<'_>, request: &mut Request) -> Result<(), Failure> {
        if flag(body, "background")? == Some(true) {
            let message = "`background` is not allowed, since such a response cannot be metered";
            return Err(Failure::invalid(message));
        }
        request.read_stream(body)?;
        request.read_router_options(body)?;
        request.read_limit(body, "max_output_tokens")?;
        request.read_openai_tier(body)?;
        request.forces_call = forces_call(body, "tool_choice")?;
        request.passes += u64::from(list(body, "context_management")?.next().is_some());
        request.is_stored = flag(body, "store")? != Some(false) && request.kind == Kind::Generate;
        request.continue_stored("previous_response_id", &text(body, "previous_response_id")?);
        for member in ["conversation", "prompt"] {
            request.include_stored(member, &id_in(body, member)?);
        }
        read_tools(field(body, "tools")?, "", request)?;
        match field(body, "input")? {
            Some(input) if input.text().starts_with('"') => {
                request.add_entry(input, false)?;
                request.conversation.add_user(input);
                Ok(())
            }
            _ => list(body, "input")?.try_for_each(|item| read_item(item, request)),
        }
    }

    fn settings(&self, request: &Request, limit: Option<u64>) -> Vec<Change<'static>> {
        let own = request.output_limit.and(get(request.body.borrowed(), "max_output_tokens"));
        Vec::from_iter(lowered("max_output_tokens", own, limit))
    }

    fn continuing(&self, _: &Request, id: &str) -> Option<Change<'static>> {
        Some(set("previous_response_id", quoted(id)))
    }

    fn refusal(&self, call: &Call, guidance: &str) -> String {
        items::refusal(call, guidance)
    }

    fn reader(&self, request: &Request) -> Box<dyn Reader> {
        Box::new(answer::Answer::new(request.is_stored))
    }
}

/// `tools` is a tool, a list of them, or an update that adds or replaces some.
fn read_tools(
    tools: Option<Node<'_>>,
    namespace: &str,
    request: &mut Request,
) -> Result<(), Failure> {
    for tool in tools.into_iter().flat_map(objects) {
        request.sizes.defers_tools |= flag(tool, "defer_loading")? == Some(true);
        let (kind, name) = (text(tool, "type")?, text(tool, "name")?);
        let is_clients = text(tool, "execution")? == "client";
        match &*kind {
            "function" => request.declare((namespace, &name), field(tool, "parameters")?, false)?,
            "custom" => request.declare((namespace, &name), None, false)?,
            "namespace" => read_tools(field(tool, "tools")?, &name, request)?,
            "tool_search" if is_clients => {
                request.declare(("", &kind), field(tool, "parameters")?, false)?;
            }
            "shell" if items::is_hosted(tool)? => {
                let environment = object(tool, "environment")?.unwrap_or(tool);
                name_stored_files(environment, request)?;
                request.add_provider_tool(&kind)?;
            }
            "shell" | "local_shell" | "apply_patch" | "computer" | "computer_use_preview" => {
                request.sizes.add_built_in_tool(BUILT_IN_TOOL_TOKENS);
            }
            "" | "tool_definition" | "tool_reference" => {
                for inner in ["add", "replace", "definition", "tool"] {
                    read_tools(field(tool, inner)?, namespace, request)?;
                }
            }
            _ => {
                name_stored_files(tool, request)?;
                request.add_provider_tool(&kind)?;
            }
        }
    }
    Ok(())
}

/// What one of the provider's tools would open. Vector stores are the operator's own, since no
/// route leads to them and `file_search` is of no use without one.
fn name_stored_files(tool: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    request.name_stored("container", &id_in(tool, "container")?);
    request.name_stored("container_id", &text(tool, "container_id")?);
    let files = field(field(tool, "container")?.unwrap_or(tool), "file_ids")?;
    files
        .into_iter()
        .flat_map(Node::elements)
        .for_each(|id| request.name_stored("file_ids", &id.name()));
    list(tool, "input_image_mask")?.try_for_each(|mask| read_media(mask, request))
}

fn read_item(item: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    let (kind, role, id) = (text(item, "type")?, text(item, "role")?, text(item, "id")?);
    let kind = match &*kind {
        "" if role.is_empty() => "item_reference",
        "" => "message",
        kind => kind,
    };
    let is_result = CallKind::of_result(kind).is_some() && text(item, "execution")? != "server";
    let is_answer = match kind {
        "message" => role == "assistant",
        "item_reference" => true,
        "additional_tools" | "configuration_update" => false,
        _ => !is_result && (is_passed(kind) || CallKind::named(kind).is_some()),
    };
    request.add_entry(item, is_answer)?;
    let (content, output) = (field(item, "content")?, field(item, "output")?);
    content
        .into_iter()
        .chain(output)
        .flat_map(objects)
        .try_for_each(|part| read_media(part, request))?;
    if kind != "mcp_list_tools" {
        read_tools(field(item, "tools")?, "", request)?;
    }
    let secret = field(item, "encrypted_content")?;
    match kind {
        "message" if role == "user" => {
            content.into_iter().for_each(|all| request.conversation.add_user(all))
        }
        "message" => content.into_iter().for_each(|all| request.conversation.add_answer_text(all)),
        "compaction" if secret.is_some() => {
            request.conversation.add_answer_id(&text(item, "encrypted_content")?);
            // What it stands for is far larger than itself.
            request.sizes.add_unknown(None);
        }
        // Without its content, the provider looks it up by its id.
        "item_reference" | "reasoning" | "compaction" if secret.is_none() && !id.is_empty() => {
            request.include_stored("input", &id);
            request.conversation.add_answer_id(&id);
        }
        // The provider looks up what its own tools found, too.
        "web_search_call"
        | "file_search_call"
        | "code_interpreter_call"
        | "image_generation_call"
            if request.is_stored =>
        {
            request.include_stored("input", &id);
        }
        _ if is_result => {
            let call = Some(text(item, "call_id")?).filter(|call| !call.is_empty()).unwrap_or(id);
            let (content, is_error) =
                (output.or(item.get("tools")), text(item, "status")? == "failed");
            request.conversation.add_result(CallKey::of_id(&call).key, content, is_error);
        }
        _ if CallKind::of(item)?.is_some() => {
            request.conversation.add_tool_of(item);
            request.conversation.add_call(CallKey::of_id(&text(item, "call_id")?));
        }
        _ => {}
    }
    Ok(())
}

fn read_media(part: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    let kind = text(part, "type")?;
    if matches!(&*kind, "input_text" | "output_text") {
        return Ok(());
    }
    request.name_stored("file_id", &text(part, "file_id")?);
    match &*kind {
        "input_image" | "computer_screenshot" => {
            request.sizes.add_image(part, image_tokens(request))
        }
        // Sound has fewer tokens than bytes.
        "input_audio" => {}
        kind if kind.starts_with("input_") => request.sizes.add_unknown(None),
        _ => {}
    }
    Ok(())
}
