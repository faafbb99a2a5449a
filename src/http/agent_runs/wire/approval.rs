//! An approval, and a person's answer to it.

use serde::Serialize;
use utoipa::ToSchema;

use super::guard::{ComparedView, show_compared};
use crate::domain::approval::{Approval, Resolution};
use crate::domain::execution::StepId;
use crate::domain::id::{AgentId, ApprovalId, KeyId, RunId};
use crate::domain::json::Json;
use crate::domain::run::{Choice, Review};
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional, view};

fields! {
    pub const APPROVE: ApproveFields = {
        decided_by: optional(kind::text),
        note: optional(kind::text),
        args: optional(kind::json),
    };
    pub const DENY: DenyFields = {
        decided_by: optional(kind::text),
        note: optional(kind::text),
    };
}

pub fn parse_approve(text: &str) -> Result<Review, ApiError> {
    let ApproveFields { decided_by, note, args } = APPROVE.read(text)?;
    let choice = Choice::Approve { edited_args: args.json()? };
    Ok(Review { choice, decided_by: decided_by.text()?, note: note.text()?, first_only: false })
}

pub fn parse_deny(text: &str) -> Result<Review, ApiError> {
    let DenyFields { decided_by, note } = DENY.read(text)?;
    Ok(Review {
        choice: Choice::Deny,
        decided_by: decided_by.text()?,
        note: note.text()?,
        first_only: false,
    })
}

#[derive(Serialize, ToSchema)]
pub struct ApprovalView<'a> {
    id: ApprovalId,
    run_id: RunId,
    agent_id: AgentId,
    step_index: u64,
    tool_name: &'a str,
    args: &'a Json,
    policy_rule: &'a str,
    reason: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    compared: Vec<ComparedView<'a>>,
    approvers: &'a [String],
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_id: Option<StepId>,
    #[schema(schema_with = view::approval_status)]
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    validated_args: Option<&'a Json>,
    edited: bool,
    /// On one that is pending after a restore: its earlier edit, which approving it keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    edited_args: Option<&'a Json>,
    decided_by: Option<&'a str>,
    decided_by_key: Option<KeyId>,
    decided_by_key_name: Option<&'a str>,
    decided_at: Option<Timestamp>,
    note: Option<&'a str>,
    closed_reason: Option<&'static str>,
    claimed_at: Option<Timestamp>,
    outcome_unknown: bool,
    /// It was open in a backup that has been restored, so its call may have run since.
    may_have_run: bool,
    expires_at: Option<Timestamp>,
    created_at: Timestamp,
}

impl<'a> From<&'a Approval> for ApprovalView<'a> {
    fn from(approval: &'a Approval) -> Self {
        let (decided_at, by, closed_reason) = match &approval.progress.resolution {
            Some((at, Resolution::Approved { by, .. } | Resolution::Denied { by })) => {
                (Some(*at), Some(by), None)
            }
            Some((_, Resolution::Expired(reason))) => (None, None, Some(reason.name())),
            None => (None, None, None),
        };
        Self {
            id: approval.id,
            run_id: approval.run,
            agent_id: approval.agent,
            step_index: approval.step_index,
            tool_name: &approval.tool_name,
            args: &approval.args,
            policy_rule: &approval.rule,
            approvers: &approval.approvers,
            message: approval.message.as_deref(),
            step_id: approval.step,
            reason: &approval.reason,
            compared: show_compared(&approval.compared),
            status: approval.status().name(),
            validated_args: approval.approved_args(),
            edited: *approval.current_args() != approval.args,
            edited_args: approval.progress.kept_edit.as_ref().filter(|_| approval.is_pending()),
            decided_by: by.and_then(|by| by.name.as_deref()),
            decided_by_key: by.map(|by| by.key),
            decided_by_key_name: by.and_then(|by| by.key_name.as_deref()),
            decided_at,
            note: by.and_then(|by| by.note.as_deref()),
            closed_reason,
            claimed_at: approval.progress.claimed_at,
            outcome_unknown: approval.progress.claimed_at.is_some() && !approval.progress.logged,
            may_have_run: approval.progress.may_have_run,
            expires_at: approval.expires_at,
            created_at: approval.created_at,
        }
    }
}
