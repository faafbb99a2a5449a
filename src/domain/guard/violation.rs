//! Why a call may not simply go ahead. These are stored with the step that records it.

use serde::{Deserialize, Serialize};

pub use crate::domain::schema::ValidationError;
use crate::domain::tool::Action;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    pub action: Action,
    pub cause: Cause,
    /// One sentence for a person.
    pub reason: String,
    /// What the model should do next.
    pub guidance: String,
    /// The operands that decided a condition, each with its value. The model is not shown them.
    #[serde(default)]
    pub compared: Vec<(String, String)>,
}

impl Violation {
    /// Puts this in `prevailing` unless what is there outranks it. A block beats an escalation.
    /// Among blocks, invalid arguments come first and the bundle last; among escalations, the
    /// bundle comes first, since it may have a message for the approver.
    pub fn raise(self, prevailing: &mut Option<Self>) {
        let rank = |own: &Self| match own.cause {
            Cause::InvalidArgs(_) => (own.action, 0, None),
            Cause::Rule(rule) => (own.action, 1, Some(rule)),
            Cause::Require(_) => (own.action, 2, None),
            Cause::Bundle(_) => (own.action, if own.action == Action::Block { 3 } else { 0 }, None),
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
    /// The id of a `require` rule.
    Require(String),
}

impl Cause {
    /// For a rule of which only the name was kept.
    pub fn named(name: &str) -> Self {
        Self::Bundle(name.into())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::InvalidArgs(_) => "args_schema",
            Self::Rule(rule) => rule.name(),
            Self::Bundle(rule_id) | Self::Require(rule_id) => rule_id,
        }
    }
}

/// Among rules with the same action, the earliest here is the one that is named.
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
    SeenIn,
    BlockedContent,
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
            Self::SeenIn => "seen_in",
            Self::BlockedContent => "blocked_content",
        }
    }
}
