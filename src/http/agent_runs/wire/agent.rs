//! An agent's config.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::Measure;
use super::budget::{SharedBudgetView, budgets_schema, read_budgets};
use super::gateway::{globs_schema, read_gateway_wait, read_globs, read_output_limit, wait_schema};
use super::policy::{
    SharedPolicyView, policies_schema, read_policies, read_repeats, show_policies,
};
use super::redact::{REDACT, RedactView, read_redact};
use super::run::BudgetView;
use super::tool::{TOOL, ToolView, patches_schema, read_patches, read_tools};
use crate::domain::agent::{AgentConfig, Edit};
use crate::domain::conversation::GatewayEdit;
use crate::domain::id::{AgentId, KeyId};
use crate::domain::json::{Json, string_lossy};
use crate::domain::step::Decision;
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;
use crate::domain::tool_patch::Shadow;
use crate::domain::zone::Zone;
use crate::engine::Engine;
use crate::engine::SavedAgent;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{Unnamed, kind, never_null, optional};
use crate::http::{ApiError, Limits};

pub const TIMEZONE: Unnamed = optional(|| kind::described(kind::text(), "An IANA zone."));
pub const UNKNOWN_TOOLS: Unnamed = optional(|| kind::one_of(&ACTIONS, action_name));
pub const MAX_REPEATS: Unnamed = optional(kind::positive_count);
pub const POLICIES: Unnamed = optional(policies_schema);
pub const BUNDLE: Unnamed =
    optional(|| kind::described(kind::text(), "A policy bundle, as YAML text. `\"\"` is none."));
pub const IF_VERSION: Unnamed = optional(|| {
    kind::described(kind::count(), "409 unless the agent is at this version; 0 is no agent.")
});

fields! {
    pub const AGENT: AgentFields = {
        name: never_null(kind::name),
        description: optional(kind::text),
        max_steps: optional(kind::count),
        max_tokens: optional(kind::count),
        max_usd: optional(kind::money),
        kill_switch: optional(kind::flag),
        approval_webhook_url: optional(kind::url),
        webhook_secret: optional(kind::secret),
        notify_resolved: optional(kind::flag),
        approval_timeout_seconds: optional(kind::seconds),
        idle_timeout_seconds: optional(kind::seconds),
        models: optional(|| globs_schema("The models that it may ask the gateway for; any by default.")),
        max_output_tokens: optional(kind::positive_count),
        gateway_wait_seconds: optional(wait_schema),
        provider_tools: optional(|| globs_schema("The tools that a provider may run for it.")),
        timezone: TIMEZONE,
        unknown_tools: UNKNOWN_TOOLS,
        max_repeats: MAX_REPEATS,
        bundle: BUNDLE,
        policies: POLICIES,
        shadow_bundle: BUNDLE,
        shadow_policies: POLICIES,
        budgets: optional(budgets_schema),
        redact: optional(|| REDACT.schema()),
        shadow_tools: optional(patches_schema),
        tools: optional(|| {
            kind::list(kind::titled("NewTool", TOOL.schema_requiring(&["args_schema"])))
        }),
        version: optional(|| {
            let meaning = "As it was read. A copy of another version leaves the kill switch on.";
            kind::described(kind::count(), meaning)
        }),
        if_version: IF_VERSION,
    }.ignoring(&["id", "created_at", "updated_at", "has_webhook_secret", "warnings"]);
}

const ACTIONS: [Option<Action>; 3] = [None, Some(Action::Block), Some(Action::Escalate)];

fn action_name(action: Option<Action>) -> &'static str {
    Decision::from(action).name()
}

/// For PUT and PATCH, where `null` clears a field.
pub fn parse_edit(text: &str, limits: Limits) -> Result<Edit, ApiError> {
    read_edit(AGENT.read(text)?, limits)
}

/// For POST, where `null` means absent.
pub fn parse_new_agent(text: &str, limits: Limits) -> Result<(String, Edit), ApiError> {
    let given = AGENT.read_without_nulls(text)?;
    Ok((given.name.required(Field::name)?, read_edit(given, limits)?))
}

