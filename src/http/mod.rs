//! The HTTP doors. A handler authenticates, parses, calls `Engine` once and renders its answer.

mod admin;
pub mod agent_runs;
mod dashboard;
mod embedded;
mod error;
mod execute;
mod failover;
pub(crate) mod fields;
mod gateway;
mod mcp;
mod notifications;
pub(crate) mod openapi;
mod request;
mod response;
mod server;
mod v0;

pub use embedded::Embedded;
pub use error::ApiError;
pub use failover::Front;
pub use mcp::{McpServerSettings, McpServers};
pub use server::{Backend, Limits, Listener, Outbound, ServerOptions, serve};

use crate::outbound::notify::Bodies;

pub const WEBHOOK_BODIES: Bodies = Bodies {
    agent: notifications::announcement_body,
    test: notifications::test_body,
    extraction: execute::event_body,
};
