//! Refusing a config that redacts what one of its rules reads of an earlier call.

use std::sync::Arc;

use super::path::{Part, fits, names_in};
use crate::domain::Error;
use crate::domain::agent::{AgentConfig, Edit};
use crate::domain::condition::Path;
use crate::domain::guard::{Rules, Toolbox};
use crate::domain::zone::Zone;

/// A path in an earlier call whose value a rule needs.
pub struct EarlierRead<'a> {
    /// `None` for a bundle's `history`.
    pub fact: Option<&'a str>,
    pub part: Part,
    pub path: Vec<String>,
}

impl<'a> EarlierRead<'a> {
    pub fn new(fact: Option<&'a str>, part: Part, path: &Path) -> Self {
        Self { fact, part, path: path.text().split('.').map(String::from).collect() }
    }

    /// Whether the field lies on the path, or goes on below its end.
    fn meets(&self, field: &str) -> bool {
        let is_key = |name: &&str| *name != "*" && name.parse::<usize>().is_err();
        let read = Vec::from_iter(self.path.iter().map(String::as_str).filter(is_key));
        let keys = Vec::from_iter(names_in(field, self.part).into_iter().filter(is_key));
        let begins_at = |at: usize| keys.iter().zip(&read[at..]).all(|(name, key)| fits(name, key));
        keys.is_empty() || (0..read.len()).any(begins_at)
    }

    fn refusal(&self, field: &str) -> Error {
        let reader = self.fact.map_or("a `history` clause".into(), |name| format!("fact `{name}`"));
        let side = if self.part == Part::Args { "args" } else { "result" };
        let path = String::from_iter(self.path.iter().map(|name| format!(".{name}")));
        Error::Invalid(format!(
            "`redact.fields` has `{field}`, but {reader} reads `{side}{path}` of an earlier call; \
             remove that field, or the rule that needs it"
        ))
    }
}

impl Edit {
    /// It may take a while.
    pub(in crate::domain) fn check_redaction(&self, current: &AgentConfig) -> Result<(), Error> {
        let redact = self.redact.as_ref().unwrap_or(&current.agent.settings.redact);
        let Some(redact) = redact.as_ref().filter(|own| !own.fields.is_empty()) else {
            return Ok(());
        };
        let mut config = current.clone();
        config.agent.settings = self.clone().applied_to(config.agent.settings);
        config.tools = self.tools.clone().unwrap_or(config.tools);
        let tools = Toolbox::reopen(config.tools.clone(), config.agent.settings.policies.clone());
        let rules = Rules::compile(&config, Arc::new(tools), Zone::UTC.into());
        for read in rules.sets().flat_map(|own| own.earlier_reads()) {
            if let Some(field) = redact.fields.iter().find(|field| read.meets(field)) {
                return Err(read.refusal(field));
            }
        }
        Ok(())
    }
}
