//! Charging a run for what it keeps in memory, and refusing a command that would add too much.
//!
//! A step, a halt or a decision is never refused here, since it reports or ends something.

use std::sync::Arc;

use super::RunActor;
use super::commit::Inputs;
use crate::domain::approval::ApprovalEvent;
use crate::domain::execution::{ExecutionChange, StepChange};
use crate::domain::guard::ToolSchema;
use crate::domain::json::Json;
use crate::domain::run::{LabelledRun, LiveRun, RunEvent};
use crate::engine::Result;
use crate::memory::{Account, Use};
use crate::store::View;

/// A run's charge moves in steps of this size, so most commands and most runs do not touch it.
pub(super) const GRAIN: usize = 2 << 10;
/// A run that holds no more than this loads even if its project has no room.
const ALWAYS_LOADED: usize = 64 << 10;
/// For a new counter, hold or step of an execution.
const ENTRY_BYTES: usize = 256;

/// What one run may hold in open approvals, unlogged calls and errors. That much fits in what
/// its project always has left for requests, so the run can be loaded again.
pub(super) fn most_for_one_run(account: &Account) -> usize {
    account.most(Use::Runs) / 4
}

impl RunActor {
    /// What only unloading it would free, apart from its history, which has a charge of its own.
    pub(super) fn kept_bytes(&self) -> usize {
        self.live.weight()
            + self.schemas.as_ref().map_or(0, |own| own.bytes)
            + self.journal.key_bytes()
    }

    /// For whatever needs the arguments of all its open calls, as judging a call does.
    pub fn refuse_if_abridged(&self) -> Result<()> {
        if !self.is_abridged {
            return Ok(());
        }
        let why = "this run holds more in open approvals and unlogged calls than can be loaded";
        Err(self.charge.account().refuse().because(why, "halt it").into())
    }

    pub(super) fn settle_charge(&mut self) {
        self.charge.force(self.kept_bytes() / GRAIN * GRAIN);
    }

    pub(super) fn refuse_if_no_room(&self, inputs: &mut Inputs, events: &[RunEvent]) -> Result<()> {
        let (mut open, mut other, mut shared) = (0, 0, 0);
        for event in events {
            match event {
                RunEvent::ApprovalRequested(approval) => open += approval.weight(),
                RunEvent::Permitted(permit) => open += permit.weight(),
                RunEvent::Approval(_, ApprovalEvent::Signed(by)) if by.weight() > GRAIN => {
                    open += by.weight()
                }
                RunEvent::Approval(_, ApprovalEvent::Edited { args: text, .. })
                | RunEvent::Execution(ExecutionChange::Step(_, StepChange::Failed(text)))
                    if text.text().len() > GRAIN =>
                {
                    open += text.text().len()
                }
                RunEvent::Noted((_, Some(note))) if note.is_part_of_new_answer() => {
                    open += note.weight()
                }
                RunEvent::SchemasSupplied(all) => {
                    other += all.iter().map(ToolSchema::weight).sum::<usize>()
                }
                RunEvent::SlotTaken(slot) if slot.buckets.is_none() => {
                    other +=
                        ENTRY_BYTES * usize::from(!self.live.tallies.0.contains_key(&slot.counter))
                }
                RunEvent::SlotTaken(slot)
                    if !inputs.counters().is_some_and(|all| all.has(slot)) =>
                {
                    shared += ENTRY_BYTES
                }
                RunEvent::TokenTaken(bucket)
                    if !inputs.counters().is_some_and(|all| all.buckets.has(bucket)) =>
                {
                    shared += ENTRY_BYTES
                }
                RunEvent::Reserved(_) | RunEvent::Execution(ExecutionChange::Proposed(_)) => {
                    other += ENTRY_BYTES
                }
                RunEvent::Stopped { .. } => return Ok(()),
                _ => {}
            }
        }
        let account = self.charge.account();
        if open > 0 && self.live.open_bytes() + open > most_for_one_run(account) {
            let why =
                "this run holds all that one may in open approvals, unlogged calls and errors";
            return Err(account
                .refuse()
                .because(why, "decide or log those, start a new run")
                .into());
        }
        account.has_room(Use::Counters, shared)?;
        Ok(account.has_room(Use::Runs, open + other)?)
    }
}

/// For a run that is about to start. Its subject may be new to an agent's balances.
pub(in crate::engine) fn refuse_start_if_no_room(
    account: &Account,
    started: &LabelledRun,
    has_budgets: bool,
) -> Result<()> {
    if has_budgets && started.run.shares().subject.is_some() {
        account.has_room(Use::Counters, ENTRY_BYTES)?;
    }
    Ok(account.has_room(Use::Runs, started.labels.weight() / GRAIN * GRAIN)?)
}

/// When the arguments of a run's open calls may be left in the store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Abridge {
    Never,
    /// Under a lower limit than it was made under, a run may hold more than one can.
    PastItsLimit,
    /// A stop is never refused.
    ToFit,
}

/// A run with all that its commands need at hand, and whether it is abridged. Each piece is
/// charged as it is read.
pub(super) fn stored_run(
    view: &View,
    run: LabelledRun,
    account: &Account,
    when: Abridge,
) -> Result<(LiveRun, bool)> {
    let (id, mut live, mut is_abridged) = (run.run.id, LiveRun::from(run), false);
    let mut loading = account.empty(Use::Requests);
    let mut pay = |live: &LiveRun| {
        let paid = loading.resize(live.weight().saturating_sub(ALWAYS_LOADED));
        if when == Abridge::ToFit { Ok(()) } else { paid }
    };
    // Notes and small errors are never refused, so a run can be a little past its limit.
    let most = match (when, most_for_one_run(account) / 8 * 9) {
        (Abridge::Never, _) => usize::MAX,
        (Abridge::PastItsLimit, limit) => limit,
        (Abridge::ToFit, limit) => limit.min(ALWAYS_LOADED + account.room(Use::Requests)),
    };
    let mut abridge = |live: &LiveRun, args: &mut Json| {
        if live.open_bytes() + args.text().len() > most {
            (*args, is_abridged) = (Json::null(), true);
        }
    };
    live.ledger = live.run.execution.as_ref().map(|_| view.ledger(id).map(Box::new)).transpose()?;
    for note in view.notes(id)? {
        let (number, note) = note?;
        live.notes.apply(&(number, Some(Arc::new(note))));
        pay(&live)?;
    }
    for approval in view.open_approvals(id)? {
        let mut approval = approval?;
        abridge(&live, &mut approval.args);
        live.admit(Arc::new(approval));
        pay(&live)?;
    }
    for permit in view.permits(id)? {
        let mut permit = permit?;
        abridge(&live, &mut permit.args);
        live.permits.insert(permit);
        pay(&live)?;
    }
    live.holds.extend(view.holds(id)?.into_iter().map(|hold| (hold.reservation.id, hold.into())));
    live.tallies = view.run_tallies(id)?;
    pay(&live)?;
    Ok((live, is_abridged))
}
