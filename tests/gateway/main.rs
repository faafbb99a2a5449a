//! The gateway, through the real binary, to a provider on loopback. `tests/gateway_clients` does
//! the same with vendors' own clients.

#[path = "../support/mod.rs"]
mod support;

mod airline;
mod callers;
mod calls;
mod crowd;
mod forgetting;
mod memory;
mod money;
mod passing;
mod provider;
mod runs;
mod sharing;
mod streams;
mod world;
