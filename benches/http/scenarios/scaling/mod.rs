//! Every group of routes over inputs that grow tenfold, on a fresh server for each size.
//!
//! Time is the median request, or under load the time between answers. Memory is the server's peak
//! resident size meanwhile. The floor takes the same requests and gives answers as long, with one
//! sync where the route writes.

mod accounts;
mod bystander;
mod gateway;
mod inputs;
mod other_apis;
mod report;
mod reports;
mod rules;
mod runs;
mod sizes;
mod trial;

use self::trial::{Floors, Trial};
use super::execute::{self, provider::Provider};
use super::prelude::*;

/// What grows, its sizes, and the routes that are timed at each.
type Sweep = (&'static str, &'static [usize], fn(&mut Trial));

const BYTES: &[usize] = &[100, 512, 5 << 10, 50 << 10, 512 << 10, 5 << 20];
const TO_1_MB: &[usize] = &[1 << 10, 10 << 10, 100 << 10, 1000 << 10];
const TO_1_000: &[usize] = &[1, 10, 100, 1000];
const TO_10_000: &[usize] = &[10, 100, 1000, 10_000];

const SWEEPS: &[Sweep] = &[
    ("bytes of a step", BYTES, sizes::step),
    ("bytes of arguments", BYTES, sizes::arguments),
    ("bytes of a checkpoint", BYTES, sizes::checkpoint),
    ("tools", TO_1_000, sizes::tools),
    ("items in a batch", TO_1_000, sizes::batch),
    ("live runs", &[1, 10, 100, 1000, 10_000, 100_000], runs::live),
    ("connections", &[1, 64, 1024], runs::connections),
    ("steps of a run", &[10, 100, 1000, 10_000, 100_000], runs::trace),
    ("open reservations", &[9, 90, 900, 9000], runs::reservations),
    ("pending approvals", TO_10_000, accounts::approvals),
    ("keys", TO_1_000, accounts::keys),
    ("webhooks", &[1, 10, 100], accounts::webhooks),
    ("agents", TO_1_000, accounts::agents),
    ("bytes of a /v0 payload", BYTES, other_apis::payload),
    ("steps of a /v0 execution", TO_10_000, other_apis::ledger),
    ("/v0 executions", TO_1_000, other_apis::executions),
    ("bytes of a prompt", BYTES, other_apis::prompt),
    ("properties of a schema", TO_1_000, other_apis::schema),
    ("stored extractions", TO_10_000, other_apis::extractions),
    ("bytes of a gateway conversation", TO_1_MB, gateway::conversation),
    ("gateway tools", TO_1_000, gateway::tools),
    ("bytes of an MCP call", TO_1_MB, gateway::mcp_call),
    ("bytes under rules", TO_1_MB, rules::conditions),
    ("bytes of a fact", TO_1_MB, rules::facts),
    ("bytes to redact", TO_1_MB, rules::redaction),
    ("subjects", TO_10_000, reports::subjects),
    ("prices", TO_1_000, reports::prices),
    ("audit entries", TO_1_000, reports::audit),
];

pub fn run(options: &Options, table: &mut Table) {
    let (floors, provider, mut points) = (Floors::start(), Provider::start(), Vec::new());
    let config = execute::config(&provider) + &gateway::config(&provider);
    let is_wanted = |name: &str| options.sweep.split(',').any(|part| name.contains(part));
    for (grows, sizes, routes) in SWEEPS.iter().filter(|(grows, ..)| is_wanted(grows)) {
        for &size in sizes.iter().take(options.sizes.unwrap_or(usize::MAX)) {
            let server = Server::configured(options, &config);
            routes(&mut Trial::new(&server, &floors, grows, size, &mut points));
        }
    }
    assert!(!points.is_empty(), "no sweep's name contains `{}`", options.sweep);
    report::write(&points, table);
}
