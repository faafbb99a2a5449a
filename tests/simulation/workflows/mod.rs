//! Executions, extractions and the gateway's conversations under crashes.
//!
//! One request here is several records, and the engine adds more unasked, so there is no exact
//! model. Callers write what they are told in a `book`, and later answers and every recovery are
//! held to it. A broken promise does not end the seed, so that one bug shows all that it breaks.

mod book;
mod conversations;
mod executions;
mod extractions;
mod subjects;
mod worker;

use std::cell::RefCell;
use std::rc::Rc;

use checkrein::engine::{self, Machinery};
use checkrein::store::{self, Durability};
use fastrand::Rng;
use tokio::task::{JoinHandle, unconstrained};

pub use self::book::Promise;
use self::book::{Book, Hands};
use crate::client::Client;
use crate::driver::Tally;
use crate::machine::Machine;
use crate::model::{MINUTE, Ticket};
use crate::sabotage::Sabotage;
use crate::stepping::{finish, settle};

/// What a set of seeds must reach to be worth anything.
pub const EVENTS: &[&str] = &[
    "the power goes in an operation",
    "an operation fails",
    "a crash between operations",
    "a crash during recovery",
    "a repeat",
    "a result is replayed",
    "an error is replayed",
    "a step runs again",
    "a step is indeterminate",
    "a step is denied",
    "a step is throttled",
    "ask runs",
    "a subagent's output is replayed",
    "an execution is parked",
    "an execution is cancelled",
    "an execution waits for its session",
    "work: lease_superseded",
    "haunt: lease_superseded",
    "a conversation goes on",
    "a conversation is completed",
    "a subject is erased",
    "an extraction is repeated",
    "an extraction reads as SUCCESS",
    "an extraction reads as FAILED",
];

const CRASHES: usize = 10;
const ROUNDS_TO_END: usize = 300;
const STORY_LINES: usize = 40;

struct Simulation {
    random: Rng,
    machine: Machine,
    book: Rc<RefCell<Book>>,
    /// Tickets that have a key. Executions and extractions share them.
    keyed: Vec<Ticket>,
    is_calm: bool,
}

/// One engine, from its start to its crash.
struct Life {
    client: Client,
    machinery: Machinery,
    calls: Vec<JoinHandle<()>>,
}

impl Drop for Life {
    fn drop(&mut self) {
        self.calls.iter().for_each(JoinHandle::abort);
    }
}

pub fn simulate(seed: u64, sabotage: Option<Sabotage>, tally: &mut Tally) -> Result<(), String> {
    fastrand::seed(seed); // For the engine's ids and jitter.
    let (random, machine) = (Rng::with_seed(seed).fork(), Machine::new(seed, sabotage));
    let mut simulation =
        Simulation { random, machine, book: Rc::default(), keyed: Vec::new(), is_calm: false };
    let played = actix::System::new().block_on(simulation.play());
    let Book { story, mut broken, .. } = simulation.book.take();
    story.iter().for_each(|event| *tally.entry(event.clone()).or_default() += 1);
    broken.extend(played.err());
    if broken.is_empty() {
        return Ok(());
    }
    let story = story[story.len().saturating_sub(STORY_LINES)..].join("\n  ");
    let again = format!("SIM_FIRST_SEED={seed} SIM_SEEDS=1 cargo test --test simulation no_crash");
    let broken = broken.join("\n");
    Err(format!(
        "{broken}\nit ended with:\n  {story}\nseed {seed} failed; run it again with {again}"
    ))
}

impl Simulation {
    async fn play(&mut self) -> Result<(), String> {
        let mut life = self.start().await?;
        let client = life.client.clone();
        let registering = async move {
            executions::register(&client).await?;
            extractions::register(&client).await?;
            subjects::register(&client).await?;
            conversations::register(&client).await
        };
        let key = finish(&mut life.machinery, registering).await;
        self.book.borrow_mut().gateway_key = key.map_err(|error| error.to_string())?;
        for crash in 1..=CRASHES {
            let cause = self.work(&mut life).await?;
            let outcome = self.machine.restart(&mut self.random);
            drop(life);
            self.book.borrow_mut().story.extend([cause, outcome].map(String::from));
            life = self.start().await?;
            let thorough = crash < CRASHES && self.random.bool();
            self.audit(&mut life, thorough).await?;
        }
        self.drive_to_the_end(&mut life).await?;
        self.audit(&mut life, true).await
    }

    async fn start(&mut self) -> Result<Life, String> {
        let mut events = Vec::new();
        let (engine, mut machinery) = self.machine.recover(&mut self.random, &mut events)?;
        self.book.borrow_mut().story.extend(events.into_iter().map(String::from));
        self.book.borrow_mut().failure = None;
        let client = Client::connect(engine, &mut machinery, Rc::default()).await?;
        Ok(Life { client, machinery, calls: Vec::new() })
    }

    fn hands(&mut self, life: &Life) -> Hands {
        let (client, book) = (life.client.clone(), self.book.clone());
        Hands { client, book, random: self.random.fork(), is_calm: self.is_calm }
    }

    async fn audit(&mut self, life: &mut Life, thorough: bool) -> Result<(), String> {
        let hands = self.hands(life);
        let auditing = async move {
            executions::audit(&hands, thorough).await?;
            extractions::audit(&hands).await?;
            subjects::audit(&hands).await?;
            conversations::audit(&hands).await
        };
        finish(&mut life.machinery, auditing)
            .await
            .map_err(|error| format!("a read failed: {error}"))
    }

