//! How a command fails, and the exit code that tells a script why.

use std::fmt::Display;
use std::path::Path;

pub type Failure = Box<dyn std::error::Error>;
pub type CommandResult = Result<(), Failure>;

/// Scripts match on these: add freely, never renumber.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// Also what the argument parser exits with.
    Usage = 2,
    /// The command worked, and its answer is no.
    CheckFailed = 3,
    NotFound = 4,
    NotAllowed = 5,
    Unavailable = 6,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Exiting {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Box::new(Exiting { exit: self, message: message.into() })
    }

    pub fn of(failure: &Failure) -> Self {
        let own = failure.downcast_ref().map(|Exiting { exit, .. }| *exit);
        let of_request = || failure.downcast_ref().map(super::client::Problem::exit);
        own.or_else(of_request).unwrap_or(Self::Failed)
    }
}

/// Says which file an error is about.
pub fn about<E: Display>(path: &Path) -> impl Fn(E) -> Failure {
    move |error| format!("{}: {error}", path.display()).into()
}
