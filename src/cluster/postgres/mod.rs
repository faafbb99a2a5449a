//! Talking to PostgreSQL: where it is, a connection to it, and what its settings must be.

mod address;
mod connection;
mod settings;

pub use address::Address;
pub(super) use connection::{Connection, number};
pub(super) use settings::{check_durability, check_replicas};
