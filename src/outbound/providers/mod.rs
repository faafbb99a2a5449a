//! Clients for LLM providers. A file per protocol writes its requests and reads its replies.

mod anthropic;
mod chat;
mod client;
mod endpoint;
mod failure;
mod gemini;
mod secrecy;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use client::{Ask, Provider};
use serde::Deserialize;
pub use settings::ProviderSettings;

use crate::domain::Error;
use crate::domain::extraction::{AttemptEnd, Dialect, Failure, Retry};
use crate::domain::id::ProjectId;
use crate::domain::json::{Json, Node, shorten};
use crate::domain::usage::Bill;

/// How much of a provider's own words is kept.
const MESSAGE_CHARS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Anthropic,
    OpenAi,
    Gemini,
    Groq,
    Mistral,
    /// Any other server that speaks OpenAI's Chat Completions. It may need no key.
    Compatible,
}

impl Protocol {
    fn dialect(self) -> Dialect {
        match self {
            Self::Anthropic => Dialect::Anthropic,
            Self::Gemini => Dialect::Gemini,
            Self::OpenAi | Self::Groq | Self::Mistral => Dialect::Strict,
            Self::Compatible => Dialect::Grammar,
        }
    }
}

/// One request, before it is written in a protocol.
#[derive(Clone, Copy)]
struct Question<'a> {
    model: &'a str,
    system: &'a str,
    prompt: &'a str,
    max_tokens: u32,
    temperature: Option<f64>,
    /// For the provider to enforce.
    schema: Option<&'a Json>,
}

#[derive(Debug)]
pub struct Reply {
    /// What the model wrote.
    pub text: Option<String>,
    /// `None` if the model finished its answer, which has yet to be judged.
    pub problem: Option<AttemptEnd>,
    /// `None` if the provider may have done work and did not say how much.
    pub usage: Option<Used>,
    /// As sent.
    pub temperature: Option<f64>,
}

/// What a call used.
#[derive(Debug, Default)]
pub struct Used {
    pub bill: Bill,
    /// The members of the response that say so, by which its step can be priced later.
    pub stated: Option<Json>,
}

impl Used {
    fn read(response: &Json) -> Option<Self> {
        let bill = Some(Bill::of_json(response.borrowed())).filter(Bill::is_counted)?;
        let names = ["model", "modelVersion", "service_tier", "usage", "usageMetadata"];
        let member =
            |name| Some(format!("\"{name}\":{}", response.borrowed().sole_member(name)?.text()));
        let members = Vec::from_iter(names.into_iter().filter_map(member)).join(",");
        Some(Self { bill, stated: Json::parse(&format!("{{{members}}}")).ok() })
    }
}

impl Reply {
    /// The request may have been served, and so may have cost something.
    fn lost(message: String) -> Self {
        Self { text: None, problem: Some(retryable(message)), usage: None, temperature: None }
    }
}

/// A protocol's reading of a successful response: the text, and any problem with it.
type Reading = (String, Option<AttemptEnd>);

/// A failure that is worth another attempt.
fn retryable(message: String) -> AttemptEnd {
    AttemptEnd::Failed(Failure { status: None, message, retry: Retry::WithBackoff })
}

fn refused(why: &str) -> AttemptEnd {
    AttemptEnd::Refused(shorten(why, MESSAGE_CHARS).into_owned())
}

/// An answer that ended for a reason that we do not know may be incomplete.
fn unknown_finish(reason: &str) -> AttemptEnd {
    retryable(format!("the answer ended with `{}`", shorten(reason, 80)))
}

/// The string at `path`, or an empty one.
fn text_at(node: Node<'_>, path: &[&str]) -> String {
    let found = path.iter().try_fold(node, |node, name| node.get(name));
    found.map(|node| node.name().into_owned()).unwrap_or_default()
}

/// Joins the blocks of type `text`, which leaves out the model's thinking.
fn joined_text(blocks: Node<'_>) -> String {
    let texts = blocks.elements().filter(|block| text_at(*block, &["type"]) == "text");
    texts.filter(|block| !is_thought(*block)).map(|block| text_at(block, &["text"])).collect()
}

/// Gemini flags its thinking in this way, and gateways pass the flag on.
fn is_thought(part: Node<'_>) -> bool {
    part.get("thought").and_then(Node::as_bool) == Some(true)
}

/// The providers that the operator has configured, by name.
#[derive(Default)]
pub struct Providers(BTreeMap<String, Arc<Provider>>);

impl Providers {
    /// `variable` looks up the environment, which beats the settings.
    pub fn new(
        settings: &BTreeMap<String, ProviderSettings>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let provider = |(name, settings): (&String, &ProviderSettings)| {
            let provider = settings.resolve(name, &variable);
            let provider = provider.map_err(|problem| format!("provider `{name}`: {problem}"))?;
            Ok((name.clone(), Arc::new(provider)))
        };
        settings.iter().map(provider).collect::<Result<_, _>>().map(Self)
    }

    pub fn named(&self, name: &str) -> Result<&Arc<Provider>, Error> {
        self.0.get(name).ok_or_else(|| {
            let (name, known) = (shorten(name, 80), Vec::from_iter(self.0.keys().cloned()));
            Error::Invalid(format!(
                "unknown provider `{name}`; use one of `{}`",
                known.join("`, `")
            ))
        })
    }

    /// Those that `project` can call.
    pub fn open_to(&self, project: ProjectId) -> impl Iterator<Item = &Arc<Provider>> {
        self.0.values().filter(move |provider| provider.admit(project).is_ok())
    }
}

/// For another server's replies, which may quote our key for it as a provider's do.
pub fn hide_key(key: &crate::domain::agent::Secret, reply: &mut String) {
    secrecy::hide(Some(key), reply);
}
