//! An agent, as far as executions are concerned.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::domain::agent::{Agent, Endpoint, Profile};
use crate::domain::json::Json;
use crate::domain::time::Timestamp;
use crate::http::agent_runs::read_bundle;
use crate::http::agent_runs::read_schema;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};
use crate::http::response::respond::Measure;
use crate::http::{ApiError, Limits};

fields! {
    pub const REGISTRATION: RegistrationFields = {
        id: required(kind::name),
        webhook_url: required(kind::url),
        secret: required(kind::secret),
        lease_timeout_seconds: optional(|| json!({ "type": "number", "maximum": 1e9 })),
    };
    pub const BUNDLE: BundleFields = {
        bundle: required(|| {
            kind::described(kind::text(), "YAML. An empty one clears the policy.")
        }),
    };
    pub const PROFILE: ProfileFields = {
        description: optional(kind::text),
        input_schema: optional(kind::json_schema),
        output_schema: optional(kind::json_schema),
    };
}

pub fn parse_registration(text: &str) -> Result<(String, Endpoint), ApiError> {
    let RegistrationFields { id, webhook_url, secret, lease_timeout_seconds } =
        REGISTRATION.read(text)?;
    let lease = lease_timeout_seconds.expect("a number of seconds up to 1e9", |text| {
        let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds <= 1e9)?;
        Duration::try_from_secs_f64(seconds.max(0.0)).ok()
    })?;
    Ok((
        id.required(Field::name)?,
        Endpoint::new(webhook_url.required(Field::url)?, secret.required(Field::secret)?, lease),
    ))
}

/// Only `""` clears the bundle: a request that forgets the field must not remove the rules.
pub fn parse_bundle(text: &str, limits: Limits) -> Result<Option<Arc<str>>, ApiError> {
    let field = BUNDLE.read(text)?.bundle;
    field.required(Field::text)?;
    read_bundle(field, limits)
}

pub fn parse_profile(text: &str, limits: Limits) -> Result<Profile, ApiError> {
    let ProfileFields { description, input_schema, output_schema } = PROFILE.read(text)?;
    Ok(Profile {
        description: description.text()?.filter(|text| !text.is_empty()),
        input_schema: read_schema(input_schema, limits)?,
        output_schema: read_schema(output_schema, limits)?,
    })
}

#[derive(Serialize, ToSchema)]
#[schema(as = V0Agent)]
pub struct AgentView<'a> {
    id: &'a str,
    /// Empty for an agent that only has runs.
    webhook_url: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_bundle: Option<&'a str>,
    registered_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease_timeout_seconds: Option<Measure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_schema: Option<&'a Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<&'a Json>,
}

impl<'a> From<&'a Agent> for AgentView<'a> {
    fn from(Agent { settings, created_at, .. }: &'a Agent) -> Self {
        let (endpoint, profile) = (settings.endpoint.as_ref(), &settings.profile);
        Self {
            id: &settings.name,
            webhook_url: endpoint.map_or("", |endpoint| &endpoint.url),
            policy_bundle: settings.bundle.as_deref(),
            registered_at: *created_at,
            lease_timeout_seconds: endpoint
                .and_then(|own| own.lease)
                .map(|lease| Measure(lease.as_secs_f64())),
            description: profile.description.as_deref(),
            input_schema: profile.input_schema.as_ref(),
            output_schema: profile.output_schema.as_ref(),
        }
    }
}
