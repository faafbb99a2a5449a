//! Several real nodes on a real PostgreSQL. All but one of these need its programs, so they run
//! only with `--include-ignored`.

#[path = "../gateway/provider.rs"]
#[allow(dead_code)]
mod provider;
#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod data;
mod faults;
mod history;
mod link;
mod refusals;
mod serving;
mod takeovers;