fn read_edit(given: AgentFields<Field>, limits: Limits) -> Result<Edit, ApiError> {
    let AgentFields { timezone, unknown_tools, max_repeats, bundle, policies, .. } = given;
    Ok(Edit {
        name: given.name.change(|name| name.required(Field::name).map(Some))?.flatten(),
        description: given.description.change(Field::text)?,
        max_steps: given.max_steps.change(Field::count)?,
        max_tokens: given.max_tokens.change(Field::count)?,
        max_usd: given.max_usd.change(Field::money)?,
        // Clients write `null` for a field that they did not set, which must not revive.
        kill_switch: given.kill_switch.flag()?,
        webhook_url: given.approval_webhook_url.change(Field::url)?,
        webhook_secret: given.webhook_secret.change(Field::secret)?,
        notify_resolved: given.notify_resolved.change(Field::flag)?.map(Option::unwrap_or_default),
        approval_timeout: given.approval_timeout_seconds.change(Field::seconds)?,
        idle_timeout: given.idle_timeout_seconds.change(Field::seconds)?,
        gateway: GatewayEdit {
            models: given.models.change(read_globs)?,
            max_output_tokens: given.max_output_tokens.change(read_output_limit)?,
            wait: given.gateway_wait_seconds.change(read_gateway_wait)?,
            provider_tools: given.provider_tools.change(read_globs)?.map(Option::unwrap_or_default),
        },
        budgets: given.budgets.change(read_budgets)?.map(Option::unwrap_or_default),
        shadow_policies: given.shadow_policies.change(read_policies)?,
        shadow_bundle: given.shadow_bundle.change(|bundle| read_bundle(bundle, limits))?,
        shadow: given.shadow_tools.change(|shadow| read_shadow(shadow, limits))?,
        tools: given
            .tools
            .change(|tools| read_tools(tools, limits))?
            .map(Option::unwrap_or_default),
        redact: given.redact.change(read_redact)?,
        if_version: given.if_version.count()?,
        copied_from: given.version.count()?,
        ..read_guard_settings(
            GuardSettings { timezone, unknown_tools, max_repeats, bundle, policies },
            limits,
        )?
    })
}

/// The settings that bear on a decision, which a replay can try too.
pub struct GuardSettings<'a> {
    pub timezone: Field<'a>,
    pub unknown_tools: Field<'a>,
    pub max_repeats: Field<'a>,
    pub bundle: Field<'a>,
    pub policies: Field<'a>,
}

pub fn read_guard_settings(
    GuardSettings { timezone, unknown_tools, max_repeats, bundle, policies }: GuardSettings,
    limits: Limits,
) -> Result<Edit, ApiError> {
    let action = |field: Field| Ok(field.one_of(&ACTIONS, action_name)?.flatten());
    Ok(Edit {
        timezone: timezone.change(read_timezone)?,
        unknown_tools: unknown_tools.change(action)?,
        max_repeats: max_repeats.change(read_repeats)?,
        policies: policies.change(read_policies)?.map(Option::unwrap_or_default),
        bundle: bundle.change(|bundle| read_bundle(bundle, limits))?,
        ..Edit::default()
    })
}

/// `""` is no bundle.
pub fn read_bundle(field: Field, limits: Limits) -> Result<Option<Arc<str>>, ApiError> {
    let Some(bundle) = field.text()?.filter(|bundle| !bundle.is_empty()) else { return Ok(None) };
    if bundle.len() > limits.schema_bytes {
        return Err(field.invalid(format_args!(
            "is over the limit of {} bytes (`max_schema_bytes`)",
            limits.schema_bytes
        )));
    }
    Ok(Some(bundle.into()))
}

fn read_shadow(field: Field, limits: Limits) -> Result<Option<Arc<Shadow>>, ApiError> {
    let patches = read_patches(field, limits)?.filter(|patches| !patches.is_empty());
    Ok(patches.zip(field.json()?).map(|(patches, written)| Arc::new(Shadow { patches, written })))
}

