//! What a request asks for. It is read in place and never rebuilt.

use std::ops::Range;

use super::bound::Sizes;
use super::conversation::{Conversation, id_key};
use super::edit::reread;
use super::fields::{count, field, flag, text};
use super::framing::Framing;
use super::{Api, Call, Earlier, Failure, Kind, Protocol, Route, Said, Sureness, gemini, plain};
use crate::domain::json::{Document, Json, Node, shorten};
use crate::domain::record::{Fingerprint, fingerprint};
use crate::domain::usage::{MAX_TOOLS, Service, tool_name};

pub(super) const MAX_CHOICES: usize = 128;
const MAX_MODELS: usize = 16;
const MAX_MODEL_BYTES: usize = 256;
/// Of entries, results, tools and stored things together.
const MAX_ITEMS: usize = 200_000;

pub struct Request {
    pub kind: Kind,
    /// The model and then its fallbacks, each of which may be billed in full.
    pub models: Vec<String>,
    pub is_stream: bool,
    /// The client's own. The highest, if it gives several.
    pub output_limit: Option<u64>,
    pub takes_limit: bool,
    pub choices: u64,
    /// How often a model may read the conversation: twice if the provider may compact it first.
    pub passes: u64,
    /// Tokens that may be billed as output beyond the limit.
    pub extra_output: u64,
    pub service: Service,
    /// The dearer service that an account may default to, where the request names none.
    pub dearest_default: Option<Service>,
    /// Whether `tool_choice` makes the model call a tool.
    pub forces_call: bool,
    /// The tools that the provider would run, by their undated names.
    pub provider_tools: Vec<String>,
    pub stored: Vec<Stored>,

    pub(super) protocol: Protocol,
    pub(super) api: Api,
    pub(super) framing: Framing,
    pub(super) body: Json,
    pub(super) conversation: Conversation,
    pub(super) sizes: Sizes,
    /// The key of the stored answer that it continues.
    pub(super) previous: Option<Fingerprint>,
    /// Whether the provider stores the answer, so that a later request may name it.
    pub(super) is_stored: bool,
    /// Whether a Chat stream's client asked for the chunk with the usage.
    pub(super) wants_usage: bool,
    tools: Vec<Tool>,
}

/// Something at the provider that a request names, and that may be another agent's.
#[derive(Clone, Debug)]
pub struct Stored {
    pub member: &'static str,
    pub id: String,
    /// One of the keys of the answer that gave it, if we delivered that.
    pub key: Fingerprint,
}

struct Tool {
    namespace: String,
    name: String,
    schema: Option<Range<usize>>,
    /// Whether the schema is in Gemini's own dialect.
    is_openapi: bool,
}

impl Request {
    pub fn read(route: &Route, body: &[u8]) -> Result<Self, Failure> {
        let invalid = |problem: &dyn std::fmt::Display| {
            Failure::invalid(format!("The request's body cannot be read: {problem}"))
        };
        let body = str::from_utf8(body).map_err(|problem| invalid(&problem))?;
        let body = Json::parse(body).map_err(|problem| invalid(&problem))?;
        let document = Document::read(&body).map_err(|problem| invalid(&problem))?;
        if !body.borrowed().is_object() {
            return Err(invalid(&"it must be a JSON object"));
        }
        let mut request = Self::empty((route.protocol, route.api, route.kind), body.clone());
        if let Some((model, method)) = route.gemini_target() {
            request.add_model(model)?;
            if method == "streamGenerateContent" {
                let is_sse = route.query.split('&').any(|pair| pair == "alt=sse");
                request.framing = if is_sse { Framing::Events } else { Framing::Array };
            }
        }
        request.add_model(&text(document.root(), "model")?)?;
        if request.models.is_empty() && route.kind.is_metered() {
            return Err(Failure::invalid("`model` is required"));
        }
        match route.kind {
            Kind::Embed => plain::read_embedding(document.root(), &mut request)?,
            _ => route.api.wire().read(document.root(), &mut request)?,
        }
        request.check_size()?;
        request.conversation.end();
        request.sizes.end(document.root(), route.api, &request.models);
        request.is_stream = request.framing != Framing::Whole;
        Ok(request)
    }

