//! Reading runs back. Traces stream, so their length costs no memory.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::agents;
use super::wire::{RunView, StepView};
use crate::domain::access::Read;
use crate::domain::run::Phase;
use crate::engine::{Engine, RunFilter, Trace};
use crate::http::ApiError;
use crate::http::call::Call;
use crate::http::incoming::LARGE_BODY;
use crate::http::listing;
use crate::http::openapi::{Member, kind, optional, view};
use crate::http::query::{LIMIT, PAGE, Paging, Param, params};
use crate::http::respond::{Answer, List, encode_onto, encoded};

/// With an id or a time in the filter, `total` stops here.
const COUNT_CAP: u64 = 10_000;
/// The export sends its lines in pieces of about this size.
const PIECE_BYTES: usize = 64 << 10;

pub(super) const FILTER: [Member; 7] = [
    optional("agent_id", kind::agent),
    optional("status", || kind::one_of(&Phase::ALL, Phase::name)),
    optional("external_id", kind::text),
    optional("subject", kind::text),
    optional("parent_run_id", kind::id),
    optional("since", kind::time),
    optional("until", kind::time),
];
pub(super) const LIST: [Member; 9] = {
    let [agent, status, external_id, subject, parent, since, until] = FILTER;
    [agent, status, external_id, subject, parent, since, until, PAGE, LIMIT]
};
pub(super) const INSPECT: [Member; 2] =
    [optional("after", || kind::between(-1, u64::MAX)), optional("limit", kind::whole)];

async fn read_filter(call: &Call<Read>, params: [Param; 7]) -> Result<RunFilter, ApiError> {
    let [agent, status, external_id, subject, parent, since, until] = params;
    Ok(RunFilter {
        agent: agents::filter(call, agent).await?,
        phase: status.one_of(&Phase::ALL, Phase::name)?,
        external_id: external_id.value,
        subject: subject.value,
        parent: parent.expect("a run's id", |text| text.parse().ok())?,
        since: since.time()?,
        until: until.time()?,
    })
}

pub(super) async fn list(call: Call<Read>) -> Answer {
    let [filter @ .., page, limit] = params(&call.request, &LIST)?;
    let (filter, paging) = (read_filter(&call, filter).await?, Paging::read(&page, &limit, 20)?);
    let capped = filter.external_id.is_some() || filter.since.or(filter.until).is_some();
    let runs = call.engine().list_runs(call.caller, filter, paging.window()).await?;
    let cap = if capped { COUNT_CAP } else { u64::MAX };
    let envelope = List::of("runs", [(); 0]).paged_up_to(paging, runs.total, cap);
    listing::answer(call, &envelope, runs, |out, run, _| encode_onto(out, &RunView::from(run)))
        .await
}

pub(super) async fn inspect(call: Call<Read>) -> Answer {
    let [after, limit] = params(&call.request, &INSPECT)?;
    let from = after.expect("a step's index", |text| match text {
        "-1" => Some(0),
        index => index.parse::<u64>().ok().map(|index| index.saturating_add(1)),
    })?;
    let limit = limit.whole()?;
    let trace = call.engine().trace(call.caller, call.id("run")?).await?;
    let mut writer = TraceWriter::new(trace, from.unwrap_or(0), limit.unwrap_or(u64::MAX));
    // Read before the status goes out, so that a short trace can still fail with a proper error.
    let first = writer.next_piece(call.engine()).await?;
    if writer.is_done() {
        return Ok(encoded(StatusCode::OK, first));
    }
    let rest = stream::try_unfold((writer, call), async |(mut writer, call)| {
        if writer.is_done() {
            return Ok::<_, ApiError>(None);
        }
        call.check_key_again()?;
        Ok(Some((Bytes::from(writer.next_piece(call.engine()).await?), (writer, call))))
    });
    let pieces = stream::iter([Ok(first.into())]).chain(rest);
    Ok(HttpResponse::Ok().content_type("application/json").streaming(pieces))
}

/// Each run as `inspect` gives it, one to a line, oldest first.
pub(super) async fn export(call: Call<Read>) -> Answer {
    let filter = read_filter(&call, params(&call.request, &FILTER)?).await?;
    let export = call.engine().export(call.caller, filter).await?;
    let start = (export, None::<TraceWriter>, call);
    let lines = stream::try_unfold(start, async |(mut export, mut unfinished, call)| {
        call.check_key_again()?;
        let mut out = Vec::new();
        while out.len() < PIECE_BYTES {
            let mut writer = match unfinished.take() {
                Some(writer) => writer,
                None => match export.next().await? {
                    Some(trace) => TraceWriter::new(trace, 0, u64::MAX),
                    None => break,
                },
            };
            // In JSON a raw line break can only be white space, kept from a user's own text.
            let piece = writer.next_piece(call.engine()).await?;
            out.extend(
                piece.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }),
            );
            out.extend(writer.is_done().then_some(b'\n'));
            unfinished = Some(writer).filter(|writer| !writer.is_done());
        }
        Ok::<_, ApiError>((!out.is_empty()).then(|| (Bytes::from(out), (export, unfinished, call))))
    });
    Ok(HttpResponse::Ok().content_type("application/x-ndjson").streaming(lines))
}

/// What `TraceWriter` writes.
pub(super) fn trace_schema() -> Value {
    let steps = kind::object([("steps", kind::list(view::of::<StepView>()))]);
    kind::titled("Trace", view::merge([view::of::<RunView>(), steps]))
}

/// Writes a run with some or all of its steps, a piece at a time.
struct TraceWriter {
    trace: Trace,
    first: u64,
    end: u64,
    /// `None` before the first piece.
    next: Option<u64>,
}

impl TraceWriter {
    fn new(trace: Trace, from: u64, limit: u64) -> Self {
        let end = trace.run.run.trace_length.min(from.saturating_add(limit));
        Self { trace, first: from.min(end), end, next: None }
    }

    fn is_done(&self) -> bool {
        self.next == Some(self.end)
    }

    async fn next_piece(&mut self, engine: &Engine) -> Result<Vec<u8>, ApiError> {
        let mut out = Vec::new();
        if self.next.is_none() {
            encode_onto(&mut out, &RunView::from(&self.trace.run).without_steps());
            out.pop(); // The closing brace.
            out.extend(br#","steps":["#);
        }
        let (first, from, end) = (self.first, self.next.unwrap_or(self.first), self.end);
        let mut steps =
            if from < end { engine.steps(&self.trace, from).await? } else { Vec::new() };
        steps.truncate((end - from) as usize);
        self.next = Some(from + steps.len() as u64);
        let is_large = steps.iter().map(|step| step.weight()).sum::<usize>() > LARGE_BODY;
        let is_last = self.is_done();
        let render = move || {
            for (index, step) in (from..).zip(&steps) {
                out.extend((index > first).then_some(b','));
                encode_onto(&mut out, &StepView::new(index, step));
            }
            out.extend(if is_last { &b"]}"[..] } else { &[] });
            out
        };
        Ok(if is_large { engine.compute(render).await? } else { render() })
    }
}
