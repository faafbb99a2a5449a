//! A limit that projects share fairly, as do the keys of one project.
//!
//! Anyone may use all of a `Capacity` that no one else wants. What makes it fair:
//!
//! - Past the limit there is a reserve, for those who hold little. So a newcomer finds room at
//!   once, however long the others keep theirs. A project borrows at most half of what it finds.
//! - Room that comes free goes to the waiting project that holds least, and in it to the key that
//!   holds least. Equals take turns.
//!
//! While at least half is free, taking room is one atomic operation and no one's name is recorded.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::requester::Party;

/// So that a small pool has a place for each of several newcomers.
const LEAST_RESERVE: usize = 8;

pub struct Capacity {
    size: usize,
    /// All that is held, except from the reserve.
    used: AtomicUsize,
    has_waiters: AtomicBool,
    ledger: Mutex<Ledger>,
}

/// What is held under a name.
#[derive(Clone, Copy, Default, PartialEq)]
struct Held {
    common: usize,
    borrowed: usize,
}

#[derive(Default)]
struct Ledger {
    total: Held,
    projects: HashMap<u64, Held>,
    keys: HashMap<Party, Held>,
    /// None is empty.
    queues: BTreeMap<Party, Queue>,
    /// Counts arrivals and grants.
    clock: u64,
}

struct Queue {
    served_at: u64,
    /// By time of arrival.
    waiters: BTreeMap<u64, (usize, oneshot::Sender<Held>)>,
}

/// A part of a `Capacity`. Dropping it gives that back.
pub struct Share {
    of: Arc<Capacity>,
    party: Party,
    unnamed: usize,
    named: Held,
}

impl Held {
    fn sum(self) -> usize {
        self.common + self.borrowed
    }

    fn plus(self, more: Self) -> Self {
        Self { common: self.common + more.common, borrowed: self.borrowed + more.borrowed }
    }

    fn minus(self, less: Self) -> Self {
        Self { common: self.common - less.common, borrowed: self.borrowed - less.borrowed }
    }
}

impl Ledger {
    fn held_by(&self, party: Party) -> (Held, Held) {
        let project = self.projects.get(&party.project).copied().unwrap_or_default();
        (project, self.keys.get(&party).copied().unwrap_or_default())
    }

    fn enter(&mut self, party: Party, change: impl Fn(Held) -> Held) {
        fn set<Name: Hash + Eq>(all: &mut HashMap<Name, Held>, name: Name, held: Held) {
            _ = if held == Held::default() { all.remove(&name) } else { all.insert(name, held) };
        }
        let (project, key) = self.held_by(party);
        self.total = change(self.total);
        set(&mut self.projects, party.project, change(project));
        set(&mut self.keys, party, change(key));
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn remove_waiter(
        &mut self,
        party: Party,
        arrived_at: u64,
    ) -> Option<(usize, oneshot::Sender<Held>)> {
        let queue = self.queues.get_mut(&party)?;
        let waiter = queue.waiters.remove(&arrived_at);
        if queue.waiters.is_empty() {
            self.queues.remove(&party);
        }
        waiter
    }
}

impl Capacity {
    pub fn new(size: usize) -> Arc<Self> {
        let (used, has_waiters, ledger) = Default::default();
        Arc::new(Self { size: size.min(usize::MAX / 4), used, has_waiters, ledger })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn empty_share(self: &Arc<Self>, party: Party) -> Share {
        Share { of: self.clone(), party, unnamed: 0, named: Held::default() }
    }

    pub fn may_borrow(&self, party: Party) -> bool {
        self.allowance(&self.ledger.lock(), party) > 0
    }

    /// While it is short of room, the projects that hold a quarter of it or more.
    pub fn crowding_projects(&self) -> Vec<u64> {
        if !self.has_waiters.load(SeqCst) && self.used.load(SeqCst) < self.size {
            return Vec::new();
        }
        let ledger = self.ledger.lock();
        let large = ledger.projects.iter().filter(|(_, held)| held.sum() >= self.size / 4);
        large.map(|(project, _)| *project).collect()
    }

    fn take_within(&self, bound: usize, amount: usize) -> bool {
        let fitting = |used: usize| used.checked_add(amount).filter(|sum| *sum <= bound);
        self.used.fetch_update(SeqCst, SeqCst, fitting).is_ok()
    }

    /// The most that `party` may take from the reserve now.
    fn allowance(&self, ledger: &Ledger, party: Party) -> usize {
        let free = self.size.max(LEAST_RESERVE) - ledger.total.borrowed;
        let (project, key) = ledger.held_by(party);
        let of_project = free.saturating_sub(project.borrowed).div_ceil(2);
        match key.sum() {
            0 => of_project,
            held => of_project.min((free.min(self.size) / 4).saturating_sub(held)),
        }
    }

    /// `is_next` says that no waiter has a better claim.
    fn grant(
        &self,
        ledger: &mut Ledger,
        party: Party,
        amount: usize,
        is_next: bool,
    ) -> Option<Held> {
        // More than half may never fit, so it is given once nothing else is held by name.
        let is_alone = ledger.total.common == 0;
        let bound = if is_alone { usize::MAX } else { self.size };
        let held = if is_next && self.take_within(bound, amount) {
            Held { common: amount, borrowed: 0 }
        } else if amount <= self.allowance(ledger, party) {
            Held { common: 0, borrowed: amount }
        } else {
            return None;
        };
        ledger.enter(party, |before| before.plus(held));
        Some(held)
    }

    fn serve_waiters(&self, ledger: &mut Ledger) {
        while self.serve_one(ledger).is_some() {}
        self.has_waiters.store(!ledger.queues.is_empty(), SeqCst);
    }

    fn serve_one(&self, ledger: &mut Ledger) -> Option<()> {
        let firsts = ledger.queues.iter().filter_map(|(&party, queue)| {
            let (&arrived_at, &(amount, _)) = queue.waiters.first_key_value()?;
            let (project, key) = ledger.held_by(party);
            Some(((project.sum(), key.sum(), queue.served_at), party, arrived_at, amount))
        });
        let next = firsts.clone().min()?;
        let borrower = firsts.filter(|&(_, party, _, n)| n <= self.allowance(ledger, party)).min();
        let (party, arrived_at, held) = [Some(next), borrower].into_iter().flatten().find_map(
            |first @ (_, party, arrived_at, amount)| {
                Some((party, arrived_at, self.grant(ledger, party, amount, first == next)?))
            },
        )?;
        let now = ledger.tick();
        ledger.queues.get_mut(&party)?.served_at = now;
        let (_, sender) = ledger.remove_waiter(party, arrived_at)?;
        assert!(sender.send(held).is_ok(), "a waiter leaves the queue before it stops listening");
        Some(())
    }

    fn give_back(&self, party: Party, unnamed: usize, named: Held) {
        if named == Held::default() {
            self.used.fetch_sub(unnamed, SeqCst);
            if self.has_waiters.load(SeqCst) {
                self.serve_waiters(&mut self.ledger.lock());
            }
            return;
        }
        let mut ledger = self.ledger.lock();
        self.used.fetch_sub(unnamed + named.common, SeqCst);
        ledger.enter(party, |before| before.minus(named));
        self.serve_waiters(&mut ledger);
    }
}

impl Share {
    pub fn amount(&self) -> usize {
        self.unnamed + self.named.sum()
    }

