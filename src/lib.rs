//! Checkrein: the safety backstop for autonomous AI agents.
//!
//! Imports run one way: `cli` → `http` → `cluster`, `gate` → `outbound` → `engine` → `store` →
//! `domain`.
//! Any of them may use `memory`.
//! To embed it without HTTP, open an [`engine::Engine`].

pub mod cli;
pub mod cluster;
pub mod domain;
pub mod engine;
pub mod gate;
pub mod http;
pub mod memory;
pub mod outbound;
pub mod store;

/// The disk that an engine is opened on.
pub use wal;
