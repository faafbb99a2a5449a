//! What an agent may ask of the gateway.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::Error;
use crate::domain::condition::Regexes;
use crate::domain::guard::Globs;
use crate::domain::json::shorten;

/// `None` is each one's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GatewaySettings {
    /// Globs. By default any model may be asked for.
    pub models: Option<Vec<String>>,
    pub max_output_tokens: Option<u64>,
    pub wait: Option<Duration>,
    /// Globs.
    pub provider_tools: Vec<String>,
}

impl GatewaySettings {
    pub const MAX_OUTPUT_TOKENS: u64 = 32_000;
    pub const WAIT: Duration = Duration::from_secs(40);

    pub fn max_output_tokens(&self) -> u64 {
        self.max_output_tokens.unwrap_or(Self::MAX_OUTPUT_TOKENS)
    }

    /// For room under a cap, and for a person's decision.
    pub fn wait(&self) -> Duration {
        self.wait.unwrap_or(Self::WAIT)
    }
}

/// `None` leaves a setting as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GatewayEdit {
    pub models: Option<Option<Vec<String>>>,
    pub max_output_tokens: Option<Option<u64>>,
    pub wait: Option<Option<Duration>>,
    pub provider_tools: Option<Vec<String>>,
}

impl GatewayEdit {
    /// Clears what it leaves out.
    pub fn replacing(mut self) -> Self {
        self.models.get_or_insert_default();
        self.max_output_tokens.get_or_insert_default();
        self.wait.get_or_insert_default();
        self.provider_tools.get_or_insert_default();
        self
    }

    pub fn applied_to(self, old: GatewaySettings) -> GatewaySettings {
        GatewaySettings {
            models: self.models.unwrap_or(old.models),
            max_output_tokens: self.max_output_tokens.unwrap_or(old.max_output_tokens),
            wait: self.wait.unwrap_or(old.wait),
            provider_tools: self.provider_tools.unwrap_or(old.provider_tools),
        }
    }
}

/// The settings' two lists, compiled.
#[derive(Debug)]
pub struct GatewayLists {
    models: Option<Globs>,
    provider_tools: Globs,
}

impl GatewayLists {
    pub fn compile_list(patterns: &[String]) -> Result<Globs, String> {
        Globs::compile(patterns, &mut Regexes::default())
    }

    /// A list that no longer compiles lets nothing pass.
    pub fn compile(settings: &GatewaySettings) -> Self {
        let compile = |patterns: &[String]| Self::compile_list(patterns).unwrap_or_default();
        let models = settings.models.as_deref().map(compile);
        Self { models, provider_tools: compile(&settings.provider_tools) }
    }

    pub fn check_model(&self, model: &str) -> Result<(), Error> {
        if self.models.as_ref().is_none_or(|allowed| allowed.matches(model)) {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "this agent may not use model `{}`; ask for one of its `models`, or add this one",
            shorten(model, 80)
        )))
    }

    pub fn check_provider_tool(&self, name: &str) -> Result<(), Error> {
        if self.provider_tools.matches(name) {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "the provider runs `{}` itself, where no rule or cap can hold it; leave it out, or add \
             it to the agent's `provider_tools`",
            shorten(name, 80)
        )))
    }
}
