//! Deciding, expiring and claiming a run's approvals.

use super::{Context, Decided, LiveRun, RunEvent};
use crate::domain::Error;
use crate::domain::approval::{
    Approval, ApprovalEvent, ApprovalStatus, ClosedReason, Decider, Resolution,
};
use crate::domain::counter::{Counted, Slot};
use crate::domain::delivery::Topic;
use crate::domain::guard::Objection;
use crate::domain::id::ApprovalId;
use crate::domain::json::{Json, same_value};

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

/// Edited arguments that nothing blocks.
#[derive(Clone, Debug)]
pub struct Edited {
    pub args: Json,
    /// What they add to totals, in place of what the proposed ones did.
    pub totals: Vec<Slot>,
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

    /// `edit` is the guard's opinion of the edited arguments, if there are any.
    pub fn approve(
        &self,
        id: ApprovalId,
        by: Decider,
        edit: Option<Result<Edited, Objection>>,
        context: Context,
    ) -> Result<Vec<RunEvent>, Error> {
        let approval = self.approval(id)?;
        if approval.step.is_some() && edit.is_some() {
            let why = "an execution's step cannot be edited, since its agent runs its own `args`";
            return Err(Error::Invalid(why.into()));
        }
        if !approval.is_pending() {
            let repeats = approval.approved_args().is_some_and(|approved| match &edit {
                Some(edit) => edit.as_ref().is_ok_and(|edit| same_value(&edit.args, approved)),
                None => true,
            });
            return if repeats {
                Ok(vec![])
            } else {
                Err(Error::AlreadyDecided(approval.status()))
            };
        }
        check_approver(approval, &by)?;
        self.refuse_dispatch(context)?;
        let edit = edit.transpose().map_err(|objection| {
            Error::Invalid(format!("the edited `args` are not allowed: {}", objection.reason))
        })?;
        let edit = edit.filter(|edit| !same_value(&edit.args, &approval.args));
        let (edited_args, totals) = edit.map(|edit| (edit.args, edit.totals)).unzip();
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

    /// `recheck` is the guard's opinion, under today's config, of the approved arguments.
    pub fn claim(
        &self,
        id: ApprovalId,
        recheck: Option<Result<Json, Objection>>,
        context: Context,
    ) -> Result<Decided<Json>, Error> {
        let approval = self.approval(id)?;
        self.refuse_if_execution()?;
        self.refuse_dispatch(context)?;
        let recheck = recheck.filter(|_| approval.status() == ApprovalStatus::Approved);
        let recheck = recheck.ok_or(Error::NotApproved(approval.status()))?;
        if approval.progress.claimed_at.is_some() || approval.progress.logged {
            return Err(Error::AlreadyClaimed);
        }
        let args = recheck.map_err(|objection| Error::NoLongerAllowed(objection.reason))?;
        Ok((vec![RunEvent::Approval(id, ApprovalEvent::Claimed)], args))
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
    if approvers.is_empty() || by.name.as_ref().is_some_and(|name| approvers.contains(name)) {
        return Ok(());
    }
    Err(Error::Forbidden(format!("`decided_by` must be one of `{}`", approvers.join("`, `"))))
}
