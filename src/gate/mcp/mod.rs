//! Guarding one MCP session, on one thread and over any transport.
//!
//! ```text
//! client ─▶ message ─▶ relay ──────────────────────────▶ server
//!                        └─ tools/call ─▶ checking ─────▶   │
//! client ◀──────────── relay ◀──────────────────────────────┘
//!                        └─ its result ─▶ backlog ─▶ Checkrein
//! ```
//!
//! A message is passed as a line: its JSON, and then a line break.

mod backlog;
mod catalog;
mod checking;
pub mod message;
mod relay;
mod spelling;
pub mod streamable;
mod tasks;

use std::fmt::Arguments;
use std::io;
use std::ops::Deref;
use std::time::Duration;

use tokio::task::{AbortHandle, spawn_local};

pub use self::relay::{ForClient, Proxy};
use super::{Backend, Denial, Gate, Problem};
use crate::domain::id::RunId;
use crate::domain::json::Json;

/// How often a session that is ending looks whether its calls have.
const GLANCE: Duration = Duration::from_millis(5);

/// The program in which a session lives.
pub trait Host: 'static {
    type Backend: Backend;

    fn gate(&self) -> impl Deref<Target = Gate<Self::Backend>>;

    /// For the server to list its tools, and for the last steps to be recorded.
    fn timeout(&self) -> Duration;

    /// Whether others may use the session's run too, and may have used it before.
    fn shares_run(&self) -> bool;

    /// The run of the call that is about to be checked. The first call may start it.
    async fn run_of_call(&self) -> Result<RunId, Denial>;

    /// Has the guard apply these schemas. `tools` is the body of `PUT …/tool-schemas`. A
    /// backend that applies each call's own `schema` needs none.
    async fn supply_schemas(&self, run: RunId, tools: impl FnOnce() -> Json)
    -> Result<(), Problem>;

    /// Keeps a step that is not recorded yet, so that it outlives this process.
    fn keep_step(&self, _run: RunId, _name: &str, _step: &Json) -> io::Result<()> {
        Err(io::Error::other("there is nowhere to keep them"))
    }

    /// The step is recorded.
    fn forget_step(&self, _name: &str) {}

    /// Tells whoever watches the program.
    fn note(&self, _text: Arguments) {}

    fn spawn(&self, work: impl Future<Output = ()> + 'static) -> AbortHandle {
        spawn_local(work).abort_handle()
    }
}

/// The way to the server for one of the client's messages, and the way back.
///
/// Whatever the server sends must go through [`Proxy::take_from_server`].
pub trait Link: 'static {
    /// Answers the client in the server's place.
    async fn answer(&self, line: String);

    /// Sends the client a notification about its message.
    async fn notify(&self, line: String);

    /// Sends the server the client's message. A tool call comes with the tool's schema.
    async fn forward(&self, line: Vec<u8>, schema: Option<&Json>);

    /// Sends the server a request of the proxy's own.
    async fn ask(&self, line: String);
}
