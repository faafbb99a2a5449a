//! The gateway's side of the engine: finding a request's run, and the steps of one turn.

mod finding;
mod turn;

pub use finding::{Conversant, Whose};
pub use turn::{Proposed, Turn};

impl Conversant {
    /// As it is now, which may be later than when the request came.
    pub fn agent_version(&self) -> u64 {
        self.handle.published().config.agent.version
    }
}