    /// Succeeds only if half stays free. Those who hold a part and then wait for the rest take
    /// their part this way, so that they cannot block each other.
    pub fn grow_if_plentiful(&mut self, more: usize) -> bool {
        let taken = self.of.take_within(self.of.size / 2, more);
        self.unnamed += if taken { more } else { 0 };
        taken
    }

    pub fn try_grow(&mut self, more: usize) -> bool {
        if self.grow_if_plentiful(more) {
            return true;
        }
        let mut ledger = self.of.ledger.lock();
        let is_next = ledger.queues.is_empty();
        let held = self.of.grant(&mut ledger, self.party, more, is_next);
        self.named = self.named.plus(held.unwrap_or_default());
        held.is_some()
    }

    pub async fn grow(&mut self, more: usize) {
        if self.grow_if_plentiful(more) {
            return;
        }
        let mut waiting = Waiting::begin(&self.of, self.party, more);
        let held = (&mut waiting.granted).await.expect("only a waiter itself leaves the queue");
        self.named = self.named.plus(held);
    }

    /// For what is already in use. Gives false if that is far past the limit, and must be let go.
    pub fn overdraw(&mut self, more: usize) -> bool {
        if self.try_grow(more) {
            return true;
        }
        let mut ledger = self.of.ledger.lock();
        let borrowed = more.min(self.of.allowance(&ledger, self.party));
        let held = Held { common: more - borrowed, borrowed };
        ledger.enter(self.party, |before| before.plus(held));
        self.named = self.named.plus(held);
        self.of.used.fetch_add(held.common, SeqCst) < 2 * self.of.size
    }

