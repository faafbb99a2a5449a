//! An approval, and a person's answer to it.

use serde::Serialize;
use utoipa::ToSchema;

use super::guard::{ComparedView, show_compared};
use crate::domain::approval::{Approval, Decider, Requirement, Resolution};
use crate::domain::execution::StepId;
use crate::domain::id::{AgentId, ApprovalId, KeyId, RunId};
use crate::domain::json::Json;
use crate::domain::run::{Choice, Review, Reviewed};
use crate::domain::time::Timestamp;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{Unnamed, kind, optional, view};

const REVISION: Unnamed = optional(|| {
    kind::described(kind::count(), "The approval's `revision` when its arguments were read.")
});

fields! {
    pub const APPROVE: ApproveFields = {
        decided_by: optional(kind::text),
        note: optional(kind::text),
        revision: REVISION,
        args: optional(kind::json),
    };
    pub const DENY: DenyFields = {
        decided_by: optional(kind::text),
        note: optional(kind::text),
        revision: REVISION,
    };
}

pub fn parse_approve(text: &str) -> Result<Review, ApiError> {
    let ApproveFields { decided_by, note, revision, args } = APPROVE.read(text)?;
    let choice = Choice::Approve { edited_args: args.json()? };
    read_review(choice, DenyFields { decided_by, note, revision })
}

pub fn parse_deny(text: &str) -> Result<Review, ApiError> {
    read_review(Choice::Deny, DENY.read(text)?)
}

fn read_review(choice: Choice, given: DenyFields<Field>) -> Result<Review, ApiError> {
    let (decided_by, note) = (given.decided_by.text()?, given.note.text()?);
    Ok(Review { decided_by, note, revision: given.revision.count()?, ..Review::new(choice) })
}

#[derive(Serialize, ToSchema)]
struct SignatureView<'a> {
    by: &'a str,
    at: Timestamp,
    note: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct RequirementView {
    rule: String,
    /// If empty, anyone who may decide.
    approvers: Vec<String>,
    approvals_needed: u64,
    still_needed: u64,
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
    /// Everyone that its `requirements` name.
    approvers: Vec<String>,
    /// The most that any one of its `requirements` needs.
    approvals_needed: u64,
    /// Those given so far on its current arguments, oldest first.
    approvals: Vec<SignatureView<'a>>,
    /// What each rule that the call breaks asks for. All must be met.
    requirements: Vec<RequirementView>,
    /// While it is pending: who has yet to approve it, in words.
    waiting_for: Option<String>,
    /// Changes with each edit.
    revision: u64,
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step_id: Option<StepId>,
    #[schema(schema_with = view::approval_status)]
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    validated_args: Option<&'a Json>,
    edited: bool,
    /// On one that is pending and has been edited: the arguments that approving it allows.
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
    /// In the answer to a decision that changed nothing, since others had decided the same way.
    #[serde(skip_serializing_if = "Option::is_none")]
    too_late: Option<&'a str>,
}

impl<'a> From<&'a Reviewed> for ApprovalView<'a> {
    fn from(Reviewed { approval, too_late }: &'a Reviewed) -> Self {
        Self { too_late: too_late.as_deref(), ..Self::from(&**approval) }
    }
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
        let signature = |(at, by): (_, &'a Decider)| SignatureView {
            by: by.label(),
            at,
            note: by.note.as_deref(),
        };
        let required = approval.requirements();
        let approvers = required.approvers();
        let requirement = |Requirement { rule, quorum }| RequirementView {
            rule,
            approvals_needed: quorum.needed(),
            still_needed: approval.still_needed(&quorum),
            approvers: quorum.approvers,
        };
        Self {
            id: approval.id,
            run_id: approval.run,
            agent_id: approval.agent,
            step_index: approval.step_index,
            tool_name: &approval.tool_name,
            args: &approval.args,
            policy_rule: &approval.rule,
            approvers,
            approvals_needed: approval.approvals_needed(),
            approvals: approval.signatures().map(signature).collect(),
            requirements: required.list.into_iter().map(requirement).collect(),
            waiting_for: approval.waiting_for(),
            revision: approval.progress.revision,
            message: approval.message.as_deref(),
            step_id: approval.step,
            reason: &approval.reason,
            compared: show_compared(&approval.compared),
            status: approval.status().name(),
            validated_args: approval.approved_args(),
            edited: approval.is_edited(),
            edited_args: approval.progress.edit.as_ref().filter(|_| approval.is_pending()),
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
            too_late: None,
        }
    }
}
