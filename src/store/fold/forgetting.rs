//! Deleting rows: an erased run's, and those that only mattered for a while.

use std::collections::BTreeSet;

use super::Round;
use super::runs::ended_key;
use crate::domain::delivery::{Delivery, Topic};
use crate::domain::id::{Id, RunId};
use crate::domain::record::{Receipt, Scope};
use crate::domain::run::Run;
use crate::domain::spending::owner_hash;
use crate::domain::time::Timestamp;
use crate::store::index::{Tag, Window, select};
use crate::store::search::Kind;
use crate::store::tables::{
    APPROVALS, CHECKPOINTS, DELIVERIES, ENDED, EXTRACTIONS, FORGET, HOLDS, Key, LABELS, PERMITS,
    RECEIPTS, REPLAYS, RUN_SCHEMAS, RUNS, Rows, TALLIES_OF_RUNS, Table,
};
use crate::store::usage::Spender;
use crate::store::wiping::Unwiped;
use crate::store::{Error, FORMAT, codec, first_answer, trace};

/// A backlog of expired rows is worked off over many rounds, so that no round takes long.
const FORGOTTEN_PER_ROUND: usize = 1_000;
const FORGOTTEN_PER_RECORD: usize = 2;

pub(super) fn expiry_key<R>(at: Timestamp, table: Table<R>, key: &Key) -> Key {
    Key::at(at).and_bytes(&[table.number]).and_bytes(&key.0)
}

