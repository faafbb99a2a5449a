//! Reading runs back. Whatever may be long is streamed, so its length costs no memory.

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::agents;
use super::wire::{ApprovalView, CheckpointView, ListedRunView, ResumeView, RunView, StepView};
use crate::domain::access::Read;
use crate::domain::approval::Approval;
use crate::domain::json::Rope;
use crate::domain::run::Phase;
use crate::engine::{Listing, RunFilter, TracePart};
use crate::http::ApiError;
use crate::http::fields::fields;
use crate::http::openapi::{kind, optional, view};
use crate::http::request::authorized::Authorized;
use crate::http::request::query::{Param, WORDS, paged_params, params};
use crate::http::response::listing::{self, Array, Format, array};
use crate::http::response::respond::{Answer, List, encode, encode_onto, ok};

fields! {
    pub(super) const FILTER: FilterParams = {
        q: WORDS,
        agent_id: optional(kind::agent),
        status: optional(|| kind::one_of(&Phase::ALL, Phase::name)),
        external_id: optional(kind::text),
        subject: optional(kind::text),
        session: optional(kind::text),
        parent_run_id: optional(kind::id),
        since: optional(kind::time),
        until: optional(kind::time),
    };
    pub(super) const INSPECT: InspectParams = {
        after: optional(|| kind::between(-1, u64::MAX)),
        limit: optional(kind::whole),
    };
}

async fn read_filter(
    call: &Authorized<Read>,
    given: FilterParams<Param>,
) -> Result<RunFilter, ApiError> {
    let FilterParams {
        q,
        agent_id,
        status,
        external_id,
        subject,
        session,
        parent_run_id,
        since,
        until,
    } = given;
    Ok(RunFilter {
        words: q.words()?,
        agent: agents::filter(call, agent_id).await?,
        phase: status.one_of(&Phase::ALL, Phase::name)?,
        external_id: external_id.value,
        subject: subject.value,
        session: session.value,
        parent: parent_run_id.expect("a run's id", |text| text.parse().ok())?,
        since: since.time()?,
        until: until.time()?,
        ..RunFilter::default()
    })
}

pub(super) async fn list(call: Authorized<Read>) -> Answer {
    let (given, paging) = paged_params(&call.request, &FILTER, 20)?;
    let filter = read_filter(&call, given).await?;
    let is_search = filter.words.is_some()
        || filter.external_id.is_some()
        || filter.since.or(filter.until).is_some();
    let runs = call.engine().runs(call.caller, filter, paging.window()).await?.marked();
    let envelope = List::of("runs", [(); 0]).paged_by_search(paging, runs.total, is_search);
    let format = array(envelope, |out, run| encode_onto(out, &ListedRunView::from(run)));
    listing::answer(call.caller, runs, format).await
}

pub(super) async fn inspect(call: Authorized<Read>) -> Answer {
    let InspectParams { after, limit } = params(&call.request, &INSPECT)?;
    let from = after.expect("a step's index", |text| match text {
        "-1" => Some(0),
        index => index.parse::<u64>().ok().map(|index| index.saturating_add(1)),
    })?;
    let (from, limit) = (from.unwrap_or(0), limit.whole()?.unwrap_or(u64::MAX));
    let trace = call.engine().trace(call.caller, call.id("run")?).await?;
    let parts = trace.listing(call.engine(), from..from.saturating_add(limit));
    listing::answer(call.caller, parts, Traces::default()).await
}

/// Each run as `inspect` gives it, one to a line, oldest first.
pub(super) async fn export(call: Authorized<Read>) -> Answer {
    let filter = read_filter(&call, params(&call.request, &FILTER)?).await?;
    let parts = call.engine().export(call.caller, filter).await?;
    listing::answer(call.caller, parts, Lines::default()).await
}

pub(super) async fn checkpoint(call: Authorized<Read>) -> Answer {
    let saved = call.engine().checkpoint(call.caller, call.id("run")?).await?;
    ok(CheckpointView::from(&saved))
}

pub(super) async fn resume(call: Authorized<Read>) -> Answer {
    let resumed = call.engine().resume(call.caller, call.id("run")?).await?;
    let approvals = Listing::of(call.engine(), resumed.approvals.clone());
    let format = Array::within(
        move |out: &mut Rope| encode_onto(out, &ResumeView::without_approvals(&resumed)),
        |out: &mut Rope, approval: &Arc<Approval>| {
            encode_onto(out, &ApprovalView::from(&**approval))
        },
    );
    listing::answer(call.caller, approvals, format).await
}

/// What `Traces` writes.
pub(super) fn trace_schema() -> Value {
    let steps = kind::object([("steps", kind::list(view::of::<StepView>()))]);
    kind::titled("Trace", view::merge([view::of::<RunView>(), steps]))
}

/// Writes each run with its steps inside it.
#[derive(Default)]
struct Traces {
    /// The indexes of the steps of the run being written.
    steps: Range<u64>,
    next: u64,
}

impl Traces {
    fn has_ended(&self) -> bool {
        self.next >= self.steps.end
    }
}

impl Format<TracePart> for Traces {
    fn item(&mut self, out: &mut Rope, part: TracePart) {
        match part {
            TracePart::Run(run, steps) => {
                let mut open = encode(&RunView::from(&*run).without_steps());
                open.pop(); // The closing brace.
                out.push_shared(open.into());
                out.push(br#","steps":["#);
                *self = Self { next: steps.start, steps };
            }
            TracePart::Step(index, step) => {
                out.push(if index > self.steps.start { b"," } else { b"" });
                encode_onto(out, &StepView::new(index, &step));
                self.next = index + 1;
            }
        }
        out.push(if self.has_ended() { b"]}" } else { b"" });
    }
}

/// The same, one run to a line.
#[derive(Default)]
struct Lines(Traces);

impl Format<TracePart> for Lines {
    const CONTENT_TYPE: &'static str = "application/x-ndjson";

    fn item(&mut self, out: &mut Rope, part: TracePart) {
        let start = out.bytes();
        self.0.item(out, part);
        out.blank_line_breaks_from(start);
        out.push(if self.0.has_ended() { b"\n" } else { b"" });
    }
}