    /// Gives the cause of the crash that ends it.
    async fn work(&mut self, life: &mut Life) -> Result<&'static str, String> {
        let turns = self.random.usize(20..250);
        let fault_turn = self.random.usize(turns / 2..turns * 5 / 4);
        for turn in 0..turns {
            if turn == fault_turn {
                self.machine.plan_fault(&mut self.random, 20);
            }
            let outcome = self.turn(life);
            settle().await; // Answers that slip out as the engine dies are promises too.
            for call in life.calls.extract_if(.., |call| call.is_finished()) {
                unconstrained(call).await.expect("a call panicked");
            }
            let failure = self.book.borrow().failure;
            let carries_on = life.client.engine.is_ready() && !self.machine.is_down();
            if outcome.is_err() || failure.is_some() || !carries_on {
                let unexplained =
                    || format!("{}: {outcome:?} {failure:?}", Promise::Serves.wording());
                return self.machine.fault().ok_or_else(unexplained);
            }
        }
        Ok("a crash between operations")
    }

    fn turn(&mut self, life: &mut Life) -> Result<(), store::Error> {
        let now = self.machine.now() + self.random.u64(1..500);
        self.machine.set_clock(now);
        match self.random.u16(..1000) {
            0..280 => return life.machinery.write().map(drop),
            280..350 => return life.machinery.fold(Durability::Visible),
            350..365 => return life.machinery.fold(Durability::Durable),
            365..375 => return life.machinery.idle(),
            375..410 => (0..3).for_each(|_| life.client.engine.unload_idle_runs()),
            410..416 => self.machine.set_clock(now + self.random.u64(..20 * MINUTE)),
            416..419 => self.machine.set_clock(now - self.random.u64(..MINUTE)),
            419..455 => {
                let (ticket, is_keyed) = self.ticket();
                self.spawn(life, "create", |hands| executions::create(hands, ticket, is_keyed));
            }
            455..490 => {
                let (ticket, is_keyed) = self.ticket();
                self.spawn(life, "extract", |hands| extractions::extract(hands, ticket, is_keyed));
            }
            490..495 => self.spawn(life, "cancel", executions::cancel),
            495..515 => self.spawn(life, "review", executions::review),
            515..545 => self.spawn(life, "follow", executions::follow),
            545..560 => {
                self.spawn(life, "survey", async |hands| {
                    executions::survey(&hands).await.map(drop)
                });
            }
            560..590 => self.spawn(life, "haunt", worker::haunt),
            590..700 => self.keep_house(life),
            700..730 => {
                let number = self.random.usize(..conversations::CONVERSATIONS);
                self.spawn(life, "converse", |hands| conversations::take_turn(hands, number));
            }
            730..738 => self.spawn(life, "complete", conversations::complete_idle),
            738..750 => self.spawn(life, "serve", subjects::serve),
            750..756 => self.spawn(life, "erase", subjects::erase),
            756..770 => return life.machinery.wipe(self.random.usize(1..200_000)).map(drop),
            _ => self.let_workers_call(life),
        }
        Ok(())
    }

    /// A new ticket, or a recent one that has a key.
    fn ticket(&mut self) -> (Ticket, bool) {
        let again = self.keyed.iter().rev().nth(self.random.usize(..12)).copied();
        if let Some(ticket) = again.filter(|_| self.random.bool()) {
            self.book.borrow_mut().note("a repeat");
            return (ticket, true);
        }
        let (ticket, is_keyed) = (100 * self.book.borrow_mut().next_number(), self.random.bool());
        self.keyed.extend(is_keyed.then_some(ticket));
        (ticket, is_keyed)
    }

    fn spawn<Call: Future<Output = engine::Result<()>> + 'static>(
        &mut self,
        life: &mut Life,
        action: &'static str,
        call: impl FnOnce(Hands) -> Call,
    ) {
        let (call, book) = (call(self.hands(life)), self.book.clone());
        life.calls.push(actix::spawn(async move {
            if let Err(error) = call.await {
                book.borrow_mut().refused(action, &error);
            }
        }));
    }

    /// What the server's own tasks would do.
    fn keep_house(&mut self, life: &mut Life) {
        self.spawn(life, "wake", async |hands| {
            hands.client.engine.wake_due_executions().await;
            Ok(())
        });
        while let Some(claim) = life.client.engine.take_due_claim() {
            self.spawn(life, "dispatch", |hands| worker::dispatch(hands, claim));
        }
    }

    fn let_workers_call(&mut self, life: &mut Life) {
        let mut workers = std::mem::take(&mut self.book.borrow_mut().workers);
        let calling: Vec<_> =
            workers.extract_if(.., |_| self.is_calm || self.random.u8(..3) > 0).collect();
        self.book.borrow_mut().workers = workers;
        for worker in calling {
            self.spawn(life, "work", |hands| worker::work(hands, worker));
        }
    }

    /// Nothing is cancelled any more, so whatever the crashes left stuck stays so.
    async fn drive_to_the_end(&mut self, life: &mut Life) -> Result<(), String> {
        self.is_calm = true;
        let mut left = Vec::new();
        for _ in 0..ROUNDS_TO_END {
            self.machine.set_clock(self.machine.latest + 9_000);
            self.keep_house(life);
            self.let_workers_call(life);
            self.spawn(life, "review", executions::review);
            let (calls, hands) = (std::mem::take(&mut life.calls), self.hands(life));
            let round = async move {
                for call in calls {
                    call.await.expect("a call panicked");
                }
                executions::unsettled(hands).await
            };
            left = finish(&mut life.machinery, round).await.map_err(|error| error.to_string())?;
            if left.is_empty() {
                break;
            }
        }
        let left: Vec<_> = left.into_iter().map(|execution| execution.run).collect();
        self.book.borrow_mut().expect(left.is_empty(), Promise::Ends, &left);
        Ok(())
    }
}
