//! A run as its commands see it: the run, its open approvals and its latest allowed calls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::logging::AllowedCall;
use super::permits::Permits;
use super::{Hold, LabelledRun, Labels, Run, RunEvent, SharedCaps};
use crate::domain::Error;
use crate::domain::agent::Agent;
use crate::domain::approval::Approval;
use crate::domain::conversation::Notes;
use crate::domain::counter::Tallies;
use crate::domain::delivery::{ApprovalOf, Delivery, Topic};
use crate::domain::execution::{Ledger, Terms};
use crate::domain::id::{ApprovalId, Id, Ordinals, ReservationId};
use crate::domain::record::Fingerprint;
use crate::domain::time::Timestamp;

/// Everything outside the run that a decision depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub agent: &'a Agent,
    pub ids: &'a Ordinals,
    pub terms: &'a Terms,
    pub shared_caps: &'a SharedCaps,
}

#[derive(Debug)]
pub struct LiveRun {
    pub run: Run,
    pub labels: Labels,
    /// There for an execution.
    pub ledger: Option<Box<Ledger>>,
    /// Every open approval, and any closed one that was admitted or has not been forgotten.
    approvals: BTreeMap<ApprovalId, Arc<Approval>>,
    /// Kept apart so that logging a step does not cost a walk of the pending ones.
    awaiting_step: BTreeSet<ApprovalId>,
    open_approval_bytes: usize,
    pub(super) allowed: VecDeque<AllowedCall>,
    pub permits: Permits,
    pub holds: BTreeMap<ReservationId, Arc<Hold>>,
    pub tallies: Tallies,
    pub notes: Notes,
}

impl From<LabelledRun> for LiveRun {
    fn from(LabelledRun { run, labels }: LabelledRun) -> Self {
        Self::new(run, labels)
    }
}

impl LiveRun {
    pub fn new(run: Run, labels: Labels) -> Self {
        let (approvals, awaiting_step, allowed, permits, holds, tallies) = Default::default();
        let ledger = run.execution.as_ref().map(|_| Box::default());
        Self {
            run,
            labels,
            ledger,
            approvals,
            awaiting_step,
            open_approval_bytes: 0,
            allowed,
            permits,
            holds,
            tallies,
            notes: Notes::default(),
        }
    }

    pub fn apply(&mut self, event: &RunEvent, at: Timestamp) {
        self.run.apply(event, at);
        self.labels.apply(event);
        match event {
            RunEvent::Permitted(permit) => self.permits.insert((**permit).clone()),
            RunEvent::Noted(change) => self.notes.apply(change),
            RunEvent::PermitUsed(number) => self.permits.remove(*number),
            RunEvent::SlotTaken(slot) => self.tallies.take(slot),
            RunEvent::SlotReturned(slot) => self.tallies.give_back(slot),
            RunEvent::Reserved(hold) => drop(self.holds.insert(hold.reservation.id, hold.clone())),
            RunEvent::Unreserved(reservation) => drop(self.holds.remove(&reservation.id)),
            RunEvent::Lapsed(reservation) => {
                if let Some(hold) = self.holds.get_mut(&reservation.id) {
                    Arc::make_mut(hold).reservation.lapsed = true;
                }
            }
            RunEvent::Execution(change) => {
                self.ledger.iter_mut().for_each(|own| own.apply(change, at))
            }
            RunEvent::ApprovalRequested(approval) => self.admit(approval.clone()),
            RunEvent::Approval(id, event) => {
                if let Some(mut approval) = self.take_approval(*id) {
                    Arc::make_mut(&mut approval).apply(event, at);
                    self.admit(approval);
                }
            }
            _ => {}
        }
    }

    /// Makes one of the run's approvals known to its commands.
    pub fn admit(&mut self, approval: Arc<Approval>) {
        self.take_approval(approval.id);
        self.open_approval_bytes += weight_if_open(&approval);
        if approval.awaits_step() {
            self.awaiting_step.insert(approval.id);
        } else {
            self.awaiting_step.remove(&approval.id);
        }
        self.approvals.insert(approval.id, approval);
    }

    fn take_approval(&mut self, id: ApprovalId) -> Option<Arc<Approval>> {
        self.approvals.remove(&id).inspect(|own| self.open_approval_bytes -= weight_if_open(own))
    }

    /// Roughly the bytes of memory that it cannot do without.
    pub fn weight(&self) -> usize {
        let ledger = self.ledger.as_ref().map_or(0, |ledger| ledger.weight());
        let tallies = self.tallies.0.capacity() * (size_of::<(Fingerprint, u128)>() + 1);
        let holds = self.holds.len() * 2 * size_of::<Hold>();
        self.labels.weight() + self.open_bytes() + ledger + tallies + holds
    }

    /// The part of that which is open approvals, unlogged calls, notes and an execution's errors.
    pub fn open_bytes(&self) -> usize {
        let errors = self.ledger.as_ref().map_or(0, |ledger| ledger.error_bytes);
        self.open_approval_bytes + self.permits.bytes() + self.notes.bytes() + errors
    }

    /// Lets go of a closed approval. A command that names it must admit it again.
    pub fn forget(&mut self, id: ApprovalId) {
        if self.approvals.get(&id).is_some_and(|approval| !approval.is_open()) {
            self.approvals.remove(&id);
        }
    }

    pub fn approval(&self, id: ApprovalId) -> Result<&Arc<Approval>, Error> {
        self.approvals.get(&id).ok_or_else(|| id.not_found())
    }

    /// Oldest first.
    pub fn open_approvals(&self) -> Vec<Arc<Approval>> {
        let mut open: Vec<_> = self.approvals.values().filter(|a| a.is_open()).cloned().collect();
        open.sort_by_key(|approval| approval.step_index);
        open
    }

    pub(super) fn approvals(&self) -> impl Iterator<Item = &Arc<Approval>> {
        self.approvals.values()
    }

    pub fn pending_approvals(&self) -> impl Iterator<Item = &Arc<Approval>> {
        self.approvals.values().filter(|approval| approval.is_pending())
    }

    pub(super) fn approvals_awaiting_step(&self) -> impl Iterator<Item = &Arc<Approval>> {
        self.awaiting_step.iter().filter_map(|id| self.approvals.get(id))
    }

    /// The outbox entry for `topic`, if the agent has a webhook.
    pub(super) fn announce(
        &self,
        topic: fn(ApprovalOf) -> Topic,
        id: ApprovalId,
        context: Context,
    ) -> Option<RunEvent> {
        context.agent.settings.webhook_url.as_ref()?;
        let topic = topic(ApprovalOf { id, run: self.run.id, agent: self.run.agent });
        let owed =
            Delivery::new(context.ids.mint(context.now), self.run.project, topic, context.now);
        Some(RunEvent::DeliveryQueued(Box::new(owed)))
    }
}

fn weight_if_open(approval: &Approval) -> usize {
    if approval.is_open() { approval.weight() } else { 0 }
}
