//! Folds log records into the tables. Taking a snapshot and recovering are both just this.

mod activity;
mod backfill;
mod conversations;
mod extractions;
mod forgetting;
mod outbox;
mod people;
mod restoring;
mod runs;
mod search;
mod sharing;
mod usage;

use std::cell::Cell;
use std::sync::atomic::Ordering;

use foldhash::HashMap;
use wal::Seq;

pub(super) use self::backfill::Backfill;
use self::extractions::OpenExtractions;
use self::runs::OpenRun;
use self::sharing::PendingTotals;
use super::index::Retagging;
use super::pace::give_way;
use super::tables::{
    AGENT_VERSIONS, AGENTS, KEYS, Key, POSITION, PRICE_DATA, PRICE_LISTS, PROJECTS, Position,
    RECEIPTS, Rows, TOOLS, Writer, ZONE_CHANGES,
};
use super::{Error, Store, decode_record};
use crate::domain::agent::{Agent, Settings};
use crate::domain::audit::Act;
use crate::domain::counter::ZoneChange;
use crate::domain::id::RunId;
use crate::domain::record::{Change, Receipt, Record};
use crate::domain::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    /// Readers see it; a crash undoes it, and the log brings it back.
    Visible,
    /// Synced, so the log up to it may be deleted.
    Durable,
}

/// The store's one writer.
pub struct Fold {
    store: Store,
    folded: Seq,
}

impl Fold {
    /// Goes on from where the store is. Any earlier fold of it must have ended.
    pub fn resume(store: Store) -> Result<Self, Error> {
        store.stop_noting_changes();
        Ok(Self { folded: store.folded()?, store })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The last record that the tables hold.
    pub fn folded(&self) -> Seq {
        self.folded
    }

    /// Folds the next records, which must be synced, and commits them with their position.
    pub fn round<'a>(
        &mut self,
        records: impl IntoIterator<Item = (Seq, &'a [u8])>,
        durability: Durability,
    ) -> Result<(), Error> {
        self.folded = self.store.write(durability, |writer| {
            let mut round = Round::new(writer)?;
            for (seq, record) in records {
                give_way();
                round.fold(seq, decode_record(record)?)?;
            }
            round.finish()
        })?;
        Ok(())
    }
}

impl Store {
    pub(super) fn write<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(Writer) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut transaction = self.database.load().begin_write()?;
        match durability {
            Durability::Visible => transaction.set_durability(redb::Durability::None)?,
            // Without it, opening after a crash walks the whole file.
            Durability::Durable => transaction.set_quick_repair(true),
        }
        let (freed, mut changes) = (Cell::new(0), self.changes.lock());
        let result = change(Writer::new(&transaction, &freed, changes.as_mut())?)?;
        transaction.commit()?;
        // New rows may leave their pages half empty.
        let change = if freed.get() < 0 { 2 * freed.get() } else { freed.get() };
        self.reusable.store(self.reusable_bytes().saturating_add_signed(change), Ordering::Relaxed);
        Ok(result)
    }
}

/// One transaction. Rows that change many times in it are kept here and written once.
struct Round<'t> {
    writer: Writer<'t>,
    position: Position,
    /// The time of the latest record: the fold has no clock of its own.
    now: Timestamp,
    runs: HashMap<RunId, Box<OpenRun>>,
    shared: PendingTotals,
    tags: Retagging,
    erased: Vec<RunId>,
    records: usize,
    extractions: OpenExtractions,
    activity: activity::Counted,
    search: search::PendingSearch,
    usage: usage::PendingUsage,
    notes: conversations::PendingNotes,
}

impl<'t> Round<'t> {
    fn new(writer: Writer<'t>) -> Result<Self, Error> {
        let position = writer.require(POSITION, &Key::EMPTY)?;
        let (now, runs, shared, tags, erased, records, extractions, activity) = Default::default();
        Ok(Self {
            writer,
            position,
            now,
            runs,
            shared,
            tags,
            erased,
            records,
            extractions,
            activity,
            search: Default::default(),
            usage: Default::default(),
            notes: Default::default(),
        })
    }

    fn fold(&mut self, seq: Seq, record: Record) -> Result<(), Error> {
        if seq != self.position.folded + 1 {
            let folded = self.position.folded;
            return Err(Error::Damaged(format!("record {seq} does not follow record {folded}")));
        }
        (self.position.folded, self.now, self.records) = (seq, record.at, self.records + 1);
        self.change(record.change)?;
        record.receipt.map_or(Ok(()), |receipt| self.save_receipt(&receipt))
    }

