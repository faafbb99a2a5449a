//! Why a call does not run, in words for the model.

use std::fmt::Display;

use crate::cli::client::{Problem, Raw};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    pub message: String,
    /// Whether no later call of this run can be allowed either.
    pub halts: bool,
}

impl Denial {
    /// `why` is one or more whole sentences.
    pub fn new(why: impl Display) -> Self {
        Self { message: format!("This call has not run. {why}"), halts: false }
    }

    pub fn unchecked(cause: impl Display) -> Self {
        Self::new(format_args!(
            "Checkrein could not check it: {cause}. Do not work around this; tell the user."
        ))
    }

    pub fn halted(reason: impl Display) -> Self {
        let message = format!("Checkrein has stopped this run ({reason}). Call no more tools.");
        Self { message, halts: true }
    }

    /// For a run's summary or a verdict that says that the run has stopped.
    pub fn of_stopped(run: Raw) -> Self {
        Self::halted(run.get("halt_reason").or(&run.get("status").or("it has ended")))
    }

    pub fn of_block(verdict: Raw) -> Self {
        let mut message = verdict.get("retry_guidance").or("The call was blocked.");
        if let Some(result) = verdict.get("safe_result").present() {
            message += &format!("\nUse this in place of its result: {}", result.compact());
        }
        Self { message, halts: verdict.get("halt").is_true() }
    }

    /// For an approval that is no longer pending, and was not approved.
    pub fn of_closed(approval: Raw) -> Self {
        if approval.get("status").is("denied") {
            let note = approval.get("note").string().map(|note| format!(" Their note: {note}"));
            let note = note.unwrap_or_default();
            return Self::new(format_args!("A person denied it, so do not repeat it.{note}"));
        }
        match approval.get("closed_reason").string() {
            Some(reason) if reason.starts_with("run_") => Self::halted(reason),
            _ => Self::new("No one approved it before the request expired."),
        }
    }

    pub fn no_step_left() -> Self {
        Self::new("The calls in progress take the last of this run's steps.")
    }

    pub fn still_pending(link: &str) -> Self {
        Self::new(format_args!(
            "It waits for a person's approval at {link}. Tell the user. Once it is approved, make \
             the very same call again. Do not work around it."
        ))
    }

    pub fn edited(args: Raw) -> Self {
        Self::new(format_args!(
            "A person approved it, but with other arguments. To go ahead, call the tool again \
             with exactly these: {}",
            args.compact()
        ))
    }
}

impl From<Problem> for Denial {
    fn from(problem: Problem) -> Self {
        match &problem {
            Problem::Refused { body, .. } if problem.is("run_stopped") => {
                Self::of_stopped(Raw::of(body))
            }
            _ if problem.is("kill_switch") => Self::halted("kill_switch"),
            _ if problem.is("budget_exhausted") => Self::halted("budget_exhausted"),
            _ => Self::unchecked(problem),
        }
    }
}
