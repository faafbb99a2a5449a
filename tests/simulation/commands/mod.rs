//! The requests that the simulation sends, a file per family. Each says what to ask of the engine
//! and what that means to the model.
//!
//! To add a family: give it a file with a `CHOICES` table, list it in `FAMILIES`, and add its
//! state to `model` and `observe`.

mod agents;
mod approvals;
mod guards;
mod keys;
mod runs;
mod steps;
mod webhooks;

use std::rc::Rc;

use checkrein::domain::id::{ApprovalId, RunId};
use checkrein::domain::run::Status;
use checkrein::engine;
use fastrand::Rng;
use futures_util::future::LocalBoxFuture;

pub use self::agents::AGENTS;
pub use self::runs::RETENTION;
pub use self::webhooks::check_outbox;
use crate::client::Client;
use crate::model::{Answer, Millis, Run, State, Ticket, Visible};
use crate::oracle::Effect;

/// A weight, and a maker of requests, which gives none if it has nothing to aim at.
type Choice = (u32, fn(&mut Dice) -> Option<Request>);

const FAMILIES: &[&[Choice]] = &[
    agents::CHOICES,
    keys::CHOICES,
    runs::CHOICES,
    steps::CHOICES,
    guards::CHOICES,
    approvals::CHOICES,
    webhooks::CHOICES,
];

/// What a set of seeds must hear to be worth anything.
pub const ANSWERS: &[&str] = &[
    "kill switch: ok",
    "revoke key: ok",
    "start: kill_switch",
    "erase: ok",
    "retention: ok",
    "step: ok",
    "step: not_found",
    "checkpoint: ok",
    "batch: ok",
    "guard: ok",
    "guard on two runs: ok",
    "decide: already_decided",
    "claim: ok",
    "claim: already_claimed",
    "sweep: ok",
    "resume: ok",
    "read trace: ok",
];

/// The oracle tries every order of a sweep's effects, so it has to be a short one.
const LONGEST_SWEEP: usize = 5;

/// One for each effect that is acknowledged; `None` where the caller is not told how it went.
pub type Answers = Vec<Option<Answer>>;

#[derive(Clone)]
pub struct Request {
    pub name: &'static str,
    pub ticket: Ticket,
    /// One for each record that it may write.
    pub effects: Vec<Effect>,
    pub in_order: bool,
    pub send: Rc<dyn Fn(Client) -> LocalBoxFuture<'static, Answers>>,
    pub is_keyed: bool,
    /// It goes alone, once all before it is folded.
    pub needs_calm: bool,
    /// It may hold a rate-limit slot and give it back, which can block a call that races it.
    holds_slot: bool,
}

impl Request {
    fn new(
        name: &'static str,
        effect: impl Fn(&mut State, Millis) -> Answer + 'static,
        send: impl AsyncFn(&Client) -> engine::Result<String> + 'static,
    ) -> Self {
        let send = async move |client: &Client| vec![Some(answer(send(client).await))];
        Self::of_many(name, vec![Rc::new(effect)], send)
    }

    fn of_many(
        name: &'static str,
        effects: Vec<Effect>,
        send: impl AsyncFn(&Client) -> Answers + 'static,
    ) -> Self {
        let send = Rc::new(send);
        let send = move |client: Client| -> LocalBoxFuture<'static, Answers> {
            let send = send.clone();
            Box::pin(async move { send(&client).await })
        };
        let (ticket, is_keyed, needs_calm, holds_slot) = Default::default();
        let send = Rc::new(send);
        Self { name, ticket, effects, in_order: true, send, is_keyed, needs_calm, holds_slot }
    }

    /// Work that the engine finds for itself, in an order of its own.
    fn sweep(
        name: &'static str,
        effects: Vec<Effect>,
        send: impl AsyncFn(&Client) -> engine::Result<u64> + 'static,
    ) -> Option<Self> {
        let count = effects.len();
        let send = async move |client: &Client| {
            vec![send(client).await.err().map(|error| Err(error.code())); count]
        };
        let request = Self::of_many(name, effects, send);
        let request = Self { in_order: false, needs_calm: true, ..request };
        (1..=LONGEST_SWEEP).contains(&count).then_some(request)
    }

    fn keyed(self, key: Option<Ticket>) -> Option<Self> {
        Some(Self { is_keyed: key.is_some(), ..self })
    }

    pub fn may_race(&self, other: &Self) -> bool {
        !(self.needs_calm || other.needs_calm || (self.holds_slot && other.holds_slot))
    }
}

fn answer(result: engine::Result<String>) -> Answer {
    result.map_err(|error| error.code())
}

/// What a maker of requests has to go on.
pub struct Dice<'a> {
    pub random: &'a mut Rng,
    pub client: &'a Client,
    /// A guess, to aim by. No request's meaning may depend on it.
    pub state: &'a Visible,
    pub possible: &'a [Rc<State>],
    pub ticket: Ticket,
    pub now: Millis,
}

impl Dice<'_> {
    fn key(&mut self) -> Option<Ticket> {
        self.random.bool().then_some(self.ticket)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    /// Each run as it is in each possible state. A sweep finds its own work, so it must be
    /// ready for any of them.
    fn possible_runs(&self) -> impl Iterator<Item = (&Ticket, &Run)> {
        self.possible.iter().flat_map(|state| &state.visible.runs)
    }

    /// Mostly one that is `wanted`, and otherwise any that the client has heard of.
    fn among<T>(&mut self, mut all: Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
        if !self.one_in(8) {
            all.retain(wanted);
        }
        self.random.choice(all)
    }

    fn run_that(&mut self, wanted: impl Fn(Status) -> bool) -> Option<(Ticket, RunId)> {
        let (all, runs) =
            (Vec::from_iter(self.client.known.borrow().runs.clone()), &self.state.runs);
        self.among(all, |(run, _)| runs.get(run).is_some_and(|run| wanted(run.status)))
    }

    fn running(&mut self) -> Option<(Ticket, RunId)> {
        self.run_that(|status| status == Status::Running)
    }

    fn approval_that(&mut self, wanted: impl Fn(&crate::model::Approval) -> bool) -> Option<Asked> {
        let (known, runs) = (self.client.known.borrow(), &self.state.runs);
        let asked = |(&asked, &(run, id)): (&Ticket, &(Ticket, ApprovalId))| Asked {
            run,
            run_id: known.runs[&run],
            asked,
            id,
        };
        self.among(known.approvals.iter().map(asked).collect(), |it| {
            runs.get(&it.run).and_then(|run| run.approvals.get(&it.asked)).is_some_and(&wanted)
        })
    }
}

/// An approval, by the model's names and by the engine's.
#[derive(Clone, Copy)]
struct Asked {
    run: Ticket,
    run_id: RunId,
    asked: Ticket,
    id: ApprovalId,
}

pub fn choose(dice: &mut Dice) -> Request {
    let choices = FAMILIES.iter().copied().flatten();
    let total: u32 = choices.clone().map(|(weight, _)| weight).sum();
    loop {
        let mut roll = dice.random.u32(..total);
        let chosen = choices
            .clone()
            .find(|(weight, _)| roll.checked_sub(*weight).map(|rest| roll = rest).is_none());
        if let Some(request) = chosen.and_then(|(_, make)| make(dice)) {
            return Request { ticket: dice.ticket, ..request };
        }
    }
}
