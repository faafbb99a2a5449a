//! What `/execute` adds to a provider's own time, what slow providers do to guard calls, and how
//! long analytics take over many executions.

pub mod provider;

use std::process::Command;
use std::time::{Duration, Instant};

use self::provider::Provider;
use super::prelude::*;
use crate::connection::Endpoint;
use crate::floor::Floor;
use crate::wrk::Load;

const SLOW_CALLS: usize = 2000;
const BATCH: usize = 100;
/// Analytics sum a row for each day, schema and model, so the executions are spread over these.
const SCHEMAS: usize = 50;
const MODELS: usize = 20;
const PROMPT: &str = "Extract data: John Smith, john@email.com";
const OVERHEAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/extraction/overhead.py");

pub fn run(options: &Options, table: &mut Table) {
    overhead(options, table);
    beside_slow_calls(options, table);
    analytics(options, table);
}

pub fn serving(options: &Options, provider: &Provider) -> Server {
    let server = Server::configured(options, &config(provider));
    add_schemas(&server);
    server
}

pub fn config(provider: &Provider) -> String {
    let (instant, slow) = (provider.url("instant"), provider.url("slow"));
    format!(
        "provider_timeout_seconds = 3600\nexecute_timeout_seconds = 3600\n\
         prices.test = {{ input = 2, output = 8 }}\n\
         providers.instant.base_url = '{instant}'\nproviders.slow.base_url = '{slow}'"
    )
}

pub fn add_schemas(server: &Server) {
    let email = json!({"type": "string", "pattern": r"^[a-z.]+@[a-z]+\.[a-z]+$"});
    let definition = json!({
        "type": "object", "properties": {"name": {"type": "string"}, "email": email},
        "required": ["name", "email"], "additionalProperties": false,
    });
    for schema in 0..SCHEMAS {
        let schema = json!({"name": format!("contact-{schema}"), "definition": definition});
        server.post("/schemas", schema).created();
    }
    server.settle();
}

pub fn request(provider: &str) -> Value {
    json!({"prompt": PROMPT, "schema_id": "contact-0", "provider": provider, "model": "test"})
}

/// On one connection, each after the last. Only valid output is a 200.
fn one_by_one(options: &Options, endpoint: &Endpoint) -> Timing {
    let (mut connection, body) = (endpoint.connect(), request("instant").to_string());
    let mut time = || {
        let (elapsed, answer) = connection.time("POST", "/execute", &body);
        answer.expect(200);
        elapsed
    };
    (0..50).for_each(|_| _ = time());
    let end = Instant::now() + Duration::from_secs(options.seconds());
    Timing::of(std::iter::from_fn(|| (Instant::now() < end).then(&mut time)))
}

fn overhead(options: &Options, table: &mut Table) {
    let provider = &Provider::start();
    let ours = [
        Contender::new("Checkrein", || one_by_one(options, &serving(options, provider).endpoint())),
        Contender::new("the provider alone", || one_by_one(options, &provider.endpoint)),
        Contender::new("one sync", || one_by_one(options, &Floor::Synced.start().endpoint())),
    ];
    let theirs = options.python.iter().flat_map(|python| {
        ["instructor", "openai"].map(|library| {
            Contender::new(library, move || {
                let args = [OVERHEAD, library, &provider.url("instant")];
                Timing::printed_by(
                    Command::new(python).args(args).arg(options.seconds().to_string()),
                )
            })
        })
    });
    let timings = alternate(options, ours.into_iter().chain(theirs));
    table.timings("one execution", &timings);
    let p50s: Vec<_> = timings.iter().map(|(_, timing)| timing.p50_ms).collect();
    let added = p50s[0] - p50s[1];
    table.judge("added at p50", Figure::millis(added), Under(1.0));
    if let [_, alone, _, instructor, sdk] = p50s[..] {
        for (baseline, p50) in [("the provider alone", alone), ("the OpenAI SDK", sdk)] {
            let measure = format!("what instructor adds to {baseline}, against what we add");
            table.judge(&measure, Figure::ratio((instructor - p50) / added), AtLeast(2.0));
        }
    }
}

fn beside_slow_calls(options: &Options, table: &mut Table) {
    let time = |calls: usize, connections: u32| {
        let provider = Provider::start();
        let server = serving(options, &provider);
        server.agent(workload::agent(AGENT));
        let runs = workload::start_runs(&server, AGENT, LIVE_RUNS);
        let mut waiting = Vec::from_iter((0..calls).map(|_| server.connect()));
        for connection in &mut waiting {
            connection.send("POST", "/execute", &request("slow").to_string()).expect("a sent call");
        }
        eventually("the slow calls", || (provider.held() == calls).then_some(()));
        server.settle();
        let load = Load::new(server.endpoint(), &workload::guards(&runs), connections);
        let timing = Effect::ALLOW.check(&server, || load.time(options.seconds()));
        assert!(waiting.iter().all(|connection| connection.is_waiting()), "a slow call ended");
        timing
    };
    for (work, connections) in [("guard, 64 connections", 64), ("guard, 1 connection", 1)] {
        let contenders = [
            Contender::new("2,000 slow calls", || time(SLOW_CALLS, connections)),
            Contender::new("none", || time(0, connections)),
        ];
        let timings = alternate(options, contenders);
        table.timings(work, &timings).p50(&["none"], AtMost(1.2)).p99(&["none"], Shown);
    }
}

fn analytics(options: &Options, table: &mut Table) {
    let provider = Provider::start();
    let (server, started) = (serving(options, &provider), Instant::now());
    let batches = (options.steps as usize).div_ceil(BATCH);
    workload::in_parallel(&server, batches, |connection, index| {
        let batch = json!({
            "prompts": vec![PROMPT; BATCH], "provider": "instant", "options": {"concurrency": 10},
            "schema_id": format!("contact-{}", index % SCHEMAS),
            "model": format!("test-{:08}", index / SCHEMAS % MODELS),
        });
        let answer = connection.call("POST", "/execute-batch", &batch.to_string()).expect(200);
        assert_eq!(answer["summary"]["success"], BATCH);
    });
    let executions = batches * BATCH;
    table.show("executions", Figure::count(executions as u64));
    table.show("loading", Figure::per_second(executions as f64 / started.elapsed().as_secs_f64()));
    table
        .show("peak memory while loading", Figure::megabytes(server.usage().peak_resident_bytes()));
    server.kill();
    server.start_again();

    let mut connection = server.connect();
    for path in [
        "/analytics/summary",
        "/analytics/by-schema",
        "/analytics/by-provider",
        "/metrics/schemas/contact-0",
        "/executions?status=success",
    ] {
        let times = (0..options.rounds).map(|_| {
            let (elapsed, answer) = connection.time("GET", path, "");
            answer.expect(200);
            elapsed.as_secs_f64() * 1e3
        });
        let slowest = Figure::millis(times.fold(0.0, f64::max));
        table.judge(&format!("`{path}` after a restart, slowest"), slowest, Under(100.0));
    }
    server.get("/analytics/summary").ok().has(json!({"total_executions": executions}));
}
