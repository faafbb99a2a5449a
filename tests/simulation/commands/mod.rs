//! The requests that the simulation sends, a file per family. Each says what to ask of the engine
//! and what that means to the model.
//!
//! To add a family: give it a file with a `CHOICES` table, list it in `FAMILIES`, and add its
//! state to `model` and `observe`.

mod agents;
mod approvals;
mod budgets;
mod dice;
mod guards;
mod keys;
mod runs;
mod starts;
mod steps;
mod webhooks;

use std::rc::Rc;

use checkrein::engine;
use futures_util::future::LocalBoxFuture;

pub use self::agents::{AGENTS, ASKED_PER_RUN, PAID_PER_ORDER, SUBJECTS};
pub use self::dice::Dice;
use self::dice::{Asked, Held};
pub use self::runs::RETENTION;
pub use self::steps::prices;
pub use self::webhooks::check_outbox;
use crate::client::Client;
use crate::model::{Answer, Millis, State, Ticket};
use crate::oracle::Effect;

/// A weight, and a maker of requests, which gives none if it has nothing to aim at.
type Choice = (u32, fn(&mut Dice) -> Option<Request>);

const FAMILIES: &[&[Choice]] = &[
    agents::CHOICES,
    keys::CHOICES,
    starts::CHOICES,
    runs::CHOICES,
    budgets::CHOICES,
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
    "decide: forbidden",
    "edit: ok",
    "Pending with 1 signed",
    "Approved with 2 signed",
    "a shadow would allow",
    "a shadow would block",
    "claim: ok",
    "claim: already_claimed",
    "sweep: ok",
    "resume: ok",
    "read trace: ok",
    "start child: ok",
    "start child: run_stopped",
    "start: budget_exhausted",
    "erase: conflict",
    "reserve: ok",
    "reserve: budget_exhausted",
    "settle: ok",
    "release: ok",
    "lapse: ok",
    "top up: ok",
    "read spend: ok",
    "look is stopped by args_schema",
    "pay is stopped by rate_limit",
    "pay is stopped by max_total",
    "ask is stopped by max_total",
    "poll is stopped by max_repeats",
    "refund is stopped by requires_prior",
    "credit is stopped by require",
    "credit is allowed",
    "cite is stopped by seen_in",
    "cite is allowed",
    "a halt for BudgetTokens",
    "a halt for BudgetUsd",
    "a halt for UnpricedUsage",
    "a halt for Shared(Usd, Agent)",
    "a halt for Parent",
    "a halt for ParentAtCap",
    "a halt for Shared(Tokens, Agent)",
    "a halt for Shared(Tokens, Subject)",
];

/// The oracle tries every order of a sweep's effects, so it has to be a short one.
const LONGEST_SWEEP: usize = 5;

/// One for each effect that is acknowledged; `None` where the caller is not told how it went.
pub type Answers = Vec<Option<Answer>>;

#[derive(Clone)]
pub struct Request {
    pub name: &'static str,
    pub ticket: Ticket,
    /// One for each turn of an actor that it may take.
    pub effects: Vec<Effect>,
    pub in_order: bool,
    pub send: Rc<dyn Fn(Client) -> LocalBoxFuture<'static, Answers>>,
    pub is_keyed: bool,
    /// It goes alone, once all before it is folded.
    pub needs_calm: bool,
    /// It goes on after a fold, so nothing is sent and no time passes until it is answered.
    pub waits_for_fold: bool,
    /// The runs whose descendants it asks the store for, if they have any.
    looks_below: Vec<Ticket>,
    /// It starts a run, so its repeat takes a turn of that run too.
    starts: bool,
    /// It starts a child.
    adopts: bool,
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
        Self {
            name,
            ticket: 0,
            effects,
            in_order: true,
            send: Rc::new(send),
            is_keyed: false,
            needs_calm: false,
            waits_for_fold: false,
            looks_below: Vec::new(),
            starts: false,
            adopts: false,
        }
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

    /// For each sending, since a run may have had children since the last.
    pub fn fitted_to(self, possible: &[Rc<State>]) -> Self {
        let runs = |run| possible.iter().filter_map(move |state| state.visible.runs.get(run));
        let waits_for_fold = self.waits_for_fold
            || self.looks_below.iter().flat_map(runs).any(|run| run.has_children);
        let has_started =
            self.starts && possible.iter().any(|it| it.receipts.contains_key(&self.ticket));
        Self {
            waits_for_fold,
            needs_calm: self.needs_calm || waits_for_fold || has_started,
            ..self
        }
    }

    pub fn may_race(&self, other: &Self) -> bool {
        let could_make_wait = |one: &Self, it: &Self| one.adopts && !it.looks_below.is_empty();
        !(self.needs_calm
            || other.needs_calm
            || (self.adopts && self.ticket == other.ticket)
            || could_make_wait(self, other)
            || could_make_wait(other, self))
    }
}

fn answer(result: engine::Result<String>) -> Answer {
    result.map_err(|error| error.code())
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
