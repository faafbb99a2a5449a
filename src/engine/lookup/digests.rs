//! Finding the run that a conversation belongs to. The store has every digest; this keeps the
//! latest, so that most turns read nothing.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashSet;
use parking_lot::Mutex;
use wal::Seq;

use crate::domain::conversation::{Digest, Lead};
use crate::domain::id::{Id, RunId};
use crate::domain::llm::Sureness;
use crate::engine::{Engine, Result};

/// It keeps one entry, of about 150 bytes, for this much of the memory budget.
const BUDGET_PER_ENTRY: usize = 16 << 10;
/// Of the runs that have one digest, this many of the newest are looked at.
const MOST_COMPARED: usize = 1024;

#[derive(Default)]
pub(in crate::engine) struct Digests(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    /// By digest and ordinal.
    runs: BTreeMap<(Digest, u64), Known>,
    /// Oldest first.
    order: VecDeque<(Digest, u64)>,
    /// The digests of which the store knows no more than `runs` does. Examples in a prompt look
    /// like answers, and come with every request.
    complete: HashSet<Digest>,
}

struct Known {
    run: RunId,
    /// Whether no request has gone on from here. Two conversations can be equal so far, and each
    /// then takes one of their runs.
    is_open: bool,
    /// The record that has it.
    seq: Seq,
}

/// What a lookup does with the run that it finds.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Finding {
    /// The request goes on from that turn.
    Continues,
    /// Any run that has the digest will do.
    Any,
}

impl Recent {
    fn insert(&mut self, engine: &Engine, digest: Digest, known: Known) {
        let (key, most) =
            ((digest, known.run.ordinal()), engine.memory().limit() / BUDGET_PER_ENTRY);
        if self.runs.insert(key, known).is_none() {
            self.order.push_back(key);
        }
        let folded = engine.core.backlog.folded();
        // A few at a time, and only what the store has.
        for _ in 0..2 {
            let is_full = self.order.len() > most;
            let Some(oldest) = self.order.pop_front_if(|_| is_full) else { return };
            if self.runs[&oldest].seq > folded {
                self.order.push_back(oldest);
            } else {
                self.runs.remove(&oldest);
                self.complete.remove(&oldest.0);
            }
        }
    }

    /// An error means that the store may know better.
    fn find(
        &mut self,
        leads: &[Lead],
        finding: Finding,
        is_read: bool,
    ) -> Result<Option<RunId>, ()> {
        for Lead { digest, sureness, .. } in leads {
            let runs = self.runs.range_mut((*digest, 0)..=(*digest, u64::MAX));
            let (is_loose, mut newest, mut count) = (*sureness == Sureness::Loose, None, 0);
            for (_, known) in runs.rev().take(if is_loose { 2 } else { MOST_COMPARED }) {
                if !is_loose && (finding == Finding::Any || std::mem::take(&mut known.is_open)) {
                    return Ok(Some(known.run));
                }
                (newest, count) = (newest.or(Some(known.run)), count + 1);
            }
            // Words that several runs have said tell none of them.
            if is_loose && count > 1 {
                continue;
            } else if !is_read && !self.complete.contains(digest) {
                return Err(());
            } else if newest.is_some() {
                return Ok(newest);
            }
        }
        Ok(None)
    }
}

impl Digests {
    /// Call it once record `seq`, which has them, is appended.
    pub fn add(&self, engine: &Engine, digests: &[Digest], run: RunId, seq: Seq) {
        if !digests.is_empty() {
            let mut recent = self.0.lock();
            for digest in digests {
                recent.insert(engine, *digest, Known { run, is_open: true, seq });
            }
        }
    }

    /// For a digest that is never stored.
    pub fn take_from_memory(&self, digest: Digest) -> Option<RunId> {
        let mut recent = self.0.lock();
        let runs =
            recent.runs.range_mut((digest, 0)..=(digest, u64::MAX)).rev().take(MOST_COMPARED);
        let open = runs.map(|(_, known)| known).find(|known| known.is_open)?;
        open.is_open = false;
        Some(open.run)
    }

    /// Whether every one of these leads to some run.
    pub async fn knows_all(&self, engine: &Engine, mut digests: Vec<Digest>) -> Result<bool> {
        {
            let mut recent = self.0.lock();
            digests.retain(|own| {
                !matches!(recent.find(&[(*own).into()], Finding::Any, true), Ok(Some(_)))
            });
        }
        if digests.is_empty() {
            return Ok(true);
        }
        // What memory has let go of, the store has.
        let stored = engine.read(move |view| {
            digests.iter().try_fold(true, |all, own| Ok(all && view.has_digest(own)?))
        });
        Box::pin(stored).await
    }

    /// The run of the first of `leads` that has one. It may have been erased since.
    pub async fn find(
        &self,
        engine: &Engine,
        leads: &[Lead],
        finding: Finding,
    ) -> Result<Option<RunId>> {
        let known = self.0.lock().find(leads, finding, false);
        if let Ok(found) = known {
            return Ok(found);
        }
        let (wanted, for_reader) = (leads.to_vec(), engine.clone());
        let stored = Box::pin(engine.read(move |view| {
            let runs = wanted.iter().map(|lead| view.runs_of_digest(&lead.digest));
            Ok((
                runs.collect::<Result<Vec<_>, _>>()?,
                for_reader.core.backlog.folded() <= view.folded()?,
            ))
        }));
        let (stored, is_current) = stored.await?;
        let mut recent = self.0.lock();
        if recent.complete.len() > engine.memory().limit() / BUDGET_PER_ENTRY {
            recent.complete.clear();
        }
        for (Lead { digest, .. }, runs) in leads.iter().zip(stored) {
            recent.complete.extend(is_current.then_some(*digest));
            for (run, is_open) in runs {
                if !recent.runs.contains_key(&(*digest, run.ordinal())) {
                    recent.insert(engine, *digest, Known { run, is_open, seq: 0 });
                }
            }
        }
        Ok(recent.find(leads, finding, true).unwrap_or_default())
    }
}
