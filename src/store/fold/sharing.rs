//! Folding counters, balances and holds. They change often, so a round writes each row once.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Round;
use crate::domain::counter::{Bucket, Slot};
use crate::domain::id::{AgentId, Id, ReservationId, RunId};
use crate::domain::record::Fingerprint;
use crate::domain::run::{Hold, Reservation};
use crate::domain::spending::{Account, Movement, owner_hash};
use crate::store::Error;
use crate::store::index::{Tag, exists};
use crate::store::sharing::bucket_key;
use crate::store::tables::{BOOKS, COUNTERS, HOLDS, Key, Rows, TALLIES_OF_RUNS};

#[derive(Default)]
pub(super) struct PendingTotals {
    counts: HashMap<(Owner, Fingerprint), Counting>,
    movements: HashMap<Account, Movement>,
    /// `None` for one that has closed.
    holds: BTreeMap<(RunId, ReservationId), Option<Arc<Hold>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Owner {
    Run(RunId),
    Agent(AgentId, Bucket),
}

#[derive(Clone, Copy, Default)]
struct Counting {
    taken: u128,
    returned: u128,
}

impl Counting {
    fn applied_to(self, before: u128) -> u128 {
        before.saturating_add(self.taken).saturating_sub(self.returned)
    }
}

impl PendingTotals {
    pub fn count(&mut self, run: RunId, agent: AgentId, slot: &Slot, is_returned: bool) {
        let own = slot.buckets.is_none().then_some((Owner::Run(run), slot.counter));
        let shared = slot.places().map(|(bucket, counter)| (Owner::Agent(agent, bucket), counter));
        for place in shared.chain(own) {
            let Counting { taken, returned } = self.counts.entry(place).or_default();
            *if is_returned { returned } else { taken } += slot.amount;
        }
    }

    pub fn book(&mut self, account: Account, movement: Movement) {
        let sum = self.movements.entry(account).or_default();
        *sum = sum.plus(movement);
    }

    pub fn hold(&mut self, run: RunId, hold: Arc<Hold>) {
        self.holds.insert((run, hold.reservation.id), Some(hold));
    }

    pub fn release(&mut self, run: RunId, id: ReservationId) {
        // One that opened in this round, and did not lapse in it, was never written.
        if self.holds.remove(&(run, id)).flatten().is_none_or(|hold| hold.reservation.lapsed) {
            self.holds.insert((run, id), None);
        }
    }
}

impl Round<'_> {
    pub(super) fn lapse(&mut self, run: RunId, reservation: Reservation) -> Result<(), Error> {
        let mut hold = match self.shared.holds.remove(&(run, reservation.id)).flatten() {
            Some(hold) => Arc::unwrap_or_clone(hold),
            None => self.writer.require(HOLDS, &hold_key(run, reservation.id))?.1,
        };
        hold.reservation.lapsed = true;
        self.shared.hold(run, Arc::new(hold));
        Ok(())
    }

    /// In the order of their keys, which is quicker and the same every time.
    pub(super) fn close_shared(&mut self) -> Result<(), Error> {
        let PendingTotals { counts, movements, holds } = std::mem::take(&mut self.shared);
        for ((owner, counter), change) in BTreeMap::from_iter(counts) {
            self.save_count(owner, counter, change)?;
        }
        for (account, movement) in BTreeMap::from_iter(movements) {
            self.save_movement(&account, movement)?;
        }
        holds.into_iter().try_for_each(|((run, id), hold)| match hold {
            Some(hold) => {
                self.writer.put(HOLDS, &hold_key(run, id), &(run, Arc::unwrap_or_clone(hold)))
            }
            None => self.writer.delete(HOLDS, &hold_key(run, id)),
        })
    }

    fn save_count(
        &mut self,
        owner: Owner,
        counter: Fingerprint,
        change: Counting,
    ) -> Result<(), Error> {
        let (agent, bucket) = match owner {
            Owner::Agent(agent, bucket) => (agent, bucket),
            Owner::Run(run) => {
                let key = Key::of(run).and_bytes(&counter);
                let before = self.writer.get(TALLIES_OF_RUNS, &key)?.map_or(0, |(_, used)| used);
                return self.writer.put(
                    TALLIES_OF_RUNS,
                    &key,
                    &(counter, change.applied_to(before)),
                );
            }
        };
        let key = bucket_key(agent, bucket).and_bytes(&counter);
        let before = self.writer.get(COUNTERS, &key)?.map(|(.., used)| used);
        if before.is_none() {
            self.forget_at(bucket.forgotten_at(), COUNTERS, &key)?;
        }
        self.writer.put(COUNTERS, &key, &(bucket, counter, change.applied_to(before.unwrap_or(0))))
    }

    /// Takes a subject's name off its balances, if the agent has no run for it any more.
    pub(super) fn forget_subject(&mut self, agent: AgentId, subject: &str) -> Result<(), Error> {
        for of_agent in [Tag::RunOfAgent, Tag::ExecutionOfAgent] {
            if exists(&self.writer, &[Tag::subject(subject), of_agent(agent.ordinal())])? {
                return Ok(());
            }
        }
        let (mut rest, owner) = (Key::of(agent).prefix(), owner_hash(Some(subject)));
        loop {
            let next = self.writer.scan(BOOKS, rest.clone())?.next().transpose()?;
            let Some((_, (bucket, ..))) = next else { return Ok(()) };
            let key = bucket_key(agent, bucket).and_bytes(&owner);
            if let Some((.., balance)) = self.writer.get(BOOKS, &key)? {
                self.writer.put(BOOKS, &key, &(bucket, None, balance))?;
            }
            rest.start = bucket_key(agent, bucket).prefix().end;
        }
    }

    fn save_movement(&mut self, account: &Account, movement: Movement) -> Result<(), Error> {
        let subject = owner_hash(account.subject.as_deref());
        for bucket in account.buckets {
            let key = bucket_key(account.agent, bucket).and_bytes(&subject);
            let before = self.writer.get(BOOKS, &key)?.map(|(.., balance)| balance);
            if before.is_none() {
                self.forget_at(bucket.forgotten_at(), BOOKS, &key)?;
            }
            let after = before.unwrap_or_default().after(movement);
            self.writer.put(BOOKS, &key, &(bucket, account.subject.clone(), after))?;
        }
        Ok(())
    }
}

fn hold_key(run: RunId, id: ReservationId) -> Key {
    Key::of(run).and(id.ordinal())
}
