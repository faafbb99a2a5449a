//! What `POST /execute` and `POST /execute-batch` answer.

use serde::Serialize;
use utoipa::ToSchema;

use super::ratio;
use crate::domain::extraction::{Extraction, Model, Source, Status};
use crate::domain::id::ExtractionId;
use crate::domain::json::Json;
use crate::domain::money::Money;
use crate::domain::run;
use crate::engine::{self, Extracted};
use crate::http::error::HaltView;
use crate::http::response::respond::Measure;

#[derive(Serialize, ToSchema)]
#[schema(as = ExecuteResult)]
pub(super) struct ResultView<'a> {
    pub success: bool,
    status: &'static str,
    output: Option<&'a Json>,
    fallback_used: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error_message: Option<&'a str>,
    #[serde(flatten)]
    brakes: Option<Brakes>,
    metadata: Metadata<'a>,
}

#[derive(Serialize, ToSchema)]
struct Brakes {
    halt: bool,
    #[serde(flatten)]
    why: HaltView,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ExecuteMetadata)]
struct Metadata<'a> {
    execution_id: ExtractionId,
    schema_version: u64,
    attempts: u32,
    latency_ms: u64,
    tokens_used: u64,
    cost_usd: Option<Money>,
    provider: &'a str,
    model: &'a str,
    original_provider: &'a str,
    original_model: &'a str,
    cost_optimized: bool,
}

impl<'a> From<&'a Extracted> for ResultView<'a> {
    fn from(Extracted { extraction, output }: &'a Extracted) -> Self {
        let Extraction { id, schema, requested, model, attempts, tokens, ending, .. } = extraction;
        let source = ending.as_ref().map_or(Source::Nowhere, |ending| ending.source);
        let brakes = |status: run::Status| Brakes {
            halt: status != run::Status::Running,
            why: status.into(),
        };
        Self {
            success: source.is_valid(),
            status: if source == Source::Cheaper {
                "SUCCESS_OPTIMIZED"
            } else {
                source.status().name()
            },
            output: output.as_ref(),
            fallback_used: source == Source::FallbackProvider,
            error_message: ending.as_ref().and_then(|ending| ending.error.as_deref()),
            brakes: ending.as_ref().and_then(|ending| ending.run_status).map(brakes),
            metadata: Metadata {
                execution_id: *id,
                schema_version: schema.version,
                attempts: *attempts,
                latency_ms: extraction.latency_ms(),
                tokens_used: *tokens,
                cost_usd: extraction.known_cost(),
                provider: &model.provider,
                model: &model.name,
                original_provider: &requested.provider,
                original_model: &requested.name,
                cost_optimized: source == Source::Cheaper,
            },
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = ExecuteBatch)]
pub(super) struct BatchView<'a> {
    success: bool,
    total: u64,
    summary: Summary,
    results: Vec<Item<'a>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ExecuteBatchSummary)]
struct Summary {
    success: u64,
    fallback: u64,
    failed: u64,
    success_rate: Measure,
    total_tokens: u64,
    total_latency_ms: u64,
    avg_latency_ms: Measure,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = ExecuteBatchItem)]
enum Item<'a> {
    Ran {
        index: usize,
        #[serde(flatten)]
        result: ResultView<'a>,
    },
    Refused {
        index: usize,
        success: bool,
        status: &'static str,
        output: Option<&'a Json>,
        error: String,
        code: &'static str,
        metadata: Requested<'a>,
    },
}

#[derive(Serialize, ToSchema)]
#[schema(as = RequestedModel)]
struct Requested<'a> {
    provider: &'a str,
    model: &'a str,
}

impl<'a> BatchView<'a> {
    pub fn new(answers: &'a [engine::Result<Extracted>], model: &'a Model, wall_ms: u64) -> Self {
        let ran = || answers.iter().flatten().map(|extracted| &extracted.extraction);
        let count =
            |status| ran().filter(|extraction| extraction.status() == status).count() as u64;
        let (total, success, fallback) =
            (answers.len() as u64, count(Status::Success), count(Status::Fallback));
        let item = |(index, answer): (usize, &'a engine::Result<Extracted>)| match answer {
            Ok(extracted) => Item::Ran { index, result: extracted.into() },
            Err(error) => Item::Refused {
                index,
                success: false,
                status: Status::Failed.name(),
                output: None,
                error: error.to_string(),
                code: error.code(),
                metadata: Requested { provider: &model.provider, model: &model.name },
            },
        };
        let summary = Summary {
            success,
            fallback,
            failed: total - success - fallback,
            success_rate: ratio(100 * success, total, 1),
            total_tokens: ran().map(|extraction| extraction.tokens).fold(0, u64::saturating_add),
            total_latency_ms: wall_ms,
            avg_latency_ms: ratio(wall_ms, total, 0),
        };
        let results = answers.iter().enumerate().map(item).collect();
        Self { success: summary.failed == 0, total, summary, results }
    }
}
