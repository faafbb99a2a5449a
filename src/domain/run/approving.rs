//! Deciding, expiring and claiming a run's approvals.

use super::{Context, Decided, LiveRun, RunEvent};
use crate::domain::Error;
use crate::domain::approval::{
    Approval, ApprovalEvent, ApprovalStatus, ClosedReason, Decider, Resolution,
};
use crate::domain::counter::Counted;
use crate::domain::delivery::Topic;
use crate::domain::guard::Evaluation;
use crate::domain::id::ApprovalId;
use crate::domain::json::{Json, same_value};
use crate::domain::tool::Action;

/// A person's answer to an approval.
#[derive(Clone, Debug)]
pub struct Review {
    pub choice: Choice,
    pub decided_by: Option<String>,
    pub note: Option<String>,
    /// Whether even repeating the decision that was made is a conflict.
    pub first_only: bool,
}

#[derive(Clone, Debug)]
pub enum Choice {
    Approve { edited_args: Option<Json> },
    Deny,
}

impl LiveRun {
    /// Expires approval `only`, or else every approval, if its time has come.
    pub fn expire_due(&self, only: Option<ApprovalId>, context: Context) -> Vec<RunEvent> {
        let candidates: Vec<_> = match only {
            Some(id) => self.approval(id).into_iter().collect(),
            None => self.pending_approvals().collect(),
        };
        let timeout = || Resolution::Expired(ClosedReason::Timeout);
        candidates
            .into_iter()
            .filter(|approval| approval.next_due().is_some_and(|due| due <= context.now))
            .flat_map(|approval| self.resolve(approval, timeout(), context))
            .collect()
    }

    /// `edit` is what the rules say of the edited arguments, if there are any.
    pub fn approve(
        &self,
        id: ApprovalId,
        by: Decider,
        edit: Option<Evaluation>,
        context: Context,
    ) -> Result<Vec<RunEvent>, Error> {
        let approval = self.approval(id)?;
        if approval.step.is_some() && edit.is_some() {
            let why = "an execution's step cannot be edited, since its agent runs its own `args`";
            return Err(Error::Invalid(why.into()));
        }
        if !approval.is_pending() {
            let repeats = approval.approved_args().is_some_and(|approved| {
                edit.is_none_or(|edit| same_value(&edit.assessment.args, approved))
            });
            return if repeats {
                Ok(vec![])
            } else {
                Err(Error::AlreadyDecided(approval.status()))
            };
        }
        check_approver(approval, &by)?;
        self.refuse_dispatch(context)?;
        if let Some(violation) = edit.as_ref().and_then(|edit| edit.despite_approval(&by)) {
            return Err(match violation.action {
                Action::Block => Error::EditNotAllowed(violation.into()),
                Action::Escalate => Error::EditNeedsApprover(violation.into()),
            });
        }
        let edit = edit.filter(|edit| !same_value(&edit.assessment.args, approval.current_args()));
        let (totals, edited_args) =
            edit.map(|edit| (edit.slots(None), edit.assessment.args)).unzip();
        let edited_args = edited_args.or_else(|| approval.progress.kept_edit.clone());
        let mut events = self.resolve(approval, Resolution::Approved { by, edited_args }, context);
        if let Some(totals) = totals {
            let proposed = approval.slots.iter().filter(|slot| slot.counts == Counted::Total);
            events.extend(proposed.copied().map(RunEvent::SlotReturned));
            events.extend(totals.into_iter().map(RunEvent::SlotTaken));
        }
        Ok(events)
    }

    pub fn deny(
        &self,
        id: ApprovalId,
        by: Decider,
        context: Context,
    ) -> Result<Vec<RunEvent>, Error> {
        let approval = self.approval(id)?;
        match approval.status() {
            ApprovalStatus::Pending => {
                check_approver(approval, &by)?;
                Ok(self.resolve(approval, Resolution::Denied { by }, context))
            }
            ApprovalStatus::Denied => Ok(Vec::new()),
            other => Err(Error::AlreadyDecided(other)),
        }
    }

    /// Whether the brakes let an approved call go ahead. A completed run's calls still may.
    pub fn refuse_dispatch(&self, context: Context) -> Result<(), Error> {
        context.agent.refuse_if_killed()?;
        match self.run.status {
            status if status.is_aborted() => Err(Error::RunStopped(status)),
            _ => context.shared_caps.refuse_if_orphaned(),
        }
    }

    /// `recheck` is what the rules now say of the approved arguments.
    pub fn claim(
        &self,
        id: ApprovalId,
        recheck: Evaluation,
        context: Context,
    ) -> Result<Decided<Json>, Error> {
        let approval = self.approval(id)?;
        self.refuse_dispatch(context)?;
        let by = approval.approver().ok_or(Error::NotApproved(approval.status()))?;
        if approval.progress.claimed_at.is_some() || approval.progress.logged {
            return Err(Error::AlreadyClaimed);
        }
        if let Some(violation) = recheck.despite_approval(by) {
            return Err(Error::NoLongerAllowed(violation.into()));
        }
        Ok((vec![RunEvent::Approval(id, ApprovalEvent::Claimed)], recheck.assessment.args))
    }

    pub(super) fn resolve(
        &self,
        approval: &Approval,
        resolution: Resolution,
        context: Context,
    ) -> Vec<RunEvent> {
        let passing = self.pass_gate(approval, &resolution, context);
        let goes_ahead = resolution.status() == ApprovalStatus::Approved;
        let mut events = vec![RunEvent::Approval(approval.id, ApprovalEvent::Resolved(resolution))];
        events.extend(passing);
        if !goes_ahead {
            events.extend(approval.slots.iter().copied().map(RunEvent::SlotReturned));
        }
        if context.agent.settings.notify_resolved {
            events.extend(self.announce(Topic::ApprovalResolved, approval.id, context));
        }
        events
    }
}

fn check_approver(approval: &Approval, by: &Decider) -> Result<(), Error> {
    let approvers = &approval.approvers;
    if by.is_among(approvers) {
        return Ok(());
    }
    Err(Error::Forbidden(format!("`decided_by` must be one of `{}`", approvers.join("`, `"))))
}
