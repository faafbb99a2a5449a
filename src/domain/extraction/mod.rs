//! An extraction: asking models until one gives output that fits a schema.
//!
//! The execute API calls it an execution. Its state and events are here; `retry` decides what to
//! ask next, and `output` judges what came back.

mod attempt;
mod native;
mod output;
mod reasoning;
mod retry;
mod schema;
mod tally;
mod webhook;

use serde::{Deserialize, Serialize};

pub use attempt::{Attempt, AttemptEnd, AttemptResult, Failure, Model, Retry};
pub use native::Dialect;
pub use retry::{MAX_ATTEMPTS, Retries};
pub use schema::{CompiledSchema, Family, OutputSchema, SchemaDraft, SchemaLabel, SchemaVersion};
pub use tally::{Day, Tally, TallyRow};
pub use webhook::{MAX_WEBHOOKS, Webhook, WebhookSettings};

use super::delivery::Delivery;
use super::id::{ExtractionId, ProjectId, RunId, WebhookId};
use super::json::Json;
use super::money::Money;
use super::record::Fingerprint;
use super::run;
use super::time::Timestamp;
use super::usage::Usage;

/// The part of an extraction whose size is bounded. Its texts are kept apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extraction {
    pub id: ExtractionId,
    pub project: ProjectId,
    pub schema: SchemaLabel,
    pub run: Option<RunId>,
    pub user: Option<String>,
    pub requested: Model,
    /// The one asked last.
    pub model: Model,
    pub attempts: u32,
    pub tokens: u64,
    /// Of the `priced` attempts.
    pub cost: Money,
    /// The attempts whose usage and price are both known.
    pub priced: u32,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub ending: Option<Ending>,
    /// The hash of its name.
    #[serde(default)]
    pub subject_of_erased_run: Option<Fingerprint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub source: Source,
    /// Why there is no valid output.
    pub error: Option<String>,
    /// Where the run stood at the end, if there is one.
    pub run_status: Option<run::Status>,
    /// The schema's fallback providers that could not be asked, if the requested model failed.
    #[serde(default)]
    pub skipped: Vec<SkippedProvider>,
    /// Whether the output that is kept differs from the one that was given.
    #[serde(default)]
    pub is_redacted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkippedProvider {
    pub name: String,
    pub why: String,
}

/// Where the output came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Requested,
    Cheaper,
    FallbackProvider,
    SafeFallback,
    Nowhere,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Status {
    Running,
    Success,
    Fallback,
    Failed,
}

impl Source {
    /// Whether the output passed the schema.
    pub fn is_valid(self) -> bool {
        matches!(self, Self::Requested | Self::Cheaper | Self::FallbackProvider)
    }

    pub fn status(self) -> Status {
        match self {
            Self::Requested | Self::Cheaper => Status::Success,
            Self::FallbackProvider | Self::SafeFallback => Status::Fallback,
            Self::Nowhere => Status::Failed,
        }
    }
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Running, Self::Success, Self::Fallback, Self::Failed];
    pub const FINAL: [Self; 3] = [Self::Success, Self::Failed, Self::Fallback];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "RUNNING",
            Self::Success => "SUCCESS",
            Self::Fallback => "FALLBACK",
            Self::Failed => "FAILED",
        }
    }

    /// The webhook event for reaching it.
    pub fn event(self) -> &'static str {
        match self {
            Self::Running => "execution.running",
            Self::Success => "execution.success",
            Self::Fallback => "execution.fallback",
            Self::Failed => "execution.failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExtractionEvent {
    Started {
        extraction: Box<Extraction>,
        prompt: String,
    },
    /// Durable before the provider is called.
    Asking(Model),
    Answered(Box<AttemptResult>),
    Ended {
        ending: Ending,
        output: Option<Json>,
    },
    DeliveryQueued(Box<Delivery>),
}

/// What a command of the execute API writes to the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ExtractionChange {
    SchemaSaved(Box<OutputSchema>),
    SchemaDeleted { project: ProjectId, slug: String },
    WebhookSaved(Box<Webhook>),
    WebhookDeleted { project: ProjectId, id: WebhookId },
    Progressed { id: ExtractionId, events: Vec<ExtractionEvent> },
    Erased(Vec<ExtractionId>),
}

/// An extraction with its texts.
#[derive(Clone, Debug, PartialEq)]
pub struct Transcript {
    pub extraction: Extraction,
    pub prompt: String,
    pub attempts: Vec<Attempt>,
    pub output: Option<Json>,
}

impl Extraction {
    /// Never refuses: live traffic and recovery both come through here.
    pub fn apply(&mut self, event: &ExtractionEvent, at: Timestamp) {
        match event {
            ExtractionEvent::Started { .. } | ExtractionEvent::DeliveryQueued(_) => return,
            ExtractionEvent::Asking(model) => {
                self.model.clone_from(model);
                self.attempts += 1;
            }
            ExtractionEvent::Answered(result) => {
                let tokens = result.usage.as_ref().map_or(0, Usage::total);
                self.tokens = self.tokens.saturating_add(tokens);
                self.cost = self.cost.plus(result.cost.unwrap_or_default());
                self.priced += u32::from(result.cost.is_some());
            }
            // When the server stopped is unknown, so the time that it was down is not latency.
            ExtractionEvent::Ended { ending, .. } if *ending == Ending::interrupted() => {
                self.ending = Some(ending.clone());
                return;
            }
            ExtractionEvent::Ended { ending, .. } => self.ending = Some(ending.clone()),
        }
        self.updated_at = at;
    }

    pub fn status(&self) -> Status {
        self.ending.as_ref().map_or(Status::Running, |ending| ending.source.status())
    }

    /// `None` unless the cost of every attempt is known.
    pub fn known_cost(&self) -> Option<Money> {
        (self.priced == self.attempts).then_some(self.cost)
    }

    pub fn latency_ms(&self) -> u64 {
        self.updated_at.millis().saturating_sub(self.created_at.millis())
    }
}

impl Ending {
    pub fn interrupted() -> Self {
        let error = Some("the server stopped before this execution finished".into());
        Self {
            source: Source::Nowhere,
            error,
            run_status: None,
            skipped: Vec::new(),
            is_redacted: false,
        }
    }
}