fn read_timezone(field: Field) -> Result<Option<Zone>, ApiError> {
    field.expect("an IANA zone such as \"Europe/Lisbon\"", |text| Zone::named(&string_lossy(text)?))
}

#[derive(Serialize, ToSchema)]
pub struct AgentView<'a> {
    id: AgentId,
    name: &'a str,
    description: Option<&'a str>,
    #[serde(flatten)]
    budget: BudgetView,
    kill_switch: bool,
    approval_webhook_url: Option<&'a str>,
    has_webhook_secret: bool,
    notify_resolved: bool,
    approval_timeout_seconds: Option<Measure>,
    idle_timeout_seconds: Option<Measure>,
    models: Option<&'a [String]>,
    max_output_tokens: u64,
    gateway_wait_seconds: Measure,
    provider_tools: &'a [String],
    timezone: Option<&'static str>,
    unknown_tools: &'static str,
    budgets: Vec<SharedBudgetView>,
    redact: Option<RedactView<'a>>,
    max_repeats: Option<u64>,
    tools: Vec<ToolView<'a>>,
    shadow_tools: Option<&'a Json>,
    policies: Vec<SharedPolicyView<'a>>,
    shadow_policies: Option<Vec<SharedPolicyView<'a>>>,
    bundle: Option<&'a str>,
    shadow_bundle: Option<&'a str>,
    version: u64,
    created_at: Timestamp,
    updated_at: Timestamp,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
}

impl<'a> From<&'a AgentConfig> for AgentView<'a> {
    fn from(AgentConfig { agent, tools }: &'a AgentConfig) -> Self {
        let (settings, seconds) = (&agent.settings, |span: Duration| Measure(span.as_secs_f64()));
        Self {
            id: agent.id,
            name: &settings.name,
            description: settings.description.as_deref(),
            budget: settings.budget.into(),
            kill_switch: settings.kill_switch,
            approval_webhook_url: settings.webhook_url.as_deref(),
            has_webhook_secret: settings.webhook_secret.is_some(),
            notify_resolved: settings.notify_resolved,
            approval_timeout_seconds: settings.approval_timeout.map(seconds),
            idle_timeout_seconds: settings.idle_timeout.map(seconds),
            models: settings.gateway.models.as_deref(),
            max_output_tokens: settings.gateway.max_output_tokens(),
            gateway_wait_seconds: seconds(settings.gateway.wait()),
            provider_tools: &settings.gateway.provider_tools,
            timezone: settings.timezone.map(Zone::name),
            unknown_tools: action_name(settings.unknown_tools),
            tools: tools.iter().map(ToolView::from).collect(),
            budgets: settings.budgets.iter().map(SharedBudgetView::from).collect(),
            redact: settings.redact.as_deref().map(RedactView::from),
            max_repeats: settings.max_repeats,
            shadow_tools: settings.shadow.as_ref().map(|shadow| &shadow.written),
            policies: show_policies(&settings.policies),
            shadow_policies: settings.shadow_policies.as_deref().map(show_policies),
            bundle: settings.bundle.as_deref(),
            shadow_bundle: settings.shadow_bundle.as_deref(),
            version: agent.version,
            created_at: agent.created_at,
            updated_at: agent.updated_at,
            warnings: &[],
        }
    }
}

impl<'a> From<&'a SavedAgent> for AgentView<'a> {
    fn from(saved: &'a SavedAgent) -> Self {
        Self { warnings: &saved.warnings, ..Self::from(&saved.config) }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = AgentVersion)]
pub struct VersionView<'a> {
    version: u64,
    changed_at: Timestamp,
    key_id: KeyId,
    /// Set if a person made the change. `key_id` is then their id.
    person: Option<String>,
    deleted: bool,
    config: AgentView<'a>,
}

impl<'a> VersionView<'a> {
    pub fn new(config: &'a AgentConfig, engine: &Engine) -> Self {
        let agent = &config.agent;
        Self {
            version: agent.version,
            changed_at: agent.updated_at,
            key_id: agent.updated_by,
            person: engine.person_label(agent.updated_by),
            deleted: agent.settings.deleted,
            config: config.into(),
        }
    }
}
