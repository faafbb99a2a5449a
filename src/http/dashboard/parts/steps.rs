//! A run's steps: a line for each, which opens into all that it holds.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use maud::{Markup, html};

use super::format::{count, counted, span, time, usd, words};
use super::icons::Icon;
use super::json::{gist, line, message_gist, readable, readable_message, string_field};
use super::text::{message, prose, text};
use super::widgets::{badge, part, toned};
use crate::domain::approval::{Approval, ApprovalStatus};
use crate::domain::guard::Cause;
use crate::domain::id::{ApprovalId, RunId};
use crate::domain::json::Json;
use crate::domain::money::Money;
use crate::domain::step::{Step, StepKind};
use crate::domain::time::Timestamp;
use crate::domain::tool::Action;
use crate::engine::Trace;
use crate::http::ApiError;
use crate::http::dashboard::approval_path;
use crate::http::dashboard::visit::Visit;

/// A page stops early once its steps have weighed this much.
const READ_BYTES: usize = 8 << 20;
const GIST_BYTES: usize = 200;
const ERRORS_SHOWN: usize = 20;

/// Some consecutive steps of one run.
pub struct Steps {
    run: RunId,
    started_at: Timestamp,
    pub range: Range<u64>,
    pub steps: Vec<Arc<Step>>,
    approvals: HashMap<ApprovalId, Gate>,
    /// How often each step of an execution was started again.
    repeats: BTreeMap<u64, u32>,
}

/// What came of an escalated call.
struct Gate {
    status: ApprovalStatus,
    /// The arguments that an approver put in place of the model's.
    edit: Option<Markup>,
}

impl Gate {
    fn of(approval: &Approval) -> Self {
        // An open approval has real values, which a trace must not show.
        let edit = approval.is_edited().then(|| {
            let mut redacted = approval.clone();
            redacted.redact();
            line(redacted.current_args().text(), GIST_BYTES)
        });
        Self { status: approval.status(), edit }
    }
}

impl Steps {
    /// As many of `wanted` as there are, and as fit.
    pub async fn read(visit: &Visit, trace: &Trace, wanted: Range<u64>) -> Result<Self, ApiError> {
        let (run, mut steps, mut weight) = (&trace.run.run, Vec::new(), 0);
        let (mut next, end) = (wanted.start, wanted.end.min(run.trace_length));
        while next < end && weight < READ_BYTES {
            let mut more = visit.engine.steps(trace, next).await?;
            more.truncate((end - next) as usize);
            next = if more.is_empty() { end } else { next + more.len() as u64 };
            weight += more.iter().map(|step| step.weight()).sum::<usize>();
            steps.extend(more);
        }
        let gates = steps.iter().filter(|step| step.guard_record().is_some());
        let gates = gates.filter_map(|step| step.report.approval).collect();
        let approvals = visit.engine.approvals_by_id(visit.caller.may()?, gates, Gate::of).await?;
        let repeats = match run.execution {
            Some(_) => {
                visit
                    .engine
                    .incidents(visit.caller.may()?, run.id, wanted.start..next)
                    .await?
                    .repeats
            }
            None => BTreeMap::new(),
        };
        Ok(Self {
            run: run.id,
            started_at: run.started_at,
            range: wanted.start..next,
            steps,
            approvals,
            repeats,
        })
    }

    /// Up to `most` steps that lead to `end`. If they do not all fit, the later ones are kept.
    pub async fn before(
        visit: &Visit,
        trace: &Trace,
        end: u64,
        most: u64,
    ) -> Result<Self, ApiError> {
        let steps = Self::read(visit, trace, end.saturating_sub(most)..end).await?;
        if steps.range.end == end {
            return Ok(steps);
        }
        let start = end.saturating_sub(steps.likely_to_fit()).max(steps.range.end);
        Self::read(visit, trace, start..end).await
    }

    /// How many steps like these one page can hold.
    pub fn likely_to_fit(&self) -> u64 {
        let weight: usize = self.steps.iter().map(|step| step.weight()).sum();
        (READ_BYTES * self.steps.len() / weight.max(1)).max(1) as u64
    }

