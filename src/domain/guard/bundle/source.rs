//! A bundle as it is written. Scalars stay text, so that numbers keep every digit.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::yaml::{Key, Spanned};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bundle {
    pub default_action: Key<String>,
    pub rules: Option<Vec<Spanned<Rule>>>,
    pub facts: Option<BTreeMap<String, Spanned<Fact>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fact {
    pub from: Tools,
    #[serde(default, rename = "match")]
    pub matching: BTreeMap<String, String>,
    #[serde(default)]
    pub all: bool,
    #[serde(default)]
    pub optional: bool,
    #[serde(default)]
    pub scope: Key<String>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "`from` must be a tool or a list of tools")]
pub enum Tools {
    One(String),
    Many(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub id: Key<String>,
    pub when: Option<When>,
    pub then: Then,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct When {
    pub target: Key<String>,
    pub targets: Key<Vec<String>>,
    pub agent_id: Key<String>,
    pub agent_ids: Key<Vec<String>>,
    pub step_kind: Key<String>,
    pub arguments: Key<Predicates>,
    pub history: Key<Vec<Spanned<Clause>>>,
    pub expr: Key<String>,
    pub subjects: Key<IgnoredAny>,
}

pub type Predicates = BTreeMap<String, Spanned<Predicate>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Predicate {
    pub equals: Key<String>,
    pub one_of: Key<Vec<Spanned<String>>>,
    pub contains: Key<String>,
    pub regex: Key<String>,
    pub equals_arg: Key<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clause {
    pub target: Key<String>,
    pub targets: Key<Vec<String>>,
    pub step_kind: Key<String>,
    pub arguments: Key<Predicates>,
    pub result: Key<Predicates>,
    pub scope: Key<String>,
    pub within: Key<String>,
    pub sum: Key<String>,
    pub distinct: Key<String>,
    pub at_least: Key<String>,
    pub at_most: Key<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Then {
    pub decision: Key<String>,
    pub reason: Option<String>,
    pub approval_config: Option<Approval>,
    pub rate_limit: Key<RateLimit>,
    pub budget: Key<Budget>,
    pub judge: Key<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    pub approvers: Key<Vec<String>>,
    pub approvals_needed: Key<String>,
    pub timeout: Key<String>,
    pub message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimit {
    pub max_calls: Key<String>,
    pub window: Key<String>,
    pub per_what: Key<String>,
    pub max_wait: Key<String>,
    pub on_limiter_error: Key<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub max_tokens: Key<String>,
    pub on_exceed: Key<String>,
    pub scope: Key<String>,
}
