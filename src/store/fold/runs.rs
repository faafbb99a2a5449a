//! Folding a run's events.

use std::collections::hash_map::Entry;

use super::Round;
use crate::domain::approval::Approval;
use crate::domain::audit::Act;
use crate::domain::counter::Bucket;
use crate::domain::execution::ExecutionChange;
use crate::domain::id::{AgentId, Id, RunId};
use crate::domain::zone::Zone;

use crate::domain::run::{Checkpoint, Labels, Run, RunEvent};
use crate::domain::token_bucket::TokenBucket;
use crate::domain::tool::Period;
use crate::store::DueApproval;
use crate::store::index::{Tag, note_time};
use crate::store::tables::{
    APPROVALS, CHECKPOINTS, DUE, ENDED, Key, LABELS, PERMITS, REPLAYS, RUN_SCHEMAS, RUNS, Rows,
    RunRow, STARTS, TOKEN_BUCKETS, Writer,
};
use crate::store::{Error, codec, trace};

/// A run that this round has touched.
pub(super) struct OpenRun {
    row: RunRow,
    /// Encoded, and not yet in a chunk.
    steps: Vec<u8>,
    changes: Vec<u8>,
    /// As the index has them, once something that they depend on may have changed.
    tags: Option<Vec<Tag>>,
    checkpoint: Option<Checkpoint>,
}

impl OpenRun {
    /// Boxed, since a map of many would take several times their size while it grows.
    fn new(row: RunRow) -> Box<Self> {
        Box::new(Self { row, steps: Vec::new(), changes: Vec::new(), tags: None, checkpoint: None })
    }

    fn cut_chunk(&mut self, writer: &mut Writer, chunks: &mut u64) -> Result<(), Error> {
        if !self.steps.is_empty() {
            trace::append(writer, &mut self.row, *chunks, &self.steps)?;
            self.steps.clear();
            *chunks += 1;
        }
        if !self.changes.is_empty() {
            trace::append_changes(writer, &mut self.row, *chunks, &self.changes)?;
            self.changes.clear();
            *chunks += 1;
        }
        Ok(())
    }
}