    pub fn list(&self) -> Markup {
        html! {
            ol.timeline {
                @for (index, step) in self.range.clone().zip(&self.steps) {
                    li id={ "step-" (index) } {
                        @let path = format!("/ui/runs/{}/steps/{index}", self.run);
                        details data-load=(path) {
                            summary data-row { (self.line(index, step)) }
                            .opened data-keep { a href=(path) { "Open this step" } }
                        }
                    }
                }
            }
        }
    }

    fn gate(&self, step: &Step) -> Option<(ApprovalId, &Gate)> {
        let id = step.guard_record().and(step.report.approval)?;
        Some((id, self.approvals.get(&id)?))
    }

    pub fn line(&self, index: u64, step: &Step) -> Markup {
        let (report, (icon, tone)) = (&step.report, look(step));
        let gate = self.gate(step);
        let edit = gate.and_then(|(_, gate)| gate.edit.as_ref());
        let gist = if is_speech(report.kind) { message_gist } else { gist };
        let model = report.billing.as_ref().and_then(|billing| billing.model.as_ref());
        let result = report.error.as_ref().or(report.output.as_ref());
        let shadow = result.filter(|_| report.kind == StepKind::ShadowDecision).map(Json::text);
        html! {
            span.index { (index) }
            span.dot.(tone) { (icon) }
            span.what {
                span.title {
                    @match &report.tool_name {
                        Some(name) => strong.mono { (text(name, 80)) },
                        None => strong { (kind_name(report.kind)) },
                    }
                    @if report.kind == StepKind::Outcome { (toned("plain", "Result")) }
                    @if let Some(record) = step.guard_record() {
                        @let is_block = record.action == Action::Block;
                        (toned(tone, if is_block { "Blocked" } else { "Escalated" }))
                        @if let Some((id, gate)) = gate {
                            a href=(approval_path(id)) { (badge(gate.status.name())) }
                        }
                        @if edit.is_some() { (toned("warn", "Edited")) }
                    }
                    @if let Some(repeats) = self.repeats.get(&index) {
                        (toned("warn", &format!("Started {} times", repeats + 1)))
                    }
                    @if let Some(model) = model { span.faint { (text(model, 60)) } }
                    @if report.is_unpriced() { (toned("warn", "No price")) }
                    @if report.billing.as_ref().is_some_and(|own| own.estimated) { (toned("warn", "Estimated")) }
                    @if let Some(difference) = shadow { (dissent(difference)) }
                    @if report.error.is_some() { (toned("bad", "Error")) }
                    @if step.late { (toned("warn", "After the stop")) }
                }
                @if let Some(record) = step.guard_record() {
                    (why(Some(record.violation.cause.name()), &record.violation.reason))
                }
                @if let Some(difference) = shadow {
                    @let said = |name| string_field(difference, name);
                    (why(said("policy_rule").as_deref(), &said("reason").unwrap_or_default()))
                }
                @if let Some(edit) = edit { span.gist { "Edited to " (edit) } }
                @if let Some(input) = &report.input {
                    span.gist { @if edit.is_some() { "Proposed " } (gist(input.text(), GIST_BYTES)) }
                }
                @if let Some(output) = result.filter(|_| shadow.is_none()) {
                    span.gist.answer[report.input.is_some()] { (gist(output.text(), GIST_BYTES)) }
                }
                span.figures {
                    @if let Some(latency) = latency(step) { span { "took " (span(latency)) } }
                    @if report.tokens > 0 { span { (counted(report.tokens, "token")) } }
                    @if report.cost != Money::default() { span { (usd(report.cost)) } }
                    span.offset { "+" (span(step.at.since(self.started_at))) }
                }
            }
        }
    }

