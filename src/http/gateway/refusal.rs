//! Refusals, in the shape of the provider's own errors.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_TYPE, RETRY_AFTER};

use super::headers::RUN;
use crate::domain::Error;
use crate::domain::budget::{HaltReason, Scope};
use crate::domain::id::RunId;
use crate::domain::llm::{Failure, Protocol};
use crate::domain::run::Status;
use crate::engine;
use crate::http::ApiError;
use crate::http::response::sending::JSON;

pub(super) struct Refusal {
    pub failure: Failure,
    pub run: Option<RunId>,
}

impl Refusal {
    pub fn response(self, protocol: Protocol) -> HttpResponse {
        let Self { failure, run } = self;
        let status = StatusCode::from_u16(failure.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = HttpResponse::build(status);
        response.insert_header((CONTENT_TYPE, JSON));
        if failure.is_final() {
            response.insert_header(("x-should-retry", "false"));
        } else if status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((RETRY_AFTER, "1"));
        }
        if let Some(run) = run {
            response.insert_header((RUN, run.to_string()));
        }
        response.body(failure.body(protocol))
    }
}

impl<Cause: Into<Failure>> From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { failure: cause.into(), run: None }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::new(error.status.as_u16(), error.code, error.message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::RunStopped(status) => stopped(status),
            Error::KillSwitch(_) => Self::new(403, error.code(), error.to_string()),
            _ => ApiError::from(error).into(),
        }
    }
}

impl From<engine::Error> for Failure {
    fn from(error: engine::Error) -> Self {
        match error {
            engine::Error::Refused(refusal) => refusal.into(),
            _ => ApiError::from(error).into(),
        }
    }
}

fn stopped(status: Status) -> Failure {
    let Status::Halted(reason) = status else {
        return Failure::new(403, "run_stopped", Error::RunStopped(status).to_string());
    };
    let (status, code, cure) = match reason {
        HaltReason::Shared(_, Scope::Agent | Scope::Subject) => (
            402,
            "budget_exhausted",
            "raise that budget or wait for its next period, and then top the run up or start a \
             new conversation",
        ),
        _ if reason.is_cap() => (402, "budget_exhausted", "raise the run's budget to go on"),
        HaltReason::UnpricedUsage => {
            (402, "unpriced_model", "give its model a price with `checkrein prices set` to go on")
        }
        HaltReason::KillSwitch => {
            (403, "kill_switch", "turn the agent's kill switch off, and start a new conversation")
        }
        _ => (403, "run_stopped", "start a new conversation"),
    };
    let whose = reason.scope().map(|scope| format!(" of its {}", scope.name())).unwrap_or_default();
    Failure::new(
        status,
        code,
        format!("Checkrein has halted this run ({}{whose}); {cure}", reason.name()),
    )
}

pub(super) fn unreachable(cause: &str) -> Failure {
    Failure::new(502, "provider_unreachable", format!("cannot reach the provider: {cause}"))
}

pub(super) fn broken(why: impl std::fmt::Display) -> Failure {
    Failure::new(502, "provider_failed", format!("the provider's answer was cut: {why}"))
}
