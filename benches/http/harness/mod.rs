//! The black-box tests' client, around a server that is started as a user would start it.

// The benchmarks use only a part of what the tests share.
#![allow(dead_code)]

#[path = "../../../tests/support/client.rs"]
mod client;
#[path = "../../../tests/support/expect.rs"]
mod expect;
#[path = "../../../tests/support/fixtures.rs"]
mod fixtures;
#[path = "../../../tests/support/server.rs"]
mod launch;
#[path = "../../../tests/support/postgres.rs"]
mod postgres;
#[path = "../../../tests/support/run.rs"]
mod run;
mod server;
#[path = "../../../tests/support/stream.rs"]
mod stream;
#[path = "../../../tests/support/waiting.rs"]
mod waiting;

pub use client::{Client, Reply};
pub use expect::Expect;
pub use fixtures::*;
pub use launch::Launch;
pub use postgres::Postgres;
pub use run::Run;
pub use serde_json::{Value, json};
pub use server::Server;
pub use stream::Stream;
pub use waiting::{PATIENCE, eventually, together};
