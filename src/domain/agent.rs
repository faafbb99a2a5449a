//! An agent: the reusable config that its runs are held to.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::access::Role;
use super::budget::{Budget, BudgetEdit, HaltReason};
use super::conversation::{GatewayEdit, GatewaySettings};
use super::execution::Terms;
use super::guard::bundle::Bundle;
use super::guard::history::Scope;
use super::guard::{Sources, Toolbox};
use super::id::{AgentId, KeyId, ProjectId};
use super::json::Json;
use super::money::Money;
use super::redact::Redaction;
use super::redaction::redacted_url;
use super::schema::Schema;
use super::spending::SharedBudget;
use super::time::Timestamp;
use super::tool::{Action, SharedPolicy, Tool};
use super::tool_patch::{Shadow, patch};
use super::zone::Zone;

/// One version of an agent. Its tools are kept apart, so that flipping the kill switch does not
/// write a thousand schemas again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    pub project: ProjectId,
    pub created_at: Timestamp,
    /// From 1. Version 0 is an agent that has not been saved yet.
    pub version: u64,
    /// The version that last changed the tools; 0 if none has.
    pub tools_version: u64,
    pub updated_at: Timestamp,
    pub updated_by: KeyId,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub name: String,
    pub description: Option<String>,
    /// For each run.
    pub budget: Budget,
    /// Across runs.
    pub budgets: Vec<SharedBudget>,
    pub kill_switch: bool,
    pub deleted: bool,
    pub webhook_url: Option<String>,
    pub webhook_secret: Option<Secret>,
    pub notify_resolved: bool,
    pub approval_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub timezone: Option<Zone>,
    /// `None` lets unregistered tools pass.
    pub unknown_tools: Option<Action>,
    /// For tools that set none of their own, and unregistered ones.
    pub max_repeats: Option<u64>,
    pub shadow: Option<Arc<Shadow>>,
    /// Where its executions are delivered.
    pub endpoint: Option<Endpoint>,
    /// The text of its policy bundle.
    pub bundle: Option<Arc<str>>,
    pub profile: Profile,
    #[serde(default)]
    pub policies: Arc<[SharedPolicy]>,
    /// Each is tried on live traffic in place of the one that is enforced.
    #[serde(default)]
    pub shadow_policies: Option<Arc<[SharedPolicy]>>,
    #[serde(default)]
    pub shadow_bundle: Option<Arc<str>>,
    #[serde(default)]
    pub gateway: GatewaySettings,
    #[serde(default)]
    pub redact: Option<Arc<Redaction>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    /// Signs deliveries to the agent, and the agent's own requests.
    pub secret: Secret,
    pub lease: Option<Duration>,
}

impl Endpoint {
    /// A shorter lease stands for the server's own.
    const SHORTEST_LEASE: Duration = Duration::from_secs(10);

    pub fn new(url: String, secret: Secret, lease: Option<Duration>) -> Self {
        Self { url, secret, lease: lease.filter(|lease| *lease >= Self::SHORTEST_LEASE) }
    }
}

/// What an agent says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub description: Option<String>,
    pub input_schema: Option<Json>,
    pub output_schema: Option<Json>,
}

/// Text that must not reach a log through `Debug`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}

/// An agent together with its tools.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentConfig {
    pub agent: Agent,
    pub tools: Arc<[Tool]>,
}

