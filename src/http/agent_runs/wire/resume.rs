//! A run's checkpoint, and all else that a new process needs to take the run over.

use serde::Serialize;
use utoipa::ToSchema;

use super::approval::ApprovalView;
use super::budget::ReservationView;
use super::run::{AmountsView, RunView, StatusView};
use crate::domain::json::{Json, JsonStr};
use crate::domain::run::{Checkpoint, CheckpointMark};
use crate::domain::time::Timestamp;
use crate::engine::Resumed;
use crate::http::ApiError;
use crate::http::fields::{Field, fields};
use crate::http::openapi::{kind, optional, required};

fields! {
    pub const CHECKPOINT: CheckpointFields = {
        state: required(kind::json_but_null),
        cursor: optional(kind::count),
    }.ignoring(&["updated_at"]);
}

pub fn parse_checkpoint(body: JsonStr) -> Result<(Json, Option<u64>), ApiError> {
    let CheckpointFields { state, cursor } = CHECKPOINT.split(body)?;
    Ok((state.required(Field::json)?, cursor.count()?))
}

#[derive(Serialize, ToSchema)]
#[schema(as = SavedCheckpoint)]
pub struct SavedView {
    ok: bool,
    cursor: Option<u64>,
    updated_at: Timestamp,
}

impl From<CheckpointMark> for SavedView {
    fn from(mark: CheckpointMark) -> Self {
        Self { ok: true, cursor: mark.cursor, updated_at: mark.updated_at }
    }
}

#[derive(Serialize, ToSchema)]
pub struct CheckpointView<'a> {
    state: &'a Json,
    cursor: Option<u64>,
    updated_at: Timestamp,
}

impl<'a> From<&'a Checkpoint> for CheckpointView<'a> {
    fn from(checkpoint: &'a Checkpoint) -> Self {
        Self {
            state: &checkpoint.state,
            cursor: checkpoint.cursor,
            updated_at: checkpoint.updated_at,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ResumeView<'a> {
    // First, since they are streamed into the answer's first array.
    approvals: Vec<ApprovalView<'a>>,
    run: RunView<'a>,
    #[serde(flatten)]
    status: StatusView,
    budget_remaining: AmountsView,
    checkpoint: Option<CheckpointView<'a>>,
    pending_approval: Option<ApprovalView<'a>>,
    reservations: Vec<ReservationView>,
}

impl<'a> ResumeView<'a> {
    pub fn without_approvals(
        Resumed { run, checkpoint, approvals, reservations, .. }: &'a Resumed,
    ) -> Self {
        let mut approvals = approvals.iter().map(|approval| &**approval);
        Self {
            run: run.into(),
            status: (&run.run).into(),
            budget_remaining: run.run.standing().remaining.into(),
            checkpoint: checkpoint.as_ref().map(CheckpointView::from),
            pending_approval: approvals.find(|a| a.is_pending()).map(ApprovalView::from),
            approvals: Vec::new(),
            reservations: reservations
                .iter()
                .map(|own| ReservationView::new(*own, !run.run.is_running()))
                .collect(),
        }
    }
}
