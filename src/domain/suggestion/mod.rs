//! A first draft of an agent's rules, learnt from its recorded calls.
//!
//! Each call is read once, into counts of a bounded size. A rule is chosen from the counts, and the
//! same counts say exactly how many calls it would have stopped.

mod bounds;
mod earlier;
mod field;
mod learner;
mod meaning;
mod place;
mod rules;
mod schema;
mod tools;

pub use self::learner::Learner;
use super::tool::Tool;

#[derive(Debug, Default)]
pub struct Suggestion {
    pub runs: u64,
    pub calls: u64,
    /// The agent's own, and then the new ones by name.
    pub tools: Vec<Tool>,
    /// For each rule that was added.
    pub evidence: Vec<Evidence>,
    pub omitted: Vec<Omitted>,
}

#[derive(Debug)]
pub struct Evidence {
    pub tool: String,
    /// Its key in the tool or in the tool's policy.
    pub rule: &'static str,
    pub field: Option<String>,
    /// What it asks of a call, in one sentence.
    pub summary: String,
    /// The calls that it bears on and that keep to it.
    pub supported: u64,
    /// The calls that it would have stopped, whatever other rules say of them.
    pub stopped: u64,
}

/// A tool that was called and cannot safely be registered.
#[derive(Debug)]
pub struct Omitted {
    pub tool: String,
    pub calls: u64,
    pub reason: &'static str,
}

/// The server's limits on an agent, which a suggestion must fit.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub tools: usize,
    pub schema_bytes: usize,
}