/// A change to an agent. `None` leaves a field as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    pub name: Option<String>,
    pub description: Option<Option<String>>,
    pub max_steps: Option<Option<u64>>,
    pub max_tokens: Option<Option<u64>>,
    pub max_usd: Option<Option<Money>>,
    pub kill_switch: Option<bool>,
    pub deleted: Option<bool>,
    pub webhook_url: Option<Option<String>>,
    pub webhook_secret: Option<Option<Secret>>,
    pub notify_resolved: Option<bool>,
    pub approval_timeout: Option<Option<Duration>>,
    pub idle_timeout: Option<Option<Duration>>,
    pub timezone: Option<Option<Zone>>,
    pub unknown_tools: Option<Option<Action>>,
    pub budgets: Option<Vec<SharedBudget>>,
    pub max_repeats: Option<Option<u64>>,
    pub shadow: Option<Option<Arc<Shadow>>>,
    pub shadow_policies: Option<Option<Arc<[SharedPolicy]>>>,
    pub shadow_bundle: Option<Option<Arc<str>>>,
    pub tools: Option<Arc<[Tool]>>,
    pub policies: Option<Arc<[SharedPolicy]>>,
    pub endpoint: Option<Endpoint>,
    pub bundle: Option<Option<Arc<str>>>,
    pub profile: Option<Profile>,
    pub gateway: GatewayEdit,
    pub redact: Option<Option<Arc<Redaction>>>,
    /// The version that it was made from, or 0 for an agent that is new or deleted. It changes no
    /// other.
    pub if_version: Option<u64>,
    /// The `version` in a config that was read and sent back. Only a current copy revives.
    pub copied_from: Option<u64>,
}

impl Edit {
    pub fn kill_switch(on: bool) -> Self {
        Self { kill_switch: Some(on), ..Self::default() }
    }

    /// Makes this a replacement of the whole config: what it leaves out is cleared, except the kill
    /// switch, the secret and all that belongs to executions.
    pub fn replacing(mut self) -> Self {
        self.description.get_or_insert_default();
        self.max_steps.get_or_insert_default();
        self.max_tokens.get_or_insert_default();
        self.max_usd.get_or_insert_default();
        self.webhook_url.get_or_insert_default();
        self.notify_resolved.get_or_insert_default();
        self.approval_timeout.get_or_insert_default();
        self.idle_timeout.get_or_insert_default();
        self.timezone.get_or_insert_default();
        self.unknown_tools.get_or_insert_default();
        self.budgets.get_or_insert_default();
        self.max_repeats.get_or_insert_default();
        self.shadow.get_or_insert_default();
        self.shadow_policies.get_or_insert_default();
        self.shadow_bundle.get_or_insert_default();
        self.tools.get_or_insert_default();
        self.policies.get_or_insert_default();
        self.redact.get_or_insert_default();
        self.gateway = self.gateway.replacing();
        self
    }

    /// Whether `check` has anything to do.
    pub fn has_documents(&self) -> bool {
        let Self { tools, policies, shadow, shadow_policies, bundle, shadow_bundle, .. } = self;
        [tools.is_some(), policies.is_some(), shadow.is_some(), shadow_policies.is_some()]
            .into_iter()
            .chain([bundle.is_some(), shadow_bundle.is_some(), self.profile.is_some()])
            .chain([matches!(self.redact, Some(Some(_)))])
            .any(|is_given| is_given)
    }

    /// Checks that all that it gives compiles, beside what it keeps of `current`. Gives the tools
    /// if they or the policies change, and warnings. It may take a while.
    pub fn check(&self, current: &AgentConfig) -> Result<(Option<Toolbox>, Vec<String>), Error> {
        let kept = &current.agent.settings;
        let tools = self.tools.as_ref().unwrap_or(&current.tools);
        let policies = self.policies.as_ref().unwrap_or(&kept.policies);
        let toolbox = (self.tools.is_some() || self.policies.is_some())
            .then(|| Toolbox::compile(tools.clone(), policies.clone()))
            .transpose()?;
        let mut warnings = toolbox.as_ref().map(|own| own.warnings().to_vec()).unwrap_or_default();
        let (shadow, in_shadow) =
            (self.shadow.clone().flatten(), self.shadow_policies.clone().flatten());
        if shadow.is_some() || in_shadow.is_some() {
            let patches = shadow.as_ref().map_or(&[][..], |shadow| &shadow.patches);
            let (tools, problem) = patch(tools, patches, "shadow_tools");
            problem.map_or(Ok(()), Err)?;
            let in_shadow = self.shadow_policies.as_ref().unwrap_or(&kept.shadow_policies);
            Toolbox::compile(tools, in_shadow.as_ref().unwrap_or(policies).clone())?;
        }
        for (name, text) in [("bundle", &self.bundle), ("shadow_bundle", &self.shadow_bundle)] {
            let Some(Some(text)) = text else { continue };
            let checked = Bundle::check(text, tools);
            warnings.extend(checked.map_err(|why| Error::Invalid(format!("`{name}`: {why}")))?);
        }
        let schemas = self.profile.iter().flat_map(|profile| {
            [("input_schema", &profile.input_schema), ("output_schema", &profile.output_schema)]
        });
        for (name, schema) in schemas {
            let compiled = schema.as_ref().map(Schema::compile).transpose();
            compiled.map_err(|why| Error::InvalidSchema(format!("`{name}`: {why}")))?;
        }
        self.check_redaction(current)?;
        Ok((toolbox, warnings))
    }

