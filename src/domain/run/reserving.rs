//! Holding budget before it is spent, so that parallel calls cannot overshoot a cap.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Context, Decided, LiveRun, RunEvent, Status};
use crate::domain::Error;
use crate::domain::budget::{Cost, HaltReason, Spend};
use crate::domain::id::{Id, ReservationId};
use crate::domain::money::Money;
use crate::domain::spending::Account;
use crate::domain::step::Report;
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
    /// 1 for the hold of a call, whose step must fit under `max_steps` too.
    #[serde(default)]
    pub steps: u64,
}

/// A reservation, with the accounts that it is held in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub reservation: Reservation,
    pub accounts: Vec<Account>,
    /// For a call that the server makes: the step to log if its end is never recorded.
    #[serde(default)]
    pub if_interrupted: Option<Box<Report>>,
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
        if let Some(reason) = self.brake_on_hold(context)? {
            return Ok((self.halt(reason, context), Err(Status::Halted(reason))));
        }
        let (event, reservation) = self.hold(cost.into(), ttl, None, context)?;
        Ok((vec![event], Ok(reservation)))
    }

    /// Refuses if the run can hold nothing. Otherwise gives why it must halt now, if it must.
    pub(super) fn brake_on_hold(&self, context: Context) -> Result<Option<HaltReason>, Error> {
        self.refuse_if_execution()?;
        self.refuse_if_stopped()?;
        Ok(self.brake(context))
    }

    /// Refuses unless `wanted` fits under every cap.
    pub(super) fn hold(
        &self,
        wanted: Spend,
        ttl: Option<Duration>,
        if_interrupted: Option<Box<Report>>,
        context: Context,
    ) -> Result<(RunEvent, Reservation), Error> {
        if !LARGEST.covers(wanted.cost()) {
            return Err(Error::Invalid("`tokens` and `cost_usd` must be at most 1e12".into()));
        }
        for state in self.budgets(context) {
            state.passed_by(wanted).map_or(Ok(()), |cap| Err(state.exhausted(cap)))?;
        }
        if self.holds.len() >= MOST_OPEN {
            let why = format!("this run has {MOST_OPEN} open reservations; settle or release some");
            return Err(Error::Conflict(why));
        }
        let reservation = Reservation {
            id: context.ids.mint(context.now),
            cost: wanted.cost(),
            expires_at: context.now.plus(ttl.unwrap_or(USUAL_TTL)),
            lapsed: false,
            steps: wanted.steps,
        };
        let accounts = context.shared_caps.accounts.clone();
        let hold = Hold { reservation, accounts, if_interrupted };
        Ok((RunEvent::Reserved(Arc::new(hold)), reservation))
    }

    /// It works on a stopped run too, whose holds would otherwise stay presumed.
    pub fn release(&self, id: ReservationId) -> Result<Vec<RunEvent>, Error> {
        let hold = self.holds.get(&id).filter(|hold| hold.if_interrupted.is_none());
        Ok(vec![RunEvent::Unreserved(hold.ok_or_else(|| id.not_found())?.reservation)])
    }

    pub fn unreserve(&self, id: ReservationId) -> Option<RunEvent> {
        self.holds.get(&id).map(|hold| RunEvent::Unreserved(hold.reservation))
    }

    /// The step that charges one of the server's own holds in full.
    pub fn interrupted_step(&self, id: ReservationId) -> Option<Report> {
        let hold = self.holds.get(&id)?;
        let Cost { tokens, usd } = hold.reservation.cost;
        Some(Report { tokens, cost: usd, ..*hold.if_interrupted.clone()? }.settling(id))
    }

    /// A step that settles `hold` is charged what was held, under each cap that it is silent about.
    pub(super) fn charge_unstated(&self, report: &mut Report, hold: &Hold, context: Context) {
        let Some(billing) = &report.billing else { return };
        if !billing.counted && report.tokens == 0 && self.caps_tokens(context) {
            report.tokens = hold.reservation.cost.tokens;
        }
        if !billing.priced && report.cost == Money::default() && self.caps_dollars(context) {
            report.cost = hold.reservation.cost.usd;
        }
    }

    /// Checked before a record is appended. Applying events checks nothing, so that recovery takes
    /// whatever is stored.
    pub(super) fn assert_releases_are_held(&self, events: &[RunEvent]) {
        let (mut ids, mut sum) = (Vec::new(), Cost::default());
        for event in events {
            let RunEvent::Unreserved(own) = event else { continue };
            let open = self.holds.get(&own.id).filter(|_| !ids.contains(&own.id));
            assert_eq!(open.map(|hold| &hold.reservation), Some(own), "not an open hold");
            ids.push(own.id);
            sum = sum.plus(own.cost);
            assert!(self.run.shares().held.covers(sum), "more is given back than was held");
        }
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

    /// The same, without those that the server settles itself.
    pub fn clients_reservations(&self) -> impl Iterator<Item = Reservation> {
        let theirs = self.holds.values().filter(|hold| hold.if_interrupted.is_none());
        theirs.map(|hold| hold.reservation)
    }
}

impl Report {
    /// Names the hold that it settles, and marks its amounts as final unless it is unpriced.
    pub fn settling(mut self, id: ReservationId) -> Self {
        let priced = !self.is_unpriced();
        let billing = self.billing.get_or_insert_default();
        (billing.reservation, billing.counted, billing.priced) = (Some(id), true, priced);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::access::{Caller, Role};
    use crate::domain::agent::AgentConfig;
    use crate::domain::execution::Terms;
    use crate::domain::id::Ordinals;
    use crate::domain::run::{NewRun, SharedCaps};

    /// Checks the events that `spoil` makes of a run's release of its one hold.
    fn check_release(spoil: impl FnOnce(&mut LiveRun, RunEvent) -> Vec<RunEvent>) {
        let (ids, now, terms) = (Ordinals::default(), Timestamp::default(), Terms::default());
        let agent = AgentConfig::unsaved(ids.mint(now), ids.mint(now), ids.mint(now), now).agent;
        let context =
            Context { now, agent: &agent, ids: &ids, terms: &terms, shared_caps: SharedCaps::NONE };
        let (project, key, role) = (agent.project, agent.updated_by, Role::Admin);
        let caller = Caller {
            project,
            key,
            role,
            agent: None,
            run: None,
            acts_for_others: true,
            expires_at: None,
        };
        let started = NewRun::default().start(&caller, None, context).unwrap();
        let mut run = LiveRun::new(started.run, started.labels);
        let wanted = Spend { tokens: 5, ..Spend::default() };
        let (held, reservation) = run.hold(wanted, None, None, context).unwrap();
        run.apply(&held, now);
        let events = spoil(&mut run, RunEvent::Unreserved(reservation));
        run.account_charges(&events, context);
    }

    #[test]
    #[should_panic(expected = "not an open hold")]
    fn a_double_release_trips_an_assertion() {
        check_release(|_, release| vec![release.clone(), release]);
    }

    #[test]
    #[should_panic(expected = "more is given back than was held")]
    fn giving_back_more_than_was_held_trips_an_assertion() {
        check_release(|run, release| {
            run.run.shares_mut().held.tokens -= 1;
            vec![release]
        });
    }
}
