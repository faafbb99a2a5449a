//! `POST /agent-runs/batch`: many steps, guards and checkpoints in one round trip.

use actix_web::http::StatusCode;
use serde::Serialize;
use serde_json::Value;

use super::wire::{
    CHECKPOINT, GUARD, STEP, SavedView, StepReceipt, VerdictView, parse_checkpoint, parse_guard,
    parse_step,
};
use crate::domain::access::Drive;
use crate::domain::id::RunId;
use crate::domain::json::{JsonStr, Rope, string_lossy};
use crate::engine::{BatchAnswer, BatchItem};
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional, required, view};
use crate::http::request::authorized::Authorized;
use crate::http::response::respond::{Answer, encode_onto};
use crate::http::response::sending;

const USUAL_RESULT_BYTES: usize = 256;

type Item = Result<(RunId, BatchItem), ApiError>;

fields! {
    pub(super) const BATCH: BatchFields = {
        items: required(|| {
            kind::list(kind::described(
                ITEM.schema(),
                "Has exactly one of `step`, `guard` and `checkpoint`.",
            ))
        }),
    };
    const ITEM: ItemFields = {
        run_id: required(kind::id),
        step: optional(|| STEP.schema()),
        guard: optional(|| GUARD.schema()),
        checkpoint: optional(|| CHECKPOINT.schema()),
    };
}

pub(super) async fn batch(mut call: Authorized<Drive>) -> Answer {
    let max_items = call.limits().batch_items;
    let (items, once) = call.body("batch", move |text| parse(text, max_items)).await?;
    let (mut valid, mut refusals) = (Vec::new(), Vec::new());
    for (index, item) in items.into_iter().enumerate() {
        let once = once.map(|once| once.for_item(index));
        refusals.push(item.map(|(run, item)| valid.push((run, item, once))).err());
    }
    let answers = call.engine().batch(call.caller, valid).await?;
    sending::render(call.engine(), refusals.len() * USUAL_RESULT_BYTES, move || {
        let mut answers = answers.into_iter().map(|answer| answer.map_err(ApiError::from));
        render(
            refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| answers.next())),
        )
    })
    .await
}

fn parse(text: &str, max_items: usize) -> Result<Vec<Item>, ApiError> {
    let items = BATCH.read(text)?.items.required(|items| items.list(max_items))?;
    Ok(items.into_iter().map(parse_item).collect())
}

fn parse_item(item: JsonStr) -> Item {
    let ItemFields { run_id, step, guard, checkpoint } = ITEM.split(item)?;
    let run = run_id.required(|run| run.expect("a string", string_lossy))?.parse()?;
    let item = match (step.raw(), guard.raw(), checkpoint.raw()) {
        (Some(step), None, None) => BatchItem::Step(parse_step(step)?),
        (None, Some(guard), None) => BatchItem::Guard(parse_guard(guard)?),
        (None, None, Some(checkpoint)) => {
            let (state, cursor) = parse_checkpoint(checkpoint)?;
            BatchItem::Checkpoint { state, cursor }
        }
        _ => {
            let cure = "an item must have exactly one of `step`, `guard` and `checkpoint`";
            return Err(ApiError::invalid(cure.into()));
        }
    };
    Ok((run, item))
}

#[derive(Serialize)]
struct ItemResult<Body> {
    status: u16,
    body: Body,
}

pub(super) fn results_schema() -> Value {
    let body = kind::any_of([
        view::of::<StepReceipt>(),
        view::of::<VerdictView>(),
        view::of::<SavedView>(),
        view::of::<ApiError>(),
    ]);
    let result = kind::object([("status", kind::between(200, 599)), ("body", body)]);
    kind::object([("results", kind::list(result))])
}

fn render(answers: impl Iterator<Item = Result<BatchAnswer, ApiError>>) -> Rope {
    fn put(out: &mut Rope, status: StatusCode, body: impl Serialize) {
        encode_onto(out, &ItemResult { status: status.as_u16(), body });
    }
    let mut out = Rope::default();
    out.push(br#"{"results":["#);
    for (index, answer) in answers.enumerate() {
        out.push(if index > 0 { b"," } else { b"" });
        let rendered = answer.and_then(|answer| {
            match answer {
                BatchAnswer::Step(step) => {
                    put(&mut out, StatusCode::OK, StepReceipt::try_from(step)?)
                }
                BatchAnswer::Guard(verdict) => {
                    put(&mut out, StatusCode::OK, VerdictView::from(&verdict))
                }
                BatchAnswer::Checkpoint(mark) => {
                    put(&mut out, StatusCode::OK, SavedView::from(mark))
                }
            }
            Ok(())
        });
        if let Err(error) = rendered {
            put(&mut out, error.status, error);
        }
    }
    out.push(b"]}");
    out
}
