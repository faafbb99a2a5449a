//! A tool's policy. Each rule is an object or a list of them, and may have its own action.

mod facts;
mod quorum;
mod reading;
mod shared;
mod view;

pub(super) use self::facts::{FactView, FactsView, facts_schema, read_facts, show_facts};
pub(super) use self::quorum::{APPROVALS_NEEDED, APPROVERS, QuorumView};
pub(super) use self::reading::{
    ON_VIOLATION, POLICY, read_action, read_names, read_policy, read_repeats,
};
pub(super) use self::shared::{SharedPolicyView, policies_schema, read_policies, show_policies};
pub(super) use self::view::PolicyView;
use crate::domain::step::Decision;
use crate::domain::tool::{Action, Period};

pub(super) fn action_name(action: Action) -> &'static str {
    Decision::from(Some(action)).name()
}

fn span_name(period: Option<Period>) -> &'static str {
    period.map_or("run", Period::name)
}

fn per_name(per_subject: bool) -> &'static str {
    if per_subject { "subject" } else { "agent" }
}
