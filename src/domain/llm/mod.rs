//! The protocols of LLM providers, so that nothing else needs to know their shapes.
//!
//! A [`Route`] says what a path is for, and a [`Request`] what its body asks. An [`Exchange`] then
//! writes the body for the provider and reads the answer. It lets text through at once, and holds
//! each tool call until it is given a [`Decision`].
//!
//! Each protocol has a folder: `mod.rs` for its requests and `answer.rs` for its answers.

mod answer;
mod anthropic;
mod bound;
mod chat;
mod conversation;
mod edit;
mod exchange;
mod failure;
mod fields;
mod framing;
mod gemini;
mod kept;
mod plain;
mod request;
mod responses;
mod route;
#[cfg(test)]
mod tests;
mod tool_errors;

use serde::{Deserialize, Serialize};

use self::answer::Reader;
pub use self::answer::{Call, Decision, Finish};
pub use self::bound::Measured;
pub use self::conversation::{Earlier, Said, Sureness};
use self::edit::{Change, quoted};
pub use self::exchange::{Delivered, Exchange};
pub use self::failure::Failure;
pub use self::fields::text_at;
pub use self::kept::Kept;
pub use self::request::{Request, Stored};
pub use self::route::{DROPPED_HEADERS, KEY_HEADERS, Kind, Route};
use crate::domain::json::Node;

/// What kind of server a provider is.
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
    /// The member of a Chat Completions request in which this server takes an output limit.
    pub fn chat_limit(self) -> &'static str {
        match self {
            Self::OpenAi | Self::Groq => "max_completion_tokens",
            _ => "max_tokens",
        }
    }

    /// Reads a whole answer that should be only text. `None` if it holds no answer.
    pub fn read_text(self, reply: Node<'_>) -> Option<(String, Finish)> {
        match self {
            Self::Anthropic => anthropic::read_text(reply),
            Self::Gemini => gemini::read_text(reply),
            _ => chat::read_text(reply),
        }
    }
}

/// The shape of a request and its answer. One server may speak several.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Api {
    Chat,
    Responses,
    Anthropic,
    Gemini,
}

impl Api {
    fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
        }
    }
}

/// How one API spells a request. An *entry* is an element of its conversation, as JSON text.
trait Wire {
    /// The member that holds the conversation.
    fn conversation(&self) -> &'static str;

    fn read(&self, body: Node<'_>, request: &mut Request) -> Result<(), Failure>;

    /// What to change in a request so that it keeps to `limit` and its answer has a usage.
    fn settings(&self, request: &Request, limit: Option<u64>) -> Vec<Change<'static>>;

    /// What to change so that a request continues the stored answer `id`.
    fn continuing(&self, _request: &Request, _id: &str) -> Option<Change<'static>> {
        None
    }

    /// The member of a user's entry that holds a turn's results. `None` if each is an entry.
    fn results_member(&self) -> Option<&'static str> {
        None
    }

    /// The result of a call that was not run.
    fn refusal(&self, call: &Call, guidance: &str) -> String;

    fn text_part(&self, text: &str) -> String {
        format!(r#"{{"type":"text","text":{}}}"#, quoted(text))
    }

    fn assistant_entry(&self, text: &str) -> String {
        format!(r#"{{"role":"assistant","content":{}}}"#, quoted(text))
    }

    /// For a client that has dropped the reasoning from its own copy.
    fn without_reasoning(&self, entry: &str) -> String {
        entry.into()
    }

    fn reader(&self, request: &Request) -> Box<dyn Reader>;
}
