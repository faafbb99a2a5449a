//! How long a process may answer from a log that others share.

use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// Unlike `Instant`'s clock, it goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;
const ENDED: u64 = 0;

/// A lease that anyone has seen to be over is never held again.
#[derive(Debug)]
pub struct Lease {
    until_nanos: AtomicU64,
}

impl Lease {
    /// The time on the clock that leases are measured by.
    pub fn now() -> Duration {
        clock_gettime(CLOCK).try_into().expect("the clock does not count from the future")
    }

    pub fn until(end: Duration) -> Self {
        Self { until_nanos: AtomicU64::new(end.as_nanos() as u64) }
    }

    pub fn is_held(&self) -> bool {
        let now = Self::now().as_nanos() as u64;
        let end_if_over = |until| (until <= now).then_some(ENDED);
        self.until_nanos.fetch_update(SeqCst, SeqCst, end_if_over).is_err()
    }

    pub fn extend(&self, end: Duration) {
        if self.is_held() {
            let unless_ended = |until| (until != ENDED).then_some(end.as_nanos() as u64);
            let _ = self.until_nanos.fetch_update(SeqCst, SeqCst, unless_ended);
        }
    }

    pub fn end(&self) {
        self.until_nanos.store(ENDED, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn a_renewal_that_comes_too_late_does_not_bring_a_lease_back() {
        let (passed, ended) = (Lease::until(Lease::now()), Lease::until(Lease::now() + HOUR));
        assert!(ended.is_held());
        ended.end();
        for lease in [passed, ended] {
            lease.extend(Lease::now() + HOUR);
            assert!(!lease.is_held());
        }
    }
}
