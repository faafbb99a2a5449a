//! Exporting runs as OpenTelemetry traces, over OTLP. The standard `OTEL_*` variables set it up.

mod content;
mod spans;

use std::sync::Arc;
use std::time::{Duration, Instant};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TraceContextExt;
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor};
use parking_lot::Mutex;

use self::content::Content;
use self::spans::Spans;
use crate::domain::trace_context::TraceParent;
use crate::engine::{Engine, Result};

const BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
/// After a failed export, no spans are made for this long. It doubles while exports fail.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// `None` if the header is not valid, and so must be ignored.
pub fn read_trace_parent(header: &str) -> Option<TraceParent> {
    let headers = std::collections::HashMap::from([("traceparent".into(), header.to_owned())]);
    let context = TraceContextPropagator::new().extract(&headers);
    let span = context.span().span_context().clone();
    span.is_valid().then(|| TraceParent {
        trace: span.trace_id().to_bytes(),
        span: span.span_id().to_bytes(),
        is_sampled: span.is_sampled(),
    })
}

pub struct TraceExport {
    engine: Engine,
    spans: Mutex<Spans>,
    processor: BatchSpanProcessor,
    rest: Arc<Mutex<Option<Rest>>>,
}

#[derive(Clone, Copy, Debug)]
struct Rest {
    began: Instant,
    length: Duration,
}

impl TraceExport {
    /// `None` unless the variables name a collector. Call it outside any async runtime.
    pub fn from_variables(engine: &Engine) -> Result<Option<Arc<Self>>, String> {
        let variable = |name: &str| {
            let value = std::env::var(format!("OTEL_{name}")).ok()?.trim().to_ascii_lowercase();
            Some(value).filter(|value| !value.is_empty())
        };
        let of_otlp = |name| {
            let own = variable(&format!("EXPORTER_OTLP_TRACES_{name}"));
            own.or_else(|| variable(&format!("EXPORTER_OTLP_{name}")))
        };
        let is_wanted = match variable("TRACES_EXPORTER") {
            Some(exporters) => exporters.split(',').any(|name| name.trim() == "otlp"),
            None => of_otlp("ENDPOINT").is_some(),
        };
        if !is_wanted || variable("SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        // The library would default to JSON, which some collectors refuse.
        let protocol = match of_otlp("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some(_) => {
                return Err("only OTLP over HTTP is supported; set \
                    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to `http/protobuf`, with the collector's \
                    HTTP endpoint"
                    .into());
            }
        };
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http();
        // Its error may quote the endpoint, which can hold a key.
        let exporter = exporter.with_protocol(protocol).build();
        let exporter = exporter.map_err(|_| "an OTEL_EXPORTER_OTLP_* variable is not valid")?;
        let rest = Arc::default();
        let mut processor =
            BatchSpanProcessor::builder(Watched { exporter, rest: Arc::clone(&rest) }).build();
        processor.set_resource(&resource());
        let spans = Mutex::new(Spans::new(Content::from_variables(variable)));
        engine.keep_for_export(true);
        Ok(Some(Arc::new(Self { engine: engine.clone(), spans, processor, rest })))
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            tokio::time::sleep(BETWEEN_ROUNDS).await;
            let is_resting = self.rest.lock().is_some_and(|own| own.began.elapsed() < own.length);
            self.engine.keep_for_export(!is_resting);
            if self.round().await.is_err() && !self.engine.is_ready() {
                return;
            }
        }
    }

    /// Sends what is left, for a server that has stopped serving.
    pub async fn finish(self: Arc<Self>) {
        if self.round().await.is_ok() {
            let _ = self.processor.shutdown_with_timeout(LAST_EXPORT_TIMEOUT); // It has been logged.
        }
    }

    async fn round(self: &Arc<Self>) -> Result<()> {
        let (own, items) = (self.clone(), self.engine.take_for_export().await?);
        if items.is_empty() {
            return Ok(());
        }
        let work = move || {
            let mut spans = own.spans.lock();
            let made = items.iter().filter_map(|item| spans.of(item, &own.engine));
            made.for_each(|span| own.processor.on_end(span));
        };
        self.engine.compute(work).await
    }
}

/// The service is `checkrein`, unless the variables name it.
fn resource() -> Resource {
    let name = Resource::builder().build().get(&"service.name".into());
    match name.filter(|name| !name.as_str().starts_with("unknown_service")) {
        Some(_) => Resource::builder().build(),
        None => Resource::builder().with_service_name("checkrein").build(),
    }
}

/// Notes whether the collector takes what is sent.
#[derive(Debug)]
struct Watched {
    exporter: opentelemetry_otlp::SpanExporter,
    rest: Arc<Mutex<Option<Rest>>>,
}

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.exporter.export(batch).await;
        let mut rest = self.rest.lock();
        match (&sent, *rest) {
            (Ok(()), Some(_)) => tracing::info!("the trace collector answers again"),
            (Err(_), None) => tracing::warn!("the trace collector failed; spans are being dropped"),
            _ => {}
        }
        let length = rest.map_or(FIRST_REST, |last| (2 * last.length).min(LONGEST_REST));
        *rest = sent.is_err().then(|| Rest { began: Instant::now(), length });
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
