//! What the end of an approval means for the execution that waits on it.

use super::course::changes;
use super::{ExecutionChange, StepChange};
use crate::domain::approval::{Approval, ClosedReason, Resolution};
use crate::domain::run::{Context, LiveRun, RunEvent};

impl LiveRun {
    /// Nothing, if the approval is an ordinary run's.
    pub(in crate::domain) fn pass_gate(
        &self,
        approval: &Approval,
        resolution: &Resolution,
        context: Context,
    ) -> Vec<RunEvent> {
        let gated = approval.step.and_then(|step| self.ledger.as_ref()?.find(step));
        let Some((number, _)) = gated else { return Vec::new() };
        let denied = |reason: &str| StepChange::Denied { rule: None, reason: reason.into() };
        let (fate, goes_on) = match resolution {
            Resolution::Approved { .. } => (StepChange::Allowed(None), true),
            Resolution::Denied { by } => {
                let rationale = by.note.as_deref().filter(|note| !note.is_empty());
                (denied(rationale.unwrap_or("approval_denied")), true)
            }
            Resolution::Expired(ClosedReason::Timeout) => (denied("approval_timeout"), true),
            Resolution::Expired(_) => (denied("execution_cancelled"), false),
        };
        let resolved = StepChange::Approval(approval.id, Some(Box::new(resolution.clone())));
        let mut events =
            changes([ExecutionChange::Step(number, resolved), ExecutionChange::Step(number, fate)]);
        if goes_on {
            events.extend(self.resume_after(number, context));
        }
        events
    }
}
