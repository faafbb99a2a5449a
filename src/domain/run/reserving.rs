//! Holding budget before it is spent, so that parallel calls cannot overshoot a cap.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Context, Decided, LiveRun, RunEvent, Status};
use crate::domain::Error;
use crate::domain::budget::Cost;
use crate::domain::id::{Id, ReservationId};
use crate::domain::money::Money;
use crate::domain::spending::Account;
use crate::domain::time::Timestamp;

const USUAL_TTL: Duration = Duration::from_mins(10);
const MOST_OPEN: usize = 10_000;
/// 1e12 of each, so that no sum of holds overflows.
const LARGEST: Cost = Cost { tokens: 10u64.pow(12), usd: Money::from_units(10u128.pow(24)) };

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    pub cost: Cost,
    pub expires_at: Timestamp,
    /// It has run out. It is presumed to have been spent, and goes on holding its share.
    pub lapsed: bool,
}

/// A reservation, with the accounts that it is held in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub reservation: Reservation,
    pub accounts: Vec<Account>,
}

impl Reservation {
    pub fn next_due(&self) -> Option<Timestamp> {
        (!self.lapsed).then_some(self.expires_at)
    }
}

impl LiveRun {
    /// The inner error is the status of a run that a brake has just halted.
    pub fn reserve(
        &self,
        cost: Cost,
        ttl: Option<Duration>,
        context: Context,
    ) -> Result<Decided<Result<Reservation, Status>>, Error> {
        self.refuse_if_execution()?;
        self.refuse_if_stopped()?;
        if cost.tokens > LARGEST.tokens || cost.usd > LARGEST.usd {
            return Err(Error::Invalid("`tokens` and `cost_usd` must be at most 1e12".into()));
        }
        if let Some(reason) = self.brake(context) {
            return Ok((self.halt(reason, context), Err(Status::Halted(reason))));
        }
        self.budgets(context).try_for_each(|state| state.make_room_for(cost))?;
        if self.holds.len() >= MOST_OPEN {
            let why = format!("this run has {MOST_OPEN} open reservations; settle or release some");
            return Err(Error::Conflict(why));
        }
        let expires_at = context.now.plus(ttl.unwrap_or(USUAL_TTL));
        let reservation =
            Reservation { id: context.ids.mint(context.now), cost, expires_at, lapsed: false };
        let hold = Hold { reservation, accounts: context.shared_caps.accounts.clone() };
        Ok((vec![RunEvent::Reserved(Arc::new(hold))], Ok(reservation)))
    }

    /// It works on a stopped run too, whose holds would otherwise stay presumed.
    pub fn release(&self, id: ReservationId) -> Result<Vec<RunEvent>, Error> {
        Ok(vec![self.unreserve(id).ok_or_else(|| id.not_found())?])
    }

    pub(super) fn unreserve(&self, id: ReservationId) -> Option<RunEvent> {
        self.holds.get(&id).map(|hold| RunEvent::Unreserved(hold.reservation))
    }

    pub fn lapse_due(&self, now: Timestamp) -> Vec<RunEvent> {
        let overdue =
            self.reservations().filter(|own| own.next_due().is_some_and(|due| due <= now));
        overdue.map(RunEvent::Lapsed).collect()
    }

    /// The open ones, oldest first.
    pub fn reservations(&self) -> impl Iterator<Item = Reservation> {
        self.holds.values().map(|hold| hold.reservation)
    }
}
