//! One call to a provider, and how it went.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::domain::usage::Usage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub provider: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub model: Model,
    pub started_at: Timestamp,
    /// `None` while the call is out, and for ever if the server stopped meanwhile.
    pub result: Option<AttemptResult>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttemptResult {
    pub outcome: AttemptEnd,
    /// What the model wrote.
    pub text: Option<String>,
    /// `None` if the model takes none.
    pub temperature: Option<f64>,
    /// `None` if the provider may have done work and did not say how much.
    pub usage: Option<Usage>,
    /// `None` without a usage or a price.
    pub cost: Option<Money>,
    pub latency_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttemptEnd {
    Valid,
    Invalid(Vec<String>),
    Truncated,
    Refused(String),
    Failed(Failure),
}

/// The provider gave no output. The model is not to blame, and is never told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub status: Option<u16>,
    pub message: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Retry {
    Never,
    WithBackoff,
    After(Duration),
}

impl AttemptEnd {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Valid => "valid",
            Self::Invalid(_) => "invalid",
            Self::Truncated => "truncated",
            Self::Refused(_) => "refused",
            Self::Failed(_) => "provider_error",
        }
    }

    pub fn validation_errors(&self) -> Option<&[String]> {
        match self {
            Self::Invalid(errors) => Some(errors),
            _ => None,
        }
    }

    /// What went wrong, in a sentence.
    pub fn problem(&self) -> Option<String> {
        Some(match self {
            Self::Valid => return None,
            Self::Invalid(errors) => {
                format!("the output does not fit the schema: {}", errors.first()?)
            }
            Self::Truncated => "the output was cut off at the token limit".into(),
            Self::Refused(why) => format!("the model refused: {why}"),
            Self::Failed(Failure { status: Some(status), message, .. }) => {
                format!("the provider answered {status}: {message}")
            }
            Self::Failed(Failure { message, .. }) => message.clone(),
        })
    }
}

impl fmt::Display for Model {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "`{}` at `{}`", self.name, self.provider)
    }
}