    pub fn detail(&self, index: u64, step: &Step) -> Markup {
        let (report, run) = (&step.report, self.run);
        let source = format!("/agent-runs/{run}?limit=1&after={}", i128::from(index) - 1);
        let edit = self.gate(step).and_then(|(id, gate)| Some((id, gate.edit.as_ref()?)));
        let readable = if is_speech(report.kind) { readable_message } else { readable };
        let values = [
            (if edit.is_some() { "As proposed" } else { "Input" }, &report.input),
            ("Output", &report.output),
            ("Error", &report.error),
            ("Context", &report.context),
            ("Validation errors", &report.validation_errors),
            ("Retries", &report.retry_log),
            ("Usage", &report.usage().cloned()),
        ];
        html! {
            @if let Some(record) = step.guard_record() {
                @if let Cause::InvalidArgs(errors) = &record.violation.cause {
                    (part("What fails the schema", html! {
                        ul.errors {
                            @for error in errors.iter().take(ERRORS_SHOWN) {
                                li {
                                    code { (text(&error.path, 200)) }
                                    " " (text(&error.message, 400))
                                }
                            }
                        }
                    }))
                }
                (compared(&record.violation.compared))
                (part("What the model was told", html! {
                    .prose { (prose(&record.violation.guidance, 4000)) }
                }))
            }
            @if self.repeats.contains_key(&index) {
                p.notice.warn {
                    "An attempt started this step and never said how it went, so a later one ran \
                        it again. Its effect may have happened more than once."
                }
            }
            @if report.billing.as_ref().is_some_and(|own| own.estimated) {
                p.notice.warn { "Its usage is not known for sure, so it was charged at an estimate." }
            }
            @if let Some((id, edit)) = edit {
                (part("As an approver edited it", html! {
                    p { (edit) " " a href=(approval_path(id)) { "See all of it" } }
                }))
            }
            @for (title, value) in values {
                @if let Some(value) = value { (part(title, readable(value.text(), &source))) }
            }
            p.meta {
                span { (kind_name(report.kind)) }
                @if let Some(provider) = report.billing.as_ref().and_then(|own| own.provider.as_ref()) {
                    span { "At " (text(provider, 60)) }
                }
                (time(step.at, "full"))
                @if let Some(latency) = latency(step) { span { "Took " (span(latency)) } }
                @if let Some(record) = step.guard_record() {
                    span { "Judged by version " (count(record.agent_version)) }
                }
                @if let Some(id) = report.approval { a href=(approval_path(id)) { "Approval" } }
                a href={ "/ui/runs/" (run.to_string()) "/steps/" (index) } { "Link to this step" }
            }
        }
    }
}

/// The operands that decided a condition, each with its value.
pub fn compared(operands: &[(String, String)]) -> Markup {
    html! {
        @if !operands.is_empty() {
            (part("What was compared", html! {
                ul.compared {
                    @for (expression, value) in operands {
                        li { code { (text(expression, 400)) } " is " code { (text(value, 400)) } }
                    }
                }
            }))
        }
    }
}

fn is_speech(kind: StepKind) -> bool {
    matches!(kind, StepKind::LlmTurn | StepKind::UserMessage | StepKind::FinalOutput)
}

fn latency(step: &Step) -> Option<Duration> {
    Duration::try_from_secs_f64(step.report.latency_ms? / 1e3).ok()
}

pub fn why(rule: Option<&str>, reason: &str) -> Markup {
    html! {
        span.why { @if let Some(rule) = rule { code.rule { (text(rule, 60)) } } (message(reason)) }
    }
}

fn dissent(difference: &str) -> Markup {
    let decision = string_field(difference, "shadow_decision").unwrap_or_default();
    toned("shadow", &format!("Shadow would {decision}"))
}

fn kind_name(kind: StepKind) -> String {
    if kind == StepKind::LlmTurn { "LLM turn".into() } else { words(kind.name()) }
}

fn look(step: &Step) -> (Icon, &'static str) {
    match (step.guard_record().map(|record| record.action), step.report.kind) {
        (Some(Action::Block), _) => (Icon::Blocked, "bad"),
        (Some(Action::Escalate), _) => (Icon::Pause, "warn"),
        _ if step.report.error.is_some() => (Icon::Alert, "bad"),
        (None, StepKind::LlmTurn) => (Icon::Speech, "plain"),
        (None, StepKind::UserMessage) => (Icon::Speech, "live"),
        (None, StepKind::FinalOutput) => (Icon::Flag, "good"),
        (None, StepKind::ShadowDecision) => (Icon::Contrast, "shadow"),
        (None, StepKind::Outcome) => (Icon::Check, "good"),
        (None, _) => (Icon::Tool, "live"),
    }
}
