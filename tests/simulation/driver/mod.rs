//! One seed: start, check, work until something breaks, and start again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use checkrein::engine::Machinery;
use checkrein::engine::WipeState;
use checkrein::store::{self, Durability};
use fastrand::Rng;

use crate::client::{Client, Known};
use crate::commands::{self, Dice, Request};
use crate::invariants;
use crate::machine::Machine;
use crate::model::{DAY, Millis, State, Ticket, Visible};
use crate::observe;
use crate::oracle::{Oracle, Seen};
use crate::sabotage::Sabotage;
use crate::stepping::{finish, settle};

mod scripted;
mod traffic;

use traffic::Traffic;

/// What a set of seeds must reach to be worth anything.
pub const EVENTS: &[&str] = &[
    "the power goes in an operation",
    "an operation fails",
    "the disk fills",
    "a crash between operations",
    "a clean shutdown",
    "a crash during recovery",
    "unsynced data is torn",
    "unsynced data stays in view",
    "the clock jumps forward",
    "the clock jumps back",
    "a race",
    "a repeat",
    "an audit",
    "refused: disk_full",
    "a step of a wipe",
];

const CRASHES: usize = 10;
const ROUNDS_TO_ANSWER: usize = 10;
const STORY_LINES: usize = 60;

/// How often each thing happened.
pub type Tally = BTreeMap<String, u64>;

/// Why an engine's life ends.
#[derive(Debug)]
enum End {
    Crash(&'static str),
    Violation(String),
}

impl From<String> for End {
    fn from(violation: String) -> Self {
        Self::Violation(violation)
    }
}

struct Simulation<'a> {
    seed: u64,
    random: Rng,
    machine: Machine,
    oracle: Oracle,
    known: Rc<RefCell<Known>>,
    last_ticket: Ticket,
    /// Requests with idempotency keys, and the earliest that the clock has read since each.
    repeatable: Vec<(Request, Millis)>,
    story: Vec<String>,
    tally: &'a mut Tally,
}

/// One engine, from its start to its crash.
struct Life {
    client: Client,
    machinery: Machinery,
    traffic: Traffic,
}

pub fn simulate(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> Result<(), String> {
    let mut simulation = Simulation::new(seed, sabotage, tally);
    let outcome = actix::System::new().block_on(simulation.play());
    outcome.map_err(|violation| format!("{violation}\n{}", simulation.account()))
}

impl Drop for Simulation<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.account());
        }
    }
}

impl<'a> Simulation<'a> {
    fn new(seed: u64, sabotage: Option<Sabotage>, tally: &'a mut Tally) -> Self {
        fastrand::seed(seed); // For the engine's ids.
        Self {
            seed,
            random: Rng::with_seed(seed).fork(),
            machine: Machine::new(seed, sabotage),
            oracle: Oracle::new(),
            known: Rc::default(),
            last_ticket: 0,
            repeatable: Vec::new(),
            story: Vec::new(),
            tally,
        }
    }

    async fn play(&mut self) -> Result<(), String> {
        for _ in 0..CRASHES {
            let mut life = self.start().await?;
            let cause = match self.work(&mut life).await {
                End::Crash(cause) => cause,
                End::Violation(violation) => return Err(violation),
            };
            if cause == "a clean shutdown" {
                drop(life);
                settle().await;
            }
            self.note(cause);
            self.restart();
        }
        self.start().await.map(drop)
    }

    fn restart(&mut self) {
        let outcome = self.machine.restart(&mut self.random);
        self.note(outcome);
    }

    /// Recovers, and checks what is there.
    async fn start(&mut self) -> Result<Life, String> {
        let mut events = Vec::new();
        let recovered = self.machine.recover(&mut self.random, &mut events);
        events.into_iter().for_each(|event| self.note(event));
        let (engine, mut machinery) = recovered?;
        let client = Client::connect(engine, &mut machinery, self.known.clone()).await?;
        let mut life = Life { client, machinery, traffic: Traffic::default() };

        let seen = self.look(&mut life).await.map_err(|error| format!("a read failed: {error}"))?;
        self.check(&seen)?;
        self.oracle.recover(&seen)?;
        commands::check_outbox(&life.client, &seen.visible)?;
        Ok(life)
    }

