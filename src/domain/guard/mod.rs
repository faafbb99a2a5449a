//! The rule engine. An agent's tool policies and its policy bundle compile to one [`RuleSet`].
//!
//! ```text
//! RuleSet::assess(call, facts) ─▶ Assessment ─▶ weigh(counters, totals) ─▶ Evaluation
//! ```
//!
//! Assessing reads the call and earlier results, and may be slow. Weighing is quick, so it can hold a lock.
//! Live calls, claims, shadows, replay and policy tests differ only in what they weigh against.

mod args;
mod assessment;
pub mod bundle;
mod checks;
mod compiled;
mod content;
mod enforcement;
mod evaluation;
mod fact;
mod globs;
mod guidance;
pub mod history;
mod hours;
mod names;
mod policy;
mod predicates;
mod prerequisite;
mod quotas;
mod recording;
mod registering;
mod require;
mod requirements;
mod rule_set;
mod seen_in;
mod supplied;
#[cfg(test)]
mod tests;
mod toolbox;
mod variables;
mod violation;
mod warnings;

use serde::{Deserialize, Serialize};

pub use self::args::Args;
pub use self::assessment::{Assessment, Counts, Uncounted};
pub use self::compiled::InvalidTool;
pub use self::evaluation::Evaluation;
pub use self::globs::Globs;
pub use self::guidance::block_guidance;
pub use self::names::{Match, Names, without_model_prefix};
pub use self::predicates::Sources;
pub use self::quotas::{Quota, RATE_LIMITED, Span};
pub use self::rule_set::{RuleSet, Rules};
pub use self::seen_in::{sources_in_result, visit_words_of_message, words};
pub use self::supplied::{SuppliedSchemas, ToolSchema};
pub use self::toolbox::Toolbox;
pub use self::violation::{Cause, Rule, ValidationError, Violation};
use super::json::Json;
use super::run::{Labels, Run};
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
    /// An approver has changed its arguments, so its totals are taken anew.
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
    pub proposed_at: Timestamp,
    pub now: Timestamp,
    /// `None` in a test of a bundle.
    pub run: Option<(&'a Run, &'a Labels)>,
    /// Those that its run has supplied.
    pub schemas: Option<&'a SuppliedSchemas>,
    /// What its conditions may cost together, in units of about 10 ns.
    pub work: u64,
}

impl<'a> Proposal<'a> {
    /// Little enough for a thread that serves other calls.
    pub const QUICK_WORK: u64 = 20_000;
    pub const MOST_WORK: u64 = 2_000_000;

    pub fn new(call: &'a ToolCall, kind: CallKind, now: Timestamp) -> Self {
        let (stage, work) = (Stage::Proposed, Self::MOST_WORK);
        Self { call, kind, stage, proposed_at: now, now, run: None, schemas: None, work }
    }
}
