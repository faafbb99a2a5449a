//! The gateway's side of the engine: finding a request's run, and the steps of one turn.

mod finding;
mod turn;

pub use finding::{Conversant, Whose};
pub use turn::{Proposed, Turn};
