//! The one memory budget. Whatever a client can make large is charged to its project's account
//! before the memory is taken, and given back when the charge is dropped.
//!
//! A project may hold only a multiple of what is still free. So it gets most of the budget while it
//! is alone, and however much it asks for, it leaves some for the next.

mod compiling;
mod machine;
mod process;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};

pub use self::compiling::{Footprint, compile_once};
pub use self::machine::machine_limit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Requests,
    Answers,
    Compiled,
    Runs,
    Counters,
    Agents,
}

impl Use {
    pub const ALL: [Self; 6] =
        [Self::Requests, Self::Answers, Self::Compiled, Self::Runs, Self::Counters, Self::Agents];

    pub fn name(self) -> &'static str {
        ["requests", "answers", "compiled", "runs", "counters", "agents"][self as usize]
    }

    /// Whether it outlasts the request that caused it.
    fn is_kept(self) -> bool {
        !matches!(self, Self::Requests | Self::Answers)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{why} (`max_memory_bytes` is {limit}), and nothing was changed; {cure}, or raise the setting"
)]
pub struct MemoryFull {
    why: &'static str,
    cure: &'static str,
    limit: usize,
}

impl MemoryFull {
    pub fn because(self, why: &'static str, cure: &'static str) -> Self {
        Self { why, cure, ..self }
    }
}

/// A cheap handle that any thread may use.
#[derive(Clone)]
pub struct MemoryBudget {
    totals: Arc<Totals>,
    accounts: Arc<RwLock<HashMap<u64, Account>>>,
}

struct Totals {
    limit: usize,
    used: AtomicUsize,
    /// How far the process is past three quarters of the limit, whatever has been charged.
    excess: AtomicUsize,
    refusals: AtomicU64,
}

impl Totals {
    /// The rest is for the caches, the connections and threads, and the allocator's slack.
    fn chargeable(&self) -> usize {
        self.limit / 8 * 3
    }

    /// The excess never takes the last of it, which serves the projects that hold little.
    fn free_beside(&self, used: usize) -> usize {
        let free = self.chargeable().saturating_sub(used);
        free.saturating_sub(self.excess.load(Relaxed)).max(free.min(self.limit / 32))
    }

    fn is_spent(&self) -> bool {
        self.excess.load(Relaxed) > self.limit / 4
    }

    fn free(&self) -> usize {
        self.free_beside(self.used.load(Relaxed))
    }
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(machine_limit())
    }
}

impl MemoryBudget {
    /// `limit` is for the whole process.
    pub fn new(limit: usize) -> Self {
        let (used, excess, refusals) = Default::default();
        let totals = Arc::new(Totals { limit, used, excess, refusals });
        Self { totals, accounts: Arc::default() }
    }

    pub fn limit(&self) -> usize {
        self.totals.limit
    }

    pub fn used_for(&self, purpose: Use) -> usize {
        self.accounts.read().values().map(|account| account.used_for(purpose)).sum()
    }

    /// Whether the process is near the limit, whatever has been charged.
    pub fn is_nearly_spent(&self) -> bool {
        self.totals.excess.load(Relaxed) > 0
    }

    /// Whether it is past the limit.
    pub fn is_spent(&self) -> bool {
        self.totals.is_spent()
    }

    fn note_taken(&self, bytes: usize) {
        self.totals.excess.store(bytes.saturating_sub(self.limit() / 4 * 3), Relaxed);
    }

    pub fn refusals(&self) -> u64 {
        self.totals.refusals.load(Relaxed)
    }

    /// `owner` is a project's ordinal, or [`Account::NO_PROJECT`].
    pub fn account(&self, owner: u64) -> Account {
        if let Some(account) = self.accounts.read().get(&owner) {
            return account.clone();
        }
        let (totals, (used, by_use, known)) = (self.totals.clone(), Default::default());
        let open = || Account(Arc::new(Balance { totals, used, by_use, known }));
        self.accounts.write().entry(owner).or_insert_with(open).clone()
    }
}

/// What one project holds.
#[derive(Clone)]
pub struct Account(Arc<Balance>);

struct Balance {
    totals: Arc<Totals>,
    used: AtomicUsize,
    by_use: [AtomicUsize; Use::ALL.len()],
    known: Mutex<compiling::Known>,
}

impl Account {
    /// The owner of what is held for callers whose project is not known.
    pub const NO_PROJECT: u64 = u64::MAX;

