//! An agent's `policies`: rules that many tools share.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::facts::{FactView, FactsView, facts_schema, read_facts, show_facts};
use super::quorum::{APPROVALS_NEEDED, APPROVERS, QuorumView, read_quorum};
use super::reading::{
    MOST_RULES, ON_VIOLATION, POLICY, TOOLS, read_action, read_names, read_policy,
};
use super::{PolicyView, action_name};
use crate::domain::tool::{Policy, SharedPolicy};
use crate::http::fields::{Field, Parsed, fields};
use crate::http::openapi::{kind, optional, required};

fields! {
    const SHARED_POLICY: SharedPolicyFields = {
        tools: required(|| kind::described(TOOLS(), "Names or globs, registered or not.")),
        policy: optional(|| kind::titled("PolicyPatch", POLICY.schema())),
        facts: optional(facts_schema),
        on_violation: ON_VIOLATION,
        approvers: APPROVERS,
        approvals_needed: APPROVALS_NEEDED,
    };
}

pub fn policies_schema() -> Value {
    kind::list_up_to(MOST_RULES, kind::titled("NewSharedPolicy", SHARED_POLICY.schema()))
}

pub fn read_policies(policies: Field) -> Parsed<Option<Arc<[SharedPolicy]>>> {
    let policies = policies.objects(MOST_RULES, &SHARED_POLICY, |given| {
        let policy = given.policy.object(&POLICY, read_policy)?.unwrap_or_default();
        Ok(SharedPolicy {
            tools: given.tools.required(read_names)?,
            policy: policy.applied_to(Policy::default()),
            facts: read_facts(given.facts)?.unwrap_or_default(),
            on_violation: read_action(given.on_violation)?.unwrap_or_default(),
            quorum: read_quorum(given.approvers, given.approvals_needed)?,
        })
    });
    Ok(policies?.map(Arc::from))
}

#[derive(Serialize, ToSchema)]
pub struct SharedPolicyView<'a> {
    tools: &'a [String],
    on_violation: &'static str,
    #[serde(flatten)]
    quorum: QuorumView<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<std::collections::HashMap<String, FactView>>)]
    facts: Option<FactsView<'a>>,
    policy: PolicyView<'a>,
}

pub fn show_policies(policies: &[SharedPolicy]) -> Vec<SharedPolicyView<'_>> {
    let views = policies.iter().map(|own| SharedPolicyView {
        tools: &own.tools,
        on_violation: action_name(own.on_violation),
        quorum: (&own.quorum).into(),
        facts: show_facts(&own.facts),
        policy: (&own.policy).into(),
    });
    views.collect()
}
