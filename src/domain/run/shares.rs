//! What a run shares with other runs: its family, its subject and its holds.

use serde::{Deserialize, Serialize};

use super::{Reservation, Run, RunEvent};
use crate::domain::budget::{Cost, HaltReason};
use crate::domain::id::RunId;
use crate::domain::money::Money;
use crate::domain::spending::{Movement, Subject};
use crate::domain::trace_context::TraceParent;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shares {
    /// Its parent first.
    pub ancestors: Vec<RunId>,
    pub has_children: bool,
    pub subject: Option<Subject>,
    /// By its own open reservations.
    pub held: Cost,
    /// The part of that which has run out.
    pub lapsed: Cost,
    /// By its descendants' reservations.
    pub held_below: Cost,
    /// The part of its spent steps that were its descendants'.
    pub steps_below: u64,
    /// By its own reservations and its descendants'.
    #[serde(default)]
    pub steps_held: u64,
    /// Joins the runs of one conversation.
    #[serde(default)]
    pub session: Option<String>,
    /// How many of its steps lack a price or a count. `None` if none has been noted.
    #[serde(default)]
    pub unpriced_steps: Option<u64>,
    /// The gateway started it, so it completes when it is idle and goes on with a later turn.
    #[serde(default)]
    pub is_conversation: bool,
    #[serde(default)]
    pub trace_parent: Option<Box<TraceParent>>,
}

impl Shares {
    const NONE: &Self = {
        let zero = Cost { tokens: 0, usd: Money::from_units(0) };
        &Self {
            ancestors: Vec::new(),
            has_children: false,
            subject: None,
            held: zero,
            lapsed: zero,
            held_below: zero,
            steps_below: 0,
            session: None,
            trace_parent: None,
            unpriced_steps: None,
            steps_held: 0,
            is_conversation: false,
        }
    };

    pub(super) fn hold(&mut self, reservation: &Reservation) {
        self.held = self.held.plus(reservation.cost);
        self.steps_held += reservation.steps;
    }

    pub(super) fn lapse(&mut self, reservation: &Reservation) {
        self.lapsed = self.lapsed.plus(reservation.cost);
    }

    pub(super) fn release(&mut self, reservation: &Reservation) {
        self.held = self.held.minus(reservation.cost);
        self.steps_held = self.steps_held.saturating_sub(reservation.steps);
        if reservation.lapsed {
            self.lapsed = self.lapsed.minus(reservation.cost);
        }
    }
}

impl Run {
    pub fn shares(&self) -> &Shares {
        self.shares.as_deref().unwrap_or(Shares::NONE)
    }

    pub(super) fn shares_mut(&mut self) -> &mut Shares {
        self.shares.get_or_insert_default()
    }

    pub fn parent(&self) -> Option<RunId> {
        self.shares().ancestors.first().copied()
    }

    /// Why it must halt under these ancestors, nearest first. A run may outlive a parent that has
    /// completed. A subagent may not, and what works for it goes with it.
    pub fn orphaned_by<'a>(
        &'a self,
        mut ancestors: impl Iterator<Item = &'a Self>,
    ) -> Option<HaltReason> {
        let mut below = self;
        ancestors.find_map(|ancestor| {
            let is_outlived =
                below.execution.is_some() && below.is_running() && !ancestor.is_running();
            below = ancestor;
            ancestor.status.passed_down().or(is_outlived.then_some(HaltReason::Parent))
        })
    }

    /// What it records on getting a child: nothing, unless that is its first.
    pub fn adoption(&self) -> Option<RunEvent> {
        (!self.shares().has_children).then_some(RunEvent::Adopted)
    }

    /// Its own holds that have run out, or all of them once it has stopped.
    pub fn presumed(&self) -> Cost {
        if self.is_running() { self.shares().lapsed } else { self.shares().held }
    }

    /// Its other holds, and its descendants'.
    pub fn reserved(&self) -> Cost {
        self.shares().held.minus(self.presumed()).plus(self.shares().held_below)
    }

    /// A completed run's caps go on binding its children, so their spend still counts.
    pub(super) fn charge_below(&mut self, movement: Movement) {
        let counts = !self.status.is_aborted();
        let total = if counts { &mut self.spent } else { &mut self.late };
        *total = total.plus(movement.spent);
        let from_late = movement.refunded.min(self.late.usd);
        self.late.usd = self.late.usd.minus(from_late);
        self.spent.usd = self.spent.usd.minus(movement.refunded.minus(from_late));
        let shares = self.shares_mut();
        shares.held_below = movement.held_after(shares.held_below);
        shares.steps_held =
            (shares.steps_held + movement.steps_held).saturating_sub(movement.steps_released);
        shares.steps_below += if counts { movement.spent.steps } else { 0 };
    }
}
