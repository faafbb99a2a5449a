//! The attempts with one model: what to ask next, and when to stop.

use std::fmt::Write;
use std::time::Duration;

use super::{AttemptEnd, Failure, OutputSchema, Retry};

/// With each model.
pub const MAX_ATTEMPTS: u32 = 10;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// If a provider asks for a longer wait than this, the next provider is tried instead.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Retries {
    left: u32,
    first_temperature: f64,
    bad_answers: u32,
    failures: u32,
    /// What was wrong with the latest answer, in words for the model.
    complaint: Option<String>,
}

impl Retries {
    pub fn new(attempts: u32, first_temperature: f64) -> Self {
        Self { left: attempts, first_temperature, bad_answers: 0, failures: 0, complaint: None }
    }

    /// Halved after the first bad answer, and 0 after the second.
    pub fn temperature(&self) -> f64 {
        match self.bad_answers {
            0 => self.first_temperature,
            1 => self.first_temperature / 2.0,
            _ => 0.0,
        }
    }

    /// What changes comes last, so that providers can cache what does not.
    pub fn system_prompt(&self, schema: &OutputSchema) -> String {
        let own = schema.system_prompt.as_ref().map_or(String::new(), |own| format!("{own}\n\n"));
        let mut prompt = format!(
            "{own}Answer with one JSON value and nothing else. \
             It must be valid against this JSON Schema:\n{}",
            schema.definition.text()
        );
        if let Some(complaint) = &self.complaint {
            let _ = write!(prompt, "\n\n{complaint}");
            if self.left == 1 {
                prompt.push_str(
                    "\n\nThis is the last attempt: give the minimal value that is valid and true \
                     to the request.",
                );
            }
        }
        prompt
    }

    /// How long to wait before asking this model again; `None` if it is not to be asked again.
    /// `jitter` is from 0 to 1.
    pub fn after(&mut self, outcome: &AttemptEnd, jitter: f64) -> Option<Duration> {
        self.left = self.left.checked_sub(1).filter(|left| *left > 0)?;
        let complaint = match outcome {
            AttemptEnd::Valid | AttemptEnd::Refused(_) => return None,
            AttemptEnd::Failed(failure) => return self.wait_after(failure, jitter),
            AttemptEnd::Invalid(errors) => format!(
                "Your previous answer failed validation. Fix these errors:\n- {}",
                errors.join("\n- ")
            ),
            AttemptEnd::Truncated => {
                "Your previous answer was cut off because it was too long. Be brief.".into()
            }
        };
        (self.complaint, self.bad_answers) = (Some(complaint), self.bad_answers + 1);
        Some(Duration::ZERO)
    }

    fn wait_after(&mut self, failure: &Failure, jitter: f64) -> Option<Duration> {
        let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failures));
        self.failures += 1;
        match failure.retry {
            Retry::Never => None,
            Retry::After(wait) => Some(wait).filter(|wait| *wait <= LONGEST_WAIT),
            Retry::WithBackoff => Some(backoff.min(LONGEST_BACKOFF).mul_f64(1.0 - jitter / 2.0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(retry: Retry) -> AttemptEnd {
        AttemptEnd::Failed(Failure { status: Some(503), message: "busy".into(), retry })
    }

    #[test]
    fn backoff_doubles_up_to_its_cap_and_ends_with_the_attempts() {
        let mut retries = Retries::new(7, 0.2);
        let waits = std::iter::from_fn(|| retries.after(&failed(Retry::WithBackoff), 0.0));
        let waits: Vec<_> = waits.map(|wait| wait.as_millis()).collect();
        assert_eq!(waits, [500, 1000, 2000, 4000, 8000, 8000]);
        let jittered = Retries::new(2, 0.2).after(&failed(Retry::WithBackoff), 1.0);
        assert_eq!(jittered, Some(Duration::from_millis(250)));
    }

    #[test]
    fn a_provider_is_never_asked_again_sooner_than_it_said() {
        let after = |seconds| {
            Retries::new(3, 0.2).after(&failed(Retry::After(Duration::from_secs(seconds))), 1.0)
        };
        assert_eq!(after(60), Some(Duration::from_secs(60)));
        assert_eq!(after(61), None);
    }

    #[test]
    fn only_a_bad_answer_cools_the_model() {
        let mut retries = Retries::new(10, 0.2);
        let outcomes =
            [failed(Retry::WithBackoff), AttemptEnd::Truncated, AttemptEnd::Invalid(vec![])];
        let temperatures = outcomes.map(|outcome| {
            retries.after(&outcome, 0.0);
            retries.temperature()
        });
        assert_eq!(temperatures, [0.2, 0.1, 0.0]);
    }
}
