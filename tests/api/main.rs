//! The HTTP API as its users meet it: every test starts the real binary and talks to it.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod agents;
mod airline;
mod airline_rules;
mod approvals;
mod batch;
mod budgets;
mod bundles;
mod call_holds;
mod checkpoints;
mod config;
mod counting;
mod crashes;
mod crowd;
mod dashboard;
mod errors;
mod examples;
mod families;
mod fleet_replay;
mod guard;
mod idempotency;
mod input;
mod keys;
mod lists;
mod operations;
mod policy;
mod pricing;
mod races;
mod replay;
mod repository;
mod reservations;
mod rule_properties;
mod rules;
mod runs;
mod schemas;
mod secrets;
mod shadow;
mod shared_budgets;
mod stream;
mod stream_frames;
mod top_up;
mod turns;
mod webhooks;
