//! `/executions`.

use serde::Serialize;
use utoipa::ToSchema;

use super::clamped;
use crate::domain::access::{Administer, Oversee, Read};
use crate::domain::extraction::{Attempt, AttemptEnd, Extraction, Status, Transcript};
use crate::domain::id::{ExtractionId, Id, RunId, SchemaId};
use crate::domain::json::Json;
use crate::domain::money::Money;
use crate::domain::time::Timestamp;
use crate::domain::usage::Usage;
use crate::engine::ExtractionFilter;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{Paging, WORDS, params};
use crate::http::response::listing::{self, array};
use crate::http::response::respond::{Answer, List, Measure, deleted, encode_onto, written};

fields! {
    pub(super) const LIST: ListParams = {
        q: WORDS,
        status: optional(|| kind::one_of(&Status::ALL, Status::name)),
        schema_id: optional(kind::text),
        run_id: optional(kind::text),
        page: optional(kind::integer),
        limit: optional(kind::integer),
    };
}

pub(super) async fn list(call: Authorized<Oversee>) -> Answer {
    let ListParams { q, status, schema_id, run_id, page, limit } = params(&call.request, &LIST)?;
    let paging = Paging { page: clamped(&page, 1, u64::MAX)?, limit: clamped(&limit, 20, 100)? };
    let filter = ExtractionFilter {
        words: q.words()?,
        status: status.one_of(&Status::ALL, Status::name)?,
        schema: schema_id.value,
        run: run_id.value.map(|run| run.parse().unwrap_or_else(|_| RunId::none())),
    };
    let is_search = filter.words.is_some();
    let found = call.engine().transcripts(call.caller, filter, paging.window()).await?;
    let envelope = List::of("executions", [(); 0]).paged_by_search(paging, found.total, is_search);
    let format = array(envelope, |out, one| encode_onto(out, &ExecutionView::from(one)));
    listing::answer(call.caller.read(), found, format).await
}

pub(super) async fn show(call: Authorized<Read>) -> Answer {
    let transcript = call.engine().transcript(call.caller, call.id("id")?).await?;
    call.render(move || written(&ExecutionView::from(&transcript))).await
}

pub(super) async fn erase(call: Authorized<Administer>) -> Answer {
    call.engine().erase_extraction(call.caller, call.id("id")?).await?;
    deleted()
}

#[derive(Serialize, ToSchema)]
pub(super) struct ExecutionView<'a> {
    id: ExtractionId,
    schema_id: SchemaId,
    schema_name: &'a str,
    schema_slug: &'a str,
    schema_version: u64,
    run_id: Option<RunId>,
    user_id: Option<&'a str>,
    provider: &'a str,
    model: &'a str,
    status: &'static str,
    attempts: u32,
    latency_ms: u64,
    tokens_used: u64,
    cost_usd: Option<Money>,
    input_prompt: &'a str,
    output: Option<&'a Json>,
    /// Of the latest attempt that had any.
    validation_errors: Option<&'a [String]>,
    retry_log: Vec<AttemptView<'a>>,
    error_message: Option<&'a str>,
    created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct AttemptView<'a> {
    attempt: usize,
    provider: &'a str,
    model: &'a str,
    outcome: &'static str,
    temperature: Option<Measure>,
    output: Option<&'a str>,
    validation_errors: Option<&'a [String]>,
    error: Option<String>,
    status_code: Option<u16>,
    tokens_used: Option<u64>,
    usage: Option<Usage>,
    cost_usd: Option<Money>,
    latency_ms: Option<u64>,
    started_at: Timestamp,
}

impl<'a> From<&'a Transcript> for ExecutionView<'a> {
    fn from(Transcript { extraction, prompt, attempts, output }: &'a Transcript) -> Self {
        let Extraction { schema, model, ending, .. } = extraction;
        let unanswered = if ending.is_some() { "interrupted" } else { "pending" };
        let attempt = |(attempt, number)| AttemptView::new(number, attempt, unanswered);
        let retry_log: Vec<_> = attempts.iter().zip(1..).map(attempt).collect();
        Self {
            id: extraction.id,
            schema_id: schema.id,
            schema_name: &schema.name,
            schema_slug: &schema.slug,
            schema_version: schema.version,
            run_id: extraction.run,
            user_id: extraction.user.as_deref(),
            provider: &model.provider,
            model: &model.name,
            status: extraction.status().name(),
            attempts: extraction.attempts,
            latency_ms: extraction.latency_ms(),
            tokens_used: extraction.tokens,
            cost_usd: extraction.known_cost(),
            input_prompt: prompt,
            output: output.as_ref(),
            validation_errors: retry_log.iter().rev().find_map(|attempt| attempt.validation_errors),
            retry_log,
            error_message: ending.as_ref().and_then(|ending| ending.error.as_deref()),
            created_at: extraction.created_at,
        }
    }
}

impl<'a> AttemptView<'a> {
    fn new(number: usize, attempt: &'a Attempt, unanswered: &'static str) -> Self {
        let result = attempt.result.as_ref();
        let (outcome, usage) = (result.map(|r| &r.outcome), result.and_then(|r| r.usage));
        Self {
            attempt: number,
            provider: &attempt.model.provider,
            model: &attempt.model.name,
            outcome: outcome.map_or(unanswered, AttemptEnd::name),
            temperature: result.and_then(|result| result.temperature).map(Measure),
            output: result.and_then(|result| result.text.as_deref()),
            validation_errors: outcome.and_then(AttemptEnd::validation_errors),
            error: outcome.and_then(AttemptEnd::problem),
            status_code: match outcome {
                Some(AttemptEnd::Failed(failure)) => failure.status,
                _ => None,
            },
            tokens_used: usage.map(|usage| usage.total()),
            usage,
            cost_usd: result.and_then(|result| result.cost),
            latency_ms: result.map(|result| result.latency_ms),
            started_at: attempt.started_at,
        }
    }
}