    fn empty((protocol, api, kind): (Protocol, Api, Kind), body: Json) -> Self {
        Self {
            kind,
            models: Vec::new(),
            is_stream: false,
            output_limit: None,
            takes_limit: kind == Kind::Generate,
            choices: 1,
            passes: 1,
            extra_output: 0,
            service: Service::default(),
            dearest_default: None,
            forces_call: false,
            provider_tools: Vec::new(),
            stored: Vec::new(),
            protocol,
            api,
            framing: Framing::Whole,
            conversation: Conversation::new(body.clone()),
            body,
            sizes: Sizes::default(),
            previous: None,
            is_stored: false,
            wants_usage: false,
            tools: Vec::new(),
        }
    }

    /// The same request, with nothing read of it.
    pub(super) fn blank(&self) -> Self {
        Self::empty((self.protocol, self.api, self.kind), self.body.clone())
    }

    /// Stands for its whole history. If that ends in something said, this is that thing's key.
    pub fn key(&self) -> Fingerprint {
        self.conversation.key()
    }

    /// Unlike [`Self::key`], it also stands for the model, the tools, the system prompt and results.
    pub fn input_digest(&self) -> Fingerprint {
        fingerprint(&[&self.key(), &self.sizes.digest()])
    }

    /// The keys of our earlier answers that it holds or names, the most telling first.
    pub fn answers(&self) -> impl Iterator<Item = Earlier> + '_ {
        let named = self.previous.map(|key| Earlier { key, after: 0, sureness: Sureness::Unique });
        let held = self.conversation.answers.iter().rev();
        held.flat_map(|answer| answer.known_by(&self.sizes)).chain(named)
    }

    /// Whether it repeats the request with this key, or adds to it, from [`Earlier::after`] on.
    pub fn follows(&self, key: Fingerprint, after: usize) -> bool {
        self.conversation.has_been(key, after)
    }

    /// Users' messages and tool results, from [`Earlier::after`] on.
    pub fn said(&self, after: usize) -> Vec<Said> {
        self.conversation.said(after)
    }

    /// The tool of each call in its history.
    pub fn tools_called(&self) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        self.conversation.tools_called()
    }

    pub fn after_last_answer(&self) -> usize {
        self.answers().next().map_or(0, |answer| answer.after)
    }

    /// Its rough size in memory.
    pub fn bytes(&self) -> usize {
        self.body.text().len() + 128 * self.items()
    }

    fn items(&self) -> usize {
        self.conversation.len() + self.tools.len() + self.stored.len()
    }

    fn check_size(&self) -> Result<(), Failure> {
        if self.items() > MAX_ITEMS {
            let message = format!("A request may hold at most {MAX_ITEMS} messages and tools");
            return Err(Failure::invalid(message));
        }
        Ok(())
    }

    /// The schema that it declares for a call's arguments. The last declaration counts.
    pub(super) fn schema_of(&self, call: &Call) -> Option<Json> {
        let named = || self.tools.iter().rev().filter(|tool| tool.name == call.declared_name);
        // Codex leaves this namespace out of its calls.
        let is_meant = |tool: &&Tool| {
            tool.namespace == call.namespace
                || (tool.namespace == "functions" && call.namespace.is_empty())
        };
        let tool = named().find(is_meant).or_else(|| named().next())?;
        let schema = reread(&self.body.text()[tool.schema.clone()?]);
        if tool.is_openapi { gemini::json_schema(schema) } else { Some(schema.into()) }
    }

    pub(super) fn add_model(&mut self, model: &str) -> Result<(), Failure> {
        let prefix = if self.api == Api::Gemini { "models/" } else { "" };
        let model = model.strip_prefix(prefix).unwrap_or(model);
        if model.len() > MAX_MODEL_BYTES || self.models.len() == MAX_MODELS {
            return Err(Failure::invalid(format!(
                "A request may name at most {MAX_MODELS} models, of {MAX_MODEL_BYTES} bytes each"
            )));
        }
        // Gemini's body may repeat the model in its path.
        let is_repeat = self.api == Api::Gemini && self.models.iter().any(|known| known == model);
        if !model.is_empty() && !is_repeat {
            self.models.push(model.into());
        }
        Ok(())
    }

    pub(super) fn read_stream(&mut self, body: Node<'_>) -> Result<(), Failure> {
        if flag(body, "stream")? == Some(true) && self.kind == Kind::Generate {
            self.framing = Framing::Events;
        }
        Ok(())
    }

    /// Some servers take 0 for no limit.
    pub(super) fn read_limit(&mut self, parent: Node<'_>, name: &str) -> Result<(), Failure> {
        self.output_limit = self.output_limit.max(count(parent, name)?.filter(|limit| *limit > 0));
        Ok(())
    }

    pub(super) fn read_choices(&mut self, parent: Node<'_>, name: &str) -> Result<(), Failure> {
        self.choices = self.choices.max(count(parent, name)?.unwrap_or(1));
        if self.choices > MAX_CHOICES as u64 {
            return Err(Failure::invalid(format!("`{name}` must be at most {MAX_CHOICES}")));
        }
        Ok(())
    }

    /// An OpenAI project or an Azure deployment can make `priority` its default.
    pub(super) fn read_openai_tier(&mut self, body: Node<'_>) -> Result<(), Failure> {
        let tier = text(body, "service_tier")?;
        self.service.tier = Service::name(&tier);
        self.dearest_default = matches!(&*tier, "" | "auto")
            .then(|| Service { tier: Some("priority".into()), ..Service::default() });
        Ok(())
    }

    /// What routers such as OpenRouter and LiteLLM add to OpenAI's requests.
    pub(super) fn read_router_options(&mut self, body: Node<'_>) -> Result<(), Failure> {
        for name in ["models", "fallbacks"] {
            let Some(models) = field(body, name)? else { continue };
            let unnamed = || Failure::invalid(format!("`{name}` must be a list of models' names"));
            if !models.json().is_array() {
                return Err(unnamed());
            }
            for model in models.elements() {
                self.add_model(&model.as_str().ok_or_else(unnamed)?)?;
            }
        }
        for name in ["web_search_options", "search_parameters"] {
            if field(body, name)?.is_some() {
                self.add_provider_tool("web_search")?;
            }
        }
        if self.models.iter().any(|model| model.ends_with(":online")) {
            self.add_provider_tool("web_search")?;
        }
        for plugin in field(body, "plugins")?.into_iter().flat_map(Node::elements) {
            let id = text(plugin, "id")?;
            self.add_provider_tool(if id == "web" { "web_search" } else { &id })?;
        }
        Ok(())
    }

    pub(super) fn add_provider_tool(&mut self, kind: &str) -> Result<(), Failure> {
        let mut undated = kind;
        while let Some((name, date)) = undated.rsplit_once('_')
            && date.bytes().all(|byte| byte.is_ascii_digit())
        {
            undated = name;
        }
        let name = tool_name(undated);
        if self.provider_tools.len() == MAX_TOOLS {
            let message = format!("A request may use at most {MAX_TOOLS} of the provider's tools");
            return Err(Failure::invalid(message));
        }
        if !self.provider_tools.contains(&name) {
            self.provider_tools.push(name);
        }
        Ok(())
    }

    /// Notes a tool that the client runs.
    pub(super) fn declare(
        &mut self,
        (namespace, name): (&str, &str),
        schema: Option<Node<'_>>,
        is_openapi: bool,
    ) -> Result<(), Failure> {
        let schema = schema.map(|schema| self.conversation.span(schema));
        let namespace = shorten(namespace, MAX_MODEL_BYTES).into();
        self.tools.push(Tool { namespace, name: name.into(), schema, is_openapi });
        self.check_size()
    }

    /// Begins the next entry of the conversation.
    pub(super) fn add_entry(&mut self, entry: Node<'_>, is_answer: bool) -> Result<(), Failure> {
        self.conversation.add_entry(entry, is_answer);
        self.sizes.add_entry(entry);
        self.check_size()
    }

    /// Notes something stored that adds nothing to the input. An empty id names nothing.
    pub(super) fn name_stored(&mut self, member: &'static str, id: &str) {
        if !id.is_empty() {
            self.stored.push(Stored { member, id: shorten(id, 200).into(), key: id_key(id) });
        }
    }

    /// Notes something stored that becomes part of the input.
    pub(super) fn include_stored(&mut self, member: &'static str, id: &str) {
        if !id.is_empty() {
            self.name_stored(member, id);
            self.sizes.add_unknown(Some(id_key(id)));
        }
    }

    /// Notes the stored answer that it continues. This comes before any entry.
    pub(super) fn continue_stored(&mut self, member: &'static str, id: &str) {
        if !id.is_empty() {
            self.include_stored(member, id);
            self.previous = Some(id_key(id));
            self.conversation.begin_after(id_key(id));
        }
    }
}

/// The id in a member that is either an id or an object with one.
pub(super) fn id_in(parent: Node<'_>, name: &str) -> Result<String, Failure> {
    let Some(value) = field(parent, name)? else { return Ok(String::new()) };
    Ok(value.as_str().map_or_else(|| text(value, "id"), Ok)?.into_owned())
}
