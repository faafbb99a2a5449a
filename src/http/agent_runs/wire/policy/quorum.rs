//! `approvers` and `approvals_needed`, wherever they are set.

use serde::Serialize;
use utoipa::ToSchema;

use super::reading::read_names;
use crate::domain::approval::{MOST_APPROVALS_NEEDED, MOST_APPROVERS, Quorum};
use crate::http::fields::{Field, Parsed};
use crate::http::openapi::{Unnamed, kind, optional};

pub const APPROVERS: Unnamed = optional(|| {
    let names = kind::any_of([kind::name(), kind::list_up_to(MOST_APPROVERS, kind::name())]);
    kind::described(names, "Names of keys, addresses, and groups as `group:NAME`.")
});
pub const APPROVALS_NEEDED: Unnamed = optional(|| kind::between(1, MOST_APPROVALS_NEEDED));

/// It is checked when its rule is compiled.
pub fn read_quorum(approvers: Field, approvals_needed: Field) -> Parsed<Quorum> {
    let approvers = read_names(approvers)?.unwrap_or_default();
    Ok(Quorum { approvers, approvals_needed: approvals_needed.count()? })
}

#[derive(Serialize, ToSchema)]
pub struct QuorumView<'a> {
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    approvers: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    approvals_needed: Option<u64>,
}

impl<'a> From<&'a Quorum> for QuorumView<'a> {
    fn from(Quorum { approvers, approvals_needed }: &'a Quorum) -> Self {
        Self { approvers, approvals_needed: *approvals_needed }
    }
}
