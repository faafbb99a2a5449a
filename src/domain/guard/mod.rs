//! Judges a proposed tool call by its name, its tool's schema and its tool's policy.
//!
//! What depends on the state of a run or an agent (the kill switch, counters, earlier calls,
//! approvals) is decided around this.

mod args;
mod compiled;
mod guidance;
mod hours;
mod names;
mod objection;
mod policy;
mod priors;
mod quotas;
mod supplied;
#[cfg(test)]
mod tests;
mod toolbox;

pub use self::args::Args;
pub use self::compiled::InvalidTool;
pub use self::guidance::block_guidance;
pub use self::objection::{Cause, Objection, Rule, ValidationError};
pub use self::priors::{Need, Priors};
pub use self::quotas::Quota;
pub use self::supplied::{SuppliedSchemas, ToolSchema};
pub use self::toolbox::Toolbox;
use super::json::Json;
use super::time::Timestamp;
use super::tool::{Action, Tool};
use crate::domain::zone::Zone;

#[derive(Clone, Debug)]
pub struct ToolCall {
    pub tool_name: String,
    pub args: Option<Json>,
    pub context: Option<Json>,
}

/// What a judgement depends on besides the tools and the call.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// None if they pass.
    pub unknown_tools: Option<Action>,
    /// For tools that set none of their own.
    pub max_repeats: Option<u64>,
    pub timezone: Zone,
    pub now: Timestamp,
}

#[derive(Debug)]
pub struct Judgement<'a> {
    /// The registered tool that the call is guarded as.
    pub tool: Option<&'a Tool>,
    /// Whether a schema was applied.
    pub validated: bool,
    /// As they would be dispatched.
    pub args: Json,
    /// The one that prevails among those that depend on the call alone.
    pub objection: Option<Objection>,
    /// To be weighed against the counters.
    pub quotas: Vec<Quota>,
    /// To be looked for in the trace.
    pub needs: Vec<Need>,
}

impl Judgement<'_> {
    /// Of a call that no rule has looked at.
    pub fn new(args: Json) -> Self {
        let (tool, validated, objection, quotas, needs) = Default::default();
        Self { tool, validated, args, objection, quotas, needs }
    }
}
