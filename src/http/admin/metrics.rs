//! `/metrics`, and the timing of requests.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::http::request::authorized::{authenticate, key_in_headers};
use crate::http::request::incoming::Incoming;
use crate::http::response::respond::Answer;
use crate::http::v0;

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RouteAndStatus {
    route: &'static str,
    status: u16,
}

pub(in crate::http) async fn metrics(call: Incoming) -> Answer {
    let (services, mut registry) = (&call.services, Registry::default());
    let (latencies, help) = (services.latencies.clone(), "Time to answer a request");
    let own = registry.sub_registry_with_prefix("checkrein");
    // A key that will not do is no error, since the totals need none.
    let caller = authenticate(&call, key_in_headers(&call.request)).ok();
    services.engine.register_usage_metrics(own, caller).await;
    services.engine.register_metrics(own);
    own.register("request_duration_seconds", help, latencies.family);
    let v0 = registry.sub_registry_with_prefix("rebuno");
    services.engine.register_execution_metrics(v0);
    v0.register("http_requests", "Requests under /v0", latencies.v0_counts);
    v0.register("http_request_duration_seconds", help, latencies.v0_seconds);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .expect("a String takes every write");
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(HttpResponse::Ok().content_type(content_type).body(text))
}

#[derive(Clone)]
pub(in crate::http) struct Latencies {
    family: Family<[(&'static str, &'static str); 1], Histogram>,
    v0_counts: Family<RouteAndStatus, Counter>,
    v0_seconds: Family<RouteAndStatus, Histogram>,
}

/// Times one route's requests.
pub(in crate::http) struct Timer {
    pattern: &'static str,
    histogram: Histogram,
    all: Latencies,
}

impl Latencies {
    pub fn new() -> Self {
        let histogram: fn() -> _ = || Histogram::new(exponential_buckets(0.000_01, 2.0, 20));
        let (family, v0_seconds) =
            (Family::new_with_constructor(histogram), Family::new_with_constructor(histogram));
        Self { family, v0_counts: Family::default(), v0_seconds }
    }

    /// The routes that a loop calls are told apart, by their last word.
    pub fn timer(&self, pattern: &'static str) -> Timer {
        let busy = ["guard-tool", "steps", "batch", "checkpoint"]
            .into_iter()
            .find(|word| pattern.ends_with(word));
        let histogram = self.family.get_or_create_owned(&[("route", busy.unwrap_or("other"))]);
        Timer { pattern, histogram, all: self.clone() }
    }
}

impl Timer {
    pub fn observe(&self, status: StatusCode, took: Duration) {
        self.histogram.observe(took.as_secs_f64());
        if v0::owns(self.pattern) {
            let labels = RouteAndStatus { route: self.pattern, status: status.as_u16() };
            self.all.v0_counts.get_or_create(&labels).inc();
            self.all.v0_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        }
    }
}
