//! Why a command was refused. A refused command changes nothing.

use super::approval::ApprovalStatus;
use super::budget::HaltReason;
use super::guard::Violation;
use super::json::shorten;
use super::run::Status;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    InvalidSchema(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("this project has no {noun} `{name}`")]
    NotFound { noun: &'static str, name: String },
    #[error("this run has no checkpoint yet; save one with PUT")]
    NoCheckpoint,
    #[error("the kill switch of agent `{0}` is on; set `kill_switch` to false to carry on")]
    KillSwitch(String),
    #[error("this run has {}; {}", .0.name(), way_on(*.0))]
    RunStopped(Status),
    #[error("this run is still running; halt or end it first")]
    RunLive,
    #[error("{0}")]
    AlreadyDecided(String),
    #[error("{0}")]
    AlreadySigned(String),
    #[error("this decision came too late: someone has edited the call since; read it again")]
    EditedSince,
    #[error("this approval is {}; only an approved one can be claimed", .0.name())]
    NotApproved(ApprovalStatus),
    #[error("this approval has already been used; guard the call again for a new one")]
    AlreadyClaimed,
    #[error("the approved arguments no longer pass the agent's rules: {}", .0.reason)]
    NoLongerAllowed(Box<Violation>),
    #[error("the edited `args` are not allowed: {}", .0.reason)]
    EditNotAllowed(Box<Violation>),
    #[error("`cursor` {given} is below {stored}, which is already saved; resume to catch up")]
    StaleCheckpoint { given: u64, stored: u64 },
    #[error("another agent is named `{0}`; choose a different `name`")]
    NameTaken(String),
    #[error("{0}")]
    Conflict(String),
    #[error("this execution has finished")]
    ExecutionTerminal,
    #[error("this dispatch attempt no longer holds the execution's lease; stop working on it")]
    LeaseSuperseded,
    #[error("this dispatch attempt has signed with `v1=`, so `sha256=` is not accepted for it")]
    WeakSignature,
    #[error(
        "this is the project's only admin key that never expires; create another before deleting it"
    )]
    LastAdminKey,
    #[error("this `Idempotency-Key` was used for a different request; use a new key")]
    IdempotencyMismatch,
    #[error("this execution is still running; wait for it to end")]
    ExtractionLive,
    #[error(
        "the run has a cap in dollars, but model `{0}` has no price; add one with `checkrein prices set`, or under [prices] in \
         config.toml, or use a model that has one"
    )]
    Unpriced(String),
    #[error("{0}; ask for less, raise the cap or wait for its next period")]
    BudgetExhausted(String),
    #[error("{why}, which is too little for this call, so the run has halted; raise the cap")]
    CallTooLarge { why: String, reason: HaltReason },
}

fn way_on(status: Status) -> &'static str {
    match status.is_at_cap() {
        true => "top it up, or start a new run to continue",
        false => "start a new run to continue",
    }
}

impl Error {
    pub fn not_found(noun: &'static str, name: &str) -> Self {
        Self::NotFound { noun, name: shorten(name, 80).into_owned() }
    }

    /// Clients match on these strings: add freely, never rename.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid(_) | Self::EditNotAllowed(_) => "validation_error",
            Self::InvalidSchema(_) => "invalid_schema",
            Self::Forbidden(_) => "forbidden",
            Self::NotFound { .. } | Self::NoCheckpoint => "not_found",
            Self::KillSwitch(_) => "kill_switch",
            Self::RunStopped(_) => "run_stopped",
            Self::RunLive => "run_live",
            Self::AlreadyDecided(_) => "already_decided",
            Self::AlreadySigned(_) => "already_signed",
            Self::EditedSince => "edited_since",
            Self::NotApproved(_) => "not_approved",
            Self::AlreadyClaimed => "already_claimed",
            Self::NoLongerAllowed(_) => "no_longer_allowed",
            Self::StaleCheckpoint { .. } => "stale_checkpoint",
            Self::NameTaken(_) => "name_taken",
            Self::Conflict(_) => "conflict",
            Self::ExecutionTerminal => "execution_terminal",
            Self::LeaseSuperseded => "lease_superseded",
            Self::WeakSignature => "unauthorized",
            Self::LastAdminKey => "last_admin_key",
            Self::IdempotencyMismatch => "idempotency_mismatch",
            Self::ExtractionLive => "execution_live",
            Self::Unpriced(_) => "unpriced_model",
            Self::BudgetExhausted(_) | Self::CallTooLarge { .. } => "budget_exhausted",
        }
    }
}