    /// Reading expires the approvals and holds that are due, so the clock is hidden meanwhile.
    async fn look(&mut self, life: &mut Life) -> checkrein::engine::Result<Seen> {
        let (now, latest) = (self.machine.now(), self.machine.latest);
        let books = finish(&mut life.machinery, observe::present(life.client.clone())).await?;
        self.machine.set_clock(0);
        let rest = finish(&mut life.machinery, observe::everything(life.client.clone())).await;
        self.machine.set_clock(now);
        Ok(Seen { visible: Visible { books, ..rest? }, now, latest })
    }

    fn is_careful(&self) -> bool {
        self.seed % 2 == 1
    }

    fn check(&mut self, seen: &Seen) -> Result<(), String> {
        for met in std::mem::take(&mut self.known.borrow_mut().met) {
            *self.tally.entry(met).or_default() += 1;
        }
        invariants::check(&seen.visible, &self.known.borrow(), self.is_careful())
    }

    async fn work(&mut self, life: &mut Life) -> End {
        let turns = self.random.usize(10..200);
        let fault_turn = self.random.usize(..turns * 5 / 4);
        for turn in 0..turns {
            if turn == fault_turn {
                let within = [4, 20, 100][self.random.usize(..3)];
                self.machine.plan_fault(&mut self.random, within);
            }
            let outcome = self.turn(life).await;
            // Answers that slip out as the engine dies are promises too.
            let heard = life.traffic.collect(&mut self.oracle, &mut self.story, self.tally).await;
            match (outcome, heard) {
                (_, Err(violation)) => return violation.into(),
                (Err(end), _) => return end,
                (Ok(()), Ok(Some(error))) => return self.blame(&error),
                (Ok(()), Ok(None)) => {}
            }
        }
        if self.random.bool() {
            return End::Crash("a crash between operations");
        }
        life.machinery.log().close();
        let closed = self.flush(life).await.and_then(|()| self.step(life, Machinery::idle));
        let closed = closed.and_then(|()| self.step(life, |it| it.fold(Durability::Durable)));
        closed.err().unwrap_or(End::Crash("a clean shutdown"))
    }

    async fn turn(&mut self, life: &mut Life) -> Result<(), End> {
        self.machine.set_clock(self.machine.now() + self.random.u64(1..2_000));
        match self.random.u16(..1000) {
            0..580 => return self.send(life).await,
            580..600 => return self.wipe(life),
            600..820 => return self.step(life, |it| it.write().map(drop)),
            820..845 => return self.step(life, |it| it.fold(Durability::Visible)),
            845..875 => return self.step(life, |it| it.fold(Durability::Durable)),
            875..910 => return self.step(life, Machinery::idle),
            910..965 => (0..3).for_each(|_| life.client.engine.unload_idle_runs()),
            965..990 => {
                let jump = self.machine.jump_clock(&mut self.random);
                self.note(jump);
            }
            990..994 => return self.audit(life).await,
            994..997 => self.machine.tighten(&mut self.random),
            _ => self.machine.loosen(),
        }
        // A key is promised for a day.
        let now = self.machine.now();
        self.repeatable.iter_mut().for_each(|(_, earliest)| *earliest = now.min(*earliest));
        self.repeatable.retain(|(_, earliest)| now < earliest + DAY);
        Ok(())
    }

    fn step(
        &mut self,
        life: &mut Life,
        step: impl FnOnce(&mut Machinery) -> Result<(), store::Error>,
    ) -> Result<(), End> {
        let mut outcome = step(&mut life.machinery);
        if self.machine.sabotage == Some(Sabotage::EarlyRelease) {
            let log = life.machinery.log();
            outcome = outcome.and_then(|()| Ok(log.release(log.synced())?));
        }
        let carries_on = life.client.engine.is_ready() && !self.machine.is_down();
        match outcome {
            // Failing to prepare a spare segment costs only speed.
            Err(_) if carries_on && self.machine.fault().is_some() => Ok(()),
            Err(error) => Err(self.blame(&error)),
            Ok(()) if carries_on => Ok(()),
            Ok(()) => Err(self.blame(&"it has stopped")),
        }
    }

    fn wipe(&mut self, life: &mut Life) -> Result<(), End> {
        let (bytes, mut state) = (self.random.usize(1..100_000), None);
        self.step(life, |it| it.wipe(bytes).map(|own| state = Some(own)))?;
        if state == Some(WipeState::Copying) {
            self.note("a step of a wipe");
        }
        Ok(())
    }