    pub fn shrink_to(&mut self, amount: usize) {
        let mut excess = self.amount().saturating_sub(amount);
        if excess == 0 {
            return;
        }
        let parts = [&mut self.named.borrowed, &mut self.named.common, &mut self.unnamed];
        let [borrowed, common, unnamed] = parts.map(|part| {
            let given = excess.min(*part);
            (*part, excess) = (*part - given, excess - given);
            given
        });
        self.of.give_back(self.party, unnamed, Held { common, borrowed });
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// A place in a queue. Dropping it leaves the queue, and gives back a grant that came too late.
struct Waiting<'a> {
    of: &'a Capacity,
    party: Party,
    arrived_at: u64,
    granted: oneshot::Receiver<Held>,
}

impl<'a> Waiting<'a> {
    fn begin(of: &'a Capacity, party: Party, amount: usize) -> Self {
        let ((sender, granted), mut ledger) = (oneshot::channel(), of.ledger.lock());
        let arrived_at = ledger.tick();
        let new_queue = || Queue { served_at: arrived_at, waiters: BTreeMap::new() };
        let queue = ledger.queues.entry(party).or_insert_with(new_queue);
        queue.waiters.insert(arrived_at, (amount, sender));
        // Before looking for room, so that room which comes free meanwhile is not missed.
        of.has_waiters.store(true, SeqCst);
        of.serve_waiters(&mut ledger);
        Self { of, party, arrived_at, granted }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.granted.is_terminated() {
            return;
        }
        let mut ledger = self.of.ledger.lock();
        ledger.remove_waiter(self.party, self.arrived_at);
        self.of.serve_waiters(&mut ledger);
        drop(ledger);
        if let Ok(held) = self.granted.try_recv() {
            self.of.give_back(self.party, 0, held);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::LocalBoxFuture;

    use super::*;

    type Asking = LocalBoxFuture<'static, Share>;

    fn party(project: u64, key: u64) -> Party {
        Party { project, key }
    }

    fn take_all(capacity: &Arc<Capacity>, party: Party) -> Vec<Share> {
        let one = || Some(capacity.empty_share(party)).and_then(|mut s| s.try_grow(1).then_some(s));
        std::iter::from_fn(one).collect()
    }

    fn ask(capacity: &Arc<Capacity>, party: Party, amount: usize) -> Result<Share, Asking> {
        let mut share = capacity.empty_share(party);
        poll(Box::pin(async move {
            share.grow(amount).await;
            share
        }))
    }

    fn poll(mut asking: Asking) -> Result<Share, Asking> {
        (&mut asking).now_or_never().ok_or(asking)
    }

    #[test]
    fn one_key_may_use_it_all_and_others_still_find_room() {
        for size in [1, 2, 4, 8, 4096] {
            let capacity = Capacity::new(size);
            let all = take_all(&capacity, party(0, 0));
            assert_eq!(all.len(), size);
            let of_many_keys =
                Vec::from_iter((1..500).map(|key| take_all(&capacity, party(0, key))));
            assert!(!of_many_keys[0].is_empty(), "another key of that project, of {size}");
            let others = [1, 2, 3].map(|project| take_all(&capacity, party(project, 0)));
            assert!(others.iter().all(|held| !held.is_empty()), "other projects, of {size}");
        }
    }

    #[test]
    fn room_that_comes_free_goes_to_whoever_holds_least() {
        let capacity = Capacity::new(100);
        let mut first = take_all(&capacity, party(0, 0));
        let _second = take_all(&capacity, party(1, 0));
        let backlog = Vec::from_iter((0..50).map(|_| ask(&capacity, party(0, 0), 1)));
        let later = Vec::from_iter((0..10).map(|_| ask(&capacity, party(1, 0), 1)));
        assert!(backlog.iter().chain(&later).all(Result::is_err));
        first.truncate(90);
        let served = |all: Vec<Result<Share, Asking>>| {
            Vec::from_iter(all.into_iter().map(|one| one.or_else(poll)))
        };
        let (backlog, later) = (served(backlog), served(later));
        assert!(backlog.iter().all(Result::is_err) && later.iter().all(Result::is_ok));
    }

    #[test]
    fn whatever_is_done_it_stays_bounded_and_serves_every_waiter_in_the_end() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let size = random.usize(1..60);
            let (capacity, mut all) = (Capacity::new(size), Vec::new());
            for _ in 0..200 {
                if random.u8(..3) > 0 || all.is_empty() {
                    let asker = party(random.u64(..3), random.u64(..3));
                    all.push(ask(&capacity, asker, random.usize(1..=size)));
                } else if let Ok(mut share) = all.swap_remove(random.usize(..all.len())) {
                    share.shrink_to(share.amount() / 2);
                    all.push(Ok(share));
                }
                if random.bool() {
                    all = all.into_iter().map(|one| one.or_else(poll)).collect();
                }
                let held: usize = all.iter().flatten().map(Share::amount).sum();
                assert!(held <= size + size / 2 + size.max(LEAST_RESERVE), "seed {seed}");
            }
            for _ in 0..=all.len() {
                all = all.into_iter().filter_map(Result::err).map(poll).collect();
            }
            assert!(all.is_empty(), "seed {seed}");
            let ledger = capacity.ledger.lock();
            assert!(
                ledger.keys.is_empty() && ledger.projects.is_empty() && ledger.queues.is_empty()
            );
            assert_eq!(capacity.used.load(SeqCst), 0);
        }
    }
}
