//! Runs, steps and approvals as spans, by OpenTelemetry's conventions for generative AI.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{
    SpanContext, SpanId, SpanKind, Status as SpanStatus, TraceContextExt, TraceFlags, TraceId,
    TraceState,
};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{Config, SamplingDecision, ShouldSample, SpanData};

use super::content::Content;
use crate::domain::approval::Approval;
use crate::domain::id::{Id, RunId};
use crate::domain::json::{Json, shorten};
use crate::domain::money::Money;
use crate::domain::run::{LabelledRun, Run, Status};
use crate::domain::step::{Decision, Report, Source, Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::trace_context::span_id;
use crate::engine::{Engine, Exported, Happening};

/// Of calls that have no outcome yet, and of resumed runs. Past it, those of the oldest runs go.
const MOST_REMEMBERED: usize = 4096;
const LONGEST_NAME: usize = 256;

pub(super) struct Spans {
    content: Content,
    sampler: Box<dyn ShouldSample>,
    scope: InstrumentationScope,
    /// An execution's calls, by its ordinal and their index.
    begun: BTreeMap<(u64, u64), Begun>,
    /// By ordinal. A run's own span ends when it first stops, so what follows is another.
    resumed: BTreeMap<u64, Timestamp>,
}

struct Begun {
    kind: StepKind,
    at: Timestamp,
    input: Option<String>,
}

/// A span, less its place in the trace.
struct Draft {
    name: String,
    kind: SpanKind,
    /// Tells it from the run's other spans. Empty for the run's own.
    part: Vec<u8>,
    started_at: Timestamp,
    attributes: Vec<Option<KeyValue>>,
    /// The kind of failure.
    error: Option<&'static str>,
}

impl Draft {
    fn new(operation: &'static str, target: Option<&str>, part: Vec<u8>, at: Timestamp) -> Self {
        let name = target
            .map_or(operation.into(), |own| format!("{operation} {}", shorten(own, LONGEST_NAME)));
        let is_standard = ["invoke_agent", "chat", "execute_tool"].contains(&operation);
        let attributes =
            vec![text("gen_ai.operation.name", Some(operation).filter(|_| is_standard))];
        Self { name, kind: SpanKind::Internal, part, started_at: at, attributes, error: None }
    }
}

fn text(key: &'static str, value: Option<impl ToString>) -> Option<KeyValue> {
    Some(KeyValue::new(key, shorten(&value?.to_string(), LONGEST_NAME).to_string()))
}

fn count(key: &'static str, value: u64) -> Option<KeyValue> {
    (value > 0).then(|| KeyValue::new(key, i64::try_from(value).unwrap_or(i64::MAX)))
}

fn flag(key: &'static str, is_set: bool) -> Option<KeyValue> {
    is_set.then(|| KeyValue::new(key, true))
}

/// As a number, since a backend adds these up. The exact amounts stay in the trace.
fn cost(usd: Money) -> Option<KeyValue> {
    let dollars = usd.to_string().parse::<f64>().ok().filter(|dollars| *dollars > 0.0)?;
    Some(KeyValue::new("checkrein.cost_usd", dollars))
}

fn remember<Key: Ord, Value>(all: &mut BTreeMap<Key, Value>, key: Key, value: Value) {
    if all.len() == MOST_REMEMBERED {
        all.pop_first();
    }
    all.insert(key, value);
}

impl Spans {
    pub fn new(content: Content) -> Self {
        let scope =
            InstrumentationScope::builder("checkrein").with_version(env!("CARGO_PKG_VERSION"));
        let (begun, resumed) = Default::default();
        Self { content, sampler: Config::default().sampler, scope: scope.build(), begun, resumed }
    }

    /// The span that has ended with this, if any has.
    pub fn of(&mut self, item: &Exported, engine: &Engine) -> Option<SpanData> {
        let Exported { run, at, happening } = item;
        if !self.is_sampled(run) {
            return None;
        }
        let agent = engine.agent_name(run.agent);
        let draft = match &**happening {
            Happening::RunStopped(stopped) => self.of_run(stopped, &agent),
            Happening::Step { index, step } => self.of_step(run, *index, step)?,
            Happening::ApprovalResolved(approval) => of_approval(approval),
            Happening::RunResumed(_) => {
                remember(&mut self.resumed, run.id.ordinal(), *at);
                return None;
            }
            _ => return None,
        };
        Some(self.placed(draft, run, *at, &agent))
    }

    /// The same for each span of a trace, since it goes by the caller's choice or the trace's id.
    fn is_sampled(&self, run: &Run) -> bool {
        let trace = TraceId::from_bytes(run.trace_id());
        let caller = run.trace_parent().map(|own| {
            let flags = TraceFlags::default().with_sampled(own.is_sampled);
            let span = SpanContext::new(
                trace,
                SpanId::from_bytes(own.span),
                flags,
                true,
                TraceState::NONE,
            );
            Context::new().with_remote_span_context(span)
        });
        let result =
            self.sampler.should_sample(caller.as_ref(), trace, "", &SpanKind::Internal, &[], &[]);
        result.decision == SamplingDecision::RecordAndSample
    }

    fn placed(&self, draft: Draft, run: &Run, ended_at: Timestamp, agent: &str) -> SpanData {
        let above = |parent: RunId| span_id(parent, &[]);
        let caller = run.trace_parent().map(|own| own.span).filter(|_| draft.part.is_empty());
        let parent = match draft.part.is_empty() {
            true => caller.or(run.parent().map(above)),
            false => Some(run.span_id()),
        };
        let common = [
            text("gen_ai.agent.id", Some(run.agent)),
            text("gen_ai.agent.name", Some(agent)),
            text("gen_ai.conversation.id", run.session()),
            text("checkrein.project.id", Some(run.project)),
            text("checkrein.run.id", Some(run.id)),
            text("error.type", draft.error),
        ];
        let (trace, span) = (TraceId::from_bytes(run.trace_id()), span_id(run.id, &draft.part));
        let time = |at: Timestamp| SystemTime::UNIX_EPOCH + Duration::from_millis(at.millis());
        SpanData {
            span_context: SpanContext::new(
                trace,
                SpanId::from_bytes(span),
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            ),
            parent_span_id: parent.map_or(SpanId::INVALID, SpanId::from_bytes),
            parent_span_is_remote: caller.is_some() && caller != run.parent().map(above),
            span_kind: draft.kind,
            name: draft.name.into(),
            start_time: time(draft.started_at.min(ended_at)),
            end_time: time(ended_at),
            attributes: draft.attributes.into_iter().chain(common).flatten().collect(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: draft.error.map_or(SpanStatus::Unset, SpanStatus::error),
            instrumentation_scope: self.scope.clone(),
        }
    }

    fn of_run(&mut self, LabelledRun { run, labels }: &LabelledRun, agent: &str) -> Draft {
        let resumed_at = self.resumed.remove(&run.id.ordinal());
        let part = resumed_at.map(|at| format!("resumed at {at}").into_bytes()).unwrap_or_default();
        let mut draft =
            Draft::new("invoke_agent", Some(agent), part, resumed_at.unwrap_or(run.started_at));
        draft.error = match run.status {
            Status::Running | Status::Completed => None,
            Status::Failed => Some("failed"),
            Status::Halted(reason) => Some(reason.name()),
        };
        let (content, payloads) = (self.content, labels.payloads.as_deref());
        let input = payloads.and_then(|own| own.input.as_ref()).map(Json::text);
        let output = payloads.and_then(|own| own.output.as_ref()).map(Json::text);
        draft.attributes.extend([
            text("checkrein.run.status", Some(run.status.name())),
            count("checkrein.run.steps", run.spent.steps),
            count("checkrein.run.tokens", run.spent.tokens),
            cost(run.spent.usd).map(|own| KeyValue::new("checkrein.run.cost_usd", own.value)),
            content.text("user.id", run.shares().subject.as_deref()),
            content.text("checkrein.run.external_id", labels.external_id.as_deref()),
            content.input(input.or(labels.goal.as_deref())),
            content.output(output.or(labels.summary.as_deref()), draft.error.is_some()),
        ]);
        draft
    }

    fn of_step(&mut self, run: &Run, index: u64, step: &Arc<Step>) -> Option<Draft> {
        let (report, content) = (&step.report, self.content);
        let input = || Some(content.cut(report.input.as_ref()?.text())?.to_owned());
        let begun = match step.source {
            Source::Shadow => return None,
            // An execution's call ends with its outcome, which is a later step.
            Source::Client { .. } if run.execution.is_some() => {
                let begun = Begun { kind: report.kind, at: step.at, input: input() };
                remember(&mut self.begun, (run.id.ordinal(), index), begun);
                return None;
            }
            Source::Outcome { call, .. } => self.begun.remove(&(run.id.ordinal(), call)),
            _ => None,
        };
        let begun = begun.unwrap_or_else(|| {
            let took = Duration::try_from_secs_f64(report.latency_ms.unwrap_or(0.0) / 1e3);
            let at = step.at.minus(took.unwrap_or_default()).max(run.started_at);
            Begun { kind: report.kind, at, input: input() }
        });
        let mut draft = self.of_report(index, report, begun, step.guard_record().is_some());
        if let Some(record) = step.guard_record() {
            let decision = Decision::from(Some(record.action));
            draft.error = (decision == Decision::Block).then_some("blocked");
            draft.attributes.extend([
                text("checkrein.decision", Some(decision.name())),
                text("checkrein.rule", Some(record.violation.cause.name())),
                content.text("checkrein.reason", Some(&record.violation.reason)),
            ]);
        } else if report.error.is_some()
            || matches!(step.source, Source::Outcome { succeeded: false, .. })
        {
            draft.error = Some("_OTHER");
            draft.attributes.push(content.json("checkrein.error", report.error.as_ref()));
        }
        draft.attributes.extend([
            Some(KeyValue::new("checkrein.step.index", index.cast_signed())),
            count("checkrein.tokens", report.tokens),
            cost(report.cost),
            flag("checkrein.unpriced", report.is_unpriced()),
            flag("checkrein.estimated", report.billing.as_ref().is_some_and(|own| own.estimated)),
            text("checkrein.approval.id", report.approval),
        ]);
        Some(draft)
    }

    fn of_report(&self, index: u64, report: &Report, begun: Begun, was_stopped: bool) -> Draft {
        let (content, tool, input) =
            (self.content, report.tool_name.as_deref(), begun.input.as_deref());
        let output = report.output.as_ref().map(Json::text);
        let draft =
            |operation, target| Draft::new(operation, target, index.to_be_bytes().into(), begun.at);
        let is_llm = begun.kind == StepKind::LlmTurn
            || (begun.kind == StepKind::Outcome && report.model().is_some());
        if is_llm && !was_stopped {
            let mut draft =
                Draft { kind: SpanKind::Client, ..draft("chat", report.model().or(tool)) };
            let usage = report.measured_usage().unwrap_or_default();
            let provider = report.billing.as_ref().and_then(|own| own.provider.as_deref());
            draft.attributes.extend([
                text("gen_ai.provider.name", provider.and_then(provider_name)),
                text("gen_ai.request.model", report.model()),
                count("gen_ai.usage.input_tokens", usage.input),
                count("gen_ai.usage.output_tokens", usage.output),
                count("gen_ai.usage.cache_read.input_tokens", usage.cached_input),
                count("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
                content.input(input),
                content.output(output, report.error.is_some()),
            ]);
            return draft;
        }
        if tool.is_none() {
            let mut draft = draft(begun.kind.name(), None);
            draft.attributes.extend([content.input(input), content.output(output, false)]);
            return draft;
        }
        // A call that the guard stopped did not run, so it must not count as a run of its tool.
        let mut draft = draft(if was_stopped { "guard" } else { "execute_tool" }, tool);
        draft.attributes.extend([
            text("gen_ai.tool.name", tool),
            content.text("gen_ai.tool.call.arguments", input),
            content.text("gen_ai.tool.call.result", output),
        ]);
        draft
    }
}

fn of_approval(approval: &Approval) -> Draft {
    let (tool, part) = (Some(approval.tool_name.as_str()), approval.id.bits().to_be_bytes());
    let mut draft = Draft::new("approval", tool, part.into(), approval.created_at);
    draft.attributes.extend([
        text("gen_ai.tool.name", tool),
        text("checkrein.approval.id", Some(approval.id)),
        text("checkrein.approval.status", Some(approval.status().name())),
        flag("checkrein.approval.edited", approval.edited_args().is_some()),
        text("checkrein.rule", Some(&approval.rule)),
    ]);
    draft
}

/// A step may name its provider by a base URL, which can hold a key. Only the host goes out.
fn provider_name(given: &str) -> Option<String> {
    let name = match given.contains("://") {
        true => url::Url::parse(given).ok()?.host_str()?.to_owned(),
        false => given.to_owned(),
    };
    let standard = match name.as_str() {
        "api.openai.com" => "openai",
        "api.anthropic.com" => "anthropic",
        "gemini" | "google" | "generativelanguage.googleapis.com" => "gcp.gemini",
        "mistral" | "api.mistral.ai" => "mistral_ai",
        "api.groq.com" => "groq",
        _ => return Some(name),
    };
    Some(standard.into())
}