    fn blame(&self, error: &dyn std::fmt::Display) -> End {
        let violation = || format!("the engine failed with no fault on the disk: {error}").into();
        self.machine.fault().map_or_else(violation, End::Crash)
    }

    /// Answers everything that is in flight, and lets the store catch up.
    async fn flush(&mut self, life: &mut Life) -> Result<(), End> {
        for _ in 0..ROUNDS_TO_ANSWER {
            self.step(life, |it| it.write().map(drop))?;
            let heard = life.traffic.collect(&mut self.oracle, &mut self.story, self.tally).await?;
            heard.map_or(Ok(()), |error| Err(self.blame(&error)))?;
            self.step(life, |it| it.fold(Durability::Visible))?;
            if life.traffic.is_empty() {
                return Ok(());
            }
            settle().await;
        }
        Err(String::from("a request was never answered").into())
    }

    async fn audit(&mut self, life: &mut Life) -> Result<(), End> {
        self.flush(life).await?;
        // The reading may crash after halting some orphans.
        let halt_orphans = |state: &mut State, now| {
            state.reach_below(None, now);
            Ok(String::new())
        };
        let halting = self.oracle.register(Rc::new(halt_orphans), self.machine.now());
        self.oracle.interleave(&[vec![halting]], false);
        let seen = self.look(life).await.map_err(|error| self.blame(&error))?;
        self.check(&seen)?;
        self.note("an audit");
        Ok(self.oracle.audit(&seen)?)
    }

    /// Sends one request, or a few that race.
    async fn send(&mut self, life: &mut Life) -> Result<(), End> {
        let first = self.choose(life);
        if first.needs_calm {
            self.flush(life).await?;
        }
        let mut burst = vec![first];
        while burst.len() < 3 && self.oracle.possibilities() <= 4 && self.random.u8(..3) == 0 {
            let next = self.choose(life);
            if burst.iter().all(|other| other.may_race(&next)) {
                self.note("a race");
                burst.push(next);
            }
        }
        self.send_together(life, burst).await
    }

    async fn send_together(&mut self, life: &mut Life, burst: Vec<Request>) -> Result<(), End> {
        self.story.extend(burst.iter().map(|it| format!("> {} #{}", it.name, it.ticket)));
        let waits_for_fold = burst.iter().any(|request| request.waits_for_fold);
        let may_be_full = self.machine.is_tight();
        let refused = life
            .traffic
            .send(burst, &life.client, &mut self.oracle, &mut self.random, &self.machine)
            .await;
        if waits_for_fold {
            self.flush(life).await?;
        }
        if refused > 0 {
            self.note("refused: disk_full");
            if !may_be_full {
                // The engine measures its disk after a snapshot.
                self.step(life, |it| it.fold(Durability::Durable))?;
            }
        }
        Ok(())
    }

    fn choose(&mut self, life: &Life) -> Request {
        self.repeat_or_roll(life).fitted_to(&self.oracle.possible())
    }

    fn repeat_or_roll(&mut self, life: &Life) -> Request {
        let count = self.repeatable.len();
        if count > 0 && self.random.u8(..7) == 0 {
            self.note("a repeat");
            let oldest = if self.random.bool() { count.saturating_sub(6) } else { 0 };
            return self.repeatable[self.random.usize(oldest..count)].0.clone();
        }
        // A batch takes a ticket for each of its items.
        self.last_ticket += 10;
        let request = commands::choose(&mut Dice {
            is_careful: self.is_careful(),
            random: &mut self.random,
            client: &life.client,
            state: &self.oracle.likely().visible,
            possible: &self.oracle.possible(),
            ticket: self.last_ticket,
            now: self.machine.now(),
        });
        self.repeatable.extend(request.is_keyed.then(|| (request.clone(), self.machine.now())));
        request
    }

    fn note(&mut self, event: &str) {
        self.story.push(event.into());
        *self.tally.entry(event.into()).or_default() += 1;
    }

    fn account(&self) -> String {
        let story = self.story[self.story.len().saturating_sub(STORY_LINES)..].join("\n  ");
        let again =
            format!("SIM_FIRST_SEED={} SIM_SEEDS=1 cargo test --test simulation", self.seed);
        format!("after:\n  {story}\nseed {0} failed; run it again with {again} no_crash", self.seed)
    }
}
