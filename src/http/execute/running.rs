//! `POST /execute` and `POST /execute-batch`.

use std::time::Instant;

use actix_web::http::StatusCode;
use serde_json::{Value, json};

use super::results::{BatchView, ResultView};
use crate::domain::access::Drive;
use crate::domain::extraction::{MAX_ATTEMPTS, Model};
use crate::domain::json::{JsonStr, string_lossy};
use crate::http::ApiError;
use crate::http::fields::{Field, Fields, Shape, fields, well_formed};
use crate::http::openapi::{kind, optional, required, view};
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, json, written};
use crate::outbound::extractor::Request;

const MAX_PROMPTS: usize = 100;
const MAX_CONCURRENCY: u64 = 10;

fields! {
    pub(super) const ONE: OneFields = {
        prompt: required(prompt),
    }.loosely();
    pub(super) const MANY: ManyFields = {
        prompts: required(|| {
            json!({ "type": "array", "items": prompt(), "minItems": 1, "maxItems": MAX_PROMPTS })
        }),
    }.loosely();
    const REQUEST: RequestFields = {
        schema_id: required(kind::name),
        provider: required(kind::name),
        model: required(kind::name),
        user_id: optional(kind::name),
        run_id: optional(kind::id),
        options: optional(|| OPTIONS.schema()),
    }.loosely();
    const OPTIONS: OptionsFields = {
        max_retries: optional(|| kind::count_up_to(MAX_ATTEMPTS)),
        temperature: optional(|| json!({ "type": "number", "minimum": 0, "maximum": 2 })),
        max_tokens: optional(|| kind::count_up_to(u32::MAX)),
        timeout_seconds: optional(kind::seconds),
        concurrency: optional(kind::count),
        cost_optimized: optional(kind::flag),
    }.loosely();
}

pub(super) fn body_schema(prompts: &Shape<impl Fields>) -> Value {
    view::merge([prompts.schema(), REQUEST.schema()])
}

fn prompt() -> Value {
    kind::matching(r"\S")
}

/// Gives all but the prompt or prompts, and the concurrency.
fn parse(body: JsonStr) -> Result<(Request, usize), ApiError> {
    let given = REQUEST.split(body)?;
    let options =
        OPTIONS.split_within(given.options.raw().unwrap_or(JsonStr::EMPTY_OBJECT), "options.")?;
    let counted = |field: Field, most: u32| match field.count() {
        Ok(None) => Ok(None),
        Ok(Some(count)) if (1..=most.into()).contains(&count) => Ok(Some(count as u32)),
        _ => field.expect(format_args!("a whole number from 1 to {most}"), |_| None),
    };
    let in_range = |text: &str| text.parse().ok().filter(|value| (0.0..=2.0).contains(value));
    let request = Request {
        schema: given.schema_id.required(Field::name)?,
        model: Model {
            provider: given.provider.required(Field::name)?,
            name: given.model.required(Field::name)?,
        },
        user: given.user_id.name()?,
        attempts: counted(options.max_retries, MAX_ATTEMPTS)?.unwrap_or(3),
        temperature: options.temperature.expect("a number from 0 to 2", in_range)?.unwrap_or(0.2),
        max_tokens: counted(options.max_tokens, u32::MAX)?,
        deadline: options.timeout_seconds.seconds()?,
        cheapest_first: options.cost_optimized.flag()?.unwrap_or(false),
        run: given.run_id.name()?.map(|run| run.parse()).transpose()?,
    };
    Ok((request, options.concurrency.count()?.unwrap_or(3).clamp(1, MAX_CONCURRENCY) as usize))
}

fn prompt_in(json: &str) -> Option<String> {
    string_lossy(json).filter(|prompt| !prompt.trim().is_empty()).map(String::from)
}

fn parse_one(text: &str) -> Result<(Request, String), ApiError> {
    let body = well_formed(text)?;
    let (prompt, (request, _)) = (ONE.split(body)?.prompt, parse(body)?);
    Ok((request, prompt.required(|prompt| prompt.expect("a string that is not blank", prompt_in))?))
}

fn parse_batch(text: &str) -> Result<(Request, Vec<String>, usize), ApiError> {
    let body = well_formed(text)?;
    let (field, (request, concurrency)) = (MANY.split(body)?.prompts, parse(body)?);
    let prompts = field.required(|field| field.list(MAX_PROMPTS))?;
    let prompts: Option<Vec<_>> = prompts.iter().map(|prompt| prompt_in(prompt.text())).collect();
    let wrong = || field.invalid(format_args!("must hold 1 to {MAX_PROMPTS} strings, none blank"));
    Ok((request, prompts.filter(|prompts| !prompts.is_empty()).ok_or_else(wrong)?, concurrency))
}

/// Clients of these two routes expect a 400 to be titled `Validation Error`.
fn retitled(error: impl Into<ApiError>) -> ApiError {
    let error = error.into();
    if error.status == StatusCode::BAD_REQUEST { error.titled("Validation Error") } else { error }
}

pub(super) async fn execute(mut call: Authorized<Drive>) -> Answer {
    let ((request, prompt), once) = call.body("execute", parse_one).await.map_err(retitled)?;
    call.release_body();
    let extracted = call.extractor().extract(call.caller, request, prompt, once);
    let extracted = extracted.await.map_err(retitled)?;
    let view = ResultView::from(&extracted);
    Ok(json(if view.success { StatusCode::OK } else { StatusCode::MULTI_STATUS }, &view))
}

pub(super) async fn execute_batch(mut call: Authorized<Drive>) -> Answer {
    let ((request, prompts, concurrency), once) =
        call.body("execute batch", parse_batch).await.map_err(retitled)?;
    call.release_body();
    let (model, started) = (request.model.clone(), Instant::now());
    let answers = call.extractor().extract_all(call.caller, request, prompts, concurrency, once);
    let answers = answers.await.map_err(retitled)?;
    let wall_ms = started.elapsed().as_millis() as u64;
    call.render(move || written(&BatchView::new(&answers, &model, wall_ms))).await
}
