//! Delivering an execution to its agent: leases, retries, and fencing off older attempts.

use std::time::Duration;

use super::course::changes;
use super::{DispatchChange, DispatchFailure, DispatchState, ExecutionChange, Lease};
use crate::domain::Error;
use crate::domain::run::{Context, LiveRun, RunEvent, Status};
use crate::domain::time::Timestamp;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// What a request from the agent carried.
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    pub lease: Option<Lease>,
    /// The signature covered the whole request, not just its body.
    pub whole_request: bool,
}

/// How sending a dispatch's webhook went.
#[derive(Clone, Debug, PartialEq)]
pub enum Attempted {
    Acked,
    /// It was answered with a 4xx.
    Rejected(DispatchFailure),
    Failed(DispatchFailure),
}

/// `span`, and up to `share` of it more.
pub(super) fn jittered(span: Duration, share: f64) -> Duration {
    span.saturating_add(span.mul_f64(share * fastrand::f64()))
}

fn claim(last: Lease) -> ExecutionChange {
    ExecutionChange::Dispatch(
        Lease { attempt: last.attempt.saturating_add(1), ..last },
        DispatchChange::Claimed,
    )
}

impl LiveRun {
    /// A new dispatch. One that is due now is claimed in the same record, which saves a sync.
    pub(super) fn dispatch_at(&self, due: Timestamp, context: Context) -> Vec<RunEvent> {
        let lease = Lease { dispatch: context.ids.mint(context.now), attempt: 0 };
        let mut events =
            changes([ExecutionChange::Dispatch(lease, DispatchChange::Queued { due })]);
        if due <= context.now {
            events.extend(self.claim_after(lease, context));
        }
        events
    }

    fn claim_after(&self, last: Lease, context: Context) -> Vec<RunEvent> {
        if last.attempt >= context.terms.max_attempts {
            return self.exhaust(context);
        }
        changes([claim(last)])
    }

    fn exhaust(&self, context: Context) -> Vec<RunEvent> {
        self.stop(Status::Failed, Some("dispatch_exhausted".into()), context)
    }

    /// Makes the next attempt, if a retry is due or the lease ran out at `lease_ends`.
    pub fn redeliver(&self, lease_ends: Option<Timestamp>, context: Context) -> Vec<RunEvent> {
        let dispatch = self.run.execution.as_ref().and_then(|execution| execution.dispatch);
        let due = dispatch.filter(|dispatch| match dispatch.state {
            DispatchState::Due(at) => at <= context.now,
            DispatchState::InFlight => lease_ends.is_some_and(|at| at <= context.now),
            DispatchState::Retired => false,
        });
        let last = due
            .map(|due| due.successor.map_or(due.lease, |dispatch| Lease { dispatch, attempt: 0 }));
        last.map(|last| self.claim_after(last, context)).unwrap_or_default()
    }

    /// After a restart: an attempt that was never heard from may not have been sent. A new one
    /// fences it off in case it was, and is made even if the attempts are used up.
    pub fn replace_unheard_attempt(&self) -> Vec<RunEvent> {
        let in_flight = self.run.execution.as_ref().and_then(|execution| execution.in_flight());
        changes(in_flight.filter(|dispatch| !dispatch.heard).map(|dispatch| claim(dispatch.lease)))
    }

    pub fn holds_live_lease(&self, lease: Lease) -> bool {
        let in_flight = self.run.execution.as_ref().and_then(|execution| execution.in_flight());
        in_flight.is_some_and(|dispatch| dispatch.lease == lease)
    }

    pub fn record_attempt(&self, lease: Lease, how: Attempted, context: Context) -> Vec<RunEvent> {
        let (Attempted::Rejected(failure) | Attempted::Failed(failure)) = how else {
            return changes([ExecutionChange::Dispatch(lease, DispatchChange::Acked)]);
        };
        let (is_live, is_last) =
            (self.holds_live_lease(lease), lease.attempt >= context.terms.max_attempts);
        let backoff = Duration::from_secs(2u64.saturating_pow(lease.attempt.saturating_sub(1)));
        let retry_at = context.now.plus(jittered(backoff.min(LONGEST_BACKOFF), 0.25));
        let retry_at = (is_live && !is_last).then_some(retry_at);
        let failed = DispatchChange::Failed { retry_at, failure: Some(failure.into()) };
        let mut events = changes([ExecutionChange::Dispatch(lease, failed)]);
        if is_live && is_last {
            events.extend(self.exhaust(context));
        }
        events
    }

    /// Refuses a weaker signature than the latest attempt has used, and notes a stronger one.
    pub fn check_signature(&self, credentials: Credentials) -> Result<Vec<RunEvent>, Error> {
        let Some(dispatch) = self.execution()?.0.dispatch else { return Ok(Vec::new()) };
        let names_attempt = credentials.lease == Some(dispatch.lease);
        if dispatch.signs_requests
            && !credentials.whole_request
            && (names_attempt || credentials.lease.is_none())
        {
            return Err(Error::WeakSignature);
        }
        let is_first = names_attempt && credentials.whole_request && !dispatch.signs_requests;
        Ok(changes(
            is_first.then_some(ExecutionChange::Dispatch(
                dispatch.lease,
                DispatchChange::SignedRequest,
            )),
        ))
    }

    pub fn check_live_lease(&self, credentials: Credentials) -> Result<(), Error> {
        let is_live = credentials.lease.is_some_and(|lease| self.holds_live_lease(lease));
        if is_live { Ok(()) } else { Err(Error::LeaseSuperseded) }
    }

    /// Enough to report an outcome: a parallel step may finish after its sibling has blocked.
    pub fn check_latest_lease(&self, credentials: Credentials) -> Result<(), Error> {
        let latest = self.execution()?.0.dispatch.map(|dispatch| dispatch.lease);
        if latest.is_some() && latest == credentials.lease {
            Ok(())
        } else {
            Err(Error::LeaseSuperseded)
        }
    }
}
