//! Why the engine gave no answer.

use crate::memory::MemoryFull;
use crate::{domain, store};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] domain::Error),
    #[error("the server is at capacity and nothing was changed; retry shortly")]
    Overloaded,
    #[error("the server is at its `{0}` and nothing was changed; retry shortly")]
    OverLimit(&'static str),
    #[error("a stop went ahead of this slow request and nothing was changed; retry shortly")]
    Overtaken,
    #[error(transparent)]
    MemoryFull(#[from] MemoryFull),
    #[error("the server's disk is nearly full and nothing was changed; free some space")]
    DiskFull,
    #[error("the server is shutting down and nothing was changed; retry shortly")]
    Stopping,
    #[error("the log failed, so this request may or may not have been recorded")]
    OutcomeUnknown,
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("the server hit a bug while deciding and nothing was changed; its log has the details")]
    Panicked,
}

impl Error {
    /// Clients match on these strings: add freely, never rename.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => refusal.code(),
            Self::Overloaded | Self::OverLimit(_) | Self::Overtaken => "overloaded",
            Self::MemoryFull(_) => "memory_full",
            Self::DiskFull => "disk_full",
            Self::Stopping => "shutting_down",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Store(_) => "store_failed",
            Self::Panicked => "internal_error",
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(domain::Error::NotFound { .. }))
    }
}

impl From<wal::Failed> for Error {
    fn from(_: wal::Failed) -> Self {
        Self::OutcomeUnknown
    }
}
