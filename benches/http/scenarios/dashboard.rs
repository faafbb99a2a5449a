//! Every page of the dashboard, signed in, over a long history and just after a restart.

use std::time::Duration;

use super::execute::{self, provider::Provider};
use super::executions::{agent::Agent, run_steps};
use super::history::external_id;
use super::prelude::*;
use super::stock::Stock;
use crate::common::synthetic;
use crate::connection::{Connection, HOST};
use crate::laps::Peer;
use crate::rounds::quantile;

const LONG_RUN_STEPS: usize = 10_000;
const VISITS_PER_ROUND: u32 = 5;

pub fn run(options: &Options, table: &mut Table) {
    let mut stock = Stock::take(options);
    let (pages, steps) = (stock.pages(options), stock.history(options));
    stock.server.crash();
    table.show("steps of history, at least", Figure::count(steps));
    let (mut browser, mut rows, mut samples) = (sign_in(&stock.server), Vec::new(), Vec::new());
    for page in &pages.0 {
        let visits = (0..=options.rounds * VISITS_PER_ROUND).map(|_| page.visit(&mut browser));
        let millis: Vec<_> = visits.map(|elapsed| elapsed.as_secs_f64() * 1e3).collect();
        let figures = [millis[0], median(millis[1..].iter().copied()), quantile(1.0, millis)];
        samples.push((figures[2], page.name));
        let figures = figures.map(|millis| Figure::millis(millis).to_string());
        rows.push([&[page.name.into()], &figures[..]].concat());
    }
    for (work, part) in [("any page", ""), ("the 10,000-step run", "10,000")] {
        let some = samples.iter().filter(|(_, name)| name.contains(part));
        let (slowest, name) = some.max_by(|a, b| a.0.total_cmp(&b.0)).expect("a page");
        table.judge(
            &format!("slowest visit to {work} ({name})"),
            Figure::millis(*slowest),
            Under(50.0),
        );
    }
    table.append(&["Page", "First visit", "Median after it", "Slowest"], rows);
    stock.put_back();
}

pub fn sign_in(server: &Server) -> Connection {
    let reply = server.with_header("Host", HOST).post("/sign-in", "");
    reply.raw(200);
    let cookie = reply.headers["set-cookie"].to_str().expect("a cookie");
    server.connect().with_header("Cookie", cookie.split(';').next().unwrap_or_default())
}

#[derive(Clone)]
pub struct Page {
    name: &'static str,
    path: String,
    /// Text that the page has only if it found its data.
    shows: String,
}

impl Page {
    pub fn visit(&self, browser: &mut Connection) -> Duration {
        let Self { path, shows, .. } = self;
        let (elapsed, answer) = browser.time("GET", path, "");
        assert_eq!(answer.status, 200, "{path}");
        assert!(answer.text(200).contains(shows), "{path} does not show {shows}");
        elapsed
    }
}

#[derive(Clone)]
pub struct Pages(pub Vec<Page>);

