//! An actor's writes: appending its records, and answering repeated idempotency keys.

use std::collections::VecDeque;

use foldhash::HashSet;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wal::Seq;

use crate::domain;
use crate::domain::audit::Act;
use crate::domain::id::ProjectId;
use crate::domain::record::{Change, Fingerprint, Idempotency, Receipt, Record, Scope};
use crate::domain::time::Timestamp;
use crate::engine::{Engine, Result};
use crate::store::{self, codec};

/// The set of keys is read afresh when it has doubled, which drops the expired ones.
const FEWEST_KEYS_TO_REFRESH: usize = 1 << 16;

pub(in crate::engine) struct Journal {
    scope: Scope,
    /// The latest record that this actor wrote.
    pub last: Seq,
    /// Four bytes of every key in use, so that a new key costs no read of the store.
    /// `None` until a command needs it, and always for an agent or a project.
    keys: Option<HashSet<u32>>,
    keys_when_read: usize,
    unfolded: VecDeque<(Seq, Box<Receipt>)>,
    unfolded_bytes: usize,
    /// The audit entry that the next record is to hold.
    pub act: Option<Box<Act>>,
}

fn abridged(key: &Fingerprint) -> u32 {
    u32::from_le_bytes([key[0], key[1], key[2], key[3]])
}

fn weight(receipt: &Receipt) -> usize {
    size_of::<Receipt>() + receipt.answer.capacity()
}

impl Journal {
    /// For an actor that was loaded from the store.
    pub fn reopened(scope: Scope) -> Self {
        let unfolded = VecDeque::new();
        Self {
            scope,
            last: 0,
            keys: None,
            keys_when_read: 0,
            unfolded,
            unfolded_bytes: 0,
            act: None,
        }
    }

    pub fn new(scope: Scope, created_in: Seq) -> Self {
        Self { last: created_in, keys: Some(HashSet::default()), ..Self::reopened(scope) }
    }

    /// The first answer to this command, if it has been answered.
    pub async fn first_answer<Answer: DeserializeOwned>(
        &mut self,
        engine: &Engine,
        idempotency: Option<Idempotency>,
    ) -> Result<Option<Answer>> {
        let Some(Idempotency { key, request }) = idempotency else { return Ok(None) };
        if self.keys.as_ref().is_some_and(|keys| !keys.contains(&abridged(&key))) {
            return Ok(None);
        }
        match Box::pin(self.find(engine, key)).await? {
            None => Ok(None),
            Some(first) if first.idempotency.request == request => {
                Ok(Some(store::first_answer(&first)?))
            }
            Some(_) => Err(domain::Error::IdempotencyMismatch.into()),
        }
    }

    async fn find(&mut self, engine: &Engine, key: Fingerprint) -> Result<Option<Receipt>> {
        let scope = self.scope;
        let unfolded = self.unfolded.iter().map(|(_, receipt)| &**receipt);
        // An agent can have millions of keys, and its kill switch must not wait while they are read.
        if self.keys.is_none() && matches!(scope, Scope::Run(_)) {
            let mut keys: HashSet<_> =
                unfolded.clone().map(|receipt| abridged(&receipt.idempotency.key)).collect();
            let reading = engine.read(move |view| {
                view.each_receipt_key(scope, |key| keys.extend([abridged(key)]))?;
                Ok(keys)
            });
            self.keys_when_read = self.keys.insert(reading.await?).len();
        }
        match unfolded.rev().find(|receipt| receipt.idempotency.key == key) {
            Some(receipt) => Ok(Some(receipt.clone())),
            None => engine.read(move |view| view.receipt(scope, &key)).await,
        }
    }

    /// Appends one record, holding the answer too if the command has a key. Gives the change back.
    pub fn commit(
        &mut self,
        engine: &Engine,
        project: ProjectId,
        at: Timestamp,
        change: Change,
        idempotency: Option<Idempotency>,
        answer: &impl Serialize,
    ) -> Change {
        let receipt = idempotency.map(|idempotency| {
            let (answer, format) = (codec::encode(answer), Some(store::FORMAT));
            Box::new(Receipt { scope: self.scope, idempotency, answer, format })
        });
        let is_audited = self.act.is_some();
        let change = match self.act.take() {
            Some(act) => change.audited(*act),
            None => change,
        };
        let record = Record { at, change, receipt };
        self.last = engine.append_for(project, &record);
        if let Some(receipt) = record.receipt {
            self.forget_folded(engine.core.backlog.folded());
            let limit = FEWEST_KEYS_TO_REFRESH.max(2 * self.keys_when_read);
            self.keys.take_if(|keys| {
                keys.insert(abridged(&receipt.idempotency.key));
                keys.len() > limit
            });
            self.unfolded_bytes += weight(&receipt);
            self.unfolded.push_back((self.last, receipt));
        }
        match record.change {
            Change::Together(mut both) if is_audited => both.swap_remove(0),
            change => change,
        }
    }

    /// Puts `act` in the audit log with the commit that follows at once.
    pub fn audit(&mut self, act: Act) {
        assert!(self.act.replace(Box::new(act)).is_none(), "an act was left with no record");
    }

    pub fn forget_folded(&mut self, folded: Seq) {
        while let Some((_, receipt)) = self.unfolded.pop_front_if(|(seq, _)| *seq <= folded) {
            self.unfolded_bytes -= weight(&receipt);
        }
    }

    /// Of the keys that it has seen, which stay until the actor is unloaded.
    pub fn key_bytes(&self) -> usize {
        self.keys.as_ref().map_or(0, |keys| keys.capacity() * (size_of::<u32>() + 2))
    }

    pub fn bytes(&self) -> usize {
        self.unfolded_bytes
    }
}

impl Engine {
    /// Appends a project's record, and moves its change mark.
    pub(in crate::engine) fn append_for(&self, project: ProjectId, record: &Record) -> Seq {
        let seq = self.append(record);
        self.core.marks.note(project, seq);
        seq
    }

    /// For a record that is no one project's.
    pub(in crate::engine) fn append(&self, record: &Record) -> Seq {
        let encoded = codec::encode(record);
        self.core.backlog.expect(encoded.len());
        let seq = self.core.log.append(&encoded);
        self.note_unfolded(seq, encoded.len());
        seq
    }
}