impl Round<'_> {
    pub(super) fn start_run(&mut self, run: Run, labels: &Labels) -> Result<(), Error> {
        self.position.ordinals.observe(run.id);
        self.count_start(&run);
        self.index_run(&run, labels)?;
        let mut tags = Tag::of_run(&run);
        tags.extend(labels.external_id.as_deref().map(Tag::external_id));
        self.tags.change(&self.writer, run.id.ordinal(), &[], &tags)?;
        self.writer.put(LABELS, &Key::of(run.id), labels)?;

        note_time(&mut self.writer, STARTS, run.id.ordinal(), run.started_at)?;
        if let Some(key) = ended_key(&run) {
            self.writer.put(ENDED, &key, &run.id)?;
        }
        let has_real_values = labels.hidden.as_ref().is_some_and(|own| own.input.is_some());
        self.runs.insert(
            run.id,
            OpenRun::new(RunRow {
                run,
                tail: trace::Tail::default(),
                changes: None,
                has_real_values,
            }),
        );
        Ok(())
    }

    pub(super) fn change_run(&mut self, id: RunId, events: Vec<RunEvent>) -> Result<(), Error> {
        // Taken out for the while, so that the round's other parts can be borrowed beside it.
        let mut runs = std::mem::take(&mut self.runs);
        let open = match runs.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(OpenRun::new(self.writer.require(RUNS, &Key::of(id))?))
            }
        };
        events.into_iter().try_for_each(|event| self.apply(open, event))?;
        self.runs = runs;
        Ok(())
    }

    fn apply(&mut self, open: &mut OpenRun, event: RunEvent) -> Result<(), Error> {
        let may_retag = match &event {
            RunEvent::StepLogged(step) => step.report.needs_pricing(),
            RunEvent::Stopped { .. } | RunEvent::Resumed => true,
            RunEvent::Execution(_) | RunEvent::Repriced(_) => true,
            _ => false,
        };
        if may_retag {
            open.tags.get_or_insert_with(|| Tag::of_run(&open.row.run));
        }
        if matches!(event, RunEvent::Resumed)
            && let Some(key) = ended_key(&open.row.run)
        {
            self.writer.delete(ENDED, &key)?;
        }
        open.row.run.apply(&event, self.now);
        self.count_event(&open.row.run, &event)?;
        self.index_event(&open.row.run, &event)?;
        self.follow_real_values(open, &event)?;
        let Run { id, agent, .. } = open.row.run;
        match event {
            RunEvent::StepLogged(step) => {
                self.count_usage(&open.row.run, open.row.run.trace_length - 1, &step);
                codec::encode_onto(&mut open.steps, &step);
            }
            RunEvent::Execution(change) => {
                if let ExecutionChange::Dispatch(lease, _) = change {
                    self.position.ordinals.observe(lease.dispatch);
                }
                codec::encode_onto(&mut open.changes, &(self.now, change));
            }
            RunEvent::Repriced(steps) => {
                open.cut_chunk(&mut self.writer, &mut self.position.chunks)?;
                self.reprice_usage(&open.row, &steps)?;
                trace::reprice(&mut self.writer, &open.row, &steps)?;
            }
            RunEvent::Concluded { .. } => self.relabel(id, &event)?,
            RunEvent::Permitted(permit) => {
                self.writer.put(PERMITS, &Key::of(id).and(permit.number), &permit)?
            }
            RunEvent::PermitUsed(number) => {
                self.writer.delete(PERMITS, &Key::of(id).and(number))?
            }
            RunEvent::Noted((number, note)) => drop(self.notes.insert((id, number), note)),
            RunEvent::TokenTaken(bucket) => self.save_bucket(agent, bucket)?,
            RunEvent::Stopped { ref summary, .. } => {
                if let Some(key) = ended_key(&open.row.run) {
                    self.writer.put(ENDED, &key, &id)?;
                }
                if summary.is_some() {
                    self.relabel(id, &event)?;
                }
            }
            RunEvent::SlotTaken(slot) => self.shared.count(id, agent, &slot, false),
            RunEvent::SlotReturned(slot) => self.shared.count(id, agent, &slot, true),
            RunEvent::Booked(entry) => self.shared.book(entry.0, entry.1),
            RunEvent::Reserved(hold) => {
                self.position.ordinals.observe(hold.reservation.id);
                self.shared.hold(id, hold);
            }
            RunEvent::Lapsed(reservation) => self.lapse(id, reservation)?,
            RunEvent::Unreserved(reservation) => self.shared.release(id, reservation.id),
            RunEvent::SchemasSupplied(schemas) => {
                self.writer.put(RUN_SCHEMAS, &Key::of(id), &schemas.to_vec())?
            }
            RunEvent::BudgetChanged(_)
            | RunEvent::Resumed
            | RunEvent::Adopted
            | RunEvent::ChargedBelow(_) => {}
            RunEvent::ApprovalRequested(approval) => {
                self.position.ordinals.observe(approval.id);
                self.replace_approval(None, Some(&approval))?;
                let owner = Tag::of_approvals_in(&open.row.run);
                self.tags.change(&self.writer, approval.id.ordinal(), &[], owner.as_slice())?;
            }
            RunEvent::Approval(id, event) => {
                let before = self.writer.require(APPROVALS, &Key::of(id))?;
                Act::of_decision(&before, &event).map_or(Ok(()), |act| self.audit(act))?;
                let mut after = before.clone();
                after.apply(&event, self.now);
                if after.progress.is_redacted && !before.progress.is_redacted {
                    self.owe_wipe();
                }
                self.replace_approval(Some(&before), Some(&after))?;
            }
            RunEvent::CheckpointSaved(checkpoint) => open.checkpoint = Some(checkpoint),
            RunEvent::DeliveryQueued(delivery) => self.save_delivery(&[], &delivery)?,
            RunEvent::Replayed(replay) => {
                self.position.ordinals.observe(replay.id);
                let tag = Tag::ReplayOfRun(id.ordinal());
                self.tags.change(&self.writer, replay.id.ordinal(), &[], &[tag])?;
                self.writer.put(REPLAYS, &Key::of(replay.id), &replay)?;
            }
            RunEvent::Erased => self.erased.push(id),
            RunEvent::RealValuesDropped => self.owe_wipe(),
        }
        if open.steps.len().max(open.changes.len()) >= trace::CHUNK_BYTES {
            open.cut_chunk(&mut self.writer, &mut self.position.chunks)?;
        }
        Ok(())
    }

    /// An execution's agent needs the real values of what is redacted, until the execution ends.
    fn follow_real_values(&mut self, open: &mut OpenRun, event: &RunEvent) -> Result<(), Error> {
        match event {
            RunEvent::StepLogged(step) => open.row.has_real_values |= step.real_outcome().is_some(),
            RunEvent::Concluded { real_output: Some(_), .. } => open.row.has_real_values = true,
            RunEvent::Execution(ExecutionChange::Finished | ExecutionChange::FollowedUp)
                if open.row.has_real_values =>
            {
                self.relabel(open.row.run.id, event)?;
                open.cut_chunk(&mut self.writer, &mut self.position.chunks)?;
                trace::drop_real_outcomes(&mut self.writer, &open.row)?;
                self.owe_wipe();
            }
            _ => {}
        }
        Ok(())
    }

    fn relabel(&mut self, id: RunId, event: &RunEvent) -> Result<(), Error> {
        let mut labels = self.writer.require(LABELS, &Key::of(id))?;
        labels.apply(event);
        self.writer.put(LABELS, &Key::of(id), &labels)
    }

    /// A bucket has a row for each day, so that each row can be forgotten when its day is over.
    fn save_bucket(&mut self, agent: AgentId, bucket: TokenBucket) -> Result<(), Error> {
        let day = Bucket::containing(bucket.full_by(), Period::Daily, Zone::UTC);
        let key = Key::of(agent).and_bytes(&bucket.key).and(day.start.millis());
        match self.writer.get(TOKEN_BUCKETS, &key)? {
            // Runs take tokens in one order and may reach the log in another.
            Some(stored) if stored.full_at >= bucket.full_at => return Ok(()),
            Some(_) => {}
            None => self.forget_at(day.forgotten_at(), TOKEN_BUCKETS, &key)?,
        }
        self.writer.put(TOKEN_BUCKETS, &key, &bucket)
    }

    /// Adds, changes or removes an approval together with what points to it.
    pub(super) fn replace_approval(
        &mut self,
        before: Option<&Approval>,
        after: Option<&Approval>,
    ) -> Result<(), Error> {
        let Some(&Approval { id, .. }) = before.or(after) else { return Ok(()) };
        let tags = |approval: Option<&Approval>| approval.map(Tag::of_approval).unwrap_or_default();
        self.tags.change(&self.writer, id.ordinal(), &tags(before), &tags(after))?;
        if let Some(at) = before.and_then(Approval::next_due) {
            self.writer.delete(DUE, &Key::at(at).and(id.ordinal()))?;
        }
        if let Some(due) = after.and_then(DueApproval::of) {
            self.writer.put(DUE, &Key::at(due.at).and(id.ordinal()), &due)?;
        }
        match after {
            Some(approval) => self.writer.put(APPROVALS, &Key::of(id), approval),
            None => self.writer.delete(APPROVALS, &Key::of(id)),
        }
    }

    pub(super) fn close_runs(&mut self) -> Result<(), Error> {
        let mut runs = std::mem::take(&mut self.runs);
        let mut in_key_order: Vec<_> =
            runs.iter_mut().map(|(id, run)| (id.ordinal(), run)).collect();
        in_key_order.sort_unstable_by_key(|(ordinal, _)| *ordinal);
        for (ordinal, open) in in_key_order {
            let key = Key::number(ordinal);
            open.cut_chunk(&mut self.writer, &mut self.position.chunks)?;
            self.writer.put(RUNS, &key, &open.row)?;
            if let Some(before) = &open.tags {
                self.tags.change(&self.writer, ordinal, before, &Tag::of_run(&open.row.run))?;
            }
            if let Some(checkpoint) = &open.checkpoint {
                self.writer.put(CHECKPOINTS, &key, checkpoint)?;
            }
        }
        Ok(())
    }
}

pub(super) fn ended_key(run: &Run) -> Option<Key> {
    run.ended_at.map(|at| Key::at(at).and(run.id.ordinal()))
}
