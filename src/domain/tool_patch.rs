//! A change to a tool, as replay and shadow rules take it.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::Error;
use super::approval::Quorum;
use super::json::{Json, JsonStr};
use super::tool::{
    Action, ActiveHours, BlockedContent, Enforced, FactRule, MaxTotal, MaxValue, Patterns, Policy,
    RateLimit, Require, RequiresPrior, SeenIn, Tool, ValueList,
};

/// `None` leaves a field as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolPatch {
    pub name: String,
    pub description: Option<Option<String>>,
    pub args_schema: Option<Json>,
    pub requires_approval: Option<bool>,
    pub on_violation: Option<Action>,
    /// Whether `policy` applies to an empty policy, and not to the tool's.
    pub clears_policy: bool,
    pub policy: PolicyPatch,
    #[serde(default)]
    pub facts: Option<Vec<FactRule>>,
    #[serde(default)]
    pub approvers: Option<Vec<String>>,
    #[serde(default)]
    pub approvals_needed: Option<Option<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PolicyPatch {
    pub confidence_min: Option<Option<Json>>,
    pub max_value: Option<Vec<Enforced<MaxValue>>>,
    pub allowed_values: Option<Vec<Enforced<ValueList>>>,
    pub blocked_values: Option<Vec<Enforced<ValueList>>>,
    pub blocked_patterns: Option<Vec<Enforced<Patterns>>>,
    pub active_hours: Option<Vec<Enforced<ActiveHours>>>,
    pub rate_limit: Option<Vec<Enforced<RateLimit>>>,
    pub max_total: Option<Vec<Enforced<MaxTotal>>>,
    pub max_repeats: Option<Option<u64>>,
    pub requires_prior: Option<Vec<Enforced<RequiresPrior>>>,
    pub safe_result: Option<Option<Json>>,
    #[serde(default)]
    pub require: Option<Vec<Enforced<Require>>>,
    #[serde(default)]
    pub seen_in: Option<Vec<Enforced<SeenIn>>>,
    #[serde(default)]
    pub blocked_content: Option<Vec<Enforced<BlockedContent>>>,
}

/// Changes that are tried on live traffic, and not enforced.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Shadow {
    pub patches: Vec<ToolPatch>,
    /// The same, as its author wrote it.
    pub written: Json,
}

impl Shadow {
    /// Without the patches whose tool is gone. `None` if that leaves nothing.
    pub fn fitted_to(&self, tools: &[Tool]) -> Option<Self> {
        let names: HashSet<_> = tools.iter().map(|tool| &tool.name).collect();
        let fits = |patch: &ToolPatch| patch.args_schema.is_some() || names.contains(&patch.name);
        let texts = JsonStr::parse(self.written.text()).ok()?.elements().map(JsonStr::text);
        let (patches, texts): (Vec<_>, Vec<_>) =
            self.patches.iter().cloned().zip(texts).filter(|(patch, _)| fits(patch)).unzip();
        let written = Json::parse(&format!("[{}]", texts.join(","))).ok()?;
        (!patches.is_empty()).then_some(Self { patches, written })
    }
}

impl ToolPatch {
    /// `None` if there is no tool yet and this gives no schema.
    pub fn applied_to(self, tool: Option<Tool>) -> Option<Tool> {
        let old = tool.or_else(|| Some(Tool::new(self.name, self.args_schema.clone()?)))?;
        let policy = if self.clears_policy { Policy::default() } else { old.policy };
        Some(Tool {
            name: old.name,
            description: self.description.unwrap_or(old.description),
            args_schema: self.args_schema.unwrap_or(old.args_schema),
            requires_approval: self.requires_approval.unwrap_or(old.requires_approval),
            on_violation: self.on_violation.unwrap_or(old.on_violation),
            policy: self.policy.applied_to(policy),
            facts: self.facts.unwrap_or(old.facts),
            quorum: Quorum {
                approvers: self.approvers.unwrap_or(old.quorum.approvers),
                approvals_needed: self.approvals_needed.unwrap_or(old.quorum.approvals_needed),
            },
        })
    }
}

impl PolicyPatch {
    pub fn applied_to(self, old: Policy) -> Policy {
        Policy {
            confidence_min: self.confidence_min.unwrap_or(old.confidence_min),
            max_value: self.max_value.unwrap_or(old.max_value),
            allowed_values: self.allowed_values.unwrap_or(old.allowed_values),
            blocked_values: self.blocked_values.unwrap_or(old.blocked_values),
            blocked_patterns: self.blocked_patterns.unwrap_or(old.blocked_patterns),
            active_hours: self.active_hours.unwrap_or(old.active_hours),
            rate_limit: self.rate_limit.unwrap_or(old.rate_limit),
            max_total: self.max_total.unwrap_or(old.max_total),
            max_repeats: self.max_repeats.unwrap_or(old.max_repeats),
            requires_prior: self.requires_prior.unwrap_or(old.requires_prior),
            safe_result: self.safe_result.unwrap_or(old.safe_result),
            require: self.require.unwrap_or(old.require),
            seen_in: self.seen_in.unwrap_or(old.seen_in),
            blocked_content: self.blocked_content.unwrap_or(old.blocked_content),
        }
    }
}

/// Each patch changes the tool of its name, or adds one. A patch that can do neither is left out,
/// and the first such is reported as an item of the request's `field`.
pub fn patch(tools: &[Tool], patches: &[ToolPatch], field: &str) -> (Arc<[Tool]>, Option<Error>) {
    let mut positions: HashMap<_, _> = tools.iter().map(|tool| &tool.name).zip(0..).collect();
    let (mut tools, mut problem) = (tools.to_vec(), None);
    for (index, patch) in patches.iter().enumerate() {
        let position = positions.get(&patch.name).copied();
        match (patch.clone().applied_to(position.map(|at: usize| tools[at].clone())), position) {
            (Some(tool), Some(at)) => tools[at] = tool,
            (Some(tool), None) => {
                positions.insert(&patch.name, tools.len());
                tools.push(tool);
            }
            (None, _) => problem = problem.or_else(|| Some(lacks_schema(field, index))),
        }
    }
    (tools.into(), problem)
}

pub fn lacks_schema(field: &str, index: usize) -> Error {
    Error::Invalid(format!("`{field}[{index}].args_schema` is required; `{{}}` allows any args"))
}
