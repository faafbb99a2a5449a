//! Durable executions over raw HTTP: every test starts the real binary and plays the agent itself.

#[path = "../support/mod.rs"]
mod support;

mod agents;
mod approvals;
mod brakes;
mod dispatch;
mod forgetting;
mod harness;
mod keys;
mod limits;
mod lists;
mod manifest;
mod policy;
mod pricing;
mod product;
mod routes;
mod sessions;
mod signatures;
mod steps;
mod stream;
mod subagents;
