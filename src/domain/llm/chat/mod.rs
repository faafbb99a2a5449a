//! OpenAI's Chat Completions, which Groq, Mistral and most local servers speak too.

mod answer;

pub(super) use self::answer::read_text;
use super::answer::Reader;
use super::conversation::CallKey;
use super::edit::{Change, edit, quoted, set};
use super::fields::{field, flag, list, object, objects, text, whole_number};
use super::request::id_in;
use super::{Call, Failure, Protocol, Request, Wire};
use crate::domain::json::{JsonStr, Node};

/// The last is llama.cpp's, where it beats the others.
const LIMITS: [&str; 3] = ["max_completion_tokens", "max_tokens", "n_predict"];

/// The kind of a call in `function_call`, which came before `tool_calls`.
const LEGACY: &str = "function_call";

pub(super) struct Chat;

impl Wire for Chat {
    fn conversation(&self) -> &'static str {
        "messages"
    }

    fn read(&self, body: Node<'_>, request: &mut Request) -> Result<(), Failure> {
        request.read_stream(body)?;
        request.read_router_options(body)?;
        LIMITS.iter().try_for_each(|name| request.read_limit(body, name))?;
        ["n", "best_of", "n_cmpl"].iter().try_for_each(|name| request.read_choices(body, name))?;
        request.read_openai_tier(body)?;
        request.extra_output = field(body, "prediction")?.map_or(0, |all| all.text().len() as u64);
        if let Some(options) = object(body, "stream_options")? {
            request.wants_usage = flag(options, "include_usage")? == Some(true);
        }
        request.forces_call = forces_call(body, "tool_choice")? || forces_call(body, LEGACY)?;
        for tool in list(body, "tools")? {
            match &*text(tool, "type")? {
                "function" | "" => list(tool, "function")?.try_for_each(|f| declare(f, request))?,
                "custom" => {}
                other => request.add_provider_tool(other)?,
            }
        }
        list(body, "functions")?.try_for_each(|function| declare(function, request))?;
        list(body, "messages")?.try_for_each(|message| read_message(message, request))
    }

    fn settings(&self, request: &Request, limit: Option<u64>) -> Vec<Change<'static>> {
        if limit.is_none() && !request.is_stream {
            return Vec::new();
        }
        let (mut changes, mut has_limit, mut options) = (Vec::new(), false, JsonStr::EMPTY_OBJECT);
        for (key, value) in request.body.borrowed().members() {
            if key == "stream_options" && value.is_object() {
                options = value;
            } else if let Some(name) = LIMITS.into_iter().find(|name| *name == key)
                && value != JsonStr::NULL
            {
                has_limit |= name != "n_predict";
                changes.extend(lowered(name, Some(value), limit));
            }
        }
        if !has_limit {
            changes.extend(lowered(request.protocol.chat_limit(), None, limit));
        }
        // Mistral always sends the usage, and refuses to be asked.
        if request.is_stream && !request.wants_usage && request.protocol != Protocol::Mistral {
            changes.push(set("stream_options", edit(options, &[set("include_usage", true)])));
        }
        changes
    }

    fn refusal(&self, call: &Call, guidance: &str) -> String {
        let (id, name, content) = (call.quoted_id(), quoted(&call.name), quoted(guidance));
        match call.kind {
            LEGACY => format!(r#"{{"role":"function","name":{name},"content":{content}}}"#),
            _ => format!(r#"{{"role":"tool","tool_call_id":{id},"content":{content}}}"#),
        }
    }

    fn reader(&self, request: &Request) -> Box<dyn Reader> {
        Box::new(answer::Answer::new(request.wants_usage))
    }
}

/// The change that brings the client's `own` limit down to `limit`, if it is not there already.
pub(super) fn lowered(
    name: &'static str,
    own: Option<JsonStr<'_>>,
    limit: Option<u64>,
) -> Option<Change<'static>> {
    let (own, limit) = (own.and_then(whole_number), limit?);
    own.is_none_or(|own| own == 0 || own > limit).then(|| set(name, limit))
}

/// Whether this choice of tool leaves the model no way to answer with text. Responses has it too.
pub(super) fn forces_call(body: Node<'_>, name: &str) -> Result<bool, Failure> {
    let Some(choice) = field(body, name)? else { return Ok(false) };
    let mode = object(choice, "allowed_tools")?.unwrap_or(choice).get("mode").unwrap_or(choice);
    Ok(!matches!(mode.as_str().as_deref(), Some("auto" | "none")))
}

/// The most tokens that one image can be. `gpt-4o-mini` counts many, at a low price.
pub(super) fn image_tokens(request: &Request) -> u64 {
    if request.models.iter().any(|model| model.contains("4o-mini")) { 50_000 } else { 25_000 }
}

fn declare(function: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    request.declare(("", &text(function, "name")?), field(function, "parameters")?, false)
}

fn read_message(message: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    let (role, content) = (text(message, "role")?, field(message, "content")?);
    request.add_entry(message, role == "assistant")?;
    content.into_iter().flat_map(objects).try_for_each(|part| read_media(part, request))?;
    let conversation = &mut request.conversation;
    match &*role {
        "user" => content.into_iter().for_each(|content| conversation.add_user(content)),
        "tool" | "function" => {
            let call = match &*text(message, "tool_call_id")? {
                "" => conversation.call_answered("", &text(message, "name")?),
                id => CallKey::of_id(id).key,
            };
            conversation.add_result(call, content, false);
        }
        "assistant" => {
            for call in list(message, "tool_calls")?.chain(list(message, LEGACY)?) {
                let function = object(call, "function")?.unwrap_or(call);
                conversation.add_tool_of(function);
                match &*text(call, "id")? {
                    "" => {
                        let (name, arguments) =
                            (text(function, "name")?, function.get("arguments"));
                        conversation.add_call_by_content("", &name, arguments);
                    }
                    id => conversation.add_call(CallKey::of_id(id)),
                }
            }
            content.into_iter().for_each(|content| conversation.add_answer_text(content));
            request.include_stored("audio", &id_in(message, "audio")?);
        }
        _ => {}
    }
    Ok(())
}

fn read_media(part: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    match &*text(part, "type")? {
        // Sound has fewer tokens than bytes.
        "text" | "refusal" | "thinking" | "input_audio" => {}
        "image_url" => request.sizes.add_image(part, image_tokens(request)),
        _ => {
            let file = object(part, "file")?.unwrap_or(part);
            request.name_stored("file_id", &text(file, "file_id")?);
            request.sizes.add_unknown(None);
        }
    }
    Ok(())
}
