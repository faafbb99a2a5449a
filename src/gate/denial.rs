//! Why a call does not run, in words for the model.

use std::fmt::Display;

use super::Problem;
use crate::domain::json::Json;
use crate::domain::json::raw::Raw;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Denial {
    pub message: String,
    pub kind: DenialKind,
    /// Whether no later call of this run can be allowed either.
    pub halts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DenialKind {
    /// By a rule or a person, or because no one decided in time.
    Refused,
    /// A repeat of the call takes up its approval.
    Pending,
    Stopped,
    /// The failure is ours, and says nothing about the call.
    Unchecked,
}

impl Denial {
    /// `why` is one or more whole sentences.
    pub fn new(why: impl Display) -> Self {
        let message = format!("This call has not run. {why}");
        Self { message, kind: DenialKind::Refused, halts: false }
    }

    pub fn unchecked(cause: impl Display) -> Self {
        let why = format!(
            "Checkrein could not check it: {cause}. Do not work around this; tell the user."
        );
        Self { kind: DenialKind::Unchecked, ..Self::new(why) }
    }

    pub fn halted(reason: impl Display) -> Self {
        let message = format!("Checkrein has stopped this run ({reason}). Call no more tools.");
        Self { message, kind: DenialKind::Stopped, halts: true }
    }

    pub fn blocked(guidance: &str, safe_result: Option<&Json>, halts: bool) -> Self {
        let mut message = guidance.to_owned();
        if let Some(result) = safe_result {
            message += &format!("\nUse this in place of its result: {}", Raw::of(result).compact());
        }
        Self { message, kind: DenialKind::Refused, halts }
    }

    pub(super) fn denied(note: Option<String>) -> Self {
        let note = note.map(|note| format!(" Their note: {note}")).unwrap_or_default();
        Self::new(format_args!("A person denied it, so do not repeat it.{note}"))
    }

    pub(super) fn expired(reason: &str) -> Self {
        match reason.starts_with("run_") {
            true => Self::halted(reason),
            false => Self::new("No one approved it before the request expired."),
        }
    }

    pub fn no_step_left() -> Self {
        Self::new("The calls in progress take the last of this run's steps.")
    }

    pub fn still_pending(link: &str) -> Self {
        let why = format!(
            "It waits for a person's approval at {link}. Tell the user. Once it is approved, make \
             the very same call again. Do not work around it."
        );
        Self { kind: DenialKind::Pending, ..Self::new(why) }
    }

    pub(super) fn edited(args: &Json) -> Self {
        Self::new(format_args!(
            "A person approved it, but with other arguments. To go ahead, call the tool again \
             with exactly these: {}",
            Raw::of(args).compact()
        ))
    }
}

impl From<Problem> for Denial {
    fn from(problem: Problem) -> Self {
        problem.stop_reason().map_or_else(|| Self::unchecked(&problem), Self::halted)
    }
}
