//! The execute API as its users meet it: the real binary, calling providers on loopback.

#[path = "../support/mod.rs"]
mod support;

mod analytics;
mod batch;
mod brakes;
mod durability;
mod failures;
mod forgetting;
mod lists;
mod parallel;
mod provider;
mod providers;
mod retries;
mod schemas;
mod shared_budgets;
mod vendor_sdks;
mod webhooks;
mod world;
