//! Executions' metrics, under the names that Rebuno's dashboards use.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Labelled;
use crate::domain::approval::Resolution;
use crate::domain::execution::{Attempted, ExecutionChange, ExecutionStatus, StepChange};
use crate::engine::Engine;

pub struct ExecutionMetrics {
    created: Counter,
    completed: Labelled,
    submitted: Labelled,
    replays: Labelled,
    decisions: Labelled,
    approvals: Labelled,
    dispatches: Labelled,
    rate_limits: Labelled,
    worker_errors: Labelled,
    pub reclaimed: Counter,
    pub usage_missing: Counter,
    dispatch_seconds: Histogram,
    pub policy_seconds: Histogram,
}

fn add(family: &Labelled, label: &'static str, value: &'static str) {
    family.get_or_create(&[(label, value)]).inc();
}

/// A family whose members show as 0 before anything has been counted.
fn family(label: &'static str, values: &[&'static str]) -> Labelled {
    let family = Labelled::default();
    values.iter().for_each(|value| drop(family.get_or_create(&[(label, *value)])));
    family
}

impl ExecutionMetrics {
    pub fn new() -> Self {
        Self {
            created: Counter::default(),
            completed: family("status", &["completed", "failed", "cancelled"]),
            submitted: family("kind", &["tool_call", "llm_call", "local"]),
            replays: family("hit", &["true", "false"]),
            decisions: family("decision", &["allow", "deny", "require_approval"]),
            approvals: family("outcome", &["granted", "denied", "expired"]),
            dispatches: family("outcome", &["success", "rejected", "exhausted"]),
            rate_limits: family("outcome", &["limited", "error_allowed", "error_denied"]),
            worker_errors: family("worker", &["dispatch", "wake"]),
            reclaimed: Counter::default(),
            usage_missing: Counter::default(),
            dispatch_seconds: Histogram::new(exponential_buckets(0.000_1, 2.0, 20)),
            policy_seconds: Histogram::new(exponential_buckets(0.000_001, 4.0, 12)),
        }
    }

    pub fn count(&self, change: &ExecutionChange) {
        let decided = |decision| add(&self.decisions, "decision", decision);
        match change {
            ExecutionChange::Created => drop(self.created.inc()),
            ExecutionChange::Proposed(call) => {
                add(&self.submitted, "kind", call.kind.name());
                add(&self.replays, "hit", "false");
            }
            ExecutionChange::RateLimited { .. } => add(&self.rate_limits, "outcome", "limited"),
            ExecutionChange::Step(_, StepChange::Revisited) => add(&self.replays, "hit", "true"),
            ExecutionChange::Step(_, StepChange::Allowed(Some(_))) => decided("allow"),
            ExecutionChange::Step(_, StepChange::Denied { rule: Some(_), .. }) => decided("deny"),
            ExecutionChange::Step(_, StepChange::AwaitingApproval(_)) => {
                decided("require_approval")
            }
            ExecutionChange::Step(_, StepChange::Approval(_, Some(resolution))) => {
                add(
                    &self.approvals,
                    "outcome",
                    Resolution::status(resolution).name_for_executions(),
                );
            }
            _ => {}
        }
    }

    pub fn finished(&self, status: ExecutionStatus) {
        add(&self.completed, "status", status.name());
    }

    pub fn attempted(&self, how: &Attempted, seconds: f64) {
        self.dispatch_seconds.observe(seconds);
        let outcome = match how {
            Attempted::Acked => "success",
            Attempted::Rejected(_) => "rejected",
            Attempted::Failed(_) => "exhausted",
        };
        add(&self.dispatches, "outcome", outcome);
    }

    pub fn worker_failed(&self, worker: &'static str) {
        add(&self.worker_errors, "worker", worker);
    }
}

impl Engine {
    pub fn register_execution_metrics(&self, registry: &mut Registry) {
        let metrics = &self.core.metrics.executions;
        for (name, help, family) in [
            ("executions_completed", "Executions finished", &metrics.completed),
            ("steps_submitted", "New steps", &metrics.submitted),
            ("replay", "Submitted steps, by whether the record had them", &metrics.replays),
            ("policy_decisions", "Decisions on new steps", &metrics.decisions),
            ("approval_outcomes", "Approvals resolved", &metrics.approvals),
            ("dispatch_outcomes", "Webhook calls: 2xx, 4xx, other", &metrics.dispatches),
            ("rate_limit_decisions", "Steps refused by a rate limit", &metrics.rate_limits),
            ("worker_errors", "Failures of background work", &metrics.worker_errors),
        ] {
            registry.register(name, help, family.clone());
        }
        for (name, help, counter) in [
            ("executions_created", "Executions created", &metrics.created),
            ("dispatches_reclaimed", "Leases that ran out", &metrics.reclaimed),
            ("llm_usage_missing", "LLM results without usage", &metrics.usage_missing),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register(
            "dispatch_latency_seconds",
            "Time of a webhook call",
            metrics.dispatch_seconds.clone(),
        );
        registry.register(
            "policy_latency_seconds",
            "Time to decide a step",
            metrics.policy_seconds.clone(),
        );
        let waiting = Gauge::<i64>::default();
        waiting.set(self.core.claims.len() as i64);
        registry.register("queue_depth", "Dispatches that the sender has yet to take", waiting);
    }
}
