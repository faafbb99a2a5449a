//! Deciding, expiring and claiming a run's approvals.

use std::ops::Deref;
use std::sync::Arc;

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

/// A person's answer to an approval.
#[derive(Clone, Debug)]
pub struct Review {
    pub choice: Choice,
    pub decided_by: Option<String>,
    pub note: Option<String>,
    /// Whether even repeating the decision that was made is a conflict.
    pub first_only: bool,
    /// Of the arguments that the person saw.
    pub revision: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Choice {
    Approve { edited_args: Option<Json> },
    Deny,
}

/// The answer to a review.
#[derive(Clone, Debug)]
pub struct Reviewed {
    pub approval: Arc<Approval>,
    /// What to tell the reviewer, if others had already decided it the same way.
    pub too_late: Option<String>,
}

/// What the rules say now of a call that is being approved.
pub enum Recheck {
    /// Of the arguments that the approver has sent.
    Edited(Evaluation),
    Unedited(Evaluation),
}

/// A decision's events so far, and the approval as they leave it.
struct Draft<'a> {
    approval: Approval,
    events: Vec<RunEvent>,
    context: Context<'a>,
}

impl Review {
    pub fn new(choice: Choice) -> Self {
        Self { choice, decided_by: None, note: None, first_only: false, revision: None }
    }
}

impl Reviewed {
    pub fn new(approval: Arc<Approval>, by: &Decider) -> Self {
        let is_late = !approval.is_pending() && !approval.was_decided_by(by);
        Self { too_late: is_late.then(|| approval.too_late()), approval }
    }
}

impl Deref for Reviewed {
    type Target = Approval;

    fn deref(&self) -> &Approval {
        &self.approval
    }
}

impl Choice {
    fn status(&self) -> ApprovalStatus {
        match self {
            Self::Approve { .. } => ApprovalStatus::Approved,
            Self::Deny => ApprovalStatus::Denied,
        }
    }
}

impl Recheck {
    fn edit(&self) -> Option<&Evaluation> {
        if let Self::Edited(rules) = self { Some(rules) } else { None }
    }
}

impl Draft<'_> {
    fn add(&mut self, events: impl IntoIterator<Item = RunEvent>) {
        for event in events {
            if let RunEvent::Approval(_, change) = &event {
                self.approval.apply(change, self.context.now);
            }
            self.events.push(event);
        }
    }

    fn change(&mut self, event: ApprovalEvent) {
        self.add([RunEvent::Approval(self.approval.id, event)]);
    }

    /// Adds what the rules ask for now. An edit drops what only an earlier edit needed.
    fn require(&mut self, rules: &Evaluation, is_edit: bool) {
        let (first, before) =
            (self.approval.required_at_first(), &self.approval.progress.also_required);
        let mut more = if is_edit { Default::default() } else { before.clone() };
        more.extend(&rules.requirements(&[&*first.judged_once, &more.judged_once].concat()));
        more.list.retain(|own| !first.has(&own.quorum));
        more.judged_once.retain(|rule| !first.judged_once.contains(rule));
        if more != *before {
            self.change(ApprovalEvent::Required(more));
        }
    }

    /// The edit takes the place of the earlier arguments in every total.
    fn edit(&mut self, rules: Evaluation) {
        let (before, mut slots): (Vec<_>, Vec<_>) =
            self.approval.slots.iter().partition(|slot| slot.counts == Counted::Total);
        let totals = rules.slots(None);
        slots.extend(&totals);
        self.change(ApprovalEvent::Edited { args: rules.assessment.args, slots, redacted: None });
        self.add(before.into_iter().map(RunEvent::SlotReturned));
        self.add(totals.into_iter().map(RunEvent::SlotTaken));
    }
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

    /// Gives the events, and the approval as they leave it.
    pub fn review(
        &self,
        id: ApprovalId,
        by: Decider,
        review: &Review,
        recheck: Option<Recheck>,
        context: Context,
    ) -> Result<Decided<Arc<Approval>>, Error> {
        let approval = self.approval(id)?;
        let edit = recheck.as_ref().and_then(Recheck::edit);
        if approval.step.is_some() && edit.is_some() {
            let why = "an execution's step cannot be edited, since its agent runs its own `args`";
            return Err(Error::Invalid(why.into()));
        }
        let is_edit =
            edit.is_some_and(|edit| !same_value(&edit.assessment.args, approval.current_args()));
        // A request that names the current arguments has seen them, whatever its revision.
        let is_stale = review.revision.is_some_and(|seen| seen != approval.progress.revision)
            && (is_edit || edit.is_none());
        if !approval.is_pending() {
            let agrees = approval.status() == review.choice.status() && !is_edit && !is_stale;
            let is_repeat = review.revision.is_none() || approval.was_decided_by(&by);
            return match agrees && is_repeat && !review.first_only {
                true => Ok((Vec::new(), approval.clone())),
                false => Err(Error::AlreadyDecided(approval.too_late())),
            };
        }
        if is_stale {
            return Err(Error::EditedSince);
        }
        let mut draft = Draft { approval: Approval::clone(approval), events: Vec::new(), context };
        match review.choice {
            Choice::Approve { .. } => self.approve(&mut draft, by, recheck, is_edit)?,
            Choice::Deny => {
                approval.check_approver(&by)?;
                draft.add(self.resolve(approval, Resolution::Denied { by }, context));
            }
        }
        Ok((draft.events, Arc::new(draft.approval)))
    }

    fn approve(
        &self,
        draft: &mut Draft,
        by: Decider,
        recheck: Option<Recheck>,
        is_edit: bool,
    ) -> Result<(), Error> {
        let context = draft.context;
        if is_edit {
            draft.approval.check_approver(&by)?;
        }
        if let Some(block) = recheck.as_ref().and_then(Recheck::edit).and_then(Evaluation::block) {
            return Err(Error::EditNotAllowed(block.clone().into()));
        }
        if let Some(Recheck::Edited(rules) | Recheck::Unedited(rules)) = recheck {
            draft.require(&rules, is_edit);
            if is_edit {
                draft.edit(rules);
            }
        }
        // An editor is the first to sign, even where the edit leaves the decision to others.
        let is_new = is_edit || draft.approval.check_signature(&by)?;
        // A run at a cap may be topped up, so its calls may be approved meanwhile.
        match self.refuse_dispatch(context) {
            Err(Error::RunStopped(status)) if status.is_at_cap() => {
                context.shared_caps.refuse_if_orphaned_for_good()?
            }
            other => other?,
        }
        if !is_new {
            return Ok(());
        }
        let mut signed = draft.approval.clone();
        signed.apply(&ApprovalEvent::Signed(by.clone()), context.now);
        if signed.first_unmet(&signed.requirements()).is_some() {
            draft.change(ApprovalEvent::Signed(by));
        } else {
            let resolution = Resolution::Approved { by, edited_args: signed.progress.edit };
            draft.add(self.resolve(&draft.approval, resolution, context));
        }
        Ok(())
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
        approval.approved_args().ok_or(Error::NotApproved(approval.status()))?;
        if !approval.is_unclaimed() {
            return Err(Error::AlreadyClaimed);
        }
        if let Some(violation) = recheck.despite(approval) {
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