    pub fn empty(&self, purpose: Use) -> Charge {
        Charge { account: self.clone(), purpose, bytes: 0 }
    }

    pub fn charge(&self, purpose: Use, bytes: usize) -> Result<Charge, MemoryFull> {
        let mut charge = self.empty(purpose);
        charge.resize(bytes).map(|()| charge)
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub fn used_for(&self, purpose: Use) -> usize {
        self.0.by_use[purpose as usize].load(Relaxed)
    }

    /// Whether it holds so much for this purpose that it should let go of what it can.
    pub fn is_hoarding(&self, purpose: Use) -> bool {
        self.used_for(purpose) > self.0.totals.free() / 2
    }

    /// The largest charge that would be granted now.
    pub fn room(&self, purpose: Use) -> usize {
        self.room_beside(purpose, self.used(), self.0.totals.free())
    }

    /// The largest charge that would be granted if nothing else were held.
    pub fn most(&self, purpose: Use) -> usize {
        self.room_beside(purpose, 0, self.0.totals.chargeable())
    }

    /// For memory that is charged only once it has been taken.
    pub fn has_room(&self, purpose: Use, bytes: usize) -> Result<(), MemoryFull> {
        if bytes == 0 || bytes <= self.room(purpose) { Ok(()) } else { Err(self.refuse()) }
    }

    /// Counts a refusal, and gives the error for it.
    pub fn refuse(&self) -> MemoryFull {
        self.0.totals.refusals.fetch_add(1, Relaxed);
        let why = "this project has used its share of the server's memory";
        MemoryFull { why, cure: "retry later, send less", limit: self.0.totals.limit }
    }

    /// For requests and answers a project may hold twice what is free. What it keeps stops at what
    /// would be free without those, which leaves room for the requests that would free it.
    fn room_beside(&self, purpose: Use, own: usize, free: usize) -> usize {
        // The largest `room` for which `held + room <= multiple * (free - room)`.
        let room = |multiple: usize, free: usize, held: usize| {
            multiple.saturating_mul(free).saturating_sub(held) / (multiple + 1)
        };
        if !purpose.is_kept() {
            return room(2, free, own);
        }
        let passing = own.min(self.used_for(Use::Requests) + self.used_for(Use::Answers));
        let room = room(1, free + passing, own - passing).min(room(3, free, own));
        // These cannot be dropped, so they must leave the project room to compile and to run.
        let lasting = own.min(self.used_for(Use::Counters) + self.used_for(Use::Agents));
        match purpose {
            Use::Counters | Use::Agents => {
                room.min((self.0.totals.chargeable() / 4).saturating_sub(lasting))
            }
            _ => room,
        }
    }
}

/// Memory held on an account, until this is dropped.
#[must_use]
pub struct Charge {
    account: Account,
    purpose: Use,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    pub fn grow(&mut self, more: usize) -> Result<(), MemoryFull> {
        self.resize(self.bytes.saturating_add(more))
    }

    /// Shrinking never fails. A refused charge stays as it was.
    pub fn resize(&mut self, bytes: usize) -> Result<(), MemoryFull> {
        let (before, more) = (self.bytes, bytes.saturating_sub(self.bytes));
        // Looking first keeps a hopeless charge from crowding out others, even for a moment.
        self.account.has_room(self.purpose, more)?;
        let (own, all) = self.set(bytes);
        let free = self.account.0.totals.free_beside(all);
        if more > self.account.room_beside(self.purpose, own, free) {
            self.set(before);
            return Err(self.account.refuse());
        }
        Ok(())
    }

    /// Whether the process is past its limit, and the project has much else in flight. Then even a
    /// body or an answer, which no lack of room in the account refuses, must wait.
    pub fn is_held_back(&self) -> bool {
        let Balance { totals, .. } = &*self.account.0;
        let in_flight =
            || self.account.used_for(Use::Requests) + self.account.used_for(Use::Answers);
        totals.is_spent() && in_flight().saturating_sub(self.bytes) > totals.limit / 32
    }

    /// For memory that is already taken. Later charges are refused in its place.
    pub fn force(&mut self, bytes: usize) {
        self.set(bytes);
    }

