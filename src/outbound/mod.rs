//! Calls that the server makes to others.

pub mod address;
pub mod client;
pub mod dispatch;
pub mod extractor;
mod lanes;
mod lookups;
pub mod notify;
pub mod oidc;
pub mod providers;
pub mod read_buffer;
mod signing;
pub mod tls;
pub mod traces;
mod webhooks;
