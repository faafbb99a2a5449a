//! An agent's `redact`: values that are judged, and then left out of what is recorded.
//!
//! A command is decided on the real values, and its events are redacted just before they are
//! committed. So a run in memory knows no more than one that has been loaded again. Rules about
//! earlier calls read a [`stand_in`] for each value.

mod conversation;
mod events;
mod extraction;
mod facts;
mod hiding;
mod path;
mod quotes;
pub mod stand_in;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::events::KeptAnswer;
pub use self::facts::EarlierRead;
pub use self::hiding::Hiding;
pub use self::path::Part;
use super::agent::Agent;
use super::condition::Path;
use super::json::{Json, string_lossy};
use super::record::Fingerprint;
use super::run::Labels;
use super::sensitive::ContentKind;

pub const REDACTED: &str = "[redacted]";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Redaction {
    /// Dotted paths, each of which matches at any depth.
    pub fields: Vec<String>,
    pub kinds: Vec<ContentKind>,
}

/// What a redacted step keeps for the engine. No answer to a key shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HiddenInStep {
    /// Each with stand-ins for its redacted values.
    pub input: Option<Json>,
    pub output: Option<Json>,
    pub in_context: bool,
    /// The result or error that an execution's agent is given again, until the execution ends.
    pub real: Option<Json>,
}

/// The same for a run's labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HiddenInLabels {
    /// A stand-in for the words of its goal.
    pub goal: Option<Json>,
    /// An execution's real input, until it ends.
    pub input: Option<Json>,
    /// Tells a repeat of its creation from another request.
    pub input_key: Option<Fingerprint>,
    /// A subagent's real output, until its parent has it.
    pub output: Option<Json>,
}

/// What an open approval shows to all but its readers, and what it becomes when it closes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RedactedApproval {
    pub args: Json,
    pub edit: Option<Json>,
    pub reason: String,
    pub compared: Vec<(String, String)>,
    /// The call is judged again by this when it is edited or claimed.
    pub real_context: Option<Json>,
}

/// Redacts the values of one command, each once, however many of its events hold it.
#[derive(Clone)]
pub struct Redactor {
    pub redaction: Arc<Redaction>,
    done: Vec<(Json, Part, Option<Arc<Hiding>>)>,
}

impl Redaction {
    pub const MOST_FIELDS: usize = 100;
    pub const LONGEST_FIELD: usize = 256;

    /// The error is what the field must be.
    pub fn check_field(field: &str) -> Result<(), String> {
        if field.len() > Self::LONGEST_FIELD {
            return Err(format!("must be at most {} bytes long", Self::LONGEST_FIELD));
        }
        Path::parse(field).map(drop).map_err(String::from)
    }
}

impl Redactor {
    pub fn of(agent: &Agent) -> Option<Self> {
        agent.settings.redact.clone().map(Self::new)
    }

    pub fn new(redaction: Arc<Redaction>) -> Self {
        Self { redaction, done: Vec::new() }
    }

    /// `None` if it holds nothing to redact. It takes time in proportion to the text.
    pub fn hide(&mut self, json: &Json, part: Part) -> Option<Arc<Hiding>> {
        if let Some((.., found)) = self.done.iter().find(|own| own.1 == part && own.0 == *json) {
            return found.clone();
        }
        let found = Hiding::of(&self.redaction, json, part).map(Arc::new);
        self.done.push((json.clone(), part, found.clone()));
        found
    }

    /// Redacts it in place.
    fn replace(&mut self, json: &mut Option<Json>, part: Part) -> Option<Arc<Hiding>> {
        let hiding = self.hide(json.as_ref()?, part)?;
        *json = Some(hiding.shown.clone());
        Some(hiding)
    }

    /// Redacts it in place, and gives the text that it was.
    pub fn text(&mut self, text: &mut Option<String>) -> Option<Json> {
        let real = Json::from(serde_json::Value::from(text.as_deref()?));
        let hiding = self.hide(&real, Part::Other)?;
        *text = string_lossy(hiding.shown.text()).map(String::from);
        Some(real)
    }

    fn string(&mut self, text: &mut String) {
        let mut own = Some(std::mem::take(text));
        self.text(&mut own);
        *text = own.unwrap_or_default();
    }

    pub fn goal(&mut self, labels: &mut Labels) {
        if let Some(real) = self.text(&mut labels.goal) {
            labels.hidden.get_or_insert_default().goal = Some(stand_in::for_words(&real));
        }
    }

    pub fn input(&mut self, labels: &mut Labels) {
        let Some(payloads) = &mut labels.payloads else { return };
        let real = payloads.input.clone();
        if self.replace(&mut payloads.input, Part::Other).is_some() {
            let hidden = labels.hidden.get_or_insert_default();
            hidden.input_key = real.as_ref().map(HiddenInLabels::key_of_input);
            hidden.input = real;
        }
    }
}

impl HiddenInStep {
    pub fn bytes(&self) -> usize {
        bytes_of([&self.input, &self.output, &self.real])
    }
}

impl HiddenInLabels {
    pub fn key_of_input(input: &Json) -> Fingerprint {
        super::run::call_key("", input)
    }

    pub fn bytes(&self) -> usize {
        bytes_of([&self.goal, &self.input, &self.output])
    }
}

impl RedactedApproval {
    pub fn bytes(&self) -> usize {
        self.args.text().len() + self.reason.len() + bytes_of([&self.edit, &self.real_context])
    }
}

fn bytes_of<const N: usize>(all: [&Option<Json>; N]) -> usize {
    all.into_iter().flatten().map(|json| json.text().len()).sum()
}
