//! A tool as its agent declares it. `guard` compiles and enforces these.

use serde::{Deserialize, Serialize};

use super::approval::Quorum;
use super::guard::history::Scope;
use super::json::Json;
use super::sensitive::ContentKind;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: Option<String>,
    pub args_schema: Json,
    pub requires_approval: bool,
    pub on_violation: Action,
    pub policy: Policy,
    #[serde(default)]
    pub facts: Vec<FactRule>,
    #[serde(default)]
    pub quorum: Quorum,
}

/// An entry of an agent's `policies`: rules that many tools share, counters included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedPolicy {
    /// Globs.
    pub tools: Vec<String>,
    pub policy: Policy,
    pub facts: Vec<FactRule>,
    pub on_violation: Action,
    #[serde(default)]
    pub quorum: Quorum,
}

impl Tool {
    /// With no rule but its schema.
    pub fn new(name: String, args_schema: Json) -> Self {
        let (description, requires_approval, on_violation, policy, facts, quorum) =
            Default::default();
        Self {
            name,
            description,
            args_schema,
            requires_approval,
            on_violation,
            policy,
            facts,
            quorum,
        }
    }
}

/// What happens to a call that may not simply go ahead. The stricter sorts first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Action {
    #[default]
    Block,
    Escalate,
}

/// Numbers stay as the JSON text that the user wrote, so that they compare exactly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub confidence_min: Option<Json>,
    pub max_value: Vec<Enforced<MaxValue>>,
    pub allowed_values: Vec<Enforced<ValueList>>,
    pub blocked_values: Vec<Enforced<ValueList>>,
    pub blocked_patterns: Vec<Enforced<Patterns>>,
    pub active_hours: Vec<Enforced<ActiveHours>>,
    pub rate_limit: Vec<Enforced<RateLimit>>,
    pub max_total: Vec<Enforced<MaxTotal>>,
    pub max_repeats: Option<u64>,
    pub requires_prior: Vec<Enforced<RequiresPrior>>,
    pub safe_result: Option<Json>,
    #[serde(default)]
    pub require: Vec<Enforced<Require>>,
    #[serde(default)]
    pub seen_in: Vec<Enforced<SeenIn>>,
    #[serde(default)]
    pub blocked_content: Vec<Enforced<BlockedContent>>,
}

impl Policy {
    /// Each path into the arguments that a rule reads, with the kind of that rule.
    pub fn fields(&self) -> Vec<(&'static str, &str)> {
        fn of<'a, R, F: IntoIterator<Item = &'a String>>(
            kind: &'static str,
            rules: &'a [Enforced<R>],
            fields: impl Fn(&'a R) -> F,
        ) -> impl Iterator<Item = (&'static str, &'a str)> {
            rules.iter().flat_map(move |own| fields(&own.rule)).map(move |field| (kind, &**field))
        }
        of("max_value", &self.max_value, |rule| [&rule.field])
            .chain(of("allowed_values", &self.allowed_values, |rule| [&rule.field]))
            .chain(of("blocked_values", &self.blocked_values, |rule| [&rule.field]))
            .chain(of("blocked_patterns", &self.blocked_patterns, |rule| [&rule.field]))
            .chain(of("max_total", &self.max_total, |rule| rule.by.iter().chain([&rule.field])))
            .chain(of("requires_prior", &self.requires_prior, |rule| &rule.same))
            .chain(of("seen_in", &self.seen_in, |rule| [&rule.field]))
            .chain(of("blocked_content", &self.blocked_content, |rule| &rule.field))
            .collect()
    }

    /// The action and the quorum that each rule has of its own.
    pub fn settings(&self) -> Vec<(Option<Action>, &Quorum)> {
        fn of<R>(rules: &[Enforced<R>]) -> impl Iterator<Item = (Option<Action>, &Quorum)> {
            rules.iter().map(|own| (own.on_violation, &own.quorum))
        }
        of(&self.max_value)
            .chain(of(&self.allowed_values))
            .chain(of(&self.blocked_values))
            .chain(of(&self.blocked_patterns))
            .chain(of(&self.active_hours))
            .chain(of(&self.rate_limit))
            .chain(of(&self.max_total))
            .chain(of(&self.requires_prior))
            .chain(of(&self.require))
            .chain(of(&self.seen_in))
            .chain(of(&self.blocked_content))
            .collect()
    }

    /// Whether any rule reads the call's arguments.
    pub fn reads_args(&self) -> bool {
        !self.fields().is_empty() || self.max_repeats.is_some() || !self.blocked_content.is_empty()
    }
}

/// A rule, with its own action and approvers if it does not take its tool's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enforced<Rule> {
    pub rule: Rule,
    pub on_violation: Option<Action>,
    #[serde(default)]
    pub quorum: Quorum,
}

impl<Rule> From<Rule> for Enforced<Rule> {
    fn from(rule: Rule) -> Self {
        Self { rule, on_violation: None, quorum: Quorum::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxValue {
    pub field: String,
    pub limit: Json,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValueList {
    pub field: String,
    pub values: Vec<Json>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patterns {
    pub field: String,
    pub patterns: Vec<String>,
}

/// From `start` up to but excluding `end`, both in minutes after local midnight.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveHours {
    pub start: u16,
    pub end: u16,
    /// The days on which the window opens; 0 is Sunday.
    pub days: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateLimit {
    pub max: u64,
    pub period: Period,
    #[serde(default)]
    pub per_subject: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaxTotal {
    pub field: String,
    pub limit: Json,
    /// `None` is one run.
    pub period: Option<Period>,
    /// Each value of this argument has a total of its own.
    pub by: Option<String>,
    #[serde(default)]
    pub per_subject: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequiresPrior {
    pub tool: String,
    /// The arguments in which the two calls must agree.
    pub same: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Require {
    pub id: Option<String>,
    /// CEL.
    pub that: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenIn {
    pub field: String,
    /// `None` is any tool.
    pub tools: Option<Vec<String>>,
    pub scope: Scope,
    /// Whether the words of users' messages count.
    pub user: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedContent {
    pub kinds: Vec<ContentKind>,
    /// `None` is every argument.
    pub field: Option<String>,
}

/// A name for the result of an earlier call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FactRule {
    pub name: String,
    pub from: Vec<String>,
    /// A path in the earlier call, and the path in the new call's arguments that it must equal.
    pub matching: Vec<(String, String)>,
    pub all: bool,
    pub optional: bool,
    pub scope: Scope,
    /// The rule that a call is blocked by when none fits, in place of `requires_prior`.
    #[serde(default)]
    pub id: Option<String>,
    /// What the model is told then.
    #[serde(default)]
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Period {
    Hourly,
    Daily,
    Monthly,
}

impl Period {
    pub const ALL: [Self; 3] = [Self::Hourly, Self::Daily, Self::Monthly];

    pub fn name(self) -> &'static str {
        match self {
            Self::Hourly => "hourly",
            Self::Daily => "daily",
            Self::Monthly => "monthly",
        }
    }

    /// For messages: its length, and the one that is under way.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Hourly => ("hour", "this hour"),
            Self::Daily => ("day", "today"),
            Self::Monthly => ("month", "this month"),
        }
    }
}
