//! Tools. A new tool is read as a change to no tool, so that saving an agent and patching one for
//! a replay share one reader.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::policy::{
    APPROVALS_NEEDED, APPROVERS, FactView, FactsView, ON_VIOLATION, POLICY, PolicyView, QuorumView,
    action_name, facts_schema, read_action, read_facts, read_names, read_policy, show_facts,
};
use crate::domain;
use crate::domain::guard::{SuppliedSchemas, ToolSchema};
use crate::domain::json::Json;
use crate::domain::tool::Tool;
use crate::domain::tool_patch::{ToolPatch, lacks_schema};
use crate::http::Limits;
use crate::http::fields::{Field, Parsed, fields};
use crate::http::openapi::{kind, optional, required};

fields! {
    pub(super) const TOOL: ToolFields = {
        name: required(kind::name),
        description: optional(kind::text),
        args_schema: optional(kind::json_schema),
        requires_approval: optional(kind::flag),
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
        policy: optional(|| kind::titled("PolicyPatch", POLICY.schema())),
        facts: optional(facts_schema),
    };
    const TOOL_SCHEMA: ToolSchemaFields = {
        name: required(kind::name),
        schema: required(kind::json_but_null),
    };
    pub const TOOL_SCHEMAS: ToolSchemasFields = {
        tools: required(|| kind::list(TOOL_SCHEMA.schema())),
    };
}

pub(super) fn patches_schema() -> Value {
    kind::list(kind::titled("ToolPatch", TOOL.schema()))
}

pub(super) fn read_tools(tools: Field, limits: Limits) -> Parsed<Option<Arc<[Tool]>>> {
    let Some(patches) = read_patches(tools, limits)? else { return Ok(None) };
    let create = |(index, patch): (_, ToolPatch)| {
        patch.applied_to(None).ok_or_else(|| lacks_schema("tools", index).into())
    };
    patches.into_iter().enumerate().map(create).collect::<Parsed<_>>().map(Some)
}

pub(super) fn read_patches(tools: Field, limits: Limits) -> Parsed<Option<Vec<ToolPatch>>> {
    tools.objects(limits.tools, &TOOL, |given| {
        let name = given.name.required(Field::name)?;
        let policy = given.policy.change(|policy| policy.object(&POLICY, read_policy))?;
        Ok(ToolPatch {
            name,
            description: given.description.change(Field::text)?,
            args_schema: read_schema(given.args_schema, limits)?,
            requires_approval: given
                .requires_approval
                .change(Field::flag)?
                .map(Option::unwrap_or_default),
            on_violation: given.on_violation.change(read_action)?.map(Option::unwrap_or_default),
            facts: given.facts.change(read_facts)?.map(Option::unwrap_or_default),
            approvers: given.approvers.change(read_names)?.map(Option::unwrap_or_default),
            approvals_needed: given.approvals_needed.change(Field::count)?,
            clears_policy: policy == Some(None),
            policy: policy.flatten().unwrap_or_default(),
        })
    })
}

pub fn read_schema(field: Field, limits: Limits) -> Parsed<Option<Json>> {
    if field.raw().is_some_and(|schema| schema.text().len() > limits.schema_bytes) {
        let message = format!(
            "`{}` is over the limit of {} bytes (`max_schema_bytes`)",
            field.path(),
            limits.schema_bytes
        );
        return Err(domain::Error::InvalidSchema(message).into());
    }
    field.json()
}

pub fn parse_tool_schemas(text: &str, limits: Limits) -> Parsed<Arc<[ToolSchema]>> {
    let tools = TOOL_SCHEMAS.read(text)?.tools;
    let read = |ToolSchemaFields { name, schema }: ToolSchemaFields<Field>| {
        let name = name.required(Field::name)?;
        Ok(ToolSchema { name, schema: schema.required(|schema| read_schema(schema, limits))? })
    };
    Ok(tools.required(|tools| tools.objects(limits.tools, &TOOL_SCHEMA, read))?.into())
}

#[derive(Serialize, ToSchema)]
pub(super) struct ToolView<'a> {
    name: &'a str,
    description: Option<&'a str>,
    args_schema: &'a Json,
    requires_approval: bool,
    on_violation: &'static str,
    #[serde(flatten)]
    quorum: QuorumView<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::HashMap<String, FactView>>)]
    facts: Option<FactsView<'a>>,
    policy: PolicyView<'a>,
}

impl<'a> From<&'a Tool> for ToolView<'a> {
    fn from(tool: &'a Tool) -> Self {
        Self {
            name: &tool.name,
            description: tool.description.as_deref(),
            args_schema: &tool.args_schema,
            requires_approval: tool.requires_approval,
            on_violation: action_name(tool.on_violation),
            quorum: (&tool.quorum).into(),
            facts: show_facts(&tool.facts),
            policy: (&tool.policy).into(),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = SuppliedSchemas)]
pub struct SuppliedView<'a> {
    tools: usize,
    rejected: Vec<RejectedView<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RejectedSchema)]
struct RejectedView<'a> {
    name: &'a str,
    reason: &'a str,
}

impl<'a> SuppliedView<'a> {
    pub fn new(given: &'a [ToolSchema], compiled: &'a SuppliedSchemas) -> Self {
        let rejected = |ToolSchema { name, .. }: &'a _| {
            Some(RejectedView { name, reason: compiled.problem(name)? })
        };
        Self { tools: given.len(), rejected: given.iter().filter_map(rejected).collect() }
    }
}