    fn change(&mut self, change: Change) -> Result<(), Error> {
        match change {
            Change::Together(changes) => {
                changes.into_iter().try_for_each(|one| self.change(one))?
            }
            Change::Restored => {
                self.reopen_approvals()?;
                self.end_all_sessions()?;
            }
            Change::Audited(act) => self.audit(*act)?,
            Change::PeopleSaved(people) => {
                people.iter().try_for_each(|one| self.save_person(one))?
            }
            Change::SessionStarted(session) => self.start_session(&session)?,
            Change::SessionEnded(token) => self.end_session(&token)?,
            Change::Access { project, keys } => {
                if let Some(project) = project {
                    self.position.ordinals.observe(project.id);
                    self.writer.put(PROJECTS, &Key::of(project.id), &project)?;
                }
                for key in keys {
                    self.position.ordinals.observe(key.id);
                    match key.is_discarded() {
                        true => self.writer.delete(KEYS, &Key::of(key.id))?,
                        false => self.writer.put(KEYS, &Key::of(key.id), &key)?,
                    }
                }
            }
            Change::AgentSaved { agent, tools } => {
                if let Some(tools) = tools {
                    self.writer.put(
                        TOOLS,
                        &Key::of(agent.id).and(agent.version),
                        &tools.to_vec(),
                    )?;
                }
                self.save_agent(*agent)?;
            }
            Change::ServerZoneChanged(change) => self.save_zone_change(change)?,
            Change::PricesSet { project, list } => {
                self.writer.put(PRICE_LISTS, &Key::of(project), &list)?
            }
            Change::PriceDataLoaded { project, file } => match file {
                Some(file) => self.writer.put(PRICE_DATA, &Key::of(project), &file)?,
                None => self.writer.delete(PRICE_DATA, &Key::of(project))?,
            },
            Change::RunStarted { run, labels } => self.start_run(*run, &labels)?,
            Change::Run { run, events } => self.change_run(run, events)?,
            Change::Extraction(change) => self.change_extractions(change)?,
            Change::DeliveryAttempted(delivery) => self.update_delivery(&delivery)?,
            Change::Outbox { project, changes } => {
                changes.into_iter().try_for_each(|one| self.change_outbox(project, one))?
            }
        }
        Ok(())
    }

    fn save_zone_change(&mut self, change: ZoneChange) -> Result<(), Error> {
        let key = Key::EMPTY.and(self.position.folded);
        // The server's are few, and the last of them says what its zone was.
        if change.agent.is_some() {
            self.forget_at(change.at.plus(ZoneChange::KEPT_FOR), ZONE_CHANGES, &key)?;
        }
        self.writer.put(ZONE_CHANGES, &key, &change)
    }

    fn save_agent(&mut self, mut agent: Agent) -> Result<(), Error> {
        self.position.ordinals.observe(agent.id);
        let (before, to) = (self.writer.get(AGENTS, &Key::of(agent.id))?, agent.settings.timezone);
        Act::of_version(before.as_ref(), &agent).into_iter().try_for_each(|act| self.audit(act))?;
        if let Some(from) = before.map(|own| own.settings.timezone).filter(|from| *from != to) {
            let at = agent.updated_at;
            self.save_zone_change(ZoneChange { agent: Some(agent.id), at, from, to })?;
        }
        self.writer.put(AGENTS, &Key::of(agent.id), &agent)?;
        // History needs to know that there was a secret, not what it was.
        let Settings { webhook_secret, endpoint, .. } = &mut agent.settings;
        for secret in webhook_secret.iter_mut().chain(endpoint.as_mut().map(|own| &mut own.secret))
        {
            secret.0.clear();
        }
        self.writer.put(AGENT_VERSIONS, &Key::of(agent.id).and(agent.version), &agent)
    }

    fn save_receipt(&mut self, receipt: &Receipt) -> Result<(), Error> {
        let key = Key::scope(receipt.scope).and_bytes(&receipt.idempotency.key);
        self.writer.put(RECEIPTS, &key, receipt)?;
        self.forget_at(self.now.plus(Receipt::KEPT_FOR), RECEIPTS, &key)
    }

    fn finish(mut self) -> Result<Seq, Error> {
        self.close_runs()?;
        self.close_shared()?;
        self.close_notes()?;
        self.close_extractions()?;
        self.close_activity()?;
        self.close_usage()?;
        self.tags.flush(&mut self.writer)?;
        // Last, so that they find every row that the round wrote.
        self.erase_runs()?;
        self.close_search()?;
        self.forget_expired()?;
        self.tags.flush(&mut self.writer)?;
        self.writer.put(POSITION, &Key::EMPTY, &self.position)?;
        Ok(self.position.folded)
    }
}
