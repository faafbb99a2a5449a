//! What black-box tests share: the real binary, a client for it, and the peers that it talks to.
//!
//! A test binary takes it in with `#[path = "../support/mod.rs"] mod support;`.

// Each test binary uses only a part of this.
#![allow(dead_code, unused_imports)]

mod budgets;
mod certificates;
mod client;
mod expect;
mod fixtures;
mod forgetting;
mod memory;
mod postgres;
mod receiver;
mod run;
mod server;
mod stream;
mod waiting;

pub use certificates::Certified;
pub use client::{Client, Reply};
pub use expect::Expect;
pub use fixtures::*;
pub use memory::{LARGE_ITEMS, large_text};
pub use postgres::Postgres;
pub use receiver::{Answer, Hook, Receiver};
pub use run::{Approval, Run};
pub use serde_json::{Value, json};
pub use server::{Launch, Server};
pub use stream::Stream;
pub use waiting::{PATIENCE, eventually, together, wait_past};