impl Round<'_> {
    pub(super) fn forget_at<R>(
        &mut self,
        at: Timestamp,
        table: Table<R>,
        key: &Key,
    ) -> Result<(), Error> {
        self.writer.put(FORGET, &expiry_key(at, table, key), &())
    }

    /// Call it when users' text leaves the tables, so that its bytes leave the folder too.
    pub(super) fn owe_wipe(&mut self) {
        let since = self.position.unwiped.map_or(self.now, |earlier| earlier.since);
        self.position.unwiped = Some(Unwiped { since, latest: self.position.folded });
        self.position.last_erasure = self.position.folded;
    }

    pub(super) fn forget_expired(&mut self) -> Result<(), Error> {
        let limit = FORGOTTEN_PER_ROUND + FORGOTTEN_PER_RECORD * self.records;
        let expired = self.writer.scan(FORGET, Key::EMPTY..Key::at(self.now))?.take(limit);
        for (entry, ()) in expired.collect::<Result<Vec<_>, _>>()? {
            self.writer.delete(FORGET, &entry)?;
            let Some([table, key @ ..]) = entry.0.get(size_of::<u64>()..) else { continue };
            if *table == DELIVERIES.number {
                self.forget_delivery(&Key(key.to_vec()))?;
            } else {
                self.writer.set_raw(*table, key, None)?;
            }
        }
        Ok(())
    }

    pub(super) fn erase_runs(&mut self) -> Result<(), Error> {
        let mut subjects = BTreeSet::new();
        for id in std::mem::take(&mut self.erased) {
            let run = self.erase_run(id)?;
            self.owe_wipe();
            if let Some(subject) = &run.shares().subject {
                subjects.insert((run.agent, subject.clone()));
                self.forget_subject_of_start(&run)?;
            }
        }
        self.tags.flush(&mut self.writer)?;
        subjects.iter().try_for_each(|(agent, subject)| self.forget_subject(*agent, subject))
    }

    /// The receipt of a keyed start stays, so that a late repeat cannot bring the run back.
    /// It is among those that the agent made at that instant, which all expire together.
    fn forget_subject_of_start(&mut self, run: &Run) -> Result<(), Error> {
        let table = expiry_key(run.started_at.plus(Receipt::KEPT_FOR), RECEIPTS, &Key::EMPTY);
        let of_agent = table.clone().and_bytes(&Key::scope(Scope::Agent(run.agent)).0);
        let expiring = self.writer.scan(FORGET, of_agent.prefix())?;
        for (entry, ()) in expiring.collect::<Result<Vec<_>, _>>()? {
            let key = Key(entry.0[table.0.len()..].to_vec());
            let Some(receipt) = self.writer.get(RECEIPTS, &key)? else { continue };
            if let Ok(started) = first_answer::<Run>(&receipt)
                && started.id == run.id
            {
                let answer = codec::encode(&Run { shares: None, ..started });
                let receipt = Receipt { answer, format: Some(FORMAT), ..receipt };
                self.writer.put(RECEIPTS, &key, &receipt)?;
            }
        }
        Ok(())
    }

    fn erase_run(&mut self, id: RunId) -> Result<Run, Error> {
        let (key, ordinal) = (Key::of(id), id.ordinal());
        let row = self.writer.require(RUNS, &key)?;
        let labels = self.writer.require(LABELS, &key)?;
        let mut tags = Tag::of_run(&row.run);
        tags.extend(labels.external_id.as_deref().map(Tag::external_id));
        self.tags.change(&self.writer, ordinal, &tags, &[])?;

        let owner = Tag::of_approvals_in(&row.run);
        for approval in self.tagged(Tag::ApprovalOfRun(ordinal))? {
            self.tags.change(&self.writer, approval, owner.as_slice(), &[])?;
            let approval = self.writer.require(APPROVALS, &Key::number(approval))?;
            self.replace_approval(Some(&approval), None)?;
            self.unindex(approval.project, Kind::Approval, approval.id.ordinal());
        }
        self.erase_deliveries_of(id)?;
        self.keep_subject_in_extractions(&row.run)?;
        for replay in self.tagged(Tag::ReplayOfRun(ordinal))? {
            self.tags.change(&self.writer, replay, &[Tag::ReplayOfRun(ordinal)], &[])?;
            self.writer.delete(REPLAYS, &Key::number(replay))?;
        }
        if let Some(ended) = ended_key(&row.run) {
            self.writer.delete(ENDED, &ended)?;
        }
        let lifetime = (row.run.started_at, row.run.updated_at);
        self.erase_usage(row.run.project, Spender::Run(ordinal), lifetime)?;
        self.unindex_run(&row.run)?;
        trace::erase(&mut self.writer, &row)?;
        self.erase_notes(id)?;
        self.writer.delete_all(RECEIPTS, Key::scope(Scope::Run(id)))?;
        self.writer.delete_all(PERMITS, key.clone())?;
        self.writer.delete_all(TALLIES_OF_RUNS, key.clone())?;
        self.writer.delete_all(HOLDS, key.clone())?;
        self.writer.delete(RUN_SCHEMAS, &key)?;
        self.writer.delete(CHECKPOINTS, &key)?;
        self.writer.delete(LABELS, &key)?;
        self.writer.delete(RUNS, &key)?;
        Ok(row.run)
    }

    /// Receivers still hear that an approval has closed, for which Slack needs its first message.
    /// A delivery holds only ids.
    fn erase_deliveries_of(&mut self, run: RunId) -> Result<(), Error> {
        let ordinals = self.tagged(Tag::DeliveryOfRun(run.ordinal()))?.into_iter();
        let all = ordinals.map(|own| self.writer.require(DELIVERIES, &Key::number(own)));
        let all = all.collect::<Result<Vec<_>, _>>()?;
        let is_owed_closing = |own: &Delivery| {
            matches!(own.topic, Topic::ApprovalResolved(_)) && own.next_due().is_some()
        };
        let approval = |own: &Delivery| own.topic.approval().map(|of| of.id);
        let closing =
            BTreeSet::from_iter(all.iter().filter(|own| is_owed_closing(own)).map(approval));
        for own in &all {
            let is_needed = own.posted().is_some() && closing.contains(&approval(own));
            if !is_needed && !is_owed_closing(own) {
                self.erase_delivery(&Key::of(own.id))?;
            }
        }
        Ok(())
    }

    /// They outlive their run, and must still be found if its subject is erased.
    fn keep_subject_in_extractions(&mut self, run: &Run) -> Result<(), Error> {
        let Some(subject) = run.shares().subject.as_deref() else { return Ok(()) };
        for ordinal in self.tagged(Tag::ExtractionOfRun(run.id.ordinal()))? {
            let key = Key::number(ordinal);
            let mut extraction = self.writer.require(EXTRACTIONS, &key)?;
            extraction.subject_of_erased_run = Some(owner_hash(Some(subject)));
            self.writer.put(EXTRACTIONS, &key, &extraction)?;
        }
        Ok(())
    }

    fn tagged(&self, tag: Tag) -> Result<Vec<u64>, Error> {
        Ok(select(&self.writer, &[tag], Window::ALL)?.items)
    }
}
