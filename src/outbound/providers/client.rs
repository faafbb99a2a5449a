//! Fitting a question to one provider, and to what its models have refused before.

use std::time::Duration;

use foldhash::HashSet;
use parking_lot::Mutex;

use super::endpoint::Endpoint;
use super::failure::{self, Setting};
use super::settings::variable_name;
use super::{Projects, Protocol, Question, Reply, chat, gemini};
use crate::domain::Error;
use crate::domain::extraction::CompiledSchema;
use crate::domain::id::{ProjectId, SchemaId};

const REJECTIONS_REMEMBERED: usize = 4096;

pub struct Provider {
    pub name: String,
    /// Asked when a request names only the provider, as a schema's fallbacks do.
    pub default_model: Option<String>,
    /// If not, the gateway holds each call at its model's longest answer.
    pub takes_output_limit: bool,
    pub(super) endpoint: Endpoint,
    pub(super) projects: Projects,
    pub(super) native_schema: bool,
    /// By model.
    pub(super) rejected: Mutex<HashSet<(String, Rejected)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Rejected {
    AnyTemperature,
    /// By its bits.
    Temperature(u64),
    Schema(SchemaId),
}

impl Rejected {
    /// Models' ranges differ at the ends, so there it may be only the value that is refused.
    fn temperature(value: f64) -> Self {
        match value > 0.0 && value <= 1.0 {
            true => Self::AnyTemperature,
            false => Self::Temperature(value.to_bits()),
        }
    }
}

/// What to ask, before it is fitted to a provider.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub model: &'a str,
    pub schema: &'a CompiledSchema,
    pub system: &'a str,
    pub prompt: &'a str,
    pub temperature: f64,
    pub max_tokens: u32,
}

impl Provider {
    pub fn protocol(&self) -> Protocol {
        self.endpoint.protocol
    }

    /// Whether `project` may call it.
    pub fn admit_project(&self, project: ProjectId) -> Result<(), Error> {
        self.projects.admit(project, "provider", "providers", &self.name)
    }

    /// The same, and whether it has a key to be called with.
    pub fn admit(&self, project: ProjectId) -> Result<(), Error> {
        self.admit_project(project)?;
        let name = &self.name;
        if self.endpoint.key.is_none() && self.endpoint.protocol != Protocol::Compatible {
            let variable = variable_name(name, "API_KEY");
            return Err(Error::Invalid(format!(
                "provider `{name}` has no key; set {variable} for the server, or `api_key` under \
                 [providers.{name}] in config.toml"
            )));
        }
        Ok(())
    }

    /// A setting that the model rejects is dropped and the request sent again, within `timeout`.
    pub async fn ask(&self, ask: Ask<'_>, timeout: Duration) -> Reply {
        let Ask { model, schema, system, prompt, temperature, max_tokens } = ask;
        let id = schema.schema.label.id;
        let takes = |what| !self.rejected.lock().contains(&(model.to_owned(), what));
        let is_native =
            self.native_schema && schema.is_native_in(super::dialect(self.endpoint.protocol));
        let temperatures = [Rejected::AnyTemperature, Rejected::temperature(temperature)];
        let has_temperature = self.takes_temperature(model) && temperatures.into_iter().all(takes);
        let mut question = Question {
            model,
            system,
            prompt,
            max_tokens,
            temperature: has_temperature.then_some(temperature),
            schema: (is_native && takes(Rejected::Schema(id))).then_some(&schema.schema.definition),
        };
        let exchange = async {
            let mut dropped = Vec::new();
            loop {
                let response = self.endpoint.send(question).await?;
                match failure::rejected_setting(response.status, &response.body) {
                    Some(Setting::Temperature) if question.temperature.take().is_some() => {
                        dropped.push(Rejected::temperature(temperature))
                    }
                    Some(Setting::Format) if question.schema.take().is_some() => {
                        dropped.push(Rejected::Schema(id))
                    }
                    // The error may have had another cause, so it counts if dropping it helped.
                    _ if response.status.is_success() => {
                        dropped.into_iter().for_each(|what| self.remember_rejection(model, what));
                        return Ok(response);
                    }
                    _ => return Ok(response),
                }
            }
        };
        let reply = match tokio::time::timeout(timeout, exchange).await {
            Ok(Ok(response)) => self.endpoint.read(response),
            Ok(Err(reply)) => reply,
            Err(_) => {
                Reply::lost(format!("no answer came within {:.1} seconds", timeout.as_secs_f64()))
            }
        };
        Reply { temperature: question.temperature, ..reply }
    }

    fn remember_rejection(&self, model: &str, what: Rejected) {
        let mut known = self.rejected.lock();
        if known.len() >= REJECTIONS_REMEMBERED {
            known.clear();
        }
        known.insert((model.to_owned(), what));
    }

    fn takes_temperature(&self, model: &str) -> bool {
        match self.endpoint.protocol {
            Protocol::Anthropic => false,
            Protocol::OpenAi => !chat::reasons_by_default(model),
            _ => !gemini::needs_default_temperature(model),
        }
    }
}
