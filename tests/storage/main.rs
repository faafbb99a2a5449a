//! What storage promises beyond surviving crashes: damage is named, and growth is bounded.
//!
//! Most tests drive an engine on a fake disk and clock. Those about the process, its commands and
//! its connections start the real binary.

#[path = "../support/mod.rs"]
mod support;

mod backup;
mod connections;
mod damage;
mod erasure;
mod expiry;
mod families;
mod full_disk;
mod history;
mod lists;
mod memory;
mod memory_budget;
mod overload;
mod periods;
mod quorums;
mod restore;
mod retention;
mod usage;
mod wiping;
mod world;