    pub fn applied_to(self, old: Settings) -> Settings {
        Settings {
            name: self.name.unwrap_or(old.name),
            description: self.description.unwrap_or(old.description),
            budget: BudgetEdit {
                steps: self.max_steps,
                tokens: self.max_tokens,
                usd: self.max_usd,
            }
            .applied_to(old.budget),
            budgets: self.budgets.unwrap_or(old.budgets),
            max_repeats: self.max_repeats.unwrap_or(old.max_repeats),
            shadow: self.shadow.unwrap_or(old.shadow),
            kill_switch: self.kill_switch.unwrap_or(old.kill_switch),
            deleted: self.deleted.unwrap_or(old.deleted),
            webhook_url: self.webhook_url.unwrap_or(old.webhook_url),
            webhook_secret: self.webhook_secret.unwrap_or(old.webhook_secret),
            notify_resolved: self.notify_resolved.unwrap_or(old.notify_resolved),
            approval_timeout: self.approval_timeout.unwrap_or(old.approval_timeout),
            idle_timeout: self.idle_timeout.unwrap_or(old.idle_timeout),
            timezone: self.timezone.unwrap_or(old.timezone),
            unknown_tools: self.unknown_tools.unwrap_or(old.unknown_tools),
            endpoint: self.endpoint.or(old.endpoint),
            bundle: self.bundle.unwrap_or(old.bundle),
            profile: self.profile.unwrap_or(old.profile),
            policies: self.policies.unwrap_or(old.policies),
            shadow_policies: self.shadow_policies.unwrap_or(old.shadow_policies),
            shadow_bundle: self.shadow_bundle.unwrap_or(old.shadow_bundle),
            gateway: self.gateway.applied_to(old.gateway),
            redact: self.redact.unwrap_or(old.redact),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedAgent {
    pub config: AgentConfig,
    pub created: bool,
    /// About what this request gave.
    pub warnings: Vec<String>,
}

impl AgentConfig {
    /// The tools behind those of its facts that another run's unfinished call can put in doubt. It
    /// may take a while.
    pub fn watched_tools(&self) -> Option<Sources> {
        let settings = &self.agent.settings;
        let bundle = settings.bundle.as_ref().filter(|text| text.contains("facts"));
        let of_bundle = bundle.and_then(|text| Bundle::fact_rules(text).ok()).unwrap_or_default();
        let of_tools = self.tools.iter().flat_map(|tool| &tool.facts);
        let in_shadow = settings.shadow_policies.iter().flat_map(|policies| &**policies);
        let of_policies =
            settings.policies.iter().chain(in_shadow).flat_map(|policy| &policy.facts);
        let facts = of_tools.chain(of_policies).chain(&of_bundle);
        let facts = facts.filter(|fact| fact.scope != Scope::Run && (fact.optional || fact.all));
        Sources::compile(&Vec::from_iter(facts.flat_map(|fact| fact.from.clone()))).ok()
    }

    pub fn unsaved(id: AgentId, project: ProjectId, by: KeyId, now: Timestamp) -> Self {
        let agent = Agent {
            id,
            project,
            created_at: now,
            version: 0,
            tools_version: 0,
            updated_at: now,
            updated_by: by,
            settings: Settings::default(),
        };
        Self { agent, tools: Arc::default() }
    }

    /// Only an admin reads its URLs whole.
    pub fn shown_to(mut self, role: Role) -> Self {
        if role != Role::Admin {
            let Settings { webhook_url, endpoint, .. } = &mut self.agent.settings;
            for url in webhook_url.iter_mut().chain(endpoint.as_mut().map(|own| &mut own.url)) {
                *url = redacted_url(url);
            }
        }
        self
    }

    /// The edit that enforces all that is being tried in shadow, and ends the trial.
    pub fn promotion(&self) -> Edit {
        let Settings { shadow, shadow_policies, shadow_bundle, .. } = &self.agent.settings;
        Edit {
            tools: shadow.as_ref().map(|shadow| patch(&self.tools, &shadow.patches, "").0),
            policies: shadow_policies.clone(),
            bundle: shadow_bundle.clone().map(Some),
            shadow: Some(None),
            shadow_policies: Some(None),
            shadow_bundle: Some(None),
            if_version: Some(self.agent.version),
            ..Edit::default()
        }
    }

    /// The next version, or `None` if the edit changes nothing.
    pub fn edited(&self, mut edit: Edit, by: KeyId, now: Timestamp) -> Result<Option<Self>, Error> {
        let expected = edit.if_version.take();
        let is_stale = edit.copied_from.take().is_some_and(|version| version != self.agent.version);
        // Whatever deploys an agent says that it is not deleted, and may not know of the kill.
        let is_deployment = edit.deleted == Some(false);
        if is_stale || is_deployment {
            edit.kill_switch.take_if(|on| !*on);
        }
        // A deleted agent may still have runs, so its kill switch keeps working.
        if self.agent.settings.deleted && !is_deployment && edit != Edit::kill_switch(true) {
            return Err(Error::not_found("agent", &self.agent.settings.name));
        }
        let new_tools = edit.tools.take().filter(|tools| *tools != self.tools);
        if let (Some(tools), None, Some(kept)) =
            (&new_tools, &edit.shadow, &self.agent.settings.shadow)
        {
            edit.shadow = Some(kept.fitted_to(tools).map(Arc::new));
        }
        let settings = edit.applied_to(self.agent.settings.clone());
        if new_tools.is_none() && settings == self.agent.settings {
            return Ok(None);
        }
        expected
            .map_or(Ok(()), |expected| self.agent.refuse_unless_at(expected, &settings.name))?;
        let version = self.agent.version + 1;
        let agent = Agent {
            version,
            tools_version: if new_tools.is_some() { version } else { self.agent.tools_version },
            updated_at: now,
            updated_by: by,
            settings,
            ..self.agent
        };
        Ok(Some(Self { agent, tools: new_tools.unwrap_or_else(|| self.tools.clone()) }))
    }
}

impl Agent {
    pub fn timezone(&self, servers: Zone) -> Zone {
        self.settings.timezone.unwrap_or(servers)
    }

    pub fn lease(&self, terms: &Terms) -> Duration {
        self.settings.endpoint.as_ref().and_then(|endpoint| endpoint.lease).unwrap_or(terms.lease)
    }

    fn refuse_unless_at(&self, expected: u64, name: &str) -> Result<(), Error> {
        let found = match if self.settings.deleted { 0 } else { self.version } {
            version if version == expected => return Ok(()),
            0 => "does not exist".into(),
            version => format!("is at version {version}"),
        };
        Err(Error::Conflict(format!(
            "`if_version` is {expected}, but agent `{name}` {found}: someone has changed it, so \
             read it again and redo the edit"
        )))
    }

    /// Why its runs must halt, if they must.
    pub fn brake(&self) -> Option<HaltReason> {
        self.settings.kill_switch.then_some(HaltReason::KillSwitch)
    }

    pub fn refuse_if_deleted(&self) -> Result<(), Error> {
        match self.settings.deleted {
            true => Err(Error::not_found("agent", &self.settings.name)),
            false => Ok(()),
        }
    }

    pub fn refuse_if_killed(&self) -> Result<(), Error> {
        match self.settings.kill_switch {
            true => Err(Error::KillSwitch(self.settings.name.clone())),
            false => Ok(()),
        }
    }
}
