//! The rules of the product, free of I/O, clocks, actors and HTTP.
//!
//! A command is *decided* against the current state and yields events; events are *applied* to
//! state and never refused. Live traffic, the snapshot and recovery all use the same `apply`.
//! The types that derive `Deserialize` are the stored format.

pub mod access;
pub mod agent;
pub mod approval;
pub mod audit;
pub mod billing;
pub mod budget;
pub mod channel;
pub mod condition;
pub mod conversation;
pub mod counter;
pub mod delivery;
mod error;
pub mod execution;
pub mod expression;
pub mod extraction;
pub mod guard;
pub mod id;
pub mod json;
pub mod llm;
pub mod money;
pub mod outbox;
pub mod output_limits;
pub mod people;
pub mod prices;
pub mod record;
pub mod redact;
pub mod redaction;
pub mod replay;
pub mod run;
pub mod schema;
pub mod search;
pub mod sensitive;
pub mod session;
pub mod spelling;
pub mod spending;
pub mod step;
pub mod step_identity;
pub mod suggestion;
pub mod time;
pub mod token_bucket;
pub mod tool;
pub mod tool_patch;
pub mod trace_context;
pub mod usage;
pub mod usage_report;
pub mod visible;
pub mod zone;

pub use error::Error;
