//! When a request that failed is sent again, so that it outlasts a restart or a failover.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use super::Problem;
use crate::cli::terminal;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Of one request.
pub struct Retries {
    /// From the first failure.
    period: Duration,
    /// For the whole request, if it has one.
    deadline: Option<Instant>,
    is_repeatable: bool,
    first_failure: Option<Instant>,
    backoff: Duration,
}

impl Retries {
    pub fn new(period: Duration, deadline: Option<Instant>, is_repeatable: bool) -> Self {
        Self { period, deadline, is_repeatable, first_failure: None, backoff: FIRST_PAUSE }
    }

    /// How long to wait before the next attempt, or `None` to give up.
    pub fn next_pause(&mut self, problem: &Problem) -> Option<Duration> {
        let asked = match problem {
            Problem::NoAnswer { was_sent, .. } if self.is_repeatable || !was_sent => None,
            // 507 is a full disk, which takes a person to cure.
            Problem::Refused { status, retry_after, .. }
                if self.is_repeatable && problem.may_pass() && *status != 507 =>
            {
                *retry_after
            }
            _ => return None,
        };
        let (now, is_first) = (Instant::now(), self.first_failure.is_none());
        let end = *self.first_failure.get_or_insert(now) + self.period;
        let left = self.deadline.map_or(end, |deadline| deadline.min(end)).duration_since(now);
        let pause =
            self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked.unwrap_or_default());
        self.backoff = (self.backoff * 2).min(LONGEST_PAUSE);
        if pause >= left {
            return None;
        }
        if is_first && std::io::stderr().is_terminal() {
            terminal::note(format_args!("checkrein: {problem}; trying again"));
        }
        Some(pause)
    }
}
