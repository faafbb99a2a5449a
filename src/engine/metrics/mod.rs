//! The engine's Prometheus metrics.

mod executions;
mod usage;

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use self::executions::ExecutionMetrics;
use super::Engine;
use crate::domain::budget::HaltReason;
use crate::domain::step::Decision;
use crate::memory::Use;

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;

pub(super) struct Metrics {
    decisions: Labelled,
    /// The members of `decisions`, so that the hot path skips the lookup.
    by_decision: [Counter; 3],
    halts: Labelled,
    pub steps: Counter,
    pub unwiped_seconds: Gauge,
    pub executions: ExecutionMetrics,
    usage: usage::Readings,
    sync_seconds: Histogram,
    batch_records: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let (decisions, halts) = (Labelled::default(), Labelled::default());
        for reason in HaltReason::ALL {
            halts.get_or_create_owned(&[("reason", reason.name())]);
        }
        let by_decision = [Decision::Allow, Decision::Block, Decision::Escalate]
            .map(|decision| decisions.get_or_create_owned(&[("decision", decision.name())]));
        Self {
            decisions,
            by_decision,
            halts,
            steps: Counter::default(),
            unwiped_seconds: Gauge::default(),
            executions: ExecutionMetrics::new(),
            usage: usage::Readings::default(),
            sync_seconds: Histogram::new(exponential_buckets(0.000_05, 2.0, 16)),
            batch_records: Histogram::new(exponential_buckets(1.0, 2.0, 13)),
        }
    }

    pub fn decided(&self, decision: Decision) {
        self.by_decision[decision as usize].inc();
    }

    pub fn halted(&self, reason: HaltReason) {
        self.halts.get_or_create(&[("reason", reason.name())]).inc();
    }

    pub fn synced(&self, batch: &wal::Batch) {
        self.sync_seconds.observe(batch.sync_time().as_secs_f64());
        self.batch_records.observe(batch.count() as f64);
    }
}

impl Engine {
    /// Adds the engine's metrics, as they stand now, to the registry for one scrape.
    pub fn register_metrics(&self, registry: &mut Registry) {
        let (core, metrics) = (&self.core, &self.core.metrics);
        registry.register("decisions", "Guard decisions", metrics.decisions.clone());
        registry.register("halts", "Runs halted", metrics.halts.clone());
        registry.register("steps", "Steps stored", metrics.steps.clone());
        let unwiped = metrics.unwiped_seconds.clone();
        registry.register("unwiped_seconds", "Age of the oldest erased bytes on disk", unwiped);
        registry.register("log_sync_seconds", "Time to sync a batch", metrics.sync_seconds.clone());
        registry.register("log_batch_records", "Records per sync", metrics.batch_records.clone());
        let (memory, charged) = (self.memory(), Family::<_, Gauge>::default());
        for purpose in Use::ALL {
            let gauge = charged.get_or_create_owned(&[("use", purpose.name())]);
            gauge.set(memory.used_for(purpose) as i64);
        }
        registry.register("memory_charged_bytes", "Memory charged to projects", charged);
        let refusals = ConstCounter::new(memory.refusals());
        registry.register("memory_refusals", "Charges that did not fit", refusals);
        let fold_lag = core.log.synced().saturating_sub(core.backlog.folded());
        for (name, help, value) in [
            ("fold_lag_records", "Synced records that the store lacks", fold_lag as usize),
            ("fold_lag_bytes", "Appended bytes that the store lacks", core.backlog.bytes()),
            ("memory_limit_bytes", "The bound on the process", memory.limit()),
            ("runs_loaded", "Runs in memory", core.runs.len()),
            ("run_memory_bytes", "Steps and checkpoints in memory", core.runs.held_bytes()),
        ] {
            let gauge = Gauge::<i64>::default();
            gauge.set(value as i64);
            registry.register(name, help, gauge);
        }
    }
}