    /// Returns what the account, and all accounts, held before.
    fn set(&mut self, bytes: usize) -> (usize, usize) {
        // Adding the wrapped difference subtracts when the charge shrinks.
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change == 0 {
            return (0, 0);
        }
        let Balance { totals, used, by_use, .. } = &*self.account.0;
        by_use[self.purpose as usize].fetch_add(change, Relaxed);
        (used.fetch_add(change, Relaxed), totals.used.fetch_add(change, Relaxed))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes for {}", self.bytes, self.purpose.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all_it_can_get(account: &Account, purpose: Use) -> Charge {
        let mut charge = account.empty(purpose);
        while charge.grow(1).is_ok() {}
        charge
    }

    #[test]
    fn a_greedy_project_leaves_room_for_the_next() {
        let budget = MemoryBudget::new(7200);
        let held = [0, 1, 2].map(|owner| all_it_can_get(&budget.account(owner), Use::Answers));
        assert_eq!(held.each_ref().map(Charge::bytes), [1800, 600, 200]);
        assert_eq!((budget.used_for(Use::Answers), budget.refusals()), (2600, 3));
        drop(held);
        assert_eq!(budget.account(2).room(Use::Answers), 1800);
    }

    #[test]
    fn what_a_project_keeps_leaves_room_for_its_requests() {
        let account = MemoryBudget::new(7200).account(0);
        let kept = all_it_can_get(&account, Use::Runs);
        assert_eq!((kept.bytes(), account.room(Use::Requests)), (1350, 450));
        let refusal = account.charge(Use::Counters, usize::MAX).unwrap_err();
        assert!(refusal.to_string().contains("`max_memory_bytes` is 7200"));
    }

    #[test]
    fn a_flood_of_answers_leaves_its_project_room_to_keep_more() {
        let budget = MemoryBudget::new(7200);
        let held = [Use::Answers, Use::Runs].map(|own| all_it_can_get(&budget.account(0), own));
        assert_eq!(held.each_ref().map(Charge::bytes), [1800, 225]);
        assert_eq!(budget.account(1).room(Use::Answers), 450);
    }

    #[test]
    fn what_cannot_be_dropped_leaves_room_to_compile() {
        let account = MemoryBudget::new(7200).account(0);
        let lasting = all_it_can_get(&account, Use::Counters);
        let rooms = [Use::Agents, Use::Compiled].map(|purpose| account.room(purpose));
        assert_eq!((lasting.bytes(), rooms), (675, [0, 675]));
    }

    #[test]
    fn a_process_near_its_limit_refuses_those_who_hold_much_and_no_one_else() {
        let budget = MemoryBudget::new(6400);
        let [large, small] = [0, 1].map(|owner| budget.account(owner));
        let (_held, most) = (large.charge(Use::Runs, 600).unwrap(), large.most(Use::Runs));
        budget.note_taken(6400);
        assert_eq!([large.room(Use::Runs), small.room(Use::Runs)], [0, 100]);
        assert!(large.is_hoarding(Use::Runs) && large.most(Use::Runs) == most);
        budget.note_taken(4800);
        assert_eq!(large.room(Use::Runs), 600);
    }

    #[test]
    fn a_process_past_its_limit_holds_back_those_with_much_in_flight() {
        let budget = MemoryBudget::new(6400);
        let [busy, quiet] = [0, 1].map(|owner| budget.account(owner));
        let (first, _kept) = (busy.charge(Use::Answers, 300), quiet.charge(Use::Runs, 300));
        let all = [first.unwrap(), busy.empty(Use::Requests), quiet.empty(Use::Requests)];
        budget.note_taken(6400);
        assert_eq!(all.each_ref().map(Charge::is_held_back), [false; 3]);
        budget.note_taken(6401);
        assert_eq!(all.each_ref().map(Charge::is_held_back), [false, true, false]);
    }

    #[test]
    fn racing_charges_stay_within_the_budget_and_add_up() {
        let (budget, granted) = (MemoryBudget::new(8000), AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let (account, granted) = (budget.account(seed % 2), &granted);
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    for bytes in (0..5000).map(|_| random.usize(..2500)) {
                        if let Ok(_held) = account.charge(Use::Requests, bytes) {
                            assert!(granted.fetch_add(bytes, Relaxed) + bytes <= 3000);
                            granted.fetch_sub(bytes, Relaxed);
                        }
                    }
                });
            }
        });
        assert_eq!((budget.used_for(Use::Requests), budget.account(0).used()), (0, 0));
    }
}
