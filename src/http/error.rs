//! Every failure as `{error, message, code}`, with its status.

use std::borrow::Cow;
use std::fmt;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use serde::Serialize;
use utoipa::ToSchema;

use super::openapi::view;
use super::response::respond::json;
use crate::domain::Error as Refusal;
use crate::domain::budget::{HaltReason, Scope};
use crate::domain::guard::{Cause, Violation};
use crate::domain::run::Status;
use crate::engine;
use crate::memory::MemoryFull;

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Error)]
pub struct ApiError {
    #[serde(skip)]
    pub(super) status: StatusCode,
    error: Cow<'static, str>,
    pub(super) message: String,
    pub(super) code: &'static str,
    #[serde(flatten)]
    stop: Option<Box<Stop>>,
    #[serde(flatten)]
    refused_by: Option<Box<RefusedBy>>,
}

/// The rule that stands in the way of a claim or an edit, in the fields that a guard answer uses.
#[derive(Debug, Serialize, ToSchema)]
struct RefusedBy {
    rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_rule: Option<String>,
}

/// Tells a loop to stop in the same fields that a successful answer uses.
#[derive(Debug, Serialize, ToSchema)]
struct Stop {
    halt: bool,
    #[serde(flatten)]
    why: HaltView,
}

/// Why a run halted, and whose budget it was if not its own.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct HaltView {
    #[schema(schema_with = view::halt_reason)]
    halt_reason: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    halt_scope: Option<&'static str>,
}

impl From<Status> for HaltView {
    fn from(status: Status) -> Self {
        let reason = status.halt_reason();
        Self {
            halt_reason: reason.map(HaltReason::name),
            halt_scope: reason.and_then(HaltReason::scope).map(Scope::name),
        }
    }
}

impl ApiError {
    pub(super) fn new(status: StatusCode, code: &'static str, message: String) -> Self {
        let error = status.canonical_reason().unwrap_or("Error").into();
        Self { status, error, message, code, stop: None, refused_by: None }
    }

    pub(super) fn titled(self, title: impl Into<Cow<'static, str>>) -> Self {
        Self { error: title.into(), ..self }
    }

    fn refused_by(self, Violation { cause, .. }: &Violation) -> Self {
        let rule = cause.name().to_owned();
        let policy_rule = (!matches!(cause, Cause::InvalidArgs(_))).then(|| rule.clone());
        Self { refused_by: Some(Box::new(RefusedBy { rule, policy_rule })), ..self }
    }

    pub(super) fn invalid(message: String) -> Self {
        Refusal::Invalid(message).into()
    }

    pub(super) fn unauthorized(title: &'static str, message: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message.into()).titled(title)
    }

    pub(super) fn wrong_key() -> Self {
        Self::unauthorized(
            "Invalid API key",
            "this key is unknown, has expired or has been deleted",
        )
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let error = |status| Self::new(status, refusal.code(), refusal.to_string());
        match &refusal {
            Refusal::Invalid(_) => error(StatusCode::BAD_REQUEST).titled("Validation error"),
            Refusal::InvalidSchema(_) => error(StatusCode::BAD_REQUEST).titled("Invalid schema"),
            Refusal::EditNotAllowed(violation) => {
                error(StatusCode::BAD_REQUEST).titled("Validation error").refused_by(violation)
            }
            Refusal::NoLongerAllowed(violation) => {
                error(StatusCode::CONFLICT).refused_by(violation)
            }
            Refusal::Forbidden(_) => error(StatusCode::FORBIDDEN),
            Refusal::NotFound { noun, .. } => {
                let (first, rest) = noun.split_at(1);
                let title = format!("{}{rest} not found", first.to_uppercase());
                error(StatusCode::NOT_FOUND).titled(title)
            }
            Refusal::NoCheckpoint => error(StatusCode::NOT_FOUND).titled("Checkpoint not found"),
            Refusal::KillSwitch(_) => error(StatusCode::LOCKED).titled("Kill switch is on"),
            Refusal::RunStopped(status) => {
                let stop = Some(Box::new(Stop { halt: true, why: (*status).into() }));
                Self { stop, ..error(StatusCode::CONFLICT).titled("Run has stopped") }
            }
            Refusal::IdempotencyMismatch => error(StatusCode::UNPROCESSABLE_ENTITY),
            Refusal::BudgetExhausted(_) => {
                error(StatusCode::PAYMENT_REQUIRED).titled("Budget exhausted")
            }
            Refusal::CallTooLarge { reason, .. } => {
                let stop = Some(Box::new(Stop { halt: true, why: Status::Halted(*reason).into() }));
                Self { stop, ..error(StatusCode::PAYMENT_REQUIRED).titled("Budget exhausted") }
            }
            Refusal::Unpriced(_) => error(StatusCode::BAD_REQUEST),
            Refusal::WeakSignature => error(StatusCode::UNAUTHORIZED),
            Refusal::RunLive
            | Refusal::Conflict(_)
            | Refusal::ExecutionTerminal
            | Refusal::LeaseSuperseded
            | Refusal::ExtractionLive
            | Refusal::AlreadyDecided(_)
            | Refusal::AlreadySigned(_)
            | Refusal::EditedSince
            | Refusal::NotApproved(_)
            | Refusal::AlreadyClaimed
            | Refusal::StaleCheckpoint { .. }
            | Refusal::NameTaken(_)
            | Refusal::LastAdminKey => error(StatusCode::CONFLICT),
        }
    }
}

impl From<engine::Error> for ApiError {
    fn from(error: engine::Error) -> Self {
        use engine::Error;
        let status = match error {
            Error::Refused(refusal) => return refusal.into(),
            Error::Overloaded
            | Error::OverLimit(_)
            | Error::Overtaken
            | Error::MemoryFull(_)
            | Error::Stopping => StatusCode::SERVICE_UNAVAILABLE,
            Error::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            // Its cause is logged once, by whoever owns the engine.
            Error::OutcomeUnknown => StatusCode::INTERNAL_SERVER_ERROR,
            Error::Store(_) | Error::Panicked => {
                tracing::error!(%error, "a request failed");
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(status, error.code(), error.to_string())
    }
}

impl From<MemoryFull> for ApiError {
    fn from(full: MemoryFull) -> Self {
        engine::Error::from(full).into()
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

impl ApiError {
    pub(super) fn response(&self) -> HttpResponse {
        refusal(self.status, self)
    }

    /// In the envelope of the API that `path` belongs to.
    pub(super) fn response_to(self, path: &str) -> HttpResponse {
        if super::v0::owns(path) { super::v0::error_response(self) } else { self.response() }
    }
}

/// A failure in any envelope, with the header that its status calls for.
pub(super) fn refusal(status: StatusCode, body: &impl Serialize) -> HttpResponse {
    let mut response = json(status, body);
    let header = match status {
        StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
        StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
        _ => None,
    };
    if let Some((name, value)) = header {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
