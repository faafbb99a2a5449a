//! The rule engine. An agent's tool policies and its policy bundle compile to one [`RuleSet`].
//!
//! ```text
//! RuleSet::assess(call) ─▶ Assessment ─▶ weigh(counters, history) ─▶ Evaluation
//! ```
//!
//! Assessing reads only the call, and may be slow. Weighing is quick, so it can hold a lock.
//! Live calls, claims, shadows, replay and policy tests differ only in what they weigh against.

mod args;
mod assessment;
pub mod bundle;
mod compiled;
mod evaluation;
mod guidance;
pub mod history;
mod hours;
mod names;
mod policy;
mod predicates;
mod prerequisite;
mod quotas;
mod rule_set;
mod supplied;
#[cfg(test)]
mod tests;
mod toolbox;
mod violation;
mod warnings;

use serde::{Deserialize, Serialize};

pub use self::args::Args;
pub use self::assessment::{Assessment, Counts, Uncounted};
pub use self::compiled::InvalidTool;
pub use self::evaluation::Evaluation;
pub use self::guidance::block_guidance;
pub use self::quotas::{Quota, RATE_LIMITED, Span};
pub use self::rule_set::{RuleSet, Rules};
pub use self::supplied::{SuppliedSchemas, ToolSchema};
pub use self::toolbox::Toolbox;
pub use self::violation::{Cause, Rule, ValidationError, Violation};
use super::json::Json;
use super::time::Timestamp;

#[derive(Clone, Debug)]
pub struct ToolCall {
    /// For an LLM call, the model.
    pub tool_name: String,
    pub args: Option<Json>,
    pub context: Option<Json>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CallKind {
    Tool,
    Llm,
    Local,
}

impl CallKind {
    pub const ALL: [Self; 3] = [Self::Tool, Self::Llm, Self::Local];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tool => "tool_call",
            Self::Llm => "llm_call",
            Self::Local => "local",
        }
    }
}

/// How far a call has come. A call that a person has seen is not counted again, and neither its
/// confidence nor the hour matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Proposed,
    /// An approver has changed its arguments, so its totals and prerequisites are checked anew.
    Edited,
    Approved,
}

/// A call that is put to the rules.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub call: &'a ToolCall,
    pub kind: CallKind,
    pub stage: Stage,
    /// When it was first proposed, which picks its hour and its periods.
    pub at: Timestamp,
    /// Those that its run has supplied.
    pub schemas: Option<&'a SuppliedSchemas>,
}

impl<'a> Proposal<'a> {
    pub fn new(call: &'a ToolCall, kind: CallKind, at: Timestamp) -> Self {
        Self { call, kind, stage: Stage::Proposed, at, schemas: None }
    }
}
