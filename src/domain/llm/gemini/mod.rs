//! Gemini's `generateContent`.

mod answer;
mod schema;

pub(super) use self::answer::read_text;
pub(super) use self::schema::json_schema;
use super::answer::{Reader, object_of};
use super::chat::lowered;
use super::edit::{Change, edit, quoted, set};
use super::fields::{field, get, list, object, spells, text, whole_number};
use super::{Call, Failure, Request, Wire};
use crate::domain::json::{JsonStr, Node};
use crate::domain::usage::Service;

/// The most tokens in one image, and in what Google adds for its computer tool.
const IMAGE_TOKENS: u64 = 8_000;
const COMPUTER_TOKENS: u64 = 8_000;

pub(super) struct Gemini;

impl Wire for Gemini {
    fn conversation(&self) -> &'static str {
        "contents"
    }

    fn read(&self, body: Node<'_>, request: &mut Request) -> Result<(), Failure> {
        if let Some(counted) = object(body, "generateContentRequest")? {
            // Its entries are not those of `contents`, so only what it names is of use.
            let mut inner = request.blank();
            self.read(counted, &mut inner)?;
            request.stored.extend(inner.stored);
            request.add_model(&text(counted, "model")?)?;
        }
        if let Some(config) = object(body, "generationConfig")? {
            request.read_limit(config, "maxOutputTokens")?;
            request.read_choices(config, "candidateCount")?;
            object(config, "thinkingConfig")?;
        }
        request.service.tier = Service::name(&text(body, "serviceTier")?);
        for config in list(body, "toolConfig")? {
            for calling in list(config, "functionCallingConfig")? {
                let mode = field(calling, "mode")?.map(Node::text).unwrap_or_default();
                request.forces_call = mode.eq_ignore_ascii_case(r#""ANY""#) || mode == "2";
            }
        }
        request.include_stored("cachedContent", &text(body, "cachedContent")?);
        if field(body, "continuationToken")?.is_some() {
            request.sizes.add_unknown(None);
        }
        list(body, "tools")?.try_for_each(|tool| read_tool(tool, request))?;
        for instruction in list(body, "systemInstruction")? {
            list(instruction, "parts")?.try_for_each(|part| read_media(part, request))?;
        }
        list(body, "contents")?.try_for_each(|content| read_content(content, request))
    }

    fn settings(&self, request: &Request, limit: Option<u64>) -> Vec<Change<'static>> {
        let config = get(request.body.borrowed(), "generationConfig");
        let config = config.unwrap_or(JsonStr::EMPTY_OBJECT);
        let lowered = lowered("maxOutputTokens", get(config, "maxOutputTokens"), limit);
        let Some((change, limit)) = lowered.zip(limit) else { return Vec::new() };
        let mut changes = vec![change];
        // Thoughts count against the limit, so a quarter of it is left for the answer.
        if let Some(thinking) = get(config, "thinkingConfig")
            && get(thinking, "thinkingBudget").and_then(whole_number) >= Some(limit)
        {
            let budget = set("thinkingBudget", limit - limit.div_ceil(4));
            changes.push(set("thinkingConfig", edit(thinking, &[budget])));
        }
        vec![set("generationConfig", edit(config, &changes))]
    }

    fn results_member(&self) -> Option<&'static str> {
        Some("parts")
    }

    fn refusal(&self, call: &Call, guidance: &str) -> String {
        let mut members = Vec::from_iter(call.id.as_ref().map(|id| set("id", quoted(id))));
        members.push(set("name", quoted(&call.name)));
        members.push(set("response", object_of(&[set("error", quoted(guidance))])));
        object_of(&[set("functionResponse", object_of(&members))])
    }

    fn text_part(&self, text: &str) -> String {
        object_of(&[set("text", quoted(text))])
    }

    fn assistant_entry(&self, text: &str) -> String {
        model_content(&format!("[{}]", self.text_part(text)))
    }

    fn reader(&self, _: &Request) -> Box<dyn Reader> {
        Box::<answer::Answer>::default()
    }
}

fn model_content(parts: &str) -> String {
    format!(r#"{{"role":"model","parts":{parts}}}"#)
}

fn read_tool(tool: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    for function in list(tool, "functionDeclarations")? {
        let (own, plain) =
            (field(function, "parameters")?, field(function, "parametersJsonSchema")?);
        request.declare(("", &text(function, "name")?), plain.or(own), plain.is_none())?;
    }
    for (key, _) in tool.members().filter(|(_, value)| value.json() != JsonStr::NULL) {
        match &*key.name() {
            name if spells(name, "functionDeclarations") => {}
            name if spells(name, "computerUse") => request.sizes.add_built_in_tool(COMPUTER_TOKENS),
            name if spells(name, "mcpServers") => request.add_provider_tool("mcp")?,
            name if spells(name, "googleSearchRetrieval") => {
                request.add_provider_tool("web_search")?
            }
            name => request.add_provider_tool(name)?,
        }
    }
    Ok(())
}

fn read_content(content: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    let is_answer = matches!(&*text(content, "role")?, "model" | "assistant");
    request.add_entry(content, is_answer)?;
    for part in list(content, "parts")? {
        read_media(part, request)?;
        if let Some(call) = object(part, "functionCall")? {
            let (id, name) = (text(call, "id")?, text(call, "name")?);
            request.conversation.add_tool_of(call);
            request.conversation.add_call_by_content(&id, &name, field(call, "args")?);
        }
        if let Some(result) = object(part, "functionResponse")? {
            let (id, name) = (text(result, "id")?, text(result, "name")?);
            let call = request.conversation.call_answered(&id, &name);
            let (content, is_error) = field(result, "response")?.map(unwrapped).unzip();
            request.conversation.add_result(call, content, is_error == Some(true));
            list(result, "parts")?.try_for_each(|part| read_media(part, request))?;
        }
    }
    match field(content, "parts")? {
        Some(parts) if is_answer => request.conversation.add_answer_text(parts),
        Some(parts) => request.conversation.add_user(parts),
        None => {}
    }
    Ok(())
}

/// A result has to be an object, so clients wrap what the tool gave. Also, whether it is an error.
fn unwrapped(response: Node<'_>) -> (Node<'_>, bool) {
    let sole = |name| response.get(name).filter(|_| response.len() == 1);
    let named = || {
        response.get("content").filter(|_| response.len() == 2 && response.get("name").is_some())
    };
    match sole("error") {
        Some(error) => (error, true),
        None => {
            (sole("result").or_else(|| sole("output")).or_else(named).unwrap_or(response), false)
        }
    }
}

pub(super) fn read_media(part: Node<'_>, request: &mut Request) -> Result<(), Failure> {
    if let Some(file) = object(part, "fileData")? {
        let uri = text(file, "fileUri")?;
        let decoded = percent_encoding::percent_decode_str(&uri).decode_utf8_lossy().to_lowercase();
        if !decoded.starts_with("http") || decoded.contains("googleapis.com") {
            request.name_stored("fileUri", &uri);
        }
        request.sizes.add_unknown(None);
    }
    if let Some(data) = object(part, "inlineData")? {
        match text(data, "mimeType")?.split('/').next() {
            Some("image") => request.sizes.add_image(data, IMAGE_TOKENS),
            // These have fewer tokens than bytes.
            Some("audio" | "text") => {}
            _ => request.sizes.add_unknown(None),
        }
    }
    Ok(())
}
