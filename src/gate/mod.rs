//! Guarding the tool calls of an agent that does not ask by itself, for every door that does so:
//! the hook, the MCP proxies and the gateway. A call goes ahead only once it is clearly allowed.
//!
//! It reaches the engine through a [`Backend`], so the same code runs in the server and beside the
//! agent.

// Each door keeps these futures on one thread, so they need not be `Send`.
#![allow(async_fn_in_trait)]

mod backend;
mod denial;
mod holding;
pub mod mcp;
pub mod step;

pub use self::backend::{Backend, Decision, OpenApproval, Outcome, Problem, Standing};
pub use self::denial::{Denial, DenialKind};
pub use self::holding::{Gate, Holder, Permit, ToolUse};

pub fn random_name() -> String {
    format!("{:032x}", fastrand::u128(..))
}
