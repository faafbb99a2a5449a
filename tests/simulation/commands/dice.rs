//! Choosing what a request aims at.

use std::rc::Rc;

use checkrein::domain::id::{ApprovalId, ReservationId, RunId};
use checkrein::domain::run::Status;
use fastrand::Rng;

use crate::client::Client;
use crate::invariants::Reserved;
use crate::model::{Millis, Run, State, Ticket, Visible};

/// What a maker of requests has to go on.
pub struct Dice<'a> {
    pub random: &'a mut Rng,
    pub client: &'a Client,
    /// A guess, to aim by. No request's meaning may depend on it.
    pub state: &'a Visible,
    pub possible: &'a [Rc<State>],
    pub ticket: Ticket,
    pub now: Millis,
    /// See `invariants`.
    pub is_careful: bool,
}

impl Dice<'_> {
    pub(super) fn key(&mut self) -> Option<Ticket> {
        self.random.bool().then_some(self.ticket)
    }

    pub(super) fn one_in(&mut self, count: u8) -> bool {
        self.random.u8(..count) == 0
    }

    /// One of `any`, unless callers are careful.
    pub(super) fn either<T, const N: usize>(&mut self, any: [T; N], careful: T) -> Option<T> {
        if self.is_careful { Some(careful) } else { self.random.choice(any) }
    }

    /// Sometimes a cap in dollars that about `steps` steps of today reach. Steps cost more with time.
    pub(super) fn cap_on_money(&mut self, steps: u64) -> Option<u64> {
        (!self.is_careful && self.one_in(3)).then_some((self.ticket + 100) * steps)
    }

    /// Each run as it is in each possible state. A sweep finds its own work, so it must be
    /// ready for any of them.
    pub(super) fn possible_runs(&self) -> impl Iterator<Item = (&Ticket, &Run)> {
        self.possible.iter().flat_map(|state| &state.visible.runs)
    }

    /// Mostly one that is `wanted`, and otherwise any that the client has heard of.
    pub(super) fn among<T>(&mut self, mut all: Vec<T>, wanted: impl Fn(&T) -> bool) -> Option<T> {
        if !self.one_in(8) {
            all.retain(wanted);
        }
        self.random.choice(all)
    }

    pub(super) fn run_that(&mut self, wanted: impl Fn(Status) -> bool) -> Option<(Ticket, RunId)> {
        let (all, runs) =
            (Vec::from_iter(self.client.known.borrow().runs.clone()), &self.state.runs);
        self.among(all, |(run, _)| runs.get(run).is_some_and(|run| wanted(run.status)))
    }

    pub(super) fn running(&mut self) -> Option<(Ticket, RunId)> {
        self.run_that(|status| status == Status::Running)
    }

    /// Mostly one that is open. A careful caller uses each only once.
    pub(super) fn hold(&mut self) -> Option<Held> {
        let (mut known, runs) = (self.client.known.borrow_mut(), &self.state.runs);
        let usable = known.reserved.iter().filter(|(_, it)| !(self.is_careful && it.is_used));
        let all = usable.filter_map(|(&ticket, &Reserved { run, tokens, id, .. })| {
            Some(Held { run, run_id: known.runs[&run], ticket, id: id?, tokens })
        });
        let is_open =
            |it: &Held| runs.get(&it.run).is_some_and(|run| run.holds.contains_key(&it.ticket));
        let held = self.among(all.collect(), is_open)?;
        known.reserved.get_mut(&held.ticket)?.is_used = true;
        Some(held)
    }

    pub(super) fn approval_that(
        &mut self,
        wanted: impl Fn(&crate::model::Approval) -> bool,
    ) -> Option<Asked> {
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
pub struct Asked {
    pub run: Ticket,
    pub run_id: RunId,
    pub asked: Ticket,
    pub id: ApprovalId,
}

/// The same for a reservation.
#[derive(Clone, Copy)]
pub struct Held {
    pub run: Ticket,
    pub run_id: RunId,
    pub ticket: Ticket,
    pub id: ReservationId,
    pub tokens: u64,
}
