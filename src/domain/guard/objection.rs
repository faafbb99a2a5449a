//! Why a call may not simply go ahead. These are stored with the step that records it.

use serde::{Deserialize, Serialize};

pub use crate::domain::schema::ValidationError;
use crate::domain::tool::Action;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    pub action: Action,
    pub cause: Cause,
    /// One sentence for a person.
    pub reason: String,
    /// What the model should do next.
    pub guidance: String,
}

impl Objection {
    /// Puts this in `prevailing` unless what is there outranks it: a block beats an escalation,
    /// then invalid arguments beat a rule.
    pub fn raise(self, prevailing: &mut Option<Self>) {
        let rank = |objection: &Self| match objection.cause {
            Cause::Rule(rule) => (objection.action, Some(rule)),
            Cause::InvalidArgs(_) | Cause::Bundle(_) => (objection.action, None),
        };
        if prevailing.as_ref().is_none_or(|other| rank(&self) < rank(other)) {
            *prevailing = Some(self);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// The arguments are unreadable or fail the schema. Never empty.
    InvalidArgs(Vec<ValidationError>),
    Rule(Rule),
    /// The id of a rule in the agent's policy bundle.
    Bundle(String),
}

impl Cause {
    pub fn name(&self) -> &str {
        match self {
            Self::InvalidArgs(_) => "args_schema",
            Self::Rule(rule) => rule.name(),
            Self::Bundle(rule_id) => rule_id,
        }
    }
}

/// Among rules with the same action, the earliest here is the one that a verdict names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Rule {
    KillSwitch,
    /// By an ancestor, or by a budget that it shares.
    RunHalted,
    ToolName,
    UnknownTool,
    ConfidenceMin,
    MaxValue,
    AllowedValues,
    BlockedValues,
    BlockedPatterns,
    ActiveHours,
    RateLimit,
    MaxTotal,
    MaxRepeats,
    RequiresPrior,
    RequiresApproval,
}

impl Rule {
    /// Clients match on these: add freely, never rename.
    pub fn name(self) -> &'static str {
        match self {
            Self::KillSwitch => "kill_switch",
            Self::RunHalted => "run_halted",
            Self::ToolName => "tool_name",
            Self::UnknownTool => "unknown_tools",
            Self::ConfidenceMin => "confidence_min",
            Self::MaxValue => "max_value",
            Self::AllowedValues => "allowed_values",
            Self::BlockedValues => "blocked_values",
            Self::BlockedPatterns => "blocked_patterns",
            Self::ActiveHours => "active_hours",
            Self::RateLimit => "rate_limit",
            Self::MaxTotal => "max_total",
            Self::MaxRepeats => "max_repeats",
            Self::RequiresPrior => "requires_prior",
            Self::RequiresApproval => "requires_approval",
        }
    }
}
