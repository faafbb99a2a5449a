//! Clients for LLM providers. A file per protocol writes the requests of `/execute`.

mod anthropic;
mod chat;
mod client;
mod endpoint;
mod failure;
mod forwarding;
mod gemini;
mod projects;
mod secrecy;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use client::{Ask, Provider};
pub use forwarding::{Forwarder, Unanswered};
pub use projects::Projects;
pub use settings::{ProviderSettings, variable_name};

use crate::domain::Error;
use crate::domain::extraction::{AttemptEnd, Dialect, Failure, Retry};
use crate::domain::id::ProjectId;
use crate::domain::json::{Json, shorten};
use crate::domain::llm::Finish;
pub use crate::domain::llm::Protocol;
use crate::domain::usage::{Bill, Tally};

/// How much of a provider's own words is kept.
const MESSAGE_CHARS: usize = 500;

fn dialect(protocol: Protocol) -> Dialect {
    match protocol {
        Protocol::Anthropic => Dialect::Anthropic,
        Protocol::Gemini => Dialect::Gemini,
        Protocol::OpenAi | Protocol::Groq | Protocol::Mistral => Dialect::Strict,
        Protocol::Compatible => Dialect::Grammar,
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
        let mut tally = Tally::default();
        tally.add(response, false);
        Some(Self { bill: Some(tally.bill()).filter(Bill::is_counted)?, stated: tally.stated() })
    }
}

impl Reply {
    /// The request may have been served, and so may have cost something.
    fn lost(message: String) -> Self {
        Self { text: None, problem: Some(retryable(message)), usage: None, temperature: None }
    }
}

/// A failure that is worth another attempt.
fn retryable(message: String) -> AttemptEnd {
    AttemptEnd::Failed(Failure { status: None, message, retry: Retry::WithBackoff })
}

/// What is wrong with an answer that ended in this way.
fn problem(finish: Finish) -> Option<AttemptEnd> {
    Some(match finish {
        Finish::Complete => return None,
        Finish::Truncated => AttemptEnd::Truncated,
        Finish::Refused(why) => AttemptEnd::Refused(shorten(&why, MESSAGE_CHARS).into_owned()),
        Finish::Invalid => {
            AttemptEnd::Invalid(vec!["/ could not be held to the schema while written".into()])
        }
        // It may be incomplete.
        Finish::Calls(reason) | Finish::Unknown(reason) => {
            retryable(format!("the answer ended with `{}`", shorten(&reason, 80)))
        }
    })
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