impl Pages {
    /// Adds what the history lacks, so that no page is empty.
    pub fn furnish(server: &Server) -> Self {
        let (long, approval, execution) = (long_run(server), approval(server), execution(server));
        let (extraction, agent) =
            (extraction(server), server.get("/agents/agent-0").ok()["id"].string());
        let runs = server.get("/agent-runs?limit=1").ok()["pagination"]["total"].as_u64();
        server.post("/keys", json!({"name": "night-shift", "role": "viewer"})).created();
        let deep = runs.expect("a count").div_ceil(100);
        let (of_agent, a_run) = (|rest| format!("/ui/agents/{agent}{rest}"), r#"href="/ui/runs/"#);
        let (of_long, of_execution) =
            (|rest| format!("/ui/runs/{long}{rest}"), |rest| format!("/ui/runs/{execution}{rest}"));
        let pages = [
            ("overview", "/".into(), "agent-0"),
            ("overview, an hour", "/?range=1h".into(), "agent-0"),
            ("overview, 30 days", "/?range=30d".into(), "agent-0"),
            ("overview of an agent", format!("/?agent={agent}"), "agent-0"),
            ("runs", "/ui/runs".into(), a_run),
            ("runs, a deep page", format!("/ui/runs?page={deep}"), a_run),
            (
                "runs, filtered",
                format!("/ui/runs?agent={agent}&status=completed&within=24h"),
                a_run,
            ),
            ("runs, by external id", format!("/ui/runs?external_id={}", external_id(1)), a_run),
            ("a 10,000-step run", of_long(""), "step-9999"),
            ("a 10,000-step run, from its start", of_long("?from=0"), "step-50"),
            ("a 10,000-step run, from its middle", of_long("?from=5000"), "step-5050"),
            ("a step of a 10,000-step run", of_long("/steps/7777"), "step-7777"),
            ("a checkpoint", of_long("/checkpoint"), "where-it-was"),
            ("durable executions", "/ui/durable-executions".into(), &execution),
            ("a durable execution", of_execution(""), REFUND),
            ("its events", of_execution("/events"), "step."),
            ("its payloads", of_execution("/payloads"), "o_991"),
            ("approvals", "/ui/approvals".into(), &approval),
            ("approvals, expired", "/ui/approvals?status=expired".into(), "/ui/approvals/"),
            ("an approval", format!("/ui/approvals/{approval}"), "o_991"),
            ("agents", "/ui/agents".into(), "agent-0"),
            ("an agent", of_agent(""), REFUND),
            ("its tool", of_agent("/tool?name=issue_refund"), "amount_usd"),
            ("its shadow tools", of_agent("/shadow"), "shadow_tools"),
            ("its settings", of_agent("/settings"), "agent-0"),
            ("its history", of_agent("/history"), "agent-0"),
            ("a policy bundle", format!("/ui/agents/{AGENT}/bundle"), "require_approval"),
            ("schemas", "/ui/schemas".into(), "contact-"),
            ("a schema", "/ui/schemas/contact-0".into(), "email"),
            ("executions", "/ui/executions".into(), &extraction),
            ("an execution", format!("/ui/executions/{extraction}"), "John Smith"),
            ("keys", "/ui/keys".into(), "night-shift"),
            ("webhook deliveries", "/ui/webhooks".into(), "HTTP 200"),
        ];
        server.settle();
        Self(pages.map(|(name, path, shows)| Page { name, path, shows: shows.into() }).into())
    }
}

fn long_run(server: &Server) -> String {
    let (run, steps) = (server.run_of(workload::agent("long")), synthetic::traces().concat());
    workload::log_steps(server, &run.id, LONG_RUN_STEPS, |index| {
        let name = json!({"type": "tool_call", "tool_name": format!("step-{index}")});
        merged(steps[index % steps.len()].clone(), name).to_string()
    });
    run.save(json!({"state": {"where-it-was": &steps[..100]}})).ok();
    run.id
}

/// Pending, and with a webhook that has been delivered.
fn approval(server: &Server) -> String {
    let receiver = Provider::start();
    let agent =
        supervised(json!({"name": "watched", "approval_webhook_url": receiver.url("hook")}));
    let approval = server.run_of(agent).escalates(REFUND, refund(120)).id;
    let delivered = || server.get("/webhook-deliveries?status=delivered").ok()["deliveries"].take();
    eventually("a delivery", || (!delivered().list().is_empty()).then_some(()));
    approval
}

fn execution(server: &Server) -> String {
    let (agent, mut peers) = (Agent::register(server), Peer::many(server, 8));
    let leases = [agent.begin(&mut peers[0])];
    run_steps(&mut peers, &leases, 0, 100);
    peers[0].call(&leases[0].signed("complete", r#"{"output":null}"#), "204", "");
    leases[0].execution.clone()
}

fn extraction(server: &Server) -> String {
    let provider = Provider::start();
    std::fs::write(server.path("config.toml"), execute::config(&provider)).expect("a config");
    server.crash();
    execute::add_schemas(server);
    server.post("/execute", execute::request("instant")).ok()["metadata"]["execution_id"].string()
}
