//! The HTTP API as its users meet it: every test starts the real binary and talks to it.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod agents;
mod airline;
mod approvals;
mod batch;
mod budgets;
mod checkpoints;
mod config;
mod crashes;
mod dashboard;
mod errors;
mod examples;
mod guard;
mod idempotency;
mod input;
mod operations;
mod policy;
mod races;
mod replay;
mod runs;
mod schemas;
mod stream;
mod webhooks;
