//! The computer under the engine: its disk, its clock and its settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use checkrein::domain::time::Timestamp;
use checkrein::engine::{Engine, Machinery, Options};
use checkrein::store;
use fastrand::Rng;
use wal::Disk;
use wal::fake::FakeDisk;

use crate::commands::{RETENTION, prices};
use crate::model::{DAY, HOUR, MINUTE, Millis};
use crate::sabotage::{Sabotage, SabotagedDisk};

pub const REFUSED: &str = "a start was refused with no fault on the disk";

const AMPLE: u64 = 1 << 40;
const FREE_FLOOR: u64 = 64 << 10;
const NEVER: u64 = u64::MAX;

pub struct Machine {
    disk: FakeDisk,
    pub sabotage: Option<Sabotage>,
    clock: Arc<AtomicU64>,
    /// The latest that the clock has read.
    pub latest: Millis,
    /// The operation at which the disk will fail or lose power.
    fault_at: u64,
    is_tight: bool,
}

impl Machine {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let (disk, latest) = (FakeDisk::new(seed), 20_000 * DAY);
        disk.set_capacity(AMPLE);
        let clock = Arc::new(AtomicU64::new(latest));
        Self { disk, sabotage, clock, latest, fault_at: NEVER, is_tight: false }
    }

    /// Starts an engine, through more crashes if luck has it so, which it adds to `events`.
    pub fn recover(
        &mut self,
        random: &mut Rng,
        events: &mut Vec<&'static str>,
    ) -> Result<(Engine, Machinery), String> {
        let opened = loop {
            if random.u8(..5) < 2 {
                self.plan_fault(random, 70);
            }
            match (self.open(random), self.fault()) {
                (Ok(opened), _) if !self.is_down() => break opened,
                (Err(error), None) => return Err(format!("{REFUSED}: {error}")),
                _ => events.extend(["a crash during recovery", self.restart(random)]),
            }
            self.loosen();
        };
        self.cancel_fault();
        self.loosen();
        Ok(opened)
    }

    /// Each start has other settings, all small enough that every limit is met often.
    fn open(&self, random: &mut Rng) -> Result<(Engine, Machinery), store::Error> {
        let (clock, prefill) = (self.clock.clone(), random.bool());
        let mut one_of = |choices: [u64; 3]| choices[random.usize(..3)];
        let options = Options {
            clock: Arc::new(move || Timestamp::from_millis(clock.load(Relaxed))),
            log: wal::Options { segment_bytes: one_of([600, 4_000, 40_000]), prefill },
            run_memory_bytes: one_of([0, 2_000, 1 << 20]) as usize,
            store_cache_bytes: one_of([32 << 10, 256 << 10, 8 << 20]) as usize,
            unload_after: Duration::from_secs(one_of([0, 1, 4])),
            min_free_bytes: one_of([0, FREE_FLOOR, FREE_FLOOR]),
            retention: Some(Duration::from_millis(RETENTION)),
            wipe_after: Duration::from_secs(one_of([0, 30, 600])),
            prices: prices().into(),
            ..Options::default()
        };
        let disk: Arc<dyn Disk> = match self.sabotage {
            Some(sabotage) => Arc::new(SabotagedDisk(self.disk.clone(), sabotage)),
            None => Arc::new(self.disk.clone()),
        };
        Engine::open_stepped(disk, options)
    }

    pub fn now(&self) -> Millis {
        self.clock.load(Relaxed)
    }

    pub fn set_clock(&mut self, now: Millis) {
        self.clock.store(now, Relaxed);
        self.latest = self.latest.max(now);
    }

    /// It never goes back more than a day from the latest reading, since counters that have
    /// been closed for longer may or may not have been dropped.
    pub fn jump_clock(&mut self, random: &mut Rng) -> &'static str {
        let span = [MINUTE, 15 * MINUTE, 15 * MINUTE, 2 * HOUR, 9 * DAY][random.usize(..5)];
        let (span, forward) = (random.u64(..span), random.u8(..3) > 0);
        let back = (self.now() - span).max(self.latest - DAY);
        self.set_clock(if forward { self.now() + span } else { back });
        if forward { "the clock jumps forward" } else { "the clock jumps back" }
    }

    /// Plans a loss of power or a failure within the next `operations` of the disk.
    pub fn plan_fault(&mut self, random: &mut Rng, operations: u64) {
        let after = random.u64(1..=operations);
        self.cancel_fault();
        self.fault_at = self.disk.operations() + after;
        if random.u8(..3) == 0 { self.disk.fail_after(after) } else { self.disk.crash_after(after) }
    }

    pub fn cancel_fault(&mut self) {
        self.fault_at = NEVER;
        self.disk.crash_after(NEVER);
        self.disk.fail_after(NEVER);
    }

    /// Why the disk may have given an error, if it may have.
    pub fn fault(&self) -> Option<&'static str> {
        if self.disk.is_down() {
            Some("the power goes in an operation")
        } else if self.disk.operations() >= self.fault_at {
            Some("an operation fails")
        } else {
            self.is_tight.then_some("the disk fills")
        }
    }

    pub fn is_down(&self) -> bool {
        self.disk.is_down()
    }

    pub fn is_tight(&self) -> bool {
        self.is_tight
    }

    pub fn tighten(&mut self, random: &mut Rng) {
        self.loosen();
        let Ok(free) = self.disk.free_bytes() else { return };
        let room = [2_000, FREE_FLOOR][random.usize(..2)];
        self.disk.set_capacity(AMPLE - free + random.u64(..room));
        self.is_tight = true;
    }

    pub fn loosen(&mut self) {
        self.disk.set_capacity(AMPLE);
        self.is_tight = false;
    }

    /// Whatever still holds the old disk can no longer change anything.
    pub fn restart(&mut self, random: &mut Rng) -> &'static str {
        let loses_power = random.u8(..3) > 0;
        self.disk = if loses_power { self.disk.lose_power() } else { self.disk.kill_process() };
        self.fault_at = NEVER;
        if loses_power { "unsynced data is torn" } else { "unsynced data stays in view" }
    }
}
